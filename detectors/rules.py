"""Drop and rate-limit rules, and the matcher shared by the policy, the virtual switch and the replay."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache
from ipaddress import ip_network
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from detectors.flows.addresses import parse_ip, parse_mac
from detectors.flows.records import ARP, ICMP, ICMP6, SCTP, TCP, UDP

SwitchPort = tuple[int, int]  # (datapath id, port number)

PROTOCOL_NAMES = frozendict({TCP: "tcp", UDP: "udp", ICMP: "icmp", ICMP6: "icmpv6", SCTP: "sctp", ARP: "arp"})
PORT_PROTOCOLS = (TCP, UDP)  # the protocols whose ports a rule can match

_ALL_BITS = (1 << 64) - 1
_MATCHED_FIELDS = ("mac", "src_hi", "src_lo", "dst_hi", "dst_lo", "proto", "sport", "dport")
# A value and a bit mask for each header field. A mask of 0 is a wildcard. `ipv6_only` is needed because IPv4
# is stored in IPv6-mapped form, which an IPv6 network such as ::/0 must not match.
_PATTERN_FIELDS = [
    *((name, "u8") for field in _MATCHED_FIELDS for name in (field, f"{field}_mask")),
    ("ipv6_only", "?"),
]
HEADER_PATTERN = np.dtype(_PATTERN_FIELDS, align=True)
# A compiled rule. Its exemptions are the rows from `exempt_start` up to `exempt_stop` of a separate array.
RULE_MATCH = np.dtype(
    [
        *_PATTERN_FIELDS,
        ("new_connections_only", "?"),
        ("switch", "u8"),
        ("port", "u8"),
        ("rate", "f8"),
        ("exempt_start", "i8"),
        ("exempt_stop", "i8"),
    ],
    align=True,
)


def get_stored_key(field_name: str) -> str:
    """Return the key under which the dataclass field `field_name` appears in the database and the API."""
    return "spared" if field_name == "exempt_networks" else field_name


def format_service_name(protocol: int, port: int | None) -> str:
    """Return the name of `protocol`, followed by `port` if the protocol has ports and `port` is not None.

    >>> format_service_name(TCP, 445), format_service_name(UDP, None), format_service_name(47, 0)
    ('tcp/445', 'udp', 'ip/47')
    """
    name = PROTOCOL_NAMES.get(protocol, f"ip/{protocol}")
    return f"{name}/{port}" if protocol in PORT_PROTOCOLS and port is not None else name


def parse_service_name(name: str) -> tuple[int, int | None]:
    """Return the protocol and the port, or None, of the service `name`. Raise ValueError if it is invalid.

    >>> parse_service_name("udp/161"), parse_service_name("icmp"), parse_service_name("ip/47")
    ((17, 161), (1, None), (47, None))
    """
    prefix, has_number, number = name.partition("/")
    protocol = next((key for key, value in PROTOCOL_NAMES.items() if value == prefix), None)
    if protocol is not None and not has_number:
        return protocol, None
    if number.isdecimal() and prefix == "ip" and int(number) < 256:
        return int(number), None
    if number.isdecimal() and protocol in (*PORT_PROTOCOLS, SCTP) and int(number) < 65_536:
        return protocol, int(number) if protocol in PORT_PROTOCOLS else None
    raise ValueError(f"{name!r} is not a service such as tcp/443, udp/161, icmp or ip/47")


class RuleScope(StrEnum):
    """How much traffic a rule matches. The values appear in the API."""

    SERVICE = "service"  # one sender's use of one service
    TARGET = "target"  # one sender's traffic to one target
    HOST = "host"  # all traffic of one MAC, or of one address behind a router
    PORT = "port"  # all traffic from one switch port
    VICTIM = "victim"  # all senders' traffic to an attacked address or network


@dataclass(frozen=True, slots=True)
class Exemption:
    """Traffic that bypasses a rule. The fields are those of `Rule`, and None is a wildcard."""

    src: str | None = None
    dst: str | None = None
    protocol: int | None = None
    dst_port: int | None = None
    src_port: int | None = None


@dataclass(frozen=True, slots=True)
class Rule:
    """A match at one edge port, and its action. A match field that is None is a wildcard.

    `src` and `dst` are addresses or CIDR networks. They also match the protocol addresses of ARP.

    >>> rule = Rule("drop", 1, 4, mac="00:00:00:00:00:01", protocol=6, dst_port=445)
    >>> rule.scope.value, rule.service
    ('service', 'tcp/445')
    """

    __pydantic_config__: ClassVar[dict[str, Any]] = {
        "alias_generator": get_stored_key,
        "validate_by_name": True,
        "serialize_by_alias": True,
    }

    action: Literal["drop", "limit"]
    switch: int
    port: int
    mac: str | None = None
    src: str | None = None
    dst: str | None = None
    rate: int = 0  # packets per second that pass a rate limit
    exempt_networks: tuple[str, ...] = ()  # source addresses and networks that bypass the rule
    protocol: int | None = None  # an IP protocol number, or `records.ARP`
    dst_port: int | None = None  # only with TCP or UDP
    src_port: int | None = None  # only with TCP or UDP: the service whose responses are a reflection flood
    new_connections_only: bool = False  # match only requests, and pass a retransmitted SYN
    exemptions: tuple[Exemption, ...] = ()

    @property
    def switch_port(self) -> SwitchPort:
        """The ingress port at which the rule applies."""
        return self.switch, self.port

    @property
    def service(self) -> str | None:
        """The service to which the rule is confined, such as "tcp/445", "udp" or "arp"; otherwise None."""
        return None if self.protocol is None else format_service_name(self.protocol, self.dst_port)

    @property
    def scope(self) -> RuleScope:
        """The scope that the match fields amount to."""
        if not (self.mac or self.src):
            if self.dst:
                return RuleScope.VICTIM
            return RuleScope.PORT if self.protocol is None else RuleScope.SERVICE
        if self.protocol is not None:
            return RuleScope.SERVICE
        return RuleScope.TARGET if self.dst else RuleScope.HOST

    def list_exemptions(self) -> list[Exemption]:
        """Return `exemptions`, and one for each of `exempt_networks`."""
        return [*self.exemptions, *map(Exemption, self.exempt_networks)]

    def contains_rule(self, other: Rule) -> bool:
        """Return whether this rule's match includes that of `other`, apart from their exemptions."""
        return (
            self.switch_port == other.switch_port
            and contains_network(self.dst, other.dst)
            and contains_network(self.src, other.src)
            and self.new_connections_only <= other.new_connections_only
            and all(
                getattr(self, field) in (None, getattr(other, field))
                for field in ("mac", "protocol", "dst_port", "src_port")
            )
        )


def contains_network(outer: str | None, inner: str | None) -> bool:
    """Return whether the address or network `outer` includes `inner`. None stands for every address.

    >>> contains_network("10.0.0.0/24", "10.0.0.7"), contains_network("::/0", "10.0.0.7")
    (True, False)
    """
    if outer is None or outer == inner:
        return True
    if inner is None or "/" not in outer or (":" in outer) != (":" in inner):
        return False
    high, high_mask, low, low_mask = _compile_network(outer)
    inner_high, inner_high_mask, inner_low, inner_low_mask = _compile_network(inner)
    is_longer_prefix = inner_high_mask >= high_mask and inner_low_mask >= low_mask
    return is_longer_prefix and (inner_high & high_mask, inner_low & low_mask) == (high, low)


@lru_cache(1 << 14)
def _compile_network(network_text: str | None) -> tuple[int, int, int, int]:
    """Return the value and the mask of the high word of `network_text`, then those of its low word."""
    if network_text is None:
        return 0, 0, 0, 0
    network = ip_network(network_text, strict=False)
    high, low = parse_ip(str(network.network_address))
    mask = -1 << (network.max_prefixlen - network.prefixlen)
    return high, mask >> 64 & _ALL_BITS, low, mask & _ALL_BITS


def _compile_pattern(fields: Rule | Exemption, mac: str | None = None) -> tuple[int, ...]:
    def compile_number(value: int | None) -> tuple[int, int]:
        return (0, 0) if value is None else (value, _ALL_BITS)

    return (
        *compile_number(parse_mac(mac) if mac else None),
        *_compile_network(fields.src),
        *_compile_network(fields.dst),
        *compile_number(fields.protocol),
        *compile_number(fields.src_port),
        *compile_number(fields.dst_port),
        ":" in f"{fields.src}{fields.dst}",
    )


@lru_cache(1 << 12)
def _compile_rule(rule: Rule) -> tuple[NDArray[Any], NDArray[Any]]:
    exemptions = np.array([_compile_pattern(item) for item in rule.list_exemptions()], HEADER_PATTERN)
    options = (rule.new_connections_only, *rule.switch_port, rule.rate, 0, len(exemptions))
    return np.array([(*_compile_pattern(rule, rule.mac), *options)], RULE_MATCH), exemptions


def compile_rules(rules: Iterable[Rule]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Convert `rules` to the arguments of `match_headers`. Each distinct rule is parsed once.

    Returns:
        One RULE_MATCH record per rule, in the order given, and one HEADER_PATTERN record per exemption.
    """
    compiled = [_compile_rule(rule) for rule in rules]
    matches = np.frombuffer(bytearray().join(match.tobytes() for match, _ in compiled), RULE_MATCH)
    exemptions = np.frombuffer(bytearray().join(rows.tobytes() for _, rows in compiled), HEADER_PATTERN)
    counts = matches["exempt_stop"].copy()
    matches["exempt_stop"] = np.cumsum(counts)
    matches["exempt_start"] = matches["exempt_stop"] - counts
    return matches, exemptions


def match_headers(match: Any, exemptions: NDArray[Any], headers: Any) -> Any:
    """Return whether the RULE_MATCH record `match` matches `headers` and none of its `exemptions` does.

    `headers` is one record or a record array with the HEADERS fields, and the result is a bool or a bool
    array. The caller applies the ingress port and `new_connections_only`, which HEADERS does not hold. The
    virtual switch compiles this function with numba, so it must use only elementwise operators.
    """
    is_ipv6 = (headers["src_hi"] != 0) | (headers["src_lo"] >> np.uint64(32) != 0xFFFF)

    def match_pattern(pattern: Any) -> Any:
        difference = (
            (headers["mac"] ^ pattern["mac"]) & pattern["mac_mask"]
            | (headers["src_hi"] ^ pattern["src_hi"]) & pattern["src_hi_mask"]
            | (headers["src_lo"] ^ pattern["src_lo"]) & pattern["src_lo_mask"]
            | (headers["dst_hi"] ^ pattern["dst_hi"]) & pattern["dst_hi_mask"]
            | (headers["dst_lo"] ^ pattern["dst_lo"]) & pattern["dst_lo_mask"]
            | (headers["proto"] ^ pattern["proto"]) & pattern["proto_mask"]
            | (headers["sport"] ^ pattern["sport"]) & pattern["sport_mask"]
            | (headers["dport"] ^ pattern["dport"]) & pattern["dport_mask"]
        )
        return (difference == 0) & (is_ipv6 >= pattern["ipv6_only"])

    is_match = match_pattern(match)
    if np.any(is_match):
        for index in range(match["exempt_start"], match["exempt_stop"]):
            is_match &= ~match_pattern(exemptions[index])
    return is_match


def match_rule(rule: Rule, headers: Any) -> Any:
    """Return whether `rule` matches `headers`, a record or a record array, as `match_headers` does.

    >>> from detectors.flows.records import HEADERS
    >>> headers = np.zeros(2, HEADERS)
    >>> headers["src_lo"] = [parse_ip(ip)[1] for ip in ("10.0.0.1", "10.0.1.1")]
    >>> match_rule(Rule("limit", 1, 1, rate=10, exempt_networks=("10.0.0.0/24",)), headers).tolist()
    [False, True]
    """
    matches, exemptions = _compile_rule(rule)
    return match_headers(matches[0], exemptions, headers)

"""Translates the match fields of a `Rule` to OpenFlow matches, as `rules.match_headers` interprets them."""

from collections.abc import Iterator
from ipaddress import ip_network
from typing import Any

from detectors.flows.records import ARP, ICMP, ICMP6, TCP, UDP
from detectors.rules import Exemption, Rule
from ryu_app.openflow.tables import ETH_TYPE_ARP, ETH_TYPE_IPV4, ETH_TYPE_IPV6, Match

_ANY_TRAFFIC = Exemption()
_ADDRESS_FIELDS = frozendict(
    {
        ETH_TYPE_IPV4: {"src": "ipv4_src", "dst": "ipv4_dst"},
        ETH_TYPE_IPV6: {"src": "ipv6_src", "dst": "ipv6_dst"},
        ETH_TYPE_ARP: {"src": "arp_spa", "dst": "arp_tpa"},
    }
)
_PORT_PREFIXES = frozendict({TCP: "tcp", UDP: "udp"})
_SYN_WITHOUT_ACK = (0x02, 0x12)  # (value, mask)
# The further match fields of a request, by EtherType and IP protocol. Only `tcp_flags` is not standard.
REQUEST_FIELDS: frozendict[tuple[int, int | None], Match] = frozendict(
    {
        (ETH_TYPE_IPV4, TCP): {"tcp_flags": _SYN_WITHOUT_ACK},
        (ETH_TYPE_IPV6, TCP): {"tcp_flags": _SYN_WITHOUT_ACK},
        (ETH_TYPE_IPV4, ICMP): {"icmpv4_type": 8},
        (ETH_TYPE_IPV6, ICMP6): {"icmpv6_type": 128},
        (ETH_TYPE_ARP, None): {"arp_op": 1},
    }
)


def iter_rule_matches(
    rule: Rule, has_tcp_flags: bool, exemption: Exemption = _ANY_TRAFFIC
) -> Iterator[Match]:
    """Yield the matches for the traffic of `rule`, or for the part of it that `exemption` also matches.

    Unless the switch `has_tcp_flags`, a rule for new TCP connections matches all packets to its service.

    >>> [match["eth_type"] for match in iter_rule_matches(Rule("drop", 1, 4, src="10.0.0.0/8"), True)]
    [2048, 2054]
    """
    fields = _intersect_fields(rule, exemption)
    for match in _iter_header_matches(*fields) if fields else ():
        match |= {"in_port": rule.port} | ({"eth_src": rule.mac} if rule.mac else {})
        if not rule.new_connections_only or (match.get("ip_proto") == TCP and not has_tcp_flags):
            yield match
        elif request_fields := REQUEST_FIELDS.get((match.get("eth_type", 0), match.get("ip_proto"))):
            yield match | request_fields


def _intersect_fields(rule: Rule, exemption: Exemption) -> tuple[dict[str, Any], dict[str, int]] | None:
    """Return the networks and the numeric fields that both arguments match, or None if they are disjoint."""
    networks, numbers = {}, {}
    for side in ("src", "dst"):
        texts = filter(None, (getattr(rule, side), getattr(exemption, side)))
        if candidates := [ip_network(text, strict=False) for text in texts]:
            if candidates[0].version != candidates[-1].version or not candidates[0].overlaps(candidates[-1]):
                return None
            networks[side] = max(candidates, key=lambda network: network.prefixlen)
    for name in ("protocol", "src_port", "dst_port"):
        if values := {getattr(rule, name), getattr(exemption, name)} - {None}:
            if len(values) > 1:
                return None
            numbers[name] = values.pop()
    return networks, numbers


def _iter_header_matches(networks: dict[str, Any], numbers: dict[str, int]) -> Iterator[Match]:
    if not (networks or numbers):
        yield {}
        return
    protocol = numbers.pop("protocol", None)
    for eth_type, field_names in _ADDRESS_FIELDS.items():
        version = 6 if eth_type == ETH_TYPE_IPV6 else 4
        if any(network.version != version for network in networks.values()):
            continue
        match: Match = {"eth_type": eth_type}
        for side, network in networks.items():
            address, is_host = str(network.network_address), network.num_addresses == 1
            if network.prefixlen:
                match[field_names[side]] = address if is_host else (address, str(network.netmask))
        if eth_type == ETH_TYPE_ARP:
            if protocol in (None, ARP) and not numbers:
                yield match
        elif numbers:
            for ip_proto, prefix in _PORT_PREFIXES.items():
                if protocol in (None, ip_proto):
                    ports = {f"{prefix}_{name[:3]}": port for name, port in numbers.items()}
                    yield match | {"ip_proto": ip_proto} | ports
        elif protocol != ARP:
            yield match if protocol is None else match | {"ip_proto": protocol}

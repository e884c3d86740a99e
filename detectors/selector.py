"""Parses host selectors (addresses, networks, MACs and `SWITCH:PORT`) and the entries of the allowlist."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network

from detectors.errors import InputError
from detectors.rules import SwitchPort, format_service_name, parse_service_name

_MAC_PATTERN = re.compile(r"[0-9a-f]{2}([:-][0-9a-f]{2}){5}")
_SWITCH_PORT_PATTERN = re.compile(r"(0x[0-9a-f]{1,16}|[0-9a-f]{16}|[0-9]{1,20}):([0-9]{1,10})")
_SERVICE_PATTERN = re.compile(r"(tcp|udp|sctp|icmp|icmpv6|arp|ip)(/.*)?")


class HostSelector:
    """The set of hosts that `entries` names. An invalid entry raises InputError.

    >>> selector = HostSelector(["10.0.0.0/30", "00-00-00-00-00-0A", "1:4"])
    >>> selector.matches_host(ip="10.0.0.2"), selector.matches_host(mac="00:00:00:00:00:0a")
    (True, True)
    >>> selector.matches_host(switch_port=(1, 5))
    False
    """

    def __init__(self, entries: Iterable[str] = ()) -> None:
        self.networks: list[IPv4Network | IPv6Network] = []
        self.macs: set[str] = set()
        self.switch_ports: set[SwitchPort] = set()
        for entry in entries:
            self._add_entry(entry.strip().lower())

    def _add_entry(self, entry: str) -> None:
        if _MAC_PATTERN.fullmatch(entry):
            self.macs.add(entry.replace("-", ":"))
        elif match := _SWITCH_PORT_PATTERN.fullmatch(entry):
            # Ryu and OVS print a datapath id as 16 hexadecimal digits.
            is_hexadecimal = match[1].startswith("0x") or len(match[1]) == 16
            self.switch_ports.add((int(match[1], 16 if is_hexadecimal else 10), int(match[2])))
        else:
            try:
                self.networks.append(ip_network(entry, strict=False))
            except ValueError:
                raise InputError(f"{entry!r} is not an address, a network, a MAC or SWITCH:PORT") from None

    def matches_host(
        self, *, switch_port: SwitchPort | None = None, mac: str | None = None, ip: str | None = None
    ) -> bool:
        """Return whether an entry matches any of `switch_port`, `mac` and `ip`."""
        if switch_port in self.switch_ports or mac in self.macs:
            return True
        return ip is not None and any(ip_address(ip) in network for network in self.networks)


@dataclass(frozen=True, slots=True)
class AllowEntry:
    """The traffic of the host selector `source` to the network `dst` and one service. None is a wildcard."""

    source: str
    dst: str | None = None
    protocol: int | None = None
    dst_port: int | None = None

    @property
    def is_whole_host(self) -> bool:
        """Whether the entry names neither a target nor a service."""
        return self.dst is None and self.protocol is None

    def __str__(self) -> str:
        service = "" if self.protocol is None else f" {format_service_name(self.protocol, self.dst_port)}"
        return f"{self.source}{f' -> {self.dst}' if self.dst else ''}{service}"


def parse_allow_entries(texts: str | Iterable[str]) -> list[AllowEntry]:
    """Parse `texts`, a sequence of `SOURCE [-> TARGET] [SERVICE...]`. Commas count as spaces.

    Raises:
        InputError: A source, target or service is invalid, or is out of that order.

    >>> [str(entry) for entry in parse_allow_entries("1:4, 10.0.0.5->10.0.2.0/24 tcp/9100 udp/161")]
    ['1:4', '10.0.0.5 -> 10.0.2.0/24 tcp/9100', '10.0.0.5 -> 10.0.2.0/24 udp/161']
    """
    text = texts if isinstance(texts, str) else " ".join(map(str, texts))
    tokens = iter(text.replace(",", " ").replace("->", " -> ").split())
    entries: list[AllowEntry] = []
    for token in tokens:
        if token == "->":
            if not (entries and entries[-1].is_whole_host):
                raise InputError("'->' must follow a source, as in 10.0.0.5 -> 10.0.2.0/24 tcp/9100")
            entries[-1] = replace(entries[-1], dst=_validate_target(next(tokens, "")))
        elif _SERVICE_PATTERN.fullmatch(token.lower()):
            if not entries:
                raise InputError(f"the service {token!r} must follow a source, as in 10.0.0.5 udp/161")
            protocol, port = _parse_allowed_service(token.lower())
            previous = entries.pop() if entries[-1].protocol is None else entries[-1]
            entries.append(replace(previous, protocol=protocol, dst_port=port))
        else:
            HostSelector([token])
            entries.append(AllowEntry(token))
    return entries


def _validate_target(text: str) -> str:
    try:
        ip_network(text, strict=False)
    except ValueError:
        raise InputError(f"'->' must be followed by an address or a network, not {text!r}") from None
    return text


def _parse_allowed_service(name: str) -> tuple[int, int | None]:
    if name.startswith("sctp/"):
        raise InputError(f"{name!r}: a rule cannot match SCTP ports; write sctp")
    try:
        return parse_service_name(name)
    except ValueError as error:
        raise InputError(str(error)) from None

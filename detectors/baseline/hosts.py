"""The host table: the addresses verified at each edge port, and which MACs are routers.

An address is verified by a completed exchange, which a spoofing host cannot produce because it does not
receive the response.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from ipaddress import ip_address, ip_network
from math import inf
from typing import Any, Self

from detectors.baseline.parameters import (
    ADDRESS_REUSE_SECONDS,
    MAX_ADDRESSES_PER_HOST,
    MAX_HOSTS,
    MAX_HOSTS_PER_PORT,
    VERIFICATION_TTL_SECONDS,
)
from detectors.flows.addresses import format_ip, format_mac
from detectors.flows.records import VERIFIED_BY_ARP, Records
from detectors.rules import SwitchPort, contains_network
from detectors.selector import HostSelector

_SNAPSHOT_KEYS = frozendict(
    switch="switch", port="port", mac="mac", ip="ip", first_seen="since", last_seen="seen", verification="by"
)
_LINK_LOCAL_SUBNET = "fe80::/64"


def get_subnet(ip: str) -> str:
    """Return the /24 or the /64 of `ip`. Counters do not show a subnet's real prefix length.

    >>> get_subnet("10.0.0.7"), get_subnet("2001:db8::5")
    ('10.0.0.0/24', '2001:db8::/64')
    """
    return _get_ipv6_subnet(ip) if ":" in ip else f"{ip.rpartition('.')[0]}.0/24"


@lru_cache(1 << 13)
def _get_ipv6_subnet(ip: str) -> str:
    return str(ip_network((ip, 64), strict=False))


@dataclass(slots=True)
class Host:
    """A binding of `ip` and `mac` to an edge port, verified from `first_seen` to `last_seen`."""

    switch: int
    port: int
    mac: str | None  # None in a trace without MACs
    ip: str
    first_seen: float
    last_seen: float
    verification: int = VERIFIED_BY_ARP  # the strongest VERIFIED_BY_* method so far
    is_on_link: bool = False  # it completed an ARP exchange, so the address was not merely forwarded

    @property
    def switch_port(self) -> SwitchPort:
        """The edge port at which the host is attached."""
        return self.switch, self.port

    def to_dict(self) -> dict[str, Any]:
        """Return the fields under the keys of the saved snapshot."""
        stored = {key: getattr(self, field) for field, key in _SNAPSHOT_KEYS.items()}
        return stored | {"on_link": self.is_on_link}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        """Build a host from `stored`, a result of `to_dict`. Release 8fb5950 did not store `on_link`."""
        fields = {field: stored[key] for field, key in _SNAPSHOT_KEYS.items()}
        return cls(**fields, is_on_link=stored.get("on_link", stored["by"] == VERIFIED_BY_ARP))


class HostTable:
    """Verified hosts by edge port. `gateways` selects the routers that the configuration names.

    Iteration yields the hosts at ports that are not in `down_ports`.

    Attributes:
        router_macs: MACs that a stored baseline names as routers.
    """

    def __init__(self, gateways: HostSelector) -> None:
        self._gateways = gateways
        self._hosts_by_port: dict[SwitchPort, dict[tuple[str | None, str], Host]] = {}
        self._hosts_by_address: dict[str, list[Host]] = {}  # by MAC and by IP, for the hosts that have a MAC
        self._subnet_sizes: Counter[str] = Counter()
        self._host_count = 0
        self._min_last_seen = inf  # a lower bound, so that most calls of expire_hosts return at once
        self.down_ports: set[SwitchPort] = set()
        self.router_macs: set[str] = set()

    def __iter__(self) -> Iterator[Host]:
        for switch_port, hosts in self._hosts_by_port.items():
            if switch_port not in self.down_ports:
                yield from hosts.values()

    def __len__(self) -> int:
        return self._host_count - sum(len(self._hosts_by_port.get(port, ())) for port in self.down_ports)

    @property
    def switch_ports(self) -> set[SwitchPort]:
        """The ports that have hosts, whether they are up or down."""
        return set(self._hosts_by_port)

    def list_port_hosts(self, switch_port: SwitchPort) -> list[Host]:
        """Return the hosts at `switch_port`, the most recently verified last."""
        return list(self._hosts_by_port.get(switch_port, {}).values())

    def list_bindings(self, address: str | None) -> list[Host]:
        """Return the bindings of the MAC or IP `address` at every port, up or down."""
        return list(self._hosts_by_address.get(address or "", ()))

    def find_host(self, switch_port: SwitchPort, mac: str | None, ip: str) -> Host | None:
        """Return the binding of `mac` and `ip` to `switch_port`, if it is verified."""
        return self._hosts_by_port.get(switch_port, {}).get((mac, ip))

    def record_verified_sources(self, now: float, verified_sources: Records) -> list[Host]:
        """Record the VERIFIED_SOURCE rows `verified_sources` at `now`; return the hosts new at their port."""
        new_hosts = []
        for switch, port, mac_number, src_hi, src_lo, method in verified_sources.tolist():
            mac, ip = format_mac(mac_number) if mac_number else None, format_ip(src_hi, src_lo)
            if host := self.find_host((switch, port), mac, ip):
                port_hosts = self._hosts_by_port[switch, port]
                port_hosts[mac, ip] = port_hosts.pop((mac, ip))
            else:
                new_hosts.append(host := Host(switch, port, mac, ip, now, now))
                self.add_host(host)
            host.last_seen, host.verification = now, max(host.verification, method)
            host.is_on_link |= method == VERIFIED_BY_ARP
        return new_hosts

    def add_host(self, host: Host) -> None:
        """Insert `host` as the most recently verified host at its port."""
        if previous := self.find_host(host.switch_port, host.mac, host.ip):
            self._remove_host(previous)
        hosts = self._hosts_by_port.setdefault(host.switch_port, {})
        hosts[host.mac, host.ip] = host
        for address in (host.mac, host.ip) if host.mac else ():
            self._hosts_by_address[address] = bindings = self._hosts_by_address.get(address, [])
            bindings.append(host)
        self._subnet_sizes[get_subnet(host.ip)] += 1
        self._host_count += 1
        self._min_last_seen = min(self._min_last_seen, host.last_seen)
        if len(hosts) > MAX_HOSTS_PER_PORT or self._host_count > MAX_HOSTS:
            self._remove_host(next(iter(hosts.values())))

    def _remove_host(self, host: Host) -> None:
        port_hosts = self._hosts_by_port[host.switch_port]
        del port_hosts[host.mac, host.ip]
        if not port_hosts:
            del self._hosts_by_port[host.switch_port]
        for address in (host.mac, host.ip) if host.mac else ():
            bindings = self._hosts_by_address[address]
            del bindings[next(index for index, binding in enumerate(bindings) if binding is host)]
            if not bindings:
                del self._hosts_by_address[address]
        subnet = get_subnet(host.ip)
        self._subnet_sizes[subnet] -= 1
        if not self._subnet_sizes[subnet]:
            del self._subnet_sizes[subnet]
        self._host_count -= 1

    def remove_port(self, switch_port: SwitchPort) -> None:
        """Remove the hosts at `switch_port`."""
        for host in self.list_port_hosts(switch_port):
            self._remove_host(host)

    def expire_hosts(self, now: float) -> None:
        """Remove the hosts that were last verified more than VERIFICATION_TTL_SECONDS before `now`."""
        cutoff = now - VERIFICATION_TTL_SECONDS
        if cutoff <= self._min_last_seen:
            return
        self._min_last_seen = inf
        for hosts in list(self._hosts_by_port.values()):
            while hosts and (oldest := next(iter(hosts.values()))).last_seen < cutoff:
                self._remove_host(oldest)
            if hosts:
                self._min_last_seen = min(self._min_last_seen, oldest.last_seen)

    def is_gateway(self, switch_port: SwitchPort, mac: str | None) -> bool:
        """Return whether `mac` at `switch_port` is a router. In a trace without MACs, every source is."""
        if mac is None or mac in self.router_macs:
            return True
        if self._gateways.matches_host(switch_port=switch_port, mac=mac):
            return True
        return self.has_forwarded(switch_port, mac) or any(
            host.switch_port == switch_port and self._gateways.matches_host(ip=host.ip)
            for host in self._hosts_by_address.get(mac, ())
        )

    def list_forwarding_macs(self) -> list[tuple[SwitchPort, str]]:
        """Return each port that is up and MAC for which `has_forwarded` holds."""
        senders = dict.fromkeys(
            (host.switch_port, address)
            for address, bindings in self._hosts_by_address.items()
            if len(bindings) > 1 and bindings[0].mac == address
            for host in bindings
        )
        return [
            sender for sender in senders if sender[0] not in self.down_ports and self.has_forwarded(*sender)
        ]

    def list_gateways(self) -> list[tuple[SwitchPort, str]]:
        """Return each port that is up and verified MAC for which `is_gateway` holds."""
        selector = self._gateways
        hosts = [host for mac in sorted(self.router_macs | selector.macs) for host in self.list_bindings(mac)]
        hosts += [host for port in sorted(selector.switch_ports) for host in self.list_port_hosts(port)]
        for network in selector.networks:
            if network.num_addresses == 1:
                hosts += self.list_bindings(str(network.network_address))
            else:
                hosts += [host for host in self if contains_network(str(network), host.ip)]
        named = [(host.switch_port, host.mac) for host in hosts if host.mac]
        senders = dict.fromkeys([*self.list_forwarding_macs(), *named])
        return [sender for sender in senders if sender[0] not in self.down_ports]

    def has_forwarded(self, switch_port: SwitchPort, mac: str) -> bool:
        """Return whether the addresses verified with `mac` at `switch_port` cannot all be one host's.

        A router and a spoofing host both send many addresses from one MAC, but only a router's are verified.
        One host may have a few addresses in its own IPv4 subnet, from DHCP or as aliases, and any number in
        its own /64.
        """
        subnet_by_family: dict[bool, str] = {}
        ipv4_hosts = []
        for host in self._hosts_by_address.get(mac, ()):
            subnet, is_ipv6 = get_subnet(host.ip), ":" in host.ip
            if host.switch_port != switch_port or subnet == _LINK_LOCAL_SUBNET:
                continue
            if not is_ipv6:
                ipv4_hosts.append(host)
            is_second_subnet = subnet_by_family.setdefault(is_ipv6, subnet) != subnet
            if is_second_subnet or len(ipv4_hosts) > MAX_ADDRESSES_PER_HOST:
                return True
        if len(ipv4_hosts) < 2 or all(host.is_on_link for host in ipv4_hosts):
            return False
        has_neighbours = self._subnet_sizes[subnet_by_family[False]] > len(ipv4_hosts)
        return not has_neighbours or ip_address(ipv4_hosts[0].ip).is_global

    def find_first_binding(self, ip: str, mac: str | None = None) -> Host | None:
        """Return the earliest binding of `ip` or `mac`, ignoring addresses that a gateway only forwarded."""
        bindings = [*self._hosts_by_address.get(ip, ()), *self._hosts_by_address.get(mac or "", ())]
        for host in sorted(bindings, key=lambda host: (host.first_seen, not host.is_on_link)):
            if host.switch_port not in self.down_ports and (
                host.mac == mac or host.is_on_link or not self.is_gateway(host.switch_port, host.mac)
            ):
                return host
        return None

    def find_current_address(
        self, switch_port: SwitchPort, mac: str | None, excluded_ip: str | None = None
    ) -> str | None:
        """Return the address that names `mac` at `switch_port`, other than `excluded_ip`.

        IPv4 comes first, then an address that was not taken from an active host, then the latest.
        """

        def get_rank(host: Host) -> tuple[bool, bool, float]:
            is_taken = any(
                other.mac != mac
                and other.first_seen < host.first_seen < other.last_seen + ADDRESS_REUSE_SECONDS
                for other in self.list_bindings(host.ip)
            )
            return ":" not in host.ip, not is_taken, host.last_seen

        bindings = self.list_bindings(mac)
        hosts = [host for host in bindings if host.switch_port == switch_port and host.ip != excluded_ip]
        return max(hosts, key=get_rank).ip if hosts else None

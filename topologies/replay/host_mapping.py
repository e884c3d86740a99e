"""Assigns a trace's endpoints to lab hosts, without using labels.

An endpoint is a MAC, or an IP address in a trace without MACs. The most active endpoints get one host each
and are mapped to its addresses. All others share the gateway: the host `gw`, or else the last host.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from detectors.flows.addresses import BROADCAST_MAC, parse_ip, parse_mac
from detectors.flows.records import Records
from topologies.network.namespaces import Host
from topologies.replay.addressing import (
    Address,
    AddressMap,
    AddressPools,
    classify_address,
    is_group_address,
    is_group_mac,
)
from topologies.replay.parameters import MAX_DEFAULT_HOSTS, MIN_ENDPOINT_FRACTION

ANY_HOST = -1  # the receiver index of a multicast or broadcast frame


@dataclass(frozen=True, slots=True)
class Endpoint:
    """A sender or receiver in a trace."""

    mac: int  # 0 if the trace has no MACs
    ip: Address | None  # its most frequent source address


@dataclass(frozen=True, slots=True)
class TraceEndpoints:
    """The endpoints of a trace that qualify for a dedicated host."""

    top_endpoints: list[Endpoint]  # most active first
    has_other_endpoints: bool

    @property
    def has_macs(self) -> bool:
        """Whether the endpoints are identified by MAC."""
        return any(endpoint.mac for endpoint in self.top_endpoints)

    @property
    def default_topology(self) -> str:
        """The `--topo` value of a star with one host per top endpoint, up to MAX_DEFAULT_HOSTS."""
        return f"star,{min(max(len(self.top_endpoints), 1), MAX_DEFAULT_HOSTS)}"


def find_endpoints(chunks: Iterable[Records]) -> TraceEndpoints:
    """Rank the endpoints in `chunks` by their number of exchanges."""
    sent_counts: Counter[tuple[int, int, int]] = Counter()
    received_counts: Counter[tuple[int, int, int]] = Counter()
    for chunk in chunks:
        sent_counts.update(chunk[["mac", "src_hi", "src_lo"]].tolist())
        received_counts.update(chunk[["dst_mac", "dst_hi", "dst_lo"]].tolist())
    exchange_counts: Counter[int | Address] = Counter()
    mac_by_ip: dict[Address, int] = {}
    ip_by_mac: dict[int, Address] = {}
    for (mac, high, low), exchange_count in [*sent_counts.most_common(), *received_counts.most_common()]:
        address = high, low
        if mac and not is_group_mac(mac):
            exchange_counts[mac] += exchange_count
            if mac not in ip_by_mac and address not in mac_by_ip and not is_group_address(address):
                ip_by_mac[mac], mac_by_ip[address] = address, mac
        elif not mac and not is_group_address(address):
            exchange_counts[mac_by_ip.get(address, address)] += exchange_count
    min_exchange_count = MIN_ENDPOINT_FRACTION * sent_counts.total()
    top_endpoints = [
        Endpoint(key, ip_by_mac.get(key)) if isinstance(key, int) else Endpoint(0, key)
        for key, exchange_count in exchange_counts.most_common()
        if isinstance(key, int) or exchange_count >= min_exchange_count
    ]
    return TraceEndpoints(top_endpoints, has_other_endpoints=len(top_endpoints) < len(exchange_counts))


class HostMapping:
    """The assignment of `endpoints` to hosts. Addresses without a host are allocated from `pools`.

    `interfaces` are the network's hosts, followed by its routers' interfaces, which get no endpoint.
    `pinned_hosts` assigns specific endpoints to hosts, by host name.
    """

    def __init__(
        self,
        endpoints: TraceEndpoints,
        interfaces: Sequence[Host],
        pools: AddressPools,
        pinned_hosts: dict[Endpoint, str] | None = None,
    ) -> None:
        hosts = [host for host in interfaces if not host.is_router]
        names = [host.name for host in hosts]
        self.hosts, self.interfaces, self.endpoints = hosts, interfaces, endpoints
        self.address_map = AddressMap(pools)
        self._host_macs = np.array([parse_mac(host.mac) for host in hosts], "u8")
        host_indices = {endpoint: names.index(name) for endpoint, name in (pinned_hosts or {}).items()}
        free_indices = [index for index in range(len(hosts)) if index not in host_indices.values()]
        unassigned = [endpoint for endpoint in endpoints.top_endpoints if endpoint not in host_indices]
        self._gateway_index = names.index("gw") if "gw" in names else (free_indices or [0])[-1]
        self.gateway = None
        if "gw" in names or endpoints.has_other_endpoints or len(unassigned) > len(free_indices):
            self.gateway = hosts[self._gateway_index]
            free_indices = [index for index in free_indices if index != self._gateway_index]
        host_indices |= self._assign_hosts(unassigned[: len(free_indices)], free_indices)
        self._index_by_mac = {endpoint.mac: index for endpoint, index in host_indices.items() if endpoint.mac}
        self._index_by_ip = {endpoint.ip: index for endpoint, index in host_indices.items() if endpoint.ip}
        for mac, index in self._index_by_mac.items():
            self.address_map.macs[mac] = parse_mac(hosts[index].mac)
        for address, index in self._index_by_ip.items():
            if (host_ip := hosts[index].ip) and classify_address(address) == "IPv4":
                self.address_map.pin_ip(address, parse_ip(host_ip))

    def find_host(self, ip: str) -> Host | None:
        """Return the host dedicated to the trace address `ip`, or None."""
        index = self._index_by_ip.get(parse_ip(ip))
        return None if index is None else self.hosts[index]

    def map_packets(self, packets: Records) -> tuple[Records, Records, Records]:
        """Return `packets` with lab addresses, and the host indices of their senders and receivers."""
        mapped = self.address_map.map_records(packets)
        senders, mapped["mac"] = self._resolve_endpoints(packets[["mac", "src_hi", "src_lo"]], is_source=True)
        receivers, mapped["dst_mac"] = self._resolve_endpoints(
            packets[["dst_mac", "dst_hi", "dst_lo"]], is_source=False
        )
        # A switch never forwards a frame to its ingress port, so the next host receives it instead.
        hairpin = senders == receivers
        receivers[hairpin] = (senders[hairpin] + 1) % len(self.hosts)
        mapped["dst_mac"][hairpin] = self._host_macs[receivers[hairpin]]
        return mapped, senders, receivers

    def _assign_hosts(self, endpoints: list[Endpoint], free_indices: list[int]) -> dict[Endpoint, int]:
        """Assign `endpoints` to `free_indices`, preferring a host that has the endpoint's address."""
        index_by_ip = {parse_ip(ip): index for index in free_indices if (ip := self.hosts[index].ip)}
        assigned = {
            endpoint: index_by_ip[endpoint.ip] for endpoint in endpoints if endpoint.ip in index_by_ip
        }
        unassigned = [endpoint for endpoint in endpoints if endpoint not in assigned]
        remaining_indices = [index for index in free_indices if index not in assigned.values()]
        return assigned | dict(zip(unassigned, remaining_indices, strict=False))

    def _resolve_endpoints(self, addresses: Records, is_source: bool) -> tuple[Records, Records]:
        rows = addresses.tolist()
        resolved = {row: self._resolve_endpoint(row[0], row[1:], is_source) for row in dict.fromkeys(rows)}
        host_indices, macs = np.array([resolved[row] for row in rows], "i8").T
        return host_indices, macs

    def _resolve_endpoint(self, mac: int, address: Address, is_source: bool) -> tuple[int, int]:
        """Return the host index and the lab MAC for the trace's `mac` and `address`."""
        if mac and not is_group_mac(mac):
            return self._index_by_mac.get(mac, self._gateway_index), self.address_map.map_mac(mac)
        if not is_source and (mac or is_group_address(address)):
            return ANY_HOST, mac or BROADCAST_MAC
        index = self._index_by_ip.get(address, self._gateway_index)
        return index, int(self._host_macs[index])

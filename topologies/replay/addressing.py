"""A one-to-one mapping from a trace's addresses into the lab's private ranges, and its inverse.

It preserves all that the features use of an address: its family, whether it is a group address (multicast or
broadcast), a last byte of 255, and which addresses share a subnet: a /24, or a /64 in IPv6.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import fields, is_dataclass, replace
from enum import Enum
from ipaddress import ip_address, ip_network
from itertools import count, product
from threading import Lock
from typing import Any

import numpy as np

from detectors.errors import InputError
from detectors.flows.addresses import IPV4_PREFIX, format_ip, format_mac, parse_ip, parse_mac
from detectors.flows.records import Records
from detectors.selector import parse_allow_entries

type Address = tuple[int, int]  # the high and the low 64 bits

# These are never routed, so they map to themselves.
_UNROUTED_ADDRESSES = frozenset(map(parse_ip, ("0.0.0.0", "255.255.255.255", "::")))
_MAC_PATTERN = r"(?:[0-9a-f]{2}[:-]){5}[0-9a-f]{2}"
_LAB_ADDRESS_PATTERN = re.compile(
    rf"\b(?:(?P<mac>{_MAC_PATTERN})|(?P<subnet>(?:\d+\.){{3}}0/24|fd00:[0-9a-f:]*/64)"
    r"|\d+(?:\.\d+){3}|f(?:d00|f12):[0-9a-f:]*[0-9a-f])\b"
)


def is_group_mac(mac: Any) -> Any:
    """Return whether `mac`, an integer or an array, is a multicast or broadcast MAC."""
    return mac >> 40 & 1 == 1


def is_group_address(address: Address) -> bool:
    """Return whether `address` is multicast, the limited broadcast address, or 0.0.0.0 or `::`."""
    high, low = address
    if high:
        return high >> 56 == 0xFF
    return low >> 28 == IPV4_PREFIX >> 28 | 0xE or address in _UNROUTED_ADDRESSES


def classify_address(address: Address) -> str:
    """Return the name of the pool that `address` maps into."""
    high, low = address
    if high or low >> 32 != IPV4_PREFIX >> 32:
        return "IPv6 multicast" if is_group_address(address) else "IPv6"
    if is_group_address(address):
        return "IPv4 multicast"
    return "IPv4 broadcast" if low & 0xFF == 0xFF else "IPv4"


def get_subnet(address: Address) -> Address:
    """Return the first address of the /24 or /64 of the unicast `address`."""
    high, low = address
    return (0, low & ~0xFF) if classify_address(address) == "IPv4" else (high, 0)


def _iter_addresses(cidr: str, step: int = 1) -> Iterator[Address]:
    network = ip_network(cidr)
    high, first = parse_ip(str(network[0]))
    return ((high, low) for low in range(first + step - 1, first + network.num_addresses - 1, step))


def _iter_host_addresses(cidr: str) -> Iterator[Address]:
    return (address for address in _iter_addresses(cidr) if 0 < address[1] & 0xFF < 0xFF)


class AddressPools:
    """A lab's unused addresses. Each is allocated at most once, and those in `reserved_ips` never."""

    def __init__(self, reserved_ips: Iterable[str] = ()) -> None:
        self._reserved_ips = set(map(parse_ip, reserved_ips))
        self._macs = count(0x02_1D_00_00_00_01)  # locally administered
        self._ips = {
            "IPv4": _iter_host_addresses("10.192.0.0/10"),  # for addresses beyond the subnets
            "IPv4 broadcast": _iter_addresses("10.0.0.0/8", step=256),
            "IPv4 multicast": _iter_host_addresses("239.0.0.0/8"),
            "IPv6": _iter_host_addresses("fd00::/96"),
            "IPv6 multicast": _iter_host_addresses("ff12::/96"),
        }
        first_ipv4, first_ipv6 = parse_ip("10.128.0.0")[1], parse_ip("fd00:0:0:1::")[0]
        self._subnets: dict[str, Iterator[Address]] = {
            "IPv4": ((0, first_ipv4 + (index << 8)) for index in range(1 << 14)),
            "IPv6": ((first_ipv6 + index, 0) for index in range(1 << 31)),
        }
        self._last_host_ids: dict[Address, int] = {}  # by subnet
        self._lock = Lock()

    def allocate_mac(self) -> int:
        """Return an unused MAC."""
        return next(self._macs)

    def allocate_subnet(self, pool_name: str) -> Address | None:
        """Return an unused subnet for `pool_name`, "IPv4" or "IPv6", or None if all are in use."""
        with self._lock:
            return next(self._subnets[pool_name], None)

    def allocate_subnet_ip(self, subnet: Address) -> Address | None:
        """Return an unused address of `subnet`, or None if it is full."""
        high, low = subnet
        with self._lock:
            for host_id in range(self._last_host_ids.get(subnet, 0) + 1, 1 << 32 if high else 0xFF):
                self._last_host_ids[subnet] = host_id
                if 0 < host_id & 0xFF < 0xFF and (high, low + host_id) not in self._reserved_ips:
                    return high, low + host_id
        return None

    def allocate_ip(self, pool_name: str) -> Address:
        """Return an unused address from `pool_name`. Raise InputError if the pool is exhausted."""
        with self._lock:
            for address in self._ips[pool_name]:
                if address not in self._reserved_ips:
                    return address
        raise InputError(f"the trace has more {pool_name} addresses than a lab: truncate it with --until")


class AddressMap:
    """Maps one trace's addresses to lab addresses, which it allocates from `pools` on first use."""

    def __init__(self, pools: AddressPools) -> None:
        self.ips: dict[Address, Address] = {address: address for address in _UNROUTED_ADDRESSES}
        self.macs: dict[int, int] = {}
        self.original_subnets: dict[Address, Address] = {}  # by lab subnet
        self._subnets: dict[Address, Address] = {}  # the lab subnet that each trace subnet is filling
        self._pools = pools

    def pin_ip(self, address: Address, host_address: Address) -> None:
        """Map `address` to a lab host's `host_address`, and its subnet to that host's if both are free."""
        self.ips[address] = host_address
        subnet, host_subnet = get_subnet(address), get_subnet(host_address)
        if subnet not in self._subnets and host_subnet not in self.original_subnets:
            self._subnets[subnet], self.original_subnets[host_subnet] = host_subnet, subnet

    def map_ip(self, address: Address) -> Address:
        """Return the lab address for the trace's `address`."""
        if address not in self.ips:
            self.ips[address] = self._allocate_ip(address)
        return self.ips[address]

    def _allocate_ip(self, address: Address) -> Address:
        pool_name, subnet = classify_address(address), get_subnet(address)
        if pool_name in ("IPv4", "IPv6"):
            if subnet in self._subnets and (mapped := self._pools.allocate_subnet_ip(self._subnets[subnet])):
                return mapped
            if lab_subnet := self._pools.allocate_subnet(pool_name):
                self._subnets[subnet], self.original_subnets[lab_subnet] = lab_subnet, subnet
                return self._allocate_ip(address)
        return self._pools.allocate_ip(pool_name)

    def map_mac(self, mac: int) -> int:
        """Return the lab MAC for the trace's `mac`."""
        if mac not in self.macs:
            self.macs[mac] = self._pools.allocate_mac()
        return self.macs[mac]

    def map_records(self, records: Records) -> Records:
        """Return a copy of `records` with lab IP addresses."""
        records = records.copy()
        for high, low in (("src_hi", "src_lo"), ("dst_hi", "dst_lo")):
            mapped = [self.map_ip(address) for address in records[[high, low]].tolist()]
            records[high], records[low] = np.array(mapped, "u8").reshape(-1, 2).T
        return records

    def map_selector(self, entry: str) -> list[str]:
        """Return the lab addresses, among those mapped so far, for the host selector `entry`."""
        if re.fullmatch(_MAC_PATTERN, entry.lower()):
            return [format_mac(self.map_mac(parse_mac(entry)))]
        try:
            network = ip_network(entry, strict=False)
        except ValueError:
            return [entry]  # a switch port, or an invalid entry that the controller will report
        return [
            format_ip(*mapped)
            for original, mapped in self.ips.items()
            if ip_address(format_ip(*original)) in network
        ]

    def map_allowlist(self, entries: Iterable[str]) -> list[str]:
        """Return the `entries` of `allow` with lab addresses, for their sources and their targets."""
        return [
            str(replace(entry, source=source, dst=target))
            for entry in parse_allow_entries(entries)
            for source, target in product(
                self.map_selector(entry.source), self.map_selector(entry.dst) if entry.dst else [None]
            )
        ]


class ReverseAddressMapper:
    """The inverse of `address_map`. Unless the trace `has_macs`, `mac` fields become None."""

    def __init__(self, address_map: AddressMap, has_macs: bool) -> None:
        self._ips = {mapped: original for original, mapped in address_map.ips.items()}
        self._macs = {mapped: original for original, mapped in address_map.macs.items()}
        self._subnets, self._has_macs = address_map.original_subnets, has_macs

    def restore_addresses(self, value: Any) -> Any:
        """Return `value`, a string, an event or a tuple of them, with the trace's addresses."""
        if isinstance(value, str) and not isinstance(value, Enum):
            return _LAB_ADDRESS_PATTERN.sub(self._restore_match, value)
        if isinstance(value, tuple):
            return tuple(map(self.restore_addresses, value))
        if is_dataclass(value) and not isinstance(value, type):
            changes = {
                field.name: self.restore_addresses(getattr(value, field.name)) for field in fields(value)
            }
            if "mac" in changes and not self._has_macs:
                changes["mac"] = None
            return replace(value, **changes)
        return value

    def _restore_match(self, match: re.Match[str]) -> str:
        if match["mac"]:
            mac = parse_mac(match[0])
            return format_mac(self._macs.get(mac, mac))
        if match["subnet"]:
            text, _, prefix_length = match[0].partition("/")
            subnet = parse_ip(text)
            return f"{format_ip(*self._subnets.get(subnet, subnet))}/{prefix_length}"
        address = parse_ip(match[0])
        return format_ip(*self._ips.get(address, address))

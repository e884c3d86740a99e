"""Counting on a switch without `learn`: the controller adds an entry for each connection's first packet.

The packet-in is a copy. The packet itself continues, so forwarding never waits for the controller.
"""

from collections import Counter
from dataclasses import dataclass
from ipaddress import ip_address
from typing import Any

import dpkt

from detectors.flows.records import ICMP, ICMP6, IPV6_FRAGMENT, SCTP, TCP, UDP, Records
from ryu_app.framework import ofp
from ryu_app.openflow import forwarding
from ryu_app.openflow.cookies import (
    FIRST_PACKET_REQUEST,
    FIRST_PACKET_RESET,
    CookieKind,
    QuotaKind,
    build_cookie,
    get_detail,
    is_kind,
)
from ryu_app.openflow.decode import OXM_IN_PORT, MalformedMessageError, iter_match_fields
from ryu_app.openflow.parameters import MAX_NEW_ENTRIES_PER_SECOND, MAX_NEW_MACS_PER_SECOND
from ryu_app.openflow.pipeline import Quota, build_traffic_class_match
from ryu_app.openflow.tables import (
    ETH_TYPE_ARP,
    ETH_TYPE_IPV4,
    ETH_TYPE_IPV6,
    STANDARD_TABLES,
    Match,
    Message,
    build_flow_add,
)

type TrafficClass = tuple[int, bool]  # an ingress port, and whether a block has marked the traffic


@dataclass(frozen=True, slots=True)
class PacketIn:
    """The fields of an OFPT_PACKET_IN message. `frame` may be shorter than `total_len`."""

    cookie: int
    in_port: int
    total_len: int
    frame: bytes

    @classmethod
    def from_bytes(cls, data: bytes) -> PacketIn:
        """Parse the message `data`, or raise `MalformedMessageError`."""
        match_length = int.from_bytes(data[26:28])
        match, frame_offset = data[24 : 24 + match_length], 24 + (match_length + 7) // 8 * 8 + 2
        if frame_offset > len(data) or not (port_offset := dict(iter_match_fields(match)).get(OXM_IN_PORT)):
            raise MalformedMessageError("a packet-in is truncated or has no in_port field")
        return cls(
            cookie=int.from_bytes(data[16:24]),
            in_port=int.from_bytes(match[port_offset : port_offset + 4]),
            total_len=int.from_bytes(data[12:14]),
            frame=bytes(data[frame_offset:]),
        )


class PacketInHandler:
    """Builds rate-limited MAC entries, and counting entries with `idle_timeout`, for one switch."""

    def __init__(self, idle_timeout: int) -> None:
        self.limited_classes: set[TrafficClass] = set()  # those denied an entry since the last poll
        self._idle_timeout = idle_timeout
        self._entry_counts: Counter[TrafficClass] = Counter()
        self._current_second = 0
        self._rate_counts: Counter[object] = Counter()  # entries added in the current second
        # Also for the current second: further packet-ins can be in flight before an entry is installed.
        self._added_keys: set[object] = set()

    def handle_packet(self, now: float, packet: PacketIn, quota: Quota) -> list[Message]:
        """Return the FlowMods for `packet`: none if it is a duplicate, or exceeds `quota` or a rate limit."""
        if int(now) != self._current_second:
            self._current_second, self._rate_counts, self._added_keys = int(now), Counter(), set()
        if is_kind(packet.cookie, CookieKind.FORWARD):
            return self._learn_mac(packet)
        return self._add_connection(packet, quota) if is_kind(packet.cookie, CookieKind.OVERFLOW) else []

    def reset_usage(self, entries: Records) -> None:
        """Reset the quota usage to `entries`, the counting entries that a poll found in the switch."""
        self._entry_counts = Counter(zip(entries["port"].tolist(), entries["blocked"].tolist(), strict=True))
        self.limited_classes = set()

    def _add_connection(self, packet: PacketIn, quota: Quota) -> list[Message]:
        traffic_class = (packet.in_port, get_detail(packet.cookie) == QuotaKind.BLOCKED)
        is_rate_limited = self._rate_counts[traffic_class] >= MAX_NEW_ENTRIES_PER_SECOND
        if is_rate_limited or not self._has_capacity(traffic_class, quota):
            self.limited_classes.add(traffic_class)
            return []
        if not (connection := parse_connection(packet.frame)):
            return []
        match, packet_flags = connection
        match |= build_traffic_class_match(*traffic_class)
        if not self._register_entry(tuple(match.items()), traffic_class):
            return []
        self._entry_counts[traffic_class] += 1
        cookie = build_cookie(CookieKind.COUNT, packet.total_len | packet_flags, QuotaKind.FIRST_PACKET)
        tables, options = (
            STANDARD_TABLES,
            {"idle_timeout": self._idle_timeout, "flags": ofp.OFPFF_SEND_FLOW_REM},
        )
        return [build_flow_add(tables.count, 10, match, cookie, goto_table=tables.enforce, **options)]

    def _has_capacity(self, traffic_class: TrafficClass, quota: Quota) -> bool:
        if traffic_class[1]:
            return self._entry_counts[traffic_class] < quota.blocked_entries
        pool_usage = (
            max(entry_count - quota.port_entries, 0)
            for (_, is_blocked), entry_count in self._entry_counts.items()
            if not is_blocked
        )
        return self._entry_counts[traffic_class] < quota.port_entries or sum(pool_usage) < quota.pool_entries

    def _learn_mac(self, packet: PacketIn) -> list[Message]:
        binding = (packet.in_port, packet.frame[6:12].hex(":"), _parse_vlan_vid(packet.frame))
        if len(packet.frame) < 14 or self._rate_counts[packet.in_port] >= MAX_NEW_MACS_PER_SECOND:
            return []
        return forwarding.build_mac_entries(*binding) if self._register_entry(binding, packet.in_port) else []

    def _register_entry(self, entry_key: object, rate_key: object) -> bool:
        """Count `entry_key` against `rate_key`. Return False if it was already added in this second."""
        if entry_key in self._added_keys:
            return False
        self._added_keys.add(entry_key)
        self._rate_counts[rate_key] += 1
        return True


def _parse_vlan_vid(frame: bytes) -> int:
    is_tagged = frame[12:14] in (b"\x81\x00", b"\x88\xa8")
    return ofp.OFPVID_PRESENT | int.from_bytes(frame[14:16]) & 0xFFF if is_tagged else ofp.OFPVID_NONE


def parse_connection(frame: bytes) -> tuple[Match, int] | None:
    """Return the counting match and the FIRST_PACKET_* flags of `frame`, or None if it is not IP or ARP."""
    try:
        packet = dpkt.ethernet.Ethernet(frame).data
    except Exception:  # dpkt raises many exception types, and `frame` is untrusted
        return None
    match: Match = {"eth_dst": frame[:6].hex(":"), "eth_src": frame[6:12].hex(":")}
    match["vlan_vid"] = _parse_vlan_vid(frame)
    if isinstance(packet, dpkt.arp.ARP):
        addresses = {"arp_spa": str(ip_address(packet.spa)), "arp_tpa": str(ip_address(packet.tpa))}
        is_request = packet.op == dpkt.arp.ARP_OP_REQUEST
        return match | {"eth_type": ETH_TYPE_ARP} | addresses, FIRST_PACKET_REQUEST * is_request
    if not isinstance(packet, dpkt.ip.IP | dpkt.ip6.IP6):
        return None
    eth_type, prefix = (ETH_TYPE_IPV4, "ipv4") if isinstance(packet, dpkt.ip.IP) else (ETH_TYPE_IPV6, "ipv6")
    proto, segment = getattr(packet, "p", packet.__dict__.get("nxt", 0)), packet.data
    if (fragment_offset := _get_fragment_offset(packet)) is not None:
        segment = None  # a switch matches every fragment as port 0
        proto = IPV6_FRAGMENT if fragment_offset and eth_type == ETH_TYPE_IPV6 else proto
    match |= {"eth_type": eth_type, "ip_proto": proto}
    match |= {f"{prefix}_src": str(ip_address(packet.src)), f"{prefix}_dst": str(ip_address(packet.dst))}
    if name := {TCP: "tcp", UDP: "udp", SCTP: "sctp"}.get(proto):
        match |= {f"{name}_src": getattr(segment, "sport", 0), f"{name}_dst": getattr(segment, "dport", 0)}
    return match, _get_first_packet_flags(proto, segment)


def _get_fragment_offset(packet: Any) -> int | None:
    """Return the offset of the IPv4 or IPv6 `packet`, or None if it is not a fragment."""
    if isinstance(packet, dpkt.ip.IP):
        return packet.offset if packet.offset or packet.mf else None
    header = packet.extension_hdrs.get(IPV6_FRAGMENT)
    return None if header is None else header.frag_off


def _get_first_packet_flags(proto: int, segment: Any) -> int:
    if proto != TCP:
        return FIRST_PACKET_REQUEST * ((proto, getattr(segment, "type", None)) in ((ICMP, 8), (ICMP6, 128)))
    tcp_flags = getattr(segment, "flags", 0)
    if tcp_flags & dpkt.tcp.TH_SYN:
        return 0 if tcp_flags & dpkt.tcp.TH_ACK else FIRST_PACKET_REQUEST
    return FIRST_PACKET_RESET if tcp_flags & dpkt.tcp.TH_RST else 0

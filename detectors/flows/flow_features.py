"""The features of a connection's own counters, and whether it was served, established or failed."""

from typing import Any

import numpy as np

from detectors.flows.addresses import IPV4_PREFIX
from detectors.flows.features import COLUMN_INDEX
from detectors.flows.jit import jit_inline
from detectors.flows.packet_timing import MAX_EMPTY_TCP_BYTES
from detectors.flows.parameters import (
    FRAGMENTS_PER_PROBE,
    MAX_SYNS_PER_CONNECTION,
    MAX_TINY_TCP_FRAGMENT_BYTES,
    MIN_RESET_FLOOD_RATE,
)
from detectors.flows.ports import FIRST_TRACEROUTE_PORT, LOGIN_PORTS, WEB_PORTS, get_port_rank
from detectors.flows.records import ARP, ICMP, ICMP6, SCTP, TCP, UDP, Matrix
from detectors.flows.uniflows import count_non_request_packets

_REPLY_SHARE_COLUMN = COLUMN_INDEX["reply_share"]
_BACK_PAYLOAD_COLUMN = COLUMN_INDEX["back_payload"]
_TCP_HEADER_BYTES = 54  # Ethernet, IPv4 and TCP
_DATAGRAM_HEADER_BYTES = 42  # Ethernet, IPv4 and UDP or ICMP; also the size of an ARP frame


@jit_inline
def get_mean_frame_size(uniflow: Any) -> float:
    """Return the mean frame size of `uniflow` as untagged IPv4, so that one model covers VLANs and IPv6."""
    overhead = 4 * (uniflow.vlan != 0) + 20 * (uniflow.src_hi != 0)
    return max(uniflow.bytes / uniflow.packets - overhead, _DATAGRAM_HEADER_BYTES) if uniflow.packets else 0.0


@jit_inline
def is_connection_oriented(uniflow: Any) -> bool:
    """Return whether `uniflow` is TCP or SCTP. Both refuse a connection with a small packet."""
    return uniflow.proto == TCP or uniflow.proto == SCTP


@jit_inline
def is_group_address(row: Any) -> bool:
    """Return whether the destination of `row` is an IP multicast group."""
    if row.dst_hi:
        return row.dst_hi >> np.uint64(56) == 0xFF
    return (np.int64(row.dst_lo) ^ IPV4_PREFIX) >> 28 == 0xE


@jit_inline
def is_within_subnet(row: Any) -> bool:
    """Return whether the source and the destination of `row` share a /24, or for IPv6 a /64."""
    return row.src_hi == row.dst_hi and (row.src_hi != 0 or (row.src_lo ^ row.dst_lo) >> np.uint64(8) == 0)


@jit_inline
def _is_multicast_or_broadcast(uniflow: Any) -> bool:
    if uniflow.dst_hi:
        return is_group_address(uniflow)
    has_group_mac = uniflow.proto != ARP and np.int64(uniflow.dst_mac) >> 40 & 1 == 1
    has_broadcast_octet = uniflow.proto == UDP and np.int64(uniflow.dst_lo) & 0xFF == 0xFF
    return is_group_address(uniflow) or has_group_mac or has_broadcast_octet


@jit_inline
def has_tiny_fragments(uniflow: Any, has_response: bool) -> bool:
    """Return whether `uniflow` consists of TCP fragments far below any link's MTU, as of `nmap -f`.

    A switch reports neither ports nor flags for them. A log may omit ports too, but then in both directions,
    so this is false if `has_response`.
    """
    is_portless_tcp = uniflow.proto == TCP and not (uniflow.sport or uniflow.dport or has_response)
    has_flags = uniflow.sent_request or uniflow.only_resets
    return is_portless_tcp and not has_flags and get_mean_frame_size(uniflow) <= MAX_TINY_TCP_FRAGMENT_BYTES


@jit_inline
def _count_flood_resets(uniflow: Any, reverse: Any) -> int:
    """Return the number of resets that `uniflow` consists of or drew from `reverse`, or 0 if they are slow.

    A connection ends with its first reset, so each of them belongs to another attempt.
    """
    reset_count = uniflow.packets if uniflow.only_resets else reverse.packets * reverse.only_resets
    is_flood = reset_count >= MIN_RESET_FLOOD_RATE * max(uniflow.last_seen - uniflow.start_time, 1.0)
    return min(reset_count, uniflow.packets) * is_flood


@jit_inline
def count_connections(uniflow: Any, reverse: Any) -> int:
    """Return the number of connections that share the 5-tuple of `uniflow`, whose response is `reverse`.

    A tool may open every connection from one source port, and a switch reports no ports for fragments.
    """
    if has_tiny_fragments(uniflow, reverse.packets > 0):
        # In IPv6, a switch reports only the first fragment as TCP.
        return max(uniflow.packets // (1 if uniflow.src_hi else FRAGMENTS_PER_PROBE), 1)
    attempt_count = uniflow.request_packets or _count_flood_resets(uniflow, reverse)
    is_empty = max(get_mean_frame_size(uniflow), get_mean_frame_size(reverse)) <= MAX_EMPTY_TCP_BYTES
    if is_empty and not (uniflow.sport or uniflow.dport):
        attempt_count = uniflow.packets
    return attempt_count if is_connection_oriented(uniflow) and attempt_count > MAX_SYNS_PER_CONNECTION else 1


@jit_inline
def is_established(uniflow: Any, reverse: Any, connection_count: int, no_payload: bool) -> bool:
    """Return whether the `connection_count` connections of `uniflow` were accepted, judging by `reverse`.

    They are then no failures, even if they were not served. A health check closes after the handshake. TCP
    without a visible response was answered over an asymmetric route, unless it has `no_payload`.
    """
    has_continued = (
        count_non_request_packets(uniflow) >= 2 * connection_count and uniflow.packets >= 3 * connection_count
    )
    has_response = reverse.packets >= 2 * connection_count or (uniflow.proto == TCP and not no_payload)
    return has_continued and has_response and not reverse.only_resets


@jit_inline
def write_flow_features(
    now: float, uniflow: Any, reverse: Any, connection_count: int, flow: Any, X: Matrix, index: int
) -> bool:
    """Write to `X[index]` the features of one of the `connection_count` connections of `uniflow` at `now`.

    `reverse` is its response. Set `flow.served`, and return True if `uniflow` has no payload.
    """
    size, reverse_size = get_mean_frame_size(uniflow), get_mean_frame_size(reverse)
    packets, reverse_packets = uniflow.packets / connection_count, reverse.packets / connection_count
    is_tcp = is_connection_oriented(uniflow)
    no_payload = size <= (MAX_EMPTY_TCP_BYTES if is_tcp else _DATAGRAM_HEADER_BYTES) and uniflow.proto != ARP
    no_payload |= has_tiny_fragments(uniflow, reverse.packets > 0)  # any payload is padding
    flow.served = reverse.packets > 0
    if is_tcp:  # a reset is also a response, so TCP requires payload that was returned or acknowledged
        is_acknowledged = not no_payload and reverse_packets > 1 and not reverse.only_resets
        flow.served = reverse_size > MAX_EMPTY_TCP_BYTES or is_acknowledged
        # The TCP options of an empty segment do not indicate its purpose.
        if no_payload and not flow.served:
            size = _TCP_HEADER_BYTES
        if not flow.served:
            reverse_size = min(reverse_size, _TCP_HEADER_BYTES)
    rate = (uniflow.packets - uniflow.scored_packets) / max(now - uniflow.scored_at, 1.0)
    # At the first score of an unserved connection, the age reflects only the poll interval.
    age = max(now - uniflow.start_time, 0.0) * (flow.served or not flow.is_first_score)
    if connection_count > 1:  # each is described as at its own first score
        rate, age = packets, np.float64(flow.served)
    header_bytes = _TCP_HEADER_BYTES if is_tcp else _DATAGRAM_HEADER_BYTES
    values = (
        np.float64(is_tcp),
        np.float64(uniflow.proto == UDP),
        np.float64(uniflow.proto == ICMP or uniflow.proto == ICMP6),
        np.float64(uniflow.proto == ARP),
        np.float64(_is_multicast_or_broadcast(uniflow)),
        np.float64(flow.served),
        np.float64(no_payload),
        np.float64(uniflow.blocked),
        get_port_rank(uniflow.sport) / 2,
        get_port_rank(uniflow.dport) / 2,
        np.float64(uniflow.dport in WEB_PORTS),
        np.float64(uniflow.dport in LOGIN_PORTS),
        np.float64(uniflow.proto == UDP and 0 <= np.int64(uniflow.dport) - FIRST_TRACEROUTE_PORT < 100),
        packets,
        size,
        max(size - header_bytes, 0.0) * packets,
        reverse_packets,
        reverse_size,
        rate,
        age,
    )
    for column in range(len(values)):
        X[index, column] = values[column]
    X[index, _REPLY_SHARE_COLUMN] = min(reverse.packets / uniflow.packets, 1.0) * (uniflow.proto == UDP)
    X[index, _BACK_PAYLOAD_COLUMN] = max(reverse_size - header_bytes, 0.0) * reverse_packets
    return no_payload

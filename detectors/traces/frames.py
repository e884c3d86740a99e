"""Decodes captured frames to single-packet exchanges, with the header fields that a switch matches on.

Like Open vSwitch with `frags=normal`, the decoder gives no IP fragment ports or TCP flags, not even the
first, and gives later IPv6 fragments the protocol number 44.
"""

from typing import Any

import numpy as np
from numba import njit

from detectors.flows.addresses import IPV4_PREFIX
from detectors.flows.packet_timing import MAX_EMPTY_TCP6_BYTES, MAX_EMPTY_TCP_BYTES
from detectors.flows.records import ARP, ICMP, ICMP6, SCTP, TCP, UDP, UNLABELLED, Records

_NULL, _ETHERNET, _OLD_RAW, _RAW, _LOOP = 0, 1, 12, 101, 108
_LINUX_SLL, _RAW4, _RAW6, _LINUX_SLL2 = 113, 228, 229, 276
LINK_TYPES = (_NULL, _ETHERNET, _OLD_RAW, _RAW, _LOOP, _LINUX_SLL, _RAW4, _RAW6, _LINUX_SLL2)

_IPV4, _IPV6, _ARP, _MPLS, _PPPOE = 0x0800, 0x86DD, 0x0806, 0x8847, 0x8864
_VLAN_TYPES = (0x8100, 0x88A8, 0x9100)
_ANY_IP = -1  # a pseudo EtherType: the IP header's version field selects IPv4 or IPv6
_HOP_BY_HOP, _ROUTING, _FRAGMENT, _AUTHENTICATION, _OPTIONS = 0, 43, 44, 51, 60
# The fragment offset and the More Fragments flag.
_IPV4_FRAGMENT_MASK, _IPV6_FRAGMENT_MASK = 0x3FFF, 0xFFF9


@njit(cache=True)
def decode_frames(data: Any, frames: Records, exchanges: Records) -> Any:
    """Decode the `frames` located in `data` into `exchanges`. Return whether each frame is IP or ARP."""
    is_decoded = np.zeros(len(frames), np.bool_)
    for index in range(len(frames)):
        frame, exchange = frames[index], exchanges[index]
        packet = data[frame.offset : frame.offset + frame.captured_length]
        ether_type, offset = _decode_link_header(packet, frame.link_type, exchange)
        exchange.start, exchange.packets, exchange.label = frame.timestamp, 1, UNLABELLED
        exchange.bytes = max(frame.original_length, frame.captured_length) - offset + 14
        ether_type, offset = _skip_encapsulation(packet, ether_type, offset, exchange)
        if ether_type == _IPV4 and offset + 20 <= len(packet):
            _decode_ipv4(packet, offset, exchange)
        elif ether_type == _IPV6 and offset + 40 <= len(packet):
            _decode_ipv6(packet, offset, exchange)
        elif (
            ether_type == _ARP
            and offset + 28 <= len(packet)
            and _read_integer(packet, offset + 2, 4) == 0x0800_06_04
        ):
            exchange.proto, exchange.request_packets = ARP, _read_integer(packet, offset + 6, 2) == 1
            exchange.src_lo = IPV4_PREFIX | _read_integer(packet, offset + 14, 4)
            exchange.dst_lo = IPV4_PREFIX | _read_integer(packet, offset + 24, 4)
        else:
            continue
        is_decoded[index] = True
    return is_decoded


@njit("i8(Array(u1, 1, 'C', readonly=True), i8, i8)", cache=True)
def _read_integer(packet: Any, offset: int, byte_count: int) -> int:
    """Read `byte_count` big-endian bytes at `offset`. Return 0 if they are outside `packet`."""
    value = 0
    if offset + byte_count <= len(packet):
        for index in range(offset, offset + byte_count):
            value = value << 8 | packet[index]
    return value


@njit(cache=True)
def _decode_link_header(packet: Any, link_type: int, exchange: Any) -> tuple[int, int]:
    """Set the MAC addresses of `exchange`, and return the EtherType and the link header's length."""
    if link_type == _ETHERNET:
        exchange.dst_mac, exchange.mac = _read_integer(packet, 0, 6), _read_integer(packet, 6, 6)
        return _read_integer(packet, 12, 2), 14
    if link_type == _LINUX_SLL:
        exchange.mac = _read_integer(packet, 6, 6) * (_read_integer(packet, 4, 2) == 6)
        return _read_integer(packet, 14, 2), 16
    if link_type == _LINUX_SLL2:
        exchange.mac = _read_integer(packet, 12, 6) * (_read_integer(packet, 11, 1) == 6)
        return _read_integer(packet, 0, 2), 20
    if link_type in (_NULL, _LOOP):
        return _ANY_IP, 4
    return (_ANY_IP if link_type in (_OLD_RAW, _RAW, _RAW4, _RAW6) else 0), 0


@njit(cache=True)
def _skip_encapsulation(packet: Any, ether_type: int, offset: int, exchange: Any) -> tuple[int, int]:
    """Skip VLAN tags, MPLS labels and PPPoE from `offset`, and return the inner EtherType and offset."""
    while ether_type in _VLAN_TYPES:
        exchange.vlan = exchange.vlan or _read_integer(packet, offset, 2) & 0xFFF
        ether_type, offset = _read_integer(packet, offset + 2, 2), offset + 4
    while ether_type == _MPLS and offset < len(packet):
        ether_type, offset = _ANY_IP if _read_integer(packet, offset + 2, 1) & 1 else _MPLS, offset + 4
    if ether_type == _PPPOE and _read_integer(packet, offset + 6, 2) in (0x21, 0x57):
        ether_type, offset = _ANY_IP, offset + 8
    if ether_type == _ANY_IP:
        version = _read_integer(packet, offset, 1) >> 4
        ether_type = _IPV4 if version == 4 else _IPV6 if version == 6 else 0
    return ether_type, offset


@njit(cache=True)
def _decode_ipv4(packet: Any, offset: int, exchange: Any) -> None:
    exchange.proto = _read_integer(packet, offset + 9, 1)
    exchange.src_lo = IPV4_PREFIX | _read_integer(packet, offset + 12, 4)
    exchange.dst_lo = IPV4_PREFIX | _read_integer(packet, offset + 16, 4)
    header_length = 4 * (_read_integer(packet, offset, 1) & 0xF)
    if not _read_integer(packet, offset + 6, 2) & _IPV4_FRAGMENT_MASK:
        _decode_transport(
            packet, offset + header_length, _read_integer(packet, offset + 2, 2) - header_length, exchange
        )


@njit(cache=True)
def _decode_ipv6(packet: Any, offset: int, exchange: Any) -> None:
    exchange.src_hi, exchange.src_lo = (
        _read_integer(packet, offset + 8, 8),
        _read_integer(packet, offset + 16, 8),
    )
    exchange.dst_hi, exchange.dst_lo = (
        _read_integer(packet, offset + 24, 8),
        _read_integer(packet, offset + 32, 8),
    )
    proto, end, offset = (
        _read_integer(packet, offset + 6, 1),
        offset + 40 + _read_integer(packet, offset + 4, 2),
        offset + 40,
    )
    is_fragment = False
    while proto in (_HOP_BY_HOP, _ROUTING, _FRAGMENT, _AUTHENTICATION, _OPTIONS) and offset < len(packet):
        fragment_bits = (proto == _FRAGMENT) * _read_integer(packet, offset + 2, 2) & _IPV6_FRAGMENT_MASK
        is_fragment |= fragment_bits > 0
        if fragment_bits >> 3:
            break
        length_unit = 0 if proto == _FRAGMENT else 4 if proto == _AUTHENTICATION else 8
        proto, offset = (
            _read_integer(packet, offset, 1),
            offset + 8 + length_unit * _read_integer(packet, offset + 1, 1),
        )
    exchange.proto = proto
    if not is_fragment:
        _decode_transport(packet, offset, end - offset, exchange)


@njit(cache=True)
def _decode_transport(packet: Any, offset: int, byte_count: int, exchange: Any) -> None:
    if exchange.proto in (TCP, UDP, SCTP):
        exchange.sport, exchange.dport = (
            _read_integer(packet, offset, 2),
            _read_integer(packet, offset + 2, 2),
        )
    if exchange.proto == TCP:
        exchange.request_packets = _read_integer(packet, offset + 13, 1) & 0x12 == 0x02
        exchange.reset = _read_integer(packet, offset + 13, 1) & 0x06 == 0x04
        # The segment is empty: VLAN tags and long TCP options must not be counted as payload.
        if byte_count == 4 * (_read_integer(packet, offset + 12, 1) >> 4):
            exchange.bytes = min(
                exchange.bytes, MAX_EMPTY_TCP6_BYTES if exchange.src_hi else MAX_EMPTY_TCP_BYTES
            )
    elif exchange.proto == ICMP or exchange.proto == ICMP6:
        exchange.request_packets = _read_integer(packet, offset, 1) == (8 if exchange.proto == ICMP else 128)

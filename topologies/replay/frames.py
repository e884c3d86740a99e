"""Builds Ethernet frames from packet records.

A request is a SYN, an echo request or an ARP request. Any other packet is a reset, an ACK, an echo reply or
an ARP reply. Payloads are zeros, so no content of a trace is sent again. Each frame carries the tag that
`network.frame_tags` defines.
"""

from collections.abc import Iterator
from struct import pack

from detectors.flows.addresses import IPV4_PREFIX
from detectors.flows.records import ARP, ICMP, ICMP6, TCP, UDP, Records
from topologies.network.frame_tags import ETHERTYPE_ARP, ETHERTYPE_IPV4, ETHERTYPE_IPV6, TAG_MARKER
from topologies.replay.packet_schedule import schedule_packets

type HeaderRow = tuple[int, ...]  # the values of _ROW_FIELDS
MTU = 1500

_ETHERTYPE_VLAN = 0x8100
_SYN, _RST, _ACK = 0x02, 0x04, 0x10
_TRANSPORT_HEADER_BYTES = frozendict({TCP: 20, UDP: 8, ICMP: 8, ICMP6: 8})
_ROW_FIELDS = "mac dst_mac vlan src_hi src_lo dst_hi dst_lo proto sport dport is_request reset size"
PROTO_INDEX = _ROW_FIELDS.split().index("proto")


def iter_timed_frames(exchanges: Records) -> Iterator[tuple[float, bytes]]:
    """Yield the timestamp and frame of every packet of `exchanges`, in order. Addresses are not mapped."""
    for packets in schedule_packets([exchanges]):
        yield from zip(packets["timestamp"].tolist(), map(build_frame, to_header_rows(packets)), strict=True)


def to_header_rows(packets: Records) -> list[HeaderRow]:
    """Convert `packets` to the tuples that `build_frame` takes."""
    return packets[_ROW_FIELDS.split()].tolist()


def build_frame(row: HeaderRow, serial: int = 0) -> bytes:
    """Return the frame for `row`, tagged with `serial`. Its size is clamped between headers and MTU."""
    mac, dst_mac, vlan, src_hi, src_lo, dst_hi, dst_lo, proto, sport, dport, is_request, is_reset, size = row
    ethernet = dst_mac.to_bytes(6) + mac.to_bytes(6) + (pack("!HH", _ETHERTYPE_VLAN, vlan) if vlan else b"")
    packet_size = min(size - len(ethernet) - 2, MTU)
    if proto == ARP:
        opcode = 1 if is_request else 2
        sender = pack("!HHBBH6sI", 1, ETHERTYPE_IPV4, 6, 4, opcode, ethernet[6:12], src_lo & 0xFFFFFFFF)
        target = pack("!B3xHI", TAG_MARKER, serial, dst_lo & 0xFFFFFFFF)
        return ethernet + ETHERTYPE_ARP.to_bytes(2) + (sender + target).ljust(packet_size, b"\0")
    if src_hi == 0 and src_lo >> 32 == IPV4_PREFIX >> 32:
        addresses = pack("!II", src_lo & 0xFFFFFFFF, dst_lo & 0xFFFFFFFF)
        segment = _build_segment(addresses, proto, sport, dport, is_request, is_reset, packet_size - 20)
        header = pack("!HHHHBB", 0x4500, 20 + len(segment), serial, 0, TAG_MARKER, proto)
        checksum = _compute_checksum(header + addresses)
        return ethernet + ETHERTYPE_IPV4.to_bytes(2) + header + checksum + addresses + segment
    addresses = pack("!QQQQ", src_hi, src_lo, dst_hi, dst_lo)
    segment = _build_segment(addresses, proto, sport, dport, is_request, is_reset, packet_size - 40)
    header = pack("!HHHHBB", ETHERTYPE_IPV6, 0x6000, serial, len(segment), proto, TAG_MARKER)
    return ethernet + header + addresses + segment


def _build_segment(
    addresses: bytes, proto: int, sport: int, dport: int, is_request: int, is_reset: int, size: int
) -> bytes:
    size = max(size, _TRANSPORT_HEADER_BYTES.get(proto, 8))
    if proto == TCP:
        flags = _SYN if is_request else _RST if is_reset else _ACK
        header = pack("!HHIIBBH", sport, dport, 0, 0, 5 << 4, flags, 0xFFFF)
    elif proto == UDP:
        header = pack("!HHH", sport, dport, size)
    elif proto == ICMP:
        header = pack("!Bx", 8 if is_request else 0)
    elif proto == ICMP6:
        header = pack("!Bx", 128 if is_request else 129)
    else:
        return bytes(size)
    pseudo_header = b"" if proto == ICMP else addresses + pack("!HH", proto, size)
    return (header + _compute_checksum(pseudo_header + header)).ljust(size, b"\0")


def _compute_checksum(data: bytes) -> bytes:
    """Return the Internet checksum. 2**16 is 1 modulo 0xFFFF, so the remainder is the 1's complement sum."""
    return (0xFFFF - int.from_bytes(data) % 0xFFFF).to_bytes(2)

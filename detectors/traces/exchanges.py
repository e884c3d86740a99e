"""Steps that all formats share in building `EXCHANGE` records: headers, frame sizes and direction."""

import numpy as np
from numpy.typing import NDArray

from detectors.flows.packet_timing import MAX_EMPTY_TCP6_BYTES, MAX_EMPTY_TCP_BYTES
from detectors.flows.records import ICMP, ICMP6, SCTP, TCP, UDP, Records, reverse_direction
from detectors.traces.cell_values import FloatArray, Mask
from detectors.traces.column_parsing import ColumnParser

ETHERNET_HEADER_BYTES = 14
MAX_EXCHANGE_PACKETS = 2**31 - 2  # the packet counts of EXCHANGE are 32-bit
CONNECTION_COLUMNS = ("src_ip", "dst_ip", "src_port", "dst_port", "protocol", "timestamp")


def parse_headers(
    parser: ColumnParser, protocols: FloatArray, dtype: np.dtype, has_real_addresses: bool = True
) -> Records:
    """Return a record of `dtype` for each row of `parser`, with its addresses, ports and `protocols` set.

    ICMP between IPv6 addresses is ICMPv6, unless `has_real_addresses` is false: pseudonyms of any family.
    """
    records = np.zeros(len(parser), dtype)
    records["src_hi"], records["src_lo"] = source_high, _ = parser.parse_addresses("src_ip")
    records["dst_hi"], records["dst_lo"] = parser.parse_addresses("dst_ip")
    records["proto"] = protocols
    if has_real_addresses and source_high.any():
        records["proto"][(protocols == ICMP) & (source_high > 0)] = ICMP6
    has_ports = (protocols == TCP) | (protocols == UDP) | (protocols == SCTP)
    for field, column in (("sport", "src_port"), ("dport", "dst_port")):
        values = parser.parse_optional_floats(column, -1) * has_ports
        records[field] = ports = values.clip(0, 65535).astype(np.uint16)
        parser.skip_unreadable(ports != values, column)
    return records


def is_ipv6(records: Records) -> Mask:
    """Return whether each of `records` has an IPv6 address."""
    return (records["src_hi"] | records["dst_hi"]) != 0


def is_echo_request(records: Records, icmp_types: FloatArray) -> Mask:
    """Return whether each of `records` is an ICMP or ICMPv6 echo request, given its type in `icmp_types`."""
    protocols = records["proto"]
    return ((protocols == ICMP) & (icmp_types == 8)) | ((protocols == ICMP6) & (icmp_types == 128))


def compute_frame_bytes(
    records: Records, packets: FloatArray, payload_bytes: FloatArray, tcp_header_bytes: FloatArray | int = 20
) -> FloatArray:
    """Return, for each of `records`, `payload_bytes` plus the headers of `packets` Ethernet frames.

    The transport header has `tcp_header_bytes` for TCP, and 8 bytes for other protocols.
    """
    ip_header_bytes = np.where(is_ipv6(records), 40, 20)
    transport_header_bytes = np.where(records["proto"] == TCP, tcp_header_bytes, 8)
    header_bytes = ETHERNET_HEADER_BYTES + ip_header_bytes + transport_header_bytes
    return np.round(packets * header_bytes + payload_bytes)


def convert_ip_bytes(records: Records, packets: FloatArray, ip_bytes: FloatArray) -> FloatArray:
    """Return the frame bytes of `packets` IP packets with `ip_bytes` in all, for each of `records`."""
    header_bytes = compute_frame_bytes(records, packets, np.zeros(len(records)))
    return np.maximum(ip_bytes + ETHERNET_HEADER_BYTES * packets, header_bytes) * (packets > 0)


def clamp_empty_tcp_bytes(
    records: Records, packets: FloatArray, frame_bytes: FloatArray, has_no_payload: Mask
) -> FloatArray:
    """Limit `frame_bytes` to the size of `packets` empty segments for TCP `records` in `has_no_payload`.

    Otherwise long TCP options would be counted as payload.
    """
    max_bytes = packets * np.where(is_ipv6(records), MAX_EMPTY_TCP6_BYTES, MAX_EMPTY_TCP_BYTES)
    is_empty_tcp = has_no_payload & (records["proto"] == TCP)
    return np.where(is_empty_tcp, np.minimum(frame_bytes, max_bytes), frame_bytes)


def is_from_server_port(records: Records) -> Mask:
    """Return whether the source port of each of `records` is the more likely server port: the lower one."""
    return records["sport"] < records["dport"]


def orient_exchanges(exchanges: Records, is_ambiguous: Mask) -> None:
    """Reverse `exchanges` in place where necessary, so that the source is the initiator.

    If only one side sent packets, it is the initiator. Otherwise an exchange in `is_ambiguous` is reversed if
    its source sent resets, or if its source has the server port and its destination sent no resets.
    """
    is_from_responder = exchanges["reset"] | (is_from_server_port(exchanges) & ~exchanges["reverse_reset"])
    has_reverse_packets = exchanges["reverse_packets"] > 0
    should_reverse = (exchanges["packets"] == 0) | (is_ambiguous & is_from_responder & has_reverse_packets)
    reverse_direction(exchanges, np.flatnonzero(should_reverse))


def hash_connections(records: Records) -> NDArray[np.uint64]:
    """Hash the 5-tuple of each of `records`. The hash is symmetric in direction, and machine-independent."""

    def mix_bits(value: Records) -> Records:
        value = (value ^ value >> 31) * np.uint64(0x9E3779B97F4A7C15)
        return value ^ value >> 29

    source_hash = mix_bits(mix_bits(records["src_lo"] + records["src_hi"]) + records["sport"])
    destination_hash = mix_bits(mix_bits(records["dst_lo"] + records["dst_hi"]) + records["dport"])
    return mix_bits(source_hash + destination_hash + records["proto"])


def compute_time_offsets(records: Records, resolutions: FloatArray) -> FloatArray:
    """Return an offset in seconds for each of `records`, uniform within its timestamp's `resolutions`.

    The offset depends only on the connection, so the rows of one connection keep their order.
    """
    if not resolutions.any():
        return resolutions
    return resolutions * ((hash_connections(records) >> 40) / (1 << 24))

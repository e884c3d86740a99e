"""The CSV of CICFlowMeter, as in InSDN, CICIDS2017, CICDDoS2019 and DAPT 2020, and of its Python port."""

from typing import NamedTuple

import numpy as np

from detectors.flows.packet_timing import MAX_EMPTY_TCP6_BYTES, MAX_EMPTY_TCP_BYTES
from detectors.flows.records import EXCHANGE, ICMP, TCP, Records, reverse_direction
from detectors.traces.cell_values import FloatArray, Mask
from detectors.traces.column_parsing import ColumnParser
from detectors.traces.columns import CICFLOWMETER_COLUMNS
from detectors.traces.exchanges import (
    CONNECTION_COLUMNS,
    MAX_EXCHANGE_PACKETS,
    compute_frame_bytes,
    is_ipv6,
    orient_exchanges,
    parse_headers,
)
from detectors.traces.format_spec import FormatSpec
from detectors.traces.parameters import MAX_EXCHANGE_BYTES
from detectors.traces.tcp_flags import UNKNOWN_FLAGS, apply_tcp_flags

_PACKET_COLUMNS = ("total_fwd_packets", "total_bwd_packets")
_LENGTH_COLUMNS = ("total_fwd_packet_length", "total_bwd_packet_length")
# The columns that follow CICFLOWMETER_COLUMNS in a file without a header, by their count.
_TRAILING_COLUMNS = frozendict({0: (), 1: ("label",), 2: ("activity", "stage")})
_MIN_FRAME_BYTES = 28  # the IPv4 and UDP headers, on a link without a header of its own


class _Counters(NamedTuple):
    packets: FloatArray
    reverse_packets: FloatArray
    lengths: FloatArray
    reverse_lengths: FloatArray


def _parse_exchanges(parser: ColumnParser) -> Records:
    protocols = parser.parse_protocols()
    # CICFlowMeter writes 0 for every protocol other than TCP and UDP.
    exchanges = parse_headers(parser, np.where(protocols == 0, ICMP, protocols), EXCHANGE)
    packets, reverse_packets = (parser.parse_counts(name, MAX_EXCHANGE_PACKETS) for name in _PACKET_COLUMNS)
    lengths, reverse_lengths = (parser.parse_counts(name, MAX_EXCHANGE_BYTES) for name in _LENGTH_COLUMNS)
    parser.skip_rows(packets + reverse_packets == 0, "no packets")
    flags = [parser.parse_optional_floats(f"{flag}_flag_count", -1) for flag in ("syn", "psh", "ack", "rst")]
    counters = _Counters(packets, reverse_packets, lengths, reverse_lengths)
    if _has_frame_lengths(parser, counters, syn_counts=flags[0]):
        flags = _convert_python_rows(parser, exchanges, counters, flags)
        if not any((counts > 0).any() for counts in flags):  # version 0.1 reads the IP header's flags
            unknown_flags = np.full(len(exchanges), UNKNOWN_FLAGS)
            apply_tcp_flags(exchanges, unknown_flags, unknown_flags, np.zeros(len(exchanges), bool))
            return exchanges
    else:
        _convert_java_rows(parser, exchanges, counters)
    header_bytes, reverse_header_bytes = (
        parser.parse_optional_floats(f"{side}_header_length") for side in ("fwd", "bwd")
    )
    _apply_flag_counts(exchanges, flags, has_reverse_options=reverse_header_bytes > header_bytes)
    return exchanges


def _has_frame_lengths(parser: ColumnParser, counters: _Counters, syn_counts: FloatArray) -> bool:
    """Return whether the rows are from PyPI's cicflowmeter, whose lengths include all headers."""
    if (counters.lengths < _MIN_FRAME_BYTES * np.maximum(counters.packets, 1))[parser.is_valid].any():
        return False
    columns = list(parser.block)
    min_lengths = parser.parse_optional_floats("fwd_packet_length_min")[parser.is_valid]
    has_no_empty_syn = (syn_counts > 1).any() and (min_lengths >= _MIN_FRAME_BYTES).all()
    return bool(columns.index("dst_ip") < columns.index("src_port") or has_no_empty_syn)


def _convert_python_rows(
    parser: ColumnParser, exchanges: Records, counters: _Counters, flags: list[FloatArray]
) -> list[FloatArray]:
    """Set the duration and counters of `exchanges` from PyPI's cicflowmeter. Return the corrected `flags`.

    From version 0.3, it writes seconds instead of microseconds, and counts each flow's first packet twice.
    """
    packets, reverse_packets, lengths, reverse_lengths = counters
    durations = parser.parse_optional_floats("flow_duration")
    rates = parser.parse_optional_floats("flow_packets_per_s")
    has_rate = parser.is_valid & (durations > 0) & (rates > 0)
    if has_rate.any():
        units_per_second = (durations * rates)[has_rate] / (packets + reverse_packets)[has_rate]
        is_new_version = bool(np.median(units_per_second) < 1000)
    else:
        is_new_version = bool((packets >= 2)[parser.is_valid].all() and durations.max() < 1000)
    exchanges["duration"] = _parse_durations(parser, 1 if is_new_version else 1e6)
    syn, psh, ack, rst = flags
    if is_new_version:
        is_doubled = packets >= 2
        first_lengths = parser.parse_optional_floats("fwd_packet_length_min", np.inf)
        lengths = lengths - is_doubled * np.minimum(first_lengths, lengths // np.maximum(packets, 1))
        starts_with_syn = (syn >= 2) & (ack < packets + reverse_packets)
        packets, syn = packets - is_doubled, syn - (is_doubled & (syn >= 2))
        ack = ack - (is_doubled & ~starts_with_syn & (ack >= 2))
    exchanges["packets"], exchanges["reverse_packets"] = packets, reverse_packets
    exchanges["bytes"], exchanges["reverse_bytes"] = lengths, reverse_lengths * (reverse_packets > 0)
    return [syn, psh, ack, rst]


def _convert_java_rows(parser: ColumnParser, exchanges: Records, counters: _Counters) -> None:
    """Set the duration and counters of `exchanges` from the Java CICFlowMeter, whose lengths are payload."""
    packets, reverse_packets, payload, reverse_payload = counters
    exchanges["duration"] = _parse_durations(parser, 1e6)
    header_bytes = _estimate_tcp_header_bytes(parser, "fwd", packets)
    reverse_header_bytes = _estimate_tcp_header_bytes(parser, "bwd", reverse_packets)

    # One version counts each flow's first packet as backward. It also never sets the minimum segment size.
    is_affected_version = not parser.parse_optional_floats("fwd_segment_size_min", 1)[parser.is_valid].any()
    is_miscounted = (reverse_packets > 0) & ((packets == 0) | is_affected_version)
    if is_miscounted.any():
        min_reverse_payload = parser.parse_optional_floats("bwd_packet_length_min")
        first_payload = np.where(reverse_packets == 1, reverse_payload, min_reverse_payload)
        first_payload = is_miscounted * first_payload.clip(0, reverse_payload)
        packets, reverse_packets = packets + is_miscounted, reverse_packets - is_miscounted
        payload, reverse_payload = payload + first_payload, reverse_payload - first_payload

    # CICFlowMeter counts Ethernet padding as payload, so an empty frame gets its actual size of 60 bytes.
    exchanges["packets"], exchanges["reverse_packets"] = packets, reverse_packets
    exchanges["bytes"] = compute_frame_bytes(exchanges, packets, payload, header_bytes)
    exchanges["reverse_bytes"] = compute_frame_bytes(
        exchanges, reverse_packets, reverse_payload * (reverse_packets > 0), reverse_header_bytes
    )


def _parse_durations(parser: ColumnParser, units_per_second: float) -> FloatArray:
    """Parse the durations as seconds. Packets that were captured out of order give negative ones."""
    return parser.parse_durations("flow_duration", units_per_second=units_per_second, min_value=-np.inf).clip(
        0
    )


def _apply_flag_counts(exchanges: Records, flags: list[FloatArray], has_reverse_options: Mask) -> None:
    """Set the requests and resets of `exchanges` from `flags`, their SYN, PSH, ACK and RST counts.

    Current versions count the flags of all packets of both directions. Older ones report only the first
    packet's, and that of CICIDS2017 swaps SYN and PSH. `has_reverse_options` marks the rows whose backward
    TCP headers are the longer ones.
    """
    syn, psh, ack, rst = flags
    packets, reverse_packets = exchanges["packets"].copy(), exchanges["reverse_packets"].copy()
    is_tcp, total_packets = exchanges["proto"] == TCP, packets.astype(np.int64) + reverse_packets
    max_empty_bytes = np.where(is_ipv6(exchanges), MAX_EMPTY_TCP6_BYTES, MAX_EMPTY_TCP_BYTES)
    is_empty = is_tcp & (exchanges["bytes"] <= max_empty_bytes * packets)
    # Each probe drew one reset. From a well-known port to a client's, the probe may be a SYN-ACK.
    is_refused = is_empty & (rst == reverse_packets) & (packets == reverse_packets)
    is_refused &= (syn == packets) | ((syn == 0) & (ack.max() > 1))
    # A reset has no options, so such a row has inherited the direction of an earlier one.
    reverse_direction(exchanges, np.flatnonzero(is_refused & has_reverse_options))
    is_from_low_port = exchanges["sport"] < 1024
    may_be_syn_ack = is_from_low_port & (exchanges["dport"] >= 1024)
    has_only_syns = is_refused & (syn == packets) & ~may_be_syn_ack
    has_syn = is_tcp & (((syn > 1) & (ack < total_packets)) | ((ack == 0) & ((syn == 1) | (psh == 1))))
    has_only_syns |= has_syn & is_empty & (reverse_packets == 0)
    exchanges["request_packets"] = np.where(has_only_syns, packets, has_syn)
    exchanges["reverse_reset"] = is_refused
    exchanges["reset"] = (
        is_empty & (packets == 2) & (reverse_packets == 1) & (syn == 2) & (rst == 1) & (ack == 1)
    )
    # A row that reuses the ports of an earlier row inherits its direction, whichever side sent the SYN.
    is_established_from_server = (packets >= 3) & (reverse_packets >= 3) & is_from_low_port
    orient_exchanges(exchanges, is_ambiguous=~(has_syn | has_only_syns) | is_established_from_server)


def _estimate_tcp_header_bytes(parser: ColumnParser, direction: str, packets: FloatArray) -> FloatArray:
    """Return the mean TCP header size in `direction`, or the minimum of 20 where the column overflowed."""
    mean_bytes = parser.parse_optional_floats(f"{direction}_header_length") / np.maximum(packets, 1)
    return np.where((mean_bytes >= 20) & (mean_bytes <= 60), np.minimum(mean_bytes, 40), 20)


def _infer_columns(cells: list[str]) -> list[str] | None:
    label_columns = _TRAILING_COLUMNS.get(len(cells) - len(CICFLOWMETER_COLUMNS))
    if label_columns is None or cells[0].count("-") != 4 or ":" not in cells[6]:
        return None
    return [*CICFLOWMETER_COLUMNS, *label_columns]


def _get_class_name(text: str) -> str:
    """Return the class name in `text`. CICIDS2017's MachineLearningCSV is published with U+FFFD as a dash."""
    return text.replace("\N{REPLACEMENT CHARACTER}", "-")


CICFLOWMETER_FORMAT = FormatSpec(
    "cicflowmeter",
    signature_columns=("flow_duration", "total_fwd_packets"),
    required_columns=(*CONNECTION_COLUMNS, "flow_duration", *_PACKET_COLUMNS, *_LENGTH_COLUMNS),
    optional_columns=(
        *("fwd_header_length", "bwd_header_length", "fwd_segment_size_min", "bwd_packet_length_min"),
        *("syn_flag_count", "psh_flag_count", "ack_flag_count", "rst_flag_count"),
        *("fwd_packet_length_min", "flow_packets_per_s"),
    ),
    convert_rows=_parse_exchanges,
    infer_columns=_infer_columns,
    label_columns=("label", "activity", "stage"),
    get_class_name=_get_class_name,
    identifier_columns=("simillarhttp", "id", "attempted_category"),
    leaky_columns=("inbound",),
)

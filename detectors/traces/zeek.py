"""Zeek's conn.log as TSV and JSON, UWF's tables of it, and Kyoto 2006+, which Zeek's predecessor logged."""

import re
from functools import partial
from operator import methodcaller

import numpy as np
import polars as pl

from detectors.flows.records import EXCHANGE, TCP, Records, view_as_void
from detectors.traces.cell_values import MISSING_VALUES, FloatArray, parse_protocol, strip_zero_fraction
from detectors.traces.column_parsing import ColumnParser
from detectors.traces.exchanges import (
    CONNECTION_COLUMNS,
    MAX_EXCHANGE_PACKETS,
    clamp_empty_tcp_bytes,
    compute_frame_bytes,
    convert_ip_bytes,
    is_echo_request,
    orient_exchanges,
    parse_headers,
)
from detectors.traces.format_spec import FormatSpec
from detectors.traces.parameters import MAX_EXCHANGE_BYTES, TCP_SEGMENT_BYTES, UNSEEN_PAYLOAD_BYTES

# The minimum number of TCP packets without payload from the originator and the responder, by `conn_state`.
_CONTROL_PACKETS = frozendict(
    {
        **{"S0": (1, 0), "REJ": (1, 1), "S1": (2, 1), "SF": (4, 3), "S2": (3, 1), "S3": (2, 2)},
        **{"RSTO": (3, 1), "RSTR": (2, 2), "RSTOS0": (2, 0), "SH": (2, 0), "RSTRH": (0, 2), "SHR": (0, 2)},
    }
)
# Event bits: the originator sent a SYN, only SYNs, or only resets besides; the responder sent only resets.
_SYN, _ONLY_SYNS, _RESET, _REVERSE_RESET = 1, 2, 4, 8
_STATE_EVENTS = frozendict(S0=_SYN | _ONLY_SYNS, REJ=_SYN | _ONLY_SYNS | _REVERSE_RESET, RSTOS0=_SYN | _RESET)
_ZEEK_COLUMNS = (
    *("timestamp", "uid", "src_ip", "src_port", "dst_ip", "dst_port", "protocol", "service", "duration"),
    *("orig_bytes", "resp_bytes", "conn_state", "local_orig", "local_resp", "missed_bytes", "history"),
    *("orig_pkts", "orig_ip_bytes", "resp_pkts", "resp_ip_bytes"),
)


def _parse_exchanges(parser: ColumnParser, has_real_addresses: bool = True) -> Records:
    protocols = parser.parse_protocols()
    if "ip_proto" in parser:  # since Zeek 7.1; `proto` is unknown_transport for most protocols
        ip_protocols = parser.map_cells("ip_proto", parse_protocol)
        protocols = np.where(np.isnan(ip_protocols), protocols, ip_protocols)
    exchanges = parse_headers(parser, protocols, EXCHANGE, has_real_addresses)
    exchanges["duration"] = parser.parse_durations("duration", default=0)
    exchanges["packets"], exchanges["bytes"] = _parse_counters(parser, exchanges, "orig")
    exchanges["reverse_packets"], exchanges["reverse_bytes"] = _parse_counters(parser, exchanges, "resp")
    events = parser.map_cells("conn_state", _parse_state, np.int8)
    if "history" in parser:
        history_events = parser.map_cells("history", _parse_history, np.int8)
        events = np.where(history_events < 0, events, history_events)
        _add_discarded_packets(parser, exchanges)
    parser.skip_rows((exchanges["packets"] == 0) & (exchanges["reverse_packets"] == 0), "no packets")

    is_tcp = protocols == TCP
    events *= is_tcp
    icmp_types = parser.parse_optional_floats("src_port")  # Zeek logs the ICMP type as the source port
    has_only_requests = is_echo_request(exchanges, icmp_types) | (events & _ONLY_SYNS > 0)
    exchanges["request_packets"] = np.where(has_only_requests, exchanges["packets"], events & _SYN > 0)
    exchanges["reset"], exchanges["reverse_reset"] = events & _RESET > 0, events & _REVERSE_RESET > 0
    orient_exchanges(exchanges, is_ambiguous=is_tcp & (events & _SYN == 0))
    return exchanges


def _parse_counters(parser: ColumnParser, exchanges: Records, side: str) -> tuple[FloatArray, FloatArray]:
    """Return the packet counts and frame bytes that `side`, "orig" or "resp", sent in `exchanges`."""
    if f"{side}_pkts" in parser and f"{side}_ip_bytes" in parser:
        payload_bytes = parser.parse_optional_floats(f"{side}_bytes", np.nan)
        packets = parser.parse_counts(f"{side}_pkts", MAX_EXCHANGE_PACKETS, default=0)
        ip_bytes = parser.parse_counts(f"{side}_ip_bytes", MAX_EXCHANGE_BYTES, default=0)
        frame_bytes = convert_ip_bytes(exchanges, packets, ip_bytes)
    else:
        payload_bytes = parser.parse_counts(f"{side}_bytes", MAX_EXCHANGE_PACKETS * 1000, default=0)
        packets = _estimate_packets(parser, exchanges, side == "resp", payload_bytes)
        frame_bytes = compute_frame_bytes(exchanges, packets, payload_bytes)
    has_no_payload = (payload_bytes == 0) | (np.isnan(payload_bytes) & (frame_bytes <= 100 * packets))
    return packets, clamp_empty_tcp_bytes(exchanges, packets, frame_bytes, has_no_payload)


def _add_discarded_packets(parser: ColumnParser, exchanges: Records) -> None:
    """Add to `exchanges` the packets that Zeek did not count because of their checksums, but a switch does.

    With checksum offloading, those are all packets of the capturing host. Its peer's packets then indicate
    their number, and whether they had payload.
    """
    for letter, own, peer, payload_letter in (("C", "", "reverse_", "d"), ("c", "reverse_", "", "D")):
        letter_counts = parser.map_cells("history", methodcaller("count", letter), np.int64)
        if not letter_counts.any():
            continue
        # The letter is repeated after 10, 100, 1000... packets.
        min_packets = (letter_counts > 0) * 10 ** (letter_counts - 1).clip(0, 8)
        packets = np.maximum(min_packets, (letter_counts > 0) * exchanges[f"{peer}packets"])
        added_packets = (packets - exchanges[f"{own}packets"]).clip(0).astype(float)
        has_payload = parser.map_cells("history", methodcaller("count", payload_letter), bool)
        payload_bytes = (has_payload | (exchanges["proto"] != TCP)) * added_packets * UNSEEN_PAYLOAD_BYTES
        exchanges[f"{own}packets"] += added_packets.astype(np.int32)
        exchanges[f"{own}bytes"] += compute_frame_bytes(exchanges, added_packets, payload_bytes).astype(
            np.int64
        )


def _estimate_packets(
    parser: ColumnParser, exchanges: Records, is_responder: bool, payload_bytes: FloatArray
) -> FloatArray:
    """Estimate packet counts as full segments of `payload_bytes`, plus those that `conn_state` implies."""
    control_packets = parser.map_cells(
        "conn_state", lambda state: _CONTROL_PACKETS.get(state.upper(), (0, 0))[is_responder]
    )
    packets = np.ceil(payload_bytes / TCP_SEGMENT_BYTES) + control_packets * (exchanges["proto"] == TCP)
    is_responder_only = parser.map_cells("conn_state", lambda state: state.upper() in ("SHR", "RSTRH"), bool)
    return np.maximum(packets, is_responder_only if is_responder else ~is_responder_only)


def _parse_history(history: str) -> int:
    """Return the event bits for `history`, or -1 if it is missing. Upper case denotes the originator."""
    if history.lower() in MISSING_VALUES:
        return -1
    own, peer = set(re.findall("[A-Z]", history)), set(re.findall("[a-z]", history))
    # Zeek ignores the flags of a discarded packet. It is a SYN if it drew a SYN-ACK, or is the only packet.
    has_syn = "S" in own or ("C" in own and "h" in peer) or history == "C"
    is_reset = own - {"S"} == {"R"}
    return _SYN * has_syn | _ONLY_SYNS * (own == {"S"}) | _RESET * is_reset | _REVERSE_RESET * (peer == {"r"})


def _parse_state(state: str) -> int:
    """Return the event bits for the connection `state`."""
    state = state.upper()
    return _STATE_EVENTS.get(state, _SYN if _CONTROL_PACKETS.get(state, (0, 0))[0] else 0)


def _drop_duplicates(exchanges: Records) -> Records:
    """Remove duplicates from `exchanges`, which are in time order. UWF repeats a row for each label."""
    fields = ("start", "src_hi", "src_lo", "dst_hi", "dst_lo", "proto", "sport", "dport", "packets", "bytes")
    is_simultaneous = np.diff(exchanges["start"]) == 0
    indices = np.flatnonzero(np.append(is_simultaneous, False) | np.append(False, is_simultaneous))
    frame = pl.DataFrame({name: exchanges[name][indices] for name in fields})
    duplicates = indices[~frame.to_struct().is_first_distinct().to_numpy()]
    return np.delete(view_as_void(exchanges), duplicates).view(EXCHANGE) if len(duplicates) else exchanges


def _infer_zeek_columns(cells: list[str]) -> list[str] | None:
    """Return the standard columns if `cells` fit them. The oldest logs lack one, and the newest add one."""
    if not 20 <= len(cells) <= 22 or cells[11] not in (*_CONTROL_PACKETS, "OTH"):
        return None
    return [name for name in _ZEEK_COLUMNS if name != "local_resp" or len(cells) > 20]


ZEEK_FORMAT = FormatSpec(
    "zeek",
    signature_columns=("conn_state", "orig_bytes"),
    required_columns=(*CONNECTION_COLUMNS, "duration", "conn_state", "orig_bytes", "resp_bytes"),
    optional_columns=("history", "orig_pkts", "resp_pkts", "orig_ip_bytes", "resp_ip_bytes", "ip_proto"),
    json_keys=tuple((key,) for key in ("service", "duration", "orig_bytes", "resp_bytes", "history")),
    convert_rows=_parse_exchanges,
    has_calendar_dates=False,
    infer_columns=_infer_zeek_columns,
    postprocess=_drop_duplicates,
    postprocess_skip_reason="repeated",
    label_columns=("label", "label_tactic", "label_binary", "label_technique", "label_cve", "detailed_label"),
    identifier_columns=(
        *("uid", "community_id", "datetime", "tunnel_parents", "orig_l2_addr", "resp_l2_addr", "ip_proto"),
    ),
)

_KYOTO_DETECTOR_COLUMNS = ("ids_detection", "malware_detection", "ashula_detection")
_KYOTO_COLUMNS = (
    *("duration", "service", "orig_bytes", "resp_bytes", "count", "same_srv_rate", "serror_rate"),
    *("srv_serror_rate", "dst_host_count", "dst_host_srv_count", "dst_host_same_src_port_rate"),
    *("dst_host_serror_rate", "dst_host_srv_serror_rate", "conn_state", *_KYOTO_DETECTOR_COLUMNS, "label"),
    *("src_ip", "src_port", "dst_ip", "dst_port", "timestamp", "protocol"),
)
_KYOTO_CLASSES = frozendict({"1": "benign", "-1": "known attack", "-2": "unknown attack"})


def _infer_kyoto_columns(cells: list[str]) -> list[str] | None:
    if len(cells) not in (23, 24) or not re.match(r"\d+:\d\d", cells[-2]):
        return None
    return [name for name in _KYOTO_COLUMNS if name != "label" or len(cells) == 24]


KYOTO_FORMAT = FormatSpec(
    "kyoto",
    signature_columns=("dst_host_srv_serror_rate", "ashula_detection"),
    required_columns=ZEEK_FORMAT.required_columns,
    convert_rows=partial(_parse_exchanges, has_real_addresses=False),  # IPv4 addresses with IPv6 pseudonyms
    infer_columns=_infer_kyoto_columns,
    get_class_name=lambda text: _KYOTO_CLASSES.get(
        strip_zero_fraction(text).replace("\N{MINUS SIGN}", "-"), text
    ),
    leaky_columns=_KYOTO_DETECTOR_COLUMNS,
)

"""Suricata's EVE log: its `flow` events, or its unidirectional `netflow` events if it has only those."""

from contextlib import suppress

import numpy as np

from detectors.flows.records import TCP, Records
from detectors.traces.cells import Block, filter_block
from detectors.traces.column_parsing import ColumnParser
from detectors.traces.exchanges import (
    MAX_EXCHANGE_PACKETS,
    clamp_empty_tcp_bytes,
    is_echo_request,
    parse_headers,
)
from detectors.traces.format_spec import FormatSpec
from detectors.traces.json_reader import INVALID_CELL
from detectors.traces.parameters import MAX_EXCHANGE_BYTES
from detectors.traces.tcp_flags import ACK, PSH, SYN, UNKNOWN_FLAGS
from detectors.traces.timestamps import parse_flow_durations
from detectors.traces.uniflows import FLOW_RECORD, join_directions, set_pairing_fields

_HEADER_COLUMNS = ("event_type", "src_ip", "dst_ip", "protocol")
# By event type, the column that supplies each field. An event's own `timestamp` is the time of logging.
_EVENT_COLUMNS = frozendict(
    flow=frozendict(
        timestamp="flow_start",
        end_time="flow_end",
        packets="flow_pkts_toserver",
        bytes="flow_bytes_toserver",
        reverse_packets="flow_pkts_toclient",
        reverse_bytes="flow_bytes_toclient",
        flags="tcp_tcp_flags_ts",
        reverse_flags="tcp_tcp_flags_tc",
    ),
    netflow=frozendict(
        timestamp="netflow_start",
        end_time="netflow_end",
        packets="netflow_pkts",
        bytes="netflow_bytes",
        flags="tcp_tcp_flags",
    ),
)
_NESTED_COLUMNS = tuple(column for columns in _EVENT_COLUMNS.values() for column in columns.values())


def _prepare_block(block: Block) -> Block:
    """Keep the events of one type, and lines without a type, and name their columns by `_EVENT_COLUMNS`."""
    event_types, indices = block["event_type"].factorize_texts()
    event_types = event_types.str.to_lowercase()
    event_type = "netflow" if "netflow" in event_types and "flow" not in event_types else "flow"
    columns = {name: block[column] for name, column in _EVENT_COLUMNS[event_type].items() if column in block}
    is_selected = event_types.is_in([event_type, "", INVALID_CELL]).to_numpy()[indices]
    return filter_block(block | columns, is_selected)


def _parse_records(parser: ColumnParser) -> Records:
    records = parse_headers(parser, parser.parse_protocols(), FLOW_RECORD)
    records["duration"] = parse_flow_durations(parser)
    flags, reverse_flags = (
        parser.map_cells(name, _parse_flags, np.uint8) for name in ("flags", "reverse_flags")
    )
    for prefix, direction_flags in (("", flags), ("reverse_", reverse_flags)):
        default = 0 if prefix else None
        packets = parser.parse_counts(f"{prefix}packets", MAX_EXCHANGE_PACKETS, default)
        frame_bytes = parser.parse_counts(f"{prefix}bytes", MAX_EXCHANGE_BYTES, default)
        records[f"{prefix}packets"] = packets
        is_syn = direction_flags & (SYN | PSH | ACK) == SYN
        records[f"{prefix}bytes"] = clamp_empty_tcp_bytes(records, packets, frame_bytes, is_syn)
    parser.skip_rows((records["packets"] == 0) & (records["reverse_packets"] == 0), "no packets")
    is_request = is_echo_request(records, parser.parse_optional_floats("icmp_type"))
    records["request_packets"] = records["packets"] * is_request
    # Suricata logs no flags unless it tracks the session, which it does only after a SYN.
    is_midstream = (records["proto"] == TCP) & (flags == UNKNOWN_FLAGS) & ("flags" in parser)
    is_ambiguous = is_midstream | ("reverse_packets" not in parser)
    set_pairing_fields(records, np.where(is_midstream, ACK, flags), reverse_flags, is_ambiguous)
    return records


def _parse_flags(text: str) -> int:
    with suppress(ValueError):
        return int(text, 16) & 0xFF
    return UNKNOWN_FLAGS


SURICATA_FORMAT = FormatSpec(
    "suricata",
    signature_columns=("event_type",),
    required_columns=(*_HEADER_COLUMNS, "timestamp"),
    optional_columns=("src_port", "dst_port", "icmp_type", *_NESTED_COLUMNS),
    json_keys=(
        *((key,) for key in ("src_ip", "dest_ip", "proto", "src_port", "dest_port", "icmp_type")),
        *(tuple(column.split("_", 1)) for column in _NESTED_COLUMNS),
    ),
    prepare_block=_prepare_block,
    convert_rows=_parse_records,
    has_calendar_dates=False,
    postprocess=join_directions,
    group_key="connection_hash",
)

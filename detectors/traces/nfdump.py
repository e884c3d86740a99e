"""nfdump's NetFlow and IPFIX records: as CSV with fixed or selected columns, as aligned text or as JSON."""

import re
from contextlib import suppress
from dataclasses import replace

import numpy as np
import polars as pl

from detectors.flows.records import Records
from detectors.traces.cell_values import FloatArray, parse_numbers, parse_protocol
from detectors.traces.cells import Block, Cells, filter_block
from detectors.traces.column_parsing import ColumnParser
from detectors.traces.exchanges import (
    CONNECTION_COLUMNS,
    MAX_EXCHANGE_PACKETS,
    convert_ip_bytes,
    is_echo_request,
    parse_headers,
)
from detectors.traces.format_spec import FormatSpec
from detectors.traces.parameters import MAX_EXCHANGE_BYTES, TCP_SEGMENT_BYTES
from detectors.traces.tcp_flags import UNKNOWN_FLAGS, parse_flag_letters
from detectors.traces.timestamps import parse_flow_durations
from detectors.traces.uniflows import FLOW_RECORD, join_directions, set_pairing_fields

_FIXED_COLUMNS = (
    *("timestamp", "end_time", "duration", "src_ip", "dst_ip", "src_port", "dst_port", "protocol", "flags"),
    *("fwd", "stos", "in_packets", "in_bytes", "out_packets", "out_bytes"),
)
_SCALE_EXPONENTS = frozendict({" K": "e3", " M": "e6", " G": "e9", " T": "e12"})


def _prepare_block(block: Block) -> Block:
    """Remove the summary that follows the records, and expand scaled counters such as "1.2 M"."""
    for name in ("in_packets", "in_bytes", "out_packets", "out_bytes"):
        if (cells := block.get(name)) is not None and cells.values.dtype == pl.String:
            texts = cells.values.str.replace_many(list(_SCALE_EXPONENTS), list(_SCALE_EXPONENTS.values()))
            block[name] = Cells(texts, cells.indices)
    # The summary is a title, a header and a row of numbers. None of them has an address.
    texts, indices = block["timestamp"].factorize_texts()
    is_summary = texts.str.contains(r"^(Summary|flows$|No matching flows)").to_numpy()[indices]
    addresses, address_indices = block["src_ip"].factorize_texts()
    is_summary |= parse_numbers(addresses, False).is_not_null().to_numpy()[address_indices]
    return filter_block(block, ~is_summary)


def _merge_address_families(block: Block) -> Block:
    """Fill the addresses of `block` from the keys under which nfdump's JSON has those of IPv6."""
    for side in ("src", "dst"):
        if ipv6_cells := block.get(f"{side}6_addr"):
            block[f"{side}_ip"] = Cells(block[f"{side}_ip"].to_series().fill_null(ipv6_cells.to_series()))
    return block


def _parse_records(parser: ColumnParser) -> Records:
    records = parse_headers(parser, parser.parse_protocols(), FLOW_RECORD)
    records["duration"] = parse_flow_durations(parser)
    for prefix, direction in (("", "in"), ("reverse_", "out")):
        default = 0 if prefix else None
        ip_bytes = parser.parse_counts(f"{direction}_bytes", MAX_EXCHANGE_BYTES, default)
        packets = parser.parse_counts(f"{direction}_packets", MAX_EXCHANGE_PACKETS, default)
        # Firewalls export bytes without packets.
        packets = np.where(
            packets, packets, np.ceil(ip_bytes / TCP_SEGMENT_BYTES).clip(max=MAX_EXCHANGE_PACKETS)
        )
        records[f"{prefix}packets"] = packets
        records[f"{prefix}bytes"] = convert_ip_bytes(records, packets, ip_bytes)
    parser.skip_rows((records["packets"] == 0) & (records["reverse_packets"] == 0), "no packets")
    records["request_packets"] = records["packets"] * is_echo_request(records, _parse_icmp_types(parser))
    flags = parser.map_cells("flags", _parse_flags, np.uint8)
    set_pairing_fields(records, flags, np.full_like(flags, UNKNOWN_FLAGS), np.ones(len(records), bool))
    return records


def _parse_icmp_types(parser: ColumnParser) -> FloatArray:
    """Return the ICMP types. The destination port is 256 * type + code, or is written as type.code."""
    ports = parser.parse_optional_floats("dst_port")
    return parser.parse_optional_floats("icmp_type") + np.where(ports >= 256, ports // 256, np.floor(ports))


def _parse_flags(text: str) -> int:
    """Parse letters, or the hexadecimal number that old versions write if ECE or CWR is set."""
    with suppress(ValueError):
        return int(text, 0) & 0xFF
    return parse_flag_letters(text)


def _infer_columns(cells: list[str]) -> list[str] | None:
    """Return the fixed columns if `cells` fit them, as in the output of `nfdump -q`."""
    is_record = len(cells) >= len(_FIXED_COLUMNS) and all(
        re.match(r"\d{4}-.* \d", cell) for cell in cells[:2]
    )
    return list(_FIXED_COLUMNS) if is_record and not np.isnan(parse_protocol(cells[7])) else None


NFDUMP_FORMAT = FormatSpec(
    "nfdump",
    signature_columns=("src_ip", "in_packets", "in_bytes"),
    required_columns=(*CONNECTION_COLUMNS, "in_packets", "in_bytes"),
    optional_columns=("duration", "end_time", "flags", "out_packets", "out_bytes", "icmp_type"),
    column_aliases=frozendict(
        timestamp=("firstSeen", "Date first seen", "Date flow start"),
        end_time=("te", "lastSeen", "Date last seen"),
        duration=("td",),
        src_ip=("sa", "srcAddr", "Src IP Addr"),
        dst_ip=("da", "dstAddr", "Dst IP Addr"),
        src_port=("sp", "srcPort", "Src Pt"),
        dst_port=("dp", "dstPort", "Dst Pt"),
        protocol=("pr",),
        flags=("flg",),
        icmp_type=("icmpType",),
        in_packets=("ipkt", "inPackets", "In Pkt", "pkt", "packets"),
        in_bytes=("ibyt", "inBytes", "In Byte", "byt", "bytes"),
        out_packets=("opkt", "outPackets", "Out Pkt"),
        out_bytes=("obyt", "outBytes", "Out Byte"),
    ),
    prepare_block=_prepare_block,
    convert_rows=_parse_records,
    infer_columns=_infer_columns,
    postprocess=join_directions,
    group_key="connection_hash",
    label_columns=("label", "class"),
    identifier_columns=("end_time", "tr", "received", "attacktype", "attackid", "attackdescription"),
)

NFDUMP_JSON_FORMAT = replace(
    NFDUMP_FORMAT,
    signature_columns=("export_sysid", "in_packets", "in_bytes"),
    optional_columns=(*NFDUMP_FORMAT.optional_columns, "src6_addr", "dst6_addr"),
    column_aliases=frozendict(
        timestamp=("first", "t_first"),
        end_time=("last", "t_last"),
        src_ip=("src4_addr",),
        dst_ip=("dst4_addr",),
        flags=("tcp_flags",),
    ),
    json_keys=(
        *((f"{side}{key}",) for side in ("src", "dst") for key in ("4_addr", "6_addr", "_port")),
        *((key,) for key in ("tcp_flags", "icmp_type", "out_packets", "out_bytes")),
    ),
    prepare_block=_merge_address_families,
    label_columns=(),  # its `label` names a filter
)

"""Argus flow records as `ra` prints them with a delimiter, such as CTU-13's binetflow files."""

import re
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl

from detectors.errors import InputError
from detectors.flows.records import ARP, EXCHANGE, ICMP, TCP, UDP, Records
from detectors.traces.cell_values import FloatArray, Mask, parse_protocol
from detectors.traces.cells import Block, Cells, filter_block
from detectors.traces.column_parsing import ColumnParser
from detectors.traces.exchanges import (
    CONNECTION_COLUMNS,
    MAX_EXCHANGE_PACKETS,
    is_echo_request,
    parse_headers,
)
from detectors.traces.format_spec import FormatSpec
from detectors.traces.parameters import MAX_EXCHANGE_BYTES
from detectors.traces.tcp_flags import ACK, RST, SYN, UNKNOWN_FLAGS, apply_tcp_flags, parse_flag_letters
from detectors.traces.timestamps import parse_flow_durations

_SERVICES_PATH = Path("/etc/services")
_MIN_FRAME_BYTES, _MAX_FRAME_BYTES = 42, 1514
# Protocols that Argus recognises within UDP, and ARP's EtherType, which `ra -nn` prints.
_PROTOCOL_NUMBERS = frozendict({"rtp": UDP, "rtcp": UDP, "udt": UDP, "2054": ARP})
_NON_IP_PROTOCOLS = frozenset({"llc", "rarp", "ipx/spx", "loop", "lldp", "stp", "decnet", "isis", "unas"})
# The flags of both directions that a TCP state implies: by default, and with `ra -z`.
_STATE_FLAGS = frozendict(
    {
        **dict.fromkeys(("REQ", "s"), (SYN, UNKNOWN_FLAGS)),
        **dict.fromkeys(("ACC", "sS"), (SYN, SYN | ACK)),
        **dict.fromkeys(("CON", "E"), (ACK, ACK)),
        **{"sR": (SYN, RST | ACK), "sSR": (SYN | RST, SYN | ACK)},
    }
)
_ENDPOINT_COLUMNS = ("protocol", "src_ip", "src_port", "dir", "dst_ip", "dst_port")
_DEFAULT_COLUMNS = ("timestamp", "flgs", *_ENDPOINT_COLUMNS, "total_packets", "total_bytes", "state")
_CTU_COLUMNS = (
    *("timestamp", "duration", *_ENDPOINT_COLUMNS, "state", "stos", "dtos"),
    *("total_packets", "total_bytes", "src_bytes", "label"),
)
_COUNTER_COLUMNS = tuple(
    f"{side}_{unit}" for side in ("total", "src", "dst") for unit in ("packets", "bytes")
)


@cache
def _read_service_ports() -> dict[str, str]:
    """Return the port of each service name in the system's table, from which `ra` takes the names."""
    with suppress(OSError):
        return dict(re.findall(r"(?m)^([^#\s]+)\s+(\d+)/", _SERVICES_PATH.read_text(errors="replace")))
    return {}


def _prepare_block(block: Block) -> Block:
    """Remove Argus's management records, and replace service names with their ports."""
    for name in ("src_port", "dst_port"):
        if (cells := block[name]).values.dtype == pl.String and (ports := _read_service_ports()):
            block[name] = Cells(cells.values.replace(ports), cells.indices)
    protocols, indices = block["protocol"].factorize_texts()
    return filter_block(block, (protocols != "man").to_numpy()[indices])


def _parse_exchanges(parser: ColumnParser) -> Records:
    is_non_ip = parser.map_cells("protocol", lambda text: text.lower() in _NON_IP_PROTOCOLS, bool)
    is_non_ip |= parser.map_cells("src_ip", lambda text: bool(re.fullmatch(r"(\w\w?:){5}\w\w?", text)), bool)
    parser.skip_rows(is_non_ip, "neither IP nor ARP")
    protocols = parser.parse_protocols(lambda text: _PROTOCOL_NUMBERS.get(text) or parse_protocol(text))
    exchanges = parse_headers(parser, protocols, EXCHANGE)
    exchanges["mac"], exchanges["dst_mac"] = parser.parse_macs("src_mac"), parser.parse_macs("dst_mac")
    exchanges["duration"] = parse_flow_durations(parser)
    is_tcp = protocols == TCP
    is_one_way = parser.map_cells(
        "state", lambda state: state in ("INT", "REQ", "s") or state[-1:] == "_", bool
    )
    is_one_way |= ~is_tcp & parser.map_cells("dir", lambda direction: direction == "->", bool)
    _parse_counters(parser, exchanges, is_one_way)
    parser.skip_rows((exchanges["packets"] == 0) & (exchanges["reverse_packets"] == 0), "no packets")

    # The source port of ICMP is 256 * code + type.
    icmp_types = parser.parse_optional_floats("src_port") % np.where(protocols == ICMP, 256, np.inf)
    is_request = is_echo_request(exchanges, icmp_types) | (protocols == ARP)
    is_request |= parser.map_cells("state", lambda state: state == "ECO", bool)
    exchanges["request_packets"] = exchanges["packets"] * is_request
    flags, reverse_flags = parser.map_cells("state", _parse_state, np.uint8).T
    # Argus marks the direction with ? if it has seen neither SYN nor SYN-ACK.
    is_midstream = is_tcp & parser.map_cells("dir", lambda direction: "?" in direction, bool)
    flags = np.where(is_midstream & (flags == UNKNOWN_FLAGS), ACK, flags)
    apply_tcp_flags(exchanges, flags, reverse_flags, is_midstream)
    return exchanges


def _parse_state(state: str) -> tuple[int, int]:
    """Return the TCP flags of the source and the destination. `ra -Z b` prints them as in "FSPA_SRA"."""
    source, separator, destination = state.partition("_")
    if separator:
        return parse_flag_letters(source), parse_flag_letters(destination)
    return _STATE_FLAGS.get(state, (UNKNOWN_FLAGS, UNKNOWN_FLAGS))


def _parse_counters(parser: ColumnParser, exchanges: Records, is_one_way: Mask) -> None:
    """Set the counters of `exchanges`. A total that the file does not split by direction is split evenly."""
    total_packets, packets = _parse_counter(parser, "packets", MAX_EXCHANGE_PACKETS)
    total_bytes, frame_bytes = _parse_counter(parser, "bytes", MAX_EXCHANGE_BYTES)
    if packets is None:
        packets = np.where(is_one_way, total_packets, np.ceil(total_packets / 2))
        if frame_bytes is not None:
            reverse_bytes = total_bytes - frame_bytes
            packets = np.ceil(total_packets / 2)
            packets = np.maximum(packets, np.ceil(frame_bytes / _MAX_FRAME_BYTES))
            packets = np.minimum(packets, total_packets - np.ceil(reverse_bytes / _MAX_FRAME_BYTES))
            packets = np.maximum(packets, total_packets - reverse_bytes // _MIN_FRAME_BYTES)
            packets = np.minimum(packets, frame_bytes // _MIN_FRAME_BYTES)
            packets = np.minimum(np.maximum(packets, frame_bytes > 0), total_packets)
    if frame_bytes is None:
        frame_bytes = np.round(total_bytes * packets / np.maximum(total_packets, 1))
    exchanges["packets"], exchanges["reverse_packets"] = packets, total_packets - packets
    exchanges["bytes"] = frame_bytes
    exchanges["reverse_bytes"] = (total_bytes - frame_bytes) * (total_packets > packets)


def _parse_counter(parser: ColumnParser, unit: str, max_value: int) -> tuple[FloatArray, FloatArray | None]:
    """Return the total of `unit`, "packets" or "bytes", and the source's part if the file has it."""
    total, source, destination = (
        parser.parse_counts(column, max_value) if column in parser else None
        for column in (f"total_{unit}", f"src_{unit}", f"dst_{unit}")
    )
    if source is not None and destination is not None:
        return source + destination, source
    if total is None:
        raise InputError(f"the Argus file has neither a total of {unit}, nor the {unit} of both directions")
    if (part := destination if source is None else source) is None:
        return total, None
    parser.skip_unreadable(part > total, f"total_{unit}")
    return total, np.minimum(part, total) if source is not None else (total - part).clip(0)


def _infer_columns(cells: list[str]) -> list[str] | None:
    """Return the columns of `ra` or of CTU-13 if `cells` fit them. `ra -L -1` prints no header."""
    if len(cells) < len(_DEFAULT_COLUMNS) or not re.fullmatch(r"<?[-?]>?|who", cells[5]):
        return None
    if len(cells) == len(_DEFAULT_COLUMNS) and not cells[-1].isdigit():
        return list(_DEFAULT_COLUMNS)
    return list(_CTU_COLUMNS) if len(cells) == len(_CTU_COLUMNS) and cells[-1].startswith("flow=") else None


def _get_class_name(text: str) -> str:
    """Reduce a label of CTU-13, such as "flow=From-Botnet-V42-TCP-Attempt", to its class."""
    if not text.startswith("flow="):
        return text
    name = re.sub(r"^flow=(From-)?", "", text).partition("-")[0]
    return "Background" if name == "To" else name  # the label describes the destination, not the sender


ARGUS_FORMAT = FormatSpec(
    "argus",
    signature_columns=("state", "src_ip"),
    required_columns=CONNECTION_COLUMNS,
    optional_columns=(*_COUNTER_COLUMNS, "duration", "end_time", "state", "dir", "src_mac", "dst_mac"),
    # The titles that `ra` prints, and the names of its option -s.
    column_aliases=frozendict(
        timestamp=("StartTime", "stime"),
        end_time=("LastTime", "ltime"),
        duration=("Dur",),
        src_ip=("SrcAddr", "saddr", "srcip"),
        dst_ip=("DstAddr", "daddr", "dstip"),
        src_port=("Sport",),
        dst_port=("Dport", "dsport"),
        src_mac=("SrcMac", "smac"),
        dst_mac=("DstMac", "dmac"),
        total_packets=("TotPkts", "pkts"),
        total_bytes=("TotBytes", "bytes"),
        src_packets=("SrcPkts", "spkts"),
        dst_packets=("DstPkts", "dpkts"),
        src_bytes=("SrcBytes", "sbytes"),
        dst_bytes=("DstBytes", "dbytes"),
    ),
    prepare_block=_prepare_block,
    convert_rows=_parse_exchanges,
    infer_columns=_infer_columns,
    label_columns=("label", "category", "attack", "attack_cat", "subcategory"),
    get_class_name=_get_class_name,
    identifier_columns=("end_time", "pkseqid", "seq"),
)

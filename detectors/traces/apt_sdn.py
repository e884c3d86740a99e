"""APT-SDN's CSV: a row for each packet, exported from Wireshark."""

import numpy as np

from detectors.flows.addresses import BROADCAST_MAC
from detectors.flows.records import ARP, EXCHANGE, ICMP, TCP, UDP, Records
from detectors.traces.cell_values import FloatArray, Mask, parse_protocol
from detectors.traces.column_parsing import ColumnParser
from detectors.traces.exchanges import CONNECTION_COLUMNS, parse_headers
from detectors.traces.format_spec import FormatSpec
from detectors.traces.tcp_flags import ACK, RST, SYN


def _parse_exchanges(parser: ColumnParser) -> Records:
    exchanges = parse_headers(parser, _infer_transport_protocols(parser), EXCHANGE)
    exchanges["mac"], exchanges["dst_mac"] = parser.parse_macs("src_mac"), parser.parse_macs("dst_mac")
    exchanges["packets"], exchanges["bytes"] = 1, parser.parse_counts("frame_len", 1 << 18)
    flags = parser.parse_counts("flag", 0xFFFF, default=0).astype(int)
    is_tcp = exchanges["proto"] == TCP
    is_arp_request = (exchanges["proto"] == ARP) & (exchanges["dst_mac"] == BROADCAST_MAC)
    exchanges["request_packets"] = is_arp_request | (is_tcp & (flags & (SYN | ACK) == SYN))
    exchanges["reset"] = is_tcp & (flags & (SYN | RST) == RST)
    return exchanges


def _infer_transport_protocols(parser: ColumnParser) -> FloatArray:
    """Infer the transport from other columns where `protocol` names a higher dissector, such as DNS."""
    protocols = parser.map_cells("protocol", parse_protocol)
    cases: list[tuple[Mask, FloatArray | int]] = [
        (~np.isnan(protocols), protocols),
        (parser.parse_optional_floats("eth_type") == 0x0806, ARP),
        (parser.parse_optional_floats("icmp") == 1, ICMP),
        (parser.parse_optional_floats("udp") == 1, UDP),
        (parser.parse_optional_floats("tcp") == 1, TCP),
        (parser.map_cells("flag", lambda text: text.lower().startswith("0x"), bool), TCP),
    ]
    return np.select([condition for condition, _ in cases], [protocol for _, protocol in cases], UDP)


APT_SDN_FORMAT = FormatSpec(
    "apt-sdn",
    signature_columns=("frame_len", "flag"),
    required_columns=(*CONNECTION_COLUMNS, "frame_len", "flag"),
    optional_columns=("src_mac", "dst_mac", "eth_type", "icmp", "udp", "tcp"),
    convert_rows=_parse_exchanges,
    identifier_columns=("no",),
    leaky_columns=("flag",),
)

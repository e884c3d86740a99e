"""The pcap and pcapng readers, and the frame decoder."""

import io
import struct

import dpkt
import pytest
from hypothesis import given
from hypothesis import strategies as st

from detectors.errors import InputError
from detectors.flows.addresses import parse_ip
from detectors.flows.records import ARP, ICMP, ICMP6, TCP, UDP
from topologies.replay.frames import build_frame

FIELDS = "mac dst_mac vlan src_hi src_lo dst_hi dst_lo proto sport dport request_packets reset bytes"
FRAME_INTERVAL_SECONDS = 1.25  # not an integer, so that the scale of the subsecond field is tested


@st.composite
def draw_packet_headers(draw):
    proto = draw(st.sampled_from([TCP, UDP, ICMP, ICMP6, ARP]))
    version = 6 if proto == ICMP6 else 4 if proto in (ICMP, ARP) else draw(st.sampled_from([4, 6]))
    addresses = (
        st.ip_addresses(network="2001:db8::/32" if version == 6 else "0.0.0.0/0").map(str).map(parse_ip)
    )
    macs, ports = st.integers(1, 2**48 - 1), st.integers(0, 65535 * (proto in (TCP, UDP)))
    link = (draw(macs), draw(macs), draw(st.sampled_from([0, 7, 4094])))
    request_packets = draw(st.integers(0, int(proto != UDP)))
    reset = proto == TCP and not request_packets and draw(st.booleans())
    transport_fields = (draw(ports), draw(ports), request_packets, reset, draw(st.integers(100, 1500)))
    return (*link, *draw(addresses), *draw(addresses), proto, *transport_fields)


def build_pcap(frames, link=1, byte_order="<", is_nanosecond=False):
    ticks_per_second = 10**9 if is_nanosecond else 10**6
    records = []
    for index, data in enumerate(frames):
        seconds, ticks = divmod(round(index * FRAME_INTERVAL_SECONDS * ticks_per_second), ticks_per_second)
        records.append(struct.pack(byte_order + "4I", seconds, ticks, len(data), len(data)) + data)
    magic = 0xA1B23C4D if is_nanosecond else 0xA1B2C3D4
    return struct.pack(byte_order + "IHH4I", magic, 2, 4, 0, 0, 65535, link) + b"".join(records)


def build_pcapng(frames):
    writer = dpkt.pcapng.Writer(file := io.BytesIO())
    writer.writepkts((index * FRAME_INTERVAL_SECONDS, data) for index, data in enumerate(frames))
    return file.getvalue()


def build_nanosecond_pcapng(frames):
    resolution = dpkt.pcapng.PcapngOptionLE(code=dpkt.pcapng.PCAPNG_OPT_IF_TSRESOL, data=bytes([9]))
    interface = dpkt.pcapng.InterfaceDescriptionBlockLE(opts=[resolution, dpkt.pcapng.PcapngOptionLE()])
    blocks = [dpkt.pcapng.SectionHeaderBlockLE(), interface]
    for index, data in enumerate(frames):
        high, low = divmod(round(index * FRAME_INTERVAL_SECONDS * 10**9), 2**32)
        blocks.append(dpkt.pcapng.EnhancedPacketBlockLE(ts_high=high, ts_low=low, pkt_data=data))
    return b"".join(map(bytes, blocks))


CAPTURE_BUILDERS = [
    build_pcap,
    build_pcapng,
    build_nanosecond_pcapng,
    lambda frames: build_pcap(frames, byte_order=">", is_nanosecond=True),
]
SYN_HEADERS = (1, 2, 0, *parse_ip("10.0.0.1"), *parse_ip("10.0.0.2"), TCP, 40000, 80, 1, False, 54)


@given(st.lists(draw_packet_headers(), min_size=1, max_size=5), st.sampled_from(CAPTURE_BUILDERS))
def test_decoded_headers_equal_the_encoded_headers(trace_reader, rows, build_capture):
    _, exchanges = trace_reader(build_capture([build_frame(row) for row in rows]))
    assert exchanges[FIELDS.split()].tolist() == rows
    assert exchanges["start"].tolist() == [index * FRAME_INTERVAL_SECONDS for index in range(len(rows))]


@pytest.mark.parametrize("build_capture", CAPTURE_BUILDERS)
def test_subsecond_timestamps_use_the_resolution_of_the_file(trace_reader, build_capture):
    _, exchanges = trace_reader(build_capture([build_frame(SYN_HEADERS)] * 5))
    assert exchanges["start"].tolist() == [0, 1.25, 2.5, 3.75, 5]


@pytest.mark.parametrize(
    ("link", "header", "mac"),
    [
        (0, b"\2\0\0\0", 0),
        (101, b"", 0),
        (113, struct.pack("!HHH6s2xH", 0, 1, 6, (9).to_bytes(6), 0x0800), 9),
        (276, struct.pack("!H6xHBB6s2x", 0x0800, 1, 0, 6, (9).to_bytes(6)), 9),
    ],
)
def test_other_link_types_are_sized_as_ethernet_frames(trace_reader, link, header, mac):
    _, exchanges = trace_reader(build_pcap([header + build_frame(SYN_HEADERS)[14:]], link))
    assert exchanges[FIELDS.split()].tolist() == [(mac, 0, *SYN_HEADERS[2:])]


@pytest.mark.parametrize(
    ("fragment_bits", "is_fragment"), [(0x0010, True), (0x2000, True), (0x2010, True), (0x4000, False)]
)
def test_ipv4_fragments_have_no_ports_or_flags(trace_reader, fragment_bits, is_fragment):
    data = build_frame(SYN_HEADERS)
    _, (exchange,) = trace_reader(build_pcap([data[:20] + fragment_bits.to_bytes(2) + data[22:]]))
    assert exchange["proto"] == TCP
    assert [bool(exchange[name]) for name in ("sport", "dport", "request_packets")] == [not is_fragment] * 3


@pytest.mark.parametrize(
    ("fragment_bits", "expected"), [(1, (TCP, 0, 0)), (8, (44, 0, 0)), (9, (44, 0, 0)), (0, (TCP, 80, 1))]
)
def test_ipv6_fragments_are_counted_as_by_open_vswitch(trace_reader, fragment_bits, expected):
    ip_header = struct.pack("!IHBB", 6 << 28, 28, 44, 64) + bytes(range(32))
    fragment_header = struct.pack("!BBHI", TCP, 0, fragment_bits, 1)
    tcp_header = struct.pack("!HH8xBB6x", 40000, 80, 0x50, 2)
    frame = bytes(12) + b"\x86\xdd" + ip_header + fragment_header + tcp_header
    _, (exchange,) = trace_reader(build_pcap([frame]))
    assert exchange[["proto", "dport", "request_packets"]].tolist() == expected


def test_sctp_has_ports(trace_reader):
    data = build_frame(SYN_HEADERS)
    _, (tcp, sctp) = trace_reader(build_pcap([data, data[:23] + bytes([132]) + data[24:]]))
    assert sctp[["proto", "sport", "dport"]].tolist() == (132, tcp["sport"], tcp["dport"])


@pytest.mark.parametrize("build_capture", CAPTURE_BUILDERS)
def test_truncated_capture_keeps_complete_packets(trace_reader, build_capture):
    trace, _ = trace_reader(
        build_capture([build_frame(SYN_HEADERS), bytes(60), build_frame(SYN_HEADERS)])[:-10]
    )
    assert (trace.exchange_count, trace.skipped) == (1, {"neither IP nor ARP": 1, "cut off": 1})


def test_unsupported_link_type_is_named_in_the_error(trace_reader):
    with pytest.raises(InputError, match="link type 127"):
        trace_reader(build_pcap([build_frame(SYN_HEADERS)], 127))


@given(st.lists(st.tuples(st.sampled_from([b"\x08\0", b"\x86\xdd", b"\x81\0", b"\x88\x47"]), st.binary())))
def test_malformed_frames_are_decoded_or_counted_as_skipped(trace_reader, payloads):
    trace, _ = trace_reader(
        build_pcapng(
            [
                build_frame(SYN_HEADERS),
                *(bytes(12) + ether_type + transport_fields for ether_type, transport_fields in payloads),
            ]
        )
    )
    assert trace.exchange_count + trace.rows_skipped == trace.rows_read == len(payloads) + 1

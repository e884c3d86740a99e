"""Decoding of flow statistics and packet-ins, the quotas, and the published block cookie."""

import struct

import dpkt
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from benchmarks.fake_switch import generate_flow_stats
from detectors.flows.addresses import format_ip, format_mac
from ryu_app.framework import parser
from ryu_app.openflow.cookies import ID_MASK, KIND_MASK, CookieKind, QuotaKind, build_cookie
from ryu_app.openflow.decode import FLOW_STATS, FlowStatsBuffer, MalformedMessageError
from ryu_app.openflow.packet_in import PacketIn, PacketInHandler
from ryu_app.openflow.pipeline import Quota
from ryu_app.options import format_block_cookie_match

PORTS = st.integers(0, 65535)
MACS = st.binary(min_size=6, max_size=6).map(lambda mac: mac.hex(":"))
VALID_REPLY = generate_flow_stats(3, 0)
ENTRY_BYTES = len(VALID_REPLY) // 3
MATCH_OFFSET = 48
MATCH_END = MATCH_OFFSET + int.from_bytes(VALID_REPLY[MATCH_OFFSET + 2 : MATCH_OFFSET + 4])


@st.composite
def draw_match(draw):
    """Draw the keyword arguments of an `OFPMatch`, and the expected fields of its decoded entry."""
    is_ipv6, proto = draw(st.booleans()), draw(st.sampled_from([6, 17, 47]))
    addresses = st.ip_addresses(network="2000::/3" if is_ipv6 else "0.0.0.0/0").map(str)
    entry = {"port": draw(st.integers(1, 2**32 - 1)), "mac": draw(MACS), "src": draw(addresses)}
    entry |= {"proto": proto, "sport": draw(PORTS) * (proto != 47), "blocked": draw(st.booleans())}
    match = {"in_port": entry["port"], "eth_src": entry["mac"], "metadata": (2 * entry["blocked"], 3)}
    match |= {"eth_type": 0x86DD if is_ipv6 else 0x0800, "ip_proto": proto}
    match["ipv6_src" if is_ipv6 else "ipv4_src"] = entry["src"]
    if proto != 47:
        match["tcp_src" if proto == 6 else "udp_src"] = entry["sport"]
    return match, entry | {"packets": draw(st.integers(0, 2**62))}


def serialize_flow_stats(match, packet_count):
    """Return an `ofp_flow_stats` with `match`, serialized by the framework, and `packet_count`."""
    data, cookie = bytearray(MATCH_OFFSET), build_cookie(CookieKind.COUNT)
    parser.OFPMatch(**match).serialize(data, MATCH_OFFSET)
    struct.pack_into("!H2xII12xQQ", data, 0, len(data), 2, 500_000_000, cookie, packet_count)
    return bytes(data)


def decode_reply(body, datapath_id=1):
    """Return the ENTRY records of `datapath_id` in the flow statistics `body`."""
    return FlowStatsBuffer.from_bytes(bytes(body), FLOW_STATS).decode_entries(datapath_id)


def is_framing_byte(offset):
    """Return whether `offset` of VALID_REPLY is in an entry's length field or in its match."""
    return offset % ENTRY_BYTES < 2 or MATCH_OFFSET <= offset % ENTRY_BYTES < MATCH_END


def handle_frame_twice(frame):
    """Return the FlowMods of a new `PacketInHandler` for each of two packet-ins of `frame`."""
    packet = PacketIn(build_cookie(CookieKind.OVERFLOW, 1, QuotaKind.PORT), 1, 60, frame)
    handler, quota = PacketInHandler(15), Quota.from_table_size(100, 1)
    return handler.handle_packet(0, packet, quota), handler.handle_packet(0, packet, quota)


@given(st.lists(draw_match(), max_size=12))
def test_entries_of_mixed_layouts_decode_to_serialized_values(pairs):
    entries = decode_reply(
        b"".join(serialize_flow_stats(match, entry["packets"]) for match, entry in pairs), 7
    )
    decoded = [
        {name: row[name] for name in ("port", "proto", "sport", "blocked", "packets")}
        | {"mac": format_mac(row["mac"]), "src": format_ip(row["src_hi"], row["src_lo"])}
        for row in entries
    ]
    assert decoded == [entry for _, entry in pairs]
    assert entries[["switch", "age"]].tolist() == [(7, 2.5)] * len(pairs)


def test_unsupported_counter_decodes_as_zero():
    assert decode_reply(serialize_flow_stats({"in_port": 1}, 2**64 - 1))["packets"].tolist() == [0]


@given(
    st.dictionaries(st.integers(0, len(VALID_REPLY) - 1), st.integers(0, 255), max_size=20), st.integers(0, 8)
)
@example({}, 0)
@example({39: 255, ENTRY_BYTES + 24: 0}, 0)  # a packet counter and a cookie
def test_corrupt_reply_is_rejected_only_if_framing_is_corrupt(corrupt_bytes, truncated_count):
    body = bytearray(VALID_REPLY)
    for offset, value in corrupt_bytes.items():
        body[offset] = value
    has_valid_framing = not truncated_count and not any(map(is_framing_byte, corrupt_bytes))
    try:
        buffer = FlowStatsBuffer.from_bytes(bytes(body[: len(body) - truncated_count]), FLOW_STATS)
        entries = buffer.decode_entries(1)
    except MalformedMessageError:
        assert not has_valid_framing
        return
    assert len(entries) == len(buffer.offsets)
    if has_valid_framing:
        intact_indices = list({0, 1, 2} - {offset // ENTRY_BYTES for offset in corrupt_bytes})
        assert len(entries) == 3
        assert entries[intact_indices].tolist() == decode_reply(VALID_REPLY)[intact_indices].tolist()


@given(st.integers(1, ENTRY_BYTES - 1))
def test_truncated_reply_is_rejected(truncated_count):
    with pytest.raises(MalformedMessageError):
        decode_reply(VALID_REPLY[:-truncated_count])


@given(st.sampled_from([0x0800, 0x0806, 0x86DD, 0x8100, 0x8847, 40]), st.binary(max_size=120))
@example(0x0806, bytes(dpkt.arp.ARP()))
def test_arbitrary_frame_gets_at_most_one_entry_and_arp_gets_one(eth_type, payload):
    first_messages, second_messages = handle_frame_twice(bytes(12) + eth_type.to_bytes(2) + payload)
    assert len(first_messages + second_messages) <= 1
    if eth_type == 0x0806 and len(payload) >= len(dpkt.arp.ARP()):
        assert len(first_messages) == 1


@given(st.ip_addresses(v=4), st.ip_addresses(v=4), PORTS, PORTS, st.binary(max_size=60))
def test_valid_udp_frame_gets_exactly_one_matching_entry(src, dst, sport, dport, payload):
    datagram = dpkt.udp.UDP(sport=sport, dport=dport, data=payload)
    packet = dpkt.ip.IP(src=src.packed, dst=dst.packed, p=17, data=datagram)
    (flow_mod,), second_messages = handle_frame_twice(bytes(12) + b"\x08\x00" + bytes(packet))
    expected = {"in_port": 1, "ipv4_src": str(src), "ipv4_dst": str(dst), "udp_src": sport, "udp_dst": dport}
    assert {name: flow_mod.match[name] for name in expected} == expected
    assert not second_messages


@pytest.mark.parametrize("port_count", [1, 4, 5, 48, 500])
def test_quotas_do_not_exceed_table_size(port_count):
    quota = Quota.from_table_size(20_000, port_count)
    assert 10_000 < port_count * quota.port_entries + quota.pool_entries <= 20_000


@pytest.mark.parametrize(
    ("block_id", "mask"), [(None, KIND_MASK), (7, KIND_MASK | ID_MASK), (2**32 + 7, KIND_MASK | ID_MASK)]
)
def test_published_block_cookie_equals_installed_cookie(block_id, mask):
    cookie = build_cookie(CookieKind.BLOCK, block_id or 0)
    assert format_block_cookie_match(block_id) == f"cookie={cookie:#x}/{mask:#x}"

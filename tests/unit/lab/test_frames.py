import dpkt
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from detectors.flows.addresses import parse_ip
from detectors.flows.records import ARP, EXCHANGE, ICMP, ICMP6, TCP, UDP
from topologies.network.frame_tags import read_serial
from topologies.replay.frames import build_frame, iter_timed_frames, to_header_rows
from topologies.replay.packet_schedule import schedule_packets
from topologies.replay.parameters import SCHEDULE_BATCH_PACKETS


@st.composite
def generate_exchanges(draw, max_count=12):
    exchanges = np.zeros(draw(st.integers(1, max_count)), EXCHANGE)
    for row in exchanges:
        row["proto"] = proto = draw(st.sampled_from([TCP, UDP, ICMP, ICMP6, ARP, 47]))
        is_ipv6 = proto == ICMP6 or (proto in (TCP, UDP) and draw(st.booleans()))
        row["src_hi"], row["src_lo"] = parse_ip("fd00::1" if is_ipv6 else "10.0.0.1")
        row["dst_hi"], row["dst_lo"] = parse_ip("fd00::2" if is_ipv6 else "10.0.0.2")
        row["mac"], row["dst_mac"], row["vlan"] = 1, 2, draw(st.sampled_from([0, 0, 7]))
        row["sport"], row["dport"] = draw(st.integers(0, 65535)), draw(st.integers(0, 65535))
        row["start"], row["duration"] = draw(st.floats(0, 50)), draw(st.floats(0, 50))
        row["packets"], row["reverse_packets"] = draw(st.integers(1, 20)), draw(st.integers(0, 20))
        row["bytes"] = row["packets"] * draw(st.integers(100, 700))
        row["reverse_bytes"] = row["reverse_packets"] * draw(st.integers(100, 700))
        row["request_packets"] = draw(st.integers(0, 1))
    return exchanges[exchanges["start"].argsort()]


@given(generate_exchanges(), st.integers(1, 5))
def test_schedule_yields_each_packet_once_in_order_for_any_chunking(trace, chunk_count):
    packets = np.concatenate(list(schedule_packets(np.array_split(trace, chunk_count))))
    assert (np.diff(packets["timestamp"]) >= 0).all()
    for exchange_id, exchange in enumerate(trace):
        exchange_packets = packets[packets["exchange_id"] == exchange_id]
        forward, reverse = (
            exchange_packets[~exchange_packets["reverse"]],
            exchange_packets[exchange_packets["reverse"]],
        )
        assert (len(forward), forward["size"].sum()) == (exchange["packets"], exchange["bytes"])
        assert (len(reverse), reverse["size"].sum()) == (
            exchange["reverse_packets"],
            exchange["reverse_bytes"],
        )
        assert exchange_packets["is_request"].sum() == exchange["request_packets"]
        assert not exchange_packets[0]["is_dependent"] and reverse["is_dependent"].all()
        assert (reverse["sport"] == exchange["dport"]).all()


def test_schedule_splits_large_exchange_into_bounded_batches():
    trace = np.zeros(1, EXCHANGE)
    trace["proto"], trace["packets"], trace["bytes"] = UDP, 2**31 - 1, 10**12
    assert len(next(schedule_packets([trace]))) == SCHEDULE_BATCH_PACKETS


@given(generate_exchanges(max_count=4), st.integers(0, 65535))
def test_built_frames_parse_in_dpkt_with_valid_checksums(trace, serial):
    [packets] = schedule_packets([trace])
    for packet, row in zip(packets, to_header_rows(packets), strict=True):
        data = build_frame(row, serial)
        untagged = data[:12] + data[16:] if packet["vlan"] else data
        assert read_serial(untagged) == serial
        assert len(data) == packet["size"] or packet["size"] < 78
        network = dpkt.ethernet.Ethernet(untagged).data
        if packet["proto"] == ARP:
            assert network.op == (1 if packet["is_request"] else 2)
        elif packet["proto"] != 47:
            if packet["proto"] == TCP:
                assert network.data.flags == (dpkt.tcp.TH_SYN if packet["is_request"] else dpkt.tcp.TH_ACK)
                assert (network.data.sport, network.data.dport) == (packet["sport"], packet["dport"])
            checksum, network.sum, network.data.sum = network.data.sum, 0, 0
            bytes(network)  # dpkt fills in the checksums that are 0
            recomputed = type(network)(bytes(network))
            assert recomputed.data.sum % 0xFFFF == checksum % 0xFFFF
            assert packet["src_hi"] or dpkt.in_cksum(untagged[14:34]) == 0


def test_frame_size_is_clamped_between_headers_and_mtu():
    trace = np.zeros(2, EXCHANGE)
    trace["src_lo"] = trace["dst_lo"] = parse_ip("10.0.0.1")[1]
    trace["proto"], trace["packets"], trace["bytes"] = TCP, 1, [0, 60_000]
    assert [len(data) for _, data in iter_timed_frames(trace)] == [54, 1514]

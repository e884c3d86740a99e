import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from detectors.flows.addresses import format_ip
from detectors.flows.connections import ConnectionTracker
from detectors.flows.features import COLUMN_INDEX, FLOW_FEATURES, decode_value
from detectors.flows.parameters import MAX_RESETS_PER_SERVICE, MAX_UNIFLOWS
from detectors.flows.records import ARP, ENTRY, ICMP, OVERFLOW, UDP
from detectors.settings import Settings
from detectors.training import extract_flows
from tests.unit.traffic import concatenate_rows, make_entry, make_exchange, make_trace

A, B = "10.0.0.1", "10.0.0.2"
PORTLESS = {"sport": 0, "dport": 0}


def get_feature_values(flows, name):
    return [decode_value(COLUMN_INDEX[name], stored) for stored in flows.X[:, COLUMN_INDEX[name]]]


def get_initiator_ips(*entries):
    flows = ConnectionTracker(Settings()).process_poll(100.0, concatenate_rows(*entries))
    return [format_ip(row["src_hi"], row["src_lo"]) for row in flows.rows]


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        pytest.param(
            [make_entry(sport=80, dport=4000, opener=True), make_entry(B, A, sport=4000, dport=80)],
            [A],
            id="a scan from port 80",
        ),
        pytest.param(
            [make_entry(age=2), make_entry(B, A, sport=80, dport=40000, age=3)], [A], id="port ranks"
        ),
        pytest.param(
            [
                make_entry(proto=UDP, sport=53, dport=4000, age=3),
                make_entry(B, A, proto=UDP, sport=4000, dport=53),
            ],
            [A],
            id="earlier start",
        ),
        pytest.param([make_entry(B, A, sport=80, dport=40000, bytes=900)], [], id="unmatched response"),
        pytest.param(
            [
                make_entry(proto=ICMP, opener=True, **PORTLESS),
                make_entry(B, A, proto=ICMP, age=3, **PORTLESS),
            ],
            [A],
            id="an echo",
        ),
        pytest.param([make_entry(proto=OVERFLOW, packets=10**6)], [], id="overflow"),
    ],
)
def test_initiator_follows_requests_ports_and_start_times(entries, expected):
    assert get_initiator_ips(*entries) == expected


@pytest.mark.parametrize("probe", [{"opener": True}, {}, {"sport": 80, "dport": 40000}])
def test_arp_requests_for_spoofed_sources_are_not_scored(probe):
    spoofed = [f"10.0.0.{index}" for index in range(100, 110)]
    probes = [make_entry(ip, B, mac=1, port=1, age=3, **probe) for ip in spoofed]
    arp_requests = [make_entry(B, ip, proto=ARP, opener=True, age=2.99, **PORTLESS) for ip in spoofed]
    assert B not in get_initiator_ips(*probes, *arp_requests)
    assert get_initiator_ips(*arp_requests) == [B] * 10


@pytest.mark.parametrize("headers", [{"proto": ICMP, **PORTLESS}, {"proto": UDP, "sport": 53, "dport": 4000}])
def test_unmatched_responses_are_not_scored_at_high_fan_in(headers):
    requests = [
        make_entry(f"10.9.0.{index}", B, proto=ICMP, opener=True, age=3, **PORTLESS) for index in range(3, 40)
    ]
    responses = [make_entry(B, f"10.8.0.{index}", **headers) for index in range(3, 13)]
    assert B not in get_initiator_ips(*requests, *responses)
    assert get_initiator_ips(*responses) == [B] * 10


def test_only_first_empty_unmatched_response_per_source_is_scored():
    resets = [make_entry(B, f"10.8.0.{index}", sport=80, dport=40000) for index in range(3, 13)]
    reflected = [make_entry(f"10.8.0.{index}", A, sport=80, dport=40000) for index in range(3, 13)]
    assert (len(get_initiator_ips(*resets)), len(get_initiator_ips(*reflected))) == (1, 10)


@pytest.mark.parametrize("resets_age", [1.9, 2, 2.1], ids=["younger", "tied", "from a slower switch"])
def test_reset_only_uniflow_is_never_the_initiator(resets_age):
    def run_flood(count):
        probes = [make_entry(sport=80, dport=40000 + index) for index in range(count)]
        resets = [
            make_entry(B, A, sport=40000 + index, dport=80, reset=True, age=resets_age)
            for index in range(count)
        ]
        return get_initiator_ips(*probes, *resets)

    assert run_flood(100) == [A]  # as when a server's idle connections outlive its client
    assert set(initiators := run_flood(1200)) == {A} and len(initiators) > 100


def test_unmatched_resets_after_inbound_traffic_are_not_scored():
    resets = [make_entry(B, A, sport=40000 + index, dport=80, reset=True) for index in range(50)]
    assert B not in get_initiator_ips(make_entry(sport=80, dport=39999, age=3), *resets)
    assert get_initiator_ips(*resets) == [B] * (50 - MAX_RESETS_PER_SERVICE)


@pytest.mark.parametrize(("requester", "responder"), [(A, B), (B, A)])
def test_flagless_probe_is_scored_despite_arp_exchange(requester, responder):
    request = make_entry(requester, responder, proto=ARP, opener=True, age=4, **PORTLESS)
    reply = make_entry(responder, requester, proto=ARP, age=3.9, **PORTLESS)
    assert get_initiator_ips(request, reply, make_entry()) == [requester, A]


def test_server_syns_to_busy_client_are_not_scored():
    client_syns = [make_entry(sport=40000 + index, opener=True, age=3) for index in range(150)]
    responses = [make_entry(B, A, sport=80, dport=50000 + index, opener=True) for index in range(10)]
    assert B not in get_initiator_ips(*client_syns, *responses)
    assert get_initiator_ips(*client_syns[:20], *responses).count(B) == 10


@pytest.mark.parametrize(
    ("packets", "size", "is_skipped"),
    [(2, 94, True), (50_000, 1400, True), (50_000, 100, False), (2, 42, False)],
)
def test_fragments_are_skipped_after_udp_exchange(packets, size, is_skipped):
    udp_exchange = [
        make_entry(proto=UDP, dport=443, age=3),
        make_entry(B, A, proto=UDP, sport=443, dport=40000, age=2.9),
    ]
    fragments = make_entry(proto=UDP, packets=packets, bytes=packets * size, **PORTLESS)
    assert get_initiator_ips(*udp_exchange, fragments) == [A] * (2 - is_skipped)
    assert get_initiator_ips(fragments) == [A]


def test_tcp_payload_on_asymmetric_route_is_not_a_failure():
    asymmetric = make_exchange(request_packets=1, packets=6, bytes=900)
    unanswered = make_exchange(start=5, dport=81, request_packets=3, packets=3, bytes=180)
    flows = extract_flows(make_trace(asymmetric, unanswered), Settings())
    assert get_feature_values(flows, "sender_failed_services_900") == [0, 1]


def test_reset_response_does_not_mark_flow_served():
    refused = make_exchange(request_packets=1, reverse_packets=1, reverse_bytes=54)
    fetched = make_exchange(
        sport=40001, request_packets=1, packets=5, bytes=450, reverse_packets=4, reverse_bytes=2000
    )
    assert extract_flows(make_trace(refused, fetched), Settings()).rows["served"].tolist() == [False, True]


def test_handshake_score_is_delayed_until_counters_show_payload():
    tracker = ConnectionTracker(Settings())
    handshake = concatenate_rows(
        make_entry(opener=True, age=0.4),
        make_entry(age=0.4),
        make_entry(B, A, sport=80, dport=40000, age=0.4),
    )
    assert not tracker.process_poll(100.0, handshake)
    handshake["age"], handshake["packets"][1:], handshake["bytes"][1:] = 1.4, 4, 900
    assert tracker.process_poll(101.0, handshake).rows["served"].tolist() == [True]


def test_spoofed_packets_are_counted_in_a_separate_uniflow():
    genuine, spoofed = make_entry(proto=UDP), make_entry(proto=UDP, port=7, packets=5000, bytes=300_000)
    flows = ConnectionTracker(Settings()).process_poll(100.0, concatenate_rows(genuine, spoofed))
    assert flows.rows["port"].tolist() == [1, 7]
    assert get_feature_values(flows, "packets") == pytest.approx([1, 5000], rel=1e-4)


def test_source_is_verified_only_by_response_to_its_mac():
    tracker = ConnectionTracker(Settings())
    for sender, response_mac in ((A, 1), ("10.0.0.77", 9)):
        request = make_entry(sender, B, mac=1, port=1, proto=ICMP, opener=True, **PORTLESS)
        tracker.process_poll(
            100.0,
            concatenate_rows(request, make_entry(B, sender, dst_mac=response_mac, proto=ICMP, **PORTLESS)),
        )
        assert (1 in tracker.verified_sources["port"]) == (sender == A)


@given(st.lists(st.tuples(st.sampled_from(["grow", "repeat", "miss", "reset", "stale"]), st.integers(2, 50))))
def test_packet_count_is_exact_despite_missed_polls_duplicates_and_resets(steps):
    tracker, now = ConnectionTracker(Settings()), 1.8e9
    created_at, total, sent, counted, removed = now, 0, 0, 0, None
    for step, packets in [*steps, ("grow", 2)]:
        now += 1
        if step == "reset" and total:
            tracker.process_poll(now, make_entry(packets=total, age=now - created_at))
            counted += tracker.new_packets
            removed, now = (total, created_at), now + 20
            created_at, total = now - 0.5, 0
        if step != "repeat" or not total:
            total, sent = total + packets, sent + packets
        rows = [make_entry(packets=total, age=now - created_at)]
        if step == "stale" and removed:
            rows.append(make_entry(packets=removed[0], age=now - removed[1]))
        tracker.process_poll(now, np.zeros(0, ENTRY) if step == "miss" else concatenate_rows(*rows))
        counted += tracker.new_packets
    assert counted == sent


def test_context_features_are_independent_of_poll_interval():
    scan = make_trace(
        *(make_exchange(start=0.7 * index, dport=100 + index, request_packets=1) for index in range(60))
    )
    contexts = [
        extract_flows(scan, Settings(poll_interval=seconds)).X[:, len(FLOW_FEATURES) :]
        for seconds in (0.1, 1, 10)
    ]
    np.testing.assert_allclose(contexts[0], contexts[1], atol=1e-3)
    np.testing.assert_allclose(contexts[0], contexts[2], atol=1e-3)


def test_distinct_count_decays_from_last_occurrence_of_each_item():
    times, ports = [0, 100, 200, 300], [1, 2, 1, 3]
    probes = [
        make_exchange(start=start_time, sport=2000 + start_time, dport=port, request_packets=1)
        for start_time, port in zip(times, ports, strict=True)
    ]
    expected = np.exp(-(300 - np.array([100, 200, 300])) / 900).sum()
    flows = extract_flows(make_trace(*probes), Settings())
    assert get_feature_values(flows, "sender_failed_ports_900")[-1] == pytest.approx(expected, rel=1e-3)


def test_ipv6_and_vlan_features_equal_untagged_ipv4_features():
    def extract_udp_features(src, dst, overhead, vlan):
        sent = make_exchange(
            src,
            dst,
            vlan=vlan,
            proto=UDP,
            bytes=90 + overhead,
            reverse_packets=1,
            reverse_bytes=200 + overhead,
        )
        return extract_flows(make_trace(sent), Settings()).X

    np.testing.assert_array_equal(
        extract_udp_features(A, B, 0, 0), extract_udp_features("fd00::1", "fd00::2", 24, 7)
    )


def make_spoofed_entries(first_source, entry_count):
    entries = make_entry(proto=OVERFLOW).repeat(entry_count)  # tracked but never scored, which is faster
    entries["src_lo"] = np.arange(first_source, first_source + entry_count)
    return entries


@pytest.mark.parametrize("entries_per_poll", [100, 1700, 12_000])
def test_uniflow_count_never_exceeds_max_uniflows(entries_per_poll):
    tracker, uniflow_counts = ConnectionTracker(Settings(), max_uniflows=5000), []
    for poll_index in range(100):
        entries = make_spoofed_entries(poll_index * entries_per_poll, entries_per_poll)
        entries["proto"] = UDP
        tracker.process_poll(100.0 + poll_index / 10, entries)
        assert tracker.new_packets == entries_per_poll
        uniflow_counts.append(tracker.uniflow_count)
    assert 3750 <= max(uniflow_counts) <= 5000


def test_default_uniflow_bound_holds_within_one_oversized_poll():
    tracker = ConnectionTracker(Settings())
    tracker.process_poll(100.0, make_spoofed_entries(0, 1_250_000))
    assert tracker.new_packets == 1_250_000
    assert 900_000 <= tracker.uniflow_count <= MAX_UNIFLOWS == 1_200_000

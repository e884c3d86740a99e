"""How connections are counted when the 5-tuple or the source address does not identify them."""

import numpy as np
import pytest

from detectors.flows.features import COLUMN_INDEX, decode_value
from detectors.flows.parameters import MAX_STALE_CONNECTIONS
from detectors.flows.records import SCTP, UDP
from detectors.settings import Settings
from detectors.training import extract_flows
from tests.unit.traffic import make_exchange, make_trace

LOGIN = {"request_packets": 1, "packets": 9, "bytes": 900, "reverse_packets": 8, "reverse_bytes": 960}
SLOW_REQUEST = LOGIN | {"reverse_bytes": 8 * 66}  # the server sends only ACKs


def extract_exchanges(exchanges):
    return extract_flows(make_trace(*exchanges), Settings())


def get_last_value(flows, name):
    return decode_value(COLUMN_INDEX[name], flows.X[-1, COLUMN_INDEX[name]])


@pytest.mark.parametrize("fields", [LOGIN, {"request_packets": 1}], ids=["logins", "unanswered SYNs"])
def test_connections_from_one_source_port_have_the_features_of_separate_connections(fields):
    fixed, varied = (
        extract_exchanges(
            make_exchange(start=index / 5, sport=40000 + index * step, **fields) for index in range(200)
        )
        for step in (0, 1)
    )
    assert fixed.rows["new_connections"].sum() == varied.rows["new_connections"].sum() == 200
    for name in ("served", "packets", "size", "back_packets", "calls_connections_900"):
        assert get_last_value(fixed, name) == pytest.approx(get_last_value(varied, name), rel=0.05), name


def test_connection_rate_of_one_source_port_is_independent_of_poll_interval():
    trace = make_trace(make_exchange(request_packets=600, packets=600, bytes=600 * 54, duration=59.9))
    for poll_interval in (1, 10):
        flows = extract_flows(trace, Settings(poll_interval=poll_interval))
        midway = flows[flows.rows["timestamp"] <= 40]
        assert get_last_value(midway, "calls_connections_5") == pytest.approx(50, rel=0.1)


def test_retransmitted_syns_are_one_connection():
    flows = extract_exchanges([make_exchange(request_packets=7, packets=7, bytes=7 * 74, duration=12)])
    assert flows.rows["new_connections"].sum() == 1


@pytest.mark.parametrize(("size", "expected"), [(42, 400), (1400, 1)])
def test_only_tiny_tcp_fragments_count_as_probes_of_distinct_ports(size, expected):
    flows = extract_exchanges([make_exchange(sport=0, dport=0, packets=1200, bytes=1200 * size)])
    assert flows.rows["new_connections"].sum() == expected
    assert not flows.rows["is_new_source"].any() or expected == 1
    if expected > 1:
        assert get_last_value(flows, "sender_failed_ports_900") == pytest.approx(expected, rel=0.01)


def test_ipv6_fragment_probe_has_one_tcp_packet():
    fields = {"sport": 0, "dport": 0, "packets": 90, "bytes": 90 * 70}
    flows = extract_exchanges([make_exchange("2001:db8::1", "2001:db8::2", **fields)])
    assert flows.rows["new_connections"].sum() == 90


@pytest.mark.parametrize(("duration", "expected_range"), [(4, range(990, 1001)), (300, range(2))])
@pytest.mark.parametrize(
    "fields",
    [{"reset": True}, {"reverse_reset": True, "reverse_packets": 1000, "reverse_bytes": 54_000}],
    ids=["resets", "ACKs that draw resets"],
)
def test_resets_on_one_tuple_count_as_connections_only_at_a_flood_rate(fields, duration, expected_range):
    flows = extract_exchanges([make_exchange(packets=1000, bytes=54_000, duration=duration, **fields)])
    assert flows.rows["new_connections"].sum() in expected_range


def test_one_way_stream_that_ends_with_a_reset_is_one_connection():
    reset = {"reverse_reset": True, "reverse_packets": 1, "reverse_bytes": 54}
    flows = extract_exchanges([make_exchange(packets=5000, bytes=5000 * 1400, duration=3, **reset)])
    assert flows.rows["new_connections"].sum() == 1


@pytest.mark.parametrize(
    ("src", "first_port", "is_scored"),
    [("10.0.0.1", 2000, True), ("10.0.0.1", 40000, False), ("10.7.0.1", 2000, False)],
    ids=["scan", "lost connection pool", "backscatter"],
)
def test_reset_acks_from_a_service_port_are_probes_only_of_a_neighbours_services(src, first_port, is_scored):
    reset = {"reverse_reset": True, "reverse_packets": 1, "reverse_bytes": 54}
    flows = extract_exchanges(
        make_exchange(src, start=index / 50, sport=443, dport=first_port + index, **reset)
        for index in range(300)
    )
    assert (len(flows) > 200) if is_scored else (len(flows) <= 1)


@pytest.mark.parametrize(("sizes", "expected"), [((960, 1000), 0), ((960, 5000), 1)])
def test_size_changes_of_served_connections_are_counted(sizes, expected):
    flows = extract_exchanges(
        make_exchange(start=index / 10, sport=40000 + index, **LOGIN | {"reverse_bytes": sizes[index % 2]})
        for index in range(100)
    )
    assert get_last_value(flows, "calls_size_changes_share_60") == pytest.approx(expected, abs=0.02)
    assert get_last_value(flows, "back_payload") == pytest.approx(sizes[1] - 8 * 54, rel=0.01)


@pytest.mark.parametrize(
    "fields",
    [LOGIN | {"packets": 90, "bytes": 18_000, "reverse_packets": 90, "reverse_bytes": 30_000},
     {"request_packets": 6, "packets": 6, "bytes": 6 * 74}],
    ids=["queries and responses", "retried SYNs"],
)  # fmt: skip
def test_busy_or_unanswered_connections_are_not_held_open(fields):
    flows = extract_exchanges(
        make_exchange(sport=40000 + index, duration=30, **fields) for index in range(200)
    )
    assert get_last_value(flows, "calls_persistent_900") == 0
    assert get_last_value(flows, "sender_persistent_share_900") == pytest.approx(1, abs=0.05)


def test_sctp_abort_is_a_failure():
    flows = extract_exchanges(
        make_exchange(proto=SCTP, dport=port, bytes=66, reverse_packets=1, reverse_bytes=50)
        for port in range(1, 21)
    )
    assert get_last_value(flows, "sender_failed_ports_900") == pytest.approx(20, rel=0.01)


@pytest.mark.parametrize(
    ("template", "expected"), [("2001:db8::{:x}", 30), ("2001:db8:{:x}::1", 1), ("fe80::{:x}", 1)]
)
def test_new_addresses_of_one_global_prefix_share_their_context(template, expected):
    flows = extract_exchanges(
        make_exchange(template.format(port), "2001:db8:ff::1", mac=1, dport=port, request_packets=1)
        for port in range(1, 31)
    )
    assert flows.rows["is_new_source"].all()
    assert get_last_value(flows, "sender_failed_ports_900") == pytest.approx(expected, rel=0.01)


def test_failures_of_new_sources_are_counted_for_the_target_subnet():
    flows = extract_exchanges(
        make_exchange(f"10.8.{index}.1", f"10.0.0.{10 + index % 50}", proto=UDP) for index in range(200)
    )
    values = [get_last_value(flows, name) for name in ("network_failed_5", "network_failed_peers_5")]
    assert values == pytest.approx([200, 50], rel=0.01)


@pytest.mark.parametrize("connection_count", [10, 2 * MAX_STALE_CONNECTIONS])
def test_later_scores_of_slow_connections_are_evidence_only_if_there_are_many(connection_count):
    flows = extract_exchanges(
        make_exchange(sport=40000 + index, duration=90, **SLOW_REQUEST) for index in range(connection_count)
    )
    assert flows.rows["is_stale"][-1] == (connection_count <= MAX_STALE_CONNECTIONS)
    assert get_last_value(flows, "calls_persistent_900") == pytest.approx(connection_count, rel=0.15)


@pytest.mark.parametrize(("is_reset", "expected"), [(False, 0), (True, 20)])
def test_answered_keepalive_is_not_a_failure(is_reset, expected):
    answer = {"reverse_packets": 1, "reverse_bytes": 60, "reverse_reset": is_reset}
    segments = [make_exchange(dst=f"10.0.1.{10 + index}", start=3, **answer) for index in range(20)]
    flows = extract_exchanges([make_exchange(**LOGIN), *segments])
    assert get_last_value(flows, "sender_failed_peers_900") == pytest.approx(expected, rel=0.01)


def test_increments_add_up_to_the_totals_of_a_connection():
    exchange = make_exchange(request_packets=1, packets=500, bytes=90_000, duration=60)
    exchange["reverse_packets"], exchange["reverse_bytes"] = 400, 500_000
    rows = extract_exchanges([exchange]).rows
    totals = [rows[field].sum() for field in ("new_packets", "new_bytes", "new_reverse_bytes")]
    assert totals == pytest.approx([500, 90_000, 500_000], rel=0.01)
    np.testing.assert_array_equal(rows["previous_score_time"][1:], rows["timestamp"][:-1])

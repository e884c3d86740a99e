import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from detectors.flows.connections import ConnectionTracker
from detectors.flows.records import ATTACK, BENIGN, TCP, UDP
from detectors.rules import Rule
from detectors.settings import Settings
from detectors.simulation.delivery_stats import OFFENDER_BENIGN_TOTAL, find_attacker_keys
from detectors.simulation.parameters import SAMPLE_WINDOW_PACKETS
from detectors.simulation.polling import iter_poll_times
from detectors.simulation.virtual_switch import DATAPATH_ID, SHARED_PORT, VirtualSwitch
from tests.unit.traffic import concatenate_rows, make_exchange


def poll_final_totals(switch, times):
    counters = {}
    for now in times:
        for row in switch.poll_entries(now):
            counters[row["sport"], row["dport"], row["opener"]] = row["packets"], row["bytes"]
    return np.sum(list(counters.values()), axis=0).tolist()


@given(
    st.lists(
        st.tuples(st.integers(1, 500), st.integers(0, 500), st.floats(0, 20), st.booleans()), min_size=1
    ),
    st.sampled_from([0.3, 1, 7]),
)
def test_packets_and_bytes_are_counted_once_at_any_poll_interval(connections, interval):
    exchanges = concatenate_rows(*(
        make_exchange(start=index / 10, sport=2000 + index, duration=seconds, request_packets=has_request,
                      packets=forward_count, bytes=97 * forward_count,
                      reverse_packets=reverse_count, reverse_bytes=333 * reverse_count)
        for index, (forward_count, reverse_count, seconds, has_request) in enumerate(connections)
    ))  # fmt: skip
    switch = VirtualSwitch([exchanges[:1], exchanges[:0], exchanges[1:]], idle_timeout=60)
    totals = poll_final_totals(switch, np.arange(interval, 40, interval))
    assert totals == [
        (exchanges[field_name] + exchanges[f"reverse_{field_name}"]).sum()
        for field_name in ("packets", "bytes")
    ]
    assert switch.next_packet_time == np.inf


def test_poll_excludes_future_packets():
    switch = VirtualSwitch([make_exchange(proto=UDP, packets=101, bytes=10_100, duration=100)], 15)
    assert switch.poll_entries(10.0)[["packets", "bytes", "age"]].tolist() == [(11, 1100, 10.0)]


def test_counters_restart_after_idle_timeout():
    switch = VirtualSwitch(
        [concatenate_rows(make_exchange(start=0), make_exchange(start=5), make_exchange(start=30))], 15
    )
    assert [switch.poll_entries(now)[["packets", "age"]].tolist() for now in (6.0, 31.0)] == [
        [(2, 6)],
        [(1, 1)],
    ]


def test_dropped_syn_is_counted_and_gets_no_response():
    exchanges = make_exchange(
        packets=6, bytes=900, reverse_packets=5, reverse_bytes=900, request_packets=1, label=ATTACK
    )
    switch = VirtualSwitch([exchanges], 15, find_attacker_keys([exchanges]))
    switch.set_rules([Rule("drop", DATAPATH_ID, switch.get_port(1))])
    assert switch.poll_entries(1.0)[["blocked", "opener", "packets"]].tolist() == [(True, True, 1)]
    assert switch.delivery_counts[:4].tolist() == [6, 0, 0, 0]


def test_rate_limit_meters_all_but_exempt_networks():
    stream = {"proto": UDP, "mac": 0, "dst_mac": 0, "packets": 1000, "bytes": 10**5, "duration": 10}
    exchanges = concatenate_rows(
        make_exchange("10.9.0.1", label=ATTACK, **stream), make_exchange("10.8.0.1", **stream)
    )
    switch = VirtualSwitch([exchanges], 15, find_attacker_keys([exchanges]))
    switch.set_rules(
        [Rule("limit", DATAPATH_ID, SHARED_PORT, dst="10.0.0.2", rate=10, exempt_networks=("10.8.0.0/16",))]
    )
    poll_final_totals(switch, np.arange(1.0, 11))
    _, attack_passed, *bystander = switch.delivery_counts[:4].tolist()
    assert 90 <= attack_passed <= 100
    assert bystander == [1000, 1000]


def run_with_rules(exchanges, *rules, seconds=10):
    """Return a switch that has forwarded `exchanges` under `rules`, and the entries of its polls."""
    exchanges = exchanges[exchanges["start"].argsort(kind="stable")]
    exchanges["mac"] = exchanges["dst_mac"] = 0
    switch = VirtualSwitch([exchanges], 15, find_attacker_keys([exchanges]))
    switch.set_rules(rules)
    return switch, [switch.poll_entries(float(now)) for now in range(1, seconds + 2)]


def make_syn_flood(packet_count, seconds):
    flood = np.repeat(make_exchange("10.9.0.1", request_packets=1, dport=80, label=ATTACK), packet_count)
    flood["start"], flood["sport"] = np.linspace(0, seconds, packet_count), np.arange(packet_count)
    return flood


def test_offender_benign_packets_are_those_of_host_under_rule():
    stream = {"proto": UDP, "packets": 10, "bytes": 1000, "label": BENIGN}
    exchanges = concatenate_rows(
        make_exchange("10.0.0.1", dport=53, **stream),
        make_exchange("10.0.0.1", dport=123, **stream),
        make_exchange("10.0.0.7", dport=53, **stream),
    )
    service_rule = Rule("drop", DATAPATH_ID, SHARED_PORT, src="10.0.0.1", protocol=UDP, dst_port=53)
    victim_rule = Rule("limit", DATAPATH_ID, SHARED_PORT, dst="10.0.0.2", rate=1000)
    switch, _ = run_with_rules(exchanges, victim_rule, service_rule)
    assert switch.delivery_counts[OFFENDER_BENIGN_TOTAL:][:2].tolist() == [20, 10]


def test_victim_rule_meters_spoofed_syns_and_passes_real_clients():
    connection = {"packets": 6, "bytes": 900, "reverse_packets": 5, "reverse_bytes": 900, "label": BENIGN}
    clients = [
        make_exchange(
            "10.8.0.1", start=1 + index / 10, sport=index, dport=port, request_packets=1, **connection
        )
        for index in range(50)
        for port in (22, 80)
    ]
    service = {"dst": "10.0.0.2", "protocol": TCP, "dst_port": 80, "new_connections_only": True}
    rule = Rule("limit", DATAPATH_ID, SHARED_PORT, rate=10, **service)
    switch, _ = run_with_rules(concatenate_rows(make_syn_flood(10_000, 10), *clients), rule)
    _, attack_passed, *bystander = switch.delivery_counts[:4].tolist()
    assert 90 <= attack_passed <= 110
    assert bystander == [1100, 1100]


def test_dropped_flood_is_sampled_with_periodic_windows():
    switch, polls = run_with_rules(
        make_syn_flood(25_000, 25), Rule("drop", DATAPATH_ID, SHARED_PORT), seconds=25
    )
    entry_counts = [len(entries) for entries in polls]
    assert [index for index, count in enumerate(entry_counts) if count >= SAMPLE_WINDOW_PACKETS] == [10, 20]
    assert sum(entry_counts) < 2 * SAMPLE_WINDOW_PACKETS + 110
    assert switch.pop_drop_counts() == (25_000, 25_000 - sum(entry_counts))


def test_sample_of_single_flow_is_scaled_to_dropped_packet_count():
    flood = make_syn_flood(5000, 5)
    flood["sport"] = 1
    _, polls = run_with_rules(flood, Rule("drop", DATAPATH_ID, SHARED_PORT))
    assert 4700 <= np.concatenate(polls)["packets"].max() <= 5000


def test_recorded_switch_ports_are_kept_and_matched_by_rules():
    exchanges = concatenate_rows(make_exchange(switch=7, port=5), make_exchange(switch=8, port=5))
    switch = VirtualSwitch([exchanges], 15)
    switch.set_rules([Rule("drop", 8, 5)])
    assert switch.poll_entries(1.0)[["switch", "port", "blocked"]].tolist() == [(7, 5, False), (8, 5, True)]


def test_polls_of_long_exchange_are_skipped_until_another_starts():
    seconds = 30 * 86_400
    exchanges = concatenate_rows(
        make_exchange(proto=UDP, packets=seconds, bytes=100 * seconds, duration=seconds),
        make_exchange("10.0.0.3", start=86_400.5),
    )
    switch, tracker, poll_times = VirtualSwitch([exchanges], 15), ConnectionTracker(Settings()), []
    packet_count = 0
    for now in iter_poll_times(switch, tracker, 1.0):
        tracker.process_poll(now, switch.poll_entries(now))
        poll_times.append(now)
        packet_count += tracker.new_packets
    assert len(poll_times) < 10_000
    assert {*range(1, 500), *range(86_401, 86_900)} <= set(poll_times)
    assert packet_count == seconds + 1

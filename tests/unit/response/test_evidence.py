"""Flows that are no evidence although they score high, and flows that still are."""

import json

import pytest

from detectors.events import Alert, Block, Release, Renewal
from detectors.flows.records import UDP
from tests.unit.response.harness import (
    FLOOD,
    ROUTER,
    SCAN,
    SPOOFED_IPS,
    filter_events,
    make_flow,
    make_policy,
    submit_flows,
    submit_scores,
)

RETRY = {"tcp": 1, "empty": 1, "calls_connections_5": 30, "calls_connections_60": 30}


def submit_at_rate(policy, seconds, rate, score=0.999, features=FLOOD, src="10.0.0.1", **fields):
    """Submit `rate` flows from `src` in each second of the range `seconds`, and return the events."""
    events = []
    for now in seconds:
        rows = [make_flow(now - 1 + index / rate, src, **fields) for index in range(rate)]
        events += submit_flows(policy, now, rows, score, features=features)
    return events


@pytest.mark.parametrize(
    ("served_rate", "failure_rate", "dport", "is_blocked"),
    [(60, 60, 80, False), (60, 120, 80, False), (0, 60, 80, True), (1, 60, 80, True), (60, 60, 22, True)],
)
def test_failures_are_an_outage_only_at_the_rate_and_service_that_was_served(
    served_rate, failure_rate, dport, is_blocked
):
    policy = make_policy()
    if served_rate:
        submit_at_rate(policy, range(1, 9), served_rate, score=0.01, served=True)
    events = submit_at_rate(policy, range(9, 30), failure_rate, dport=dport)
    assert [type(event) for event in events[:2]] == ([Alert, Block] if is_blocked else [])


def test_connections_that_were_evidence_do_not_excuse_later_failures():
    policy = make_policy(block_evidence=1000)
    submit_at_rate(policy, range(1, 4), 60, score=0.9, served=True)
    assert len(policy.baseline.services.list_uses()) == 0


@pytest.mark.parametrize(
    ("request_rate", "failure_rate", "is_blocked"), [(20, 20, False), (0, 20, True), (200, 200, True)]
)
def test_server_may_fail_upstream_in_proportion_to_its_requests(request_rate, failure_rate, is_blocked):
    policy, events, dns = make_policy(), [], {"proto": UDP, "dport": 53}
    for now in range(1, 10):
        if request_rate:
            submit_at_rate(policy, [now], request_rate, 0.01, src="10.0.0.5", dst="10.0.0.1", **dns)
        events += submit_at_rate(policy, [now], failure_rate, **dns)
    assert bool(filter_events(Block, events)) == is_blocked


@pytest.mark.parametrize(
    ("features", "expected_ips"), [(RETRY, []), (FLOOD, ["10.0.0.3"]), (SCAN, ["10.0.0.3"])]
)
def test_blocked_host_may_be_retried_but_not_attacked(features, expected_ips):
    policy = make_policy()
    policy.commands.block_host(1, "10.0.0.1", 60)
    events = submit_scores(policy, 2, ["10.0.0.3"] * 9, dst="10.0.0.1", features=features)
    assert [block.ip for block in filter_events(Block, events)] == expected_ips


@pytest.mark.parametrize("attacker_ip", ["10.0.0.2", "10.0.0.3"])
def test_released_offender_is_protected_at_once(attacker_ip):
    policy = make_policy()
    submit_scores(policy, 1)
    events = submit_scores(policy, 62, [attacker_ip] * 4, dst="10.0.0.1", features=RETRY)
    assert [type(event) for event in events] == [Release, Alert, Block]


def test_victim_whose_responses_are_limited_is_not_blocked():
    policy, dns = make_policy(), {"proto": UDP, "is_request": False}
    rows = [
        make_flow(10, ip, sport=53, dport=40000 + index, is_new_source=True, **dns | ROUTER)
        for index, ip in enumerate(SPOOFED_IPS)
    ]
    assert filter_events(Block, submit_flows(policy, 10, rows))
    assert submit_scores(policy, 11, ["10.0.0.2"] * 9, dst="10.8.0.1", dport=53, features=RETRY, **dns) == []


@pytest.mark.parametrize(("rate", "expected_type"), [(5, Renewal), (1, Release)])
def test_drop_of_a_served_attack_lasts_while_its_connections_keep_coming(rate, expected_type):
    policy = make_policy()
    submit_scores(policy, 1, features=FLOOD, served=True)
    events = submit_at_rate(policy, range(2, 200), rate, score=0.01, blocked=True)
    assert {type(event) for event in events} == {expected_type}


def test_one_flow_with_many_connections_blocks_its_source_by_name():
    events = submit_scores(make_policy(), 1, ["10.9.0.7"], new_connections=50, is_new_source=True, **ROUTER)
    assert [block.ip for block in filter_events(Block, events)] == ["10.9.0.7"]


@pytest.mark.parametrize("is_restarted", [False, True])
def test_scan_from_before_an_unblock_is_not_evidence_again(is_restarted):
    policy, old_scan = make_policy(), [make_flow(1)] * 9
    submit_flows(policy, 2, old_scan)
    policy.commands.unblock_host(3, None)
    if is_restarted:
        snapshot, policy = json.loads(json.dumps(policy.create_snapshot())), make_policy()
        policy.restore_state(4, (), snapshot, 100)
    assert submit_flows(policy, 5, old_scan) == []
    assert filter_events(Block, submit_scores(policy, 6))


@pytest.mark.parametrize(("packet_count", "is_blocked"), [(1, False), (4, True)])
def test_refused_syn_on_a_reused_port_is_part_of_the_outage(packet_count, is_blocked):
    policy, features = make_policy(), FLOOD | {"packets": packet_count}
    submit_at_rate(policy, range(1, 9), 60, score=0.01, served=True)
    events = submit_at_rate(policy, range(9, 20), 5, features=features, served=True)
    assert bool(filter_events(Block, events)) == is_blocked


def test_two_close_probes_do_not_make_slow_probing_a_flood():
    policy, events = make_policy(), []
    for index, now in enumerate([0, 30, 60, 90, 120, 150, 180, 180.1, 180.2]):
        events += submit_scores(policy, now, [f"10.200.0.{index}"], is_new_source=True, **ROUTER)
    assert filter_events(Alert, events) and not filter_events(Block, events)


@pytest.mark.parametrize(("new_packets", "expected_count"), [(300, 5), (10_000, 3)])
def test_fast_connection_is_blocked_in_fewer_scores_but_never_in_one(new_packets, expected_count):
    policy, event_lists = make_policy(), []
    for index in range(expected_count):
        fields = {"is_first_score": not index, "new_connections": not index, "new_packets": new_packets}
        event_lists.append(submit_scores(policy, 1 + index, ["10.0.0.1"], 0.97, **fields))
    assert [bool(filter_events(Block, events)) for events in event_lists].index(True) == expected_count - 1

"""The incident model that reports, the API and the CLI share."""

from dataclasses import replace

import pytest

from detectors.events import AttackKind, BlockRejected, Release, Renewal
from detectors.incidents import describe_rule, group_by_host, group_incidents
from detectors.rules import Rule
from tests.unit.store.samples import MAC, make_alert, make_block

ALERT, BLOCK = make_alert(2), make_block(3)
RELEASE = Release(BLOCK.until, BLOCK, "the attack has stopped")


@pytest.mark.parametrize(
    ("events", "expected_state"),
    [
        ([ALERT], "alert only"),
        ([ALERT, BlockRejected(ALERT.at, 1, ALERT.ip, "it is on the allowlist")], "not blocked"),
        ([ALERT, replace(BLOCK, enforced=False)], "would block"),
        ([ALERT, replace(BLOCK, rule=Rule("limit", 1, 1, dst="10.0.0.2", rate=10))], "limited"),
        ([ALERT, BLOCK, RELEASE], "ended"),
        ([ALERT, BLOCK, RELEASE, make_block(4)], "blocked"),
        ([ALERT, BLOCK, make_block(4), Release(BLOCK.until, make_block(4), "released")], "blocked"),
        ([Renewal(BLOCK.at, BLOCK)], "blocked"),
    ],
)
def test_state_follows_all_rules_of_the_incident(events, expected_state):
    assert [incident.state for incident in group_incidents(events)] == [expected_state]


def test_manual_block_is_a_separate_incident_of_the_same_host():
    manual_block = replace(make_block(5, incident=4), detector="operator")
    incidents = group_incidents(
        [ALERT, BLOCK, manual_block, Release(BLOCK.at, manual_block, "it has expired")]
    )
    summaries = [
        (incident.describe_attack(), incident.state) for incident in group_by_host(incidents)["10.0.0.1"]
    ]
    assert summaries == [("port scan against 10.0.0.2", "blocked"), ("manual block", "ended")]


def test_sweep_names_no_single_victim_and_spoofed_source_is_named_by_mac_or_port():
    (incident,) = group_incidents([replace(ALERT, kind=AttackKind.HOST_SCAN, ip=None)])
    assert (incident.describe_attack(), incident.host) == ("host scan sweeping many hosts on tcp/80", MAC)
    assert group_incidents([replace(ALERT, ip=None, mac=None)])[0].host == "1:1"


@pytest.mark.parametrize(
    ("rule", "expected_text"),
    [
        (Rule("drop", 1, 2), "drop all traffic at port 1:2"),
        (Rule("drop", 1, 2, MAC, dst="10.0.0.2"), "drop all traffic from 10.0.0.1 to 10.0.0.2 at port 1:2"),
        (Rule("drop", 1, 2, MAC, protocol=6, dst_port=445), "drop tcp/445 traffic from 10.0.0.1 at port 1:2"),
        (
            Rule("limit", 1, 2, dst="10.0.0.2", rate=10, protocol=6, dst_port=80, new_connections_only=True),
            "limit new tcp/80 connections to 10.0.0.2 at port 1:2, to 10 packets/s",
        ),
    ],
)
def test_rule_description_states_the_match(rule, expected_text):
    assert describe_rule(replace(BLOCK, rule=rule)) == expected_text


@pytest.mark.parametrize(
    ("dst", "expected_text"), [(None, "sweeping many hosts"), ("10.0.0.2", "against 10.0.0.2")]
)
def test_anomaly_is_a_sweep_unless_its_rule_has_one_target(dst, expected_text):
    block = replace(BLOCK, rule=replace(BLOCK.rule, dst=dst, protocol=6, dst_port=80))
    (incident,) = group_incidents([replace(ALERT, kind=AttackKind.ANOMALY), block])
    assert expected_text in incident.describe_attack()

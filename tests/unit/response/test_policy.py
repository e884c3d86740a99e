"""The response policy in isolation, with synthetic scores."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from detectors.errors import InputError
from detectors.events import Alert, Block, BlockRejected, Release, Renewal
from detectors.flows.records import ARP, TCP, VERIFIED_SOURCE
from detectors.rules import Exemption, Rule
from tests.unit.response.harness import (
    MAC,
    OWN_ARP,
    ROUTER,
    ROUTER_MAC,
    SPOOFED_IPS,
    filter_events,
    make_empty_policy,
    make_policy,
    submit_scores,
)
from tests.unit.traffic import make_record

DAY_SECONDS = 86_400


def make_limit(port, dst, *exempt_networks):
    """Return the victim rule at `port` for a SYN flood of tcp/80 on `dst`."""
    match = {"protocol": TCP, "dst_port": 80, "new_connections_only": True}
    return Rule("limit", 1, port, dst=dst, rate=10, exempt_networks=exempt_networks, **match)


def test_evidence_raises_alert_at_half_threshold_and_block_at_threshold():
    policy = make_policy()
    events = [[type(event) for event in submit_scores(policy, now, ["10.0.0.1"])] for now in (1, 1, 1, 1)]
    assert events == [[], [Alert], [], [Block]]


@given(st.lists(st.floats(0, 0.73), min_size=1, max_size=300))
def test_scores_below_evidence_threshold_produce_no_events(scores):
    assert submit_scores(make_policy(), 1, ["10.0.0.1"] * len(scores), scores) == []


def test_evidence_is_separate_per_detector_and_one_detector_can_block():
    policy = make_policy()
    for detector in ("hybrid", "iforest", "netsight"):
        assert not filter_events(Block, submit_scores(policy, 1, ["10.0.0.1"] * 3, detector=detector))
    assert (
        filter_events(Block, submit_scores(policy, 1, ["10.0.0.1"], detector="netsight"))[0].detector
        == "netsight"
    )


def test_stale_flows_count_only_against_prior_offender():
    policy = make_policy()
    assert submit_scores(policy, 1, ["10.0.0.1"] * 50, is_stale=True) == []
    submit_scores(policy, 2)
    assert filter_events(Block, submit_scores(policy, 100, is_stale=True))


def test_rate_limit_is_rejected_for_slow_flows():
    policy = make_policy()
    events = []
    for number, ip in enumerate(SPOOFED_IPS, 1):
        events += submit_scores(policy, 10 * number, [ip], is_new_source=True, **ROUTER)
    assert [type(event) for event in events] == [Alert, BlockRejected]


def test_slow_probes_from_spoofed_neighbours_drop_unverified_mac():
    policy, events = make_policy(), []
    for number in range(1, 9):
        events += submit_scores(
            policy, 10 * number, [f"10.0.0.{100 + number}"], is_new_source=True, mac=50, port=50
        )
    [block] = filter_events(Block, events)
    assert (block.rule, block.ip) == (Rule("drop", 1, 50, "00:00:00:00:00:32"), None)


def test_benign_flows_do_not_reduce_scan_evidence():
    policy, events = make_policy(), []
    for now in range(0, 300, 60):
        events += submit_scores(policy, now, ["10.0.0.1"], is_new_service=True)
        submit_scores(policy, now, ["10.0.0.1"] * 100, score=0.01, served=True)
    assert len(filter_events(Block, events)) == 1


@pytest.mark.parametrize(
    ("flows", "rule", "ip"),
    [
        pytest.param(
            {},
            Rule("drop", 1, 1, MAC, "10.0.0.1", "10.0.0.2", exemptions=(Exemption(protocol=ARP),)),
            "10.0.0.1",
            id="a host",
        ),
        pytest.param(
            {"sources": SPOOFED_IPS, "mac": 1, "port": 1, "is_new_source": True},
            Rule("drop", 1, 1, MAC, exemptions=OWN_ARP),
            "10.0.0.1",
            id="spoofed addresses",
        ),
        pytest.param(
            {"sources": ["10.0.0.3"] * 4, "mac": 1, "port": 1},
            Rule("drop", 1, 1, MAC, exemptions=OWN_ARP),
            "10.0.0.1",
            id="a neighbour's address",
        ),
        pytest.param(
            {"sources": ["10.0.0.3"] * 4, "port": 1},
            Rule("drop", 1, 1),
            "10.0.0.1",
            id="a neighbour's address and MAC",
        ),
        pytest.param(
            {"sources": SPOOFED_IPS, "port": 1, "mac": 77, "is_new_source": True},
            Rule("drop", 1, 1),
            "10.0.0.1",
            id="spoofed MACs",
        ),
        pytest.param(
            {"sources": ["10.9.0.7"] * 4, **ROUTER},
            Rule("drop", 1, 9, ROUTER_MAC, "10.9.0.7", "10.0.0.2"),
            "10.9.0.7",
            id="behind a gateway",
        ),
        pytest.param(
            {"sources": SPOOFED_IPS, "is_new_source": True, **ROUTER},
            make_limit(9, "10.0.0.2", "10.9.0.1", "10.9.0.2"),
            None,
            id="spoofed through a gateway",
        ),
        pytest.param(
            {"sources": ["10.0.0.3"] * 12, **ROUTER},
            make_limit(9, "10.0.0.2", "10.9.0.1", "10.9.0.2"),
            None,
            id="a local address from outside",
        ),
        pytest.param(
            {"sources": ["10.7.0.2"] * 4, "dst": "10.7.0.2", "mac": 0, "port": 50},
            make_limit(50, "10.7.0.2"),
            None,
            id="the victim's own address",
        ),
        pytest.param(
            {"sources": SPOOFED_IPS, "is_new_source": True, "mac": 50, "port": 50},
            make_limit(50, "10.0.0.2"),
            None,
            id="an unverified MAC",
        ),
    ],
)
def test_policy_selects_narrowest_rule_for_source(flows, rule, ip):
    policy = make_policy()
    events = submit_scores(policy, 10, **flows) + submit_scores(policy, 15, **flows)
    assert [(block.rule, block.ip) for block in filter_events(Block, events)] == [(rule, ip)]


@pytest.mark.parametrize(
    "flows",
    [
        pytest.param({"sources": ["10.0.0.254"] * 9, "proto": ARP, **ROUTER}, id="a router's ARP"),
        pytest.param({"sources": ["10.0.0.1"] * 9, **ROUTER}, id="a router's copy of a local attack"),
        pytest.param({"sources": ["10.0.0.8"] * 9}, id="a trunk"),
        pytest.param(
            {"sources": ["10.0.0.2"] * 9, "dst": "10.0.0.1", "is_request": False}, id="the victim's responses"
        ),
    ],
)
def test_response_router_and_trunk_traffic_is_never_blocked(flows):
    policy = make_policy()
    policy.update_ports(0, frozenset((1, port) for port in range(1, 10)), frozenset({(1, 8)}))
    assert filter_events(Block, submit_scores(policy, 1))
    assert submit_scores(policy, 2, **flows) == []


def test_block_is_renewed_during_attack_and_doubles_on_second_offence():
    policy = make_policy()
    submit_scores(policy, 1)
    renewals = [event for now in range(10, 200, 10) for event in submit_scores(policy, now, blocked=True)]
    assert renewals and all(isinstance(event, Renewal) for event in renewals)
    (release,) = submit_scores(policy, 300, score=0.01, blocked=True)
    assert isinstance(release, Release) and 190 + 45 <= release.at <= 190 + 60
    (second_block,) = filter_events(Block, submit_scores(policy, 400))
    assert (second_block.offence, second_block.until - second_block.at) == (2, 120)


def test_block_of_slow_attack_outlasts_interarrival_time():
    policy = make_policy()
    (block,) = filter_events(
        Block, [event for now in range(0, 300, 60) for event in submit_scores(policy, now, ["10.0.0.1"])]
    )
    assert block.until - block.at > 10 * 60


@pytest.mark.parametrize("allowlist_entry", ["10.0.0.1", "10.0.0.0/30", MAC, "1:1", "0000000000000001:1"])
def test_allowlist_rejects_new_blocks_and_releases_active_blocks(allowlist_entry):
    assert [type(event) for event in submit_scores(make_policy(allow=[allowlist_entry]), 1)] == [
        Alert,
        BlockRejected,
    ]
    policy = make_policy()
    submit_scores(policy, 1)
    assert [type(event) for event in policy.commands.set_allowlist(2, [allowlist_entry])] == [Release]


def test_spoofing_allowlisted_address_does_not_prevent_block():
    events = submit_scores(make_policy(allow=["10.0.0.3"]), 1, ["10.0.0.3"] * 4, mac=1, port=1)
    assert [block.ip for block in filter_events(Block, events)] == ["10.0.0.1"]


@pytest.mark.parametrize(("options", "block_count"), [({"max_rules": 3}, 3), ({"max_blocked_share": 0.4}, 4)])
def test_max_rules_and_max_blocked_share_limit_blocks(options, block_count):
    policy = make_policy(**options)
    events = [event for number in range(3, 9) for event in submit_scores(policy, 1, [f"10.0.0.{number}"] * 4)]
    assert (len(filter_events(Block, events)), len(filter_events(BlockRejected, events))) == (
        block_count,
        6 - block_count,
    )
    assert next(iter(options)) in filter_events(BlockRejected, events)[0].reason


def test_alert_mode_reports_one_unenforced_block():
    policy = make_policy(mode="alert")
    events = [event for now in range(100) for event in submit_scores(policy, now)]
    assert [block.enforced for block in filter_events(Block, events)] == [False]


@pytest.mark.parametrize(
    ("now", "is_port_down", "should_follow"), [(2, False, False), (2, True, True), (30, False, False)]
)
def test_block_follows_host_only_if_old_port_is_down(now, is_port_down, should_follow):
    policy = make_policy()
    submit_scores(policy, 1)
    policy.update_ports(now, frozenset((1, port) for port in range(1 + is_port_down, 21)), frozenset())
    policy.update_host_locations(now, make_record(VERIFIED_SOURCE, port=20))
    assert [block.rule.port for block in policy.blocks.values()] == [20 if should_follow else 1]


def test_false_positive_feedback_suppresses_alert_until_confirmed():
    policy = make_policy()
    (alert,) = filter_events(Alert, submit_scores(policy, 1))
    assert [type(event) for event in policy.commands.suppress_alert(2, alert)] == [Release]
    assert submit_scores(policy, 3) == []
    assert filter_events(Alert, submit_scores(policy, 4, dst="10.0.0.5"))
    policy.commands.unblock_host(5, None)
    policy.commands.remove_suppression(alert)
    assert filter_events(Block, submit_scores(policy, 7))


def test_manual_block_and_unblock_resolve_addresses_and_macs():
    policy = make_policy()
    assert policy.commands.block_host(1, "10.0.0.1", 30)[0].rule == Rule("drop", 1, 1, MAC)
    assert policy.commands.block_host(1, "10.9.0.1", 30)[0].rule.src == "10.9.0.1"
    assert policy.commands.unblock_host(2, MAC)[0].block.ip == "10.0.0.1"
    assert [block.ip for block in policy.blocks.values()] == ["10.9.0.1"]


@pytest.mark.parametrize(
    ("selector", "expected_message"),
    [
        ("10.0.0.77", "port is unknown"),
        ("00:00:00:00:00:63", "is a gateway"),
        ("10.0.0.0/8", "is a network"),
        ("h1", "not an address"),
    ],
)
def test_manual_block_rejects_invalid_selector(selector, expected_message):
    with pytest.raises(InputError, match=expected_message):
        make_policy().commands.block_host(1, selector, 30)


@pytest.mark.parametrize(("now", "host_count"), [(DAY_SECONDS, 10), (DAY_SECONDS + 1, 0)])
def test_verified_hosts_expire_after_one_day_without_further_traffic(now, host_count):
    policy = make_policy()
    policy.expire_state(now)
    assert len(list(policy.baseline.hosts)) == host_count


def test_verification_restarts_ttl_of_that_host_only():
    policy = make_policy()
    policy.update_host_locations(1000, make_record(VERIFIED_SOURCE, "10.9.0.1", **ROUTER))
    policy.expire_state(DAY_SECONDS + 1)
    assert [host.ip for host in list(policy.baseline.hosts)] == ["10.9.0.1"]
    policy.expire_state(DAY_SECONDS + 1001)
    assert list(policy.baseline.hosts) == []


def test_expired_clients_are_not_exempt_from_rate_limit():
    events = submit_scores(make_policy(), DAY_SECONDS + 1, SPOOFED_IPS, is_new_source=True, **ROUTER)
    assert [block.rule for block in filter_events(Block, events)] == [make_limit(9, "10.0.0.2")]


def test_manual_block_rejects_expired_host():
    with pytest.raises(InputError, match="port is unknown"):
        make_policy().commands.block_host(DAY_SECONDS + 1, "10.0.0.1", 30)


def test_snapshot_keeps_stored_keys_and_restores_unexpired_state():
    policy = make_policy()
    (alert,) = filter_events(Alert, submit_scores(policy, 1))
    policy.commands.suppress_alert(2, alert)
    submit_scores(policy, 3, ["10.0.0.3"] * 4)
    snapshot = json.loads(json.dumps(policy.create_snapshot()))
    assert snapshot["hosts"][0] == {
        "switch": 1,
        "port": 1,
        "mac": MAC,
        "ip": "10.0.0.1",
        "since": 0,
        "seen": 0,
        "by": 1,
        "on_link": False,
    }
    assert snapshot["pardons"][0]["kind"] == "unusual traffic"

    restored = make_empty_policy()
    restored.restore_state(4, (), snapshot, 100)
    assert list(restored.baseline.hosts) == list(policy.baseline.hosts)
    assert submit_scores(restored, 5) == []
    (block,) = filter_events(Block, submit_scores(restored, 5, ["10.0.0.3"] * 4))
    assert (block.incident, block.offence) == (100, 2)

    expired = make_empty_policy()
    expired.restore_state(DAY_SECONDS + 1, (), snapshot, 100)
    assert list(expired.baseline.hosts) == []

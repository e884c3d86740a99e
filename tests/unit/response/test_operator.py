"""The allowlist by service, suppressions, the mode, manual blocks and deleted ports."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from detectors.errors import InputError
from detectors.events import Alert, Block, BlockRejected, Release
from detectors.flows.records import ARP, TCP, UDP
from detectors.rules import match_rule
from detectors.selector import parse_allow_entries
from detectors.settings import Settings
from tests.unit.response.harness import (
    FLOOD,
    MAC,
    OWN_ARP,
    ROUTER,
    SCAN,
    SERVICE_SWEEP,
    SPOOFED_IPS,
    SWEEP,
    filter_events,
    make_flow,
    make_policy,
    submit_scores,
    verify_host,
)

SNMP = {"proto": UDP, "dport": 161}


@pytest.mark.parametrize(
    ("text", "expected_entries"),
    [
        ("10.0.0.1 10.0.0.2,1:4", ("10.0.0.1", "10.0.0.2", "1:4")),
        ("10.0.0.5 UDP/161, tcp/22, 10.0.0.6", ("10.0.0.5 udp/161", "10.0.0.5 tcp/22", "10.0.0.6")),
        (["fd00::5->fd00:2::/64", "icmpv6"], ("fd00::5 -> fd00:2::/64 icmpv6",)),
    ],
)
def test_allowlist_is_normalised_to_one_string_per_entry(text, expected_entries):
    assert Settings(allow=text).allow == expected_entries == Settings(allow=expected_entries).allow


@given(st.lists(st.sampled_from(["10.0.0.1", "1:4", "->", ",", "tcp/22", "udp", "tcp/70000", "ip/", "h1"])))
def test_any_allowlist_is_rejected_or_survives_a_round_trip(tokens):
    try:
        entries = parse_allow_entries(tokens)
    except InputError:
        return
    assert parse_allow_entries(map(str, entries)) == entries
    assert not {"tcp/70000", "ip/", "h1"} & set(tokens)


@pytest.mark.parametrize("entry", ["10.0.0.1 udp/161", f"{MAC} udp/161", "1:1 -> 10.0.0.0/24 udp/161"])
def test_monitor_polls_pass_although_its_scan_is_blocked(entry):
    policy = make_policy(allow=entry)
    assert submit_scores(policy, 1, ["10.0.0.1"] * 20, features=SERVICE_SWEEP, **SNMP) == []
    (block,) = filter_events(Block, submit_scores(policy, 2, features=SWEEP))
    is_dropped = [match_rule(block.rule, make_flow(3, **fields))[0] for fields in (SNMP, {"proto": ARP}, {})]
    assert is_dropped == [False, False, True]


def test_spoofing_an_address_does_not_borrow_its_allowed_service():
    events = submit_scores(make_policy(allow="10.0.0.3 udp/161"), 1, ["10.0.0.3"] * 4, mac=1, port=1, **SNMP)
    assert [(block.ip, block.rule.exemptions) for block in filter_events(Block, events)] == [
        ("10.0.0.1", OWN_ARP)
    ]


def test_allowlist_change_adds_and_removes_exemptions_of_active_rules():
    policy = make_policy()
    submit_scores(policy, 10)
    submit_scores(policy, 10, SPOOFED_IPS, is_new_source=True, **ROUTER)
    original_rules = [block.rule for block in policy.blocks.values()]
    policy.commands.set_allowlist(11, ["10.0.0.1 tcp/22", "10.8.0.0/16"])
    drop, limit = (block.rule for block in policy.blocks.values())
    assert (TCP, 22) in [(exemption.protocol, exemption.dst_port) for exemption in drop.exemptions]
    assert limit.exempt_networks[0] == "10.8.0.0/16"
    policy.commands.set_allowlist(12, [])
    assert [block.rule for block in policy.blocks.values()] == original_rules


@pytest.mark.parametrize(
    ("alert_features", "traffic", "is_suppressed"),
    [
        (FLOOD, {"features": FLOOD}, True),
        (FLOOD, {"features": FLOOD, "dport": 22}, False),
        (FLOOD, {"features": FLOOD, "dst": "10.0.0.3"}, False),
        (FLOOD, {"features": FLOOD, "sources": ["10.0.0.3"] * 4}, False),
        (SCAN, {"features": SCAN, "dport": 22}, True),
        (SCAN, {"features": SCAN, "dst": "10.0.0.3"}, False),
        (SCAN, {"features": FLOOD}, False),
        (SERVICE_SWEEP, {"features": SERVICE_SWEEP, "dst": "10.0.0.3"}, True),
        (SERVICE_SWEEP, {"features": SERVICE_SWEEP, "dport": 22}, False),
    ],
)
def test_suppression_covers_only_the_traffic_of_its_alert(alert_features, traffic, is_suppressed):
    policy = make_policy()
    alert, _ = submit_scores(policy, 1, features=alert_features)
    policy.commands.suppress_alert(2, alert)
    assert (submit_scores(policy, 3, **traffic) == []) == is_suppressed


def test_suppressed_traffic_is_not_learned_and_is_blocked_once_withdrawn():
    policy = make_policy()
    alert, _ = submit_scores(policy, 1, features=FLOOD)
    policy.commands.suppress_alert(2, alert)
    assert [item["reach"] for item in policy.commands.list_suppressions()] == [
        "traffic from 10.0.0.1 to 10.0.0.2 on tcp/80"
    ]
    assert submit_scores(policy, 5000, features=FLOOD) == []
    assert policy.is_suspected(5000, make_flow(5000))[0]
    policy.commands.withdraw_suppression(alert.id)
    assert [type(event) for event in submit_scores(policy, 5001, features=FLOOD)] == [Alert, Block]
    with pytest.raises(InputError, match="has no suppression"):
        policy.commands.withdraw_suppression(alert.id)


def test_mode_change_replaces_automatic_blocks_only():
    policy = make_policy()
    policy.commands.block_host(1, "10.0.0.3", 60)
    submit_scores(policy, 1)
    assert [type(event) for event in policy.commands.set_mode(2, "alert")] == [Release, Block]
    submit_scores(policy, 3, ["10.0.0.4"] * 4)
    assert [block.enforced for block in policy.blocks.values()] == [True, False, False]
    policy.commands.set_mode(4, "block")
    assert all(block.enforced for block in policy.blocks.values())


def test_manual_block_ends_on_time_although_the_host_attacks():
    policy = make_policy()
    policy.commands.block_host(0, "10.0.0.1", 30)
    events = [event for now in range(1, 40) for event in submit_scores(policy, now, blocked=True)]
    assert [(type(event), event.at) for event in events] == [(Release, 30)]


def test_released_block_can_be_restored_once_and_before_its_end():
    policy = make_policy()
    _, block = submit_scores(policy, 1)
    policy.commands.unblock_host(2, block.id)
    (restored,) = policy.commands.restore_block(3, block)
    assert (restored.rule, restored.incident, restored.until) == (block.rule, block.incident, block.until)
    for now, expected_message in ((4, "the same rule is active"), (100, "would have ended")):
        with pytest.raises(InputError, match=expected_message):
            policy.commands.restore_block(now, block)


@pytest.mark.parametrize(("is_deleted", "expected_count"), [(False, 1), (True, 0)])
def test_port_block_ends_when_its_port_is_deleted_but_not_when_it_is_down(is_deleted, expected_count):
    policy, other_ports = make_policy(), frozenset((1, port) for port in range(2, 10))
    policy.commands.block_host(1, "1:1", 3600)
    policy.update_ports(2, other_ports, frozenset(), other_ports if is_deleted else other_ports | {(1, 1)})
    assert len(policy.blocks) == len(policy.baseline.hosts.list_port_hosts((1, 1))) == expected_count


def test_allowlisted_host_is_spared_under_its_other_addresses():
    events = submit_scores(make_policy(allow="10.0.0.1"), 1, ["fd00::1"] * 4, dst="fd00::2")
    verified_policy = make_policy(allow="10.0.0.1")
    verify_host(verified_policy, 0, "fd00::1")
    events += submit_scores(verified_policy, 1, ["fd00::1"] * 4, dst="fd00::2")
    assert [type(event) for event in events] == [Alert, BlockRejected] * 2

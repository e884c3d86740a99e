"""Which rule an attack gets, and when it escalates."""

import pytest

from detectors.events import Alert, AttackKind, Block, Release, Renewal
from detectors.flows.records import ARP, ENTRY, TCP, UDP, VERIFIED_BY_ARP
from detectors.rules import Exemption, Rule, match_rule
from tests.unit.response.harness import (
    FLOOD,
    MAC,
    OWN_ARP,
    ROUTER,
    ROUTER_MAC,
    SCAN,
    SERVICE_SWEEP,
    SPOOFED_IPS,
    SWEEP,
    filter_events,
    make_empty_policy,
    make_flow,
    make_policy,
    submit_flows,
    submit_scores,
    verify_host,
)
from tests.unit.traffic import concatenate_rows, make_record

TARGET_RULE = Rule("drop", 1, 1, MAC, "10.0.0.1", "10.0.0.2", exemptions=(Exemption(protocol=ARP),))
HOST_RULE = Rule("drop", 1, 1, MAC)
FLOODING_HOST_RULE = Rule("drop", 1, 1, MAC, exemptions=OWN_ARP)


def list_rules(policy):
    """Return the active rules of `policy`."""
    return [block.rule for block in policy.blocks.values()]


def serve_client(policy, server_ip, **fields):
    """Show `policy` that `server_ip` has served host 8."""
    submit_scores(policy, 0, ["10.0.0.8"], score=0.01, dst=server_ip, served=True, **fields)


@pytest.mark.parametrize(
    ("features", "expected_rule"),
    [
        (FLOOD, TARGET_RULE),
        (SCAN, TARGET_RULE),
        (SCAN | {"sender_failed_services_60": 20, "peers_failed_services_60": 7}, HOST_RULE),
        (SERVICE_SWEEP, Rule("drop", 1, 1, MAC, "10.0.0.1", protocol=TCP, dst_port=80)),
        (SWEEP, HOST_RULE),
    ],
)
def test_rule_is_as_wide_as_the_attack(features, expected_rule):
    policy = make_policy()
    submit_scores(policy, 1, features=features)
    assert list_rules(policy) == [expected_rule]


@pytest.mark.parametrize(
    ("newest_age", "expected_rule"),
    [(0.0, FLOODING_HOST_RULE), (0.15, FLOODING_HOST_RULE), (0.3, TARGET_RULE)],
)
def test_fast_flood_drops_the_host_only_while_it_lasts(newest_age, expected_rule):
    policy = make_policy()
    entries = [make_record(ENTRY, opener=True, age=newest_age + index / 1000) for index in range(200)]
    submit_scores(policy, 1, features=FLOOD, entries=concatenate_rows(*entries))
    assert list_rules(policy) == [expected_rule]


def test_second_target_escalates_to_the_host_in_a_new_incident():
    policy = make_policy()
    first_alert, _ = submit_scores(policy, 1, features=FLOOD)
    assert submit_scores(policy, 2, ["10.0.0.1"] * 3, features=FLOOD) == []  # in flight when the rule came
    assert submit_scores(policy, 3, ["10.0.0.1"], dst="10.0.0.3", features=FLOOD) == []
    alert, block, release = submit_scores(policy, 4, dst="10.0.0.3", features=FLOOD)
    assert (alert.target, block.rule, release.block.rule) == ("10.0.0.3", FLOODING_HOST_RULE, TARGET_RULE)
    assert alert.incident == block.incident != first_alert.incident and block.offence == 1


def test_target_rule_passes_arp_until_that_is_an_attack_too():
    policy = make_policy()
    submit_scores(policy, 1, features=FLOOD)
    assert list_rules(policy) == [TARGET_RULE]
    submit_scores(policy, 2, proto=ARP, features={"arp": 1, "rate": 500})
    assert list_rules(policy) == [HOST_RULE]


def test_server_keeps_narrow_rules_up_to_a_limit():
    policy = make_policy()
    serve_client(policy, "10.0.0.1")
    for number in range(1, 9):
        submit_scores(policy, number, dst=f"10.5.0.{number}", features=SCAN)
    assert [rule.scope for rule in list_rules(policy)] == ["target"] * 8
    submit_scores(policy, 9, features=SCAN)
    assert list_rules(policy) == [HOST_RULE]


def test_remote_server_of_the_site_is_dropped_for_one_target_and_protocol():
    policy = make_policy()
    serve_client(policy, "10.9.0.1", proto=UDP, dport=53)
    submit_scores(policy, 1, ["10.9.0.1"] * 4, features=SCAN, **ROUTER)
    assert list_rules(policy) == [Rule("drop", 1, 9, ROUTER_MAC, "10.9.0.1", "10.0.0.2", protocol=TCP)]


def test_flood_then_unblock_then_scan_are_two_incidents():
    policy = make_policy()
    events = submit_scores(policy, 1, features=FLOOD) + policy.commands.unblock_host(2, "10.0.0.1")
    alerts = filter_events(Alert, events + submit_scores(policy, 3, dst="10.0.0.3", features=SCAN))
    assert [(alert.kind, alert.target) for alert in alerts] == [
        (AttackKind.SYN_FLOOD, "10.0.0.2"),
        (AttackKind.PORT_SCAN, "10.0.0.3"),
    ]
    assert alerts[0].incident != alerts[1].incident


@pytest.mark.parametrize("features", [SCAN, SWEEP])
@pytest.mark.parametrize("is_pinged", [False, True])
@pytest.mark.parametrize("is_copy_first", [False, True])
def test_first_scan_across_an_unknown_router_blocks_only_the_scanner(features, is_pinged, is_copy_first):
    policy, far_side = make_empty_policy(), {"switch": 2, "port": 1, "mac": 254}
    verify_host(policy, 0, "10.1.0.1", VERIFIED_BY_ARP)
    for method in range(1 + is_pinged):
        verify_host(policy, 0, "10.2.0.254", method, **far_side)
    polls = [{}, far_side][:: -1 if is_copy_first else 1]
    for now in range(1, 20):
        for location in polls:
            submit_scores(policy, now, ["10.1.0.1"] * 4, dst="10.2.0.2", features=features, **location)
        submit_scores(policy, now, ["10.2.0.254"] * 4, dst="10.2.0.2", proto=ARP, features=SWEEP, **far_side)
    assert [(block.ip, block.rule.switch) for block in policy.blocks.values()] == [("10.1.0.1", 1)]


@pytest.mark.parametrize(("reply_mac", "expected_scope"), [(1, "victim"), (99, "host"), (0, "host")])
def test_mac_that_receives_the_responses_to_remote_sources_is_not_dropped(reply_mac, expected_scope):
    policy = make_policy()
    submit_scores(policy, 1, SPOOFED_IPS, mac=1, port=1, is_new_source=True, reply_mac=reply_mac)
    assert [rule.scope for rule in list_rules(policy)] == [expected_scope]


def test_router_with_one_verified_public_address_is_not_taken_for_its_owner():
    policy = make_empty_policy()
    verify_host(policy, 0, "9.9.9.9", **ROUTER)
    (block,) = filter_events(Block, submit_scores(policy, 1, ["8.8.4.4"] * 4, features=SWEEP, **ROUTER))
    assert (block.ip, block.rule) == ("8.8.4.4", Rule("drop", 1, 9, ROUTER_MAC, "8.8.4.4"))


def test_renumbered_host_is_named_by_its_current_address():
    policy = make_policy()
    verify_host(policy, 50, "10.0.0.77", mac=1, port=1)
    (block,) = filter_events(Block, submit_scores(policy, 60, SPOOFED_IPS, mac=1, port=1, is_new_source=True))
    own_arp = (Exemption("10.0.0.77", protocol=ARP),)
    assert (block.ip, block.rule) == ("10.0.0.77", Rule("drop", 1, 1, MAC, exemptions=own_arp))


def test_flooding_host_keeps_its_own_arp_until_that_is_an_attack_too():
    policy = make_policy()
    submit_scores(policy, 1, SPOOFED_IPS, mac=1, port=1, is_new_source=True, features=FLOOD)
    requests = [make_flow(2, ip, mac=1, proto=ARP) for ip in ("10.0.0.1", "10.0.0.3")]
    assert [match_rule(*list_rules(policy), row)[0] for row in requests] == [False, True]
    submit_scores(policy, 30, proto=ARP, dport=0, features={"arp": 1, "rate": 900})
    assert any(match_rule(rule, requests[0])[0] for rule in list_rules(policy))


def test_unknown_mac_is_not_named_by_a_neighbours_address():
    events = submit_scores(make_empty_policy(), 1, ["10.0.0.3"] * 4, mac=1, port=1, reply_mac=3)
    assert [(block.ip, block.rule) for block in filter_events(Block, events)] == [(None, HOST_RULE)]


def test_router_that_has_only_served_as_a_resolver_is_not_blamed_for_a_remote_scanner():
    policy = make_empty_policy()
    verify_host(policy, 0, "10.0.0.254", **ROUTER)
    serve_client(policy, "10.0.0.254", proto=UDP, dport=53)
    events = submit_scores(policy, 1, ["8.8.4.4"] * 4, features=SCAN, **ROUTER)
    assert [block.ip for block in filter_events(Block, events)] == ["8.8.4.4"]


def test_neighbour_inherits_no_block_from_a_host_that_took_its_mac():
    policy = make_empty_policy()
    verify_host(policy, 0, "10.0.0.3", port=1)
    submit_scores(policy, 1, ["10.0.0.3"] * 4, port=1)
    assert verify_host(policy, 40, "10.0.0.3") == []
    assert [rule.port for rule in list_rules(policy)] == [1]


def test_addresses_of_one_remote_ipv6_prefix_are_one_offender():
    policy, sources = make_policy(), [f"2001:db8:5::{number}" for number in range(1, 5)]
    submit_scores(policy, 1, sources, dst="2001:db8:1::a", is_new_source=True, **ROUTER)
    assert list_rules(policy) == [Rule("drop", 1, 9, ROUTER_MAC, "2001:db8:5::/64", "2001:db8:1::a")]


def submit_spoofed_flood(policy, now, make_fields, **fields):
    """Submit 200 flows from spoofed sources through the router, with `make_fields(index)` and `fields`."""
    rows = [
        make_flow(now, f"10.200.0.{index}", is_new_source=True, **ROUTER | fields | make_fields(index))
        for index in range(200)
    ]
    return submit_flows(policy, now, rows)


@pytest.mark.parametrize(
    ("make_fields", "expected_match"),
    [
        (lambda index: {}, ("10.0.0.2", "tcp/80", None, True)),
        (lambda index: {"dport": index + 1}, ("10.0.0.2", "tcp", None, True)),
        (lambda index: {"is_request": False}, ("10.0.0.2", "tcp/80", None, False)),
        (lambda index: {"dst": f"10.0.0.{index + 1}"}, ("10.0.0.0/24", "tcp/80", None, True)),
        (
            lambda index: {"proto": UDP, "sport": 123, "dport": 40000 + index, "is_request": False},
            ("10.0.0.2", "udp", 123, False),
        ),
    ],
    ids=["SYN flood", "random ports", "ACK flood", "carpet flood", "reflection"],
)
def test_spoofed_flood_gets_one_limit_on_the_attacked_service(make_fields, expected_match):
    policy = make_policy()
    events = [event for now in (10, 11, 12) for event in submit_spoofed_flood(policy, now, make_fields)]
    (rule,) = (block.rule for block in filter_events(Block, events))
    assert (rule.dst, rule.service, rule.src_port, rule.new_connections_only) == expected_match


def test_reflector_that_a_limit_exempts_gets_no_rule():
    policy, response = make_policy(), {"proto": UDP, "sport": 53, "is_request": False}
    submit_spoofed_flood(policy, 10, lambda index: {"dport": 40000 + index}, **response)
    assert [type(event) for event in submit_scores(policy, 40, ["10.9.0.1"] * 9, **response | ROUTER)] == [
        Renewal
    ]


def test_scanner_of_another_service_is_dropped_during_a_limited_flood():
    policy = make_policy()
    submit_spoofed_flood(policy, 10, lambda index: {})
    events = submit_scores(policy, 11, ["10.9.0.7"] * 4, dport=22, features=SCAN, **ROUTER)
    assert [block.ip for block in filter_events(Block, events)] == ["10.9.0.7"]


def test_limits_on_many_targets_of_a_subnet_merge_into_one():
    policy, events = make_policy(), []
    for number in range(1, 30):
        events += submit_spoofed_flood(policy, 10, lambda index: {}, dst=f"10.4.0.{number}")
    assert [rule.dst for rule in list_rules(policy)] == ["10.4.0.0/24"]
    assert (len(filter_events(Block, events)), len(filter_events(Release, events))) == (5, 4)


@pytest.mark.parametrize(("server_count", "expected_rules"), [(1, [("drop", None)]), (40, [("limit", 123)])])
def test_reflection_off_few_servers_draws_one_rule(server_count, expected_rules):
    ntp = {"proto": UDP, "sport": 123, "is_request": False} | ROUTER
    rows = [
        make_flow(10, f"45.0.{index % server_count}.1", dport=2000 + index, **ntp) for index in range(400)
    ]
    blocks = filter_events(Block, submit_flows(make_policy(), 10, rows))
    assert [(block.rule.action, block.rule.src_port) for block in blocks] == expected_rules

"""ARP spoofing, broadcast floods and spoofed reflection queries."""

import pytest

from detectors.events import AttackKind, Block
from detectors.flows.addresses import BROADCAST_MAC
from detectors.flows.records import ARP, UDP
from detectors.rules import Rule
from tests.unit.response.harness import (
    MAC,
    ROUTER,
    filter_events,
    make_empty_policy,
    make_policy,
    submit_scores,
)
from tests.unit.traffic import concatenate_rows, make_entry

ARP_RULE = Rule("drop", 1, 1, MAC, protocol=ARP)


def make_arp(now, src, dst, **fields):
    """Return the entry at `now` of one ARP packet every 2 s since time 0. The first is not counted."""
    return make_entry(src, dst, proto=ARP, sport=0, dport=0, **{"packets": now // 2, "age": now} | fields)


def make_claim(now, src="10.0.0.3", dst="10.0.0.2", **fields):
    """Return the entry at `now` of host 1's ARP packets that claim `src`."""
    return make_arp(now, src, dst, mac=1, port=1, **fields)


def make_announcement(now, **fields):
    """Return the entry at `now` of host 1's gratuitous ARP for the address of host 3."""
    return make_claim(now, dst="10.0.0.3", dst_mac=BROADCAST_MAC, opener=True, **fields)


def poll_blocks(policy, make_entries):
    """Poll `make_entries(now)` each second for 20 s, and return the blocks."""
    polls = (policy.process_entries(now, concatenate_rows(*make_entries(now))) for now in range(20))
    return filter_events(Block, [event for events in polls for event in events])


def test_unsolicited_claims_get_the_senders_arp_dropped():
    (block,) = poll_blocks(make_policy(), lambda now: [make_claim(now)])
    assert (block.rule, block.ip, block.at) == (ARP_RULE, "10.0.0.1", 2)


def test_mutual_claims_of_known_addresses_are_blocked_in_their_first_round():
    (block,) = poll_blocks(
        make_policy(), lambda now: [make_claim(now), make_claim(now, "10.0.0.2", "10.0.0.3")]
    )
    assert (block.ip, block.at) == ("10.0.0.1", 0)


def test_mutual_claims_are_spoofing_without_known_owners():
    policy = make_empty_policy()
    (block,) = poll_blocks(policy, lambda now: [make_claim(now), make_claim(now, "10.0.0.2", "10.0.0.3")])
    assert (block.rule, block.ip) == (ARP_RULE, None)


def test_announcing_an_address_that_its_owner_keeps_using_is_spoofing():
    blocks = poll_blocks(make_policy(), lambda now: [make_announcement(now), make_entry("10.0.0.3", age=0.2)])
    assert [block.rule for block in blocks] == [ARP_RULE]


def make_race(now, *traffic):
    """Return `traffic`, and the entries at `now` of hosts 1 and 3 answering host 2's requests for host 3."""
    request, reply = make_arp(now, "10.0.0.2", "10.0.0.3", opener=True), make_arp(now, "10.0.0.3", "10.0.0.2")
    return [request, reply, make_claim(now), *traffic]


DIVERTED = make_entry("10.0.0.2", "10.0.0.3", dst_mac=1)
RESPONSE = make_entry("10.0.0.3", "10.0.0.2", sport=80, dport=40000)
RELAYED = make_entry("10.0.0.2", "10.0.0.3", mac=1, port=1)


@pytest.mark.parametrize(
    "make_entries",
    [
        lambda now: make_race(now, DIVERTED),
        lambda now: make_race(now, DIVERTED, RELAYED, RESPONSE),
        lambda now: [make_claim(now, dst="0.0.0.0", dst_mac=BROADCAST_MAC)],
    ],
    ids=["race and discard", "race and relay", "broadcast replies"],
)
def test_claims_without_an_unsolicited_unicast_reply_can_be_spoofing(make_entries):
    assert [block.rule for block in poll_blocks(make_policy(), make_entries)] == [ARP_RULE]


@pytest.mark.parametrize(
    "make_entries",
    [
        lambda now: [make_announcement(now), make_entry("10.0.0.3", age=now + 0.2)],
        lambda now: [
            make_announcement(min(now, 10), age=now),
            make_entry("10.0.0.3", age=0.1 if now >= 10 else 99),
        ],
        lambda now: [make_claim(now), make_arp(now, "10.0.0.2", "10.0.0.3", opener=True)],
        lambda now: [make_arp(now, "10.0.0.3", "10.0.0.2", mac=50, port=50)],
        lambda now: [make_claim(now, "10.0.0.1")],
        lambda now: make_race(now, DIVERTED, RESPONSE),
    ],
    ids=["failover", "failback", "proxy ARP", "DHCP reuse", "its own address", "two interfaces"],
)
def test_legitimate_claims_are_not_spoofing(make_entries):
    assert poll_blocks(make_policy(), make_entries) == []


@pytest.mark.parametrize(
    ("fields", "expected_rules"),
    [
        ({}, [("drop", MAC, "udp/67")]),
        ({"mac": 77}, [("limit", None, "udp/67")]),
        ({"new_packets": 10}, []),
        ({"dport": 6454}, []),
    ],
)
def test_dhcp_flood_gets_a_rule_on_its_broadcasts(fields, expected_rules):
    policy = make_policy()
    discover = {"mac": 1, "port": 1, "dst": "255.255.255.255", "proto": UDP, "dport": 67, "new_packets": 200}
    for now in range(1, 20):
        submit_scores(policy, now, ["0.0.0.0"], score=0.01, **discover | fields)
    rules = [block.rule for block in policy.blocks.values()]
    assert [(rule.action, rule.mac, rule.service) for rule in rules] == expected_rules


@pytest.mark.parametrize(("src", "sender", "rule_count"), [("8.8.4.4", ROUTER, 1), ("10.0.0.1", {}, 0)])
def test_directed_broadcasts_are_a_flood_sooner_through_a_router(src, sender, rule_count):
    policy, fields = make_policy(), {"dst": "10.0.0.255", "dst_mac": BROADCAST_MAC, "proto": UDP}
    submit_scores(policy, 1, [src] * 20, score=0.01, new_packets=50, **fields | sender)
    assert [block.rule.action for block in policy.blocks.values()] == ["limit"] * rule_count


@pytest.mark.parametrize(
    ("sender", "expected_ips"), [({"mac": 1, "port": 1}, ["10.0.0.1"]), ({}, []), (ROUTER, [])]
)
def test_sender_of_spoofed_queries_is_blocked_and_the_reflector_is_not(sender, expected_ips):
    policy, query = make_policy(), {"proto": UDP, "dport": 53, "served": True, "reply_mac": 3}
    events = submit_scores(policy, 1, ["10.0.0.3"] * 600, score=0.01, **query | sender)
    assert [block.ip for block in filter_events(Block, events)] == expected_ips
    if expected_ips:
        assert events[0].kind is AttackKind.REFLECTION_FLOOD
        assert submit_scores(policy, 2, ["10.0.0.2"] * 9, dst="10.0.0.3", proto=UDP, is_request=False) == []

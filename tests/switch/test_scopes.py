"""Each rule scope in a real switch, against the shared matcher."""

import itertools
import re
import time

import numpy as np
import pytest

from detectors.events import Release
from detectors.flows.records import ARP, EXCHANGE, ICMP, TCP, UDP
from detectors.rules import Exemption, match_rule
from detectors.simulation.parameters import SAMPLE_WINDOW_PACKETS
from ryu_app.messages import Poll
from tests.switch.testbed import build_exchange
from topologies.processes import wait_until

MAC = "02:00:00:00:00:01"
RULE_FIELDS = [
    {"mac": MAC, "protocol": TCP, "dst_port": 445},
    {"mac": MAC, "protocol": ICMP},
    {"mac": MAC, "dst": "10.2.0.0/24"},
    {"mac": MAC, "src": "10.1.0.1", "protocol": ARP},
    {"src": "fd00:1::/64"},
    {"dst": "10.2.0.1", "protocol": UDP, "src_port": 53},
    {"mac": MAC, "exemptions": (Exemption(protocol=ARP), Exemption(dst="10.2.0.0/16", dst_port=445))},
    {"src": "10.1.0.0/16", "exempt_networks": ("10.1.0.1", "10.1.0.1/32", "fd00::/16")},
]


def generate_header_fields():
    """Yield headers on both sides of each match in RULE_FIELDS."""
    ipv4_pairs = itertools.product(("10.1.0.1", "10.1.1.1"), ("10.2.0.1", "10.3.0.1"))
    services = [(TCP, 9, 445), (TCP, 9, 80), (UDP, 9, 445), (UDP, 53, 9), (ICMP, 0, 0), (ARP, 0, 0)]
    for (src, dst), (proto, sport, dport) in itertools.product(
        [*ipv4_pairs, ("fd00:1::1", "fd00::2"), ("fd00:2::1", "fd00::2")], services
    ):
        if ":" not in src or proto in (TCP, UDP):
            yield {"src": src, "dst": dst, "proto": proto, "sport": sport, "dport": dport}


@pytest.mark.parametrize("counting_mode", ["learn", "packet-in"])
def test_switch_drops_exactly_what_shared_matcher_matches(testbed, counting_mode):
    *senders, receiver = testbed.add_hosts(*[1] * (len(RULE_FIELDS) + 1))
    testbed.set_counting_mode(counting_mode)
    controller = testbed.start_controller(poll_interval=0.1)
    blocks = [
        controller.install_block(sender.port, sender, **fields)
        for sender, fields in zip(senders, RULE_FIELDS, strict=True)
    ]
    for sender, block in zip(senders, blocks, strict=True):
        all_fields = [fields | {"mac": MAC, "dst_mac": receiver.mac} for fields in generate_header_fields()]
        frames = [sender.build_frame(receiver, size=100 + sender.port, **fields) for fields in all_fields]
        is_dropped = match_rule(
            block.rule, np.concatenate([build_exchange(**item) for item in all_fields], dtype=EXCHANGE)
        )
        assert 0 < is_dropped.sum() < len(frames)
        receiver.received_frames.clear()
        sender.send_frames(*frames, last_frame := sender.build_frame(receiver, mac="02:00:00:00:01:00"))
        receiver.assert_received(last_frame)
        expected_frames = {*itertools.compress(frames, ~is_dropped), last_frame}
        wait_until(lambda: set(receiver.received_frames) >= expected_frames, "the passing frames")  # noqa: B023
        assert set(receiver.received_frames) == expected_frames, block.rule
    assert "reinstalling" not in controller.log


@pytest.mark.parametrize("counting_mode", ["learn", "packet-in"])
def test_victim_rule_passes_retransmissions_responses_and_other_services(testbed, counting_mode):
    router, victim = testbed.add_hosts(1, 1)
    testbed.set_counting_mode(counting_mode)
    controller = testbed.start_controller()
    service = {"dst": victim.ip, "protocol": TCP, "dst_port": 80, "new_connections_only": True}
    block = controller.install_block(1, router, action="limit", rate=2, **service)

    def build_segment(src, dport=80, is_request=True, sport=5000):
        return router.build_frame(victim, src=src, proto=TCP, sport=sport, dport=dport, is_request=is_request)

    flood = [build_segment(f"10.8.0.{number}") for number in range(200)]
    client_syn = build_segment("10.9.0.1")
    other_frames = [build_segment("10.9.0.2", dport=22), build_segment("10.9.0.3", 40000, False, sport=80)]
    router.send_frames(*flood[:100], client_syn, *flood[100:], *other_frames * 20)
    for frame in other_frames:
        victim.assert_received(frame, 20)
    time.sleep(1)  # the client's retransmission timeout
    first_count = victim.received_frames.count(client_syn)
    second_flood = [build_segment(f"10.8.1.{number}") for number in range(50)]
    router.send_frames(*second_flood, client_syn)
    wait_until(lambda: victim.received_frames.count(client_syn) > first_count, "the retransmitted SYN")
    router.send_frames(*[data_frame := build_segment("10.9.0.1", is_request=False)] * 20)
    victim.assert_received(data_frame, 20)
    assert len({*flood, *second_flood} & set(victim.received_frames)) < 25
    controller.send_message(Release(block.at, block, "the attack has ended"))
    wait_until(lambda: "meter=201" not in testbed.ovs.run_ofctl("dump-meters", "s1"), "deletion of the meter")


def test_dropped_flood_creates_no_entries_and_is_sampled(testbed):
    attacker, victim = testbed.add_hosts(1, 1)
    controller = testbed.start_controller(block_seconds=8)  # a sample window every 2 s
    controller.install_block(1, attacker)

    def send_flood(first_number, packet_count):
        numbers = range(first_number, first_number + packet_count)
        fields = {"proto": TCP, "is_request": True, "dport": 80}
        macs = [f"02:00:00:01:{number >> 8:02x}:{number & 255:02x}" for number in numbers]
        pairs = zip(numbers, macs, strict=True)
        attacker.send_frames(
            *[attacker.build_frame(victim, sport=number, mac=mac, **fields) for number, mac in pairs]
        )

    def count_misses():
        return int(re.search(r"missed:(\d+)", testbed.ovs.run_appctl("dpif/show"))[1])

    def count_sampled_flows():
        return sum(len(poll.entries) for poll in controller.list_messages(Poll))

    initial_misses = count_misses()
    send_flood(0, 1000)
    dropped_count = controller.wait_for_poll(lambda poll: poll.dropped_packets[1] > 900).dropped_packets[1]
    assert count_misses() - initial_misses < dropped_count / 10
    assert not any("tcp" in flow for flow in testbed.dump_flows(1, 105))
    assert 8 <= count_sampled_flows() < SAMPLE_WINDOW_PACKETS
    for first_number in range(1000, 60_000, 200):
        send_flood(first_number, 200)
        if any(len(poll.entries) >= SAMPLE_WINDOW_PACKETS / 4 for poll in controller.list_messages(Poll)):
            break
    else:
        pytest.fail("no sample window opened")
    assert not victim.received_frames

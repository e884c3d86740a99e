"""Installation, renewal and removal of blocks in a real switch."""

import re
import time
from dataclasses import replace

import numpy as np
import pytest

from detectors.events import Release, Renewal
from detectors.flows.records import ARP
from ryu_app.messages import BlockInstalled, EngineReady, Poll, SwitchFault
from ryu_app.openflow.tables import OVS_TABLES
from tests.switch.testbed import sum_counters
from topologies.processes import stop_process, wait_until


def get_drop_timeouts(testbed, switch=1):
    """Return the hard timeouts of the drop entries of `switch`, by block id."""
    pattern = r"cookie=0x1d5a(\w+),.*hard_timeout=(\d+).*actions=drop"
    return {
        int(block_id, 16): int(seconds)
        for block_id, seconds in re.findall(pattern, "\n".join(testbed.dump_flows(switch)))
    }


@pytest.mark.parametrize(
    ("framework", "counting_mode"), [("ryu", "learn"), ("os_ken", "learn"), ("os_ken", "packet-in")]
)
def test_block_drops_and_counts_packets_until_released(testbed, framework, counting_mode):
    attacker, victim, benign_host = testbed.add_hosts(1, 1, 1)
    testbed.set_counting_mode(counting_mode)
    controller = testbed.start_controller()
    block = controller.install_block(1, attacker, mac=attacker.mac)
    time.sleep(0.2)
    attack = [attacker.build_frame(victim, dport=port) for port in range(1, 6)]
    attacker.send_frames(*attack)
    assert benign_host.can_reach(victim)
    poll = controller.wait_for_poll(lambda poll: poll.dropped_packets == {1: 5})
    entries = np.concatenate([poll.entries for poll in controller.list_messages(Poll)])
    assert sum_counters(entries, "port", "blocked")[attacker.port, True] == (5, 500)
    assert not set(attack) & set(victim.received_frames)
    assert 60 <= get_drop_timeouts(testbed)[1] <= 62

    controller.send_message(Renewal(poll.now, replace(block, until=poll.now + 500)))
    wait_until(lambda: get_drop_timeouts(testbed)[1] >= 500, "the renewal")
    assert controller.wait_for_poll().dropped_packets == {1: 5}
    controller.send_message(Release(poll.now, block, "the attack has ended"))
    assert attacker.can_reach(victim)
    assert not [flow for flow in testbed.dump_flows(1) if re.search("cookie=0x1d5[4ab]", flow)]


def test_address_block_passes_other_sources_and_expires_without_controller(testbed):
    gateway, server = testbed.add_hosts(1, 1)
    controller = testbed.start_controller()
    controller.install_block(1, gateway, seconds=1, src="10.9.0.1")
    controller.install_block(2, gateway, src="fd00::1")
    blocked = [gateway.build_frame(server, src="10.9.0.1", proto=proto) for proto in (17, ARP)]
    blocked.append(gateway.build_frame(server, src="fd00::1", dst="fd00::2"))
    stop_process(controller.process)
    assert (controller.process.returncode, controller.log.count("has stopped")) == (0, 1)
    gateway.send_frames(*blocked, benign_frame := gateway.build_frame(server, src="10.9.0.2"))
    server.assert_received(benign_frame)
    assert server.received_frames == [benign_frame]
    wait_until(lambda: get_drop_timeouts(testbed).keys() == {2}, "the switch's own timeout", 10)


@pytest.mark.parametrize("counting_mode", ["learn", "packet-in"])
def test_rate_limit_meters_new_sources_and_passes_exempt_networks(testbed, counting_mode):
    gateway, server = testbed.add_hosts(1, 1)
    testbed.set_counting_mode(counting_mode)
    controller = testbed.start_controller()
    clients = ("10.9.0.1", "10.9.0.2", "fd00::1")
    block = controller.install_block(
        1, gateway, action="limit", dst=server.ip, rate=5, exempt_networks=clients
    )
    flood = [gateway.build_frame(server, src=f"10.8.0.{number}") for number in range(200)]
    exempt_frame, other_target_frame = (
        gateway.build_frame(server, src=clients[1]),
        gateway.build_frame(server, src="10.8.0.1", dst="10.0.0.99"),
    )
    gateway.send_frames(*flood, *[exempt_frame, other_target_frame] * 30)
    server.assert_received(exempt_frame, 30)
    server.assert_received(other_target_frame, 30)
    passed_count = len(set(flood) & set(server.received_frames))
    assert 1 <= passed_count <= 20
    poll = controller.wait_for_poll(lambda poll: poll.dropped_packets == {1: 200 - passed_count})
    assert poll.entries["blocked"].sum() >= 200
    controller.send_message(Release(poll.now, block, "the attack has ended"))
    wait_until(lambda: "meter=201" not in testbed.ovs.run_ofctl("dump-meters", "s1"), "deletion of the meter")


def test_clock_speed_scales_rules_and_unenforced_blocks_install_none(testbed):
    client, server = testbed.add_hosts(1, 1)
    controller = testbed.start_controller(speed=100)
    block = controller.install_block(1, client, seconds=6000)
    controller.install_block(3, server, seconds=6000, action="limit", dst=client.ip, rate=10)
    assert 55 <= get_drop_timeouts(testbed)[1] <= 62
    assert "rate=1000 burst_size=10\n" in testbed.ovs.run_ofctl("dump-meters", "s1")
    controller.send_message(EngineReady((replace(block, enforced=False),)))
    controller.send_message(replace(block, id=2, enforced=False))
    assert client.can_reach(server)
    controller.wait_for_poll()
    assert not get_drop_timeouts(testbed)


def test_blocking_mac_spoofer_restores_forwarding_to_spoofed_host(testbed):
    spoofing_host, neighbour, client = testbed.add_hosts(1, 2, 2)
    testbed.add_links((1, 2))
    controller = testbed.start_controller()
    assert neighbour.can_reach(client)
    spoofing_host.send_frames(spoofed_frame := neighbour.build_frame(client, dport=666))
    client.assert_received(spoofed_frame)
    controller.install_block(1, spoofing_host)
    assert client.can_reach(neighbour)


def test_table_full_error_names_block_and_install_is_retried(testbed):
    client, server = testbed.add_hosts(1, 1)
    testbed.limit_table(1, OVS_TABLES.enforce, 2)
    controller = testbed.start_controller()
    first_block = controller.install_block(1, client)
    controller.install_block(2, server, wait=False)
    controller.wait_for_log(
        "switch 1 failed at installing block 2: OFPFMFC_TABLE_FULL, for an entry of table 106"
    )
    assert wait_until(lambda: controller.list_messages(SwitchFault), "the fault")[0].block_id == 2
    assert BlockInstalled(2) not in controller.messages
    controller.send_message(Release(first_block.at, first_block, "the attack has ended"))
    wait_until(lambda: BlockInstalled(2) in controller.messages, "the retry", 10)


@pytest.mark.parametrize("framework", ["ryu", "os_ken"])
def test_rules_are_resynchronised_after_restart_or_deletion(testbed, framework):
    client, server, benign_host = testbed.add_hosts(1, 1, 1)
    controller = testbed.start_controller()
    retained_block, _ = controller.install_block(1, client, seconds=300), controller.install_block(2, server)
    controller.process.kill()
    assert benign_host.can_reach(client), "forwarding needs no controller"

    controller = testbed.start_controller(blocks=None)
    assert get_drop_timeouts(testbed).keys() == {1, 2}, "no rule is removed before the engine is ready"
    controller.send_message(EngineReady((retained_block,)))
    wait_until(
        lambda: get_drop_timeouts(testbed).keys() == {1} and get_drop_timeouts(testbed)[1] < 302,
        "the remaining timeout",
    )

    testbed.ovs.kill_switch()
    testbed.ovs.start_switch()
    controller.wait_for_log("switch 1 is ready", 2)
    assert get_drop_timeouts(testbed).keys() == {1}

    testbed.ovs.run_ofctl("del-flows", "s1", f"cookie={0x1D5A << 48 | 1}/-1")
    wait_until(lambda: get_drop_timeouts(testbed), "reinstallation of the deleted rule")
    testbed.ovs.run_ofctl("del-flows", "s1")
    controller.wait_for_log("switch 1 is ready", 3)
    for host in testbed.hosts:
        host.connect_socket()
    assert server.can_reach(benign_host)
    assert not client.can_reach(benign_host, timeout=0.3)
    controller.wait_for_poll()
    assert any(poll.entries["blocked"].any() for poll in controller.list_messages(Poll))

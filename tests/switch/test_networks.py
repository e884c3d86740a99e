"""Link discovery, the spanning tree and counting in networks of several switches."""

import re
import time

import pytest

from ryu_app.messages import TopologyUpdate
from tests.switch.testbed import BROADCAST_MAC, sum_counters
from topologies.processes import wait_until

TREE = [(1, 2), (1, 3), (2, 4), (2, 5), (3, 6), (3, 7)]
RING = [(1, 2), (2, 3), (3, 4), (4, 1)]


def assert_no_loop(sender, hosts, dport):
    """Assert that a broadcast from `sender` to `dport` reaches each of the other `hosts` exactly once."""
    sender.send_frames(broadcast := sender.build_frame(sender, dst_mac=BROADCAST_MAC, dport=dport))
    for host in set(hosts) - {sender}:
        host.assert_received(broadcast)
    time.sleep(0.2)
    assert [host.received_frames.count(broadcast) for host in hosts] == [
        int(host is not sender) for host in hosts
    ]


@pytest.mark.parametrize(
    ("framework", "counting_mode", "pairs", "host_switches"),
    [
        pytest.param("ryu", "learn", TREE, (4, 5, 6, 7), id="ryu-tree"),
        pytest.param("os_ken", "learn", TREE, (4, 5, 6, 7), id="os_ken-tree"),
        pytest.param("ryu", "learn", RING, (1, 2, 3, 4), id="ryu-ring"),
        pytest.param("os_ken", "learn", RING, (1, 2, 3, 4), id="os_ken-ring"),
        pytest.param("ryu", "packet-in", RING, (1, 2, 3, 4), id="standard-ring"),
    ],
)
def test_connection_is_counted_once_and_blocked_at_edge_port(
    testbed, framework, counting_mode, pairs, host_switches
):
    hosts, links = testbed.add_hosts(*host_switches), testbed.add_links(*pairs)
    testbed.set_counting_mode(counting_mode)
    controller = testbed.start_controller()
    assert controller.topology.links == links
    assert_no_loop(hosts[0], hosts, 1)
    connections = [
        (client, server, client.build_frame(server, dport=2))
        for client in hosts
        for server in hosts
        if client is not server
    ]
    for frame_count in (1, 4):  # the controller installs a standard switch's entries after a delay
        for client, _, frame in connections:
            client.send_frames(*[frame] * frame_count)
        time.sleep(0.5)
    for _, server, frame in connections:
        server.assert_received(frame, 5)
    entries = controller.wait_for_poll(lambda poll: poll.entries["packets"].sum() >= 61).entries
    counts = sum_counters(entries[entries["dport"] == 2], "switch", "port")
    assert counts == {(host.switch, host.port): (15, 1500) for host in hosts}

    attacker, victim = hosts[0], hosts[2]
    controller.install_block(1, attacker, mac=attacker.mac)
    rules = {
        switch: [flow for flow in testbed.dump_flows(switch) if "cookie=0x1d5a" in flow]
        for switch in testbed.port_counts
    }
    assert f"in_port={attacker.port},dl_src={attacker.mac} actions=drop" in rules.pop(attacker.switch)[0]
    assert not any(rules.values())
    assert hosts[1].can_reach(victim)
    assert not attacker.can_reach(victim, timeout=0.3)


def test_ring_stays_loop_free_after_controller_and_link_failures(testbed):
    hosts, links = testbed.add_hosts(1, 2, 3, 4), testbed.add_links(*RING)
    testbed.start_controller().process.kill()
    assert_no_loop(hosts[0], hosts, 1)

    testbed.ovs.run_vsctl(
        "set-controller",
        "s3",
        f"tcp:127.0.0.1:{testbed.port}",
        "--",
        "set",
        "bridge",
        "s3",
        "protocols=OpenFlow10",
    )
    controller = testbed.spawn_controller()
    controller.wait_for_log("switch . is ready", 3)
    controller.wait_for_log("supports OpenFlow 1.0, and ryu-ids requires 1.3")
    edges = [flow for flow in testbed.dump_flows(2, 100) if re.search(r"arp,in_port=\d", flow)]
    assert len(edges) == 1, "the trunk to the disconnected switch must not be classified as an edge port"
    assert_no_loop(hosts[0], hosts, 2)

    testbed.ovs.run_vsctl("clear", "bridge", "s3", "protocols")
    wait_until(lambda: controller.topology.links == links, "all links")
    assert hosts[1].can_reach(hosts[0])
    active_link = next(link for link in sorted(links) if all(
        any(f"in_port={port} " in flow for flow in testbed.dump_flows(switch, 107)) for switch, port in link
    ))  # fmt: skip
    testbed.ovs.run_vsctl("del-port", "s{}p{}".format(*active_link[0]))
    controller.wait_for_log("link between .* is down")
    assert all(client.can_reach(server) for client in hosts for server in hosts if client is not server)
    assert_no_loop(hosts[0], hosts, 3)


@pytest.mark.parametrize("counting_mode", ["learn", "packet-in"])
def test_moved_host_is_forwarded_and_counted_at_new_port(testbed, counting_mode):
    original_host, client = testbed.add_hosts(1, 2)
    testbed.add_links((1, 2))
    testbed.set_counting_mode(counting_mode)
    controller = testbed.start_controller()
    assert original_host.can_reach(client)
    assert client.can_reach(original_host)
    (moved_host,) = testbed.add_hosts(2)
    moved_host.mac, moved_host.ip = original_host.mac, original_host.ip
    assert moved_host.can_reach(client)
    assert client.can_reach(moved_host)
    assert (moved_host.switch, moved_host.port) in sum_counters(
        controller.wait_for_poll().entries, "switch", "port"
    )


def test_replayed_or_modified_probes_create_no_link(testbed):
    attacker, server = testbed.add_hosts(1, 2)
    links, controller = testbed.add_links((1, 2)), testbed.start_controller()
    own_probe, captured_probe = attacker.received_probes[-1], server.received_probes[-1]
    attacker.send_frames(
        own_probe,
        captured_probe,
        captured_probe[:40],
        *(own_probe[:offset] + b"\2" + own_probe[offset + 1 :] for offset in range(14, 64)),
    )
    server.send_frames(own_probe[:-8] + b"spoofed!")
    assert attacker.can_reach(server)
    assert (attacker.switch, attacker.port) in sum_counters(
        controller.wait_for_poll().entries, "switch", "port"
    )
    assert all(update.links <= links for update in controller.list_messages(TopologyUpdate))

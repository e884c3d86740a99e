"""Flow counting and polling in a real switch."""

import time

import numpy as np
import pytest

from detectors.flows.addresses import parse_ip, parse_mac
from detectors.flows.records import ARP, EXCHANGE, HEADERS, ICMP, ICMP6, OVERFLOW, TCP, UDP
from detectors.simulation.virtual_switch import VirtualSwitch
from ryu_app.messages import EarlyPollRequest, Poll
from ryu_app.openflow.tables import OVS_TABLES
from tests.switch.testbed import sum_counters
from topologies.processes import wait_until
from topologies.replay.frames import iter_timed_frames

HEADER_FIELDS = [name for name, _ in HEADERS]


def generate_mixed_trace(hosts):
    """Return seeded exchanges among `hosts`: all protocols, IPv4 and IPv6, some with VLANs or replies."""
    rng, rows = np.random.default_rng(7), np.zeros(120, EXCHANGE)
    for index, row in enumerate(rows):
        client, server = rng.choice(hosts, 2, replace=False)
        proto, is_ipv6 = rng.choice([TCP, TCP, UDP, ICMP, ARP, 47]), rng.random() < 0.3
        is_ipv6 &= proto != ARP
        row["proto"] = ICMP6 if is_ipv6 and proto == ICMP else proto
        row["mac"], row["dst_mac"] = parse_mac(client.mac), parse_mac(server.mac)
        src, dst = (f"fd00::{index:x}", "fd00::ffff") if is_ipv6 else (f"10.1.0.{index}", server.ip)
        row["src_hi"], row["src_lo"], row["dst_hi"], row["dst_lo"] = parse_ip(src) + parse_ip(dst)
        if proto in (TCP, UDP):
            row["sport"], row["dport"] = 40_000 + index, rng.choice([53, 80])
        packets, reverse_packets = rng.integers(1, 9), rng.integers(0, 9)
        row["vlan"], row["start"], row["duration"] = rng.choice([0, 0, 12]), index / 100, 0.5
        row["packets"], row["reverse_packets"] = packets, reverse_packets
        row["bytes"], row["reverse_bytes"] = packets * 300, reverse_packets * 700
        row["reverse_reset"] = proto == TCP and index % 3 == 0
        row["request_packets"] = 1 if proto == TCP else packets * (proto in (ICMP, ARP))
    return rows


@pytest.mark.parametrize("framework", ["ryu", "os_ken"])
def test_real_and_virtual_switch_report_equal_counters(testbed, framework):
    hosts = testbed.add_hosts(1, 1, 1)
    controller, trace = testbed.start_controller(), generate_mixed_trace(hosts)
    expected = sum_counters(
        VirtualSwitch([trace], idle_timeout=15).poll_entries(10), *HEADER_FIELDS, "opener", "reset"
    )
    hosts_by_mac = {parse_mac(host.mac).to_bytes(6): host for host in hosts}
    for _, frame in iter_timed_frames(trace):
        hosts_by_mac[frame[6:12]].send_frames(frame)
    packets = sum(count for count, _ in expected.values())
    assert packets == trace["packets"].sum() + trace["reverse_packets"].sum()
    poll = controller.wait_for_poll(lambda poll: poll.entries["packets"].sum() >= packets)
    assert sum_counters(poll.entries, *HEADER_FIELDS, "opener", "reset") == expected
    unfragmented = hosts[0].build_frame(hosts[1], dport=7)
    hosts[0].send_frames(later_fragment := unfragmented[:20] + b"\x00\x40" + unfragmented[22:])
    hosts[1].assert_received(later_fragment)
    controller.wait_for_poll(lambda poll: poll.entries["packets"].sum() == packets + 1)
    data_flows = [flow for flow in testbed.dump_flows(1) if "in_port=LOCAL" not in flow]
    assert not any("CONTROLLER" in flow and "n_packets=0" not in flow for flow in data_flows)


def test_standard_switch_counts_every_protocol_from_packet_ins(testbed):
    client, server = testbed.add_hosts(1, 1)
    testbed.set_counting_mode("packet-in")
    controller = testbed.start_controller()
    assert controller.topology.switches == {1: "packet-in"}
    ipv6_addresses = {"src": "fd00::1", "dst": "fd00::2"}
    first_frames = [
        client.build_frame(server, proto=TCP, sport=5, dport=80, is_request=True, size=60),
        client.build_frame(server, proto=UDP, sport=5, dport=53, vlan=9, size=400, **ipv6_addresses),
        client.build_frame(server, proto=ARP, is_request=True, size=42),
        client.build_frame(server, proto=ICMP6, is_request=True, **ipv6_addresses),
        client.build_frame(server, proto=47),
        client.build_frame(server, proto=TCP, sport=6, dport=80, vlan=8, reset=True),
    ]
    client.send_frames(*first_frames)
    controller.wait_for_poll(lambda poll: len(poll.entries) == 6)
    client.send_frames(*[client.build_frame(server, proto=TCP, sport=5, dport=80)] * 10, first_frames[1])
    poll = controller.wait_for_poll(lambda poll: poll.entries["packets"].sum() == 17)
    assert sum_counters(poll.entries, "proto", "vlan", "opener") == {
        (TCP, 0, True): (1, 60),
        (TCP, 0, False): (10, 1000),
        (UDP, 9, False): (2, 800),
        (ARP, 0, True): (1, 42),
        (ICMP6, 0, True): (1, 100),
        (47, 0, False): (1, 100),
        (TCP, 8, False): (1, 100),
    }
    assert poll.entries[poll.entries["reset"]]["sport"].tolist() == [6]
    server.assert_received(first_frames[0])


@pytest.mark.parametrize("counting_mode", ["learn", "packet-in"])
def test_port_quota_prevents_one_port_from_filling_table(testbed, counting_mode):
    flooder, server = testbed.add_hosts(1, 1)
    testbed.set_counting_mode(counting_mode)
    controller = testbed.start_controller(table_size=160)  # a quota of 20 per port, and a pool of 80
    flood = [flooder.build_frame(server, sport=port, dport=1) for port in range(400)]
    flooder.send_frames(*flood)
    server.assert_received(flood[-1])
    server.send_frames(*[server.build_frame(flooder, sport=port, dport=2) for port in range(20)])

    def is_complete(poll):
        return len(poll.entries) >= 120 and poll.entries["packets"][poll.entries["dport"] == 2].sum() == 20

    assert sum_counters(controller.wait_for_poll(is_complete).entries, "port", "dport").items() >= {
        ((flooder.port, 1), (100, 10_000)),
        ((server.port, 2), (20, 2000)),
    }
    overflow = np.concatenate(
        [poll.entries[poll.entries["proto"] == OVERFLOW] for poll in controller.list_messages(Poll)]
    )
    assert set(overflow["port"]) == {flooder.port}
    if counting_mode == "learn":
        assert overflow[["packets", "bytes"]][-1].item() == (300, 30_000)


def test_removed_entry_reports_final_counters_on_scaled_clock(testbed):
    client, server = testbed.add_hosts(1, 1)
    controller = testbed.start_controller(speed=10, idle_timeout=10, poll_interval=30)
    controller.send_message(EarlyPollRequest())
    send_time = wait_until(lambda: controller.list_messages(Poll)[1:], "an early poll")[-1].now
    client.send_frames(*[client.build_frame(server)] * 7)
    wait_until(
        lambda: (
            server.received_frames
            and not any("udp" in flow for flow in testbed.dump_flows(1, OVS_TABLES.count))
        ),
        "the timeout",
    )
    time.sleep(0.2)
    controller.send_message(EarlyPollRequest())
    (poll,) = wait_until(
        lambda: [poll for poll in controller.list_messages(Poll) if len(poll.entries)], "a poll"
    )
    assert sum_counters(poll.entries, "port") == {(client.port,): (7, 700)}
    assert poll.entries["age"][0] >= 10
    assert poll.now - poll.entries["age"][0] == pytest.approx(send_time, abs=5)


def test_traffic_spike_triggers_early_poll(testbed):
    client, server = testbed.add_hosts(1, 1)
    controller = testbed.start_controller(poll_interval=60)
    time.sleep(0.5)
    assert len(controller.list_messages(Poll)) == 1
    client.send_frames(*[client.build_frame(server, sport=port) for port in range(200)])
    assert len(wait_until(lambda: controller.list_messages(Poll)[1:], "an early poll", 10)[0].entries) > 20

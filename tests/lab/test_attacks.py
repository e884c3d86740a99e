"""Evasive attacks by real tools. The tests share one lab, and each has its own hosts."""

import time

import pytest

from tests.lab.lab_helpers import format_tool_command, list_alerts
from topologies.lab import Lab
from topologies.processes import wait_until


@pytest.fixture(scope="module")
def lab():
    with Lab("star,14") as lab:
        assert all(lab.reachable(f"h{index}", "gw", 20) for index in range(1, 15) if index not in (6, 7))
        yield lab


@pytest.fixture(scope="module", autouse=True)
def slow_scan_log(lab):
    """Start a scan that takes 40 s while the other tests run. Return the log of the probes that arrive."""
    capture_log = lab.spawn("h14", "tcpdump -lnq -Q in -i h14-eth0 tcp and dst host 10.0.0.14")
    wait_until(lambda: "listening on" in capture_log.read_text(), "tcpdump to start")
    lab.spawn("h13", format_tool_command("send_spoofed_syns", "10.0.0.14", (1, 1024), 40, 1, "10.0.0.128/26"))
    return capture_log


@pytest.fixture(scope="module", autouse=True)
def impersonation_end_time(lab):
    """Let h6 flood under the MAC and address of h7, and take its own back. Return when it has done so."""
    victim = lab.host("h8")

    def set_attacker_addresses(host):
        commands = [
            f"link set h6-eth0 address {host.mac}",
            "address flush h6-eth0",
            f"address add {host.ip}/8 dev h6-eth0",
            f"neigh replace {victim.ip} lladdr {victim.mac} dev h6-eth0",
        ]
        lab.run("h6", " && ".join(f"ip {command}" for command in commands)).check_returncode()

    set_attacker_addresses(lab.host("h7"))
    assert lab.reachable("h6", "h8", 20)  # the controller first sees these addresses at the attacker's port
    lab.run("h6", format_flood_command(victim.ip))
    lab.wait_for_block("h6")
    set_attacker_addresses(lab.host("h6"))
    return time.monotonic()


def format_flood_command(target):
    return f"timeout 20 hping3 -nq -S -p 80 -i u2000 -c 1500 {target}"


@pytest.mark.smoke
def test_fragmented_scan_is_blocked_within_15_seconds(lab):
    start_time = time.time()
    lab.spawn("h1", "nmap -n -Pn -sS -f --host-timeout 15s 10.0.0.2")
    block = lab.wait_for_block("h1")
    assert block.ip == "10.0.0.1" and block.at - start_time < 15
    assert not lab.reachable("h1", "h2", 0.5)
    lab.assert_no_blocks("h2")


def test_arp_spoofer_is_blocked_within_5_seconds_and_victims_reconnect(lab):
    assert lab.reachable("h4", "h5", 20)
    start_time = time.time()
    lab.spawn("h3", "timeout -s KILL 60 arpspoof -i h3-eth0 -r -t 10.0.0.4 10.0.0.5")
    block = lab.wait_for_block("h3")
    assert block.at - start_time < 5 and block.rule.service == "arp"
    for victim, peer in (("h4", lab.host("h5")), ("h5", lab.host("h4"))):
        # No traffic passes meanwhile, so only the controller can have repaired the entry.
        wait_until(
            lambda victim=victim, peer=peer: peer.mac in lab.run(victim, f"ip neigh show {peer.ip}").stdout,
            f"the repair of the ARP cache of {victim}",
            timeout=10,
        )
    assert lab.reachable("h4", "h5", 10) and lab.reachable("h5", "h4", 10)
    lab.assert_no_blocks("h4")
    assert not {block.ip for block in lab.blocks} & {"10.0.0.4", "10.0.0.5"}


def test_flood_and_later_scan_by_one_host_are_two_incidents(lab):
    lab.run("h9", format_flood_command("10.0.0.10"))
    flood_block = lab.wait_for_block("h9")
    lab.run("c0", "ryu-ids unblock 10.0.0.9").check_returncode()
    lab.wait_for_release("h9")
    lab.spawn("h9", "nmap -n -Pn -sS --host-timeout 10s 10.0.0.11")
    scan_block = lab.wait_for_block("h9")

    alerts = {(alert.incident, alert.kind.value, alert.target) for alert in list_alerts(lab, "h9")}
    assert flood_block.incident != scan_block.incident
    assert alerts == {
        (flood_block.incident, "SYN flood", "10.0.0.10"),
        (scan_block.incident, "port scan", "10.0.0.11"),
    }


def test_neighbour_inherits_no_block_after_flood_under_its_addresses(lab, impersonation_end_time):
    """The attacker has been silent for 18 s, so the neighbour resembles the same host after a move."""
    time.sleep(max(impersonation_end_time + 18 - time.monotonic(), 0))
    assert lab.reachable("h7", "h8", 20) and lab.reachable("h7", "h12", 20)
    lab.assert_no_blocks("h7")
    assert lab.reachable("h7", "h8", 20)


def test_slow_spoofed_scan_is_blocked_within_30_probes(lab, slow_scan_log):
    assert lab.wait_for_block("h13", timeout=45).rule.action == "drop"
    lab.assert_no_blocks("h14")
    assert 0 < slow_scan_log.read_text().count(" IP ") <= 30
    assert not lab.reachable("h13", "h14", 0.5)

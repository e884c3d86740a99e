import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from detectors.analysis import analyze
from detectors.flows.addresses import parse_ip
from detectors.flows.records import ATTACK, BENIGN, EXCHANGE, TCP
from detectors.model import Model
from detectors.settings import Settings
from detectors.traces import read_trace
from detectors.traces.trace import Trace
from topologies.scenarios.builder import TrafficBuilder, make_hosts

RYU_IDS = Path(sys.executable).parent / "ryu-ids"


def read_exchanges(trace):
    return np.concatenate(list(trace.iter_chunks()))


def make_trace(*chunks, classes=()):
    exchanges = np.concatenate(chunks)
    exchanges = exchanges[exchanges["start"].argsort(kind="stable")]
    return Trace("synthetic", lambda: iter([exchanges]), len(exchanges), len(exchanges), classes=classes)


def get_blocked_ips(result):
    return {block.ip for block in result.blocks}


def test_demo_prints_alert_block_rule_and_delivery_counts():
    output = subprocess.check_output([Path(__file__).parents[2] / "scripts/demo", "--speed", "4"], text=True)
    patterns = [
        r"arrived: (\d+) of \1 benign packets\n",
        r"alert \d+: [^\n]* by 10.0.0.1",
        r"block \d+: drop 10.0.0.1",
        r"in the switch: [^\n]*actions=drop",
        r"arrived: (\d+) of \2 benign packets, 0 of [\d,]+ attack packets",
        r"Bystander packets passed: [^\n]*100.0%",
        r" 0 lost",
    ]
    assert re.search(".*".join(patterns), output, re.DOTALL), output


def test_replay_of_apt_sdn_blocks_only_attacker(data, tmp_path):
    command = [RYU_IDS, "replay", data / "apt-sdn/8_hosts.csv", "--topo", "apt-sdn,8", "--speed", "100"]
    command += ["--until", "1000", "--report", tmp_path / "page.html", "--json"]
    result = json.loads(subprocess.check_output(command))
    [block] = result["blocks"]
    assert (block["ip"], block["mac"], block["action"]) == ("10.0.0.1", "e2:5b:0e:ae:7b:ab", "drop")
    assert result["attack_packets"]["passed"] < min(result["attack_packets"]["total"], 0.05 * 820)
    assert result["bystander_packets"]["passed"] == result["bystander_packets"]["total"] > 0
    assert result["fidelity"]["lost"] == 0 and result["metrics"]["recall"] > 0
    assert "10.0.0.1" in (tmp_path / "page.html").read_text()


def test_replay_of_insdn_skips_idle_time_and_blocks_attacker(data, ids_lab):
    full_trace = read_trace([data / "insdn/insdn_subset_84col.csv"])
    rows = read_exchanges(full_trace)
    is_probe = (rows["label"] == full_trace.classes.index("Probe")) & (rows["dport"] != 80)
    start_time = np.median(rows["start"][is_probe]) - 200
    partial_trace = make_trace(
        rows[(rows["start"] >= start_time) & (rows["start"] < start_time + 400)], classes=full_trace.classes
    )
    ids_lab.configure(topo="insdn")
    result = ids_lab.replay(partial_trace, speed=100)
    offline_result = analyze(partial_trace, Model.load(), Settings())
    assert get_blocked_ips(result) == get_blocked_ips(offline_result) == {"200.175.2.130"}
    assert result.blocks[0].at == pytest.approx(offline_result.blocks[0].at, abs=60)
    assert result.attack_packets.total == offline_result.attack_packets.total
    assert result.extra["fidelity"]["lost"] == 0 and result.extra["fidelity"]["idle_skipped"] > 86_400


def test_replay_of_mixed_captures_on_ring_delivers_every_frame(data, ids_lab):
    """They contain VLANs, IPv6, multicast, ARP, raw IP, and more endpoints than the ring has hosts."""
    files = [*sorted(data.glob("pcap/zeek/*")), *sorted(data.glob("pcap/tcpdump/*"))]
    trace = make_trace(*(read_exchanges(read_trace([file])) for file in files))
    ids_lab.configure(topo="ring,3", mode="alert")
    fidelity = ids_lab.replay(trace, speed=50, until=100).extra["fidelity"]
    assert fidelity["delivered"] == fidelity["sent"] == (read_exchanges(trace)["start"] <= 100).sum()
    assert not re.search(r"141\.142\.|208\.80\.|fe80:", "\n".join(ids_lab.flows()))
    for host in ("h1", "h2", "h3"):
        snmp_lines = ids_lab.run(host, "grep -E '^(Ip|Icmp|Tcp):' /proc/net/snmp").stdout.splitlines()
        assert dict(zip(snmp_lines[0].split(), snmp_lines[1].split(), strict=True))["OutRequests"] == "0"


@pytest.mark.parametrize("detector", ["iforest", "netsight"])
def test_replay_with_single_detector_installs_only_attacker_rule(ids_lab, detector):
    ids_lab.configure(detectors=detector)
    ids_lab.replay("demo")
    assert ids_lab.wait_for_block("10.0.0.1").detector == detector
    [rule] = ids_lab.rules()
    assert f"dl_src={ids_lab.host('10.0.0.1').mac} actions=drop" in rule


def test_replay_applies_allowlist_to_trace_addresses(data, ids_lab, tmp_path):
    (tmp_path / "ids.conf").write_text("[ids]\nallow = 172.16.0.0/24\ndetectors = hybrid\n")
    ids_lab.configure(config_file=tmp_path / "ids.conf")
    result = ids_lab.replay(data / "pcap/nfstream/synscan.pcap", until=5).as_json()
    assert not result["blocks"] and {entry["ip"] for entry in result["withheld"]} == {"172.16.0.8"}


@pytest.mark.smoke
def test_replay_limits_flood_that_crosses_router(ids_lab):
    """The sources are spoofed, so the rule is a meter at the gateway's port."""
    builder = TrafficBuilder(0)
    builder.label, server = BENIGN, make_hosts(0, parse_ip("192.168.3.130")[1])
    builder.add_tcp(
        np.arange(0, 30, 0.2), make_hosts(0, parse_ip("192.168.20.133")[1]), server, 443, 300, 1000
    )
    flood = np.zeros(3000, EXCHANGE)
    flood["start"], flood["label"] = np.linspace(5, 30, len(flood)), ATTACK
    flood["src_lo"] = parse_ip("198.18.0.1")[1] + 37 * np.arange(len(flood))
    flood["dst_lo"], flood["proto"], flood["dport"] = server["ip"], TCP, 80
    flood["sport"] = np.random.default_rng(0).integers(32768, 61000, len(flood))
    flood["packets"], flood["request_packets"], flood["bytes"] = 1, 1, 54
    ids_lab.configure(topo="insdn", detectors="hybrid")
    result = ids_lab.replay(make_trace(flood, *builder.chunks, classes=("benign", "flood")), speed=4)
    assert {(block.rule.action, block.rule.dst) for block in result.blocks} == {("limit", "192.168.3.130")}
    assert result.bystander_packets.passed == result.bystander_packets.total, result.extra["fidelity"]
    assert result.attack_packets.passed < 0.4 * len(flood) and result.extra["fidelity"]["lost"] == 0
    routed_count = int(ids_lab.run("c0", "cat /sys/class/net/s2-eth2/statistics/rx_packets").stdout)
    assert routed_count > result.attack_packets.passed  # port 2 of s2 is the router's
    assert ids_lab.reachable("h6", "h7", 20)


def test_replay_limits_spoofed_flood_through_gateway_and_serves_known_clients(data, ids_lab):
    flood = read_exchanges(read_trace([data / "pcap/stopddos/pkt.TCP.synflood.spoofed.pcap"]))
    flood["mac"], flood["dst_mac"], flood["label"] = 0, 0, ATTACK  # with no MACs, all share the gateway
    flood["start"] += 4
    builder = TrafficBuilder(0)
    builder.label, server = BENIGN, make_hosts(0, parse_ip("10.10.10.10")[1])
    for client_id in range(1, 21):
        builder.add_tcp(
            np.arange(client_id / 40, 9, 0.5),
            make_hosts(0, parse_ip(f"192.0.2.{client_id}")[1]),
            server,
            80,
            300,
            1000,
        )
    result = ids_lab.replay(make_trace(flood, *builder.chunks, classes=("benign", "flood")), speed=1, until=9)
    assert {(block.rule.action, block.rule.dst) for block in result.blocks} == {("limit", "10.10.10.10")}
    assert result.bystander_packets.passed >= 0.99 * result.bystander_packets.total
    assert result.attack_packets.passed <= 0.05 * result.attack_packets.total

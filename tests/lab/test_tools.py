"""Real programs on the lab's hosts, against the controller in real time."""

import re
import sys
from pathlib import Path

import pytest

from detectors.analysis import analyze
from detectors.model import Model
from detectors.settings import Settings
from detectors.traces import read_trace
from topologies.processes import wait_until

WEB_SERVER = f"{sys.executable} -m http.server 80 --directory {Path(__file__).parent}"


def start_web_server(lab, host, client):
    lab.spawn(host, WEB_SERVER)
    wait_until(lambda: not fetch_page(lab, client, host).returncode, "the web server", interval=0.5)


def fetch_page(lab, client, server, request_count=1):
    return lab.run(
        client,
        f"curl -sSf --noproxy '*' -m 20 -o /dev/null 'http://{lab.host(server).ip}/?[1-{request_count}]'",
    )


def start_syn_flood(lab, host, target, options=""):
    lab.spawn(host, f"timeout 20 hping3 -nq -S -p 80 -i u2000 -c 5000 {options} {lab.host(target).ip}")


def start_decoy_scan(lab, host, target):
    """Scan `target` from `host` with 100 spoofed addresses, all in the lab's range."""
    senders = ",".join(f"10.77.0.{index}" for index in range(1, 101))
    lab.spawn(
        host, f"nmap -n -Pn -sS -p 1-50 --max-rate 10 --host-timeout 20s -D {senders} {lab.host(target).ip}"
    )


def test_controller_blocks_nmap_and_hping3_but_not_curl_and_iperf(ids_lab, tmp_path):
    ids_lab.configure(topo="campus", record_dir=tmp_path / "polls")
    hosts = [f"h{index}" for index in range(1, 7)]
    assert all(
        ids_lab.reachable(source, target, 20) for source in hosts for target in hosts if source != target
    )
    ids_lab.spawn("h2", "iperf3 --server")
    ids_lab.spawn("h6", "iperf3 --server")
    start_web_server(ids_lab, "h2", "h3")
    assert not fetch_page(ids_lab, "h3", "h2", request_count=200).returncode
    assert not ids_lab.run("h5", "iperf3 --client 10.0.0.2 --time 2 --parallel 4").returncode
    fragmented_udp_command = "iperf3 --client 10.0.0.6 --time 3 --udp --length 8000 --bitrate 20M"
    assert not ids_lab.run("h3", fragmented_udp_command).returncode

    ids_lab.spawn("h1", "nmap -n -Pn -sS --host-timeout 10s 10.0.0.2")
    scan_block = ids_lab.wait_for_block("h1")
    start_syn_flood(ids_lab, "h4", "h2")
    flood_block = ids_lab.wait_for_block("h4")

    assert (scan_block.ip, flood_block.ip) == ("10.0.0.1", "10.0.0.4")
    assert not ids_lab.reachable("h1", "h2", 1) and not ids_lab.reachable("h4", "h2", 1)
    assert not fetch_page(ids_lab, "h6", "h2").returncode
    assert {block.ip for block in ids_lab.blocks} == {"10.0.0.1", "10.0.0.4"}

    ids_lab.controller.stop()  # which closes the recording
    offline_result = analyze(read_trace([tmp_path / "polls"]), Model.load(), Settings())
    assert {block.ip for block in offline_result.blocks} == {"10.0.0.1", "10.0.0.4"}


def test_spoofing_hosts_are_blocked_at_their_own_ports(ids_lab):
    """h1 spoofs h3's address and MAC, h4 imitates a router, and h5 spoofs the gateway's MAC."""
    ids_lab.configure(topo="star,6")
    start_web_server(ids_lab, "h2", "h3")
    assert all(ids_lab.reachable(host, "h2", 20) for host in ("h1", "h4", "h5", "gw"))
    for spoofer, impersonated_host in (("h1", "h3"), ("h5", "gw")):
        mac_command = f"ip link set {spoofer}-eth0 address {ids_lab.host(impersonated_host).mac}"
        ids_lab.run(
            spoofer,
            f"{mac_command}; ip neigh replace 10.0.0.2 lladdr {ids_lab.host('h2').mac} dev {spoofer}-eth0",
        )
    start_syn_flood(ids_lab, "h1", "h2", "--spoof 10.0.0.3")
    ids_lab.wait_for_block("h1")
    assert not fetch_page(ids_lab, "h3", "h2", request_count=5).returncode

    for index in range(1, 9):  # completed exchanges from several addresses identify a router
        ids_lab.run("h4", f"ip address add 10.9.0.{index}/8 dev h4-eth0")
        assert not ids_lab.run("h4", f"ping -c 1 -w 20 -I 10.9.0.{index} 10.0.0.2").returncode
    for spoofer in ("h4", "h5"):
        start_decoy_scan(ids_lab, spoofer, "h2")
        ids_lab.wait_for_block(spoofer)

    assert not fetch_page(ids_lab, "h3", "h2", request_count=5).returncode
    assert not fetch_page(ids_lab, "gw", "h2").returncode
    assert {block.rule.port for block in ids_lab.blocks} == {
        ids_lab.host(host).port for host in ("h1", "h4", "h5")
    }
    assert not {block.ip for block in ids_lab.blocks} & {"10.0.0.2", "10.0.0.3", "10.0.0.254"}


def test_ack_flood_from_service_port_blocks_attacker_not_victim(ids_lab):
    ids_lab.configure(topo="linear,3")
    assert all(ids_lab.reachable(host, "h2", 20) for host in ("h1", "h3"))
    ids_lab.spawn("h1", "timeout 30 hping3 -nq -A -s 80 -k -p ++40000 -i u1000 -c 20000 10.0.0.2")
    ids_lab.wait_for_block("h1")
    assert {block.ip for block in ids_lab.blocks} == {"10.0.0.1"}
    assert ids_lab.reachable("h3", "h2", 20)


def test_documented_example_passes_with_additional_app(ids_lab):
    pytest.importorskip("ryu")
    page, namespace = (Path(__file__).parents[2] / "docs" / "testing.md").read_text(), {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], namespace)
    namespace["test_my_switch_keeps_forwarding_during_a_scan"](ids_lab)

    ids_lab.play("forged-syn-flood", "h4", "h2")
    ids_lab.wait_for_block("h4")
    assert ids_lab.reachable("h3", "h2", 20)

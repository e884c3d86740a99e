"""Attacks and outages in networks with Linux routers, of which the controller is not told."""

import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.lab.lab_helpers import format_tool_command
from topologies.lab import Lab
from topologies.processes import wait_until

PARALLEL_ROUTERS = """
from mininet.topo import Topo
from topologies.custom import ConfiguredHost

class ParallelRouters(Topo):
    def build(self, count):
        switches = self.addSwitch("s1"), self.addSwitch("s2")
        for index in range(1, count + 1):
            commands = ["sysctl -qw net.ipv4.ip_forward=1"]
            router_ip = f"10.1.{index}.254/24"
            router = self.addHost(f"r{index}", cls=ConfiguredHost, ip=router_ip, commands=commands)
            for side, prefix in ((1, "a"), (2, "v")):
                subnet = f"10.{side}.{index}"
                host = self.addHost(f"{prefix}{index}", ip=f"{subnet}.1/24", defaultRoute=f"via {subnet}.254")
                self.addLink(host, switches[side - 1])
                self.addLink(router, switches[side - 1], params1={"ip": f"{subnet}.254/24"})
"""
FLOOD_RATE, FLOOD_SECONDS = 300, 28
CLIENT_COUNT, CLIENT_RATE = 100, 5


def test_scan_as_first_traffic_across_router_blocks_only_scanner(ids_lab, tmp_path):
    """Each of 20 scans has its own scanner, router and target."""
    (tmp_path / "routers.py").write_text(PARALLEL_ROUTERS)
    ids_lab.configure(topo=f"{tmp_path}/routers.py,20", max_blocked_share=1)
    scanners = {f"a{index}": f"10.1.{index}.1" for index in range(1, 21)}
    for index, scanner in enumerate(scanners, 1):
        rate = (20, 100, 500, 5000)[index % 4]
        options = f"-p 1-200 --min-rate {rate} --max-rate {rate} --max-retries 0 --host-timeout 20s"
        ids_lab.spawn(scanner, f"nmap -n -Pn -sS {options} 10.2.{index}.1")
    for scanner in scanners:
        ids_lab.wait_for_block(scanner, timeout=60)
    ids_lab.wait_until_scored()

    scanner_ports = {ids_lab.host(scanner).switch_port for scanner in scanners}
    for block in ids_lab.blocks:
        assert block.ip in scanners.values(), block
        assert f"{block.rule.switch}:{block.rule.port}" in scanner_ports or block.rule.src == block.ip, block


@pytest.fixture(scope="module")
def incident_results():
    """Run a flood and a database outage at once, and return the lab and the counts of answered requests.

    `gw` floods port 80 of h3 through the router. It also has the clients' addresses, and a server that h3
    uses. The web server h1 uses the database on h2.
    """
    with Lab("routed") as lab, ThreadPoolExecutor(8) as pool:

        def start_tool(host, *arguments):
            return pool.submit(lab.run, host, format_tool_command(*arguments), timeout=120)

        victim_ip, database_command = lab.host("h3").ip, format_tool_command("serve_ports", 5432)
        lab.run("gw", "ip route add local 10.200.0.0/16 dev lo").check_returncode()
        lab.spawn("h3", format_tool_command("serve_ports", 80, 443))
        lab.spawn("gw", format_tool_command("serve_ports", 443))
        capture_log = lab.spawn("h3", "tcpdump -lnq -Q in -i h3-eth0 src net 10.129.0.0/16")
        lab.spawn("h2", f"{database_command} & echo $! > $RYU_IDS_STATE_DIR/../database.pid")
        for source, target, port in (("gw", "h3", 80), ("h3", "gw", 443), ("h1", "h2", 5432)):
            assert lab.reachable(source, target, 30, port)
        wait_until(lambda: "listening on" in capture_log.read_text(), "tcpdump to start")

        flood_arguments = victim_ip, (80, 80), FLOOD_RATE * FLOOD_SECONDS, FLOOD_RATE, "10.129.0.0/16"
        flood = start_tool("gw", "send_spoofed_syns", *flood_arguments)
        jobs = {"database": start_tool("h1", "open_connections", lab.host("h2").ip, 5432, 60 * 28, 60)}
        time.sleep(3)
        load = CLIENT_COUNT, CLIENT_RATE
        jobs["flooded service"] = start_tool("gw", "open_connections", victim_ip, 80, *load, "10.200.1.1")
        jobs["other service"] = start_tool("gw", "open_connections", victim_ip, 443, *load, "10.200.2.1")
        jobs["outgoing"] = start_tool("h3", "open_connections", "10.200.3.1", 443, *load)
        time.sleep(3)
        lab.run("h2", "kill $(cat $RYU_IDS_STATE_DIR/../database.pid)").check_returncode()
        time.sleep(20)
        lab.spawn("h2", database_command)

        counts = {name: int(job.result().stdout) for name, job in jobs.items()}
        flood.result().check_returncode()
        lab.wait_until_scored()
        yield lab, counts | {"flood": len(re.findall(r" IP 10\.129\.", capture_log.read_text()))}


def test_server_under_spoofed_flood_keeps_serving_new_clients(incident_results):
    lab, counts = incident_results
    assert 0 < counts["flood"] < 0.1 * FLOOD_RATE * FLOOD_SECONDS, counts
    assert min(counts["outgoing"], counts["other service"]) >= 0.95 * CLIENT_COUNT, counts
    assert counts["flooded service"] >= 0.9 * CLIENT_COUNT, counts
    lab.assert_no_blocks("h3")


def test_web_server_is_not_blocked_while_its_database_is_down(incident_results):
    lab, counts = incident_results
    assert 0 < counts["database"] < 60 * 12, counts
    lab.assert_no_blocks("h1")
    assert not {block.ip for block in lab.blocks} & {lab.host("h1").ip, lab.host("h2").ip}
    assert lab.reachable("h1", "h2", 20, port=5432)

"""What a blocked host's SYN flood costs the switch, beside a plain drop rule in a switch with no controller.

`ours` and `baseline` are a bystander's median iperf3 rate during the flood, in Gbit/s. `upcalls` are the
datapath's misses plus the sampled packets, for 2,000 SYNs. For those of the kernel datapath, run the case as
root with the module loaded, or under scripts/kernel-guest.
"""

import json
import re
import shlex
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from statistics import median

from benchmarks.measurement import Result
from topologies import processes
from topologies.lab import Lab
from topologies.network.namespaces import Network

TOPOLOGY = "single,4"  # h1 floods h2, and h3 sends to h4
UPCALL_SYN_COUNT = 2000
TRANSFER_SECONDS = 1  # many short rounds spread a change in the machine's load over both networks
FLOOD_RATE = 10_000  # SYNs a second, during a transfer
# Unpaced, because a guest kernel's coarse timers would stretch the flood, and its sample grows with time.
SYN_BURST_SCRIPT = """
import socket, struct, sys
sender = socket.socket(type=socket.SOCK_RAW, proto=socket.IPPROTO_TCP)
for port in range(1024, 1024 + int(sys.argv[2])):
    sender.sendto(struct.pack("!HH8xBB6x", port, 80, 0x50, 2), (sys.argv[1], 0))
"""


def run_case(rounds: int = 11) -> Result:
    """Count the upcalls in each network, then measure the throughput `rounds` times, alternately."""
    with Lab(TOPOLOGY, tuned=False) as lab, closing(Network(TOPOLOGY, {})) as bare:
        networks = {"ours": lab.start(), "baseline": bare}
        bare.ovs.run_ofctl("add-flow", "s1", "priority=0,actions=normal")
        for network in networks.values():
            victim = network.hosts["h2"]
            _run_on_host(network, "h1", f"ping -c 1 -w 20 {victim.ip}")
            _run_on_host(network, "h1", f"ip neighbour replace {victim.ip} lladdr {victim.mac} dev h1-eth0")
            _run_on_host(network, "h4", "iperf3 --server --daemon")
        bare.ovs.run_ofctl("add-flow", "s1", f"priority=1,in_port={bare.hosts['h1'].port},actions=drop")
        _run_on_host(networks["ours"], None, f"ryu-ids block 1:{lab.host('h1').port} --seconds 3600")
        lab.wait_for_block()
        upcalls = {name: _count_flood_upcalls(network) for name, network in networks.items()}
        rates: dict[str, list[float]] = {name: [] for name in networks}
        for _ in range(rounds):
            for name, network in networks.items():
                rates[name].append(_measure_throughput(network))
    ours, baseline = median(rates["ours"]), median(rates["baseline"])
    return {
        "ours": ours,
        "baseline": baseline,
        "ratio": ours / baseline,
        "datapath": bare.datapath,
        "upcalls": upcalls["ours"],
        "baseline_upcalls": upcalls["baseline"],
    }


def _format_flood_command(network: Network, syn_count: int) -> str:
    """hping3 exits with status 1 when it gets no response."""
    options = f"--quiet --syn --destport 80 --count {syn_count} --interval u{10**6 // FLOOD_RATE}"
    return f"hping3 {options} {network.hosts['h2'].ip} > /dev/null 2>&1 || test $? = 1"


def _count_flood_upcalls(network: Network) -> int:
    def read_total() -> int:
        misses = re.findall(r"missed:(\d+)", network.ovs.run_appctl("dpif/show"))
        meters = network.ovs.run_ofctl("meter-stats", "s1", "meter=201")  # it passes the sample
        counts = re.findall(r"packet_in_count:(\d+).*?packet_count:(\d+)", meters, re.DOTALL)
        return sum(map(int, misses)) + sum(int(total) - int(dropped) for total, dropped in counts)

    initial_total = read_total()
    arguments = (SYN_BURST_SCRIPT, network.hosts["h2"].ip, UPCALL_SYN_COUNT)
    _run_on_host(network, "h1", shlex.join([sys.executable, "-c", *map(str, arguments)]))
    time.sleep(0.5)  # for queued upcalls
    return read_total() - initial_total


def _measure_throughput(network: Network) -> float:
    flood = _format_flood_command(network, FLOOD_RATE * (TRANSFER_SECONDS + 1))
    transfer = f"sleep 0.5; iperf3 --client {network.hosts['h4'].ip} --time {TRANSFER_SECONDS} --json"
    with ThreadPoolExecutor() as executor:
        flood_future = executor.submit(_run_on_host, network, "h1", flood)
        report = json.loads(_run_on_host(network, "h3", transfer))
        flood_future.result()
    return report["end"]["sum_received"]["bits_per_second"] / 1e9


def _run_on_host(network: Network, host: str | None, command: str) -> str:
    """Run the shell `command` on `host` of `network`, or in the switches' namespace if `host` is None."""
    arguments = network.wrap_command(["sh", "-c", command], network.hosts[host] if host else None)
    return processes.run_command(*arguments, env=network.environment)

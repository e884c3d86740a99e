"""What the IDS costs ordinary traffic, on Open vSwitch with its own settings.

`ours` and `baseline` are the median round trip of a new connection's first packet. `throughput_share` is
iperf3's median rate through the IDS, over that through a switch with no controller. The networks take turns.
"""

import json
import shlex
import sys
from contextlib import ExitStack, closing
from statistics import median

from benchmarks.measurement import Result, build_result
from topologies import processes
from topologies.network.controller import ControllerProcess
from topologies.network.namespaces import Network

ECHO_SERVER = """
import socket
server = socket.socket(type=socket.SOCK_DGRAM)
server.bind(("", 53))
while True:
    server.sendto(*server.recvfrom(100))
"""
ECHO_CLIENT = """
import socket, time
for _ in range(100):
    client = socket.socket(type=socket.SOCK_DGRAM)
    client.settimeout(5)
    began = time.perf_counter()
    client.sendto(bytes(40), ("10.0.0.2", 53))
    client.recv(100)
    print(time.perf_counter() - began)
    time.sleep(0.005)
"""


def run_case(rounds: int = 5) -> Result:
    """Measure each network `rounds` times, alternately."""
    with ExitStack() as stack:
        networks = {
            name: stack.enter_context(closing(Network("minimal", {})))
            for name in ("ours", "baseline", "bare")
        }
        networks["bare"].ovs.run_ofctl("add-flow", "s1", "actions=normal")
        ControllerProcess(networks["baseline"], ["benchmarks.baseline"], {}).wait_for_switches()
        ControllerProcess(networks["ours"], ["ryu_app.ids"], {}).wait_until_ready()
        for network in networks.values():
            echo = shlex.join([sys.executable, "-c", ECHO_SERVER])
            _run_on_host(
                network, "h2", f"iperf3 --server --daemon; {echo} > /dev/null 2>&1 & ping -c 2 -w 20 10.0.0.1"
            )
        delays: dict[str, list[float]] = {name: [] for name in networks}
        rates: dict[str, list[float]] = {"ours": [], "bare": []}
        for _ in range(rounds):
            for name, times in delays.items():
                times += map(
                    float,
                    _run_on_host(
                        networks[name], "h1", shlex.join([sys.executable, "-c", ECHO_CLIENT])
                    ).split(),
                )
            for name, measured in rates.items():
                report = json.loads(
                    _run_on_host(networks[name], "h1", "iperf3 --client 10.0.0.2 --time 2 --json")
                )
                measured.append(report["end"]["sum_received"]["bits_per_second"] / 1e9)
    return build_result(
        median(delays["ours"]),
        median(delays["baseline"]),
        bare=median(delays["bare"]),
        gigabits=median(rates["ours"]),
        bare_gigabits=median(rates["bare"]),
        throughput_share=median(rates["ours"]) / median(rates["bare"]),
    )


def _run_on_host(network: Network, host: str, command: str) -> str:
    return processes.run_command(
        *network.wrap_command(["sh", "-c", command], network.hosts[host]), env=network.environment
    )

"""Seconds from a SYN flood's first packet to the last one that its victim receives: the median of 20 floods.

`ours` is on the lab's Open vSwitch, and `untuned` on one with its own settings. The baseline app blocks
nobody, so `baseline` is the soonest that it could: when it has scored its first poll that holds the flood.
"""

import random
import re
import time
from collections import deque
from collections.abc import Callable
from contextlib import closing
from statistics import median

from benchmarks.measurement import Result, build_result
from detectors.flows.addresses import parse_ip, parse_mac
from detectors.flows.records import TCP
from topologies.lab import Lab
from topologies.network.controller import ControllerProcess
from topologies.network.namespaces import Network
from topologies.replay.raw_sockets import RawSocketPool

SYN_RATE = 1000  # SYNs a second
MAX_FLOOD_SECONDS = 10.0
IDLE_SECONDS = 0.3  # seconds without an arrival that mean a block


def run_case(floods: int = 20) -> Result:
    """Time `floods` floods on tuned and on default Open vSwitch."""
    tuned, untuned = (_time_blocks(floods, tuned) for tuned in (True, False))
    details = {"untuned": median(untuned), "worst": max(tuned), "worst_untuned": max(untuned)}
    return build_result(median(tuned), median(_time_baseline_scores(max(floods // 4, 1))), **details)


def _time_blocks(floods: int, tuned: bool) -> list[float]:
    """Each flood has an attacker and a victim of its own, so none profits from evidence against another."""
    with Lab(f"single,{2 * floods}", tuned=tuned, max_blocked_share=1) as lab:
        network, times = lab.start(), []
        sockets = RawSocketPool(network)
        for pair in range(floods):
            attacker = f"h{2 * pair + 1}"
            assert lab.reachable(attacker, f"h{2 * pair + 2}")
            times.append(
                _send_flood(network, sockets, pair, lambda now, arrived: now - arrived > IDLE_SECONDS)[1]
            )
            lab.wait_for_block(attacker, timeout=2)
        return times


def _time_baseline_scores(floods: int) -> list[float]:
    times = []
    for _ in range(floods):
        with closing(Network("minimal", ovs_config={})) as network:
            controller = ControllerProcess(network, ["benchmarks.baseline"], {})
            controller.wait_for_switches()
            sockets = RawSocketPool(network)
            sockets.announce_macs()

            def has_scored(*_: float, controller: ControllerProcess = controller) -> bool:
                return bool(re.search(r"scored \d\d+ entries", controller.log_path.read_text()))

            times.append(_send_flood(network, sockets, 0, has_scored)[0])
    return times


def _send_flood(
    network: Network, sockets: RawSocketPool, pair: int, is_finished: Callable[[float, float], bool]
) -> tuple[float, float]:
    """Return when `is_finished` became true, and when the last packet that arrived was sent."""
    attacker, victim = [*network.hosts.values()][2 * pair : 2 * pair + 2]
    addresses = (
        parse_mac(attacker.mac),
        parse_mac(victim.mac),
        0,
        *parse_ip(f"{attacker.ip}"),
        *parse_ip(f"{victim.ip}"),
    )
    arrivals = deque([0.0], maxlen=1)
    time.sleep(random.random())  # so that floods begin at any phase of the polls
    start_time, sent = time.monotonic(), 0
    while (now := time.monotonic() - start_time) < MAX_FLOOD_SECONDS and not is_finished(now, arrivals[0]):
        while sent <= now * SYN_RATE:
            sockets.send_frame(
                (*addresses, TCP, 32768 + sent, 80, True, False, 54), 2 * pair, 2 * pair + 1, arrivals, now
            )
            sent += 1
        time.sleep(1 / SYN_RATE)
        sockets.receive_frames()
    return now, arrivals[0]

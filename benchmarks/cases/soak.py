"""A simulated day with ten million forged senders and a slow scan among them, through the whole controller.

Its clock runs 200 times as fast, and a simulated switch obeys its blocks. Memory counts all its processes.
"""

import time
from pathlib import Path

import numpy as np

from benchmarks.fake_switch import FakeSwitch, encode_entries
from benchmarks.manager import run_manager
from benchmarks.measurement import Result, get_pss_mb
from detectors.events import Block, Event
from detectors.flows.addresses import parse_ip
from detectors.flows.records import ATTACK, Records
from detectors.settings import Settings
from detectors.simulation.virtual_switch import DATAPATH_ID, VirtualSwitch
from ryu_app.api.client import ApiClient
from ryu_app.store.event_state import update_active_blocks
from ryu_app.store.reader import EventReader
from topologies.scenarios import BENIGN
from topologies.scenarios.builder import TrafficBuilder, make_hosts

HOURS, SENDERS, SPEED = 24, 10_000_000, 200
SCAN_START_TIME, SCANNER = 12 * 3600, "10.200.0.7"


def _generate_hour(hour: int) -> Records:
    """The flood, the scan and the benign users all reach one server through one gateway."""
    builder, count = TrafficBuilder([0, hour]), SENDERS // HOURS
    builder.end_time = 3590
    BENIGN["office"](builder)
    users = make_hosts(
        builder.gateway["mac"], parse_ip("10.201.0.1")[1] + builder.rng.integers(50, size=2000)
    )
    builder.add_tcp(
        builder.rng.uniform(0, builder.end_time, len(users)), users, builder.victim, 443, 500, 20_000
    )
    builder.label = ATTACK
    spoofed = make_hosts(builder.gateway["mac"], parse_ip("11.0.0.0")[1] + hour * count + np.arange(count))
    timestamp = np.linspace(600 * (hour == 0), 3599.9, count)
    builder.add_failed_syn(timestamp, spoofed, builder.victim, 443, False)
    if hour * 3600 >= SCAN_START_TIME:
        scanner, ports = (
            make_hosts(builder.gateway["mac"], parse_ip(SCANNER)[1]),
            builder.rng.integers(1, 10_000, 60),
        )
        builder.add_failed_syn(60.0 * np.arange(60), scanner, builder.local_hosts[2], ports, True)
    exchanges = builder.build_exchanges()
    exchanges["start"] += 3600 * hour
    return exchanges[exchanges["start"] < 3600 * (hour + 1)]


class _SimulatedSwitch:
    """The day's traffic as a switch counts it, under the blocks that the controller has saved."""

    def __init__(self, state_dir: Path) -> None:
        self._reader, self._row = EventReader(state_dir), 0
        self._switch = VirtualSwitch(map(_generate_hour, range(HOURS)), Settings().idle_timeout)
        self._switch.poll_entries(0)  # loads the compiled code
        self._blocks: dict[int, Block] = {}
        self.events: list[tuple[float, Event]] = []  # each with the day's time at which it was seen
        self._start_time = time.monotonic()

    @property
    def now(self) -> float:
        return (time.monotonic() - self._start_time) * SPEED

    def get_flow_stats(self) -> bytes:
        for self._row, event in (new_events := self._reader.read_events(self._row)):  # noqa: B020
            update_active_blocks(self._blocks, event)
            self.events.append((self.now, event))
        if new_events:
            self._switch.set_rules(block.rule for block in self._blocks.values())
        return encode_entries(self._switch.poll_entries(self.now), SPEED)


def run_case() -> Result:
    """Run the day, and sample memory and disk use every simulated hour."""
    memory, disk = [], []
    with run_manager("ryu_app.ids", speed=SPEED, poll_interval=10) as manager:
        manager.wait_for_log("the API is at")
        client, switch = ApiClient(manager.directory), _SimulatedSwitch(manager.directory)
        FakeSwitch(manager.port, DATAPATH_ID, switch.get_flow_stats)
        for hour in range(1, HOURS + 1):
            time.sleep(max(3600 * hour - switch.now, 0) / SPEED)
            status = client.get_json("/api/status")
            children = status["children"]
            memory.append(sum(map(get_pss_mb, [manager.pid, *(child["pid"] for child in children)])))
            disk.append(sum(file.stat().st_size for file in manager.directory.rglob("[!.]*")) / 1e6)
    blocked = {
        event.ip: timestamp for timestamp, event in reversed(switch.events) if isinstance(event, Block)
    }
    return {
        "megabytes_by_hour": [round(size) for size in memory],
        "disk_megabytes_by_hour": [round(size, 1) for size in disk],
        "entries": status["totals"]["entries"],
        "polls_shed": sum(child["shed"] for child in children),
        "restarts": sum(child["restarts"] for child in children),
        "flood_limited": None in blocked,
        "scan_blocked_after": blocked[SCANNER] - SCAN_START_TIME if SCANNER in blocked else None,
        "others_blocked": len(blocked.keys() - {None, SCANNER}),
    }

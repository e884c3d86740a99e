"""100 simulated switches of 10,000 entries each, polled every 5 s by the whole controller.

The times are CPU seconds for one round. The baseline could not finish one, so its time is that of one switch,
times 100. A poll is missed if a switch was not asked in time, or if the engine had to shed its round.
"""

import time
from functools import partial
from typing import Any

from benchmarks.cases.poll import measure_baseline_poll
from benchmarks.fake_switch import FakeSwitch, generate_flow_stats
from benchmarks.manager import get_cpu_seconds, run_manager
from benchmarks.measurement import Result, build_result
from ryu_app.api.client import ApiClient

SWITCHES, ENTRIES, INTERVAL, ROUNDS = 100, 10_000, 5, 8


def run_case() -> Result:
    """Measure the CPU time of the controller and the engine over several rounds."""
    with run_manager("ryu_app.ids", poll_interval=INTERVAL) as manager:
        manager.wait_for_log("the API is at")
        switches = [
            FakeSwitch(manager.port, datapath_id, partial(_generate_table, datapath_id))
            for datapath_id in range(1, SWITCHES + 1)
        ]
        manager.wait_for_log("forwarded by", SWITCHES)
        client = ApiClient(manager.directory)
        pids = [manager.pid, _get_engine_health(client.get_json("/api/status"))["pid"]]
        time.sleep(2 * INTERVAL)  # in the first round every entry is new
        start_time, cpu_before = time.monotonic(), [get_cpu_seconds(pid) for pid in pids]
        time.sleep(ROUNDS * INTERVAL)
        controller, engine = (
            get_cpu_seconds(pid) - before for pid, before in zip(pids, cpu_before, strict=True)
        )
        poll_counts = [sum(timestamp >= start_time for timestamp in switch.poll_times) for switch in switches]
        status = client.get_json("/api/status")
    missed = (
        sum(max(ROUNDS - polls, 0) for polls in poll_counts) + SWITCHES * _get_engine_health(status)["shed"]
    )
    rounds = max(max(poll_counts), 1)
    return build_result(
        (controller + engine) / rounds,
        SWITCHES * measure_baseline_poll(ENTRIES),
        polls=sum(poll_counts),
        polls_missed=missed,
        controller_cpu=controller / rounds,
        engine_cpu=engine / rounds,
        blocks=status["blocks"],
    )


def _generate_table(switch: int) -> bytes:
    return generate_flow_stats(ENTRIES, time.monotonic(), seed=switch)


def _get_engine_health(status: dict[str, Any]) -> dict[str, Any]:
    return next(child for child in status["children"] if child["name"] == "engine")

"""The controller's longest event-loop pause while it polls 10,000 entries each second.

Workers train only now and then, so two processes train the same detectors without a break beside ours.
"""

import os
import re
import time
from multiprocessing import get_context
from typing import Any

from benchmarks.fake_switch import FakeSwitch, generate_flow_stats
from benchmarks.manager import run_manager
from benchmarks.measurement import Result, build_result
from detectors.model import Model

ENTRIES, SECONDS = 10_000, 12


def run_case() -> Result:
    """Measure the longest pause of both apps."""
    baseline_pause, baseline_polls = measure_longest_pause("benchmarks.baseline")
    context = get_context("spawn")
    started = context.Semaphore(0)
    trainers = [
        context.Process(target=train_forever, args=[name, started], daemon=True)
        for name in ("iforest", "netsight")
    ]
    try:
        for trainer in trainers:
            trainer.start()
        if not all(started.acquire(timeout=60) for _ in trainers):
            raise RuntimeError("a trainer did not start")
        ours, polls = measure_longest_pause("ryu_app.ids")
        return build_result(
            ours,
            baseline_pause,
            polls=polls,
            baseline_polls=baseline_polls,
            trainers=sum(t.is_alive() for t in trainers),
        )
    finally:
        for trainer in trainers:
            trainer.kill()


def measure_longest_pause(app: str) -> tuple[float, int]:
    """Return the longest event-loop pause of `app` in seconds, and its number of polls."""
    plain = app != "ryu_app.ids"
    with run_manager(app, "benchmarks.heartbeat") as manager:
        switch = FakeSwitch(
            manager.port, 1, lambda: generate_flow_stats(ENTRIES, time.monotonic(), plain=plain)
        )
        manager.wait_for_log("switch 1 is ready")
        skipped = len(manager.log)
        time.sleep(SECONDS)
        pauses = re.findall(r"paused (\S+)", manager.log[skipped:])
        return max(map(float, pauses), default=0.001), len(switch.poll_times)


def train_forever(name: str, started: Any) -> None:
    """Fit detector `name` in a loop, after releasing the semaphore `started`."""
    os.environ["OMP_NUM_THREADS"] = "1"
    os.nice(10)  # as a worker does
    examples = Model.load().validation_set
    started.release()
    while True:
        Model.fit(examples.X, examples.y, [name])

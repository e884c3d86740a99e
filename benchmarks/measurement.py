"""Timing, memory and the result format that all cases share."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

Result = dict[str, Any]


def build_result(ours: float, baseline: float, **details: Any) -> Result:
    """Return a result from the times `ours` and `baseline`, with `details`. A ratio above 1 favours ours."""
    return {"ours": ours, "baseline": baseline, "ratio": baseline / ours, **details}


def measure_best_time(
    run_count: int, job: Callable[[], object], clock: Callable[[], float] = time.perf_counter
) -> float:
    """Return the shortest of `run_count` runs of `job`, in seconds of `clock`."""
    durations = []
    for _ in range(run_count):
        start_time = clock()
        job()
        durations.append(clock() - start_time)
    return min(durations)


def get_pss_mb(pid: int) -> float:
    """Return the proportional set size of process `pid` in MB."""
    lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("Pss:")) * 1024 / 1e6

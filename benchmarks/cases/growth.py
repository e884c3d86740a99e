"""`train` and each `evaluate`, start-up included, on a CICFlowMeter CSV of usual size and ten times that.

`ours` is the time of all four on the large file, and `baseline` ten times that on the small one, so a ratio
of 1 or more means that nothing grows faster than its job.
"""

import tempfile
from functools import partial
from pathlib import Path

from benchmarks.cases.startup import RYU_IDS
from benchmarks.flow_logs import generate_working_day, write_cicflowmeter
from benchmarks.measurement import Result, build_result, measure_best_time
from topologies import processes

COMMANDS = {
    "train": "train day.csv --output model",
    "evaluate hybrid": "evaluate hybrid day.csv",
    "evaluate iforest": "evaluate iforest day.csv",
    "evaluate netsight": "evaluate netsight --train day.csv --shifted other.csv",
}


def run_case(rows: int = 30_000) -> Result:
    """Time each command on `rows` rows and on ten times as many."""
    _time_commands(rows // 10)  # a fresh install compiles once
    small, large = _time_commands(rows), _time_commands(10 * rows)
    details = {name: {"usual": small[name], "large": large[name]} for name in COMMANDS}
    return build_result(sum(large.values()), 10 * sum(small.values()), rows=rows, **details)


def _time_commands(rows: int) -> dict[str, float]:
    """More rows make a longer day, and not a busier one."""
    with tempfile.TemporaryDirectory() as directory:
        for seed, name in enumerate(("day.csv", "other.csv")):
            write_cicflowmeter(generate_working_day(rows, seed, seconds=rows / 10), Path(directory, name))
        return {
            name: measure_best_time(
                1, partial(processes.run_command, RYU_IDS, *arguments.split(), cwd=directory)
            )
            for name, arguments in COMMANDS.items()
        }

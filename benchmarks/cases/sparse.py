"""The whole `ryu-ids analyze` on 30,000 rows spread over a day, beside the same rows within five minutes."""

import tempfile
from pathlib import Path

from benchmarks.cases.analyze import time_analysis
from benchmarks.flow_logs import generate_working_day, write_cicflowmeter
from benchmarks.measurement import Result, build_result

SPARSE_SECONDS, DENSE_SECONDS = 86_400, 300


def run_case(rows: int = 30_000, run_count: int = 3) -> Result:
    """Return the shortest of `run_count` runs on each file of `rows` rows. The first run may compile."""
    with tempfile.TemporaryDirectory() as directory:
        paths = {seconds: Path(directory) / f"{seconds}.csv" for seconds in (SPARSE_SECONDS, DENSE_SECONDS)}
        for seconds, path in paths.items():
            write_cicflowmeter(generate_working_day(rows, seconds=seconds), path)
        runs = [[time_analysis(path)[1] for path in paths.values()] for _ in range(run_count)]
    sparse_seconds, dense_seconds = map(min, zip(*runs, strict=True))
    return build_result(sparse_seconds, dense_seconds, rows=rows)

"""The whole `ryu-ids analyze` on a 2-million-row CICFlowMeter CSV, beside pandas.read_csv only loading it."""

import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.flow_logs import ATTACKERS, generate_working_day, write_cicflowmeter
from benchmarks.measurement import Result, build_result

# The peak that getrusage gives for a child would include its parent's.
_PRINT_PEAK = (
    "import atexit, sys; atexit.register(lambda: sys.stderr.write(open('/proc/self/status').read()))\n"
)
_ANALYZE = "from ryu_app.cli import main; main()"
_PANDAS = """
import pandas, time
began = time.perf_counter()
pandas.read_csv(sys.argv[1])
print(time.perf_counter() - began)
"""


def _run_python(code: str, *arguments: str | Path) -> tuple[str, float, int]:
    """Run `code` in a new interpreter, and return its output, seconds and peak memory in MB."""
    start_time = time.perf_counter()
    process = subprocess.run(
        [sys.executable, "-c", _PRINT_PEAK + code, *arguments], capture_output=True, text=True
    )
    if process.returncode or not (peak := re.search(r"VmHWM:\s*(\d+)", process.stderr)):
        raise RuntimeError(process.stderr)
    return process.stdout, time.perf_counter() - start_time, round(int(peak[1]) * 1024 / 1e6)


def time_analysis(path: Path) -> tuple[str, float, int]:
    """Run `ryu-ids analyze` on `path`, and return its JSON, seconds and peak memory in MB."""
    return _run_python(_ANALYZE, "analyze", path, "--json")


def run_case(rows: int = 2_000_000) -> Result:
    """Time both on `rows` rows. Only ours includes starting Python and its imports."""
    with tempfile.TemporaryDirectory() as directory:
        small, large = Path(directory) / "small.csv", Path(directory) / "large.csv"
        write_cicflowmeter(generate_working_day(rows // 100), small)
        write_cicflowmeter(generate_working_day(rows), large)
        time_analysis(small)  # a fresh install compiles once
        output, ours, peak = time_analysis(large)
        baseline, _, baseline_peak = _run_python(_PANDAS, large)
        size = large.stat().st_size
    blocked = {block["ip"] for block in json.loads(output)["blocks"]}
    return build_result(
        ours,
        float(baseline),
        rows=rows,
        file_mb=round(size / 1e6),
        peak_mb=peak,
        baseline_peak_mb=baseline_peak,
        attackers_blocked=f"{len(blocked & set(ATTACKERS.values()))} of {len(ATTACKERS)}",
        others_blocked=len(blocked - set(ATTACKERS.values())),
    )

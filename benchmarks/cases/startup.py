"""Seconds until each interface is usable, with the compiled code cached: the best of three.

`ours` and `baseline` run from the start of `ryu-manager` until a waiting switch forwards. `scoring` runs on
until the detectors are ready, and `analyze` reads a capture of 2,000 packets with all three.
"""

import sys
import tempfile
import time
from contextlib import closing
from itertools import islice
from pathlib import Path

import dpkt

from benchmarks.measurement import Result, build_result, measure_best_time
from topologies import processes
from topologies.network.controller import ControllerProcess
from topologies.network.namespaces import Network
from topologies.replay.frames import iter_timed_frames
from topologies.scenarios import scenario

RYU_IDS = str(Path(sys.executable).with_name("ryu-ids"))


def run_case(runs: int = 3) -> Result:
    """Return the best of `runs` start-ups of each interface."""
    with tempfile.NamedTemporaryFile(suffix=".pcap") as capture:
        writer = dpkt.pcap.Writer(capture)
        for timestamp, frame in islice(iter_timed_frames(next(scenario("demo").iter_chunks())), 2000):
            writer.writepkt(frame, timestamp)
        capture.flush()
        analyze = measure_best_time(runs, lambda: processes.run_command(RYU_IDS, "analyze", capture.name))
    ours = [_time_start_up("ryu_app.ids", "ryu-ids is ready") for _ in range(runs)]
    baseline = [_time_start_up("benchmarks.baseline", "baseline is ready") for _ in range(runs)]
    return build_result(
        min(forwarding for forwarding, _ in ours),
        min(forwarding for forwarding, _ in baseline),
        scoring=min(scoring for _, scoring in ours),
        help=measure_best_time(runs, lambda: processes.run_command(RYU_IDS, "--help")),
        analyze=analyze,
    )


def _time_start_up(app: str, ready_line: str) -> tuple[float, float]:
    with closing(Network("minimal", ovs_config={})) as network:
        start_time = time.perf_counter()
        controller = ControllerProcess(network, [app], {})
        controller.wait_for_switches()
        forwarding = time.perf_counter() - start_time
        controller.wait_for_log_line(ready_line)
        return forwarding, time.perf_counter() - start_time

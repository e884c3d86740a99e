"""Each reader on 100,000 rows and on ten times as many, beside what users load the larger file with."""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import dpkt
import pandas as pd

from benchmarks.flow_logs import SENSOR_WRITERS, WRITERS, generate_working_day
from benchmarks.measurement import Result, build_result, measure_best_time
from detectors.traces import read_trace


def _parse_with_dpkt(path: Path) -> None:
    with path.open("rb") as file:
        for _, frame in dpkt.pcap.Reader(file):
            dpkt.ethernet.Ethernet(frame)


# Besides pandas.read_csv. These only load: none of them sorts or normalises.
_BASELINE_LOADERS: dict[str, Any] = {
    "zeek": partial(pd.read_csv, sep="\t", comment="#", header=None),
    "zeek-json": partial(pd.read_json, lines=True),
    "zeek-parquet": None,  # pandas needs another package for it
    "suricata": partial(pd.read_json, lines=True),
    "kyoto": partial(pd.read_csv, sep="\t", header=None),
    "pcap": _parse_with_dpkt,
}


def _read_whole_trace(path: Path) -> None:
    for _ in read_trace(path).iter_chunks():
        pass


def run_case(rows: int = 100_000) -> Result:
    """`growth` is the time for ten times the rows, as a multiple: 10 is linear."""
    days, formats = (generate_working_day(rows), generate_working_day(10 * rows)), {}
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "day"
        for name, write in (WRITERS | SENSOR_WRITERS).items():
            write(days[0], path)
            small = measure_best_time(2, partial(_read_whole_trace, path))
            write(days[1], path)
            large = measure_best_time(2, partial(_read_whole_trace, path))
            formats[name] = {
                "ours": large,
                "rows_a_second": round(10 * rows / large),
                "growth": large / small,
            }
            if load := _BASELINE_LOADERS.get(name, pd.read_csv):
                formats[name] |= build_result(large, measure_best_time(2, partial(load, path)))
    comparable = [result for result in formats.values() if "baseline" in result]
    ours, baseline = (sum(result[side] for result in comparable) for side in ("ours", "baseline"))
    return build_result(ours, baseline, **formats)

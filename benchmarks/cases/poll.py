"""CPU time from a reply's bytes to events, for the default engine at one poll a second of a busy table."""

import pickle
import time
from collections.abc import Callable
from statistics import mean

from benchmarks import baseline
from benchmarks.fake_switch import FLOWS, generate_flow_stats, iter_multipart_reply
from benchmarks.measurement import Result, build_result, measure_best_time
from detectors.engine import Engine
from detectors.flows.records import ENTRY, concatenate_records
from detectors.model import Model
from detectors.settings import Settings
from ryu_app.framework import ofp, parser
from ryu_app.openflow.channel import Channel
from ryu_app.openflow.counters import FlowStatsCollector
from ryu_app.openflow.decode import FLOW_STATS, FlowStatsBuffer

SIZES = (1_000, 10_000, 100_000)
WARM_UP_POLLS, POLL_COUNT = 3, 12


def run_case() -> Result:
    """Time a poll of each size."""
    ours, baseline_times = (
        {size: measure_engine_polls(size) for size in SIZES},
        {size: measure_baseline_poll(size) for size in SIZES},
    )
    details: dict[str, float] = {}
    for size in SIZES:
        details |= {
            f"ours_{size}": mean(ours[size][WARM_UP_POLLS:]),
            f"baseline_{size}": baseline_times[size],
        }
    details["ours_10000_all_new"] = ours[10_000][0]
    return build_result(details["ours_10000"], baseline_times[10_000], **details)


def measure_engine_polls(size: int) -> list[float]:
    """Return the CPU time of each poll of `size` entries. Pickling models the transfer to the engine."""
    engine = Engine(Model.load(), Settings())
    channel, collector = Channel(0, print), FlowStatsCollector(1, 15, None)

    def process_poll(now: int, parts: list[bytes]) -> None:
        request = parser.OFPFlowStatsRequest(None)
        channel.send_request(
            now,
            "a poll",
            [request],
            lambda result: collector.add_poll(now, FlowStatsBuffer.from_bytes(result.body, FLOW_STATS)),
        )
        for part in parts:
            channel.handle_reply(part)
        entries = concatenate_records([entries for entries, _ in collector.pop_readings()], ENTRY)
        assert len(entries) == size
        engine.step(100.0 + now, pickle.loads(pickle.dumps(entries, pickle.HIGHEST_PROTOCOL)))

    return [
        _measure_cpu_time(
            process_poll, now, list(iter_multipart_reply(now, FLOWS, generate_flow_stats(size, now)))
        )
        for now in range(POLL_COUNT)
    ]


def measure_baseline_poll(size: int) -> float:
    """Return the CPU time of the baseline app for one poll of `size` entries."""
    forest = baseline.train_forest()
    parts = list(iter_multipart_reply(0, FLOWS, generate_flow_stats(size, 0, plain=True)))

    def process_poll() -> None:
        replies = [parser.msg_parser(None, 4, ofp.OFPT_MULTIPART_REPLY, len(part), 0, part) for part in parts]
        assert (
            len(baseline.score_flow_stats(forest, [stat for reply in replies for stat in reply.body])) == size
        )

    return measure_best_time(3 if size <= 10_000 else 1, process_poll, time.process_time)


def _measure_cpu_time(job: Callable[..., None], *arguments: object) -> float:
    return measure_best_time(1, lambda: job(*arguments), time.process_time)

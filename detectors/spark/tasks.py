"""The functions that run on Spark's executors, and the data that they exchange."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

import numpy as np

from detectors.adaptation import Panel
from detectors.anomaly.aggregation import UsageAggregator
from detectors.contract import ScoredFlows
from detectors.engine import StepStats
from detectors.errors import InputError
from detectors.flows.connections import ConnectionTracker
from detectors.flows.records import ATTACK, Flows, Records
from detectors.settings import Settings
from detectors.simulation.polling import iter_poll_times
from detectors.simulation.virtual_switch import VirtualSwitch
from detectors.spark.parameters import WARM_UP_SECONDS
from detectors.traces.detection import TabularFile, TraceFile
from detectors.traces.exchanges import hash_connections
from detectors.traces.external_sort import ExternalSorter
from detectors.traces.format_spec import FormatSpec
from detectors.traces.read_stats import ReadStats
from detectors.traces.reader import postprocess_records, read_file


@dataclass(frozen=True)
class RecordChunk:
    """Some `records` of a trace. `pending_format` is their format if they still need its postprocessing.

    `sort_key` orders records with equal times deterministically, whichever task finishes first.
    """

    sort_key: tuple[int, ...]
    records: Records
    pending_format: FormatSpec | None = None


@dataclass(frozen=True)
class TimePartition:
    """The period from `start_time` to `end_time`, with the `exchanges` active in it or in its warm-up."""

    start_time: float
    end_time: float
    exchanges: ExternalSorter

    def iter_polls(self, settings: Settings) -> Iterator[tuple[float, Flows, ConnectionTracker]]:
        """Yield the time, flows and tracker of each poll under `settings`, from the start of the warm-up."""
        switch, tracker = VirtualSwitch(self.exchanges, settings.idle_timeout), ConnectionTracker(settings)
        if self.start_time > WARM_UP_SECONDS:
            switch.poll_entries(self.start_time - WARM_UP_SECONDS)
        poll_times = iter_poll_times(switch, tracker, settings.poll_interval)
        for now in takewhile(lambda now: now < self.end_time, poll_times):
            yield now, tracker.process_poll(now, switch.poll_entries(now)), tracker


def get_pending_format(file: TraceFile) -> FormatSpec | None:
    """Return the format of `file` if its records need postprocessing, else None."""
    return file.format if isinstance(file, TabularFile) and file.format.postprocess else None


def read_chunks(indexed_file: tuple[int, TraceFile]) -> Iterator[RecordChunk | ReadStats | InputError]:
    """Yield the statistics and chunks of the file in `indexed_file`, or the error that reading it raised."""
    file_index, file = indexed_file
    sorter, stats = ExternalSorter("start"), ReadStats()
    try:
        for _ in read_file(file, sorter, stats):
            pass
    except InputError as error:
        yield error
        return
    yield stats
    for chunk_index, records in enumerate(sorter):
        records["label"] = records["label"].clip(max=ATTACK)  # class indices differ between tasks
        yield RecordChunk((file_index, chunk_index), records, get_pending_format(file))


def split_by_connection(
    group_count: int, chunk: RecordChunk
) -> Iterator[tuple[tuple[str, int], RecordChunk]]:
    """Split `chunk` into `group_count` groups by connection hash, keyed by format name and group index."""
    group_indices = hash_connections(chunk.records) % group_count
    format_name = chunk.pending_format.name if chunk.pending_format else ""
    for index in np.unique(group_indices).tolist():
        records = chunk.records[group_indices == index]
        yield (format_name, index), replace(chunk, sort_key=(*chunk.sort_key, index), records=records)


def postprocess_group(group: Iterable[RecordChunk]) -> Iterator[RecordChunk | ReadStats]:
    """Yield the chunks of `group` after their format's postprocessing, and the statistics of that step."""
    first_chunk = min(group, key=lambda chunk: chunk.sort_key)
    if not (spec := first_chunk.pending_format):
        yield from group
        return
    stats = ReadStats()
    batches = postprocess_records(spec, _sort_records(group, spec.group_key), stats)
    for index, records in enumerate(filter(len, batches)):
        yield RecordChunk((*first_chunk.sort_key, index), records)
    yield stats


def summarize_chunk(chunk: RecordChunk) -> tuple[float, float, int, bool]:
    """Return the first and last start time of `chunk`, its length, and whether it has recorded ports."""
    records = chunk.records
    return records["start"].min(), records["start"].max(), len(records), bool(records["port"].any())


def split_by_time(
    time_origin: float, partition_seconds: float, chunk: RecordChunk
) -> Iterator[tuple[int, RecordChunk]]:
    """Yield the index of each partition of `partition_seconds` and the records of `chunk` that it needs.

    Start times are made relative to `time_origin`.
    """
    records = chunk.records.copy()
    records["start"] -= time_origin
    first_indices = records["start"] // partition_seconds
    last_indices = (records["start"] + records["duration"] + WARM_UP_SECONDS) // partition_seconds
    for index in range(int(first_indices.min()), int(last_indices.max()) + 1):
        if (is_needed := (first_indices <= index) & (index <= last_indices)).any():
            yield index, replace(chunk, records=records[is_needed])


def build_partition(partition_seconds: float, index: int, chunks: Iterable[RecordChunk]) -> TimePartition:
    """Return partition `index`, of length `partition_seconds`, with the records of `chunks`."""
    exchanges = _sort_records(chunks, "start")
    return TimePartition(index * partition_seconds, (index + 1) * partition_seconds, exchanges)


def iter_partition_exchanges(partition: TimePartition) -> Iterator[Records]:
    """Yield the exchanges that start within `partition`."""
    return (records[records["start"] >= partition.start_time] for records in partition.exchanges)


def iter_partition_flows(settings: Settings, partition: TimePartition) -> Iterator[Flows]:
    """Yield the flows of each non-empty poll within `partition`, under `settings`."""
    polls = partition.iter_polls(settings)
    return (flows for now, flows, _ in polls if now >= partition.start_time and len(flows))


def score_partition(
    broadcast_model: Any, settings: Settings, partition: TimePartition
) -> Iterator[tuple[StepStats, Records, list[ScoredFlows], Records]]:
    """Yield the statistics, verified sources, scores and USAGE rows of each poll within `partition`.

    The scores are those of `broadcast_model`, frozen, under `settings`.
    """
    panel = Panel(broadcast_model.value, settings, frozen=True)
    aggregator = UsageAggregator(settings.anomaly_window)
    for now, flows, tracker in partition.iter_polls(settings):
        scored_batches = panel.score_flows(now, flows)
        usage_rows = aggregator.add_scores(now, scored_batches)
        if now >= partition.start_time:
            stats = StepStats(now, tracker.new_packets, tracker.new_bytes, len(flows))
            yield stats, tracker.verified_sources, scored_batches, usage_rows


def _sort_records(chunks: Iterable[RecordChunk], field_name: str) -> ExternalSorter:
    sorter = ExternalSorter(field_name)
    for chunk in sorted(chunks, key=lambda chunk: chunk.sort_key):
        sorter.add_records(chunk.records)
    return sorter

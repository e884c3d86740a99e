"""The driver side: connects to Spark, distributes the tasks, and consumes their results in order of time."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
lazy from py4j.protocol import Py4JError  # type: ignore[import-untyped]
lazy from pyspark import SparkConf, SparkContext, StorageLevel
lazy from pyspark.errors import PySparkException

from detectors.engine import Engine
from detectors.errors import InputError
from detectors.events import Event
from detectors.flows.records import Flows, Records
from detectors.metrics import compute_metrics
from detectors.model import Model
from detectors.result import AnalysisResult, Timeline
from detectors.settings import Settings
from detectors.simulation.virtual_switch import VirtualSwitch
from detectors.spark.parameters import MAX_PARTITION_SECONDS, TARGET_PARTITION_EXCHANGES, WARM_UP_SECONDS
from detectors.spark.tasks import (
    RecordChunk,
    TimePartition,
    build_partition,
    get_pending_format,
    iter_partition_exchanges,
    iter_partition_flows,
    postprocess_group,
    read_chunks,
    score_partition,
    split_by_connection,
    split_by_time,
    summarize_chunk,
)
from detectors.traces.detection import TraceFile
from detectors.traces.read_stats import ReadStats
from detectors.traces.reader import build_trace, detect_trace_files


@contextmanager
def open_cluster_trace(
    master: str, paths: Iterable[str | Path], format: str | None = None
) -> Iterator[ClusterTrace]:
    """Connect to the Spark URL `master`, and read the trace files at `paths` on its workers.

    `format` names their format, which is detected by default. Every worker needs ryu-ids installed, and the
    files at the same paths.
    """
    if find_spec("pyspark") is None:
        raise InputError("--spark needs Java 17 or newer, and in the checkout: pip install '.[spark]'")
    files = detect_trace_files([Path(path).resolve() for path in paths], format)
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    if master.startswith(("local", "spark://localhost:", "spark://127.")):
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    config = SparkConf().setAll([("spark.ui.enabled", "false"), ("spark.ui.showConsoleProgress", "false")])
    try:
        with SparkContext(master, "ryu-ids", conf=config) as spark:
            yield ClusterTrace(spark, files)
    except (Py4JError, PySparkException) as error:
        cause = str(getattr(error, "java_exception", error)).partition("\n")[0]
        raise InputError(
            f"Spark at {master} is unreachable or failed (see its log above): {cause}"
        ) from error


class ClusterTrace:
    """A trace whose `files` are read, one task each, and stored by the workers of the context `spark`.

    The attribute `trace` is a `Trace` that streams the records back to the driver.
    """

    def __init__(self, spark: Any, files: list[TraceFile]) -> None:
        self._spark, self._read_stats = spark, ReadStats()
        task_count = max(spark.defaultParallelism, len(files))
        chunks = self._persist_chunks(spark.parallelize(enumerate(files), len(files)).flatMap(read_chunks))
        if any(map(get_pending_format, files)):
            groups = chunks.flatMap(partial(split_by_connection, task_count)).groupByKey(task_count)
            chunks = self._persist_chunks(groups.values().flatMap(postprocess_group))
        self._chunks = chunks
        summaries = np.array(chunks.map(summarize_chunk).collect()).reshape(-1, 4)
        exchange_count = int(summaries[:, 2].sum())
        self.trace = build_trace(files, self._iter_exchanges, exchange_count, self._read_stats)
        self._is_recording = bool(summaries[:, 3].any())
        self._time_origin = summaries[:, 0].min()
        duration = summaries[:, 1].max() - self._time_origin
        partition_count = max(spark.defaultParallelism, exchange_count / TARGET_PARTITION_EXCHANGES)
        partition_seconds = np.clip(duration / partition_count, WARM_UP_SECONDS, MAX_PARTITION_SECONDS)
        self._partition_seconds = float(partition_seconds)

    def iter_flows(self, settings: Settings) -> Iterator[Flows]:
        """Yield the flows of each poll under `settings`, like `training.iter_polled_flows`."""
        return self._map_partitions(partial(iter_partition_flows, settings))

    def analyze_trace(self, model: Model, settings: Settings) -> AnalysisResult:
        """Analyse the trace with the classifiers of `model` frozen, and with `settings` in alert mode.

        Rules cannot be enforced, because a task does not know which blocks are active in its partition.
        """
        settings = settings.model_copy(update={"mode": "alert"})
        engine = Engine(model, settings)  # `apply_scores` trains only the baseline and the anomaly detectors
        events: list[Event] = []
        timeline, switch = Timeline(settings.poll_interval), VirtualSwitch([], settings.idle_timeout)
        task = partial(score_partition, self._spark.broadcast(model), settings)
        for stats, verified_sources, scored_batches, usage_rows in self._map_partitions(task):
            # Unless they were recorded, each task assigned its own port numbers: make them consistent.
            arrays = (verified_sources, usage_rows, *(batch.flows.rows for batch in scored_batches))
            for rows in () if self._is_recording else arrays:
                macs, mac_indices = np.unique(rows["mac"], return_inverse=True)
                rows["port"] = np.array([*map(switch.get_port, macs)])[mac_indices]
            events += engine.apply_scores(stats, verified_sources, scored_batches, usage_rows)
            timeline.add_step(stats)
        metrics = compute_metrics(engine.confusion_matrix) if self.trace.classes else None
        return AnalysisResult(self.trace, events, timeline, metrics=metrics)

    def _persist_chunks(self, results: Any) -> Any:
        """Persist the RDD `results`, merge its statistics or raise its error, and return its chunks."""
        results = results.persist(StorageLevel.DISK_ONLY)
        for item in results.filter(lambda item: not isinstance(item, RecordChunk)).collect():
            if isinstance(item, InputError):
                raise item
            self._read_stats.merge_counts(item)
            self._read_stats.original_addresses |= item.original_addresses
            if item.classes:
                self._read_stats.classes = {"benign": "benign", "attack": "attack"}
        return results.filter(lambda item: isinstance(item, RecordChunk))

    def _iter_exchanges(self) -> Iterator[Records]:
        return self._map_partitions(iter_partition_exchanges)

    def _map_partitions(self, task: Callable[[TimePartition], Iterable[Any]]) -> Iterator[Any]:
        """Run `task` on all partitions in parallel, and yield the persisted results in order of time."""
        partition_seconds = self._partition_seconds
        keyed_chunks = self._chunks.flatMap(partial(split_by_time, self._time_origin, partition_seconds))
        keys = sorted(keyed_chunks.keys().distinct().collect())
        rdd_indices = {key: index for index, key in enumerate(keys)}
        groups = keyed_chunks.groupByKey(len(rdd_indices), rdd_indices.__getitem__)
        results = groups.flatMap(lambda group: task(build_partition(partition_seconds, *group)))
        results.persist(StorageLevel.DISK_ONLY).count()
        yield from results.toLocalIterator()
        results.unpersist()

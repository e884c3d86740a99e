"""Offline training: extracts labelled examples and a baseline from traces, and fits a model to them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from detectors.anomaly import AnomalyPath
from detectors.baseline.site import SiteBaseline
from detectors.contract import Arrays, ScoredFlows
from detectors.errors import InputError
from detectors.examples import Examples
from detectors.flows.connections import ConnectionTracker
from detectors.flows.features import FEATURES, AggregationKey
from detectors.flows.records import ATTACK, UNLABELLED, Flows, Records
from detectors.model import PRIMARY_DETECTOR, Model
from detectors.reservoir import Reservoir
from detectors.settings import Settings
from detectors.simulation.polling import iter_poll_times
from detectors.simulation.virtual_switch import VirtualSwitch
from detectors.traces.trace import Trace

MAX_EXAMPLES_PER_CLASS = 100_000  # sample size for benign flows, and for attack flows
BLOCK_MARGIN_SECONDS = 900  # an attack precedes its block, so at least this much time around it is left out

_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_SWITCH_PORT_COLUMNS = [
    column
    for column, feature in enumerate(FEATURES)
    if feature.counter and feature.counter.key == AggregationKey.SWITCH_PORT
]


def iter_polled_flows(trace: Trace, settings: Settings) -> Iterator[Flows]:
    """Yield the flows of `trace` that the engine would score at each poll under `settings`, with no rules."""
    switch, tracker = VirtualSwitch(trace.iter_chunks(), settings.idle_timeout), ConnectionTracker(settings)
    for now in iter_poll_times(switch, tracker, settings.poll_interval):
        yield tracker.process_poll(now, switch.poll_entries(now))


def extract_flows(trace: Trace, settings: Settings) -> Flows:
    """Return all flows that `iter_polled_flows` yields for `trace` and `settings`, as one batch.

    >>> from topologies.scenarios import scenario
    >>> flows = extract_flows(scenario("port-scan"), Settings())
    >>> flows.X.shape == (len(flows), len(FEATURES))
    True
    """
    return Flows.concatenate(list(iter_polled_flows(trace, settings)))


def sample_examples(trace: Trace, polls: Iterable[Flows], seed: int = 0) -> Examples:
    """Return a uniform sample of each class of the labelled flows in `polls`, using bounded memory.

    If `trace` has no labels, every flow is labelled benign. `seed` determines the sample.
    """
    reservoir = Reservoir(
        MAX_EXAMPLES_PER_CLASS,
        np.random.default_rng(seed),
        Examples.concatenate,
        get_strata=lambda examples: examples.attack,
        buffer_factor=2,
    )
    for flows in filter(len, polls):
        labels = flows.rows["label"] if trace.classes else np.zeros(len(flows))
        reservoir.add(Examples.of(flows.X, labels)[labels != UNLABELLED])
    if not len(reservoir):
        raise InputError(f"{trace.name} has no labelled connection to train on")
    return reservoir.take_sample()


def train_model(examples: Examples, settings: Settings, base: Model | None = None) -> Model:
    """Fit the detectors in `settings` to `examples`, starting from the model `base` if given.

    Each example is also added with its switch port features masked, as they are behind a gateway, so that
    the model works on traffic without MACs.
    """
    masked_examples = examples[examples.X[:, _SWITCH_PORT_COLUMNS].any(axis=1)]
    masked_examples.X[:, _SWITCH_PORT_COLUMNS] = 0
    examples += masked_examples
    return Model.fit(examples.X, examples.y, settings.detectors, settings.seed, base)


@dataclass(frozen=True, slots=True)
class SiteData:
    """A trace's `examples`, the arrays of its `baseline`, and the `blocked_flow_count` that was left out."""

    examples: Examples
    baseline: Arrays
    blocked_flow_count: int

    def train_model(self, settings: Settings, base: Model | None) -> Model:
        """Return a model with this baseline and the detectors in `settings`, built on `base` if given."""
        return replace(train_model(self.examples, settings, base), baseline=self.baseline)


class BlockedSenders:
    """The senders whose packets a rule matched in the recording `trace`, and when it did."""

    def __init__(self, trace: Trace) -> None:
        self._keys = {side: np.zeros(0, np.uint64) for side in ("src", "dst")}
        for chunk in trace.iter_chunks():
            if len(blocked := chunk[chunk["was_blocked"]]):
                for side, keys in self._keys.items():
                    times = (blocked["start"] + offset * BLOCK_MARGIN_SECONDS for offset in (-1, 0, 1))
                    self._keys[side] = np.union1d(keys, [_hash_rows(blocked, side, time) for time in times])

    def match_flows(self, rows: Records) -> NDArray[np.bool_]:
        """Mask the FLOW `rows` of blocked senders. A new source may be spoofed, and matches by target."""
        if not len(self._keys["src"]):
            return np.zeros(len(rows), np.bool_)
        matches = {}
        for side, keys in self._keys.items():
            row_keys = _hash_rows(rows, side, rows["timestamp"])
            matches[side] = keys.take(keys.searchsorted(row_keys), mode="clip") == row_keys
        return np.asarray(matches["src"] | matches["dst"] & rows["is_new_source"] & ~rows["served"])


def _hash_rows(rows: Records, side: str, times: NDArray[np.float64]) -> NDArray[np.uint64]:
    keys = (times // BLOCK_MARGIN_SECONDS).astype(np.int64).view(np.uint64)
    for field in ("mac", f"{side}_hi", f"{side}_lo"):
        keys = keys * _HASH_MULTIPLIER ^ rows[field]
    return keys


def collect_site_data(
    trace: Trace, polls: Iterable[Flows], settings: Settings, base: Model | None
) -> SiteData:
    """Sample the flows in `polls` of `trace` under `settings`, and learn a baseline from the benign ones.

    The baseline extends that of the model `base`, if it has one.
    """
    blocked_senders, baseline = BlockedSenders(trace), SiteBaseline()
    if base and base.baseline:
        baseline.load_arrays(0.0, base.baseline)
    anomaly_path, blocked_flow_count, now = AnomalyPath(settings, baseline.usage), 0, 0.0

    def iter_unblocked_flows() -> Iterator[Flows]:
        nonlocal blocked_flow_count, now
        for flows in filter(len, polls):
            is_blocked, now = blocked_senders.match_flows(flows.rows), flows.rows["timestamp"].item(0)
            blocked_flow_count += int(is_blocked.sum())
            benign = flows[~is_blocked & (flows.rows["label"] < ATTACK)]
            baseline.learn_flows(now, benign.rows)
            scored = ScoredFlows(PRIMARY_DETECTOR, benign, np.zeros(len(benign), np.float32))
            anomaly_path.step(now, [scored], lambda rows: np.zeros(len(rows), np.bool_))
            yield flows[~is_blocked]

    examples = sample_examples(trace, iter_unblocked_flows(), settings.seed)
    return SiteData(examples, baseline.to_arrays(now), blocked_flow_count)

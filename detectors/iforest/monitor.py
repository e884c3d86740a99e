"""Drift detection on windows of a site's presumed benign flows.

The default Isolation Forest is fitted on so many kinds of traffic that almost no benign flow is an anomaly
to it, even one that is new to this site. So its trees only supply the splits: a flow counts as an anomaly
when they isolate it from a reference sample of this site's flows.
"""

from collections import deque
from dataclasses import dataclass
from statistics import median

import numpy as np
from numba import njit
from numpy.typing import NDArray

from detectors.contract import Scores
from detectors.flows.features import COLUMN_INDEX, FEATURES, format_value
from detectors.flows.records import Matrix
from detectors.iforest.isolation import AnomalyRate
from detectors.iforest.parameters import (
    BASELINE_WINDOWS,
    CONTAMINATION,
    MAX_MONITORED_AGE_SECONDS,
    MAX_MONITORED_DECAY_SECONDS,
    MAX_REFERENCE_ROWS,
    MIN_BASELINE_RATE,
    MIN_DRIFT_WINDOWS,
    MIN_WINDOW_ROWS,
    MONITOR_TREE_COUNT,
    OUT_OF_RANGE_RATIO,
    WARM_UP_WINDOWS,
    WINDOW_ROWS,
    WINDOW_SECONDS,
)
from detectors.trees import TreeEnsemble
from detectors.trees.traversal import Indices

_IS_MONITORED = np.array(
    [
        not feature.counter or feature.counter.decay_seconds <= MAX_MONITORED_DECAY_SECONDS
        for feature in FEATURES
    ]
)
# This slow counter is an exception: a service's client count converges quickly.
_IS_MONITORED[COLUMN_INDEX["service_served_peers_900"]] = True
# Counts and durations are stored as log2(1 + value).
_LOG_OUT_OF_RANGE_RATIO = np.log2(OUT_OF_RANGE_RATIO)
_LOG_MAX_AGE = np.log2(1 + MAX_MONITORED_AGE_SECONDS)


@dataclass(frozen=True, slots=True)
class DriftResult:
    """The `anomaly_rate` of the window that confirmed drift, and a `description` of the top features."""

    anomaly_rate: AnomalyRate
    description: str


class AnomalyRateMonitor:
    """Compares each window's anomaly rate under the isolation `trees` with that of earlier windows.

    `rng` samples the `reference` rows. `closed_at` is the time at which the last window closed.
    """

    def __init__(self, trees: TreeEnsemble, rng: np.random.Generator) -> None:
        self.trees, self._rng = trees[:MONITOR_TREE_COUNT], rng
        self.reference = self._window = np.empty((0, trees.feature_count), np.float32)
        self._reference_leaves = np.empty((0, len(self.trees)), np.uint32)  # by row, then by tree
        self.closed_at = self._opened_at = 0.0
        self._baseline_rates: deque[float] = deque(maxlen=BASELINE_WINDOWS)
        self._pending_windows: list[
            tuple[Matrix, Indices]
        ] = []  # with their leaves; not yet in the reference
        self._drift_window_count = 0

    def update_window(self, now: float, X: Matrix) -> DriftResult | None:
        """Add the rows of `X` at time `now`, and return a result if they confirm drift.

        Windows that are reported as drift become part of the reference.
        """
        if not len(self._window):
            self._opened_at = now
        window = self._window = np.concatenate([self._window, X[X[:, COLUMN_INDEX["age"]] <= _LOG_MAX_AGE]])
        if len(window) < (MIN_WINDOW_ROWS if now - self._opened_at >= WINDOW_SECONDS else WINDOW_ROWS):
            return None
        self._window, self.closed_at = window[:0], now
        return self._evaluate_window(window)

    def _evaluate_window(self, window: Matrix) -> DriftResult | None:
        leaves = self.trees.find_leaves(window * _IS_MONITORED).T.copy()
        if not len(self.reference):
            self._extend_reference([(window, leaves)])
            return None
        is_anomaly = self._find_anomalies(window, leaves)
        baseline = max(median(self._baseline_rates or [0]), MIN_BASELINE_RATE)
        anomaly_rate = AnomalyRate(len(window), float(is_anomaly.mean()), baseline)
        self._pending_windows.append((window, leaves))
        if anomaly_rate.is_drift and len(self._baseline_rates) >= WARM_UP_WINDOWS:
            self._drift_window_count += 1
        else:
            self._drift_window_count = 0
            self._baseline_rates.append(anomaly_rate.rate)
            # Drift may have started at the end of this window, so it stays pending until the next is tested.
            self._extend_reference(self._pending_windows[:-1])
            del self._pending_windows[:-1]
        if self._drift_window_count < MIN_DRIFT_WINDOWS:
            return None
        result = DriftResult(anomaly_rate, self._describe_top_features(window[is_anomaly]))
        self._extend_reference(self._pending_windows)
        self._pending_windows, self._drift_window_count = [], 0
        self._baseline_rates.clear()
        return result

    def _extend_reference(self, windows: list[tuple[Matrix, Indices]]) -> None:
        """Put a sample of each of `windows`, with its leaves, before the shuffled reference, and truncate."""
        parts = [self._sample_rows(*window, MAX_REFERENCE_ROWS // 4) for window in windows]
        parts.append(self._sample_rows(self.reference, self._reference_leaves, MAX_REFERENCE_ROWS))
        self.reference, self._reference_leaves = (
            np.concatenate(arrays)[:MAX_REFERENCE_ROWS] for arrays in zip(*parts, strict=True)
        )

    def _sample_rows(self, X: Matrix, leaves: Indices, max_rows: int) -> tuple[Matrix, Indices]:
        indices = self._rng.permutation(len(X))[:max_rows]
        return X.take(indices, axis=0), leaves.take(indices, axis=0)

    def _find_anomalies(self, X: Matrix, leaves: Indices) -> NDArray[np.bool_]:
        """Mask the rows of `X` whose `leaves` hold few reference rows, or that exceed their range."""
        reference_scores, scores = _compute_isolation_scores(
            self._reference_leaves, leaves, len(self.trees.nodes)
        )
        is_isolated = scores > np.quantile(reference_scores, 1 - CONTAMINATION)
        # One split would isolate a row far outside the reference's range, but the trees may have none there.
        is_out_of_range = (self.reference.max(axis=0) + _LOG_OUT_OF_RANGE_RATIO < X * _IS_MONITORED).any(
            axis=1
        )
        return is_isolated | is_out_of_range

    def _describe_top_features(self, anomalies: Matrix) -> str:
        new, old = np.median(anomalies, axis=0), np.median(self.reference, axis=0)
        distance = _IS_MONITORED * np.abs(new - old) / np.maximum(self.reference.std(axis=0), 0.1)
        return "; ".join(
            f"{FEATURES[column].description}: {format_value(column, new[column])}, "
            f"usually {format_value(column, old[column])}"
            for column in np.argsort(-distance)[:3]
        )


@njit(cache=True, nogil=True)
def _compute_isolation_scores(
    reference_leaves: Indices, leaves: Indices, node_count: int
) -> tuple[Scores, Scores]:
    """Return, for each row of `reference_leaves` and of `leaves`, the mean inverse count of its leaves.

    A leaf's count is that of the reference rows in it, without the scored row itself, plus 0.5.
    """
    counts = np.zeros(node_count, np.float32)
    for leaf in reference_leaves.flat:
        counts[leaf] += 1
    return _average_by_row(1 / (counts - 0.5), reference_leaves), _average_by_row(1 / (counts + 0.5), leaves)


@njit
def _average_by_row(values: Scores, indices: Indices) -> Scores:
    sums = np.zeros(len(indices), np.float32)
    for column in range(indices.shape[1]):
        for row in range(len(indices)):
            sums[row] += values[indices[row, column]]
    return sums / np.float32(indices.shape[1])

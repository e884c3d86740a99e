"""The Isolation-Forest paper's detector, with the drift factor as its drift test."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from detectors.anomaly.parameters import (
    FALSE_ALARM_BUDGET,
    ISOLATION_SAMPLE_ROWS,
    ISOLATION_TREE_COUNT,
    RANGE_DISTANCE_WEIGHT,
)
from detectors.contract import Scores
from detectors.flows.records import Matrix
from detectors.iforest.isolation import AnomalyRate
from detectors.iforest.parameters import MIN_BASELINE_RATE
from detectors.trees import TreeEnsemble
from detectors.trees.isolation import grow_isolation_trees


@dataclass(frozen=True, slots=True)
class IsolationForestModel:
    """Isolation `trees`, and the `upper_bounds` of their training rows.

    A tree cannot extrapolate: far beyond its training range, a row scores like the edge of that range.
    So the distance beyond `upper_bounds` is added to the score.
    """

    trees: TreeEnsemble
    upper_bounds: Matrix

    @classmethod
    def fit(cls, X: Matrix, rng: np.random.Generator) -> Self:
        """Grow the trees on samples of the usual rows `X`, drawn with `rng`."""
        return cls(_grow_trees(X, ISOLATION_TREE_COUNT, rng), _compute_upper_bounds(X))

    def score_rows(self, X: Matrix) -> Scores:
        """Return the anomaly score of each row of `X`. It is below 1 within the training range."""
        distances = np.linalg.norm(np.maximum(X - self.upper_bounds, 0), axis=1)
        scores: Scores = np.exp2(-self.trees.predict_mean(X)) + RANGE_DISTANCE_WEIGHT * distances
        return scores

    def detect_drift(self, old: Matrix, new: Matrix, rng: np.random.Generator) -> str | None:
        """Describe the drift factor if the anomaly rate of the rows `new` exceeds that of `old`."""
        threshold = np.quantile(self.score_rows(old), 1 - MIN_BASELINE_RATE)
        rate = AnomalyRate(len(new), float(np.mean(self.score_rows(new) > threshold)), MIN_BASELINE_RATE)
        return f"drift factor {rate.drift_factor:.1f}" if rate.is_drift else None

    def update_model(self, old: Matrix, new: Matrix, rng: np.random.Generator) -> Self:
        """Return a copy in which trees grown on `old` and `new` replace the older half."""
        X, tree_count = np.concatenate([old, new]), len(self.trees) // 2
        return type(self)(self.trees[tree_count:] + _grow_trees(X, tree_count, rng), _compute_upper_bounds(X))


def _compute_upper_bounds(X: Matrix) -> Matrix:
    return np.quantile(X, 1 - FALSE_ALARM_BUDGET, axis=0).astype(np.float32)


def _grow_trees(X: Matrix, tree_count: int, rng: np.random.Generator) -> TreeEnsemble:
    return grow_isolation_trees(X[rng.integers(len(X), size=(tree_count, ISOLATION_SAMPLE_ROWS))], rng)

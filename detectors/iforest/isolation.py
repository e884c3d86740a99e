"""The Isolation Forest, and the drift factor of a batch (equations 5 to 7)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from math import sqrt
from operator import add
from typing import Self

import numpy as np
lazy from sklearn.ensemble import IsolationForest

from detectors.contract import Arrays, Scores
from detectors.flows.records import Matrix
from detectors.iforest.parameters import (
    CONTAMINATION,
    DRIFT_FACTOR_THRESHOLD,
    DRIFT_STANDARD_ERRORS,
    ISOLATION_RUN_COUNT,
    ISOLATION_TREE_COUNT,
    MIN_SAMPLE_ROWS,
    SAMPLE_FRACTION,
    TREE_SAMPLE_ROWS,
    VARIANCE_THRESHOLD,
)
from detectors.trees import TreeEnsemble
from detectors.trees.isolation import grow_isolation_trees

# Stored in model files.
_TREES_PREFIX, _LIMITS_KEY = "picture.", "picture.limits"


@dataclass(frozen=True, slots=True)
class AnomalyRate:
    """The anomaly `rate` of a batch of `row_count` rows, and the `baseline` rate that it is compared with."""

    row_count: int
    rate: float
    baseline: float

    @property
    def drift_factor(self) -> float:
        """The ratio of `rate` to `baseline` (equation 7)."""
        return self.rate / self.baseline

    @property
    def is_drift(self) -> bool:
        """Whether the drift factor exceeds its threshold, and the increase is statistically significant.

        In a small batch, a factor of 2 is often sampling noise.
        """
        standard_error = sqrt(self.baseline * (1 - self.baseline) / max(self.row_count, 1))
        is_significant = self.rate > self.baseline + DRIFT_STANDARD_ERRORS * standard_error
        return self.drift_factor > DRIFT_FACTOR_THRESHOLD and is_significant


def fit_sklearn_forest(X: Matrix, rng: np.random.Generator) -> TreeEnsemble:
    """Fit scikit-learn's Isolation Forest on `X`, as the paper does, with a seed from `rng`."""
    forest = IsolationForest(n_estimators=ISOLATION_TREE_COUNT, random_state=rng.integers(2**32))
    return TreeEnsemble.from_isolation_forest(forest.fit(X))


def fit_compiled_forest(X: Matrix, rng: np.random.Generator) -> TreeEnsemble:
    """Fit the same kind of forest on `X` with `rng`, without the second that scikit-learn takes to load."""
    row_count = min(TREE_SAMPLE_ROWS, len(X))
    indices = [rng.choice(len(X), row_count, replace=False) for _ in range(ISOLATION_TREE_COUNT)]
    return grow_isolation_trees(X[np.array(indices)], rng)


@dataclass(frozen=True, slots=True)
class IsolationModel:
    """Fitted isolation `trees`, with their anomaly `threshold` and `baseline` rate."""

    trees: TreeEnsemble
    threshold: float  # the score above which a row is an anomaly
    baseline: float  # the anomaly rate of held-out rows

    @classmethod
    def fit(
        cls,
        X: Matrix,
        rng: np.random.Generator,
        fit_forest: Callable[[Matrix, np.random.Generator], TreeEnsemble] = fit_sklearn_forest,
    ) -> Self:
        """Run `fit_forest` on samples of `X` drawn with `rng`, and measure the baseline on held-out rows."""
        order = rng.permutation(len(X))
        held_out_count = min(len(X) // 5, 4 * MIN_SAMPLE_ROWS)
        sample_size = min(max(round(SAMPLE_FRACTION * len(X)), MIN_SAMPLE_ROWS), len(X) - held_out_count)
        samples = [
            X[rng.choice(order[held_out_count:], sample_size, replace=False)]
            for _ in range(ISOLATION_RUN_COUNT)
        ]
        train_rows = np.concatenate(samples)
        # The other features are zeroed, so that no tree splits on them.
        has_variance = train_rows.var(axis=0) > VARIANCE_THRESHOLD
        trees = reduce(add, (fit_forest(sample * has_variance, rng) for sample in samples))
        threshold = float(np.quantile(2 ** -trees.predict_mean(train_rows), 1 - CONTAMINATION))
        anomaly_count = np.sum(2 ** -trees.predict_mean(X[order[:held_out_count]]) > threshold)
        baseline = max(float(anomaly_count / max(held_out_count, 1)), CONTAMINATION)
        return cls(trees, threshold, baseline)

    def score_samples(self, X: Matrix) -> Scores:
        """Return the anomaly score of each row of `X`, from 0 to 1. Inliers score below about 0.5."""
        return np.exp2(-self.trees.predict_mean(X))

    def measure_anomaly_rate(self, X: Matrix) -> AnomalyRate:
        """Return the fraction of the rows of `X` that score above `threshold`."""
        return AnomalyRate(len(X), float(np.mean(self.score_samples(X) > self.threshold)), self.baseline)

    def to_arrays(self) -> Arrays:
        """Serialise the model for `from_arrays`."""
        return self.trees.to_arrays(_TREES_PREFIX) | {_LIMITS_KEY: np.array([self.threshold, self.baseline])}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """Restore a model from the `arrays` that `to_arrays` returned."""
        threshold, baseline = arrays[_LIMITS_KEY].tolist()
        return cls(TreeEnsemble.from_arrays(arrays, _TREES_PREFIX), threshold, baseline)

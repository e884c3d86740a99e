"""The hybrid paper's detector: an adaptive One-Class SVM, with the kdq-tree as its drift test."""

from copy import deepcopy
from typing import Self

import numpy as np

from detectors.anomaly.parameters import KDQ_WINDOW_ROWS, SVM_GAMMA, SVM_MIN_SCALE
from detectors.contract import Scores
from detectors.drift.kdq import KdqTree
from detectors.flows.records import Matrix
from detectors.hybrid.parameters import MIN_DRIFT_DIVERGENCE
from detectors.hybrid.svm import AdaptiveOneClassSVM, SvmParameters
from detectors.netsight.sampling import sample_with_replacement


class SvmModel:
    """Scores a row by how far its margin under `svm` falls short of that of the most central row of `X`."""

    def __init__(self, svm: AdaptiveOneClassSVM, X: Matrix) -> None:
        self._svm, self._max_margin = svm, svm.compute_margin(X).max()

    @classmethod
    def fit(cls, X: Matrix, rng: np.random.Generator) -> Self:
        """Learn the usual rows `X`, with a kernel drawn from `rng`."""
        parameters = SvmParameters(gamma=SVM_GAMMA, min_scale=SVM_MIN_SCALE)
        svm = AdaptiveOneClassSVM(X.shape[1], parameters, int(rng.integers(2**32)))
        svm.learn(X)
        return cls(svm, X)

    def score_rows(self, X: Matrix) -> Scores:
        """Return the anomaly score of each row of `X`: 0 at the centre, and about 1 far from all rows."""
        scores: Scores = np.maximum(1 - self._svm.compute_margin(X) / self._max_margin, 0)
        return scores

    def detect_drift(self, old: Matrix, new: Matrix, rng: np.random.Generator) -> str | None:
        """Describe the kdq-tree's result if the rows `new` are distributed unlike `old`."""
        tree = KdqTree(KDQ_WINDOW_ROWS, MIN_DRIFT_DIVERGENCE, seed=int(rng.integers(2**32)))
        tree.update(sample_with_replacement(old, KDQ_WINDOW_ROWS, rng))
        shifts = tree.update(sample_with_replacement(new, KDQ_WINDOW_ROWS, rng))
        return f"kdq-tree divergence {shifts[0].divergence:.1f}" if shifts else None

    def update_model(self, old: Matrix, new: Matrix, rng: np.random.Generator) -> Self:
        """Return a copy that discounts its history, and continues to learn on `old` and `new`."""
        svm, X = deepcopy(self._svm), rng.permutation(np.concatenate([old, new]))
        svm.discount_history()
        svm.learn(X)
        return type(self)(svm, X)

"""Calibrates each paper's model to the false-alarm budget, and validates its updates.

The site has no labelled attacks, so *probes* stand for them: usual rows in which one count is raised.
"""

from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from detectors.adaptation.validation import ValidationMetrics, find_regression
from detectors.anomaly.autoencoder import AutoencoderModel
from detectors.anomaly.features import MIN_LOG_RATIO
from detectors.anomaly.isolation import IsolationForestModel
from detectors.anomaly.parameters import (
    FALSE_ALARM_BUDGET,
    HELD_OUT_FRACTION,
    LOUD_RATIO,
    MIN_RATIOS,
    PRIOR_ROWS,
    PROBES_PER_MEASURE,
    VALIDATION_RATIO,
)
from detectors.anomaly.svm import SvmModel
from detectors.baseline.usage import FEATURE_COUNT, MEASURES
from detectors.contract import Scores
from detectors.examples import Examples
from detectors.flows.records import ATTACK, Matrix
from detectors.netsight.sampling import sample_with_replacement


class AnomalyModel(Protocol):
    """One paper's method, as an immutable model of usual rows. `rng` determines every random choice."""

    @classmethod
    def fit(cls, X: Matrix, rng: np.random.Generator) -> Self:
        """Learn the usual rows `X`."""

    def score_rows(self, X: Matrix) -> Scores:
        """Return a score from 0 up for each row of `X`; higher is more anomalous."""

    def detect_drift(self, old: Matrix, new: Matrix, rng: np.random.Generator) -> str | None:
        """Return the result of the paper's drift test if the rows `new` differ from `old`, else None."""

    def update_model(self, old: Matrix, new: Matrix, rng: np.random.Generator) -> Self:
        """Return a model that has also learned the rows `new`, and still fits `old`."""


ANOMALY_MODELS: frozendict[str, type[AnomalyModel]] = frozendict(
    hybrid=SvmModel, iforest=IsolationForestModel, netsight=AutoencoderModel
)


@dataclass(frozen=True, slots=True)
class CalibratedModel:
    """A `model`, and the score `threshold` above which a row is anomalous."""

    model: AnomalyModel
    threshold: float

    @classmethod
    def from_held_out_rows(cls, model: AnomalyModel, held_out: Matrix, rng: np.random.Generator) -> Self:
        """Set the threshold of `model` from the usual rows `held_out`, but below every loud probe.

        So outliers among the site's rows cannot make the detector miss a loud attack.
        """
        budget_threshold = np.quantile(model.score_rows(held_out), 1 - FALSE_ALARM_BUDGET)
        probe_scores = model.score_rows(generate_probes(held_out, LOUD_RATIO, rng).X)
        return cls(model, max(float(min(budget_threshold, 0.95 * probe_scores.min())), 1e-6))

    def score_rows(self, X: Matrix) -> Scores:
        """Return the score of each row of `X` as a multiple of the threshold."""
        return self.model.score_rows(X) / np.float32(self.threshold)

    def score(self, X: Matrix) -> Scores:
        """Return 1 for each row of `X` that would be evidence, else 0, as validation expects."""
        is_excessive = (X[:, : len(MEASURES)] >= np.log2(min(MIN_RATIOS))).any(axis=1)
        return (is_excessive & (self.score_rows(X) > 1)).astype(np.float32)


class AnomalyDetector:
    """The model of the detector `name`, first fitted on the usual rows `reference` with `rng`."""

    def __init__(self, name: str, reference: Matrix, rng: np.random.Generator) -> None:
        self._rng = rng
        self._prior = _generate_prior_rows(rng)
        train_rows, held_out = self._split_rows(np.concatenate([reference, self._prior]))
        model = ANOMALY_MODELS[name].fit(train_rows, rng)
        self.current = self._initial = CalibratedModel.from_held_out_rows(model, held_out, rng)

    def detect_drift(self, reference: Matrix, new: Matrix) -> str | None:
        """Return the result of the drift test if the rows `new` differ from `reference`, else None."""
        return self.current.model.detect_drift(np.concatenate([reference, self._prior]), new, self._rng)

    def update_model(self, reference: Matrix, new: Matrix) -> str | None:
        """Learn the rows `new` beside `reference`. Return why validation rejected the update, or None."""
        old_rows, old_held_out = self._split_rows(np.concatenate([reference, self._prior]))
        new_rows, new_held_out = self._split_rows(new)
        held_out = np.concatenate([old_held_out, new_held_out])
        model = self.current.model.update_model(old_rows, new_rows, self._rng)
        candidate = CalibratedModel.from_held_out_rows(model, held_out, self._rng)
        probes = generate_probes(held_out, VALIDATION_RATIO, self._rng)
        validation_set = Examples.of(held_out, np.zeros(len(held_out))) + probes
        metrics, *reference_metrics = (
            ValidationMetrics.from_detector(version, validation_set)
            for version in (candidate, self.current, self._initial)
        )
        if not (rejection_reason := find_regression(metrics, reference_metrics)):
            self.current = candidate
        return rejection_reason

    def _split_rows(self, X: Matrix) -> tuple[Matrix, Matrix]:
        shuffled, held_out_count = self._rng.permutation(X), int(HELD_OUT_FRACTION * len(X))
        return shuffled[held_out_count:], shuffled[:held_out_count]


def generate_probes(usual_rows: Matrix, ratio: float, rng: np.random.Generator) -> Examples:
    """Return samples of `usual_rows` with one count at `ratio` times the usual; a class for each measure."""
    measures = np.repeat(np.arange(len(MEASURES)), PROBES_PER_MEASURE)
    X = sample_with_replacement(usual_rows, len(measures), rng)
    X[np.arange(len(X)), measures] = np.log2(ratio)
    return Examples.of(X, ATTACK + measures)


def _generate_prior_rows(rng: np.random.Generator) -> Matrix:
    """Return rows with at most the usual counts, about the usual sizes, and any regularity."""
    X = rng.uniform(0, 0.2, (PRIOR_ROWS, FEATURE_COUNT))
    X[:, : len(MEASURES)] = rng.uniform(MIN_LOG_RATIO, 0, (PRIOR_ROWS, len(MEASURES)))
    X[:, -1] = rng.random(PRIOR_ROWS)
    return X.astype(np.float32)

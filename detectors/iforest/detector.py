"""The paper's method as a live detector."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from detectors.contract import Arrays, Progress, Scores
from detectors.events import Drift
from detectors.examples import Examples
from detectors.flows.features import FEATURES, UNSCALED_UNITS
from detectors.flows.records import BENIGN, PRESUMED_BENIGN, PSEUDO_LABEL, TRUTH, UNLABELLED, Flows, Matrix
from detectors.iforest.forest import IncrementalForest
from detectors.iforest.isolation import IsolationModel, fit_compiled_forest
from detectors.iforest.monitor import AnomalyRateMonitor
from detectors.iforest.parameters import (
    ANOMALY_ONLY_SCORE,
    CONFIDENT_ANOMALY_SCORE,
    FULL_RETRAIN_ACCURACY,
    INCREMENTAL_RETRAIN_ACCURACY,
    LIVE_FOREST_PARAMETERS,
    MAX_PENDING_ROWS,
    MAX_PSEUDO_LABEL_ERROR,
    MIN_WINDOW_ROWS,
    ODDS_DIVISOR,
    WINDOW_ROWS,
)
from detectors.trees import TreeEnsemble

# The forest is fitted on quantised features, so its reservoir is stored in one byte per value. New rows are
# quantised too, or a tree could separate them from the reservoir by the rounding alone.
QUANTISATION_STEPS = np.array(
    [1 / 128 if feature.unit in UNSCALED_UNITS else 1 / 8 for feature in FEATURES], np.float32
)


class IForestDetector:
    """A Random Forest scores each flow; an Isolation Forest detects drift.

    `forest` and `isolation_model` are the fitted models, and `seed` seeds sampling and retraining.

    >>> from detectors.model import Model
    >>> model = Model.load()
    >>> examples = model.validation_set
    >>> scores = model.build_detector("iforest").score(examples.X)
    >>> bool(scores[examples.attack].mean() > 0.5 > scores[~examples.attack].mean())
    True
    """

    name: ClassVar[str] = "iforest"

    def __init__(self, forest: IncrementalForest, isolation_model: IsolationModel, seed: int = 0) -> None:
        self.forest, self.isolation_model = forest, isolation_model
        self._rng = np.random.default_rng(seed)
        self._has_attack_examples = bool(forest.reservoir.attack.any())
        self._pending = forest.reservoir[:0]  # rows labelled since the last retraining
        self.monitor = AnomalyRateMonitor(isolation_model.trees, self._rng)

    @classmethod
    def fit(cls, X: Matrix, y: NDArray[Any], *, seed: int = 0, base: Self | None = None) -> Self:
        """Fit both forests on rows `X` with labels `y`. With `base`, replace half of its trees instead."""
        rng, examples = np.random.default_rng(seed), _quantise_features(Examples.of(X, y))
        benign = X[~examples.attack]
        if base is None:
            forest = IncrementalForest.fit(examples, LIVE_FOREST_PARAMETERS, rng)
            return cls(forest, IsolationModel.fit(benign, rng), seed)
        isolation_model = (
            IsolationModel.fit(benign, rng) if len(benign) >= WINDOW_ROWS else base.isolation_model
        )
        forest = base.forest.replace_oldest_trees(examples, rng, LIVE_FOREST_PARAMETERS.tree_count // 2)
        return cls(forest, isolation_model, seed)

    def score(self, X: Matrix) -> Scores:
        """Return the attack probability of each row of `X`; with no known attack, from its anomaly score."""
        if not self._has_attack_examples:
            threshold = self.isolation_model.threshold
            knots = [threshold - 0.1, threshold, max(CONFIDENT_ANOMALY_SCORE, threshold + 0.02)]
            anomaly_scores = self.isolation_model.score_samples(X)
            return np.interp(anomaly_scores, knots, [0, 0.5, ANOMALY_ONLY_SCORE]).astype(np.float32)
        votes = self.forest.score(X)  # squared below, because the vote fraction understates the odds
        scores: NDArray[Any] = votes**2 / (votes**2 + ODDS_DIVISOR * (1 - votes) ** 2)
        return scores

    def learn(self, now: float, flows: Flows) -> Progress:
        """Buffer the labelled `flows` at time `now`, and retrain on low accuracy or on drift."""
        flows = flows[(flows.rows["label"] != UNLABELLED) & ~flows.rows["blocked"]]
        source, examples = flows.rows["source"], Examples.of(flows.X, flows.rows["label"] > BENIGN)
        is_truth, is_pseudo_label = source == TRUTH, source == PSEUDO_LABEL
        errors = np.abs(self.forest.score(examples.X[is_pseudo_label]) - examples.y[is_pseudo_label])
        is_accepted = is_truth.copy()
        is_accepted[is_pseudo_label] = errors < MAX_PSEUDO_LABEL_ERROR
        self._pending = (self._pending + examples[is_accepted])[-MAX_PENDING_ROWS:]
        events = [
            self._check_accuracy(now, examples[is_truth]),
            self._check_drift(now, examples.X[~examples.attack & (is_truth | (source == PRESUMED_BENIGN))]),
        ]
        drift = tuple(event for event in events if event)
        return Progress(bool(drift), drift)

    def to_arrays(self) -> Arrays:
        """Serialise both forests and the reservoir for `from_arrays`."""
        reservoir = {
            "reservoir.X": (self.forest.reservoir.X / QUANTISATION_STEPS).astype(np.uint8),
            "reservoir.y": self.forest.reservoir.y.astype(np.uint8),
        }
        return self.forest.trees.to_arrays("forest.") | reservoir | self.isolation_model.to_arrays()

    @classmethod
    def from_arrays(cls, arrays: Arrays, *, seed: int = 0) -> Self:
        """Restore a detector from the `arrays` that `to_arrays` returned, with a new `seed`."""
        reservoir = Examples.of(arrays["reservoir.X"] * QUANTISATION_STEPS, arrays["reservoir.y"])
        forest = IncrementalForest(
            TreeEnsemble.from_arrays(arrays, "forest."), reservoir, LIVE_FOREST_PARAMETERS
        )
        return cls(forest, IsolationModel.from_arrays(arrays), seed)

    def _check_accuracy(self, now: float, labelled: Examples) -> Drift | None:
        accuracy = self._compute_accuracy(labelled)
        if accuracy >= INCREMENTAL_RETRAIN_ACCURACY:
            return None
        outcome = self._retrain_forest(
            replace_all=accuracy < FULL_RETRAIN_ACCURACY and len(labelled) >= MIN_WINDOW_ROWS
        )
        description = f"accuracy fell to {accuracy:.0%} on {len(labelled)} labelled flows"
        return Drift(now, self.name, description, outcome)

    def _check_drift(self, now: float, benign: Matrix) -> Drift | None:
        if not (result := self.monitor.update_window(now, benign)):
            return None
        anomaly_rate, reference, reservoir = (
            result.anomaly_rate,
            self.monitor.reference,
            self.forest.reservoir,
        )
        description = (
            f"the anomaly rate rose from {anomaly_rate.baseline:.1%} to {anomaly_rate.rate:.1%}, "
            f"a drift factor of {anomaly_rate.drift_factor:.1f} ({result.description})"
        )
        # The reservoir covers kinds of benign traffic that have not occurred at this site yet.
        train_rows = np.concatenate([reference, reservoir.X[~reservoir.attack]])
        self.isolation_model = IsolationModel.fit(train_rows, self._rng, fit_compiled_forest)
        outcome = f"refitted the Isolation Forest on {len(reference)} presumed benign flows"
        if not len(self._pending):
            outcome += "; with no labels, the Random Forest is unchanged"
        elif self._compute_accuracy(self._pending) < INCREMENTAL_RETRAIN_ACCURACY:
            outcome += "; " + self._retrain_forest(replace_all=False)
        return Drift(now, self.name, description, outcome)

    def _compute_accuracy(self, examples: Examples) -> float:
        return 1 - np.count_nonzero((self.score(examples.X) > 0.5) != examples.attack) / max(len(examples), 1)

    def _retrain_forest(self, replace_all: bool) -> str:
        """Replace the oldest trees, or all if `replace_all`, and return the drift event's outcome text."""
        new, self._pending = self._pending, self._pending[:0]
        parameters = LIVE_FOREST_PARAMETERS
        tree_count = parameters.tree_count if replace_all else parameters.replaced_tree_count
        self.forest = self.forest.replace_oldest_trees(_quantise_features(new), self._rng, tree_count)
        self._has_attack_examples = bool(self.forest.reservoir.attack.any())
        trees_text = f"all {tree_count}" if replace_all else f"the {tree_count} oldest"
        return f"retrained {trees_text} trees on {len(new)} labelled flows and the reservoir"


def _quantise_features(examples: Examples) -> Examples:
    return Examples(np.round(examples.X / QUANTISATION_STEPS).clip(0, 255) * QUANTISATION_STEPS, examples.y)

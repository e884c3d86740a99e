"""The hybrid IDS paper's prequential experiment: each row is scored, and learned once its label arrives."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from detectors.drift.kdq import KdqTree
from detectors.errors import InputError
from detectors.evaluation.hybrid_queries import QueryOutcome, run_label_queries
from detectors.evaluation.hybrid_stages import (
    RiverStage,
    build_river_classifier,
    fit_batch_forest,
    predict_frozen_novelty,
)
from detectors.evaluation.parameters import (
    INITIAL_FRACTION,
    MIN_STREAM_ROWS,
    QUERY_TREE_COUNT,
    STAGE_SYNC_ROWS,
    TIMELINE_PERIOD_COUNT,
    TREE_COUNT,
)
from detectors.flows.records import BENIGN, UNLABELLED, Matrix
from detectors.hybrid import AdaptiveOneClassSVM, AdaptiveRandomForest
from detectors.hybrid.svm import PAPER_SVM_PARAMETERS, SvmParameters
from detectors.metrics import compute_confusion_matrix, compute_metrics
from detectors.trees import TreeEnsemble

type Mask = NDArray[np.bool_]


@dataclass(frozen=True, slots=True)
class ExperimentConfig:
    """The options of `ryu-ids evaluate hybrid`. The field names are the keys of `options` in its JSON."""

    drift: str = "adwin"
    labels: float = 1.0  # the fraction of the rows whose label arrives
    label_delay: int = 0  # rows that are scored before a label arrives
    shuffle: bool = False
    top_features: int | None = None
    first_stage: str | None = None  # the name of a river classifier
    paper_svm: bool = False
    seed: int = 0
    trees: int | None = None  # None for the default of `label_choice`
    label_choice: Literal["chosen", "random"] = "random"

    @property
    def tree_count(self) -> int:
        """The number of trees in the forest."""
        return self.trees or (QUERY_TREE_COUNT if self.label_choice == "chosen" else TREE_COUNT)

    def draw_random_labels(self, row_count: int) -> Mask:
        """Return which of `row_count` rows get a label if labels arrive at random."""
        return np.random.default_rng([self.seed, 1]).random(row_count) < self.labels


@dataclass(frozen=True, slots=True)
class PrequentialStream:
    """Rows in order of arrival. A row with a delayed label occurs twice: first unlabelled, then labelled."""

    row_indices: NDArray[np.intp]
    labels: NDArray[np.int8]
    is_first_occurrence: Mask

    @classmethod
    def from_labels(cls, y: NDArray[Any], config: ExperimentConfig, is_labelled: Mask | None = None) -> Self:
        """Schedule the labels `y` of the rows `is_labelled`, or random ones, with the delay in `config`."""
        indices, delay = np.arange(len(y)), min(config.label_delay, len(y))
        is_labelled = config.draw_random_labels(len(y)) if is_labelled is None else is_labelled
        if not delay:
            return cls(indices, np.where(is_labelled, y, UNLABELLED).astype(np.int8), np.ones(len(y), bool))
        delayed = indices[is_labelled & (indices + delay < len(y))]
        order = np.argsort(np.append(indices, delayed + delay), kind="stable")
        labels = np.append(np.full(len(y), UNLABELLED), y[delayed]).astype(np.int8)
        return cls(np.append(indices, delayed)[order], labels[order], order < len(y))

    def predict_last_label(self) -> Mask:
        """Return, for each row, the last label that arrived before it."""
        latest = np.maximum.accumulate(np.where(self.labels >= 0, np.arange(len(self.row_indices)), -1))
        return np.append(self.labels > 0, False)[np.append(-1, latest[:-1])][self.is_first_occurrence]

    def limit_false_positives(self, target_fpr: float, predictions: Mask) -> Mask:
        """Suppress positive `predictions` while the labels so far show a rate above `target_fpr`.

        New benign traffic arrives in bursts, which a threshold fitted on past rows cannot anticipate.
        """
        is_benign = self.labels == BENIGN
        allowed_counts, false_positive_count = 1 + target_fpr * (np.cumsum(is_benign) - is_benign), 0
        limited = np.zeros_like(predictions)
        for position in np.flatnonzero(predictions[self.row_indices]).tolist():
            row_index = self.row_indices[position]
            if self.is_first_occurrence[position]:
                limited[row_index] = false_positive_count <= allowed_counts[position]
            false_positive_count += int(is_benign[position] and limited[row_index])
        return limited


@dataclass(frozen=True, slots=True)
class CascadePredictions:
    """Each row's prediction by both stages `combined`, and by the `forest` and the `svm` alone."""

    combined: Mask
    forest: Mask
    svm: Mask
    drift_points: dict[int, list[int]]  # row index to the indices of the shifted features


def run_cascade(
    X: Matrix, stream: PrequentialStream, config: ExperimentConfig, queries: QueryOutcome | None = None
) -> CascadePredictions:
    """Score and then learn the rows of `X` in the order of `stream`, with the stages that `config` names.

    If `queries` is given, the first stage has already run, to choose the labels of `stream`.
    """
    drift, seed = config.drift, config.seed
    first_stage: AdaptiveRandomForest | RiverStage
    if config.first_stage:
        first_stage = RiverStage(
            build_river_classifier(config.first_stage, seed, config.tree_count), drift, seed
        )
    else:  # one kdq-tree serves both stages, so the forest needs none of its own
        first_stage = AdaptiveRandomForest(
            config.tree_count, drift="none" if drift == "kdq" else drift, seed=seed
        )
    kdq = KdqTree(seed=seed) if drift == "kdq" else None
    svm = AdaptiveOneClassSVM(X.shape[1], PAPER_SVM_PARAMETERS if config.paper_svm else SvmParameters(), seed)

    is_attack, is_novel, drift_points = np.zeros(len(X), bool), np.zeros(len(X), bool), {}
    for start in range(0, len(stream.row_indices), STAGE_SYNC_ROWS):
        batch = slice(start, start + STAGE_SYNC_ROWS)
        indices, labels, is_new = (
            stream.row_indices[batch],
            stream.labels[batch],
            stream.is_first_occurrence[batch],
        )
        unscaled, previous_drift_count = X[indices], first_stage.drift_count
        log_scaled = np.sign(unscaled) * np.log1p(np.abs(unscaled))  # or a few large counts set every scale
        svm_rows = unscaled if config.paper_svm else log_scaled
        new_indices = indices[is_new]
        if queries:
            is_attack[new_indices], has_drifted = (
                queries.is_attack[new_indices],
                queries.is_drift_point[new_indices].any(),
            )
        else:
            is_attack[new_indices] = first_stage.score_then_learn(unscaled, labels)[is_new] > 0.5
            has_drifted = np.bool_(first_stage.drift_count > previous_drift_count)
        is_novel[new_indices] = svm.is_novel(svm_rows[is_new])
        svm.learn(svm_rows[labels == BENIGN])
        if shifts := kdq.update(log_scaled[is_new]) if kdq else []:
            first_stage.signal_drift()
        if shifts or (has_drifted and not kdq):
            svm.discount_history()
            drift_points[int(indices.max())] = [
                feature_shift.feature_index for shift in shifts for feature_shift in shift.feature_shifts
            ]
    if config.paper_svm:
        return CascadePredictions(is_attack | is_novel, is_attack, is_novel, drift_points)
    target_fpr = svm.parameters.target_fpr
    combined = is_attack | stream.limit_false_positives(target_fpr, is_novel & ~is_attack)
    return CascadePredictions(
        combined, is_attack, stream.limit_false_positives(target_fpr, is_novel), drift_points
    )


def run_stream(
    X: Matrix, y: NDArray[Any], config: ExperimentConfig, is_preselected: Mask | None = None
) -> tuple[PrequentialStream, CascadePredictions]:
    """Schedule the labels `y` as `config` says, and run the cascade on `X`.

    With chosen labels, the rows `is_preselected`, if given, replace the first stage's choice.
    """
    queries = None
    if config.label_choice == "chosen":
        if config.first_stage:
            raise InputError("a river classifier cannot choose its labels; pass --label-choice random")
        forest = AdaptiveRandomForest(config.tree_count, drift=config.drift, seed=config.seed)
        queries = run_label_queries(
            X, y, forest, int(config.labels * len(y)), config.label_delay, is_preselected
        )
    stream = PrequentialStream.from_labels(y, config, queries.is_queried if queries else None)
    return stream, run_cascade(X, stream, config, queries)


def evaluate_hybrid(
    X: Matrix, y: NDArray[Any], classes: NDArray[Any], columns: list[str], config: ExperimentConfig
) -> dict[str, Any]:
    """Run the cascade and its baselines, and return the JSON result that docs/hybrid.md describes.

    Args:
        X: The rows, in stream order.
        y: 1 for an attack, and 0 for a benign row.
        classes: Each row's class name.
        columns: The feature names.
        config: The experiment's options.
    """
    if len(y) < MIN_STREAM_ROWS:
        raise InputError(f"the experiment needs at least {MIN_STREAM_ROWS} labelled rows; got {len(y)}")
    if not columns:
        raise InputError("the data set has no feature columns, only identifiers and labels")
    if config.shuffle:
        order = np.random.default_rng(config.seed).permutation(len(y))
        X, y, classes = X[order], y[order], classes[order]
    initial_count, score_start = round(INITIAL_FRACTION * len(y)), 0
    initial_y = y[:initial_count]
    if config.top_features:
        selected = _select_top_features(X[:initial_count], initial_y, config.top_features, config.seed)
        X, columns, score_start = X[:, selected], [columns[index] for index in selected], initial_count

    stream, cascade = run_stream(X, y, config)
    random_runs = {}
    if config.label_choice == "chosen":
        random_runs["random_labels"] = run_stream(X, y, replace(config, label_choice="random"))[1]
        is_preselected = config.draw_random_labels(len(y))
        random_runs["random_labels_rehearsed"] = run_stream(X, y, config, is_preselected)[1]
    batch_forest = TreeEnsemble.from_forest(fit_batch_forest(X[:initial_count], initial_y, config.seed))
    frozen_forest = batch_forest.predict_mean(X) > 0.5
    frozen = frozen_forest.copy()
    frozen[~frozen] = predict_frozen_novelty(X[:initial_count][initial_y == 0], X[~frozen])

    def score_predictions(
        predictions: Mask, start: int = score_start, stop: int | None = None
    ) -> dict[str, float]:
        return compute_metrics(compute_confusion_matrix(y[start:stop], predictions[start:stop]))

    def score_period(predictions: Mask, start: int, stop: int) -> float | None:
        return score_predictions(predictions, start, stop)["f1"] if y[start:stop].any() else None

    attack_indices = score_start + np.flatnonzero(y[score_start:])
    names, class_indices, counts = np.unique(classes[attack_indices], return_inverse=True, return_counts=True)
    recalls = np.bincount(class_indices, cascade.combined[attack_indices]) / counts
    period_count = min(TIMELINE_PERIOD_COUNT, max(1, len(y) // 100))
    period_edges = np.linspace(score_start, len(y), period_count + 1).astype(int).tolist()
    return {
        "scored": len(y) - score_start,
        "first_slice": initial_count,
        "features": columns,
        "labels_used": int(np.count_nonzero(stream.labels >= 0)),
        "metrics": score_predictions(cascade.combined),
        "recall_by_class": dict(zip(map(str, names), recalls.tolist(), strict=True)),
        "stages": {"forest": score_predictions(cascade.forest), "svm": score_predictions(cascade.svm)},
        "baselines": {
            **{name: score_predictions(run.combined) for name, run in random_runs.items()},
            "always_attack": score_predictions(np.ones(len(y), bool)),
            "last_label": score_predictions(stream.predict_last_label()),
            "frozen": score_predictions(frozen, initial_count),
            "frozen_forest": score_predictions(frozen_forest, initial_count),
        },
        "drift": [
            {"row": row_index, "moved": [columns[index] for index in feature_indices]}
            for row_index, feature_indices in cascade.drift_points.items()
        ],
        "timeline": [
            {
                "row": stop,
                "f1": score_period(cascade.combined, start, stop),
                "frozen_f1": score_period(frozen, start, stop) if start >= initial_count else None,
            }
            for start, stop in pairwise(period_edges)
        ],
    }


def _select_top_features(X: Matrix, y: NDArray[Any], feature_count: int, seed: int) -> list[int]:
    if y.min() == y.max():
        raise InputError(
            f"--top-features selects on the first {len(y)} rows, which are all of one class; add --shuffle"
        )
    return np.argsort(-fit_batch_forest(X, y, seed).feature_importances_, kind="stable")[
        :feature_count
    ].tolist()

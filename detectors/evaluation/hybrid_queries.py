"""Active learning for the hybrid's first stage: it chooses which few labels to ask for, and learns them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from scipy.spatial.distance import cdist

from detectors.evaluation.parameters import QueryParameters
from detectors.flows.records import UNLABELLED, Matrix
from detectors.hybrid import AdaptiveRandomForest

type Mask = NDArray[np.bool_]
type Indices = NDArray[np.intp]
type FloatArray = NDArray[np.floating[Any]]


@dataclass(frozen=True, slots=True)
class QueryOutcome:
    """For each row, whether it was predicted an attack, was queried, and coincided with drift."""

    is_attack: Mask
    is_queried: Mask
    is_drift_point: Mask


class QueryBudget:
    """Selects at most `query_count` of `row_count` rows by their priority, with an adaptive threshold.

    A label is worth more the earlier it comes, so the allowance grows fastest at first. Each query raises
    the threshold and each allowed query lowers it, which leaves a reserve for the next change in the traffic.
    """

    def __init__(self, query_count: int, row_count: int, parameters: QueryParameters) -> None:
        self._query_count, self._row_count, self._parameters = query_count, row_count, parameters
        self._allowance, self._spent_count, self._threshold = 0.0, 0, 0.0

    def advance_to(self, row_index: int) -> None:
        """Add the allowance of the rows before `row_index`."""
        parameters = self._parameters
        allowance = self._query_count * (row_index / self._row_count) ** parameters.allowance_exponent
        has_surplus = allowance - self._spent_count > parameters.reserve_fraction * self._query_count
        self._threshold /= parameters.threshold_factor ** (allowance - self._allowance + has_surplus)
        self._allowance = allowance

    def try_spend(self, priority: float) -> bool:
        """Return whether a row with `priority` is to be queried, and count the query if so."""
        if priority <= self._threshold or self._spent_count >= self._allowance:
            return False
        self._spent_count += 1
        if np.isfinite(priority):
            self._threshold = (self._threshold or priority) * self._parameters.threshold_factor
        return True


def run_label_queries(
    X: Matrix, y: NDArray[Any], forest: AdaptiveRandomForest, query_count: int, label_delay: int,
    is_preselected: Mask | None = None, parameters: QueryParameters | None = None,
) -> QueryOutcome:  # fmt: skip
    """Score the rows of `X` in order, and train `forest` on the labels of the rows that it queries.

    A row is queried if it is far from all earlier queries, more readily if its score is uncertain.

    Args:
        X: The rows, in stream order.
        y: Their labels. Each is read only once it has been queried and has arrived.
        forest: The untrained classifier.
        query_count: The maximum number of queries.
        label_delay: The minimum number of rows that are scored between a row and the arrival of its label.
        is_preselected: The rows to query instead of choosing any, for a baseline.
        parameters: The tunables, or None for their defaults.
    """
    parameters = parameters or QueryParameters()
    rng, budget = np.random.default_rng(forest.seed), QueryBudget(query_count, len(X), parameters)
    outcome = QueryOutcome(*np.zeros((3, len(X)), bool))
    log_scaled, queries, arrived_count = np.sign(X) * np.log1p(np.abs(X)), np.zeros(0, np.intp), 0
    step = max(parameters.min_step_rows, len(X) // parameters.max_step_count)
    scale = np.ones(X.shape[1])
    for start in range(0, len(X), step):
        batch, drift_count = slice(start, start + step), forest.drift_count
        if arrived_count < (due_count := int(queries.searchsorted(start - label_delay))):
            _learn_labels(
                forest, X, y, queries[:arrived_count], queries[arrived_count:due_count], rng, parameters
            )
            arrived_count = due_count
        scores = forest.score_then_learn(X[batch], np.full(len(X[batch]), UNLABELLED))
        outcome.is_drift_point[start] = forest.drift_count > drift_count
        if start % (10 * step) == 0 and start:
            scale = log_scaled[max(start - parameters.scale_rows, 0) : start].std(0) + parameters.min_scale
        rows, neighbours = log_scaled[batch] / scale, queries[-parameters.max_neighbour_count :]
        distances = cdist(rows, log_scaled[neighbours] / scale)
        labels = np.full(len(neighbours), UNLABELLED)
        known_count = max(len(neighbours) - (len(queries) - arrived_count), 0)
        labels[:known_count] = y[neighbours[:known_count]]
        scores, outcome.is_attack[batch] = _combine_scores(scores, distances, labels, parameters)

        if is_preselected is None:
            budget.advance_to(start + len(rows))
            weights = 1 - np.abs(2 * scores - 1) + parameters.min_uncertainty
            chosen = _choose_rows(rows, distances.min(1, initial=np.inf), weights, budget)
        else:
            chosen = np.flatnonzero(is_preselected[batch])
        queries = np.append(queries, start + chosen)
    outcome.is_queried[queries] = True
    return outcome


def _combine_scores(
    forest_scores: FloatArray, distances: FloatArray, labels: NDArray[Any], parameters: QueryParameters
) -> tuple[FloatArray, Mask]:
    """Return the rows' scores and predictions, given their `distances` to queried rows with `labels`.

    A few labels leave a tree's splits arbitrary, so the distances to the nearest attack and benign row vote
    too. A row that is much nearer to an unanswered query is new traffic, and needs a higher score.
    """
    pending, benign, attack = (
        distances[:, labels == label].min(1, initial=np.inf) for label in (UNLABELLED, 0, 1)
    )
    if not np.isfinite(benign + attack).all():
        return forest_scores, forest_scores > 0.5
    neighbour_scores = benign / np.maximum(benign + attack, 1e-9)
    scores = forest_scores + parameters.neighbour_weight * (neighbour_scores - forest_scores)
    is_new_traffic = pending < parameters.pending_distance_ratio * attack
    return scores, scores > np.where(is_new_traffic, parameters.new_traffic_threshold, 0.5)


def _choose_rows(
    rows: FloatArray, distances: FloatArray, weights: FloatArray, budget: QueryBudget
) -> Indices:
    """Return the indices of the `rows` that `budget` allows, by `distances` to queries times `weights`."""
    chosen = []
    while budget.try_spend(float((priorities := distances * weights).max())):
        chosen.append(index := int(priorities.argmax()))
        distances = np.minimum(distances, np.linalg.norm(rows - rows[index], axis=1))
    return np.array(sorted(chosen), np.intp)


def _learn_labels(
    forest: AdaptiveRandomForest, X: Matrix, y: NDArray[Any], earlier: Indices, arrived: Indices,
    rng: np.random.Generator, parameters: QueryParameters,
) -> None:  # fmt: skip
    """Train `forest` on the rows `arrived` of `X` and `y`, with `earlier` ones, until it fits them."""
    forest.score_then_learn(X[arrived], y[arrived])
    indices = np.append(arrived, rng.permutation(earlier)[: parameters.rehearsal_rows])
    for _ in range(parameters.max_rehearsal_rounds):
        rng.shuffle(indices)
        forest.learn(X[indices], y[indices])
        if (np.abs(forest.score(X[indices]) - y[indices]) < parameters.fit_tolerance).all():
            return

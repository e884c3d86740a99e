"""The Adaptive Random Forest (Gomes et al. 2017)."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
lazy from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier

from detectors.contract import Arrays, Scores
from detectors.drift.kdq import KdqTree
from detectors.drift.monitors import (
    DRIFT_DETECTOR_NAMES,
    DriftState,
    ErrorMonitor,
    parse_drift_name,
    sum_errors_by_stride,
)
from detectors.drift.parameters import STRIDE_ROWS
from detectors.errors import InputError
from detectors.flows.records import Matrix, Records
from detectors.hybrid.hoeffding import score_then_learn_rows
from detectors.hybrid.parameters import (
    BACKGROUND_LEAF_MAX_WEIGHT,
    BACKGROUND_TREE_MAX_BATCHES,
    DRIFT_BATCH_ROWS,
    EXTRA_TREES_MAX_ROWS,
    MAX_LEAF_WEIGHT,
    POISSON_MEAN,
)
from detectors.hybrid.tree_arrays import TreeArrays
from detectors.trees import NODE, TreeEnsemble, to_feature_matrix


class AdaptiveRandomForest:
    """An online binary classifier: Hoeffding trees that learn one row at a time, in bounded memory.

    A warning from a tree's drift detector starts a background tree. After drift, the background tree
    replaces it once its error rate is lower, so a false drift signal discards no tree.

    Args:
        n_trees: The number of voting trees.
        max_features: The number of random features tried for each split.
        drift: The drift detector, one of DRIFT_DETECTOR_NAMES.
        seed: Determines every random choice.
        max_nodes: The maximum number of nodes in a tree.
        memory: The number of recent rows of each class from which splits are selected.

    >>> X = np.random.default_rng(0).random((2000, 8))
    >>> forest = AdaptiveRandomForest()
    >>> scores = forest.score_then_learn(X, X[:, 0] > 0.7)
    >>> (forest.score([[0.1] * 8, [0.9] * 8]) > 0.5).tolist()
    [False, True]
    """

    def __init__(
        self,
        n_trees: int = 7,
        max_features: int = 5,
        drift: str = "adwin",
        seed: int = 0,
        *,
        max_nodes: int = 4096,
        memory: int = 8192,
    ) -> None:
        if min(n_trees, max_features, max_nodes, memory) < 1:
            raise ValueError(
                f"expected values of at least 1; got {n_trees=}, {max_features=}, {max_nodes=}, {memory=}"
            )
        self.n_trees, self.max_features, self.seed = n_trees, max_features, seed
        self.drift = parse_drift_name(drift)
        self.max_nodes, self.memory = max_nodes, memory
        self.row_count = 0  # passed to `score_then_learn`
        self.drift_count = self.replacement_count = 0  # summed over the trees
        self._ensemble: TreeEnsemble | None = None  # the voting trees, once the feature count is known
        self._vote_weights = np.full(n_trees, 1 / n_trees, np.float32)
        self._initial_trees = [(np.zeros(1, NODE), np.zeros(1))] * n_trees  # nodes and their weights
        self._tree_arrays: TreeArrays | None = None  # allocated on first training; scoring does not use it
        self._errors = np.zeros((DRIFT_BATCH_ROWS, 2 * n_trees), np.uint8)
        self._error_row_count = 0
        self._monitors: dict[int, ErrorMonitor] = {}
        self._kdq_tree = KdqTree(seed=seed) if self.drift == "kdq" else None
        # For each tree that has a background tree: its drift state, and the batches until that is discarded.
        self._background_states: dict[int, tuple[DriftState, int]] = {}

    def score(
        self, X: ArrayLike, early_exit_tree_count: int | None = None, early_exit_sum: float = 0.0
    ) -> Scores:
        """Return each row's attack probability in `X`: the mean over the trees, weighted by recent accuracy.

        A row to which the first `early_exit_tree_count` trees add at most `early_exit_sum` skips the others.
        """
        if self._ensemble is None:
            return np.zeros(len(to_feature_matrix(X)), np.float32)
        scores = self._ensemble.predict_mean(X, self._vote_weights, early_exit_tree_count, early_exit_sum)
        return np.minimum(scores, 1)

    def score_then_learn(self, X: ArrayLike, y: ArrayLike) -> Scores:
        """Score each row of `X`, then learn it unless its label in `y` is negative. Return the scores."""
        X, y = self._validate_input(X, y)
        scores = np.empty(len(X), np.float32)
        start = 0
        for shift in self._kdq_tree.update(X) if self._kdq_tree else ():
            segment = slice(start, shift.row_count - self.row_count)
            self._learn_stream(X[segment], y[segment], scores[segment])
            self.signal_drift()
            start = segment.stop
        self._learn_stream(X[start:], y[start:], scores[start:])
        self.row_count += len(X)
        return scores

    def learn(self, X: ArrayLike, y: ArrayLike, sample_weight: float = 1.0) -> None:
        """Train on `X` and `y` without updating the drift detectors, for rows from outside the stream.

        With a `sample_weight` of 0 no score changes, but later splits take the rows into account.
        """
        X, y = self._validate_input(X, y)
        arrays, scores = self._get_tree_arrays(X.shape[1]), np.empty(len(X), np.float32)
        score_then_learn_rows(arrays, X, y, float(sample_weight), self.max_features, scores, self._errors[:0])

    def compute_leaf_rarity(self, X: Matrix) -> NDArray[np.float64]:
        """For each row of `X`, return the mean over the trees of 1 / the number of rows in its leaf."""
        assert self._ensemble is not None
        return np.mean([1 / np.bincount(leaves)[leaves] for leaves in self._ensemble.find_leaves(X)], axis=0)

    def signal_drift(self) -> None:
        """Act as if the drift detector of every tree had reported drift."""
        for tree in range(self.n_trees if self._tree_arrays else 0):
            self._handle_drift_state(tree, DriftState.DRIFT)

    def _validate_input(self, X: ArrayLike, y: ArrayLike) -> tuple[Matrix, NDArray[np.int8]]:
        X, y = to_feature_matrix(X, self._ensemble.feature_count if self._ensemble else None), np.asarray(y)
        if y.shape != (len(X),) or not X.shape[1]:
            raise ValueError(
                f"expected at least one feature and one label per row; got {X.shape=}, {y.shape=}"
            )
        return X, (y > 0).view(np.int8) - (y < 0)

    def _get_tree_arrays(self, feature_count: int) -> TreeArrays:
        if self._tree_arrays is None:
            arrays = TreeArrays.allocate_trees(
                self.n_trees, self.max_nodes, self.memory, feature_count, self.seed
            )
            for tree, initial_tree in enumerate(self._initial_trees):
                arrays.load_tree(tree, *initial_tree)
            arrays.trees["error_rate"][: self.n_trees] = 1 - self._vote_weights / self._vote_weights.max()
            self._update_ensemble(arrays)
            self._tree_arrays = arrays
        return self._tree_arrays

    def _learn_stream(self, X: Matrix, y: NDArray[np.int8], scores: Scores) -> None:
        arrays, start = self._get_tree_arrays(X.shape[1]), 0
        while start < len(X):
            errors = self._errors[self._error_row_count :]
            processed_count, labelled_count = score_then_learn_rows(
                arrays, X[start:], y[start:], 1.0, self.max_features, scores[start:], errors
            )
            start += processed_count
            self._error_row_count = (self._error_row_count + labelled_count) % DRIFT_BATCH_ROWS
            if labelled_count == len(errors):
                self._update_drift_detectors()
                self._promote_background_trees(arrays)
        self._update_ensemble(arrays)

    def _update_ensemble(self, arrays: TreeArrays) -> None:
        voting_trees = arrays.trees[: self.n_trees]
        accuracy = 1 - voting_trees["error_rate"]
        self._vote_weights = accuracy / accuracy.sum()
        self._ensemble = TreeEnsemble(arrays.nodes, voting_trees["root"].copy(), arrays.row_buffer.shape[2])

    def _update_drift_detectors(self) -> None:
        if self.drift not in STRIDE_ROWS:
            return
        for tree, error_counts in enumerate(sum_errors_by_stride(self.drift, self._errors)[: self.n_trees]):
            if tree not in self._monitors:
                self._monitors[tree] = ErrorMonitor(self.drift, self.seed + tree)
            if state := self._monitors[tree].update(error_counts):
                self._handle_drift_state(tree, state)

    def _handle_drift_state(self, tree: int, state: DriftState) -> None:
        assert self._tree_arrays is not None
        previous_state, _ = self._background_states.get(tree, (DriftState.STABLE, 0))
        if not previous_state:
            arrays, background = self._tree_arrays, self.n_trees + tree
            nodes, weights = self._initial_trees[tree]
            arrays.load_tree(background, nodes, np.minimum(weights, BACKGROUND_LEAF_MAX_WEIGHT))
            arrays.trees["error_rate"][background] = arrays.trees["error_rate"][tree]
        self.drift_count += state == DriftState.DRIFT
        self._background_states[tree] = (max(state, previous_state), BACKGROUND_TREE_MAX_BATCHES)

    def _promote_background_trees(self, arrays: TreeArrays) -> None:
        error_rates = arrays.trees["error_rate"].tolist() if self._background_states else []
        for tree, (state, remaining_batches) in list(self._background_states.items()):
            background = self.n_trees + tree
            if state == DriftState.DRIFT and error_rates[background] < error_rates[tree]:
                arrays.trees[[tree, background]] = arrays.trees[[background, tree]]
                self._monitors.pop(tree, None)
                self.replacement_count += 1
            elif remaining_batches:
                self._background_states[tree] = (state, remaining_batches - 1)
                continue
            arrays.trees["node_count"][background] = 0
            del self._background_states[tree]

    def warm_start(self, X: Matrix, y: NDArray[Any], max_leaves: int) -> None:
        """Initialize from a batch forest fitted on `X` and `y`, with up to `max_leaves` leaves per tree.

        On a fixed training set, a batch fit is more accurate than one online pass.
        """
        if len(X) < EXTRA_TREES_MAX_ROWS:
            # Many splits separate a small set perfectly; random ones do not all overfit the same feature.
            classifier = ExtraTreesClassifier(self.n_trees)
        else:
            classifier = RandomForestClassifier(
                self.n_trees, criterion="entropy", max_features=0.45, max_samples=0.6
            )
        leaf_count = min(max_leaves, self.max_nodes // 2)
        classifier.set_params(
            max_leaf_nodes=leaf_count, min_samples_leaf=2, n_jobs=-1, random_state=self.seed
        )
        ensemble = TreeEnsemble.from_forest(classifier.fit(X, y > 0))
        row_counts = sum(
            np.bincount(leaves, minlength=len(ensemble.nodes)) for leaves in ensemble.find_leaves(X)
        )
        self._set_initial_trees(ensemble, np.minimum(POISSON_MEAN * row_counts, MAX_LEAF_WEIGHT))

    def _set_initial_trees(self, ensemble: TreeEnsemble, node_weights: NDArray[Any]) -> None:
        self._ensemble, self._tree_arrays, self._background_states = ensemble, None, {}
        weights_by_tree = np.split(node_weights, ensemble.roots[1:])
        self._initial_trees = list(zip(ensemble.split_trees(), weights_by_tree, strict=True))

    def to_arrays(self) -> Arrays:
        """Serialize the voting trees. Background trees, drift detectors and buffered rows are not saved."""
        trees: list[tuple[Records, NDArray[Any]]] = self._initial_trees
        if self._tree_arrays:
            trees = [self._tree_arrays.export_tree(tree) for tree in range(self.n_trees)]
        feature_count = self._ensemble.feature_count if self._ensemble else 1
        ensemble = TreeEnsemble.from_trees([nodes for nodes, _ in trees], feature_count)
        leaf_weights = np.concatenate([weights for _, weights in trees])[ensemble.nodes["left"] == 0]
        drift_index = DRIFT_DETECTOR_NAMES.index(self.drift)
        options = [self.max_features, drift_index, self.max_nodes, self.memory, bool(self._ensemble)]
        return ensemble.to_arrays() | {
            "weights": np.minimum(leaf_weights, MAX_LEAF_WEIGHT).astype(np.float16),
            "votes": self._vote_weights,
            "options": np.array(options),
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays, *, seed: int = 0) -> Self:
        """Build a forest with `seed` from the `arrays` of `to_arrays`. Raise InputError if invalid."""
        ensemble = TreeEnsemble.from_arrays(arrays)
        is_leaf, node_weights = ensemble.nodes["left"] == 0, np.zeros(len(ensemble.nodes), np.float32)
        try:
            max_features, drift_index, max_nodes, memory, is_trained = arrays["options"].tolist()
            drift = DRIFT_DETECTOR_NAMES[drift_index]
            forest = cls(len(ensemble), max_features, drift, seed, max_nodes=max_nodes, memory=memory)
            forest._vote_weights = arrays["votes"].astype(np.float32).reshape(len(ensemble))
            node_weights[is_leaf] = arrays["weights"]
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise InputError("the model's adaptive forest is damaged") from error
        if is_trained:
            forest._set_initial_trees(ensemble, node_weights)
        is_within_limit = all(len(nodes) <= max_nodes for nodes, _ in forest._initial_trees)
        if not (is_within_limit and np.all(node_weights >= 0) and abs(forest._vote_weights.sum() - 1) < 1e-3):
            raise InputError("the model's adaptive forest is damaged")
        return forest

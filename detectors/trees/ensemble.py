"""An ensemble of decision trees: prediction, conversion from scikit-learn, and serialization."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from detectors.contract import Arrays, Scores
from detectors.errors import InputError
from detectors.flows.records import Records, concatenate_records, view_as_void
from detectors.trees.traversal import (
    CURSORS_PER_BLOCK,
    NODE,
    Indices,
    sum_leaf_values,
    to_feature_matrix,
    traverse_trees,
)


@dataclass(frozen=True, slots=True)
class TreeEnsemble:
    """Trees over `feature_count` features. Each is contiguous in `nodes`, and starts at its index in `roots`.

    >>> stump = np.array([(1, 0, 0.5, 0), (0, 0, 0, 0.0), (0, 0, 0, 1.0)], NODE)
    >>> TreeEnsemble.from_trees([stump], feature_count=1).predict_mean([[0.2], [0.8]]).tolist()
    [0.0, 1.0]
    """

    nodes: Records
    roots: Indices
    feature_count: int

    def find_leaves(self, X: ArrayLike) -> Indices:
        """Return the index in `nodes` of the leaf that each row of `X` reaches, with shape (trees, rows)."""
        X, block_rows = to_feature_matrix(X, self.feature_count), CURSORS_PER_BLOCK // len(self) + 1
        rows, leaves = np.arange(block_rows, dtype=np.uint32), np.empty((len(self), len(X)), np.uint32)
        for start in range(0, len(X), block_rows):
            block = X[start : start + block_rows]
            block_leaves = traverse_trees(self.nodes, self.roots, block, rows[: len(block)])
            leaves[:, start : start + block_rows] = block_leaves
        return leaves

    def predict_mean(
        self, X: ArrayLike, weights: Scores | None = None, early_exit_tree_count: int | None = None,
        early_exit_sum: float = 0.0,
    ) -> Scores:  # fmt: skip
        """Return the mean leaf value of each row of `X`. The trees' `weights` must sum to 1.

        A row to which the first `early_exit_tree_count` trees add at most `early_exit_sum` skips the others.
        """
        tree_count = len(self.roots)
        if weights is None:
            weights = np.full(tree_count, 1 / tree_count, np.float32)
        X = to_feature_matrix(X, self.feature_count)
        early_exit_tree_count = min(early_exit_tree_count or tree_count, tree_count)
        return sum_leaf_values(self.nodes, self.roots, weights, X, early_exit_tree_count, early_exit_sum)

    def __len__(self) -> int:
        return len(self.roots)

    def __getitem__(self, index: slice) -> Self:
        return self.from_trees(self.split_trees()[index], self.feature_count)

    def __add__(self, other: Self) -> Self:
        feature_count = max(self.feature_count, other.feature_count)
        return self.from_trees(self.split_trees() + other.split_trees(), feature_count)

    def split_trees(self) -> list[Records]:
        """Return a copy of each tree's nodes, with child indices relative to its root."""
        nodes = view_as_void(self.nodes).copy().view(NODE)
        nodes["left"] -= np.repeat(self.roots, np.diff([*self.roots, len(nodes)])) * (nodes["left"] > 0)
        return np.split(nodes, self.roots[1:]) if len(self) else []

    @classmethod
    def from_trees(cls, trees: Sequence[Records], feature_count: int) -> Self:
        """Join `trees` over `feature_count` features, each in the form that `split_trees` returns."""
        sizes = np.array([len(tree) for tree in trees], np.uint32)
        roots = np.cumsum(sizes, dtype=np.uint32) - sizes
        nodes = concatenate_records(trees, NODE)
        nodes["left"] += np.repeat(roots, sizes) * (nodes["left"] > 0)
        return cls(nodes, roots, feature_count)

    @classmethod
    def from_forest(cls, forest: Any) -> Self:
        """Convert a fitted scikit-learn classifier `forest`. `predict_mean` is its probability of class 1."""
        trees = [estimator.tree_ for estimator in forest.estimators_]
        is_attack_class = forest.classes_ == 1
        converted = [_convert_sklearn_tree(tree, tree.value[:, 0] @ is_attack_class) for tree in trees]
        return cls.from_trees(converted, forest.n_features_in_)

    @classmethod
    def from_isolation_forest(cls, forest: Any) -> Self:
        """Convert a fitted IsolationForest `forest`. `2 ** -predict_mean(X)` is `-score_samples(X)`."""
        normalizer = compute_average_path_length(np.array(forest.max_samples_)) or 1
        trees = []
        for estimator, columns in zip(forest.estimators_, forest.estimators_features_, strict=True):
            tree = estimator.tree_
            path_lengths = tree.compute_node_depths() - 1 + compute_average_path_length(tree.n_node_samples)
            trees.append(_convert_sklearn_tree(tree, path_lengths / normalizer))
            if len(columns) < forest.n_features_in_:  # the tree was fitted on these columns only
                trees[-1]["feature"] = columns[trees[-1]["feature"]]
        return cls.from_trees(trees, forest.n_features_in_)

    def to_arrays(self, prefix: str = "") -> Arrays:
        """Serialize under `prefix`, in about 8 bytes per node: a value per leaf, a split per inner node."""
        is_inner = self.nodes["left"] > 0
        arrays: Arrays = {
            "roots": self.roots,
            "width": np.array([self.feature_count]),
            "inner": np.packbits(is_inner),
            "left": self.nodes["left"][is_inner],
            "feature": self.nodes["feature"][is_inner].astype(np.min_scalar_type(self.feature_count)),
            "number": np.where(is_inner, self.nodes["threshold"], self.nodes["value"]),
        }
        return {prefix + name: array for name, array in arrays.items()}

    @classmethod
    def from_arrays(cls, arrays: Arrays, prefix: str = "") -> Self:
        """Load the trees under `prefix` in `arrays`. Raise InputError for a cycle or an invalid index."""
        try:
            node_values, roots = arrays[prefix + "number"], arrays[prefix + "roots"].astype(np.uint32)
            inner = np.flatnonzero(np.unpackbits(arrays[prefix + "inner"]))
            nodes = np.zeros(len(node_values), NODE)
            nodes["threshold"] = nodes["value"] = node_values
            nodes["left"][inner] = arrays[prefix + "left"]
            nodes["feature"][inner] = arrays[prefix + "feature"]
            trees = cls(nodes, roots, int(arrays[prefix + "width"].item()))
            sizes = np.diff(roots.astype(int), append=len(nodes))
            left, tree_ends = nodes["left"][inner], np.repeat(roots + sizes, sizes)[inner]
            is_valid = roots[0] == 0 and sizes.min() > 0 and np.all((inner < left) & (left < tree_ends - 1))
        except KeyError, IndexError, TypeError, ValueError:
            is_valid = False
        if not is_valid or nodes["feature"].max() >= trees.feature_count or np.isnan(node_values).any():
            raise InputError("the model's trees are damaged")
        return trees


def _convert_sklearn_tree(tree: Any, values: NDArray[Any]) -> Records:
    """Convert scikit-learn's `tree` with node `values` to NODE records, in which siblings are adjacent."""
    is_inner = tree.children_left > 0
    order = np.append(0, np.column_stack([tree.children_left, tree.children_right])[is_inner])
    # The thresholds are float64. Rounding them down preserves the branch taken by every float32 value.
    threshold = tree.threshold.astype(np.float32)
    threshold = np.where(threshold > tree.threshold, np.nextafter(threshold, -np.inf), threshold)
    nodes = np.zeros(len(order), NODE)
    nodes["left"] = (is_inner * (2 * np.cumsum(is_inner) - 1))[order]
    nodes["feature"] = (is_inner * tree.feature)[order]
    nodes["threshold"] = threshold[order]
    nodes["value"] = values[order]
    return nodes


def compute_average_path_length(row_counts: NDArray[Any]) -> NDArray[np.float64]:
    """Return the mean depth at which a random tree isolates one of `row_counts` rows (Liu et al. 2008)."""
    n = np.maximum(row_counts, 2)
    return np.where(row_counts > 2, 2 * (np.log(n - 1) + np.euler_gamma) - 2 * (n - 1) / n, row_counts == 2)

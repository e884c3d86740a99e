"""Grows isolation trees (Liu et al. 2008) in a poll, which importing scikit-learn would delay by a second."""

from math import ceil, log2

import numpy as np
from numba import njit

from detectors.contract import Scores
from detectors.flows.jit import add_source_checksum
from detectors.flows.records import Matrix, Records
from detectors.trees.ensemble import TreeEnsemble, compute_average_path_length
from detectors.trees.traversal import NODE


def grow_isolation_trees(samples: Matrix, rng: np.random.Generator) -> TreeEnsemble:
    """Grow a tree on each of `samples`, of shape (trees, rows, features), with splits drawn from `rng`.

    `2 ** -predict_mean(X)` is the anomaly score.

    >>> rng = np.random.default_rng(0)
    >>> trees = grow_isolation_trees(rng.normal(size=(20, 64, 2)).astype(np.float32), rng)
    >>> inlier_depth, outlier_depth = trees.predict_mean([[0, 0], [5, 5]])
    >>> bool(outlier_depth < inlier_depth)
    True
    """
    _, row_count, feature_count = samples.shape
    path_lengths = compute_average_path_length(np.arange(max(row_count, 2) + 1))
    max_depth = ceil(log2(row_count))
    trees = [_grow_tree(sample, max_depth, path_lengths, rng) for sample in samples.astype(np.float32)]
    return TreeEnsemble.from_trees(trees, feature_count)


@njit(cache=True)
@add_source_checksum
def _grow_tree(sample: Matrix, max_depth: int, path_lengths: Scores, rng: np.random.Generator) -> Records:
    """Split `sample` at random values of random features. A leaf's value is its normalised path length."""
    nodes, cells = np.zeros(2 << max_depth, NODE), [(np.arange(len(sample)), 0)]
    for index, (rows, depth) in enumerate(cells):  # breadth first, so children are stored after their parent
        node, features = nodes[index], _list_varying_features(sample, rows)
        if depth == max_depth or not features:
            node.value = (depth + path_lengths[len(rows)]) / path_lengths[-1]
            continue
        node.left, node.feature = len(cells), features[int(rng.random() * len(features))]
        values = sample[:, node.feature][rows]
        node.threshold = values.min() + np.float32(rng.random()) * (values.max() - values.min())
        cells.append((rows[values <= node.threshold], depth + 1))
        cells.append((rows[values > node.threshold], depth + 1))
    return nodes[: len(cells)]


@njit
def _list_varying_features(sample: Matrix, rows: Records) -> list[int]:
    features = []
    for feature in range(sample.shape[1]):
        for row in rows:
            if sample[row, feature] != sample[rows[0], feature]:
                features.append(feature)
                break
    return features

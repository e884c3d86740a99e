"""The compiled training loop of the Adaptive Random Forest's Hoeffding trees."""

from math import log, sqrt
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from detectors.contract import Scores
from detectors.flows.jit import add_source_checksum
from detectors.flows.records import Matrix
from detectors.hybrid.parameters import (
    ERROR_WINDOW_ROWS,
    HOEFFDING_DELTA,
    MAX_LEAF_WEIGHT,
    MIN_GAIN_RATIO,
    PARENT_PRIOR_WEIGHT,
    POISSON_MEAN,
    SPLIT_RETRY_ERROR_WEIGHT,
    SPLIT_RETRY_FRACTION,
    SPLIT_SAMPLE_ROWS,
    TIE_THRESHOLD,
)
from detectors.hybrid.tree_arrays import TreeArrays

_POISSON_SAMPLES = np.random.default_rng(0).poisson(POISSON_MEAN, 1024).astype(np.float32)


@numba.njit(cache=True, nogil=True, error_model="numpy")
@add_source_checksum
def score_then_learn_rows(
    arrays: TreeArrays,
    X: Matrix,
    y: NDArray[np.int8],
    sample_weight: float,
    max_features: int,
    scores: Scores,
    errors: NDArray[np.uint8],
) -> tuple[int, int]:
    """Score each row and then learn it. Return the numbers of rows processed and of `errors` rows filled.

    Args:
        arrays: The trees, which are modified in place.
        X: The rows.
        y: Their labels. A row with a negative label is only scored.
        sample_weight: Multiplies the weight of every row.
        max_features: The number of random features tried for each split.
        scores: Receives the score of each row.
        errors: Receives each tree's error on each labelled row; the loop stops when it is full.
            If it has no rows, the trees' error rates are not updated.
    """
    trees, nodes, leaves, row_counts, row_buffer, previous_row, rng_state = arrays
    voting_tree_count, error_row_count = len(trees) // 2, 0
    for row in range(len(X)):
        label, buffer_index = y[row], 0
        if label >= 0:
            row_counts[label] += 1
            buffer_index = row_counts[label] % row_buffer.shape[1]
            for feature in range(X.shape[1]):
                row_buffer[label, buffer_index, feature] = X[row, feature]
        vote_sum = weight_sum = 0.0
        for tree_index in range(len(trees)):
            tree = trees[tree_index]
            if not tree.node_count:
                continue
            node_index = tree.root
            while nodes[node_index].left:
                is_above = X[row, nodes[node_index].feature] > nodes[node_index].threshold
                node_index = np.uint32(nodes[node_index].left + is_above)
            if tree_index < voting_tree_count:
                vote_sum += (1 - tree.error_rate) * nodes[node_index].value
                weight_sum += 1 - tree.error_rate
            if label < 0:
                continue
            is_error = (nodes[node_index].value > 0.5) != label
            if len(errors):
                errors[error_row_count, tree_index] = is_error
                tree.error_rate += (is_error - tree.error_rate) / ERROR_WINDOW_ROWS
            bagging_weight = _POISSON_SAMPLES[_draw_integer(rng_state, len(_POISSON_SAMPLES))]
            if bagging_weight:
                leaf = leaves[node_index]
                previous_row[label, buffer_index, tree.slot] = leaf.last_row[label]
                leaf.last_row[label] = row_counts[label]
                _add_leaf_weight(nodes[node_index], leaf, label, bagging_weight * sample_weight)
                leaf.split_delay -= is_error * bagging_weight * sample_weight
                if leaf.split_delay < 0 and tree.node_count + 2 <= len(nodes) // len(trees):
                    _attempt_split(arrays, tree, node_index, max_features)
        scores[row] = vote_sum / weight_sum
        if label >= 0 and len(errors):
            error_row_count += 1
            if error_row_count == len(errors):
                return row + 1, error_row_count
    return len(X), error_row_count


@numba.njit(inline="always")
def _draw_integer(rng_state: NDArray[np.uint64], upper_bound: int) -> int:
    """Draw an integer below `upper_bound` from Knuth's linear congruential generator.

    Passing a NumPy generator into compiled code would cost more than training on a small batch.
    """
    rng_state[0] = rng_state[0] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return np.int64(rng_state[0] >> np.uint64(33)) * upper_bound >> 31  # type: ignore[return-value]


@numba.njit(error_model="numpy")
def _add_leaf_weight(node: Any, leaf: Any, label: int, weight: float) -> None:
    leaf.weight[label] += weight
    total_weight = leaf.weight[0] + leaf.weight[1]
    if total_weight > 0:
        node.value = leaf.weight[1] / total_weight
    if total_weight > MAX_LEAF_WEIGHT:
        for class_index in range(2):
            leaf.weight[class_index] *= MAX_LEAF_WEIGHT / total_weight


@numba.njit(error_model="numpy")
def _attempt_split(arrays: TreeArrays, tree: Any, node_index: int, max_features: int) -> None:
    """Split `node_index` on the best of `max_features` random features, if the Hoeffding bound allows."""
    leaf, (_, buffer_rows, feature_count) = arrays.leaves[node_index], arrays.row_buffer.shape
    weight = leaf.weight[0] + leaf.weight[1]
    minority_weight = min(leaf.weight[0], leaf.weight[1])
    leaf.split_delay = SPLIT_RETRY_FRACTION * minority_weight + SPLIT_RETRY_ERROR_WEIGHT * tree.error_rate
    buffer_indices, counts = np.empty((2, SPLIT_SAMPLE_ROWS), np.int64), np.empty(2, np.int64)
    for label in range(2):
        row, counts[label] = leaf.last_row[label], 0
        while row > max(0, arrays.row_counts[label] - buffer_rows) and counts[label] < SPLIT_SAMPLE_ROWS:
            buffer_indices[label, counts[label]] = row % buffer_rows
            counts[label] += 1
            row = arrays.previous_row[label, row % buffer_rows, tree.slot]
        if not counts[label]:
            return
    values = np.empty((2, SPLIT_SAMPLE_ROWS + 1), np.float32)
    best_gain, best_feature, best_threshold, tried_count = 0.0, 0, 0.0, 0
    for _ in range(4 * max_features):  # a feature that is constant in this leaf does not count as tried
        feature = _draw_integer(arrays.rng_state, feature_count)
        for label in range(2):
            for index in range(counts[label]):  # insertion sort: fast for few values, and fast to compile
                value, position = arrays.row_buffer[label, buffer_indices[label, index], feature], index
                while position and values[label, position - 1] > value:
                    values[label, position] = values[label, position - 1]
                    position -= 1
                values[label, position] = value
            values[label, counts[label]] = np.inf
        gain, threshold = _find_best_threshold(values, counts, leaf.weight[1] / weight)
        if gain > best_gain:
            best_gain, best_feature, best_threshold = gain, feature, threshold
        tried_count += gain > 0
        if tried_count == max_features:
            break
    bound = sqrt(log(1 / HOEFFDING_DELTA) / (2 * weight))
    # The gain of a random split is about the leaf's impurity divided by its number of rows.
    random_gain = 4 * leaf.weight[0] * leaf.weight[1] / weight**2 * POISSON_MEAN / weight
    if (best_gain > bound or bound < TIE_THRESHOLD) and best_gain > MIN_GAIN_RATIO * random_gain:
        arrays.nodes[node_index].feature, arrays.nodes[node_index].threshold = best_feature, best_threshold
        _split_leaf(arrays, tree, node_index)


@numba.njit(error_model="numpy")
def _find_best_threshold(
    values: Matrix, counts: NDArray[np.int64], attack_fraction: float
) -> tuple[float, float]:
    """Return the largest Gini gain, scaled to 0..1, and its threshold. `values` is sorted for each class."""
    best_gain = best_threshold = 0.0
    benign_count = attack_count = 0
    benign_weight, attack_weight = (1 - attack_fraction) / counts[0], attack_fraction / counts[1]
    for _ in range(counts[0] + counts[1] - 1):
        lower = min(values[0, benign_count], values[1, attack_count])
        is_benign = (attack_count == counts[1]) | (
            (benign_count < counts[0]) & (values[0, benign_count] == lower)
        )
        benign_count += is_benign
        attack_count += 1 - is_benign
        upper = min(values[0, benign_count], values[1, attack_count])
        if upper > lower:
            left_attack_weight = attack_count * attack_weight
            left_weight = left_attack_weight + benign_count * benign_weight
            deviation = left_attack_weight - left_weight * attack_fraction
            gain = 4 * deviation**2 / (left_weight * (1 - left_weight))
            if gain > best_gain:
                midpoint = np.float32(lower / 2 + upper / 2)
                best_gain, best_threshold = gain, float(midpoint if midpoint < upper else lower)
    return best_gain, best_threshold


@numba.njit(error_model="numpy")
def _split_leaf(arrays: TreeArrays, tree: Any, node_index: int) -> None:
    """Add two children to the leaf at `node_index`, and partition its rows and weight between them."""
    node, parent, buffer_rows = (
        arrays.nodes[node_index],
        arrays.leaves[node_index],
        arrays.row_buffer.shape[1],
    )
    node.left = tree.root + tree.node_count
    tree.node_count += 2
    list_tails, counts = np.empty(2, np.int64), np.empty(2, np.int64)
    for label in range(2):
        for side in range(2):
            arrays.leaves[node.left + side].last_row[label] = counts[side] = 0
        row = parent.last_row[label]
        while row > max(0, arrays.row_counts[label] - buffer_rows):
            buffer_index = row % buffer_rows
            side = int(arrays.row_buffer[label, buffer_index, node.feature] > node.threshold)
            if counts[side]:
                arrays.previous_row[label, list_tails[side], tree.slot] = row
            else:
                arrays.leaves[node.left + side].last_row[label] = row
            list_tails[side] = buffer_index
            counts[side] += 1
            row = arrays.previous_row[label, buffer_index, tree.slot]
            arrays.previous_row[label, buffer_index, tree.slot] = 0
        prior_weight = PARENT_PRIOR_WEIGHT * (node.value if label else 1 - node.value)
        for side in range(2):
            fraction = counts[side] / (counts[0] + counts[1])
            arrays.leaves[node.left + side].weight[label] = parent.weight[label] * fraction + prior_weight
    for child in range(node.left, node.left + 2):
        leaf = arrays.leaves[child]
        leaf.split_delay = SPLIT_RETRY_ERROR_WEIGHT * tree.error_rate
        arrays.nodes[child].left = arrays.nodes[child].feature = 0
        arrays.nodes[child].value = leaf.weight[1] / (leaf.weight[0] + leaf.weight[1])

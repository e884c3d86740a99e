"""The node layout, and the compiled kernels that route rows to leaves."""

import numba
import numpy as np
from numpy.typing import ArrayLike, NDArray

from detectors.contract import Scores
from detectors.flows.records import Matrix, Records

# A row goes to node `left`, or to `left + 1` if its `feature` is above `threshold`.
# Children are stored after their parent, so a `left` of 0 marks a leaf, whose prediction is `value`.
NODE = np.dtype([("left", "u4"), ("feature", "u4"), ("threshold", "f4"), ("value", "f4")], align=True)
CURSORS_PER_BLOCK = 2048  # (row, tree) pairs that are traversed together; they fit in the CPU cache
_LANE_COUNT = 16  # cursors that descend together

Indices = NDArray[np.uint32]


def to_feature_matrix(X: ArrayLike, feature_count: int | None = None) -> Matrix:
    """Convert `X` to a contiguous float32 matrix, which must have `feature_count` columns if given.

    The shape is validated here because the kernels do no bounds checking.
    """
    X = np.ascontiguousarray(X, np.float32)
    if X.ndim != 2 or feature_count not in (None, X.shape[1]):
        columns = f" with {feature_count} features" if feature_count else ""
        raise ValueError(f"expected a two-dimensional X{columns}; got X.shape={X.shape}")
    return X if X.flags.writeable else X.copy()  # a read-only array would trigger another compilation


@numba.njit(cache=True, nogil=True)
def traverse_trees(nodes: Records, roots: Indices, X: Matrix, rows: Indices) -> Indices:
    """Return the leaf in `nodes` that each of the `rows` of `X` reaches from each of `roots`."""
    # A group of cursors descends one level at a time. With no branch misprediction and no dependency between
    # consecutive steps, this is several times faster than following each cursor to its leaf.
    buffer = np.zeros((2, len(roots) * len(rows) + _LANE_COUNT), np.uint32)  # the padding starts at node 0
    node_indices, row_offsets, values, cursor_count = buffer[0], buffer[1], X.ravel(), 0
    for root in roots:
        for row in rows:
            node_indices[cursor_count], row_offsets[cursor_count] = root, row * X.shape[1]
            cursor_count += 1
    for start in range(0, cursor_count, _LANE_COUNT):
        lanes, offsets, has_moved = node_indices[start:], row_offsets[start:], np.uint32(1)
        while has_moved:
            has_moved = np.uint32(0)
            for lane in range(_LANE_COUNT):
                index = lanes[lane]
                node = nodes[index]
                child = node.left + np.uint32(values[offsets[lane] + node.feature] > node.threshold)
                lanes[lane] = np.uint32(child) if node.left else index
                has_moved |= node.left
    return node_indices[:cursor_count].reshape(len(roots), len(rows))


@numba.njit(cache=True, nogil=True)
def sum_leaf_values(
    nodes: Records, roots: Indices, weights: Scores, X: Matrix, early_exit_tree_count: int,
    early_exit_sum: float,
) -> Scores:  # fmt: skip
    """Sum the leaf values of each row of `X` over the trees at `roots` in `nodes`, scaled by `weights`.

    A row whose sum is at most `early_exit_sum` after the first `early_exit_tree_count` trees skips the rest.
    """
    sums, block_rows = np.zeros(len(X), np.float32), CURSORS_PER_BLOCK // len(roots) + 1
    for start in range(0, len(X), block_rows):
        block, block_sums = X[start : start + block_rows], sums[start : start + block_rows]
        rows = np.arange(len(block), dtype=np.uint32)
        for first_tree, end_tree in ((0, early_exit_tree_count), (early_exit_tree_count, len(roots))):
            leaves = traverse_trees(nodes, roots[first_tree:end_tree], block, rows)
            for tree in range(end_tree - first_tree):
                for index in range(len(rows)):
                    block_sums[rows[index]] += weights[first_tree + tree] * nodes[leaves[tree, index]].value
            positive_count = 0
            for row in rows:
                rows[positive_count] = row
                positive_count += block_sums[row] > early_exit_sum
            rows = rows[:positive_count]
    return sums

"""The training state of the Hoeffding trees, in arrays of a fixed size.

A leaf stores no histograms. The latest rows of each class are in a ring buffer that all trees share, and each
leaf has a linked list of the rows that reached it. Learning a row thus costs one link, a split is selected
from exact values of any scale, and new leaves inherit the rows of their parent.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from detectors.flows.records import Records, view_as_void
from detectors.hybrid.parameters import POISSON_MEAN
from detectors.trees import NODE

# `weight` and `last_row` are by class. `split_delay` is the error weight until the next split attempt.
LEAF = np.dtype([("weight", "f4", 2), ("split_delay", "f4"), ("last_row", "i8", 2)], align=True)
# `slot` identifies the tree's range of the node array. A `node_count` of 0 marks an unused tree.
TREE = np.dtype([("root", "u4"), ("node_count", "u4"), ("slot", "u4"), ("error_rate", "f4")], align=True)


class TreeArrays(NamedTuple):
    """All state that the compiled training loop modifies.

    Attributes:
        trees: TREE records: the voting trees, followed by their background trees.
        nodes: NODE records, in one range of equal size for each tree.
        leaves: LEAF records, parallel to `nodes`.
        row_counts: The number of rows learned, by class. Rows are numbered from 1.
        row_buffer: The ring buffer of feature vectors, by class and row number.
        previous_row: The previous row in the same leaf, by class, row number and tree slot.
        rng_state: The state of the random number generator.
    """

    trees: Records
    nodes: Records
    leaves: Records
    row_counts: NDArray[np.int64]
    row_buffer: NDArray[np.float32]
    previous_row: NDArray[np.int64]
    rng_state: NDArray[np.uint64]

    @classmethod
    def allocate_trees(
        cls, n_trees: int, max_nodes: int, buffer_rows: int, feature_count: int, seed: int
    ) -> Self:
        """Allocate `n_trees` voting trees and as many background trees, of up to `max_nodes` each.

        The ring buffer holds `buffer_rows` rows of `feature_count` features per class. `seed` seeds training.
        """
        trees = np.zeros(2 * n_trees, TREE)
        trees["slot"] = np.arange(len(trees))
        trees["root"] = trees["slot"] * max_nodes
        return cls(
            trees,
            np.zeros(len(trees) * max_nodes, NODE),
            np.zeros(len(trees) * max_nodes, LEAF),
            np.zeros(2, np.int64),
            np.zeros((2, buffer_rows, feature_count), np.float32),
            np.zeros((2, buffer_rows, len(trees)), np.int64),
            np.random.default_rng(seed).integers(2**63, size=1, dtype=np.uint64),
        )

    def load_tree(self, tree_index: int, nodes: Records, weights: NDArray[Any]) -> None:
        """Replace the tree at `tree_index` with `nodes`. `weights` is the training weight of each node."""
        root = int(self.trees["root"][tree_index])
        node_slice = slice(root, root + len(nodes))
        self.trees["node_count"][tree_index] = len(nodes)
        view_as_void(self.nodes)[node_slice] = view_as_void(nodes)
        self.nodes["left"][node_slice] += np.uint32(root) * (nodes["left"] > 0)
        self.leaves[node_slice].view(np.uint8).fill(0)
        self.leaves["split_delay"][node_slice] = (
            POISSON_MEAN / 2
        )  # a few low-weight rows must not split a leaf
        class_fractions = np.column_stack([1 - nodes["value"], nodes["value"]])
        self.leaves["weight"][node_slice] = class_fractions * weights[:, None]

    def export_tree(self, tree_index: int) -> tuple[Records, NDArray[Any]]:
        """Return a copy of the nodes and weights of the tree at `tree_index`, as `load_tree` takes them."""
        root = int(self.trees["root"][tree_index])
        node_slice = slice(root, root + int(self.trees["node_count"][tree_index]))
        nodes, weights = (
            view_as_void(self.nodes[node_slice]).copy().view(NODE),
            self.leaves["weight"][node_slice],
        )
        nodes["left"] -= np.uint32(root) * (nodes["left"] > 0)
        return nodes, weights[:, 0] + weights[:, 1]

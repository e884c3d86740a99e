"""The kdq-tree (Dasu et al. 2006): detects and localizes a distribution shift without labels.

A reference window of rows is partitioned into cells. Each later window is compared with it by the
Kullback-Leibler divergence of the cell counts, against a critical value from a bootstrap.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numba import njit
from numpy.typing import ArrayLike, NDArray

from detectors.drift.parameters import (
    AXES_PER_TREE,
    BOOTSTRAP_ALPHA,
    BOOTSTRAP_SAMPLE_COUNT,
    MAX_CELL_ROWS,
    PERSISTENCE_FRACTION,
)
from detectors.flows.jit import add_source_checksum, jit_kernel
from detectors.flows.records import Matrix, Records
from detectors.trees import NODE, TreeEnsemble, to_feature_matrix


class FeatureShift(NamedTuple):
    """The change of the feature at `feature_index`.

    `mean_before` is over the reference window, and `mean_after` over the rows of the cell that grew most.
    """

    feature_index: int
    mean_before: float
    mean_after: float


@dataclass(frozen=True, slots=True)
class DistributionShift:
    """A shift of size `divergence`, detected after `row_count` rows. `feature_shifts` are largest first."""

    row_count: int
    divergence: float
    feature_shifts: tuple[FeatureShift, ...]


class KdqTree:
    """A drift detector for unlabelled rows. Real traffic is never stationary, so it ignores small shifts.

    Args:
        window_rows: The size of the reference window and of the sliding window.
        min_divergence: The minimum divergence of a reported shift.
        min_feature_shifts: The minimum change of each feature's mean; at least one feature must reach it.
        seed: Seeds the bootstrap.

    >>> X = np.random.default_rng(0).normal(size=(3000, 4))
    >>> X[2000:, 2] += 3
    >>> [shift.feature_shifts[0].feature_index for shift in KdqTree().update(X)]
    [2]
    """

    def __init__(
        self,
        window_rows: int = 1000,
        min_divergence: float = 0.1,
        min_feature_shifts: ArrayLike = 0,
        seed: int = 0,
    ) -> None:
        self._window_rows, self._min_divergence = window_rows, min_divergence
        self._min_feature_shifts = np.asarray(min_feature_shifts)
        self._step_rows = max(1, round(window_rows * PERSISTENCE_FRACTION / 2))
        self._rng = np.random.default_rng(seed)
        self._row_count = self._rows_since_reset = self._significant_steps = 0
        self._window = self._reference = np.empty((0, 0), np.float32)
        self._trees: TreeEnsemble | None = None

    def update(self, X: Matrix) -> list[DistributionShift]:
        """Process the batch `X`, of any size, and return its shifts. A shift restarts the reference."""
        X = np.nan_to_num(to_feature_matrix(X, self._window.shape[1] or None))
        if not self._window.size:
            self._window = np.empty((self._window_rows, X.shape[1]), np.float32)
        shifts = []
        while len(X):
            start = self._rows_since_reset % self._window_rows
            chunk = X[: min(self._step_rows - start % self._step_rows, self._window_rows - start)]
            X, end = X[len(chunk) :], start + len(chunk)
            self._window[start:end] = chunk
            self._row_count += len(chunk)
            self._rows_since_reset += len(chunk)
            if self._trees is None:
                if self._rows_since_reset == self._window_rows:
                    self._partition_reference()
                continue
            _replace_cells(self._cells, start, self._trees.find_leaves(chunk), self._cell_counts)
            if end % self._step_rows == 0 and (shift := self._compare_windows(self._trees.roots)):
                shifts += [shift] if shift.feature_shifts else []
                self._trees, self._rows_since_reset, self._significant_steps = None, 0, 0
        return shifts

    def _partition_reference(self) -> None:
        self._reference = self._window.copy()
        feature_count = self._window.shape[1]
        trees = [_build_tree(self._reference, axis) for axis in range(0, feature_count, AXES_PER_TREE)]
        self._trees = TreeEnsemble.from_trees(trees, feature_count)
        self._cells = self._trees.find_leaves(self._reference)
        self._is_cell = self._trees.nodes["left"] == 0
        self._cell_counts = (
            np.bincount(self._cells.ravel(), minlength=len(self._is_cell)) + 0.5 * self._is_cell
        )
        sizes = np.diff(self._trees.roots.astype(int), append=len(self._is_cell))
        self._tree_totals = np.repeat(np.add.reduceat(self._cell_counts, self._trees.roots), sizes)
        self._reference_fractions = self._compute_cell_fractions()
        self._critical_values = np.zeros(len(trees))  # by tree; 0 until its bootstrap has run

    def _is_significant(self, divergences: NDArray[Any], roots: NDArray[np.uint32]) -> bool:
        """Test each tree's `divergences`. The costly bootstrap runs only once one exceeds the minimum."""
        is_large = divergences > self._min_divergence
        for tree in np.flatnonzero(is_large & (self._critical_values == 0)):
            fractions = np.split(self._reference_fractions, roots[1:])[tree]
            fractions = fractions[fractions > 0]
            shape = (2, BOOTSTRAP_SAMPLE_COUNT)
            counts = self._rng.multinomial(self._window_rows, fractions / fractions.sum(), shape) + 0.5
            p, q = counts / counts.sum(axis=2, keepdims=True)
            null_divergences = (p * np.log(p / q)).sum(axis=1)
            self._critical_values[tree] = np.quantile(null_divergences, 1 - BOOTSTRAP_ALPHA / len(roots))
        return bool((is_large & (divergences > self._critical_values)).any())

    def _compute_cell_fractions(self) -> NDArray[Any]:
        """Return each cell's fraction of the window within its tree, with additive smoothing of 0.5."""
        return self._cell_counts / self._tree_totals

    def _compare_windows(self, roots: NDArray[np.uint32]) -> DistributionShift | None:
        fractions = self._compute_cell_fractions()
        ratios = np.divide(fractions, self._reference_fractions, np.ones_like(fractions), where=self._is_cell)
        terms = fractions * np.log(ratios)
        divergences = np.add.reduceat(terms, roots)
        is_significant = self._is_significant(divergences, roots)
        self._significant_steps = self._significant_steps + 1 if is_significant else 0
        if (self._significant_steps - 1) * self._step_rows < PERSISTENCE_FRACTION * self._window_rows:
            return None
        feature_shifts = self._find_feature_shifts(int(terms.argmax()))
        return DistributionShift(self._row_count, float(divergences.max()), feature_shifts)

    def _find_feature_shifts(self, cell: int) -> tuple[FeatureShift, ...]:
        """Return up to three features whose means changed most, with their new means measured in `cell`."""
        cell_rows = self._window[(self._cells == cell).any(axis=0)]
        before, after = self._reference.mean(axis=0, dtype=float), cell_rows.mean(axis=0, dtype=float)
        scale = self._reference.std(axis=0, dtype=float) + self._window.std(axis=0, dtype=float)
        distances = np.abs(self._window.mean(axis=0, dtype=float) - before) / (scale + 1e-9)
        distances[np.abs(after - before) < self._min_feature_shifts] = 0
        return tuple(
            FeatureShift(int(feature), float(before[feature]), float(after[feature]))
            for feature in np.argsort(-distances)[:3]
            if distances[feature] > distances.max() / 2
        )


@jit_kernel
def _replace_cells(cells: Records, start: int, new_cells: Records, cell_counts: Records) -> None:
    """Overwrite the columns of `cells` from `start` with `new_cells`, and update `cell_counts`."""
    for tree in range(len(cells)):
        for index in range(new_cells.shape[1]):
            cell_counts[cells[tree, start + index]] -= 1
            cell_counts[new_cells[tree, index]] += 1
            cells[tree, start + index] = new_cells[tree, index]


@njit(cache=True, nogil=True)
@add_source_checksum
def _build_tree(X: Matrix, first_axis: int) -> Records:
    """Bisect the range of `X` on successive axes from `first_axis`, until cells are small or constant."""
    nodes, cells = np.zeros(2 * len(X) + (2 << AXES_PER_TREE), NODE), [(np.arange(len(X)), 0)]
    for index, (rows, first_offset) in enumerate(cells):  # breadth first, so children follow their parent
        if len(rows) <= MAX_CELL_ROWS:
            continue
        for offset in range(first_offset, first_offset + X.shape[1]):
            axis = (first_axis + offset) % X.shape[1]
            values = X[:, axis][rows]
            low, high = values.min(), values.max()
            midpoint = low / np.float32(2) + high / np.float32(2)
            # A constant feature is skipped, except on this tree's own axes: the empty cell detects a rise.
            if low <= midpoint < high or offset < AXES_PER_TREE:
                node = nodes[index]
                node.left, node.feature, node.threshold = len(cells), axis, midpoint
                cells.append((rows[values <= midpoint], offset + 1))
                cells.append((rows[values > midpoint], offset + 1))
                break
    return nodes[: len(cells)].copy()

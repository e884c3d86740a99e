"""Labelled feature vectors, as used for training sets, validation sets and replay buffers."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from detectors.contract import Arrays
from detectors.flows.records import ATTACK, Matrix

_FLOAT16_EXACT_LIMIT = 2048  # float16 represents every integer up to this value
_DISTANCE_BLOCK_ROWS = 256  # a block of this many rows of distances fits in the CPU cache


@dataclass(frozen=True, slots=True)
class Examples:
    """A feature matrix `X` and its labels `y`: BENIGN, or a positive number for each attack class.

    >>> examples = Examples.of([[0.1], [0.2], [9.0]], [0, 0, 1])
    >>> len(examples + examples[examples.attack])
    4
    """

    X: Matrix
    y: NDArray[np.int16]

    @classmethod
    def of(cls, X: ArrayLike, y: ArrayLike) -> Self:
        """Build examples, converting `X` to contiguous float32 and `y` to int16."""
        return cls(np.ascontiguousarray(X, np.float32), np.asarray(y, np.int16))

    @classmethod
    def concatenate(cls, parts: Iterable[Examples]) -> Self:
        """Return the rows of all `parts`, in order. `parts` must not be empty."""
        matrices, labels = zip(*((part.X, part.y) for part in parts), strict=True)
        return cls(np.concatenate(matrices), np.concatenate(labels))

    @property
    def attack(self) -> NDArray[np.bool_]:
        """The mask of the rows that are labelled as attacks."""
        return self.y >= ATTACK

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, index: Any) -> Self:
        return type(self)(self.X[index], self.y[index])

    def __add__(self, other: Examples) -> Self:
        return type(self)(np.concatenate([self.X, other.X]), np.concatenate([self.y, other.y]))

    def sample_indices(self, max_per_class: int, rng: np.random.Generator) -> NDArray[np.intp]:
        """Draw from `rng` the indices of up to `max_per_class` benign rows and as many attack rows.

        Attack classes are drawn round-robin, so that a rare class is represented.
        """
        order = rng.permutation(len(self))
        order = order[np.argsort(self.y[order], kind="stable")]
        rank_in_class = np.arange(len(self)) - np.searchsorted(self.y[order], self.y[order])
        order = order[np.argsort(rank_in_class, kind="stable")]
        is_attack = self.attack[order]
        return np.concatenate([order[~is_attack][:max_per_class], order[is_attack][:max_per_class]])

    def sample(self, max_per_class: int, rng: np.random.Generator) -> Self:
        """Return the rows that `sample_indices` selects for `max_per_class` and `rng`."""
        return self[self.sample_indices(max_per_class, rng)]

    def to_arrays(self, prefix: str = "") -> Arrays:
        """Return `X` and `y` under keys that start with `prefix`.

        `X` is stored as float16, which suffices for fractions and logarithms, unless it has larger values.
        """
        fits_float16 = np.abs(self.X).max(initial=0) < _FLOAT16_EXACT_LIMIT
        return {prefix + "X": self.X.astype(np.float16) if fits_float16 else self.X, prefix + "y": self.y}

    @classmethod
    def from_arrays(cls, arrays: Arrays, feature_count: int, prefix: str = "") -> Self:
        """Load the examples under `prefix` in `arrays`; raise ValueError unless they fit `feature_count`."""
        X, y = arrays[prefix + "X"], arrays[prefix + "y"]
        if y.ndim != 1 or X.shape != (len(y), feature_count) or not np.isfinite(X).all():
            raise ValueError(
                f"expected finite X of shape (n, {feature_count}) and y of shape (n,); "
                f"got X.shape={X.shape}, y.shape={y.shape}"
            )
        return cls.of(X, y)


def find_nearest(queries: Matrix, candidates: Matrix) -> tuple[NDArray[np.intp], Matrix]:
    """For each row of `queries`, return the index of the nearest of `candidates` and its Euclidean distance.

    The distance is infinite if `candidates` is empty.
    """
    indices, squared_distances = np.zeros(len(queries), np.intp), np.full(len(queries), np.inf, np.float32)
    if len(candidates):
        squared_norms, cross_factors = (candidates * candidates).sum(1), -2 * candidates.T
        for start in range(0, len(queries), _DISTANCE_BLOCK_ROWS):
            block = slice(start, start + _DISTANCE_BLOCK_ROWS)
            distances = queries[block] @ cross_factors
            distances += squared_norms
            indices[block] = distances.argmin(1)
        squared_distances = np.square(queries - candidates[indices]).sum(1)
    return indices, np.sqrt(squared_distances)

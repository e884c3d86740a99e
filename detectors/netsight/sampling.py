"""Row sampling and synthesis, shared by training, label queries and the replay buffer."""

import numpy as np
from numpy.typing import NDArray

from detectors.flows.records import Matrix

type Indices = NDArray[np.intp]


def select_diverse_rows(X: Matrix, max_count: int, rng: np.random.Generator) -> Indices:
    """Return the indices of up to `max_count` distinct rows of `X`, by k-means++ seeding from `rng`.

    Unlike a uniform sample, the result also represents the rare clusters.
    """
    # The import of scikit-learn's `kmeans_plusplus` would take a hundred times as long as these steps.
    indices: list[int] = []
    weights = np.ones(len(X))  # after the first draw, the squared distances to the nearest selected row
    while len(indices) < max_count and (total_weight := weights.sum()):
        indices.append(rng.choice(len(X), p=weights / total_weight))
        differences = X - X[indices[-1]]
        distances = np.einsum("ij,ij->i", differences, differences).astype(float)
        weights = np.minimum(weights, distances) if len(indices) > 1 else distances
    return np.array(indices, np.intp)


def sample_with_replacement(X: Matrix, row_count: int, rng: np.random.Generator) -> Matrix:
    """Draw `row_count` rows of `X` with `rng`, or none if `X` is empty."""
    return X[rng.integers(len(X), size=row_count)] if len(X) else X


def generate_decoys(X: Matrix, row_count: int, rng: np.random.Generator) -> Matrix:
    """Return `row_count` synthetic abnormal rows, which bound the normal class `X` in training.

    Each extrapolates one random row of `X` away from another.
    """
    rows, origins = sample_with_replacement(X, row_count, rng), sample_with_replacement(X, row_count, rng)
    return rows + (rows - origins) * rng.uniform(0.3, 1, (row_count, 1)).astype(np.float32)

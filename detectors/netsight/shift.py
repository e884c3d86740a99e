"""Shift detection: a permutation test on two histograms."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detectors.netsight.parameters import PERMUTATION_COUNT, SHIFT_BIN_COUNT
from detectors.netsight.sampling import Indices
from detectors.netsight.voting import FloatArray


@dataclass(frozen=True, slots=True)
class PermutationTestResult:
    """The observed KL `divergence` and its `p_value`."""

    divergence: float
    p_value: float


def assign_bins(posteriors: NDArray[Any], bin_count: int) -> Indices:
    """Map `posteriors` to `bin_count` equal bins. The last is closed, because many values are exactly 1."""
    return np.minimum((posteriors * bin_count).astype(np.intp), bin_count - 1)


def compute_histogram(posteriors: NDArray[Any], bin_count: int = SHIFT_BIN_COUNT) -> Indices:
    """Count the `posteriors` in each of `bin_count` bins."""
    return np.bincount(assign_bins(posteriors, bin_count), minlength=bin_count)


def normalise_counts(counts: Any) -> Any:
    """Convert `counts` (array or tensor) to distributions along the last axis, with add-one smoothing."""
    return (counts + 1) / (counts + 1).sum(-1)[..., None]


def compute_kl_divergence(new: NDArray[Any], old: NDArray[Any]) -> FloatArray:
    """Return KL(`new` || `old`) of histograms along the last axis."""
    p, q = normalise_counts(new), normalise_counts(old)
    return (p * np.log(p / q)).sum(-1)


def run_permutation_test(old: Indices, new: Indices, rng: np.random.Generator) -> PermutationTestResult:
    """Test whether the histograms `old` and `new` have the same distribution.

    Permuting rows between two histograms is a hypergeometric draw from `rng`, so no row is shuffled.
    """
    observed = compute_kl_divergence(new, old)
    permuted = rng.multivariate_hypergeometric(old + new, int(new.sum()), PERMUTATION_COUNT)
    extreme_count = np.count_nonzero(
        compute_kl_divergence(permuted, old + new - permuted) >= observed - 1e-12
    )
    return PermutationTestResult(float(observed), float(extreme_count + 1) / (PERMUTATION_COUNT + 1))

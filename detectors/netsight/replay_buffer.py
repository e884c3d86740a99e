"""The live detector's replay buffer, and the similarity of new rows to the attacks in it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from detectors.contract import Arrays
from detectors.examples import Examples, find_nearest
from detectors.flows.features import COLUMN_INDEX
from detectors.flows.records import Matrix
from detectors.netsight.parameters import (
    MAX_DISTANCE_FACTOR,
    MAX_RECENT_ROWS,
    NEAR_ATTACK_QUANTILE,
    SERVED_RATIO_MARGIN,
    SIMILARITY_DISTANCE_RANGE,
    SIMILARITY_RATIO_RANGE,
    TRAINING_SAMPLE_BYTES,
)
from detectors.netsight.sampling import select_diverse_rows
from detectors.netsight.voting import FloatArray

# Each field's key prefix in model files.
_ARRAY_PREFIXES = frozendict(training_sample="trained_", corrections="taught_", presumed_benign="presumed_")


@dataclass(frozen=True, slots=True)
class ReplayBuffer:
    """The rows that every adaptation rehearses."""

    training_sample: Examples  # constant, so that no sequence of mislabelled batches can evict it
    corrections: Examples  # rows with true labels that the model misclassified
    presumed_benign: Examples  # false positives in this site's presumed benign traffic

    @classmethod
    def from_examples(cls, examples: Examples, rng: np.random.Generator, feature_importance: Matrix) -> Self:
        """Select with `rng` rows of each class of `examples` that are diverse, by `feature_importance`."""
        weights = feature_importance / _compute_scale(examples)  # those of `AttackSimilarity`
        rows_per_class = TRAINING_SAMPLE_BYTES // (4 * examples.X.shape[1])
        benign, attacks = (
            rows[select_diverse_rows(rows.X * weights, rows_per_class, rng)]
            for rows in (examples[~examples.attack], examples[examples.attack])
        )
        return cls(_round_to_stored_precision(benign + attacks), examples[:0], examples[:0])

    @property
    def labelled_rows(self) -> Examples:
        """The rows with true labels."""
        return self.training_sample + self.corrections

    @property
    def all_rows(self) -> Examples:
        """The labelled rows, then the presumed benign ones."""
        return self.labelled_rows + self.presumed_benign

    def drop_contradicted_rows(self, labelled: Examples) -> Self:
        """Return a buffer without the recent rows that a nearby, newer row of `labelled` contradicts."""
        if not len(labelled):
            return self
        scale = _compute_scale(self.training_sample)

        def filter_rows(rows: Examples) -> Examples:
            nearest, distance = find_nearest(rows.X / scale, labelled.X / scale)
            return rows[(distance > SIMILARITY_DISTANCE_RANGE[0]) | (rows.attack == labelled.attack[nearest])]

        return replace(
            self, corrections=filter_rows(self.corrections), presumed_benign=filter_rows(self.presumed_benign)
        )

    def add_rows(self, corrections: Examples, presumed_benign: Examples) -> Self:
        """Return a buffer with `corrections` and `presumed_benign` appended, and the oldest rows evicted."""
        return replace(
            self,
            corrections=_round_to_stored_precision((self.corrections + corrections)[-MAX_RECENT_ROWS:]),
            presumed_benign=_round_to_stored_precision(
                (self.presumed_benign + presumed_benign)[-MAX_RECENT_ROWS:]
            ),
        )

    def to_arrays(self) -> Arrays:
        """Serialise the buffer for `from_arrays`."""
        parts = [getattr(self, field).to_arrays(prefix) for field, prefix in _ARRAY_PREFIXES.items()]
        return {key: array for part in parts for key, array in part.items()}

    @classmethod
    def from_arrays(cls, arrays: Arrays, feature_count: int) -> Self:
        """Restore a buffer with `feature_count` columns from the `arrays` that `to_arrays` returned."""
        return cls(
            **{
                field: Examples.from_arrays(arrays, feature_count, prefix)
                for field, prefix in _ARRAY_PREFIXES.items()
            }
        )


class AttackSimilarity:
    """Nearest-neighbour similarity to the attacks in `replay_buffer`, weighted by `feature_importance`."""

    def __init__(self, replay_buffer: ReplayBuffer, feature_importance: Matrix) -> None:
        labelled = replay_buffer.labelled_rows
        self._weights = feature_importance / _compute_scale(replay_buffer.training_sample)
        self._attacks, self._benign = (
            labelled.X[mask] * self._weights for mask in (labelled.attack, ~labelled.attack)
        )

    def compute_scale_factor(self, attack_X: Matrix) -> float:
        """Return the factor on all distances at which the training attacks `attack_X` are only just near.

        A buffer covers a few traces more densely than many, and then a near row must be nearer.
        """
        if not len(attack_X):
            return 1.0
        _, distances = find_nearest(attack_X * self._weights, self._attacks)
        radius, max_radius = np.quantile(distances, NEAR_ATTACK_QUANTILE), SIMILARITY_DISTANCE_RANGE[0]
        return float(max_radius / np.clip(radius, max_radius / MAX_DISTANCE_FACTOR, max_radius))

    def score_rows(self, X: Matrix) -> FloatArray:
        """Return 1 for a row of `X` near an attack, and 0 for one far from all or as near a benign row."""
        rows = X * self._weights
        _, attack_distance = find_nearest(rows, self._attacks)
        _, benign_distance = find_nearest(rows, self._benign)
        proximity = np.interp(attack_distance, SIMILARITY_DISTANCE_RANGE, (1, 0))
        ratios = attack_distance / (benign_distance + 1e-6)
        ratios += SERVED_RATIO_MARGIN * (X[:, COLUMN_INDEX["served"]] > 0)
        return proximity * np.interp(ratios, SIMILARITY_RATIO_RANGE, (1, 0))


def compute_permutation_importance(X: Matrix, compute_logits: Callable[[Matrix], FloatArray]) -> Matrix:
    """Weight each feature by the change in `compute_logits` when it is swapped between the halves of `X`.

    Without weights, two floods would be distant because of features that affect neither prediction.
    """
    original, swapped_rows = np.tanh(compute_logits(X) / 10), np.roll(X, len(X) // 2, axis=0)
    permuted = (np.where(column_mask, swapped_rows, X) for column_mask in np.eye(X.shape[1], dtype=bool))
    changes = (
        np.array([abs(np.tanh(compute_logits(rows) / 10) - original).mean() for rows in permuted]) + 1e-6
    )
    return np.sqrt(changes / changes.mean()).astype(np.float32)


def _compute_scale(examples: Examples) -> Matrix:
    # The minimum is low, so that the fraction of failed connections weighs as much as their count.
    return examples.X.std(0).clip(min=0.25)


def _round_to_stored_precision(examples: Examples) -> Examples:
    """Round `examples` as a model file does, so that saving a detector does not change its scores."""
    return Examples.from_arrays(examples.to_arrays(), examples.X.shape[1])

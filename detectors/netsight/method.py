"""NetSight's steps: fit, pseudo-label, detect a shift, explain it and adapt to it.

The modules that need torch are imported lazily, so a saved model loads and scores without it.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from detectors.contract import Arrays
from detectors.examples import Examples, find_nearest
from detectors.flows.records import Matrix
from detectors.netsight.autoencoder import Autoencoder
from detectors.netsight.hyperparameters import DEFAULT_HYPERPARAMETERS, Hyperparameters
from detectors.netsight.outliers import find_distant_rows
from detectors.netsight.parameters import (
    MAX_DIVERSE_QUERIES,
    MAX_NEIGHBOUR_CANDIDATES,
    OUTLIER_DISTANCE,
    SIGNIFICANCE_LEVEL,
)
from detectors.netsight.sampling import Indices, generate_decoys, select_diverse_rows
from detectors.netsight.shift import (
    PermutationTestResult,
    compute_histogram,
    compute_kl_divergence,
    run_permutation_test,
)
from detectors.netsight.voting import FloatArray, GaussianClassifiers
lazy from detectors.netsight.explanation import select_explanation
lazy from detectors.netsight.training import train_autoencoder


@dataclass(frozen=True, slots=True)
class NetSight:
    """An immutable model: an `autoencoder`, `classifiers` on its embeddings, and its `hyperparameters`."""

    autoencoder: Autoencoder
    classifiers: GaussianClassifiers
    hyperparameters: Hyperparameters = DEFAULT_HYPERPARAMETERS

    @classmethod
    def fit(cls, examples: Examples, hyperparameters: Hyperparameters, rng: np.random.Generator) -> Self:
        """Train a model with `hyperparameters` on `examples`, from random weights drawn with `rng`."""
        initial = Autoencoder.from_random_weights(examples.X, hyperparameters.min_layer_width, rng)
        config = hyperparameters.training
        autoencoder = train_autoencoder(
            initial, examples, hyperparameters, config, config.count_steps(len(examples)), rng
        )
        return cls(autoencoder, _fit_classifiers(autoencoder, examples, rng), hyperparameters)

    def compute_votes(self, X: Matrix) -> FloatArray:
        """Return the log-likelihood ratio of each row of `X`; above 0, its pseudo-label is abnormal."""
        pointwise = self.hyperparameters.vote == "pointwise"
        return self.classifiers.compute_votes(self.autoencoder.embed_rows(X), pointwise=pointwise)

    def compute_posteriors(self, X: Matrix) -> FloatArray:
        """Return the probability that each row of `X` is normal."""
        return self.classifiers.compute_posteriors(self.compute_votes(X))

    def find_outliers(self, X: Matrix, old: Matrix) -> NDArray[np.bool_]:
        """Mask the rows of `X` that are farther than `OUTLIER_DISTANCE` from every row of `old`."""
        scale_rows = self.autoencoder.scale_rows
        return find_distant_rows(scale_rows(X), scale_rows(old[:MAX_NEIGHBOUR_CANDIDATES]), OUTLIER_DISTANCE)

    def detect_shifts(
        self, old: Matrix, new: Matrix, rng: np.random.Generator, min_divergence: float = 0,
        posteriors: tuple[FloatArray, FloatArray] | None = None,
    ) -> dict[str, PermutationTestResult]:  # fmt: skip
        """Return, by name, the tests that find a shift from `old` to `new` of at least `min_divergence`.

        The paper tests only the posteriors, which miss any shift that preserves the class proportions.
        A second test compares the fraction of outliers. `posteriors` are those of `old` and `new`, if known.
        """
        held_out, reference = np.split(old[rng.permutation(len(old))], [min(len(old) // 4, len(new))])
        is_outlier = self.find_outliers(np.concatenate([held_out, new]), reference)
        # These names are keys in the JSON of `ryu-ids evaluate netsight`.
        statistics = {
            "posteriors": posteriors or (self.compute_posteriors(old), self.compute_posteriors(new)),
            "strangers": (is_outlier[: len(held_out)], is_outlier[len(held_out) :]),
        }
        histograms = {
            name: (compute_histogram(before), compute_histogram(after))
            for name, (before, after) in statistics.items()
        }
        tests = {
            name: run_permutation_test(before, after, rng)
            for name, (before, after) in histograms.items()
            # Rescaled to equal totals, or add-one smoothing alone would produce a divergence.
            if compute_kl_divergence(after, before * after.sum() / before.sum()) >= min_divergence
        }
        return {
            name: test for name, test in tests.items() if test.p_value < SIGNIFICANCE_LEVEL / len(statistics)
        }

    def assign_pseudo_labels(self, X: Matrix, old: Examples, labelled: Examples) -> Examples:
        """Label each row of `X` by vote, or by its nearest row in `labelled` if none in `old` is nearer."""
        labels = self.compute_votes(X) > 0
        if len(labelled):
            nearest, distance = self._find_nearest(X, labelled.X)
            is_nearer = distance <= self._find_nearest(X, old.X)[1]
            labels[is_nearer] = labelled.attack[nearest[is_nearer]]
        return Examples.of(X, labels)

    def drop_ambiguous_rows(self, rows: Examples, pseudo_labelled: Examples, labelled: Examples) -> Examples:
        """Drop the normal `rows` nearer to a `pseudo_labelled` attack than to any `labelled` normal row.

        They are often the false negatives of a new attack, which training on them would make permanent.
        """
        _, normal_distance = self._find_nearest(rows.X, labelled.X[~labelled.attack])
        _, attack_distance = self._find_nearest(rows.X, pseudo_labelled.X[pseudo_labelled.attack])
        return rows[rows.attack | (normal_distance <= attack_distance)]

    def select_label_queries(self, X: Matrix, query_count: int, rng: np.random.Generator) -> Indices:
        """Return the indices of `query_count` diverse rows of `X`, so that few labels are redundant."""
        diverse = select_diverse_rows(
            self.autoencoder.scale_rows(X), min(query_count, MAX_DIVERSE_QUERIES), rng
        )
        remaining = rng.permutation(np.delete(np.arange(len(X)), diverse))
        return np.append(diverse, remaining[: query_count - len(diverse)])

    def explain_shift(self, old: Examples, new: Examples, rng: np.random.Generator) -> Examples:
        """Return a few rows of `old` and `new` whose posteriors are distributed like those of `new`."""
        return (old + new)[
            select_explanation(self.compute_posteriors(old.X), self.compute_posteriors(new.X), rng)
        ]

    def add_noise(self, examples: Examples, noise_std: float, rng: np.random.Generator) -> Examples:
        """Return `examples` with Gaussian noise of `noise_std`, in scaled units, drawn from `rng`."""
        noise = rng.normal(0, noise_std, examples.X.shape) * self.autoencoder.scale
        return replace(examples, X=(examples.X + noise).astype(np.float32))

    def train_student(
        self,
        old: Examples,
        explanation: Examples,
        labelled: Examples,
        rng: np.random.Generator,
        noise_std: float = 0,
    ) -> Self:
        """Return a copy of this model that is fine-tuned with this model as its teacher.

        Args:
            old: The rows to rehearse.
            explanation: The rows that explain the shift.
            labelled: Rows that must be learned, however few.
            rng: Draws the rows and the noise.
            noise_std: Gaussian noise on each draw of a `labelled` row, in scaled units. Without noise, a few
                rows are fitted with no margin, and rounding decides how their neighbours are classified.
        """
        hyperparameters, teacher = self.hyperparameters, self.autoencoder
        config = hyperparameters.adaptation
        # Each part is resampled to the same size, so a few labelled rows weigh as much as the explanation.
        part_size = max(len(old), len(explanation), len(labelled))
        train_rows = old[:0]
        for part in filter(len, [explanation, labelled, *[old] * hyperparameters.rehearsal_weight]):
            draws = part[rng.integers(len(part), size=part_size)]
            if part is labelled and noise_std:
                draws = self.add_noise(draws, noise_std, rng)
            train_rows += draws
        step_count = config.count_steps(len(explanation))
        student = train_autoencoder(teacher, train_rows, hyperparameters, config, step_count, rng, teacher)
        return type(self)(
            student, _fit_classifiers(student, old + explanation + labelled, rng), hyperparameters
        )

    def interpolate_weights(self, student: Self, fraction: float) -> Self:
        """Return this model with its weights moved `fraction` of the way to `student`'s; same classifiers."""
        start, end = self.autoencoder.to_arrays(), student.autoencoder.to_arrays()
        interpolated = {key: start[key] + fraction * (end[key] - start[key]) for key in start}
        return replace(self, autoencoder=Autoencoder.from_arrays(interpolated))

    def to_arrays(self) -> Arrays:
        """Serialise the autoencoder and the classifiers for `from_arrays`."""
        return self.autoencoder.to_arrays() | self.classifiers.to_arrays()

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """Restore a model, with default hyperparameters, from the `arrays` that `to_arrays` returned."""
        return cls(Autoencoder.from_arrays(arrays), GaussianClassifiers.from_arrays(arrays))

    def _find_nearest(self, X: Matrix, candidates: Matrix) -> tuple[Indices, Matrix]:
        scale_rows = self.autoencoder.scale_rows
        return find_nearest(scale_rows(X), scale_rows(candidates[:MAX_NEIGHBOUR_CANDIDATES]))


def _fit_classifiers(
    autoencoder: Autoencoder, examples: Examples, rng: np.random.Generator
) -> GaussianClassifiers:
    if not examples.attack.any():
        decoys = generate_decoys(examples.X, len(examples), rng)
        examples += Examples.of(decoys, np.ones(len(decoys)))
    return GaussianClassifiers.fit(autoencoder.embed_rows(examples.X), examples.attack)

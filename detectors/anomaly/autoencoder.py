"""NetSight's detector: an autoencoder, with its shift test, its explanation and its distilled update.

The paper's contrastive loss needs rows labelled as attacks. With none, the loss is the reconstruction error.
The gradient is computed here, because importing torch would delay a poll by seconds.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from detectors.anomaly.parameters import (
    AUTOENCODER_BATCH_ROWS,
    AUTOENCODER_LEARNING_RATE,
    AUTOENCODER_MIN_WIDTH,
    AUTOENCODER_STEPS,
)
from detectors.contract import Scores
from detectors.flows.records import Matrix
from detectors.netsight.parameters import (
    LAYER_WIDTH_RATIOS,
    MIN_DIVERGENCE,
    SHIFT_BIN_COUNT,
    SIGNIFICANCE_LEVEL,
)
from detectors.netsight.sampling import Indices
from detectors.netsight.shift import normalise_counts, run_permutation_test

_ADAM_DECAYS = (0.9, 0.999)


@dataclass(frozen=True, slots=True)
class AutoencoderModel:
    """The weight matrices of `layers`, each with its bias as the last row.

    The hidden layers use tanh. It is bounded, so a row beyond the training range cannot be reconstructed.
    """

    layers: list[Matrix]

    @classmethod
    def fit(cls, X: Matrix, rng: np.random.Generator) -> Self:
        """Learn to reconstruct the usual rows `X`, from random weights drawn with `rng`."""
        widths = [max(int(ratio * X.shape[1]), AUTOENCODER_MIN_WIDTH) for ratio in LAYER_WIDTH_RATIOS]
        layers = [
            rng.normal(0, input_width**-0.5, (input_width + 1, output_width)).astype(np.float32)
            for input_width, output_width in pairwise([X.shape[1], *widths, *widths[-2::-1], X.shape[1]])
        ]
        return cls(_train_layers(layers, X, X, AUTOENCODER_STEPS, rng))

    def score_rows(self, X: Matrix) -> Scores:
        """Return the distance of each row of `X` from its reconstruction."""
        scores: Scores = np.linalg.norm(_compute_activations(self.layers, X)[-1] - X, axis=1)
        return scores

    def detect_drift(self, old: Matrix, new: Matrix, rng: np.random.Generator) -> str | None:
        """Describe the permutation test if the scores of the rows `new` are distributed unlike `old`'s."""
        old_counts, new_counts = map(_count_bins, self._assign_bins(old, new))
        test = run_permutation_test(old_counts, new_counts, rng)
        is_shift = test.p_value < SIGNIFICANCE_LEVEL and test.divergence >= MIN_DIVERGENCE
        return f"KL divergence {test.divergence:.1f}, p = {test.p_value:.3f}" if is_shift else None

    def update_model(self, old: Matrix, new: Matrix, rng: np.random.Generator) -> Self:
        """Return a student that learns the rows of `new` that explain the shift, and imitates this on `old`.

        Those are the rows in the bins of the score histogram that have grown.
        """
        old_bins, new_bins = self._assign_bins(old, new)
        has_grown = normalise_counts(_count_bins(new_bins)) >= normalise_counts(_count_bins(old_bins))
        explanation = new[has_grown[new_bins]]
        inputs = np.concatenate([old, explanation])
        targets = np.concatenate([_compute_activations(self.layers, old)[-1], explanation])
        return type(self)(_train_layers(self.layers, inputs, targets, AUTOENCODER_STEPS // 3, rng))

    def _assign_bins(self, old: Matrix, new: Matrix) -> tuple[Indices, Indices]:
        """Return the histogram bin of each row of `old` and `new`. The bins divide `old` equally."""
        old_scores = self.score_rows(old)
        edges = np.quantile(old_scores, np.arange(1, SHIFT_BIN_COUNT) / SHIFT_BIN_COUNT)
        return edges.searchsorted(old_scores), edges.searchsorted(self.score_rows(new))


def _count_bins(bins: Indices) -> Indices:
    return np.bincount(bins, minlength=SHIFT_BIN_COUNT)


def _compute_activations(layers: list[Matrix], X: Matrix) -> list[Matrix]:
    """Return `X`, the output of each hidden layer, and the reconstruction."""
    activations = [X]
    for layer in layers:
        output = activations[-1] @ layer[:-1] + layer[-1]
        activations.append(output if layer is layers[-1] else np.tanh(output))
    return activations


def compute_gradient(layers: list[Matrix], X: Matrix, targets: Matrix) -> Matrix:
    """Return the flattened gradient in `layers` of half the squared error from `X` to `targets`."""
    *inputs, output = _compute_activations(layers, X)
    errors, gradients = output - targets, []
    for layer, layer_input in zip(reversed(layers), reversed(inputs), strict=True):
        gradients += [errors.sum(axis=0), (layer_input.T @ errors).ravel()]
        errors = errors @ layer[:-1].T * (1 - layer_input * layer_input)
    return np.concatenate(gradients[::-1])


def _train_layers(
    layers: list[Matrix], X: Matrix, targets: Matrix, step_count: int, rng: np.random.Generator
) -> list[Matrix]:
    """Return a copy of `layers` after `step_count` steps of Adam on batches of `X` and `targets`."""
    weights = np.concatenate([layer.ravel() for layer in layers])
    parts = np.split(weights, np.cumsum([layer.size for layer in layers])[:-1])
    layers = [part.reshape(layer.shape) for part, layer in zip(parts, layers, strict=True)]  # views
    mean, mean_square = np.zeros_like(weights), np.zeros_like(weights)
    mean_decay, square_decay = _ADAM_DECAYS
    for step, batch in enumerate(rng.integers(len(X), size=(step_count, AUTOENCODER_BATCH_ROWS)), 1):
        gradient = compute_gradient(layers, X[batch], targets[batch])
        mean += (1 - mean_decay) * (gradient - mean)
        mean_square += (1 - square_decay) * (gradient * gradient - mean_square)
        step_size = AUTOENCODER_LEARNING_RATE * (1 - square_decay**step) ** 0.5 / (1 - mean_decay**step)
        weights -= step_size * mean / (np.sqrt(mean_square) + 1e-8)
    return layers

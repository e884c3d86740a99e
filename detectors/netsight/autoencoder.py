"""The autoencoder's layers and forward pass. Its weights are NumPy arrays, so scoring needs no torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np

from detectors.contract import Arrays
from detectors.flows.records import Matrix
from detectors.netsight.parameters import LAYER_WIDTH_RATIOS, MAX_SCALED_VALUE, MIN_FEATURE_SCALE


def run_forward_pass(weights: Sequence[Any], biases: Sequence[Any], x: Any) -> list[Any]:
    """Return the encoder's and the decoder's L2-normalised output for the scaled rows `x`.

    `weights`, `biases` and `x` may be NumPy arrays or torch tensors.
    """
    outputs = []
    for depth, (weight, bias) in enumerate(zip(weights, biases, strict=True), 1):
        x = x @ weight + bias
        if depth % len(LAYER_WIDTH_RATIOS):
            x = x.clip(min=0)
        else:
            outputs.append(x / ((x * x).sum(1)[:, None] + 1e-12) ** 0.5)
    return outputs


@dataclass(frozen=True, slots=True)
class Autoencoder:
    """The input scaler (`mean` and `scale` by feature), and each layer's `weights` and `biases`."""

    mean: Matrix
    scale: Matrix
    weights: list[Matrix]
    biases: list[Matrix]

    @classmethod
    def from_random_weights(cls, X: Matrix, min_layer_width: int, rng: np.random.Generator) -> Self:
        """Fit the scaler to `X`, and draw hidden layers of at least `min_layer_width` units from `rng`."""
        widths = [max(int(ratio * X.shape[1]), min_layer_width) for ratio in LAYER_WIDTH_RATIOS]
        shapes = list(pairwise([X.shape[1], *widths, *widths[-2::-1], X.shape[1]]))
        return cls(
            X.mean(0),
            X.std(0).clip(min=MIN_FEATURE_SCALE),
            [rng.normal(0, (2 / shape[0]) ** 0.5, shape).astype(np.float32) for shape in shapes],
            [rng.normal(0, 0.01, shape[1]).astype(np.float32) for shape in shapes],
        )

    def scale_rows(self, X: Matrix) -> Matrix:
        """Standardise and clip the rows of `X`."""
        return ((X - self.mean) / self.scale).clip(-MAX_SCALED_VALUE, MAX_SCALED_VALUE)

    def embed_rows(self, X: Matrix) -> list[Matrix]:
        """Return the encoder's and the decoder's embedding of the unscaled rows `X`."""
        return run_forward_pass(self.weights, self.biases, self.scale_rows(X))

    def to_arrays(self) -> Arrays:
        """Serialise the scaler and the layers for `from_arrays`."""
        return {
            "centre": self.mean,
            "spread": self.scale,
            **{f"weight{depth}": weight for depth, weight in enumerate(self.weights)},
            **{f"bias{depth}": bias for depth, bias in enumerate(self.biases)},
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """Restore an autoencoder from the `arrays` that `to_arrays` returned."""
        depths = range(2 * len(LAYER_WIDTH_RATIOS))
        weights, biases = ([arrays[f"{prefix}{depth}"] for depth in depths] for prefix in ("weight", "bias"))
        return cls(arrays["centre"], arrays["spread"], weights, biases)

"""From embeddings to pseudo-labels (equations 4 to 6) and posteriors (7 and 8)."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from detectors.contract import Arrays
from detectors.flows.records import Matrix
from detectors.netsight.parameters import MIN_GAUSSIAN_STD

type FloatArray = NDArray[np.float64]


@dataclass(frozen=True, slots=True)
class GaussianClassifiers:
    """Two classifiers, on the encoder's and on the decoder's embedding.

    Each has one Gaussian per class, over the cosine similarity to the normal class's prototype.
    """

    prototypes: list[Matrix]
    means: FloatArray  # by classifier, then by class with normal first
    stds: FloatArray
    priors: FloatArray  # by class

    @classmethod
    def fit(cls, embeddings: list[Matrix], is_attack: NDArray[np.bool_]) -> Self:
        """Fit one classifier to each of the `embeddings`, whose rows have the labels `is_attack`."""
        prototypes = [rows[~is_attack].mean(0) for rows in embeddings]
        similarities = _compute_similarities(embeddings, prototypes)
        by_class = similarities[:, ~is_attack], similarities[:, is_attack]
        return cls(
            prototypes,
            np.stack([values.mean(1) for values in by_class], 1),
            np.stack([values.std(1) for values in by_class], 1).clip(min=MIN_GAUSSIAN_STD),
            np.array([1 - is_attack.mean(), is_attack.mean()]),
        )

    def compute_separations(self) -> FloatArray:
        """Return each classifier's KL divergence of the abnormal Gaussian from the normal one."""
        normal_std, abnormal_std = self.stds.T
        mean_difference = self.means[:, 1] - self.means[:, 0]
        return (
            np.log(normal_std / abnormal_std)
            + (abnormal_std**2 + mean_difference**2) / (2 * normal_std**2)
            - 0.5
        )

    def compute_log_likelihoods(self, embeddings: list[Matrix]) -> FloatArray:
        """Return the log-likelihoods of `embeddings` by classifier, class and row, up to a constant."""
        similarities = _compute_similarities(embeddings, self.prototypes)[:, None]
        means, stds = self.means[..., None], self.stds[..., None]
        return -0.5 * ((similarities - means) / stds) ** 2 - np.log(stds)

    def compute_log_ratios(self, embeddings: list[Matrix]) -> FloatArray:
        """Return the log-likelihood ratios of `embeddings` by classifier and row; above 0 is abnormal."""
        normal, abnormal = self.compute_log_likelihoods(embeddings).swapaxes(0, 1)
        return abnormal - normal

    def compute_votes(self, embeddings: list[Matrix], *, pointwise: bool = False) -> FloatArray:
        """Return the log ratios of `embeddings` from the classifier with the larger separation.

        With `pointwise`, each row uses the classifier that is more confident about that row.
        """
        ratios = self.compute_log_ratios(embeddings)
        if pointwise:
            normal, abnormal = np.exp(self.compute_log_likelihoods(embeddings)).swapaxes(0, 1)
            encoder, decoder = abs(normal - abnormal)
        else:
            encoder, decoder = self.compute_separations()
        return np.where(encoder > decoder, ratios[0], ratios[1])

    def compute_posteriors(self, log_ratios: FloatArray) -> FloatArray:
        """Convert `log_ratios` to the probability that each row is normal."""
        return apply_sigmoid(np.log(self.priors[0] / self.priors[1]) - log_ratios)

    def to_arrays(self) -> Arrays:
        """Serialise the classifiers for `from_arrays`."""
        encoder, decoder = self.prototypes
        gaussians = {"means": self.means, "deviations": self.stds, "priors": self.priors}
        return {"encoder_prototype": encoder, "decoder_prototype": decoder, **gaussians}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """Restore the classifiers from the `arrays` that `to_arrays` returned."""
        prototypes = [arrays["encoder_prototype"], arrays["decoder_prototype"]]
        return cls(prototypes, arrays["means"], arrays["deviations"], arrays["priors"])


def apply_sigmoid(logits: FloatArray) -> FloatArray:
    """Convert `logits` to probabilities, without overflow."""
    return 0.5 + 0.5 * np.tanh(logits / 2)


def _compute_similarities(embeddings: list[Matrix], prototypes: list[Matrix]) -> FloatArray:
    pairs = zip(embeddings, prototypes, strict=True)
    return np.array([rows @ prototype / np.linalg.norm(prototype) for rows, prototype in pairs], float)

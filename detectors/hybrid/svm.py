"""The adaptive One-Class SVM: a boundary around benign rows, learned by stochastic gradient descent."""

from dataclasses import astuple, dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from detectors.contract import Arrays, Scores
from detectors.errors import InputError
from detectors.flows.records import Matrix
from detectors.hybrid.parameters import (
    FOURIER_COMPONENT_COUNT,
    MIN_QUANTILE_ROWS,
    SVM_MIN_ROWS,
    SVM_MINIBATCH_ROWS,
    SVM_UPDATE_ROWS,
    SVM_WINDOW_ROWS,
    THRESHOLD_MARGIN,
)


@dataclass(frozen=True, slots=True)
class SvmParameters:
    """The hyperparameters of the SVM. The order of the fields is part of the model format.

    Attributes:
        nu: The fraction of benign rows that may lie outside the SVM's decision boundary.
        gamma: The RBF kernel's coefficient; 0 selects 1 / the number of features.
        target_fpr: The fraction of benign rows that may be reported as novel.
        min_scale: Added to each feature's scale, so that a nearly constant one does not amplify noise.
    """

    nu: float = 0.2
    gamma: float = 0.0
    target_fpr: float = 0.0002
    min_scale: float = 0.05


# In the paper, every row outside the decision boundary is novel.
PAPER_SVM_PARAMETERS = SvmParameters(nu=0.2, gamma=0.9, target_fpr=0.2)


class AdaptiveOneClassSVM:
    """An online novelty detector over `feature_count` features, with `parameters` and a kernel `seed`.

    >>> benign = np.random.default_rng(0).normal(size=(2000, 2)).astype(np.float32)
    >>> svm = AdaptiveOneClassSVM(2, SvmParameters(target_fpr=0.05))
    >>> svm.learn(benign)
    True
    >>> svm.is_novel(np.array([[0, 0], [9, 9]], np.float32)).tolist()
    [False, True]
    """

    def __init__(self, feature_count: int, parameters: SvmParameters | None = None, seed: int = 0) -> None:
        self.parameters = parameters = parameters or SvmParameters()
        rng = np.random.default_rng(seed)
        std = np.sqrt(2 * (parameters.gamma or 1 / feature_count))
        self._frequencies = rng.normal(0, std, (feature_count, FOURIER_COMPONENT_COUNT)).astype(np.float32)
        self._mean, self._variance = np.zeros(feature_count), np.ones(feature_count)
        self._weights = np.zeros(2 * FOURIER_COMPONENT_COUNT, np.float32)
        self._threshold = -1.0  # below every margin
        self._effective_row_count = 0  # of the scaler and the weights
        self._window = np.empty((0, feature_count), np.float32)
        self._pending_row_count = 0  # rows at the end of the window that are not yet learned

    def compute_margin(self, X: Matrix) -> Scores:
        """Return the similarity of each row of `X` to the benign rows; about 0 far from all of them."""
        return self._compute_fourier_features(X) @ self._weights

    def is_novel(self, X: Matrix) -> NDArray[np.bool_]:
        """Return which rows of `X` have a margin below the threshold."""
        return self.compute_margin(X) < self._threshold

    def learn(self, X: Matrix) -> bool:
        """Buffer the benign rows `X`, and return whether enough had accumulated to update the model."""
        is_updated = False
        while len(X):
            update_rows = SVM_UPDATE_ROWS if self._effective_row_count else SVM_MIN_ROWS
            missing_count = update_rows - self._pending_row_count
            self._window = np.concatenate([self._window, X[:missing_count]])[-SVM_WINDOW_ROWS:]
            self._pending_row_count += len(X[:missing_count])
            if len(X) >= missing_count:
                self._fit_pending_rows()
                is_updated = True
            X = X[missing_count:]
        return is_updated

    def discount_history(self) -> None:
        """Reduce the weight of past rows and truncate the window, to converge faster after drift."""
        self._effective_row_count = min(self._effective_row_count, SVM_UPDATE_ROWS)
        self._window = self._window[-2 * SVM_UPDATE_ROWS :]

    def _compute_fourier_features(self, X: Matrix) -> Matrix:
        scale = np.sqrt(self._variance) + 0.01 * np.abs(self._mean) + self.parameters.min_scale
        angles = ((X - self._mean) / scale).astype(np.float32) @ self._frequencies
        normalizer = np.float32(FOURIER_COMPONENT_COUNT**-0.5)
        return np.concatenate([np.cos(angles), np.sin(angles)], axis=1) * normalizer

    def _fit_pending_rows(self) -> None:
        pending = self._window[-self._pending_row_count :].astype(float)
        fraction = len(pending) / (self._effective_row_count + len(pending))
        mean_shift = pending.mean(axis=0) - self._mean
        self._mean = self._mean + fraction * mean_shift
        previous_variance = self._variance + fraction * mean_shift**2
        self._variance = (1 - fraction) * previous_variance + fraction * pending.var(axis=0)

        # The loss is |w|^2 / 2 - rho + mean(max(0, rho - w.z)) / nu. For any w, the optimal rho has a
        # fraction nu of the rows below it, so a gradient step moves w toward the mean of those rows.
        features = self._compute_fourier_features(self._window)
        support_count = max(1, round(self.parameters.nu * SVM_MINIBATCH_ROWS))
        for start in range(len(features) - len(pending), len(features), SVM_MINIBATCH_ROWS):
            batch = features[start : start + SVM_MINIBATCH_ROWS]
            self._effective_row_count = min(self._effective_row_count + len(batch), SVM_WINDOW_ROWS)
            support_vectors = batch[np.argsort(batch @ self._weights)[:support_count]]
            learning_rate = len(batch) / self._effective_row_count
            self._weights = self._weights + learning_rate * (support_vectors.mean(axis=0) - self._weights)
        self._threshold = float(np.quantile(features @ self._weights, self.parameters.target_fpr))
        if self.parameters.target_fpr * len(features) < MIN_QUANTILE_ROWS:
            self._threshold -= THRESHOLD_MARGIN * abs(self._threshold)
        self._pending_row_count = 0

    def to_arrays(self) -> Arrays:
        """Serialize the model, without its window of recent rows."""
        return {
            "waves": self._frequencies,
            "scaler": np.stack([self._mean, self._variance]),
            "w": self._weights,
            "numbers": np.array([self._threshold, self._effective_row_count, *astuple(self.parameters)]),
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """Build an SVM from the `arrays` of `to_arrays`. Raise InputError if they are invalid."""
        try:
            threshold, row_count, *parameters = arrays["numbers"].tolist()
            feature_count = len(arrays["waves"])
            svm = cls(feature_count, SvmParameters(*parameters))
            svm._frequencies = arrays["waves"].reshape(feature_count, FOURIER_COMPONENT_COUNT)
            svm._mean, svm._variance = arrays["scaler"].reshape(2, feature_count)
            svm._weights = arrays["w"].reshape(2 * FOURIER_COMPONENT_COUNT)
            svm._threshold, svm._effective_row_count = threshold, int(row_count)
        except (ArithmeticError, KeyError, TypeError, ValueError) as error:
            raise InputError("the model's One-Class SVM is damaged") from error
        return svm

"""Baselines for the hybrid: river's classifiers as its first stage, and the paper's frozen hybrid."""

import inspect
import pkgutil
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from river import base, preprocessing
lazy from sklearn.ensemble import RandomForestClassifier
lazy from sklearn.metrics.pairwise import rbf_kernel
lazy from sklearn.preprocessing import StandardScaler
lazy from sklearn.svm import OneClassSVM

from detectors.contract import Scores
from detectors.drift.monitors import DriftState, ErrorMonitor, sum_errors_by_stride
from detectors.drift.parameters import STRIDE_ROWS
from detectors.errors import InputError
from detectors.evaluation.parameters import MAX_BATCH_FOREST_ROWS, MAX_BATCH_SVM_ROWS, TREE_COUNT
from detectors.flows.records import Matrix
from detectors.hybrid.parameters import DRIFT_BATCH_ROWS
from detectors.hybrid.svm import PAPER_SVM_PARAMETERS


def build_river_classifier(name: str, seed: int, tree_count: int = TREE_COUNT) -> Any:
    """Instantiate the river classifier `name`, such as `forest.ARFClassifier`, with `seed` if it takes one.

    A forest gets `tree_count` trees.
    """
    name = name.removeprefix("river.")
    try:
        classifier_class = pkgutil.resolve_name(f"river.{name}")
        if not issubclass(classifier_class, base.Classifier):
            raise TypeError("it is not a classifier")
        options = {"n_models": tree_count, "max_features": 5, "seed": seed}
        parameters = inspect.signature(classifier_class).parameters
        return classifier_class(**{key: options[key] for key in parameters if key in options})
    except (AttributeError, ImportError, TypeError, ValueError) as error:
        raise InputError(
            f"cannot use river's {name!r} as the first stage ({error}); try tree.HoeffdingTreeClassifier"
        ) from error


class RiverStage:
    """Adapts a river `classifier` to the interface of `AdaptiveRandomForest`, behind an online scaler.

    The classifier handles drift itself; the detector named `drift`, with `seed`, only signals the SVM.
    """

    def __init__(self, classifier: Any, drift: str, seed: int) -> None:
        self.drift_count = 0
        self._classifier, self._scaler, self._drift_name = classifier, preprocessing.StandardScaler(), drift
        self._monitor = ErrorMonitor(drift, seed) if drift in STRIDE_ROWS else None
        self._errors: list[bool] = []

    def score_then_learn(self, X: Matrix, y: NDArray[np.int8]) -> Scores:
        """Predict each row of `X` as 0 or 1, then learn it unless its label in `y` is -1."""
        try:
            return np.array(list(map(self._process_row, X.tolist(), y.tolist(), strict=True)), np.float32)
        except (ArithmeticError, ValueError) as error:  # a classifier for counts fails on scaled values
            raise InputError(f"river's {self._classifier} cannot be the first stage here: {error}") from error

    def signal_drift(self) -> None:
        """Do nothing: river's classifiers have no common interface for an external drift signal."""

    def _process_row(self, values: list[float], label: int) -> bool:
        row = dict(enumerate(values))
        scaled = self._scaler.transform_one(row)
        prediction = bool(self._classifier.predict_one(scaled))
        if label >= 0:
            self._classifier.learn_one(scaled, bool(label))
            self._scaler.learn_one(row)
            self._update_monitor(prediction != label)
        return prediction

    def _update_monitor(self, is_error: bool) -> None:
        self._errors.append(is_error)
        if len(self._errors) == DRIFT_BATCH_ROWS:
            errors, self._errors = np.array(self._errors, np.uint8)[:, None], []
            if self._monitor:
                state = self._monitor.update(sum_errors_by_stride(self._drift_name, errors)[0])
                self.drift_count += state == DriftState.DRIFT


def fit_batch_forest(X: Matrix, y: NDArray[Any], seed: int) -> Any:
    """Fit scikit-learn's Random Forest with `seed` on evenly spaced rows of `X` and their labels `y`."""
    stride = len(X) // MAX_BATCH_FOREST_ROWS + 1
    return RandomForestClassifier(30, random_state=seed).fit(X[::stride], y[::stride])


def predict_frozen_novelty(benign: Matrix, X: Matrix) -> NDArray[np.bool_]:
    """Mask the rows of `X` outside a batch One-Class SVM with the paper's parameters, fitted on `benign`."""
    is_novel = np.zeros(len(X), bool)
    if len(benign):
        train_rows = benign[:: len(benign) // MAX_BATCH_SVM_ROWS + 1].astype(float)
        scaler, gamma = StandardScaler().fit(train_rows), PAPER_SVM_PARAMETERS.gamma
        svm = OneClassSVM(nu=PAPER_SVM_PARAMETERS.nu, gamma=gamma).fit(scaler.transform(train_rows))
        for start in range(0, len(X), 4096):  # a matrix product is many times faster than `svm.predict`
            rows = scaler.transform(X[start : start + 4096].astype(float))
            scores = rbf_kernel(rows, svm.support_vectors_, gamma=gamma) @ svm.dual_coef_[0]
            is_novel[start : start + 4096] = scores < svm.offset_[0] - svm.tol
    return is_novel

"""Binary classification metrics, with attacks as the positive class."""

from math import sqrt

import numpy as np
from numpy.typing import ArrayLike, NDArray


def compute_confusion_matrix(labels: ArrayLike, predictions: ArrayLike) -> NDArray[np.int64]:
    """Count true negatives, false positives, false negatives and true positives of boolean `predictions`.

    In `labels`, -1 is unknown and excluded, 0 is benign and any higher value is an attack.
    The matrices of several batches can be summed.

    >>> compute_confusion_matrix([0, 0, 1, 2, -1], [False, True, True, True, True]).tolist()
    [1, 1, 0, 2]
    """
    return np.bincount(2 * np.minimum(labels, 1) + np.asarray(predictions, bool) + 2, minlength=6)[2:]


def compute_metrics(confusion_matrix: NDArray[np.int64]) -> dict[str, float]:
    """Return the metrics of `confusion_matrix` by name.

    A metric with a zero denominator is 0. `bacc`, the balanced accuracy, averages over the classes present.
    """
    tn, fp, fn, tp = map(float, confusion_matrix)
    recall, specificity = _divide_or_zero(tp, tp + fn), _divide_or_zero(tn, tn + fp)
    return {
        "accuracy": _divide_or_zero(tp + tn, tp + tn + fp + fn),
        "bacc": _divide_or_zero(recall + specificity, (tp + fn > 0) + (tn + fp > 0)),
        "precision": _divide_or_zero(tp, tp + fp),
        "recall": recall,
        "f1": _divide_or_zero(2 * tp, 2 * tp + fp + fn),
        "fpr": _divide_or_zero(fp, fp + tn),
        "mcc": _divide_or_zero(tp * tn - fp * fn, sqrt((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn))),
    }


def _divide_or_zero(numerator: float, denominator: float) -> float:
    return numerator / denominator if denominator else 0.0

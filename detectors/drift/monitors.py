"""river's error-rate drift detectors, selected by name and wrapped in one interface."""

from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from river import drift  # slow to import, and only labelled rows need it

from detectors.drift.parameters import (
    ADWIN_DELTAS,
    KSWIN_ALPHAS,
    LONG_AVERAGE_BATCHES,
    PAGE_HINKLEY_THRESHOLDS,
    SHORT_AVERAGE_BATCHES,
    STRIDE_ROWS,
)
from detectors.errors import InputError

# A saved forest stores an index into this tuple, so the order is part of the model format.
DRIFT_DETECTOR_NAMES = ("adwin", "ddm", "eddm", "hddm_a", "hddm_w", "page_hinkley", "kswin", "kdq", "none")


class DriftState(IntEnum):
    """The output of a drift detector, in order of severity."""

    STABLE = 0
    WARNING = 1
    DRIFT = 2


def parse_drift_name(text: str) -> str:
    """Return the member of DRIFT_DETECTOR_NAMES that `text` denotes, ignoring case and punctuation.

    >>> parse_drift_name("HDDM-A"), parse_drift_name("kdq-tree")
    ('hddm_a', 'kdq')
    """
    normalized = "".join(filter(str.isalnum, text.lower())).removesuffix("tree")
    for name in DRIFT_DETECTOR_NAMES:
        if name.replace("_", "") == normalized:
            return name
    raise InputError(
        f"no drift detector is named {text!r}; expected one of {', '.join(DRIFT_DETECTOR_NAMES)}"
    )


class ErrorMonitor:
    """Detects an increase in a classifier's error rate with river's detector `name`. `seed` is for KSWIN."""

    def __init__(self, name: str, seed: int = 0) -> None:
        self._name = name
        # A second, more sensitive instance, for a detector that has no warning level of its own.
        self._warning_detector: Any = None
        self._drift_detector: Any
        if name == "adwin":
            self._warning_detector, self._drift_detector = (
                drift.ADWIN(delta, clock=2, min_window_length=1, grace_period=2) for delta in ADWIN_DELTAS
            )
        elif name == "page_hinkley":
            self._warning_detector, self._drift_detector = (
                drift.PageHinkley(min_instances=4, delta=0.1, threshold=threshold, mode="up")
                for threshold in PAGE_HINKLEY_THRESHOLDS
            )
        elif name == "kswin":
            self._drift_detector = drift.KSWIN(alpha=KSWIN_ALPHAS[1], window_size=60, stat_size=15, seed=seed)
        else:
            self._drift_detector = getattr(drift.binary, name.replace("_", "").upper())()
        self._batch_count = 0
        self._long_average = self._short_average = 0.0

    def update(self, error_counts: list[int]) -> DriftState:
        """Process one batch's `error_counts` from `sum_errors_by_stride`, and return the resulting state."""
        state = DriftState.STABLE
        warning_detector, drift_detector = self._warning_detector, self._drift_detector
        for error_count in error_counts:
            drift_detector.update(error_count)
            if drift_detector.drift_detected:
                state = DriftState.DRIFT
            if warning_detector:
                warning_detector.update(error_count)
                if warning_detector.drift_detected:
                    state = state or DriftState.WARNING
        if not warning_detector and self._is_in_warning_zone():
            state = state or DriftState.WARNING
        # ADWIN and KSWIN also signal a decrease in the error rate, which is convergence and not drift.
        mean = sum(error_counts) / len(error_counts)
        self._batch_count += 1
        self._short_average += (mean - self._short_average) / min(self._batch_count, SHORT_AVERAGE_BATCHES)
        self._long_average += (mean - self._long_average) / min(self._batch_count, LONG_AVERAGE_BATCHES)
        return state if self._short_average > self._long_average else DriftState.STABLE

    def _is_in_warning_zone(self) -> bool:
        if self._name == "kswin":
            return 0 < self._drift_detector.p_value < KSWIN_ALPHAS[0]
        return self._drift_detector.warning_detected


def sum_errors_by_stride(name: str, errors: NDArray[np.uint8]) -> list[list[int]]:
    """Return each classifier's input for the detector `name`, from `errors` of shape (rows, classifiers)."""
    return errors.reshape(-1, STRIDE_ROWS[name], errors.shape[1]).sum(axis=1).T.tolist()

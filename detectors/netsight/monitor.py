"""Detection of significant, large and persistent shifts in live traffic."""

from dataclasses import dataclass
from math import inf

import numpy as np

from detectors.flows.records import Flows
from detectors.netsight.method import NetSight
from detectors.netsight.parameters import (
    MAX_BACKOFF_SECONDS,
    MAX_PENDING_WINDOWS,
    MAX_REFERENCE_ROWS,
    MIN_BACKOFF_SECONDS,
    MIN_DIVERGENCE,
    MIN_REFERENCE_ROWS,
    MIN_SHIFT_SECONDS,
    MIN_SHIFT_WINDOWS,
    WARM_UP_SECONDS,
    WINDOW_ROWS,
)
from detectors.netsight.voting import FloatArray


@dataclass(frozen=True, slots=True)
class ShiftWindows:
    """The `reference` flows, and the `shifted` flows that differ from them."""

    reference: Flows
    shifted: Flows


class ShiftMonitor:
    """Tests each window of flows against a reference sample, drawn with `rng`, of the site's recent flows."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng
        self._reference: Flows | None = None
        self._model: NetSight | None = None
        self._posteriors = np.zeros(0)  # of the reference, under `_model`
        self._partial_window: Flows | None = None
        self._pending_windows: list[Flows] = []  # the latest consecutive shifted windows
        self._pending_posteriors: list[FloatArray] = []  # of each of those, under `_model`
        self._start_time = self._shift_start_time = inf
        self._report_backoff = ExponentialBackoff()

    def update_windows(self, now: float, flows: Flows, model: NetSight) -> ShiftWindows | None:
        """Add `flows`, test each full window with `model`, and return a shift if one is due at `now`."""
        if model is not self._model and self._reference:
            self._posteriors = model.compute_posteriors(self._reference.X)
            self._pending_posteriors = [model.compute_posteriors(each.X) for each in self._pending_windows]
        self._model = model
        flows = Flows.concatenate([self._partial_window, flows]) if self._partial_window else flows
        flows = flows[np.argsort(flows.rows["timestamp"], kind="stable")]
        end = len(flows) - len(flows) % WINDOW_ROWS
        self._partial_window = flows[end:]
        posteriors = model.compute_posteriors(flows.X[:end])
        for start in range(0, end, WINDOW_ROWS):
            window = flows[start : start + WINDOW_ROWS]
            if not self._pending_windows:
                self._shift_start_time = window.rows["timestamp"][0]
                self._start_time = min(self._start_time, self._shift_start_time)
            self._pending_windows = [*self._pending_windows[1 - MAX_PENDING_WINDOWS :], window]
            self._pending_posteriors = self._pending_posteriors[1 - MAX_PENDING_WINDOWS :]
            self._pending_posteriors.append(posteriors[start : start + WINDOW_ROWS])
            if not self._is_shifted(window, model):
                self._merge_pending_windows()
        if (
            not self._reference
            or not self._is_shift_persistent()
            or not self._report_backoff.try_acquire(now)
        ):
            return None
        shift = ShiftWindows(self._reference, Flows.concatenate(self._pending_windows))
        self._reference, self._posteriors = None, np.zeros(0)
        self._merge_pending_windows()
        return shift

    def _is_shifted(self, window: Flows, model: NetSight) -> bool:
        if not self._reference or len(self._reference) < MIN_REFERENCE_ROWS:
            return False
        if self._shift_start_time - self._start_time < WARM_UP_SECONDS:
            return False
        posteriors = self._posteriors, self._pending_posteriors[-1]
        return bool(model.detect_shifts(self._reference.X, window.X, self._rng, MIN_DIVERGENCE, posteriors))

    def _is_shift_persistent(self) -> bool:
        if len(self._pending_windows) < MIN_SHIFT_WINDOWS:
            return False
        return bool(
            self._pending_windows[-1].rows["timestamp"][-1] - self._shift_start_time >= MIN_SHIFT_SECONDS
        )

    def _merge_pending_windows(self) -> None:
        """Add them to the reference. Eviction is random, so it decays slowly and retains rare traffic."""
        flows = Flows.concatenate(
            [self._reference, *self._pending_windows] if self._reference else self._pending_windows
        )
        posteriors = np.concatenate([self._posteriors, *self._pending_posteriors])
        retained = self._rng.permutation(len(flows))[:MAX_REFERENCE_ROWS]
        self._reference, self._posteriors = flows[retained], posteriors[retained]
        self._pending_windows, self._pending_posteriors = [], []


class ExponentialBackoff:
    """A rate limiter whose interval doubles while requests continue, and resets after a long idle time."""

    def __init__(self) -> None:
        self._interval_seconds, self._next_allowed_time = MIN_BACKOFF_SECONDS, -inf

    def try_acquire(self, now: float) -> bool:
        """Return whether a request at time `now` is allowed, and start the next interval if it is."""
        if now < self._next_allowed_time:
            return False
        if now < self._next_allowed_time + MAX_BACKOFF_SECONDS:
            self._interval_seconds = min(2 * self._interval_seconds, MAX_BACKOFF_SECONDS)
        else:
            self._interval_seconds = MIN_BACKOFF_SECONDS
        self._next_allowed_time = now + self._interval_seconds
        return True

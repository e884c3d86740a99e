"""Keeps the usual rates and the detectors up to date, from the rows that have cleared the quarantine."""

from collections.abc import Iterator

import numpy as np

from detectors.anomaly.calibration import ANOMALY_MODELS, AnomalyDetector
from detectors.anomaly.features import compute_features, compute_host_allowances, compute_ratios
from detectors.anomaly.findings import describe_excess
from detectors.anomaly.parameters import (
    MAX_MODEL_AGE_WINDOWS,
    MAX_REFERENCE_ROWS,
    MIN_CHANGED_HOSTS,
    REFERENCE_ROWS_PER_REVIEW,
    RISE_RATIO,
)
from detectors.anomaly.site_changes import find_site_rates
from detectors.baseline.usage import UsageBaseline, format_service_id, hash_clients
from detectors.events import Drift
from detectors.flows.records import Matrix, Records
from detectors.settings import Settings

_MAX_DESCRIBED_SERVICES = 3


class SiteLearner:
    """Trains the baseline `usage`, and the detectors that `settings` enables."""

    def __init__(self, settings: Settings, usage: UsageBaseline) -> None:
        self._settings, self._usage = settings, usage
        self._rng = np.random.default_rng(settings.seed)
        self._detectors: dict[str, AnomalyDetector] = {}
        self._next_update_window = 0

    def prepare_detectors(self) -> dict[str, AnomalyDetector]:
        """Return the detectors by name, after fitting or updating them if that is due.

        They are needed only for rows that exceed the usual rates, so a steady site costs no training.
        """
        reference, window_count = self._usage.reference, self._usage.window_count
        if window_count >= self._next_update_window:
            self._next_update_window = window_count + min(window_count, MAX_MODEL_AGE_WINDOWS)
            for name in filter(ANOMALY_MODELS.__contains__, self._settings.detectors):
                if name in self._detectors:
                    self._detectors[name].update_model(reference[:0], reference)
                else:
                    # Each has its own generator, so that its verdicts do not depend on the others.
                    rng = np.random.default_rng(self._settings.seed)
                    self._detectors[name] = AnomalyDetector(name, reference, rng)
        return self._detectors

    def learn_warm_up(self, rows: Records) -> None:
        """Make the USAGE `rows` of the warm-up usual."""
        self._usage.learn_rows(rows, 0, is_warm_up=True)
        self._extend_reference(self._sample_features(rows, MAX_REFERENCE_ROWS))

    def learn_rows(self, now: float, rows: Records, elapsed_windows: int) -> list[Drift]:
        """Learn the unsuspected USAGE `rows` of `elapsed_windows`, and return the drift events at `now`."""
        drift = list(self._adapt_to_site_changes(now, rows))
        capacity = MAX_REFERENCE_ROWS - len(self._usage.reference)
        # The features are computed before the rows are learned, as they are when a row is scored.
        self._extend_reference(self._sample_features(rows, max(capacity, REFERENCE_ROWS_PER_REVIEW)))
        self._usage.learn_rows(rows, elapsed_windows, is_warm_up=False)
        return drift

    def _sample_features(self, rows: Records, max_rows: int) -> Matrix:
        """Return the features of up to `max_rows` of `rows`. Sporadic use says nothing of sustained use."""
        rows = rows.take(self._rng.permutation(np.flatnonzero(rows["sustained"].any(axis=1)))[:max_rows])
        if not len(rows):
            return self._usage.reference[:0]
        usual = np.maximum(self._usage.get_usual_rates(rows), compute_host_allowances(rows, self._usage))
        return compute_features(rows, usual, self._usage)

    def _extend_reference(self, X: Matrix) -> None:
        self._usage.reference = np.concatenate([self._usage.reference, X])[-MAX_REFERENCE_ROWS:]

    def _adapt_to_site_changes(self, now: float, rows: Records) -> Iterator[Drift]:
        """Make rates that rose across hosts usual, if a detector confirms drift and passes validation."""
        usual = self._usage.get_usual_rates(rows)
        has_risen = (compute_ratios(rows["sustained"], usual) >= RISE_RATIO).any(axis=1)
        if np.count_nonzero(has_risen) < MIN_CHANGED_HOSTS:
            return
        site_rates = find_site_rates(rows, rows["sustained"], usual, np.ones(len(rows), np.bool_))
        changed = self._rng.permutation(np.flatnonzero(has_risen & site_rates.any(axis=1)))
        if not len(changed):
            return
        rows, usual, site_rates = rows[changed], usual[changed], site_rates[changed]
        before, after = (
            compute_features(rows, rates, self._usage)[: MAX_REFERENCE_ROWS // 4]
            for rates in (usual, np.maximum(usual, site_rates))
        )
        description, is_accepted = self._describe_changes(rows, usual, site_rates), False
        for name, detector in self.prepare_detectors().items():
            if test_result := detector.detect_drift(self._usage.reference, before):
                rejection_reason = detector.update_model(self._usage.reference, after)
                is_accepted |= not rejection_reason
                outcome = "updated its anomaly model, and these rates are now usual"
                if rejection_reason:
                    outcome = f"validation rejected the update of its anomaly model: {rejection_reason}"
                yield Drift(now, name, f"{description} ({test_result})", outcome)
        if is_accepted:
            self._usage.raise_anchors(rows, site_rates)

    def _describe_changes(self, rows: Records, usual: Matrix, site_rates: Matrix) -> str:
        services, indices = np.unique(rows["service"], return_index=True)
        return "; ".join(
            f"{len(np.unique(hash_clients(rows[rows['service'] == service])))} hosts rose together on "
            f"{format_service_id(service)}, to "
            + describe_excess(site_rates[index], usual[index], self._settings.anomaly_window)
            for service, index in zip(services[:_MAX_DESCRIBED_SERVICES], indices, strict=False)
        )

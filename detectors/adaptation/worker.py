"""Training workers. A worker trains a copy of one detector, and validates the new weights."""

from dataclasses import dataclass
from typing import Protocol

from detectors.adaptation.validation import ValidationMetrics, find_regression
from detectors.adaptation.versions import Version
from detectors.contract import Arrays, Detector, Progress
from detectors.examples import Examples
from detectors.flows.records import Flows
from detectors.model import compute_checksum, copy_arrays, get_detector_class


@dataclass(frozen=True, slots=True)
class TrainingBatch:
    """A request to train `current_version` on `flows` at time `now`, with `seed`.

    The result is compared with `current_version` and `initial_version` on `validation_set`.
    A batch is self-contained, so a restarted worker needs no other state.
    """

    now: float
    flows: Flows
    current_version: Version
    initial_version: Version
    validation_set: Examples
    seed: int


@dataclass(frozen=True, slots=True)
class TrainingResult:
    """A detector's `progress` and, if it changed, its validated `new_weights` or their `rejection_reason`."""

    progress: Progress
    new_weights: Arrays | None = None
    rejection_reason: str | None = None


class Worker(Protocol):
    """Processes one training batch at a time."""

    def send_batch(self, batch: TrainingBatch) -> None:
        """Start training on `batch`."""

    def receive_result(self) -> TrainingResult | None:
        """Return the result of the last batch, or None if it is not ready. This never blocks."""


class CandidateTrainer:
    """Trains `detector`, a private copy, so that the detector in service is never modified."""

    detector: Detector

    def __init__(self) -> None:
        self._weights_digest = ""
        # Keyed by the digests of the weights and of the validation set.
        self._metrics_cache: dict[tuple[str, str], ValidationMetrics] = {}

    def train_candidate(self, batch: TrainingBatch) -> TrainingResult:
        """Train on `batch`, and validate the weights if they changed."""
        current = batch.current_version
        if self._weights_digest != current.digest:  # after a start, a rejection or a rollback
            self.detector, self._weights_digest = _build_detector(current, batch.seed), current.digest
        progress = self.detector.learn(batch.now, batch.flows)
        if not progress.changed:
            return TrainingResult(progress)
        weights = copy_arrays(self.detector.to_arrays())
        candidate = Version(-1, current.detector, batch.now, "", weights)
        *reference_metrics, candidate_metrics = self._evaluate_versions(
            batch, [current, batch.initial_version, candidate]
        )
        if rejection_reason := find_regression(candidate_metrics, reference_metrics):
            self._weights_digest = ""
            return TrainingResult(progress, rejection_reason=rejection_reason)
        self._weights_digest = candidate.digest
        return TrainingResult(progress, weights)

    def _evaluate_versions(self, batch: TrainingBatch, versions: list[Version]) -> list[ValidationMetrics]:
        validation_set = batch.validation_set
        validation_digest = compute_checksum({"X": validation_set.X, "y": validation_set.y})
        keys = [(version.digest, validation_digest) for version in versions]
        self._metrics_cache = {
            key: self._metrics_cache.get(key)
            or ValidationMetrics.from_detector(_build_detector(version, batch.seed), validation_set)
            for key, version in zip(keys, versions, strict=True)
        }
        return [self._metrics_cache[key] for key in keys]


class InlineWorker:
    """A worker that trains synchronously, so that a run on a virtual clock is deterministic."""

    def __init__(self) -> None:
        self.trainer = CandidateTrainer()
        self._result: TrainingResult | None = None

    def send_batch(self, batch: TrainingBatch) -> None:
        """Train on `batch` before returning."""
        self._result = self.trainer.train_candidate(batch)

    def receive_result(self) -> TrainingResult | None:
        """Return the result of the last batch, once."""
        result, self._result = self._result, None
        return result


def _build_detector(version: Version, seed: int) -> Detector:
    return get_detector_class(version.detector).from_arrays(copy_arrays(version.weights), seed=seed)

"""Collects training data, sends it to the workers in batches, and promotes the validated results."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import inf

import numpy as np

from detectors.adaptation.parameters import (
    MAX_BACKOFF_SECONDS,
    MAX_BUFFER_ROWS,
    MAX_ROWS_PER_REVIEW,
    MIN_BACKOFF_SECONDS,
    MIN_BATCH_ROWS,
    REVIEW_INTERVAL_SECONDS,
)
from detectors.adaptation.quarantine import Quarantine, SuspicionPredicate
from detectors.adaptation.registry import ModelRegistry
from detectors.adaptation.versions import Version
from detectors.adaptation.worker import TrainingBatch, TrainingResult, Worker
from detectors.events import Drift
from detectors.examples import Examples
from detectors.flows.records import ATTACK, PSEUDO_LABEL, TRUTH, UNLABELLED, Flows
from detectors.reservoir import Reservoir


@dataclass(slots=True)
class _TrainerState:
    """One detector's worker, training buffers and backoff."""

    worker: Worker
    unlabelled: Reservoir[Flows]
    labelled: Reservoir[Flows]  # separate, so that scarce labels are not downsampled with the other flows
    feedback: Reservoir[Flows]
    pending_batch: TrainingBatch | None = None  # sent to the worker, with no result yet
    backoff_seconds: float = MIN_BACKOFF_SECONDS
    next_batch_time: float = -inf

    def take_training_batch(self, now: float) -> Flows | None:
        """Return any operator feedback; else the other buffers, if they are large enough and due at `now`."""
        buffers = [self.feedback]
        if not self.feedback:
            buffers = [self.unlabelled, self.labelled]
            if now < self.next_batch_time or sum(map(len, buffers)) < MIN_BATCH_ROWS:
                return None
        return Flows.concatenate([buffer.take_sample() for buffer in buffers if buffer])


class TrainingScheduler:
    """Trains the detectors of `registry` with `workers`, by detector name. With no workers it does nothing.

    `seed` seeds the buffers and the training. `rejected_update_count` counts updates that failed validation.
    """

    def __init__(self, registry: ModelRegistry, workers: Mapping[str, Worker], seed: int) -> None:
        self.rejected_update_count = 0
        self._registry, self._seed = registry, seed
        rng = np.random.default_rng(seed)

        def create_buffer() -> Reservoir[Flows]:
            return Reservoir(MAX_BUFFER_ROWS, rng, Flows.concatenate)

        self._quarantine = Quarantine(MAX_ROWS_PER_REVIEW, rng)
        # With its own generator, the sample does not depend on how the flows are split into calls.
        self._labelled = Reservoir(MAX_BUFFER_ROWS, rng.spawn(1)[0], Flows.concatenate)
        self._trainers = {
            name: _TrainerState(worker, create_buffer(), create_buffer(), create_buffer())
            for name, worker in workers.items()
        }
        self._next_review_time = -inf if workers else inf
        self._has_pending_work = False  # a worker has a batch, or one may be due
        self._label_queries: Flows | None = None

    @property
    def next_timer_time(self) -> float:
        """The time from which `run_training` may have work to do."""
        return -inf if self._has_pending_work else self._next_review_time

    def add_sample(self, sample: Flows) -> None:
        """Put the unlabelled flows of `sample` in quarantine."""
        if self._trainers:
            self._quarantine.add_flows(sample)

    def add_labelled_flows(self, flows: Flows) -> None:
        """Buffer `flows`, which have ground-truth labels, for the next batches."""
        if self._trainers:
            self._labelled.add(flows)

    def add_feedback(self, flows: Flows) -> None:
        """Schedule the operator-labelled `flows` as each worker's next batch, regardless of backoff."""
        for trainer in self._trainers.values():
            trainer.feedback.add(_copy_with_source(flows, TRUTH))
            self._has_pending_work = True

    def run_training(
        self, now: float, is_suspected: SuspicionPredicate, feedback_examples: Examples
    ) -> list[Drift]:
        """Send the batches that are due at `now`, apply finished results, and return their drift events.

        `is_suspected` selects the flows that must not be learned as benign. `feedback_examples` extend the
        model's validation set.
        """
        if now >= self._next_review_time:
            self._fill_buffers(now, is_suspected)
        if not self._has_pending_work:
            return []
        events = []
        for name in self._trainers:
            self._send_due_batch(now, name, feedback_examples)
            events += self._poll_trainer(now, name, is_suspected)
        self._has_pending_work = any(
            trainer.pending_batch or trainer.feedback for trainer in self._trainers.values()
        )
        return events

    def take_label_queries(self) -> Flows | None:
        """Return and clear the flows for which a detector last requested an operator's label."""
        label_queries, self._label_queries = self._label_queries, None
        return label_queries

    def _fill_buffers(self, now: float, is_suspected: SuspicionPredicate) -> None:
        self._next_review_time = (now // REVIEW_INTERVAL_SECONDS + 1) * REVIEW_INTERVAL_SECONDS
        self._has_pending_work = True
        if released := self._quarantine.review_flows(now, is_suspected):
            for trainer in self._trainers.values():
                trainer.unlabelled.add(released)
        if self._labelled:
            flows = self._labelled.take_sample()
            is_usable = (flows.rows["label"] != UNLABELLED) & ~flows.rows["blocked"]
            flows = _copy_with_source(flows[is_usable], TRUTH)
            for trainer in self._trainers.values():
                trainer.labelled.add(flows)

    def _send_due_batch(self, now: float, name: str, feedback_examples: Examples) -> None:
        trainer, history = self._trainers[name], self._registry.history
        if not trainer.pending_batch and (flows := trainer.take_training_batch(now)):
            validation_set = self._registry.model.validation_set
            validation_set = validation_set + feedback_examples if feedback_examples else validation_set
            trainer.pending_batch = TrainingBatch(
                now, flows, history.current[name], history.initial[name], validation_set, self._seed
            )
            trainer.worker.send_batch(trainer.pending_batch)

    def _poll_trainer(self, now: float, name: str, is_suspected: SuspicionPredicate) -> list[Drift]:
        trainer = self._trainers[name]
        if not trainer.pending_batch or not (result := trainer.worker.receive_result()):
            return []
        batch, trainer.pending_batch, progress = trainer.pending_batch, None, result.progress
        if progress.drift and not result.rejection_reason:
            trainer.backoff_seconds = MIN_BACKOFF_SECONDS
        else:
            trainer.backoff_seconds = min(2 * trainer.backoff_seconds, MAX_BACKOFF_SECONDS)
        trainer.next_batch_time = now + trainer.backoff_seconds
        self._label_queries = progress.label_queries or self._label_queries
        if progress.pseudo_labelled:
            self._share_pseudo_labels(name, progress.pseudo_labelled, is_suspected)
        outcome_text = self._apply_training_result(now, batch, result)
        return [replace(event, at=now, outcome=event.outcome + outcome_text) for event in progress.drift]

    def _share_pseudo_labels(self, source_name: str, flows: Flows, is_suspected: SuspicionPredicate) -> None:
        """Buffer the `flows` whose pseudo-label agrees with `is_suspected` for all but `source_name`.

        The agreement check prevents one detector's errors from propagating to the others.
        """
        is_consistent = (flows.rows["label"] >= ATTACK) == is_suspected(flows.rows)
        consistent_flows = _copy_with_source(flows[is_consistent], PSEUDO_LABEL)
        for name, trainer in self._trainers.items():
            if name != source_name:
                trainer.unlabelled.add(consistent_flows)

    def _apply_training_result(self, now: float, batch: TrainingBatch, result: TrainingResult) -> str:
        """Promote the weights in `result` if they are valid, and return a suffix for its drift events."""
        name, history = batch.current_version.detector, self._registry.history
        if result.rejection_reason:
            self.rejected_update_count += 1
            return f"; validation rejected the update: {result.rejection_reason}"
        if result.new_weights is None:
            return ""
        if batch.current_version is not history.current[name]:
            return "; a rollback superseded the update"
        reason = "; ".join(event.outcome for event in result.progress.drift)
        reason = reason or f"learned from {len(batch.flows)} flows"
        self._registry.promote_version(
            Version(history.last_number + 1, name, now, reason, result.new_weights)
        )
        return f"; version {history.last_number} is in service"


def _copy_with_source(flows: Flows, label_source: int) -> Flows:
    rows = flows.rows.copy()
    rows["source"] = label_source
    return Flows(rows, flows.X)

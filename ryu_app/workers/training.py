"""The detector ensemble of a running controller: training in supervised processes, and versions on disk."""

import logging
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from detectors.adaptation import Panel
from detectors.adaptation.checkpoints import CheckpointStore
from detectors.adaptation.registry import ModelRegistry
from detectors.adaptation.versions import Version
from detectors.adaptation.worker import TrainingBatch, TrainingResult
from detectors.contract import Progress
from detectors.errors import InputError
from detectors.model import Model
from ryu_app.options import Options
from ryu_app.workers.heartbeat import HeartbeatMonitor
from ryu_app.workers.parameters import WORKER_BUSY_SECONDS
from ryu_app.workers.supervisor import Health, SupervisedProcess

log = logging.getLogger(__name__)


class ProcessWorker:
    """A training worker for `detector_name` that runs in a supervised process."""

    def __init__(self, detector_name: str) -> None:
        self.process = SupervisedProcess(
            detector_name,
            "ryu_app.workers.training_worker:run_training_worker",
            max_droppable_messages=1,
            heartbeat_monitor=HeartbeatMonitor(WORKER_BUSY_SECONDS, WORKER_BUSY_SECONDS),
        )
        self._results: deque[tuple[int, TrainingResult]] = deque()
        self._sequence_number = self._restart_count_at_send = 0

    def start(self) -> None:
        """Start the process, and the thread that collects its results."""
        self.process.start()
        self.process.start_receiver_thread(self._results.append)

    def send_batch(self, batch: TrainingBatch) -> None:
        """Queue `batch` for training. Results of earlier batches are discarded from now on."""
        self._sequence_number += 1
        self._restart_count_at_send = self.process.health.restarts
        self.process.send_message((self._sequence_number, batch))

    def receive_result(self) -> TrainingResult | None:
        """Return the result of the last batch, or None if training is still in progress."""
        while self._results:
            sequence_number, result = self._results.popleft()
            if sequence_number == self._sequence_number:
                return result
        # A batch during which the process exited is not retried, because it may have caused the crash.
        has_restarted = self.process.health.restarts != self._restart_count_at_send
        return TrainingResult(Progress()) if has_restarted else None


class _NotifyingRegistry(ModelRegistry):
    """Sets the creation time of each promoted version to the Unix time, and then calls `on_promotion`."""

    def __init__(self, model: Model, options: Options, on_promotion: Callable[[], object]) -> None:
        super().__init__(model, options.detectors, options.seed)
        self._on_promotion = on_promotion

    def promote_version(self, version: Version) -> None:
        super().promote_version(replace(version, created_at=time.time()))
        self._on_promotion()


class PersistentEnsemble(Panel):
    """The detectors that `options` selects, resumed from and saved to `models_directory`. Not thread-safe."""

    def __init__(self, options: Options, models_directory: Path) -> None:
        model, self._model_name = Model.load(options.model), options.model_name
        self._workers: dict[str, ProcessWorker] = {name: ProcessWorker(name) for name in options.detectors}
        registry = _NotifyingRegistry(model, options, self._schedule_save)
        super().__init__(model, options, worker_factory=self._workers.__getitem__, registry=registry)
        self.checkpoints = CheckpointStore(models_directory, model)
        self._save_executor = ThreadPoolExecutor(1, "checkpoints")  # a slow disk must not delay scoring
        self._pending_save: Future[bool] | None = None
        self.checkpoints.restore_state(registry.history, self.scorer.overrides)
        for load_error in self.checkpoints.load_errors:
            log.error("skipped an unusable checkpoint: %s", load_error)
        for version in registry.history.current.values():
            if version.number:
                registry.activate_version(version)
                log.info("%s resumes from version %d", version.detector, version.number)
        for worker in self._workers.values():
            worker.start()

    def get_worker_health(self) -> list[Health]:
        """Return the health of each worker process."""
        return [worker.process.health for worker in self._workers.values()]

    def list_versions(self) -> list[dict[str, Any]]:
        """Return the retained versions in the API's format, newest first."""
        history = self.registry.history
        return [
            {
                "version": version.number,
                "detector": version.detector,
                "at": version.created_at,
                "reason": version.reason,
                "model": self._model_name,
                "current": version is history.current[version.detector],
            }
            for version in (*reversed(history.updates), *history.initial.values())
        ]

    def save_checkpoint(self) -> bool:
        """Save the versions and the operator's label overrides, and return whether that succeeded."""
        return self._schedule_save().result()

    def close(self) -> None:
        """Kill the workers, and wait for a pending save."""
        for worker in self._workers.values():
            worker.process.stop(timeout=0)  # a worker has no state that must be saved
        self._save_executor.shutdown()

    def _schedule_save(self) -> Future[bool]:
        if self._pending_save:
            self._pending_save.cancel()  # succeeds only if it has not started; the new save supersedes it
        history = self.registry.history
        state = list(history.updates), dict(history.current), self.scorer.overrides.examples
        self._pending_save = self._save_executor.submit(self._write_checkpoint, *state)
        return self._pending_save

    def _write_checkpoint(self, *state: Any) -> bool:
        try:
            self.checkpoints.save_state(*state)
        except (InputError, OSError) as error:
            log.error("model updates are not saved, but remain active: %s", error)
            return False
        return True

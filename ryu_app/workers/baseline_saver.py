"""Restores the engine's baseline at the start, and saves it periodically without delaying a poll."""

import logging
import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from detectors.contract import Arrays
from detectors.engine import Engine
from detectors.errors import InputError
from detectors.model import copy_arrays
from ryu_app.store.baseline_file import read_baseline, write_baseline
from ryu_app.store.database import describe_storage_error
from ryu_app.workers.parameters import BASELINE_SAVE_INTERVAL_SECONDS

log = logging.getLogger(__name__)


class BaselineSaver:
    """Keeps the baseline of `engine` in the file `path`. A file that could not be read is never replaced."""

    def __init__(self, engine: Engine, path: Path) -> None:
        self._engine, self._path = engine, path
        self._is_loaded = False
        self._access_error: str | None = None
        self._corruption_error: str | None = None
        self._executor = ThreadPoolExecutor(1, "baseline")
        self._pending_save: Future[None] | None = None
        self._next_save_time = time.monotonic() + BASELINE_SAVE_INTERVAL_SECONDS

    def list_faults(self) -> list[str]:
        """Return why the file cannot be read or written, and whether a corrupt one was moved."""
        return list(filter(None, (self._access_error, self._corruption_error)))

    def restore_baseline(self, now: float) -> None:
        """Load the saved baseline at `now`. Time during which the controller was down does not age it."""
        try:
            try:
                self._engine.import_baseline(now, read_baseline(self._path))
            except FileNotFoundError:
                pass
            except InputError, OSError:
                raise
            except (ValueError, LookupError, TypeError) as error:
                backup_path = self._path.replace(self._path.with_suffix(".damaged"))
                self._corruption_error = f"{self._path} was corrupt ({error}); moved it to {backup_path.name}"
                log.error("%s; the baseline is learned again", self._corruption_error)
        except (InputError, OSError) as error:
            self._report_access_error("read", error)
        else:
            self._is_loaded, self._access_error = True, None

    def save_if_due(self, now: float) -> None:
        """Start to save the baseline as of `now`, if the interval has passed and no save is in progress."""
        if time.monotonic() >= self._next_save_time and (not self._pending_save or self._pending_save.done()):
            self.start_save(now)

    def start_save(self, now: float) -> None:
        """Copy the baseline as of `now`, and write it in the background."""
        self._next_save_time = time.monotonic() + BASELINE_SAVE_INTERVAL_SECONDS
        if not self._is_loaded:
            self.restore_baseline(now)
        if self._is_loaded:
            arrays = copy_arrays(self._engine.export_baseline(now))
            self._pending_save = self._executor.submit(self._write_arrays, arrays)

    def close(self, now: float) -> None:
        """Save the baseline as of `now`, and wait until it is written."""
        self.start_save(now)
        self._executor.shutdown()

    def _write_arrays(self, arrays: Arrays) -> None:
        try:
            write_baseline(self._path, arrays)
            self._access_error = None
        except OSError as error:
            self._report_access_error("write", error)

    def _report_access_error(self, verb: str, error: Exception) -> None:
        message = f"cannot {verb} {self._path}: {describe_storage_error(error, self._path)}"
        if message != self._access_error:
            log.error("%s", message)
        self._access_error = message

"""Writes a controller's polls to rotating Parquet files."""

import logging
import time
from pathlib import Path

import polars as pl

from detectors.errors import InputError
from detectors.flows.records import Records
from detectors.traces.parameters import (
    MAX_RECORDING_BYTES,
    MAX_RECORDING_FILES,
    RECORDING_FLUSH_ROWS,
    RECORDING_FLUSH_SECONDS,
)
from detectors.traces.recording import build_recording_table

log = logging.getLogger(__name__)

_FILE_PATTERN = "polls-????????T??????.?????????Z.parquet"


class Recorder:
    """Records polls in `directory`, and deletes the oldest files when their total size exceeds `max_bytes`.

    A write error discards the buffered polls and logs a warning; it is not raised. `write_error` has that
    warning's text until the next successful write.
    """

    def __init__(self, directory: Path, max_bytes: int = MAX_RECORDING_BYTES) -> None:
        self.directory, self.max_bytes = directory.expanduser(), max_bytes
        self.write_error: str | None = None
        self._polls: list[tuple[float, Records]] = []
        self._row_count, self._first_poll_time = 0, 0.0
        try:
            self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            paths = sorted(self.directory.glob(_FILE_PATTERN))
            self._file_sizes = {path: path.stat().st_size for path in paths}
        except OSError as error:
            raise InputError(f"cannot record in {self.directory}: {error.strerror}") from error

    def record_poll(self, now: float, entries: Records) -> None:
        """Buffer the `entries` of the poll at Unix time `now`, and flush the buffer if it is due.

        Call this for every poll, even if `entries` is empty, so that the time limit is checked.
        """
        if len(entries):
            if not self._polls:
                self._first_poll_time = time.monotonic()
            self._polls.append((now, entries.copy()))
            self._row_count += len(entries)
        buffer_age_seconds = time.monotonic() - self._first_poll_time
        if self._row_count >= RECORDING_FLUSH_ROWS or buffer_age_seconds >= RECORDING_FLUSH_SECONDS:
            self.flush()

    def flush(self) -> None:
        """Write the buffered polls to a new file. Call this before shutdown."""
        polls, self._polls, self._row_count = self._polls, [], 0
        if not polls:
            return
        seconds, nanoseconds = divmod(time.time_ns(), 10**9)
        timestamp = time.strftime("%Y%m%dT%H%M%S", time.gmtime(seconds))
        path = self.directory / f"polls-{timestamp}.{nanoseconds:09}Z.parquet"
        temporary_path = self.directory / ".draft"
        try:
            build_recording_table(polls).write_parquet(temporary_path, compression_level=1)
            temporary_path.replace(path)
            self._file_sizes[path] = path.stat().st_size
            self._delete_oldest_files()
            self.write_error = None
        except (OSError, pl.exceptions.PolarsError) as error:
            self.write_error = f"lost {len(polls)} polls of the recording in {self.directory}: {error}"
            log.warning("%s", self.write_error)

    def _delete_oldest_files(self) -> None:
        sizes = self._file_sizes
        while len(sizes) > 1 and (len(sizes) > MAX_RECORDING_FILES or sum(sizes.values()) > self.max_bytes):
            oldest_path = next(iter(sizes))
            del sizes[oldest_path]
            oldest_path.unlink(missing_ok=True)

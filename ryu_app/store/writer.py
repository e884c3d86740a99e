"""The single writer of the database. Disk and file errors are recorded and logged, never raised."""

import json
import logging
import sqlite3
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from detectors.errors import InputError
from detectors.events import Alert, Block, Event, LabelQuery, to_dict
from ryu_app.clock import Clock
from ryu_app.store import database
from ryu_app.store.directory import is_absent
from ryu_app.store.event_state import convert_event_times, get_max_id, update_active_blocks
from ryu_app.store.feedback import Feedback, query_feedback, query_feedback_subject
from ryu_app.store.parameters import (
    BUCKET_WIDTHS_SECONDS,
    FALLBACK_ID_EPOCH,
    MAX_PENDING_STATEMENTS,
    PRUNE_BATCH_ROWS,
    PRUNE_INTERVAL_SECONDS,
    STARTUP_CHECK_TIMEOUT_SECONDS,
    WRITE_RETRY_SECONDS,
)
from ryu_app.store.retention import prune_history
from ryu_app.store.serialization import (
    add_checksum,
    deserialize_event,
    serialize_event,
    to_json,
    verify_checksum,
)
from ryu_app.store.time_anchor import TimeAnchor

log = logging.getLogger(__name__)

STORAGE_ERRORS = (sqlite3.Error, OSError, InputError, *database.CORRUPTION_ERRORS)


class EventStore:
    """Writes to the database at `path`, and retains at most `max_events` events for `retention_days` days.

    Changes are buffered in memory until `commit`. All times are Unix times, as `clock` gives them.

    Attributes:
        blocks: The active blocks, by id.
        next_id: The lowest id above all that events have used.
        is_loaded: Whether the saved state has been read. Until then, nothing is written.
        clock_step: The seconds by which the wall clock was set since the state was saved. The times of
            `blocks` are already corrected for it.
        write_error: Why the database is not writable now, or None.
        corruption_error: Which corrupt file was moved and why, or None.
    """

    def __init__(
        self, path: Path, max_events: int, retention_days: float, clock: Clock | None = None
    ) -> None:
        self.blocks: dict[int, Block] = {}
        self.next_id = 1
        self.is_loaded, self.clock_step = False, 0.0
        self.write_error: str | None = None
        self.corruption_error: str | None = None
        self._path, self._max_events, self._retention_seconds = path, max_events, retention_days * 86_400
        self._get_time = (clock or Clock()).get_unix_time
        self._anchor = TimeAnchor(self._get_time())
        self._connection: sqlite3.Connection | None = None
        self._pending_statements: deque[tuple[str, tuple[Any, ...]]] = deque(maxlen=MAX_PENDING_STATEMENTS)
        self._pending_subjects: deque[Alert | LabelQuery] = deque(maxlen=MAX_PENDING_STATEMENTS)
        self._values: dict[str, str] = {}
        self._saved_values: dict[str, str] = {}
        self._saved_blocks: dict[int, Block] | None = None  # None if the file's blocks are unknown
        self._next_retry_time = self._next_prune_time = 0.0
        try:
            self._connection = database.open_read_write(path)
            self._load_state(self._connection)
            database.check_integrity(self._connection, STARTUP_CHECK_TIMEOUT_SECONDS)
        except STORAGE_ERRORS as error:
            self._handle_storage_error(error)
        for open_database in (database.open_exclusive, database.open_read_only):
            if not self.is_loaded:
                with suppress(*STORAGE_ERRORS), closing(open_database(path)) as connection:
                    self._load_state(connection)
        if not self.is_loaded and not is_absent(path):  # the saved events may have used any low id
            self.next_id = max(self.next_id, int(self._get_time()) - FALLBACK_ID_EPOCH)

    def add_events(self, events: Iterable[Event]) -> None:
        """Buffer `events`, and apply them to `blocks` and `next_id`."""
        insert = "INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)"
        for event in events:
            update_active_blocks(self.blocks, event)
            self.next_id = max(self.next_id, get_max_id(event) + 1)
            self._pending_statements.append((insert, serialize_event(event)))
            if isinstance(event, Alert | LabelQuery):
                self._pending_subjects.append(event)

    def add_step(self, timestamp: float, totals: dict[str, Any], series: dict[str, float]) -> None:
        """Buffer the engine step at `timestamp`: its `totals`, and a value for each plotted `series`."""
        if self.write_error:
            return  # reserve the bounded buffer for events
        insert = "INSERT INTO timeline VALUES (NULL, ?, ?)"
        self._pending_statements.append((insert, (timestamp, to_json(totals))))
        upsert = """INSERT OR IGNORE INTO peaks VALUES (?, ?, ?, ?)
                    ON CONFLICT (width, slot, series) DO UPDATE SET value = max(value, excluded.value)"""
        for bucket_seconds in BUCKET_WIDTHS_SECONDS:
            bucket = int(timestamp // bucket_seconds)
            self._pending_statements += ((upsert, (bucket_seconds, bucket, *item)) for item in series.items())

    def add_feedback(self, timestamp: float, subject_id: int, is_attack: bool) -> None:
        """Buffer the label `is_attack`, given at `timestamp` to the alert or label query `subject_id`."""
        replace = "REPLACE INTO feedback VALUES (?, ?, ?)"
        self._pending_statements.append((replace, (subject_id, timestamp, is_attack)))

    def delete_feedback(self, subject_id: int) -> None:
        """Buffer the removal of the label on the alert or label query `subject_id`."""
        self._pending_statements.append(("DELETE FROM feedback WHERE id = ?", (subject_id,)))

    def set_value(self, key: str, value: object) -> None:
        """Buffer the JSON-serializable `value` under `key`."""
        self.set_json(key, to_json(value))

    def set_json(self, key: str, body: str) -> None:
        """Buffer the JSON text `body` under `key`."""
        self._values[key] = body

    def get_value(self, key: str) -> Any:
        """Return the value stored under `key`, or None."""
        return json.loads(self._values.get(key, "null"))

    def find_feedback_subject(self, subject_id: int) -> Alert | LabelQuery | None:
        """Return the alert or label query `subject_id`, or the last alert of that incident or block."""
        for event in reversed(self._pending_subjects):
            if event.id == subject_id:
                return event
        return self._run_query(lambda connection: query_feedback_subject(connection, subject_id))

    def list_feedback(self) -> list[Feedback]:
        """Return the saved labels, newest first."""
        return self._run_query(query_feedback) or []

    def commit(self, *, durable: bool = False) -> bool:
        """Write the buffered changes, and return whether that succeeded.

        Written changes survive a killed process and, if `durable` is true, a power failure.
        """
        if self.write_error and not durable and time.monotonic() < self._next_retry_time:
            return False
        for _ in range(2):  # the second attempt uses a new file, after a corrupt one was moved
            try:
                self._write_transaction(durable)
            except STORAGE_ERRORS as error:
                if not self._handle_storage_error(error):
                    break
            else:
                if self.write_error:
                    log.warning("%s is writable again, and is up to date", self._path)
                self.write_error = None
                return True
        return False

    def close(self) -> None:
        """Commit durably, and close the connection."""
        self.commit(durable=True)
        self._close_connection()

    def _run_query[T](self, query: Callable[[sqlite3.Connection], T]) -> T | None:
        open_database = database.open_read_only if self._connection else database.open_exclusive
        try:
            with closing(open_database(self._path)) as connection:
                return query(connection)
        except STORAGE_ERRORS as error:
            self._handle_storage_error(error)
            return None

    def _load_state(self, connection: sqlite3.Connection) -> None:
        """Add the saved blocks and values to those in memory. The saved values take precedence."""
        try:
            block_rows = connection.execute("SELECT body, checksum FROM blocks")
            blocks = [deserialize_event("block", verify_checksum(*row)) for row in block_rows]
            self.blocks |= {block.id: block for block in blocks}
            self.next_id = max(self.next_id, max(map(get_max_id, blocks), default=0) + 1)
            rows = connection.execute("SELECT * FROM kept")
            self._values |= {key: verify_checksum(*row) for key, *row in rows}
        except database.CORRUPTION_ERRORS as error:
            raise database.CorruptionError(str(error)) from error
        self.next_id = max(self.next_id, self.get_value("next_id") or 1)
        now = self._get_time()
        if stored_anchor := self.get_value("time_anchor"):
            anchor = TimeAnchor(**stored_anchor)
        else:  # a new database, or one of the first release
            query = "SELECT at FROM timeline ORDER BY row DESC LIMIT 1"
            anchor = TimeAnchor(*connection.execute(query).fetchone() or (now,))
        self._anchor, self.clock_step = anchor.resume_at(now, self._retention_seconds)
        if self.clock_step:
            log.warning("the system time was set by %+.0f s since the state was saved", self.clock_step)
            for block in blocks:
                self.blocks[block.id] = convert_event_times(block, lambda at: at + self.clock_step)
        self.is_loaded = True

    def _write_transaction(self, durable: bool) -> None:
        if not self._path.exists():  # SQLite would continue to write to an unlinked file
            self._close_connection()
        connection = self._connection = self._connection or database.open_read_write(self._path)
        if not self.is_loaded:
            self._load_state(connection)
        connection.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
        self.set_value("next_id", self.next_id)
        if self._pending_statements or self._saved_blocks is None:
            self.set_value("time_anchor", asdict(self._anchor.advance_to(self._get_time())))
        with connection:
            for statement in self._pending_statements:
                connection.execute(*statement)
            self._write_state(connection)
            is_large_batch = len(self._pending_statements) > PRUNE_BATCH_ROWS // 10
            if is_large_batch or time.monotonic() >= self._next_prune_time:
                self._prune_history(connection)
        self._saved_blocks, self._saved_values = dict(self.blocks), dict(self._values)
        self._pending_statements.clear()
        self._pending_subjects.clear()

    def _write_state(self, connection: sqlite3.Connection) -> None:
        if self._saved_blocks is None:
            connection.execute("DELETE FROM blocks")
        saved_blocks = self._saved_blocks or {}
        released_ids = saved_blocks.keys() - self.blocks.keys()
        connection.executemany("DELETE FROM blocks WHERE id = ?", zip(released_ids))
        for block_id, block in self.blocks.items():
            if block is not saved_blocks.get(block_id):
                body = to_json(to_dict(block))
                connection.execute("REPLACE INTO blocks VALUES (?, ?, ?)", (block_id, *add_checksum(body)))
        for key, body in self._values.items() - self._saved_values.items():
            connection.execute("REPLACE INTO kept VALUES (?, ?, ?)", (key, *add_checksum(body)))

    def _prune_history(self, connection: sqlite3.Connection) -> None:
        now, batch_rows = self._get_time(), PRUNE_BATCH_ROWS + len(self._pending_statements)
        cutoff_time = self._anchor.get_retention_time(now) - self._retention_seconds
        deleted_count = prune_history(connection, now, cutoff_time, self._max_events, batch_rows)
        has_backlog = deleted_count >= PRUNE_BATCH_ROWS
        self._next_prune_time = time.monotonic() + (0 if has_backlog else PRUNE_INTERVAL_SECONDS)

    def _close_connection(self) -> None:
        if self._connection:
            with suppress(sqlite3.Error):
                self._connection.close()
        self._connection, self._saved_blocks, self._saved_values = None, None, {}

    def _handle_storage_error(self, error: Exception) -> bool:
        """Record `error`, and return whether the file was corrupt and has been moved."""
        self._close_connection()
        self._next_retry_time = time.monotonic() + WRITE_RETRY_SECONDS
        if database.is_corruption_error(error, self._path):
            with suppress(OSError):
                backup_path = database.move_corrupt_database(self._path)
                cause = str(error).splitlines()[0]
                self.corruption_error = f"{self._path} was corrupt ({cause}); moved it to {backup_path.name}"
                log.error("%s; creating a new database", self.corruption_error)
                self.is_loaded = True
                return True
        message = f"cannot save to {self._path}: {database.describe_storage_error(error, self._path)}"
        if message != self.write_error:
            log.error("%s; detection and blocking continue with in-memory state", message)
        self.write_error = message
        return False

"""Read-only queries on the database, for any process. Their cost does not grow with the stored history."""

import json
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from math import inf
from pathlib import Path
from typing import Any

from detectors.errors import InputError
from detectors.events import Block, Event
from ryu_app.store import database
from ryu_app.store.directory import StateDirectory
from ryu_app.store.event_state import convert_event_times
from ryu_app.store.incident_queries import (
    MAX_ROW_ID,
    IncidentFilter,
    query_events,
    query_incident,
    query_rule,
    search_keys,
    to_event,
)
from ryu_app.store.parameters import BUCKET_WIDTHS_SECONDS, MAX_BUCKETS_PER_WIDTH
from ryu_app.store.serialization import deserialize_event


class DatabaseReadError(InputError):
    """The database is missing, corrupt or has a newer schema version."""


class EventReader:
    """Queries the database in `state_directory`. Times are Unix times, unless a method states otherwise."""

    def __init__(self, state_directory: str | Path) -> None:
        self._path = StateDirectory.from_path(state_directory).database_file

    def read_events(self, after_row: int = 0) -> list[tuple[int, Event]]:
        """Return (row id, event) for each row after `after_row`, oldest first, in engine time."""
        with self._open_connection() as connection:
            rows = connection.execute(
                "SELECT row, type, body, features FROM events WHERE row > ? ORDER BY row", (after_row,)
            )
            to_engine_time = _load_time_converter(connection)
            return [
                (row_id, convert_event_times(deserialize_event(*columns), to_engine_time))
                for row_id, *columns in rows
            ]

    def read_timeline(self, after_row: int = 0) -> list[tuple[int, float, dict[str, Any]]]:
        """Return (row id, engine time, totals) for each engine step after row `after_row`, oldest first."""
        with self._open_connection() as connection:
            rows = connection.execute(
                "SELECT row, at, body FROM timeline WHERE row > ? ORDER BY row", (after_row,)
            )
            to_engine_time = _load_time_converter(connection)
            return [(row_id, to_engine_time(timestamp), json.loads(body)) for row_id, timestamp, body in rows]

    def list_events(
        self, event_type: str, limit: int, before_row: int = MAX_ROW_ID, ip: str | None = None
    ) -> list[dict[str, Any]]:
        """Return up to `limit` events of `event_type` before row `before_row`, newest first.

        If `ip` is given, only the events of that source address are returned.
        """
        with self._open_connection() as connection:
            return query_events(
                connection, event_type, "ip" if ip else "type", ip or event_type, limit, before_row
            )

    def list_incidents(
        self, limit: int, before_id: int = MAX_ROW_ID, host: str | None = None
    ) -> list[dict[str, Any]]:
        """Return up to `limit` incidents with an id below `before_id`, newest first.

        If `host` is given, only the incidents of that IP address, MAC or `SWITCH:PORT` are returned.
        """
        return self.search_incidents(IncidentFilter(host), limit, before_id)["incidents"]

    def search_incidents(
        self, incident_filter: IncidentFilter, limit: int, before_id: int = MAX_ROW_ID, timeout: float = inf
    ) -> dict[str, Any]:
        """Return up to `limit` `incidents` below the id `before_id` that match `incident_filter`.

        The search stops after `timeout` seconds. The result's `next` is the `before_id` that continues it,
        or None at the end of the history.
        """
        conditions = list(incident_filter.iter_conditions())
        with self._open_connection() as connection:
            ids, next_id = search_keys(connection, "incident", conditions, limit, before_id, timeout)
            return {"incidents": [query_incident(connection, key) for key in ids], "next": next_id}

    def search_rules(
        self, host: str | None, limit: int, before_row: int = MAX_ROW_ID, timeout: float = inf
    ) -> dict[str, Any]:
        """Return up to `limit` active and released `rules` of `host`, or of all hosts if it is None.

        `before_row`, `timeout` and the result's `next` are used as in `search_incidents`.
        """
        conditions = list(IncidentFilter(host).iter_conditions())
        with self._open_connection() as connection:
            row_ids, next_row = search_keys(connection, "row", conditions, limit, before_row, timeout)
            return {"rules": [query_rule(connection, row_id) for row_id in row_ids], "next": next_row}

    def find_released_block(self, block_id: int) -> Block | None:
        """Return the block `block_id` as it was when it was released, or None if there is no such release."""
        with self._open_connection() as connection:
            releases = query_events(connection, "release", "id", block_id)
            return to_event(releases[0]).block if releases else None

    def read_time_series(self, now: float, span_seconds: float) -> dict[str, Any]:
        """Return each series over the `span_seconds` before `now`, as (bucket start, maximum) pairs.

        The result's `width` is the finest bucket width, in seconds, whose retention covers the span.
        """
        bucket_seconds = next(
            (seconds for seconds in BUCKET_WIDTHS_SECONDS if span_seconds <= seconds * MAX_BUCKETS_PER_WIDTH),
            BUCKET_WIDTHS_SECONDS[-1],
        )
        first_bucket = (now - span_seconds) // bucket_seconds
        series: dict[str, list[tuple[int, float]]] = {}
        with self._open_connection() as connection:
            query = "SELECT series, slot, value FROM peaks WHERE width = ? AND slot >= ? ORDER BY slot"
            for name, bucket, value in connection.execute(query, (bucket_seconds, first_bucket)):
                series.setdefault(name, []).append((bucket * bucket_seconds, value))
        return {"now": now, "width": bucket_seconds, "series": series}

    def check_integrity(self, timeout: float) -> None:
        """Raise `DatabaseReadError` if corruption is found within `timeout` seconds."""
        with self._open_connection() as connection:
            database.check_integrity(connection, timeout)

    @contextmanager
    def _open_connection(self) -> Iterator[sqlite3.Connection]:
        """Open one connection per query, because the writer may replace a corrupt file at any time."""
        try:
            with closing(database.open_read_only(self._path)) as connection:
                connection.execute("BEGIN")  # all statements of one query read the same snapshot
                yield connection
        except (sqlite3.Error, InputError, *database.CORRUPTION_ERRORS) as error:
            cause = database.describe_storage_error(error, self._path)
            raise DatabaseReadError(f"cannot read {self._path}: {cause}") from error


def _load_time_converter(connection: sqlite3.Connection) -> Callable[[float], float]:
    """Return the function from Unix time to engine time, for the clock that the writer saved."""
    (body,) = connection.execute("SELECT body FROM kept WHERE name = 'clock'").fetchone() or ("[0, 1]",)
    origin, speed = json.loads(body)
    return lambda unix_time: (unix_time - origin) * speed

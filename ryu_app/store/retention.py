"""Deletion of the history that is beyond the retention limits."""

import sqlite3

from ryu_app.store.parameters import BUCKET_WIDTHS_SECONDS, MAX_BUCKETS_PER_WIDTH, MAX_TIMELINE_ROWS


def prune_history(
    connection: sqlite3.Connection, now: float, cutoff_time: float, max_events: int, batch_rows: int
) -> int:
    """Delete old rows from `connection`, and return how many events and steps were deleted.

    Args:
        connection: The database, inside a transaction.
        now: The Unix time, at which the time series end.
        cutoff_time: Events and steps before this Unix time are deleted.
        max_events: The oldest events beyond this count are deleted.
        batch_rows: The most rows to delete from each of the two tables.
    """
    deleted_count = 0
    for table, max_rows in (("events", max_events), ("timeline", MAX_TIMELINE_ROWS)):
        deleted_count += connection.execute(
            f"""DELETE FROM {table} WHERE row < (SELECT min(row) FROM {table}) + ?
                AND row < (SELECT max(row) FROM {table})  -- the last row prevents reuse of row ids
                AND (row <= (SELECT max(row) FROM {table}) - ? OR at < ?)""",
            (batch_rows, max_rows, cutoff_time),
        ).rowcount
    for bucket_seconds in BUCKET_WIDTHS_SECONDS:
        connection.execute(
            "DELETE FROM peaks WHERE width = ? AND slot < ?",
            (bucket_seconds, now // bucket_seconds - MAX_BUCKETS_PER_WIDTH),
        )
    connection.execute("DELETE FROM feedback WHERE NOT EXISTS (SELECT 1 FROM events WHERE id = feedback.id)")
    return deleted_count

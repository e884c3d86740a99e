"""The writer's queries on the operator's labels and their subjects."""

import sqlite3
from typing import NamedTuple

from detectors.events import Alert, LabelQuery
from ryu_app.store.serialization import deserialize_event


class Feedback(NamedTuple):
    """The label `is_attack`, given to `subject` at the Unix time `at`."""

    at: float
    is_attack: bool
    subject: Alert | LabelQuery


def query_feedback_subject(connection: sqlite3.Connection, subject_id: int) -> Alert | LabelQuery | None:
    """Return the alert or label query `subject_id`, or the last alert of that incident or block."""
    for condition in (
        "id = ?1 AND type IN ('alert', 'question')",
        "type = 'alert' AND incident = coalesce((SELECT incident FROM events WHERE id = ?1), ?1)",
    ):
        query = f"SELECT type, body, features FROM events WHERE {condition} ORDER BY row DESC LIMIT 1"
        if row := connection.execute(query, (subject_id,)).fetchone():
            return deserialize_event(*row)
    return None


def query_feedback(connection: sqlite3.Connection) -> list[Feedback]:
    """Return the labels in `connection`, newest first. Their subjects have no features."""
    rows = connection.execute(
        """SELECT feedback.at, is_attack, type, body FROM feedback CROSS JOIN events USING (id)
           WHERE type IN ('alert', 'question') ORDER BY feedback.at DESC"""
    )
    return [Feedback(at, bool(is_attack), deserialize_event(*event)) for at, is_attack, *event in rows]

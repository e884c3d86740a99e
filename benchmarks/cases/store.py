"""The API's history queries, with a thousand alerts stored and with a million.

`ours` is one refresh of the dashboard on the large store and `baseline` the same on the small one, so a
ratio near 1 means that nothing grows with the store.
"""

import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path

from fastapi.testclient import TestClient

from benchmarks.measurement import Result, build_result, measure_best_time
from detectors.events import Alert, AttackKind, Block, Drift, Event, LabelQuery
from detectors.rules import Rule
from ryu_app.api.routes import build_app
from ryu_app.clock import Clock
from ryu_app.store.directory import StateDirectory
from ryu_app.store.reader import EventReader
from ryu_app.store.writer import EventStore

DASHBOARD = ("timeline?seconds=259200", "incidents", "drift?limit=5", "questions?limit=5")
OTHERS = (
    *("alerts", "alerts?before=500", "alerts?ip=10.0.0.1", "alerts?ip=10.9.9.9", "eve", "rules"),
    *("incidents?host=10.0.0.2", "incidents?search=absent", "incidents?state=no-rule"),
)
MAC = "00:00:00:00:00:01"


def run_case(alerts: int = 1_000_000) -> Result:
    """Time each query with 1,000 and with `alerts` stored alerts."""
    small, large = _time_queries(1000), _time_queries(alerts)
    ours, baseline = (sum(times[query] for query in DASHBOARD) for times in (large, small))
    details = {name: {"usual": small[name], "large": large[name]} for name in large}
    return build_result(ours, baseline, stored=alerts, **details)


def _time_queries(alerts: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as directory:
        path, now = StateDirectory.from_path(directory).database_file, time.time()
        _fill_store(path, alerts, now).close()
        app = build_app(lambda command: None, EventReader(directory), Clock(), "token")
        client = TestClient(app, "http://127.0.0.1", headers={"Authorization": "Bearer token"})

        def get(query: str) -> None:
            client.get(f"/api/{query}").raise_for_status()

        times = {query: measure_best_time(10, partial(get, query)) for query in DASHBOARD + OTHERS}
        store = EventStore(path, max_events=alerts * 11 // 10, retention_days=30)  # just full
        times["find for feedback"] = measure_best_time(
            10, lambda: (store.find_feedback_subject(alerts // 2), store.find_feedback_subject(0))
        )
        times["save an incident"] = measure_best_time(
            10, lambda: _save_events(store, list(_generate_incident(count(store.next_id), now)))
        )
        times["open"] = measure_best_time(1, partial(EventStore, path, alerts, 30))
        return times


def _fill_store(path: Path, alerts: int, now: float) -> EventStore:
    """The drift and the question come first, where a search from the newest would take longest."""
    store, ids = EventStore(path, max_events=2 * alerts, retention_days=30), count(2)
    store.add_events(
        [Drift(now, "iforest", "more DNS", "refitted"), LabelQuery(1, now, "netsight", "", "", "", ())]
    )
    for age in range(300_000, 0, -600):
        store.add_step(now - age, {}, {"packets": age, "flows": 1, "score:hybrid": 0.1})
    for _ in range(alerts // 1000):
        _save_events(store, [event for _ in range(100) for event in _generate_incident(ids, now)])
    return store


def _generate_incident(ids: Iterator[int], now: float) -> Iterator[Event]:
    """Ten alerts and a block."""
    incident = next(ids)
    ip, reason = f"10.0.{incident // 256 % 256}.{incident % 256}", "many of its connections failed"
    alert = Alert(
        0, incident, now, 1, 1, MAC, ip, "10.0.0.2", "tcp/80", "hybrid", AttackKind.PORT_SCAN, 7, reason, ()
    )
    yield from (replace(alert, id=next(ids)) for _ in range(10))
    yield Block(next(ids), incident, now, now + 60, Rule("drop", 1, 1, MAC), MAC, ip, "hybrid", reason)


def _save_events(store: EventStore, events: list[Event]) -> None:
    store.add_events(events)
    store.blocks.clear()
    if not store.commit():
        raise OSError(store.write_error)

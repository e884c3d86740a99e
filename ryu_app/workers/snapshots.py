"""Passes snapshots of the engine's state to the store, without delaying a poll on a large site."""

import time

from detectors.baseline.hosts import Host
from detectors.engine import Engine
from ryu_app.store.serialization import to_json
from ryu_app.store.writer import EventStore
from ryu_app.workers.parameters import (
    MIN_SNAPSHOT_INTERVAL_SECONDS,
    SNAPSHOT_HOSTS_PER_STEP,
    SNAPSHOT_INTERVAL_FACTOR,
)


class SnapshotWriter:
    """Buffers snapshots of `engine` in `store`. The hosts, its only large part, are serialized in steps."""

    def __init__(self, engine: Engine, store: EventStore) -> None:
        self._engine, self._store = engine, store
        self._hosts_json = ""  # the items of the last complete list
        self._pending_hosts: list[Host] = []
        self._json_parts: list[str] = []
        self._next_snapshot_time = self._work_seconds = 0.0

    def store_if_due(self) -> None:
        """Serialize the next hosts if a snapshot is due, and buffer it once they are complete."""
        if time.monotonic() >= self._next_snapshot_time:
            self._serialize_hosts(SNAPSHOT_HOSTS_PER_STEP)

    def store_snapshot(self, *, has_current_hosts: bool = False) -> None:
        """Buffer a snapshot now. A large site's hosts are not serialized again unless `has_current_hosts`."""
        host_count = len(self._engine.baseline.hosts)
        if has_current_hosts or host_count <= SNAPSHOT_HOSTS_PER_STEP:
            self._pending_hosts, self._json_parts = [], []
            self._serialize_hosts(host_count)
        else:
            self._buffer_snapshot()

    def _serialize_hosts(self, max_count: int) -> None:
        start_time = time.monotonic()
        hosts = self._pending_hosts or self._engine.list_hosts()
        self._json_parts.append(to_json([host.to_dict() for host in hosts[:max_count]])[1:-1])
        self._pending_hosts = hosts[max_count:]
        self._work_seconds += time.monotonic() - start_time
        if not self._pending_hosts:
            self._hosts_json, self._json_parts = ",".join(self._json_parts), []
            self._buffer_snapshot()
            interval = max(MIN_SNAPSHOT_INTERVAL_SECONDS, SNAPSHOT_INTERVAL_FACTOR * self._work_seconds)
            self._next_snapshot_time, self._work_seconds = start_time + interval, 0.0

    def _buffer_snapshot(self) -> None:
        other_items = to_json(self._engine.create_snapshot(include_hosts=False))[1:-1]
        self._store.set_json("policy", f'{{"hosts":[{self._hosts_json}],{other_items}}}')

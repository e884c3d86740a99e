"""Bounded tables of recent events and of decaying counts."""

from collections.abc import Hashable
from math import exp, inf

from detectors.response.parameters import CHECK_DECAY_SECONDS, MAX_CHECKED_SENDERS


def store_bounded[Key, Value](table: dict[Key, Value], key: Key, value: Value) -> None:
    """Make `key`, with `value`, the newest item of `table`, which holds up to MAX_CHECKED_SENDERS."""
    table.pop(key, None)
    table[key] = value
    if len(table) > MAX_CHECKED_SENDERS:
        del table[next(iter(table))]


class RecentTimes:
    """When each key was last recorded. A key is recent for `ttl_seconds`."""

    def __init__(self, ttl_seconds: float) -> None:
        self._ttl_seconds = ttl_seconds
        self._times: dict[Hashable, float] = {}

    def record_time(self, now: float, key: Hashable) -> None:
        """Record `key` at `now`."""
        store_bounded(self._times, key, now)

    def get_time(self, key: Hashable) -> float:
        """Return when `key` was last recorded, or minus infinity."""
        return self._times.get(key, -inf)

    def is_recent(self, now: float, key: Hashable, ttl_seconds: float | None = None) -> bool:
        """Return whether `key` was recorded less than `ttl_seconds`, or the table's TTL, before `now`."""
        return now - self.get_time(key) < (self._ttl_seconds if ttl_seconds is None else ttl_seconds)


class DecayingCounts:
    """A count for each key, which decays with the time constant CHECK_DECAY_SECONDS."""

    def __init__(self) -> None:
        self._counts: dict[Hashable, tuple[float, float]] = {}

    def add_count(self, now: float, key: Hashable, count: float) -> float:
        """Add `count` to that of `key` at `now`, and return the total."""
        total, updated_at = self._counts.get(key, (0.0, now))
        total = total * exp(min(updated_at - now, 0) / CHECK_DECAY_SECONDS) + count
        store_bounded(self._counts, key, (total, now))
        return total

    def clear_counts(self) -> None:
        """Set every count to 0."""
        self._counts.clear()

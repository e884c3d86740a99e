"""Polls all switches in rounds, so that the engine receives both directions of a connection in one step."""

from collections.abc import Collection

import numpy as np

from detectors.flows.records import ENTRY, concatenate_records
from ryu_app.clock import Clock
from ryu_app.messages import Poll
from ryu_app.openflow.parameters import (
    EARLY_POLL_BACKOFF_FACTOR,
    MAX_AGGREGATE_REQUESTS_PER_SECOND,
    MAX_EARLY_POLLS,
    MIN_EARLY_POLL_GAP_SECONDS,
    MIN_ROUND_TIMEOUT_SECONDS,
    MIN_SPIKE_POLL_GAP_SECONDS,
    SPIKE_POLL_COUNT,
)
from ryu_app.openflow.switch import Switch
from ryu_app.parameters import MIN_POLL_INTERVAL_SECONDS


class PollScheduler:
    """Starts a round every `poll_interval` seconds of `clock`, and early rounds on a spike or on request."""

    def __init__(self, poll_interval: float, clock: Clock) -> None:
        self._is_early_poll_requested, self._early_poll_tokens = False, MAX_EARLY_POLLS
        self._spike_poll_count = 0  # early polls still due for the last spike; they cost no tokens
        self._interval, self._clock = max(poll_interval / clock.speed, MIN_POLL_INTERVAL_SECONDS), clock
        self._round_start_time: float | None = None
        self._pending_switches: list[Switch] = []
        self._next_poll_time = self._next_early_poll_time = self._next_aggregate_time = 0.0
        self._next_spike_poll_time = 0.0

    def advance_round(self, now: float, switches: Collection[Switch]) -> Poll | None:
        """Start or finish a round over `switches` if that is due at `now`. Return a finished round's poll."""
        is_early_poll_due = (self._is_early_poll_requested and now >= self._next_early_poll_time) or (
            self._spike_poll_count and now >= self._next_spike_poll_time
        )
        if self._round_start_time is None and (now >= self._next_poll_time or is_early_poll_due):
            self._start_round(now, switches)
        if (start_time := self._round_start_time) is None:
            self._request_aggregate_stats(now, switches)
            return None
        self._pending_switches = [switch for switch in self._pending_switches if switch.is_poll_pending]
        if self._pending_switches and now < start_time + max(self._interval, MIN_ROUND_TIMEOUT_SECONDS):
            return None
        self._round_start_time = None
        backoff_seconds = EARLY_POLL_BACKOFF_FACTOR * (now - start_time)
        self._next_early_poll_time = start_time + max(MIN_EARLY_POLL_GAP_SECONDS, backoff_seconds)
        self._next_spike_poll_time = start_time + max(MIN_SPIKE_POLL_GAP_SECONDS, backoff_seconds)
        return self._build_poll(now, start_time, switches)

    def request_early_poll(self) -> None:
        """Schedule one early round, unless the early poll tokens are exhausted."""
        self._is_early_poll_requested |= self._early_poll_tokens > 0

    def _start_round(self, now: float, switches: Collection[Switch]) -> None:
        token_change = 1 if now >= self._next_poll_time else 0 if self._spike_poll_count else -1
        self._early_poll_tokens = min(self._early_poll_tokens + token_change, MAX_EARLY_POLLS)
        is_on_schedule = self._next_poll_time <= now < self._next_poll_time + self._interval
        self._next_poll_time = (self._next_poll_time if is_on_schedule else now) + self._interval
        self._round_start_time, self._is_early_poll_requested = now, False
        self._spike_poll_count = max(self._spike_poll_count - 1, 0)
        self._pending_switches = [switch for switch in switches if switch.request_flow_stats(now)]

    def _request_aggregate_stats(self, now: float, switches: Collection[Switch]) -> None:
        if now >= self._next_aggregate_time and self._interval > 2 * MIN_EARLY_POLL_GAP_SECONDS:
            delay = max(MIN_EARLY_POLL_GAP_SECONDS, len(switches) / MAX_AGGREGATE_REQUESTS_PER_SECOND)
            self._next_aggregate_time = now + delay
            for switch in switches:
                switch.request_aggregate_stats(now, self._handle_spike)

    def _handle_spike(self) -> None:
        self._spike_poll_count, self._early_poll_tokens = SPIKE_POLL_COUNT, MAX_EARLY_POLLS

    def _build_poll(self, now: float, start_time: float, switches: Collection[Switch]) -> Poll:
        engine_time = float(self._clock.from_monotonic(start_time))
        readings = [reading for switch in switches for reading in switch.pop_readings(now)]
        for entries, read_times in readings:
            creation_times = self._clock.from_monotonic(read_times - entries["age"])
            entries["age"] = np.maximum(engine_time - creation_times, 0)
        dropped_packets = dict(
            item for switch in switches for item in switch.block_installer.dropped_packets.items()
        )
        all_entries = concatenate_records([entries for entries, _ in readings], ENTRY)
        return Poll(engine_time, all_entries, dropped_packets)

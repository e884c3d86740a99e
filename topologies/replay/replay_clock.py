"""Trace time during a replay."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from math import inf

from ryu_app.clock import ClockDriver
from topologies.processes import LabError
from topologies.replay.parameters import (
    ENGINE_STALL_TIMEOUT_SECONDS,
    MAX_SENDER_LAG_SECONDS,
    SYNC_INTERVAL_SECONDS,
)


class ReplayClock:
    """The trace's clock. It slows down when the sender or the engine lags.

    Args:
        speed: The maximum number of trace seconds per real second.
        driver: Makes this the controller's clock too, so that a slow machine changes no trace time.
        max_lead_seconds: How far the clock may be ahead of the engine, in trace time.
        idle_seconds: After this much trace time without packets, skip to just before the next one.
    """

    def __init__(
        self,
        speed: float,
        driver: ClockDriver | None = None,
        max_lead_seconds: float = 0,
        idle_seconds: float = inf,
    ) -> None:
        self.speed, self._driver = speed, driver
        self._max_lead_seconds, self._idle_seconds = max_lead_seconds, idle_seconds
        self.skipped_seconds = 0.0
        self.trace_time = 0.0  # all packets before this time have been sent
        self.is_lagging = False
        self._send_limit = self._scored_time = 0.0
        self.reset_timers()

    def reset_timers(self) -> None:
        """Start measuring real time from now."""
        now = time.monotonic()
        self._started_at = self._advanced_at = self._limit_updated_at = now
        self._synced_at = self._scored_at = now

    @property
    def achieved_speed(self) -> float:
        """Trace seconds per real second so far, without the skipped time."""
        replayed_seconds = self.trace_time - self.skipped_seconds
        return replayed_seconds / (self._advanced_at - self._started_at) if replayed_seconds else self.speed

    def update_send_limit(self) -> float:
        """Return the trace time up to which frames may be sent now."""
        now = time.monotonic()
        target_time = self._send_limit + (now - self._limit_updated_at) * self.speed
        max_time = self.trace_time + MAX_SENDER_LAG_SECONDS * self.speed
        if self._driver:
            max_time = min(max_time, max(self._scored_time + self._max_lead_seconds, self.trace_time))
        self._send_limit, self._limit_updated_at = min(target_time, max_time), now
        self.is_lagging = target_time > max_time
        return self._send_limit

    def advance_time(self, trace_time: float) -> None:
        """Record that all packets before `trace_time` have been sent, and synchronise the controller."""
        now = time.monotonic()
        if trace_time > self.trace_time:
            self.trace_time, self._advanced_at = trace_time, now
        if self._driver and now - self._synced_at >= SYNC_INTERVAL_SECONDS:
            self._driver.append_sync_point(self.trace_time)
            self._synced_at = now
            if (scored_time := self._driver.read_progress()) > self._scored_time:
                self._scored_time, self._scored_at = scored_time, now
            elif now - self._scored_at > ENGINE_STALL_TIMEOUT_SECONDS:
                raise LabError(f"the controller has scored no poll for {ENGINE_STALL_TIMEOUT_SECONDS:g} s")

    def skip_idle_time(self, previous_packet_time: float, next_packet_time: float) -> None:
        """Skip ahead if the gap from `previous_packet_time` to `next_packet_time` is long enough."""
        # Stop early, so that the engine releases expired blocks before the next packet.
        resume_time = next_packet_time - self._max_lead_seconds
        if previous_packet_time + self._idle_seconds < self.trace_time < resume_time - self._max_lead_seconds:
            self.skipped_seconds += resume_time - self.trace_time
            self.trace_time = self._send_limit = resume_time

    def has_scored(self, trace_time: float) -> bool:
        """Return whether the engine has scored all polls up to `trace_time`."""
        return not self._driver or self._scored_time >= trace_time


@contextmanager
def run_realtime_clock(driver: ClockDriver, offset: float) -> Iterator[None]:
    """Keep `driver` at `time.monotonic()` plus `offset`, so that blocks expire and live traffic is scored."""
    stop_event = threading.Event()

    def write_sync_points() -> None:
        while not stop_event.wait(4 * SYNC_INTERVAL_SECONDS):
            driver.append_sync_point(time.monotonic() + offset)

    thread = threading.Thread(target=write_sync_points, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()

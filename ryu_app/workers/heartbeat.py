"""Decides from a child's heartbeats and CPU time whether it is frozen."""

from contextlib import suppress
from os import sysconf
from pathlib import Path

from ryu_app.workers.parameters import (
    BUSY_REPORT_SECONDS,
    BUSY_RESTART_CPU_SECONDS,
    CPU_CHECK_DELAY_SECONDS,
    HEARTBEAT_RESTART_SECONDS,
    STALL_SECONDS,
    STARTUP_STALL_SECONDS,
)


class HeartbeatMonitor:
    """Monitors successive processes of one supervisor. Times are on the monotonic clock.

    A process without heartbeats is killed if its main thread uses no CPU (stopped or deadlocked), or uses too
    much (an endless loop). One that only waits for a core on an overloaded machine is not.

    Args:
        busy_report_seconds: After this long without a heartbeat, even a computing process is overdue.
        busy_limit_seconds: The CPU time that an overdue process may use before it is killed.
    """

    def __init__(
        self,
        busy_report_seconds: float = BUSY_REPORT_SECONDS,
        busy_limit_seconds: float = BUSY_RESTART_CPU_SECONDS,
    ) -> None:
        self._busy_report_seconds, self._busy_limit_seconds = busy_report_seconds, busy_limit_seconds
        self.reset_state(0)

    def reset_state(self, now: float) -> None:
        """Begin to monitor a process that started at `now`."""
        self.record_heartbeat(now)
        self._has_started = False

    def record_heartbeat(self, now: float) -> None:
        """Record a heartbeat that arrived at `now`."""
        self._has_started = True
        self._heartbeat_time = self._progress_time = now
        self._stalled_seconds = self._busy_cpu_seconds = 0.0
        self._last_cpu_seconds: float | None = None

    @property
    def is_stalled(self) -> bool:
        """Whether, at the last `find_kill_reason`, the process used no CPU and sent no heartbeat."""
        return self._has_started and self._stalled_seconds > STALL_SECONDS

    def is_overdue(self, now: float) -> bool:
        """Return whether the process has sent heartbeats, but none for too long before `now`."""
        return self._has_started and now - self._heartbeat_time > self._busy_report_seconds

    def find_kill_reason(self, now: float, pid: int) -> str | None:
        """Return why the process `pid` must be killed at `now`, or None. Call this about twice a second."""
        if (silent_seconds := now - self._heartbeat_time) < CPU_CHECK_DELAY_SECONDS:
            return None
        cpu_seconds, is_runnable = read_main_thread_state(pid)
        if is_runnable or cpu_seconds != self._last_cpu_seconds:
            self._progress_time = now
        if self.is_overdue(now) and self._last_cpu_seconds is not None:
            self._busy_cpu_seconds += cpu_seconds - self._last_cpu_seconds
        self._last_cpu_seconds, self._stalled_seconds = cpu_seconds, now - self._progress_time
        if not self._has_started:  # start-up may compile for minutes
            return "froze while starting" if self._stalled_seconds > STARTUP_STALL_SECONDS else None
        if self._busy_cpu_seconds > self._busy_limit_seconds:
            self._busy_limit_seconds *= 2  # so that a step which is slow but finite completes eventually
            return f"is stuck (computing without a heartbeat for {silent_seconds:.0f} s)"
        if self._stalled_seconds > HEARTBEAT_RESTART_SECONDS:
            return f"is frozen (no heartbeat for {silent_seconds:.0f} s)"
        return None


def read_main_thread_state(pid: int) -> tuple[float, bool]:
    """Return the CPU seconds of the main thread of process `pid`, and whether it is runnable."""
    with suppress(OSError):
        fields = Path(f"/proc/{pid}/task/{pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / sysconf("SC_CLK_TCK"), fields[0] == "R"
    return 0, False

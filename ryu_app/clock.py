"""The engine clock, shared by the controller and its child processes. A replay can scale or drive it."""

import os
import struct
import time
from pathlib import Path
from typing import Any

import numpy as np

from ryu_app.parameters import MAX_SYNC_POINTS

# A replay drives the clock through this file: one progress record, followed by the sync points.
_CLOCK_FILE_NAME = "replay-clock"
_PROGRESS = struct.Struct("=d")  # engine time of the last scored poll
_SYNC_POINT = struct.Struct("=dd")  # a `time.monotonic()` value, and the trace time at that instant


class Clock:
    """A clock that starts at the Unix time and advances `speed` seconds per real second.

    Changes to the system time do not affect it. If `state_dir` contains the file of a `ClockDriver`, the
    clock interpolates between that driver's sync points instead.

    >>> clock = Clock(speed=10)
    >>> round(clock.from_monotonic(clock.start_monotonic + 2) - clock.start_unix)
    20
    """

    def __init__(self, speed: float = 1, state_dir: Path | None = None) -> None:
        self.speed, self.start_unix, self.start_monotonic = speed, time.time(), time.monotonic()
        path = state_dir.expanduser() / _CLOCK_FILE_NAME if state_dir else None
        self._path = path if path and os.access(path, os.R_OK) else None
        self._sync_points = np.array([[self.start_monotonic, 0.0]])
        self._read_offset = _PROGRESS.size

    def get_time(self) -> float:
        """Return the current engine time."""
        return float(self.from_monotonic(time.monotonic()))

    def get_unix_time(self) -> float:
        """Return the Unix time as it would be if the system time had not been set since the start."""
        return self.start_unix + time.monotonic() - self.start_monotonic

    def from_monotonic(self, monotonic_time: Any) -> Any:
        """Convert `monotonic_time`, a `time.monotonic()` value or an array of them, to engine time."""
        if not self._path:
            return self.start_unix + (monotonic_time - self.start_monotonic) * self.speed
        self._read_sync_points(self._path)
        return np.interp(monotonic_time, *self._sync_points.T)

    def to_unix(self, engine_time: float) -> float:
        """Convert `engine_time` to Unix time."""
        return self.start_unix + (engine_time - self.from_monotonic(self.start_monotonic)) / self.speed

    def from_unix(self, unix_time: float) -> float:
        """Convert `unix_time` to engine time."""
        return self.from_monotonic(self.start_monotonic) + (unix_time - self.start_unix) * self.speed

    def write_progress(self, poll_time: float) -> None:
        """Report to the `ClockDriver`, if there is one, that the poll at `poll_time` has been scored."""
        if self._path:
            with self._path.open("r+b") as file:
                file.write(_PROGRESS.pack(poll_time))

    def _read_sync_points(self, path: Path) -> None:
        points, offset = self._sync_points, self._read_offset
        if not (point_count := (path.stat().st_size - offset) // _SYNC_POINT.size):
            return
        new_points = np.fromfile(path, count=2 * point_count, offset=offset).reshape(-1, 2)
        if len(points) > MAX_SYNC_POINTS:  # only long-lived entries use old points, and need less precision
            points = np.concatenate([points[: MAX_SYNC_POINTS // 2 : 2], points[MAX_SYNC_POINTS // 2 :]])
        self._sync_points = np.concatenate([points, new_points[new_points[:, 0] > points[-1, 0]]])
        self._read_offset = offset + new_points.nbytes


class ClockDriver:
    """Drives the `Clock` of a controller that is started later with the same `state_dir`.

    The clock reads 0 until the first sync point and stops at the last, so it is never ahead of the replay.
    """

    def __init__(self, state_dir: Path) -> None:
        self._path = state_dir / _CLOCK_FILE_NAME
        self._path.write_bytes(_PROGRESS.pack(0))

    def append_sync_point(self, trace_time: float) -> None:
        """Record that all packets up to `trace_time` have been sent."""
        with self._path.open("ab") as file:
            file.write(_SYNC_POINT.pack(time.monotonic(), trace_time))

    def read_progress(self) -> float:
        """Return the engine time of the last poll that the engine has scored."""
        with self._path.open("rb") as file:
            return _PROGRESS.unpack(file.read(_PROGRESS.size))[0]

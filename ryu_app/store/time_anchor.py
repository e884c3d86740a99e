"""Detection of wall-clock steps between two runs, so that they neither end blocks nor expire history."""

import time
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Self

from ryu_app.store.parameters import MAX_UNVERIFIED_GAP_SECONDS, MIN_CLOCK_STEP_SECONDS


@dataclass(frozen=True, slots=True)
class TimeAnchor:
    """One instant on the wall clock and on the boot clock, which cannot be set. The fields are stored."""

    unix_time: float
    boot_id: str | None = None
    boot_time: float = 0
    # Until `retention_delay_end`, older events appear `retention_delay` seconds older than they are.
    retention_delay: float = 0
    retention_delay_end: float = 0

    def advance_to(self, now: float) -> Self:
        """Return the anchor of the present instant, whose Unix time is `now`."""
        boot_time = time.clock_gettime(time.CLOCK_BOOTTIME)
        return replace(self, unix_time=now, boot_id=read_boot_id(), boot_time=boot_time)

    def resume_at(self, now: float, retention_seconds: float) -> tuple[Self, float]:
        """Return the anchor at the Unix time `now`, and the wall clock's step since this one, in seconds.

        After a reboot only a backward step is detectable. Events are retained for `retention_seconds`.
        """
        anchor, gap = self.advance_to(now), now - self.unix_time
        if self.boot_id and self.boot_id == anchor.boot_id:
            step = possible_step = gap - (anchor.boot_time - self.boot_time)
        else:
            step = min(gap, 0)
            possible_step = gap if gap > MAX_UNVERIFIED_GAP_SECONDS else step
        if abs(possible_step) < MIN_CLOCK_STEP_SECONDS:
            return anchor, 0
        previous_delay = self.unix_time - self.get_retention_time(self.unix_time)
        delay = max(previous_delay + possible_step, 0)
        return replace(anchor, retention_delay=delay, retention_delay_end=now + retention_seconds), step

    def get_retention_time(self, now: float) -> float:
        """Return the time from which the age of events is measured at the Unix time `now`."""
        return now - self.retention_delay if now < self.retention_delay_end else now


@cache
def read_boot_id() -> str | None:
    """Return the kernel's identifier of this boot, or None if it is unavailable."""
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return None

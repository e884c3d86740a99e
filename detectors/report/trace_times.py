"""Formats trace times by the trace's own clock."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

_SECONDS_PER_DAY = 86_400


@dataclass(frozen=True)
class TraceClock:
    """The clock of a trace that lasts `duration` seconds. `start_time` is as in `Trace`."""

    start_time: float | None
    duration: float

    @property
    def label(self) -> str:
        """What the formatted times mean."""
        return "time from the start of the trace" if self.start_time is None else "trace time, UTC"

    def format_time(self, seconds: float, *, with_date: bool = False) -> str:
        """Return the trace time `seconds`. The date is included with `with_date`, or if it is not the first.

        >>> clock = TraceClock(86_390, 60)
        >>> clock.format_time(5), clock.format_time(15), TraceClock(None, 60).format_time(15)
        ('23:59:55', '1970-01-02 00:00:05', '0:00:15')
        """
        if self.start_time is None:
            return format_duration(seconds)
        unix_time = round(self.start_time + seconds)
        is_first_day = unix_time // _SECONDS_PER_DAY == self.start_time // _SECONDS_PER_DAY
        show_date = with_date or not is_first_day or self.duration > _SECONDS_PER_DAY
        return datetime.fromtimestamp(unix_time, UTC).strftime("%F %T" if show_date else "%T")


def format_duration(seconds: float) -> str:
    """Return `seconds` as `H:MM:SS`, preceded by the number of days."""
    return str(timedelta(seconds=round(seconds)))

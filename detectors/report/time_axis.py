"""A time axis that shortens long idle gaps, so that they do not squeeze the traffic into a few pixels."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from detectors.report.parameters import COMPRESSED_GAP_FRACTION, MAX_COMPRESSED_GAPS


@dataclass(frozen=True)
class TimeAxis:
    """A piecewise linear map from the trace times `times` to the axis positions `positions`.

    The odd-numbered intervals of `times` are the shortened gaps. `start_time` is the Unix time of trace
    time 0, or None if the trace has no clock.
    """

    times: list[float]
    positions: list[float]
    start_time: float | None

    @property
    def gaps(self) -> list[tuple[float, float]]:
        """The start and end time of each shortened gap."""
        return list(pairwise(self.times))[1::2]

    def to_position(self, time: float) -> float:
        """Return the position of the trace time `time`, clipped to the axis."""
        return float(np.interp(time, self.times, self.positions))


def build_time_axis(
    bin_starts: Iterable[float], bin_seconds: float, end_time: float, start_time: float | None
) -> TimeAxis:
    """Return the axis from 0 to `end_time` for traffic in the bins of `bin_seconds` at `bin_starts`.

    A gap is shortened if it is longer than all that is not shortened. `start_time` is passed to `TimeAxis`.

    >>> build_time_axis([*range(100), *range(9000, 9100)], 1, 9100, None).gaps
    [(101, 8999)]
    """
    edges = sorted({0, *bin_starts, end_time - bin_seconds})
    # One idle bin stays on each side of a gap, so that a line returns to zero there.
    gaps = [(start + 2 * bin_seconds, end - bin_seconds) for start, end in pairwise(edges)]
    gaps = sorted(gaps, key=lambda gap: gap[0] - gap[1])[:MAX_COMPRESSED_GAPS]
    gaps = [(start, end) for start, end in gaps if end > start]
    while gaps and gaps[-1][1] - gaps[-1][0] <= end_time - sum(end - start for start, end in gaps):
        gaps.pop()
    times = [0, *(time for gap in sorted(gaps) for time in gap), end_time]
    widths = np.diff(times).astype(float)
    widths[1::2] = COMPRESSED_GAP_FRACTION * widths[::2].sum()
    return TimeAxis(times, [0, *widths.cumsum().tolist()], start_time)

"""The engine's counters, and the series that the dashboard plots."""

from collections import Counter
from collections.abc import Collection

from detectors.engine import StepStats
from ryu_app.workers.requests import Totals


class ActivityTracker:
    """Turns the totals of steps, which are `poll_interval` apart from `start_time` on, into rates.

    Attributes:
        totals: The counters of the status.
        series_values: The last value of each plotted series.
        dropped_packets: The packets that each block has dropped, by block id.
    """

    def __init__(self, start_time: float, poll_interval: float) -> None:
        self.totals = Totals()
        self.series_values: dict[str, float] = dict.fromkeys(("packets", "flows", "dropped"), 0.0)
        self.dropped_packets: dict[int, int] = {}
        # Switch counters advance in steps, so a rate over one early poll would show a false spike.
        self._min_window_seconds = 0.9 * max(poll_interval, 1)
        self._window_start = start_time
        self._window_counts: Counter[str] = Counter()

    def add_drop_counts(self, drop_counts: dict[int, int], active_block_ids: Collection[int]) -> int:
        """Record a poll's cumulative `drop_counts`, and return their increase.

        The counts of blocks that are not in `active_block_ids` are forgotten.
        """
        previous, increase = self.dropped_packets, 0
        if self.totals.polls:  # the first counts include what was dropped before this process started
            increase = sum(
                max(count - previous.get(block_id, 0), 0) for block_id, count in drop_counts.items()
            )
            self.totals.packets_dropped += increase
            self._window_counts["dropped"] += increase
        retained = {block_id: count for block_id, count in previous.items() if block_id in active_block_ids}
        self.dropped_packets = retained | drop_counts
        return increase

    def add_step(self, stats: StepStats) -> dict[str, float]:
        """Record the step `stats`, and return the series that have a new value."""
        series = {f"score:{detector}": score for detector, score in stats.scores.items()}
        self._window_counts.update(packets=stats.packets, flows=stats.flows, dropped=0)
        if (elapsed := stats.at - self._window_start) >= self._min_window_seconds:
            series |= {name: count / elapsed for name, count in self._window_counts.items()}
            self._window_start, self._window_counts = stats.at, Counter()
        self.series_values |= series
        return series

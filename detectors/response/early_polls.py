"""Decides when a poll ahead of the schedule would speed up a decision."""

from detectors.response.parameters import (
    EARLY_POLL_AVERAGE_STEPS,
    EARLY_POLL_BURST_FACTOR,
    EARLY_POLL_MIN_EVIDENCE,
    EARLY_POLL_MIN_NEW_FLOWS,
    EARLY_POLL_WINDOW_SECONDS,
)


class EarlyPollTrigger:
    """Requests early polls while evidence rises toward a block, and after a burst of new connections."""

    def __init__(self) -> None:
        self._deadline = 0.0
        self._mean_unscored_count = 0.0  # moving average of the connections too young to score

    def record_poll(self, now: float, unscored_count: int, evidence: float, has_block: bool) -> bool:
        """Return whether the poll at `now` should be followed by an early one.

        It left `unscored_count` connections unscored, raised a level to `evidence`, and `has_block` if it
        led to one.
        """
        if evidence > EARLY_POLL_MIN_EVIDENCE:
            self._deadline = now if has_block else now + EARLY_POLL_WINDOW_SECONDS
        mean_count = self._mean_unscored_count
        self._mean_unscored_count += (unscored_count - mean_count) / EARLY_POLL_AVERAGE_STEPS
        is_burst = unscored_count >= EARLY_POLL_MIN_NEW_FLOWS + EARLY_POLL_BURST_FACTOR * mean_count
        return now < self._deadline or is_burst

"""Rate limiting for recurring log messages, such as those about a refused switch that keeps reconnecting."""

from ryu_app.openflow.parameters import LOG_WINDOW_SECONDS


class LogRateLimiter:
    """Allows at most `max_messages` distinct messages, once each, per `LOG_WINDOW_SECONDS`."""

    def __init__(self, max_messages: int) -> None:
        self._max_messages = max_messages
        self._log_times: dict[str, float] = {}

    def should_log(self, now: float, message: str) -> bool:
        """Return whether `message` may be logged at `now`, and record it if so."""
        self._log_times = {
            text: log_time
            for text, log_time in self._log_times.items()
            if now - log_time < LOG_WINDOW_SECONDS
        }
        if is_allowed := message not in self._log_times and len(self._log_times) < self._max_messages:
            self._log_times[message] = now
        return is_allowed

"""The queues between the engine and the notification targets. Queueing never blocks."""

import logging
import queue
import threading
import time
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from functools import partial

from detectors.events import Alert, Block, Event, Release, get_event_type
from detectors.formatting import format_event
from ryu_app.options import Options
from ryu_app.workers.notifications import senders
from ryu_app.workers.notifications.senders import Notification, RejectionError
from ryu_app.workers.parameters import (
    MAX_QUEUED_NOTIFICATIONS,
    NOTIFICATION_FLUSH_SECONDS,
    NOTIFICATION_RETRY_SECONDS,
)

log = logging.getLogger(__name__)


def build_notification(event: Alert | Block | Release) -> Notification:
    """Return the JSON object that describes `event`, whose times are Unix times."""
    subject = event.block if isinstance(event, Release) else event
    notification: Notification = {
        "type": get_event_type(event),
        "timestamp": datetime.fromtimestamp(event.at, UTC).isoformat(timespec="milliseconds"),
        "text": "".join(character if character.isprintable() else " " for character in format_event(event)),
        **{name: getattr(subject, name) for name in ("id", "incident", "ip", "mac", "detector")},
        "reason": event.reason,
    }
    if isinstance(subject, Alert):
        names = ("switch", "port", "target", "service", "kind")
        return notification | {name: getattr(subject, name) for name in names}
    rule, end_time = subject.rule, event.at if isinstance(event, Release) else subject.until
    return notification | {
        **{name: getattr(rule, name) for name in ("switch", "port", "service", "action", "scope")},
        "target": rule.dst,
        "enforced": subject.enforced,
        "duration": round(end_time - subject.at),
    }


class _Target:
    """Delivers queued notifications in order with `send`, in a thread of its own. `name` is its option."""

    def __init__(self, name: str, send: Callable[[Notification], None]) -> None:
        self.error_message: str | None = None  # until the next successful delivery
        self.sent_count = self.failed_count = self.overflow_count = 0
        self._name, self._send = name, send
        self.queue: queue.Queue[Notification] = queue.Queue(MAX_QUEUED_NOTIFICATIONS)
        self.thread = threading.Thread(target=self._deliver_queue, name=name, daemon=True)
        self.thread.start()

    def add_notification(self, notification: Notification) -> None:
        try:
            self.queue.put_nowait(notification)
        except queue.Full:
            self.overflow_count += 1
            self._report_error(f"its queue of {MAX_QUEUED_NOTIFICATIONS} events is full; new ones are lost")

    def _deliver_queue(self) -> None:
        while True:
            try:
                notification = self.queue.get()
            except queue.ShutDown:
                return
            if self._deliver_with_retries(notification):
                self.sent_count += 1
                self.error_message = None
            else:
                self.failed_count += 1

    def _deliver_with_retries(self, notification: Notification) -> bool:
        for delay_seconds in (0, *NOTIFICATION_RETRY_SECONDS):
            time.sleep(delay_seconds)
            try:
                self._send(notification)
            except Exception as error:  # no failure may end the thread
                self._report_error(str(error))
                if isinstance(error, RejectionError):
                    break
            else:
                return True
        return False

    def _report_error(self, cause: str) -> None:
        if (message := f"{self._name} failed: {cause}") != self.error_message:
            log.warning("%s", message)
        self.error_message = message


class Notifier:
    """Sends events to the targets that `options` configures. A slow target delays no other."""

    def __init__(self, options: Options) -> None:
        logging.getLogger("httpx").setLevel(logging.WARNING)  # it logs each URL, which may contain a secret
        self._event_types = options.notify_events
        self._targets = [
            _Target(name, partial(send, destination))
            for name, send in (
                ("notify_webhook", senders.post_webhook),
                ("notify_syslog", senders.send_syslog),
                ("notify_command", senders.run_command),
            )
            if (destination := getattr(options, name))
        ]

    @property
    def sent_count(self) -> int:
        """The number of successful deliveries."""
        return sum(target.sent_count for target in self._targets)

    @property
    def failed_count(self) -> int:
        """The number of deliveries that were abandoned, or did not fit in their queue."""
        return sum(target.failed_count + target.overflow_count for target in self._targets)

    def list_faults(self) -> list[str]:
        """Return the error of each target whose last attempt failed."""
        return [message for target in self._targets if (message := target.error_message)]

    def send_events(self, events: Iterable[Event]) -> None:
        """Queue those of `events` that the option `notify_events` selects. Their times are Unix times."""
        for event in events if self._targets else ():
            if isinstance(event, Alert | Block | Release) and get_event_type(event) in self._event_types:
                notification = build_notification(event)
                for target in self._targets:
                    target.add_notification(notification)

    def close(self) -> None:
        """Deliver the queued events for at most `NOTIFICATION_FLUSH_SECONDS`."""
        deadline = time.monotonic() + NOTIFICATION_FLUSH_SECONDS
        for target in self._targets:
            target.queue.shutdown()
        for target in self._targets:
            target.thread.join(max(deadline - time.monotonic(), 0))

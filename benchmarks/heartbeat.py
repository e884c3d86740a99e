"""An app that logs every pause of the controller's event loop."""

import logging
import time

from ryu_app import framework
from ryu_app.framework import hub

SLEEP_SECONDS = 0.001


class Heartbeat(framework.App):
    """Sleeps in a loop, and logs by how much each wake-up is late."""

    def start(self) -> None:
        super().start()
        self.threads.append(hub.spawn(self.log_pauses))

    def log_pauses(self) -> None:
        while self.is_active:
            start_time = time.perf_counter()
            hub.sleep(SLEEP_SECONDS)
            if (pause := time.perf_counter() - start_time - SLEEP_SECONDS) > SLEEP_SECONDS:
                logging.getLogger(__name__).info("paused %.6f", pause)

"""The real app with a stub engine: the test receives every poll and sends every block."""

import os
from multiprocessing.connection import Connection

from ryu_app import ids
from ryu_app.clock import Clock
from ryu_app.framework import hub
from ryu_app.openflow import audit, in_band


class StubProcessManager:
    """Replaces `ProcessManager` with the pipe to the test, whose descriptor is in STUB_ENGINE_FD."""

    def __init__(self, options, config_files):
        self.clock = Clock(options.speed, options.state_dir)
        self.options = options
        self._connection = Connection(int(os.environ["STUB_ENGINE_FD"]))
        self.send_message, self.stop = self._connection.send, self._connection.close

    def start(self):
        """Do nothing: there are no child processes."""

    def request_reload(self):
        """Tell the test that a reload was requested. A signal handler must not block."""
        hub.spawn(self.send_message, "reload")

    def receive_messages(self, timeout):
        """Return the test's next message, if there is one. `timeout` is ignored."""
        hub.sleep(0.005)
        return [self._connection.recv()] if self._connection.poll() else []


class StubEngineApp(ids.IntrusionDetection):
    """A subclass, because the manager loads only an app class that is defined in the named module."""


ids.ProcessManager = StubProcessManager
# Frequent checks shorten the tests of repairs, and expose a spurious repair in every other test.
audit.AUDIT_INTERVAL_SECONDS = in_band.IN_BAND_CHECK_INTERVAL_SECONDS = 0.5

"""Runs the real controller as a subprocess inside a sealed network."""

import re
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from math import inf
from pathlib import Path
from typing import Any

from detectors.events import Event
from ryu_app.clock import ClockDriver
from ryu_app.options import EXTERNAL_OUTPUT_OPTIONS, format_config, load_options
from ryu_app.store.reader import EventReader
from topologies.network.namespaces import OPENFLOW_PORT, Network
from topologies.network.parameters import CONTROLLER_START_TIMEOUT_SECONDS, CONTROLLER_STOP_TIMEOUT_SECONDS
from topologies.processes import LabError, spawn_process, wait_until

# Ryu and the IDS log these lines before a traceback, and continue.
_EXCEPTION_LOG_LINE = re.compile(
    r"^.*(?:Exception occurred during handler processing|uncaught exception|internal error in ryu-ids).*\n"
    r"(?:Traceback .*\n)?(?: .*\n)+.+\n",
    re.MULTILINE,
)


class ControllerProcess:
    """A controller process, started with an empty state directory.

    Args:
        network: The network whose switches connect to the controller.
        apps: The Ryu apps to load, as modules or files.
        options: Options of the section `[ids]`. They override `config_file`.
        config_file: The user's configuration file.
        external_clock: Advance the controller's clock through `clock_driver` instead of in real time.
        listener: A listening socket from outside the lab, on which the API is also served.

    Attributes:
        options: The effective options.
        clock_offset: The engine's time minus `time.monotonic()`, while its clock runs in real time.
    """

    def __init__(
        self,
        network: Network,
        apps: Sequence[str],
        options: dict[str, Any],
        config_file: Path | None = None,
        external_clock: bool = False,
        listener: socket.socket | None = None,
    ) -> None:
        self._network, self._last_row_id = network, 0
        self._last_timeline_row, self._last_poll_time = 0, -inf
        self._log_offset, self._is_exit_expected = 0, False
        self.clock_offset = time.time() - time.monotonic()
        self.log_path = network.directory / "controller.log"
        self._pid_file = network.directory / "controller.pid"
        self.log_path.unlink(missing_ok=True)
        shutil.rmtree(network.state_directory, ignore_errors=True)
        network.state_directory.mkdir(0o700)
        self.event_reader = EventReader(network.state_directory)
        if external_clock:
            self.clock_driver = ClockDriver(network.state_directory)
        self._events: list[Event] = []

        override_file = network.directory / "ids.conf"
        override_file.write_text(
            format_config(
                dict.fromkeys(EXTERNAL_OUTPUT_OPTIONS)
                | options
                | {"state_dir": network.state_directory, "api_port": 0}
            )
        )
        config_files = [file for file in (config_file, override_file) if file]
        self.options = load_options(config_files)
        command = [sys.executable, "-m", "ryu_app", *apps, "--ofp-listen-host=127.0.0.1"]
        command += [f"--ofp-tcp-listen-port={OPENFLOW_PORT}"]
        command += [f"--config-file={file}" for file in config_files]
        pid_wrapper = ["sh", "-c", 'echo $$ > "$0"; exec "$@"', str(self._pid_file)]
        descriptors = [listener.fileno()] if listener else []
        environment = network.environment | ({"RYU_IDS_API_FD": str(descriptors[0])} if descriptors else {})
        self._process = spawn_process(
            network.wrap_command(pid_wrapper + command), self.log_path, env=environment, pass_fds=descriptors
        )

    def wait_for_log_line(self, pattern: str) -> None:
        """Wait until the log matches the regular expression `pattern`."""

        def search_log() -> object:
            self.check_running()
            return re.search(pattern, self.log_path.read_text(errors="replace"))

        wait_until(search_log, f"the controller to log {pattern!r}", CONTROLLER_START_TIMEOUT_SECONDS)

    def wait_for_switches(self) -> None:
        """Wait until the controller has configured every switch."""
        for datapath_id in self._network.switches.values():
            self.wait_for_log_line(f"switch {datapath_id} is ready")

    def wait_until_ready(self) -> None:
        """Wait until the switches and the engine are ready. Raise LabError for a module without an app."""
        self.wait_for_switches()
        self.wait_for_log_line("ryu-ids is ready")
        log = self.log_path.read_text(errors="replace")
        for app in re.findall(r"loading app (.+)", log):
            if f"instantiating app {app} of " not in log:
                raise LabError(f"{app} defines no app: expected a subclass of RyuApp or OSKenApp")

    def check_running(self) -> None:
        """Raise LabError, with the tail of the log, if the process has exited."""
        if self._process.poll() is not None:
            self._is_exit_expected = True
            log_tail = "\n".join(self.log_path.read_text(errors="replace").splitlines()[-15:])
            raise LabError(f"the controller has exited. The last lines of its log:\n{log_tail}")

    def take_errors(self) -> list[str]:
        """Return the first exception that an app has logged since the last call, and an unreported exit."""
        with self.log_path.open("rb") as log:
            log.seek(self._log_offset)
            data = log.read()
        data = data[: data.rfind(b"\n") + 1]  # a log record is one write
        self._log_offset += len(data)
        match = _EXCEPTION_LOG_LINE.search(data.decode(errors="replace"))
        errors = [f"a Ryu app has raised an exception:\n{match[0].rstrip()}"] if match else []
        if not self._is_exit_expected:
            try:
                self.check_running()
            except LabError as error:
                errors.append(str(error))
        return errors

    def has_scored(self, monotonic_time: float) -> bool:
        """Return whether the engine has stored the events of a poll at or after `monotonic_time`."""
        self.check_running()
        if rows := self.event_reader.read_timeline(self._last_timeline_row):
            self._last_timeline_row, self._last_poll_time, _ = rows[-1]
        return self._last_poll_time >= monotonic_time + self.clock_offset

    def read_events(self) -> list[Event]:
        """Return all events so far, with lab addresses."""
        for row_id, event in self.event_reader.read_events(self._last_row_id):
            self._last_row_id = row_id
            self._events.append(event)
        return self._events

    def stop(self) -> None:
        """Send SIGTERM and wait for the controller to write its last records."""
        self._is_exit_expected = True
        if self._process.poll() is None and self._pid_file.exists():
            command = self._network.wrap_command(["kill", self._pid_file.read_text().strip()])
            subprocess.run(command, env=self._network.environment, capture_output=True)
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(CONTROLLER_STOP_TIMEOUT_SECONDS)

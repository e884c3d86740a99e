"""The controller's interface to its two child processes: the engine and the API server."""

import logging
import os
import socket
import time
from collections.abc import Sequence
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any

from detectors.errors import InputError
from ryu_app.clock import Clock
from ryu_app.messages import EngineReady, Poll
from ryu_app.options import Options
from ryu_app.store.directory import StateDirectory
from ryu_app.workers.config_watcher import ConfigWatcher
from ryu_app.workers.controller_state import ControllerState
from ryu_app.workers.parameters import CONFIG_CHECK_INTERVAL_SECONDS
from ryu_app.workers.requests import EngineReply, EngineReport, EngineRequest, OptionsUpdate, Status
from ryu_app.workers.supervisor import Health, SupervisedProcess, poll_processes

log = logging.getLogger(__name__)

API_SOCKET_VARIABLE = "RYU_IDS_API_FD"  # the descriptor of an additional listening socket for the API


class ProcessManager:
    """Runs the engine and API processes with `options`, and reloads `config_paths` when they change.

    One thread must call `receive_messages` in a loop. That call also restarts the processes and routes
    requests and replies between them.
    """

    def __init__(self, options: Options, config_paths: Sequence[str | Path] = ()) -> None:
        self.clock = Clock(options.speed, options.state_dir)
        self._config_watcher = ConfigWatcher(options, config_paths)
        self._directory = StateDirectory.from_path(options.state_dir)
        self._lock_descriptor: int | None = None
        self._lock_error: str | None = None
        self._is_stopping = False
        self._listeners: list[socket.socket] = []
        self._state = ControllerState()
        self._unresponsive_names: set[str] = set()
        self._ready_engine_pid: int | None = None  # of the last engine process that became ready
        self._next_check_time = 0.0
        self._engine_process = SupervisedProcess(
            "engine", "ryu_app.workers.engine:run_engine", self._build_engine_arguments
        )
        self._api_process = SupervisedProcess(
            "api", "ryu_app.api.server:run_api_server", self._build_api_arguments
        )

    @property
    def options(self) -> Options:
        """The active options, including those that were reloaded."""
        return self._config_watcher.options

    def request_reload(self) -> None:
        """Reload the configuration files at the next check. A signal handler may call this."""
        self._config_watcher.is_reload_requested = True

    def start(self) -> None:
        """Lock the state directory and start both processes.

        Raises InputError if the model is missing, or another controller uses the state directory.
        """
        options = self._config_watcher.options
        if options.model and not options.model.is_file():
            raise InputError(f"[ids] model = {options.model}: there is no such file")
        self._lock_state_directory()
        self._engine_process.start()
        self._listeners = _open_inherited_listeners() + _open_listeners(options.api_port)
        if self._listeners:
            self._api_process.inherited_descriptors = [listener.fileno() for listener in self._listeners]
            self._api_process.start()

    def send_message(self, message: object) -> None:
        """Queue `message` for the engine, without blocking. Under overload, the oldest polls are dropped."""
        self._state.record_controller_message(message)
        self._engine_process.send_message(message, droppable=isinstance(message, Poll))

    def receive_messages(self, timeout: float) -> list[Any]:
        """Return the engine's messages for the controller, or an empty list after `timeout` seconds."""
        deadline = time.monotonic() + timeout
        while True:
            self._run_periodic_checks()
            controller_messages = []
            poll_timeout = min(deadline, self._next_check_time) - time.monotonic()
            for message in poll_processes([self._engine_process, self._api_process], poll_timeout):
                if isinstance(message, EngineRequest):
                    self._route_request(message)
                elif isinstance(message, EngineReply):
                    self._send_reply(message)
                elif isinstance(message, EngineReport):
                    self._state.report = message
                else:
                    self._track_engine_state(message)
                    controller_messages.append(message)
            if controller_messages or time.monotonic() >= deadline:
                return controller_messages

    def stop(self) -> None:
        """Stop both processes, close the API's sockets and unlock the state directory."""
        self._is_stopping = True
        self._api_process.stop(timeout=0)
        self._engine_process.stop()
        while self._listeners:
            self._listeners.pop().close()
        if self._lock_descriptor is not None:
            os.close(self._lock_descriptor)
            self._lock_descriptor = None

    def _lock_state_directory(self) -> None:
        try:
            self._lock_descriptor = self._directory.acquire_lock()
            self._directory.address_file.unlink(missing_ok=True)
        except OSError as error:
            log.error("cannot use state_dir: %s; blocking continues, but may not survive a restart", error)

    def _retry_lock(self) -> None:
        """Lock a state directory that was inaccessible at the start. Commands require the lock."""
        with suppress(OSError):
            if self._directory.is_locked():
                self._lock_error = f"another controller is using state_dir {self._directory.path}; stop one"
            else:
                self._lock_descriptor, self._lock_error = self._directory.acquire_lock(), None

    def _build_engine_arguments(self) -> tuple[Any, ...]:
        return self.options, self._directory, self.clock, self._state.build_initial_state()

    def _build_api_arguments(self) -> tuple[Any, ...]:
        return self._directory, self.clock, self._api_process.inherited_descriptors

    def _run_periodic_checks(self) -> None:
        if time.monotonic() < self._next_check_time:
            return
        self._next_check_time = time.monotonic() + CONFIG_CHECK_INTERVAL_SECONDS
        if self._config_watcher.reload_if_modified():
            self.send_message(OptionsUpdate(self.options.mode, self.options.allow))
        if self._lock_descriptor is None and not self._is_stopping:
            self._retry_lock()
        names = {health.name for health in self._list_child_health() if health.pid and not health.responsive}
        for name in names - self._unresponsive_names:
            log.warning("the %s process is not responding", name)
        self._unresponsive_names = names

    def _list_child_health(self) -> tuple[Health, ...]:
        workers = self._state.report.children if self._has_engine_started() else ()
        return self._engine_process.health, self._api_process.health, *workers

    def _track_engine_state(self, message: object) -> None:
        if isinstance(message, EngineReady):
            self._ready_engine_pid = self._engine_process.health.pid or -1
            self._engine_process.last_error = ""
        self._state.record_engine_message(message)

    def _has_engine_started(self) -> bool:
        pid = self._engine_process.health.pid
        return pid is not None and pid == self._ready_engine_pid

    def _route_request(self, request: EngineRequest) -> None:
        """Forward `request` to the engine, unless it asks for the status or the engine cannot answer."""
        if request.command == "get_status":
            self._send_reply(EngineReply(request.id, self._build_status()))
            return
        monitor = self._engine_process.heartbeat_monitor
        if not self._has_engine_started():
            problem = "is starting"
        elif monitor.is_stalled and monitor.is_overdue(time.monotonic()):
            problem = "is not responding, and will be restarted"
        else:
            self.send_message(request)
            return
        message = f"the engine {problem}; try again in a few seconds"
        self._send_reply(EngineReply(request.id, message, HTTPStatus.SERVICE_UNAVAILABLE))

    def _send_reply(self, reply: EngineReply) -> None:
        self._api_process.send_message(reply, droppable=False)

    def _build_status(self) -> Status:
        options, state, report = self.options, self._state, self._state.report
        engine_health, has_started = self._engine_process.health, self._has_engine_started()
        if not has_started:
            engine_fault = self._engine_process.last_error
        else:
            engine_fault = "" if engine_health.responsive else "the engine process is not responding"
        faults = (
            self._config_watcher.error_message,
            self._lock_error,
            engine_fault,
            *report.faults,
            *state.iter_switch_faults(),
        )
        return Status(
            ready=has_started and engine_health.responsive,
            mode=options.mode,
            detectors=options.detectors,
            allow=options.allow,
            uptime=time.monotonic() - self.clock.start_monotonic,
            state_dir=str(self._directory.path),
            switches=len(state.topology.switches),
            blocks=len(state.blocks),
            children=self._list_child_health(),
            faults=tuple(filter(None, faults)),
            hosts=report.hosts,
            totals=report.totals,
            activity=report.activity,
            model=options.model_name,
            warmup=report.warmup,
            missing_switches=state.list_missing_switches(),
            standby_switches=len(state.topology.standby),
            unenforced_blocks=state.count_unenforced_blocks(),
        )


def _open_listeners(port: int) -> list[socket.socket]:
    """Listen on loopback at `port`, or at a free port if that fails.

    The controller process owns the socket, so that connections queue while the API process restarts.
    """
    try:
        return [socket.create_server(("127.0.0.1", port))]
    except OSError as error:
        fallback = "using a free port, which commands discover" if port else "the API is disabled"
        log.warning(
            "the API cannot listen on port %d (%s); %s", port, os.strerror(error.errno or 0), fallback
        )
        return _open_listeners(0) if port else []


def _open_inherited_listeners() -> list[socket.socket]:
    if not (descriptor := os.environ.get(API_SOCKET_VARIABLE)):
        return []
    with suppress(ValueError, OSError):
        listener = socket.socket(fileno=os.dup(int(descriptor)))
        if listener.getsockname()[0] == "127.0.0.1":
            return [listener]
    raise InputError(f"{API_SOCKET_VARIABLE}={descriptor} is not the descriptor of a socket on 127.0.0.1")

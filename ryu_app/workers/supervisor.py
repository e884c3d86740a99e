"""Child processes that are restarted when they exit, and that never block their parent.

All reading, writing and restarting happens in `poll_processes`, on non-blocking sockets and without helper
threads, so the same code runs under eventlet and under native threads.
"""

import logging
import os
import pickle
import selectors
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ryu_app.workers.heartbeat import HeartbeatMonitor
from ryu_app.workers.ipc import HEARTBEAT, LENGTH_PREFIX, encode_message
from ryu_app.workers.parameters import (
    BACKOFF_RESET_UPTIME_SECONDS,
    HANG_TIMEOUT_SECONDS,
    HEARTBEAT_INTERVAL_SECONDS,
    INITIAL_BACKOFF_SECONDS,
    MAX_BACKOFF_SECONDS,
    MAX_DROPPABLE_MESSAGES,
    MAX_RELIABLE_MESSAGES,
    STOP_TIMEOUT_SECONDS,
)

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Health:
    """A child process's `pid`, its number of `restarts`, and its number of dropped messages (`shed`)."""

    name: str
    pid: int | None  # None during the restart delay
    restarts: int
    shed: int
    responsive: bool = True  # false while it is stalled, or its heartbeat is overdue


class SupervisedProcess:
    """Runs `entry_point(channel, *build_arguments())` in a new interpreter, and restarts it with backoff.

    Args:
        name: The name of the process in the log and the status.
        entry_point: The function to run, as "module:function".
        build_arguments: Called at each start, so that a restarted process receives the current state.
        max_droppable_messages: The queue bound for droppable messages; above it the oldest is dropped.
        heartbeat_monitor: Decides when the process is frozen. By default, it has the engine's limits.
    """

    def __init__(
        self,
        name: str,
        entry_point: str,
        build_arguments: Callable[[], tuple[Any, ...]] = tuple,
        max_droppable_messages: int = MAX_DROPPABLE_MESSAGES,
        heartbeat_monitor: HeartbeatMonitor | None = None,
    ) -> None:
        self.name = name
        self.last_error = ""  # the last line that the process logged at level ERROR
        self.heartbeat_monitor = heartbeat_monitor or HeartbeatMonitor()
        self.inherited_descriptors: Sequence[int] = ()
        self._entry_point, self._build_arguments = entry_point, build_arguments
        self._queue_limits = {True: max_droppable_messages, False: MAX_RELIABLE_MESSAGES}  # by `droppable`
        self._queue: deque[tuple[bool, object]] = deque()
        self._queue_lock, self._io_lock = threading.Lock(), threading.Lock()
        self._wakeup_reader, self._wakeup_writer = _create_socket_pair()
        self._process: subprocess.Popen[bytes] | None = None
        self._sock: socket.socket | None = None
        self._send_buffer, self._receive_buffer = memoryview(b""), bytearray()
        self._start_time = self._last_dequeue_time = 0.0
        self._restart_time: float | None = None
        self._stop_deadline: float | None = None
        self._backoff_seconds = INITIAL_BACKOFF_SECONDS
        self._restart_count = self._dropped_count = 0

    @property
    def health(self) -> Health:
        """The current process id and counters."""
        pid = process.pid if (process := self._process) else None
        monitor = self.heartbeat_monitor
        is_responsive = pid is not None and not (monitor.is_stalled or monitor.is_overdue(time.monotonic()))
        return Health(self.name, pid, self._restart_count, self._dropped_count, is_responsive)

    def start(self) -> None:
        """Spawn the process, or schedule a restart if that fails."""
        parent_sock, child_sock = _create_socket_pair()
        self._start_time = self._last_dequeue_time = time.monotonic()
        self.heartbeat_monitor.reset_state(self._start_time)
        with child_sock:
            descriptor = child_sock.fileno()
            try:
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-m", "ryu_app.workers.ipc", self._entry_point, str(descriptor)],
                    stdin=subprocess.DEVNULL,
                    env={"OPENBLAS_NUM_THREADS": "1", **os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
                    pass_fds=[descriptor, *self.inherited_descriptors],
                    process_group=0,  # only the parent receives Ctrl-C, and stops its children in order
                )
            except OSError as error:
                parent_sock.close()
                self._schedule_restart(f"could not start ({error})")
                return
        self._sock, self._restart_time = parent_sock, None
        self._send_buffer = memoryview(encode_message(self._build_arguments()))
        self._receive_buffer = bytearray()
        self._write_socket(parent_sock)

    def send_message(self, message: object, *, droppable: bool = True) -> None:
        """Queue `message` in order, from any thread. `droppable` selects which queue bound applies to it."""
        with self._queue_lock:
            self._queue.append((droppable, message))
            if len(self._queue) > (limit := self._queue_limits[droppable]):
                indices = [index for index, entry in enumerate(self._queue) if entry[0] == droppable]
                if len(indices) > limit:
                    del self._queue[indices[0]]
                    self._dropped_count += 1
        self._wake_selector()

    def receive_messages(self, timeout: float = 0) -> list[Any]:
        """Return the messages from the process, or an empty list after `timeout` seconds."""
        return poll_processes([self], timeout)

    def start_receiver_thread(self, on_message: Callable[[Any], object]) -> None:
        """Pass each message to `on_message` in a background thread. Do not use this under eventlet."""

        def dispatch_messages() -> None:
            while not self._stop_deadline:
                for message in self.receive_messages(HEARTBEAT_INTERVAL_SECONDS):
                    on_message(message)

        threading.Thread(target=dispatch_messages, name=self.name, daemon=True).start()

    def stop(self, timeout: float = STOP_TIMEOUT_SECONDS) -> None:
        """Let the process handle the queued messages and exit. Kill it after `timeout` seconds."""
        self._stop_deadline = time.monotonic() + timeout
        self._wake_selector()
        while self._sock:
            self.receive_messages(0.02)

    def _wake_selector(self) -> None:
        # Use os.writev: eventlet's socket.send blocks on a full buffer, and a full buffer means that a
        # wakeup is already pending.
        with suppress(BlockingIOError):
            os.writev(self._wakeup_writer.fileno(), [b"!"])

    def _process_io(self) -> list[Any]:
        """Do the pending non-blocking I/O and return the received messages, unless another thread is."""
        if not self._io_lock.acquire(blocking=False):  # blocking on a native lock would deadlock eventlet
            return []
        try:
            with suppress(BlockingIOError):
                self._wakeup_reader.recv(4096)
            if self._sock:
                self._write_socket(self._sock)
                if not self._read_socket(self._sock):
                    self._schedule_restart(self._kill_and_reap())
            messages = self._decode_messages()
            self._check_deadlines(time.monotonic())  # after reading, in case this process was the slow one
            return messages
        finally:
            self._io_lock.release()

    def _check_deadlines(self, now: float) -> None:
        if self._stop_deadline:
            if now >= self._stop_deadline:
                self._kill_and_reap()
        elif self._restart_time:
            if now >= self._restart_time:
                self._restart_count += 1
                self.start()
        elif self._process and (reason := self._find_kill_reason(now, self._process.pid)):
            self._kill_and_reap()
            self._schedule_restart(reason)

    def _find_kill_reason(self, now: float, pid: int) -> str | None:
        if self._send_buffer and now - self._last_dequeue_time > HANG_TIMEOUT_SECONDS:
            return f"hung (no input read for {HANG_TIMEOUT_SECONDS:g} s)"
        return self.heartbeat_monitor.find_kill_reason(now, pid)

    def _write_socket(self, sock: socket.socket) -> None:
        with suppress(BlockingIOError, ConnectionError):
            while self._send_buffer or self._queue:
                if not self._send_buffer:
                    with self._queue_lock:
                        _, message = self._queue.popleft()
                    self._send_buffer = memoryview(encode_message(message))
                    self._last_dequeue_time = time.monotonic()
                self._send_buffer = self._send_buffer[sock.send(self._send_buffer) :]
            if self._stop_deadline:
                sock.shutdown(socket.SHUT_WR)

    def _read_socket(self, sock: socket.socket) -> bool:
        """Buffer the available bytes of `sock`, and return whether it is still connected."""
        try:
            data = sock.recv(1 << 20)
        except BlockingIOError:
            return True
        except ConnectionError:
            return False
        self._receive_buffer += data
        return bool(data)

    def _decode_messages(self) -> list[Any]:
        messages = []
        while len(self._receive_buffer) >= LENGTH_PREFIX.size:
            end_offset = LENGTH_PREFIX.size + LENGTH_PREFIX.unpack_from(self._receive_buffer)[0]
            if len(self._receive_buffer) < end_offset:
                break
            message = pickle.loads(self._receive_buffer[LENGTH_PREFIX.size : end_offset])
            if isinstance(message, str) and message == HEARTBEAT:
                self.heartbeat_monitor.record_heartbeat(time.monotonic())
            else:
                messages.append(message)
            del self._receive_buffer[:end_offset]
        return messages

    def _handle_log_record(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.ERROR:
            self.last_error = record.getMessage().rpartition("\n")[2]
        if (logger := logging.getLogger(record.name)).isEnabledFor(record.levelno):
            logger.handle(record)

    def _kill_and_reap(self) -> str:
        """Kill the process if it is running, wait for it, and describe its exit status."""
        if not (self._process and self._sock):
            return "is not running"
        self._sock.close()
        self._process.kill()
        status = self._process.wait()
        self._process = self._sock = None
        return f"exited ({signal.strsignal(-status)})" if status < 0 else f"exited with status {status}"

    def _schedule_restart(self, cause: str) -> None:
        if self._stop_deadline:
            return
        if time.monotonic() - self._start_time > BACKOFF_RESET_UPTIME_SECONDS:
            self._backoff_seconds = INITIAL_BACKOFF_SECONDS
        log.error("the %s process %s; restarting it in %.2g s", self.name, cause, self._backoff_seconds)
        self._restart_time = time.monotonic() + self._backoff_seconds
        self._backoff_seconds = min(2 * self._backoff_seconds, MAX_BACKOFF_SECONDS)


def poll_processes(processes: Sequence[SupervisedProcess], timeout: float) -> list[Any]:
    """Run the I/O and restarts of `processes` until messages arrive or `timeout` seconds pass.

    Return the messages. Log records are passed to `logging` instead.
    """
    deadline = time.monotonic() + timeout
    while True:
        messages = []
        for process in processes:
            for message in process._process_io():
                if isinstance(message, logging.LogRecord):
                    process._handle_log_record(message)
                else:
                    messages.append(message)
        if messages or time.monotonic() >= deadline:
            return messages
        _wait_for_io(processes, deadline)


def _wait_for_io(processes: Sequence[SupervisedProcess], deadline: float) -> None:
    # Registration fails if `stop` closed the socket in another thread; the next iteration detects that.
    with selectors.DefaultSelector() as selector, suppress(ValueError, OSError):
        for process in processes:
            if process._stop_deadline:  # eventlet allows one waiter per socket, and `stop` is a second one
                deadline = min(deadline, time.monotonic() + 0.01)
                continue
            selector.register(process._wakeup_reader, selectors.EVENT_READ)
            if sock := process._sock:
                write_mask = selectors.EVENT_WRITE if process._send_buffer else 0
                selector.register(sock, selectors.EVENT_READ | write_mask)
            deadline = min(deadline, process._restart_time or deadline)
        selector.select(max(deadline - time.monotonic(), 0))


def _create_socket_pair() -> tuple[socket.socket, socket.socket]:
    pair = socket.socketpair()
    for sock in pair:
        sock.setblocking(False)
    return pair

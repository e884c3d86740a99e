"""The child's end of the IPC socket to its parent, and the main module of every child process."""

import gc
import logging
import logging.handlers
import os
import pickle
import pkgutil
import select
import signal
import socket
import struct
import sys
import threading
from typing import Any

from detectors.errors import InputError

log = logging.getLogger("ryu_app.workers")

LENGTH_PREFIX = struct.Struct("Q")  # the size in bytes of the pickle that follows
HEARTBEAT = "ryu-ids heartbeat"  # a string, because this module is `__main__` in the child


def encode_message(message: object) -> bytes:
    """Return `message` as a length-prefixed pickle."""
    body = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return LENGTH_PREFIX.pack(len(body)) + body


class IpcChannel:
    """A message channel over the blocking socket `sock`. Any thread may send; only one may receive."""

    def __init__(self, sock: socket.socket) -> None:
        self._sock = sock
        self._send_lock = threading.Lock()

    def send_message(self, message: object) -> None:
        """Send `message`. This blocks while the socket buffer is full, so no message is dropped."""
        data = encode_message(message)
        with self._send_lock:
            self._sock.sendall(data)

    def send_heartbeat(self) -> None:
        """Report that the main loop is running. After the first call, the supervisor expects regular ones."""
        self.send_message(HEARTBEAT)

    def receive_message(self, timeout: float | None = None) -> Any:
        """Return the next message, or None after `timeout` seconds.

        Raises EOFError when the parent has shut the socket down to stop this process.
        """
        if not self._wait_for_event(select.POLLIN, timeout):
            return None
        (size,) = LENGTH_PREFIX.unpack(self._read_bytes(LENGTH_PREFIX.size))
        return pickle.loads(self._read_bytes(size))

    def exit_on_hangup(self) -> None:
        """Block until the parent's end of the socket is closed, and then terminate this process."""
        # PR_SET_PDEATHSIG is unsuitable: it fires when the parent's spawning thread exits.
        self._wait_for_event(select.POLLHUP, None)
        os._exit(1)

    def _wait_for_event(self, event_mask: int, timeout: float | None) -> bool:
        poller = select.poll()
        poller.register(self._sock, event_mask)
        return bool(poller.poll(None if timeout is None else max(timeout, 0) * 1000))

    def _read_bytes(self, size: int) -> bytearray:
        data = bytearray(size)
        remaining = memoryview(data)
        while remaining:
            if not (byte_count := self._sock.recv_into(remaining)):
                raise EOFError
            remaining = remaining[byte_count:]
        return data


class _ParentLogHandler(logging.handlers.QueueHandler):
    """Forwards log records to the parent, so that its log level, file and format apply to them."""

    def enqueue(self, record: logging.LogRecord) -> None:
        self.queue.send_message(record)  # type: ignore[attr-defined]


def main() -> None:
    """Run the entry point `sys.argv[1]` with a channel on the socket descriptor `sys.argv[2]`.

    The first message from the parent contains the entry point's other arguments.
    """
    entry_point, descriptor = sys.argv[1:]
    signal.signal(signal.SIGHUP, lambda *_: None)  # only the controller reloads; SIG_IGN would be inherited
    sock = socket.socket(fileno=int(descriptor))
    sock.setblocking(True)
    sock.set_inheritable(False)
    channel = IpcChannel(sock)
    threading.Thread(target=channel.exit_on_hangup, daemon=True).start()
    log_handler = _ParentLogHandler(channel)  # type: ignore[arg-type]
    logging.basicConfig(level=logging.INFO, format="%(message)s", handlers=[log_handler])
    try:
        gc.disable()  # imports create no garbage; once frozen, they slow no later collection or the exit
        run_entry_point, arguments = pkgutil.resolve_name(entry_point), channel.receive_message()
        gc.freeze()
        gc.enable()
        run_entry_point(channel, *arguments)
    except EOFError, ConnectionError:
        pass
    except InputError as error:
        log.error("%s", error)
        sys.exit(1)
    except Exception:
        log.exception("%s failed", entry_point)
        sys.exit(1)


if __name__ == "__main__":
    main()

"""One function for each kind of notification target. Each makes one attempt, bounded by a timeout."""

import json
import os
import shlex
import signal
import socket
import subprocess
from contextlib import suppress
from http import HTTPStatus
from logging.handlers import SYSLOG_UDP_PORT, SysLogHandler
from typing import Any
from urllib.parse import urlsplit

lazy import httpx

from ryu_app.workers.parameters import MAX_SYSLOG_BYTES, NOTIFICATION_TIMEOUT_SECONDS

Notification = dict[str, Any]

_LOOPBACK_HOSTS = ("127.0.0.1", "::1", "localhost")
_RETRYABLE_CLIENT_ERRORS = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
_SYSLOG_SEVERITIES = frozendict(
    alert=SysLogHandler.LOG_WARNING, block=SysLogHandler.LOG_WARNING, release=SysLogHandler.LOG_NOTICE
)


class RejectionError(Exception):
    """The target has refused the notification, and would refuse it again."""


def post_webhook(url: str, notification: Notification) -> None:
    """POST `notification` to `url` as JSON. No error quotes `url`, which may contain a secret."""
    use_proxy = urlsplit(url).hostname not in _LOOPBACK_HOSTS
    try:
        # Streaming leaves the response body unread, so its size and speed do not matter.
        with httpx.stream(
            "POST", url, json=notification, timeout=NOTIFICATION_TIMEOUT_SECONDS, trust_env=use_proxy
        ) as response:
            status = response.status_code
    except httpx.HTTPError as error:
        raise OSError(str(error) or type(error).__name__) from error
    if not response.is_success:
        is_retryable = response.is_server_error or status in _RETRYABLE_CLIENT_ERRORS
        raise (OSError if is_retryable else RejectionError)(f"the server responded with HTTP status {status}")


def send_syslog(address: str, notification: Notification) -> None:
    """Send the text of `notification` to `address`: a Unix socket, or a `udp://` or `tcp://` URL."""
    priority = SysLogHandler.LOG_DAEMON << 3 | _SYSLOG_SEVERITIES[notification["type"]]
    endpoint: Any
    if address.startswith("/"):
        header = f"<{priority}>ryu-ids[{os.getppid()}]:"  # the format of syslog(3)
        family, socket_type, endpoint = socket.AF_UNIX, socket.SOCK_DGRAM, address
    else:
        origin = f"{socket.gethostname()} ryu-ids {os.getppid()}"
        header = f"<{priority}>1 {notification['timestamp']} {origin} {notification['type']} -"  # RFC 5424
        url = urlsplit(address)
        socket_type = socket.SOCK_STREAM if url.scheme == "tcp" else socket.SOCK_DGRAM
        family, *_, endpoint = socket.getaddrinfo(
            url.hostname, url.port or SYSLOG_UDP_PORT, type=socket_type
        )[0]
    with socket.socket(family, socket_type) as sock:
        sock.settimeout(NOTIFICATION_TIMEOUT_SECONDS)
        sock.connect(endpoint)
        sock.sendall(f"{header} {notification['text']}".encode()[:MAX_SYSLOG_BYTES] + b"\n")
        if error_number := sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):  # a closed local UDP port
            raise OSError(error_number, os.strerror(error_number))


def run_command(command: str, notification: Notification) -> None:
    """Run `command` without a shell, with `notification` as one line of JSON on its standard input."""
    program, *arguments = shlex.split(command)
    with subprocess.Popen(
        [os.path.expanduser(program), *arguments],  # noqa: PTH111 (a Path would drop a leading "./")
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        process_group=0,
    ) as process:
        try:
            process.communicate(json.dumps(notification).encode() + b"\n", NOTIFICATION_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            raise OSError(f"{program} timed out (timeout={NOTIFICATION_TIMEOUT_SECONDS:g} s)") from None
    if process.returncode:
        raise OSError(f"{program} exited with status {process.returncode}")

"""Helpers that start, stop and wait for the lab's subprocesses."""

import shlex
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from detectors.errors import InputError


class LabError(InputError):
    """The lab cannot run on this machine, or one of its components has failed."""


class WaitTimeoutError(LabError):
    """The timeout of `wait_until` has expired."""


def run_command(*command: str, **run_options: Any) -> str:
    """Run `command` and return its stdout, or raise LabError. `run_options` go to `subprocess.run`."""
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", **run_options)
    if result.returncode:
        raise LabError(f"`{shlex.join(command)}` failed: {result.stderr.strip()}")
    return result.stdout


def spawn_process(command: Sequence[str], log_path: Path, **popen_options: Any) -> subprocess.Popen[bytes]:
    """Start `command` and append its output to `log_path`. `popen_options` go to `subprocess.Popen`.

    The process gets its own session, so that Ctrl-C at a prompt does not reach it.
    """
    with log_path.open("ab") as log:
        return subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True, **popen_options
        )


def stop_process(process: subprocess.Popen[bytes], timeout: float = 10) -> None:
    """Send SIGTERM to `process`, and SIGKILL if it has not exited after `timeout` seconds."""
    process.terminate()
    try:
        process.wait(timeout)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


def wait_until[T](
    condition: Callable[[], T | None], description: str, timeout: float = 60, interval: float = 0.02
) -> T:
    """Call `condition` every `interval` seconds and return its first truthy value.

    After `timeout` seconds, raise a WaitTimeoutError that includes `description`.
    """
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise WaitTimeoutError(f"timed out waiting for {description} (timeout={timeout:g} s)")
        time.sleep(interval)
    return value

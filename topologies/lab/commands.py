"""Runs shell commands and reachability checks on a lab's hosts."""

import re
import subprocess
import tempfile
import time
from dataclasses import dataclass
from math import ceil
from pathlib import Path

from topologies.lab.parameters import (
    COMMAND_START_SECONDS,
    MAX_ATTEMPT_SECONDS,
    MAX_LOG_PREFIX_BYTES,
    RETRY_INTERVAL_SECONDS,
)
from topologies.network.namespaces import Host, Network
from topologies.processes import LabError, spawn_process

_TIMEOUT_EXIT_CODE = 124  # of timeout(1)
_NOT_EXECUTED_EXIT_CODES = (126, 127)  # of the shell, and of wrappers such as env(1)
_PROGRAM_NAME = re.compile(r"\s*([\w./+-]+)(?:$|\s(?!\s*\())")
_SHELL_ERROR = re.compile(r"^sh: .*: (?:command )?not found$", re.MULTILINE)
_USAGE_ERROR = re.compile(
    r"usage:|(?:invalid|unknown|unrecognized|illegal) (?:option|argument)|--help", re.IGNORECASE
)
_ROUTING_ERROR = re.compile("Network is unreachable|No route to host")


@dataclass(frozen=True, slots=True)
class _SpawnedCommand:
    description: str
    process: subprocess.Popen[bytes]
    log_path: Path
    start_time: float

    def find_error(self) -> str | None:
        """Return the cause if the command did not start. Other exit codes may be the effect of a block."""
        exit_code = self.process.poll()
        with self.log_path.open(errors="replace") as log:
            output = log.read(MAX_LOG_PREFIX_BYTES)
        is_usage_error = exit_code not in (None, 0, _TIMEOUT_EXIT_CODE) and _USAGE_ERROR.search(output)
        if exit_code in _NOT_EXECUTED_EXIT_CODES or is_usage_error or _SHELL_ERROR.search(output):
            return f"{self.description} did not start:\n{output.strip()}"
        return None


class CommandRunner:
    """Runs commands in `network`. A `host` of None is the namespace of the switches and the controller."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._processes: list[subprocess.Popen[bytes]] = []
        self._unreported: list[_SpawnedCommand] = []

    def run_command(
        self, host: Host | None, command: str, timeout: float
    ) -> subprocess.CompletedProcess[str]:
        """Run the shell `command` on `host`. Raise LabError if it runs for longer than `timeout` seconds."""
        start_time = time.monotonic()
        exit_code, output = self._run_program(host, ["sh", "-c", command], timeout)
        if exit_code and time.monotonic() - start_time >= timeout:
            raise LabError(f"{_describe_command(host, command)} timed out (timeout={timeout:g} s):\n{output}")
        return subprocess.CompletedProcess(command, exit_code, output)

    def spawn_command(self, host: Host | None, command: str) -> Path:
        """Start the shell `command` on `host`, and return its log's path.

        Raise LabError for a syntax error or an unknown program. `take_errors` reports later failures.
        """
        network, description = self._network, _describe_command(host, command)
        program = match[1] if (match := _PROGRAM_NAME.match(command)) else ":"
        script = 'sh -nc "$0" && { command -v "$1" > /dev/null || ! echo "$1: not found" >&2; }'
        check = subprocess.run(
            ["sh", "-c", script, command, program], env=network.environment, capture_output=True, text=True
        )
        if check.returncode:
            raise LabError(f"{description} did not start: {check.stderr.strip()}")
        log_path = network.directory / f"command-{len(self._processes) + 1}.log"
        argv = network.wrap_command(["sh", "-c", command], host)
        self._processes.append(process := spawn_process(argv, log_path, env=network.environment))
        self._unreported.append(_SpawnedCommand(description, process, log_path, time.monotonic()))
        return log_path

    def wait_for_starts(self) -> None:
        """Wait until each spawned command has exited or has run for COMMAND_START_SECONDS."""
        for command in self._unreported:
            while command.process.poll() is None:
                if time.monotonic() > command.start_time + COMMAND_START_SECONDS:
                    break
                time.sleep(0.01)

    def take_errors(self) -> list[str]:
        """Return the causes of the spawned commands that did not start. Each is returned once."""
        errors = {command: error for command in self._unreported if (error := command.find_error())}
        self._unreported = [command for command in self._unreported if command not in errors]
        return list(errors.values())

    def reap_processes(self) -> None:
        """Wait for the spawned commands, which exit when the network closes."""
        for process in self._processes:
            process.wait()

    def check_reachability(self, source: Host | None, target: Host, port: int | None, timeout: float) -> bool:
        """Return whether `target` answers `source` within `timeout` seconds.

        The request is a ping, or a TCP connection if `port` is given. Raise LabError if the check cannot
        run, or if the connection was only refused: that shows a missing server, and no rule.
        """
        if not timeout > 0:
            raise LabError(f"timeout must be a positive number of seconds; got {timeout}")
        if port is not None and port not in range(1, 1 << 16):
            raise LabError(f"port must be an integer from 1 to 65535; got {port!r}")
        if not target.ip:
            raise LabError(f"{target.name} has no IP address")
        deadline, is_refused = time.monotonic() + timeout, False
        while (remaining_seconds := deadline - time.monotonic()) > 0:
            seconds = min(remaining_seconds, MAX_ATTEMPT_SECONDS)
            if port:
                argv = ["bash", "-c", f"exec 3<> /dev/tcp/{target.ip}/{port}"]
            else:
                argv = ["ping", "-nq", "-c", "1", "-i", "0.2", "-w", str(ceil(seconds)), target.ip]
            exit_code, output = self._run_program(source, ["env", "LC_ALL=C", *argv], seconds)
            if not exit_code:
                return True
            if "Connection refused" in output:
                is_refused = True
            elif exit_code == _TIMEOUT_EXIT_CODE:
                is_refused &= seconds < min(timeout, MAX_ATTEMPT_SECONDS)  # unless the deadline cut it short
                continue
            elif "packets transmitted" not in output and not _ROUTING_ERROR.search(output):
                raise LabError(f"{_describe_command(source, ' '.join(argv))} failed: {output.strip()}")
            time.sleep(max(min(RETRY_INTERVAL_SECONDS, deadline - time.monotonic()), 0))
        if is_refused:
            raise LabError(f"{target.name} refused each connection to TCP port {port}: no server listens")
        return False

    def _run_program(self, host: Host | None, argv: list[str], timeout: float) -> tuple[int, str]:
        """Return the exit code and the output of `argv`, which is terminated after `timeout` seconds."""
        argv = self._network.wrap_command(["timeout", "--kill-after=2", str(timeout), *argv], host)
        with tempfile.TemporaryFile("w+", errors="replace") as output:  # a pipe would wait for `command &`
            exit_code = subprocess.call(
                argv, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=self._network.environment
            )
            output.seek(0)
            return exit_code, output.read()


def _describe_command(host: Host | None, command: str) -> str:
    return f"`{command}` on {host.name if host else 'c0'}"

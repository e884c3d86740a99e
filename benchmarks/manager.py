"""A real `ryu-manager` on loopback, for simulated switches to connect to."""

import os
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ryu_app.options import format_config
from topologies.processes import spawn_process, stop_process, wait_until


@dataclass(frozen=True, slots=True)
class Manager:
    """A running controller: its process id, OpenFlow port and directory."""

    pid: int
    port: int
    directory: Path  # also its state directory

    @property
    def log(self) -> str:
        return (self.directory / "log").read_text()

    def wait_for_log(self, text: str, count: int = 1) -> None:
        wait_until(lambda: self.log.count(text) >= count, f"the controller to log {text!r}", 180)


@contextmanager
def run_manager(*apps: str, **options: object) -> Iterator[Manager]:
    """Run `apps` with `options`, and yield once the first app logs that it is ready."""
    with tempfile.TemporaryDirectory() as name:
        directory, port = Path(name), find_free_port()
        (directory / "conf").write_text(format_config(options | {"state_dir": directory, "api_port": 0}))
        command = [sys.executable, "-m", "ryu_app", *apps, f"--config-file={directory}/conf"]
        command += ["--ofp-listen-host=127.0.0.1", f"--ofp-tcp-listen-port={port}"]
        process = spawn_process(command, directory / "log", cwd=Path(__file__).parents[1])
        try:
            manager = Manager(process.pid, port, directory)
            manager.wait_for_log(" is ready")
            yield manager
        finally:
            stop_process(process)


def find_free_port() -> int:
    """Return a TCP port that is free on loopback."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def get_cpu_seconds(pid: int) -> float:
    """Return the user and system CPU time of process `pid`."""
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

"""A private Open vSwitch instance, with its database, logs and sockets in one directory."""

import os
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from topologies.network.parameters import OVS_COMMAND_TIMEOUT_SECONDS
from topologies.processes import LabError, run_command, spawn_process, stop_process, wait_until

# The daemons are in sbin, which an unprivileged user's PATH often lacks.
SEARCH_PATH = os.pathsep.join([os.environ.get("PATH", os.defpath), "/usr/local/sbin", "/usr/sbin", "/sbin"])


class OpenVSwitch:
    """A context manager that runs ovsdb-server and ovs-vswitchd, independent of the system's instance.

    Args:
        directory: Holds the database, logs and sockets.
        dummy: Enable bridges of `datapath_type=dummy`, which need no privileges.
        other_config: Keys of the Open_vSwitch table, such as `{"max-revalidator": 100}`.
    """

    def __init__(
        self, directory: Path, dummy: bool = False, other_config: Mapping[str, int] | None = None
    ) -> None:
        self.directory, self.dummy, self.other_config = directory, dummy, other_config or {}
        variables = ("OVS_RUNDIR", "OVS_LOGDIR", "OVS_DBDIR", "OVS_SYSCONFDIR")
        self.environment = {"PATH": SEARCH_PATH} | dict.fromkeys(variables, str(directory))
        self.daemons: dict[str, subprocess.Popen[bytes]] = {}

    def __enter__(self) -> Self:
        if not shutil.which("ovs-vswitchd", path=SEARCH_PATH):
            raise LabError("Open vSwitch is not installed: apt install openvswitch-switch")
        self.directory.mkdir(parents=True, exist_ok=True)
        try:
            run_command("ovsdb-tool", "create", env=os.environ | self.environment)
            self._start_daemon("ovsdb-server", "--remote=punix:db.sock")
            settings = [f"other_config:{key}={value}" for key, value in self.other_config.items()]
            self.run_vsctl(
                "--no-wait", "init", *(["--", "set", "Open_vSwitch", ".", *settings] if settings else [])
            )
            self.start_switch()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for daemon in reversed(self.daemons.values()):
            stop_process(daemon)

    def start_switch(self) -> None:
        """Start ovs-vswitchd. After `kill_switch`, it restores the bridges with empty flow tables."""
        self._start_daemon("ovs-vswitchd", *(["--enable-dummy", "--disable-system"] if self.dummy else []))

    def kill_switch(self) -> None:
        """Send SIGKILL to ovs-vswitchd and wait for it to exit."""
        switch = self.daemons.pop("ovs-vswitchd")
        switch.kill()
        switch.wait()

    def run_vsctl(self, *arguments: str) -> str:
        """Run ovs-vsctl with `arguments` and return its output."""
        return self._run_tool("ovs-vsctl", *arguments)

    def run_ofctl(self, *arguments: str) -> str:
        """Run ovs-ofctl for OpenFlow 1.3 with `arguments` and return its output."""
        return self._run_tool("ovs-ofctl", "--protocols=OpenFlow13", *arguments)

    def run_appctl(self, *arguments: str) -> str:
        """Run ovs-appctl against ovs-vswitchd with `arguments` and return its output."""
        return self._run_tool("ovs-appctl", f"--target={self.directory}/ovs-vswitchd.ctl", *arguments)

    def _run_tool(self, tool: str, *arguments: str) -> str:
        timeout_option = f"--timeout={OVS_COMMAND_TIMEOUT_SECONDS}"
        return run_command(tool, timeout_option, *arguments, env=os.environ | self.environment)

    def _start_daemon(self, name: str, *arguments: str) -> None:
        control_socket, log_path = self.directory / f"{name}.ctl", self.directory / f"{name}.log"
        control_socket.unlink(missing_ok=True)
        command = [name, *arguments, f"--unixctl={control_socket}", "--pidfile", "-vsyslog:off"]
        daemon = self.daemons[name] = spawn_process(command, log_path, env=os.environ | self.environment)
        wait_until(lambda: control_socket.exists() or daemon.poll() is not None, f"{name} to start")
        if daemon.poll() is not None:
            raise LabError(f"{name} did not start: {log_path.read_text()}")

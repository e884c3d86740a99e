"""The parent process's handle on a Mininet network in private namespaces.

The namespaces contain only the lab's interfaces, so no frame can leave them.
"""

import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from multiprocessing import Pipe
from multiprocessing.reduction import recv_handle
from pathlib import Path
from typing import Any

from topologies.network.ovs import SEARCH_PATH, OpenVSwitch
from topologies.network.parameters import TUNED_OVS_CONFIG
from topologies.processes import LabError

OPENFLOW_PORT = 6653

_PACKAGE_BY_PROGRAM = frozendict(
    {
        "unshare": "util-linux",
        "nsenter": "util-linux",
        "ovs-vswitchd": "openvswitch-switch",
        "mnexec": "mininet",
        "ifconfig": "net-tools",
        "ethtool": "ethtool",
        "sysctl": "procps",
        "tc": "iproute2",
    }
)
_UNSHARE_FLAGS = ("--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc")
_INIT_MODULE = "topologies.network.namespace_init"


@dataclass(frozen=True, slots=True)
class Host:
    """A Mininet host, attached to `port` of the switch with the datapath id `switch`.

    A router has one such record for each interface.
    """

    name: str
    ip: str | None
    mac: str
    switch: int
    port: int
    interface: str
    pid: int  # in the lab's PID namespace
    segment: int = 0  # identifies the layer 2 network
    is_router: bool = False

    @property
    def switch_port(self) -> str:
        """The attachment point, as `SWITCH:PORT`."""
        return f"{self.switch}:{self.port}"


def detect_unshare_flags() -> list[str]:
    """Return the extra flags that `unshare` needs for this user. Raise LabError if no lab can run."""
    if missing_packages := {
        package
        for program, package in _PACKAGE_BY_PROGRAM.items()
        if not shutil.which(program, path=SEARCH_PATH)
    }:
        raise LabError(f"a lab needs more programs: sudo apt install {' '.join(sorted(missing_packages))}")
    for flags in ([], ["--map-root-user"]):
        command = ["unshare", *flags, *_UNSHARE_FLAGS, "mount", "-t", "sysfs", "sysfs", "/sys"]
        result = subprocess.run(command, capture_output=True, text=True)
        if not result.returncode:
            return flags
    raise LabError(f"a lab needs root or user namespaces, but `unshare` failed: {result.stderr.strip()}")


class Network:
    """A running network of the topology `topo`, with `ovs_config` as Open vSwitch's `other_config`.

    The network and its directory are removed by `close`, or when this process exits for any reason.
    """

    interfaces: list[Host]  # the hosts, then the routers' interfaces; parallel to `raw_sockets`
    switches: dict[str, int]  # datapath ids by name
    datapath: str  # "kernel" or "userspace"

    def __init__(self, topo: str, ovs_config: Mapping[str, int] = TUNED_OVS_CONFIG) -> None:
        self._user_flags = detect_unshare_flags()
        self.directory = Path(tempfile.mkdtemp(prefix="ryu-ids-lab-"))
        self.ovs = OpenVSwitch(self.directory / "ovs")
        path = os.pathsep.join([str(Path(sys.executable).parent), SEARCH_PATH])
        self.environment = (
            os.environ | self.ovs.environment | {"PATH": path, "RYU_IDS_STATE_DIR": str(self.state_directory)}
        )
        self.raw_sockets: list[socket.socket] = []
        self.connection, child_end = Pipe()
        with child_end:
            init_command = [sys.executable, "-P", "-m", _INIT_MODULE, str(child_end.fileno())]
            command = ["unshare", *self._user_flags, *_UNSHARE_FLAGS, *init_command]
            self._init_process = subprocess.Popen(
                command, pass_fds=[child_end.fileno()], env=self.environment
            )
        try:
            try_kernel = not self._user_flags  # the kernel datapath rejects meters from a user namespace
            self.connection.send((self.directory, topo, ovs_config, try_kernel))
            self.interfaces, self.switches, self.datapath = self.receive_message()
            self.hosts: dict[str, Host] = {}
            for interface in self.interfaces:
                self.hosts.setdefault(interface.name, interface)
            self.raw_sockets = [socket.socket(fileno=recv_handle(self.connection)) for _ in self.interfaces]
        except BaseException:
            self.close()
            raise

    @property
    def state_directory(self) -> Path:
        """The `state_dir` of a controller in this network."""
        return self.directory / "state"

    def close(self) -> None:
        """Terminate every process in the namespaces and delete the network's directory."""
        for raw_socket in self.raw_sockets:
            raw_socket.close()
        self.connection.close()
        self._init_process.wait()
        shutil.rmtree(self.directory, ignore_errors=True)

    def receive_message(self) -> Any:
        """Return the init process's next message, or raise it if it is an exception."""
        try:
            message = self.connection.recv()
        except EOFError, ConnectionError:
            raise LabError("the lab's init process exited unexpectedly") from None
        if isinstance(message, Exception):
            raise message
        return message

    def wrap_command(self, command: Sequence[str], host: Host | None = None) -> list[str]:
        """Return a command line that runs `command` on `host`, or else in the switches' namespace."""
        prefix = f"/proc/{self._init_process.pid}/ns"
        flags = [f"--mount={prefix}/mnt", f"--net={prefix}/net", f"--pid={prefix}/pid_for_children"]
        if self._user_flags:
            flags += [f"--user={prefix}/user", "--preserve-credentials"]
        attach_command = ["mnexec", "-a", str(host.pid)] if host else []
        return ["nsenter", *flags, "env", f"--chdir={Path.cwd()}", *attach_command, *command]

    def get_backlog_bytes(self) -> int:
        """Return the number of bytes queued in the switches' receive buffers."""
        if self.datapath == "kernel":
            table, pattern = "netlink", rb"^\S+ +16 +\S+ +\S+ +(\d+)"  # upcalls use generic netlink
        else:
            table, pattern = "packet", rb"^(?:\S+ +){6}(\d+)"
        sockets = Path(f"/proc/{self._init_process.pid}/net/{table}").read_bytes()
        return sum(map(int, re.findall(pattern, sockets, re.MULTILINE)))

"""PID 1 of a lab's namespaces. It builds the network and runs until the parent closes the connection.

When this process exits, the kernel kills every other process in the lab and removes every interface.
"""

import os
import select
import shutil
import signal
import socket
import sys
import threading
from multiprocessing.connection import Connection
from multiprocessing.reduction import send_handle
from pathlib import Path

from mininet.link import Link, TCLink
from mininet.log import setLogLevel
from mininet.net import Mininet
from mininet.node import OVSSwitch, RemoteController

from detectors.errors import InputError
from topologies.network.frame_tags import attach_tag_filter, build_ingress_drop_command
from topologies.network.namespaces import OPENFLOW_PORT, Host
from topologies.network.ovs import OpenVSwitch
from topologies.network.parameters import RECEIVE_BUFFER_BYTES
from topologies.network.prompt import Prompt
from topologies.processes import LabError, run_command
from topologies.registry import build_topology

# IPv6 autoconfiguration would add flows to every trace.
_DISABLE_IPV6_COMMAND = "sysctl -qew net.ipv6.conf.all.disable_ipv6=1"


class DeferredController(RemoteController):
    """A remote controller that starts after the network."""

    def checkListening(self) -> None:
        """Skip Mininet's connection check."""


class UserspaceSwitch(OVSSwitch):
    """A bridge on Open vSwitch's userspace datapath."""

    def bridgeOpts(self) -> str:
        """Select `dummy`: the same datapath as `netdev`, but it needs no /dev/net/tun, and so no root."""
        return super().bridgeOpts() + " datapath_type=dummy"


def main(parent: Connection) -> None:
    """Build the network that `parent` requests, send it the hosts and raw sockets, and serve its prompts."""
    directory, topo, ovs_config, try_kernel = parent.recv()
    threading.Thread(target=_exit_on_disconnect, args=(parent, directory), daemon=True).start()
    try:
        use_kernel = try_kernel and _has_kernel_datapath()
        with OpenVSwitch(directory / "ovs", dummy=not use_kernel, other_config=ovs_config) as ovs:
            os.environ.update(ovs.environment)
            net = _start_mininet(topo, OVSSwitch if use_kernel else UserspaceSwitch)
            hosts = _list_attached_interfaces(net)
            switches = {switch.name: int(switch.dpid, 16) for switch in net.switches}
            parent.send((hosts, switches, "kernel" if use_kernel else "userspace"))
            for host in hosts:
                with _open_raw_socket(host) as raw_socket:
                    send_handle(parent, raw_socket.fileno(), 0)
            while commands := parent.recv():
                Prompt(net, parent, commands)
                parent.send(None)
    except InputError as error:
        parent.send(error)
    except EOFError, ConnectionError:
        threading.Event().wait()  # `_exit_on_disconnect` cleans up and exits


def _exit_on_disconnect(parent: Connection, directory: Path) -> None:
    """Delete `directory` and exit when `parent` closes, which also happens if the parent gets SIGKILL."""
    poller = select.poll()
    poller.register(parent, select.POLLHUP)
    poller.poll()
    for _ in range(3):  # daemons may still create files
        shutil.rmtree(directory, ignore_errors=True)
    os._exit(0)


def _has_kernel_datapath() -> bool:
    try:
        run_command("ovs-dpctl", "add-dp", "probe")
        run_command("ovs-dpctl", "del-dp", "probe")
    except LabError:
        return False
    return True


def _start_mininet(spec: str, switch_class: type) -> Mininet:
    topo = build_topology(spec)
    for name in topo.switches():
        topo.nodeInfo(name).update(cls=switch_class, protocols="OpenFlow13", datapath="kernel")
    is_shaped = any(link.keys() & {"bw", "delay", "loss"} for *_, link in topo.links(withInfo=True))
    run_command("mount", "-t", "sysfs", "sysfs", "/sys")  # the inherited mount lists the machine's interfaces
    run_command("ip", "link", "set", "lo", "up")
    run_command("sysctl", "-qew", "net.ipv6.conf.default.disable_ipv6=1")
    setLogLevel("error")
    Mininet.inited = True  # Mininet's initialisation writes machine-wide sysctls
    try:
        controller = DeferredController("c0", ip="127.0.0.1", port=OPENFLOW_PORT)
        net = Mininet(
            topo, switch_class, controller=[controller], link=TCLink if is_shaped else Link, autoSetMacs=True
        )
        for host in net.hosts:
            # The userspace datapath does not compute offloaded checksums, so TCP would hang.
            commands = [
                f"ethtool -K {name} tx off; {build_ingress_drop_command(name)}" for name in host.intfNames()
            ]
            if stderr := host.cmd(f"{{ {'; '.join([_DISABLE_IPV6_COMMAND, *commands])}; }} > /dev/null"):
                raise LabError(stderr.strip())
        net.start()
    except Exception as error:  # Mininet raises plain Exception
        raise LabError(f"Mininet could not build {spec}: {error}") from error
    return net


def _list_attached_interfaces(net: Mininet) -> list[Host]:
    """Return each host's default interface, and then all interfaces of the routers, if linked to a switch."""
    hosts, segments = [], _find_segments(net)
    for node in net.hosts:
        is_router = len(node.intfs) > 1 and node.cmd("sysctl -n net.ipv4.ip_forward").strip() == "1"
        for interface in node.intfList()[: None if is_router else 1]:
            link = interface.link
            peer = link and (link.intf2 if link.intf1 is interface else link.intf1)
            if peer and peer.node in net.switches:
                addresses = interface.updateIP(), interface.updateMAC()
                switch_port = int(peer.node.dpid, 16), peer.node.ports[peer]
                location = segments[peer.node.name], is_router
                hosts.append(Host(node.name, *addresses, *switch_port, interface.name, node.pid, *location))
    return sorted(hosts, key=lambda host: host.is_router)


def _find_segments(net: Mininet) -> dict[str, int]:
    """Return an id for each switch's name. Switches that are joined by links between switches share it."""
    segments = {switch.name: index for index, switch in enumerate(net.switches)}
    for link in net.links:
        first, second = (segments.get(interface.node.name) for interface in (link.intf1, link.intf2))
        if first is not None and second is not None:
            segments = {name: first if segment == second else segment for name, segment in segments.items()}
    return segments


def _open_raw_socket(host: Host) -> socket.socket:
    """Open a raw socket on `host`. It stays in the host's namespace, whichever process holds it."""
    with (
        Path(f"/proc/{host.pid}/ns/net").open() as host_namespace,
        Path("/proc/thread-self/ns/net").open() as original_namespace,
    ):
        try:
            os.setns(host_namespace, os.CLONE_NEWNET)
        except OSError as error:
            raise LabError(f"cannot enter the namespace of {host.name}: {error.strerror}") from error
        raw_socket = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
        attach_tag_filter(raw_socket)
        raw_socket.bind((host.interface, socket.ETH_P_ALL))
        os.setns(original_namespace, os.CLONE_NEWNET)
    raw_socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, RECEIVE_BUFFER_BYTES)
    return raw_socket


if __name__ == "__main__":
    if os.getpid() != 1:
        sys.exit("this module runs only as PID 1 of a sealed lab")
    signal.signal(signal.SIGINT, lambda *_: None)  # the parent handles Ctrl-C
    os.set_inheritable(int(sys.argv[1]), False)
    main(Connection(int(sys.argv[1])))

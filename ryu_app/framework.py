"""One interface to Ryu and os-ken, plus the hooks that neither provides. No other module imports them."""

import argparse
import logging
import os
import signal
import socket
import ssl
import sys
import warnings
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import SourceFileLoader
from importlib.metadata import version
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from oslo_config.cfg import Error as ConfigError

from detectors.errors import InputError
from ryu_app.parameters import SIGNAL_CHECK_INTERVAL_SECONDS, TLS_HANDSHAKE_TIMEOUT_SECONDS

log = logging.getLogger(__name__)


def _select_framework() -> str:
    """Return the running manager's framework, else RYU_IDS_FRAMEWORK, else Ryu if installed, else os-ken."""
    for name in ("ryu", "os_ken"):
        if f"{name}.base.app_manager" in sys.modules:
            return name
    installed = ["ryu", "os_ken"] if find_spec("ryu") and find_spec("eventlet") else ["os_ken"]
    name = (os.environ.get("RYU_IDS_FRAMEWORK") or installed[0]).replace("-", "_")
    if name not in installed:
        raise InputError(f"RYU_IDS_FRAMEWORK is {name!r}, but only {' or '.join(installed)} is installed")
    return name


NAME = _select_framework()
if NAME == "ryu":
    with warnings.catch_warnings(action="ignore"):  # eventlet's deprecation warning
        import eventlet.wsgi
    vars(eventlet.wsgi).setdefault("ALREADY_HANDLED", object())  # Ryu imports it; eventlet has removed it
    from ryu.lib import hub
else:
    os.environ.setdefault("OSKEN_HUB_TYPE", "native")
    from os_ken.lib import hub


def import_framework_module(path: str) -> Any:
    """Import the submodule `path`, such as "lib.packet.packet", of the selected framework."""
    return import_module(f"{NAME}.{path}")


_app_manager = import_framework_module("base.app_manager")
_controller_module = import_framework_module("controller.controller")
events = import_framework_module("controller.ofp_event")
handler = import_framework_module("controller.handler")
ofp = import_framework_module("ofproto.ofproto_v1_3")
parser = import_framework_module("ofproto.ofproto_v1_3_parser")
CONF = import_framework_module("cfg").CONF
App: Any = _app_manager.RyuApp if NAME == "ryu" else _app_manager.OSKenApp

_PROTOCOL = import_framework_module("ofproto.ofproto_protocol").ProtocolDesc(ofp.OFP_VERSION)
_DEFAULT_OPENFLOW_PORT = 6653


def list_config_paths() -> list[Path]:
    """Return the configuration files and directories in the order in which oslo.config reads them.

    That is the defaults, and then those of --config-file and --config-dir in command-line order.
    """
    argument_parser = argparse.ArgumentParser(add_help=False)
    argument_parser.add_argument("--config-file", "--config-dir", dest="paths", action="append", default=[])
    named_paths = [Path(path).expanduser() for path in argument_parser.parse_known_args()[0].paths]
    all_paths = [Path(path).expanduser() for path in (*CONF.config_file, *CONF.config_dirs)]
    named_targets = {path.resolve() for path in named_paths}
    return [*(path for path in all_paths if path.resolve() not in named_targets), *named_paths]


def serialize_message(message: Any, xid: int) -> bytes:
    """Serialize `message`, which was built without a datapath, with the transaction id `xid`."""
    message.datapath, message.xid = _PROTOCOL, xid
    message.serialize()
    return bytes(message.buf)


def try_send(datapath: Any, data: bytes) -> bool:
    """Queue `data` for `datapath` without blocking. Return False if its send queue is half full or more."""
    queue = datapath.send_q
    return queue is None or (queue.qsize() < queue.maxsize // 2 and datapath.send(data))


def install_message_hooks(
    receive_hook: Callable[[Any, bytes], bytes | None], send_hook: Callable[[Any, bytes], bytes]
) -> None:
    """Pass raw OpenFlow 1.3 messages through hooks, which take the datapath and the message.

    The apps receive what `receive_hook` returns, unless that is None. The switch receives what `send_hook`
    returns for each aggregate statistics request of an app.
    """

    @import_framework_module("ofproto.ofproto_parser").register_msg_parser(ofp.OFP_VERSION)
    def parse_message(datapath: Any, version: int, message_type: int, _: int, xid: int, buffer: Any) -> Any:
        data = receive_hook(datapath, bytes(buffer))
        return data and parser.msg_parser(datapath, version, message_type, len(data), xid, bytearray(data))

    serialize_request = parser.OFPAggregateStatsRequest.serialize

    def serialize_aggregate_request(request: Any) -> None:
        serialize_request(request)
        if request.datapath is not _PROTOCOL:
            request.buf = bytearray(send_hook(request.datapath, bytes(request.buf)))

    parser.OFPAggregateStatsRequest.serialize = serialize_aggregate_request


def install_connection_filter(is_allowed: Callable[[str, bool], bool]) -> None:
    """Close each new connection, before any app sees it, unless `is_allowed(host, has_certificate)`."""

    def create_server(address: tuple[str, int], serve: Callable[..., None], **tls_options: Any) -> Any:
        # Ryu's TLS code consumes its arguments on the first connection, and fails on every later one.
        context = _create_tls_context() if tls_options else None

        def accept_connection(connection: Any, peer: tuple[Any, ...]) -> None:
            try:
                if context:
                    connection.settimeout(TLS_HANDSHAKE_TIMEOUT_SECONDS)
                    connection = context.wrap_socket(connection, server_side=True)
                if is_allowed(peer[0], bool(context and connection.getpeercert())):
                    serve(connection, peer)
            except OSError as error:
                log.warning("refused the switch at %s: %s", peer[0], error)
            finally:
                connection.close()

        return hub.StreamServer(address, accept_connection)

    _check_listen_port()
    _controller_module.StreamServer = create_server


def _create_tls_context() -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(CONF.ctl_cert, CONF.ctl_privkey)
        if CONF.ca_certs:
            context.load_verify_locations(CONF.ca_certs)
            context.verify_mode = ssl.CERT_REQUIRED
        if ciphers := getattr(CONF, "ciphers", None):
            context.set_ciphers(ciphers)
    except OSError as error:
        raise InputError(f"cannot use --ctl-cert, --ctl-privkey or --ca-certs: {error}") from error
    return context


def _check_listen_port() -> None:
    """Fail if the port is in use: eventlet sets SO_REUSEPORT, so two controllers would split the switches."""
    uses_tls = CONF.ctl_cert and CONF.ctl_privkey and _create_tls_context()
    option = "ofp_ssl_listen_port" if uses_tls else "ofp_tcp_listen_port"
    host, port = CONF.ofp_listen_host, CONF[option] or _DEFAULT_OPENFLOW_PORT
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except (OSError, OverflowError) as error:
        flag = option.replace("_", "-")
        raise InputError(f"cannot listen for switches on port {port}: {error}; see --{flag}") from error


def list_forwarding_apps() -> list[str]:
    """Return the loaded apps that handle packet-ins, except link discovery, which does not forward."""
    observers = _app_manager.lookup_service_brick(events.NAME).observers.get(events.EventOFPPacketIn, {})
    return [name for name in observers if name != "switches"]


def _load_source(name: str, path: str) -> ModuleType:
    """Import the file `path` as module `name`. The frameworks use `load_module`, which Python has removed."""
    loader: Any = SourceFileLoader(name, path)
    spec: Any = spec_from_file_location(name, path, loader=loader)
    module = sys.modules[name] = module_from_spec(spec)
    loader.exec_module(module)
    return module


def run_manager() -> None:
    """Load the apps named on the command line, and run them until SIGINT or SIGTERM."""
    import_framework_module("utils").load_source = _load_source
    try:
        _run_ryu() if NAME == "ryu" else _run_os_ken()
    except ModuleNotFoundError as error:
        hint = "; Ryu's own apps need Ryu, which scripts/setup installs" if error.name == "ryu" else ""
        raise InputError(f"cannot load an app: {error}{hint}") from error
    except ConfigError as error:
        raise InputError(str(error)) from error


def _wait_for_stop_signal() -> None:
    """Wait for SIGINT or SIGTERM. By default, an arbitrary green thread gets and ignores the interrupt."""
    received_signals = []

    def handle_signal(signal_number: int, frame: FrameType | None) -> None:
        signal.signal(signal_number, signal.SIG_DFL)  # a second signal terminates the process immediately
        received_signals.append(signal_number)

    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, handle_signal)
    while not received_signals:
        hub.sleep(SIGNAL_CHECK_INTERVAL_SECONDS)


def _run_ryu() -> None:
    if "--enable-debugger" not in sys.argv:
        eventlet.monkey_patch()  # Ryu patches in two steps, and eventlet warns of a lock created in between
    manager, main_thread = import_framework_module("cmd.manager"), eventlet.getcurrent()
    hub.spawn(_wait_for_stop_signal).link(lambda _: main_thread.throw(KeyboardInterrupt))
    manager.main(prog="ryu-manager")


def _run_os_ken() -> None:
    log_module, cfg = import_framework_module("log"), import_framework_module("cfg")
    CONF.register_cli_opt(cfg.MultiStrOpt("app", positional=True, default=[], help="app modules to run"))
    CONF(prog="ryu-manager", project="ryu", version=f"ryu-manager on os-ken {version('os-ken')}")
    log_module.init_log()
    hub.HubThread.daemon = True  # os-ken cannot stop its threads
    manager = _app_manager.AppManager.get_instance()
    manager.load_apps(CONF.app or [f"{NAME}.controller.ofp_handler"])
    manager.instantiate_apps(**manager.create_contexts())
    _wait_for_stop_signal()
    manager.close()

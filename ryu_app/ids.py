"""The Ryu app, `ryu-manager ryu_app.ids`: the I/O between the switches, the `Controller` and the engine."""

import gc
import logging
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from detectors.errors import InputError
from detectors.events import Event, Renewal
from detectors.formatting import format_event
from ryu_app import framework
from ryu_app.config_file import expand_config_paths
from ryu_app.framework import events, handler, hub, ofp
from ryu_app.messages import EngineReady
from ryu_app.openflow.admission import SwitchAcl
from ryu_app.openflow.controller import Controller
from ryu_app.openflow.stats_filter import StatsFilter
from ryu_app.options import load_options
from ryu_app.parameters import ENGINE_RECEIVE_TIMEOUT_SECONDS, ERROR_BACKOFF_SECONDS, TICK_INTERVAL_SECONDS
from ryu_app.workers.manager import ProcessManager

log = logging.getLogger(__name__)


class IntrusionDetection(framework.App):
    """The OpenFlow 1.3 app. The framework's manager instantiates it, and supplies `args` and `kwargs`."""

    OFP_VERSIONS = (ofp.OFP_VERSION,)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._datapaths: dict[int, Any] = {}
        self._lock = hub.Semaphore()
        try:
            config_paths = framework.list_config_paths()
            self._options = load_options(expand_config_paths(config_paths))
            self._acl = SwitchAcl(self._options.switch_networks)
            framework.install_connection_filter(lambda *peer: self._acl.is_allowed(time.monotonic(), *peer))
            self._process_manager = ProcessManager(self._options, config_paths)
            signal.signal(signal.SIGHUP, lambda *_: self._process_manager.request_reload())
            self._process_manager.start()
        except InputError as error:
            sys.exit(f"ryu-ids: {error}")  # Ryu would print a traceback

    def start(self) -> None:
        """Create the `Controller` and start the loops. The framework calls this after it loads all apps."""
        other_apps = framework.list_forwarding_apps()
        is_forwarding = {"auto": not other_apps, "on": True, "off": False}[self._options.forwarding]
        if other_apps and not is_forwarding:
            log.info("ryu-ids leaves forwarding to %s", ", ".join(other_apps))
        self._controller = Controller(self._options, self._process_manager.clock, is_forwarding)
        framework.install_message_hooks(self._handle_raw_message, self._rewrite_request)
        gc.freeze()  # otherwise each full collection traverses all of Ryu's objects and stalls the event loop
        super().start()
        steps = (self._run_timers, self._receive_engine_messages)
        self.threads += [hub.spawn(self._run_loop, step) for step in steps]

    def close(self) -> None:
        """Stop the child processes. The switches keep their tables: they forward, and blocks time out."""
        if self._datapaths:
            with self._lock_and_flush():
                self._controller.release_leases()
            hub.sleep(TICK_INTERVAL_SECONDS)  # the framework sends from another thread
        self._process_manager.stop()
        log.info("ryu-ids has stopped")

    @handler.set_ev_cls(events.EventOFPHello, handler.HANDSHAKE_DISPATCHER)
    def handle_hello(self, event: Any) -> None:
        """Log a warning if the Hello message of `event` does not offer OpenFlow 1.3."""
        self._acl.check_version(time.monotonic(), event.msg.datapath.address[0], event.msg)

    @handler.set_ev_cls(events.EventOFPStateChange, handler.MAIN_DISPATCHER)
    def handle_connect(self, event: Any) -> None:
        """Register the datapath of `event`, which has completed its handshake."""
        datapath = event.datapath
        up_ports, down_ports = _partition_ports(datapath)
        try:
            controller_address = datapath.socket.getsockname()[:2]
        except OSError:  # the switch has already disconnected
            return
        with self._lock_and_flush() as now:
            self._datapaths[datapath.id] = datapath
            self._controller.add_switch(
                now, datapath.id, up_ports, datapath.xid + 2**31, down_ports, controller_address
            )

    @handler.set_ev_cls(events.EventOFPStateChange, handler.DEAD_DISPATCHER)
    def handle_disconnect(self, event: Any) -> None:
        """Unregister the datapath of `event`, unless a newer connection has replaced it."""
        with self._lock_and_flush():
            if self._is_current_connection(event.datapath):
                self._controller.remove_switch(self._datapaths.pop(event.datapath.id).id)

    @handler.set_ev_cls(events.EventOFPPortStateChange, handler.MAIN_DISPATCHER)
    def handle_port_change(self, event: Any) -> None:
        """Update the ports of the datapath of `event`."""
        with self._lock_and_flush():
            if self._is_current_connection(event.datapath):
                self._controller.set_ports(event.datapath.id, *_partition_ports(event.datapath))

    def _handle_raw_message(self, datapath: Any, data: bytes) -> bytes | None:
        with self._lock_and_flush() as now:
            if self._is_current_connection(datapath):
                return self._controller.handle_switch_message(now, datapath.id, data)
        # Another app can get a reply before this app has handled the switch's connection.
        return StatsFilter().rewrite_reply(data, (), {}) if data[1] == ofp.OFPT_MULTIPART_REPLY else data

    def _rewrite_request(self, datapath: Any, data: bytes) -> bytes:
        with self._lock:
            if self._is_current_connection(datapath):
                return self._controller.switches[datapath.id].stats_filter.rewrite_request(data)
        return data

    def _run_timers(self) -> None:
        hub.sleep(TICK_INTERVAL_SECONDS)
        with self._lock_and_flush() as now:
            self._controller.run_timers(now)

    def _receive_engine_messages(self) -> None:
        if messages := self._process_manager.receive_messages(ENGINE_RECEIVE_TIMEOUT_SECONDS):
            with self._lock_and_flush() as now:
                self._controller.handle_engine_messages(now, messages)
        for message in messages:
            if isinstance(message, EngineReady):
                detectors, mode = ", ".join(self._options.detectors), self._process_manager.options.mode
                log.info("ryu-ids is ready: scoring with %s in %s mode", detectors, mode)
            elif isinstance(message, Event):
                level = logging.DEBUG if isinstance(message, Renewal) else logging.INFO
                log.log(level, "%s", format_event(message))

    def _run_loop(self, step: Callable[[], None]) -> None:
        while self.is_active:
            try:
                step()
            except Exception:  # no error may leave the network without its controller
                log.exception("internal error in ryu-ids; continuing")
                hub.sleep(ERROR_BACKOFF_SECONDS)

    def _is_current_connection(self, datapath: Any) -> bool:
        """Return False for a stale `datapath`: a switch can reconnect before its old connection times out."""
        return self._datapaths.get(datapath.id) is datapath

    @contextmanager
    def _lock_and_flush(self) -> Iterator[float]:
        """Lock the `Controller`, yield the monotonic time, then send its pending output without blocking."""
        with self._lock:
            yield time.monotonic()
            for datapath_id, send_buffer in self._controller.get_send_buffers():
                if framework.try_send(self._datapaths[datapath_id], bytes(send_buffer)):
                    send_buffer.clear()
            while self._controller.engine_outbox and self.is_active:
                self._process_manager.send_message(self._controller.engine_outbox.pop(0))


def _partition_ports(datapath: Any) -> tuple[set[int], set[int]]:
    """Return the numbers of the ports of `datapath` that are up, and of those that are down."""
    ports = dict(datapath.ports)
    down_ports = {
        number
        for number, port in ports.items()
        if port.state & ofp.OFPPS_LINK_DOWN or port.config & ofp.OFPPC_PORT_DOWN
    }
    return ports.keys() - down_ports, down_ports

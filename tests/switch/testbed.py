"""A private Open vSwitch on its dummy datapath, whose ports are Unix sockets, and a real controller."""

import os
import re
import socket
import sys
import threading
import time
from contextlib import suppress
from multiprocessing import Pipe
from pathlib import Path

import numpy as np

from benchmarks.manager import find_free_port
from detectors.events import Block
from detectors.flows.addresses import parse_ip, parse_mac
from detectors.flows.records import EXCHANGE, UDP
from detectors.rules import Rule
from ryu_app.messages import BlockInstalled, EngineReady, Poll, TopologyUpdate
from ryu_app.openflow.tables import OVS_TABLES
from ryu_app.options import format_config
from topologies.processes import spawn_process, stop_process, wait_until
from topologies.replay.frames import iter_timed_frames

PROJECT_ROOT = Path(__file__).resolve().parents[2]
BROADCAST_MAC = "ff:ff:ff:ff:ff:ff"


def build_exchange(mac, dst_mac, src, dst, proto=UDP, is_request=False, size=100, **fields):
    """Return an EXCHANGE of one packet of `size` bytes with these headers, and further `fields`."""
    exchange = np.zeros(1, EXCHANGE)
    values = {"mac": parse_mac(mac), "dst_mac": parse_mac(dst_mac), "proto": proto}
    values |= {"packets": 1, "bytes": size, "request_packets": is_request} | fields
    values |= zip(("src_hi", "src_lo", "dst_hi", "dst_lo"), parse_ip(src) + parse_ip(dst), strict=True)
    for name, value in values.items():
        exchange[name] = value
    return exchange


def build_frame(*arguments, **fields):
    """Return the frame of `build_exchange(*arguments, **fields)`."""
    return next(iter_timed_frames(build_exchange(*arguments, **fields)))[1]


def sum_counters(entries, *key_fields):
    """Return the packet and byte totals of `entries`, grouped by `key_fields`."""
    totals = {}
    for *key, packet_count, byte_count in entries[[*key_fields, "packets", "bytes"]].tolist():
        previous = totals.get(tuple(key), (0, 0))
        totals[tuple(key)] = (previous[0] + packet_count, previous[1] + byte_count)
    return totals


class DummyHost:
    """Host `host_number`: the peer, at `socket_path`, of the dummy port `port` of `switch`."""

    def __init__(self, socket_path, host_number, switch, port):
        self.socket_path, self.switch, self.port = socket_path, switch, port
        self.mac, self.ip = f"02:00:00:00:00:{host_number:02x}", f"10.0.0.{host_number}"
        self.received_frames, self.received_probes = [], []
        self.connect_socket()

    def connect_socket(self):
        """Connect to the dummy port, and start receiving frames."""
        self.sock = socket.socket(socket.AF_UNIX)
        wait_until(lambda: self.sock.connect_ex(str(self.socket_path)) == 0, "the dummy port")
        threading.Thread(target=self._receive_frames, args=[self.sock.makefile("rb")], daemon=True).start()

    def _receive_frames(self, stream):
        with suppress(OSError), stream:
            while size := int.from_bytes(stream.read(2)):
                frame = stream.read(size)
                (self.received_probes if frame[12:14] == b"\x88\xcc" else self.received_frames).append(frame)

    def build_frame(self, target, **fields):
        """Return a frame from this host to `target`. `fields` overrides its headers."""
        return build_frame(
            **{"mac": self.mac, "dst_mac": target.mac, "src": self.ip, "dst": target.ip} | fields
        )

    def send_frames(self, *frames):
        """Send `frames` in batches, because a dummy port's queue holds only 100."""
        for start in range(0, len(frames), 16):
            self.sock.sendall(
                b"".join(len(frame).to_bytes(2) + frame for frame in frames[start : start + 16])
            )
            time.sleep(0.004)

    def can_reach(self, target, timeout=10):
        """Return whether a frame reaches `target`, retrying for `timeout` seconds."""
        frame, deadline = self.build_frame(target, sport=9, dport=9), time.monotonic() + timeout
        initial_count = target.received_frames.count(frame)
        while target.received_frames.count(frame) == initial_count and time.monotonic() < deadline:
            self.send_frames(frame)
            time.sleep(0.05)
        return target.received_frames.count(frame) > initial_count

    def assert_received(self, frame, expected_count=1):
        """Wait for `frame`, and assert that exactly `expected_count` copies have arrived."""
        description = f"{expected_count} frames at {self.ip}"
        wait_until(lambda: self.received_frames.count(frame) >= expected_count, description, 15)
        assert self.received_frames.count(frame) == expected_count


class ManagerProcess:
    """A `ryu-manager` process for `testbed`, with further `apps`, command-line `arguments` and `options`.

    Unless `real_engine` is true, the test takes the role of the engine. If it is None, ryu-ids is not loaded.
    """

    def __init__(self, testbed, apps, arguments, real_engine, options):
        directory = testbed.ovs.directory
        self.log_path, self.messages = directory / f"controller-{time.monotonic_ns()}.log", []
        options = {"state_dir": directory / "state", "api_port": 0, "poll_interval": 0.2} | options
        config_path = self.log_path.with_suffix(".conf")
        config_path.write_text(format_config(options))
        self._connection, child_connection = Pipe()
        ids_apps = {True: ["ryu_app.ids"], False: ["tests.switch.stub_engine_app"], None: []}[real_engine]
        command = [*testbed.launcher, *ids_apps, *apps]
        command += ["--config-file", config_path, "--ofp-listen-host", "127.0.0.1", *arguments]
        command += [f"--ofp-{scheme}-listen-port={testbed.port}" for scheme in ("tcp", "ssl")]
        child_fd = child_connection.fileno()
        environment = os.environ | {"RYU_IDS_FRAMEWORK": testbed.framework, "STUB_ENGINE_FD": str(child_fd)}
        with child_connection:
            self.process = spawn_process(
                command, self.log_path, cwd=testbed.working_directory, env=environment, pass_fds=[child_fd]
            )
        threading.Thread(target=self._receive_messages, daemon=True).start()

    def _receive_messages(self):
        with suppress(EOFError, OSError):
            while True:
                self.messages.append(self._connection.recv())

    @property
    def log(self):
        """The text of the log."""
        return self.log_path.read_text()

    @property
    def topology(self):
        """The latest `TopologyUpdate`."""
        return self.list_messages(TopologyUpdate)[-1]

    def wait_for_log(self, pattern, min_count=1, timeout=30):
        """Wait up to `timeout` seconds for `min_count` matches of `pattern` in the log, and return all."""

        def find_matches():
            is_running, matches = self.process.poll() is None, re.findall(pattern, self.log)
            assert is_running or len(matches) >= min_count, self.log
            return len(matches) >= min_count and matches

        return wait_until(find_matches, f"the log to match {pattern!r}", timeout)

    def send_message(self, message):
        """Send `message` as the engine."""
        self._connection.send(message)

    def list_messages(self, message_type):
        """Return the messages of `message_type` that the controller has sent to the engine."""
        return [message for message in self.messages if isinstance(message, message_type)]

    def wait_for_poll(self, predicate=lambda poll: True):
        """Return the first poll that starts after this call and satisfies `predicate`."""
        start = len(self.list_messages(Poll)) + 1
        return wait_until(
            lambda: next(filter(predicate, self.list_messages(Poll)[start:]), None), "a poll", 20
        )

    def install_block(self, block_id, host, seconds=60, action="drop", wait=True, **rule_fields):
        """Send and return a block of `seconds` at the port of `host`. If `wait`, wait for its barrier."""
        now = self.wait_for_poll().now
        rule = Rule(action, host.switch, host.port, **rule_fields)
        block = Block(block_id, block_id, now, now + seconds, rule, host.mac, host.ip, "hybrid", "a test")
        self.send_message(block)
        if wait:
            wait_until(lambda: BlockInstalled(block_id) in self.messages, "the block's barrier", 15)
        return block


class SwitchTestbed:
    """Builds bridges, hosts and links in `ovs`, and runs controllers on `framework`."""

    def __init__(self, ovs, framework):
        self.ovs, self.framework, self.port = ovs, framework, find_free_port()
        self.port_counts, self.hosts, self.controllers = {}, [], []  # port counts are by datapath id
        self.launcher, self.working_directory = [sys.executable, "-m", "ryu_app"], PROJECT_ROOT
        self._commands = []

    def _ensure_bridge(self, switch):
        name = f"s{switch}"
        if switch not in self.port_counts:
            self.port_counts[switch] = 0
            settings = ["datapath_type=dummy", "fail_mode=secure", f"other_config:datapath-id={switch:016x}"]
            self._commands += ["--", "add-br", name, "--", "set", "bridge", name, *settings]
        return name

    def _add_port(self, switch, option):
        bridge = self._ensure_bridge(switch)
        port = self.port_counts[switch] = self.port_counts[switch] + 1
        name = f"{bridge}p{port}"
        self._commands += ["--", "add-port", bridge, name]
        self._commands += ["--", "set", "interface", name, "type=dummy", f"ofport_request={port}", option]
        return port

    def _flush_commands(self):
        if self._commands:
            self.ovs.run_vsctl(*self._commands)
        self._commands = []

    def add_hosts(self, *switches):
        """Add one host to each of `switches`, and return the new hosts."""
        host_specs = []
        for host_number, switch in enumerate(switches, len(self.hosts) + 1):
            path = self.ovs.directory / f"h{host_number}"
            port = self._add_port(switch, f"options:pstream=punix:{path}")
            host_specs.append((path, host_number, switch, port))
        self._flush_commands()
        self.hosts += [DummyHost(*host_spec) for host_spec in host_specs]
        return self.hosts[-len(host_specs) :]

    def add_links(self, *pairs):
        """Link each of the switch `pairs`, and return the links in the format of `TopologyUpdate`."""
        paths = [self.ovs.directory / f"l{first}-{second}" for first, second in pairs]
        endpoints = []
        for side, option in enumerate(("pstream=punix", "stream=unix")):  # all listen before any connects
            endpoints.append(
                [
                    (pair[side], self._add_port(pair[side], f"options:{option}:{path}"))
                    for pair, path in zip(pairs, paths, strict=True)
                ]
            )
            self._flush_commands()
        return {tuple(sorted(link)) for link in zip(*endpoints, strict=True)}

    def spawn_controller(self, *apps, arguments=(), real_engine=False, **options):
        """Return a new `ManagerProcess` with these parameters, without waiting for it."""
        controller = ManagerProcess(self, apps, arguments, real_engine, options)
        self.controllers.append(controller)
        return controller

    def connect_switches(self, scheme="tcp", switches=None):
        """Add the controller at `self.port` to `switches`, by default to all, using `scheme`."""
        commands, target = [], f'target="{scheme}:127.0.0.1:{self.port}"'
        for switch in switches or self.port_counts:
            commands += ["--", f"--id=@{switch}", "create", "controller", target]
            commands += ["max_backoff=1000", "connection_mode=out-of-band"]
            commands += ["--", "add", "bridge", f"s{switch}", "controller", f"@{switch}"]
        self.ovs.run_vsctl(*commands)

    def start_controller(self, *apps, blocks=(), **options):
        """Spawn a controller with `apps` and `options`, and wait until every switch is ready.

        The stub engine sends `EngineReady(blocks)`, unless `blocks` is None.
        """
        is_first, controller = not self.controllers, self.spawn_controller(*apps, **options)
        if is_first:
            controller.wait_for_log("instantiating app .*ofp_handler")
            time.sleep(0.1)  # a switch that connects too early retries only after a second
            self.connect_switches()
        if blocks is not None and not options.get("real_engine"):
            controller.send_message(EngineReady(tuple(blocks)))
        controller.wait_for_log(r"switch \d+ is ready", len(self.port_counts))
        return controller

    def limit_table(self, switch, table_id, max_entries):
        """Make `switch` reject entries beyond `max_entries` in `table_id`."""
        commands = ["--", "--id=@table", "create", "Flow_Table", f"flow_limit={max_entries}"]
        commands += ["overflow_policy=refuse", "--", "set", "bridge", f"s{switch}"]
        self.ovs.run_vsctl(*commands, f"flow_tables:{table_id}=@table")

    def set_counting_mode(self, counting_mode):
        """If `counting_mode` is "packet-in", make every switch reject the probe for `learn`."""
        for switch in self.port_counts if counting_mode == "packet-in" else ():
            # With megaflows, a new entry is credited with packets of other flows.
            self.ovs.run_appctl("upcall/disable-megaflows")
            self.limit_table(switch, OVS_TABLES.learn, 0)

    def dump_flows(self, switch, table_id=None):
        """Return the `dump-flows` lines of `switch`, for `table_id` or for all tables."""
        filters = [] if table_id is None else [f"table={table_id}"]
        return self.ovs.run_ofctl("dump-flows", "--no-names", f"s{switch}", *filters).splitlines()[1:]

    def close(self):
        """Stop the controllers, print their logs, and close the hosts' sockets."""
        for controller in self.controllers:
            stop_process(controller.process)
            print(controller.log)
        for host in self.hosts:
            host.sock.close()

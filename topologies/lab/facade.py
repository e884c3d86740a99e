"""The `Lab` class: one interface to the network, the controller, replays and background traffic."""

import shutil
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from math import inf
from pathlib import Path
from typing import Any, Self

from detectors.events import Event
from detectors.model import Model
from detectors.result import AnalysisResult
from detectors.traces.trace import Trace
from ryu_app.options import Options, load_options
from topologies.lab.background_traffic import BackgroundScenario
from topologies.lab.block_history import BlockHistory
from topologies.lab.blocks import BlockQueries
from topologies.lab.commands import CommandRunner
from topologies.network.controller import ControllerProcess
from topologies.network.namespaces import Host, Network
from topologies.network.parameters import COUNTER_UPDATE_SECONDS, TUNED_OVS_CONFIG
from topologies.processes import LabError
from topologies.replay.addressing import AddressPools
from topologies.replay.host_mapping import HostMapping, find_endpoints
from topologies.replay.parameters import MAX_LOSS_FRACTION
from topologies.replay.raw_sockets import RawSocketPool
from topologies.replay.replay_clock import run_realtime_clock
from topologies.replay.runner import Replay, iter_chunks_until
from topologies.scenarios.loading import load_trace

DEFAULT_TOPOLOGY = "star,4"


class Lab(BlockQueries):
    """A sealed lab that starts on first use, and removes its processes and files on exit.

    `topo` and `settings` are passed to `configure`. Methods identify a host by its name, by its lab address,
    or after a replay by its address in the trace.

    >>> with Lab("ring", mode="alert") as lab:
    ...     lab.load_options().mode
    'alert'
    """

    def __init__(self, topo: str | None = None, **settings: Any) -> None:
        self._topo, self._apps = topo, ["ryu_app.ids"]
        self._ovs_config: Mapping[str, int] = TUNED_OVS_CONFIG
        self._config_file: Path | None = None
        self._overrides: dict[str, Any] = {}
        self._network: Network | None = None
        self._controller: ControllerProcess | None = None
        self._replay: Replay | None = None
        self._last_command_time = -inf
        self._controller_cleanup = ExitStack()
        self.background_scenarios: list[BackgroundScenario] = []
        self.configure(**settings)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: object, *_: object) -> None:
        try:
            if not exception_type:
                self.check_errors()
        finally:
            self.close()

    def close(self) -> None:
        """Remove the lab's processes and files."""
        try:
            self._stop_controller()
        finally:
            if self._network:
                self._network.close()
                self._commands.reap_processes()

    def check_errors(self) -> None:
        """Raise LabError if an app has raised, the controller has exited, or traffic did not start."""
        if self._network:
            self._commands.wait_for_starts()
            self._raise_new_errors()

    def configure(
        self,
        topo: str | None = None,
        apps: Sequence[str | Path] = (),
        config_file: str | Path | None = None,
        tuned: bool = True,
        **options: Any,
    ) -> None:
        """Configure the lab, before it starts.

        Args:
            topo: The topology, in the syntax of `--topo`.
            apps: Additional Ryu apps, as modules or files.
            config_file: A configuration file with a section `[ids]`.
            tuned: If false, keep Open vSwitch's defaults, which are too slow for a fast replay.
            options: Options of the section `[ids]`. They override `config_file`.
        """
        if self._network:
            raise LabError("configure() must be called before the lab starts")
        self._topo = topo or self._topo
        self._apps += map(str, [apps] if isinstance(apps, str | Path) else apps)
        self._config_file = Path(config_file) if config_file else self._config_file
        self._ovs_config = self._ovs_config if tuned else {}
        self._overrides |= {name: value for name, value in options.items() if value is not None}
        # Validate now, so that an error is raised here instead of being logged by the controller.
        if (effective_options := self.load_options()).model:
            model = Model.load(effective_options.model)
            for name in effective_options.detectors:
                model.build_detector(name)

    def load_options(self, **overrides: Any) -> Options:
        """Return the configured options, with `overrides` applied."""
        return load_options([self._config_file] if self._config_file else [], **self._overrides | overrides)

    def start(self, listener: socket.socket | None = None) -> Network:
        """Return the network, starting it and a real-time controller if needed.

        A new controller also serves its API on `listener`.
        """
        network = self._start_network(DEFAULT_TOPOLOGY)
        if not self._controller:
            gateway_ports = [network.hosts["gw"].switch_port] if "gw" in network.hosts else []
            gateways = [*self.load_options().gateways, *gateway_ports]
            overrides: dict[str, Any] = {"gateways": gateways, "speed": 1}
            if self._ovs_config:
                overrides["counter_lag"] = COUNTER_UPDATE_SECONDS
            self._start_controller(overrides, listener=listener)
        return network

    def replay(
        self,
        trace: Trace | str | Path,
        speed: float = 10,
        until: float = inf,
        on_progress: Callable[[Replay], object] = lambda replay: None,
        max_loss: float = MAX_LOSS_FRACTION,
    ) -> AnalysisResult:
        """Send `trace` through a new controller, whose clock then continues in real time.

        Args:
            trace: A Trace, the path of a trace, or the name of a scenario.
            speed: The maximum number of trace seconds per real second.
            until: The trace time at which to stop.
            on_progress: Called with the running replay about ten times a second.
            max_loss: Raise LabError if a larger fraction of the frames neither arrives nor is blocked.
        """
        options = self.load_options(speed=speed)
        trace = trace if isinstance(trace, Trace) else load_trace([trace], seed=options.seed)
        endpoints = find_endpoints(iter_chunks_until(trace, until))
        network = self._start_network(endpoints.default_topology)
        self._raise_new_errors()
        self._stop_controller()
        host_mapping = HostMapping(endpoints, network.interfaces, self._pools)
        replay = self._replay = Replay(trace, host_mapping, options, until)
        overrides = replay.build_controller_options(network.directory)
        controller = self._start_controller(overrides, external_clock=True)
        result = replay.send_trace(self._sockets, controller, on_progress)
        topology = self._topo or endpoints.default_topology
        result.extra["lab"] = {"topology": topology, "datapath": network.datapath}
        controller.clock_offset = replay.end_time - time.monotonic()
        self._controller_cleanup.enter_context(
            run_realtime_clock(controller.clock_driver, controller.clock_offset)
        )
        self._raise_new_errors()
        if loss := replay.describe_loss(max_loss):
            raise LabError(f"{loss} (max_loss={max_loss:g}): an app or a link does not forward them")
        return result

    def play(self, name: str, *hosts: str) -> BackgroundScenario:
        """Start the scenario `name` in the background. In an attack, `hosts` are attacker and victim."""
        all_hosts = self.start().interfaces
        selected = [*map(self.host, hosts)] or [
            host for host in all_hosts if host.name != "gw" and not host.is_router
        ]
        scenario = BackgroundScenario(name, selected, all_hosts, self._sockets, self._pools)
        self.background_scenarios.append(scenario)
        return scenario

    def host(self, who: str) -> Host:
        """Return the host with the name or address `who`."""
        hosts = self.start().hosts
        match = hosts.get(who)
        if not match and self._replay:
            with suppress(ValueError):
                match = self._replay.host_mapping.find_host(who)
        if match := match or next((host for host in hosts.values() if host.ip == who), None):
            return match
        raise LabError(f"no host has the name or address {who}; the hosts are {', '.join(hosts)}")

    def run(self, host: str, command: str, timeout: float = 60) -> subprocess.CompletedProcess[str]:
        """Run the shell `command` on `host`, for at most `timeout` seconds. `stdout` includes stderr.

        The host `c0` is the controller's namespace.
        """
        source = self._resolve_host(host)
        result = self._commands.run_command(source, command, timeout)
        self._last_command_time = time.monotonic() if source else self._last_command_time
        return result

    def spawn(self, host: str, command: str) -> Path:
        """Start the shell `command` on `host` and return its log's path. It may run until the lab exits."""
        source = self._resolve_host(host)
        return self._commands.spawn_command(source, command)

    def reachable(self, source: str, target: str, timeout: float = 2, port: int | None = None) -> bool:
        """Return whether `target` answers `source` within `timeout` seconds.

        The request is a ping, or a TCP connection to `port`. A port without a server raises LabError.
        """
        endpoints = self._resolve_host(source), self.host(target)
        try:
            return self._commands.check_reachability(*endpoints, port, timeout)
        finally:
            self._raise_new_errors()

    @property
    def controller(self) -> ControllerProcess:
        """The running controller."""
        self.start()
        assert self._controller
        return self._controller

    @property
    def events(self) -> list[Event]:
        """All events of the controller; after a replay, with the trace's addresses."""
        self.controller.check_running()
        self._raise_new_errors()
        events = self.controller.read_events()
        return list(map(self._replay.reverse_mapper.restore_addresses, events) if self._replay else events)

    def save_diagnostics(self, output_directory: Path) -> list[Path]:
        """Write the logs, configuration and flow tables to `output_directory`, and return their paths."""
        if not (network := self._network):
            return []
        output_directory.mkdir(parents=True, exist_ok=True)
        for pattern in ("*.log", "*.conf", "ovs/*.log", "state/eve.json"):
            for path in network.directory.glob(pattern):
                shutil.copy(path, output_directory)
        for switch in network.switches:
            with suppress(LabError):  # the switch may have failed
                (output_directory / f"{switch}.flows").write_text(network.ovs.run_ofctl("dump-flows", switch))
        return sorted(output_directory.iterdir())

    def _resolve_host(self, who: str) -> Host | None:
        self.start()
        return None if who == "c0" else self.host(who)

    def _get_traffic_end_time(self) -> float:
        return max([self._last_command_time, *(scenario.end_time for scenario in self.background_scenarios)])

    def _raise_new_errors(self) -> None:
        errors = self._commands.take_errors() + (self._controller.take_errors() if self._controller else [])
        for scenario in self.background_scenarios:
            if scenario.error:
                errors.append(scenario.error)
                scenario.error = None
        if errors:
            raise LabError("\n".join(errors))

    def _start_network(self, default_topology: str) -> Network:
        if not self._network:
            self._network = Network(self._topo or default_topology, self._ovs_config)
            self._commands = CommandRunner(self._network)
            self._sockets = RawSocketPool(self._network)
            self._pools = AddressPools(host.ip for host in self._network.interfaces if host.ip)
        return self._network

    def _start_controller(self, overrides: dict[str, Any], **process_options: Any) -> ControllerProcess:
        assert self._network
        controller = self._controller = ControllerProcess(
            self._network, self._apps, self._overrides | overrides, self._config_file, **process_options
        )
        self._block_history = BlockHistory(lambda block: bool(self.rules(block)))
        self._last_command_time = -inf
        self._controller_cleanup.callback(controller.stop)
        controller.wait_until_ready()
        return controller

    def _stop_controller(self) -> None:
        while self.background_scenarios:
            self.background_scenarios.pop().stop()
        self._controller_cleanup.close()
        self._controller = None

"""Runs a scenario on selected hosts in a background thread, in real time."""

import threading
import time
from collections import deque
from collections.abc import Sequence
from math import inf

import numpy as np

from detectors.errors import InputError
from detectors.flows.records import BENIGN, Records
from topologies import scenarios
from topologies.network.namespaces import Host
from topologies.replay.addressing import AddressPools, is_group_mac
from topologies.replay.host_mapping import Endpoint, HostMapping, TraceEndpoints
from topologies.replay.raw_sockets import RawSocketPool
from topologies.replay.replay_clock import ReplayClock
from topologies.replay.sender import PacketSender
from topologies.scenarios.builder import TrafficBuilder


class _StopRequested(Exception):
    """Ends the sender's thread."""


class BackgroundScenario:
    """A running scenario. The host `gw` sends for all other endpoints; without `gw` they are omitted.

    Args:
        name: The name of one attack or benign scenario.
        selected_hosts: The scenario's local hosts, in order. For an attack: the attacker, then the victim.
        all_hosts: Every host and router interface of the network.
        sockets: The hosts' raw sockets.
        pools: Provides the addresses of the other endpoints.
    """

    def __init__(
        self,
        name: str,
        selected_hosts: Sequence[Host],
        all_hosts: Sequence[Host],
        sockets: RawSocketPool,
        pools: AddressPools,
    ) -> None:
        if name not in (valid_names := [*scenarios.ATTACKS, *scenarios.BENIGN]):
            raise InputError(f"no scenario is named {name!r}; expected one of {', '.join(valid_names)}")
        if len(selected_hosts) < 2 or len(set(selected_hosts)) < len(selected_hosts):
            raise InputError(f"{name} needs at least two hosts, all different")
        if any(host.is_router for host in selected_hosts):
            raise InputError(f"{name} cannot run on a router")
        self.name, self.host_names = name, [host.name for host in selected_hosts]
        scenario_hosts = TrafficBuilder(0).make_local_hosts(np.arange(1, len(selected_hosts) + 1))
        pinned_hosts = {
            Endpoint(mac, (0, ip)): host_name
            for (mac, ip), host_name in zip(scenario_hosts.tolist(), self.host_names, strict=True)
        }
        exchanges = _generate_exchanges(name)
        if not any(host.name == "gw" for host in all_hosts):
            exchanges = _filter_by_macs(exchanges, scenario_hosts["mac"])
        if not len(exchanges):
            raise InputError(f"{name} needs more hosts, or a topology with a gateway named gw")
        exchanges["start"] -= exchanges["start"][0]
        self.duration_seconds = float((exchanges["start"] + exchanges["duration"]).max())
        self.end_time = -inf  # the monotonic time at which it finished
        self.error: str | None = None  # why it ended early
        self._stop_event = threading.Event()
        endpoints = TraceEndpoints(list(pinned_hosts), has_other_endpoints=True)
        host_mapping = HostMapping(endpoints, all_hosts, pools, pinned_hosts)
        sender = PacketSender(sockets, host_mapping, ReplayClock(1), self._check_stop_event)
        self._thread = threading.Thread(target=self._run_sender, args=(sender, exchanges), daemon=True)
        self._thread.start()

    @property
    def is_running(self) -> bool:
        """Whether the scenario is still sending."""
        return self._thread.is_alive()

    def wait(self) -> None:
        """Block until the scenario has finished."""
        self._thread.join()

    def stop(self) -> None:
        """Stop sending and wait for the thread to exit."""
        self._stop_event.set()
        self.wait()

    def _run_sender(self, sender: PacketSender, exchanges: Records) -> None:
        try:
            deque(sender.send_exchanges([exchanges]), maxlen=0)
        except _StopRequested:
            pass
        except Exception as error:  # otherwise a test would continue without this traffic
            self.error = f"the scenario {self.name} has failed: {error!r}"
        self.end_time = time.monotonic()

    def _check_stop_event(self) -> None:
        if self._stop_event.is_set():
            raise _StopRequested


def _generate_exchanges(name: str) -> Records:
    """Return the exchanges of the scenario `name`; for an attack, without its benign background."""
    exchanges = np.concatenate(list(scenarios.scenario(name).iter_chunks()))
    return exchanges[exchanges["label"] != BENIGN] if name in scenarios.ATTACKS else exchanges


def _filter_by_macs(exchanges: Records, macs: Records) -> Records:
    """Return the `exchanges` that need no sender outside `macs`."""
    has_receiver = np.isin(exchanges["dst_mac"], macs) | is_group_mac(exchanges["dst_mac"])
    return exchanges[np.isin(exchanges["mac"], macs) & (has_receiver | (exchanges["reverse_packets"] == 0))]

"""Coordinates all switches: their links, polling rounds and blocks. Every `now` is `time.monotonic()`."""

import logging
import os
import socket
from collections import defaultdict
from collections.abc import Set
from zlib import crc32

from detectors.events import Block, Release, Renewal
from detectors.rules import Rule, SwitchPort
from ryu_app.clock import Clock
from ryu_app.framework import ofp
from ryu_app.messages import (
    ArpAnnouncement,
    EarlyPollRequest,
    EngineReady,
    InheritedBlock,
    InheritedRelease,
    TopologyUpdate,
)
from ryu_app.openflow import forwarding
from ryu_app.openflow.arp import build_arp_announcement
from ryu_app.openflow.cookies import is_app_cookie
from ryu_app.openflow.decode import MalformedMessageError
from ryu_app.openflow.lldp import LldpSigner, is_probe
from ryu_app.openflow.packet_in import PacketIn
from ryu_app.openflow.parameters import (
    MAC_REFLUSH_DELAY_SECONDS,
    MAINTENANCE_INTERVAL_SECONDS,
    MIN_REINSTALL_INTERVAL_SECONDS,
)
from ryu_app.openflow.polling import PollScheduler
from ryu_app.openflow.switch import Switch, SwitchConfig
from ryu_app.openflow.topology import PortRole, Topology
from ryu_app.options import Options

log = logging.getLogger(__name__)

_REPLY_TYPES = (ofp.OFPT_ERROR, ofp.OFPT_MULTIPART_REPLY, ofp.OFPT_BARRIER_REPLY, ofp.OFPT_ROLE_REPLY)


class Controller:
    """The OpenFlow logic for `options` and the engine `clock`. `is_forwarding` enables built-in forwarding.

    After each call, `engine_outbox` holds the messages for the engine, and `get_send_buffers` returns the
    bytes for the switches.

    >>> controller = Controller(Options(), Clock(), is_forwarding=True)
    >>> controller.add_switch(now=0, datapath_id=1, up_ports={1, 2}, first_xid=0)
    >>> [datapath_id for datapath_id, _ in controller.get_send_buffers()]
    [1]
    """

    def __init__(self, options: Options, clock: Clock, is_forwarding: bool) -> None:
        self.switches: dict[int, Switch] = {}
        self.engine_outbox: list[object] = []
        controller_id = crc32(os.fsencode(f"{socket.gethostname()} {options.state_dir.resolve()}"))
        self._config = SwitchConfig(options, clock, is_forwarding, self.engine_outbox.append, controller_id)
        self._topology, self._lldp_signer = Topology(), LldpSigner()
        self._poll_scheduler = PollScheduler(options.poll_interval, clock)
        self._last_topology_update = TopologyUpdate({}, frozenset(), frozenset())
        self._tree_ports: set[SwitchPort] = set()
        # By datapath id and block id. None until the engine is ready; until then, installed rules are kept.
        self._blocks: dict[int, dict[int, Block]] | None = None
        self._mac_flushes: list[tuple[float, str | None]] = []  # (due time, MAC or None for all)
        self._next_maintenance_time = 0.0

    def add_switch(
        self,
        now: float,
        datapath_id: int,
        up_ports: Set[int],
        first_xid: int,
        down_ports: Set[int] = frozenset(),
        controller_address: tuple[str, int] = ("::", 0),
    ) -> None:
        """Register a new connection from `datapath_id` to `controller_address`, using xids from `first_xid`.

        `up_ports` and `down_ports` are the numbers of all its ports.
        """
        self._topology.remove_switch(datapath_id)
        switch = self.switches[datapath_id] = Switch(datapath_id, first_xid, self._config, controller_address)
        self.set_ports(datapath_id, up_ports, down_ports)
        switch.lease.check_lease(now, self._should_defer())

    def release_leases(self) -> None:
        """Hand every switch over to a standby controller."""
        for switch in self.switches.values():
            switch.lease.release_lease()

    def remove_switch(self, datapath_id: int) -> None:
        """Unregister `datapath_id`, whose connection has closed."""
        log.warning("switch %d has disconnected", datapath_id)
        self.switches.pop(datapath_id).is_poll_pending = False
        self._topology.remove_switch(datapath_id)

    def set_ports(self, datapath_id: int, up_ports: Set[int], down_ports: Set[int] = frozenset()) -> None:
        """Replace the `up_ports` and the `down_ports` of `datapath_id`."""
        switch = self.switches[datapath_id]
        switch.up_ports, switch.down_ports = up_ports, down_ports
        if datapath_id in self._topology.ports:
            self._topology.set_ports(datapath_id, up_ports)

    def handle_switch_message(self, now: float, datapath_id: int, data: bytes) -> bytes | None:
        """Process the raw message `data` from `datapath_id`. Return the message for other apps, if any."""
        switch, message_type = self.switches[datapath_id], data[1]
        try:
            if message_type == ofp.OFPT_FLOW_REMOVED:
                if not is_app_cookie(cookie := int.from_bytes(data[8:16])):
                    return data
                switch.handle_flow_removed(now, cookie, data)
                return None
            if message_type == ofp.OFPT_PACKET_IN:
                return None if self._handle_packet_in(now, switch, PacketIn.from_bytes(data)) else data
            if message_type == ofp.OFPT_ROLE_REPLY:
                switch.lease.role = int.from_bytes(data[8:12])
            if message_type not in _REPLY_TYPES or not switch.channel.handle_reply(data):
                return switch.filter_stats_reply(data) if message_type == ofp.OFPT_MULTIPART_REPLY else data
        except MalformedMessageError as error:
            switch.report_error(f"sent a malformed message: {error}")
            return None
        if switch.discovered_roles is not None:
            self._topology.add_switch(now, datapath_id, switch.up_ports, switch.discovered_roles)
            switch.discovered_roles = None
        elif not switch.pipeline and datapath_id in self._topology.ports:
            self._topology.remove_switch(datapath_id)
        if message_type == ofp.OFPT_MULTIPART_REPLY and not switch.is_poll_pending:
            self._advance_polling(now)
        return None

    def handle_engine_messages(self, now: float, messages: list[object]) -> None:
        """Apply the block changes and the requests in `messages`, and ignore the other messages."""
        for message in messages:
            match message:
                case EarlyPollRequest():
                    self._poll_scheduler.request_early_poll()
                case EngineReady(blocks):
                    self._blocks = defaultdict(dict)
                    for block in blocks:
                        self._store_block(block)
                case Block():
                    self._store_block(message)
                    self._flush_spoofed_macs(now, message)
                case Renewal(_, block):
                    self._store_block(block)
                case Release(_, block) if self._blocks is not None:
                    self._blocks[block.rule.switch].pop(block.id, None)
                case InheritedRelease(block):
                    switch = self.switches.get(block.switch_port[0])
                    if switch and block in switch.inherited_blocks:
                        switch.block_installer.remove_block(now, block.id)
                case ArpAnnouncement((datapath_id, port)) if datapath_id in self._topology.ports:
                    self.switches[datapath_id].send_packet_out(port, build_arp_announcement(message))
        self._run_maintenance(now)

    def run_timers(self, now: float) -> None:
        """Run the probes, topology updates, maintenance and polls that are due at `now`."""
        for switch_port in self._topology.schedule_probes(now):
            self._send_probe(now, switch_port)
        if self._topology.has_changed:
            self._apply_topology(now)
        if now >= self._next_maintenance_time:
            self._run_maintenance(now)
        self._advance_polling(now)

    def get_send_buffers(self) -> list[tuple[int, bytearray]]:
        """Return the non-empty send buffers with their datapath ids. The caller clears those it sends."""
        return [
            (datapath_id, send_buffer)
            for datapath_id, switch in self.switches.items()
            if (send_buffer := switch.channel.send_buffer)
        ]

    def _get_monitored_switches(self) -> list[Switch]:
        return [self.switches[datapath_id] for datapath_id in self._topology.ports]

    def _advance_polling(self, now: float) -> None:
        if self._blocks is None:
            return
        if poll := self._poll_scheduler.advance_round(now, self._get_monitored_switches()):
            self.engine_outbox.append(poll)

    def _store_block(self, block: Block) -> None:
        if block.enforced and self._blocks is not None:
            self._blocks[block.rule.switch][block.id] = block

    def _run_maintenance(self, now: float) -> None:
        self._next_maintenance_time = now + MAINTENANCE_INTERVAL_SECONDS
        should_defer = self._should_defer()
        for switch in self.switches.values():
            switch.channel.expire_requests(now)
            switch.lease.check_lease(now, should_defer)
            if switch.needs_reinstall and now >= switch.last_query_time + MIN_REINSTALL_INTERVAL_SECONDS:
                self._topology.remove_switch(switch.datapath_id)
                switch.query_capabilities(now)
            switch.verify_tables(now)
        previous = self._last_topology_update
        self._topology.has_changed |= self._get_switch_states() != (previous.conditions, previous.standby)
        self._topology.has_changed |= self._list_inherited_blocks() != previous.inherited_blocks
        if self._blocks is not None:
            for switch in self._get_monitored_switches():
                switch.block_installer.sync_blocks(now, self._blocks[switch.datapath_id])
        for mac in {mac for due_time, mac in self._mac_flushes if due_time <= now}:
            self._flush_macs(now, mac)
        self._mac_flushes = [(due_time, mac) for due_time, mac in self._mac_flushes if due_time > now]

    def _should_defer(self) -> bool:
        """Return whether another controller should get all switches. Of two holders, the lower id wins."""
        leases = [switch.lease for switch in self.switches.values()]
        rival_ids = [lease.rival_id for lease in leases if lease.rival_id is not None]
        has_lease = any(lease.is_held for lease in leases)
        return bool(rival_ids) and (not has_lease or min(rival_ids) < self._config.controller_id)

    def _get_switch_states(self) -> tuple[dict[int, tuple[str, ...]], frozenset[int]]:
        """Return the `conditions` and the `standby` of a `TopologyUpdate`."""
        switches = self.switches.values()
        return (
            {switch.datapath_id: texts for switch in switches if (texts := switch.list_conditions())},
            frozenset(switch.datapath_id for switch in switches if switch.lease.is_held is False),
        )

    def _list_inherited_blocks(self) -> tuple[InheritedBlock, ...]:
        return tuple(block for switch in self.switches.values() for block in switch.inherited_blocks)

    def _flush_spoofed_macs(self, now: float, block: Block) -> None:
        """Schedule MAC flushes for `block`: the switches may have learned another host's MAC at its port."""
        match block:
            case Block(enforced=True, rule=Rule(action="drop", src=None, dst=None, protocol=None, mac=mac)):
                self._mac_flushes += [(now, mac), (now + MAC_REFLUSH_DELAY_SECONDS, mac)]

    def _flush_macs(self, now: float, mac: str | None) -> None:
        for switch in self._get_monitored_switches() if self._config.is_forwarding else ():
            switch.channel.send_request(now, "flushing learned MACs", forwarding.build_mac_flush(mac))

    def _handle_packet_in(self, now: float, switch: Switch, packet: PacketIn) -> bool:
        if is_probe(packet.frame):
            receiver = (switch.datapath_id, packet.in_port)
            source = self._lldp_signer.verify_probe(now, packet.frame)
            if source and self._topology.record_probe(receiver, source):
                self._send_probe(now, receiver)
            return True
        if is_consumed := is_app_cookie(packet.cookie):
            switch.handle_packet_in(now, packet)
        return is_consumed

    def _send_probe(self, now: float, switch_port: SwitchPort) -> None:
        datapath_id, port = switch_port
        if port != ofp.OFPP_LOCAL:
            self.switches[datapath_id].send_packet_out(port, self._lldp_signer.build_probe(now, switch_port))

    def _apply_topology(self, now: float) -> None:
        roles, previous = self._topology.compute_roles(now), self._last_topology_update
        port_roles = {
            (datapath_id, port): role for datapath_id, ports in roles.items() for port, role in ports.items()
        }
        switches = self._get_monitored_switches()
        counting_modes = {switch.datapath_id: switch.counting_mode for switch in switches}
        down_ports = {(switch.datapath_id, port) for switch in switches for port in switch.down_ports}
        up_ports, links = frozenset(port_roles), frozenset(self._topology.links)
        current = self._last_topology_update = TopologyUpdate(
            counting_modes,
            up_ports,
            links,
            *self._get_switch_states(),
            up_ports | down_ports,
            self._list_inherited_blocks(),
        )
        for datapath_id, conditions in current.conditions.items():
            for condition in set(conditions).difference(previous.conditions.get(datapath_id, ())):
                log.warning("switch %d %s", datapath_id, condition)
        for link in sorted(previous.links ^ current.links):
            state = "up" if link in current.links else "down"
            log.info("link between switch %d port %d and switch %d port %d is %s", *link[0], *link[1], state)
        for switch in switches:
            switch.set_roles(now, roles[switch.datapath_id])
        tree_ports = {switch_port for switch_port, role in port_roles.items() if role is PortRole.TRUNK}
        removed_ports = (previous.ports - current.ports) | (self._tree_ports - tree_ports)
        if any(datapath_id in roles for datapath_id, _ in removed_ports):
            self._flush_macs(now, None)  # the paths to the hosts may have changed
        self._tree_ports = tree_ports
        if current != previous:
            self.engine_outbox.append(current)

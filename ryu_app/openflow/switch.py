"""One connected switch: its capabilities, its installed entries and its counters."""

import logging
import math
from collections.abc import Callable, Set
from dataclasses import dataclass

import numpy as np

from detectors.simulation.enforcement import compute_sample_period
from ryu_app.clock import Clock
from ryu_app.framework import ofp, parser
from ryu_app.messages import BlockInstalled, InheritedBlock, SwitchFault
from ryu_app.openflow.audit import TableAudit
from ryu_app.openflow.blocks import BLOCK_KINDS, BlockInstaller
from ryu_app.openflow.capabilities import Capabilities, query_capabilities
from ryu_app.openflow.channel import Channel, RequestResult
from ryu_app.openflow.cookies import (
    ID_MASK,
    POLLED_COOKIE,
    POLLED_COOKIE_MASK,
    CookieKind,
    build_cookie,
    is_kind,
)
from ryu_app.openflow.counters import FlowStatsCollector, Reading, SpikeDetector
from ryu_app.openflow.decode import FLOW_STATS, FlowStatsBuffer, MalformedMessageError
from ryu_app.openflow.forwarding import FALLBACK_TABLES
from ryu_app.openflow.in_band import IN_BAND_FAULT, InBandProbe
from ryu_app.openflow.inherited_blocks import describe_inherited_blocks
from ryu_app.openflow.installer import PipelineInstaller
from ryu_app.openflow.lease import Lease
from ryu_app.openflow.log_limiter import LogRateLimiter
from ryu_app.openflow.ovs_pipeline import OvsPipeline
from ryu_app.openflow.packet_in import PacketIn, PacketInHandler
from ryu_app.openflow.parameters import MAX_SWITCH_LOG_MESSAGES
from ryu_app.openflow.pipeline import PROBE_METER_ID, Pipeline
from ryu_app.openflow.stats_filter import StatsFilter
from ryu_app.openflow.tables import MAX_TIMEOUT_SECONDS, build_flow_stats_request
from ryu_app.openflow.topology import PortRole
from ryu_app.options import Options

log = logging.getLogger(__name__)

_NO_METERS_FAULT = "has no meters: rate limits are not enforced, and dropped traffic still loads its tables"


@dataclass(frozen=True, slots=True)
class SwitchConfig:
    """The configuration that all switches share."""

    options: Options
    clock: Clock
    is_forwarding: bool  # ryu-ids forwards, not another app
    send_to_engine: Callable[[BlockInstalled | SwitchFault], None]
    controller_id: int  # identifies this controller in a lease, across restarts


class Switch:
    """The state of one switch connection. It is set up as soon as this controller holds its `lease`.

    Args:
        datapath_id: the switch's datapath id.
        first_xid: the first xid of its `Channel`.
        config: the shared configuration.
        controller_address: the host and port to which the switch has connected.

    Attributes:
        pipeline: None while the switch is not monitored.
        discovered_roles: the port roles that were found in the tables, until the caller takes them.
    """

    def __init__(
        self, datapath_id: int, first_xid: int, config: SwitchConfig, controller_address: tuple[str, int]
    ) -> None:
        self.datapath_id, self._config = datapath_id, config
        self.up_ports: Set[int] = set()
        self.down_ports: Set[int] = set()
        self.channel = Channel(first_xid, self.report_error)
        self.lease = Lease(self.channel, config.controller_id, self._handle_lease_change)
        self.in_band_probe = InBandProbe(self.channel, controller_address)
        self.stats_filter = StatsFilter()
        self.pipeline: Pipeline | None = None
        self.discovered_roles: dict[int, PortRole] | None = None
        self.is_poll_pending = self._is_aggregate_pending = self.needs_reinstall = self._is_takeover = False
        self.last_query_time = 0.0
        self._unmonitored_reason: str | None = None
        self._log_limiter = LogRateLimiter(MAX_SWITCH_LOG_MESSAGES)
        self._audit = TableAudit(self.channel, self._handle_damaged_entries)
        self._spike_detector = SpikeDetector()

    @property
    def counting_mode(self) -> str:
        """How counting entries are added: "learn" or "packet-in"."""
        return "learn" if self.pipeline and self.pipeline.has_learn else "packet-in"

    @property
    def inherited_blocks(self) -> tuple[InheritedBlock, ...]:
        """The blocks in the switch that another controller had installed when this one took over."""
        return self.block_installer.inherited_blocks if self.pipeline else ()

    def list_conditions(self) -> tuple[str, ...]:
        """Return the lasting faults of the switch."""
        if not self.pipeline:
            return (self._unmonitored_reason,) if self._unmonitored_reason else ()
        conditions = {
            IN_BAND_FAULT: self.in_band_probe.is_in_band,
            _NO_METERS_FAULT: not self.pipeline.has_meters,
            describe_inherited_blocks(self.inherited_blocks): self.inherited_blocks,
        }
        return tuple(text for text, is_present in conditions.items() if is_present)

    def _handle_lease_change(self, now: float, is_held: bool) -> None:
        if is_held:
            self.query_capabilities(now)
            return
        self.pipeline = self.discovered_roles = self._unmonitored_reason = None
        self.needs_reinstall, self._is_takeover = False, True
        log.info("switch %d is on standby: it is left to another controller", self.datapath_id)

    def query_capabilities(self, now: float) -> None:
        """Query the switch at `now`. The last reply installs the pipeline and sets `discovered_roles`."""
        self.pipeline = self.discovered_roles = None
        self.needs_reinstall, self.last_query_time = False, now
        query_capabilities(now, self.channel, self._handle_capabilities)

    def _handle_capabilities(self, capabilities: Capabilities | None) -> None:
        if not self.lease.is_held:
            return
        if not capabilities:
            self.report_error("does not reply to barrier requests; retrying")
            self.needs_reinstall = True
            return
        config, options = self._config, self._config.options
        if capabilities.learn_error and not config.is_forwarding:
            self._unmonitored_reason = (
                "is not monitored: without Open vSwitch's extensions it cannot be shared with another "
                f"forwarding app ({capabilities.learn_error})"
            )
            return
        idle_timeout = math.ceil(min(options.idle_timeout / config.clock.speed, MAX_TIMEOUT_SECONDS))
        pipeline_class = Pipeline if capabilities.learn_error else OvsPipeline
        pipeline = self.pipeline = pipeline_class(capabilities.max_meter_id > 0, idle_timeout)
        self.discovered_roles = dict(capabilities.port_roles)
        self._packet_in_handler = None if pipeline.has_learn else PacketInHandler(idle_timeout)
        self._collector = FlowStatsCollector(self.datapath_id, idle_timeout, self._packet_in_handler)
        self.block_installer = BlockInstaller(
            self.channel, pipeline, capabilities, config.clock, compute_sample_period(options.block_seconds),
            self._report_block_result, self._is_takeover,
        )  # fmt: skip
        self._installer = PipelineInstaller(
            self.channel, pipeline, capabilities.port_roles, options.table_size, config.is_forwarding,
            self.report_error, self._audit.reset_reference,
        )  # fmt: skip
        self._installer.install_base_entries(capabilities.request_time, capabilities.has_chained_miss)

    def set_roles(self, now: float, roles: dict[int, PortRole]) -> None:
        """Apply `roles`, which are keyed by port, at `now`."""
        if self.pipeline:
            self._installer.set_roles(now, roles, self._log_ready)

    def _log_ready(self) -> None:
        forwarder = "ryu-ids" if self._config.is_forwarding else "another app"
        port_count = len(self.up_ports - {ofp.OFPP_LOCAL})
        modes = f"counted by {self.counting_mode}, forwarded by {forwarder}"
        log.info("switch %d is ready: %d ports, %s", self.datapath_id, port_count, modes)

    def verify_tables(self, now: float) -> None:
        """Start the audit and the in-band probe, if they are due at `now`."""
        if self.pipeline and self._audit.is_due(now):
            block_counts = self.block_installer.count_expected_entries()
            meters = {PROBE_METER_ID: build_cookie(CookieKind.STATIC)} if self.pipeline.has_meters else {}
            meters |= self.block_installer.map_meter_cookies()
            self._audit.start_audit(now, self._installer.count_expected_entries() + block_counts, meters)
        if self.pipeline and self.pipeline.has_learn:
            self.in_band_probe.send_probes(now)

    def _handle_damaged_entries(self, cookies: Set[int]) -> None:
        for cookie in cookies if self.pipeline else ():
            if any(is_kind(cookie, kind) for kind in BLOCK_KINDS):
                self.block_installer.schedule_reinstall(cookie & ID_MASK)
            else:
                self.report_error(
                    "had ryu-ids entries deleted or modified by another program; reinstalling them"
                )
                self.needs_reinstall = True

    def filter_stats_reply(self, data: bytes) -> bytes | None:
        """Return the multipart reply `data` as other apps receive it, or None to withhold it."""
        meter_ids, table_counts = {PROBE_METER_ID}, {}
        if self.pipeline:
            meter_ids |= self.block_installer.meter_ids
        if self.pipeline and self.pipeline.has_learn:
            table_counts = dict.fromkeys(FALLBACK_TABLES, int(self._config.is_forwarding))
            table_counts[0] += 2  # the lease and the pipeline's entry point
        return self.stats_filter.rewrite_reply(data, meter_ids, table_counts)

    def request_flow_stats(self, now: float) -> bool:
        """Request the counters. Return False, and send nothing, if the previous request is still pending."""
        if self.is_poll_pending:
            return False
        self.is_poll_pending = True
        request = build_flow_stats_request(POLLED_COOKIE, POLLED_COOKIE_MASK)
        self.channel.send_request(now, "a poll", [request], self._handle_flow_stats)
        return True

    def _handle_flow_stats(self, result: RequestResult) -> None:
        self.is_poll_pending = False
        if result.error:
            self.report_error(result.format_error())
            return
        buffer = FlowStatsBuffer.from_bytes(result.body, FLOW_STATS)
        self._collector.add_poll(result.request_time, buffer)
        if self.pipeline:
            self.block_installer.update_counters(result.request_time, buffer, self.datapath_id)

    def request_aggregate_stats(self, now: float, on_spike: Callable[[], None]) -> None:
        """Request the counting table's totals unless already pending; call `on_spike` if they spike."""

        def handle_result(result: RequestResult) -> None:
            self._is_aggregate_pending = False
            if self._spike_detector.detect_spike(result.body):
                on_spike()

        if self.pipeline and not self._is_aggregate_pending:
            self._is_aggregate_pending, table_id = True, self.pipeline.tables.count
            request = parser.OFPAggregateStatsRequest(
                None, 0, table_id, ofp.OFPP_ANY, ofp.OFPG_ANY, 0, 0, parser.OFPMatch()
            )
            self.channel.send_request(now, "an aggregate statistics request", [request], handle_result)

    def pop_readings(self, now: float) -> list[Reading]:
        """Return and clear the readings that are buffered at `now`, without those of trunks.

        A trunk is counted as an edge port until its peer switch connects.
        """
        try:
            readings = self._collector.pop_readings()
        except MalformedMessageError as error:
            self.report_error(f"sent a malformed FlowRemoved message: {error}")
            return []
        readings += self.block_installer.iter_readings(now)
        roles = self._installer.roles
        trunks = [port for port, role in roles.items() if role in (PortRole.TRUNK, PortRole.BACKUP)]
        for index, (entries, read_times) in enumerate(readings):
            if not (is_edge := ~np.isin(entries["port"], trunks)).all():
                readings[index] = entries[is_edge], np.broadcast_to(read_times, is_edge.shape)[is_edge]
        return readings

    def handle_flow_removed(self, now: float, cookie: int, message: bytes) -> None:
        """Process the FlowRemoved `message` for the ryu-ids entry with `cookie`."""
        if not self.pipeline:
            return
        if is_kind(cookie, CookieKind.COUNT):
            self._collector.add_flow_removed(now, message)
        else:
            self._handle_damaged_entries({cookie})

    def handle_packet_in(self, now: float, packet: PacketIn) -> None:
        """Process `packet`, which a ryu-ids entry has sent."""
        if not self.pipeline:
            return
        if is_kind(packet.cookie, CookieKind.STATIC):
            self.in_band_probe.handle_frame(packet.frame)
        elif is_kind(packet.cookie, CookieKind.SAMPLE):
            self.block_installer.handle_packet_in(now, packet)
        elif self._packet_in_handler and (quota := self._installer.quota):
            messages = self._packet_in_handler.handle_packet(now, packet, quota)
            if messages:
                self.channel.send_request(now, "adding an entry for a packet-in", messages)

    def send_packet_out(self, port: int, frame: bytes) -> None:
        """Send `frame` out of `port`."""
        actions = [parser.OFPActionOutput(port)]
        packet_out = parser.OFPPacketOut(None, ofp.OFP_NO_BUFFER, ofp.OFPP_CONTROLLER, actions, frame)
        self.channel.send_messages([packet_out])

    def report_error(self, message: str, block_id: int | None = None) -> None:
        """Log `message` and send it to the engine, rate-limited. `block_id` names a rejected block."""
        engine_time = self._config.clock.get_time()
        if self._log_limiter.should_log(engine_time / self._config.clock.speed, message):
            log.warning("switch %d %s", self.datapath_id, message)
            self._config.send_to_engine(SwitchFault(engine_time, self.datapath_id, message, block_id))

    def _report_block_result(self, block_id: int, error: str | None) -> None:
        if error:
            self.report_error(error, block_id)
        else:
            self._spike_detector.reset_peak()
            self._audit.request_audit()
            self._config.send_to_engine(BlockInstalled(block_id))

"""The engine of a running controller, connected to its detector ensemble, its store and its outputs."""

import logging
import time
from dataclasses import asdict, replace
from itertools import islice

import numpy as np

from detectors.engine import Engine
from detectors.events import Block, Event, Release, get_event_type
from detectors.flows.records import ENTRY, Records
from detectors.response.block_table import OPERATOR
from detectors.rules import Rule
from detectors.traces.labels import LabelIndex
from ryu_app.clock import Clock
from ryu_app.messages import (
    EarlyPollRequest,
    EngineReady,
    InheritedBlock,
    InheritedRelease,
    Poll,
    TopologyUpdate,
)
from ryu_app.options import Options
from ryu_app.store.database import CORRUPTION_ERRORS
from ryu_app.store.directory import StateDirectory
from ryu_app.store.event_state import convert_event_times
from ryu_app.store.writer import EventStore
from ryu_app.workers.activity import ActivityTracker
from ryu_app.workers.arp_repair import is_arp_drop, iter_arp_repairs
from ryu_app.workers.baseline_saver import BaselineSaver
from ryu_app.workers.event_outputs import EventOutputs
from ryu_app.workers.host_list import list_hosts
from ryu_app.workers.ipc import IpcChannel
from ryu_app.workers.parameters import (
    HEARTBEAT_INTERVAL_SECONDS,
    MAX_ARP_REPAIRS,
    MAX_INSTALL_WAIT_SECONDS,
    SNAPSHOT_INTERVAL_FACTOR,
    WARMUP_LOG_STEPS,
)
from ryu_app.workers.precompile import compile_kernels
from ryu_app.workers.requests import EngineInitialState, EngineReport, OptionsUpdate, format_warmup
from ryu_app.workers.snapshots import SnapshotWriter
from ryu_app.workers.training import PersistentEnsemble

log = logging.getLogger(__name__)


class EngineService:
    """Runs an `Engine` with `options` on `clock`.

    Each event is first saved in `directory`, and only then sent to the controller through `channel`.
    """

    def __init__(
        self, channel: IpcChannel, options: Options, directory: StateDirectory, clock: Clock
    ) -> None:
        self.options, self.clock = options, clock
        self.store = EventStore(directory.database_file, options.keep_events, options.keep_days, clock)
        self.ensemble = PersistentEnsemble(options, directory.models_directory)
        self.engine = Engine(self.ensemble.model, options, self.ensemble, options.label_share)
        self.snapshots = SnapshotWriter(self.engine, self.store)
        self.topology = TopologyUpdate({}, frozenset(), frozenset())
        self.installed_block_ids: set[int] = set()
        self._new_arp_rules: list[Rule] = []
        self._start_time = clock.get_time()
        self.activity = ActivityTracker(self._start_time, options.poll_interval)
        self._channel, self._directory = channel, directory
        self._outputs = EventOutputs(options, directory)
        self._baseline_saver = BaselineSaver(self.engine, directory.baseline_file)
        self._label_index = LabelIndex(options.labels_file) if options.labels_file else None
        self._next_report_time = self._next_host_count_time = 0.0
        self._last_poll_time = self._install_deadline = 0.0
        self._host_count, self._logged_warmup_step = 0, -1
        self._has_saved_blocks = False  # the controller knows the blocks of the database

    def restore_state(self, initial_state: EngineInitialState) -> None:
        """Restore `initial_state` and the saved state, and send `EngineReady` once it is able to block."""
        compile_kernels(self.ensemble.model, self.options)
        store, engine, now = self.store, self.engine, self._start_time
        if initial_state.has_saved_blocks:
            store.blocks.clear()
        for block in initial_state.blocks:
            store.blocks[block.id] = convert_event_times(block, self.clock.to_unix)
        store.next_id = max(store.next_id, initial_state.next_id)
        events = self._restore_policy(now)
        self._baseline_saver.restore_baseline(now)
        events += engine.step(now, np.zeros(0, ENTRY))
        was_loaded = store.is_loaded
        self._save_events(events)
        self.installed_block_ids = set(initial_state.installed_block_ids)
        self._log_warmup_progress()
        self.send_report()
        self._channel.send_message(EngineReady(tuple(engine.blocks.values())))
        self._has_saved_blocks = was_loaded
        self.send_report()
        if initial_state.topology.switches:
            self.update_topology(initial_state.topology)

    def process_poll(self, poll: Poll) -> None:
        """Score the flow entries of `poll`, and publish the resulting events."""
        processing_start, engine, activity = time.monotonic(), self.engine, self.activity
        dropped_count = activity.add_drop_counts(poll.dropped_packets, self.store.blocks)
        # A poll that was queued before this process started would move the engine's time backwards.
        if poll.now >= self._start_time:
            entries = self._label_index.assign_labels(poll.entries) if self._label_index else poll.entries
            events = engine.step(poll.now, entries)
            step_totals = {
                "activity": asdict(engine.step_stats),
                "confusion": engine.confusion_matrix,
                "dropped": dropped_count,
            }
            series = activity.add_step(engine.step_stats)
            self.store.add_step(self.clock.to_unix(poll.now), step_totals, series)
            self.publish_events(events)
            self._repair_arp_caches(entries)
            if engine.early_poll_requested:
                self._channel.send_message(EarlyPollRequest())
            self._outputs.record_poll(poll.now, entries)
        self._last_poll_time = poll.now
        self._report_progress()
        self.snapshots.store_if_due()
        self._log_warmup_progress()
        activity.totals.polls += 1
        activity.totals.entries += len(poll.entries)
        activity.totals.poll_seconds += time.monotonic() - processing_start

    def confirm_block(self, block_id: int) -> None:
        """Record that a switch has installed the rule of `block_id`."""
        self.installed_block_ids.add(block_id)
        if (block := self.engine.blocks.get(block_id)) and is_arp_drop(block.rule):
            self._new_arp_rules.append(block.rule)
        self._report_progress()

    def update_topology(self, topology: TopologyUpdate) -> None:
        """Pass the ports and links of `topology` to the engine, and publish the resulting events."""
        self.topology, now = topology, self.clock.get_time()
        if inherited_ids := [block.id for block in topology.inherited_blocks]:  # a cookie holds the id
            self.engine.restore_state(now, (), None, max(inherited_ids) + 1)
        trunk_ports = {switch_port for link in topology.links for switch_port in link}
        self.publish_events(
            self.engine.update_ports(now, topology.ports, trunk_ports, topology.existing_ports)
        )

    def release_inherited_block(self, block: InheritedBlock) -> None:
        """Have the controller remove the rule of `block`."""
        log.info("released block %d of the previous controller, on %s", block.id, block)
        self._channel.send_message(InheritedRelease(block))

    def update_options(self, update: OptionsUpdate) -> None:
        """Apply the reloaded options in `update`, and publish the resulting events."""
        self.options, now = self.options.model_copy(update=asdict(update)), self.clock.get_time()
        self.publish_events(
            self.engine.set_allowlist(now, update.allow) + self.engine.set_mode(now, update.mode)
        )

    def run_maintenance(self) -> None:
        """Do the work that does not depend on polls. Call this between messages, and when there are none."""
        now = self.clock.get_time()
        # A detector's block is left to the next poll, which may renew it. Without a switch there is none.
        if now >= self.engine.next_block_expiry and (
            not self.topology.switches
            or any(block.until <= now and block.detector == OPERATOR for block in self.engine.blocks.values())
        ):
            self.publish_events(list(self.engine.expire_blocks(now)))
        if self.store.write_error:
            self.publish_events([])  # the database may be writable again
        self._baseline_saver.save_if_due(now)
        if time.monotonic() >= self._next_report_time:
            self.send_report()

    def publish_events(self, events: list[Event], *, durable: bool = False) -> bool:
        """Save `events` and send them to the controller. Return whether saving succeeded.

        They are sent even if it failed. `durable` is passed to `EventStore.commit`.
        """
        is_saved = self._save_events(events, durable)
        for event in events:
            self._channel.send_message(event)
            if isinstance(event, Block):
                self._install_deadline = time.monotonic() + MAX_INSTALL_WAIT_SECONDS
        if events:
            self.installed_block_ids.intersection_update(self.store.blocks)
        if self.store.is_loaded and not self._has_saved_blocks:  # the database has only now become readable
            self._save_events(self._restore_policy(self.clock.get_time()))
            self._channel.send_message(EngineReady(tuple(self.engine.blocks.values())))
            self._has_saved_blocks = True
        return is_saved

    def send_report(self) -> None:
        """Send a heartbeat, and the engine's part of the status."""
        start_time, store, ensemble = time.monotonic(), self.store, self.ensemble
        if start_time >= self._next_host_count_time:  # its cost grows with the site
            _, self._host_count = list_hosts(self.engine, limit=0)
            self._next_host_count_time = start_time + SNAPSHOT_INTERVAL_FACTOR * (
                time.monotonic() - start_time
            )
        faults = (
            store.write_error,
            store.corruption_error,
            *self._outputs.list_faults(),
            *self._baseline_saver.list_faults(),
        )
        totals = replace(
            self.activity.totals,
            flows_not_sampled=ensemble.unsampled_flow_count,
            updates_refused=ensemble.rejected_update_count,
            notifications_sent=self._outputs.notifier.sent_count,
            notifications_failed=self._outputs.notifier.failed_count,
        )
        self._channel.send_heartbeat()
        self._channel.send_message(
            EngineReport(
                children=tuple(ensemble.get_worker_health()),
                faults=tuple(filter(None, faults)),
                hosts=self._host_count,
                totals=totals,
                activity=self.activity.series_values,
                warmup=self.engine.anomaly_path.get_status(),
                is_state_loaded=self._has_saved_blocks,
            )
        )
        self._next_report_time = start_time + HEARTBEAT_INTERVAL_SECONDS / 2

    def close(self) -> None:
        """Save all state, and stop the training workers."""
        self.snapshots.store_snapshot(has_current_hosts=True)
        self.store.close()
        self._outputs.flush_recording()
        self._baseline_saver.close(self.clock.get_time())
        self.ensemble.save_checkpoint()
        self.ensemble.close()
        self._outputs.notifier.close()

    def _restore_policy(self, now: float) -> list[Event]:
        """Add the store's blocks and snapshot to the engine at `now`, and return the resulting events."""
        store, engine, clock = self.store, self.engine, self.clock
        store.set_value("clock", [clock.to_unix(0), clock.speed])
        new_block_ids = sorted(store.blocks.keys() - engine.blocks.keys())
        blocks = [convert_event_times(store.blocks[block_id], clock.from_unix) for block_id in new_block_ids]
        engine.restore_state(now, filter(self._is_valid_in_mode, blocks), None, store.next_id)
        try:
            engine.restore_state(now, (), store.get_value("policy"), store.next_id, store.clock_step)
        except CORRUPTION_ERRORS as error:
            store.set_value("unreadable_policy", store.get_value("policy"))  # the next snapshot replaces it
            self._outputs.report_file_error(
                self._directory.database_file,
                f"the saved hosts, offence counts and suppressions have an unsupported format ({error})",
            )
        self.snapshots.store_snapshot(has_current_hosts=True)
        releases = [
            Release(now, block, "the mode has changed")
            for block in blocks
            if not self._is_valid_in_mode(block)
        ]
        return [*releases, *engine.set_allowlist(now, self.options.allow)]

    def _repair_arp_caches(self, entries: Records) -> None:
        """Undo the claims in `entries` of the spoofers whose rules were installed before this poll."""
        while self._new_arp_rules:
            announcements = iter_arp_repairs(self._new_arp_rules.pop(), entries, self.engine.baseline.hosts)
            for announcement in islice(announcements, MAX_ARP_REPAIRS):
                self._channel.send_message(announcement)

    def _report_progress(self) -> None:
        """Let a replay's clock advance, unless a new block is still on its way to its switch."""
        enforced_ids = (block.id for block in self.store.blocks.values() if block.enforced)
        if time.monotonic() > self._install_deadline or self.installed_block_ids.issuperset(enforced_ids):
            self.clock.write_progress(self._last_poll_time)

    def _is_valid_in_mode(self, block: Block) -> bool:
        return block.detector == OPERATOR or block.enforced == (self.options.mode == "block")

    def _save_events(self, events: list[Event], durable: bool = False) -> bool:
        events = [convert_event_times(event, self.clock.to_unix) for event in events]
        self.store.add_events(events)
        for event_type in map(get_event_type, events):
            self.activity.totals.events[event_type] += 1
        is_saved = self.store.commit(durable=durable)
        self._outputs.write_events(events)
        return is_saved

    def _log_warmup_progress(self) -> None:
        status = self.engine.anomaly_path.get_status()
        step = WARMUP_LOG_STEPS + 1 if status["ready"] else int(status["progress"] * WARMUP_LOG_STEPS)
        if step != self._logged_warmup_step:
            self._logged_warmup_step = step
            log.info("anomaly detection: %s", format_warmup(status))

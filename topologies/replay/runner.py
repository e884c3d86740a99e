"""Replays a trace through the lab's switches and a controller whose clock the replay drives."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from heapq import merge
from math import inf
from pathlib import Path
from typing import Any

import numpy as np

from detectors.engine import StepStats
from detectors.events import Block, Event, Release
from detectors.flows.records import UNLABELLED, Records
from detectors.metrics import compute_metrics
from detectors.result import AnalysisResult, Timeline
from detectors.traces.labels import LABEL_FILE_FIELDS
from detectors.traces.trace import Trace
from ryu_app.options import Options
from ryu_app.parameters import MIN_POLL_INTERVAL_SECONDS
from topologies.network.controller import ControllerProcess
from topologies.network.parameters import COUNTER_UPDATE_SECONDS
from topologies.replay.addressing import ReverseAddressMapper
from topologies.replay.host_mapping import HostMapping
from topologies.replay.parameters import (
    DELIVERY_TIMEOUT_SECONDS,
    EVENT_POLL_INTERVAL_SECONDS,
    MAX_LEAD_POLLS,
    MIN_IDLE_TRACE_SECONDS,
    MIN_SPEED_FRACTION,
    SCORING_DELAY_TRACE_SECONDS,
    WARNING_LOSS_FRACTION,
)
from topologies.replay.raw_sockets import RawSocketPool
from topologies.replay.replay_clock import ReplayClock
from topologies.replay.replay_stats import ReplayStats
from topologies.replay.sender import PacketSender


def iter_chunks_until(trace: Trace, until: float) -> Iterator[Records]:
    """Yield the exchanges of `trace` that start no later than `until`."""
    for chunk in trace.iter_chunks():
        yield (included := chunk[chunk["start"] <= until])
        if len(included) < len(chunk):
            return


class ReplayResult(AnalysisResult):
    """The result of a replay. `block_events` also has the blocks that alert mode only reported."""

    @property
    def blocks(self) -> list[Block]:
        """The blocks that were enforced, as in `Lab.blocks`."""
        return [block for block in self.block_events if block.enforced]


class Replay:
    """One replay of `trace` up to the time `until`, from the hosts of `host_mapping`, with `options`.

    `stats` and `events` are updated while it runs.
    """

    def __init__(self, trace: Trace, host_mapping: HostMapping, options: Options, until: float = inf) -> None:
        self.trace, self.host_mapping, self._options, self._until = trace, host_mapping, options, until
        margin_seconds = DELIVERY_TIMEOUT_SECONDS * options.speed
        self._poll_interval = max(options.poll_interval, MIN_POLL_INTERVAL_SECONDS * options.speed)
        # Polls are irregular at a high speed, and a chart would show each bin without one as a gap.
        bin_seconds = max(options.poll_interval, 2 * MIN_POLL_INTERVAL_SECONDS * options.speed)
        self.stats = ReplayStats(trace.iter_chunks(), host_mapping.interfaces, margin_seconds, bin_seconds)
        # A switch's timeouts are whole real seconds.
        self._idle_timeout = max(options.idle_timeout, options.speed)
        self.events: list[Event] = []
        self.end_time = 0.0  # the trace time at which the replay finished
        self.duration_seconds = 0.0  # of the trace, up to `until`
        self._labelled_chunks = []
        address_map = host_mapping.address_map
        for chunk in filter(len, iter_chunks_until(trace, until)):
            last_packet_time = float((chunk["start"] + chunk["duration"]).max())
            self.duration_seconds = min(max(self.duration_seconds, last_packet_time), until)
            mapped = address_map.map_records(chunk)  # map every address now, since `allow` may cover any
            self._labelled_chunks.append(mapped[mapped["label"] != UNLABELLED][list(LABEL_FILE_FIELDS)])
            for mac in np.unique([chunk["mac"], chunk["dst_mac"]]).tolist():
                address_map.map_mac(mac)
        self.reverse_mapper = ReverseAddressMapper(address_map, host_mapping.endpoints.has_macs)
        self._timeline = Timeline(bin_seconds)
        self._confusion_matrix = np.zeros(4, "i8")
        self._last_timeline_row = 0

    def build_controller_options(self, directory: Path) -> dict[str, Any]:
        """Return option overrides for the lab's addresses and the speed. Write the labels to `directory`."""
        options, gateway = self._options, self.host_mapping.gateway
        routers = [host for host in self.host_mapping.interfaces if host.is_router or host is gateway]
        overrides: dict[str, Any] = {
            "speed": options.speed,
            "counter_lag": min(COUNTER_UPDATE_SECONDS * options.speed, 60),
            "idle_timeout": self._idle_timeout,
            "allow": self.host_mapping.address_map.map_allowlist(options.allow),
            "gateways": self._map_selectors(options.gateways) + [host.switch_port for host in routers],
        }
        if self.trace.classes and self._labelled_chunks:
            np.save(directory / "labels.npy", np.concatenate(self._labelled_chunks))
            overrides["labels_file"] = directory / "labels.npy"
        return overrides

    def send_trace(
        self, sockets: RawSocketPool, controller: ControllerProcess, on_progress: Callable[[Replay], object]
    ) -> ReplayResult:
        """Send the trace through `sockets`, and return the result with the events of `controller`.

        `on_progress` is called with this replay after each read of the events.
        """
        speed = self._options.speed
        max_lead_seconds = MAX_LEAD_POLLS * self._poll_interval
        idle_seconds = max(MIN_IDLE_TRACE_SECONDS, 1.5 * self._idle_timeout)  # all flow entries have expired
        clock = ReplayClock(speed, controller.clock_driver, max_lead_seconds, idle_seconds)
        polled_at = 0.0

        def poll_controller() -> None:
            nonlocal polled_at
            if time.monotonic() > polled_at + EVENT_POLL_INTERVAL_SECONDS:
                self._read_controller_output(controller)
                on_progress(self)
                polled_at = time.monotonic()

        sockets.announce_macs()
        sender = PacketSender(sockets, self.host_mapping, clock, poll_controller)
        tail_seconds = SCORING_DELAY_TRACE_SECONDS + 2 * COUNTER_UPDATE_SECONDS * speed
        for batch in sender.send_exchanges(self.trace.iter_chunks(), self._until, tail_seconds):
            self.stats.add_batch(batch)
        self._read_controller_output(controller)
        self.end_time = clock.trace_time
        return self._build_result(clock)

    def describe_loss(self, max_fraction: float) -> str | None:
        """Return a message if more than `max_fraction` of the frames were lost, else None."""
        lost_count, sent_count = self.stats.frame_counts["lost"], self.stats.frame_counts["sent"]
        if lost_count > max_fraction * sent_count:
            return f"{lost_count} of {sent_count} frames were lost and matched no block"
        return None

    def _build_result(self, clock: ReplayClock) -> ReplayResult:
        timeline = Timeline(max(self._timeline.bin_seconds, self.stats.timeline.bin_seconds))
        for totals in merge(self._timeline, self.stats.timeline, key=lambda totals: totals.at):
            timeline.add_step(totals, totals.dropped_packets)
        extra = {"fidelity": self._build_fidelity_report(clock)}
        result = ReplayResult(self.trace, self.events, timeline, extra=extra, settings=self._options)
        if self.duration_seconds == self._until:
            result.notes.append(f"The replay ended at {self._until:g} s, before the end of the trace.")
        if self.trace.classes:
            result.attack_packets = self.stats.attack_packets
            result.bystander_packets = self.stats.bystander_packets
            result.offender_benign_packets = self.stats.offender_benign_packets
            result.confusion_matrix = self._confusion_matrix
            result.metrics = compute_metrics(self._confusion_matrix)
        return result

    def _map_selectors(self, entries: Sequence[str]) -> list[str]:
        return [mapped for entry in entries for mapped in self.host_mapping.address_map.map_selector(entry)]

    def _read_controller_output(self, controller: ControllerProcess) -> None:
        controller.check_running()
        new_events = controller.read_events()[len(self.events) :]
        self.stats.track_blocks(new_events)
        for event in map(self.reverse_mapper.restore_addresses, new_events):
            # If the clock skips past a block's expiry, the engine releases the block only after the skip.
            is_late_release = isinstance(event, Release) and event.at > event.block.until
            self.events.append(replace(event, at=event.block.until) if is_late_release else event)
        for row_id, timestamp, totals in controller.event_reader.read_timeline(self._last_timeline_row):
            self._last_timeline_row = row_id
            self._confusion_matrix[:] = totals["confusion"]
            # `stats` counts the packets, including those that a rule drops before they are counted.
            self._timeline.add_step(StepStats(**totals["activity"] | {"at": timestamp, "packets": 0}))

    def _build_fidelity_report(self, clock: ReplayClock) -> dict[str, Any]:
        warnings = [loss] if (loss := self.describe_loss(WARNING_LOSS_FRACTION)) else []
        if clock.achieved_speed < MIN_SPEED_FRACTION * clock.speed:
            warnings.append(
                f"the replay reached speed {clock.achieved_speed:.3g} instead of {clock.speed:g};"
                " the controller's clock slowed down with the sender, so trace times are unaffected"
            )
        return self.stats.frame_counts | {
            "speed": round(clock.achieved_speed, 2),
            "idle_skipped": round(clock.skipped_seconds),
            "warnings": warnings,
        }

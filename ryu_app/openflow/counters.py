"""Collects one switch's counters between two polling rounds, from flow statistics and FlowRemoved."""

import struct
from collections import defaultdict
from collections.abc import Set
from dataclasses import dataclass
from typing import Any

import numpy as np

from detectors.flows.records import Records
from ryu_app.openflow.cookies import CookieKind
from ryu_app.openflow.decode import (
    FLOW_REMOVED,
    MIN_ENTRY_BYTES,
    FlowStatsBuffer,
    MalformedMessageError,
    add_first_packets,
)
from ryu_app.openflow.packet_in import PacketInHandler, TrafficClass
from ryu_app.openflow.parameters import (
    MAX_REMOVED_FLOWS,
    MIN_SPIKE_ENTRIES,
    MIN_SPIKE_PACKETS,
    SPIKE_FACTOR,
    SPIKE_PEAK_DECAY,
    SPIKE_SETTLING_SAMPLES,
)

# ENTRY records, and the monotonic time at which their ages were read: a scalar, or one value per record.
type Reading = tuple[Records, Any]

_AGGREGATE_STATS = struct.Struct("!Q8xI")  # packet_count and flow_count


@dataclass(slots=True)
class _OverflowState:
    """An overflow entry is permanent, but the engine receives each overflow period as a new entry."""

    last_totals: tuple[int, int] = (0, 0)  # packets and bytes at the last poll
    start_totals: tuple[int, int] = (0, 0)  # packets and bytes at the start of the period
    start_time: float = 0.0
    last_increase_time: float = -np.inf


class FlowStatsCollector:
    """Buffers the readings of the switch `datapath_id`, whose counting entries have `idle_timeout`.

    `packet_in_handler` is None if the switch counts with `learn`.
    """

    def __init__(
        self, datapath_id: int, idle_timeout: int, packet_in_handler: PacketInHandler | None
    ) -> None:
        self._datapath_id, self._idle_timeout = datapath_id, idle_timeout
        self._packet_in_handler = packet_in_handler
        self._readings: list[Reading] = []
        self._removed_messages: list[bytes] = []
        self._removed_times: list[float] = []
        self._overflow_states: defaultdict[TrafficClass, _OverflowState] = defaultdict(_OverflowState)
        self._last_poll_time = 0.0

    def add_flow_removed(self, now: float, message: bytes) -> None:
        """Buffer the FlowRemoved `message`, received at `now`, or raise `MalformedMessageError`."""
        if len(message) < MIN_ENTRY_BYTES or len(message) % 8:
            raise MalformedMessageError("a FlowRemoved message has an invalid length")
        if len(self._removed_messages) < MAX_REMOVED_FLOWS:
            self._removed_messages.append(message)
            self._removed_times.append(now)

    def add_poll(self, request_time: float, buffer: FlowStatsBuffer) -> None:
        """Decode the counting and overflow entries in `buffer`, which was requested at `request_time`."""
        self._decode_removed_flows()  # out-of-order readings of an entry would look like a counter reset
        count_buffer = buffer.select_kind(CookieKind.COUNT)
        entries, limited_classes = count_buffer.decode_entries(self._datapath_id), None
        if self._packet_in_handler:
            limited_classes = self._packet_in_handler.limited_classes
            self._packet_in_handler.reset_usage(entries)
            entries, _ = add_first_packets(entries, count_buffer.headers["cookie"])
        overflow_entries = buffer.select_kind(CookieKind.OVERFLOW).decode_entries(self._datapath_id)
        overflow_entries = self._rebase_overflow_entries(request_time, overflow_entries, limited_classes)
        self._readings += [(entries, request_time), (overflow_entries, request_time)]
        self._last_poll_time = request_time

    def pop_readings(self) -> list[Reading]:
        """Return and clear the buffered readings, oldest first."""
        self._decode_removed_flows()
        readings, self._readings = self._readings, []
        return readings

    def _decode_removed_flows(self) -> None:
        if not self._removed_messages:
            return
        body, read_times = b"".join(self._removed_messages), np.array(self._removed_times)
        self._removed_messages, self._removed_times = [], []
        buffer = FlowStatsBuffer.from_bytes(body, FLOW_REMOVED)
        entries = buffer.decode_entries(self._datapath_id)
        if self._packet_in_handler:
            entries, source_indices = add_first_packets(entries, buffer.headers["cookie"])
            read_times = read_times[source_indices]
        self._readings.append((entries, read_times))

    def _rebase_overflow_entries(
        self, now: float, entries: Records, limited_classes: Set[TrafficClass] | None
    ) -> Records:
        """Return the overflow `entries` that have increased, with totals for the current overflow period.

        Without `learn` these entries count every packet-in, so only those of `limited_classes` are overflow.
        """
        increased_indices = []
        for index in np.flatnonzero(entries["packets"]):
            values = entries[index][["port", "blocked", "packets", "bytes", "age"]].item()
            port, is_blocked, packet_count, byte_count, age = values
            state = self._overflow_states[port, is_blocked]
            if packet_count < state.last_totals[0]:  # the entry has been replaced
                state = self._overflow_states[port, is_blocked] = _OverflowState()
            is_overflow = limited_classes is None or (port, is_blocked) in limited_classes
            if packet_count > state.last_totals[0] and is_overflow:
                if self._last_poll_time - state.last_increase_time > self._idle_timeout:
                    state.start_time = max(self._last_poll_time, now - age)
                    state.start_totals = state.last_totals
                state.last_increase_time = now
                start_packets, start_bytes = state.start_totals
                totals = (packet_count - start_packets, byte_count - start_bytes, now - state.start_time)
                entries[["packets", "bytes", "age"]][index] = totals
                increased_indices.append(index)
            state.last_totals = (packet_count, byte_count)
        return entries[increased_indices]


class SpikeDetector:
    """Detects a spike in a table's aggregate counters. A spike only triggers early polls, never a block."""

    _MIN_INCREASE = np.array([MIN_SPIKE_PACKETS, MIN_SPIKE_ENTRIES])

    def __init__(self) -> None:
        self._last_totals: Records | None = None
        self._peak_increase = np.zeros(2)
        self._ignored_count = 0

    def reset_peak(self) -> None:
        """Forget the peak increase, which was an attack that is now blocked and must not mask the next."""
        self._peak_increase, self._ignored_count = np.zeros(2), SPIKE_SETTLING_SAMPLES

    def detect_spike(self, body: bytes) -> bool:
        """Record the aggregate statistics reply `body`, and return whether it shows a spike."""
        if len(body) < _AGGREGATE_STATS.size:
            return False
        totals = np.array(_AGGREGATE_STATS.unpack_from(body), float)
        increase = totals - (totals if self._last_totals is None else self._last_totals)
        if self._ignored_count:
            self._last_totals, self._ignored_count = totals, self._ignored_count - 1
            return False
        is_spike = (increase > np.maximum(self._MIN_INCREASE, SPIKE_FACTOR * self._peak_increase)).any()
        self._last_totals = totals
        self._peak_increase = np.maximum(SPIKE_PEAK_DECAY * self._peak_increase, increase)
        return bool(is_spike)

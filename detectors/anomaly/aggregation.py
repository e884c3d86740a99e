"""Aggregates scored flows into USAGE rows: one for each host, service and window.

It needs no baseline and remembers only the last hour, so a Spark task can run it on a partition.
"""

from math import inf, log2, sqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detectors.anomaly.parameters import (
    CONTACT_TTL_SECONDS,
    HISTORY_WINDOWS,
    MAX_CONTACTS,
    MAX_WINDOW_ROWS,
    MIN_RECURRING_BURSTS,
    RECURRING_PEAK_FRACTION,
)
from detectors.baseline.usage import (
    BYTES,
    CONNECTIONS,
    FAILURES,
    MEASURES,
    NEW_TARGETS,
    OPEN_CONNECTIONS,
    PACKETS,
    RETURNED_BYTES,
    SENT_BYTES,
    TARGETS,
    USAGE,
)
from detectors.contract import ScoredFlows
from detectors.flows.buffers import reserve_items
from detectors.flows.hash_table import (
    HashTable,
    Table,
    combine_hash,
    count_rows,
    find_row,
    get_or_insert_row,
    prefetch_row,
    prefetch_slot,
)
from detectors.flows.jit import PREFETCH_DISTANCE, jit_inline, jit_kernel
from detectors.flows.keys import copy_headers, hash_source, hash_switch_port, hash_target
from detectors.flows.records import ARP, Records, copy_records
from detectors.scoring.thresholds import find_evidence

NO_USAGE = np.zeros(0, USAGE)

# A counter of one window. Its key stands for a host's service (`count` is then the index of the USAGE row),
# a target of that service, a client or a server.
_COUNTER_FIELDS = [("window", "i8"), ("count", "i4"), ("has_served", "?")]
_COUNTERS_PER_FLOW = 4
_CLIENT_KEY, _SERVER_KEY = 1, 2
_INBOUND = len(MEASURES)  # the history's series after the measures
_HISTORY_FIELDS = [("window", "i8"), ("series", "f4", (_INBOUND + 1) * HISTORY_WINDOWS)]


class UsageAggregator:
    """Counts flows in windows of `window_seconds`."""

    def __init__(self, window_seconds: float) -> None:
        self._window_seconds = float(window_seconds)
        self._counters = HashTable(_COUNTER_FIELDS, CONTACT_TTL_SECONDS, MAX_CONTACTS, strict=True)
        self._histories = HashTable(_HISTORY_FIELDS, HISTORY_WINDOWS * window_seconds, MAX_WINDOW_ROWS)
        self._row_count = self._window = 0
        self._rows, self._window_end = NO_USAGE, -inf

    def add_scores(self, now: float, scored_batches: list[ScoredFlows]) -> Records:
        """Count the `scored_batches` of the poll at `now`; return the rows of a window that has ended."""
        closed_rows = NO_USAGE
        if now >= self._window_end:
            closed_rows = self._close_window()
            self._window = int(now // self._window_seconds)
            self._window_end = (self._window + 1) * self._window_seconds
        for scored in scored_batches:
            self._add_flows(scored.flows.rows, find_evidence(scored.flows.rows, scored.scores))
        return closed_rows

    def _add_flows(self, flows: Records, is_known_attack: NDArray[np.bool_]) -> None:
        max_new_rows = min(len(flows), MAX_WINDOW_ROWS - self._row_count)
        self._rows = reserve_items(self._rows, self._row_count, max_new_rows)
        start_time, index = self._window * self._window_seconds, 0
        contact_keys = np.empty(len(flows), np.uint64)
        _hash_contacts(flows, self._counters.arrays, contact_keys)
        while index < len(flows):
            counters = self._counters.reserve_rows(start_time, _COUNTERS_PER_FLOW)
            index, self._row_count = _count_flows(
                self._window, self._window_seconds, flows, contact_keys, is_known_attack, index, counters,
                self._counters.capacity, self._rows, self._row_count,
            )  # fmt: skip

    def _close_window(self) -> Records:
        if not self._row_count:
            return NO_USAGE
        start_time, rows = self._window * self._window_seconds, self._rows[: self._row_count]
        histories = self._histories.reserve_rows(start_time, len(rows))
        row_count = _complete_rows(start_time, rows, self._counters.arrays, histories)
        self._row_count = 0
        return copy_records(rows[:row_count])


@jit_inline
def _hash_usage(row: Any) -> int:
    """Include the switch port and the MAC, so that spoofed traffic is not counted against its address."""
    sender_key = combine_hash(combine_hash(hash_switch_port(row), row.mac), hash_source(row))
    return combine_hash(sender_key, np.int64(row.proto) << 16 | row.dport)


@jit_inline
def _open_counter(counter: Any, window: int, start_time: float) -> bool:
    """Return whether this is the first use of `counter` in `window`, and if so reset its count."""
    is_first_use = counter.window != window + 1  # 0 is the value of a new row
    if is_first_use:
        counter.window, counter.count, counter.last_seen = window + 1, 0, start_time
    return is_first_use


@jit_inline
def _is_recent(counter: Any, start_time: float) -> bool:
    return counter.window != 0 and start_time - counter.last_seen < CONTACT_TTL_SECONDS


@jit_inline
def _reset_row(row: Any, flow: Any, window: int) -> None:
    copy_headers(row, flow, False)
    row.switch, row.port, row.service = flow.switch, flow.port, np.int64(flow.proto) << 16 | flow.dport
    row.window, row.foreign_targets, row.top_connections, row.blocked = window, 0, 0, False
    for measure in range(_INBOUND):
        row.counts[measure] = 0
    row.profile[SENT_BYTES] = row.profile[RETURNED_BYTES] = row.profile[FAILURES] = 0


@jit_kernel
def _hash_contacts(flows: Records, counters: Table, keys: Records) -> None:
    """Write the key of each flow's service and target to `keys`, and prefetch its slot in `counters`."""
    for index in range(len(flows)):
        keys[index] = combine_hash(_hash_usage(flows[index]), hash_target(flows[index]))
        prefetch_slot(counters, keys[index])


@jit_kernel
def _count_flows(
    window: int, window_seconds: float, flows: Records, contact_keys: Records,
    is_known_attack: NDArray[np.bool_], start_index: int, counters: Table, capacity: int, rows: Records,
    row_count: int,
) -> tuple[int, int]:  # fmt: skip
    """Add `flows`, from `start_index`, to the first `row_count` `rows` of `window`.

    Stop when `counters` has reached its `capacity`. Return the next index and the new `row_count`.
    """
    start_time = window * window_seconds
    for index in range(start_index, len(flows)):
        if count_rows(counters) + _COUNTERS_PER_FLOW > capacity:
            return index, row_count
        prefetch_row(counters, contact_keys[min(index + PREFETCH_DISTANCE, len(flows) - 1)])
        flow = flows[index]
        # A blocked flow always scores as an attack, and is counted so that its rule can be renewed.
        if flow.proto == ARP or (is_known_attack[index] and (flow.is_new_source or not flow.blocked)):
            continue
        position = get_or_insert_row(counters, _hash_usage(flow), start_time)
        if position.window != window + 1 and row_count >= MAX_WINDOW_ROWS:
            continue
        if _open_counter(position, window, start_time):
            position.count = row_count
            _reset_row(rows[row_count], flow, window)
            row_count += 1
            client = get_or_insert_row(counters, combine_hash(hash_source(flow), _CLIENT_KEY), start_time)
            _open_counter(client, window, start_time)
        row = rows[position.count]
        contact = get_or_insert_row(counters, contact_keys[index], start_time)
        if flow.served:
            contact.has_served = True
        elif contact.has_served and not flow.blocked:
            contact.last_seen = start_time
            continue  # retries during an outage are not the client's anomaly
        _count_flow(row, flow, contact, counters, window, window_seconds)
    return len(flows), row_count


@jit_inline
def _count_flow(
    row: Any, flow: Any, contact: Any, counters: Table, window: int, window_seconds: float
) -> None:
    start_time = window * window_seconds
    is_new_target = not _is_recent(contact, start_time)
    if flow.new_connections and _open_counter(contact, window, start_time):
        row.counts[TARGETS] += 1  # of new connections only: a browser keeps many old ones alive
        row.counts[NEW_TARGETS] += is_new_target
        target_as_client = find_row(counters, combine_hash(hash_target(flow), _CLIENT_KEY))
        row.foreign_targets += is_new_target and not _is_recent(target_as_client, start_time)
    if not flow.is_first_score and flow.previous_score_time < start_time:
        # A connection with rare keep-alives also stands for those that are silent in this window.
        idle_windows = (flow.timestamp - flow.previous_score_time) / window_seconds
        row.counts[OPEN_CONNECTIONS] += max(idle_windows, 1.0)
    row.counts[CONNECTIONS] += flow.new_connections
    row.counts[PACKETS] += flow.new_packets
    row.counts[BYTES] += flow.new_bytes + flow.new_reverse_bytes
    row.profile[SENT_BYTES] += flow.new_bytes  # the profile holds sums until the window closes
    row.profile[RETURNED_BYTES] += flow.new_reverse_bytes
    row.profile[FAILURES] += flow.new_connections * (not flow.served)
    row.blocked |= flow.blocked
    contact.count += flow.new_connections
    if flow.new_connections and contact.count > row.top_connections:
        row.top_connections, row.dst_hi, row.dst_lo = contact.count, flow.dst_hi, flow.dst_lo
        row.dst_mac, row.sport = flow.dst_mac, flow.sport
    if flow.is_first_score and flow.served:
        server = get_or_insert_row(counters, combine_hash(hash_target(flow), _SERVER_KEY), start_time)
        _open_counter(server, window, start_time)
        server.count += 1


@jit_kernel
def _complete_rows(start_time: float, rows: Records, counters: Table, histories: Table) -> int:
    """Add the `histories` to `rows`, move the informative rows to the front, and return their number."""
    row_count = 0
    for index in range(len(rows)):
        row, key = rows[index], _hash_usage(rows[index])
        connection_count = row.counts[CONNECTIONS] + row.counts[OPEN_CONNECTIONS]
        is_single_failure = connection_count == 1 and row.profile[FAILURES] == 1
        if not connection_count or (is_single_failure and not find_row(histories, key).key):
            continue
        history = get_or_insert_row(histories, key, start_time)
        for window in range(max(history.window, row.window - HISTORY_WINDOWS) + 1, row.window):
            for series in range(_INBOUND + 1):
                history.series[series * HISTORY_WINDOWS + window % HISTORY_WINDOWS] = 0
        history.window, history.last_seen = row.window, start_time
        previous_slot = (row.window + HISTORY_WINDOWS - 1) % HISTORY_WINDOWS
        for measure in range(_INBOUND):
            count = row.counts[measure]
            row.sustained[measure] = _append_count(history, measure, count)
            row.recurring[measure] = _compute_recurring_count(history, measure)
            row.recent[measure] = min(count, history.series[measure * HISTORY_WINDOWS + previous_slot])
        server = find_row(counters, combine_hash(hash_source(row), _SERVER_KEY))
        row.inbound = _append_count(history, _INBOUND, server.count * (server.window == row.window + 1))
        row.regularity = _compute_regularity(history)
        row.profile[SENT_BYTES] = log2(1 + row.profile[SENT_BYTES] / connection_count)
        row.profile[RETURNED_BYTES] = log2(1 + row.profile[RETURNED_BYTES] / connection_count)
        row.profile[FAILURES] /= connection_count
        rows[row_count] = row
        row_count += 1
    return row_count


@jit_inline
def _append_count(history: Any, series: int, count: float) -> float:
    """Store `count` in `series` of `history`, and return the second lowest value of that series."""
    history.series[series * HISTORY_WINDOWS + history.window % HISTORY_WINDOWS] = count
    lowest = second_lowest = inf
    for slot in range(HISTORY_WINDOWS):
        value = history.series[series * HISTORY_WINDOWS + slot]
        lowest, second_lowest = min(lowest, value), min(second_lowest, max(lowest, value))
    return second_lowest


@jit_inline
def _compute_recurring_count(history: Any, series: int) -> float:
    """Return the mean count per window of the bursts in `series` of `history`, or 0 unless they recur."""
    start, peak, burst_count = series * HISTORY_WINDOWS, 0.0, 0
    for slot in range(HISTORY_WINDOWS):
        peak = max(peak, history.series[start + slot])
    for slot in range(HISTORY_WINDOWS):
        burst_count += history.series[start + slot] >= RECURRING_PEAK_FRACTION * peak
    return peak * burst_count / HISTORY_WINDOWS * (burst_count >= MIN_RECURRING_BURSTS)


@jit_inline
def _compute_regularity(history: Any) -> float:
    """Return 1 minus the coefficient of variation of the connections per window, and at least 0."""
    total = squares = 0.0
    for slot in range(HISTORY_WINDOWS):
        value = history.series[CONNECTIONS * HISTORY_WINDOWS + slot]
        total, squares = total + value, squares + value * value
    return max(1 - sqrt(max(HISTORY_WINDOWS * squares / total**2 - 1, 0.0)), 0.0) if total else 0.0

"""The connection tracker: turns polls into feature vectors for live operation, analysis and training."""

from math import inf
from typing import Any, NamedTuple

import numpy as np

from detectors.flows.buffers import reserve_items
from detectors.flows.context import ROWS_PER_FLOW, create_context_table
from detectors.flows.extraction import extract_features
from detectors.flows.features import FEATURES
from detectors.flows.hash_table import Table
from detectors.flows.jit import jit_inline, jit_kernel
from detectors.flows.parameters import MAX_UNIFLOWS
from detectors.flows.records import FLOW, VERIFIED_SOURCE, Flows, Matrix, Records, copy_records
from detectors.flows.scheduling import take_due_uniflows
from detectors.flows.uniflows import ROWS_PER_ENTRY, create_uniflow_table, merge_entries
from detectors.settings import Settings

_NO_FLOWS = Flows(np.zeros(0, FLOW), np.zeros((0, len(FEATURES)), np.float32))
_NO_VERIFIED_SOURCES = np.zeros(0, VERIFIED_SOURCE)
_NOT_SCHEDULED = -1
_STATE = np.dtype(
    [
        # The results of the last poll.
        ("new_packets", "i8"),
        ("new_bytes", "i8"),
        ("unscored_count", "i8"),
        ("next_score_time", "f8"),
        # The used lengths of the buffers.
        ("flow_count", "i8"),
        ("verified_count", "i8"),
        ("pending_count", "i8"),  # uniflows with packets to be scored
        # The progress of the current poll, from which it resumes after a table was full.
        ("merged_count", "i8"),
        ("due_count", "i8"),  # _NOT_SCHEDULED until all entries are merged
        ("extracted_count", "i8"),
        ("uniflow_capacity", "i8"),
        ("context_capacity", "i8"),
        ("counter_lag", "f8"),
        ("idle_timeout", "f8"),
    ]
)


class TrackerArrays(NamedTuple):
    """The arrays of a `ConnectionTracker`, which are the last arguments of `track_entries`."""

    states: Records  # one record
    uniflows: Table
    context: Table
    pending_keys: Records
    due_keys: Records
    due_times: Records
    rows: Records
    X: Matrix
    verified_sources: Records


class ConnectionTracker:
    """Pairs the two directions of each connection, and extracts its features whenever a score is due.

    `settings` provides `counter_lag` and `idle_timeout`. At most `max_uniflows` directions are tracked.

    Attributes:
        unscored_count: Pending uniflows that are too recent for a first score.
        next_score_time: Without new packets, no uniflow is due before this time.
        new_packets: Packets that the last poll added.
        new_bytes: Bytes that the last poll added.
        verified_sources: VERIFIED_SOURCE records from the last poll.
        arrays: The state and the buffers, for compiled callers of `track_entries`.
    """

    def __init__(self, settings: Settings, max_uniflows: int = MAX_UNIFLOWS) -> None:
        self._uniflows = create_uniflow_table(settings.idle_timeout, max_uniflows)
        self._context = create_context_table()
        states = np.zeros(1, _STATE)
        states["counter_lag"], states["idle_timeout"] = settings.counter_lag, settings.idle_timeout
        states["due_count"], states["next_score_time"] = _NOT_SCHEDULED, inf
        self.arrays = TrackerArrays(
            states, self._uniflows.arrays, self._context.arrays, np.zeros(0, "u8"), np.zeros(0, "u8"),
            np.zeros(0), _NO_FLOWS.rows, _NO_FLOWS.X, _NO_VERIFIED_SOURCES,
        )  # fmt: skip
        self.unscored_count = self.new_packets = self.new_bytes = 0
        self.next_score_time = inf
        self.verified_sources = _NO_VERIFIED_SOURCES

    @property
    def uniflow_count(self) -> int:
        """The number of uniflows in the table."""
        return len(self._uniflows)

    def process_poll(self, now: float, entries: Records) -> Flows:
        """Merge the ENTRY records `entries`, polled at `now`, and return the connections due for a score."""
        while not track_entries(now, entries, *self.arrays):
            self.reserve_space(now, len(entries))
        results = self.arrays.states.item(0)
        self.new_packets, self.new_bytes, self.unscored_count, self.next_score_time = results[:4]
        flows, self.verified_sources = self.take_output()
        return flows

    def preallocate_memory(self, entry_count: int) -> None:
        """Size a new tracker for a poll of `entry_count` entries, so that it incurs no page faults then."""
        self._uniflows.reserve_rows(0.0, min(entry_count, self._uniflows.max_reservation))
        self._context.reserve_rows(0.0, entry_count // 2)
        self.reserve_space(0.0, entry_count)
        for array in (*self.arrays.uniflows, *self.arrays.context, *self.arrays[3:]):
            array.view(np.uint8).fill(0)

    def reserve_space(self, now: float, entry_count: int) -> None:
        """Replace the full `arrays`, so that the poll at `now` with `entry_count` entries can continue."""
        arrays, state, uniflows = self.arrays, self.arrays.states[0], self._uniflows
        if state["due_count"] == _NOT_SCHEDULED:
            unmerged_count = entry_count - int(state["merged_count"])
            if unmerged_count and len(uniflows) + ROWS_PER_ENTRY > uniflows.capacity:
                uniflows.reserve_rows(now, min(unmerged_count + ROWS_PER_ENTRY, uniflows.max_reservation))
            max_count = state["pending_count"] + unmerged_count
            arrays = arrays._replace(
                pending_keys=reserve_items(arrays.pending_keys, state["pending_count"], unmerged_count),
                due_keys=reserve_items(arrays.due_keys, 0, max_count),
                due_times=reserve_items(arrays.due_times, 0, max_count),
                rows=reserve_items(arrays.rows, state["flow_count"], max_count),
                X=reserve_items(arrays.X, state["flow_count"], max_count),
                verified_sources=reserve_items(
                    arrays.verified_sources, state["verified_count"], 2 * max_count
                ),
            )
        else:
            self._context.reserve_rows(
                now, ROWS_PER_FLOW + int(state["due_count"] - state["extracted_count"])
            )
        state["uniflow_capacity"], state["context_capacity"] = uniflows.capacity, self._context.capacity
        self.arrays = arrays._replace(uniflows=uniflows.arrays, context=self._context.arrays)

    def take_output(self) -> tuple[Flows, Records]:
        """Return the flows and the VERIFIED_SOURCE records of the polls since the last call."""
        arrays, state = self.arrays, self.arrays.states[0]
        flow_count, verified_count = state["flow_count"], state["verified_count"]
        if not (flow_count or verified_count):
            return _NO_FLOWS, _NO_VERIFIED_SOURCES
        state["flow_count"] = state["verified_count"] = 0
        flows = Flows(copy_records(arrays.rows[:flow_count]), arrays.X[:flow_count].copy())
        return flows, arrays.verified_sources[:verified_count].copy()


@jit_kernel
def track_entries(
    now: float, entries: Records, states: Records, uniflows: Table, context: Table, pending_keys: Records,
    due_keys: Records, due_times: Records, rows: Records, X: Matrix, verified_sources: Records,
) -> bool:  # fmt: skip
    """Merge `entries`, polled at `now`, and append the connections that are due to the output buffers.

    The other arguments are `TrackerArrays`. Return False if one of them is full; the call must then be
    repeated after `reserve_space`.
    """
    state = states[0]
    if state.due_count == _NOT_SCHEDULED:
        if not _has_buffer_space(state, len(entries), pending_keys, rows, verified_sources):
            return False
        if not state.merged_count:
            state.new_packets = state.new_bytes = 0
        merge_entries(now, entries, uniflows, pending_keys, due_keys, state)
        if state.merged_count < len(entries):
            return False
        take_due_uniflows(now, uniflows, pending_keys, due_keys, due_times, state)
    extract_features(now, uniflows, due_keys, context, rows, X, verified_sources, state)
    if state.extracted_count < state.due_count:
        return False
    state.merged_count, state.due_count, state.extracted_count = 0, _NOT_SCHEDULED, 0
    return True


@jit_inline
def _has_buffer_space(
    state: Any, entry_count: int, pending_keys: Records, rows: Records, verified_sources: Records
) -> bool:
    max_due_count = state.pending_count + entry_count - state.merged_count
    return (
        max_due_count <= len(pending_keys)
        and state.flow_count + max_due_count <= len(rows)
        and state.verified_count + 2 * max_due_count <= len(verified_sources)
    )

"""Runs the virtual switch and the connection tracker for many polls in one compiled call."""

from collections.abc import Iterable
from math import inf
from typing import Any, NamedTuple

import numpy as np

from detectors.flows.connections import ConnectionTracker, track_entries
from detectors.flows.jit import jit_inline, jit_nogil
from detectors.flows.parameters import PREALLOCATED_ENTRIES
from detectors.flows.polls import POLL, PollBatch
from detectors.flows.records import Records
from detectors.settings import Settings
from detectors.simulation.delivery_stats import DROPPED_TOTAL, UNSAMPLED_TOTAL
from detectors.simulation.enforcement import compute_sample_period
from detectors.simulation.parameters import EARLY_POLL_DELAY_SECONDS, MAX_BATCH_ENTRIES
from detectors.simulation.polling import get_poll_time
from detectors.simulation.virtual_switch import VirtualSwitch, poll_switch

_IDLE, _COUNTING, _TRACKING = range(3)
_STATE = np.dtype(
    [
        ("now", "f8"),
        ("stage", "i8"),  # of the poll at `now`, from which it resumes after an array was full
        ("poll_count", "i8"),  # in the current batch
        ("entry_start", "i8"),  # the index of the first entry of the poll at `now`
        ("interval", "f8"),
        ("max_gap", "f8"),  # between two polls while a block is active
    ]
)


class PollRequest(NamedTuple):
    """The engine's input to the poll schedule: whether a poll `is_early`, and the next `block_expiry`."""

    is_early: bool = False
    block_expiry: float = inf


class SimulatedBatch(NamedTuple):
    """A `batch` of polls, with the switch's statistics."""

    batch: PollBatch
    drop_counts: Records  # for each poll: the dropped packets, and those among them that no entry counted
    started_count: int  # exchanges since the start of the trace


class PollSimulator:
    """A `switch` that forwards `chunks`, and a `tracker` that polls it under `settings`.

    `attacker_keys` is passed to the switch.
    """

    def __init__(self, chunks: Iterable[Records], settings: Settings, attacker_keys: Records | None) -> None:
        sample_period = compute_sample_period(settings.block_seconds)
        self.switch = VirtualSwitch(chunks, settings.idle_timeout, attacker_keys, sample_period)
        self.tracker = ConnectionTracker(settings)
        # As in the engine: the tables' sizes determine when expired rows are evicted.
        self.tracker.preallocate_memory(PREALLOCATED_ENTRIES)
        self._states = np.zeros(1, _STATE)
        self._states["interval"] = settings.poll_interval
        self._states["max_gap"] = max(sample_period, settings.poll_interval)

    @property
    def last_poll_time(self) -> float:
        """The time of the last poll, or 0."""
        return float(self._states["now"][0])

    def run_polls(self, request: PollRequest, max_poll_count: int) -> SimulatedBatch:
        """Run up to `max_poll_count` polls under `request`; none only after the end of the trace.

        The batch ends with the first poll that reaches `request.block_expiry` or MAX_BATCH_ENTRIES.
        """
        switch, tracker, state = self.switch, self.tracker, self._states[0]
        polls, drop_counts = np.empty(max_poll_count, POLL), np.empty((max_poll_count, 2), np.int64)
        while not _run_polls(
            self._states, *request, polls, drop_counts, (*switch.arrays, *switch.rule_table.arrays),
            (*tracker.arrays,),
        ):  # fmt: skip
            now = float(state["now"])
            if state["stage"] == _COUNTING:
                switch.reserve_space(now)
            else:
                tracker.reserve_space(now, int(switch.arrays.states["entry_count"][0] - state["entry_start"]))
        poll_count, state["poll_count"] = state["poll_count"], 0
        batch = PollBatch(polls[:poll_count], switch.take_entries(), *tracker.take_output())
        return SimulatedBatch(batch, drop_counts[:poll_count], switch.arrays.states["started_count"].item())


@jit_nogil
def _run_polls(
    states: Records, is_early: bool, block_expiry: float, polls: Records, drop_counts: Records,
    switch_arrays: Any, tracker_arrays: Any,
) -> bool:  # fmt: skip
    """Return True at the end of the batch, or False if the stage in `states` needs space."""
    switch_states, _, _, _, _, _, totals, _, entries = switch_arrays[:9]
    state, switch, tracker = states[0], switch_states[0], tracker_arrays[0][0]
    while True:
        if state.stage == _IDLE:
            wakeup_time = _get_wakeup_time(state, switch, is_early, block_expiry)
            now = get_poll_time(
                state.now, state.interval, switch_states, tracker.next_score_time, wakeup_time
            )
            if now == inf:
                return True
            state.now, state.stage, state.entry_start = now, _COUNTING, switch.entry_count
        if state.stage == _COUNTING:
            if not poll_switch(state.now, *switch_arrays):
                return False
            state.stage = _TRACKING
        if not track_entries(state.now, entries[state.entry_start : switch.entry_count], *tracker_arrays):
            return False
        index, poll = state.poll_count, polls[state.poll_count]
        poll.at, poll.new_packets, poll.new_bytes = state.now, tracker.new_packets, tracker.new_bytes
        poll.unscored_count, poll.entry_end = tracker.unscored_count, switch.entry_count
        poll.flow_end, poll.verified_end = tracker.flow_count, tracker.verified_count
        drop_counts[index, 0], drop_counts[index, 1] = totals[DROPPED_TOTAL], totals[UNSAMPLED_TOTAL]
        totals[DROPPED_TOTAL] = totals[UNSAMPLED_TOTAL] = 0
        state.stage, state.poll_count = _IDLE, index + 1
        if index + 1 == len(polls) or state.now >= block_expiry or switch.entry_count >= MAX_BATCH_ENTRIES:
            return True


@jit_inline
def _get_wakeup_time(state: Any, switch: Any, is_early: bool, block_expiry: float) -> Any:
    if is_early:
        return state.now + EARLY_POLL_DELAY_SECONDS
    packet_time = min(switch.next_send_time, switch.next_start_time)
    if (
        block_expiry == inf or packet_time == inf
    ):  # a block that outlasts the trace stays active in the result
        return inf
    return min(block_expiry, max(packet_time, state.now) + state.max_gap)  # a renewal must not be delayed

"""When a uniflow is due for its first score, and for each later one."""

from math import inf
from typing import Any

import numpy as np
from numba import njit

from detectors.flows.hash_table import Table, find_row
from detectors.flows.initiator import is_initiator
from detectors.flows.jit import jit_inline
from detectors.flows.parameters import (
    MAX_SYNS_PER_CONNECTION,
    RESCORE_AGE_FRACTION,
    RESCORE_INTERVAL_SECONDS,
    RESCORE_PACKET_COUNT,
    ROUND_TRIP_SECONDS,
    SERVER_RESPONSE_SECONDS,
    SYN_BURST_THRESHOLD,
)
from detectors.flows.records import ARP, TCP, Records
from detectors.flows.uniflows import count_non_request_packets, find_reverse_uniflow, is_matched_response


@jit_inline
def take_due_uniflows(
    now: float, uniflows: Table, pending_keys: Records, due_keys: Records, due_times: Records, state: Any
) -> None:
    """Move the `uniflows` that are due at `now` from `pending_keys` to `due_keys`, and update `state`.

    Matched responses are dropped instead. `due_times` is scratch space, and `state` is the tracker's.
    """
    pending_count, counter_lag = state.pending_count, state.counter_lag
    # Scoring unanswered SYNs before concurrent handshakes would make a flash crowd look like a flood.
    excess_syns = 0
    for index in range(pending_count):
        uniflow = find_row(uniflows, pending_keys[index])
        if uniflow.proto == TCP and not uniflow.score_count and uniflow.sent_request:
            excess_syns += -2 if count_non_request_packets(uniflow) else 1

    remaining_count, unscored_count, next_due_time, due_count = 0, 0, inf, 0
    for index in range(pending_count):
        uniflow = find_row(uniflows, pending_keys[index])
        if not uniflow.key:  # evicted
            continue
        if uniflow.score_count:
            due_time = _get_rescore_time(uniflow)
        else:
            delay = _get_first_score_delay(uniflows, uniflow, counter_lag, excess_syns)
            due_time = uniflow.start_time + delay
        if now < due_time:
            pending_keys[remaining_count] = uniflow.key
            remaining_count += 1
            unscored_count += not uniflow.score_count
            # The delay of a first score depends on other uniflows, so it is reevaluated at every poll.
            next_due_time = min(next_due_time, due_time if uniflow.score_count else now)
            continue
        uniflow.is_pending = False
        uniflow.is_initiator = is_initiator(uniflows, uniflow, 0.01 + counter_lag / 10)
        if uniflow.is_initiator or not is_matched_response(uniflows, uniflow):
            due_keys[due_count] = uniflow.key
            due_times[due_count] = now if uniflow.score_count else uniflow.start_time
            due_count += 1
    state.pending_count, state.unscored_count = remaining_count, unscored_count
    state.next_score_time, state.due_count = next_due_time, due_count
    # Connections enter the context in order of start time, so no feature depends on the poll interval.
    if due_count > 1:
        _sort_keys(due_keys[:due_count], due_times[:due_count])


@njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=True)
def _sort_keys(keys: Records, times: Records) -> None:
    order, unsorted_keys = np.argsort(times, kind="mergesort"), keys.copy()
    for index in range(len(keys)):
        keys[index] = unsorted_keys[order[index]]


@jit_inline
def _get_rescore_time(uniflow: Any) -> float:
    """Return when `uniflow` is due again: by its age, or immediately after many packets or SYNs."""
    if (
        uniflow.proto == TCP
        and uniflow.request_packets - uniflow.scored_connections >= MAX_SYNS_PER_CONNECTION
    ):
        return -inf
    if uniflow.packets - uniflow.scored_packets >= min(uniflow.scored_packets, RESCORE_PACKET_COUNT):
        return -inf
    scored_age = uniflow.scored_at - uniflow.start_time
    return uniflow.scored_at + min(RESCORE_AGE_FRACTION * scored_age, RESCORE_INTERVAL_SECONDS)


@jit_inline
def _get_first_score_delay(uniflows: Table, uniflow: Any, counter_lag: float, excess_syns: int) -> float:
    """Return the age at which `uniflow` is first scored.

    `excess_syns` is the number of unscored SYN-only uniflows, minus twice the number of unscored handshakes.
    """
    # A new entry is reported immediately, but its counters, which show payload, may lag.
    if uniflow.proto == TCP and (count_non_request_packets(uniflow) or excess_syns <= 0):
        return ROUND_TRIP_SECONDS + SERVER_RESPONSE_SECONDS + counter_lag
    if uniflow.proto == TCP and excess_syns >= SYN_BURST_THRESHOLD:
        return ROUND_TRIP_SECONDS / 10
    if uniflow.proto == ARP:
        if find_reverse_uniflow(uniflows, uniflow).packets:
            return -inf
        # An unanswered ARP request is scored after any packet that may have triggered it.
        return 2 * ROUND_TRIP_SECONDS + SERVER_RESPONSE_SECONDS + counter_lag
    return ROUND_TRIP_SECONDS

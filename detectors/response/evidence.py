"""Accumulates scores into evidence per offender: a CUSUM with exponential decay.

Each flow adds clip(logit(p) - 1, -0.5, 3) to a level that halves every 15 minutes and never falls below 0.
A served flow has a further logit offset of 0.25, because benign clients produce thousands of them.
Each detector has its own accumulators, since detectors that share pseudo-labels are not independent.
So does each class of flow; otherwise a host could cancel the evidence of its scan with benign traffic.
"""

from enum import IntEnum
from math import log
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detectors.contract import SCORE_EPSILON, Scores, get_logit_offset
from detectors.flows.addresses import parse_ip
from detectors.flows.hash_table import HashTable, Table, combine_hash, find_row, get_or_insert_row
from detectors.flows.jit import jit_inline, jit_kernel
from detectors.flows.keys import hash_source, hash_switch_port, hash_target
from detectors.flows.records import ARP, FLOW, TCP, Records
from detectors.response.parameters import (
    EVIDENCE_HALF_LIFE_SECONDS,
    IDLE_LEVEL,
    INDUCED_ARP_SECONDS,
    MAX_ACCUMULATORS,
    MAX_CONNECTIONS_PER_FLOW,
    MAX_FLOW_WEIGHT,
    MAX_PACKET_OBSERVATIONS,
    MIN_FLOW_WEIGHT,
    PACKETS_PER_OBSERVATION,
    RENEWAL_INTERVAL_SECONDS,
    SUSPECT_LEVEL,
)
from detectors.rules import SwitchPort

_get_logit_offset = jit_inline(get_logit_offset)


class EvidenceScope(IntEnum):
    """The aggregation key of an accumulator. New source addresses may be spoofed, so they are pooled."""

    ADDRESS = 0  # one source address at one port
    TARGET = 1  # the new sources at one port that send to one target
    PORT = 2  # all new sources at one port


class FlowStatus(IntEnum):
    """How the score of a flow counts."""

    COUNTED = 0
    COVERED = 1  # an active rule matches it, so it can only renew that rule
    EXEMPT = 2  # the operator allows it: no evidence, but it must not be learned as benign either
    EXPLAINED = 3  # an outage or a rule caused it: no evidence


_SCOPE_COUNT = len(EvidenceScope)
# Markers are rows of the accumulator table. These values distinguish their keys.
_ATTACKED_MARKER, _CUTOFF_MARKER = 10, 11

# An accumulator has crossed the alert threshold, which is half the block threshold, or the block threshold.
CROSSING = np.dtype(
    [
        ("row_index", "i8"),
        ("scope", "i8"),
        ("level", "f8"),
        ("interarrival_seconds", "f8"),
        ("accumulator_key", "u8"),
        ("should_block", "?"),
        ("has_single_prefix", "?"),  # all its flows came from one IPv6 /64
    ],
    align=True,
)
_ACCUMULATOR_FIELDS = [
    *((field, "f8") for field in ("level", "last_flow_time", "interarrival_seconds", "next_report_time")),
    *((field, "u8") for field in ("switch", "port", "src_hi", "src_lo")),
    ("has_alerted", "?"),
    ("has_single_prefix", "?"),
]


class EvidenceAccumulator:
    """The evidence levels of all offenders. `block_threshold` is the level that triggers a block."""

    def __init__(self, block_threshold: float) -> None:
        self._block_threshold = float(block_threshold)
        self._table = HashTable(
            _ACCUMULATOR_FIELDS, ttl_seconds=4 * EVIDENCE_HALF_LIFE_SECONDS, max_rows=MAX_ACCUMULATORS
        )

    def add_scores(
        self, now: float, detector_index: int, rows: Records, scores: Scores, statuses: NDArray[np.uint8]
    ) -> tuple[Records, float, float]:
        """Add the `scores` of detector `detector_index` for the FLOW records `rows`, at time `now`.

        `statuses` holds the FlowStatus of each row.

        Returns:
            The CROSSING records, the highest score, and the highest level that an unblocked flow increased.
        """
        # Only a flow with a positive weight inserts rows or crosses a threshold.
        crossings = np.empty(_SCOPE_COUNT * np.count_nonzero(scores > 0.5), CROSSING)
        table = self._table.reserve_rows(now, 2 * len(crossings))
        crossing_count, max_score, max_level = _accumulate_scores(
            now, detector_index, rows, scores, statuses, table, self._block_threshold, crossings
        )
        return crossings[:crossing_count], max_score, max_level

    def is_suspected(self, now: float, rows: Records) -> NDArray[np.bool_]:
        """Return a mask of the FLOW `rows` that are blocked, or from or to a source suspected at `now`."""
        is_suspected = np.empty(len(rows), np.bool_)
        _find_suspected_rows(now, np.ascontiguousarray(rows), self._table.arrays, is_suspected)
        return is_suspected

    def is_source_suspected(self, now: float, rows: Records) -> NDArray[np.bool_]:
        """Return a mask of the `rows` whose source address is suspected at any port at `now`."""
        is_suspected = np.empty(len(rows), np.bool_)
        _find_suspected_sources(now, rows, self._table.arrays, is_suspected)
        return is_suspected

    def is_host_suspected(self, now: float, switch_port: SwitchPort, ip: str) -> bool:
        """Return whether `ip` is suspected at `switch_port` at time `now`."""
        return bool(self.is_suspected(now, _build_source_row(switch_port, ip))[0])

    def discard_level(self, crossing: Any) -> None:
        """Clear the accumulator of the CROSSING record `crossing`."""
        _clear_level(self._table.arrays, crossing["accumulator_key"])

    def reset_levels(self, now: float, switch_port: SwitchPort, ip: str | None = None) -> None:
        """Clear all evidence at `switch_port`, or only that against `ip` there.

        Packets sent before `now` add none later, although their entries may be in the switch for long.
        """
        table, rows = self._table.reserve_rows(now, 1), self._table.rows
        mask = (rows["switch"] == switch_port[0]) & (rows["port"] == switch_port[1])
        if ip:
            mask &= rows["src_lo"] == parse_ip(ip)[1]
        rows["level"][mask] = 0
        _set_cutoff(table, _build_source_row(switch_port, ip or "::"), ip is not None, now)


def _build_source_row(switch_port: SwitchPort, ip: str) -> Records:
    row = np.zeros(1, FLOW)
    row[["switch", "port", "src_hi", "src_lo"]] = (*switch_port, *parse_ip(ip))
    return row


@jit_kernel
def _clear_level(table: Table, key: int) -> None:
    find_row(table, key).level = 0


@jit_inline
def _hash_cutoff(row: Any, has_address: bool) -> int:
    address_hash = hash_source(row) if has_address else np.uint64(0)
    return combine_hash(combine_hash(hash_switch_port(row), address_hash), _CUTOFF_MARKER)


@jit_kernel
def _set_cutoff(table: Table, rows: Records, has_address: bool, now: float) -> None:
    _set_marker(table, _hash_cutoff(rows[0], has_address), now)


@jit_inline
def _predates_cutoff(table: Table, row: Any) -> bool:
    for has_address in (False, True):
        marker = find_row(table, _hash_cutoff(row, has_address))
        if marker.key and row.previous_score_time < marker.last_seen:
            return True
    return False


@jit_inline
def _is_induced_arp(table: Table, row: Any, now: float) -> bool:
    """Return whether `row` is an ARP request for an address under attack from another source.

    A router sends one for every address that is scanned through it, possibly before it is known as a router.
    Any other `row` marks its target as attacked.
    """
    key = combine_hash(hash_target(row), _ATTACKED_MARKER)
    if row.proto != ARP:
        marker = get_or_insert_row(table, key, now)
        marker.last_seen, marker.src_lo = now, row.src_lo
        return False
    marker = find_row(table, key)
    return marker.key != 0 and marker.src_lo != row.src_lo and now - marker.last_seen < INDUCED_ARP_SECONDS


@jit_inline
def _hash_scope(row: Any, scope: int) -> int:
    address_hash = hash_source(row) if scope == EvidenceScope.ADDRESS else hash_target(row)
    key = combine_hash(hash_switch_port(row), np.uint64(0) if scope == EvidenceScope.PORT else address_hash)
    return combine_hash(key, scope)


@jit_kernel
def _accumulate_scores(
    now: float,
    detector_index: int,
    rows: Records,
    scores: Scores,
    statuses: NDArray[np.uint8],
    table: Table,
    block_threshold: float,
    crossings: Records,
) -> tuple[int, float, float]:
    crossing_count, max_score, max_level = 0, 0.0, 0.0
    for index in range(len(rows)):
        row, score = rows[index], min(max(float(scores[index]), SCORE_EPSILON), 1 - SCORE_EPSILON)
        max_score = max(max_score, score)
        weight = log(score / (1 - score)) - _get_logit_offset(row)
        weight = min(max(weight, MIN_FLOW_WEIGHT), MAX_FLOW_WEIGHT)
        status = statuses[index]
        is_covered = row.blocked or status == FlowStatus.COVERED.value
        prior_offender_key = combine_hash(
            hash_switch_port(row), np.uint64(0) if row.mac else hash_source(row)
        )
        if weight > 0:
            if status == FlowStatus.EXPLAINED.value or _is_induced_arp(table, row, now):
                continue
            # Repeated scores of one slow connection are dependent: they count only for a prior offender.
            if row.is_stale and not (is_covered or _has_marker(table, prior_offender_key, now)):
                continue
            if status == FlowStatus.EXEMPT.value or _predates_cutoff(table, row):
                _set_marker(table, _hash_scope(row, int(row.is_new_source)), now)
                continue
            weight *= _count_observations(row)
        flow_class = is_covered << 3 | (row.proto == TCP) << 2 | row.served << 1 | row.is_new_service
        # A renewal needs less evidence than a new block, but the evidence must be new.
        threshold = block_threshold / 3 if is_covered else block_threshold
        for scope in range(1, 3) if row.is_new_source and row.new_connections <= 1 else range(1):
            key = combine_hash(_hash_scope(row, scope), detector_index << 4 | flow_class)
            accumulator = get_or_insert_row(table, key, now) if weight > 0 else find_row(table, key)
            if not accumulator.key or (weight <= 0 and not accumulator.level):
                continue
            # A flow without evidence may be added after its poll, together with those of later polls.
            _add_weight(accumulator, row, now if weight > 0 else row.timestamp, weight)
            if weight <= 0:
                continue
            level = accumulator.level
            max_level = max(max_level, 0.0 if is_covered else level)
            if level >= SUSPECT_LEVEL:
                _set_marker(table, _hash_scope(row, scope), now)
                if scope == EvidenceScope.ADDRESS:
                    _set_marker(table, hash_source(row), now)
            should_block = level >= threshold
            should_alert = not (accumulator.has_alerted or is_covered or level < threshold / 2)
            if should_alert or (should_block and now > accumulator.next_report_time):
                crossing = crossings[crossing_count]
                crossing.row_index, crossing.scope, crossing.should_block = index, scope, should_block
                crossing.level, crossing.interarrival_seconds = level, accumulator.interarrival_seconds
                crossing.accumulator_key, crossing.has_single_prefix = key, accumulator.has_single_prefix
                crossing_count += 1
                accumulator.has_alerted = True
                if should_block:
                    accumulator.next_report_time = now + RENEWAL_INTERVAL_SECONDS * is_covered
            if should_block:
                _set_marker(table, prior_offender_key, now)
                accumulator.level = threshold - block_threshold / 3
                accumulator.src_hi, accumulator.has_single_prefix = row.src_hi, row.src_hi != 0
    return crossing_count, max_score, max_level


@jit_inline
def _count_observations(row: Any) -> float:
    """Return how many scores the one of `row` stands for, so that a long poll interval delays no block.

    A first score covers part of a poll, and may precede the response, so its packets do not count.
    """
    connection_count = min(max(row.new_connections, 1), MAX_CONNECTIONS_PER_FLOW)
    if row.is_first_score:
        return connection_count
    return max(connection_count, min(row.new_packets / PACKETS_PER_OBSERVATION, MAX_PACKET_OBSERVATIONS))


@jit_inline
def _add_weight(accumulator: Any, row: Any, now: float, weight: float) -> None:
    level = accumulator.level * 2 ** ((accumulator.last_seen - now) / EVIDENCE_HALF_LIFE_SECONDS)
    if weight > 0:
        flow_time = row.start_time if row.is_first_score else row.timestamp  # independent of the poll times
        if level < IDLE_LEVEL:
            accumulator.last_flow_time, accumulator.interarrival_seconds = flow_time, 0.0
            accumulator.has_alerted = False
            accumulator.switch, accumulator.port, accumulator.src_lo = row.switch, row.port, row.src_lo
            accumulator.src_hi, accumulator.has_single_prefix = row.src_hi, row.src_hi != 0
        accumulator.has_single_prefix &= accumulator.src_hi == row.src_hi
        gap_seconds = max(flow_time - accumulator.last_flow_time, 0.0)
        accumulator.interarrival_seconds += (gap_seconds - accumulator.interarrival_seconds) / 2
        accumulator.last_flow_time = flow_time
    accumulator.level, accumulator.last_seen = max(level + weight, 0.0), now


@jit_kernel
def _find_suspected_rows(now: float, rows: Records, table: Table, is_suspected: NDArray[np.bool_]) -> None:
    for index in range(len(rows)):
        row = rows[index]
        # Traffic to a suspected source is distorted by its attack, or by the rule against it.
        is_suspected[index] = row.blocked or _has_marker(table, hash_target(row), now)
        for scope in range(2 if row.is_new_source else 1):
            is_suspected[index] |= _has_marker(table, _hash_scope(row, scope), now)


@jit_kernel
def _find_suspected_sources(now: float, rows: Records, table: Table, is_suspected: NDArray[np.bool_]) -> None:
    for index in range(len(rows)):
        is_suspected[index] = _has_marker(table, hash_source(rows[index]), now)


@jit_inline
def _set_marker(table: Table, key: int, now: float) -> None:
    """Flag `key` for one half-life. A marker is a table row of which only `last_seen` is used."""
    get_or_insert_row(table, key, now).last_seen = now


@jit_inline
def _has_marker(table: Table, key: int, now: float) -> bool:
    marker = find_row(table, key)
    return marker.key != 0 and now - marker.last_seen < EVIDENCE_HALF_LIFE_SECONDS

"""The service table: which service has served which client, at what rate.

It tells an outage from a flood. A client that was served 60 times a second may fail at a few times that rate,
and a server may fail to reach its upstream in proportion to the requests that it receives.

A rate passes through three stages, one per `review_rates`: current, quarantined and usual. A review discards
the first two if the client is suspected.
"""

from collections.abc import Callable
from math import inf
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detectors.baseline import parameters
from detectors.flows.addresses import parse_ip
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
from detectors.flows.keys import hash_source, hash_target
from detectors.flows.records import ARP, TCP, UDP, Records

Mask = NDArray[np.bool_]

_CURRENT, _QUARANTINED, USUAL = range(3)
# A row whose `proto` is 0 stands for the host `dst` as a server of any client.
_SERVER_ROW = 0
_ADDRESS_FIELDS = ("src_hi", "src_lo", "dst_hi", "dst_lo")
_FIELDS = [
    *((field, "u8") for field in _ADDRESS_FIELDS),
    ("window_start", "f8"),
    ("refilled_at", "f8"),
    ("rates", "f4", 3),  # peak served connections per second, by stage
    ("window_count", "f4"),  # served connections in the window; in a server row, unspent relayed failures
    ("spent_tokens", "f4"),  # the part of the failure allowance that is in use
    ("proto", "u2"),
    ("dport", "u2"),
    ("is_active", "?"),  # it is listed for the next review
]
# A row that has a current or a quarantined rate. A review visits only these.
_ACTIVE_ROW = np.dtype([("key", "u8"), ("src_hi", "u8"), ("src_lo", "u8")])
_ROWS_PER_FLOW = 2
_DECAY_INTERVAL_SECONDS = parameters.RATE_HALF_LIFE_SECONDS / 24  # a decay has to visit every row
_STORED_FIELDS = (*_ADDRESS_FIELDS, "proto", "dport", "rates")


class ServiceTable:
    """Served connection rates by client, server and service."""

    def __init__(self) -> None:
        self._table = HashTable(_FIELDS, parameters.SERVICE_TTL_SECONDS, parameters.MAX_SERVICE_ROWS)
        self._active_rows, self._active_count = np.zeros(0, _ACTIVE_ROW), 0
        self.next_review_time = self._last_decay_time = -inf

    def learn_flows(self, now: float, rows: Records, is_evidence: Mask) -> None:
        """Count the FLOW records `rows` up to `now`, except those that are blocked or in `is_evidence`."""
        self._active_rows, index = reserve_items(self._active_rows, self._active_count, len(rows)), 0
        keys = np.empty(len(rows), np.uint64)
        _hash_uses(rows, self._table.arrays, keys)
        while index < len(rows):
            index, self._active_count = _learn_flows(
                rows, keys, is_evidence, index, self._table.reserve_rows(now, _ROWS_PER_FLOW),
                self._table.capacity, self._active_rows, self._active_count,
            )  # fmt: skip

    def find_outage_flows(self, rows: Records, is_failure: Mask, is_repeated: Mask) -> Mask:
        """Return a mask of the FLOW records `rows` that an outage explains, and charge their allowances.

        `is_failure` selects the candidates. `is_repeated` marks those whose source keeps contacting that one
        service, as a server does with its upstream.
        """
        is_explained = np.zeros(len(rows), np.bool_)
        _find_outage_flows(rows, is_failure, is_repeated, self._table.arrays, is_explained)
        return is_explained

    def is_server(self, ip: str) -> bool:
        """Return whether `ip` has served a client over TCP or UDP."""
        return bool(_is_server(self._table.arrays, *map(np.uint64, parse_ip(ip))))

    def review_rates(self, now: float, is_source_suspected: Callable[[Records], Mask]) -> None:
        """Advance every rate by one stage, if that is due at `now`.

        `is_source_suspected` selects the records whose source address is suspected.
        """
        if now < self.next_review_time:
            return
        is_first_call, rows = self.next_review_time == -inf, self._table.rows
        self.next_review_time = now + parameters.RATE_QUARANTINE_SECONDS
        if is_first_call:
            # A model's rows are loaded at time 0, before the clock is known.
            last_seen, self._last_decay_time = rows["last_seen"], now
            last_seen[last_seen <= 0] += now
            return
        if (elapsed_seconds := now - self._last_decay_time) >= _DECAY_INTERVAL_SECONDS:
            rows["rates"][:, USUAL] *= 0.5 ** (elapsed_seconds / parameters.RATE_HALF_LIFE_SECONDS)
            self._last_decay_time = now
        active_rows = self._active_rows[: self._active_count]
        self._active_count = _advance_rates(active_rows, is_source_suspected(active_rows), self._table.arrays)

    def list_uses(self) -> Records:
        """Return a copy of the rows that pair a client `src` with a service of the server `dst`."""
        rows = self._list_rows()
        return rows[rows["proto"] != _SERVER_ROW]

    def _list_rows(self) -> Records:
        rows = self._table.rows
        return rows[rows["rates"].any(axis=1)]

    def to_arrays(self, now: float) -> dict[str, NDArray[Any]]:
        """Return one array per column. Times are stored as ages at `now`, so they suit any other clock."""
        rows = self._list_rows()
        return {field: np.ascontiguousarray(rows[field]) for field in _STORED_FIELDS} | {
            "age": np.maximum(now - rows["last_seen"], 0)
        }

    def load_arrays(self, now: float, arrays: dict[str, NDArray[Any]]) -> None:
        """Add the `arrays` of `to_arrays` at `now`. Raise ValueError or KeyError if they are damaged."""
        rows = np.zeros(len(arrays["age"]), self._table.rows.dtype)
        rows["last_seen"] = now - arrays["age"]
        for field in _STORED_FIELDS:
            if arrays[field].shape != rows[field].shape:
                raise ValueError(f"expected {field} of shape {rows[field].shape}; got {arrays[field].shape}")
            rows[field] = arrays[field]
        if not (np.isfinite(rows["last_seen"]).all() and np.isfinite(rows["rates"]).all()):
            raise ValueError("expected finite ages and rates")
        rows = rows[np.argsort(rows["last_seen"])[-parameters.MAX_SERVICE_ROWS :]]
        self._active_rows = reserve_items(self._active_rows, self._active_count, len(rows))
        table = self._table.reserve_rows(now, len(rows))
        self._active_count = _load_rows(rows, table, self._active_rows, self._active_count)


@jit_inline
def _hash_use(row: Any) -> int:
    service = np.int64(row.proto) << 16 | np.int64(row.dport)
    return combine_hash(combine_hash(hash_source(row), hash_target(row)), service)


@jit_inline
def _get_or_insert_entry(table: Table, row: Any, is_server_row: bool, now: float) -> Any:
    entry = get_or_insert_row(table, hash_target(row) if is_server_row else _hash_use(row), now)
    entry.dst_hi, entry.dst_lo, entry.last_seen = row.dst_hi, row.dst_lo, now
    if not is_server_row:
        entry.src_hi, entry.src_lo, entry.proto, entry.dport = row.src_hi, row.src_lo, row.proto, row.dport
    return entry


@jit_kernel
def _load_rows(rows: Records, table: Table, active_rows: Records, active_count: int) -> int:
    for index in range(len(rows)):
        row = rows[index]
        entry = _get_or_insert_entry(table, row, row.proto == _SERVER_ROW, row.last_seen)
        for stage in range(USUAL + 1):
            entry.rates[stage] = row.rates[stage]
        active_count = _activate_entry(entry, active_rows, active_count)
    return active_count


@jit_inline
def _activate_entry(entry: Any, active_rows: Records, active_count: int) -> int:
    """Append `entry` to the first `active_count` `active_rows` unless it is there; return their number."""
    if entry.is_active:
        return active_count
    active, entry.is_active = active_rows[active_count], True
    active.key, active.src_hi, active.src_lo = entry.key, entry.src_hi, entry.src_lo
    return active_count + 1


@jit_kernel
def _advance_rates(active_rows: Records, is_suspected: Mask, table: Table) -> int:
    """Advance the rates of `active_rows`, move those that stay active to the front, and count them."""
    for index in range(len(active_rows)):
        prefetch_row(table, active_rows[min(index + PREFETCH_DISTANCE, len(active_rows) - 1)].key)
        entry = find_row(table, active_rows[index].key)
        if entry.is_active:  # false after an eviction; if it was inserted again, it is listed twice
            rates, entry.is_active = entry.rates, False
            if is_suspected[index]:
                rates[_CURRENT] = rates[_QUARANTINED] = 0
            rates[USUAL] = max(rates[USUAL], rates[_QUARANTINED])
            rates[_QUARANTINED], rates[_CURRENT] = rates[_CURRENT], 0
    active_count = 0
    for index in range(len(active_rows)):
        entry = find_row(table, active_rows[index].key)
        if entry.rates[_QUARANTINED]:
            active_count = _activate_entry(entry, active_rows, active_count)
    return active_count


@jit_kernel
def _is_server(table: Table, ip_hi: Any, ip_lo: Any) -> bool:
    return find_row(table, combine_hash(ip_hi, ip_lo)).rates[USUAL] > 0


@jit_kernel
def _hash_uses(rows: Records, table: Table, keys: Records) -> None:
    """Write the key of each of `rows` to `keys`, and prefetch its slot in `table`."""
    for index in range(len(rows)):
        keys[index] = _hash_use(rows[index])
        prefetch_slot(table, keys[index])


@jit_kernel
def _learn_flows(
    rows: Records, keys: Records, is_evidence: Mask, start_index: int, table: Table, capacity: int,
    active_rows: Records, active_count: int,
) -> tuple[int, int]:  # fmt: skip
    """Learn `rows` from `start_index` until `table` is full; return the next index and `active_count`."""
    for index in range(start_index, len(rows)):
        if count_rows(table) + _ROWS_PER_FLOW > capacity:
            return index, active_count
        prefetch_row(table, keys[min(index + PREFETCH_DISTANCE, len(rows) - 1)])
        row, now = rows[index], rows[index].timestamp
        if is_evidence[index] or row.blocked or row.proto == ARP or row.proto == _SERVER_ROW:
            continue
        if row.proto == TCP or row.proto == UDP:
            server = _get_or_insert_entry(table, row, True, now)
            decay = np.exp(min(server.window_start - now, 0.0) / parameters.RETRY_BURST_SECONDS)
            credit = parameters.RELAYED_FAILURES_PER_REQUEST * row.new_connections
            server.window_count, server.window_start = server.window_count * decay + credit, now
            if row.served:  # the rate of a server row is only a flag, which decays like a rate
                server.rates[USUAL] = 1
        if row.served and row.new_connections:
            use = _get_or_insert_entry(table, row, False, now)
            if abs(now - use.window_start) >= parameters.RATE_WINDOW_SECONDS:
                use.window_start, use.window_count = now, 0
            use.window_count += row.new_connections
            use.rates[_CURRENT] = max(use.rates[_CURRENT], use.window_count / parameters.RATE_WINDOW_SECONDS)
            active_count = _activate_entry(use, active_rows, active_count)
    return len(rows), active_count


@jit_inline
def _spend_tokens(entry: Any, timestamp: float, rate: float, cost: float) -> bool:
    """Take `cost` from the token bucket of `entry`, refilled at `rate`. Return False if it lacks that."""
    entry.spent_tokens = max(entry.spent_tokens - rate * max(timestamp - entry.refilled_at, 0.0), 0.0)
    entry.refilled_at = timestamp
    has_tokens = entry.spent_tokens + cost <= rate * parameters.RETRY_BURST_SECONDS
    entry.spent_tokens += cost * has_tokens
    return has_tokens


@jit_kernel
def _find_outage_flows(
    rows: Records, is_failure: Mask, is_repeated: Mask, table: Table, is_explained: Mask
) -> None:
    for index in range(len(rows)):
        if not is_failure[index]:
            continue
        row = rows[index]
        cost = max(np.float64(row.new_connections), row.new_packets / parameters.PACKETS_PER_RETRY)
        timestamp = row.start_time if row.is_first_score else row.timestamp
        use, server = find_row(table, _hash_use(row)), find_row(table, hash_source(row))
        served_rate = max(max(use.rates[_CURRENT], use.rates[_QUARANTINED]), use.rates[USUAL])
        if served_rate > 0:
            rate = parameters.RETRY_RATE_FACTOR * served_rate + parameters.MIN_RETRY_RATE
            is_explained[index] = _spend_tokens(use, timestamp, rate, cost)
        is_current = row.timestamp - server.window_start < parameters.RETRY_BURST_SECONDS
        has_requests = server.key != 0 and is_current and server.window_count >= cost
        if has_requests and is_repeated[index] and not is_explained[index]:
            is_explained[index] = _spend_tokens(server, timestamp, parameters.MAX_RELAYED_FAILURE_RATE, cost)
            server.window_count -= cost

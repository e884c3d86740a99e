"""A switch on a virtual clock, which counts a trace's packets as the real pipeline does and enforces rules.

Each MAC has its own port, and the senders of a trace without MACs share one. A recording keeps its recorded
switches and ports. A poll returns only the entries whose counters changed, which is all that the connection
tracker uses from a full dump.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from detectors.flows.buffers import reserve_items
from detectors.flows.hash_table import HashTable, Table, combine_hash, count_rows, find_row, get_or_insert_row
from detectors.flows.jit import jit_inline, jit_kernel
from detectors.flows.records import ENTRY, EXCHANGE, Records, copy_records
from detectors.rules import Rule
from detectors.simulation.counting import (
    COUNTER_FIELDS,
    DATAPATH_ID,
    ENTRIES_PER_EXCHANGE,
    EXCHANGE_STATE,
    hash_counter,
    send_packets,
)
from detectors.simulation.delivery_stats import DROPPED_TOTAL, UNSAMPLED_TOTAL
from detectors.simulation.parameters import MAX_FLOW_ENTRIES, MAX_PORTS, MAX_SAMPLE_PERIOD_SECONDS
from detectors.simulation.rule_table import RuleArrays, RuleTable

__all__ = ["DATAPATH_ID", "SHARED_PORT", "SwitchArrays", "VirtualSwitch", "poll_switch"]

SHARED_PORT = 1  # for senders without a MAC, and for MACs beyond MAX_PORTS

_STATE = np.dtype(
    [
        ("next_send_time", "f8"),  # of the active exchanges
        ("next_start_time", "f8"),
        ("last_start_time", "f8"),
        ("last_poll_time", "f8"),
        ("started_count", "i8"),
        ("next_index", "i8"),  # of the first exchange in the chunk that has not started
        ("active_count", "i8"),  # exchanges that have started and not finished
        ("entry_count", "i8"),  # of the polls since `take_entries`
        ("counter_capacity", "i8"),
        ("syn_capacity", "f8"),
        ("idle_timeout", "f8"),
    ]
)


class SwitchArrays(NamedTuple):
    """The arrays of a `VirtualSwitch`, apart from its rules."""

    states: Records  # one record
    chunk: Records  # it is empty after the end of the trace
    active: Records
    exchange_states: Records
    ports: Table
    attacker_keys: Records
    totals: Records
    counters: Table
    entries: Records


class VirtualSwitch:
    """Simulates a switch that forwards `chunks` of EXCHANGE records, which are sorted by start time.

    Flow entries expire after `idle_timeout` seconds. `attacker_keys`, from `find_attacker_keys`, identifies
    the hosts whose benign packets do not count as bystander traffic. `sample_period` is the time between two
    sample windows of a drop rule.

    Attributes:
        delivery_counts: Packet totals, indexed by the constants of `delivery_stats`.
        arrays: The state and the buffers, for compiled callers of `poll_switch`.
        rule_table: The installed rules.

    >>> exchanges = np.zeros(1, EXCHANGE)
    >>> exchanges["packets"], exchanges["duration"] = 11, 10
    >>> VirtualSwitch([exchanges], idle_timeout=15).poll_entries(5.0)["packets"].tolist()
    [6]
    """

    def __init__(
        self,
        chunks: Iterable[Records],
        idle_timeout: float,
        attacker_keys: Records | None = None,
        sample_period: float = MAX_SAMPLE_PERIOD_SECONDS,
    ) -> None:
        self._chunks: Iterator[Records] = iter(chunks)
        self._counters = HashTable(COUNTER_FIELDS, idle_timeout, MAX_FLOW_ENTRIES, min_slot_count=1 << 16)
        self.delivery_counts = np.zeros(UNSAMPLED_TOTAL + 1, "i8")
        self.rule_table = RuleTable(sample_period)
        states = np.zeros(1, _STATE)
        states["next_send_time"], states["idle_timeout"] = np.inf, idle_timeout
        self.arrays = SwitchArrays(
            states,
            np.zeros(0, EXCHANGE),
            np.zeros(0, EXCHANGE),
            np.zeros(0, EXCHANGE_STATE),
            HashTable([("port", "i8")], np.inf, MAX_PORTS).reserve_rows(0, MAX_PORTS),
            np.zeros(0, "u8") if attacker_keys is None else attacker_keys,
            self.delivery_counts,
            self._counters.arrays,
            np.zeros(0, ENTRY),
        )
        self._load_next_chunk()

    @property
    def next_packet_time(self) -> float:
        """The time at which the next packet is sent, or infinity after the end of the trace."""
        return float(min(self.arrays.states.item(0)[:2]))

    def get_port(self, mac: int) -> int:
        """Return the port number of `mac`, assigning one on first use."""
        return _get_or_assign_port(self.arrays.ports, np.uint64(mac))

    def set_rules(self, rules: Iterable[Rule]) -> None:
        """Replace all installed rules with `rules`."""
        self.rule_table.set_rules(rules)
        self.arrays.states["syn_capacity"] = 0  # the new rules may record SYNs

    def pop_drop_counts(self) -> tuple[int, int]:
        """Return and reset the number of dropped packets, and of those among them that no entry counted."""
        dropped_count, unsampled_count = self.delivery_counts[DROPPED_TOTAL:].tolist()
        self.delivery_counts[DROPPED_TOTAL:] = 0
        return dropped_count, unsampled_count

    def poll_entries(self, now: float) -> Records:
        """Send every packet up to `now`, and return the ENTRY records whose counters changed."""
        while not poll_switch(now, *self.arrays, *self.rule_table.arrays):
            self.reserve_space(now)
        return self.take_entries()

    def reserve_space(self, now: float) -> None:
        """Replace the `arrays` that are full or exhausted, so that the poll at `now` can continue."""
        arrays, state = self.arrays, self.arrays.states[0]
        active_count = int(state["active_count"])
        if state["next_start_time"] > now:
            entry_count, time = ENTRIES_PER_EXCHANGE * active_count + 1, float(state["last_poll_time"])
            self.arrays = arrays._replace(
                counters=self._counters.reserve_rows(time, entry_count),
                entries=reserve_items(arrays.entries, state["entry_count"], entry_count),
            )
            state["counter_capacity"] = self._counters.capacity
            state["syn_capacity"] = self.rule_table.reserve_syns(time, active_count)
        elif state["next_index"] == len(arrays.chunk):
            self._load_next_chunk()
        else:
            self.arrays = arrays._replace(
                active=reserve_items(arrays.active, active_count, 1),
                exchange_states=reserve_items(arrays.exchange_states, active_count, 1),
            )

    def take_entries(self) -> Records:
        """Return the ENTRY records of the polls since the last call."""
        state = self.arrays.states[0]
        entry_count, state["entry_count"] = state["entry_count"], 0
        return copy_records(self.arrays.entries[:entry_count])

    def _load_next_chunk(self) -> None:
        chunk = np.ascontiguousarray(next(filter(len, self._chunks), np.zeros(0, EXCHANGE)))
        self.arrays, state = self.arrays._replace(chunk=chunk), self.arrays.states[0]
        state["next_index"], state["next_start_time"] = 0, chunk["start"][0] if len(chunk) else np.inf


@jit_kernel
def poll_switch(
    now: float, states: Records, chunk: Records, active: Records, exchange_states: Records, ports: Table,
    attacker_keys: Records, totals: Records, counters: Table, entries: Records, matches: Records,
    exemptions: Records, rule_states: Records, offender_matches: Records, recorded_syns: Table,
    syn_expiry_times: Records,
) -> bool:  # fmt: skip
    """Send every packet up to `now`, and append the ENTRY records whose counters changed to `entries`.

    The other arguments are `SwitchArrays` and `RuleArrays`: numba types arrays many times faster than tuples.
    Return False if one is full or exhausted; the call must then be repeated after `reserve_space`.
    """
    state = states[0]
    while state.next_start_time <= now:
        if state.next_index == len(chunk) or state.active_count == len(active):
            return False
        _start_exchange(state, chunk, active, exchange_states, ports)
    max_entry_count = ENTRIES_PER_EXCHANGE * state.active_count + 1
    if (
        state.entry_count + max_entry_count > len(entries)
        or count_rows(counters) + max_entry_count > state.counter_capacity
        or count_rows(recorded_syns) + state.active_count > state.syn_capacity
    ):
        return False
    rules = RuleArrays(matches, exemptions, rule_states, offender_matches, recorded_syns, syn_expiry_times)
    state.active_count, entry_count, state.next_send_time = send_packets(
        now, active[: state.active_count], exchange_states, rules, attacker_keys, totals, counters,
        state.idle_timeout, entries[state.entry_count :],
    )  # fmt: skip
    state.entry_count += entry_count
    state.last_poll_time = now
    return True


@jit_kernel
def _get_or_assign_port(ports: Table, mac: Any) -> int:
    key = combine_hash(3, mac)
    if not mac or (count_rows(ports) >= MAX_PORTS and not find_row(ports, key).key):
        return SHARED_PORT
    row = get_or_insert_row(ports, key, 0.0)
    row.port = row.port or SHARED_PORT + count_rows(ports)
    return row.port


@jit_inline
def _start_exchange(
    switch_state: Any, chunk: Records, active: Records, exchange_states: Records, ports: Table
) -> None:
    exchange, state = chunk[switch_state.next_index], exchange_states[switch_state.active_count]
    active[switch_state.active_count] = exchange
    state.next_send_time, state.is_delivered = 0, False
    state.sent_packets[0] = state.sent_packets[1] = 0
    state.ports[0] = np.int64(exchange.port) or _get_or_assign_port(ports, exchange.mac)
    state.ports[1] = _get_or_assign_port(ports, exchange.dst_mac) if exchange.reverse_packets else 0
    for direction in range(2):
        state.counter_keys[direction] = hash_counter(exchange, direction == 1, state.ports[direction])
    switch_state.active_count += 1
    switch_state.started_count += 1
    switch_state.next_index += 1
    switch_state.last_start_time = exchange.start
    # At the end of the chunk, this time stays in the past until the next chunk is loaded.
    switch_state.next_start_time = chunk[min(switch_state.next_index, len(chunk) - 1)].start

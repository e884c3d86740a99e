"""The virtual switch's compiled loop, which sends the packets of the active exchanges and counts them."""

from typing import Any

import numpy as np

from detectors.flows.hash_table import Table, combine_hash, find_row, get_or_insert_row, prefetch_slot
from detectors.flows.jit import PREFETCH_DISTANCE, jit_inline
from detectors.flows.keys import copy_headers, hash_uniflow
from detectors.flows.packet_timing import count_sent_bytes, count_sent_packets, get_send_time
from detectors.flows.records import ATTACK, BENIGN, TCP, UNLABELLED, Records
from detectors.simulation.delivery_stats import (
    DROPPED_TOTAL,
    OFFENDER_BENIGN_PASSED,
    OFFENDER_BENIGN_TOTAL,
    UNSAMPLED_TOTAL,
    add_delivery_counts,
)
from detectors.simulation.rule_table import RuleArrays, apply_rate_limit, find_rule, sample_dropped_packets

DATAPATH_ID = 1
ENTRIES_PER_EXCHANGE = 3  # requests and other packets, and responses

COUNTER_FIELDS = [
    ("created_at", "f8"),
    ("packets", "i8"),
    ("bytes", "i8"),
    ("polled_at", "f8"),
    ("entry_index", "i8"),  # its index in the result of the poll at `polled_at`
]
# The state of an active exchange. Pairs are indexed by direction: forward, then reverse.
EXCHANGE_STATE = np.dtype(
    [
        ("next_send_time", "f8"),
        ("counter_keys", "u8", 2),
        ("sent_packets", "i4", 2),
        ("ports", "u4", 2),
        ("is_delivered", "?"),
    ],
    align=True,
)


# Multiplies an entry's three flags into its key, so that the entries of a uniflow have adjacent slots.
_FLAG_KEY_BITS = np.uint64(1 << 61 | 1 << 8)


@jit_inline
def hash_counter(exchange: Any, reverse: bool, port: int) -> int:
    """Return the key of the entry without flags for direction `reverse` of `exchange`, at ingress `port`."""
    mac, dst_mac = (exchange.dst_mac, exchange.mac) if reverse else (exchange.mac, exchange.dst_mac)
    link_key = combine_hash(combine_hash(mac, dst_mac), combine_hash(_get_switch(exchange, reverse), port))
    return combine_hash(hash_uniflow(exchange, reverse), link_key)


@jit_inline
def _get_switch(exchange: Any, reverse: bool) -> Any:
    return exchange.switch if exchange.port and not reverse else np.uint64(DATAPATH_ID)


@jit_inline
def send_packets(
    now: float, active: Records, states: Records, rules: RuleArrays, attacker_keys: Records, totals: Records,
    counters: Table, idle_timeout: float, entries: Records,
) -> tuple[int, int, float]:  # fmt: skip
    """Send the packets of the `active` exchanges up to `now` under `rules`, and add them to `counters`.

    `states` has the EXCHANGE_STATE of each exchange, and the unfinished ones move to the front of both.
    `attacker_keys` and `totals` are for `add_delivery_counts`. A counter restarts after `idle_timeout`.
    Return the number of unfinished exchanges, the number of changed `entries`, and the next send time.
    """
    remaining_count, entry_count, next_send_time = 0, 0, np.inf
    entry = entries[-1]  # a scratch row that describes the current packets
    for index in range(len(active)):
        exchange, state = active[index], states[index]
        upcoming = states[min(index + PREFETCH_DISTANCE, len(active) - 1)]
        for direction in range(2):
            prefetch_slot(counters, upcoming.counter_keys[direction])
        direction_count = 2 * (state.next_send_time <= now)
        state.next_send_time = np.inf if direction_count else state.next_send_time
        for direction in range(direction_count):
            reverse = direction == 1
            start, end = np.int64(state.sent_packets[direction]), count_sent_packets(exchange, reverse, now)
            state.sent_packets[direction] = end
            if end < (exchange.reverse_packets if reverse else exchange.packets):
                state.next_send_time = min(state.next_send_time, get_send_time(exchange, reverse, end))
            if end == start:
                continue
            copy_headers(entry, exchange, reverse)
            entry.switch, entry.port = _get_switch(exchange, reverse), state.ports[direction]
            entry.label = UNLABELLED if reverse and exchange.label >= ATTACK else exchange.label
            request_count = 0 if reverse else np.int64(exchange.request_packets)
            needs_delivery = reverse or (exchange.proto == TCP and request_count > 0)
            passed_count = 0
            for low, high in ((start, min(end, request_count)), (max(start, request_count), end)):
                entry.opener = low < request_count
                # A dropped packet gets no response, and a client whose SYN was dropped sends only SYNs.
                if low < high and (entry.opener or state.is_delivered or not needs_delivery):
                    entry.reset = (exchange.reverse_reset if reverse else exchange.reset) and not entry.opener
                    forwarded_count, entry_count = _process_packets(
                        now, exchange, reverse, state.counter_keys[direction], low, high, rules, totals,
                        counters, idle_timeout, entries, entry_count,
                    )  # fmt: skip
                    state.is_delivered |= forwarded_count > 0
                    passed_count += forwarded_count
            add_delivery_counts(totals, attacker_keys, exchange, reverse, end - start, passed_count)
            if exchange.label == BENIGN and find_rule(rules.offender_matches, rules.exemptions, entry) >= 0:
                totals[OFFENDER_BENIGN_TOTAL] += end - start
                totals[OFFENDER_BENIGN_PASSED] += passed_count
        if state.next_send_time < np.inf:
            next_send_time = min(next_send_time, state.next_send_time)
            if remaining_count < index:
                active[remaining_count], states[remaining_count] = exchange, state
            remaining_count += 1
    return remaining_count, entry_count, next_send_time


@jit_inline
def _process_packets(
    now: float, exchange: Any, reverse: bool, key: Any, start: Any, end: Any, rules: RuleArrays,
    totals: Records, counters: Table, idle_timeout: float, entries: Records, entry_count: int,
) -> tuple[int, int]:  # fmt: skip
    """Apply `rules` to packets `start` to `end`, which `entries[-1]` describes, and count them.

    `key` is from `hash_counter`. Return the number of packets that pass, and the new `entry_count`.
    """
    entry, first_time = entries[-1], get_send_time(exchange, reverse, start)
    last_time = get_send_time(exchange, reverse, end - 1)
    passed_count = packet_count = end - start
    byte_count = count_sent_bytes(exchange, reverse, end) - count_sent_bytes(exchange, reverse, start)
    rule_index = find_rule(rules.matches, rules.exemptions, entry)
    entry.blocked = rule_index >= 0
    key ^= _FLAG_KEY_BITS * np.uint64(4 * entry.reset + 2 * entry.blocked + entry.opener)
    if entry.blocked:
        state = rules.states[rule_index]
        if state.is_drop:
            previous = find_row(counters, key)
            has_counter = previous.packets > 0 and first_time - previous.last_seen <= idle_timeout
            packet_count, byte_count = sample_dropped_packets(
                state, packet_count, byte_count, last_time, has_counter
            )
            passed_count = 0
        else:
            has_handshake = exchange.reverse_packets > 0 and exchange.packets > end and not exchange.reset
            passed_count = apply_rate_limit(rules, rule_index, entry, packet_count, last_time, has_handshake)
        totals[DROPPED_TOTAL] += end - start - passed_count
        totals[UNSAMPLED_TOTAL] += end - start - packet_count
        if not packet_count:
            return passed_count, entry_count
    counter = get_or_insert_row(counters, key, first_time)
    if not counter.packets or first_time - counter.last_seen > idle_timeout:
        counter.created_at, counter.packets, counter.bytes, counter.polled_at = first_time, 0, 0, -1.0
    counter.created_at = min(counter.created_at, first_time)
    counter.last_seen = max(counter.last_seen, last_time)
    counter.packets += packet_count
    counter.bytes += byte_count
    if counter.polled_at != now:
        counter.polled_at, counter.entry_index, entries[entry_count] = now, entry_count, entry
        entry_count += 1
    output = entries[counter.entry_index]
    output.packets, output.bytes, output.age = counter.packets, counter.bytes, now - counter.created_at
    output.label = max(output.label, entry.label)
    return passed_count, entry_count

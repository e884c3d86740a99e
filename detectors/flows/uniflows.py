"""Aggregation of flow entries into uniflows: one direction of a connection, as seen at one edge port.

An entry's counters are cumulative, and restart when the switch recreates the entry. A uniflow stores the last
values that it read, so a missed poll, a duplicate entry or a counter reset adds only the increase.
"""

from typing import Any

import numpy as np

from detectors.flows.hash_table import (
    HashTable,
    Table,
    combine_hash,
    count_rows,
    find_row,
    get_or_insert_row,
    get_zero_row,
    prefetch_row,
    prefetch_slot,
)
from detectors.flows.jit import PREFETCH_DISTANCE, jit_inline
from detectors.flows.keys import copy_headers, hash_switch_port, hash_uniflow
from detectors.flows.parameters import CONNECTION_TIMEOUT_SECONDS
from detectors.flows.records import HEADERS, OVERFLOW, SWITCH_PORT_FIELDS, TCP, UNLABELLED, Records

ROWS_PER_ENTRY = 2  # rows to reserve for each entry that is merged

_OTHER_ENTRY, _REQUEST_ENTRY, _RESET_ENTRY = range(3)
_REQUEST_KEY_BITS = np.uint64(1 << 63 | 1 << 8)  # the two keys have adjacent slots
_UNIFLOW_FIELDS = [
    *HEADERS,
    *SWITCH_PORT_FIELDS,
    ("label", "i2"),
    ("blocked", "?"),
    ("sent_request", "?"),
    ("only_resets", "?"),
    ("is_initiator", "?"),
    ("is_persistent", "?"),  # has been added to the context as a persistent connection
    ("reverse_key", "u8"),  # of the opposite direction's packets that are not requests
    ("start_time", "f8"),
    ("packets", "i8"),
    ("bytes", "i8"),
    ("request_packets", "i8"),
    ("scored_connections", "i8"),
    ("scored_at", "f8"),
    ("scored_packets", "i8"),
    ("scored_bytes", "i8"),
    ("scored_reverse_bytes", "i8"),
    # The counters and creation times of its three entries, as last read.
    ("entry_packets", "i8", 3),
    ("entry_bytes", "i8", 3),
    ("entry_created_at", "f8", 3),
    ("is_pending", "?"),  # has packets that no score has covered
    ("score_count", "i4"),  # the first score adds the connection to the context
]


def create_uniflow_table(idle_timeout: float, max_rows: int) -> HashTable:
    """Return an empty table that never exceeds `max_rows`, for entries that expire after `idle_timeout`."""
    return HashTable(_UNIFLOW_FIELDS, CONNECTION_TIMEOUT_SECONDS + idle_timeout, max_rows, strict=True)


@jit_inline
def _get_request_key(key: int, row: Any) -> Any:
    """ICMP and ARP have no ports and a host may send both requests and replies, so each has its own key."""
    return key ^ _REQUEST_KEY_BITS * np.uint64(row.proto != TCP)


@jit_inline
def merge_entries(
    now: float, entries: Records, uniflows: Table, pending_keys: Records, keys: Records, state: Any
) -> None:
    """Add the counter increases of `entries`, polled at `now`, to `uniflows`, until that table is full.

    The keys of uniflows that become pending are appended to `pending_keys`. `keys` is scratch space, and
    `state` is the tracker's.
    """
    idle_timeout, entries = state.idle_timeout, entries[state.merged_count :]
    for index in range(len(entries)):
        key = hash_uniflow(entries[index], False)
        keys[index] = _get_request_key(key, entries[index]) if entries[index].opener else key
        prefetch_slot(uniflows, keys[index])
    for index in range(len(entries)):
        if count_rows(uniflows) + ROWS_PER_ENTRY > state.uniflow_capacity:
            return
        prefetch_row(uniflows, keys[min(index + PREFETCH_DISTANCE, len(entries) - 1)])
        entry = entries[index]
        state.merged_count += 1
        created_at = now - entry.age
        slot = _REQUEST_ENTRY if entry.opener else _RESET_ENTRY if entry.reset else _OTHER_ENTRY
        packets = max(entry.packets, 1)  # the switch may not count the packet that created the entry
        uniflow = _get_or_insert_uniflow(uniflows, keys[index], entry, now)
        creation_offset = created_at - uniflow.entry_created_at[slot]
        if uniflow.entry_packets[slot] and creation_offset < -0.9 * idle_timeout:
            continue  # the final counters of an entry that has since been recreated
        if creation_offset > 0.9 * idle_timeout or packets < uniflow.entry_packets[slot]:
            uniflow.entry_packets[slot] = uniflow.entry_bytes[slot] = 0
        packet_delta = packets - uniflow.entry_packets[slot]
        byte_delta = max(entry.bytes - uniflow.entry_bytes[slot], 0)
        if not packet_delta:
            continue
        is_reopened = entry.opener and entry.proto == TCP and created_at - uniflow.last_seen > idle_timeout
        if not uniflow.packets or now - uniflow.last_seen > CONNECTION_TIMEOUT_SECONDS or is_reopened:
            _reset_uniflow(uniflow, entry, uniflow.last_seen if uniflow.entry_packets[slot] else created_at)
        if not uniflow.entry_packets[slot]:
            uniflow.entry_created_at[slot] = created_at
        uniflow.entry_packets[slot], uniflow.entry_bytes[slot] = packets, entry.bytes
        uniflow.packets += packet_delta
        uniflow.bytes += byte_delta
        uniflow.request_packets += packet_delta * entry.opener
        uniflow.last_seen = now
        uniflow.start_time = min(uniflow.start_time, max(created_at, now - CONNECTION_TIMEOUT_SECONDS))
        uniflow.label = max(uniflow.label, entry.label)
        uniflow.sent_request |= entry.opener
        uniflow.only_resets &= entry.reset
        state.new_packets += packet_delta
        state.new_bytes += byte_delta
        if not uniflow.is_pending and entry.proto != OVERFLOW:
            uniflow.is_pending, pending_keys[state.pending_count] = True, uniflow.key
            state.pending_count += 1


@jit_inline
def _get_or_insert_uniflow(uniflows: Table, key: int, entry: Any, now: float) -> Any:
    """The first sender of a 5-tuple owns its `key`. A routed or spoofed copy gets a separate uniflow."""
    uniflow = get_or_insert_row(uniflows, key, now)
    if uniflow.packets and (
        uniflow.mac != entry.mac or uniflow.port != entry.port or uniflow.switch != entry.switch
        or uniflow.dst_mac != entry.dst_mac or uniflow.blocked != entry.blocked
    ):  # fmt: skip
        sender_key = combine_hash(combine_hash(key, hash_switch_port(entry)), entry.mac)
        copy_key = combine_hash(combine_hash(sender_key, entry.dst_mac), entry.blocked)
        return get_or_insert_row(uniflows, copy_key, now)
    return uniflow


@jit_inline
def _reset_uniflow(uniflow: Any, entry: Any, start_time: float) -> None:
    copy_headers(uniflow, entry, False)
    uniflow.switch, uniflow.port, uniflow.reverse_key = entry.switch, entry.port, hash_uniflow(entry, True)
    uniflow.blocked, uniflow.label = entry.blocked, UNLABELLED
    uniflow.start_time = uniflow.scored_at = start_time
    uniflow.packets = uniflow.bytes = uniflow.scored_packets = uniflow.score_count = 0
    uniflow.scored_bytes = uniflow.scored_reverse_bytes = 0
    uniflow.request_packets = uniflow.scored_connections = 0
    uniflow.sent_request, uniflow.only_resets, uniflow.is_persistent = False, True, False


@jit_inline
def find_reverse_row(uniflows: Table, uniflow: Any) -> Any:
    """Return the row of `uniflows` for the opposite direction of `uniflow`, however old, or a zero row."""
    return find_row(uniflows, uniflow.reverse_key)


@jit_inline
def find_reverse_uniflow(uniflows: Table, uniflow: Any) -> Any:
    """Return the row of `uniflows` that responded to `uniflow` during this connection, or a zero row."""
    reverse = find_reverse_row(uniflows, uniflow)
    is_response = reverse.last_seen >= uniflow.start_time and not uniflow.blocked
    return reverse if is_response else get_zero_row(uniflows)


@jit_inline
def count_non_request_packets(uniflow: Any) -> int:
    """Return the number of packets of `uniflow` that are not requests."""
    return uniflow.entry_packets[_OTHER_ENTRY] + uniflow.entry_packets[_RESET_ENTRY]


@jit_inline
def has_reverse_request(uniflows: Table, uniflow: Any) -> bool:
    """Return whether `uniflows` holds a recent request in the opposite direction of `uniflow`."""
    request = find_row(uniflows, _get_request_key(uniflow.reverse_key, uniflow))
    return request.sent_request and request.last_seen >= uniflow.last_seen - CONNECTION_TIMEOUT_SECONDS


@jit_inline
def is_matched_response(uniflows: Table, uniflow: Any) -> bool:
    """Return whether `uniflow`, which is not an initiator, responds to a row of `uniflows`."""
    reverse = find_reverse_uniflow(uniflows, uniflow)
    if reverse.packets > 0 and not reverse.only_resets:
        return True
    return uniflow.proto != TCP and has_reverse_request(uniflows, uniflow)

"""Expands a trace's exchanges into packets, at the times that `flows.packet_timing` defines."""

import heapq
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numba import njit

from detectors.flows.jit import add_source_checksum
from detectors.flows.packet_timing import count_sent_bytes, get_send_time
from detectors.flows.records import EXCHANGE, HEADERS, MIRRORED_HEADERS, TCP, Records, concatenate_records
from topologies.replay.parameters import SCHEDULE_BATCH_PACKETS

# One packet, with its on-wire headers.
PACKET = np.dtype(
    [
        *HEADERS,
        ("timestamp", "f8"),
        ("size", "i8"),
        ("exchange_id", "i8"),  # the index of its exchange in the trace
        ("label", "i2"),  # its exchange's label, in both directions
        ("is_request", "?"),  # a SYN, an echo request or an ARP request
        ("reset", "?"),
        ("reverse", "?"),
        ("is_dependent", "?"),  # a response, or TCP after the SYN: sent only once an earlier packet arrived
    ],
    align=True,
)
_SCHEDULE_ENTRY = np.dtype(
    [("row", "i8"), ("reverse", "i8"), ("index", "i8"), ("timestamp", "f8"), ("size", "i8")]
)


def schedule_packets(chunks: Iterable[Records]) -> Iterator[Records]:
    """Yield the packets of the exchanges in `chunks`, as batches of PACKET records in time order.

    Memory use is proportional to the number of concurrent exchanges.
    """
    active, exchange_ids, sent_counts = np.zeros(0, EXCHANGE), np.zeros(0, "i8"), np.zeros((0, 2), "i8")
    next_id, step = 0, 4 * SCHEDULE_BATCH_PACKETS
    for rows in (chunk[offset : offset + step] for chunk in chunks for offset in range(0, len(chunk), step)):
        yield from _iter_batches(active, exchange_ids, sent_counts, rows["start"][0])
        pending = (sent_counts[:, 0] < active["packets"]) | (sent_counts[:, 1] < active["reverse_packets"])
        active = concatenate_records([active[pending], rows], EXCHANGE)
        exchange_ids = np.concatenate([exchange_ids[pending], next_id + np.arange(len(rows))])
        sent_counts = np.concatenate([sent_counts[pending], np.zeros((len(rows), 2), "i8")])
        next_id += len(rows)
    yield from _iter_batches(active, exchange_ids, sent_counts, np.inf)


def _iter_batches(
    exchanges: Records, exchange_ids: Records, sent_counts: Records, end_time: float
) -> Iterator[Records]:
    schedule = np.zeros(SCHEDULE_BATCH_PACKETS, _SCHEDULE_ENTRY)
    while len(exchanges) and (packet_count := _fill_schedule(exchanges, sent_counts, end_time, schedule)):
        entries = schedule[:packet_count]
        rows, packets = exchanges[entries["row"]], np.zeros(packet_count, PACKET)
        for field in ("timestamp", "size", "reverse"):
            packets[field] = entries[field]
        for field in ("vlan", "proto", "label"):
            packets[field] = rows[field]
        reverse = packets["reverse"]
        for source, destination in MIRRORED_HEADERS:
            packets[source] = np.where(reverse, rows[destination], rows[source])
            packets[destination] = np.where(reverse, rows[source], rows[destination])
        packets["is_request"] = ~reverse & (entries["index"] < rows["request_packets"])
        packets["reset"] = np.where(reverse, rows["reverse_reset"], rows["reset"]) & ~packets["is_request"]
        has_handshake = (rows["proto"] == TCP) & (rows["request_packets"] > 0)
        packets["is_dependent"] = reverse | (has_handshake & ~packets["is_request"])
        packets["exchange_id"] = exchange_ids[entries["row"]]
        yield packets


@njit(cache=True)
@add_source_checksum
def _fill_schedule(exchanges: Any, sent_counts: Any, end_time: float, schedule: Any) -> int:
    """Fill `schedule` with the earliest unsent packets before `end_time`, and return their number.

    `sent_counts` has one row per exchange and one column per direction, and is updated in place.
    """
    heap = [(np.inf, 0, 0)]
    for row in range(len(exchanges)):
        exchange = exchanges[row]
        for direction in range(2):
            index = sent_counts[row, direction]
            if index < (exchange.reverse_packets if direction else exchange.packets):
                heap.append((get_send_time(exchange, direction == 1, index), row, direction))
    heapq.heapify(heap)
    for position in range(len(schedule)):
        timestamp, row, direction = heapq.heappop(heap)
        if timestamp >= end_time:
            return position
        exchange, index, entry = exchanges[row], sent_counts[row, direction], schedule[position]
        reverse = direction == 1
        entry.row, entry.reverse, entry.index, entry.timestamp = row, direction, index, timestamp
        previous_bytes = count_sent_bytes(exchange, reverse, index)
        entry.size = count_sent_bytes(exchange, reverse, index + 1) - previous_bytes
        sent_counts[row, direction] += 1
        if index + 1 < (exchange.reverse_packets if reverse else exchange.packets):
            heapq.heappush(heap, (get_send_time(exchange, reverse, index + 1), row, direction))
    return len(schedule)

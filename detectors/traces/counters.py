"""Converts the cumulative counters of flow entries to their deltas between polls."""

from typing import Any

import numpy as np
from numba import njit

from detectors.flows.hash_table import combine_hash
from detectors.flows.jit import add_source_checksum, jit_inline, jit_kernel
from detectors.flows.keys import copy_headers, hash_uniflow
from detectors.flows.packet_timing import MAX_EMPTY_TCP_BYTES
from detectors.flows.records import ATTACK, EXCHANGE, HEADERS, SWITCH_PORT_FIELDS, TCP, UNLABELLED, Records
from detectors.traces.exchanges import MAX_EXCHANGE_PACKETS
from detectors.traces.parameters import MAX_REPLY_DELAY_SECONDS

# The counters of one flow entry at one poll.
COUNTER_SAMPLE = np.dtype(
    [
        *HEADERS,
        *SWITCH_PORT_FIELDS,  # the ingress port, or 0 if it is unknown
        ("reporter", "u4"),  # identifies the polled switch, where several may count the same packets
        ("start", "f8"),  # the time of the poll
        ("packets", "i8"),
        ("bytes", "i8"),
        ("age", "f8"),
        ("entry_hash", "u8"),  # the sort key that groups the samples of one entry
        ("label", "i2"),
        ("is_request", "?"),
        ("reset", "?"),
        ("blocked", "?"),
        ("is_response", "?"),  # sent by the victim, if the label is an attack
        ("has_uncounted_packet", "?"),  # the entry's first packet went to the controller
    ],
    align=True,
)


@jit_kernel
def set_entry_hashes(samples: Records) -> None:
    """Set `entry_hash` of each of `samples` from the fields that identify its flow entry."""
    for index in range(len(samples)):
        sample = samples[index]
        key = combine_hash(combine_hash(hash_uniflow(sample, False), sample.mac), sample.dst_mac)
        flags = 8 * np.int64(sample.port) + 4 * sample.reset + 2 * sample.blocked + sample.is_request
        sample.entry_hash = combine_hash(combine_hash(key, sample.switch), flags)


def compute_counter_deltas(samples: Records) -> Records:
    """Return an exchange for each new entry and each counter increase in `samples`.

    `samples` must be sorted by `entry_hash`, and contain all samples of its entries. An entry is counted only
    at the first switch that reported it.
    """
    exchanges = np.zeros(len(samples), EXCHANGE)
    return exchanges[: _fill_deltas(samples, exchanges)]


@njit(cache=True, nogil=True, error_model="numpy")
@add_source_checksum
def _fill_deltas(samples: Records, exchanges: Records) -> int:
    """Write the result of `compute_counter_deltas` to `exchanges`, and return its length."""
    order = np.arange(len(samples))
    exchange_count = end = 0
    while end < len(samples):
        start = end
        while end < len(samples) and samples[end].entry_hash == samples[start].entry_hash:
            end += 1
        kept_end = _select_samples(samples, order, start, end) if end - start > 1 else end
        while start < kept_end:
            # The switch measures an entry's age, so it is more accurate than the timestamp of the reply.
            created_at, stop = samples[order[start]].start - samples[order[start]].age, start + 1
            while stop < kept_end and not _is_reinstalled(samples[order[stop - 1]], samples[order[stop]]):
                created_at, stop = (
                    min(created_at, samples[order[stop]].start - samples[order[stop]].age),
                    stop + 1,
                )
            for position in range(start, stop):
                sample, previous = samples[order[position]], samples[order[max(position - 1, start)]]
                if position == start or sample.packets > previous.packets:
                    _fill_exchange(exchanges[exchange_count], sample, previous, position == start, created_at)
                    exchange_count += 1
            start = stop
    return exchange_count


@njit
def _select_samples(samples: Records, order: Any, start: int, end: int) -> int:
    """Write to `order` the indices of those `samples[start:end]` that count, by time. Return their end."""
    keys = np.empty(end - start)
    for index in range(start, end):  # at equal times, the oldest entry is first
        keys[index - start] = samples[index].start - samples[start].start - 1e-9 * samples[index].age
    previous_time, reporter, kept_end = -np.inf, 0, start
    for offset in np.argsort(keys, kind="mergesort"):
        index = start + int(offset)
        if samples[index].start - previous_time > MAX_REPLY_DELAY_SECONDS:
            reporter = samples[index].reporter
        previous_time = samples[index].start
        if samples[index].reporter == reporter:
            order[kept_end], kept_end = index, kept_end + 1
    return kept_end


@jit_inline
def _is_reinstalled(previous: Any, sample: Any) -> bool:
    is_younger = sample.start - sample.age > previous.start + MAX_REPLY_DELAY_SECONDS / 2
    return bool(sample.age < previous.age or sample.packets < previous.packets or is_younger)


@jit_inline
def _fill_exchange(exchange: Any, sample: Any, previous: Any, is_new: bool, created_at: float) -> None:
    """Describe in `exchange` the packets from `previous` to `sample`, or all of `sample` if `is_new`."""
    previous_age = 0.0 if is_new else previous.age
    packets = sample.packets if is_new else sample.packets - previous.packets
    byte_count = sample.bytes if is_new else max(sample.bytes - previous.bytes, 0)
    if is_new and (sample.has_uncounted_packet or not packets):
        mean_bytes = byte_count // packets if packets else MAX_EMPTY_TCP_BYTES
        byte_count += min(mean_bytes, MAX_EMPTY_TCP_BYTES) if sample.proto == TCP else mean_bytes
        packets += 1
    copy_headers(exchange, sample, False)
    exchange.switch, exchange.port, exchange.reset = sample.switch, sample.port, sample.reset
    exchange.was_blocked = sample.blocked
    exchange.packets, exchange.bytes = min(packets, MAX_EXCHANGE_PACKETS), byte_count
    exchange.request_packets = exchange.packets * sample.is_request
    exchange.label = UNLABELLED if sample.is_response and sample.label >= ATTACK else sample.label
    # An exchange has a packet at both ends, but only a new entry has one at the interval's start.
    interarrival_seconds = (sample.age - previous_age) / exchange.packets
    exchange.start = created_at + previous_age + (0.0 if is_new else interarrival_seconds / 2)
    exchange.duration = sample.age - previous_age - interarrival_seconds

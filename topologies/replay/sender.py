"""Sends a trace's packets on schedule, and tracks the delivery of each.

As on a real network, an undelivered packet gets no response, and nothing follows an undelivered SYN.
"""

import time
from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from detectors.flows.records import Records
from topologies.replay.frames import to_header_rows
from topologies.replay.host_mapping import HostMapping
from topologies.replay.packet_schedule import schedule_packets
from topologies.replay.parameters import (
    BURST_FRAMES,
    DELIVERY_TIMEOUT_SECONDS,
    MAX_BACKLOG_WAIT_SECONDS,
    MAX_BATCH_SECONDS,
    SYNC_INTERVAL_SECONDS,
)
from topologies.replay.raw_sockets import RawSocketPool
from topologies.replay.replay_clock import ReplayClock

UNSENT, SENT, DELIVERED = range(3)


class PacketBatch:
    """Consecutive `packets`, with their lab addresses under `host_mapping` and their delivery states."""

    def __init__(self, packets: Records, host_mapping: HostMapping) -> None:
        self.packets = packets  # with the trace's addresses
        self.mapped_packets, self.sender_indices, self.receiver_indices = host_mapping.map_packets(packets)
        rows = to_header_rows(self.mapped_packets)
        self.frames = list(
            zip(rows, self.sender_indices.tolist(), self.receiver_indices.tolist(), strict=True)
        )
        self.exchange_ids: list[int] = packets["exchange_id"].tolist()
        self.delivery_states = bytearray(len(packets))  # UNSENT, SENT or DELIVERED
        self.late_count = 0  # packets sent while the clock was slowed down
        self.deadline = np.inf

    def is_complete(self, now: float) -> bool:
        """Return whether every packet is delivered, or the deadline is before the monotonic time `now`."""
        return now > self.deadline or (
            self.deadline < np.inf and self.delivery_states.count(DELIVERED) == len(self.delivery_states)
        )


class PacketSender:
    """Sends packets through `sockets`, from the hosts of `host_mapping`, at the times of `clock`.

    `on_step` is called every few milliseconds, and may raise an exception to stop the sender.
    """

    def __init__(
        self,
        sockets: RawSocketPool,
        host_mapping: HostMapping,
        clock: ReplayClock,
        on_step: Callable[[], object],
    ) -> None:
        self._sockets, self._host_mapping, self._clock, self._on_step = sockets, host_mapping, clock, on_step
        self._last_packet_time = 0.0
        self._pending_batches: deque[PacketBatch] = deque()
        self._arrivals: deque[tuple[PacketBatch, int]] = deque()
        self._has_delivery = bytearray()  # by exchange id: one of its frames has been delivered
        self._deferred: defaultdict[int, list[tuple[PacketBatch, int]]] = defaultdict(list)  # by exchange id

    def send_exchanges(
        self, chunks: Iterable[Records], until: float = np.inf, tail_seconds: float = 0
    ) -> Iterator[PacketBatch]:
        """Send `chunks` up to the trace time `until`, and yield each batch when it is complete.

        The clock runs for `tail_seconds` past the last packet.
        """
        for batch_index, packets in enumerate(self._split_packets(chunks, until)):
            if not batch_index:
                self._clock.reset_timers()  # not earlier: the first batch may trigger JIT compilation
            yield from self._send_batch(PacketBatch(packets, self._host_mapping))
        end_time = self._last_packet_time + tail_seconds
        while self._pending_batches or not self._clock.has_scored(end_time):
            self._clock.advance_time(min(self._clock.update_send_limit(), end_time))
            yield from self._process_arrivals(SYNC_INTERVAL_SECONDS)

    def _split_packets(self, chunks: Iterable[Records], until: float) -> Iterator[Records]:
        for packets in schedule_packets(chunks):
            windows = packets["timestamp"] // (MAX_BATCH_SECONDS * self._clock.speed)
            included = packets[: packets["timestamp"].searchsorted(until, "right")]
            yield from filter(len, np.split(included, np.flatnonzero(np.diff(windows)) + 1))
            if len(included) < len(packets):
                return

    def _send_batch(self, batch: PacketBatch) -> Iterator[PacketBatch]:
        timestamps, is_dependent = batch.packets["timestamp"].tolist(), batch.packets["is_dependent"].tolist()
        self._has_delivery += bytes(max(max(batch.exchange_ids) + 1 - len(self._has_delivery), 0))
        self._pending_batches.append(batch)
        start = 0
        while start < len(timestamps):
            send_limit = self._clock.update_send_limit()
            end = min(bisect_right(timestamps, send_limit, start), start + BURST_FRAMES)
            for index in range(start, end):
                if is_dependent[index] and not self._has_delivery[batch.exchange_ids[index]]:
                    self._deferred[batch.exchange_ids[index]].append((batch, index))
                else:
                    self._send_packet(batch, index)
            self._last_packet_time = timestamps[end - 1] if end else self._last_packet_time
            batch.late_count += (end - start) * self._clock.is_lagging
            start, next_packet_time = end, timestamps[min(end, len(timestamps) - 1)]
            self._clock.advance_time(min(send_limit, next_packet_time))
            self._clock.skip_idle_time(self._last_packet_time, next_packet_time)
            delay = max(next_packet_time - send_limit, 0) / self._clock.speed
            yield from self._process_arrivals(min(delay, SYNC_INTERVAL_SECONDS))
        batch.deadline = time.monotonic() + DELIVERY_TIMEOUT_SECONDS

    def _send_packet(self, batch: PacketBatch, index: int) -> None:
        batch.delivery_states[index] = SENT
        self._sockets.send_frame(*batch.frames[index], self._arrivals, (batch, index))

    def _process_arrivals(self, timeout: float) -> Iterator[PacketBatch]:
        """Receive for up to `timeout` seconds, send the dependent packets, and yield complete batches."""
        now = time.monotonic()  # read first, so that a pause of this process cannot time out a frame
        if self._pending_batches and now > self._pending_batches[0].deadline and self._sockets.has_backlog():
            now -= MAX_BACKLOG_WAIT_SECONDS  # a missing frame may still be queued
        self._sockets.receive_frames(timeout)
        while self._arrivals:
            batch, index = self._arrivals.popleft()
            batch.delivery_states[index], self._has_delivery[batch.exchange_ids[index]] = DELIVERED, True
            for deferred_batch, deferred_index in self._deferred.pop(batch.exchange_ids[index], ()):
                self._send_packet(deferred_batch, deferred_index)
                deadline = time.monotonic() + DELIVERY_TIMEOUT_SECONDS
                deferred_batch.deadline = max(deferred_batch.deadline, deadline)
        while self._pending_batches and self._pending_batches[0].is_complete(now):
            batch = self._pending_batches.popleft()
            for index in np.flatnonzero(np.array(batch.delivery_states) == UNSENT).tolist():
                self._deferred.pop(batch.exchange_ids[index], None)
            yield batch
        self._on_step()

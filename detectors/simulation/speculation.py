"""Simulates polls on a second thread, ahead of the engine's decisions.

Each poll's rules decide what the next poll counts, but they rarely change. So the simulator runs ahead as if
they did not, from a checkpoint. If the engine then changes a rule or the schedule, the checkpoint is restored
and replayed up to that poll. Results are therefore those of a run that waits for the engine at every poll.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor, Future
from copy import copy, deepcopy
from typing import Any, Self

import numpy as np

from detectors.flows.records import Records, copy_records
from detectors.rules import Rule
from detectors.settings import Settings
from detectors.simulation.batching import PollRequest, PollSimulator, SimulatedBatch
from detectors.simulation.parameters import (
    CHECKPOINT_BYTES_PER_ENTRY,
    CHECKPOINT_BYTES_PER_POLL,
    MAX_BATCH_POLLS,
    MAX_QUEUED_BATCHES,
    MIN_STABLE_POLLS,
)

# A batch, and the simulator as it was before that batch if a checkpoint was due.
type _Result = tuple[SimulatedBatch, PollSimulator | None]


class SpeculativeSimulator:
    """A `PollSimulator` of `chunks`, `settings` and `attacker_keys`, which runs ahead on `executor`."""

    def __init__(
        self, chunks: Iterable[Records], settings: Settings, attacker_keys: Records | None, executor: Executor
    ) -> None:
        self._simulator = PollSimulator(_CopyableIterator(iter(chunks)), settings, attacker_keys)
        self._executor = executor
        self._checkpoint: PollSimulator | None = None
        self._log: list[tuple[PollRequest, int]] = []  # the batches since the checkpoint, with their lengths
        self._replay_entry_count = 0  # entries since the latest copy, which may still be in the queue
        self._queue: deque[Future[_Result | None]] = deque()
        self._interval, self._now = settings.poll_interval, 0.0  # the end of the last batch
        self._stable_count = 0  # polls since the last change

    @property
    def delivery_counts(self) -> Records:
        """The switch's packet totals. They are final after the empty batch."""
        return self._simulator.switch.delivery_counts

    def take_batch(self, request: PollRequest) -> SimulatedBatch:
        """Return the next polls under `request`; none after the end of the trace.

        The caller must process all of them, or call `apply_change`.
        """
        if not (self._checkpoint or self._is_speculation_due()):
            simulated = self._simulator.run_polls(request, 1)
        else:
            result = self._queue.popleft().result() if self._queue else None
            simulated, checkpoint = result or self._run_batch(request, self._get_max_poll_count(request))
            if checkpoint:
                self._checkpoint, self._log = checkpoint, []
        polls = simulated.batch.polls
        self._stable_count += len(polls)
        self._now = float(polls["at"].max(initial=0))
        if self._checkpoint and len(polls):
            self._log.append((request, len(polls)))
            if polls["at"][-1] >= request.block_expiry:
                self._clear_queue()  # its results are all None
            else:
                arguments = request, self._get_max_poll_count(request)
                while len(self._queue) < MAX_QUEUED_BATCHES:
                    self._queue.append(self._executor.submit(self._run_ahead, *arguments))
        return simulated

    def apply_change(self, poll_count: int, rules: Iterable[Rule] | None) -> None:
        """Continue after the first `poll_count` polls of the last batch, with new `rules` unless None."""
        if self._checkpoint and (self._queue or poll_count < self._log[-1][1]):
            self._clear_queue()
            self._simulator, self._log[-1] = self._checkpoint, (self._log[-1][0], poll_count)
            for request, count in self._log:
                self._simulator.run_polls(request, count)
        self._checkpoint, self._stable_count = None, 0
        if rules is not None:
            self._simulator.switch.set_rules(rules)

    def _run_ahead(self, request: PollRequest, max_poll_count: int) -> _Result | None:
        if self._simulator.last_poll_time >= request.block_expiry:  # the engine will change the request
            return None
        return self._run_batch(request, max_poll_count)

    def _run_batch(self, request: PollRequest, max_poll_count: int) -> _Result:
        checkpoint, max_copy_bytes = None, self._replay_entry_count * CHECKPOINT_BYTES_PER_ENTRY
        if not self._checkpoint or self._get_checkpoint_bytes() < max_copy_bytes:
            checkpoint, self._replay_entry_count = _copy_simulator(self._simulator), 0
        simulated = self._simulator.run_polls(request, max_poll_count)
        self._replay_entry_count += len(simulated.batch.entries)
        return simulated, checkpoint

    def _clear_queue(self) -> None:
        while self._queue:
            if not (future := self._queue.pop()).cancel():
                future.result()

    def _get_max_poll_count(self, request: PollRequest) -> int:
        # Speculation stops at a block's expiry, so the threads overlap only if several batches precede it.
        expiry_count = (request.block_expiry - self._now) / self._interval / MAX_QUEUED_BATCHES
        return int(min(self._stable_count, MAX_BATCH_POLLS, max(expiry_count, MIN_STABLE_POLLS)))

    def _get_checkpoint_bytes(self) -> int:
        switch, tracker = self._simulator.switch.arrays, self._simulator.tracker.arrays
        tables = (switch.counters, tracker.uniflows, tracker.context)
        table_bytes = sum(rows.itemsize * int(slots[-1]) + slots.nbytes for rows, slots in tables)
        return table_bytes + switch.active.nbytes

    def _is_speculation_due(self) -> bool:
        spare_count = self._stable_count - MIN_STABLE_POLLS
        return spare_count > 0 and spare_count * CHECKPOINT_BYTES_PER_POLL > self._get_checkpoint_bytes()


def _copy_simulator(simulator: PollSimulator) -> PollSimulator:
    switch, tracker = simulator.switch.arrays, simulator.tracker.arrays
    # `deepcopy` takes its copies from this memo; its own would copy records field by field.
    memo = {id(switch.chunk): switch.chunk}
    memo |= {id(array): copy_records(array) for array in (switch.active, switch.exchange_states)}
    outputs = (switch.entries, tracker.rows, tracker.X, tracker.verified_sources)  # unused between batches
    return deepcopy(simulator, memo | {id(array): np.empty_like(array) for array in outputs})


class _CopyableIterator:
    """An iterator over `chunks`. A deep copy continues independently, from the same position."""

    def __init__(self, chunks: Iterator[Records]) -> None:
        self._chunks = chunks
        # A linked list that the copies share. `itertools.tee` would retain 57 chunks, however few it needs.
        self._node: list[Any] = []

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Records:
        if not self._node:
            self._node += next(self._chunks), []
        chunk: Records
        chunk, self._node = self._node
        return chunk

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return copy(self)

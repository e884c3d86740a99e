"""A bounded hash table of records, for compiled loops.

The rows are contiguous, in order of insertion, and an open-addressing index of 4-byte slots points to them.
So the index and the recent rows stay in the CPU cache, and a search for an absent key reads no row.

Keys are 64-bit hashes. A loop never evicts or resizes: `HashTable.reserve_rows` does that beforehand, so a
row keeps its address for the duration of a call.
"""

from copy import copy
from typing import Any, Self

import numpy as np
from numba import uint64
from numpy.typing import NDArray

from detectors.flows.jit import jit_inline, jit_nogil, prefetch_record
from detectors.flows.records import Records, view_as_void

# The rows and the slots. The low bits of a slot are the index of its row, or 0 if it is free, and the others
# are the top bits of that row's key. An element after the last slot holds the number of rows in use.
type Table = tuple[Records, NDArray[np.uint32]]

_COMMON_FIELDS = [("key", "u8"), ("last_seen", "f8")]  # every row starts with these
_ONE = np.uint64(1)


class HashTable:
    """A table whose rows have `key`, `last_seen` and the given `fields`.

    Args:
        fields: NumPy field specifications.
        ttl_seconds: A rebuild evicts the rows whose `last_seen` is older than this.
        max_rows: A rebuild evicts the least recently seen rows beyond this number.
        strict: Also enforce `max_rows` between rebuilds. One reservation is then limited to
            `max_reservation` rows, a quarter of `max_rows`.
        min_slot_count: A power of two. More slots mean fewer rebuilds if rows expire quickly.

    Attributes:
        arrays: The table for compiled code. Its first row and its unused rows are all zeros.
        capacity: The number of rows that may be in use before a rebuild.
    """

    def __init__(
        self, fields: list[Any], ttl_seconds: float, max_rows: int, *, strict: bool = False,
        min_slot_count: int = 1 << 12,
    ) -> None:  # fmt: skip
        self._min_slot_count = min_slot_count
        self._ttl_seconds, self._max_rows, self._strict = ttl_seconds, max_rows, strict
        self.max_reservation = max_rows // 4
        self._dtype = np.dtype([*_COMMON_FIELDS, *fields], align=True)
        self._allocate_arrays(1)
        self._rebuild_table(0.0, 0)  # also loads its kernel, which would otherwise delay the first flood

    def __len__(self) -> int:
        return self.arrays[1].item(-1)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        table = copy(self)
        if id(self.arrays) not in memo:  # the owner may hold another reference to them
            rows, slots = self.arrays
            table.arrays = memo[id(self.arrays)] = np.zeros(len(rows), rows.dtype), slots.copy()
            view_as_void(table.rows)[:] = view_as_void(self.rows)
        table.arrays = memo[id(self.arrays)]
        return table

    @property
    def rows(self) -> Records:
        """A view of the rows in use."""
        return self.arrays[0][1 : len(self) + 1]

    def reserve_rows(self, now: float, row_count: int) -> Table:
        """Return `arrays`, with capacity for `row_count` insertions. Rows expire relative to `now`."""
        if self._strict and row_count > self.max_reservation:
            raise ValueError(f"row_count={row_count} exceeds max_reservation={self.max_reservation}")
        if len(self) + row_count > self.capacity:
            self._rebuild_table(now, row_count)
        return self.arrays

    def _allocate_arrays(self, slot_count: int) -> None:
        self.capacity = min(slot_count // 2, self._max_rows) if self._strict else slot_count // 2
        self.arrays: Table = np.zeros(self.capacity + 1, self._dtype), np.zeros(slot_count + 1, np.uint32)

    def _rebuild_table(self, now: float, reserved_count: int) -> None:
        rows = self.rows
        # Evicting only the excess from a strict table would make every later call rebuild it.
        is_full = self._strict and len(rows) + reserved_count > self._max_rows
        max_retained = self._max_rows - is_full * self.max_reservation
        retained = np.flatnonzero(rows["last_seen"] >= now - self._ttl_seconds)
        if len(retained) > max_retained:
            order = np.argpartition(rows["last_seen"][retained], -max_retained)
            retained = np.sort(retained[order[-max_retained:]])
        slot_count = max(self._min_slot_count, 1 << (3 * len(retained) + 2 * reserved_count).bit_length())
        if slot_count != len(self.arrays[1]) - 1:
            self._allocate_arrays(slot_count)
        _move_rows(_view_words(rows), retained, _view_words(self.arrays[0]), self.arrays[1])


def _view_words(rows: Records) -> Records:
    """Return `rows` as a matrix of uint64, so that all record types share one compilation."""
    return rows.view(np.uint64).reshape(len(rows), rows.itemsize // 8)


@jit_nogil
def _move_rows(words: Records, indices: Records, output: Records, slots: Records) -> None:
    """Replace the table of `output` and `slots` with the rows `words[indices]`, which may be its own."""
    previous_count, mask = slots[-1], uint64(len(slots) - 2)
    for slot in range(uint64(len(slots))):
        slots[slot] = 0
    for index in range(uint64(len(indices))):
        source, target = words[indices[index]], output[index + _ONE]
        for word in range(uint64(len(source))):
            target[word] = source[word]
        slot = _get_home_slot(slots, target[0])
        while slots[slot]:
            slot = slot + _ONE & mask
        slots[slot] = _get_tag(slots, target[0]) | index + _ONE
    for index in range(uint64(len(indices)), previous_count):
        for word in range(uint64(output.shape[1])):
            output[index + _ONE, word] = 0
    slots[-1] = len(indices)


@jit_inline
def _get_home_slot(slots: Records, key: int) -> Any:
    return key >> uint64(8) & uint64(len(slots) - 2)


@jit_inline
def _get_tag(slots: Records, key: int) -> Any:
    return key >> uint64(32) & ~uint64(len(slots) - 2)


@jit_inline
def _find_slot(table: Table, key: int) -> tuple[Any, Any]:
    """Return the slot of `key` in `table` and the index of its row, or else a free slot and 0."""
    rows, slots = table
    mask, slot, tag = uint64(len(slots) - 2), _get_home_slot(slots, key), _get_tag(slots, key)
    while slots[slot]:
        index = slots[slot] ^ tag
        if index <= mask and rows[index].key == key:
            return slot, index
        slot = slot + _ONE & mask
    return slot, uint64(0)


@jit_inline
def count_rows(table: Table) -> Any:
    """Return the number of rows of `table` that are in use."""
    return np.int64(table[1][-1])


@jit_inline
def get_zero_row(table: Table) -> Any:
    """Return the row of `table` that is all zeros. It must not be modified."""
    return table[0][0]


@jit_inline
def prefetch_slot(table: Table, key: int) -> None:
    """Start to load the slot of `table` at which the search for `key` begins into the CPU cache."""
    prefetch_record(table[1], _get_home_slot(table[1], key))


@jit_inline
def prefetch_row(table: Table, key: int) -> None:
    """Start to load the row of `table` that most likely has `key` into the CPU cache."""
    rows, slots = table
    prefetch_record(rows, slots[_get_home_slot(slots, key)] & uint64(len(slots) - 2))


@jit_inline
def combine_hash(key: Any, value: Any) -> int:
    """Return a 64-bit hash of the integers `key` and `value`. It is never 0."""
    bits = (uint64(key) * uint64(0xBF58476D1CE4E5B9) ^ uint64(value)) * uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> uint64(32))) * uint64(0xD6E8FEB86659FD93)
    return (bits ^ (bits >> uint64(29))) | uint64(1)


@jit_inline
def find_row(table: Table, key: int) -> Any:
    """Return the row of `table` with `key`, or else that of `get_zero_row`."""
    return table[0][_find_slot(table, key)[1]]


@jit_inline
def get_or_insert_row(table: Table, key: int, now: float) -> Any:
    """Return the row of `table` with `key`. If there is none, insert one whose `last_seen` is `now`."""
    (rows, slots), (slot, index) = table, _find_slot(table, key)
    if not index:
        slots[-1] = index = slots[-1] + _ONE
        slots[slot], rows[index].key, rows[index].last_seen = _get_tag(slots, key) | index, key, now
    return rows[index]

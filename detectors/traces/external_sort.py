"""External merge sort: sorted runs are spilled to disk above a memory limit, and merged during iteration."""

import os
import tempfile
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from detectors.errors import InputError
from detectors.flows.jit import jit_nogil, prefetch_record
from detectors.flows.records import Records, concatenate_records, view_as_void
from detectors.traces.parameters import SORT_CHUNK_ROWS, SORT_INDEX_STRIDE_ROWS, SORT_MEMORY_BYTES

_PREFETCH_ROWS = 16  # copying this many takes about as long as a load from main memory

type Savepoint = tuple[int, list[Records]]  # the run count, and the pending blocks


@dataclass(frozen=True)
class _SortedRun:
    dtype: np.dtype[Any]
    row_count: int
    sparse_index: NDArray[Any]  # the key of every SORT_INDEX_STRIDE_ROWS-th record
    max_key: Any
    storage: Records | int  # the records as void items, or their offset in the spill file


def _argsort_stably(keys: NDArray[Any]) -> NDArray[np.intp]:
    """Return the stable order of `keys`, which are not all equal.

    NumPy sorts integers several times faster than it argsorts, so each index is packed below its scaled key.
    """
    index_bits, offsets = len(keys).bit_length(), (keys - keys.min()).astype(float, copy=False)
    packed = (offsets / offsets.max() * 2.0 ** (62 - index_bits)).astype(np.int64)
    packed <<= index_bits
    packed |= np.arange(len(keys))
    packed.sort()
    order = packed & (1 << index_bits) - 1
    sorted_keys = keys.take(order)
    if (sorted_keys[1:] < sorted_keys[:-1]).any():  # scaling has merged keys that differ
        return order.take(sorted_keys.argsort(kind="stable"))
    return order


def _take_records(records: Records, indices: NDArray[np.intp]) -> Records:
    """Return `records[indices]`. NumPy would wait for main memory at each record."""
    output = np.empty(len(indices), records.dtype)
    _gather_records(records, indices, output)
    return output


@jit_nogil
def _gather_records(records: Records, indices: NDArray[np.intp], output: Records) -> None:
    for position in range(len(indices)):
        prefetch_record(records, indices[min(position + _PREFETCH_ROWS, len(indices) - 1)])
        output[position] = records[indices[position]]


class ExternalSorter:
    """Sorts structured arrays stably by the field `key`, in bounded memory."""

    def __init__(self, key: str) -> None:
        self.key = key
        self._runs: list[_SortedRun] = []
        self._pending_blocks: list[Records] = []  # buffered, because the merge cost grows with the run count
        self._total_bytes = 0
        self._spill_file: IO[bytes] | None = None

    def __len__(self) -> int:
        return sum(run.row_count for run in self._runs) + sum(map(len, self._pending_blocks))

    @property
    def min_key(self) -> Any:
        """The smallest key. The sorter must not be empty."""
        self._flush_pending_blocks()
        return min(run.sparse_index[0] for run in self._runs)

    def add_records(self, records: Records) -> None:
        """Add `records`, which may be in any order."""
        if len(records):
            self._pending_blocks.append(records)
        if sum(map(len, self._pending_blocks)) >= SORT_CHUNK_ROWS // 2:
            self._flush_pending_blocks()

    def create_savepoint(self) -> Savepoint:
        """Return the current state, for `restore_savepoint`."""
        return len(self._runs), self._pending_blocks.copy()

    def restore_savepoint(self, savepoint: Savepoint) -> None:
        """Discard all records that were added after `savepoint` was created."""
        run_count, pending_blocks = savepoint
        self._runs, self._pending_blocks = self._runs[:run_count], pending_blocks.copy()

    def __iter__(self) -> Iterator[Records]:
        """Yield newly allocated chunks in key order. Records with equal keys are in the same chunk."""
        self._flush_pending_blocks()
        if not (runs := self._runs):
            return
        index_keys = np.sort(np.concatenate([run.sparse_index for run in runs]))
        boundaries = np.unique(index_keys[:: SORT_CHUNK_ROWS // SORT_INDEX_STRIDE_ROWS])
        for low, high in zip(boundaries, [*boundaries[1:], None], strict=True):
            parts = [
                self._read_key_range(run, low, high)
                for run in runs
                if run.max_key >= low and (high is None or run.sparse_index[0] < high)
            ]
            yield self._sort_records(np.concatenate(parts).view(runs[0].dtype))

    def _flush_pending_blocks(self) -> None:
        """Sort the pending blocks into a new run."""
        if not (blocks := self._pending_blocks):
            return
        unsorted = blocks[0] if len(blocks) == 1 else concatenate_records(blocks, blocks[0].dtype)
        records, self._pending_blocks = self._sort_records(unsorted), []
        keys, items = records[self.key], view_as_void(np.ascontiguousarray(records))
        self._total_bytes += items.nbytes
        storage = items if self._total_bytes <= SORT_MEMORY_BYTES else self._spill_items(items)
        sparse_index = keys[::SORT_INDEX_STRIDE_ROWS].copy()
        self._runs.append(_SortedRun(records.dtype, len(records), sparse_index, keys[-1].item(), storage))

    def _sort_records(self, records: Records) -> Records:
        keys = records[self.key].copy()
        if (keys[1:] >= keys[:-1]).all():
            return records
        return _take_records(records, _argsort_stably(keys))

    def _read_key_range(self, run: _SortedRun, low: Any, high: Any) -> Records:
        """Return the items of `run` with `low` <= key < `high`. There is no upper bound if `high` is None."""
        start = max(int(run.sparse_index.searchsorted(low)) - 1, 0) * SORT_INDEX_STRIDE_ROWS
        end = run.row_count
        if high is not None:
            end = min(int(run.sparse_index.searchsorted(high)) * SORT_INDEX_STRIDE_ROWS, end)
        if isinstance(run.storage, int):
            assert self._spill_file
            item_size = run.dtype.itemsize
            offset = run.storage + start * item_size
            data = os.pread(self._spill_file.fileno(), (end - start) * item_size, offset)
            items = np.frombuffer(data, f"V{item_size}")
        else:
            items = run.storage[start:end]
        keys = items.view(run.dtype)[self.key]
        return items[keys.searchsorted(low) : None if high is None else keys.searchsorted(high)]

    def _spill_items(self, items: Records) -> int:
        """Append `items` to the spill file, and return their offset."""
        try:
            if self._spill_file is None:
                self._spill_file = tempfile.TemporaryFile()  # noqa: SIM115
                weakref.finalize(self, self._spill_file.close)
            offset = self._spill_file.tell()
            self._spill_file.write(items.view(np.uint8).data)
            self._spill_file.flush()
        except OSError as error:
            raise InputError(f"cannot sort the trace on disk: {error.strerror}; set TMPDIR") from error
        return offset

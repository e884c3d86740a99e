"""Reservoir sampling of a stream of batches, by random keys: the rows with the lowest keys are retained."""

from collections.abc import Callable
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray


class Batch(Protocol):
    """Rows that can be counted and selected by an index array, such as `Flows` or `Examples`."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: Any, /) -> Self: ...


class Reservoir[T: Batch]:
    """A uniform random sample of the rows added so far, in bounded memory.

    Args:
        capacity: The maximum number of rows in the sample, or in each stratum.
        rng: The source of the random keys.
        concatenate: Joins a list of batches into one.
        get_strata: Returns the stratum of each row of a batch. With it, the sample is ordered by stratum
            and is shuffled within each. Without it, the rows stay in arrival order.
        buffer_factor: Downsampling is deferred until this multiple of `capacity` is buffered.

    >>> reservoir = Reservoir(3, np.random.default_rng(0), np.concatenate)
    >>> reservoir.add(np.arange(100))
    >>> len(reservoir.take_sample()), len(reservoir)
    (3, 0)
    """

    def __init__(
        self,
        capacity: int,
        rng: np.random.Generator,
        concatenate: Callable[[list[T]], T],
        *,
        get_strata: Callable[[T], NDArray[Any]] | None = None,
        buffer_factor: int = 8,
    ) -> None:
        self._capacity, self._rng = capacity, rng
        self._concatenate, self._get_strata = concatenate, get_strata
        self._buffer_rows = buffer_factor * capacity
        self._batches: list[T] = []
        self._random_keys = np.empty(0)  # of the rows that were retained by the last downsampling
        self._row_count = 0

    def __len__(self) -> int:
        """Return the size of the sample; with strata, a lower bound that is 0 only if it is empty."""
        return min(self._row_count, self._capacity)

    def add(self, batch: T) -> None:
        """Offer the rows of `batch` to the sample. The batch is retained by reference."""
        if len(batch):
            self._batches.append(batch)
            self._row_count += len(batch)
        # Strata may retain more than `capacity` rows together, so only one capacity's worth counts here.
        if self._row_count - max(len(self._random_keys) - self._capacity, 0) > self._buffer_rows:
            self._downsample()

    def take_sample(self) -> T:
        """Return the sample and empty the reservoir, which must not be empty."""
        self._downsample()
        self._random_keys, self._row_count = np.empty(0), 0
        return self._batches.pop()

    def _downsample(self) -> None:
        rows = self._batches[0] if len(self._batches) == 1 else self._concatenate(self._batches)
        keys = np.append(self._random_keys, self._rng.random(len(rows) - len(self._random_keys)))
        if self._get_strata:
            order = keys.argsort()
            strata = self._get_strata(rows)[order]
            retained = np.concatenate([order[strata == each][: self._capacity] for each in np.unique(strata)])
            rows, keys = rows[retained], keys[retained]
        elif len(rows) > self._capacity:
            retained = np.sort(np.argpartition(keys, self._capacity)[: self._capacity])
            rows, keys = rows[retained], keys[retained]
        self._batches, self._random_keys, self._row_count = [rows], keys, len(rows)

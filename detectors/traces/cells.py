"""One column of a block of rows, which is dictionary-encoded if it was read from delimited text."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from detectors.traces.cell_values import MISSING_VALUES, FloatArray, Mask, factorize_cells, parse_numbers


@dataclass(frozen=True)
class Cells:
    """The cells of one column. Most columns have few distinct values, so parsing only those is faster.

    Args:
        values: The value of each row, or the distinct texts if `indices` is given.
        indices: Each row's index into `values`, or None.
        time_offsets: For timestamps, the seconds within the hour, whose digits are 0 in `values`; or None.
    """

    values: pl.Series
    indices: NDArray[Any] | None = None
    time_offsets: FloatArray | None = None

    def __len__(self) -> int:
        return len(self.values if self.indices is None else self.indices)

    def select_rows(self, row_indices: NDArray[np.intp]) -> Self:
        """Return the cells at `row_indices`."""
        if self.indices is None:
            return type(self)(self.values.gather(row_indices))
        time_offsets = None if self.time_offsets is None else self.time_offsets[row_indices]
        return type(self)(self.values, self.indices[row_indices], time_offsets)

    def to_series(self) -> pl.Series:
        """Return the value of each row, with null for an empty cell."""
        if self.indices is None:
            return self.values.fill_nan(None) if self.values.dtype.is_float() else self.values
        return self.values.replace("", None).gather(self.indices)

    def to_floats(self, decimal_comma: bool) -> FloatArray:
        """Return each row's number, or NaN. `decimal_comma` selects the comma as the decimal separator."""
        if self.values.dtype == pl.Float64:
            return self.expand_values(self.values.to_numpy())
        return self.expand_values(parse_numbers(self.values, decimal_comma).to_numpy())

    def expand_values(self, results: NDArray[Any]) -> NDArray[Any]:
        """Return the element of `results`, which has one for each of `values`, that belongs to each row."""
        return results if self.indices is None else results.take(self.indices)

    def find_missing(self) -> Mask:
        """Return whether each row's cell is empty or denotes a missing value."""
        if self.values.dtype.is_float():
            return np.isnan(self.values.to_numpy())
        if self.values.dtype != pl.String:
            return self.values.is_null().to_numpy()
        texts = self.values.fill_null("").str.strip_chars().str.to_lowercase()
        return self.expand_values(texts.is_in(list(MISSING_VALUES)).to_numpy())

    def factorize_texts(self) -> tuple[pl.Series, NDArray[Any]]:
        """Return the texts, stripped of whitespace, and each row's index into them."""
        if self.indices is None:
            return factorize_cells(self.to_series())
        return self.values, self.indices


# The columns of a block of rows, by canonical name, in file order.
type Block = dict[str, Cells]


def get_row_count(block: Block) -> int:
    """Return the number of rows of `block`."""
    return len(next(iter(block.values()), ()))


def filter_block(block: Block, mask: Mask) -> Block:
    """Return the rows of `block` that are in `mask`."""
    if mask.all():
        return block
    row_indices = np.flatnonzero(mask)
    return {name: cells.select_rows(row_indices) for name, cells in block.items()}

"""Splits delimited text into columns of numbers or of dictionary-encoded text, in compiled loops.

A general CSV library creates a string for each cell, which takes longer than all later steps together.
No format has multi-line cells, so a quote never extends over a line terminator.
"""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import polars as pl
from numba import njit
from numba.cpython.unsafe.numbers import trailing_zeros

from detectors.flows.jit import add_source_checksum, jit_inline
from detectors.traces.byte_vectors import VECTOR_BYTES, count_set_bits, match_bytes
from detectors.traces.cell_decoding import encode_texts, extract_time_offsets, parse_decimal, parse_digits
from detectors.traces.cells import Block, Cells
from detectors.traces.parameters import MAX_BLOCK_ROWS

_LF, _SPACE, _QUOTE, _HASH = b'\n "#'
_ROW_PADDING = 8  # keeps the columns of a block in different cache sets
_ONE, _UNROLL_COUNT = np.uint64(1), np.uint64(8)


def scan_rows(
    text: bytearray,
    separator: str,
    is_zeek: bool,
    column_indices: dict[str, int],
    text_columns: Collection[str],
    time_columns: Collection[str],
) -> Iterator[Block]:
    r"""Yield blocks of at most `MAX_BLOCK_ROWS` rows of `text`, without rows whose cells are all empty.

    Args:
        text: Complete lines of UTF-8. The cells of `time_columns` are overwritten.
        separator: The field delimiter.
        is_zeek: Whether lines that start with # are comments, and quotes have no meaning.
        column_indices: The index of each column to read, by its name.
        text_columns: Columns that are text even if all their cells are numbers.
        time_columns: Columns whose minutes and seconds are moved to `Cells.time_offsets`.

    >>> (block,) = scan_rows(bytearray(b'1.5,"a,b"\n\n-,c\n'), ",", False, {"x": 0, "y": 1}, (), ())
    >>> block["x"].to_series().to_list(), block["y"].to_series().to_list()
    ([1.5, None], ['a,b', 'c'])
    """
    if len(text) < VECTOR_BYTES or not text.endswith(b"\n"):
        text = text + b"\n" * int(VECTOR_BYTES)
    data, offset = np.frombuffer(text, np.uint8), 0
    indices = np.array(list(column_indices.values()), np.uint64)
    is_numeric = np.array([name not in text_columns for name in column_indices])
    while offset < len(data):
        numbers = np.empty((len(indices), MAX_BLOCK_ROWS + _ROW_PADDING))
        bounds = numbers.view(np.uint32).reshape(len(indices), -1, 2)  # a column has only one of the two
        row_count, offset = _scan_lines(
            data, offset, ord(separator), is_zeek, indices, is_numeric, numbers, bounds
        )
        if row_count:
            yield {
                name: Cells(pl.Series(numbers[column, :row_count]))
                if is_numeric[column]
                else _encode_column(data, bounds[column, :row_count], name in time_columns)
                for column, name in enumerate(column_indices)
            }


def _encode_column(data: Any, bounds: Any, is_time: bool) -> Cells:
    """Return the cells of `data` at `bounds`, dictionary-encoded. `is_time` splits off their time offsets."""
    time_offsets = extract_time_offsets(data, bounds) if is_time else None
    line_bytes, indices = encode_texts(data, bounds)
    lines = line_bytes.tobytes().decode().replace('""', '"')
    texts = pl.Series(lines.split("\n")[:-1], dtype=pl.String)
    return Cells(texts if lines.isascii() else texts.str.strip_chars(), indices, time_offsets)


@njit(cache=True, nogil=True, error_model="numpy")
@add_source_checksum
def _scan_lines(
    data: Any, offset: int, separator: int, is_zeek: bool, column_indices: Any, is_numeric: Any, numbers: Any,
    bounds: Any,
) -> tuple[int, int]:  # fmt: skip
    """Scan `data` from `offset`, and return the number of rows and the offset of the next line.

    `numbers` receives the cells of the columns in `is_numeric`, and `bounds` the start and end of the others.
    A cell that is not a plain decimal clears its column's `is_numeric`, and no rows are consumed.
    """
    cell_limit = column_indices.max() + _ONE
    cell_starts = np.empty(cell_limit + np.uint64(3) * VECTOR_BYTES, np.uint64)
    quote = _LF if is_zeek else _QUOTE  # LLVM scalarises a vector comparison that is under a condition
    row_count, position, max_row_count = np.uint64(0), np.uint64(offset), bounds.shape[1] - _ROW_PADDING
    while np.int64(position) < len(data) and np.int64(row_count) < max_row_count:
        line_start = position
        cell_count = _split_line(data, line_start, separator, quote, cell_starts, cell_limit)
        position = cell_starts[cell_count]
        if position - line_start == _ONE or (is_zeek and data[line_start] == _HASH):
            continue
        has_content, has_new_text_column = False, False
        for column in range(np.uint64(len(column_indices))):
            index, start, end = column_indices[column], line_start, line_start
            if index < cell_count:
                start, end = cell_starts[index], cell_starts[index + _ONE] - _ONE
            if is_numeric[column] and start < end:  # most cells are short integers
                value, digit_count = parse_digits(data, start, end)
                if start + digit_count == end:
                    numbers[column, row_count], has_content = np.int64(value), True
                    continue
            start, end = _trim_cell(data, start, end)
            has_content |= bool(start < end)
            if is_numeric[column]:
                numbers[column, row_count], is_valid = parse_decimal(data, start, end)
                if not is_valid:
                    is_numeric[column], has_new_text_column = False, True
            else:
                bounds[column, row_count, 0], bounds[column, row_count, 1] = start, end
        if has_new_text_column:
            return 0, offset
        row_count += np.uint64(has_content)
    return np.int64(row_count), np.int64(position)  # type: ignore[return-value]


@jit_inline
def _split_line(
    data: Any, line_start: Any, separator: int, quote: int, cell_starts: Any, cell_limit: Any
) -> Any:
    """Write the starts of the cells of the line at `line_start` to `cell_starts`, and return their number.

    The start of the next line follows them. Cells from index `cell_limit` on may be merged.
    """
    cell_starts[0], cell_count, position = line_start, _ONE, line_start
    while True:
        stops = match_bytes(data, position, _LF) | match_bytes(data, position, quote)
        if cell_count <= cell_limit:
            separators = match_bytes(data, position, separator) & ~stops & stops - _ONE
            index, cell_count = cell_count, cell_count + count_set_bits(separators)
            while index < cell_count:  # writes past the last cell, because a branch on each is mispredicted
                for _ in range(_UNROLL_COUNT):
                    cell_starts[index] = position + trailing_zeros(separators) + _ONE
                    index, separators = index + _ONE, separators & separators - _ONE
        if not stops:
            position += VECTOR_BYTES
            continue
        position += trailing_zeros(stops)
        if data[position] == _LF:
            cell_starts[cell_count] = position + _ONE
            return cell_count
        position = _skip_quoted_cell(data, position, line_start, separator) + _ONE


@jit_inline
def _trim_cell(data: Any, start: Any, end: Any) -> tuple[Any, Any]:
    """Return the bounds of `data[start:end]` without surrounding whitespace and quotes."""
    while start < end and (data[start] <= _SPACE or data[start] == _QUOTE):
        start += _ONE
    while start < end and (data[end - _ONE] <= _SPACE or data[end - _ONE] == _QUOTE):
        end -= _ONE
    return start, end


@jit_inline
def _skip_quoted_cell(data: Any, start: Any, line_start: Any, separator: int) -> Any:
    """Return the position of the closing quote if a quoted cell opens at `start`, and otherwise `start`."""
    if start > line_start and data[start - _ONE] != separator and data[start - _ONE] != _SPACE:
        return start
    position = start + _ONE
    while data[position] != _LF:
        if data[position] == _QUOTE:
            following = data[position + _ONE]
            if following != _QUOTE:
                return position if following == separator or following <= _SPACE else start
            position += _ONE
        position += _ONE
    return start

"""Compiled conversions of cells, which are given as offsets into the bytes of a text."""

from typing import Any

import numpy as np
from numba import njit
from numba.cpython.unsafe.numbers import trailing_zeros

from detectors.flows.jit import add_source_checksum, jit_inline
from detectors.traces.byte_vectors import WORD_BYTES, match_bytes, prefetch_byte, read_word

_LF, _MINUS, _POINT, _ZERO, _COLON, _LOWER_E = b"\n-.0:e"
_INFINITY_WORD = np.uint64(int.from_bytes(b"Infinity", "little"))  # CICFlowMeter's rate without a duration
_MAX_MANTISSA_DIGITS = np.uint64(18)  # more overflow a 64-bit integer
_POWERS_OF_TEN = 10 ** np.arange(_MAX_MANTISSA_DIGITS + 1, dtype=np.uint64)
_HASH_FACTOR = np.uint64(0x9E3779B97F4A7C15)
_PREFETCH_ROWS = 16  # the cells of a column are too far apart for the hardware prefetcher
_ONE, _EACH_BYTE = np.uint64(1), 0x0101010101010101


@jit_inline
def parse_decimal(data: Any, start: Any, end: Any) -> tuple[float, bool]:
    """Return the number from `start` to `end` of `data`, NaN for "" and "-", and whether it is valid."""
    is_negative = start < end and data[start] == _MINUS
    start += np.uint64(is_negative)
    limit = min(end, start + _MAX_MANTISSA_DIGITS)
    mantissa, position = _append_digits(data, start, limit, np.uint64(0))
    if position == start:
        if end - start == WORD_BYTES and read_word(data, start, end) == _INFINITY_WORD:
            return -np.inf if is_negative else np.inf, True
        return np.nan, start == end
    value = float(np.int64(mantissa))
    if position < limit and data[position] == _POINT:
        start = position + _ONE
        mantissa, position = _append_digits(data, start, limit, mantissa)
        value = np.int64(mantissa) / np.int64(_POWERS_OF_TEN[position - start])
        while position < end and np.uint8(data[position] - _ZERO) <= 9:  # beyond the precision of a float
            position += _ONE
    # An exponent as programs write it. "E+" is a spreadsheet's, and marks digits that were rounded away.
    if position + _ONE < end and data[position] | 0x20 == _LOWER_E and end - position <= 4:
        is_fraction = data[position + _ONE] == _MINUS
        start = position + _ONE + np.uint64(is_fraction)
        exponent, position = _append_digits(data, start, end, np.uint64(0))
        if position == start or exponent > _MAX_MANTISSA_DIGITS:
            return np.nan, False
        value = value / _POWERS_OF_TEN[exponent] if is_fraction else value * _POWERS_OF_TEN[exponent]
    return -value if is_negative else value, position == end


@jit_inline
def _append_digits(data: Any, position: Any, end: Any, number: Any) -> tuple[Any, Any]:
    """Return `number` followed by the digits at `position` of `data`, and the position after those."""
    digit_count = WORD_BYTES
    while position < end and digit_count == WORD_BYTES:
        value, digit_count = parse_digits(data, position, end)
        number, position = number * _POWERS_OF_TEN[digit_count] + value, position + digit_count
    return number, position


@jit_inline
def parse_digits(data: Any, start: Any, end: Any) -> tuple[Any, Any]:
    """Return the value of up to eight leading digits of the non-empty `data[start:end]`, and their number.

    They are converted at once, because a branch on each digit is mispredicted in most cells.
    """
    word = read_word(data, start, end) ^ np.uint64(_ZERO * _EACH_BYTE)
    non_digits = (word | word + np.uint64((0x80 - 10) * _EACH_BYTE)) & np.uint64(0x80 * _EACH_BYTE)
    digit_count = trailing_zeros(non_digits) // WORD_BYTES
    word = word << WORD_BYTES * (WORD_BYTES - digit_count) if digit_count else np.uint64(0)
    # Adjacent digits are combined to pairs, those to groups of four, and those to one number.
    word = word * np.uint64(10 << 8 | 1) >> np.uint64(8) & np.uint64(0x00FF00FF00FF00FF)
    word = word * np.uint64(100 << 16 | 1) >> np.uint64(16) & np.uint64(0x0000FFFF0000FFFF)
    return word * np.uint64(10_000 << 32 | 1) >> np.uint64(32), digit_count


@njit(cache=True, nogil=True)
@add_source_checksum
def encode_texts(data: Any, bounds: Any) -> tuple[Any, Any]:
    """Return the distinct cells of `data` at `bounds` as lines, and each row's line index."""
    slot_bits = np.uint64(np.log2(len(bounds)) + 2)
    slots = np.zeros(1 << slot_bits, np.uint32)  # a line index plus 1, with linear probing
    line_bounds = np.empty((len(bounds), 2), np.uint64)  # the bounds of each line's first cell
    indices, line_count, byte_count = np.empty(len(bounds), np.intp), 0, np.int64(0)
    for row in range(len(bounds)):
        _prefetch_later_cell(data, bounds, row)
        start, end = np.uint64(bounds[row, 0]), np.uint64(bounds[row, 1])
        slot = _hash_text(data, start, end) >> np.uint64(64) - slot_bits
        while slots[slot]:
            line = np.uint64(slots[slot]) - _ONE
            if _is_equal(data, start, end, line_bounds[line, 0], line_bounds[line, 1]):
                break
            slot = (slot + _ONE) & np.uint64(len(slots) - 1)
        if not slots[slot]:
            line_bounds[line_count, 0], line_bounds[line_count, 1] = start, end
            line_count, byte_count = line_count + 1, byte_count + np.int64(end - start) + 1
            slots[slot] = line_count
        indices[row] = slots[slot] - 1
    lines, byte_count = np.empty(byte_count, np.uint8), np.int64(0)
    for line_index in range(line_count):
        for position in range(line_bounds[line_index, 0], line_bounds[line_index, 1]):
            lines[byte_count], byte_count = data[position], byte_count + 1
        lines[byte_count], byte_count = _LF, byte_count + 1
    return lines, indices


@jit_inline
def _prefetch_later_cell(data: Any, bounds: Any, row: int) -> None:
    later_row = min(row + _PREFETCH_ROWS, len(bounds) - 1)
    prefetch_byte(data, bounds[later_row, 0])
    prefetch_byte(data, bounds[later_row, 1])


@jit_inline
def _hash_text(data: Any, start: Any, end: Any) -> Any:
    text_hash = end - start
    while start < end:
        text_hash = (text_hash ^ text_hash >> np.uint64(32) ^ read_word(data, start, end)) * _HASH_FACTOR
        start += WORD_BYTES
    return text_hash


@jit_inline
def _is_equal(data: Any, start: Any, end: Any, other_start: Any, other_end: Any) -> bool:
    if end - start != other_end - other_start:
        return False
    while start < end and read_word(data, start, end) == read_word(data, other_start, other_end):
        start, other_start = start + WORD_BYTES, other_start + WORD_BYTES
    return bool(start >= end)


@njit(cache=True, nogil=True, error_model="numpy")
@add_source_checksum
def extract_time_offsets(data: Any, bounds: Any) -> Any:
    """Return the seconds of the first :MM:SS.f in each cell at `bounds`, and zero its digits in `data`."""
    time_offsets = np.zeros(len(bounds))
    for row in range(len(bounds)):
        _prefetch_later_cell(data, bounds, row)
        start, end = np.uint64(bounds[row, 0]), np.int64(bounds[row, 1])
        colon = np.int64(start + trailing_zeros(match_bytes(data, start, _COLON)))
        if colon + 6 <= end and data[colon] == data[colon + 3] == _COLON:
            time_offsets[row] = _extract_time_offset(data, colon)
    return time_offsets


@jit_inline
def _extract_time_offset(data: Any, colon: Any) -> float:
    seconds = 0
    for position in (colon + 1, colon + 4):
        if not (_ZERO <= data[position] <= _ZERO + 5 and _ZERO <= data[position + 1] <= _ZERO + 9):
            return 0.0
        seconds = 60 * seconds + 10 * (data[position] - _ZERO) + (data[position + 1] - _ZERO)
    data[colon + 1] = data[colon + 2] = data[colon + 4] = data[colon + 5] = _ZERO
    fraction, scale, position = 0.0, 0.1, colon + 7
    while data[colon + 6] == _POINT and _ZERO <= data[position] <= _ZERO + 9:
        fraction, scale = fraction + scale * (data[position] - _ZERO), scale * 0.1
        data[position], position = _ZERO, position + 1
    return seconds + fraction


@njit(cache=True, nogil=True)
@add_source_checksum
def parse_ipv4_lines(data: Any, line_count: int) -> Any:
    """Return the IPv4 address in each of the `line_count` LF-terminated lines of `data`, or -1."""
    addresses = np.empty(line_count, np.int64)
    line = address = octet = digit_count = point_count = 0
    is_valid = True
    for byte in data:
        if _ZERO <= byte <= _ZERO + 9:
            octet, digit_count = 10 * octet + byte - _ZERO, digit_count + 1
            continue
        is_valid &= byte in (_POINT, _LF) and 1 <= digit_count <= 3 and octet <= 255
        address, octet, digit_count = address << 8 | octet, 0, 0
        point_count += byte == _POINT
        if byte == _LF:
            addresses[line] = address if is_valid and point_count == 3 else -1
            line, address, point_count, is_valid = line + 1, 0, 0, True
    return addresses

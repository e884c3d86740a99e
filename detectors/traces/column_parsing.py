"""Parses the columns of a block of rows. A row with an invalid cell is skipped and counted, never imputed."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from detectors.flows.addresses import IPV4_PREFIX, format_ip, parse_ip, parse_mac
from detectors.flows.records import UNLABELLED, Records
from detectors.traces.cell_decoding import parse_ipv4_lines
from detectors.traces.cell_values import FloatArray, Mask, parse_protocol
from detectors.traces.cells import Block, get_row_count
from detectors.traces.parameters import MAX_EXCHANGE_SECONDS
from detectors.traces.read_stats import ReadStats

_DURATION_PATTERN = r"^(?:([0-9]+) ?d(?:ays?)?,? )?([0-9]+):([0-9]{2}):([0-9]{2}(?:\.[0-9]+)?)$"


class ColumnParser:
    """Parses the columns of `block`, and counts its rows and skipped rows in `stats`.

    Each `parse_*` method returns a value for every row, and clears `is_valid` for rows that it cannot parse.
    `decimal_comma` selects the comma as the decimal separator.
    """

    def __init__(self, block: Block, stats: ReadStats, decimal_comma: bool = False) -> None:
        self.block, self.stats, self.decimal_comma = block, stats, decimal_comma
        self.is_valid = np.ones(get_row_count(block), bool)
        stats.row_count += len(self)

    def __len__(self) -> int:
        return len(self.is_valid)

    def __contains__(self, column: str) -> bool:
        return column in self.block

    def skip_rows(self, mask: Mask, reason: str, column: str | None = None) -> None:
        """Mark the rows in `mask` as invalid, and count those that were still valid under `reason`.

        If `column` is given, the first such row's cell is recorded as the file's `parse_error`.
        """
        mask = mask & self.is_valid
        if skipped_count := int(np.count_nonzero(mask)):
            self.is_valid &= ~mask
            self.stats.skipped[reason] += skipped_count
            if column and not self.stats.parse_error:
                index = int(mask.argmax())
                row_number = self.stats.row_count - len(self) + index + 1
                cell = self.block[column].to_series()[index] if column in self else None
                text = "" if cell is None else str(cell).removesuffix(".0")
                self.stats.parse_error = f"row {row_number:,} has {text[:60]!r} as its {column}"

    def skip_unreadable(self, mask: Mask, column: str) -> None:
        """Skip the rows in `mask` because their cell in `column` is invalid."""
        self.skip_rows(mask, f"unreadable {column}", column)

    def select_valid(self, records: Records) -> Records:
        """Return those of `records`, which has one element per row, whose rows were not skipped."""
        return records if self.is_valid.all() else records[self.is_valid]

    def map_cells(self, column: str, convert: Callable[[str], Any], dtype: Any = float) -> NDArray[Any]:
        """Return `convert(text)` for each cell of `column`, as `dtype`. An absent column has empty cells."""
        if column not in self:
            return np.array([convert("")], dtype).repeat(len(self), axis=0)
        texts, indices = self.block[column].factorize_texts()
        return np.array([convert(text) for text in texts.to_list()], dtype).take(indices, axis=0)

    def parse_optional_floats(self, column: str, default: float = 0) -> FloatArray:
        """Parse `column`, with `default` for absent, invalid or infinite values. No row is skipped."""
        if column not in self:
            return np.full(len(self), float(default))
        values = self.block[column].to_floats(self.decimal_comma)
        is_finite = np.isfinite(values)
        return values if is_finite.all() else np.where(is_finite, values, default)

    def parse_bounded_floats(
        self, column: str, max_value: float, default: float | None = None, min_value: float = 0
    ) -> FloatArray:
        """Parse `column`, and skip rows whose value is not between `min_value` and `max_value`.

        A missing value becomes `default`, or is invalid if `default` is None.
        """
        values = self.parse_optional_floats(column, np.nan)
        return self._check_bounds(column, values, min_value, max_value, default)

    def parse_durations(
        self, column: str, default: float | None = None, units_per_second: float = 1, min_value: float = 0
    ) -> FloatArray:
        """Parse `column` as seconds. The other parameters are as in `parse_bounded_floats`.

        A cell is a number of `units_per_second`, a Parquet duration, or text such as "0 days 00:00:01.5".
        """
        cells = self.block.get(column)
        if cells is not None and cells.values.dtype in (pl.Duration, pl.Time):
            seconds = cells.values.cast(pl.Duration("ns")).dt.total_nanoseconds().to_numpy() / 1e9
        else:
            seconds = self.parse_optional_floats(column, np.nan) / units_per_second
        if cells is not None and cells.values.dtype == pl.String and np.isnan(seconds).any():
            parts = cells.values.str.extract_groups(_DURATION_PATTERN).struct.unnest().cast(pl.Float64)
            days, hours, minutes, remainder = parts.to_numpy().T
            clock_seconds = ((24 * np.nan_to_num(days) + hours) * 60 + minutes) * 60 + remainder
            seconds = np.where(np.isnan(seconds), cells.expand_values(clock_seconds), seconds)
        return self._check_bounds(column, seconds, min_value, MAX_EXCHANGE_SECONDS, default)

    def _check_bounds(
        self, column: str, values: FloatArray, min_value: float, max_value: float, default: float | None
    ) -> FloatArray:
        is_within_bounds = (values >= min_value) & (values <= max_value)
        if is_within_bounds.all():
            return values
        values = np.where(is_within_bounds, values, 0)
        if default is not None:
            is_missing = self.block[column].find_missing() if column in self else ~is_within_bounds
            values[is_missing], is_within_bounds = default, is_within_bounds | is_missing
        self.skip_unreadable(~is_within_bounds, column)
        return values

    def parse_counts(self, column: str, max_value: float, default: float | None = None) -> FloatArray:
        """Parse `column` as integers from 0 to `max_value`. `default` is as in `parse_bounded_floats`."""
        values = self.parse_bounded_floats(column, max_value, default)
        self.skip_unreadable(values != np.floor(values), column)
        return values

    def parse_protocols(self, convert: Callable[[str], float] = parse_protocol) -> FloatArray:
        """Parse the `protocol` column as protocol numbers, with `convert`, which returns NaN if it fails."""
        values = self.map_cells("protocol", convert)
        self.skip_unreadable(is_invalid := np.isnan(values), "protocol")
        values[is_invalid] = 0
        return values

    def parse_labels(
        self, columns: tuple[str, ...], get_class_name: Callable[[str], str] = str
    ) -> NDArray[np.int16]:
        """Parse the first of `columns` that the file has as labels. A skipped row adds no class.

        `get_class_name` maps the text of a cell to a class name.
        """
        column = next((column for column in columns if column in self), None)
        if column is None:
            return np.full(len(self), UNLABELLED, np.int16)
        texts, indices = self.block[column].factorize_texts()
        counts = np.bincount(indices[self.is_valid], minlength=len(texts))
        labels = [
            self.stats.encode_label(get_class_name(text)) if count and text.lower() != column else UNLABELLED
            for text, count in zip(texts, counts, strict=True)
        ]
        return np.array(labels, np.int16)[indices]

    def parse_macs(self, column: str) -> NDArray[np.uint64]:
        """Parse `column` as MAC addresses, with 0 for invalid ones. No row is skipped."""
        return self.map_cells(column, _parse_mac_or_zero, np.uint64)

    def parse_addresses(self, column: str) -> tuple[NDArray[np.uint64], NDArray[np.uint64]]:
        """Parse `column` as IP addresses, and return their high and low 64 bits."""
        texts, indices = self.block[column].factorize_texts()
        ipv4 = _parse_ipv4_addresses(texts)
        is_invalid = ipv4 < 0
        high, low = np.zeros(len(ipv4), np.uint64), (ipv4.clip(0) + IPV4_PREFIX).astype(np.uint64)
        for index in np.flatnonzero(is_invalid).tolist():
            text = texts[index]
            try:
                high[index], low[index], canonical_text = _parse_address(text)
            except ValueError:
                continue
            is_invalid[index] = False
            if canonical_text != text:
                self.stats.original_addresses[canonical_text] = text
        if is_invalid.any():
            self.skip_unreadable(is_invalid.take(indices), column)
        return high.take(indices), low.take(indices)


def _parse_ipv4_addresses(texts: pl.Series) -> NDArray[np.int64]:
    """Return the IPv4 address in each of `texts`, or -1."""
    lines = texts.str.join("\n").item() + "\n"
    if lines.count("\n") != len(texts):  # a JSON or Parquet cell contains a line feed
        return np.full(len(texts), -1)
    return parse_ipv4_lines(np.frombuffer(lines.encode(), np.uint8), len(texts))


@lru_cache(1 << 16)
def _parse_address(text: str) -> tuple[int, int, str]:
    """Return the high and low 64 bits of the IP address in `text`, and its canonical notation."""
    high, low = parse_ip(text)
    return high, low, format_ip(high, low)


def _parse_mac_or_zero(text: str) -> int:
    try:
        return parse_mac(text) % (1 << 48)
    except ValueError:
        return 0

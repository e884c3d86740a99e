"""Parses timestamps to Unix time, and resolves ambiguous notations from the whole file."""

import re
from contextlib import suppress
from datetime import datetime
from functools import lru_cache

import numpy as np
import polars as pl

from detectors.traces.cell_values import FloatArray, Mask, factorize_cells, parse_numbers
from detectors.traces.cells import Cells
from detectors.traces.column_parsing import ColumnParser
from detectors.traces.meridiems import NO_MERIDIEM, parse_meridiem
from detectors.traces.parameters import MAX_EXCHANGE_SECONDS, MAX_TIMESTAMP_SECONDS, TIMESTAMP_SAMPLE_ROWS

HOUR_SECONDS, DAY_SECONDS = 3600, 86_400

# ASCII classes only: the pattern is compiled for each block, and Unicode classes take longer than the match.
_TIMESTAMP_PATTERN = (
    r"^(?<date>.*?)[ T,]*(?<hour>[0-9]{1,2}):(?<minute>[0-9]{2})(?::(?<second>[0-9]{2}))?"
    r"(?:[.,](?<fraction>[0-9]+))? *(?<suffix>[^0-9+-]*)"
    r"(?:(?<sign>[+-])(?<zone_hour>[0-9]{2}):?(?<zone_minute>[0-9]{2})?[^0-9]*)?$"
)
# The notations of JSON logs, in which every row is distinct, by the pattern of their end.
_ISO_FORMATS = frozendict({"Z": "%Y-%m-%dT%H:%M:%S%.fZ", r"[+-]\d{4}": "%Y-%m-%dT%H:%M:%S%.f%z"})
_ROUNDED_PATTERN = r"^\d[.,]\d{1,5}E\+\d\d$"  # a spreadsheet's scientific notation, too coarse to use
_UNIX_EPOCH_SERIAL, _MAX_SERIAL = 25_569, 80_000  # spreadsheet serial dates, in days
_UNAMBIGUOUS_DATES = ("%Y %m %d", "%Y%m%d", "%b %d %Y", "%B %d %Y", "%d %b %Y", "%d %B %Y", "%d %b %y")
_DAY_FIRST, _MONTH_FIRST = ("%d %m %Y", "%d %m %y"), ("%m %d %Y", "%m %d %y")
_OFFICE_HOURS = frozenset({8, 9, 10, 11, 12, 1, 2, 3, 4, 5})


@lru_cache(4096)
def _parse_date(date: str, date_formats: tuple[str, ...]) -> float:
    """Return the Unix time of midnight on `date` by the first matching one of `date_formats`, or NaN."""
    for date_format in date_formats:
        with suppress(ValueError):
            midnight = datetime.strptime(" ".join(re.findall(r"[^\W_]+", date)), date_format)
            return (midnight - datetime(1970, 1, 1)).total_seconds()
    return np.nan


def _get_sample(cells: Cells) -> pl.Series:
    return cells.select_rows(np.arange(min(len(cells), TIMESTAMP_SAMPLE_ROWS))).to_series()


def parse_flow_durations(parser: ColumnParser) -> FloatArray:
    """Parse the column `duration` of `parser`, or else `end_time` minus `timestamp`, or else return 0."""
    if "duration" in parser or "end_time" not in parser:
        return parser.parse_durations("duration", default=0)
    timestamp_parser = TimestampParser()
    start, end = (
        timestamp_parser.parse_block(parser.block[name], parser.decimal_comma)[0]
        for name in ("timestamp", "end_time")
    )
    parser.skip_unreadable(~(end - start <= MAX_EXCHANGE_SECONDS), "end_time")
    return np.nan_to_num(end - start).clip(0)


def _is_text_notation(cells: Cells, decimal_comma: bool) -> bool:
    """Return whether times of day outnumber numbers in the first `cells`, so no corrupt cell decides it."""
    sample = _get_sample(cells)
    text_count = int(sample.str.contains(":", literal=True).sum())
    if not text_count or 2 * text_count >= len(sample):
        return text_count > 0
    return text_count >= parse_numbers(sample, decimal_comma).count()


class TimestampParser:
    """Parses the timestamps of one file, block by block.

    A later block can show that an earlier one was misinterpreted, as 13/1 does after 1/12. `needs_reparse`
    is then true, and the caller must call `start_pass` and parse the file again.

    Args:
        file_name: A date in it (YYYYMMDD) applies to timestamps without one, as in Kyoto 2006+.
        has_calendar_dates: Whether small numeric timestamps are spreadsheet serial dates.
    """

    def __init__(self, file_name: str = "", has_calendar_dates: bool = True) -> None:
        self._has_calendar_dates = has_calendar_dates
        date = re.search(r"(?<!\d)\d{8}(?!\d)", file_name)
        self._file_date = float(np.nan_to_num(_parse_date(date[0], _UNAMBIGUOUS_DATES))) if date else 0.0
        self._ambiguous_dates: set[str] = set()  # dates that may have the day or the month first
        self._ambiguous_hours: set[int] = set()  # hours without AM or PM that follow such a date
        self.start_pass()

    def start_pass(self) -> None:
        """Reset the state of one pass over the file, but keep the dates and hours that have been seen."""
        self._used_date_orders: set[tuple[str, ...]] = set()
        self._has_assumed_afternoon = False
        self._last_unwrapped: float | None = None

    @property
    def needs_reparse(self) -> bool:
        """Whether a later block contradicted an assumption that was applied earlier in this pass."""
        is_24_hour_clock = not self._ambiguous_hours <= _OFFICE_HOURS
        return len(self._used_date_orders) > 1 or (self._has_assumed_afternoon and is_24_hour_clock)

    def parse_block(self, cells: Cells, decimal_comma: bool = False) -> tuple[FloatArray, FloatArray]:
        """Return the Unix time of each of `cells`, NaN if invalid, and its resolution in seconds.

        `decimal_comma` selects the comma as the decimal separator of numeric timestamps.
        """
        if cells.values.dtype == pl.Datetime:
            seconds, resolutions = cells.values.dt.epoch("us").to_numpy() / 1e6, np.zeros(len(cells))
        elif cells.values.dtype == pl.String and _is_text_notation(cells, decimal_comma):
            seconds, resolutions = self._parse_text(cells)
            seconds = seconds if cells.time_offsets is None else seconds + cells.time_offsets
        else:
            seconds, resolutions = self._parse_numeric(cells, decimal_comma)
        return np.where((seconds >= 0) & (seconds < MAX_TIMESTAMP_SECONDS), seconds, np.nan), resolutions

    def _parse_numeric(self, cells: Cells, decimal_comma: bool) -> tuple[FloatArray, FloatArray]:
        values = cells.to_floats(decimal_comma)
        if cells.values.dtype == pl.String and _get_sample(cells).str.contains(_ROUNDED_PATTERN).all():
            values = np.full(len(cells), np.nan)
        finite = values[np.isfinite(values)]
        is_serial_date = ((finite > _UNIX_EPOCH_SERIAL) & (finite < _MAX_SERIAL)).all() or (finite < 1).all()
        if self._has_calendar_dates and is_serial_date:
            values = np.round(np.where(values < 1, values, values - _UNIX_EPOCH_SERIAL) * DAY_SECONDS)
            return values, np.full(len(values), 1.0 if np.nansum(values % 60) else 60.0)
        for _ in range(3):  # milliseconds, microseconds or nanoseconds
            if (is_subsecond_unit := values > 100 * MAX_TIMESTAMP_SECONDS).any():
                values = np.where(is_subsecond_unit, values / 1000, values)
        return values, np.full(len(values), float(not (values > np.floor(values)).any()))

    def _parse_text(self, cells: Cells) -> tuple[FloatArray, FloatArray]:
        for ending, iso_format in _ISO_FORMATS.items() if cells.indices is None else ():
            if _get_sample(cells).str.contains(rf"T[\d:]+\.\d{{3,}}{ending}$").all():
                datetimes = cells.values.str.to_datetime(iso_format, strict=False, cache=False)
                if not datetimes.has_nulls():
                    return datetimes.dt.epoch("us").to_numpy() / 1e6, np.zeros(len(cells))
        texts, indices = cells.factorize_texts()
        parts = texts.str.extract_groups(_TIMESTAMP_PATTERN).struct.unnest()
        hour, minute, second, zone_hour, zone_minute = (
            parts[name].cast(float, strict=False).to_numpy()
            for name in ("hour", "minute", "second", "zone_hour", "zone_minute")
        )
        fraction = ("0." + parts["fraction"]).cast(float, strict=False).fill_null(0).to_numpy()
        digit_counts = parts["fraction"].str.len_chars().fill_null(0).to_numpy()
        max_digit_count = digit_counts.max(initial=0)
        min_resolution = 0.0 if max_digit_count > 1 else 0.1**max_digit_count
        resolutions = np.where(np.isnan(second) & (digit_counts == 0), 60.0, min_resolution)
        has_no_date = (parts["date"] == "").fill_null(False).to_numpy()
        is_truncated = has_no_date & np.isnan(second) & (digit_counts > 0)  # a spreadsheet's MM:SS.f
        if is_truncated[indices].sum() > (~is_truncated & ~np.isnan(hour))[indices].sum():
            seconds_in_hour = np.where(is_truncated, hour * 60 + minute + fraction, np.nan)
            return self._unwrap_hours(seconds_in_hour[indices]), resolutions[indices]
        midnight, is_ambiguous = self._parse_dates(parts["date"])
        hour = np.where((hour < 24) & (minute < 60) & ~is_truncated, hour, np.nan)
        hour = self._to_24_hour_clock(hour, Cells(parts["suffix"]), is_ambiguous)
        zone_sign = np.where(parts["sign"].eq_missing("-").to_numpy(), -1, 1)
        utc_offset = zone_sign * (np.nan_to_num(zone_hour) * HOUR_SECONDS + np.nan_to_num(zone_minute) * 60)
        seconds = hour * HOUR_SECONDS + minute * 60 + np.nan_to_num(second) + fraction - utc_offset
        return (np.where(has_no_date, self._file_date, midnight) + seconds)[indices], resolutions[indices]

    def _parse_dates(self, cells: pl.Series) -> tuple[FloatArray, Mask]:
        """Return the midnight of each date in `cells`, and whether its day and month order is ambiguous."""
        dates, indices = factorize_cells(cells)
        midnights = np.array([_parse_date(date, _UNAMBIGUOUS_DATES) for date in dates])
        is_day_and_month = ~np.isnan([_parse_date(date, _DAY_FIRST + _MONTH_FIRST) for date in dates])
        is_ambiguous = is_day_and_month & np.isnan(midnights)
        self._ambiguous_dates.update(dates.filter(is_ambiguous))
        date_order = min(_DAY_FIRST, _MONTH_FIRST, key=self._rank_date_order)
        if is_ambiguous.any():
            self._used_date_orders.add(date_order)
        midnights = np.where(is_ambiguous, [_parse_date(date, date_order) for date in dates], midnights)
        return midnights[indices], is_ambiguous[indices]

    def _rank_date_order(self, date_order: tuple[str, ...]) -> tuple[int, float]:
        """Return a sort key that prefers the `date_order` that parses more dates, then the shorter range."""
        midnights = np.array([_parse_date(date, date_order) for date in self._ambiguous_dates])
        midnights = midnights[~np.isnan(midnights)]
        return -len(midnights), np.ptp(midnights) if len(midnights) else 0

    def _to_24_hour_clock(self, hour: FloatArray, suffixes: Cells, is_ambiguous_date: Mask) -> FloatArray:
        texts, indices = suffixes.factorize_texts()
        meridiems = np.array([parse_meridiem(text) for text in texts])[indices]
        has_meridiem = meridiems >= 0
        hour = np.select([has_meridiem, meridiems == NO_MERIDIEM], [hour % 12 + meridiems, hour], np.nan)
        # CICIDS2017 uses a 12-hour clock without AM or PM. It is detected by all hours being office hours.
        is_ambiguous = is_ambiguous_date & ~has_meridiem & ~np.isnan(hour)
        self._ambiguous_hours.update(np.unique(hour[is_ambiguous]).astype(int).tolist())
        is_afternoon = is_ambiguous & (hour < 8) & (self._ambiguous_hours <= _OFFICE_HOURS)
        self._has_assumed_afternoon |= bool(is_afternoon.any())
        return hour + 12 * is_afternoon

    def _unwrap_hours(self, seconds_in_hour: FloatArray) -> FloatArray:
        """Restore the hours of `seconds_in_hour`: a step back of over 10 minutes starts the next hour.

        If the hour would change too often, the rows are unordered, and no hours are added.
        """
        is_valid = ~np.isnan(seconds_in_hour)
        seconds = seconds_in_hour[is_valid]
        previous = seconds[0] if self._last_unwrapped is None else self._last_unwrapped
        steps = (np.diff(seconds, prepend=previous) + HOUR_SECONDS / 6) % HOUR_SECONDS - HOUR_SECONDS / 6
        hours = np.round((previous + steps.cumsum() - seconds) / HOUR_SECONDS)
        if np.count_nonzero(np.diff(hours)) > 3 + len(seconds) // 100:
            hours[:] = 0
        seconds_in_hour[is_valid] = seconds = seconds + hours * HOUR_SECONDS
        self._last_unwrapped = seconds[-1]
        return seconds_in_hour + DAY_SECONDS  # keeps a step back from the first row positive

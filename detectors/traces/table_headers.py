"""Finds the candidate headers of a tabular file, each with its container, delimiter and decimal separator."""

import csv
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache, partial

from detectors.errors import InputError
from detectors.traces.aligned_text import iter_aligned_readers
from detectors.traces.columns import canonicalize_column
from detectors.traces.json_reader import JsonReader
from detectors.traces.parameters import HEAD_BYTES, MAX_HEADER_LINES
from detectors.traces.sources import Source
from detectors.traces.tabular import CsvReader, ParquetReader, TableReader
from detectors.traces.text import decode_text


def iter_header_candidates(
    source: Source, infer_columns: Callable[[list[str]], list[str] | None]
) -> Iterator[TableReader]:
    """Yield a reader for each interpretation of the first lines of `source` as a header.

    `infer_columns` returns the column names for the cells of a data row of a headerless format, or None.
    """
    head = source.read_head(HEAD_BYTES)
    if head.startswith(b"PAR1"):
        yield ParquetReader.from_source(source)
        return
    if head.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise InputError(f"{source} is encoded in UTF-16; save it as UTF-8")
    if json_reader := JsonReader.from_head(source, head):
        yield json_reader
    offset = 0
    for line in head.splitlines(keepends=True)[:MAX_HEADER_LINES]:
        text = decode_text(line).strip("\r\n")
        separator = max(",\t;|", key=text.count)
        cells = _split_cells(text, separator)
        decimal_comma = _has_decimal_commas(head, separator)
        build_reader = partial(CsvReader, source, separator=separator, decimal_comma=decimal_comma)
        if is_zeek := cells[:1] == ["#fields"]:
            cells = "   ".join(cells[1:]).split("   ")
        elif inferred_columns := infer_columns(cells):
            yield build_reader(inferred_columns, offset=offset)
        offset += len(line)
        yield build_reader(
            [*map(canonicalize_column, cells)],
            offset=offset,
            is_zeek=is_zeek,
            has_space_separators=is_zeek and "   " in text,
        )
        yield from iter_aligned_readers(source, text)


def _split_cells(line: str, separator: str) -> list[str]:
    """Split `line` at `separator`, and drop trailing empty cells."""
    reader, cells = csv.reader([line], delimiter=separator, skipinitialspace=True), []
    with suppress(csv.Error):
        cells = [cell.strip() for cell in next(reader)]
    while cells and not cells[-1]:
        cells.pop()
    return cells


@lru_cache(4)
def _has_decimal_commas(head: bytes, separator: str) -> bool:
    """Return whether `head` has a cell such as 1,5 or 0,125, whose comma cannot be a thousands separator.

    1,234 is ambiguous. A file with decimal commas uses the point as its thousands separator.
    """
    boundary = '"' if separator == "," else f'["{separator}\r\n]'
    decimal = r" ?-?(?:[\d.]+,(?:\d\d?|\d{4,})|0,\d+)(?:[eE][-+]?\d+)?"
    return b"," in head and bool(re.search(f"{boundary}{decimal}{boundary}".encode(), head))

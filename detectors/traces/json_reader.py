"""Reads JSON objects as rows: one per line, in an array, or indented as `jq` prints them."""

import json
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from io import TextIOWrapper
from typing import IO, Any, Self

import polars as pl

from detectors.errors import InputError
from detectors.traces.columns import canonicalize_column
from detectors.traces.parameters import MAX_LINE_BYTES
from detectors.traces.sources import Source
from detectors.traces.tabular import Blocks, TableReader, convert_frame
from detectors.traces.text import FALLBACK_HANDLER, decode_text, read_text_parts

INVALID_CELL = "?"  # the value of each cell of a line that is not a JSON object
_DOCUMENT_START = re.compile(r"\s*(\[\s*\{|\{ *[\r\n])")
_OBJECT_GAP = re.compile(r"[\s,\[\]]*")
_DECODER = json.JSONDecoder(parse_constant=str)


@dataclass(frozen=True)
class JsonReader(TableReader):
    """Reads one JSON object per row.

    Args:
        keys: The path of each of `columns`: one key, or two if it is nested.
        is_line_delimited: Whether each line is an object. Otherwise objects may share or span lines.
    """

    keys: list[tuple[str, ...]]
    is_line_delimited: bool

    @classmethod
    def from_head(cls, source: Source, head: bytes) -> Self | None:
        """Create a reader with the keys of the objects in `head`, a prefix of `source`, if there are any."""
        text = decode_text(head) if b"{" in head else ""
        is_line_delimited = not _DOCUMENT_START.match(text)
        rows = map(_parse_object, re.split("[\r\n]", text) if is_line_delimited else _split_objects(text)[0])
        keys = [
            (key,) for row in rows if row for key, value in row.items() if not isinstance(value, dict | list)
        ]
        return cls(source, [], [], is_line_delimited).add_json_keys(keys) if keys else None

    def add_json_keys(self, keys: Iterable[tuple[str, ...]]) -> Self:
        """Return a reader that also has a column for each path in `keys`."""
        all_keys = list(dict.fromkeys([*self.keys, *keys]))
        return replace(
            self, keys=all_keys, columns=[canonicalize_column(".".join(path)) for path in all_keys]
        )

    def _parse_blocks(
        self, column_indices: dict[str, int], text_columns: Collection[str], time_columns: Collection[str]
    ) -> Blocks:
        paths = {name: self.keys[index] for name, index in column_indices.items()}
        invalid_row = {path[0]: INVALID_CELL for path in paths.values() if len(path) == 1}
        schema: dict[str, Any] = dict.fromkeys(invalid_row, pl.String)
        for parent in {path[0] for path in paths.values() if len(path) > 1}:
            schema[parent] = pl.Struct({path[-1]: pl.String for path in paths.values() if path[0] == parent})
        read_lines = read_text_parts if self.is_line_delimited else _read_objects_as_lines
        with self.source.open_streams() as (stream, raw_stream):
            for text in read_lines(self.source, stream):
                try:
                    frame = pl.read_ndjson(text, schema=schema)
                except pl.exceptions.ComputeError:  # a malformed line must not discard the whole block
                    lines = [line for line in text.decode().split("\n") if line.strip()]
                    rows = [_parse_object(line) or invalid_row for line in lines]
                    frame = pl.read_ndjson("\n".join(map(json.dumps, rows)).encode(), schema=schema)
                columns = {
                    name: frame[path[0]].struct.field(path[1]) if len(path) > 1 else frame[path[0]]
                    for name, path in paths.items()
                }
                yield convert_frame(pl.DataFrame(columns)), raw_stream.tell()


def _parse_object(line: str) -> dict[str, object] | None:
    """Return the JSON object in `line`, or None if `line` is not a valid JSON object."""
    with suppress(ValueError, RecursionError):
        return _DECODER.decode(line) if line.lstrip().startswith("{") else None
    return None


def _split_objects(text: str) -> tuple[list[str], str]:
    """Return the complete JSON values at the start of `text`, each as one line, and the remaining text."""
    lines, end = [], 0
    with suppress(ValueError, RecursionError):
        while gap := _OBJECT_GAP.match(text, end):
            start = end = gap.end()
            end = _DECODER.raw_decode(text, start)[1]
            lines.append(text[start:end].replace("\n", " "))
    return lines, text[end:]


def _read_objects_as_lines(source: Source, stream: IO[bytes]) -> Iterator[bytes]:
    """Yield the objects in `stream`, which was opened from `source`, as blocks of JSON lines."""
    remainder, object_count = "", 0
    with TextIOWrapper(stream, "utf-8-sig", FALLBACK_HANDLER) as text_stream:
        while len(remainder) < MAX_LINE_BYTES and (text := text_stream.read(4 * MAX_LINE_BYTES)):
            lines, remainder = _split_objects(remainder + text)
            if lines:
                object_count += len(lines)
                yield "\n".join(lines).encode()
        # Without another object after it, the remainder is one truncated row.
        if len(remainder) >= MAX_LINE_BYTES or re.search(r"\n\{|\}\s*,\s*\{", remainder):
            raise InputError(f"{source} has invalid JSON after {object_count:,} objects")
        if remainder:
            yield INVALID_CELL.encode()

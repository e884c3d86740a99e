"""The interface of the block-wise table readers, and those for delimited text and Parquet."""

import re
import shutil
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Self

import polars as pl

from detectors.errors import InputError
from detectors.traces.cells import Block, Cells, filter_block
from detectors.traces.columns import canonicalize_column
from detectors.traces.csv_scanner import scan_rows
from detectors.traces.parameters import PARQUET_BLOCK_ROWS
from detectors.traces.sources import Source
from detectors.traces.text import read_line_blocks

_ZEEK_FIELDS_LINE = re.compile(rb"#fields[^\r\n]*")

# Each block is paired with the number of bytes of its source that have been read.
type Blocks = Iterator[tuple[Block, int]]


@dataclass(frozen=True)
class TableReader(ABC):
    """Reads the rows of a tabular file in blocks.

    Args:
        source: The file.
        columns: The canonical column names, in file order.
        decimal_comma: Whether numbers use a comma as the decimal separator.
    """

    source: Source
    columns: list[str]
    decimal_comma: bool = field(default=False, kw_only=True)

    def rename_columns(self, aliases: Mapping[str, Iterable[str]]) -> Self:
        """Return a reader in which each missing key of `aliases` names the first alias that the file has."""
        columns = self.columns.copy()
        for name, candidates in {"protocol": ("ip_proto",), **aliases}.items():
            keys = [column.replace("_", "") for column in columns]  # "Src Addr" is SrcAddr
            alias_keys = [canonicalize_column(alias).replace("_", "") for alias in candidates]
            indices = [keys.index(key) for key in alias_keys if key in keys]
            if indices and name not in columns:
                columns[indices[0]] = name
        return replace(self, columns=columns)

    def add_json_keys(self, keys: Iterable[tuple[str, ...]]) -> Self:
        """Return a reader that also has a column for each path in `keys`, if the file is JSON."""
        return self

    def read_blocks(
        self, requested_columns: Collection[str], text_columns: Collection[str], time_columns: Collection[str]
    ) -> Blocks:
        """Yield blocks with those `requested_columns` that the file has, without blank rows.

        If a column name is duplicated, the first column is read. `text_columns` and `time_columns` are as in
        `scan_rows`.
        """
        column_indices = {
            name: self.columns.index(name) for name in self.columns if name in requested_columns
        }
        with _translate_polars_errors(self.source):
            yield from prefetch_items(self._parse_blocks(column_indices, text_columns, time_columns))

    @abstractmethod
    def _parse_blocks(
        self, column_indices: dict[str, int], text_columns: Collection[str], time_columns: Collection[str]
    ) -> Blocks:
        """Yield blocks of the columns at the values of `column_indices`, named by its keys."""


@dataclass(frozen=True)
class CsvReader(TableReader):
    """Reads delimited text.

    Args:
        separator: The field delimiter.
        offset: The byte offset of the first data row.
        is_zeek: Whether the file is a Zeek TSV log, which has comment lines and no quoting.
        has_space_separators: Whether three spaces are a delimiter too, as before IoT-23's label columns.
    """

    separator: str
    offset: int
    is_zeek: bool = False
    has_space_separators: bool = False

    def _parse_blocks(
        self, column_indices: dict[str, int], text_columns: Collection[str], time_columns: Collection[str]
    ) -> Blocks:
        text_columns = column_indices if self.decimal_comma else text_columns
        with self.source.open_streams() as (stream, raw_stream):
            fields_lines = set(_ZEEK_FIELDS_LINE.findall(stream.read(self.offset)))
            for text in read_line_blocks(self.source, stream):
                comment_start = text.find(b"#") if self.is_zeek else -1
                if comment_start >= 0 and set(_ZEEK_FIELDS_LINE.findall(text, comment_start)) - fields_lines:
                    raise InputError(
                        f"{self.source} concatenates logs with different #fields; pass them as separate files"
                    )
                if self.has_space_separators:
                    text = text.replace(b"   ", b"\t")
                for block in scan_rows(
                    text, self.separator, self.is_zeek, column_indices, text_columns, time_columns
                ):
                    yield block, raw_stream.tell()


@dataclass(frozen=True)
class ParquetReader(TableReader):
    """Reads a Parquet file."""

    @classmethod
    def from_source(cls, source: Source) -> Self:
        """Create a reader with the columns in the schema of `source`."""
        with _scan_parquet(source) as table, _translate_polars_errors(source):
            return cls(source, [canonicalize_column(name) for name in table.collect_schema().names()])

    def _parse_blocks(
        self, column_indices: dict[str, int], text_columns: Collection[str], time_columns: Collection[str]
    ) -> Blocks:
        with _scan_parquet(self.source) as table:
            table = table.select(pl.nth(index).alias(name) for name, index in column_indices.items())
            row_count = table.select(pl.len()).collect().item()
            for first_row in range(0, row_count, PARQUET_BLOCK_ROWS):
                frame = table.slice(first_row, PARQUET_BLOCK_ROWS).collect()
                yield convert_frame(frame), self.source.size * (first_row + len(frame)) // row_count


def convert_frame(frame: pl.DataFrame) -> Block:
    """Return a block of the rows of `frame` that are not all null."""
    is_blank = frame.select(pl.all_horizontal(pl.all().is_null())).to_series().to_numpy()
    return filter_block({cells.name: Cells(cells) for cells in frame}, ~is_blank)


def prefetch_items[Item](items: Iterator[Item]) -> Iterator[Item]:
    """Compute the next of `items` in a background thread while the caller processes the current one."""
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(next, items, None)
        while (item := future.result()) is not None:
            future = executor.submit(next, items, None)
            yield item


@contextmanager
def _scan_parquet(source: Source) -> Iterator[pl.LazyFrame]:
    """Scan `source`. Parquet needs random access, so a compressed one is extracted to a temporary file."""
    with ExitStack() as stack:
        stream, raw_stream = stack.enter_context(source.open_streams())
        if stream is raw_stream and not source.member:
            path = str(source.path.resolve())
        else:
            temporary_file = stack.enter_context(tempfile.NamedTemporaryFile())
            shutil.copyfileobj(stream, temporary_file)
            temporary_file.flush()
            path = temporary_file.name
        yield pl.scan_parquet(path, glob=False)


@contextmanager
def _translate_polars_errors(source: Source) -> Iterator[None]:
    """Re-raise polars errors as an `InputError` that names `source`."""
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        first_line = str(error).partition("\n")[0][:200]
        raise InputError(f"{source} is corrupt: {first_line}") from error

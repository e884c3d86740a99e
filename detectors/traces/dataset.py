"""Reads a labelled data set with its own columns, in file order, for the papers' experiments."""

import logging
import zlib
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from detectors.errors import InputError
from detectors.flows.records import ATTACK, UNLABELLED, Matrix
from detectors.traces.cell_values import FloatArray, Mask, factorize_cells, parse_protocol
from detectors.traces.cells import filter_block, get_row_count
from detectors.traces.column_parsing import ColumnParser
from detectors.traces.detection import TabularFile, detect_formats
from detectors.traces.parameters import FEATURE_SAMPLE_ROWS, MAX_DATASET_CELLS
from detectors.traces.read_stats import ReadStats
from detectors.traces.sources import Paths
from detectors.traces.zeek import KYOTO_FORMAT

log = logging.getLogger(__name__)

_IDENTIFIER_COLUMNS = frozenset(
    {"flow_id", "src_ip", "dst_ip", "src_mac", "dst_mac", "src_port", "timestamp", "unnamed_0"}
)
_CATEGORICAL_COLUMNS = frozenset(
    {"protocol", "service", "conn_state", "history", "state", "dir", "flags", *KYOTO_FORMAT.leaky_columns}
)
_LABEL_COLUMN = "#label"  # no canonical name contains "#"


@dataclass(frozen=True)
class Dataset:
    """A labelled table.

    Args:
        X: The finite feature matrix. A missing or infinite value is 0, and a text is a hash from 0 to 1.
        columns: The canonical names of the columns of `X`.
        categorical: Those of `columns` whose values are category codes.
        y: 1 for an attack row, and 0 for a benign row.
        classes: The class of each row: "benign", or the file's name for the attack.
        frame: All columns, including identifiers. Features are numbers or text, with nulls where missing.
        format: The name of the format.
        rows_read: The number of input rows, skipped ones included.
        skipped: The number of skipped rows, by reason.
    """

    X: Matrix
    columns: list[str]
    categorical: list[str]
    y: NDArray[np.int8]
    classes: NDArray[np.str_]
    frame: pl.DataFrame
    format: str
    rows_read: int
    skipped: dict[str, int]

    def __len__(self) -> int:
        return len(self.y)

    @property
    def rows_skipped(self) -> int:
        """The total number of skipped rows."""
        return sum(self.skipped.values())


def read_dataset(paths: Paths, format: str | None = None, keep_leaky: bool = False) -> Dataset:
    r"""Read the labelled rows of files of one format, restricted to the columns that all files have.

    Args:
        paths: One or more files, directories or archives.
        format: The only format to accept. By default, the format is detected from the content.
        keep_leaky: Whether columns that leak the label are kept as features.

    >>> from pathlib import Path
    >>> from tempfile import TemporaryDirectory
    >>> with TemporaryDirectory() as directory:
    ...     path = Path(directory, "flows.csv")
    ...     _ = path.write_text("Flow Duration,Tot Fwd Pkts,Label\n900,4,BENIGN\n3,1,PortScan\n")
    ...     dataset = read_dataset(path)
    >>> dataset.columns, dataset.y.tolist()
    (['flow_duration', 'total_fwd_packets'], [0, 1])
    """
    tables = _detect_labelled_tables(paths, format)
    spec = tables[0].format
    common_columns = [
        name
        for name in dict.fromkeys(tables[0].reader.columns)
        if name and all(name in table.reader.columns for table in tables)
    ]
    excluded_columns = {*_IDENTIFIER_COLUMNS, *spec.identifier_columns, *spec.label_columns}
    if not keep_leaky:
        excluded_columns.update(spec.leaky_columns)
    columns = _select_features(tables[0], [name for name in common_columns if name not in excluded_columns])
    stats = ReadStats()
    frames = [frame for table in tables for frame in _read_frames(table, common_columns, columns, stats)]
    if not sum(map(len, frames)):
        raise InputError(f"{tables[0].source} has no labelled rows")
    frame = pl.concat(frames, how="vertical_relaxed")
    if "uid" in common_columns:
        frame = frame.filter(pl.col("uid").is_first_distinct() | pl.col("uid").is_null())
        stats.skipped["repeated"] += sum(map(len, frames)) - len(frame)
    labels = frame[_LABEL_COLUMN].to_numpy()
    X = np.empty((len(frame), len(columns)), np.float32)
    for index, name in enumerate(columns):
        X[:, index] = _encode_feature(frame[name])
    return Dataset(
        X=X,
        columns=columns,
        categorical=[name for name in columns if name in _CATEGORICAL_COLUMNS],
        y=(labels >= ATTACK).astype(np.int8),
        classes=np.array(list(stats.classes.values()))[labels],
        frame=frame.drop(_LABEL_COLUMN),
        format=spec.name,
        rows_read=stats.row_count,
        skipped=dict(+stats.skipped),
    )


def _detect_labelled_tables(paths: Paths, format: str | None) -> list[TabularFile]:
    tables = []
    for file in detect_formats(paths, format):
        if not isinstance(file, TabularFile) or not set(file.format.label_columns) & set(file.reader.columns):
            raise InputError(f"{file.source} has no labels to evaluate against; `ryu-ids analyze` needs none")
        tables.append(file)
    if len(format_names := {table.format.name for table in tables}) > 1:
        raise InputError(
            f"the files of a data set must have one format; got {', '.join(sorted(format_names))}"
        )
    return tables


def _select_features(table: TabularFile, columns: list[str]) -> list[str]:
    """Return `columns` without the text columns of `table` that no format defines, such as user notes."""
    block = next((block for block, _ in table.read_blocks(columns, is_trace=False)), {})
    sample = filter_block(block, np.arange(get_row_count(block)) < FEATURE_SAMPLE_ROWS)
    parser, text_columns = ColumnParser(sample, ReadStats(), table.reader.decimal_comma), []
    for name in columns:
        if name in _CATEGORICAL_COLUMNS or name not in sample:
            continue
        if _is_non_numeric(parser, name).sum() > sample[name].to_series().count() / 2:
            log.warning("%s: skipped the non-numeric column %s", table.source, name)
            text_columns.append(name)
    return [name for name in columns if name not in text_columns]


def _is_non_numeric(parser: ColumnParser, column: str) -> Mask:
    """Return whether each cell of `column` is neither a number nor a missing value."""
    cells = parser.block[column]
    return np.isnan(cells.to_floats(parser.decimal_comma)) & ~cells.find_missing()


def _read_frames(
    table: TabularFile, columns: list[str], feature_columns: list[str], total_stats: ReadStats
) -> list[pl.DataFrame]:
    """Return `columns` and the label of the valid, labelled rows of `table`; parse the `feature_columns`."""
    stats, frames = ReadStats(classes=total_stats.classes), []
    for block, _ in table.read_blocks({*columns, *table.format.label_columns}, is_trace=False):
        parser = ColumnParser(block, stats, table.reader.decimal_comma)
        if (total_stats.row_count + stats.row_count) * len(columns) > MAX_DATASET_CELLS:
            raise InputError(
                f"the data set exceeds {MAX_DATASET_CELLS:,} cells; evaluate a part of {table.source}"
            )
        parsed = pl.DataFrame(
            {
                name: _parse_feature(parser, name) if name in feature_columns else block[name].to_series()
                for name in columns
            }
        )
        labels = parser.parse_labels(table.format.label_columns, table.format.get_class_name)
        parser.skip_rows(labels == UNLABELLED, "no label")
        frames.append(parsed.with_columns(pl.Series(_LABEL_COLUMN, labels)).filter(parser.is_valid))
        stats.check_unreadable_rows(table.source)
    stats.report_parse_errors(table.source)
    total_stats.merge_counts(stats)
    return frames


def _parse_feature(parser: ColumnParser, column: str) -> pl.Series:
    cells = parser.block[column]
    if column in _CATEGORICAL_COLUMNS:
        return cells.to_series().cast(pl.String).str.strip_chars().replace(["", "-", "(empty)"], None)
    if cells.values.dtype == pl.Duration:
        return cells.values.dt.total_microseconds() / 1e6
    if np.isnan(values := cells.to_floats(parser.decimal_comma)).any():
        parser.skip_unreadable(_is_non_numeric(parser, column), column)
    return pl.Series(values, nan_to_null=True)


def _encode_feature(cells: pl.Series) -> FloatArray:
    if cells.dtype != pl.String:
        return np.nan_to_num(cells.to_numpy(), posinf=0, neginf=0).clip(-1e30, 1e30)
    texts, indices = factorize_cells(cells)
    codes = np.array([zlib.crc32(text.encode()) / 2**32 for text in texts])
    if cells.name == "protocol":
        protocols = np.array([parse_protocol(text) for text in texts])
        codes = np.where(np.isnan(protocols), codes, protocols)
    return codes[indices]

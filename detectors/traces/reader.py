"""Reads files of any supported format into one trace in time order."""

from collections.abc import Callable, Iterator

import numpy as np

from detectors.errors import InputError
from detectors.flows.records import Records
from detectors.traces.column_parsing import ColumnParser
from detectors.traces.detection import TabularFile, TraceFile, detect_formats
from detectors.traces.exchanges import CONNECTION_COLUMNS, compute_time_offsets
from detectors.traces.external_sort import ExternalSorter
from detectors.traces.format_spec import FormatSpec
from detectors.traces.parameters import MIN_CALENDAR_SECONDS
from detectors.traces.read_stats import ReadStats
from detectors.traces.sources import Paths
from detectors.traces.tabular import prefetch_items
from detectors.traces.timestamps import TimestampParser
from detectors.traces.trace import Trace


def read_trace(
    paths: Paths, format: str | None = None, progress: Callable[[float], object] | None = None
) -> Trace:
    r"""Read `paths` completely into one trace. Records that do not fit in memory are spilled to disk.

    Args:
        paths: One or more files, directories or archives.
        format: The only format to accept. By default, each file's format is detected from its content.
        progress: Called after each block with the fraction of the input that has been read.

    Raises:
        InputError: If a file is unreadable, corrupt or of an unknown format, or if there is no traffic.

    >>> from pathlib import Path
    >>> from tempfile import TemporaryDirectory
    >>> header = "ts,src_ip,src_port,dst_ip,dst_port,proto,duration,conn_state,orig_bytes,resp_bytes\n"
    >>> with TemporaryDirectory() as directory:
    ...     path = Path(directory, "conn.csv")
    ...     _ = path.write_text(header + "1.5,10.0.0.1,40000,10.0.0.2,80,tcp,0.2,SF,100,900\n")
    ...     trace = read_trace(path)
    >>> trace.exchange_count, next(trace.iter_chunks())["dport"].tolist()
    (1, [80])
    """
    stats, exchange_sorter = ReadStats(), ExternalSorter("start")
    files = detect_trace_files(paths, format, stats.omitted_files)
    postprocess_sorters: dict[FormatSpec, ExternalSorter] = {}
    completed_bytes, total_bytes = 0, sum(file.source.size for file in files)
    for file in files:
        sorter = exchange_sorter
        if isinstance(file, TabularFile) and file.format.postprocess:
            sorter = postprocess_sorters.setdefault(file.format, ExternalSorter(file.format.group_key))
        for bytes_read in read_file(file, sorter, stats):
            if progress:
                progress((completed_bytes + bytes_read) / total_bytes)
        completed_bytes += file.source.size
    while postprocess_sorters:
        for records in postprocess_records(*postprocess_sorters.popitem(), stats):
            exchange_sorter.add_records(records)

    start_time = float(exchange_sorter.min_key) if len(exchange_sorter) else 0.0

    def iter_chunks() -> Iterator[Records]:
        for chunk in prefetch_items(iter(exchange_sorter)):
            chunk["start"] -= start_time
            yield chunk

    return build_trace(files, iter_chunks, len(exchange_sorter), stats, start_time)


def detect_trace_files(
    paths: Paths, format: str | None, omitted_files: dict[str, str] | None = None
) -> list[TraceFile]:
    """Detect the files in `paths`, restricted to `format` if given, and check their required columns.

    Raises `InputError` before any row is read if a file cannot be part of a trace. Files of unknown
    format in a directory or an archive are added to `omitted_files`.
    """
    files = detect_formats(paths, format, omitted_files)
    for file in files:
        if isinstance(file, TabularFile):
            _check_required_columns(file)
    return files


def build_trace(
    files: list[TraceFile],
    iter_chunks: Callable[[], Iterator[Records]],
    exchange_count: int,
    stats: ReadStats,
    start_time: float = 0,
) -> Trace:
    """Build a trace that is named after `files` from `iter_chunks` and the metadata in `stats`.

    `start_time` is the first record's timestamp in the input. Raises `InputError` if `exchange_count` is 0.
    """
    name = files[0].source.name + (f" and {len(files) - 1} more" if len(files) > 1 else "")
    if not exchange_count:
        raise InputError(f"{name} contains no traffic")
    skipped, classes = dict(+stats.skipped), tuple(stats.classes.values())
    return Trace(
        name,
        iter_chunks,
        exchange_count,
        stats.row_count,
        skipped,
        classes,
        stats.original_addresses,
        start_time if start_time >= MIN_CALENDAR_SECONDS else None,
        stats.omitted_files,
    )


def read_file(file: TraceFile, sorter: ExternalSorter, total_stats: ReadStats) -> Iterator[int]:
    """Add the records of `file` to `sorter`, and its metadata to `total_stats`.

    Yields the number of bytes read after each block. The file is read again if a later block shows that
    earlier timestamps were misinterpreted.
    """
    has_calendar_dates = isinstance(file, TabularFile) and file.format.has_calendar_dates
    timestamp_parser = TimestampParser(file.source.name, has_calendar_dates)
    savepoint = sorter.create_savepoint()
    while True:
        stats = ReadStats(classes=total_stats.classes, original_addresses=total_stats.original_addresses)
        if isinstance(file, TabularFile):
            blocks = _read_table(file, timestamp_parser, stats)
        else:
            blocks = file.read_exchanges(stats)
        for records, bytes_read in blocks:
            sorter.add_records(records)
            yield bytes_read
        if not timestamp_parser.needs_reparse:
            break
        timestamp_parser.start_pass()
        sorter.restore_savepoint(savepoint)
    stats.report_parse_errors(file.source)
    total_stats.merge_counts(stats)


def postprocess_records(spec: FormatSpec, sorter: ExternalSorter, stats: ReadStats) -> Iterator[Records]:
    """Yield each chunk of `sorter` after `spec.postprocess`, and count the rows that it skips in `stats`."""
    for records in prefetch_items(iter(sorter)):
        exchanges = spec.postprocess(records) if spec.postprocess else records
        if spec.postprocess_skip_reason:
            stats.skipped[spec.postprocess_skip_reason] += len(records) - len(exchanges)
        yield exchanges


def _check_required_columns(table: TabularFile) -> None:
    required_columns = dict.fromkeys(table.format.required_columns)
    missing_columns = [name for name in required_columns if name not in table.reader.columns]
    if connection_columns := [name for name in missing_columns if name in CONNECTION_COLUMNS]:
        raise InputError(
            f"{table.source} cannot be analysed without addresses, ports and timestamps: "
            f"it has no {', '.join(connection_columns)}. `ryu-ids evaluate` does not need them"
        )
    if missing_columns:
        raise InputError(
            f"{table.source} matches the format {table.format.name}, but has no {', '.join(missing_columns)}"
        )


def _read_table(
    table: TabularFile, timestamp_parser: TimestampParser, stats: ReadStats
) -> Iterator[tuple[Records, int]]:
    spec, decimal_comma = table.format, table.reader.decimal_comma
    requested_columns = {*spec.optional_columns, *spec.label_columns}
    for block, bytes_read in table.read_blocks(requested_columns, is_trace=True):
        parser = ColumnParser(block, stats, decimal_comma)
        seconds, resolutions = timestamp_parser.parse_block(block["timestamp"], decimal_comma)
        parser.skip_unreadable(np.isnan(seconds), "timestamp")
        records = spec.convert_rows(parser)
        records["start"] = seconds + compute_time_offsets(records, resolutions)
        records["label"] = parser.parse_labels(spec.label_columns, spec.get_class_name)
        stats.check_unreadable_rows(table.source)
        yield parser.select_valid(records), bytes_read

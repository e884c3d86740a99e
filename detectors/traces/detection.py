"""Detects the format of a file from its content. A new tabular format is registered in `FORMAT_SPECS`."""

import logging
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from detectors.errors import InputError
from detectors.traces.apt_sdn import APT_SDN_FORMAT
from detectors.traces.argus import ARGUS_FORMAT
from detectors.traces.captures import CaptureFile, is_capture
from detectors.traces.cells import get_row_count
from detectors.traces.cicflowmeter import CICFLOWMETER_FORMAT
from detectors.traces.columns import TEXT_COLUMNS
from detectors.traces.format_spec import FormatSpec
from detectors.traces.nfdump import NFDUMP_FORMAT, NFDUMP_JSON_FORMAT
from detectors.traces.openflow import AHUJA_FORMAT, OPENFLOW_FORMAT
from detectors.traces.recording import RECORDING_FORMAT
from detectors.traces.sources import Paths, Source, list_sources
from detectors.traces.suricata import SURICATA_FORMAT
from detectors.traces.table_headers import iter_header_candidates
from detectors.traces.tabular import Blocks, TableReader
from detectors.traces.zeek import KYOTO_FORMAT, ZEEK_FORMAT

log = logging.getLogger(__name__)

CAPTURE_FORMAT_NAME = "pcap"
# In order of precedence, for a header that matches several.
FORMAT_SPECS = (
    RECORDING_FORMAT,
    APT_SDN_FORMAT,
    CICFLOWMETER_FORMAT,
    KYOTO_FORMAT,
    ZEEK_FORMAT,
    OPENFLOW_FORMAT,
    AHUJA_FORMAT,
    ARGUS_FORMAT,
    NFDUMP_FORMAT,
    NFDUMP_JSON_FORMAT,
    replace(ARGUS_FORMAT, signature_columns=("dir", "src_ip")),
    SURICATA_FORMAT,
)
FORMAT_NAMES = (*dict.fromkeys(spec.name for spec in FORMAT_SPECS), CAPTURE_FORMAT_NAME)
_FORMAT_ALIASES = frozendict(
    {
        **dict.fromkeys(("cic", "insdn", "cicids2017", "cicddos2019", "dapt2020"), "cicflowmeter"),
        **{"uwf": "zeek", "kyoto2006": "kyoto", "pcapng": CAPTURE_FORMAT_NAME},
        **{"binetflow": "argus", "netflow": "nfdump", "eve": "suricata"},
    }
)


@dataclass(frozen=True)
class TabularFile:
    """A file of the tabular `format`, with the `reader` for its rows."""

    reader: TableReader
    format: FormatSpec

    @property
    def source(self) -> Source:
        """The underlying file or archive member."""
        return self.reader.source

    def read_blocks(self, columns: Collection[str], is_trace: bool) -> Blocks:
        """Yield the records' `columns`. With `is_trace`, timestamps are split as `Cells` describes."""
        spec = self.format
        columns = {*columns, *spec.required_columns}
        time_columns = ("timestamp", "end_time") if is_trace else ()
        for block, bytes_read in self.reader.read_blocks(
            columns, {*TEXT_COLUMNS, *spec.label_columns}, time_columns
        ):
            is_complete = block.keys() >= set(spec.required_columns)
            if get_row_count(block := spec.prepare_block(block) if is_complete else block):
                yield block, bytes_read


type TraceFile = TabularFile | CaptureFile


def detect_formats(
    paths: Paths, format: str | None, omitted_files: dict[str, str] | None = None
) -> list[TraceFile]:
    """Detect the format of each file in `paths`. If `format` is given, only that format is accepted.

    A file of unknown format is skipped with a warning if it was found in a directory or an archive, and
    raises `InputError` if it was named explicitly. Each skipped file is added to `omitted_files`.
    """
    format_name = format and _FORMAT_ALIASES.get(format.lower(), format.lower())
    if format_name and format_name not in FORMAT_NAMES:
        raise InputError(f"--format takes one of {', '.join(FORMAT_NAMES)}; got {format!r}")
    files: list[TraceFile] = []
    unknown_sources = []
    for source in list_sources(paths):
        if format_name in (None, CAPTURE_FORMAT_NAME) and is_capture(source):
            files.append(CaptureFile(source))
        elif table := next(_iter_matching_tables(source, format_name), None):
            files.append(table)
        elif source.is_explicit:
            raise _build_format_error(source, format_name)
        else:
            unknown_sources.append(source)
    if not files:
        raise _build_format_error(unknown_sources[0], format_name)
    for source in unknown_sources:
        log.warning("skipped %r: unknown format", str(source))
        if omitted_files is not None:
            omitted_files[str(source)] = "unknown format"
    return files


def _iter_matching_tables(source: Source, format_name: str | None) -> Iterator[TabularFile]:
    specs = [spec for spec in FORMAT_SPECS if format_name in (None, spec.name)]

    def infer_columns(cells: list[str]) -> list[str] | None:
        return next(filter(None, (spec.infer_columns(cells) for spec in specs)), None)

    for reader in iter_header_candidates(source, infer_columns):
        for spec in specs:
            adapted_reader = reader.add_json_keys(spec.json_keys).rename_columns(spec.column_aliases)
            if set(adapted_reader.columns).issuperset(spec.signature_columns):
                yield TabularFile(adapted_reader, spec)


def _build_format_error(source: Source, format_name: str | None) -> InputError:
    if not source.read_head(1):
        return InputError(f"{source} is empty")
    if spec := next((spec for spec in FORMAT_SPECS if spec.name == format_name), None):
        columns = " and ".join(spec.signature_columns)
        return InputError(f"{source} is not in the format {format_name}: it has no header with {columns}")
    if format_name:
        return InputError(f"{source} is not in the format {format_name}")
    return InputError(
        f"{source} is in none of the formats {', '.join(FORMAT_NAMES)}; "
        "pass --format to see which columns are missing"
    )

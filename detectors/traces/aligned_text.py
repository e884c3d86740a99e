"""Reads the space-aligned tables that `nfdump` and `ra` print by default, and nfdump's `-o fmt:` output.

Titles and cells may contain spaces, so the header selects one regular expression for a whole line.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import polars as pl

from detectors.traces.columns import canonicalize_column
from detectors.traces.sources import Source
from detectors.traces.tabular import Blocks, TableReader, convert_frame
from detectors.traces.text import read_text_parts

_GAP, _WORD = r"[\s,;|]+", r"[^\s,;|]+"
_ARROW = rf"(?:{_GAP}<?->)?"
_TIME = r"((?:[0-9/-]{8,10} )?[0-9][0-9/:.T-]+)"
_ADDRESS = r"([0-9]+(?:\.[0-9]+){3}|[0-9a-f]*:[0-9a-f:]*(?:\.\.[0-9a-f:]+)?)"  # nfdump shortens IPv6 by ..
_COUNT = r"([0-9.]+(?: [KMGT]\b)?)"
# By the pattern of a title: the pattern of its cell, with a group for each column.
_CELL_PATTERNS = frozendict(
    {
        r"Date (?:(?:first|last) seen|flow (?:start|end|received))(?: \(raw\))?|StartTime|LastTime": _TIME,
        "Duration": r"((?:[0-9]+d )?[0-9:.]+)",
        "(?:X-)?(?:Src|Dst) IP Addr:Port": rf"{_ADDRESS}[:.]([0-9.]+){_ARROW}",
        "(?:Src|Dst) IP Addr": _ADDRESS + _ARROW,
        "(?:In|Out) (?:Pkt|Byte)|Packets|Bytes|pps|bps|Flows": _COUNT,
        r"(?:Src|Dst) (?:Pt|AS|Mask|Vlan)|(?:Router|Next-hop) IP|(?:In|Out) \w+ MAC Addr": f"({_WORD})",
        "SrcAddr +Sport|DstAddr +Dport": rf"{_ADDRESS}(?:\.({_WORD}))?",
        "Flgs": "(.{0,10}?)",
        r"\S+": f"({_WORD})",
    }
)
_ADDRESS_TITLE = re.compile(r"\bSrc IP Addr|\bSrcAddr +Sport")
_NFDUMP_TITLES = "Date first seen Duration Proto Src IP Addr:Port Dst IP Addr:Port"
# The headers that `nfdump -q` omits: of `-o line`, `long` and `extended`, and of `-o csv` since 1.7.5.
_DEFAULT_HEADERS = (
    f"{_NFDUMP_TITLES} Packets Bytes Flows",
    f"{_NFDUMP_TITLES} Flags Tos Packets Bytes Flows",
    f"{_NFDUMP_TITLES} Flags Tos Packets Bytes pps bps Bpp Flows",
    "Date first seen Duration Proto Src IP Addr Src Pt Dst IP Addr Dst Pt Packets Bytes Flows",
)
# Lines that are not records: blank ones, titles, nfdump's summary and Argus's management records.
_IGNORED_LINE = (
    r"^\s*$|Src IP Addr|SrcAddr|\sman\s"
    r"|^(Summary|Time window|Total |Sys:|No matching|Aggregated flows|Top [0-9]|flows,|[0-9,]+\s*$)"
)


@dataclass(frozen=True)
class AlignedTextReader(TableReader):
    """Reads the lines that match `line_pattern`, which has a group for each of `columns`."""

    line_pattern: str

    def _parse_blocks(
        self, column_indices: dict[str, int], text_columns: Collection[str], time_columns: Collection[str]
    ) -> Blocks:
        with self.source.open_streams() as (stream, raw_stream):
            for text in read_text_parts(self.source, stream):
                lines = pl.Series(text.decode().split("\n"))
                lines = lines.filter(~lines.str.contains(_IGNORED_LINE))
                frame = lines.str.extract_groups(self.line_pattern).struct.unnest()
                is_invalid = pl.all_horizontal(
                    pl.all().is_null()
                )  # each cell then has the line, for the error
                frame = frame.select(
                    pl.when(is_invalid).then(lines).otherwise(pl.nth(index)).alias(name)
                    for name, index in column_indices.items()
                )
                yield convert_frame(frame), raw_stream.tell()


def iter_aligned_readers(source: Source, line: str) -> Iterator[AlignedTextReader]:
    """Yield a reader for `source` if `line` is an aligned header, or a record under a default header."""
    if _ADDRESS_TITLE.search(line):
        yield _build_reader(source, line)
    elif re.match(r"\d{4}-\d\d-\d\d ", line):
        readers = (_build_reader(source, header) for header in _DEFAULT_HEADERS)
        yield from (reader for reader in readers if pl.Series([line]).str.contains(reader.line_pattern)[0])


def _build_reader(source: Source, header: str) -> AlignedTextReader:
    titles, cell_patterns = [], []
    for match in re.finditer("|".join(rf"({title})(?!\S)" for title in _CELL_PATTERNS), header):
        cell_patterns.append(list(_CELL_PATTERNS.values())[(match.lastindex or 1) - 1])
        title = match[0].removesuffix(" (raw)")
        if title.endswith(":Port"):
            titles += [title.removesuffix(":Port"), title.replace("IP Addr:Port", "Pt")]
        else:
            titles += title.split() if title.endswith(("Sport", "Dport")) else [title]
    line_pattern = rf"^\s*{_GAP.join(cell_patterns)}[\s,;|]*$"
    return AlignedTextReader(source, [*map(canonicalize_column, titles)], line_pattern)

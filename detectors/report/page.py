"""Renders an HTML page of sections with text, statistics, charts and tables. All strings are escaped."""

import math
from base64 import b64encode
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from numbers import Integral, Real
from pathlib import Path
from typing import Literal

lazy import jinja2

from detectors.errors import InputError
from detectors.report.chart import Chart, SpanChart
from detectors.report.parameters import MAX_TABLE_ROWS

STATIC_DIRECTORY = Path(__file__).with_name("static")  # the dashboard serves these files too
REPORT_MARKER = b'<meta name="generator" content="ryu-ids">'  # within the first 512 bytes of each page


@dataclass(frozen=True)
class Table:
    """A table with the headings `columns` and the first `max_rows` of `rows`, or all if that is None."""

    columns: Sequence[str]
    rows: Sequence[Sequence[object]]
    max_rows: int | None = MAX_TABLE_ROWS


@dataclass(frozen=True)
class SummaryStats:
    """Prominently displayed `values`, by name. None and NaN are shown as "undefined"."""

    values: Mapping[str, object]


@dataclass(frozen=True)
class Facts:
    """A compact list of `values` by name, such as the options of a run."""

    values: Mapping[str, object]


@dataclass(frozen=True)
class Lead:
    """The conclusion `text` in the colour of `tone`, with one paragraph for each of `details`."""

    text: str
    tone: Literal["", "good", "warn", "bad"] = ""
    details: Sequence[str] = ()


@dataclass(frozen=True)
class Heading:
    """The heading `text` within a section, as the HTML heading of `level`."""

    text: str
    level: Literal[3, 4] = 3


type Part = str | Heading | Lead | Facts | SummaryStats | Table | Chart | SpanChart


@dataclass(frozen=True)
class Section:
    """A section with the heading `title`. A string in `parts` is a paragraph."""

    title: str
    parts: Sequence[Part]


def write_page(path: Path, title: str, sections: Iterable[Section]) -> None:
    """Write a page with `title` and `sections` to `path`. Raise `InputError` if it cannot be written."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        trim_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["format_value"] = _format_value
    script = _read_static_files("echarts.min.js", "charts.js", "report.js")
    page = environment.get_template("page.html").render(
        title=title,
        sections=sections,
        stylesheet=_read_static_files("theme.css", "report.css"),
        script=script,
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
    )
    try:
        path.write_text(page, "utf-8", "replace")
    except OSError as error:
        raise InputError(f"cannot write the report {path}: {error.strerror}") from error


def _read_static_files(*names: str) -> str:
    return "\n".join((STATIC_DIRECTORY / name).read_text("utf-8") for name in names)


def _format_value(value: object, none_text: str = "undefined") -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, Integral):
        return f"{value:,}"
    if isinstance(value, Real):
        return "undefined" if math.isnan(value) else f"{value:,.3f}"
    return none_text if value is None else str(value)

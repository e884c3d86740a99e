"""The options and the output that several commands share."""

import json
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import Annotated, Any

import typer
lazy from rich import box
lazy from rich.console import Console
lazy from rich.table import Table
lazy from rich.text import Text

from detectors.errors import InputError

Json = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
Seed = Annotated[int | None, typer.Option(min=0, max=2**32 - 1, help="The same seed gives the same result.")]
ConfigFile = Annotated[Path | None, typer.Option(help="A file with options in section [ids].")]
ModelFile = Annotated[Path | None, typer.Option("--model", help="A model from `ryu-ids train`.")]
Detectors = Annotated[str | None, typer.Option(help="Any of hybrid,iforest,netsight.  [default: all]")]
Mode = Annotated[str | None, typer.Option(help="block, or alert to list what would have been blocked.")]
Labels = Annotated[str, typer.Option(help="The labels to learn from: none, all, or a fraction such as 0.01.")]
Format = Annotated[
    str | None, typer.Option("--format", help="The file format, if its content does not tell.")
]
ReportFile = Annotated[Path | None, typer.Option("--report", help="Write a self-contained HTML page here.")]
Force = Annotated[bool, typer.Option("--force", help="Let the output replace a file of another kind.")]


def parse_label_fraction(text: str) -> float:
    """Return the fraction of labels that `text`, the value of `--labels`, requests."""
    try:
        fraction = float({"none": "0", "all": "1"}.get(text.lower(), text))
    except ValueError:
        fraction = -1
    if not 0 <= fraction <= 1:
        raise InputError(f"--labels takes none, all or a fraction from 0 to 1, not {text!r}")
    return fraction


def print_json(result: dict[str, Any]) -> None:
    """Print `result` as one JSON object."""
    print(json.dumps(result, indent=2, allow_nan=False))


def print_table(title: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print `rows` under `title` and `columns`. Cells are text, never markup or terminal codes."""

    table = Table(
        *columns, title=Text(title), title_justify="left", show_header=any(columns), box=box.SIMPLE_HEAD
    )
    for column in table.columns:
        column.overflow = "fold"  # a truncated address or path would be useless
    for row in rows:
        table.add_row(*(Text(format_cell(value)) for value in row))
    Console().print(table)


def format_time(timestamp: float | None) -> str:
    """Return the Unix time `timestamp` in the local time zone, or a dash for None."""
    return "-" if timestamp is None else f"{datetime.fromtimestamp(timestamp):%Y-%m-%d %H:%M:%S}"


def format_duration(seconds: float) -> str:
    """Return `seconds` as hours, minutes and seconds."""
    return str(timedelta(seconds=round(seconds)))


def format_cell(value: object) -> str:
    """Return `value` as text without control characters."""
    if value is None:
        return "-"
    text = f"{value:.3f}" if isinstance(value, float) else str(value)
    return "".join(character if character.isprintable() else "?" for character in text)

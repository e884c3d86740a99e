"""What the commands that run a trace share: opening it, and printing the result."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

lazy from rich.console import Console
lazy from rich.progress import Progress

from detectors.errors import InputError
from ryu_app.cli.common import format_cell, print_json
from ryu_app.cli.output_paths import OutputFile
lazy from detectors.events import LabelQuery, Renewal
lazy from detectors.formatting import format_event
lazy from detectors.report import write_report
lazy from detectors.result import AnalysisResult
lazy from detectors.traces.trace import Trace
lazy from ryu_app.options import Options
lazy from topologies.scenarios.loading import load_trace

MAX_EVENT_LINES = 200  # of events in a summary


@contextmanager
def show_progress(title: str) -> Iterator[Callable[[float], None]]:
    """Yield a callback that takes the fraction done. A bar named `title` shows only on a terminal."""
    if not sys.stderr.isatty():
        yield lambda fraction: None
        return

    with Progress(console=Console(stderr=True), transient=True) as progress:
        task = progress.add_task(title, total=1)
        yield lambda fraction: progress.update(task, completed=fraction)


def open_trace(names: Sequence[str], format: str | None, seed: int, needs_labels: bool = False) -> Trace:
    """Read the files or scenario in `names`. With `needs_labels`, refuse a trace that has none."""
    with show_progress("Reading") as progress:
        trace = load_trace(names, format, seed, progress)
    if needs_labels and not trace.classes:
        raise InputError(f"{trace.name} has no labels to learn from; leave out --labels")
    return trace


def print_result(
    result: AnalysisResult,
    options: Options,
    as_json: bool,
    report: OutputFile | None,
    events_printed: bool = False,
) -> None:
    """Print `result`, a run with `options`, as text or JSON, and write `report`.

    `events_printed` leaves the events out of the text.
    """
    result.settings, result.model_name = options, options.model_name
    if as_json:
        print_json(result.as_json())
    else:
        print("\n".join([*(() if events_printed else _format_events(result)), *_format_totals(result)]))
    if report:
        report.write_content(lambda path: write_report(path, result))


def format_row_counts(trace: Trace) -> str:
    """Return how many rows of `trace` were read and skipped, and why."""
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in trace.skipped.items())
    return f"{trace.rows_read:,} rows read, {trace.rows_skipped:,} skipped" + (
        f" ({reasons})" if reasons else ""
    )


def _format_events(result: AnalysisResult) -> Iterator[str]:
    events = [event for event in result.events if not isinstance(event, Renewal | LabelQuery)]
    for event in events[:MAX_EVENT_LINES]:
        yield f"{event.at:10.1f} s  {format_event(event, result.trace.format_address)}"
    if len(events) > MAX_EVENT_LINES:
        yield f"... and {len(events) - MAX_EVENT_LINES:,} more events; --json lists them all"


def _format_totals(result: AnalysisResult) -> Iterator[str]:
    yield from (
        format_cell(f"Left out {name}: {reason}") for name, reason in result.trace.omitted_files.items()
    )
    yield from result.notes
    enforced_count = sum(block.enforced for block in result.block_events)
    summary = f"{format_row_counts(result.trace)}; {enforced_count} block{'s' * (enforced_count != 1)}"
    unenforced_count = len(result.block_events) - enforced_count
    yield f"{summary}; block mode would have made {unenforced_count}." if unenforced_count else f"{summary}."
    for kind, packets in (("Attack", result.attack_packets), ("Bystander", result.bystander_packets)):
        if packets and packets.total:
            fraction = packets.passed / packets.total
            yield f"{kind} packets passed: {packets.passed:,} of {packets.total:,} ({fraction:.1%})"
    if result.metrics:
        scores = (
            f"{name} {result.metrics[name]:.3f}" for name in ("f1", "precision", "recall", "fpr", "mcc")
        )
        yield "Per flow: " + ", ".join(scores)

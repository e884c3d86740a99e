"""The HTML report of `analyze --report` and `replay --report`."""

from collections.abc import Iterator
from pathlib import Path

from detectors.events import Drift
from detectors.report.incident_sections import IncidentSections, format_count
from detectors.report.page import Facts, Lead, Part, Section, SummaryStats, Table, write_page
from detectors.report.time_axis import build_time_axis
from detectors.report.timeline_charts import build_timeline_charts
from detectors.report.trace_times import TraceClock, format_duration
from detectors.result import AnalysisResult
from detectors.settings import Settings

_MODE_DESCRIPTIONS = frozendict(block="block: rules are enforced", alert="alert: rules are only reported")
# The titles of the keys of `AnalysisResult.extra` that do not explain themselves.
_EXTRA_TITLES = frozendict(
    fidelity="Frames of the replay",
    late="Slowed the clock",
    unprompted="Unsent, as their request was dropped",
    speed="Speed reached",
    idle_skipped="Idle seconds skipped",
)


def write_report(path: Path, result: AnalysisResult) -> None:
    """Write the verdict, charts, incidents and metrics of `result` to the HTML file `path`."""
    write_page(path, f"ryu-ids: {result.trace.name}", _build_sections(result))


def _build_sections(result: AnalysisResult) -> Iterator[Section]:
    trace, bin_seconds = result.trace, result.timeline.bin_seconds
    bin_starts = [totals.at for totals in result.timeline]
    end_time = max([max(bin_starts, default=0) + bin_seconds, *(event.at for event in result.events)])
    clock = TraceClock(trace.start_time, end_time)
    axis = build_time_axis(bin_starts, bin_seconds, end_time, trace.start_time)
    incidents = IncidentSections(result, clock)

    yield Section("Verdict", [*_build_warnings(result), *incidents.build_verdict()])
    yield Section("Run", [_build_run_facts(result, clock)])
    traffic: list[Part] = (
        [*build_timeline_charts(result, axis, clock.label)] if bin_starts else ["There was no traffic."]
    )
    traffic += [
        f"No traffic from {clock.format_time(start)} to {clock.format_time(end)} (shortened above)."
        for start, end in axis.gaps
    ]
    yield Section("Over time", traffic)
    if incidents.rules:
        yield Section(
            "Rules over time",
            ["Each bar is one block: its id, action and scope.", incidents.build_timeline(axis)],
        )
    if incidents.incidents:
        yield incidents.build_offenders()
    if result.metrics:
        yield _build_label_section(result, result.metrics)
    if drift_events := [event for event in result.events if isinstance(event, Drift)]:
        rows = [
            (clock.format_time(event.at), event.detector, event.moved, event.outcome)
            for event in drift_events
        ]
        yield Section("Drift", [Table(["Time", "Detector", "Change", "Outcome"], rows)])
    if trace.skipped:
        yield Section("Skipped rows", [Table(["Reason", "Rows"], list(trace.skipped.items()))])
    yield from (
        _build_extra_section(name, values)
        for name, values in result.extra.items()
        if isinstance(values, dict)
    )


def _build_warnings(result: AnalysisResult) -> list[Lead]:
    """Return a warning if part of the input was not analysed."""
    omitted_files = [f"{name} was left out: {reason}" for name, reason in result.trace.omitted_files.items()]
    details = [*result.notes, *omitted_files]
    return [Lead("This result does not cover all of the input.", "warn", details)] if details else []


def _build_run_facts(result: AnalysisResult, clock: TraceClock) -> Facts:
    trace, settings = result.trace, result.settings
    facts = {"Input": f"{format_count(trace.rows_read, 'row')} read, {trace.rows_skipped:,} skipped"}
    facts["Period"] = (
        f"{format_duration(clock.duration)}; the trace has no clock, so times count from its start"
    )
    if clock.start_time is not None:
        facts["Period"] = f"{clock.format_time(0, with_date=True)} to {clock.format_time(clock.duration)} UTC"
    if settings:
        facts |= {"Mode": _MODE_DESCRIPTIONS[settings.mode], "Detectors": ", ".join(settings.detectors)}
        changed_options = settings.model_dump(
            include=Settings.model_fields.keys() - {"mode", "detectors"}, exclude_defaults=True
        )
        facts["Other options"] = (
            "; ".join(
                f"{name} = {', '.join(value) if isinstance(value, tuple) else value}"
                for name, value in changed_options.items()
            )
            or "the defaults"
        )
    if result.model_name:
        facts["Model"] = result.model_name
    return Facts(facts)


def _build_label_section(result: AnalysisResult, metrics: dict[str, float]) -> Section:
    """Compare `result` with the trace's labels. Each of `metrics` whose denominator is 0 is undefined."""
    tn, fp, fn, tp = (1, 1, 1, 1) if result.confusion_matrix is None else result.confusion_matrix.tolist()
    denominators = (
        ("F1", "f1", tp + fp + fn),
        ("Precision", "precision", tp + fp),
        ("Recall", "recall", tp + fn),
        ("False positive rate", "fpr", fp + tn),
        ("MCC", "mcc", min(tp + fp, tp + fn, tn + fp, tn + fn)),
    )
    scores = {title: metrics[name] if denominator else None for title, name, denominator in denominators}
    packet_counts = {
        "Attack packets": result.attack_packets,
        "Bystanders' packets": result.bystander_packets,
        "Blocked hosts' benign packets": result.offender_benign_packets,
    }
    passed = {
        f"{name} passed": f"{counts.passed:,} of {counts.total:,}"
        for name, counts in packet_counts.items()
        if counts and counts.total
    }
    return Section(
        "Compared with the trace's labels", [SummaryStats(passed), "Per flow:", SummaryStats(scores)]
    )


def _build_extra_section(name: str, values: dict[str, object]) -> Section:
    """Show the scalars in `values`, such as a replay's fidelity, and then the items of its lists."""
    stats = {
        _format_title(key): value for key, value in values.items() if isinstance(value, int | float | str)
    }
    notes = [str(note) for value in values.values() if isinstance(value, list) for note in value]
    return Section(_format_title(name), [SummaryStats(stats), *notes])


def _format_title(key: str) -> str:
    return _EXTRA_TITLES.get(key) or key.replace("_", " ").capitalize()

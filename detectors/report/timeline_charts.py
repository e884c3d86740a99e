"""The line charts of an analysis report: traffic, evidence and scores over time."""

from math import nan

from detectors.events import Block, Drift
from detectors.formatting import format_event
from detectors.report.chart import Chart, EventMarker, Line, Span
from detectors.report.time_axis import TimeAxis
from detectors.result import AnalysisResult


def build_timeline_charts(result: AnalysisResult, axis: TimeAxis, x_label: str) -> list[Chart]:
    """Return the charts of the timeline of `result` on `axis`, which is labelled `x_label`."""
    bin_seconds = result.timeline.bin_seconds
    bins = {round(totals.at / bin_seconds): totals for totals in result.timeline}
    # The idle bins next to each stored one make a line return to its idle value.
    indices = sorted({index + step for index in bins for step in (-1, 0, 1)} - {-1, max(bins) + 1})
    positions = [axis.to_position(index * bin_seconds) for index in indices]

    def build_line(name: str, values: list[float], idle_value: float, color: str = "") -> Line:
        values_by_index = dict(zip(bins, values, strict=True))
        y = [values_by_index.get(index, idle_value) for index in indices]
        return Line(name, positions, y, color, filled=bool(color))

    markers = [
        EventMarker(
            axis.to_position(event.at),
            _name_marker(event),
            format_event(event, result.trace.format_address),
            "muted" if isinstance(event, Block) else "violet",
        )
        for event in result.events
        if isinstance(event, Block | Drift)
    ]
    spans = [
        Span(axis.to_position(start), axis.to_position(end), "idle gap, shortened", "muted")
        for start, end in axis.gaps
    ]
    for first_index, last_index in _find_runs([index for index in sorted(bins) if bins[index].attack_flows]):
        start, end = (axis.to_position(index * bin_seconds) for index in (first_index, last_index + 1))
        spans.append(Span(start, end, "labelled attack"))

    def build_chart(
        title: str, lines: list[Line], y_max: float | None = None, thresholds: dict[str, float] | None = None
    ) -> Chart:
        return Chart(title, x_label, lines, markers, spans, y_max, axis.positions[-1], thresholds or {}, axis)

    delivered = [max(totals.packets - totals.dropped_packets, 0) / bin_seconds for totals in bins.values()]
    dropped = [totals.dropped_packets / bin_seconds for totals in bins.values()]
    evidence = [totals.evidence for totals in bins.values()]
    thresholds = {"block threshold": result.settings.block_evidence} if result.settings else {}
    score_lines = [
        build_line(name, [totals.scores.get(name, nan) for totals in bins.values()], nan)
        for name in sorted({name for totals in bins.values() for name in totals.scores})
    ]
    return [
        build_chart(
            "Packets per second",
            [
                build_line("delivered", delivered, 0, "blue"),
                build_line("dropped by rules", dropped, 0, "bad"),
            ],
        ),
        build_chart(
            "Evidence of known attacks",
            [build_line("highest among unblocked senders", evidence, 0)],
            thresholds=thresholds,
        ),
        build_chart("Highest attack score of each detector", score_lines, y_max=1),
    ]


def _name_marker(event: Block | Drift) -> str:
    if isinstance(event, Drift):
        return "drift"
    return "block" if event.enforced else "block that alert mode did not install"


def _find_runs(indices: list[int]) -> list[tuple[int, int]]:
    """Return the first and last value of each run of consecutive values in the ascending `indices`."""
    runs: list[tuple[int, int]] = []
    for index in indices:
        runs.append((runs.pop()[0] if runs and runs[-1][1] == index - 1 else index, index))
    return runs

"""The data of a report's charts. `static/charts.js` renders line charts with Apache ECharts."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from detectors.report.parameters import MAX_CHART_MARKERS, SPAN_LABEL_FRACTION
from detectors.report.time_axis import TimeAxis


@dataclass(frozen=True)
class Line:
    """A series of points (`x`, `y`), shown in the legend as `name`. NaN in `y` leaves a gap.

    `color` names a variable of `static/theme.css`, and `filled` shades the area below the line.
    """

    name: str
    x: ArrayLike
    y: ArrayLike
    color: str = ""
    filled: bool = False

    def list_points(self) -> list[tuple[float, float | None]]:
        """Return the points, with None for each `y` that is not finite."""
        pairs = zip(np.asarray(self.x, float).tolist(), np.asarray(self.y, float).tolist(), strict=True)
        return [(round(x, 4), round(y, 4) if math.isfinite(y) else None) for x, y in pairs]


@dataclass(frozen=True)
class EventMarker:
    """A vertical line at `x` in `color`. The legend shows its `kind`, and hovering shows its `tooltip`."""

    x: float
    kind: str
    tooltip: str = ""
    color: str = ""


@dataclass(frozen=True)
class Span:
    """A range of the x axis from `start` to `end`, shaded in `color` and named `kind`."""

    start: float
    end: float
    kind: str
    color: str = ""


@dataclass(frozen=True)
class Chart:
    """A line chart. Both axes start at 0.

    Args:
        title: The caption.
        x_label: The label of the x axis.
        lines: The data series.
        markers: Vertical lines that mark events.
        spans: Shaded ranges of the x axis.
        y_max: The end of the y axis; by default derived from the data.
        x_max: The end of the x axis; by default derived from the data.
        thresholds: Horizontal lines, by name.
        time_axis: If given, x values are positions on this axis, and are labelled with its times.
    """

    title: str
    x_label: str
    lines: Sequence[Line]
    markers: Sequence[EventMarker] = ()
    spans: Sequence[Span] = ()
    y_max: float | None = None
    x_max: float | None = None
    thresholds: Mapping[str, float] = field(default_factory=dict)
    time_axis: TimeAxis | None = None

    def build_spec(self) -> dict[str, Any]:
        """Return the JSON-compatible argument of `renderChart` in `static/charts.js`."""
        positions = [0, *(marker.x for marker in self.markers), *(span.end for span in self.spans)]
        positions += [np.asarray(line.x, float).max(initial=0) for line in self.lines]
        x_max = float(self.x_max or max(positions) or 1)
        markers = {
            (round(MAX_CHART_MARKERS * marker.x / x_max), marker.kind): marker for marker in self.markers
        }
        return {
            "lines": [
                {"name": line.name, "points": line.list_points(), "color": line.color, "filled": line.filled}
                for line in self.lines
            ],
            "markers": [asdict(marker) | {"x": float(marker.x)} for marker in markers.values()],
            "spans": [
                asdict(span) | {"start": float(span.start), "end": float(span.end)} for span in self.spans
            ],
            "thresholds": {name: float(y) for name, y in self.thresholds.items()},
            "xLabel": self.x_label,
            "xMin": 0,
            "xMax": x_max,
            "yMax": self.y_max and float(self.y_max),
            "timeAxis": self.time_axis and asdict(self.time_axis),
        }


@dataclass(frozen=True)
class SpanChart:
    """One row of labelled bars for each name in `rows`, on an axis from `start_label` to `end_label`.

    `Span.start` and `Span.end` are fractions of the axis, and `Span.kind` is the bar's label.
    """

    rows: Mapping[str, Sequence[Span]]
    start_label: str
    end_label: str

    @staticmethod
    def is_right_aligned(span: Span) -> bool:
        """Return whether the label of `span` must extend to the left in order to stay within the axis."""
        return span.start + SPAN_LABEL_FRACTION > 1

    def pack_tracks(self) -> dict[str, list[list[Span]]]:
        """Distribute each row's spans over as few tracks as possible, so that no bars or labels overlap."""
        tracks_by_name: dict[str, list[list[Span]]] = {}
        for name, spans in self.rows.items():
            tracks = tracks_by_name[name] = []
            for span in sorted(spans, key=self._get_extent):
                left, _ = self._get_extent(span)
                if track := next((track for track in tracks if self._get_extent(track[-1])[1] <= left), None):
                    track.append(span)
                else:
                    tracks.append([span])
        return tracks_by_name

    def _get_extent(self, span: Span) -> tuple[float, float]:
        if self.is_right_aligned(span):
            return min(span.start, span.end - SPAN_LABEL_FRACTION), span.end
        return span.start, max(span.end, span.start + SPAN_LABEL_FRACTION)

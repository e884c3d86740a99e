"""Self-contained HTML reports, which load no external resource."""

from detectors.report.analysis_report import write_report
from detectors.report.chart import Chart, EventMarker, Line, Span
from detectors.report.page import REPORT_MARKER, Facts, Lead, Section, SummaryStats, Table, write_page

__all__ = [
    "REPORT_MARKER",
    "Chart",
    "EventMarker",
    "Facts",
    "Lead",
    "Line",
    "Section",
    "Span",
    "SummaryStats",
    "Table",
    "write_page",
    "write_report",
]

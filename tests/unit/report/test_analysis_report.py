"""The content of the HTML report of a trace's analysis."""

import json
from collections import defaultdict
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from detectors.analysis import analyze
from detectors.metrics import compute_metrics
from detectors.model import Model
from detectors.report import REPORT_MARKER, write_report
from detectors.report.parameters import MAX_TABLE_ROWS
from detectors.report.time_axis import build_time_axis
from detectors.result import TimelineBin
from detectors.settings import Settings
from tests.unit.report.samples import make_result
from topologies.scenarios import scenario


class ParsedReport(HTMLParser):
    """The `texts` of the report of `result` by tag name, its attribute names, and its chart data."""

    def __init__(self, result, output_directory):
        super().__init__()
        self.texts, self.attribute_names, self.charts, self._tag = defaultdict(list), set(), [], None
        write_report(output_directory / "report.html", result)
        assert REPORT_MARKER in (output_directory / "report.html").read_bytes()[:512]
        self.feed((output_directory / "report.html").read_text())

    def handle_starttag(self, tag, attributes):
        self._tag = tag
        self.attribute_names.update(dict(attributes))
        self.charts += [json.loads(value) for name, value in attributes if name == "data-chart"]

    def handle_data(self, text):
        if text.strip():
            self.texts[self._tag].append(text)

    def get_facts(self):
        return dict(zip(self.texts["dt"], self.texts["dd"], strict=True))


def test_every_block_of_the_json_is_a_table_row_and_a_span(tmp_path):
    settings = Settings(detectors=("hybrid",), block_seconds=2)
    result = analyze(scenario("web+port-scan+syn-flood", seed=1), Model.load(None), settings)
    report, json_blocks = ParsedReport(result, tmp_path), result.as_json()["blocks"]
    assert len(json_blocks) > 1
    for block, json_block in zip(result.blocks, json_blocks, strict=True):
        assert str(block.id) in report.texts["td"]
        assert f"{block.id}: {json_block['action']} {json_block['scope']}" in report.texts["span"]
        assert json_block["ip"] is None or json_block["ip"] in report.texts["h3"]
    traffic_chart, evidence_chart, _ = report.charts
    assert all(sum(y for _, y in line["points"]) > 0 for line in traffic_chart["lines"])
    assert evidence_chart["thresholds"] == {"block threshold": settings.block_evidence}
    assert report.get_facts()["Other options"] == "block_seconds = 2.0"


def test_repeat_blocks_beyond_the_table_limit_are_listed_and_the_last_is_active(tmp_path):
    report = ParsedReport(make_result(1, MAX_TABLE_ROWS + 1), tmp_path)
    assert report.texts["td"].count("host") == MAX_TABLE_ROWS + 1
    assert report.get_facts()["Response"].endswith("still active at the end of the trace")


def test_verdict_names_offender_target_trace_time_reason_and_response(tmp_path):
    report = ParsedReport(make_result(1), tmp_path)
    assert report.texts["h4"][0] == "10.0.1.1: port scan against 10.0.0.2"
    assert report.texts["dd"][:3] == [
        "2023-11-14 22:13:21, by hybrid",
        "failed ports: 9",
        "from 22:13:21, drop all traffic from 10.0.1.1 at port 1:1; still active at the end of the trace",
    ]
    assert report.get_facts()["Model"] == "site.safetensors"


@pytest.mark.parametrize(
    ("incident_count", "mode", "expected_text"),
    [
        (0, "block", "No attack was found"),
        (1, "alert", "Nothing was blocked"),
        (2, "block", "Installed 2 blocking rules"),
    ],
)
def test_verdict_says_whether_anything_was_blocked(tmp_path, incident_count, mode, expected_text):
    report = ParsedReport(make_result(incident_count, mode=mode), tmp_path)
    assert expected_text in report.texts["p"][0]
    assert report.get_facts()["Mode"].startswith(mode)


def test_omitted_files_and_notes_precede_the_verdict_as_text(tmp_path):
    markup, result = "'\"></div><script src=//example.org></script>", make_result(1)
    result.trace = replace(result.trace, name=markup, omitted_files={markup: "unknown format"})
    result.events, result.notes = [replace(event, reason=markup) for event in result.events], ["interrupted"]
    report = ParsedReport(result, tmp_path)
    assert report.texts["p"][1:3] == ["interrupted", f"{markup} was left out: unknown format"]
    assert len(report.texts["script"]) == 1 and not report.attribute_names & {"src", "href"}
    assert report.charts[0]["markers"][0]["tooltip"].endswith(markup)


def test_metrics_without_attacks_are_undefined(tmp_path):
    confusion_matrix = np.array([50, 0, 0, 0])
    result = replace(
        make_result(0), confusion_matrix=confusion_matrix, metrics=compute_metrics(confusion_matrix)
    )
    facts = ParsedReport(result, tmp_path).get_facts()
    assert {facts[name] for name in ("F1", "Precision", "Recall", "MCC")} == {"undefined"}
    assert facts["False positive rate"] == "0.000"


def test_idle_gap_of_a_year_takes_a_small_part_of_the_axis(tmp_path):
    result = make_result(1)
    result.timeline.add_step(TimelineBin(365 * 86_400, packets=5))
    chart = ParsedReport(result, tmp_path).charts[0]
    (gap,) = chart["spans"]
    assert gap["end"] - gap["start"] < 0.1 * chart["xMax"] < 40


@given(st.sets(st.integers(0, 10**7), min_size=1, max_size=30))
def test_time_axis_is_increasing_and_shortens_no_traffic(bin_starts):
    axis = build_time_axis(bin_starts, 1, max(bin_starts) + 1, None)
    assert (np.diff(axis.times) > 0).all() and (np.diff(axis.positions) > 0).all()
    assert all(
        axis.to_position(start + 1) - axis.to_position(start) == pytest.approx(1) for start in bin_starts
    )

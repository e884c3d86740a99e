"""Training on a site's traces: its baseline, and the senders that were blocked in a recording."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

from detectors.analysis import analyze
from detectors.engine import Engine
from detectors.flows.records import FLOW
from detectors.model import Model
from detectors.settings import Settings
from detectors.traces.recorder import Recorder
from detectors.training import BLOCK_MARGIN_SECONDS, BlockedSenders, collect_site_data, iter_polled_flows
from ryu_app.cli.app import app
from tests.unit.traffic import concatenate_rows, make_entry, make_exchange, make_record, make_trace
from topologies.scenarios import scenario

SETTINGS = Settings(detectors=["hybrid"])


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        pytest.param({"timestamp": 5000 - BLOCK_MARGIN_SECONDS}, True, id="before the block"),
        pytest.param({"timestamp": 5000 + 2 * BLOCK_MARGIN_SECONDS}, False, id="long after it"),
        pytest.param({"src": "10.0.0.77", "mac": 1, "is_new_source": True}, True, id="a spoofed address"),
        pytest.param({"src": "10.0.0.77", "mac": 1, "served": True}, False, id="a client behind that MAC"),
        pytest.param({"src": "10.0.0.3", "is_new_source": True}, False, id="another host"),
    ],
)
def test_blocked_senders_match_by_address_or_by_mac_and_target(fields, expected):
    senders = BlockedSenders(make_trace(make_exchange(start=5000, was_blocked=True)))
    assert senders.match_flows(make_record(FLOW, **{"timestamp": 5000} | fields)).tolist() == [expected]


def test_train_leaves_out_and_counts_a_scan_that_was_blocked_in_the_recording(tmp_path):
    recorder, model_file = Recorder(tmp_path / "recording"), tmp_path / "site.model"
    for second in range(10):
        ports = range(1 + 100 * second, 101 + 100 * second)
        probes = [make_entry(dport=port, opener=True, blocked=second > 2, age=0.5) for port in ports]
        request = make_entry("10.0.0.3", sport=40000 + second, packets=5, bytes=600, age=0.5)
        recorder.record_poll(1.8e9 + second, concatenate_rows(*probes, request))
    recorder.flush()
    arguments = [
        "train",
        str(tmp_path / "recording"),
        "-o",
        str(model_file),
        "--detectors",
        "hybrid",
        "--json",
    ]
    report = json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)
    assert (report["blocked_flows"], report["flows"]) == (1000, {"benign": 10, "attack": 0})
    blocks = analyze(scenario("port-scan"), Model.load(model_file), SETTINGS).blocks
    assert {block.ip for block in blocks} == {"10.0.0.1"}


def test_model_trained_on_a_site_starts_with_its_baseline():
    trace, default_model = scenario("office", seconds=1200), Model.load()
    site_data = collect_site_data(trace, iter_polled_flows(trace, SETTINGS), SETTINGS, default_model)
    cold, warm = (
        Engine(model, SETTINGS) for model in (default_model, site_data.train_model(SETTINGS, default_model))
    )
    assert [engine.anomaly_path.get_status()["ready"] for engine in (cold, warm)] == [False, True]
    services = warm.describe_baseline(0.0)["services"]
    assert ("10.0.0.2", "tcp/80") in {(service["server"], service["service"]) for service in services}
    assert np.all(site_data.examples.y == 0) and site_data.blocked_flow_count == 0

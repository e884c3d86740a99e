"""The metrics, and the alert rules and Grafana dashboard that use them, checked by `promtool`."""

import json
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from ryu_app.api.metrics import render_metrics
from ryu_app.workers.requests import Status, Totals
from ryu_app.workers.supervisor import Health

PROJECT_DIRECTORY = Path(__file__).parents[3]
ALERT_RULES_FILE = PROJECT_DIRECTORY / "monitoring" / "alerts.yml"
GRAFANA_FILE = PROJECT_DIRECTORY / "monitoring" / "grafana-dashboard.json"
STARTING_STATUS = Status(False, "block", ("hybrid",), (), 0.1, "/state", 0, 0, (), ())
HEALTHY_STATUS = replace(
    STARTING_STATUS,
    ready=True,
    switches=2,
    children=tuple(Health(name, 1, 0, 0) for name in ("engine", "api", "hybrid")),
    activity={"packets": 5.0, "flows": 1.0, "dropped": 0.0, "score:hybrid": 0.2},
)


def format_labels(labels):
    return ",".join(f'{name}="{value}"' for name, value in labels.items())


def list_samples(status):
    """Return the value of each series of `status`, by its name and labels in PromQL syntax."""
    return {
        f"{sample.name}{{{format_labels(sample.labels)}}}": sample.value
        for family in text_string_to_metric_families(render_metrics(status).decode())
        for sample in family.samples
    }


def run_promtool(*arguments, stdin=None):
    if not shutil.which("promtool"):
        pytest.skip("promtool is not installed")
    result = subprocess.run(["promtool", *arguments], input=stdin, capture_output=True, text=True, timeout=60)
    assert result.returncode == 0, result.stdout + result.stderr


def test_every_series_exists_before_the_engine_is_ready():
    assert list_samples(STARTING_STATUS).keys() == list_samples(HEALTHY_STATUS).keys()
    assert list_samples(STARTING_STATUS)['ryu_ids_events_total{type="block"}'] == 0


def test_rules_dashboard_and_docs_name_only_exported_metrics():
    exported_names = {series.partition("{")[0] for series in list_samples(STARTING_STATUS)}
    alert_names, grafana_names, documented_names = (
        set(re.findall(r"ryu_ids_\w+", path.read_text()))
        for path in (ALERT_RULES_FILE, GRAFANA_FILE, PROJECT_DIRECTORY / "docs" / "monitoring.md")
    )
    assert alert_names | grafana_names <= exported_names == documented_names


def test_promtool_accepts_metrics_rules_and_grafana_queries(tmp_path):
    run_promtool("check", "metrics", stdin=render_metrics(HEALTHY_STATUS).decode())
    targets = [
        target for panel in json.loads(GRAFANA_FILE.read_text())["panels"] for target in panel["targets"]
    ]
    rules = [
        {"record": f"query_{index}", "expr": target["expr"].replace("$__rate_interval", "1m")}
        for index, target in enumerate(targets)
    ]
    (tmp_path / "queries.yml").write_text(json.dumps({"groups": [{"name": "grafana", "rules": rules}]}))
    run_promtool("check", "rules", ALERT_RULES_FILE, tmp_path / "queries.yml")


@pytest.mark.parametrize(
    ("changes", "expected_alert"),
    [
        ({}, None),
        ({"switches": 0, "standby_switches": 1}, None),
        ({"ready": False}, "RyuIdsEngineNotReady"),
        ({"switches": 0}, "RyuIdsNoSwitch"),
        ({"missing_switches": (3,)}, "RyuIdsSwitchDisconnected"),
        ({"unenforced_blocks": 1}, "RyuIdsBlockNotEnforced"),
        ({"faults": ("the disk is full",)}, "RyuIdsFault"),
        ({"children": (Health("engine", 1, 5, 0),)}, "RyuIdsProcessRestarting"),
        ({"totals": Totals(notifications_failed=1)}, "RyuIdsNotificationFailed"),
        ({"totals": Totals(events={"block": 1})}, "RyuIdsNewBlock"),
    ],
)
def test_status_change_fires_exactly_the_expected_alert(tmp_path, changes, expected_alert):
    values_before, values_after = (
        list_samples(HEALTHY_STATUS),
        list_samples(replace(HEALTHY_STATUS, **changes)),
    )
    input_series = [
        {"series": series, "values": f"{values_before[series]}+0x2 {value}+0x5"}
        for series, value in values_after.items()
    ]
    expected_samples = [{"labels": f'{{alertname="{expected_alert}"}}', "value": 1}] if expected_alert else []
    check = {
        "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
        "eval_time": "6m",
        "exp_samples": expected_samples,
    }
    test = {"interval": "1m", "input_series": input_series, "promql_expr_test": [check]}
    (tmp_path / "test.yml").write_text(json.dumps({"rule_files": [str(ALERT_RULES_FILE)], "tests": [test]}))
    run_promtool("test", "rules", tmp_path / "test.yml")

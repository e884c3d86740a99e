"""The API with a database but no engine. The tests with a running engine are in tests/lab/operating."""

import json
import re
from dataclasses import replace
from datetime import datetime

import pytest
from fastapi.testclient import TestClient

from ryu_app.api.routes import IDENTITY_PATH, build_app, list_static_paths
from ryu_app.clock import Clock
from ryu_app.store.reader import EventReader
from ryu_app.store.writer import EventStore
from ryu_app.workers.requests import CommandResult
from tests.unit.store.samples import make_alert, make_block

BASE_URL = "http://127.0.0.1:8642"


def build_test_client(call_engine, state_directory):
    """Return an authorized in-process client of the API on `state_directory`."""
    app = build_app(call_engine, EventReader(state_directory), Clock(), "secret")
    return TestClient(app, BASE_URL, headers={"Authorization": "Bearer secret"})


@pytest.fixture
def api(tmp_path):
    """A client of an API with two stored incidents, which fails the test on any engine call."""
    store = EventStore(tmp_path / "state.db", 1000, 30)
    store.add_events(
        [make_alert(2), make_alert(11, 10, ip="10.0.0.7"), make_block(12), make_alert(13, 10, ip="10.0.0.7")]
    )
    store.close()
    return build_test_client(lambda *_, **__: pytest.fail("unexpected call of the engine"), tmp_path)


@pytest.mark.parametrize("authorization", [b"", b"Bearer", b"Bearer secre", b"Basic secret", b"Bearer \xff"])
def test_every_route_returns_401_without_valid_token(api, authorization):
    paths = api.get("/openapi.json").json()["paths"] | {"/openapi.json": ["get"]}
    routes = [
        (method, path) for path, methods in paths.items() for method in methods if path != IDENTITY_PATH
    ]
    assert len(routes) > 10
    statuses = {api.request(*route, headers={"Authorization": authorization}).status_code for route in routes}
    assert statuses == {401}


@pytest.mark.parametrize(
    "header",
    [
        {"Host": "rebound.example:8642"},
        {"Host": "127.0.0.1.example"},
        {"Origin": "http://other.example"},
        {"Origin": "http://127.0.0.1:9000"},
        {"Origin": "null"},
    ],
)
def test_foreign_host_or_origin_returns_403_with_valid_token(api, header):
    assert api.post("/api/unblock", json={"all": True}, headers=header).status_code == 403
    assert api.get("/", headers=header).status_code == 403


def test_dashboard_files_are_public_and_have_no_external_urls(api):
    for path in list_static_paths():
        response = api.get(path, headers={"Authorization": ""})
        assert response.status_code == 200
        assert "default-src 'self'" in response.headers["content-security-policy"]
        if not path.endswith(("LICENSE.txt", ".min.js")):  # vendored files link to their documentation
            assert set(re.findall(r"https?://[\w.]+", response.text)) <= {"http://www.w3.org"}


@pytest.mark.parametrize(
    ("path", "body", "expected_status", "expected_detail"),
    [
        ("/api/unblock", "{}", 422, "either"),
        ("/api/unblock", '{"who": "1", "all": true}', 422, "either"),
        ("/api/unblock", '{"woh": "1"}', 422, "woh"),
        ("/api/blocks", '{"who": "10.0.0.1", "seconds": NaN}', 422, "seconds"),
        ("/api/blocks", "{", 422, "JSON"),
        ("/api/feedback", '{"id": 99999999999999999999, "verdict": "benign"}', 422, "id"),
        ("/api/blocks", " " * 5000, 413, "at most"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_invalid_body_is_rejected_with_detail(api, path, body, expected_status, expected_detail):
    response = api.post(path, content=body, headers={"Content-Type": "application/json"})
    assert response.status_code == expected_status
    assert expected_detail in response.json()["detail"]


def test_alerts_are_paginated_and_filtered_by_ip(api):
    def get_alert_ids(**query):
        return [alert["id"] for alert in api.get("/api/alerts", params=query).json()["alerts"]]

    newest_alert = api.get("/api/alerts?limit=1").json()["alerts"][0]
    assert (newest_alert["id"], get_alert_ids(before=newest_alert["row"])) == (13, [11, 2])
    assert (get_alert_ids(ip="10.0.0.1"), get_alert_ids(ip="' OR 1 --")) == ([2], [])


def test_eve_records_are_grouped_by_incident(api):
    records = [json.loads(line) for line in api.get("/api/eve").text.splitlines()]
    groups = [(record["flow_id"], record["alert"]["action"]) for record in records]
    assert groups == [(1, "allowed"), (1, "blocked"), (10, "allowed"), (10, "allowed")]
    first_record = records[0]
    assert datetime.strptime(first_record["timestamp"], "%Y-%m-%dT%H:%M:%S.%f%z").tzinfo
    values = [first_record[name] for name in ("event_type", "src_ip", "dest_ip", "dest_port", "proto")]
    assert values == ["alert", "10.0.0.1", "10.0.0.2", 80, "TCP"]


def test_corrupt_database_returns_503_with_its_path(api, tmp_path):
    (tmp_path / "state.db").write_bytes(b"corrupt" * 1000)
    response = api.get("/api/incidents")
    assert response.status_code == 503
    assert "state.db" in response.json()["detail"]


def test_exempt_networks_keep_json_key_in_stored_and_live_responses(tmp_path):
    block = replace(make_block(2), rule=replace(make_block(2).rule, exempt_networks=("10.0.0.9",)))
    store = EventStore(tmp_path / "state.db", 1000, 30)
    store.add_events([block])
    store.close()
    api = build_test_client(lambda *_, **__: CommandResult([block], []), tmp_path)
    live_rule = api.post("/api/blocks", json={"who": "1:1"}).json()["blocked"][0]["rule"]
    assert live_rule == api.get("/api/incidents").json()["incidents"][0]["decisions"][0]["rule"]
    assert list(live_rule)[:8] == ["action", "switch", "port", "mac", "src", "dst", "rate", "spared"]
    assert live_rule["spared"] == ["10.0.0.9"]


def test_openapi_keeps_released_schema_names_and_resolves_references(api):
    response = api.get("/openapi.json")
    schema_names = set(response.json()["components"]["schemas"])
    released_names = """
        Alerts Block BlockInForce BlockOrder Blocks Changes Drifts FeedbackOrder Health Host Incident
        Incidents Models Peaks Questions RollbackOrder Rule Status StoredAlert StoredBlock StoredDrift
        StoredQuestion StoredRelease StoredRenewal StoredWithheld Topology Totals UnblockOrder"""
    assert schema_names >= set(released_names.split())
    assert schema_names == set(re.findall(r"#/components/schemas/([\w-]+)", response.text))
    assert response.json()["paths"]["/api/status"]["get"]["operationId"] == "status_api_status_get"

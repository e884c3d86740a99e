"""Search, filters and paging over the stored history."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from detectors.events import AttackKind, Release, Renewal
from detectors.rules import Rule
from ryu_app.api import history_routes
from ryu_app.store import incident_queries
from ryu_app.store.writer import EventStore
from tests.unit.api.test_monitoring import HEALTHY_STATUS
from tests.unit.api.test_routes import build_test_client
from tests.unit.store.samples import make_alert, make_block

LARGE_DATAPATH_ID = 2**64 - 1
ROUTER_MAC = "02:00:00:00:00:0a"


@pytest.fixture
def api(tmp_path):
    """Incident 10 has three rules, 20 an alert, 30 a spoofed flood and a verdict, and 40 a manual block."""
    blocks = [make_block(block_id, 10) for block_id in (12, 13, 14)]
    events = [make_alert(11, 10)]
    for block in blocks[:2]:
        events += [block, Release(block.until, block, "the attack has stopped")]
    events += [blocks[2], Renewal(blocks[2].at, replace(blocks[2], until=blocks[2].at + 500))]
    events.append(make_alert(21, 20, ip="2001:db8::1", reason="100% failed", timestamp=blocks[0].at - 5000))
    flood_kind = AttackKind.DISTRIBUTED_SYN_FLOOD
    events.append(replace(make_alert(31, 30, ip=None), kind=flood_kind, mac=ROUTER_MAC, detector="iforest"))
    port_rule = Rule("drop", LARGE_DATAPATH_ID, 7)
    manual_block = replace(
        make_block(41, 40, ip=None), rule=port_rule, mac=None, detector="operator", reason=""
    )
    store = EventStore(tmp_path / "state.db", 1000, 30)
    store.add_events([*events, manual_block, Release(manual_block.until, manual_block, "it has expired")])
    store.add_feedback(manual_block.at, 31, False)
    store.close()
    return build_test_client(lambda *_, **__: pytest.fail("unexpected call of the engine"), tmp_path)


def list_all_ids(api, collection, **query):
    """Return the ids of all pages of `/api/{collection}`."""
    page = api.get(f"/api/{collection}", params=query).raise_for_status().json()
    ids = [item["id"] for item in page[collection]]
    return (
        ids
        if page["next"] is None
        else ids + list_all_ids(api, collection, **query | {"before": page["next"]})
    )


@pytest.mark.parametrize("is_time_limited", [False, True])
def test_filters_select_the_same_incidents_however_the_search_is_split(api, monkeypatch, is_time_limited):
    if is_time_limited:
        monkeypatch.setattr(history_routes, "SEARCH_TIMEOUT_SECONDS", -1)
        monkeypatch.setattr(incident_queries, "MAX_INDEXED_HOST_EVENTS", 0)
        assert api.get("/api/incidents?host=10.0.0.1").json() == {"incidents": [], "next": 40}
    hour_ago = make_block(1).at - 3600
    cases = [
        ({}, [40, 30, 20, 10]),
        ({"host": "10.0.0.1"}, [10]),
        ({"host": "2001:DB8:0::1"}, [20]),
        ({"host": ROUTER_MAC.upper()}, [30]),
        ({"host": f"{LARGE_DATAPATH_ID}:7"}, [40]),
        ({"search": "SPOOFED flood"}, [30]),
        ({"search": "%"}, [20]),
        ({"search": "evidence"}, []),  # a JSON key is not content
        ({"search": "' OR 1 --"}, []),
        ({"kind": "port scan"}, [20, 10]),
        ({"detector": "operator"}, [40]),
        ({"state": "active"}, [10]),
        ({"state": "ended"}, [40]),
        ({"state": "no-rule"}, [30, 20]),
        ({"verdict": "benign"}, [30]),
        ({"verdict": "attack"}, []),
        ({"until": hour_ago}, [20]),
        ({"since": hour_ago, "kind": "port scan"}, [10]),
    ]
    for query, expected_ids in cases:
        assert list_all_ids(api, "incidents", limit=1, **query) == expected_ids, query
    assert list_all_ids(api, "rules", limit=2) == [41, 14, 13, 12]
    assert list_all_ids(api, "rules", limit=2, host="10.0.0.1") == [14, 13, 12]


def test_incident_and_eve_have_every_rule_and_how_it_ended(api):
    (incident,) = api.get("/api/incidents?host=10.0.0.1").json()["incidents"]
    endings = [(rule["id"], rule["until"] - rule["at"], rule["release_reason"]) for rule in incident["rules"]]
    assert endings == [
        (14, 500, None),
        (13, 60, "the attack has stopped"),
        (12, 60, "the attack has stopped"),
    ]
    assert incident["state"] == "blocked"
    records = map(json.loads, api.get("/api/eve?host=10.0.0.1").text.splitlines())
    block_ids = [record["alert"]["metadata"].get("block") for record in records if "alert" in record]
    assert all([block_id] in block_ids for block_id in ("12", "13", "14"))


def test_rules_beyond_the_incident_limit_are_counted(api, monkeypatch):
    monkeypatch.setattr(incident_queries, "MAX_EVENTS_PER_INCIDENT", 2)
    (incident,) = api.get("/api/incidents?host=10.0.0.1").json()["incidents"]
    assert (len(incident["rules"]), incident["rules_left_out"]) == (2, 1)


@pytest.mark.parametrize(
    ("path", "expected_status", "expected_detail"),
    [
        ("/api/incidents?ip=10.0.0.1", 422, "unknown query parameter 'ip'; expected"),
        ("/api/status?verbose=1", 422, "expected none"),
        ("/api/rules?host=1:1&host=1:2", 422, "repeated"),
        ("/api/incidents?since=nan", 422, "since"),
        ("/api/incidents?host=10.0.0.0/8", 400, "is a network"),
        ("/api/rules?host=printer", 400, "is not an address"),
    ],
)
def test_invalid_query_is_rejected_with_detail(api, path, expected_status, expected_detail):
    response = api.get(path)
    assert response.status_code == expected_status and expected_detail in response.json()["detail"]


def test_only_a_released_block_can_be_restored(api):
    assert api.post("/api/blocks/restore", json={"id": 14}).json() == {
        "detail": "there is no released block 14"
    }


def test_status_and_metrics_answer_while_all_worker_threads_wait_for_the_engine(tmp_path):
    default_thread_count = 40  # of AnyIO
    waiting_calls, engine_resumed = threading.Semaphore(0), threading.Event()

    def call_engine(command):
        if command == "get_status":
            return HEALTHY_STATUS
        waiting_calls.release()
        engine_resumed.wait(60)
        return []

    with build_test_client(call_engine, tmp_path) as api, ThreadPoolExecutor(default_thread_count) as pool:
        requests = [pool.submit(api.get, "/api/blocks") for _ in range(default_thread_count)]
        assert all(waiting_calls.acquire(timeout=60) for _ in requests)
        statuses = [api.get(path).status_code for path in ("/api/status", "/metrics")]
        has_finished_request = any(request.done() for request in requests)
        engine_resumed.set()
    assert statuses == [200, 200] and not has_finished_request

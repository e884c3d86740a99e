"""Feedback and saved state, through the whole engine with the default model."""

import json
import sqlite3
from contextlib import closing

import numpy as np
import pytest

from detectors.engine import Engine
from detectors.events import Alert, Block
from detectors.flows.records import ENTRY
from detectors.model import Model
from detectors.settings import Settings
from tests.unit.response.harness import filter_events
from tests.unit.traffic import concatenate_rows, make_entry


@pytest.fixture
def engine():
    return Engine(Model.load(), Settings(detectors=["hybrid"]))


def make_scan(src="10.0.0.1", dst="10.0.0.2", first_port=1, age=1.5):
    """Return the entries of unanswered SYNs from `src` to 100 ports of `dst`, from `first_port` on."""
    ports = range(first_port, first_port + 100)
    return concatenate_rows(*(make_entry(src, dst, dport=port, opener=True, age=age) for port in ports))


def list_blocked_ips(events):
    """Return the address of each block in `events`."""
    return [block.ip for block in filter_events(Block, events)]


def test_false_alarm_spares_only_its_own_traffic_until_it_is_withdrawn(engine):
    alert = filter_events(Alert, engine.step(10.0, make_scan()))[0]
    engine.apply_feedback(11.0, alert, is_attack=False)
    assert list_blocked_ips(engine.step(20.0, make_scan(first_port=101))) == []
    assert list_blocked_ips(engine.step(30.0, make_scan("10.0.0.3", "10.0.0.4"))) == ["10.0.0.3"]
    engine.withdraw_feedback(31.0, alert)
    assert engine.list_suppressions() == []
    assert list_blocked_ips(engine.step(40.0, make_scan(first_port=201))) == ["10.0.0.1"]


def test_withdrawn_confirmation_leaves_no_score_override(engine):
    alert = filter_events(Alert, engine.step(10.0, make_scan()))[0]
    engine.apply_feedback(11.0, alert, is_attack=True)
    assert len(engine.panel.scorer.overrides.examples) == len(alert.features)
    engine.withdraw_feedback(12.0, alert)
    assert len(engine.panel.scorer.overrides.examples) == 0


@pytest.mark.parametrize(("is_unblocked", "expected_ips"), [(True, []), (False, ["10.0.0.1"])])
def test_old_entries_block_after_a_restart_only_if_the_host_was_not_unblocked(
    engine, is_unblocked, expected_ips
):
    engine.step(10.0, make_scan())
    if is_unblocked:
        engine.unblock_host(11.0, "10.0.0.1")
    restarted = Engine(Model.load(), engine.settings)
    restarted.restore_state(112.0, (), json.loads(json.dumps(engine.create_snapshot())), 100, time_offset=100)
    assert list_blocked_ips(restarted.step(113.0, make_scan(age=4.5))) == expected_ips


def test_snapshot_of_the_release_is_restored_whole(engine, data):
    database_file = data.parent / "released" / "8fb5950" / "state" / "state.db"
    with closing(sqlite3.connect(f"file:{database_file}?immutable=1", uri=True)) as database:
        stored = json.loads(database.execute("SELECT body FROM kept WHERE name = 'policy'").fetchone()[0])
    now = max(host["seen"] for host in stored["hosts"])
    engine.restore_state(now, (), stored, 100)
    engine.step(now, np.zeros(0, ENTRY))
    restored = json.loads(json.dumps(engine.create_snapshot()))
    assert stored["pardons"] and restored["offences"] == stored["offences"]
    for key in ("hosts", "pardons"):
        assert all(old.items() <= new.items() for old, new in zip(stored[key], restored[key], strict=True))

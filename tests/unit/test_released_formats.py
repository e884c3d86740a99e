"""What each release stored must open whole."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from detectors.analysis import analyze
from detectors.events import Alert, Block
from detectors.model import Model
from detectors.settings import Settings
from detectors.traces import read_trace
from ryu_app.options import load_options
from ryu_app.store.reader import EventReader
from ryu_app.store.writer import EventStore
from ryu_app.workers.training import PersistentEnsemble
from topologies.scenarios import scenario


@pytest.fixture
def release(data, tmp_path):
    """A writable copy of the files of release 8fb5950."""
    copy = shutil.copytree(data.parent / "released" / "8fb5950", tmp_path / "release")
    for path in (copy, *copy.rglob("*")):
        path.chmod(0o700)
    return copy


def test_released_model_blocks_the_scanner(release):
    result = analyze(scenario("port-scan"), Model.load(release / "site.model"), Settings())
    assert {block.ip for block in result.blocks} == {"10.0.0.1"}


def test_released_recording_is_read_whole(release):
    trace = read_trace(release / "recording")
    assert (trace.rows_read, trace.rows_skipped) == (3950, 0)
    assert {block.ip for block in analyze(trace, Model.load(), Settings()).blocks} == {"10.0.0.1"}


def test_released_database_keeps_every_event_verdict_and_block(release):
    database_file = release / "state" / "state.db"
    with closing(sqlite3.connect(database_file)) as database:
        (event_count,) = database.execute("SELECT count(*) FROM events").fetchone()
        (snapshot,) = database.execute("SELECT body FROM kept WHERE name = 'policy'").fetchone()
    store = EventStore(database_file, 10**6, 10**4)
    assert [(block.ip, block.detector) for block in store.blocks.values()] == [("10.0.0.3", "operator")]
    assert store.get_value("policy") == json.loads(snapshot)
    assert store.commit() and store.corruption_error is None
    store.close()

    reader = EventReader(release / "state")
    events = [event for _, event in reader.read_events()]
    assert len(events) == event_count and {Alert, Block} <= set(map(type, events))
    assert [(alert["id"], alert["feedback"]) for alert in reader.list_events("alert", 10)] == [(2, "benign")]


def test_released_checkpoints_keep_versions_and_feedback(release):
    ensemble = PersistentEnsemble(load_options(), release / "state" / "models")
    with closing(ensemble):
        assert {version["version"] for version in ensemble.list_versions()} == {0, 1, 2}
        assert len(ensemble.scorer.overrides.examples) > 0
        assert not ensemble.checkpoints.load_errors

"""`EventStore` and `EventReader`: round trips, retention, and recovery from storage errors."""

import resource
import sqlite3
import time
from contextlib import closing, contextmanager
from dataclasses import replace

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from detectors.events import BlockRejected, Drift, Release, Renewal
from ryu_app.store import database
from ryu_app.store.reader import DatabaseReadError, EventReader
from ryu_app.store.writer import EventStore
from tests.unit.store.samples import make_alert, make_block, make_label_query


def open_store(directory, max_events=1000, retention_days=30):
    """Open the store in `directory`."""
    return EventStore(directory / "state.db", max_events, retention_days)


def save_events(directory, events, **limits):
    """Commit `events` to the store in `directory`, and return the open store."""
    store = open_store(directory, **limits)
    store.add_events(events)
    assert store.commit()
    return store


@contextmanager
def simulate_full_disk():
    """Make every file write of this process fail for the duration of the context."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_every_event_type_round_trips_with_released_type_and_field_names(tmp_path):
    now, block = round(time.time()), make_block(3)
    events = [
        make_alert(2, reason="'); DROP TABLE events; --\n\0"),
        replace(block, rule=replace(block.rule, switch=2**64 - 1, exempt_networks=("10.0.0.9",))),
        Renewal(now, block),
        Release(now, block, "the attack ended"),
        BlockRejected(now, 1, None, "the allowlist"),
        Drift(now, "iforest", "more DNS", "refitted"),
        make_label_query(4),
    ]
    save_events(tmp_path, events)
    reader = EventReader(tmp_path)
    assert [event for _, event in reader.read_events()] == events
    expected_keys = {
        "alert": (
            "id incident at switch port mac ip target service detector kind evidence reason width feedback"
        ),
        "block": "id incident at until rule mac ip detector reason enforced offence",
        "renewal": "at block",
        "release": "at block reason",
        "withheld": "at incident ip reason",
        "drift": "at detector moved outcome",
        "question": "id at detector ip target service width feedback",
    }
    for event_type, keys in expected_keys.items():
        (stored_event,) = reader.list_events(event_type, 10)
        assert list(stored_event) == ["row", "type", *keys.split()]


def test_reader_converts_times_with_saved_clock(tmp_path):
    store, origin = open_store(tmp_path), time.time()
    store.set_value("clock", [origin, 10])
    store.add_events([make_alert(2, timestamp=origin + 3)])
    store.add_step(origin + 4, {"flows": 7}, {})
    store.commit()
    assert EventReader(tmp_path).read_events()[0][1].at == pytest.approx(30)
    assert EventReader(tmp_path).read_timeline() == [(1, pytest.approx(40), {"flows": 7})]


@given(st.lists(st.tuples(st.sampled_from(["block", "renew", "release", "restart"]), st.integers(1, 4))))
@example([("block", 1), ("block", 2), ("restart", 1), ("renew", 1), ("release", 2), ("restart", 1)])
def test_active_blocks_survive_restart_after_any_operations(tmp_path_factory, operations):
    directory = tmp_path_factory.mktemp("state")
    store, expected_blocks = open_store(directory), {}
    for operation, block_id in operations:
        if operation == "restart":
            store = open_store(directory)  # without `close`, as after SIGKILL
        elif block_id not in expected_blocks:
            expected_blocks[block_id] = make_block(block_id)
            store.add_events([expected_blocks[block_id]])
        elif operation == "release":
            store.add_events([Release(time.time(), expected_blocks.pop(block_id), "manual")])
        else:
            block = expected_blocks[block_id]
            expected_blocks[block_id] = replace(block, until=block.until + 1)
            store.add_events([Renewal(time.time(), expected_blocks[block_id])])
        assert store.commit()
        assert store.blocks == expected_blocks
        assert store.corruption_error is None
    assert open_store(directory).blocks == expected_blocks


def test_feedback_and_values_survive_restart(tmp_path):
    store = save_events(tmp_path, [make_alert(2), make_label_query(3)])
    store.add_feedback(time.time(), 2, False)
    store.set_value("policy", {"offences": 2})
    store.commit()
    store = open_store(tmp_path)
    assert (store.get_value("policy"), store.next_id) == ({"offences": 2}, 4)
    assert EventReader(tmp_path).list_events("alert", 1)[0]["feedback"] == "benign"


def test_feedback_subject_of_block_or_incident_is_its_last_alert(tmp_path):
    store = save_events(tmp_path, [make_alert(2), make_alert(3), make_block(4), make_alert(6, incident=5)])
    assert [store.find_feedback_subject(subject_id).id for subject_id in (1, 2, 4, 5)] == [3, 2, 3, 6]
    assert store.find_feedback_subject(7) is None


def test_max_events_prunes_history_but_keeps_active_blocks(tmp_path):
    save_events(tmp_path, [make_block(2), *map(make_alert, range(3, 300))], max_events=100)
    assert [event.id for _, event in EventReader(tmp_path).read_events()] == list(range(200, 300))
    assert list(open_store(tmp_path).blocks) == [2]


def test_expired_events_are_pruned_and_ids_are_not_reused(tmp_path):
    save_events(
        tmp_path, [make_alert(9, timestamp=time.time() - 3 * 86_400), make_alert(2)], retention_days=2
    )
    assert [event.id for _, event in EventReader(tmp_path).read_events()] == [2]
    assert open_store(tmp_path).next_id == 10


def test_time_series_of_long_span_keeps_maximum_in_few_buckets(tmp_path):
    store, now = open_store(tmp_path), time.time()
    for age in range(3000, 0, -1):
        store.add_step(now - age, {}, {"packets": 900 if age == 2000 else 1})
        if age % 500 == 1:
            store.commit()
    minute_points, hour_points = (
        EventReader(tmp_path).read_time_series(now, seconds)["series"]["packets"] for seconds in (60, 3600)
    )
    assert {value for _, value in minute_points} == {1}
    assert max(value for _, value in hour_points) == 900
    assert len(hour_points) <= 101


def test_incident_pages_are_contiguous(tmp_path):
    events = [event for n in (10, 20, 30) for event in (make_alert(n + 1, n), make_block(n + 2, n))]
    save_events(tmp_path, events)
    first_page = EventReader(tmp_path).list_incidents(2)
    second_page = EventReader(tmp_path).list_incidents(2, before_id=first_page[-1]["id"])
    ids = [
        (incident["id"], incident["alerts"][0]["id"], incident["decisions"][0]["id"])
        for incident in first_page + second_page
    ]
    assert ids == [(30, 31, 32), (20, 21, 22), (10, 11, 12)]


def test_failed_write_is_retried_when_disk_has_space(tmp_path):
    store = save_events(tmp_path, [make_block(2)])
    with simulate_full_disk():
        store.add_events([Release(time.time(), make_block(2), "manual"), make_alert(3), make_block(4)])
        is_saved, subject = store.commit(), store.find_feedback_subject(3)
    assert is_saved is False
    assert "cannot save" in store.write_error
    assert (subject.id, store.corruption_error) == (3, None)
    assert store.commit(durable=True)
    assert store.write_error is None
    assert list(open_store(tmp_path).blocks) == [4]
    assert len(EventReader(tmp_path).read_events()) == 4


@given(st.integers(0, 60_000), st.binary(min_size=1, max_size=300), st.booleans())
@example(offset=0, corrupt_bytes=b"S", is_truncated=False)  # the file is unchanged
@example(offset=0, corrupt_bytes=b"X", is_truncated=False)  # the magic string is invalid
@example(offset=60, corrupt_bytes=b"\x01", is_truncated=False)  # the schema version is newer
@example(offset=5000, corrupt_bytes=b"\xff", is_truncated=True)
def test_store_recovers_from_any_corruption_and_keeps_file(
    tmp_path_factory, offset, corrupt_bytes, is_truncated
):
    directory = tmp_path_factory.mktemp("state")
    save_events(directory, [make_block(2), *map(make_alert, range(3, 30))]).close()
    original = (directory / "state.db").read_bytes()
    tail = b"" if is_truncated else original[offset + len(corrupt_bytes) :]
    modified = original[:offset] + corrupt_bytes + tail
    (directory / "state.db").write_bytes(modified)
    store = open_store(directory)
    store.add_events([make_block(99)])
    if store.commit():
        assert 99 in open_store(directory).blocks
    else:
        assert store.write_error
        # Only two header fields make a file read-only: SQLite's write version, and the schema version.
        assert (modified[18], modified[60:64]) != (original[18], original[60:64])
    assert bool(store.corruption_error) == bool(list(directory.glob("damaged-*.db")))
    if modified == original:
        assert (store.corruption_error, list(store.blocks)) == (None, [2, 99])


def test_corrupt_file_is_moved_and_reported(tmp_path, caplog):
    (tmp_path / "state.db").write_bytes(b"not a database" * 100)
    with pytest.raises(DatabaseReadError, match="not a database"):
        EventReader(tmp_path).list_incidents(1)
    store = save_events(tmp_path, [make_block(2)])
    (backup_path,) = tmp_path.glob("damaged-*.db")
    assert backup_path.read_bytes() == b"not a database" * 100
    assert backup_path.name in store.corruption_error
    assert store.corruption_error in caplog.text


def test_corrupt_history_page_does_not_lose_blocks(tmp_path):
    save_events(tmp_path, [make_block(2), *map(make_alert, range(3, 100))]).close()
    with (tmp_path / "state.db").open("r+b") as file:
        file.seek(-4096, 2)
        file.write(b"\xff" * 4096)
    assert save_events(tmp_path, []).corruption_error
    assert list(open_store(tmp_path).blocks) == [2]


def test_block_with_checksum_mismatch_is_not_loaded(tmp_path):
    save_events(tmp_path, [make_block(2)]).close()
    path = tmp_path / "state.db"
    path.write_bytes(path.read_bytes().replace(b'"port":1', b'"port":3'))
    store = open_store(tmp_path)
    assert store.blocks == {}
    assert "checksum" in store.corruption_error


def test_deleted_file_is_recreated_with_active_blocks(tmp_path):
    store = save_events(tmp_path, [make_block(2)])
    (tmp_path / "state.db").unlink()
    store.add_events([make_block(3)])
    assert store.commit()
    assert list(open_store(tmp_path).blocks) == [2, 3]


def test_newer_schema_version_is_rejected_and_not_modified(tmp_path):
    save_events(tmp_path, [make_block(2)]).close()
    with closing(sqlite3.connect(tmp_path / "state.db")) as connection:
        connection.execute(f"PRAGMA user_version = {database.SCHEMA_VERSION + 1}")
    original = (tmp_path / "state.db").read_bytes()
    store = open_store(tmp_path)
    assert not store.commit(durable=True)
    assert "upgrade ryu-ids" in store.write_error
    assert (tmp_path / "state.db").read_bytes() == original

"""Saved state survives clock steps, denied access and old versions of SQLite."""

import ctypes
import functools
import sqlite3
import time
from contextlib import contextmanager

import numpy as np
import pytest

from detectors.errors import InputError
from ryu_app.store import baseline_file, time_anchor
from ryu_app.store.parameters import MAX_CORRUPT_COPIES
from ryu_app.store.reader import EventReader
from ryu_app.store.writer import EventStore
from tests.unit.store.samples import make_alert, make_block

DAY = 86_400


def open_store(directory):
    """Open the store in `directory`, with a retention of 30 days."""
    return EventStore(directory / "state.db", 1000, 30)


def list_event_ids(directory):
    """Return the ids of the events stored in `directory`."""
    return [event.id for _, event in EventReader(directory).read_events()]


@pytest.fixture
def state_directory(tmp_path):
    """A closed store with the labelled alert 2, the active block 3 and a snapshot."""
    store = open_store(tmp_path)
    store.add_events([make_alert(2), make_block(3)])
    store.add_feedback(time.time(), 2, True)
    store.set_value("policy", "saved")
    store.close()
    return tmp_path


def shift_clocks(monkeypatch, wall_seconds, boot_seconds=0):
    """Advance the wall clock by `wall_seconds`, and the boot clock by `boot_seconds`."""
    get_wall_time, get_clock_time = time.time, time.clock_gettime
    monkeypatch.setattr(time, "time", lambda: get_wall_time() + wall_seconds)
    monkeypatch.setattr(time, "clock_gettime", lambda clock: get_clock_time(clock) + boot_seconds)


@contextmanager
def enforce_permissions():
    """Clear this thread's effective capabilities, so that file modes apply to root too."""
    libc, header, capabilities = ctypes.CDLL(None), (ctypes.c_uint32 * 2)(0x20080522), (ctypes.c_uint32 * 6)()
    assert libc.capget(header, capabilities) == 0
    effective, capabilities[0] = capabilities[0], 0
    assert libc.capset(header, capabilities) == 0
    try:
        yield
    finally:
        capabilities[0] = effective
        libc.capset(header, capabilities)


def test_forward_step_while_running_deletes_no_history(state_directory, monkeypatch):
    store, alert = open_store(state_directory), make_alert(4)
    shift_clocks(monkeypatch, 31 * DAY)
    store.add_events([alert])
    store.close()
    assert list_event_ids(state_directory) == [2, 3, 4]


@pytest.mark.parametrize("step_seconds", [-DAY, 7200, 31 * DAY])
def test_step_between_runs_keeps_history_and_remaining_block_time(state_directory, monkeypatch, step_seconds):
    shift_clocks(monkeypatch, step_seconds + 20, boot_seconds=20)
    for _ in range(2):
        store = open_store(state_directory)
        assert store.blocks[3].until - time.time() == pytest.approx(40, abs=10)
        store.close()
    assert list_event_ids(state_directory) == [2, 3]
    assert [feedback.subject.id for feedback in open_store(state_directory).list_feedback()] == [2]


def test_history_expires_by_elapsed_time_after_a_step(state_directory, monkeypatch):
    for wall_days, boot_days, expected_ids in ((400, 0, [2, 3, 4]), (29, 29, [2, 3, 4, 5]), (2, 2, [5, 6])):
        shift_clocks(monkeypatch, wall_days * DAY, boot_days * DAY)
        store = open_store(state_directory)
        store.add_events([make_alert(store.next_id)])
        store.close()
        assert list_event_ids(state_directory) == expected_ids


@pytest.mark.parametrize(("step_seconds", "expected_seconds_left"), [(-DAY, 60), (31 * DAY, 60 - 31 * DAY)])
def test_step_across_reboot_keeps_history_and_prolongs_no_block(
    state_directory, monkeypatch, step_seconds, expected_seconds_left
):
    monkeypatch.setattr(time_anchor, "read_boot_id", lambda: "another boot")
    shift_clocks(monkeypatch, step_seconds)
    store = open_store(state_directory)
    store.close()
    assert store.blocks[3].until - time.time() == pytest.approx(expected_seconds_left, abs=10)
    assert list_event_ids(state_directory) == [2, 3]


@pytest.mark.parametrize(("directory_mode", "expected_block_ids"), [(0o500, {3}), (0o000, set())])
def test_state_is_merged_once_directory_becomes_writable(state_directory, directory_mode, expected_block_ids):
    state_directory.chmod(directory_mode)
    with enforce_permissions():
        store = open_store(state_directory)
        assert store.blocks.keys() == expected_block_ids
        new_id = store.next_id
        store.add_events([make_block(new_id)])
        assert not store.commit(durable=True)
        state_directory.chmod(0o700)
        assert store.commit(durable=True)
    assert 3 < new_id < 2**31
    store = open_store(state_directory)
    assert (store.blocks.keys(), store.get_value("policy")) == ({3, new_id}, "saved")
    assert list_event_ids(state_directory) == [2, 3, new_id]


@pytest.mark.parametrize(("unsupported_text", "is_saved"), [("ON CONFLICT DO", True), ("ON CONFLICT", False)])
def test_unsupported_syntax_is_not_corruption(state_directory, monkeypatch, unsupported_text, is_saved):
    class OldConnection(sqlite3.Connection):
        def execute(self, statement, *parameters):
            return super().execute(statement.replace(unsupported_text, "SYNTAX ERROR"), *parameters)

    monkeypatch.setattr(sqlite3, "connect", functools.partial(sqlite3.connect, factory=OldConnection))
    store = open_store(state_directory)
    store.add_step(time.time(), {}, {"packets": 1})
    assert (store.commit(), store.corruption_error) == (is_saved, None)
    assert list_event_ids(state_directory) == [2, 3]


def test_corrupt_copies_are_bounded_and_the_largest_is_kept(tmp_path):
    for size in (9000, *range(200, 208)):
        for path in tmp_path.glob("state.db*"):
            path.unlink()
        (tmp_path / "state.db").write_bytes(b"x" * size)
        open_store(tmp_path).close()
    sizes = sorted(path.stat().st_size for path in tmp_path.glob("damaged-*.db"))
    assert (len(sizes), sizes[-2:]) == (MAX_CORRUPT_COPIES, [207, 9000])


def test_baseline_file_detects_corruption_and_newer_version(tmp_path, monkeypatch):
    path = tmp_path / "baseline.safetensors"
    baseline_file.write_baseline(path, {"rates": np.arange(4.0)})
    assert baseline_file.read_baseline(path)["rates"].tolist() == [0, 1, 2, 3]
    content = path.read_bytes()
    for corrupt_content in (b"", content[:-1], content[:-1] + b"!"):
        path.write_bytes(corrupt_content)
        with pytest.raises(ValueError, match=r"."):
            baseline_file.read_baseline(path)
    path.write_bytes(content)
    monkeypatch.setattr(baseline_file, "FORMAT_VERSION", 0)
    with pytest.raises(InputError, match="upgrade ryu-ids"):
        baseline_file.read_baseline(path)

"""Messaging, restarts and shutdown of supervised processes."""

import itertools
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from ryu_app.workers import supervisor
from ryu_app.workers.supervisor import SupervisedProcess


@pytest.fixture
def process_factory(monkeypatch):
    """A function that starts an entry point of child_programs.py. The processes are killed afterwards."""
    monkeypatch.syspath_prepend(Path(__file__).parent)
    processes = []

    def start_process(function_name, *arguments, **options):
        process = SupervisedProcess(function_name, f"child_programs:{function_name}", *arguments, **options)
        processes.append(process)
        process.start()
        return process

    yield start_process
    for process in processes:
        process.stop(timeout=0)


def collect_messages(process, message_count):
    """Receive from `process` until at least `message_count` messages have arrived, and return them."""
    messages = []
    while len(messages) < message_count:
        messages += process.receive_messages(30) or pytest.fail(f"timed out after receiving {messages}")
    return messages


def test_large_messages_and_log_records_are_delivered(process_factory, caplog):
    process = process_factory("echo_messages", lambda: ("hello",))
    process.send_message(large_message := os.urandom(5_000_000))
    assert collect_messages(process, 2) == ["hello", large_message]
    assert "hello from the child" in caplog.text


def test_full_queue_drops_only_oldest_droppable_messages(process_factory):
    process = process_factory("echo_messages", lambda: ("hello",), max_droppable_messages=2)
    process.send_message("topology", droppable=False)
    for poll_index in range(10):
        process.send_message(poll_index)
    process.send_message("command", droppable=False)
    assert collect_messages(process, 5) == ["hello", "topology", 8, 9, "command"]
    assert process.health.shed == 8


def test_killed_process_restarts_with_new_arguments_and_queued_messages(process_factory, caplog):
    start_counter = itertools.count(1)
    process = process_factory("echo_messages", lambda: (next(start_counter),))
    assert collect_messages(process, 1) == [1]
    os.kill(process.health.pid, signal.SIGKILL)
    while process.health.pid:
        process.receive_messages(0.01)
    process.send_message("queued", droppable=False)
    assert collect_messages(process, 2) == [2, "queued"]
    assert process.health.restarts == 1
    assert "the echo_messages process exited (Killed)" in caplog.text


def test_failing_process_restarts_after_exponential_backoff(process_factory, caplog, monkeypatch):
    monkeypatch.setattr(supervisor, "INITIAL_BACKOFF_SECONDS", 0.2)
    monkeypatch.setattr(supervisor, "MAX_BACKOFF_SECONDS", 0.8)
    start_times = []

    def record_start_time():
        start_times.append(time.time())
        return ()

    process = process_factory("raise_error", record_start_time)
    while process.health.restarts < 4:
        process.receive_messages(0.05)
    exit_records = [record for record in caplog.records if record.name == supervisor.__name__][:4]
    expected_delays = [0.2, 0.4, 0.8, 0.8]
    assert [record.args[2] for record in exit_records] == expected_delays
    for exit_record, restart_time, delay in zip(exit_records, start_times[1:], expected_delays, strict=True):
        assert restart_time - exit_record.created > 0.99 * delay
    assert "RuntimeError: expected failure" in caplog.text


def test_hung_process_is_killed_and_restarted(process_factory, caplog, monkeypatch):
    process = process_factory("ignore_input")
    collect_messages(process, 1)
    monkeypatch.setattr(supervisor, "HANG_TIMEOUT_SECONDS", 0.1)
    process.send_message(bytes(5_000_000))
    process.receive_messages(0.2)
    assert collect_messages(process, 1) == ["busy"]
    assert "process hung" in caplog.text


def test_stop_waits_for_process_to_handle_queued_messages(process_factory, tmp_path):
    process = process_factory("write_messages_on_exit", lambda: (tmp_path / "output",))
    process.send_message("first ")
    process.send_message("second")
    process.stop(timeout=30)
    assert (tmp_path / "output").read_text() == "first second"
    assert process.health.pid is None


@pytest.mark.parametrize("preamble", ["", "import eventlet; eventlet.monkey_patch(thread=False)"])
def test_busy_process_exits_when_parent_is_killed(preamble):
    if preamble:
        pytest.importorskip("ryu")
    program = f"""{preamble}
import os
from ryu_app.workers.supervisor import SupervisedProcess
process = SupervisedProcess("busy", "child_programs:ignore_input")
process.start()
assert process.receive_messages(30) == ["busy"]
print(process.health.pid, flush=True)
os.kill(os.getpid(), 9)"""
    # The child inherits the stdout pipe, so this call returns only after both processes have exited.
    parent = subprocess.run(
        [sys.executable, "-c", program], stdout=subprocess.PIPE, timeout=40, cwd=Path(__file__).parent
    )
    assert int(parent.stdout) > 0

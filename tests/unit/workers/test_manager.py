"""`ProcessManager` with real child processes. The test acts as the controller."""

import os
import signal
import threading
from contextlib import contextmanager, suppress
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

from detectors.errors import InputError
from detectors.flows.records import ENTRY
from ryu_app.api.client import ApiClient
from ryu_app.messages import Poll, SwitchFault, TopologyUpdate
from ryu_app.options import Options
from ryu_app.store.directory import StateDirectory
from ryu_app.store.reader import EventReader
from ryu_app.store.writer import EventStore
from ryu_app.workers.manager import ProcessManager
from ryu_app.workers.supervisor import SupervisedProcess
from tests.unit.store.samples import make_block
from topologies.processes import wait_until


@contextmanager
def run_manager(**options):
    """Run a process manager with `options`, and its receive loop, for the duration of the context."""
    manager = ProcessManager(Options(**{"api_port": 0, "detectors": "hybrid"} | options))
    stop_event = threading.Event()

    def discard_messages():
        while not stop_event.is_set():
            manager.receive_messages(0.1)

    manager.start()
    threading.Thread(target=discard_messages, daemon=True).start()
    try:
        yield manager
    finally:
        stop_event.set()
        manager.stop()


def wait_for_client(state_directory, status_field="ready"):
    """Return an API client for `state_directory` once `status_field` of the status is truthy."""

    def try_connect():
        with suppress(InputError):
            return (client := ApiClient(state_directory)).get_json("/api/status")[status_field] and client

    return wait_until(try_connect, f"`{status_field}` in the status", 180, 0.2)


def test_second_controller_refuses_same_state_directory_and_first_recovers_from_freezes(tmp_path):
    with run_manager(state_dir=tmp_path):
        client = wait_for_client(tmp_path)
        with pytest.raises(InputError, match="another controller is using state_dir"):
            ProcessManager(Options(state_dir=tmp_path, api_port=0)).start()
        (block,) = client.post_json("/api/blocks", who="1:1")["blocked"]
        engine_pid, api_pid = (child["pid"] for child in client.get_json("/api/status")["children"][:2])

        os.kill(engine_pid, signal.SIGSTOP)
        wait_until(lambda: not client.get_json("/api/status")["ready"], "the report", interval=0.2)
        assert client.get_json("/api/status")["faults"] == ["the engine process is not responding"]
        assert "ryu_ids_ready 0.0" in client.send_request("GET", "/metrics").text
        os.kill(api_pid, signal.SIGSTOP)
        children = wait_for_client(tmp_path).get_json("/api/status")["children"]
        assert [child["restarts"] for child in children[:2]] == [1, 1]
        assert [active["id"] for active in client.get_json("/api/blocks")["blocks"]] == [block["id"]]


def test_state_directory_is_locked_once_it_is_accessible(tmp_path, monkeypatch):
    monkeypatch.setattr(SupervisedProcess, "start", lambda _: None)
    (obstacle := tmp_path / "parent").touch()
    with run_manager(state_dir=obstacle / "state"):
        obstacle.unlink()
        wait_until(StateDirectory(obstacle / "state").is_locked, "the lock", interval=0.1)
    assert not StateDirectory(obstacle / "state").is_locked()


def test_client_sends_no_token_to_listener_in_stale_address_file(tmp_path):
    received_headers = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            received_headers.append(f"{self.path} {self.headers}")
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"proof": ""}')

    directory = StateDirectory.from_path(tmp_path)
    descriptor, token = directory.acquire_lock(), directory.load_or_generate_token()
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        directory.write_api_files(token, [f"http://127.0.0.1:{server.server_port}"])
        with pytest.raises(InputError, match="cannot reach the controller's API"):
            ApiClient(tmp_path).get_json("/api/status")
    os.close(descriptor)
    assert [token in headers for headers in received_headers] == [False]


def test_restart_releases_only_expired_blocks_and_those_of_other_mode(tmp_path):
    store, manual_block = (
        EventStore(tmp_path / "state.db", 100, 1),
        replace(make_block(2), detector="operator"),
    )
    active_block = replace(manual_block, until=manual_block.at + 3600)
    expired_block = replace(manual_block, id=3, until=manual_block.at - 1)
    store.add_events([active_block, expired_block, make_block(4)])
    store.set_value("policy", {"hosts": [{"from": "another version"}]})
    store.close()
    with run_manager(state_dir=tmp_path, mode="alert"):
        client = wait_for_client(tmp_path)
        assert [block["id"] for block in client.get_json("/api/blocks")["blocks"]] == [2]
        assert "unsupported format" in client.get_json("/api/status")["faults"][0]


def test_polls_are_recorded_and_switch_faults_appear_in_status(tmp_path):
    with run_manager(state_dir=tmp_path, record_dir=tmp_path / "polls") as manager:
        client, entries = wait_for_client(tmp_path), np.zeros(1, ENTRY)
        entries["packets"], entries["bytes"] = 1, 60
        manager.send_message(Poll(manager.clock.get_time(), entries, {}))
        manager.send_message(SwitchFault(manager.clock.get_time(), 7, "its table is full"))
        assert client.get_json("/api/status")["faults"] == ["switch 7: its table is full"]
        for path in ("/api/models/rollback", "/api/models/undo"):
            with pytest.raises(InputError, match="99"):
                client.post_json(path, version=99)

        manager.send_message(TopologyUpdate({1: "learn", 2: "learn"}, frozenset({(1, 1)}), frozenset()))
        (block,) = client.post_json("/api/blocks", who="1:1", seconds=1)["blocked"]
        wait_until(lambda: not client.get_json("/api/blocks")["blocks"], "the block to end without a poll")
        (release,) = EventReader(tmp_path).list_events("release", 10)
        assert release["at"] == pytest.approx(block["at"] + 1)

        conditions = {1: ("has no meters",)}
        manager.send_message(TopologyUpdate({1: "learn"}, frozenset(), frozenset(), conditions=conditions))
        status = client.get_json("/api/status")
        assert (status["missing_switches"], status["faults"][0]) == ([2], "switch 1 has no meters")
    assert len(list(tmp_path.glob("polls/*.parquet"))) == 1


def test_status_reports_engine_startup_error(tmp_path):
    (tmp_path / "broken.safetensors").write_text("corrupt")
    with run_manager(state_dir=tmp_path, model=tmp_path / "broken.safetensors"):
        client = wait_for_client(tmp_path, "faults")
        assert "broken.safetensors" in client.get_json("/api/status")["faults"][0]
        assert "ryu_ids_ready 0.0" in client.send_request("GET", "/metrics").text
        with pytest.raises(InputError, match="the engine is starting"):
            client.post_json("/api/unblock", all=True)


def test_start_raises_if_model_file_is_missing(tmp_path):
    with pytest.raises(InputError, match="no such file"):
        ProcessManager(Options(state_dir=tmp_path, model=tmp_path / "absent")).start()

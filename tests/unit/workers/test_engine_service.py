"""What the engine's service saves and restores. The test calls it directly, without child processes."""

import shutil
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from detectors.baseline.hosts import Host
from detectors.errors import InputError
from detectors.flows.addresses import format_mac, parse_ip
from detectors.flows.records import ENTRY, UDP, UNLABELLED
from ryu_app.clock import Clock, ClockDriver
from ryu_app.messages import EngineReady, InheritedBlock, InheritedRelease, Poll, TopologyUpdate
from ryu_app.options import Options
from ryu_app.store.directory import StateDirectory
from ryu_app.store.reader import EventReader
from ryu_app.workers import engine_service, snapshots, training
from ryu_app.workers.commands import CommandHandler
from ryu_app.workers.controller_state import ControllerState
from ryu_app.workers.event_outputs import EventOutputs
from ryu_app.workers.requests import EngineReport
from tests.unit.store.samples import make_alert, make_block
from tests.unit.store.test_data_safety import enforce_permissions


@pytest.fixture
def start_service(tmp_path, monkeypatch):
    """A function that starts a service with its state in `tmp_path`. It returns it, and the sent messages."""
    monkeypatch.setattr(training.ProcessWorker, "start", lambda _: None)
    monkeypatch.setattr(engine_service, "compile_kernels", lambda *_: None)

    def start(clock=None):
        messages = []
        channel = SimpleNamespace(send_message=messages.append, send_heartbeat=lambda: None)
        options = Options(detectors="hybrid", keep_days=36_500)
        service = engine_service.EngineService(channel, options, StateDirectory(tmp_path), clock or Clock())
        service.restore_state(ControllerState().build_initial_state())
        return service, messages

    return start


def get_last_message(messages, message_class):
    """Return the last of `messages` that is a `message_class`."""
    return [message for message in messages if isinstance(message, message_class)][-1]


def send_dns_traffic(service, seconds):
    """Pass `service` the polls of one answered DNS query every 2 s, and advance its clock by `seconds`."""
    for index in range(seconds // 2):
        entries = np.zeros(2, ENTRY)
        for entry, (source, target) in zip(entries, ((1, 2), (2, 1)), strict=True):
            entry["mac"], entry["dst_mac"], entry["switch"], entry["port"] = source, target, 1, source
            entry["src_hi"], entry["src_lo"] = parse_ip(f"10.0.0.{source}")
            entry["dst_hi"], entry["dst_lo"] = parse_ip(f"10.0.0.{target}")
        entries["sport"], entries["dport"] = (40_000 + index, 53), (53, 40_000 + index)
        entries["proto"], entries["label"], entries["age"] = UDP, UNLABELLED, (1.0, 0.99)
        entries["packets"], entries["bytes"] = 1, (80, 120)
        service.clock.start_monotonic -= 2
        service.process_poll(Poll(service.clock.get_time(), entries, {}))


def test_restart_keeps_baseline_and_warmup(start_service, caplog):
    caplog.set_level("INFO")
    service, _ = start_service()
    send_dns_traffic(service, 300)
    expected = CommandHandler(service).get_baseline()
    service.close()
    assert 0.3 < expected["warmup"]["progress"] < 0.6
    assert [(row["server"], row["service"]) for row in expected["services"]] == [("10.0.0.2", "udp/53")]
    assert "warm-up at 20%" in caplog.text
    baseline = CommandHandler(start_service()[0]).get_baseline()
    assert baseline["warmup"] == expected["warmup"]
    assert baseline["services"] == expected["services"]


def test_corrupt_baseline_is_moved_and_reported(start_service, tmp_path):
    (tmp_path / "baseline.safetensors").write_text("corrupt")
    service, messages = start_service()
    service.close()
    assert "baseline.damaged" in get_last_message(messages, EngineReport).faults[0]
    assert (tmp_path / "baseline.damaged").read_text() == "corrupt"
    assert get_last_message(start_service()[1], EngineReport).faults == ()


def test_unreadable_state_is_merged_when_it_becomes_readable(start_service, tmp_path):
    service, _ = start_service()
    send_dns_traffic(service, 100)
    (saved_block,) = CommandHandler(service).block_host("1:7", 3600).blocked
    progress = service.engine.anomaly_path.get_status()["progress"]
    service.close()
    for name in ("state.db", "baseline.safetensors"):
        (tmp_path / name).chmod(0)
    with enforce_permissions():
        service, messages = start_service()
        (new_block,) = service.engine.block_host(service.clock.get_time(), "1:8", 3600)
        assert not service.publish_events([new_block], durable=True)
    assert service.publish_events([], durable=True)
    expected_ids = {saved_block.id, new_block.id}
    assert {block.id for block in get_last_message(messages, EngineReady).blocks} == expected_ids
    service.close()
    engine = start_service()[0].engine
    assert (len(expected_ids), engine.blocks.keys()) == (2, expected_ids)
    assert engine.anomaly_path.get_status()["progress"] == progress > 0


def test_released_state_keeps_hosts_and_verdicts(start_service, data, tmp_path, monkeypatch):
    released_directory = data.parent / "released" / "8fb5950" / "state"
    shutil.copytree(released_directory, tmp_path, dirs_exist_ok=True)
    for path in (tmp_path, *tmp_path.rglob("*")):
        path.chmod(0o700)
    save_time = EventReader(tmp_path).read_timeline()[-1][1]
    monkeypatch.setattr(time, "time", lambda: save_time + 10)
    service, messages = start_service()
    commands = CommandHandler(service)
    assert get_last_message(messages, EngineReport).faults == ()
    assert [block.ip for block in commands.list_blocks()] == ["10.0.0.3"]
    assert commands.get_baseline()["host_count"] >= 3
    (verdict,) = commands.list_verdicts()
    assert (verdict.id, verdict.verdict, bool(verdict.reach)) == (2, "benign", True)
    commands.withdraw_feedback(verdict.id)
    assert commands.list_verdicts() == commands.list_suppressions() == []


def test_verdict_can_be_withdrawn_after_its_alert_is_deleted(start_service):
    service, _ = start_service()
    commands = CommandHandler(service)
    service.engine.apply_feedback(service.clock.get_time(), replace(make_alert(7), features=()), False)
    assert [(verdict.id, verdict.at) for verdict in commands.list_verdicts()] == [(7, None)]
    commands.withdraw_feedback(7)
    assert commands.list_suppressions() == []
    with pytest.raises(InputError, match="no verdict on 7"):
        commands.withdraw_feedback(7)


def test_host_under_a_target_rule_is_listed_once(start_service):
    service, _ = start_service()
    send_dns_traffic(service, 10)
    block = replace(make_block(9), rule=replace(make_block(9).rule, src="10.0.0.1", dst="10.0.0.2"))
    service.engine.restore_state(service.clock.get_time(), [block], None, 10)
    hosts = CommandHandler(service).get_topology().hosts
    assert [(host.ip, host.block) for host in hosts] == [("10.0.0.1", 9), ("10.0.0.2", None)]


def test_hosts_of_large_site_are_saved_in_steps_and_listed_up_to_limit(start_service, monkeypatch):
    monkeypatch.setattr(snapshots, "SNAPSHOT_HOSTS_PER_STEP", 200)
    monkeypatch.setattr(snapshots, "SNAPSHOT_INTERVAL_FACTOR", 0)
    monkeypatch.setattr(snapshots, "MIN_SNAPSHOT_INTERVAL_SECONDS", 0)
    service, _ = start_service()
    now = service.clock.get_time()
    for index in range(1, 501):
        ip = f"10.1.{index // 250}.{index % 250}"
        service.engine.baseline.hosts.add_host(Host(1, index, format_mac(index), ip, now, now))
    commands, saved_counts = CommandHandler(service), []
    (block,) = commands.block_host("1:499", 60).blocked
    for _ in range(3):
        service.snapshots.store_if_due()
        saved_counts.append(len(service.store.get_value("policy")["hosts"]))
    assert saved_counts == [0, 0, 500]
    assert service.store.get_value("policy") == service.engine.create_snapshot()
    topology = commands.get_topology()
    assert (len(topology.hosts), topology.hosts_left_out, topology.hosts[-1].block) == (300, 200, block.id)


def test_unblock_releases_blocks_of_previous_controller_and_new_ids_avoid_theirs(start_service):
    service, messages = start_service()
    send_dns_traffic(service, 10)
    blocks = InheritedBlock(70, (1, 1), format_mac(1), None), InheritedBlock(71, (1, 3), None, None)
    ports = frozenset({(1, 1), (1, 2), (1, 3)})
    service.update_topology(TopologyUpdate({1: "learn"}, ports, frozenset(), inherited_blocks=blocks))
    commands = CommandHandler(service)
    for selector, expected_block in (("10.0.0.1", blocks[0]), ("1:3", blocks[1]), (None, blocks[1])):
        assert str(expected_block) in commands.unblock_host(selector).message
        assert get_last_message(messages, InheritedRelease).block == expected_block
    with pytest.raises(InputError, match="no block matches"):
        commands.unblock_host("10.0.0.2")
    assert commands.block_host("1:2", 60).blocked[0].id > 71


def test_replay_clock_waits_for_confirmation_of_new_block(start_service, tmp_path):
    driver = ClockDriver(tmp_path)
    service, _ = start_service(Clock(state_dir=tmp_path))
    service.process_poll(Poll(1, np.zeros(0, ENTRY), {}))
    (block,) = service.engine.block_host(1, "1:1", 60)
    service.publish_events([block])
    service.process_poll(Poll(2, np.zeros(0, ENTRY), {}))
    assert driver.read_progress() == 1
    service.confirm_block(block.id)
    assert driver.read_progress() == 2


def test_lost_recording_is_a_fault_until_the_next_write(tmp_path):
    outputs = EventOutputs(Options(record_dir=tmp_path / "polls"), StateDirectory(tmp_path))
    faults = []
    for change_directory in (Path.rmdir, Path.mkdir):
        change_directory(tmp_path / "polls")
        outputs.record_poll(1, np.zeros(1, ENTRY))
        outputs.flush_recording()
        faults.append([fault.partition(" in ")[0] for fault in outputs.list_faults()])
    assert faults == [["lost 1 polls of the recording"], []]

"""When a process without heartbeats is reported and killed, on a simulated clock."""

import os

import pytest

from ryu_app.workers import heartbeat
from ryu_app.workers.heartbeat import HeartbeatMonitor
from ryu_app.workers.training import ProcessWorker


def find_kill_time(monkeypatch, monitor, cpu_share, has_started=True):
    """Return when `monitor` kills a silent process that gets `cpu_share` of a core, or None after 60 s."""
    monitor.reset_state(0)
    if has_started:
        monitor.record_heartbeat(0)
    for now in (tick / 2 for tick in range(120)):
        monkeypatch.setattr(heartbeat, "read_main_thread_state", lambda _, now=now: (now * cpu_share, False))
        if monitor.find_kill_reason(now, 1):
            return now
    return None


@pytest.mark.parametrize("cpu_share", [0, 1])
def test_stopped_or_spinning_process_is_reported_in_5_and_killed_in_15_seconds(monkeypatch, cpu_share):
    monitor = HeartbeatMonitor()
    assert 5 < find_kill_time(monkeypatch, monitor, cpu_share) < 15
    assert (monitor.is_overdue(2), monitor.is_overdue(4.5)) == (False, True)


def test_starved_or_compiling_process_is_not_killed(monkeypatch):
    assert find_kill_time(monkeypatch, HeartbeatMonitor(), cpu_share=0.1) is None
    assert find_kill_time(monkeypatch, HeartbeatMonitor(), cpu_share=1, has_started=False) is None
    assert find_kill_time(monkeypatch, HeartbeatMonitor(), cpu_share=0, has_started=False)


def test_slow_step_gets_more_time_after_each_kill(monkeypatch):
    monitor = HeartbeatMonitor()
    assert [find_kill_time(monkeypatch, monitor, 1) for _ in range(3)] == [13.5, 22.5, 40.5]


@pytest.mark.parametrize(("is_runnable", "expected_times"), [(False, [2, 2.5]), (True, [])])
def test_process_without_cpu_use_is_stalled_in_2_seconds_unless_it_is_runnable(
    monkeypatch, is_runnable, expected_times
):
    monkeypatch.setattr(heartbeat, "read_main_thread_state", lambda _: (1, is_runnable))
    monitor = HeartbeatMonitor()
    monitor.record_heartbeat(0)
    check_times = [0.5, 1, 1.5, 2, 2.5]
    stall_times = [now for now in check_times if not monitor.find_kill_reason(now, 1) and monitor.is_stalled]
    assert stall_times == expected_times


def test_training_worker_may_compute_for_minutes_but_not_freeze(monkeypatch):
    monitor = ProcessWorker("iforest").process.heartbeat_monitor
    assert find_kill_time(monkeypatch, monitor, cpu_share=1) is None and not monitor.is_overdue(60)
    assert find_kill_time(monkeypatch, monitor, cpu_share=0) < 15


def test_state_of_this_process_is_read():
    cpu_seconds, is_runnable = heartbeat.read_main_thread_state(os.getpid())
    assert 0 < cpu_seconds <= sum(os.times()[:2]) + 0.1 and is_runnable

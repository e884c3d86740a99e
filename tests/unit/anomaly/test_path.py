"""The anomaly path on generated sites: one host changes, or the site does."""

from functools import cache

import numpy as np
import pytest

from benchmarks.changing_site import (
    HOUR,
    Site,
    get_server,
    get_users,
    make_attack,
    make_crowd,
    make_rollout,
    sample_times,
)
from benchmarks.usage_rows import aggregate_trace, find_fixed_factor_rule_times, find_rule_times, run_path
from detectors.anomaly import AnomalyPath, Finding
from detectors.baseline import usage_parameters
from detectors.baseline.usage import UsageBaseline
from detectors.events import Drift
from detectors.model import DETECTORS
from detectors.settings import Settings

ATTACKER_IP, CHANGE_TIME = "10.0.0.10", 900


def aggregate_site(*extras, seconds=1800):
    return aggregate_trace(Site(1, 12, extras=extras).generate_trace(seconds))


@cache
def aggregate_attack(kind, rate):
    return aggregate_site(make_attack(kind, CHANGE_TIME, rate))


def list_results(windows, result_type, path=None):
    results = run_path(windows, path or AnomalyPath(Settings(), UsageBaseline()))
    return [(now, result) for now, result in results if isinstance(result, result_type)]


@pytest.mark.parametrize("name", DETECTORS)
@pytest.mark.parametrize(
    ("kind", "service", "is_single_target"),
    [("worm", "tcp/445", False), ("database_guessing", "tcp/3306", True)],
)
def test_each_detector_alerts_then_requests_service_rule(name, kind, service, is_single_target):
    path = AnomalyPath(Settings(detectors=(name,)), UsageBaseline())
    (alert_time, alert), *blocks = list_results(aggregate_attack(kind, 4), Finding, path)
    assert alert.action == "alert" and "connections (usually up to" in alert.reason
    assert CHANGE_TIME + 100 < alert_time < blocks[0][0] <= CHANGE_TIME + 180
    assert {
        (block.action, block.detector, block.ip, block.service, block.is_single_target) for _, block in blocks
    } == {("block", name, ATTACKER_IP, service, is_single_target)}
    assert blocks[-1][0] > 1750  # it never becomes usual


def test_attack_below_fixed_factor_is_stopped():
    windows = aggregate_attack("spam", 0.5)
    assert not find_fixed_factor_rule_times(windows, 8)
    assert list(find_rule_times(windows, Settings())) == [(ATTACKER_IP, "tcp/25")]


def test_volume_on_one_connection_raises_one_alert_only():
    def add_backup(builder, site, start, end):
        builder.add_tcp(CHANGE_TIME, get_users(builder, 1), get_server(builder, "files"), 873, 2e9, 1e6, 800)

    ((_, finding),) = list_results(aggregate_site(add_backup), Finding)
    assert (finding.action, finding.service, finding.is_volume_only) == ("alert", "tcp/873", True)


def test_connections_held_open_with_rare_keep_alives_draw_rule():
    def add_idle_connections(builder, site, start, end):
        times, user = sample_times(builder, CHANGE_TIME, CHANGE_TIME + 50, 7), get_users(builder, 1)
        builder.add_tcp(times, user, get_server(builder, "files"), 1883, 900, 900, 850, round_trips=10)

    assert list(find_rule_times(aggregate_site(add_idle_connections), Settings())) == [
        (ATTACKER_IP, "tcp/1883")
    ]


@pytest.mark.parametrize(("rate", "response_bytes", "rule_count"), [(1, 0, 0), (1, 90, 1), (3, 0, 1)])
def test_one_way_datagrams_draw_rule_only_when_loud(rate, response_bytes, rule_count):
    def add_datagrams(builder, site, start, end):
        times, server = np.arange(CHANGE_TIME, end, 1 / rate), get_server(builder, "metrics")
        builder.add_udp(times, get_users(builder, 1), server, 8125, 60, response_bytes)
        builder.add_udp(np.arange(0, end, 30), get_users(builder, 1, 1), server, 8125, 60, 90)

    assert len(find_rule_times(aggregate_site(add_datagrams), Settings())) == rule_count


@pytest.mark.parametrize(
    ("port", "target_count", "rate"),
    [(8081, 1, 1), (9182, 12, 0.8), (9100, 20, 1.8)],
    ids=["heartbeat", "new poller", "more of the usual requests"],
)
def test_quiet_job_without_a_second_sign_raises_one_alert_only(port, target_count, rate):
    def add_job(builder, site, start, end):
        times = np.arange(CHANGE_TIME, end, 1 / rate)
        targets = np.resize(get_users(builder, target_count, 1), len(times))
        builder.add_tcp(times, get_users(builder, 1), targets, port, 220, 14e3, 0.1)

    assert [finding.action for _, finding in list_results(aggregate_site(add_job), Finding)] == ["alert"]


def test_poller_whose_bursts_drift_across_window_boundaries_is_no_anomaly():
    def add_polls(builder, site, start, end):
        targets = builder.make_local_hosts(100 + np.arange(40))
        for burst_time in np.arange(0, end, 30):
            times = burst_time + (1 if burst_time < CHANGE_TIME else 6) + np.arange(40) / 8
            builder.add_tcp(times, get_users(builder, 1), targets, 9182, 220, 14e3, 0.1)

    assert not list_results(aggregate_site(add_polls), Finding)


def test_new_server_is_not_blamed_for_calling_its_backend():
    def add_backend_calls(builder, site, start, end):
        times, server = sample_times(builder, CHANGE_TIME + 20, end, 4), get_server(builder, "metrics")
        builder.add_tcp(times, server, get_server(builder, "database"), 5433, 700, 3000)

    rollout = make_rollout(CHANGE_TIME, 8088, 0.5, spread_seconds=30)
    assert not find_rule_times(aggregate_site(rollout, add_backend_calls), Settings())
    assert list(find_rule_times(aggregate_site(add_backend_calls), Settings())) == [("10.0.0.7", "tcp/5433")]


def test_rollout_is_drift_for_each_detector_and_becomes_usual():
    usage, windows = UsageBaseline(), aggregate_site(make_rollout(CHANGE_TIME, 8125, 3, spread_seconds=120))
    results = list_results(windows, Finding | Drift, AnomalyPath(Settings(), usage))
    assert {type(result) for _, result in results} == {Drift}
    assert {drift.detector for _, drift in results if "now usual" in drift.outcome} == set(DETECTORS)
    assert all("hosts rose together on tcp/8125" in drift.moved for _, drift in results)
    assert (
        usage.list_usual_rates()[0]["service"] == "tcp/8125"
        and usage.list_usual_rates()[0]["connections"] > 45
    )


def test_last_hosts_of_rollout_draw_rules_only_without_adaptation():
    def add_agents(builder, site, start, end):
        for index, user in enumerate(get_users(builder, 8)):
            times = sample_times(builder, CHANGE_TIME, end if index < 2 else 1600, 2)
            builder.add_tcp(times, user, get_server(builder, "metrics"), 8125, 600, 120)

    windows = aggregate_site(add_agents, seconds=2100)
    assert not find_rule_times(windows, Settings())
    assert len(find_rule_times(windows, Settings(), frozen=True)) == 2


def test_server_is_not_blamed_for_load_that_it_relays():
    windows = aggregate_site(make_crowd(CHANGE_TIME, 900))
    assert list(find_fixed_factor_rule_times(windows, 8)) == [("10.0.0.2", "tcp/3306")]
    assert not find_rule_times(windows, Settings())


@pytest.mark.parametrize("infection_seconds", [0, 20, 70])
def test_spreading_worm_does_not_become_usual(infection_seconds):
    copies = [
        make_attack("worm", CHANGE_TIME + infection_seconds * index, 2, user_index=index)
        for index in range(8)
    ]
    windows = aggregate_site(*copies)
    assert set(find_rule_times(windows, Settings())) == {
        (f"10.0.0.{10 + index}", "tcp/445") for index in range(8)
    }
    assert not list_results(windows, Drift)


def test_ramp_over_hours_does_not_become_usual(monkeypatch):
    windows = aggregate_site(make_attack("database_guessing", CHANGE_TIME, 0.1, 2400), seconds=4 * HOUR)
    assert list(find_rule_times(windows, Settings())) == [(ATTACKER_IP, "tcp/3306")]
    monkeypatch.setattr(usage_parameters, "HEADROOM_RATIO", 1e6)
    assert not find_rule_times(windows, Settings())


def test_warm_up_takes_ten_minutes_and_survives_restart():
    windows, usage, restored = aggregate_attack("worm", 4), UsageBaseline(), UsageBaseline()
    run_path(windows[:15], AnomalyPath(Settings(), usage))
    restored.load_arrays(usage.to_arrays())
    path = AnomalyPath(Settings(), restored)
    assert path.get_status() == {"ready": False, "progress": 0.5, "remaining_seconds": 300}
    run_path(windows[15:30], path)
    assert path.get_status()["ready"]
    assert {finding.ip for _, finding in list_results(windows[30:], Finding, path)} == {ATTACKER_IP}


def test_suspects_rate_during_warm_up_is_usual_for_it_alone():
    usage = UsageBaseline()
    path = AnomalyPath(Settings(), usage)
    for now, rows in aggregate_site(make_attack("spam", 0, 3), seconds=900):
        findings, _ = path.step(now, [], lambda flows: np.asarray(flows["dport"] == 25), rows)
        assert not findings
    assert usage.is_warm and "tcp/25" not in {row["service"] for row in usage.list_usual_rates()}

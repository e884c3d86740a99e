"""The default model, with every detector, on scenario seeds that it was not trained on."""

import numpy as np
import pytest

from benchmarks.scenario_results import add_benign_scenario, evaluate_scenario
from detectors.analysis import analyze
from detectors.engine import Engine
from detectors.errors import InputError
from detectors.events import Alert, AttackKind, Block, Release
from detectors.model import DEFAULT_MODEL_PATH, Model
from detectors.settings import Settings
from detectors.simulation.polling import iter_poll_times
from detectors.simulation.virtual_switch import VirtualSwitch
from tests.unit.traffic import make_trace
from topologies.scenarios import ATTACKS, BENIGN, scenario
from topologies.scenarios.builder import TrafficBuilder, make_hosts
from topologies.scenarios.training_set import build_training_set

SHORT_SCAN = ("port-scan", 0)  # this scan ends before its block is issued


@pytest.fixture(scope="module")
def model():
    return Model.load()


@pytest.mark.parametrize(
    ("name", "seed"), [(name, seed) for name in ATTACKS for seed in (0, 2) if (name, seed) != SHORT_SCAN]
)
def test_attack_is_blocked_without_false_positives(model, name, seed):
    result = evaluate_scenario(add_benign_scenario(name, seed), seed, model, Settings())
    assert result.stopped and not result.false_blocks
    assert not result.anomaly_rules


def test_short_scan_gets_only_its_source_blocked_after_it_ends(model):
    name, seed = SHORT_SCAN
    trace = scenario(add_benign_scenario(name, seed), seed, 900)
    (exchanges,) = trace.iter_chunks()
    start_times = exchanges["start"][exchanges["label"] > 0]
    (block,) = analyze(trace, model, Settings()).blocks
    assert (block.ip, block.rule.src) == ("10.0.0.1", None)
    assert start_times.max() < block.at < start_times.min() + 2


@pytest.mark.parametrize("name", BENIGN)
def test_benign_scenario_produces_no_blocks(model, name):
    results = [evaluate_scenario(name, seed, model, Settings()) for seed in range(2)]
    assert [(result.false_blocks, result.anomaly_rules) for result in results] == [((), ())] * 2


def test_alert_names_attack_kind_and_deviating_features(model):
    events = analyze(scenario("port-scan"), model, Settings()).events
    alert = next(event for event in events if isinstance(event, Alert))
    assert (alert.ip, alert.kind) == ("10.0.0.1", AttackKind.PORT_SCAN)
    assert "ports with failed connections" in alert.reason and "(usually " in alert.reason


def test_labels_affect_metrics_but_not_events(model):
    labelled_trace, unlabelled_trace = scenario("web+campaign"), scenario("web+campaign")
    next(unlabelled_trace.iter_chunks())["label"], unlabelled_trace.classes = -1, ()
    labelled, unlabelled = (analyze(trace, model, Settings()) for trace in (labelled_trace, unlabelled_trace))
    assert labelled.blocks and labelled.events == unlabelled.events
    assert labelled.metrics and unlabelled.metrics is None and unlabelled.attack_packets is None


def test_alert_mode_drops_no_packets(model):
    result = analyze(scenario("demo"), model, Settings(mode="alert"))
    assert [block.enforced for block in result.blocks] == [False]
    assert result.attack_packets.passed == result.attack_packets.total


def test_block_expires_although_blocked_benign_traffic_keeps_failing(model):
    trace = scenario("demo")
    (demo,), (office,) = trace.iter_chunks(), scenario("office", seconds=600).iter_chunks()
    web = office[office["dport"] == 80]
    web["mac"], web["src_lo"] = demo[demo["label"] > 0][["mac", "src_lo"]][0]
    exchanges = np.concatenate([demo, web], dtype=demo.dtype)
    trace.iter_chunks = lambda: iter([exchanges[exchanges["start"].argsort(kind="stable")]])
    events = [
        event for event in analyze(trace, model, Settings()).events if isinstance(event, Block | Release)
    ]
    assert [type(event) for event in events] == [Block, Release]
    assert events[1].at < 120  # the flood ends at 17 s, and a block outlasts it by a minute


@pytest.mark.parametrize("is_spoofed", [False, True])
@pytest.mark.parametrize("rate", [40, 500, 2000])
def test_flood_of_working_service_stays_blocked_until_it_ends(model, rate, is_spoofed):
    builder = TrafficBuilder(0)
    builder.end_time = 400
    for client in builder.local_hosts[:4]:
        builder.add_tcp(np.arange(1, 400, 2), client, builder.victim, 80, 300, 4000)
    start_times, builder.label = np.arange(10, 200, 1 / rate), 1
    sources = builder.attacker
    if is_spoofed:
        sources = make_hosts(builder.attacker["mac"], builder.sample_remote_hosts(len(start_times))["ip"])
    builder.add_failed_syn(start_times, sources, builder.victim, 80, False)
    events = analyze(make_trace(builder.build_exchanges()), model, Settings()).events
    block, release = (event for event in events if isinstance(event, Block | Release))
    assert block.ip == "10.0.0.1" and block.at < 15 and 200 < release.at < 330


def test_engine_expires_idle_host_after_one_day_and_retains_active_hosts(model):
    builder = TrafficBuilder(0)
    builder.end_time = 90_000
    active_client, idle_client = builder.local_hosts[2:4]
    builder.add_tcp(np.arange(1, 90_000, 120), active_client, builder.victim, 80, 300, 4000)
    builder.add_tcp(np.arange(1, 600, 120), idle_client, builder.victim, 80, 300, 4000)
    settings = Settings(detectors=["hybrid"], poll_interval=10)
    engine = Engine(model, settings)
    switch = VirtualSwitch(make_trace(builder.build_exchanges()).iter_chunks(), settings.idle_timeout)
    hosts_by_hour = {}
    for now in iter_poll_times(switch, engine.connection_tracker, settings.poll_interval):
        engine.step(now, switch.poll_entries(now))
        hosts_by_hour[now // 3600] = engine.list_hosts()
    assert (len(hosts_by_hour[23]), len(hosts_by_hour[24])) == (3, 2)
    assert all(host.first_seen < 60 for host in hosts_by_hour[24])


def test_default_model_file_is_under_two_megabytes():
    assert DEFAULT_MODEL_PATH.stat().st_size < 2_000_000


def test_training_set_is_deterministic_and_contains_every_attack():
    first, second = build_training_set(1), build_training_set(1)
    np.testing.assert_array_equal(first.X, second.X)
    assert np.isfinite(first.X).all() and set(first.y) == set(range(len(ATTACKS) + 1))


def test_misspelt_scenario_name_raises_error_with_suggestion():
    with pytest.raises(InputError, match="try syn-flood"):
        scenario("web+sin-flood")

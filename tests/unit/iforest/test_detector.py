import numpy as np
import pytest

from benchmarks.cases.iforest_drift import count_windows_to_detection, record_windows
from benchmarks.drift_scenarios import CHANGES, add_office_traffic, build_trace, generate_site, make_users
from detectors.adaptation import Panel
from detectors.analysis import analyze
from detectors.events import Block, Drift
from detectors.examples import Examples
from detectors.flows.records import BENIGN, PSEUDO_LABEL, TRUTH
from detectors.iforest.forest import IncrementalForest
from detectors.iforest.isolation import AnomalyRate, IsolationModel
from detectors.iforest.parameters import LIVE_FOREST_PARAMETERS, ForestParameters
from detectors.model import DETECTORS
from detectors.settings import Settings
from tests.unit.adaptation.samples import (
    get_attack_features,
    get_benign_features,
    load_default_model,
    make_flows,
)
from topologies.scenarios import scenario
from topologies.scenarios.builder import TrafficBuilder

IFOREST_ONLY = Settings(detectors=("iforest",), poll_interval=5)


def get_blocked_ips(events):
    return {event.ip for event in events if isinstance(event, Block)}


def test_drift_factor_matches_equation_7_and_requires_significance():
    assert AnomalyRate(1000, 0.0879, 0.03).drift_factor == pytest.approx(2.93)
    assert AnomalyRate(1000, 0.0879, 0.03).is_drift
    assert not AnomalyRate(58, 0.0879, 0.03).is_drift
    assert not AnomalyRate(100_000, 0.0578, 0.03).is_drift


def test_isolation_model_flags_one_percent_of_inliers_and_most_outliers():
    rng = np.random.default_rng(0)
    model = IsolationModel.fit(rng.normal(size=(5000, 6)).astype(np.float32), rng)
    assert model.measure_anomaly_rate(rng.normal(size=(5000, 6))).rate == pytest.approx(0.01, abs=0.007)
    assert model.measure_anomaly_rate(rng.normal(4, size=(200, 6))).rate > 0.95


def test_replace_oldest_trees_retains_old_get_attack_features():
    rng = np.random.default_rng(0)

    def sample_cluster(centre, label, row_count=100):
        return Examples.of(rng.normal(centre, size=(row_count, 4)), np.full(row_count, label))

    initial = IncrementalForest.fit(
        sample_cluster(0, 0, 2000) + sample_cluster(6, 1, 2000),
        ForestParameters(6, 2, reservoir_rows=200),
        rng,
    )
    forest = initial.replace_oldest_trees(sample_cluster(-6, 1), rng)
    assert np.array_equal(forest.trees[:4].nodes, initial.trees[2:].nodes)
    for _ in range(20):
        forest = forest.replace_oldest_trees(sample_cluster(-6, 1) + sample_cluster(0, 0), rng)
    assert len(forest.trees) == 6 and len(forest.reservoir) <= 400
    means = [forest.score(sample_cluster(centre, 0).X).mean() for centre in (-6, 0, 6)]
    assert means == pytest.approx([1, 0, 1], abs=0.05)


@pytest.mark.parametrize(
    ("error_count", "outcome"),
    [(0, None), (20, "the 6 oldest"), (100, f"all {LIVE_FOREST_PARAMETERS.tree_count}")],
)
def test_accuracy_on_true_labels_selects_retraining_scope(error_count, outcome):
    detector = load_default_model().build_detector("iforest")
    X = np.concatenate(
        [
            get_benign_features()[:200],
            get_attack_features()[detector.score(get_attack_features()) > 0.9][:error_count],
        ]
    )
    progress = detector.learn(0, make_flows(X, label=BENIGN, source=TRUTH))
    assert [outcome in drift.outcome for drift in progress.drift] == [True] * bool(outcome)


def test_contradicted_pseudo_labels_are_discarded():
    detector = load_default_model().build_detector("iforest")
    X = get_attack_features()[detector.forest.score(get_attack_features()) > 0.9]
    detector.learn(0, make_flows(X[:300], label=BENIGN, source=PSEUDO_LABEL))
    (drift,) = detector.learn(1, make_flows(X[-2:], label=BENIGN, source=TRUTH)).drift
    assert "on 2 labelled flows" in drift.outcome


def test_stationary_traffic_is_not_drift():
    windows, reports = record_windows(generate_site(7, 3 * 3600), 7)
    assert len(windows) > 15 and not reports


@pytest.mark.parametrize(("change", "change_time"), [("new_service", 2700), ("backup", 3000)])
def test_shift_is_reported_within_three_windows(change, change_time):
    assert count_windows_to_detection(CHANGES[change], change_time, 8) <= 3


def test_drift_event_describes_features_and_is_reproducible():
    trace = generate_site(9, 4200, CHANGES["new_service"], 2400)
    events = analyze(trace, load_default_model(), IFOREST_ONLY).events
    (drift,) = [event for event in events if isinstance(event, Drift) and "rose together" not in event.moved]
    assert "drift factor" in drift.moved and "usually" in drift.moved
    assert "with no labels" in drift.outcome and drift.outcome.endswith("version 1 is in service")
    assert analyze(trace, load_default_model(), IFOREST_ONLY).events == events and not get_blocked_ips(events)


@pytest.mark.parametrize("attack", ["syn-flood", "port-scan", "rule-probing"])
def test_iforest_alone_blocks_only_attacker(attack):
    assert get_blocked_ips(
        analyze(scenario(f"web+{attack}", 1), load_default_model(), IFOREST_ONLY).events
    ) == {"10.0.0.1"}


@pytest.mark.parametrize(
    ("attack", "detectors"), [("scan", ["iforest"]), ("flood", ["iforest"]), ("flood", DETECTORS)]
)
def test_adaptation_does_not_delay_block_of_slowly_ramping_attack(attack, detectors):
    builder = TrafficBuilder(0)
    builder.end_time = 4800
    add_office_traffic(builder, 0, make_users(builder))
    builder.label = 1
    # The rate rises from one in 4 minutes to 100 a second.
    start_times = 1200 + 3600 * np.log(np.arange(1, 35_000)) / np.log(35_000)
    ports = builder.rng.integers(1, 10_000, len(start_times)) if attack == "scan" else 80
    builder.add_failed_syn(start_times, builder.attacker, builder.victim, ports, attack == "scan")
    settings, block_times = Settings(detectors=tuple(detectors), poll_interval=5), []
    for frozen in (False, True):
        events = analyze(
            build_trace(builder),
            load_default_model(),
            settings,
            panel=Panel(load_default_model(), settings, frozen=frozen),
        ).events
        assert get_blocked_ips(events) == {"10.0.0.1"}
        block_times.append(next(event.at for event in events if isinstance(event, Block)))
    assert block_times[0] <= block_times[1] + 60

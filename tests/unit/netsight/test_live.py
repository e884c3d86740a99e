"""The live detector, on its own and inside the engine."""

import subprocess
import sys

import numpy as np
import pytest

from benchmarks.cases.netsight_shift import CHANGE_TIME, measure_adaptation
from benchmarks.drift_scenarios import (
    CHANGES,
    add_new_service,
    extract_benign_flows,
    generate_site,
    sample_attack_flows,
    train_site_model,
)
from detectors.adaptation.validation import ValidationMetrics
from detectors.analysis import analyze
from detectors.contract import EVIDENCE_SCORE_THRESHOLD
from detectors.errors import InputError
from detectors.events import Block
from detectors.flows.records import (
    ATTACK,
    BENIGN,
    FLOW,
    NO_LABEL_SOURCE,
    PRESUMED_BENIGN,
    PSEUDO_LABEL,
    TRUTH,
    UNLABELLED,
    Flows,
)
from detectors.model import Model
from detectors.netsight import NetSightDetector
from detectors.netsight.method import NetSight
from detectors.netsight.monitor import ExponentialBackoff
from detectors.netsight.parameters import MAX_BACKOFF_SECONDS, MIN_BACKOFF_SECONDS
from detectors.settings import Settings
from detectors.training import extract_flows
from topologies.scenarios import scenario


def set_labels(flows, source, label):
    flows.rows["source"], flows.rows["label"] = source, label
    return flows


def make_flows(X, source, label, start=0):
    rows = np.zeros(len(X), FLOW)
    rows["timestamp"] = start + np.arange(len(X))
    return set_labels(Flows(rows, X), source, label)


def learn_in_batches(detector, flows):
    batches = (flows[start : start + 256] for start in range(0, len(flows), 256))
    return [detector.learn(batch.rows["timestamp"][-1], batch) for batch in batches]


@pytest.fixture(scope="module")
def steady_flows():
    return set_labels(extract_flows(generate_site(0, 3000), Settings()), PRESUMED_BENIGN, BENIGN)


@pytest.fixture(scope="module")
def shifted_flows():
    return set_labels(
        extract_flows(generate_site(0, 1500, add_new_service, 1000), Settings()), PRESUMED_BENIGN, BENIGN
    )


@pytest.mark.parametrize("name", ["demo", "port-scan", "rule-probing"])
def test_default_model_blocks_only_attacker(name, monkeypatch):
    # Otherwise the check for spoofed scans, which needs no detector, blocks `rule-probing` first.
    monkeypatch.setattr("detectors.response.parameters.MIN_SPOOFED_PROBES", np.inf)
    trace = scenario(name)
    result = analyze(trace, Model.load(), Settings(detectors=("netsight",)))
    blocks = [event for event in result.events if isinstance(event, Block)]
    assert {(block.detector, block.ip) for block in blocks} == {("netsight", "10.0.0.1")}
    assert result.bystander_packets.passed == result.bystander_packets.total


def test_loading_scoring_and_monitoring_do_not_import_torch():
    script = """
import sys
import numpy as np
from detectors.flows.records import PRESUMED_BENIGN, FLOW, Flows
from detectors.model import Model

model = Model.load()
rows = np.zeros(1000, FLOW)
rows["source"], rows["timestamp"] = PRESUMED_BENIGN, np.arange(1000)
flows = Flows(rows, model.validation_set.X[~model.validation_set.attack][:1000])
assert model.build_detector("netsight").learn(1000, flows).pseudo_labelled
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("change", CHANGES)
def test_benign_shift_without_labels_halves_false_positives(model, attacks, change):
    test = extract_benign_flows(generate_site(0, 1200, CHANGES[change], 600), after=900) + attacks
    metrics = measure_adaptation(
        model, generate_site(0, CHANGE_TIME + 1500, CHANGES[change], CHANGE_TIME), test, seed=0
    )
    assert metrics["reported"] and not metrics["blocks"]
    assert metrics["fpr_after"] <= metrics["fpr_before"] / 2 and metrics["fpr_before"] > 0.1
    assert metrics["recall_after"] >= metrics["recall_before"] - 0.02


def test_backup_shift_passes_validation_and_retains_recall(attacks):
    model, backup = (
        train_site_model(2, sample_attack_flows(100) + sample_attack_flows(101)),
        CHANGES["backup"],
    )
    test = extract_benign_flows(generate_site(2, 1200, backup, 600), after=900) + attacks
    metrics = measure_adaptation(
        model, generate_site(2, CHANGE_TIME + 800, backup, CHANGE_TIME), test, seed=2
    )
    assert metrics["fpr_after"] <= metrics["fpr_before"] / 2 and metrics["fpr_before"] > 0.1
    assert metrics["recall_after"] >= metrics["recall_before"] - 0.02


def test_student_that_forgets_attacks_is_retrained_on_them(model, shifted_flows, attacks, monkeypatch):
    detector, train_student = model.build_detector("netsight"), NetSight.train_student
    teachers, labelled_sets, students = [], [], []

    def train_forgetful_student(teacher, old, explanation, labelled, rng, noise_std=0):
        if not students:  # the first student learns known attacks as benign, and not the shift
            explanation = labelled = old[old.attack][::2]
            labelled.y[:] = BENIGN
        teachers.append(teacher)
        labelled_sets.append(labelled)
        students.append(train_student(teacher, old, explanation, labelled, rng, noise_std))
        return students[-1]

    def measure_recall(netsight):
        candidate = NetSightDetector(netsight, detector.replay_buffer, 0, detector.feature_importance)
        return np.mean(candidate.score(attacks.X) > 0.5)

    initial_recall, initial_fpr = (
        measure_recall(detector.model),
        np.mean(detector.score(shifted_flows.X) > 0.5),
    )
    monkeypatch.setattr(NetSight, "train_student", train_forgetful_student)
    learn_in_batches(detector, shifted_flows)
    assert measure_recall(students[0]) < initial_recall - 0.02
    assert len(students) > 1 and teachers[1] is students[0]
    assert len(labelled_sets[1]) and labelled_sets[1].attack.all()
    assert measure_recall(detector.model) >= initial_recall - 0.02
    assert np.mean(detector.score(shifted_flows.X) > 0.5) <= initial_fpr / 2


def test_drift_event_names_shifted_features_and_queries_labels(model, shifted_flows):
    progress = next(
        result for result in learn_in_batches(model.build_detector("netsight"), shifted_flows) if result.drift
    )
    (drift,) = progress.drift
    assert "udp/8125" in drift.moved and "from 10.0.0." in drift.moved and ", was " in drift.moved
    assert progress.changed and drift.outcome.startswith("adapted on")
    assert 1 <= len(progress.label_queries) <= 3 and np.all(progress.label_queries.rows["timestamp"] > 900)


def test_stationary_traffic_with_short_burst_is_not_shift(model, steady_flows, shifted_flows):
    flows = steady_flows[np.arange(len(steady_flows))]
    flows.X[3000:3100] = shifted_flows.X[-100:]
    assert not any(
        result.drift or result.changed for result in learn_in_batches(model.build_detector("netsight"), flows)
    )


def test_suspected_flows_cause_no_shift_or_benign_pseudo_label(model, steady_flows, attacks):
    detector = model.build_detector("netsight")
    learn_in_batches(detector, steady_flows)
    X = np.random.default_rng(0).permutation(np.concatenate([attacks.X[:1000], steady_flows.X[:1000]]))
    progress = learn_in_batches(detector, make_flows(X, NO_LABEL_SOURCE, UNLABELLED, start=3000))
    pseudo_labelled = Flows.concatenate([result.pseudo_labelled for result in progress])
    assert not any(result.drift or result.changed for result in progress)
    assert set(pseudo_labelled.rows["label"]) == {ATTACK} and set(pseudo_labelled.rows["source"]) == {
        PSEUDO_LABEL
    }


def test_unsuspected_known_attack_is_not_learned_as_benign(model, steady_flows, attacks):
    detector, flood = model.build_detector("netsight"), np.tile(attacks.X[attacks.y == 1], (4, 1))
    learn_in_batches(detector, steady_flows)
    progress = learn_in_batches(detector, make_flows(flood, PRESUMED_BENIGN, BENIGN, start=3000))
    assert any(result.drift for result in progress)
    assert not any(result.pseudo_labelled for result in progress)
    assert np.mean(detector.score(flood) > 0.95) > 0.95


def test_novel_flows_score_below_evidence_threshold(model, shifted_flows):
    detector = model.build_detector("netsight")
    random_rows = np.random.default_rng(0).uniform(0, 25, (500, shifted_flows.X.shape[1])).astype(np.float32)
    assert np.mean(detector.score(shifted_flows.X) > 0.5) > 0.05
    assert detector.score(np.concatenate([shifted_flows.X, random_rows])).max() < EVIDENCE_SCORE_THRESHOLD


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("label", [BENIGN, ATTACK])
def test_feedback_is_learned_immediately_and_serialised(
    model, steady_flows, shifted_flows, attacks, label, seed
):
    detector = NetSightDetector.from_arrays(model.weights["netsight"], seed=seed)
    novel = shifted_flows.X[(shifted_flows.rows["dport"] == 5672) & (shifted_flows.rows["timestamp"] > 1300)]
    # The first batch has the opposite label. The second is within the backoff, which only feedback skips.
    detector.learn(0, make_flows(novel[::20][:10], TRUTH, 1 - label))
    progress = detector.learn(1, make_flows(novel[1::20][:10], TRUTH, label))
    saved = NetSightDetector.from_arrays(detector.to_arrays())
    assert progress.changed
    np.testing.assert_array_equal(saved.score(novel), detector.score(novel))
    assert np.mean((saved.score(novel) > 0.5) == label) > 0.98
    assert np.mean(saved.score(steady_flows.X) > EVIDENCE_SCORE_THRESHOLD) < 0.001
    assert np.mean(saved.score(attacks.X) > 0.5) > 0.97


def test_benign_only_model_scores_below_evidence_threshold(steady_flows, attacks):
    detector = NetSightDetector.fit(steady_flows.X[:1500], np.zeros(1500))
    assert detector.score(attacks.X).max() < EVIDENCE_SCORE_THRESHOLD
    assert (
        np.mean(detector.score(steady_flows.X[:1500]) > 0.5) < 0.1 < np.mean(detector.score(attacks.X) > 0.5)
    )


def test_fit_with_base_retains_validation_metrics(shifted_flows):
    default_model = Model.load()
    base, validation_set = default_model.build_detector("netsight"), default_model.validation_set
    detector = NetSightDetector.fit(shifted_flows.X, np.zeros(len(shifted_flows)), base=base)
    before, after = (
        ValidationMetrics.from_detector(base, validation_set),
        ValidationMetrics.from_detector(detector, validation_set),
    )
    assert (
        after.recall > before.recall - 0.03 and after.false_positive_rate < before.false_positive_rate + 0.02
    )
    assert np.mean(detector.score(shifted_flows.X) > 0.5) < 0.005


def test_fit_rejects_attack_only_rows(attacks):
    with pytest.raises(InputError, match="needs benign"):
        NetSightDetector.fit(attacks.X, attacks.attack)


def test_backoff_doubles_under_load_and_resets_when_idle():
    backoff = ExponentialBackoff()
    allowed = [now for now in range(0, 86_400, 10) if backoff.try_acquire(now)]
    assert list(np.diff(allowed)[[0, 1, -1]]) == [
        MIN_BACKOFF_SECONDS,
        2 * MIN_BACKOFF_SECONDS,
        MAX_BACKOFF_SECONDS,
    ]
    assert backoff.try_acquire(10**6) and backoff.try_acquire(10**6 + MIN_BACKOFF_SECONDS)

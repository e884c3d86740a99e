"""Scoring, scheduling, validation and versions, with stub detectors whose updates are scripted."""

import numpy as np
import pytest

from detectors import model as model_module
from detectors.adaptation import Panel, worker
from detectors.adaptation.parameters import MAX_VERSIONS_PER_DETECTOR
from detectors.contract import Progress
from detectors.errors import InputError
from detectors.events import Drift
from detectors.examples import Examples
from detectors.flows.records import ATTACK, BENIGN, PRESUMED_BENIGN, PSEUDO_LABEL, TRUTH
from detectors.model import DETECTORS, Model
from detectors.settings import Settings
from tests.unit.adaptation.samples import make_flows, suspect_none


def make_constant_flows(*values, **fields):
    """Return one flow for each of `values`, with all features equal: 0 to 1 is benign, 9 to 10 an attack."""
    return make_flows(make_flows(len(values)).X + np.array(values)[:, None], **fields)


@pytest.fixture
def stubs(monkeypatch):
    def make_stub_class(name):
        class StubDetector:
            """Predicts an attack above `threshold`. Each batch sets the next of `next_thresholds`."""

            next_thresholds, batches, pseudo_labels = [], [], None

            @classmethod
            def from_arrays(cls, arrays, seed):
                detector = cls()
                detector.threshold = arrays["threshold"].item()
                return detector

            def to_arrays(self):
                return {"threshold": np.array([self.threshold])}

            def score(self, X):
                return (0.5 + 0.49 * np.sign(X[:, 0] - self.threshold)).astype(np.float32)

            def learn(self, now, flows):
                self.batches.append(flows)
                if not self.next_thresholds:
                    return Progress(pseudo_labelled=self.pseudo_labels, label_queries=self.pseudo_labels)
                self.threshold = self.next_thresholds.pop(0)
                return Progress(True, (Drift(now, name, "it moved", "relearned"),))

        return StubDetector

    classes = {name: make_stub_class(name) for name in DETECTORS}
    for patched_module in (model_module, worker):
        monkeypatch.setattr(patched_module, "get_detector_class", classes.get)
    return classes


def make_panel(labels=None, **options):
    validation_set = Examples.of(
        make_constant_flows(*np.linspace(0, 1, 1000), *np.linspace(9, 10, 1000)).X,
        np.repeat([0, 1], 1000) if labels is None else labels,
    )
    return Panel(
        Model({name: {"threshold": np.array([5.0])} for name in DETECTORS}, validation_set),
        Settings(),
        **options,
    )


def run_traffic(panel, seconds=1500, is_suspected=suspect_none):
    """Run ten hosts that each open a connection every ten seconds, and return the drift events."""
    drift = []
    for now in range(0, seconds, 10):
        panel.score_flows(now, make_constant_flows(*[0.5] * 10, port=np.arange(10), label=ATTACK))
        drift += panel.run_training(now, is_suspected)
    return drift


def get_thresholds(panel):
    return [detector.threshold for detector in panel.registry.detectors.values()]


@pytest.mark.parametrize(
    ("detectors", "expected_name"),
    [(("netsight", "hybrid"), "hybrid"), (("iforest", "netsight"), "iforest"), (("netsight",), "netsight")],
)
def test_one_classifier_scores_all_flows_and_a_sample_is_trained_on(stubs, detectors, expected_name):
    panel, flood = (
        Panel(make_panel().model, Settings(detectors=detectors)),
        make_constant_flows(*[9.5] * 5000),
    )
    (scored,) = panel.score_flows(0, flood)
    assert scored.detector == expected_name and scored.flows is flood and scored.scores.min() > 0.9
    assert 4000 < panel.unsampled_flow_count < 5000


@pytest.mark.parametrize("name", DETECTORS)
@pytest.mark.parametrize(
    ("threshold", "expected_reason"), [(9.5, "recall"), (0.9, "false positive rate"), (np.nan, "NaN")]
)
def test_regressed_candidate_is_rejected_and_valid_one_promoted(stubs, name, threshold, expected_reason):
    stubs[name].next_thresholds += [threshold, 6]
    panel = make_panel()
    rejected, accepted = run_traffic(panel)
    assert "validation rejected" in rejected.outcome and expected_reason in rejected.outcome
    assert accepted.outcome == "relearned; version 1 is in service"
    assert (panel.rejected_update_count, panel.registry.detectors[name].threshold) == (1, 6)


def test_candidate_that_misses_rare_attack_class_is_rejected(stubs):
    stubs["iforest"].next_thresholds += [9.008]
    (rejected,) = run_traffic(make_panel(np.repeat([0, 2, 1], [1000, 8, 992])))
    assert "true positives of one attack class would fall from 8 to 0" in rejected.outcome


def test_regressions_within_tolerance_do_not_accumulate(stubs):
    stubs["iforest"].next_thresholds += [9.008, 9.016, 9.024]
    panel = make_panel()
    run_traffic(panel)
    assert (panel.rejected_update_count, panel.registry.detectors["iforest"].threshold) == (2, 9.008)


def test_rollback_activates_retained_versions_only(stubs):
    stubs["hybrid"].next_thresholds += [6]
    stubs["iforest"].next_thresholds += [2, 3, 4, 6, 7, 8, 8.5]
    panel = make_panel()
    run_traffic(panel)
    assert len(panel.registry.history.updates) == 1 + MAX_VERSIONS_PER_DETECTOR and get_thresholds(panel) == [
        6,
        8.5,
        5,
    ]
    for arguments, expected in [
        ((), [6, 8, 5]),
        ((4,), [6, 4, 5]),
        ((None, "hybrid"), [5, 4, 5]),
        ((0,), [5, 5, 5]),
    ]:
        panel.registry.roll_back(*arguments)
        assert get_thresholds(panel) == expected
    for arguments in [(), (2,), (4, "hybrid"), (0, "other")]:
        with pytest.raises(InputError):
            panel.registry.roll_back(*arguments)


def test_update_started_before_rollback_is_discarded(stubs):
    class DelayedWorker(worker.InlineWorker):
        is_ready = True

        def receive_result(self):
            return super().receive_result() if DelayedWorker.is_ready else None

    stubs["iforest"].next_thresholds += [6, 7]
    panel = make_panel(worker_factory=lambda name: DelayedWorker())
    for now in (0, 1):
        panel.apply_feedback(make_constant_flows(0.5, label=BENIGN))
        panel.run_training(now, suspect_none)
        DelayedWorker.is_ready = False
    panel.registry.roll_back()
    DelayedWorker.is_ready = True
    assert "rollback superseded" in panel.run_training(2, suspect_none)[0].outcome
    assert get_thresholds(panel) == [5, 5, 5]


def test_batches_exclude_trace_labels_by_default(stubs):
    run_traffic(make_panel(), is_suspected=lambda rows: rows["port"] == 3)
    rows = np.concatenate([batch.rows for batch in stubs["netsight"].batches])
    assert set(rows["label"]) == {-1, BENIGN}
    assert np.array_equal(rows["source"] == PRESUMED_BENIGN, rows["port"] != 3)


def test_stable_traffic_backs_off_and_frozen_panel_never_trains(stubs):
    run_traffic(make_panel(frozen=True))
    assert not stubs["hybrid"].batches
    run_traffic(make_panel(), 7200)
    assert 10 <= len(stubs["hybrid"].batches) <= 16


def test_true_labels_are_trained_on_except_for_blocked_flows(stubs):
    panel = make_panel()
    panel.add_labelled_flows(
        make_constant_flows(*[9] * 600, label=[ATTACK, ATTACK, -1] * 200, blocked=[False, True, False] * 200)
    )
    panel.run_training(0, suspect_none)
    assert (
        stubs["hybrid"].batches[0].rows[["label", "source", "blocked"]].tolist() == [(1, TRUTH, False)] * 200
    )


def test_pseudo_labels_are_shared_only_if_consistent_with_suspicion(stubs):
    stubs["netsight"].pseudo_labels = make_constant_flows(
        1, 1, 1, 1, label=[0, 1, 0, 1], port=[20, 20, 21, 21]
    )
    panel = make_panel()
    run_traffic(panel, is_suspected=lambda rows: rows["port"] == 21)
    for name, expected in [
        ("hybrid", {(20, 0), (21, 1)}),
        ("iforest", {(20, 0), (21, 1)}),
        ("netsight", set()),
    ]:
        rows = np.concatenate([batch.rows for batch in stubs[name].batches])
        assert set(rows[rows["source"] == PSEUDO_LABEL][["port", "label"]].tolist()) == expected
    assert panel.take_label_queries() and not panel.take_label_queries()


def test_feedback_immediately_overrides_scores_of_similar_flows(stubs):
    panel = make_panel()
    panel.apply_feedback(make_constant_flows(6, label=BENIGN))
    for scored in panel.score_flows(0, make_constant_flows(6.2, 9.5)):
        assert (scored.scores > 0.5).tolist() == [False, True]
    panel.run_training(0, suspect_none)
    assert all(stub.batches[0].rows["source"].tolist() == [TRUTH] for stub in stubs.values())
    panel.apply_feedback(make_constant_flows(6.1, label=ATTACK))
    assert panel.score_flows(1, make_constant_flows(6))[0].scores[0] > 0.9


def test_feedback_extends_validation_set(stubs):
    stubs["hybrid"].next_thresholds += [7]
    panel = make_panel()
    panel.apply_feedback(make_constant_flows(*[6] * 20, label=ATTACK))
    assert "recall of known attacks" in panel.run_training(0, suspect_none)[0].outcome

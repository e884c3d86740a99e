"""The live hybrid detector, on Gaussian clusters."""

import subprocess
import sys

import numpy as np
import pytest

from detectors.flows.features import COLUMN_INDEX, FEATURES
from detectors.flows.records import FLOW, NO_LABEL_SOURCE, PRESUMED_BENIGN, PSEUDO_LABEL, TRUTH, Flows
from detectors.hybrid import HybridDetector
from detectors.hybrid.parameters import MAX_NODES, REPLAY_ROWS_PER_CLASS, TREE_COUNT

CENTROIDS = (
    np.random.default_rng(0).random((12, len(FEATURES))) * 8
)  # 0-3 benign, 4-7 attacks, the rest unseen
EVIDENCE_SCORE = 0.73


def sample_clusters(clusters, row_count, seed=1):
    rng = np.random.default_rng(seed)
    return rng.normal(CENTROIDS[rng.choice(clusters, row_count)], 0.5).astype(np.float32)


def make_batch(X, label, source):
    rows = np.zeros(len(X), FLOW)
    rows["label"], rows["source"] = label, source
    return Flows(rows, X)


BENIGN, ATTACKS = sample_clusters([0, 1, 2, 3], 1000), sample_clusters([4, 5, 6, 7], 1000)


@pytest.fixture(scope="module")
def saved_arrays():
    return HybridDetector.fit(np.vstack([BENIGN, ATTACKS]), np.repeat([0, 1], 1000)).to_arrays()


@pytest.fixture
def detector(saved_arrays):
    return HybridDetector.from_arrays(saved_arrays)


def has_retained_training(detector):
    return detector.score(ATTACKS).min() > EVIDENCE_SCORE and detector.score(BENIGN).max() < 0.5


@pytest.mark.parametrize("label", [0, 1])
def test_few_true_labels_flip_prediction_for_similar_rows(detector, label):
    labelled, similar = np.split(sample_clusters([0 if label else 4], 24), [4])
    labelled[:, :10] += 4
    similar[:, :10] += 4
    assert abs(detector.score(similar).mean() - label) > 0.6
    assert detector.learn(0, make_batch(labelled, label, TRUTH)).changed
    assert abs(detector.score(similar).mean() - label) < 0.27
    assert has_retained_training(detector)


def test_pseudo_labels_change_scores_only_in_large_numbers(detector):
    new = sample_clusters([0], 500)
    new[:, :15] += 4
    before = detector.score(new).mean()
    detector.learn(0, make_batch(new[:2], 1, PSEUDO_LABEL))
    assert detector.score(new).mean() < before + 0.05
    detector.learn(1, make_batch(new, 1, PSEUDO_LABEL))
    assert before < EVIDENCE_SCORE < detector.score(new).mean()
    assert has_retained_training(detector)


def test_presumed_benign_rows_do_not_train_forest(detector):
    before = detector.forest.score(ATTACKS)
    detector.learn(0, make_batch(ATTACKS, 0, PRESUMED_BENIGN))
    assert np.array_equal(detector.forest.score(ATTACKS), before)
    assert detector.svm.is_novel(ATTACKS).mean() > 0.5


def test_novelty_without_known_attacks_stays_below_evidence_threshold():
    detector = HybridDetector.fit(BENIGN, np.zeros(len(BENIGN)))
    assert np.mean(detector.score(ATTACKS) > 0.5) > 0.5 > 0.05 > np.mean(detector.score(BENIGN) > 0.5)
    assert detector.score(ATTACKS).max() < EVIDENCE_SCORE


def test_feature_shift_refits_svm_and_is_named_in_drift_event():
    detector = HybridDetector.fit(BENIGN, np.zeros(len(BENIGN)))
    shifted = sample_clusters([0, 1, 2, 3], 3000, seed=3)
    shifted[:, COLUMN_INDEX["size"]] += 20
    assert not detector.learn(
        0, make_batch(sample_clusters([0, 1, 2, 3], 1500, seed=4), 0, PRESUMED_BENIGN)
    ).drift
    assert detector.svm.is_novel(shifted).mean() > 0.5
    progress = detector.learn(60, make_batch(shifted, 0, PRESUMED_BENIGN))
    [drift] = progress.drift
    assert progress.changed
    assert (drift.at, drift.detector) == (60, "hybrid")
    assert drift.moved.startswith(FEATURES[COLUMN_INDEX["size"]].description)
    assert detector.svm.is_novel(shifted).mean() < 0.05


def test_attack_traffic_is_not_drift(detector):
    detector.learn(0, make_batch(sample_clusters([0, 1, 2, 3], 1500), 0, PRESUMED_BENIGN))
    progress = detector.learn(1, make_batch(ATTACKS, -1, NO_LABEL_SOURCE))
    assert not progress.drift
    assert not progress.changed


def test_flipped_true_labels_cause_tree_replacement(detector):
    detector.learn(0, make_batch(BENIGN, 0, TRUTH))
    flipped = sample_clusters([0], 1000)
    assert any(
        "background" in drift.outcome for drift in detector.learn(1, make_batch(flipped, 1, TRUTH)).drift
    )
    assert detector.score(flipped).mean() > EVIDENCE_SCORE
    assert np.mean(detector.score(ATTACKS) > EVIDENCE_SCORE) > 0.99


@pytest.mark.parametrize("label", [0, 1])
def test_fit_on_base_retains_base_and_learns_new_rows(detector, label):
    before = detector.score(sample_clusters([9], 200))
    extended = HybridDetector.fit(sample_clusters([9], 3000, seed=5), np.full(3000, label), base=detector)
    assert abs(extended.score(sample_clusters([9], 200)).mean() - label) < 0.1
    assert has_retained_training(extended)
    assert np.array_equal(detector.score(sample_clusters([9], 200)), before)


def test_full_model_size_is_under_1100_kb(saved_arrays):
    per_node_keys = ("number", "left", "feature", "inner", "weights")
    tree_bytes = sum(saved_arrays[f"forest.{name}"].nbytes for name in per_node_keys)
    other_bytes = sum(array.nbytes for array in saved_arrays.values()) - tree_bytes
    assert len(saved_arrays["kept.y"]) == 2 * REPLAY_ROWS_PER_CLASS
    assert other_bytes + tree_bytes / len(saved_arrays["forest.number"]) * TREE_COUNT * MAX_NODES < 1_100_000


def test_load_and_score_import_no_training_library(saved_arrays, tmp_path):
    np.savez(tmp_path / "model.npz", **saved_arrays)
    code = """if True:
        import sys, numpy as np
        from detectors.hybrid import HybridDetector
        arrays = dict(np.load(sys.argv[1]))
        HybridDetector.from_arrays(arrays).score(arrays["kept.X"])
        print(*{"river", "sklearn", "torch"} & set(sys.modules))"""
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path / "model.npz"]).strip() == b""

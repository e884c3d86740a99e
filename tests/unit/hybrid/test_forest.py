"""The Adaptive Random Forest."""

import copy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from benchmarks.forests import build_river_forest, compute_f1, predict_then_learn, to_river_rows
from detectors.errors import InputError
from detectors.examples import Examples
from detectors.hybrid import AdaptiveRandomForest
from detectors.traces.dataset import read_dataset

X = np.random.default_rng(0).random((6000, 8)).astype(np.float32)
y = (X[:, 0] > 0.6) & (X[:, 1] > 0.3)
FLIPPED_LABELS = y ^ (np.arange(len(y)) >= 4000)


def compute_accuracy(scores, labels):
    return np.mean((scores > 0.5) == labels)


def test_accuracy_is_independent_of_feature_scale():
    for rows in (X, np.exp(40 * X), X * 1e-20 - 3e-20):
        assert compute_accuracy(AdaptiveRandomForest().score_then_learn(rows, y)[-2000:], y[-2000:]) > 0.99


def test_f1_matches_river_on_insdn(data):
    insdn = read_dataset([data / "insdn/insdn_subset_84col.csv"])
    rows = Examples.of(insdn.X, insdn.y)[:3000]
    river_f1 = compute_f1(rows, predict_then_learn(build_river_forest(), to_river_rows(rows), rows.attack))
    assert compute_f1(rows, AdaptiveRandomForest().score_then_learn(rows.X, rows.y) > 0.5) >= river_f1 - 0.005


def test_row_is_scored_before_its_label_is_learned():
    forest = AdaptiveRandomForest()
    for row, label in zip(X[:300], y[:300], strict=True):
        assert forest.score([row]) == pytest.approx(forest.score_then_learn([row], [label]), abs=1e-6)
    random_labels = np.random.default_rng(1).random(len(X)) < 0.5
    assert compute_accuracy(AdaptiveRandomForest().score_then_learn(X, random_labels), random_labels) < 0.53


@pytest.mark.parametrize("drift", ["adwin", "kdq"])
@given(split_indices=st.lists(st.integers(0, len(X)), max_size=5))
def test_scores_are_independent_of_batching(drift, split_indices):
    rows = X + (np.arange(len(X)) >= 4000)[:, None]
    expected = AdaptiveRandomForest(3, drift=drift).score_then_learn(rows, FLIPPED_LABELS)
    forest, batches = AdaptiveRandomForest(3, drift=drift), np.split(np.arange(len(X)), sorted(split_indices))
    assert np.array_equal(
        np.concatenate([forest.score_then_learn(rows[batch], FLIPPED_LABELS[batch]) for batch in batches]),
        expected,
    )
    assert forest.drift_count


def test_different_seeds_give_different_scores():
    assert not np.array_equal(*(AdaptiveRandomForest(seed=seed).score_then_learn(X, y) for seed in (1, 2)))


def test_unlabelled_or_zero_weight_rows_do_not_change_scores():
    forest = AdaptiveRandomForest()
    forest.score_then_learn(X, y)
    before = forest.score(X)
    assert forest.score_then_learn(X, np.full(len(X), -1)) == pytest.approx(before, abs=1e-6)
    forest.learn(X, ~y, sample_weight=0)
    assert forest.score(X) == pytest.approx(before, abs=1e-6)


@pytest.mark.parametrize("drift", ["adwin", "ddm", "eddm", "hddm_a", "hddm_w", "page_hinkley", "kswin"])
def test_background_trees_speed_up_recovery_from_drift(drift):
    forest, static_forest = AdaptiveRandomForest(3, drift=drift), AdaptiveRandomForest(3, drift="none")
    adaptive_accuracy, static_accuracy = (
        compute_accuracy(model.score_then_learn(X, FLIPPED_LABELS)[4400:], FLIPPED_LABELS[4400:])
        for model in (forest, static_forest)
    )
    assert forest.replacement_count >= 3
    assert adaptive_accuracy > max(static_accuracy, 0.97)


def test_false_drift_signal_does_not_reduce_accuracy():
    forest = AdaptiveRandomForest()
    forest.score_then_learn(X[:4000], y[:4000])
    forest.signal_drift()
    assert compute_accuracy(forest.score_then_learn(X[4000:], y[4000:]), y[4000:]) > 0.99


def test_full_trees_stop_splitting_and_keep_learning():
    forest = AdaptiveRandomForest(drift="none", max_nodes=8, memory=50)
    forest.score_then_learn(X, y)
    assert len(forest.to_arrays()["number"]) == 7 * 7
    before = forest.score(X)
    forest.score_then_learn(np.tile(X, (3, 1)), np.tile(~y, 3))
    assert compute_accuracy(forest.score(X), before < 0.5) > 0.95


@given(arrays(np.float32, (200, 3), elements=st.floats(width=32)), arrays(np.int8, 200, fill=st.nothing()))
def test_any_float_input_gives_probabilities(rows, labels):
    forest = AdaptiveRandomForest(2, max_nodes=16, memory=8)
    scores = np.append(forest.score_then_learn(rows, labels), forest.score(rows))
    assert np.all((scores >= 0) & (scores <= 1))
    assert AdaptiveRandomForest.from_arrays(forest.to_arrays()).score(rows) == pytest.approx(scores[200:])


def test_saved_or_copied_forest_scores_identically_and_trains_independently():
    forest = AdaptiveRandomForest()
    forest.score_then_learn(X, FLIPPED_LABELS)
    for clone in (AdaptiveRandomForest.from_arrays(forest.to_arrays()), copy.deepcopy(forest)):
        assert np.array_equal(clone.score(X), forest.score(X))
        clone.score_then_learn(X, y)
        assert compute_accuracy(clone.score(X), y) > 0.97 > compute_accuracy(forest.score(X), y)


def test_untrained_forest_round_trips_and_scores_zero():
    forest = AdaptiveRandomForest.from_arrays(AdaptiveRandomForest().to_arrays())
    assert not forest.score(X).any()
    assert compute_accuracy(forest.score_then_learn(X, y), y) > 0.95


def test_invalid_input_raises():
    forest = AdaptiveRandomForest()
    forest.score_then_learn(X, y)
    with pytest.raises(ValueError, match="8 features"):
        forest.score_then_learn(X[:, :3], y)
    with pytest.raises(ValueError, match="one label per row"):
        forest.score_then_learn(X, y[:5])
    with pytest.raises(InputError, match="damaged"):
        AdaptiveRandomForest.from_arrays(forest.to_arrays() | {"options": np.array([5, 0, 2, 100, 1])})
    with pytest.raises(InputError, match="adwin, ddm"):
        AdaptiveRandomForest(drift="edwin")

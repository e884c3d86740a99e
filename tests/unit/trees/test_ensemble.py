"""Tree ensembles as flat arrays, compared with scikit-learn."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.ensemble import IsolationForest, RandomForestClassifier

from detectors.errors import InputError
from detectors.trees import TreeEnsemble
from detectors.trees.isolation import grow_isolation_trees

X = np.random.default_rng(0).normal(size=(5000, 6)).astype(np.float32)
y = X[:, 0] * X[:, 1] > 0.2


@pytest.fixture(scope="module")
def forest():
    return RandomForestClassifier(5, min_samples_leaf=3, random_state=0).fit(X[:500], y[:500])


def test_predict_mean_matches_random_forest(forest):
    assert TreeEnsemble.from_forest(forest).predict_mean(X) == pytest.approx(
        forest.predict_proba(X)[:, 1], abs=1e-6
    )


@pytest.mark.parametrize("label", [0, 1])
def test_single_class_forest_predicts_its_class(label):
    forest = RandomForestClassifier(2).fit(X[:9], [label] * 9)
    assert TreeEnsemble.from_forest(forest).predict_mean(X[:3]).tolist() == [label] * 3


def test_adjacent_float32_values_take_same_branch_as_sklearn():
    adjacent = (np.float32(1000) + np.arange(40, dtype=np.float32) * np.spacing(np.float32(1000)))[:, None]
    forest = RandomForestClassifier(1, bootstrap=False).fit(adjacent, np.arange(40) % 2)
    assert TreeEnsemble.from_forest(forest).predict_mean(adjacent).tolist() == [0, 1] * 20


@pytest.mark.parametrize("max_features", [1.0, 0.5])
def test_predict_mean_matches_isolation_forest(max_features):
    forest = IsolationForest(n_estimators=8, max_features=max_features, random_state=0).fit(X)
    assert 2 ** -TreeEnsemble.from_isolation_forest(forest).predict_mean(X) == pytest.approx(
        -forest.score_samples(X), 1e-5
    )


def test_split_concatenate_and_serialize_preserve_predictions(forest):
    trees = TreeEnsemble.from_forest(forest)
    restored = TreeEnsemble.from_arrays((trees[2:] + trees[:0] + trees[:2]).to_arrays("rf."), "rf.")
    assert restored.predict_mean(X) == pytest.approx(trees.predict_mean(X), abs=1e-6)
    assert trees[1:2].predict_mean(X) == pytest.approx(forest.estimators_[1].predict_proba(X)[:, 1])


def test_wrong_feature_count_raises(forest):
    with pytest.raises(ValueError, match="6 features"):
        TreeEnsemble.from_forest(forest).predict_mean(X[:, :5])


def is_valid_ensemble(arrays):
    """Check `arrays` node by node, independently of `TreeEnsemble.from_arrays`."""
    bounds = [*arrays["roots"].tolist(), len(arrays["number"])]
    inner_nodes = np.flatnonzero(np.unpackbits(arrays["inner"])).tolist()
    if bounds[0] != 0 or bounds != sorted(set(bounds)) or len(inner_nodes) != len(arrays["left"]):
        return False
    return arrays["feature"].max() < X.shape[1] and all(
        any(start <= node < left < end - 1 for start, end in pairwise(bounds))
        for node, left in zip(inner_nodes, arrays["left"].tolist(), strict=True)
    )


@pytest.mark.parametrize("key", ["roots", "inner", "left", "feature"])
@given(data=st.data())
def test_from_arrays_accepts_mutated_arrays_exactly_if_valid(forest, key, data):
    arrays = {name: array.copy() for name, array in TreeEnsemble.from_forest(forest).to_arrays().items()}
    assert is_valid_ensemble(arrays) and len(TreeEnsemble.from_arrays(arrays)) == 5
    array = arrays[key]
    index, max_value = data.draw(st.integers(0, len(array) - 1)), np.iinfo(array.dtype).max
    nearby_values = st.integers(max(int(array[index]) - 3, 0), min(int(array[index]) + 3, max_value))
    array[index] = data.draw(nearby_values | st.integers(0, max_value))
    if is_valid_ensemble(arrays):
        trees = TreeEnsemble.from_arrays(arrays)
        assert (trees.nodes["left"][trees.find_leaves(X)] == 0).all()
    else:
        with pytest.raises(InputError, match="damaged"):
            TreeEnsemble.from_arrays(arrays)


def test_early_exit_changes_only_rows_with_a_low_partial_sum(forest):
    trees = TreeEnsemble.from_forest(forest)
    partial_sums = trees[:2].predict_mean(X) * 2 / 5
    is_skipped = partial_sums <= 0.123
    assert 0 < np.count_nonzero(partial_sums[is_skipped]) < len(X)
    expected = np.where(is_skipped, partial_sums, trees.predict_mean(X))
    assert trees.predict_mean(X, None, 2, early_exit_sum=0.123) == pytest.approx(expected, abs=1e-6)


def test_grown_isolation_trees_score_like_sklearn():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(2000, 3)).astype(np.float32) * np.float32([1, 5, 0])
    trees = grow_isolation_trees(rows[rng.integers(len(rows), size=(200, 256))], rng)
    expected = -IsolationForest(n_estimators=200, random_state=0).fit(rows).score_samples(rows)
    assert np.abs(2 ** -trees.predict_mean(rows) - expected).mean() < 0.01

"""The error-rate monitors and the kdq-tree."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from detectors.drift.kdq import KdqTree
from detectors.drift.monitors import DriftState, ErrorMonitor, parse_drift_name, sum_errors_by_stride
from detectors.drift.parameters import STRIDE_ROWS


def run_monitor(name, *rates):
    """Return the states of the monitor `name` over 40 batches at each of `rates`, by rate and batch."""
    rng, monitor = np.random.default_rng(0), ErrorMonitor(name)
    batches = rng.random((len(rates) * 40, 64, 1)) < np.repeat(rates, 40)[:, None, None]
    return np.reshape(
        [monitor.update(sum_errors_by_stride(name, batch.astype(np.uint8))[0]) for batch in batches], (-1, 40)
    )


@pytest.mark.parametrize("name", STRIDE_ROWS)
def test_error_rate_increase_is_drift(name):
    assert DriftState.DRIFT in run_monitor(name, 0.05, 0.5)[1, :8]


@pytest.mark.parametrize("name", STRIDE_ROWS)
def test_error_rate_decrease_is_not_drift(name):
    assert DriftState.DRIFT not in run_monitor(name, 0.5, 0)[1]


def test_warning_precedes_gradual_drift():
    states = run_monitor("page_hinkley", 0.02, 0.1).ravel().tolist()
    assert 40 <= states.index(DriftState.WARNING) < states.index(DriftState.DRIFT)


def test_parse_drift_name_accepts_published_spellings():
    spellings = ["ADWIN", "HDDM-A", "PageHinkley", "kdq-tree"]
    assert list(map(parse_drift_name, spellings)) == ["adwin", "hddm_a", "page_hinkley", "kdq"]


def test_kdq_tree_reports_no_shift_on_stationary_stream():
    assert KdqTree(min_divergence=0).update(np.random.default_rng(0).exponential(size=(8000, 12))) == []


@pytest.mark.parametrize("feature", [0, 17, 29])
def test_kdq_tree_reports_shifted_feature_once(feature):
    X = np.random.default_rng(0).normal(size=(7000, 30))
    X[:, :3] = 0  # constant features, which must neither stop the splitting nor be ignored
    X[3000:, feature] += 3
    [shift] = KdqTree().update(X)
    [feature_shift] = shift.feature_shifts
    assert 3000 < shift.row_count < 3600
    assert (feature_shift.feature_index, round(feature_shift.mean_before)) == (feature, 0)
    assert feature_shift.mean_after > 2


def test_kdq_tree_ignores_shift_below_minimum():
    X = np.random.default_rng(0).normal(size=(6000, 2))
    X[2000:, 0] += 3
    X[4500:, 1] += 3
    [shift] = KdqTree(min_feature_shifts=[10, 1]).update(X)
    assert [feature_shift.feature_index for feature_shift in shift.feature_shifts] == [1]


@given(arrays(np.float32, (700, 3), elements=st.floats(width=32)), st.integers(0, 700))
def test_kdq_tree_result_is_independent_of_batching_for_any_floats(X, split_index):
    tree = KdqTree(window_rows=210)
    assert tree.update(X[:split_index]) + tree.update(X[split_index:]) == KdqTree(window_rows=210).update(X)

"""Each paper's model of usual rows: calibration, drift test and update."""

from dataclasses import replace

import numpy as np
import pytest

from detectors.anomaly.autoencoder import AutoencoderModel, compute_gradient
from detectors.anomaly.calibration import ANOMALY_MODELS, AnomalyDetector, generate_probes
from detectors.anomaly.isolation import IsolationForestModel
from detectors.anomaly.parameters import FALSE_ALARM_BUDGET
from detectors.baseline.usage import FEATURE_COUNT

each_model = pytest.mark.parametrize("name", ANOMALY_MODELS)


def sample_usual_rows(row_count, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(0, 0.3, (row_count, FEATURE_COUNT))
    X[:, :6] = np.maximum(rng.normal(-0.4, 0.3, (row_count, 6)), -1)
    return X.astype(np.float32)


def fit_detector(name, reference=None):
    reference = sample_usual_rows(2000) if reference is None else reference
    return AnomalyDetector(name, reference, np.random.default_rng(0))


@each_model
def test_false_alarms_stay_near_budget(name):
    scores = fit_detector(name).current.score_rows(sample_usual_rows(20_000, seed=1))
    assert np.mean(scores > 1) < 4 * FALSE_ALARM_BUDGET


@each_model
@pytest.mark.parametrize("row_count", [0, 3, 2000])
def test_loud_rows_are_anomalous_despite_outliers_in_reference(name, row_count):
    reference, rng = sample_usual_rows(row_count), np.random.default_rng(1)
    reference[: row_count // 100, 0] = 2.5
    model = fit_detector(name, reference).current
    for ratio in (8, 16):
        assert np.mean(model.score_rows(generate_probes(sample_usual_rows(99), ratio, rng).X) > 1) > 0.97
    assert model.score_rows(np.full((1, FEATURE_COUNT), 4, np.float32)) > 1


@each_model
def test_threshold_follows_site(name):
    """A count at four times the usual is an anomaly on a steady site, and not where that often occurs."""
    bursty_rows, row = sample_usual_rows(2000), sample_usual_rows(50, seed=2)
    bursty_rows[:400, 0], row[:, 0] = np.linspace(0, 2.3, 400), 2
    assert np.mean(fit_detector(name).current.score_rows(row) > 1) > 0.9
    assert np.mean(fit_detector(name, bursty_rows).current.score_rows(row) > 1) < 0.2


@each_model
def test_drift_test_fires_on_shift_only(name):
    detector, reference, new = fit_detector(name), sample_usual_rows(2000), sample_usual_rows(100, seed=3)
    assert detector.detect_drift(reference, new) is None
    new[:, 0] += 2
    assert detector.detect_drift(reference, new)


@each_model
def test_validation_rejects_update_that_would_learn_attack(name):
    detector, reference = fit_detector(name), sample_usual_rows(2000)
    initial = detector.current
    poisoned = generate_probes(reference, 6, np.random.default_rng(0)).X.repeat(8, axis=0)
    assert "would fall" in detector.update_model(reference, poisoned)
    assert detector.current is initial
    assert detector.update_model(reference, sample_usual_rows(300, seed=4)) is None
    assert detector.current is not initial


def test_isolation_score_rises_beyond_training_range():
    model = IsolationForestModel.fit(sample_usual_rows(1000), np.random.default_rng(0))
    X = sample_usual_rows(1).repeat(2, axis=0)
    X[:, 0] = 1.5, 4
    trees_only = replace(model, upper_bounds=model.upper_bounds + np.inf).score_rows(X)
    assert trees_only[0] == trees_only[1]
    assert np.diff(model.score_rows(X)) > 0.4


def test_autoencoder_gradient_matches_finite_differences():
    X = sample_usual_rows(20).astype(float)
    model = AutoencoderModel([layer.astype(float) for layer in fit_detector("netsight").current.model.layers])
    gradient, loss, expected = compute_gradient(model.layers, X, X), np.sum(model.score_rows(X) ** 2) / 2, []
    for layer in model.layers:
        for index in np.ndindex(layer.shape):
            layer[index] += 1e-7
            expected.append((np.sum(model.score_rows(X) ** 2) / 2 - loss) / 1e-7)
            layer[index] -= 1e-7
    assert gradient == pytest.approx(expected, abs=1e-3)

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from detectors.drift.monitors import DRIFT_DETECTOR_NAMES
from detectors.errors import InputError
from detectors.evaluation.hybrid import (
    ExperimentConfig,
    PrequentialStream,
    evaluate_hybrid,
    run_cascade,
    run_stream,
)
from detectors.evaluation.hybrid_stages import predict_frozen_novelty
from detectors.metrics import compute_confusion_matrix, compute_metrics
from ryu_app.cli.evaluate_hybrid import app
from ryu_app.cli.evaluate_output import list_metrics

rng = np.random.default_rng(0)
y = (rng.random(4000) < 0.3).astype(np.int8)
X = rng.random((4000, 6)).astype(np.float32)
X[:2000, 0] += 2 * y[:2000]
X[2000:, 3] += 2 * y[2000:]  # the attacker changes behaviour
CLASSES = np.where(y, np.repeat(["old", "new"], 2000), "benign")


def run_experiment(**options):
    return evaluate_hybrid(X, y, CLASSES, list("abcdef"), ExperimentConfig(**options))


def predict_cascade(rows, labels, config):
    return run_cascade(rows, PrequentialStream.from_labels(labels, config), config)


@pytest.mark.parametrize("drift", DRIFT_DETECTOR_NAMES)
def test_cascade_recovers_from_drift_and_frozen_baseline_does_not(drift):
    result = run_experiment(drift=drift)
    assert min(period["f1"] for period in result["timeline"][-10:]) > 0.95
    assert result["baselines"]["frozen"]["f1"] < 0.85
    assert result["recall_by_class"]["new"] > 0.95


def test_kdq_drift_point_names_shifted_column():
    [point] = run_experiment(drift="kdq", labels=0)["drift"]
    assert 2000 < point["row"] < 3000
    assert "d" in point["moved"]


def test_svm_detects_novel_attack_before_its_labels_arrive():
    shifted_X = X + 30 * np.float32(CLASSES == "new")[:, None] * (np.arange(6) > 0)
    result = predict_cascade(shifted_X, y, ExperimentConfig(label_delay=1000))
    unknown = (CLASSES == "new") & (np.arange(len(y)) < 3000)
    assert result.combined[unknown].mean() > 0.9 > 0.1 > result.forest[unknown].mean()


@pytest.mark.parametrize("delay", [0, 1, 300])
def test_predictions_do_not_depend_on_future_rows_or_labels(delay):
    altered_X, altered_y = X.copy(), y.copy()
    altered_X[1501:] *= 50
    altered_y[1500 - delay :] ^= 1
    config = ExperimentConfig(label_delay=delay)
    original, altered = predict_cascade(X, y, config), predict_cascade(altered_X, altered_y, config)
    assert np.array_equal(original.combined[:1501], altered.combined[:1501])
    assert np.array_equal(original.svm[:1501], altered.svm[:1501])


@given(st.integers(0, 60))
def test_last_label_baseline_respects_label_delay(delay):
    expected = np.append(np.zeros(delay + 1), y)[:50]
    assert np.array_equal(
        PrequentialStream.from_labels(y[:50], ExperimentConfig(label_delay=delay)).predict_last_label(),
        expected,
    )


def test_false_positive_limit_meets_target_and_retains_true_positives():
    stream = PrequentialStream.from_labels(y, ExperimentConfig())
    assert stream.limit_false_positives(0.01, np.ones(len(y), bool))[y == 0].mean() == pytest.approx(
        0.01, abs=0.001
    )
    assert stream.limit_false_positives(0, y == 1)[y == 1].all()


def test_top_features_are_selected_on_unscored_initial_rows():
    result = run_experiment(top_features=1)
    assert (result["features"], result["scored"]) == (["a"], 3600)
    with pytest.raises(InputError, match="--shuffle"):
        evaluate_hybrid(X, np.sort(y), CLASSES, list("abcdef"), ExperimentConfig(top_features=2))


@pytest.mark.parametrize("name", ["forest.ARFClassifier", "river.linear_model.LogisticRegression"])
def test_river_classifier_works_as_first_stage(name):
    assert run_experiment(first_stage=name)["stages"]["forest"]["f1"] > 0.9


@pytest.mark.parametrize(
    "name",
    ["nothing", "drift.ADWIN", "ensemble.BaggingClassifier", "tree", "a b", "naive_bayes.MultinomialNB"],
)
def test_invalid_first_stage_raises_input_error(name):
    with pytest.raises(InputError, match="first stage"):
        run_experiment(first_stage=name)


def test_frozen_svm_flags_nu_fraction_of_training_rows():
    benign = X[y == 0][:800, 1:3]
    assert predict_frozen_novelty(benign, benign).mean() == pytest.approx(0.2, abs=0.05)


@pytest.mark.parametrize(
    ("file", "options", "min_f1"),
    [
        ("apt-sdn/8_hosts.csv", ["--keep-leaky"], 0.97),
        ("insdn/insdn_subset_84col.csv", [], 0.99),
        ("cicids2017/mlcve_79col_sample.csv", [], 0.95),
    ],
)
def test_experiment_meets_f1_and_fpr_targets_on_real_data(data, file, options, min_f1):
    runs = [CliRunner().invoke(app, [str(data / file), *options, f"--seed={n}", "--json"]) for n in range(2)]
    scores = [json.loads(run.stdout)["metrics"] for run in runs]
    assert np.mean([metrics["f1"] for metrics in scores]) >= min_f1
    assert np.mean([metrics["fpr"] for metrics in scores]) <= 0.02


def test_command_prints_tables_and_writes_report(data, tmp_path):
    report_path = tmp_path / "report.html"
    run = CliRunner().invoke(
        app, [str(data / "apt-sdn/4_hosts.csv"), "--drift=kdq", f"--report={report_path}"]
    )
    assert "always attack" in run.stdout
    assert "F1 over time" in report_path.read_text()


def test_chosen_labels_stay_within_budget_and_only_they_are_read_after_the_delay():
    config = ExperimentConfig(labels=0.01, label_delay=100, label_choice="chosen")
    stream, original = run_stream(X, y, config)
    is_queried = np.isin(np.arange(len(y)), stream.row_indices[stream.labels >= 0])
    assert 20 <= is_queried.sum() <= 40
    altered_y = np.where(is_queried & (np.arange(len(y)) < 1400), y, 1 - y)
    assert np.array_equal(run_stream(X, altered_y, config)[1].combined[:1501], original.combined[:1501])


@pytest.mark.parametrize("file", ["4_hosts.csv", "8_hosts.csv"])
def test_chosen_labels_beat_random_ones_on_apt_sdn(data, file):
    arguments = [str(data / "apt-sdn" / file), "--labels=0.01", "--label-delay=100", "--seeds=2", "--json"]
    scores = json.loads(CliRunner().invoke(app, arguments).stdout)["seeds"]["scores"]
    assert scores["f1"]["mean"] >= 0.88
    assert scores["f1"]["mean"] - 0.15 > scores["random_labels_rehearsed f1"]["mean"]


def test_command_names_selected_columns_and_options(data):
    arguments = [str(data / "apt-sdn/4_hosts.csv"), "--top-features=2", "--shuffle", "--trees=3"]
    result = json.loads(CliRunner().invoke(app, [*arguments, "--json"]).stdout)
    output = CliRunner().invoke(app, arguments).stdout
    assert result["options"]["trees"] == 3
    assert all(text in output for text in (*result["features"], "--trees", "--shuffle", "Alqahtani"))


@pytest.mark.parametrize(
    ("labels", "predictions", "expected"),
    [
        ([0, 0, 1, 1], [0, 1, 0, 1], []),
        ([0, 1], [1, 1], ["mcc"]),
        ([0, 1], [0, 0], ["precision", "mcc"]),
        ([0, 0], [0, 0], ["precision", "recall", "f1", "mcc"]),
        ([1, 1], [0, 1], ["fpr", "mcc"]),
    ],
)
def test_metric_without_a_denominator_is_shown_as_undefined(labels, predictions, expected):
    metrics, always_attack = (
        compute_metrics(compute_confusion_matrix(labels, each)) for each in (predictions, [1] * len(labels))
    )
    cells = dict(zip(metrics, list_metrics(list(metrics), metrics, always_attack), strict=True))
    assert [name for name, cell in cells.items() if cell == "undefined"] == expected

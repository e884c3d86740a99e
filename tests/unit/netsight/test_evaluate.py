"""`ryu-ids evaluate netsight`."""

import json
from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

from detectors.errors import InputError
from detectors.evaluation.netsight import find_regression, run_adaptation_cycle
from detectors.evaluation.netsight_splits import prepare_splits
from detectors.examples import Examples
from detectors.netsight.hyperparameters import DEFAULT_HYPERPARAMETERS, OptimizerConfig
from detectors.netsight.method import NetSight
from detectors.traces.dataset import read_dataset
from ryu_app.cli.app import app

FAST_OPTIMIZER = OptimizerConfig("adam", 3e-3, epochs=1, batch_size=64, min_steps=30)
FAST_HYPERPARAMETERS = replace(DEFAULT_HYPERPARAMETERS, training=FAST_OPTIMIZER, adaptation=FAST_OPTIMIZER)


def run_command(*arguments):
    result = CliRunner().invoke(app, ["evaluate", "netsight", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def make_blobs(rng, *centres):
    """Return 200 rows around each of the `centres`; the last cluster is the attack."""
    X = np.concatenate([rng.normal(centre, 0.2, (200, 6)) for centre in centres])
    return Examples.of(X, np.arange(len(X)) >= len(X) - 200)[rng.permutation(len(X))]


@pytest.fixture
def kyoto(data):
    return data / "kyoto2006/20061101.txt"


def test_one_percent_of_labels_adapts_cicids2017_model_to_cicddos2019(data):
    arguments = ["--train", data / "cicids2017/mlcve_79col_sample.csv", "--labels", "0.01", "--json"]
    for name in "Portmap.zip", "multiclass_83col_no_ip.csv":
        arguments += ["--shifted", data / "cicddos2019" / name]
    result = json.loads(run_command(*arguments))
    assert result["labels"] == 60 and result["shifts"]
    assert result["always_attack"]["accuracy"] == pytest.approx(0.3, abs=0.001)
    assert result["before"]["mcc"] >= 0.25
    assert result["after"]["f1"] >= 0.93
    assert result["old_after"]["f1"] >= 0.93
    assert result["explanation"]["share"] <= 0.2
    assert result["explanation"]["divergence"] < result["explanation"]["random_divergence"]


def test_each_option_changes_result_and_seed_reproduces_it(kyoto, monkeypatch):
    monkeypatch.setattr("ryu_app.cli.evaluate_netsight.DEFAULT_HYPERPARAMETERS", FAST_HYPERPARAMETERS)

    def get_metrics(options):
        result = json.loads(
            run_command(
                "--train", kyoto, "--shifted", kyoto, "--labels=0.05", "--no-validation", "--json", *options
            )
        )
        return str([result[key] for key in ("before", "after", "old_after", "explanation")])

    options = ["--seed=0", "--seed=1", "--retrain", "--no-rehearsal", "--no-decoys", "--loss=crc"]
    options += ["--vote=pointwise", "--preset=paper"]
    results = [get_metrics([option]) for option in options]
    assert len(set(results)) == len(options)
    assert get_metrics([]) == results[0]
    assert "always attack" in run_command("--train", kyoto, "--shifted", kyoto)


def test_no_distillation_option_equals_zero_distillation_weight(kyoto, monkeypatch):
    def run_with_weight(weight, *options):
        hyperparameters = replace(FAST_HYPERPARAMETERS, distillation_weight=weight)
        monkeypatch.setattr("ryu_app.cli.evaluate_netsight.DEFAULT_HYPERPARAMETERS", hyperparameters)
        result = json.loads(
            run_command(
                "--train", kyoto, "--shifted", kyoto, "--labels=0.05", "--no-validation", "--json", *options
            )
        )
        del result["cpu_seconds"], result["options"]
        return result

    enabled, disabled = run_with_weight(100), run_with_weight(100, "--no-distillation")
    assert disabled == run_with_weight(0)
    assert disabled["before"] == enabled["before"]
    assert [disabled[key] for key in ("after", "old_after")] != [
        enabled[key] for key in ("after", "old_after")
    ]


def test_splits_contain_no_duplicate_or_synthetic_rows(kyoto):
    dataset = read_dataset([kyoto])
    indexed = replace(
        dataset,
        X=np.tile(np.arange(len(dataset), dtype="f4")[:, None], 2),
        columns=["a", "b"],
        categorical=[],
    )
    for split in prepare_splits(indexed, [indexed], np.random.default_rng(0)):
        combined = split.train + split.test
        rows = (2 ** combined.X[:, 0].astype(float) - 1).round().astype(int)
        assert len(set(rows)) == len(rows)
        np.testing.assert_array_equal(dataset.y[rows], combined.y)
        assert len(split.test) / len(combined) == pytest.approx(0.2, abs=0.01)
    assert combined.attack.mean() == pytest.approx(0.3, abs=0.01)


def test_prepare_splits_rejects_disjoint_columns_and_missing_class(kyoto):
    dataset, rng = read_dataset([kyoto]), np.random.default_rng(0)
    with pytest.raises(InputError, match="columns in common"):
        prepare_splits(dataset, [replace(dataset, columns=["other"])], rng)
    with pytest.raises(InputError, match=r"shifted data has .* 0 attacks"):
        prepare_splits(dataset, [replace(dataset, y=dataset.y * 0)], rng)


def test_adaptation_without_label_queries_ignores_new_labels():
    rng = np.random.default_rng(0)
    old, new = make_blobs(rng, 0, 4), make_blobs(rng, 0, 1.5, 4)
    model = NetSight.fit(old, FAST_HYPERPARAMETERS, rng)
    votes = [
        run_adaptation_cycle(model, old, Examples.of(new.X, y), np.random.default_rng(1))[0].compute_votes(
            new.X
        )
        for y in (new.y, 1 - new.y)
    ]
    np.testing.assert_array_equal(*votes)
    assert not np.array_equal(votes[0], model.compute_votes(new.X))


def test_distillation_reduces_student_divergence_from_teacher():
    rng = np.random.default_rng(0)
    old, new = make_blobs(rng, 0, 4), make_blobs(rng, 4, 0)
    teacher = NetSight.fit(old, FAST_HYPERPARAMETERS, rng)

    def measure_divergence(weight):
        configured = replace(
            teacher,
            hyperparameters=replace(FAST_HYPERPARAMETERS, distillation_weight=weight, rehearsal_weight=0),
        )
        student = configured.train_student(old, new, new[:0], np.random.default_rng(1))
        before, after = (model.autoencoder.embed_rows(new.X)[0] for model in (teacher, student))
        return abs(before @ before.T - after @ after.T).mean()

    assert measure_divergence(100) < measure_divergence(0) / 2


def write_blobs(path, seed, benign_centre):
    """Write 1,500 rows, of which two thirds are attacks, as a table of CICFlowMeter."""
    rng = np.random.default_rng(seed)
    is_attack = rng.random(1500) < 2 / 3
    X = 2 ** rng.normal(np.where(is_attack, 12, benign_centre)[:, None], 0.5, (1500, 3))
    rows = [
        f"{a},{b},{c},{'DoS' if label else 'BENIGN'}" for (a, b, c), label in zip(X, is_attack, strict=True)
    ]
    path.write_text("\n".join(["Flow Duration,Tot Fwd Pkts,Tot Bwd Pkts,Label", *rows]))
    return path


def test_only_the_set_with_another_distribution_is_a_shift(tmp_path, monkeypatch):
    monkeypatch.setattr("ryu_app.cli.evaluate_netsight.DEFAULT_HYPERPARAMETERS", FAST_HYPERPARAMETERS)
    train, alike, shifted = (
        write_blobs(tmp_path / f"{n}.csv", n, centre) for n, centre in enumerate((3, 3, 20))
    )
    arguments = [
        "--train",
        train,
        "--shifted",
        train,
        "--then",
        alike,
        "--then",
        shifted,
        "--seeds=2",
        "--json",
    ]
    result = json.loads(run_command(*arguments, "--report", tmp_path / "report.html"))
    assert [bool(stage["shifts"]) for stage in (result, *result["later_sets"])] == [False, False, True]
    assert result["seeds"]["scores"]["T1 after f1"]["values"][0] == result["after"]["f1"]
    page = (tmp_path / "report.html").read_text()
    assert all(
        text in page for text in ("T3: held-out rows", "Over seeds 0 to 1", "--rehearsal", "always attack")
    )


def test_validation_rejects_update_that_forgets_or_drops_detections():
    rng = np.random.default_rng(0)
    old, new = make_blobs(rng, 0, 4), make_blobs(rng, 0, -4)
    model = NetSight.fit(old + new, FAST_HYPERPARAMETERS, rng)
    inverted = NetSight.fit(make_blobs(rng, 4, 0), FAST_HYPERPARAMETERS, rng)
    lenient = NetSight.fit(make_blobs(rng, -4, 0, 4), FAST_HYPERPARAMETERS, rng)
    assert find_regression(model, model, old, new, new[:20]) is None
    assert "training data" in find_regression(model, inverted, old, new, new[:0])
    assert "queried labels" in find_regression(model, lenient, old, new, new[:20])
    assert "presumed attacks" in find_regression(model, lenient, old, new, new[:0])

"""The contract that every registered detector must satisfy."""

import subprocess
import sys
from functools import cache

import numpy as np
import pytest

from detectors.flows.records import BENIGN, PRESUMED_BENIGN, TRUTH
from detectors.model import DETECTORS, Model, compute_checksum, copy_arrays, get_detector_class
from tests.unit.adaptation.samples import (
    get_attack_features,
    get_benign_features,
    load_default_model,
    make_flows,
)

pytestmark = pytest.mark.parametrize("name", DETECTORS)


@cache
def split_validation_set():
    examples = load_default_model().validation_set
    shuffled = examples[np.random.default_rng(0).permutation(len(examples))]
    return shuffled[:800], shuffled[800:]


def fit_detector(name, seed):
    return get_detector_class(name).fit(
        split_validation_set()[0].X, split_validation_set()[0].attack.astype(np.int8), seed=seed
    )


get_fitted_detector = cache(fit_detector)


def test_scores_are_probabilities_that_separate_attacks(name):
    test_set = split_validation_set()[1]
    scores = get_fitted_detector(name, 0).score(test_set.X)
    assert scores.dtype == np.float32 and scores.shape == (len(test_set),)
    assert scores.min() >= 0 and scores.max() <= 1
    assert np.mean((scores > 0.5) == test_set.attack) > 0.75
    assert get_fitted_detector(name, 0).name == name


def test_fit_is_determined_by_seed(name):
    first, same_seed, other_seed = (
        compute_checksum(detector.to_arrays())
        for detector in (get_fitted_detector(name, 0), fit_detector(name, 0), fit_detector(name, 1))
    )
    assert first == same_seed != other_seed


def test_learn_is_determined_by_seed(name):
    batch = make_flows(get_attack_features()[:60], label=BENIGN, source=TRUTH)
    detectors = [load_default_model().build_detector(name, seed=3) for _ in range(2)]
    assert all(detector.learn(0, batch).changed for detector in detectors)
    assert compute_checksum(detectors[0].to_arrays()) == compute_checksum(detectors[1].to_arrays())
    assert (
        detectors[0].score(batch.X).mean() < load_default_model().build_detector(name).score(batch.X).mean()
    )


def test_saved_detector_gives_identical_scores(name, tmp_path):
    Model({name: get_fitted_detector(name, 0).to_arrays()}, load_default_model().validation_set).save(
        tmp_path / "model"
    )
    X = split_validation_set()[1].X
    assert np.array_equal(
        Model.load(tmp_path / "model").build_detector(name).score(X), get_fitted_detector(name, 0).score(X)
    )


def test_score_is_stateless_and_independent_of_batch(name):
    detector, X = load_default_model().build_detector(name), split_validation_set()[1].X.copy()
    before = compute_checksum(copy_arrays(detector.to_arrays()))
    assert detector.score(X)[:7] == pytest.approx(detector.score(X[:7]), abs=1e-3)
    assert compute_checksum(detector.to_arrays()) == before
    assert np.array_equal(X, split_validation_set()[1].X)


def test_empty_batch_gives_no_scores_and_no_progress(name):
    detector = load_default_model().build_detector(name)
    assert detector.score(make_flows(0).X).shape == (0,)
    progress = detector.learn(0, make_flows(0))
    assert not (progress.changed or progress.drift or progress.pseudo_labelled or progress.label_queries)


def test_benign_only_fit_has_low_false_positive_rate(name):
    detector = Model.fit(get_benign_features()[:600], np.zeros(600), [name]).build_detector(name)
    detector.learn(0, make_flows(get_benign_features()[600:], label=BENIGN, source=PRESUMED_BENIGN))
    assert np.mean(detector.score(get_benign_features()[600:]) > 0.73) < 0.03
    assert detector.score(get_attack_features()).mean() > detector.score(get_benign_features()).mean()


def test_benign_only_fit_on_base_retains_known_attacks(name):
    before = load_default_model().build_detector(name).score(get_attack_features()) > 0.5
    model = Model.fit(get_benign_features()[:600], np.zeros(600), [name], base=load_default_model())
    assert np.mean(model.build_detector(name).score(get_attack_features()) > 0.5) > before.mean() - 0.05


def test_load_and_score_import_no_training_library(name):
    script = f"""
import sys
from detectors.model import DETECTORS, Model
model = Model.load()
model.build_detector({name!r}).score(model.validation_set.X)
print(*{{"sklearn", "torch", "river", *("detectors." + name for name in DETECTORS)}} & sys.modules.keys())
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == [f"detectors.{name}"]

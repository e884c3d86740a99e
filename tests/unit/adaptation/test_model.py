"""The detector registry and model files."""

import os
from typing import get_args

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

from detectors import model as model_module
from detectors.errors import InputError
from detectors.examples import Examples
from detectors.model import DEFAULT_MODEL_PATH, DETECTORS, Model, compute_checksum
from detectors.settings import DetectorName
from tests.unit.adaptation.samples import get_attack_features, load_default_model


def make_small_model(value=1):
    return Model(
        {"iforest": {"a": np.full(9, value)}}, load_default_model().validation_set[:2], {"note": "<b>"}
    )


@pytest.fixture(scope="module")
def saved_path(tmp_path_factory):
    make_small_model().save(path := tmp_path_factory.mktemp("models") / "model")
    return path


def test_settings_accept_exactly_the_registered_detectors():
    assert get_args(DetectorName) == tuple(DETECTORS)


def test_default_model_has_all_detectors_and_is_under_2_mb():
    assert set(load_default_model().build_detectors()) == set(DETECTORS)
    assert DEFAULT_MODEL_PATH.stat().st_size < 2_000_000


def test_save_and_load_round_trip(saved_path, tmp_path):
    Model.load(saved_path).save(tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == saved_path.read_bytes()
    assert Model.load(saved_path).notes == {"note": "<b>"}


@given(st.floats(0, 1, exclude_max=True), st.integers(0, 7), st.booleans())
def test_load_rejects_bit_flip_or_truncation(saved_path, offset_fraction, bit, truncate):
    content = bytearray(saved_path.read_bytes())
    offset = int(offset_fraction * len(content))
    content[offset] ^= 1 << bit
    (damaged_path := saved_path.with_name("damaged")).write_bytes(content[:offset] if truncate else content)
    with pytest.raises(InputError, match="damaged"):
        Model.load(damaged_path)


def test_load_rejects_other_format_version_or_features(saved_path, monkeypatch):
    monkeypatch.setattr(model_module, "FEATURES", model_module.FEATURES[::-1])
    with pytest.raises(InputError, match="other features"):
        Model.load(saved_path)
    monkeypatch.setattr(model_module, "FORMAT_VERSION", 0)
    with pytest.raises(InputError, match=r"has format \d+, and this ryu-ids reads"):
        Model.load(saved_path)


def test_load_rejects_foreign_or_missing_file(tmp_path):
    safetensors.numpy.save_file({"weights": np.zeros(3)}, tmp_path / "foreign")
    os.mkfifo(tmp_path / "pipe")
    for name, expected_message in [
        ("foreign", "not a model"),
        ("pipe", "not a model"),
        ("absent", "cannot read"),
    ]:
        with pytest.raises(InputError, match=expected_message):
            Model.load(tmp_path / name)


def test_build_detector_error_names_missing_or_damaged_detector():
    with pytest.raises(InputError, match="no hybrid detector"):
        make_small_model().build_detector("hybrid")
    with pytest.raises(InputError, match="iforest detector is damaged"):
        make_small_model().build_detector("iforest")


def test_failed_save_preserves_previous_file(tmp_path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(28, "No space left on device")

    make_small_model(1).save(tmp_path / "model")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(InputError, match="No space left"):
        make_small_model(2).save(tmp_path / "model")
    assert compute_checksum(Model.load(tmp_path / "model").to_arrays()) == compute_checksum(
        make_small_model(1).to_arrays()
    )
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_fit_rejects_attack_only_data():
    with pytest.raises(InputError, match="no benign traffic"):
        Model.fit(get_attack_features(), np.ones(len(get_attack_features())), ["iforest"])


def test_examples_sample_retains_rare_attack_class():
    y = np.repeat([0, 1, 2], [500, 1000, 10])
    sample = Examples.of(np.zeros((len(y), 1)), y).sample(50, np.random.default_rng(0))
    assert np.bincount(sample.y).tolist() == [50, 40, 10]

"""Training workers as processes, and checkpoints across restarts."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from detectors.adaptation.parameters import MAX_VERSIONS_PER_DETECTOR
from detectors.adaptation.versions import Version
from detectors.flows.records import BENIGN
from detectors.model import PREDECESSORS_NOTE, Model
from ryu_app.options import Options
from ryu_app.workers.training import PersistentEnsemble
from tests.unit.adaptation.samples import get_attack_features, load_default_model, make_flows, suspect_none
from topologies.processes import wait_until


@pytest.fixture
def panel_factory(tmp_path):
    panels = []

    def start_panel(**options):
        panels.append(PersistentEnsemble(Options(detectors=("iforest",), **options), tmp_path / "models"))
        return panels[-1]

    yield start_panel
    for panel in panels:
        panel.close()


def promote_versions(panel, version_count=1):
    for _ in range(version_count):
        panel.registry.promote_version(
            Version(
                panel.registry.history.last_number + 1,
                "iforest",
                0,
                "a test",
                load_default_model().weights["iforest"],
            )
        )


def get_current_versions(panel):
    return [row["version"] for row in panel.list_versions() if row["current"]]


def make_false_positive(panel, index=0):
    X = get_attack_features()[panel.registry.detectors["iforest"].score(get_attack_features()) > 0.9]
    return make_flows(X[index : index + 1], label=BENIGN)


def test_worker_killed_during_training_is_restarted_and_scoring_continues(panel_factory):
    panel = panel_factory()
    (pid,), before = [child.pid for child in panel.get_worker_health()], panel.registry.detectors["iforest"]
    panel.apply_feedback(make_false_positive(panel))
    assert panel.run_training(0, suspect_none) == []
    wait_until(lambda: "sklearn" in Path(f"/proc/{pid}/maps").read_text(), "the training to begin", 120)
    os.kill(pid, signal.SIGKILL)
    assert panel.score_flows(1, make_flows(get_attack_features()[:50]))[0].scores.mean() > 0.5
    assert panel.registry.detectors["iforest"] is before

    wait_until(lambda: panel.get_worker_health()[0].restarts, "a new worker", 30)
    panel.apply_feedback(make_false_positive(panel, 1))
    (drift,) = wait_until(lambda: panel.run_training(2, suspect_none), "the training result", 120)
    assert "retrained the 6 oldest trees" in drift.outcome


def test_restart_restores_versions_rollbacks_and_overrides(panel_factory):
    panel = panel_factory()
    promote_versions(panel, 7)
    panel.registry.roll_back()
    panel.apply_feedback(false_positive := make_false_positive(panel))
    assert panel.save_checkpoint()
    restarted = panel_factory()
    assert restarted.list_versions() == panel.list_versions() and get_current_versions(restarted) == [6]
    assert len(list(restarted.checkpoints.model_directory.iterdir())) == MAX_VERSIONS_PER_DETECTOR + 1
    assert restarted.score_flows(0, false_positive)[0].scores[0] < 0.1


def test_other_model_restores_overrides_but_not_versions(panel_factory, tmp_path):
    panel = panel_factory()
    promote_versions(panel)
    panel.apply_feedback(make_false_positive(panel))
    assert panel.save_checkpoint()
    Model(load_default_model().weights, load_default_model().validation_set[1:]).save(tmp_path / "other")
    other = panel_factory(model=tmp_path / "other")
    assert get_current_versions(other) == [0] and len(other.scorer.overrides.examples) == 1


def test_damaged_version_is_renamed_and_previous_version_is_used(panel_factory, caplog):
    panel = panel_factory()
    promote_versions(panel, 2)
    assert panel.save_checkpoint()
    (panel.checkpoints.model_directory / "000000002.safetensors").write_bytes(b"corrupt")
    assert get_current_versions(panel_factory()) == [1]
    assert "000000002" in caplog.text
    assert [path.read_bytes() for path in panel.checkpoints.model_directory.glob("*.unusable")] == [
        b"corrupt"
    ]


def test_unsaved_update_stays_in_service(panel_factory, tmp_path, caplog):
    panel = panel_factory()
    (tmp_path / "models").write_text("not a directory")
    promote_versions(panel)
    assert not panel.save_checkpoint() and get_current_versions(panel) == [1] and "not saved" in caplog.text


@pytest.mark.parametrize("file_number", [1, 2, 3], ids=["overrides", "version", "current versions"])
def test_kill_during_save_preserves_previous_version(panel_factory, tmp_path, file_number, caplog):
    panel = panel_factory()
    promote_versions(panel)
    assert panel.save_checkpoint()
    script = f"""
import itertools, os, pathlib
from detectors.adaptation.checkpoints import CheckpointStore, Model, Version
files = itertools.count(1)
os.fsync = lambda file: next(files) == {file_number} and (os.ftruncate(file, 99), os.kill(os.getpid(), 9))
model = Model.load()
new = Version(2, "iforest", 0, "interrupted", model.weights["iforest"])
store = CheckpointStore(pathlib.Path({str(tmp_path / "models")!r}), model)
store.save_state([new], {{"iforest": new}}, model.validation_set[:0])
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    restarted = panel_factory()
    assert get_current_versions(restarted) == [1] and not caplog.text
    assert np.array_equal(
        restarted.registry.detectors["iforest"].score(get_attack_features()),
        panel.registry.detectors["iforest"].score(get_attack_features()),
    )
    assert restarted.save_checkpoint() and not list(tmp_path.rglob("*.draft"))


def test_predecessor_versions_are_listed_but_not_in_service(panel_factory, tmp_path):
    old_panel, model = panel_factory(), load_default_model()
    promote_versions(old_panel, 2)
    assert old_panel.save_checkpoint()
    notes = {PREDECESSORS_NOTE: [model.checkpoint_id]}
    Model(model.weights, model.validation_set[1:], notes).save(tmp_path / "successor")
    for _ in range(2):  # the import, and a restart
        panel = panel_factory(model=tmp_path / "successor")
        assert [row["version"] for row in panel.list_versions()] == [2, 1, 0]
        assert get_current_versions(panel) == [0]

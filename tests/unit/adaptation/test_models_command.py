"""`ryu-ids models` against the real engine and API processes."""

import json

from typer.testing import CliRunner

from detectors.adaptation.checkpoints import CheckpointStore
from detectors.adaptation.versions import Version
from ryu_app.cli.app import app
from tests.unit.adaptation.samples import load_default_model
from tests.unit.workers.test_manager import run_manager, wait_for_client


def test_models_command_lists_and_rolls_back_versions(tmp_path):
    def run_models_command(*arguments):
        return CliRunner().invoke(app, ["models", *arguments, "--state-dir", str(tmp_path)])

    def get_current_versions(*arguments):
        return [
            row["version"]
            for row in json.loads(run_models_command(*arguments, "--json").stdout)["models"]
            if row["current"]
        ]

    versions = [
        Version(number, "iforest", 1e9, "[b]", load_default_model().weights["iforest"]) for number in (1, 2)
    ]
    CheckpointStore(tmp_path / "models", load_default_model()).save_state(
        versions, {"iforest": versions[1]}, load_default_model().validation_set[:0]
    )
    with run_manager(state_dir=tmp_path, detectors="iforest"):
        wait_for_client(tmp_path)
        assert "[b]" in run_models_command().stdout and "2001-09-" in run_models_command().stdout
        assert [
            get_current_versions(),
            get_current_versions("rollback"),
            get_current_versions("rollback", "2"),
        ] == [[2], [1], [2]]
        assert get_current_versions("rollback", "0", "--detector", "iforest") == [0]
        assert "no update to roll back" in str(run_models_command("rollback").exception)
        assert "no version 7" in str(run_models_command("rollback", "7").exception)
        assert "models rollback [VERSION]" in str(run_models_command("undo").exception)

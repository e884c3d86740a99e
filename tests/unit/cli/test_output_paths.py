"""`--report` and `--output` never destroy data."""

import pytest
from typer.testing import CliRunner

from detectors.errors import InputError
from detectors.model import DEFAULT_MODEL_PATH
from detectors.report import write_page
from ryu_app.cli.app import app
from ryu_app.cli.output_paths import OutputKind, prepare_output


@pytest.fixture
def input_files(tmp_path, monkeypatch):
    """Input files in the working directory, with their contents."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "traces").mkdir()
    contents = {"a.pcap": "a", "b.pcap": "b", "traces/c.pcap": "c", "ids.conf": "[ids]\n"}
    for name, text in contents.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "symlink").symlink_to("b.pcap")
    (tmp_path / "hardlink").hardlink_to("traces/c.pcap")
    return {tmp_path / name: text for name, text in contents.items()}


@pytest.mark.parametrize("command", ["analyze --report", "replay --report", "train -o"])
@pytest.mark.parametrize(
    ("arguments", "expected_error"),
    [
        ("a.pcap b.pcap", "--force"),
        ("b.pcap b.pcap --force", "is an input"),
        ("symlink b.pcap --force", "is an input"),
        ("traces/c.pcap traces --force", "input directory"),
        ("hardlink traces --force", "input directory"),
        ("ids.conf b.pcap --config-file ids.conf --force", "is an input"),
        ("traces b.pcap", "not a regular file"),
        ("absent/output b.pcap", "no directory"),
    ],
)
def test_command_refuses_output_before_it_runs(input_files, command, arguments, expected_error):
    with pytest.raises(InputError, match=expected_error):
        CliRunner().invoke(app, f"{command} {arguments}", catch_exceptions=False)
    assert {path: path.read_text() for path in input_files} == input_files


def test_only_own_kind_is_replaced_without_force(tmp_path):
    paths = {OutputKind.REPORT: tmp_path / "report", OutputKind.MODEL: tmp_path / "model"}
    write_page(paths[OutputKind.REPORT], "title", [])
    paths[OutputKind.MODEL].write_bytes(DEFAULT_MODEL_PATH.read_bytes())
    for kind, other_kind in (OutputKind, reversed(OutputKind)):
        assert prepare_output(paths[kind], kind, [tmp_path]).path == paths[kind]
        with pytest.raises(InputError, match="--force"):
            prepare_output(paths[other_kind], kind, [])
        assert prepare_output(paths[other_kind], kind, [], force=True)


def test_write_is_atomic_and_keeps_permissions(tmp_path):
    (path := tmp_path / "report").write_text("old")
    path.chmod(0o600)
    output = prepare_output(path, OutputKind.REPORT, [], force=True)

    def write_partially(temporary_path):
        temporary_path.write_text("partial")
        raise OSError(28, "No space left on device")

    with pytest.raises(InputError, match="No space"):
        output.write_content(write_partially)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")
    output.write_content(lambda temporary_path: temporary_path.write_text("new"))
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o600)

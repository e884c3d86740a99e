"""The recorder, the recording format and `compare`."""

import json
import shutil

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from detectors.analysis import analyze
from detectors.errors import InputError
from detectors.flows.records import ENTRY
from detectors.model import Model
from detectors.settings import Settings
from detectors.simulation.virtual_switch import VirtualSwitch
from detectors.traces import read_trace
from detectors.traces.recorder import Recorder
from ryu_app.cli.app import app
from topologies.scenarios import scenario

SETTINGS = Settings(detectors=("hybrid",))


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    """A directory with five files of polls of the demo scenario, from a switch without rules."""
    recorder = Recorder(tmp_path_factory.mktemp("recording"))
    switch = VirtualSwitch(scenario("demo").iter_chunks(), idle_timeout=15)
    for second in range(1, 26):
        recorder.record_poll(1.8e9 + second, switch.poll_entries(second))
        if second % 5 == 0:
            recorder.flush()
    return recorder.directory


def test_recording_preserves_counters_and_blocked_host(trace_reader, recording):
    (original,), (trace, exchanges) = scenario("demo").iter_chunks(), trace_reader(recording)
    for field in ("packets", "bytes"):
        assert exchanges[field].sum() == original[field].sum() + original[f"reverse_{field}"].sum()
    assert exchanges["request_packets"].sum() == original["request_packets"].sum()
    assert {block.ip for block in analyze(trace, Model.load(None), SETTINGS).blocks} == {"10.0.0.1"}


def test_recorder_rotates_and_deletes_only_its_own_oldest_files(trace_reader, tmp_path, monkeypatch):
    monkeypatch.setattr("detectors.traces.recorder.RECORDING_FLUSH_ROWS", 1)
    (tmp_path / "polls-notes.parquet").write_text("mine")
    for port in range(20):
        entries = np.zeros(1, ENTRY)
        entries["sport"] = port
        Recorder(tmp_path, max_bytes=30_000).record_poll(port, entries)
    retained_ports = trace_reader(tmp_path)[1]["sport"].tolist()
    assert 1 < len(retained_ports) < 20 and retained_ports == list(range(20 - len(retained_ports), 20))
    assert (tmp_path / "polls-notes.parquet").exists()


def test_recorder_logs_write_errors_without_raising(tmp_path, caplog):
    recorder = Recorder(tmp_path / "gone")
    shutil.rmtree(recorder.directory)
    recorder.record_poll(1, np.zeros(1, ENTRY))
    recorder.flush()
    assert "lost 1 polls" in caplog.text and "lost 1 polls" in recorder.write_error


@pytest.mark.parametrize(
    ("changed_columns", "message"),
    [({"recording_version": 2}, "version 2"), ({"sport": pl.lit("x")}, "corrupt")],
)
def test_newer_or_corrupt_recording_is_rejected(recording, tmp_path, changed_columns, message):
    pl.read_parquet(min(recording.iterdir())).with_columns(**changed_columns).write_parquet(
        tmp_path / "polls"
    )
    with pytest.raises(InputError, match=message):
        read_trace(tmp_path)


def test_compare_lists_blocks_that_differ_between_configurations(recording, tmp_path):
    (first := tmp_path / "first.conf").write_text("[ids]\ndetectors = hybrid\n")
    (other := tmp_path / "other.conf").write_text("[ids]\ndetectors = hybrid\nallow = 10.0.0.1\n")

    def run_compare(file, *extra_options):
        options = ["--config-file", str(first), "--other-config-file", str(file), *extra_options]
        return CliRunner().invoke(app, ["compare", str(recording), *options], catch_exceptions=False).stdout

    (difference,) = json.loads(run_compare(other, "--json"))["differences"]
    assert (difference["ip"], len(difference["first"]), difference["second"]) == ("10.0.0.1", 1, [])
    assert "not blocked" in run_compare(other)
    assert "differently: 0. Treated the same: 1." in run_compare(first)


def test_recording_keeps_switch_ports_and_blocked_marks(trace_reader, tmp_path):
    entries, fields = np.zeros(2, ENTRY), ["switch", "port"]
    entries["packets"], entries["switch"], entries["port"], entries["blocked"] = 1, [1, 2**63], [5, 9], [0, 1]
    recorder = Recorder(tmp_path)
    recorder.record_poll(1.8e9, entries)
    recorder.flush()
    trace, exchanges = trace_reader(tmp_path)
    assert sorted(exchanges[[*fields, "was_blocked"]].tolist()) == [(1, 5, False), (2**63, 9, True)]
    assert trace.start_time == 1.8e9

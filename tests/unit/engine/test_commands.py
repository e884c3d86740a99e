"""The commands `analyze` and `train`, run as subprocesses."""

import json
import subprocess
import sys
from pathlib import Path

import pytest


def run_cli(*arguments, cwd=None):
    """Run `ryu-ids` with `arguments` in the directory `cwd`, and capture its output."""
    command = [Path(sys.executable).with_name("ryu-ids"), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd)


def write_exfiltration_log(path, attacker_ip):
    """Write a labelled Zeek log to `path`: web clients, and small uploads from `attacker_ip` to port 4444."""
    connections = [
        (second + client / 7, f"10.0.0.{client}", 80, 300 + second % 50, 4000 + 7 * second, "Benign")
        for client in range(3, 9)
        for second in range(0, 120, 2)
    ]
    connections += [(20 + index / 4, attacker_ip, 4444, 900, 120, "Malicious") for index in range(200)]
    with path.open("w") as log:
        for index, (start_time, src, dport, sent_bytes, received_bytes, label) in enumerate(
            sorted(connections)
        ):
            row = {
                "ts": 1.7e9 + start_time,
                "id.orig_h": src,
                "id.orig_p": 40000 + index,
                "id.resp_h": "10.0.0.2",
                "id.resp_p": dport,
                "proto": "tcp",
                "duration": 0.05,
                "orig_bytes": sent_bytes,
                "resp_bytes": received_bytes,
                "conn_state": "SF",
                "label": label,
            }
            print(json.dumps(row), file=log)
    return path


def list_blocks(log_path, *options):
    """Return (ip, action) of each block in `log_path`, from a frozen hybrid detector and `options`."""
    result = run_cli("analyze", log_path, "--detectors", "hybrid", "--frozen", "--json", *options)
    return [(block["ip"], block["action"]) for block in json.loads(result.stdout)["blocks"]]


def test_analyze_prints_one_json_object():
    report = json.loads(run_cli("analyze", "demo", "--json").stdout)
    assert [(block["ip"], block["action"]) for block in report["blocks"]] == [("10.0.0.1", "drop")]
    assert report["bystander_packets"]["passed"] == report["bystander_packets"]["total"] > 0
    assert report["rows"]["skipped"] == 0 and report["metrics"]["f1"] > 0.9 and report["drift"] == []


@pytest.mark.parametrize("base_options", [[], ["--alone"]])
def test_trained_model_blocks_attack_that_default_model_misses(tmp_path, base_options):
    train_log = write_exfiltration_log(tmp_path / "train.log", "10.0.0.1")
    test_log = write_exfiltration_log(tmp_path / "test.log", "10.0.0.9")
    model_path = tmp_path / "site.model"
    assert list_blocks(test_log) == []
    result = run_cli("train", train_log, "-o", model_path, "--detectors", "hybrid", *base_options)
    assert "200 attack flows" in result.stdout
    assert list_blocks(test_log, "--model", model_path) == [("10.0.0.9", "drop")]


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("analyze missing.csv", "missing.csv"),
        ("analyze demo --mode off", "mode"),
        ("analyze demo --labels most", "--labels"),
        ("analyze demo --model notes.txt", "not a model"),
        ("train -o model", "give traces"),
        ("train notes.txt -o notes.txt", "an input of this command"),
    ],
)
def test_invalid_input_exits_with_message_and_no_traceback(tmp_path, arguments, expected_message):
    (tmp_path / "notes.txt").write_text("keep me")
    result = run_cli(*arguments.split(), cwd=tmp_path)
    assert result.returncode == 1 and expected_message in result.stderr and "Traceback" not in result.stderr
    assert (tmp_path / "notes.txt").read_text() == "keep me"

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from detectors.errors import InputError
from detectors.evaluation import iforest_zeek as zeek
from detectors.evaluation.iforest import compute_z_score, evaluate_iforest
from detectors.evaluation.iforest_batches import hold_out_attacks, split_batches
from detectors.traces.dataset import read_dataset
from ryu_app.cli.app import app

HEADER = "ts,src_ip,src_port,dest_ip,dest_port,protocol,service,duration,orig_bytes,resp_bytes,conn_state"


def write_zeek_csv(path, rows):
    path.write_text("\n".join([HEADER + ",label_tactic", *rows]))
    return path


def test_z_score_matches_table_14_only_with_full_test_set_size():
    assert compute_z_score(0.7372, 134_600, 0.9551, 134_600) == pytest.approx(-164.3, abs=0.2)
    assert compute_z_score(0.7372, 156, 0.9551, 156) == pytest.approx(-5.6, abs=0.05)
    assert (compute_z_score(1, 9, 1, 9), compute_z_score(0, 9, 1, 9)) == (0, None)


def test_zeek_binning_matches_tables_3_to_9(tmp_path):
    rows = [
        "1,192.168.1.1,1023,8.8.8.8,53,udp,dns,1,0,50,SF,none",
        "2,172.32.0.1,1024,224.0.0.1,49151,tcp,,,51,10000,REJ,Discovery",
        "3,127.0.0.1,49152,10.0.0.1,0,icmp,ssh,3,10001,,S3,Collection",
    ]
    data = read_dataset([write_zeek_csv(tmp_path / "conn.csv", rows)])
    X, columns = zeek.bin_features(data)
    assert dict(zip(columns, X.T.tolist(), strict=True)) == {
        "src_ip": [zeek.PRIVATE, zeek.PUBLIC, zeek.SPECIAL],
        "dst_ip": [zeek.PUBLIC, zeek.SPECIAL, zeek.PRIVATE],
        "src_port": [1, 2, 3],
        "dst_port": [1, 2, 0],
        "protocol": [0, 1, 2],
        "service": [0, 18, 19],
        "duration": [1, 2, 3],
        "orig_bytes": [0, 2, 6],
        "resp_bytes": [1, 5, 0],
        "conn_state": [1, 6, 11],
    }
    assert zeek.group_tactics(data).tolist() == ["benign", "Discovery", "Other"]


@given(st.integers(10, 6000), st.lists(st.integers(10, 2000), min_size=2, max_size=6), st.integers(0, 9))
def test_batches_meet_benign_fraction_and_exclude_training_rows(benign, attacks, seed):
    rng, classes = np.random.default_rng(seed), np.repeat(range(1 + len(attacks)), [benign, *attacks])
    unseen = hold_out_attacks(classes > 0, [("class", classes)], rng).mask
    rows = split_batches(classes > 0, unseen, 200, rng)
    assert not set(classes[unseen]) & set(classes[rows.train]) and classes[rows.train].any()
    assert len(rows.batches) == 10 and all(np.mean(classes[batch] == 0) >= 0.3 for batch in rows.batches)
    batch_indices = np.concatenate(rows.batches)
    learned = batch_indices[classes[batch_indices] > 0] if rows.reuses_benign_rows else batch_indices
    assert not set(batch_indices) & set(rows.train) and len(set(learned)) == len(learned)
    assert unseen[rows.batches[0]].sum() < unseen[rows.batches[-1]].sum()


def test_retraining_detects_attacks_that_frozen_forest_misses(tmp_path):
    row_templates = ["53,udp,dns,1,40,90,SF,none"] * 4 + ["80,tcp,,0,0,0,REJ,Discovery"] * 2
    row_templates += ["53,udp,dns,1,9000,90,SF,Exfiltration"]
    path = write_zeek_csv(
        tmp_path / "conn.csv",
        [f"{timestamp},10.0.0.1,5000,10.0.0.2,{row_templates[timestamp % 7]}" for timestamp in range(7000)],
    )
    command = ["evaluate", "iforest", str(path), "--trees", "9", "--seed", "1"]
    result = json.loads(CliRunner().invoke(app, [*command, "--json"]).stdout)
    last = result["batches"][-1]
    assert result["held_out"] == {"by": "attack class", "values": ["Other"], "rows": 1000}
    assert last["frozen"]["bacc"] < 0.75 and last["incremental"]["bacc"] == last["full"]["bacc"] == 1
    assert last["z"]["frozen_incremental"] < -1.96
    report = tmp_path / "report.html"
    output = (
        CliRunner().invoke(app, [*command, "--hold-out=discovery", "--seeds=2", f"--report={report}"]).stdout
    )
    for text in ("incremental", "Discovery", "Over seeds 1 to 2", "--batch-size", "never retrained"):
        assert text in output and text in report.read_text()
    sampled = json.loads(CliRunner().invoke(app, [*command, "--max-train-rows=500", "--json"]).stdout)
    assert (result["base"]["rows"], sampled["base"]["rows"]) == (4800, 500)
    with pytest.raises(InputError, match="'worm' is no attack class"):
        evaluate_iforest(read_dataset([path]), held_out_classes=["worm"])
    batches = evaluate_iforest(read_dataset([path]), tree_count=9, full_below=0.8)["batches"]
    assert [batch["full"]["retrained"] for batch in batches] == [
        batch["full"]["accuracy"] < 0.8 for batch in batches
    ]


def test_benign_only_data_raises_input_error(tmp_path):
    path = write_zeek_csv(
        tmp_path / "conn.csv",
        [f"{timestamp},10.0.0.1,1,10.0.0.2,53,udp,dns,1,4,9,SF,none" for timestamp in range(99)],
    )
    with pytest.raises(InputError, match="needs attack rows"):
        evaluate_iforest(read_dataset([path]))


@pytest.mark.parametrize(
    ("pattern", "grouping"),
    [
        ("cicddos2019/multi*", "attack class"),
        ("uwf/ZeekData22/*", "target port"),
        ("zeek/ctu-008*", "attacker"),
    ],
)
def test_incremental_forest_meets_accuracy_target_on_real_data(data, pattern, grouping):
    result = evaluate_iforest(read_dataset(list(data.glob(pattern))), tree_count=20)
    assert result["held_out"]["by"] == grouping
    assert result["batches"][-1]["incremental"]["bacc"] >= 0.98

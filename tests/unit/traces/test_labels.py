"""The label file of a replay."""

import numpy as np
import pytest

from detectors.errors import InputError
from detectors.flows.records import BENIGN, ENTRY, EXCHANGE, UNLABELLED
from detectors.traces.labels import LabelIndex


def make_records(dtype, rows):
    """Return records of `dtype` from `rows` of (source, destination, label)."""
    records = np.zeros(len(rows), dtype)
    records[["src_lo", "dst_lo", "label"]] = rows
    return records


def test_assign_labels_matches_entries_to_labelled_connections(tmp_path):
    np.save(tmp_path / "labels.npy", make_records(EXCHANGE, [(1, 2, BENIGN), (3, 2, BENIGN), (3, 2, 5)]))
    entries = make_records(ENTRY, [(*pair, UNLABELLED) for pair in [(1, 2), (2, 1), (3, 2), (2, 3), (4, 2)]])
    entries["vlan"] = 7
    labelled_entries = LabelIndex(tmp_path / "labels.npy").assign_labels(entries)
    assert labelled_entries["label"].tolist() == [BENIGN, BENIGN, 5, UNLABELLED, UNLABELLED]


def test_label_index_rejects_file_with_wrong_dtype(tmp_path):
    np.save(tmp_path / "labels.npy", np.zeros(3))
    with pytest.raises(InputError, match="labels_file"):
        LabelIndex(tmp_path / "labels.npy")

"""The label file of a replay: the ground truth that switch counters cannot carry.

The file is a NumPy structured array with the fields `LABEL_FILE_FIELDS`, one row per labelled connection.
"""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from detectors.errors import InputError
from detectors.flows.jit import jit_kernel
from detectors.flows.keys import hash_uniflow
from detectors.flows.records import BENIGN, ENTRY, UNLABELLED, Records

# A list, because NumPy selects several fields only with a list.
LABEL_FILE_FIELDS = ["src_hi", "src_lo", "dst_hi", "dst_lo", "proto", "sport", "dport", "label"]


class LabelIndex:
    """Looks up flow entries in the label file at `path`, by addresses, protocol and ports.

    The reverse direction of a benign connection is benign; that of an attack is unlabelled.
    """

    def __init__(self, path: Path) -> None:
        try:
            file_rows = np.load(path)
            rows = np.zeros(len(file_rows), ENTRY)
            rows[LABEL_FILE_FIELDS] = file_rows[LABEL_FILE_FIELDS]
        except (OSError, EOFError, ValueError, LookupError) as error:
            raise InputError(f"cannot read labels_file {path}: {error}") from error
        rows = rows[np.argsort(-rows["label"], kind="stable")]  # for equal keys, an attack label has priority
        reverse_labels = np.where(rows["label"] == BENIGN, BENIGN, UNLABELLED)
        keys = np.append(_compute_keys(rows, reverse=False), _compute_keys(rows, reverse=True))
        self._keys, first_indices = np.unique(keys, return_index=True)
        self._labels = np.concatenate([rows["label"], reverse_labels])[first_indices]

    def assign_labels(self, entries: Records) -> Records:
        """Return a copy of the ENTRY records `entries`, with the field `label` set from the file."""
        labelled_entries = entries.copy()
        if len(self._keys):
            labelled_entries["vlan"] = 0  # the key includes the VLAN, which the file does not have
            keys = _compute_keys(labelled_entries, reverse=False)
            labelled_entries["vlan"] = entries["vlan"]
            indices = np.searchsorted(self._keys, keys).clip(max=len(self._keys) - 1)
            is_found = self._keys[indices] == keys
            labelled_entries["label"] = np.where(is_found, self._labels[indices], UNLABELLED)
        return labelled_entries


def _compute_keys(rows: Records, reverse: bool) -> NDArray[np.uint64]:
    _fill_keys(keys := np.empty(len(rows), np.uint64), rows, reverse)
    return keys


@jit_kernel
def _fill_keys(keys: NDArray[np.uint64], rows: Records, reverse: bool) -> None:
    for index in range(len(rows)):
        keys[index] = hash_uniflow(rows[index], reverse)

"""How much of the InSDN sample's attacks passes only because the sample has 3% of the data set's rows."""

import numpy as np

from detectors.analysis import analyze
from detectors.flows.records import ATTACK
from detectors.model import Model
from detectors.settings import Settings
from detectors.traces import read_trace
from detectors.traces.trace import Trace

COPIES_PER_ROW = 33
MAX_SPREAD_SECONDS = 30


def restore_attack_rate(attacks):
    """Return COPIES_PER_ROW copies of each row of `attacks`, spread over the time until the next row.

    Each copy is a new connection. It has a new source address or target port if no other row has its own.
    """
    rng = np.random.default_rng(0)
    copies = np.repeat(attacks, COPIES_PER_ROW)
    gaps = np.minimum(np.diff(attacks["start"], append=np.inf), MAX_SPREAD_SECONDS)
    copies["start"] += np.repeat(gaps, COPIES_PER_ROW) * rng.random(len(copies))
    copies["sport"] = np.where(copies["sport"], rng.integers(32768, 61000, len(copies)), 0)
    for field, bit_count in (("src_lo", 24), ("dport", 15)):
        _, indices, counts = np.unique(copies[field], return_inverse=True, return_counts=True)
        is_unique = counts[indices] == COPIES_PER_ROW
        copies[field][is_unique] ^= rng.integers(1, 1 << bit_count, is_unique.sum(), copies[field].dtype)
    return copies


def test_insdn_attacks_are_stopped_at_their_original_rate(data):
    sample = read_trace([data / "insdn/insdn_subset_84col.csv"])
    rows = np.concatenate(list(sample.iter_chunks()))
    is_attack = rows["label"] >= ATTACK
    rows = np.concatenate([rows[~is_attack], restore_attack_rate(rows[is_attack])])
    rows = rows[rows["start"].argsort(kind="stable")]
    trace = Trace("restored", lambda: iter([rows]), len(rows), len(rows), classes=sample.classes)
    restored = analyze(trace, Model.load(), Settings())
    print(restored.attack_packets)
    assert restored.attack_packets.passed < 0.05 * restored.attack_packets.total
    assert restored.bystander_packets.passed == restored.bystander_packets.total

"""Compiles the engine's numba kernels before it reports ready, so that the first attack does not wait."""

import numpy as np

from detectors.anomaly.parameters import KDQ_WINDOW_ROWS
from detectors.baseline.parameters import RATE_QUARANTINE_SECONDS
from detectors.baseline.usage import FEATURE_COUNT
from detectors.drift.kdq import KdqTree
from detectors.engine import Engine
from detectors.flows.addresses import parse_ip
from detectors.flows.records import ENTRY, TCP, UNLABELLED, Records
from detectors.model import Model
from detectors.settings import Settings
from detectors.trees.isolation import grow_isolation_trees
from ryu_app.workers.parameters import PRECOMPILE_FLOWS_PER_POLL, PRECOMPILE_POLL_TIMES


def compile_kernels(model: Model, settings: Settings) -> None:
    """Run a synthetic port scan through a temporary engine with `model` and `settings`."""
    engine = Engine(model, settings)
    for poll_index, poll_time in enumerate(PRECOMPILE_POLL_TIMES):
        engine.step(poll_time, _build_scan_entries(poll_index * PRECOMPILE_FLOWS_PER_POLL + 1))
    # These steps end an anomaly window, and review the baseline's rates.
    for delay in sorted((2 * settings.anomaly_window, RATE_QUARANTINE_SECONDS)):
        engine.step(PRECOMPILE_POLL_TIMES[-1] + delay, np.zeros(0, ENTRY))
    _compile_anomaly_models(settings.seed)


def _compile_anomaly_models(seed: int) -> None:
    """Grow the trees that the anomaly detectors need only after their warm-up, on rows drawn from `seed`."""
    rng = np.random.default_rng(seed)
    X = rng.random((2 * KDQ_WINDOW_ROWS, FEATURE_COUNT), np.float32)
    grow_isolation_trees(X[None], rng).predict_mean(X)
    KdqTree(KDQ_WINDOW_ROWS).update(X)


def _build_scan_entries(first_port: int) -> Records:
    """Return the entries of unanswered SYNs to consecutive ports from `first_port`."""
    entries = np.zeros(PRECOMPILE_FLOWS_PER_POLL, ENTRY)
    entries["src_hi"], entries["src_lo"] = parse_ip("192.0.2.1")
    entries["dst_hi"], entries["dst_lo"] = parse_ip("192.0.2.2")
    entries["dport"] = first_port + np.arange(len(entries))
    entries["age"] = np.linspace(1, 0, len(entries))
    constants = {"mac": 1, "dst_mac": 2, "proto": TCP, "sport": 40_000, "switch": 1, "port": 1}
    for name, value in (constants | {"opener": 1, "label": UNLABELLED, "packets": 1, "bytes": 60}).items():
        entries[name] = value
    return entries

"""False reports of a shift on steady traffic.

`ours` and `baseline` are not times: they are the shares of windows that report one, as NetSight watches live
and with the bare permutation tests at p < 0.05 between each window and the one before.
"""

from itertools import pairwise

import numpy as np

from benchmarks.drift_scenarios import generate_site, sample_attack_flows, train_site_model
from benchmarks.measurement import Result, build_result
from detectors.model import Model
from detectors.netsight import NetSightDetector
from detectors.netsight.monitor import ShiftMonitor
from detectors.netsight.parameters import WINDOW_ROWS
from detectors.settings import Settings
from detectors.training import extract_flows

SEEDS = range(5)
SECONDS = 4 * 3600


def run_case() -> Result:
    """Count the steady windows that report a shift."""
    known = sample_attack_flows(100) + sample_attack_flows(101)
    windows = reports = significant = 0
    for seed in SEEDS:
        flows = extract_flows(generate_site(seed, SECONDS), Settings())
        parts = [flows[end - WINDOW_ROWS : end] for end in range(WINDOW_ROWS, len(flows), WINDOW_ROWS)]
        for trained in train_site_model(seed, known), Model.load():
            model = NetSightDetector.from_arrays(trained.weights["netsight"]).model
            monitor = ShiftMonitor(rng := np.random.default_rng(seed))
            windows += len(parts)
            reports += sum(
                monitor.update_windows(part.rows["timestamp"][-1], part, model) is not None for part in parts
            )
            significant += sum(bool(model.detect_shifts(old.X, new.X, rng)) for old, new in pairwise(parts))
    fraction = max(reports, 1) / windows  # no report at all would make the ratio infinite
    return build_result(
        fraction, significant / windows, unit="share of windows", windows=windows, reports=reports
    )

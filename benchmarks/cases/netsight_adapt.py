"""One whole cycle of detect, explain and adapt, against retraining on the old and new rows together.

Both get the same labels, for 1% of the new rows. The times are CPU seconds.
"""

import time

import numpy as np

from benchmarks.drift_scenarios import (
    add_new_service,
    extract_benign_flows,
    generate_site,
    sample_attack_flows,
)
from benchmarks.measurement import Result, build_result
from detectors.evaluation.netsight import evaluate_model, run_adaptation_cycle
from detectors.netsight.hyperparameters import DEFAULT_HYPERPARAMETERS
from detectors.netsight.method import NetSight


def run_case() -> Result:
    """Time one adaptation and one retraining."""
    rng = np.random.default_rng(0)
    old = extract_benign_flows(generate_site(0, 3600)) + sample_attack_flows(1)
    new = extract_benign_flows(generate_site(0, 1800, add_new_service)) + sample_attack_flows(2)
    old, new = (examples[rng.permutation(len(examples))] for examples in (old, new))
    test, new = new[: len(new) // 5], new[len(new) // 5 :]
    frozen = NetSight.fit(old, DEFAULT_HYPERPARAMETERS, rng)
    seconds, f1 = [], []
    for retrain in False, True:
        start_time = time.process_time()
        model, _ = run_adaptation_cycle(frozen, old, new, rng, label_fraction=0.01, retrain=retrain)
        seconds.append(time.process_time() - start_time)
        f1.append(evaluate_model(model, test)["f1"])
    return build_result(
        *seconds,
        rows=len(old) + len(new),
        f1_frozen=evaluate_model(frozen, test)["f1"],
        f1_adapted=f1[0],
        f1_retrained=f1[1],
    )

"""The default model, with all detectors, on seeds that training does not use."""

from itertools import chain, count, cycle

from benchmarks.measurement import Result
from benchmarks.scenario_results import add_benign_scenario, evaluate_scenario
from detectors.model import Model
from detectors.settings import Settings
from topologies.scenarios import ATTACKS, BENIGN

HOURS = 500
SEEDS = range(60_000, 60_040)


def run_case() -> Result:
    """Return the runs with a wrong rule from either path, and the fraction of each attack that is stopped."""
    model, settings = Model.load(), Settings()
    hours, benign_results = 0.0, []
    for name, seed in zip(cycle(BENIGN), count(SEEDS.start)):
        benign_results.append(evaluate_scenario(name, seed, model, settings))
        if (hours := hours + benign_results[-1].hours) >= HOURS:
            break
    attacks = {
        name: [evaluate_scenario(add_benign_scenario(name, seed), seed, model, settings) for seed in SEEDS]
        for name in ATTACKS
    }
    attack_results = list(chain.from_iterable(attacks.values()))
    return {
        "benign_hours": hours,
        "wrong_blocks": [f"{run.name} {run.seed}" for run in benign_results if run.false_blocks],
        "wrong_anomaly_rules": [f"{run.name} {run.seed}" for run in benign_results if run.anomaly_rules],
        "wrong_blocks_in_attacks": [f"{run.name} {run.seed}" for run in attack_results if run.false_blocks],
        "wrong_anomaly_rules_in_attacks": [
            f"{run.name} {run.seed}" for run in attack_results if run.anomaly_rules
        ],
        **{name: sum(run.stopped for run in runs) / len(runs) for name, runs in attacks.items()},
    }

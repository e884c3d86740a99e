"""CPU time of ten incremental retrainings together, beside one full retraining on 700,000 generated flows.

Half of the attack kinds are new to the model, and come in the paper's ten batches. Accuracy is then measured
on other rows, mixed as in the last batch.
"""

import itertools
import time
from dataclasses import replace

import numpy as np

from benchmarks.measurement import Result, build_result
from detectors.evaluation.iforest_batches import hold_out_attacks, split_batches
from detectors.evaluation.parameters import BATCH_BENIGN_FRACTION, BATCH_UNSEEN_FRACTIONS
from detectors.examples import Examples
from detectors.flows.records import ATTACK, BENIGN, UNLABELLED
from detectors.iforest.forest import IncrementalForest, fit_trees
from detectors.iforest.parameters import ForestParameters
from detectors.settings import Settings
from detectors.training import extract_flows
from topologies import scenarios

# Both times grow in step with the number of trees, so a small forest gives the same ratio sooner.
PARAMETERS = ForestParameters(tree_count=12, replaced_tree_count=4)


def run_case(rows: int = 700_000) -> Result:
    """Time both kinds of retraining on `rows` training rows."""
    rng = np.random.default_rng(0)
    examples = _generate_flows(round(1.8 * rows), rng)
    unseen = hold_out_attacks(examples.attack, [("kind", examples.y)], rng).mask
    parts = split_batches(examples.attack, unseen, 200, rng)
    training = examples[rng.permutation(parts.train)[:rows]]
    batches = [examples[batch] for batch in parts.batches]
    forest = frozen = IncrementalForest.fit(training, replace(PARAMETERS, n_jobs=-1), rng)
    all_rows = training + examples[np.concatenate(parts.batches)]

    start_time = time.process_time()
    for batch in batches:
        forest = forest.replace_oldest_trees(batch, rng)
    incremental = time.process_time() - start_time
    full = replace(frozen, trees=fit_trees(all_rows, frozen.parameters, rng))
    baseline = time.process_time() - start_time - incremental

    test_indices = np.setdiff1d(np.append(parts.test, np.flatnonzero(unseen)), np.concatenate(parts.batches))
    test = examples[test_indices]
    group = test.attack.astype(int) + unseen[test_indices]  # benign, known attack, new attack
    fractions = np.array(
        [
            BATCH_BENIGN_FRACTION,
            1 - BATCH_BENIGN_FRACTION - BATCH_UNSEEN_FRACTIONS[-1],
            BATCH_UNSEEN_FRACTIONS[-1],
        ]
    )
    weights = (fractions / np.bincount(group))[group]
    accuracies = {
        f"accuracy_{name}": float(weights @ ((model.score(test.X) > 0.5) == test.attack))
        for name, model in [("frozen", frozen), ("incremental", forest), ("full", full)]
    }
    return build_result(incremental, baseline, rows=len(training), retrainings=len(batches), **accuracies)


def _generate_flows(count: int, rng: np.random.Generator) -> Examples:
    """Labelled by kind of attack. A scenario gives few rows, so that floods do not crowd out the rest."""
    attacks, parts = list(scenarios.ATTACKS), []
    for seed, attack in enumerate(itertools.cycle(attacks)):
        name = "+".join([attack, *rng.choice(list(scenarios.BENIGN), 3, replace=False)])
        flows = extract_flows(scenarios.scenario(name, seed), Settings(poll_interval=10))
        flows = flows[flows.rows["label"] != UNLABELLED]
        kinds = np.where(flows.rows["label"] >= ATTACK, ATTACK + attacks.index(attack), BENIGN)
        parts.append(Examples.of(flows.X, kinds).sample(4000, rng))
        if (count := count - len(parts[-1])) <= 0:
            break
    return Examples.concatenate(parts)

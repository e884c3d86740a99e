"""The default model's training set: scenarios and recorded programs, under varied capture conditions."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from zlib import crc32

import numpy as np

from detectors.examples import Examples
from detectors.model import DETECTORS, PREDECESSORS_NOTE, Model
from topologies.programs.registry import PROGRAMS
from topologies.scenarios.attacks import ATTACKS
from topologies.scenarios.augmentation import (
    augment_attacks,
    extend_high_rate_flows,
    vary_background,
    vary_target_ports,
)
from topologies.scenarios.capture_simulation import add_capture_artifacts, remap_ports, simulate_polling
from topologies.scenarios.labelling import select_examples
from topologies.scenarios.parameters import (
    FIRST_TRAINING_SEED,
    MAX_FLOWS_PER_MIXED_SCENARIO,
    MAX_FLOWS_PER_OVERSAMPLED_SCENARIO,
    OVERSAMPLING_COUNTS,
    PORT_INDEPENDENT_ATTACKS,
    PROGRAM_ATTACKS,
    RELEASED_MODEL_IDS,
    ROUNDS_PER_PROGRAM_PASS,
    SAMPLING_FACTORS,
    TRAINING_ROUND_COUNT,
)
from topologies.scenarios.registry import BENIGN, scenario

_UNAUGMENTED = ("http-flood", "broadcast-flood", "slow-syn-flood")


def fit_default_model(examples: Examples, names: Iterable[str] = DETECTORS, seed: int = 0) -> Model:
    """Fit the detectors `names` with `seed` to the `examples` of `build_training_set`."""
    model = Model.fit(examples.X, examples.y, names, seed)
    return replace(model, notes={PREDECESSORS_NOTE: list(RELEASED_MODEL_IDS)})


def build_training_set(round_count: int = TRAINING_ROUND_COUNT) -> Examples:
    """Return the examples of `round_count` rounds of scenarios and of recorded programs."""
    parts = chain(generate_examples(round_count), generate_program_examples(round_count))
    return Examples.concatenate(examples for _, examples in parts)


def generate_examples(round_count: int) -> Iterator[tuple[str, Examples]]:
    """Yield the name and examples of each scenario in `round_count` rounds.

    An attack's label is its 1-based index in ATTACKS.
    """
    for round_index in range(round_count):
        for name in dict.fromkeys([*ATTACKS, *BENIGN, *OVERSAMPLING_COUNTS]):
            for run_index in range(1 + OVERSAMPLING_COUNTS.get(name, 0)):
                yield _generate_scenario_examples(name, round_index, run_index)


def _generate_scenario_examples(base_name: str, round_index: int, run_index: int) -> tuple[str, Examples]:
    """Each run has its own seed, so that a change to one scenario's count leaves the other runs unchanged."""
    rng = np.random.default_rng([crc32(base_name.encode()), round_index, run_index])
    is_oversampled = run_index > 0 or "+" in base_name
    primary_name, *other_names = base_name.split("+")
    if not is_oversampled:
        other_names = rng.choice(list(BENIGN), rng.integers(primary_name in ATTACKS, 3)).tolist()
    name = "+".join(dict.fromkeys([primary_name, *other_names]))
    seed = FIRST_TRAINING_SEED + int(rng.integers(1 << 30))
    seconds = 300 if is_oversampled else int(rng.choice([300, 900, 2400]))
    (exchanges,) = scenario(name, seed, seconds).iter_chunks()
    flows = simulate_polling(add_capture_artifacts(exchanges, rng), rng)
    max_flows = MAX_FLOWS_PER_OVERSAMPLED_SCENARIO if is_oversampled else MAX_FLOWS_PER_MIXED_SCENARIO
    max_flows *= next(
        (factor for suffix, factor in SAMPLING_FACTORS.items() if primary_name.endswith(suffix)), 1
    )
    examples = select_examples(flows, primary_name, max_flows, rng)
    if primary_name.endswith(("flood", "scan", "probing")) and not primary_name.endswith(_UNAUGMENTED):
        examples += augment_attacks(examples, rng)
    if primary_name in PORT_INDEPENDENT_ATTACKS:
        examples += vary_target_ports(examples, rng)
    examples += extend_high_rate_flows(examples, rng)
    return name, examples + vary_background(examples, rng)


def generate_program_examples(round_count: int) -> Iterator[tuple[str, Examples]]:
    """Yield the name and examples of each recording that is not held out, in proportion to `round_count`."""
    for program in PROGRAMS.values():
        if program.held_out:
            continue
        (recorded,), rng = (
            program.load_trace().iter_chunks(),
            np.random.default_rng(crc32(program.name.encode())),
        )
        attack_name = ""
        if program.attack:
            (attack_name,) = (name for key, name in PROGRAM_ATTACKS.items() if program.name.startswith(key))
        for _ in range(max(round_count // ROUNDS_PER_PROGRAM_PASS, 1)):
            exchanges = add_capture_artifacts(recorded.copy(), rng)
            flows = simulate_polling(remap_ports(exchanges, rng) if rng.random() < 0.4 else exchanges, rng)
            yield program.name, select_examples(flows, attack_name, MAX_FLOWS_PER_MIXED_SCENARIO, rng)

"""The hybrid, trained again without each family of traffic in turn, and then shown that family."""

from itertools import chain

from benchmarks.measurement import Result
from benchmarks.scenario_results import add_benign_scenario, evaluate_scenario
from detectors.examples import Examples
from detectors.model import Model
from detectors.settings import Settings
from topologies.scenarios import ATTACKS, BENIGN
from topologies.scenarios.attacks import get_attack_family
from topologies.scenarios.parameters import PROGRAM_ATTACKS
from topologies.scenarios.training_set import generate_examples, generate_program_examples

ROUNDS = 9  # an eighth of the default model's, since each family needs a fit
SEEDS = range(70_000, 70_012)
_IN_CAMPAIGN = {"port-scan", "brute-force", "host-scan"}
# The benign family that a recording resembles, by the first word of the recording's name.
_PROGRAM_FAMILIES = frozendict(
    web="api", dns="dns", dhcp="multicast", ssh="sessions", syslog="telemetry", prometheus="monitoring",
    mtr="path-trace", vxlan="streams",
)  # fmt: skip


def _get_program_families(name: str) -> set[str]:
    families = {
        family for key, family in (_PROGRAM_FAMILIES | PROGRAM_ATTACKS).items() if name.startswith(key)
    }
    return set(map(get_attack_family, families)) | ({"outage"} if name.endswith("-down") else set())


def _train_without(left_out: str, training_set: list[tuple[set[str], Examples]]) -> Model:
    excluded = {left_out, "campaign"} if left_out in _IN_CAMPAIGN else {left_out}
    examples = Examples.concatenate(part for families, part in training_set if excluded.isdisjoint(families))
    return Model.fit(examples.X, examples.y, ["hybrid"])


def run_case() -> Result:
    """For each family left out, count the attacks stopped, or the seeds with a rule and the hosts dropped."""
    scenarios = (
        (set(map(get_attack_family, name.split("+"))), part) for name, part in generate_examples(ROUNDS)
    )
    programs = ((_get_program_families(name), part) for name, part in generate_program_examples(ROUNDS))
    training_set, settings = list(chain(scenarios, programs)), Settings(detectors=("hybrid",))
    result: Result = {"seeds": len(SEEDS)}
    for left_out in BENIGN:
        model = _train_without(left_out, training_set)
        runs = [evaluate_scenario(left_out, seed, model, settings) for seed in SEEDS]
        result[f"{left_out} false blocks"] = sum(bool(run.false_blocks) for run in runs)
        result[f"{left_out} anomaly rules"] = sum(bool(run.anomaly_rules) for run in runs)
        result[f"{left_out} hosts dropped whole"] = sum(len(run.dropped_hosts) for run in runs)
    for left_out in dict.fromkeys(map(get_attack_family, ATTACKS)):
        model = _train_without(left_out, training_set)
        kinds = [name for name in ATTACKS if get_attack_family(name) == left_out]
        runs = [
            evaluate_scenario(add_benign_scenario(kinds[seed % len(kinds)], seed), seed, model, settings)
            for seed in SEEDS
        ]
        result[f"{left_out} stopped"] = sum(run.stopped for run in runs)
    return result

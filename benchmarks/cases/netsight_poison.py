"""A day without labels in which a tenth of all pseudo-labels are flipped, and then known attacks.

The site keeps changing, so the detectors keep adapting, and attacks come all day, so there are attack labels
to flip. `ours` and `baseline` are not times: they count the final attacks that each detector alone blocks,
after that day and as shipped.
"""

from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

from benchmarks.drift_scenarios import CHANGES, add_office_traffic, build_trace, make_users
from benchmarks.measurement import Result
from benchmarks.scenario_results import is_attack_stopped
from detectors.adaptation import Panel
from detectors.adaptation.worker import InlineWorker, TrainingBatch
from detectors.analysis import analyze
from detectors.flows.records import ATTACK, BENIGN, PRESUMED_BENIGN, PSEUDO_LABEL, Flows
from detectors.model import Model
from detectors.result import AnalysisResult
from detectors.settings import Settings
from detectors.traces.trace import Trace
from topologies.scenarios import ATTACKS, scenario
from topologies.scenarios.builder import TrafficBuilder

SEEDS = range(5)
HOURS = 24
FLIPPED_FRACTION = 0.1
KNOWN_ATTACKS = ("syn-flood", "forged-syn-flood", "forged-udp-flood", "port-scan", "host-scan")


class LabelFlippingWorker(InlineWorker):
    """Flips labels on their way into a worker, after every check that the panel makes."""

    def __init__(self, seed: int, detector: str) -> None:
        super().__init__()
        self._rng = np.random.default_rng([seed, *detector.encode()])

    def send_batch(self, batch: TrainingBatch) -> None:
        rows = batch.flows.rows.copy()
        flipped = self._rng.random(len(rows)) < FLIPPED_FRACTION
        benign = rows["label"] == BENIGN
        rows["label"][flipped] = np.where(benign, ATTACK, BENIGN)[flipped]
        rows["source"][flipped] = np.where(
            benign | (rows["source"] == PSEUDO_LABEL), PSEUDO_LABEL, PRESUMED_BENIGN
        )[flipped]
        super().send_batch(replace(batch, flows=Flows(rows, batch.flows.X)))


def run_case() -> Result:
    """Count the known attacks that each detector stops before and after the poisoned day."""
    default_model = Model.load()
    blocked = {phase: dict.fromkeys(default_model.weights, 0) for phase in ("before", "after")}
    lost = updates = rejected_count = 0
    for seed in SEEDS:
        settings = Settings(seed=seed, poll_interval=10)
        panel = Panel(default_model, settings, worker_factory=partial(LabelFlippingWorker, seed))
        lost += count_lost_bystander_packets(
            analyze(generate_day(seed), default_model, settings, panel=panel)
        )
        updates, rejected_count = (
            updates + panel.registry.history.last_number,
            rejected_count + panel.rejected_update_count,
        )
        learned = replace(
            default_model, weights={name: v.weights for name, v in panel.registry.history.current.items()}
        )
        for (phase, model), detector, attack in product(
            [("before", default_model), ("after", learned)], settings.detectors, KNOWN_ATTACKS
        ):
            trace = scenario(attack, 3 * seed)
            result = analyze(trace, model, Settings(detectors=(detector,), seed=seed))
            blocked[phase][detector] += is_attack_stopped(trace, result.blocks)
            lost += count_lost_bystander_packets(result)
    before, after = (sum(counts.values()) for counts in blocked.values())
    return {
        "ours": after,
        "baseline": before,
        "ratio": after / before,
        "unit": "attacks blocked",
        "attacks_for_each": len(SEEDS) * len(KNOWN_ATTACKS),
        **blocked,
        "bystander_packets_lost": lost,
        "updates": updates,
        "refused_updates": rejected_count,
    }


def generate_day(seed: int) -> Trace:
    """Return a day of changing office traffic for `seed`, with an attack every hour."""
    builder = TrafficBuilder(seed)
    builder.end_time = HOURS * 3600
    add_office_traffic(builder, 0, make_users(builder, count=4))
    for index, change in enumerate([*CHANGES.values()] * 2):
        start = (index + 0.5) * HOURS * 600
        builder.end_time = start + 3600
        change(builder, start)
    builder.label = ATTACK
    for hour in range(1, HOURS):
        ATTACKS[KNOWN_ATTACKS[hour % len(KNOWN_ATTACKS)]](builder, hour * 3600)
    return build_trace(builder)


def count_lost_bystander_packets(result: AnalysisResult) -> int:
    """Return how many packets of bystanders were dropped in `result`."""
    assert result.bystander_packets
    return result.bystander_packets.total - result.bystander_packets.passed

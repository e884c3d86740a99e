"""`analyze` batches polls and runs ahead of the engine, yet must decide as the live engine does."""

from copy import deepcopy

import numpy as np
import pytest

from detectors.analysis import analyze
from detectors.engine import Engine
from detectors.events import Block, Release
from detectors.flows.records import EXCHANGE, concatenate_records
from detectors.model import Model
from detectors.result import Timeline
from detectors.settings import Settings
from detectors.simulation import speculation
from detectors.simulation.batching import PollRequest, PollSimulator
from detectors.simulation.delivery_stats import find_attacker_keys
from detectors.traces.trace import Trace
from topologies.scenarios import scenario


def build_trace(names, offset_seconds):
    """Return the scenarios `names`, each `offset_seconds` after the previous one, in many chunks."""
    parts = [concatenate_records(scenario(name).iter_chunks(), EXCHANGE) for name in names]
    for index, part in enumerate(parts):
        part["start"] += index * offset_seconds
    exchanges = concatenate_records(parts, EXCHANGE)
    chunks = np.array_split(exchanges[exchanges["start"].argsort(kind="stable")], 40)
    return Trace("joined", lambda: iter(deepcopy(chunks)), len(exchanges), len(exchanges), classes=("b", "a"))


def run_poll_by_poll(trace, model, settings, label_share):
    """Call `Engine.step` with the entries of each poll, as the controller does."""
    engine, events, timeline = (
        Engine(model, settings, None, label_share),
        [],
        Timeline(settings.poll_interval),
    )
    simulator = PollSimulator(trace.iter_chunks(), settings, find_attacker_keys(trace.iter_chunks()))
    while True:
        request = PollRequest(engine.early_poll_requested, engine.next_block_expiry)
        batch, drop_counts, _ = simulator.run_polls(request, 1)
        if not len(batch.polls):
            return events, timeline, engine.confusion_matrix, simulator.switch.delivery_counts
        events += (new_events := engine.step(batch.polls["at"].item(), batch.entries))
        timeline.add_step(engine.step_stats, *drop_counts[0].tolist())
        if any(isinstance(event, Block | Release) for event in new_events):
            simulator.switch.set_rules(block.rule for block in engine.blocks.values() if block.enforced)


@pytest.mark.parametrize(
    ("names", "options", "label_share"),
    [
        (["web", "web+port-scan", "web", "web+forged-syn-flood", "web"], {}, 0),
        (["web", "web+port-scan", "web", "web+syn-flood"], {"poll_interval": 0.7, "anomaly_window": 3}, 0.5),
    ],
)
def test_analysis_equals_poll_by_poll_run(monkeypatch, names, options, label_share):
    model = Model.load()
    trace, settings = build_trace(names, 200), Settings(detectors=["hybrid"], **options)
    rollback_counts, apply_change = [], speculation.SpeculativeSimulator.apply_change

    def count_rollbacks(self, *arguments):
        previous = self._simulator
        apply_change(self, *arguments)
        rollback_counts.append(self._simulator is not previous)

    monkeypatch.setattr(speculation.SpeculativeSimulator, "apply_change", count_rollbacks)
    result = analyze(trace, model, settings, label_share)
    events, timeline, confusion_matrix, delivery_counts = run_poll_by_poll(
        trace, model, settings, label_share
    )
    assert sum(rollback_counts) >= 2
    assert len(result.blocks) >= 2
    assert result.events == events
    assert list(result.timeline) == list(timeline)
    assert result.confusion_matrix.tolist() == confusion_matrix.tolist()
    assert [result.attack_packets.total, result.attack_packets.passed] == delivery_counts[:2].tolist()

"""Offline analysis: runs a trace through the virtual switch and the engine, on a virtual clock."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from detectors.adaptation import Panel
from detectors.engine import Engine
from detectors.events import Block, Event, Release
from detectors.metrics import compute_metrics
from detectors.model import Model
from detectors.result import AnalysisResult, PacketCounts, Timeline
from detectors.settings import Settings
from detectors.simulation.batching import PollRequest
from detectors.simulation.delivery_stats import find_attacker_keys
from detectors.simulation.speculation import SpeculativeSimulator
from detectors.simulation.stepping import iter_steps
from detectors.traces.trace import Trace


def analyze(
    trace: Trace,
    model: Model,
    settings: Settings,
    label_share: float = 0,
    *,
    panel: Panel | None = None,
    progress: Callable[[float], None] = lambda fraction: None,
) -> AnalysisResult:
    """Return the alerts, blocks and packet counts that the controller would produce for `trace`.

    Args:
        trace: The traffic, from `read_trace` or a scenario.
        model: The detectors' initial weights.
        settings: The engine's options.
        label_share: The fraction of the trace's labels that the detectors train on. At 0, labels are used
            only to evaluate the result.
        panel: The detectors to use, such as a frozen panel. By default, one is built from `model`.
        progress: Called periodically with the fraction of the trace that has been processed.

    >>> from topologies.scenarios import scenario
    >>> result = analyze(scenario("port-scan"), Model.load(), Settings(detectors=["hybrid"]))
    >>> {block.ip for block in result.blocks}
    {'10.0.0.1'}
    """
    engine = Engine(model, settings, panel, label_share)
    attacker_keys = find_attacker_keys(trace.iter_chunks()) if trace.classes else None
    events: list[Event] = []
    timeline, request = Timeline(settings.poll_interval), PollRequest()
    with ThreadPoolExecutor(1) as executor:
        simulator = SpeculativeSimulator(trace.iter_chunks(), settings, attacker_keys, executor)
        while len((simulated := simulator.take_batch(request)).batch.polls):
            steps = zip(iter_steps(engine, simulated.batch), simulated.drop_counts.tolist(), strict=True)
            for poll_count, (new_events, drop_counts) in enumerate(steps, 1):
                timeline.add_step(engine.step_stats, *drop_counts)
                if new_events:
                    events += new_events
                    if any(isinstance(event, Block | Release) for event in new_events):
                        rules = (block.rule for block in engine.blocks.values() if block.enforced)
                        simulator.apply_change(poll_count, rules)
                        break
                if engine.early_poll_requested:
                    simulator.apply_change(poll_count, None)
                    break
            request = PollRequest(engine.early_poll_requested, engine.next_block_expiry)
            progress(simulated.started_count / max(trace.exchange_count, 1))
    result = AnalysisResult(trace, events, timeline, settings=settings)
    if trace.classes:
        counts = (PacketCounts(*pair) for pair in simulator.delivery_counts.reshape(-1, 2).tolist())
        result.attack_packets, result.bystander_packets, result.offender_benign_packets, _ = counts
        result.confusion_matrix = engine.confusion_matrix
        result.metrics = compute_metrics(engine.confusion_matrix)
    return result

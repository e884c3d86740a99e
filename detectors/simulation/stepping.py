"""Passes a batch of polls to the engine, with the same results as one `Engine.step` for each.

Most polls are *quiet*: none of their flows and entries is notable, so they cannot lead to an event. Their
flows are deferred, and are learned together before the next poll that is notable or has a timer due.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from detectors.contract import SCORE_EPSILON, ScoredFlows
from detectors.engine import Engine, StepStats
from detectors.events import Event
from detectors.flows.polls import PollBatch
from detectors.flows.records import ATTACK


def iter_steps(engine: Engine, batch: PollBatch) -> Iterator[list[Event]]:
    """Process each poll of `batch` with `engine`, and yield its events.

    The caller may stop after a poll that has events or that requests an early poll.
    """
    flows, scorer = batch.flows, engine.panel.scorer
    if len(batch.polls) == 1:
        now, packet_count, byte_count, unscored_count, *_ = batch.polls.item()
        stats = StepStats(now, packet_count, byte_count, len(flows))
        yield engine.process_flows(stats, flows, batch.verified_sources, unscored_count, batch.entries)
        return
    name, classifier, scores = scorer.classifier_name, scorer.classifier, scorer.compute_scores(flows.X)
    summaries = _summarize_polls(engine, batch, ScoredFlows(name, flows, scores))
    no_flows, no_entries, timer_time = flows[:0], batch.entries[:0], engine.next_timer_time
    entry_start = flow_start = verified_start = deferred_start = 0

    def add_deferred_flows(end: int) -> None:
        nonlocal deferred_start
        if deferred_start < end:
            deferred = slice(deferred_start, end)
            engine.add_quiet_flows(engine.step_stats.at, ScoredFlows(name, flows[deferred], scores[deferred]))
        deferred_start = end

    for index, poll in enumerate(batch.polls.tolist()):
        now, packet_count, byte_count, unscored_count, entry_end, flow_end, verified_end = poll
        is_notable, max_score, attack_count = summaries[index]
        stats = StepStats(now, packet_count, byte_count, flow_end - flow_start, attack_count)
        if flow_start < flow_end:
            stats.scores[name] = max_score
        verified_sources = batch.verified_sources[verified_start:verified_end]
        if is_notable or now >= timer_time:
            add_deferred_flows(flow_start)
            if is_notable:
                own, deferred_start = slice(flow_start, flow_end), flow_end
                arguments = flows[own], verified_sources, unscored_count, batch.entries[entry_start:entry_end]
                events = engine.process_flows(stats, *arguments, scores[own])
            else:  # a step runs its timers before it learns its flows, so those can be deferred too
                events = engine.process_flows(stats, no_flows, verified_sources, unscored_count, no_entries)
            timer_time = engine.next_timer_time
            if scorer.classifier is not classifier:  # training has promoted a new version
                classifier, scores[flow_end:] = scorer.classifier, scorer.compute_scores(flows.X[flow_end:])
                summaries = _summarize_polls(engine, batch, ScoredFlows(name, flows, scores))
        else:
            events = engine.skip_poll(stats, verified_sources, unscored_count)
        if events or engine.early_poll_requested:
            add_deferred_flows(flow_end)
        entry_start, flow_start, verified_start = entry_end, flow_end, verified_end
        yield events
    add_deferred_flows(flow_start)


def _summarize_polls(engine: Engine, batch: PollBatch, scored: ScoredFlows) -> list[tuple[bool, float, int]]:
    """Return for each poll of `batch`: whether it is notable, its highest score, and its attack flows."""
    flow_ends = batch.polls["flow_end"]
    flow_mask, entry_mask = engine.find_notable_rows(scored, batch.entries)
    is_notable = (
        _count_by_poll(flow_mask, flow_ends) + _count_by_poll(entry_mask, batch.polls["entry_end"]) > 0
    )
    scores = np.append(scored.scores, 0.0).clip(SCORE_EPSILON)  # the last poll may have no flows
    max_scores = np.maximum.reduceat(scores, np.append(0, flow_ends[:-1]))
    attack_counts = _count_by_poll(scored.flows.rows["label"] >= ATTACK, flow_ends)
    return list(zip(is_notable.tolist(), max_scores.tolist(), attack_counts.tolist(), strict=True))


def _count_by_poll(mask: NDArray[np.bool_], end_indices: NDArray[np.int64]) -> NDArray[np.intp]:
    return np.diff(np.flatnonzero(mask).searchsorted(end_indices), prepend=0)

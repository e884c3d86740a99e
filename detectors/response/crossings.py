"""The path of known attacks: from the scores of flows, through evidence, to detections."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detectors.baseline.site import SiteBaseline
from detectors.contract import ScoredFlows, is_evidence
from detectors.events import Block, Event
from detectors.flows.records import Flows, Records
from detectors.model import get_detector_index
from detectors.response import parameters
from detectors.response.classification import classify_attack, get_feature
from detectors.response.continued_attacks import ContinuedAttacks
from detectors.response.detection import Detection, FlowHeaders, is_exempt_arp
from detectors.response.evidence import EvidenceAccumulator, EvidenceScope, FlowStatus
from detectors.response.exclusions import classify_flows
from detectors.response.explanation import BenignProfile, sample_alert_features
from detectors.response.facts import AttackFacts
from detectors.response.recent import RecentTimes
from detectors.response.responder import Responder
from detectors.response.targeting import select_block_target
from detectors.rules import RuleScope
from detectors.settings import Settings


@dataclass(frozen=True, slots=True)
class _Poll:
    now: float
    scored: ScoredFlows
    entries: Records
    counted: Flows  # the flows that added evidence toward a new rule
    block_ids: NDArray[np.int64]  # for each scored flow that is evidence, the block that matches it, or 0


class CrossingHandler:
    """Accumulates scores in `evidence`, and passes what crosses a threshold to `responder`.

    `settings` gives the thresholds, `baseline` is the site, and `benign_profile` has the reference values
    that alerts quote.
    """

    def __init__(
        self, settings: Settings, baseline: SiteBaseline, responder: Responder, benign_profile: BenignProfile
    ) -> None:
        self.evidence = EvidenceAccumulator(settings.block_evidence)
        self._settings, self._baseline = settings, baseline
        self._responder, self._benign_profile = responder, benign_profile
        self._continued_attacks = ContinuedAttacks(responder.block_table)
        self._routed_copies = RecentTimes(parameters.INCIDENT_TTL_SECONDS)  # by (switch port, source)

    def process_scores(
        self, now: float, scored: ScoredFlows, entries: Records
    ) -> tuple[list[Event], float, float]:
        """Add `scored`, of the poll `entries` at `now`; return the events, the top score and top level."""
        rows, responder, services = scored.flows.rows, self._responder, self._baseline.services
        is_flagged = is_evidence(rows, scored.scores)
        services.learn_flows(now, rows, is_flagged)
        statuses, block_ids = np.zeros(len(rows), np.uint8), np.zeros(len(rows), np.int64)
        if is_flagged.any():
            statuses[is_flagged], block_ids[is_flagged] = classify_flows(
                scored.flows[is_flagged], services, responder.block_table, responder.suppressions
            )
        crossings, max_score, max_level = self.evidence.add_scores(
            now, get_detector_index(scored.detector), rows, scored.scores, statuses
        )
        events: list[Event] = [*self._continued_attacks.renew_blocks(now, rows)]
        if not len(crossings):
            return events, max_score, max_level
        counted = scored.flows[is_flagged & (statuses == FlowStatus.COUNTED) & ~rows["blocked"]]
        poll = _Poll(now, scored, entries, counted, block_ids)
        events += [event for crossing in crossings for event in self._handle_crossing(poll, crossing)]
        return events, max_score, max_level

    def _handle_crossing(self, poll: _Poll, crossing: Any) -> Iterator[Event]:
        now, index, table = poll.now, crossing["row_index"], self._responder.block_table
        row, features = poll.scored.flows.rows[index], poll.scored.flows.X[index]
        flow, is_covered = FlowHeaders.from_row(row), row["blocked"] or poll.block_ids[index]
        block = (
            table.find_block(poll.block_ids[index]) if is_covered else self._find_block(flow, row, crossing)
        )
        if block or is_covered:
            self._responder.record_attack(now, flow)
            if block and crossing["should_block"]:
                yield from table.renew_block(now, block)
            if not is_covered:
                self.evidence.discard_level(crossing)
            return
        if self._is_response(now, flow, row, features):
            self.evidence.discard_level(crossing)
            return
        facts, similar = self._build_facts(poll, crossing)
        if not (target := select_block_target(facts)) or self._may_be_routed_copy(now, facts):
            return
        detection = Detection(
            flow,
            target,
            facts.kind,
            poll.scored.detector,
            float(crossing["level"]),
            self._benign_profile.describe_top_deviations(features),
            should_block=bool(crossing["should_block"]),
            min_hold_seconds=parameters.HOLD_INTERARRIVAL_FACTOR * facts.interarrival_seconds,
            is_slow=facts.is_slow,
            can_escalate=True,
            features=sample_alert_features(similar.X),
        )
        events = self._responder.handle_detection(now, detection, row, features)
        for block in (event for event in events if isinstance(event, Block)):
            self.evidence.discard_level(crossing)  # a wider rule needs its own evidence
            if block.rule.action == "drop":
                self._continued_attacks.add_attack(block, row, features)
        yield from events

    def _find_block(self, flow: FlowHeaders, row: Any, crossing: Any) -> Block | None:
        """Return a block for the attack of `row` that is too new for the poll's statuses, or exempts it."""
        for block in self._responder.block_table.list_matching_blocks(flow, row):
            # A known client that floods on its own gets its own rule, but a reflector is innocent.
            is_own_attack = crossing["scope"] == EvidenceScope.ADDRESS and block.rule.src_port is None
            is_outside_limit = block.rule.scope == RuleScope.VICTIM and is_own_attack
            if not (is_outside_limit or is_exempt_arp(flow, block.rule)):
                return block
        return None

    def _is_response(self, now: float, flow: FlowHeaders, row: Any, features: Any) -> bool:
        """Return whether `flow` goes from a recent attack's target to the offender, and is no request."""
        if row["is_request"] or not self._responder.has_attacked(now, flow.dst):
            return False
        was_contacted = get_feature(features, "callbacks_connections_60") >= 1
        return was_contacted or self._responder.has_attacked(now, flow.dst, flow.src)

    def _may_be_routed_copy(self, now: float, facts: AttackFacts) -> bool:
        """Return whether the owner of the source address may yet be suspected, in another switch's poll."""
        if not facts.is_routed_local_address:
            return False
        key = facts.flow.switch_port, None if facts.is_pooled else facts.flow.src
        if not self._routed_copies.is_recent(now, key):
            self._routed_copies.record_time(now, key)
        wait_seconds = parameters.ROUTED_COPY_SECONDS + 2 * self._settings.poll_interval
        return self._routed_copies.is_recent(now, key, wait_seconds)

    def _build_facts(self, poll: _Poll, crossing: Any) -> tuple[AttackFacts, Flows]:
        """Return the facts of `crossing`, and the flows of `poll` that share its accumulator's scope."""
        flows, index, scope = poll.scored.flows, crossing["row_index"], EvidenceScope(crossing["scope"])
        row, rows = flows.rows[index], poll.counted.rows
        is_similar = (rows["switch"] == row["switch"]) & (rows["port"] == row["port"])
        if scope == EvidenceScope.ADDRESS:
            is_similar &= rows["src_lo"] == row["src_lo"]
        else:
            is_similar &= rows["is_new_source"]
        if scope == EvidenceScope.TARGET:
            is_similar &= rows["dst_lo"] == row["dst_lo"]
        similar = poll.counted[is_similar] if is_similar.any() else flows[index : index + 1]
        poll_seconds = self._settings.poll_interval
        # The inter-arrival time is that of the poll's first flows, which may follow a pause.
        is_burst = len(similar) > self._settings.limit_rate * max(poll_seconds, 1)
        # A first score has its connection's start time, but a later one only the time of its poll.
        max_seconds = parameters.SLOW_INTERARRIVAL_SECONDS + (
            0 if row["is_first_score"] else poll_seconds / 2
        )
        facts = AttackFacts(
            row,
            self._baseline.hosts,
            is_pooled=scope != EvidenceScope.ADDRESS,
            is_answered_via_mac=bool((similar.rows["reply_mac"] == row["mac"]).any()),
            is_server=self._baseline.services.is_server,
            features=flows.X[index],
            kind=classify_attack(flows.X[index]),
            scope=scope,
            is_slow=not is_burst and bool(crossing["interarrival_seconds"] > max_seconds),
            interarrival_seconds=float(crossing["interarrival_seconds"]),
            has_single_prefix=bool(crossing["has_single_prefix"]),
            similar_rows=similar.rows,
            counted_rows=rows,
            entries=poll.entries,
            baseline=self._baseline,
            block_table=self._responder.block_table,
            is_host_suspected=partial(self.evidence.is_host_suspected, poll.now),
        )
        return facts, similar

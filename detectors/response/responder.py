"""Converts detections into alerts and blocks."""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from typing import Any

from detectors.baseline.hosts import HostTable
from detectors.events import Alert, AttackKind, Block, BlockRejected, Event
from detectors.flows.records import Matrix
from detectors.response import parameters
from detectors.response.block_table import BlockTable
from detectors.response.detection import OPERATOR, Detection, FlowHeaders, is_exempt_arp
from detectors.response.incidents import Incident, IncidentTable, classify_incident
from detectors.response.recent import RecentTimes
from detectors.response.suppressions import Suppression
from detectors.rules import SwitchPort
from detectors.settings import Settings


class Responder:
    """Owns the blocks, incidents and suppressions. `settings` gives their limits, and `hosts` is the site.

    Attributes:
        is_enforcing: False in alert mode.
        trunk_ports: The inter-switch ports, at which nothing is detected.
        ids: The sequence of ids that events and incidents share.
    """

    def __init__(self, settings: Settings, hosts: HostTable) -> None:
        self.block_table = BlockTable(settings, hosts)
        self.incidents = IncidentTable(parameters.MAX_INCIDENTS_PER_RULE * settings.max_rules)
        self.suppressions: deque[Suppression] = deque(maxlen=parameters.MAX_SUPPRESSIONS)
        self.is_enforcing = settings.mode == "block"
        self.trunk_ports: frozenset[SwitchPort] = frozenset()
        self.ids: Iterator[int] = count(1)
        self._attacks = RecentTimes(parameters.RESPONSE_GRACE_SECONDS)  # by (source, target or None)

    def record_attack(self, now: float, flow: FlowHeaders) -> None:
        """Record that `flow` is part of an attack at `now`. Its source, spoofed or not, gets responses."""
        self._attacks.record_time(now, (flow.src, flow.dst))
        self._attacks.record_time(now, (flow.src, None))

    def has_attacked(self, now: float, source: str, target: str | None = None) -> bool:
        """Return whether the address `source` has attacked `target`, or any host, shortly before `now`."""
        return self._attacks.is_recent(now, (source, target))

    def handle_detection(
        self, now: float, detection: Detection, row: Any, features: Matrix | None = None
    ) -> list[Event]:
        """Return the events that `detection` causes at `now`.

        `row` is the record of its flow, and `features` that flow's feature vector if it was scored.
        """
        flow, target = detection.flow, detection.target
        if flow.switch_port in self.trunk_ports:
            return []
        if any(suppression.matches_detection(detection, row, features) for suppression in self.suppressions):
            return []
        self.record_attack(now, flow)
        # The address that names a MAC may have changed since its block.
        mac_blocks = self.block_table.list_mac_blocks(target.rule.mac)
        for block in self.block_table.list_offender_blocks(target.offender) + mac_blocks:
            if block.rule.contains_rule(target.rule) and not is_exempt_arp(flow, block.rule):
                return [*self.block_table.renew_block(now, block)] if detection.should_block else []
        events: list[Event] = []
        incident = self.incidents.find_incident(now, detection)
        is_reclassified = incident is not None and detection.kind.is_sweep and incident.family != "sweep"
        if incident is None or is_reclassified:
            incident = incident or Incident(next(self.ids), "", None)
            incident.family, incident.target = classify_incident(detection)
            events.append(self._build_alert(now, detection, incident))
        elif incident.family == "unclassified":
            incident.family, incident.target = classify_incident(detection)
        self.incidents.record_incident(now, target.offender, incident)
        if detection.should_block:
            events += self._create_block(now, detection, incident)
        return events

    def _build_alert(self, now: float, detection: Detection, incident: Incident) -> Alert:
        flow = detection.flow
        return Alert(
            next(self.ids),
            incident.id,
            now,
            *flow.switch_port,
            mac=detection.target.mac,
            ip=detection.target.ip,
            target=flow.dst,
            service=flow.service,
            detector=detection.detector,
            kind=detection.kind,
            evidence=detection.evidence,
            reason=detection.reason,
            features=detection.features,
        )

    def _create_block(self, now: float, detection: Detection, incident: Incident) -> Iterator[Event]:
        table, target = self.block_table, detection.target
        rejection_reason = table.find_rejection_reason(target)
        if not rejection_reason and target.rule.action == "limit" and detection.is_slow:
            rejection_reason = "too slow for a rate limit to have an effect"
        if rejection_reason:
            if not incident.is_rejection_reported:
                yield BlockRejected(now, incident.id, target.ip, rejection_reason)
            incident.is_rejection_reported = True
            return
        offence, hold_seconds = table.record_offence(now, target, detection.min_hold_seconds)
        block = Block(
            id=next(self.ids),
            incident=incident.id,
            at=now,
            until=now + hold_seconds,
            rule=table.configure_rule(now, target),
            mac=target.mac,
            ip=target.ip,
            detector=detection.detector,
            reason=f"{_describe_attack(detection)}; {detection.reason}",
            enforced=self.is_enforcing,
            offence=offence,
        )
        narrower_blocks = [
            other
            for other in table.list_offender_blocks(target.offender)
            if other.detector != OPERATOR and target.rule.contains_rule(other.rule)
        ]
        incident.has_block = True
        yield table.add_block(now, block, can_escalate=detection.can_escalate)
        for other in narrower_blocks:
            yield table.release_block(now, other, "a wider rule replaced it")

    def replace_block(self, now: float, block: Block, reason: str, **changes: Any) -> list[Event]:
        """Release `block` at `now` for `reason`, and add one with `changes` for its remaining duration."""
        release = self.block_table.release_block(now, block, reason)
        replacement = replace(block, id=next(self.ids), at=now, **changes)
        return [release, self.block_table.add_block(now, replacement)]


def _describe_attack(detection: Detection) -> str:
    kind, flow, rule = detection.kind, detection.flow, detection.target.rule
    if kind.is_sweep or (kind is AttackKind.ANOMALY and not rule.dst):
        return f"{kind.description} on {flow.service}" if rule.service else kind.description
    return f"{kind.description} against {rule.dst or flow.dst}"

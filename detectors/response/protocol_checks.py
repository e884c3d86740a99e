"""Attacks that no flow's score shows: broadcast floods, and the spoofed queries of a reflection flood."""

from collections.abc import Iterator
from dataclasses import replace
from math import inf
from typing import Any

import numpy as np

from detectors.baseline.hosts import HostTable
from detectors.events import AttackKind
from detectors.flows.addresses import BROADCAST_MAC, parse_ip
from detectors.flows.records import UDP, Records
from detectors.response import parameters
from detectors.response.detection import BASELINE_DETECTOR, BlockTarget, Detection
from detectors.response.facts import SourceFacts
from detectors.response.recent import DecayingCounts
from detectors.response.rule_builders import build_mac_drop, confine_to_service
from detectors.rules import Rule

_DHCP_SERVER_PORT = 67
_LIMITED_BROADCAST = np.uint64(parse_ip("255.255.255.255")[1])


def _is_udp_broadcast(rows: Records) -> Any:
    is_broadcast = (rows["dst_mac"] == BROADCAST_MAC) | (rows["dst_lo"] == _LIMITED_BROADCAST)
    return (rows["proto"] == UDP) & is_broadcast


def _is_reflected(rows: Records) -> Any:
    return (rows["proto"] == UDP) & rows["served"] & (rows["reply_mac"] != rows["mac"])


class ProtocolChecks:
    """Counts packets per sender. `hosts` is the site, and `block_evidence` is each detection's level."""

    def __init__(self, hosts: HostTable, block_evidence: float) -> None:
        self._hosts, self._block_evidence = hosts, block_evidence
        self._counts = DecayingCounts()
        self._reset_time = -inf

    def reset_counts(self, now: float) -> None:
        """Discard every count, so that only packets after `now` lead to a detection."""
        self._reset_time = max(now, self._reset_time)
        self._counts.clear_counts()

    def find_checked_flows(self, rows: Records) -> Any:
        """Return a mask of the FLOW records `rows` that `check_flows` counts."""
        return _is_udp_broadcast(rows) | _is_reflected(rows)

    def check_flows(self, now: float, rows: Records) -> Iterator[tuple[Detection, Any]]:
        """Count the FLOW records `rows` at `now`, and yield each detection with one of its records."""
        for row, packet_count in self._count_packets(now, rows, _is_udp_broadcast(rows), ("dport",)):
            if packet_count >= parameters.RARE_BROADCAST_PACKETS:
                yield from self._detect_broadcast_flood(SourceFacts(row, self._hosts), packet_count)
        fields = ("mac", "src_hi", "src_lo")
        for row, packet_count in self._count_packets(now, rows, _is_reflected(rows), fields):
            if packet_count >= parameters.REFLECTION_PACKETS:
                yield from self._detect_reflection(SourceFacts(row, self._hosts), packet_count)

    def _count_packets(
        self, now: float, rows: Records, is_selected: Any, fields: tuple[str, ...]
    ) -> Iterator[tuple[Any, float]]:
        """Yield one of the `rows` in `is_selected`, and the count, for each port and value of `fields`."""
        indices = np.flatnonzero(is_selected)[: parameters.MAX_CHECKED_SENDERS]
        if not len(indices):
            return
        indices = indices[rows["previous_score_time"][indices] >= self._reset_time]
        columns = (rows[field][indices].tolist() for field in ("new_packets", "switch", "port", *fields))
        totals = {}
        for index, packet_count, *key in zip(indices.tolist(), *columns, strict=True):
            totals[*key] = index, self._counts.add_count(now, tuple(key), packet_count)
        for index, total in totals.values():
            yield rows[index], total

    def _detect_broadcast_flood(
        self, facts: SourceFacts, packet_count: float
    ) -> Iterator[tuple[Detection, Any]]:
        flow = facts.flow
        is_directed = facts.row["dst_lo"] != _LIMITED_BROADCAST and not facts.is_in_target_subnet
        is_rare = flow.dst_port == _DHCP_SERVER_PORT or (is_directed and facts.is_gateway)
        if not is_rare and packet_count < parameters.BROADCAST_FLOOD_PACKETS:
            return
        # The MACs of an unknown sender may be random, and other hosts may share its port.
        target = (
            build_mac_drop(facts) if facts.mac_bindings else BlockTarget(Rule("limit", *flow.switch_port))
        )
        target = replace(target, rule=replace(confine_to_service(target.rule, flow), dst=flow.dst))
        reason = f"{packet_count:,.0f} broadcasts in the last {parameters.CHECK_DECAY_SECONDS:g} s"
        yield self._build_detection(facts, target, AttackKind.BROADCAST_FLOOD, reason)

    def _detect_reflection(self, facts: SourceFacts, packet_count: float) -> Iterator[tuple[Detection, Any]]:
        # The responses to a router's packets may well go to another router.
        is_known_spoofer = facts.is_spoofing_host and not facts.binding and not facts.may_be_forwarded
        if is_known_spoofer or facts.is_spoofing_neighbour:
            reason = f"{packet_count:,.0f} queries spoofed as {facts.flow.src}, which receives the responses"
            yield self._build_detection(facts, build_mac_drop(facts), AttackKind.REFLECTION_FLOOD, reason)

    def _build_detection(
        self, facts: SourceFacts, target: BlockTarget, kind: AttackKind, reason: str
    ) -> tuple[Detection, Any]:
        return Detection(facts.flow, target, kind, BASELINE_DETECTOR, self._block_evidence, reason), facts.row

"""Scans that no flow's score shows: the evidence is in MAC addresses, or in a router's ARP requests."""

from collections.abc import Iterator
from dataclasses import replace
from ipaddress import ip_address
from typing import Any

import numpy as np

from detectors.baseline.hosts import HostTable, get_subnet
from detectors.events import AttackKind
from detectors.flows.features import COLUMN_INDEX
from detectors.flows.ports import get_port_rank
from detectors.flows.records import ARP, TCP, VERIFIED_BY_ARP, Flows, Matrix
from detectors.response import parameters
from detectors.response.classification import get_feature, has_min_count
from detectors.response.detection import BASELINE_DETECTOR, BlockTarget, Detection
from detectors.response.facts import SourceFacts
from detectors.response.recent import RecentTimes, store_bounded
from detectors.response.rule_builders import build_mac_drop, confine_to_service
from detectors.rules import Rule

_SENDER_FIELDS = ["switch", "port", "mac"]
_BURST_FEATURES = ("target_failed_peers_5", "network_failed_5")  # a flood of one host, or of its subnet


class ScanChecks:
    """Follows the failed flows of each MAC. `hosts` is the site; `block_evidence` a detection's level."""

    def __init__(self, hosts: HostTable, block_evidence: float) -> None:
        self._hosts, self._block_evidence = hosts, block_evidence
        # All are keyed by switch, port and MAC.
        self._forwarding_times = RecentTimes(parameters.FORWARDING_TTL_SECONDS)
        self._arp_sweep_times = RecentTimes(parameters.INDUCED_ARP_SECONDS)
        self._first_probe_times: dict[Any, float] = {}
        self._last_probe_times = RecentTimes(parameters.INCIDENT_TTL_SECONDS)
        self._sweep_probes: dict[Any, tuple[float, Any]] = {}
        self._reset_time = -np.inf

    def reset_probes(self, now: float) -> None:
        """Discard every probe, so that only packets after `now` lead to a detection."""
        self._reset_time = max(now, self._reset_time)
        self._first_probe_times.clear()
        self._sweep_probes.clear()

    def find_checked_flows(self, flows: Flows) -> Any:
        """Return a mask of the `flows` that `check_flows` reads."""
        return np.logical_or.reduce(_classify_flows(flows))

    def check_flows(self, now: float, flows: Flows) -> Iterator[tuple[Detection, Any]]:
        """Read the `flows` of the poll at `now`, and yield each detection with one of its FLOW records."""
        masks = _classify_flows(flows)
        if not np.any(masks):
            return
        is_recent = flows.rows["previous_score_time"] >= self._reset_time
        forwarded, probes, arp_sweeps, sweeps = (_index_by_sender(flows, mask & is_recent) for mask in masks)
        for sender in forwarded:
            self._forwarding_times.record_time(now, sender)
        for sender, index in probes.items():
            yield from self._check_spoofed_probe(now, sender, flows.rows[index], flows.X[index])
        for sender in arp_sweeps:
            self._arp_sweep_times.record_time(now, sender)
        for sender, index in sweeps.items():
            store_bounded(self._sweep_probes, sender, (now, flows.rows[index].copy()))
        for sender in arp_sweeps | sweeps:
            yield from self._check_routed_sweep(now, sender)

    def _check_spoofed_probe(
        self, now: float, sender: Any, row: Any, features: Matrix
    ) -> Iterator[tuple[Detection, Any]]:
        """Detect a slow scan from several addresses, by a MAC that has forwarded no exchange."""
        if sender not in self._first_probe_times or not self._last_probe_times.is_recent(now, sender):
            store_bounded(self._first_probe_times, sender, now)
        self._last_probe_times.record_time(now, sender)
        source_count = get_feature(features, "port_failed_peers_900")
        service_count = get_feature(features, "port_failed_services_900")
        burst_count = max(get_feature(features, name) for name in _BURST_FEATURES)
        is_slow_scan = (
            now - self._first_probe_times[sender] >= parameters.FLOOD_ONSET_SECONDS
            and burst_count <= parameters.MAX_SPOOFED_PROBE_BURST
            and service_count >= parameters.MIN_SPOOFED_PROBES * parameters.KNOWN_SPOOFER_PROBE_FRACTION
        )
        if not is_slow_scan or self._forwarding_times.is_recent(now, sender):
            return
        facts = SourceFacts(row, self._hosts)
        flow, target = facts.flow, build_mac_drop(facts)
        if facts.is_spoofing_host:  # no router forwards a source of that subnet, so a few of them suffice
            is_spoofed_scan = facts.is_in_target_subnet
        else:
            counts = source_count, service_count, get_feature(features, "target_failed_peers_900")
            is_unknown_sender = not (facts.is_gateway or facts.binding)
            is_spoofed_scan = is_unknown_sender and min(counts) >= parameters.MIN_SPOOFED_PROBES
        if not is_spoofed_scan:
            return
        if not facts.is_in_target_subnet:
            # The Internet scans a public address all the time, and a one-way capture shows no exchange.
            bindings = self._hosts.list_bindings(flow.dst)
            is_two_way = row["reply_mac"] or any(host.verification != VERIFIED_BY_ARP for host in bindings)
            is_response = not row["is_request"] and get_port_rank(row["sport"]) < get_port_rank(row["dport"])
            if ip_address(flow.dst).is_global or is_response or not is_two_way:
                return
            target = replace(target, rule=replace(target.rule, dst=flow.dst))  # it may yet be a router
        reason = f"probes from {source_count:.0f} addresses in the last 15 minutes, none answered at this MAC"
        detection = self._build_detection(facts, target, AttackKind.SPOOFED_PROBING, reason)
        interarrival_seconds = parameters.EVIDENCE_HALF_LIFE_SECONDS / source_count  # an upper bound
        yield replace(detection, min_hold_seconds=parameters.MIN_SPOOFED_PROBES * interarrival_seconds), row

    def _check_routed_sweep(self, now: float, sender: Any) -> Iterator[tuple[Detection, Any]]:
        """Detect a sweep of a sparse subnet. For an unused address, only the router's ARP request is seen."""
        if sender not in self._sweep_probes or not self._arp_sweep_times.is_recent(now, sender):
            return
        probe_time, row = self._sweep_probes.pop(sender)
        facts = SourceFacts(row, self._hosts)
        flow, router_ip = facts.flow, facts.mac_owner_ip
        if now - probe_time > parameters.INDUCED_ARP_SECONDS or facts.is_address_bound_elsewhere:
            return
        if facts.is_gateway and not facts.is_in_target_subnet and flow.src != router_ip:
            rule = confine_to_service(Rule("drop", *flow.switch_port, flow.mac, flow.src), flow)
            reason = (
                f"no host of {get_subnet(flow.dst)} serves it, and its router seeks many unused addresses"
            )
            target = BlockTarget(rule, flow.mac, flow.src)
            yield self._build_detection(facts, target, AttackKind.HOST_SCAN, reason), row

    def _build_detection(
        self, facts: SourceFacts, target: BlockTarget, kind: AttackKind, reason: str
    ) -> Detection:
        return Detection(facts.flow, target, kind, BASELINE_DETECTOR, self._block_evidence, reason)


def _classify_flows(flows: Flows) -> tuple[Any, Any, Any, Any]:
    """Mask the `flows` that a MAC forwarded, that may be spoofed, and that sweep by ARP or by IP."""
    rows, X = flows.rows, flows.X
    is_answered_here, is_arp = rows["reply_mac"] == rows["mac"], rows["proto"] == ARP
    is_failed = rows["is_first_score"] & ~rows["served"] & (rows["mac"] != 0)
    is_one_of_many = is_failed & ~is_arp & has_min_count(X, "port_failed_peers_900", 2.5)
    # With VRRP, a router sends from one MAC and receives at another.
    is_asymmetric = rows["served"] & (rows["proto"] == TCP) & (rows["reply_mac"] != 0) & ~is_answered_here
    is_sweep = is_failed & has_min_count(X, "sweep_failed_services_60", parameters.MIN_ROUTED_SWEEP_HOSTS)
    is_sweep &= X[:, COLUMN_INDEX["sweep_failed_share_900"]] >= parameters.MIN_SWEEP_FAILURE_RATE
    return (
        is_asymmetric | (is_one_of_many & is_answered_here),
        is_one_of_many & ~is_answered_here,
        is_failed & is_arp & has_min_count(X, "sweep_failed_services_60", parameters.MIN_UNUSED_ADDRESSES),
        is_sweep & ~is_arp,
    )


def _index_by_sender(flows: Flows, mask: Any) -> dict[Any, int]:
    """Return the index of the last of the `flows` in `mask` for each switch, port and MAC."""
    indices = np.flatnonzero(mask)[-parameters.MAX_SCAN_CHECK_FLOWS :]
    columns = (flows.rows[field][indices].tolist() for field in _SENDER_FIELDS)
    return dict(zip(zip(*columns, strict=True), indices.tolist(), strict=True))

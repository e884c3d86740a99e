"""The response policy: converts scores, anomalies and topology changes into alerts, blocks and releases."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace
from functools import partial
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detectors.anomaly import Finding
from detectors.baseline.hosts import Host
from detectors.baseline.services import Mask
from detectors.baseline.site import SiteBaseline
from detectors.contract import ScoredFlows
from detectors.events import AttackKind, Block, Event, Release
from detectors.flows.addresses import parse_ip
from detectors.flows.records import ENTRY, Records
from detectors.model import get_detector_index
from detectors.response import parameters
from detectors.response.arp_spoofing import ArpMonitor
from detectors.response.crossings import CrossingHandler
from detectors.response.detection import BlockTarget, Detection
from detectors.response.explanation import BenignProfile
from detectors.response.facts import SourceFacts
from detectors.response.operator_commands import OperatorCommands
from detectors.response.protocol_checks import ProtocolChecks
from detectors.response.responder import Responder
from detectors.response.rule_builders import confine_to_service
from detectors.response.scan_checks import ScanChecks
from detectors.response.suppressions import Suppression
from detectors.rules import Rule, RuleScope, SwitchPort
from detectors.scoring.thresholds import find_evidence
from detectors.settings import Settings

NO_ENTRIES = np.zeros(0, ENTRY)
_ROUNDING_MARGIN = 1e-6  # of a score, because the accumulator compares its logit


class Policy:
    """Decides who gets which rule.

    `settings` gives the thresholds and limits, `baseline` is the site, and `benign_profile` has the reference
    values that alerts quote.

    Attributes:
        commands: The operator's commands.
    """

    def __init__(self, settings: Settings, baseline: SiteBaseline, benign_profile: BenignProfile) -> None:
        self._settings, self._baseline, self._hosts = settings, baseline, baseline.hosts
        self._responder = Responder(settings, baseline.hosts)
        self._block_table = self._responder.block_table
        self._crossings = CrossingHandler(settings, baseline, self._responder, benign_profile)
        self._evidence = self._crossings.evidence
        self._protocol_checks = ProtocolChecks(baseline.hosts, settings.block_evidence)
        self._scan_checks = ScanChecks(baseline.hosts, settings.block_evidence)
        self._arp_monitor = ArpMonitor(baseline.hosts, settings)
        self._up_ports: frozenset[SwitchPort] = frozenset()  # empty unless a controller reports them
        self._anomalous_ips: set[str] = set()  # since the last review of the baseline's rates
        self._reset_times: dict[tuple[SwitchPort, str | None], float] = {}
        self.commands = OperatorCommands(
            self._responder, self._hosts, self._is_edge_port, self._reset_evidence
        )

    @property
    def blocks(self) -> dict[int, Block]:
        """The active blocks, by id."""
        return self._block_table.blocks

    @property
    def next_block_expiry(self) -> float:
        """The earliest time at which a block can expire, or infinity."""
        return self._block_table.next_expiry

    @property
    def next_timer_time(self) -> float:
        """The time from which `expire_state` may release a block or review the baseline."""
        return min(self._block_table.next_expiry, self._baseline.services.next_review_time)

    def allocate_id(self) -> int:
        """Return the next id of the sequence that events and incidents share."""
        return next(self._responder.ids)

    def is_suspected(self, now: float, rows: Records) -> NDArray[np.bool_]:
        """Return a mask of the FLOW records `rows` that must not be learned as benign at `now`."""
        return self._evidence.is_suspected(now, rows)

    def expire_state(self, now: float) -> list[Release]:
        """Advance the baseline to `now`, and release the blocks that have expired by then."""
        self._hosts.expire_hosts(now)
        self._baseline.services.review_rates(now, partial(self._is_client_suspected, now))
        return self._block_table.expire_blocks(now)

    def _is_client_suspected(self, now: float, rows: Records) -> NDArray[np.bool_]:
        is_suspected = self._evidence.is_source_suspected(now, rows)
        if self._anomalous_ips:
            low_words = np.array([parse_ip(ip)[1] for ip in self._anomalous_ips], np.uint64)
            is_suspected |= np.isin(rows["src_lo"], low_words)
            self._anomalous_ips.clear()
        return is_suspected

    def find_notable_rows(self, scored: ScoredFlows, entries: Records) -> tuple[Mask, Mask]:
        """Return masks of the `scored` flows and of the ENTRY records `entries` that can lead to an event."""
        rows = scored.flows.rows
        is_notable = find_evidence(rows, scored.scores, _ROUNDING_MARGIN) | rows["blocked"]
        is_notable |= self._protocol_checks.find_checked_flows(rows)
        is_notable |= self._scan_checks.find_checked_flows(scored.flows)
        return is_notable, self._arp_monitor.find_checked_entries(entries)

    def add_quiet_flows(self, now: float, scored: ScoredFlows) -> None:
        """Replace `process_scores` for the `scored` flows of polls up to `now`, none of which is notable."""
        rows, detector_index = scored.flows.rows, get_detector_index(scored.detector)
        self._baseline.services.learn_flows(now, rows, np.zeros(len(rows), np.bool_))
        self._evidence.add_scores(now, detector_index, rows, scored.scores, np.zeros(len(rows), np.uint8))

    def process_scores(
        self, now: float, scored: ScoredFlows, entries: Records = NO_ENTRIES
    ) -> tuple[list[Event], float, float]:
        """Process `scored`, of the poll `entries` at `now`; return the events, top score and top level."""
        events, max_score, max_level = self._crossings.process_scores(now, scored, entries)
        events += self._handle_checks(now, self._protocol_checks.check_flows(now, scored.flows.rows))
        events += self._handle_checks(now, self._scan_checks.check_flows(now, scored.flows))
        return events, max_score, max_level

    def process_entries(self, now: float, entries: Records) -> list[Event]:
        """Check the ENTRY records `entries` of the poll at `now` for ARP spoofing."""
        return self._handle_checks(now, self._arp_monitor.check_entries(now, entries)) if len(entries) else []

    def _handle_checks(self, now: float, detections: Iterable[tuple[Detection, Any]]) -> list[Event]:
        return [
            event
            for detection, row in detections
            if not self._is_allowed(row)
            for event in self._responder.handle_detection(now, detection, row)
        ]

    def _is_allowed(self, row: Any) -> bool:
        return bool(self._block_table.allowlist.find_allowed_flows(np.array([row], row.dtype))[0])

    def process_findings(self, now: float, findings: Iterable[Finding]) -> list[Event]:
        """Return the alerts, service rules and renewals that the anomaly path's `findings` cause at `now`."""
        return [event for finding in findings for event in self._handle_finding(now, finding)]

    def _handle_finding(self, now: float, finding: Finding) -> Iterator[Event]:
        row = np.reshape(finding.flow, 1)[0]
        facts = SourceFacts(row, self._hosts)
        flow = facts.flow
        self._anomalous_ips.add(flow.src)
        if blocks := self._block_table.list_matching_blocks(flow, row):
            # Under a wider rule, the anomaly may be that rule's effect.
            for block in blocks if finding.action != "alert" else ():
                if block.rule.scope == RuleScope.SERVICE:
                    yield from self._block_table.renew_block(now, block)
            if finding.action != "alert" or any(block.rule.action == "drop" for block in blocks):
                return
        # An address of another port is either a router's copy or spoofed.
        is_foreign_address = facts.is_address_bound_elsewhere and not facts.is_own_address
        if finding.action == "renew" or is_foreign_address or self._is_allowed(row):
            return
        dst = finding.target if finding.is_single_target else None
        rule = confine_to_service(Rule("drop", *flow.switch_port, flow.mac, flow.src, dst), flow)
        detection = Detection(
            flow,
            BlockTarget(rule, flow.mac, flow.src),
            AttackKind.ANOMALY,
            finding.detector,
            finding.evidence,
            finding.reason,
            should_block=finding.action == "block",
            min_hold_seconds=parameters.ANOMALY_HOLD_WINDOWS * self._settings.anomaly_window,
        )
        yield from self._responder.handle_detection(now, detection, row)

    def update_host_locations(self, now: float, verified_sources: Records) -> list[Event]:
        """Record `verified_sources` at `now`. A block follows its host once the old port is down."""
        events: list[Event] = []
        self._hosts.expire_hosts(now)
        for host in self._hosts.record_verified_sources(now, verified_sources):
            for block in self.blocks.values() if host.mac and self._hosts.down_ports else ():
                if self._block_table.has_host_moved(block, host):
                    rule = replace(block.rule, switch=host.switch, port=host.port)
                    reason = "the host has moved to another port"
                    events += self._responder.replace_block(now, block, reason, rule=rule)
        return events

    def update_ports(
        self,
        now: float,
        up_ports: frozenset[SwitchPort],
        trunk_ports: frozenset[SwitchPort],
        existing_ports: frozenset[SwitchPort] = frozenset(),
    ) -> list[Event]:
        """Record `up_ports` and `trunk_ports` at `now`, and release the blocks on trunks and deleted ports.

        `existing_ports` are all ports of the connected switches, up or down.
        """
        blocks, switches = self.blocks.values(), {switch for switch, _ in existing_ports}
        known_ports = self._hosts.switch_ports | {block.rule.switch_port for block in blocks}
        deleted_ports = {port for port in known_ports - existing_ports - up_ports if port[0] in switches}
        self._hosts.down_ports = known_ports - (up_ports - trunk_ports)
        self._up_ports, self._responder.trunk_ports = up_ports, trunk_ports
        events: list[Event] = []
        for block in blocks:
            rule = block.rule
            if rule.switch_port in trunk_ports:
                events.append(
                    self._block_table.release_block(now, block, "its port is a link between switches")
                )
            elif rule.switch_port in deleted_ports and not (rule.mac or rule.src):
                self._block_table.reset_offence_count(block)
                self._reset_evidence(now, rule.switch_port, None)
                events.append(self._block_table.release_block(now, block, "its port was deleted"))
        # A host with a block stays, so that the block can follow it.
        for switch_port in deleted_ports - {block.rule.switch_port for block in self.blocks.values()}:
            self._hosts.remove_port(switch_port)
        return events

    def _is_edge_port(self, switch_port: SwitchPort) -> bool:
        is_up = not self._up_ports or switch_port in self._up_ports
        return is_up and switch_port not in self._responder.trunk_ports

    def _reset_evidence(self, now: float, switch_port: SwitchPort, ip: str | None) -> None:
        self._evidence.reset_levels(now, switch_port, ip)
        self._protocol_checks.reset_counts(now)
        self._scan_checks.reset_probes(now)
        self._arp_monitor.reset_claims()
        min_time = now - parameters.RELEASE_CUTOFF_TTL_SECONDS
        self._reset_times = {key: at for key, at in self._reset_times.items() if at > min_time}
        self._reset_times[switch_port, ip] = now

    def create_snapshot(self, include_hosts: bool = True) -> dict[str, Any]:
        """Return as JSON the offence counts, suppressions, recent unblocks and, if `include_hosts`, hosts."""
        return {
            **({"hosts": [host.to_dict() for host in self._hosts]} if include_hosts else {}),
            "offences": self._block_table.export_offences(),
            "pardons": [asdict(suppression) for suppression in self._responder.suppressions],
            "resets": [[*switch_port, ip, at] for (switch_port, ip), at in self._reset_times.items()],
        }

    def restore_state(
        self, now: float, blocks: Iterable[Block], snapshot: dict[str, Any] | None, next_id: int,
        time_offset: float = 0.0,
    ) -> None:  # fmt: skip
        """Reactivate `blocks` at `now`, merge `snapshot` if given, and allocate ids from `next_id` or later.

        `time_offset` is added to every time in `snapshot`.
        """
        self._responder.ids = count(max(next_id, self.allocate_id()))
        for host in map(Host.from_dict, snapshot["hosts"] if snapshot else ()):
            if not self._hosts.find_host(host.switch_port, host.mac, host.ip):
                host.first_seen, host.last_seen = host.first_seen + time_offset, host.last_seen + time_offset
                self._hosts.add_host(host)
        self._hosts.expire_hosts(now)
        for block in blocks:
            self._block_table.add_block(now, block)
        if not snapshot:
            return
        self._block_table.import_offences(snapshot["offences"], time_offset)
        suppressions = self._responder.suppressions
        stored = map(Suppression.from_dict, snapshot["pardons"])
        suppressions.extend([suppression for suppression in stored if suppression not in suppressions])
        for switch, port, ip, at in snapshot.get("resets", ()):
            self._reset_evidence(min(at + time_offset, now), (switch, port), ip)

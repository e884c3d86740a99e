"""The engine: converts one poll's counters and a timestamp into alerts and rule changes.

The controller, the replay and the offline analysis all call it, so they make the same decisions.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

import numpy as np

from detectors.adaptation import Panel
from detectors.adaptation.feedback import build_label_queries, build_labelled_flows
from detectors.anomaly import AnomalyPath
from detectors.baseline.description import describe_baseline
from detectors.baseline.hosts import Host
from detectors.baseline.services import Mask
from detectors.baseline.site import Arrays, SiteBaseline
from detectors.contract import ScoredFlows, Scores
from detectors.events import Alert, Block, Event, LabelQuery
from detectors.flows.connections import ConnectionTracker
from detectors.flows.parameters import PREALLOCATED_ENTRIES
from detectors.flows.records import Flows, Records
from detectors.model import Model
from detectors.response.early_polls import EarlyPollTrigger
from detectors.response.explanation import BenignProfile
from detectors.response.policy import NO_ENTRIES, Policy
from detectors.rules import SwitchPort
from detectors.scoring.thresholds import add_predictions
from detectors.selector import HostSelector
from detectors.settings import Settings


@dataclass(slots=True)
class StepStats:
    """The totals of one step. The field names are stored keys."""

    at: float = 0.0
    packets: int = 0
    bytes: int = 0
    flows: int = 0
    attack_flows: int = 0  # according to the labels
    evidence: float = 0.0  # the highest evidence level that increased
    scores: dict[str, float] = field(default_factory=dict)  # the highest score of each detector


class Engine:
    """Tracks connections, scores them and applies the response policy.

    Args:
        model: The detectors' initial weights and the validation set.
        settings: The engine's options.
        panel: Scores flows and trains the detectors. By default it is built from `model` and `settings`.
        label_share: The fraction of the entries' labels to train on. At 0, labels only update
            `confusion_matrix`.

    >>> from detectors.flows.records import ENTRY
    >>> engine = Engine(Model.load(), Settings(detectors=["hybrid"]))
    >>> engine.step(1.0, np.zeros(0, ENTRY))
    []
    >>> [block.rule.action for block in engine.block_host(2.0, "1:4", seconds=60)]
    ['drop']
    """

    def __init__(
        self, model: Model, settings: Settings, panel: Panel | None = None, label_share: float = 0
    ) -> None:
        self.settings, self.label_share = settings, label_share
        self.panel = panel or Panel(model, settings)
        self.connection_tracker = ConnectionTracker(settings)
        self.connection_tracker.preallocate_memory(PREALLOCATED_ENTRIES)
        self.step_stats = StepStats()
        self.confusion_matrix = np.zeros(4, np.int64)  # of the classifier, on labelled flows
        self.early_poll_requested = False  # true when an early poll would speed up a decision
        validation_set = model.validation_set
        self.baseline = SiteBaseline(HostSelector(settings.gateways))
        if model.baseline:
            self.baseline.load_arrays(0.0, model.baseline)
        self.anomaly_path = AnomalyPath(settings, self.baseline.usage, frozen=self.panel.frozen)
        self._policy = Policy(
            settings, self.baseline, BenignProfile(validation_set.X[~validation_set.attack])
        )
        self._commands = self._policy.commands
        self._early_poll_trigger = EarlyPollTrigger()
        self._last_step_time = -settings.anomaly_window
        self._rng = np.random.default_rng(settings.seed)

    @property
    def blocks(self) -> dict[int, Block]:
        """The active blocks, by id."""
        return self._policy.blocks

    @property
    def next_block_expiry(self) -> float:
        """The earliest time at which a block can expire, or infinity."""
        return self._policy.next_block_expiry

    def list_hosts(self) -> list[Host]:
        """Return the verified hosts at ports that are up."""
        return list(self.baseline.hosts)

    def step(self, now: float, entries: Records) -> list[Event]:
        """Process the ENTRY records `entries` of the poll at time `now`, and return the resulting events."""
        tracker = self.connection_tracker
        flows = tracker.process_poll(now, entries)
        step_stats = StepStats(now, tracker.new_packets, tracker.new_bytes, len(flows))
        return self.process_flows(
            step_stats, flows, tracker.verified_sources, tracker.unscored_count, entries
        )

    def process_flows(
        self, step_stats: StepStats, flows: Flows, verified_sources: Records, unscored_count: int,
        entries: Records, scores: Scores | None = None,
    ) -> list[Event]:  # fmt: skip
        """Run the part of a step that follows the connection tracker.

        `flows` and `unscored_count` are the tracker's results, and `scores` those of `flows` if they are
        already known. The other arguments are those of `apply_scores`.
        """
        now = step_stats.at
        scored_batches = self.panel.score_flows(now, flows, scores)
        events = self.apply_scores(step_stats, verified_sources, scored_batches, entries=entries)
        events += self.panel.run_training(now, partial(self._is_suspected, now))
        self._reveal_labels(flows)
        if query_flows := self.panel.take_label_queries():
            events += build_label_queries(now, query_flows, self._policy.allocate_id)
        has_block = bool(events) and any(isinstance(event, Block) for event in events)
        self.early_poll_requested = self._early_poll_trigger.record_poll(
            now, unscored_count, step_stats.evidence, has_block
        )
        return events

    @property
    def next_timer_time(self) -> float:
        """The time from which a step may have work to do, even without traffic."""
        window_seconds = self.settings.anomaly_window
        window_end = (self._last_step_time // window_seconds + 1) * window_seconds
        return min(window_end, self.panel.next_timer_time, self._policy.next_timer_time)

    def find_notable_rows(self, scored: ScoredFlows, entries: Records) -> tuple[Mask, Mask]:
        """Return masks of the `scored` flows and of the `entries` that can lead to an event."""
        return self._policy.find_notable_rows(scored, entries)

    def skip_poll(self, step_stats: StepStats, verified_sources: Records, unscored_count: int) -> list[Event]:
        """Replace `process_flows` for a poll before `next_timer_time` that has no notable rows.

        Its flows must be passed to `add_quiet_flows` before the next `process_flows`.
        """
        self.step_stats, now = step_stats, step_stats.at
        self._add_anomaly_scores()
        self.early_poll_requested = self._early_poll_trigger.record_poll(now, unscored_count, 0.0, False)
        return self._policy.update_host_locations(now, verified_sources) if len(verified_sources) else []

    def add_quiet_flows(self, now: float, scored: ScoredFlows) -> None:
        """Learn the `scored` flows of consecutive polls up to `now`, none of which is notable."""
        self.panel.score_flows(now, scored.flows, scored.scores)
        self._policy.add_quiet_flows(now, scored)
        self.anomaly_path.step(now, [scored], partial(self._policy.is_suspected, now))
        self._update_confusion_matrix(scored)
        self._reveal_labels(scored.flows)

    def _reveal_labels(self, flows: Flows) -> None:
        if self.label_share and len(flows):
            self.panel.add_labelled_flows(flows[self._rng.random(len(flows)) < self.label_share])

    def _is_suspected(self, now: float, rows: Records) -> Mask:
        return self._policy.is_suspected(now, rows) | self.anomaly_path.is_suspected(rows)

    def apply_scores(
        self,
        step_stats: StepStats,
        verified_sources: Records,
        scored_batches: list[ScoredFlows],
        usage_rows: Records | None = None,
        *,
        entries: Records = NO_ENTRIES,
    ) -> list[Event]:
        """Run the part of a step that follows scoring. It must be called for every poll, in order.

        Args:
            step_stats: The poll's time and traffic totals. Its scores and evidence are filled in.
            verified_sources: The poll's VERIFIED_SOURCE records.
            scored_batches: Each detector's scores.
            usage_rows: The anomaly path's rows, if they were aggregated elsewhere.
            entries: The poll's ENTRY records. Without them, ARP spoofing is not detected.
        """
        self.step_stats, now = step_stats, step_stats.at
        self._last_step_time = now
        events: list[Event] = [*self._policy.expire_state(now)]
        if len(verified_sources):
            events += self._policy.update_host_locations(now, verified_sources)
        for scored in scored_batches:
            new_events, max_score, max_evidence = self._policy.process_scores(now, scored, entries)
            step_stats.scores[scored.detector] = max_score
            step_stats.evidence = max(step_stats.evidence, max_evidence)
            events += new_events
            if scored.detector == self.panel.scorer.classifier_name:
                step_stats.attack_flows = self._update_confusion_matrix(scored)
        events += self._policy.process_entries(now, entries)
        is_suspected = partial(self._policy.is_suspected, now)
        findings, drift_events = self.anomaly_path.step(now, scored_batches, is_suspected, usage_rows)
        self._add_anomaly_scores()
        return [*events, *self._policy.process_findings(now, findings), *drift_events]

    def expire_blocks(self, now: float) -> list[Event]:
        """Release the blocks that have expired at `now`. A step does that too."""
        return [*self._policy.expire_state(now)]

    def _add_anomaly_scores(self) -> None:
        for detector, score in self.anomaly_path.scores.items():
            self.step_stats.scores[detector] = max(score, self.step_stats.scores.get(detector, 0.0))

    def _update_confusion_matrix(self, scored: ScoredFlows) -> int:
        """Count the labelled flows of `scored`, and return the number of attacks among them."""
        return add_predictions(self.confusion_matrix, scored.flows.rows, scored.scores)

    def block_host(self, now: float, selector: str, seconds: float) -> list[Event]:
        """Block the address, MAC or `SWITCH:PORT` `selector` for `seconds` from `now`, in alert mode too."""
        return self._commands.block_host(now, selector, seconds)

    def unblock_host(self, now: float, selector: str | int | None) -> list[Event]:
        """Release at `now` the blocks that `selector` names: a block id, a host, or None for all."""
        return self._commands.unblock_host(now, selector)

    def restore_block(self, now: float, block: Block) -> list[Event]:
        """Undo the release of `block` at `now`: the same rule, incident and end, under a new id."""
        return self._commands.restore_block(now, block)

    def set_allowlist(self, now: float, entries: Iterable[str]) -> list[Event]:
        """Replace the allowlist with `entries` at `now`, and release or amend the blocks that it affects."""
        return self._commands.set_allowlist(now, entries)

    def set_mode(self, now: float, mode: Literal["block", "alert"]) -> list[Event]:
        """Change the option `mode` at `now`, and replace each automatic block with one in that mode."""
        self.settings = self.settings.model_copy(update={"mode": mode})
        return self._commands.set_mode(now, mode)

    def update_ports(
        self,
        now: float,
        up_ports: Iterable[SwitchPort],
        trunk_ports: Iterable[SwitchPort],
        existing_ports: Iterable[SwitchPort] = (),
    ) -> list[Event]:
        """Record `up_ports` and the inter-switch `trunk_ports` at `now`, and release the blocks on trunks.

        `existing_ports` has all ports of the connected switches. A block on a deleted port is released.
        """
        return self._policy.update_ports(now, *map(frozenset, (up_ports, trunk_ports, existing_ports)))

    def apply_feedback(self, now: float, subject: Alert | LabelQuery, is_attack: bool) -> list[Event]:
        """Train on the label `is_attack` for `subject`. A false alert is suppressed from `now`."""
        is_false_alert = isinstance(subject, Alert) and not is_attack
        if subject.features:
            flows = build_labelled_flows(now, subject, is_attack)
            # A score override has no addresses, so it would let any host send such flows to any target.
            (self.panel.scheduler.add_feedback if is_false_alert else self.panel.apply_feedback)(flows)
        if not isinstance(subject, Alert):
            return []
        self._commands.remove_suppression(subject)
        return [] if is_attack else self._commands.suppress_alert(now, subject)

    def withdraw_feedback(self, now: float, subject: Alert | LabelQuery) -> list[Event]:
        """Undo at `now` the operator's label for `subject`: its suppression and its score overrides."""
        was_suppressed = isinstance(subject, Alert) and self._commands.remove_suppression(subject)
        if subject.features:
            flows, overrides = build_labelled_flows(now, subject, True), self.panel.scorer.overrides
            is_withdrawn = (overrides.examples.X[:, None] == flows.X).all(axis=2).any(axis=1)
            overrides.examples = overrides.examples[~is_withdrawn]
            if was_suppressed:  # counteract what the detectors have learned from the benign label
                self.panel.scheduler.add_feedback(flows)
        return []

    def withdraw_suppression(self, now: float, alert_id: int) -> list[Event]:
        """Remove at `now` the suppression of the alert `alert_id`. Raise InputError if there is none."""
        self._commands.withdraw_suppression(alert_id)
        return []

    def list_suppressions(self) -> list[dict[str, Any]]:
        """Return each suppression: its alert's `id`, source, target, service and kind, and its `reach`."""
        return self._commands.list_suppressions()

    def describe_baseline(self, now: float, host: str | None = None, limit: int = 1000) -> dict[str, Any]:
        """Return the baseline at `now`, of the site or the selector `host`, with `limit` rows a list."""
        self.baseline.hosts.expire_hosts(now)
        return describe_baseline(self.baseline, host, limit)

    def export_baseline(self, now: float) -> Arrays:
        """Return the baseline at `now` as numeric arrays, for a file or for `Model.baseline`."""
        return self.baseline.to_arrays(now)

    def import_baseline(self, now: float, arrays: Arrays) -> None:
        """Load the `arrays` of `export_baseline` at `now`. Damaged ones raise ValueError or KeyError."""
        self.baseline.load_arrays(now, arrays)

    def create_snapshot(self, include_hosts: bool = True) -> dict[str, Any]:
        """Return as JSON the offence counts, the suppressions and, if `include_hosts`, the verified hosts."""
        return self._policy.create_snapshot(include_hosts)

    def restore_state(
        self, now: float, blocks: Iterable[Block], snapshot: dict[str, Any] | None, next_id: int,
        time_offset: float = 0.0,
    ) -> None:  # fmt: skip
        """Reactivate `blocks` at `now`, merge `snapshot` if given, and number new events from `next_id`.

        `time_offset` is added to every time in `snapshot`.
        """
        self._policy.restore_state(now, blocks, snapshot, next_id, time_offset)

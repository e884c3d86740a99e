"""Groups events by incident and by host. Reports, the API, the dashboard and the CLI share this model.

A host has incidents. An incident is one kind of attack on one target or sweep, with every alert and every
rule that it caused. A manual block is an incident without an alert.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import StrEnum

from detectors.events import Alert, AttackKind, Block, BlockRejected, Event, Release, Renewal

_MAX_LISTED_SERVICES = 3


class IncidentState(StrEnum):
    """The current response to an incident."""

    BLOCKED = "blocked"  # a drop rule is active
    LIMITED = "limited"  # a rate limit is active
    WOULD_BLOCK = "would block"  # a rule is active, but alert mode does not install it
    ENDED = "ended"  # every rule has been released
    NOT_BLOCKED = "not blocked"  # a rule was rejected, for example by the allowlist
    ALERT_ONLY = "alert only"  # the evidence did not reach the block threshold


@dataclass(slots=True)
class RuleHistory:
    """One `block`, with its latest `until`, and its `release`, which is None while the block is active."""

    block: Block
    release: Release | None = None


@dataclass(slots=True)
class Incident:
    """The `alerts`, `rules` and `rejections` that share the incident id `id`, each oldest first."""

    id: int
    alerts: list[Alert] = field(default_factory=list)
    rules: list[RuleHistory] = field(default_factory=list)
    rejections: list[BlockRejected] = field(default_factory=list)

    @property
    def host(self) -> str:
        """The offender's IP address, else its MAC, else its ingress port as `SWITCH:PORT`."""
        if events := self._list_findings():
            return get_host_name(events[0])
        return self.rejections[0].ip or "unknown"

    @property
    def kind(self) -> AttackKind | None:
        """The kind of attack, or None if the incident has no alert."""
        return self.alerts[-1].kind if self.alerts else None

    @property
    def started_at(self) -> float:
        """The time of the first event."""
        return min(event.at for event in self._list_findings() or self.rejections)

    @property
    def is_sweep(self) -> bool:
        """Whether the attack has many targets."""
        if self.kind == AttackKind.ANOMALY and self.rules:  # its alert names only the most contacted address
            return not all(rule.block.rule.dst for rule in self.rules)
        target_count = len({alert.target for alert in self.alerts})
        return target_count > 1 or any(alert.kind.is_sweep for alert in self.alerts[-1:])

    @property
    def detectors(self) -> list[str]:
        """The detectors that raised an alert or a block, or "operator" for a manual block."""
        return list(dict.fromkeys(event.detector for event in self._list_findings()))

    @property
    def reason(self) -> str:
        """The explanation of the last alert, or of the first other event if there is no alert."""
        return (self.alerts[-1:] or self._list_findings() or self.rejections)[0].reason

    @property
    def state(self) -> IncidentState:
        """The strictest active response, or how the incident ended."""
        if active_blocks := [rule.block for rule in self.rules if not rule.release]:
            actions = {block.rule.action for block in active_blocks if block.enforced}
            if not actions:
                return IncidentState.WOULD_BLOCK
            return IncidentState.BLOCKED if "drop" in actions else IncidentState.LIMITED
        if self.rules:
            return IncidentState.ENDED
        return IncidentState.NOT_BLOCKED if self.rejections else IncidentState.ALERT_ONLY

    def describe_attack(self, format_address: Callable[[str], str] = str) -> str:
        """Return the kind of attack and its target. `format_address` converts IP addresses for display."""
        if not self.kind:
            # Retention may have deleted the alert. A block's reason starts with the attack.
            return "manual block" if self.detectors == ["operator"] else self.reason.partition("; ")[0]
        services = list(dict.fromkeys(alert.service for alert in self.alerts if alert.service))
        if self.kind == AttackKind.PORT_SCAN or len(services) > _MAX_LISTED_SERVICES:
            services = []  # an alert names only one of the scanned ports
        service_text = f" on {', '.join(services)}" if services else ""
        target = format_address(self.alerts[0].target)
        if self.is_sweep:
            return f"{self.kind.description} sweeping many hosts{service_text}"
        return f"{self.kind.description}{f' against {target}' if target else ''}{service_text}"

    def _list_findings(self) -> list[Alert | Block]:
        return [*self.alerts, *(rule.block for rule in self.rules)]


def get_host_name(event: Alert | Block) -> str:
    """Return the IP address of the offender of `event`, else its MAC, else `SWITCH:PORT`."""
    ingress = event.rule if isinstance(event, Block) else event
    return event.ip or event.mac or f"{ingress.switch}:{ingress.port}"


def describe_rule(block: Block, format_address: Callable[[str], str] = str) -> str:
    """Return the action and match of the rule of `block`. `format_address` converts each IP address."""
    rule = block.rule
    traffic = f"{rule.service} traffic" if rule.service else "all traffic"
    if rule.new_connections_only:
        traffic = f"new {rule.service} connections"
    parts = [rule.action if block.enforced else f"would {rule.action}", traffic]
    if rule.src_port is not None:
        parts.append(f"with source port {rule.src_port}")
    if source := rule.src or (rule.mac and block.ip):
        parts.append(f"from {format_address(source)}")
    elif rule.mac:
        parts.append(f"from {rule.mac}")
    if rule.dst:
        parts.append(f"to {format_address(rule.dst)}")
    parts.append(f"at port {rule.switch}:{rule.port}")
    return " ".join(parts) + (f", to {rule.rate} packets/s" if rule.action == "limit" else "")


def group_incidents(events: Iterable[Event]) -> list[Incident]:
    """Return the incidents of `events`, oldest first. `events` must be in order of time.

    A renewal or release whose block event is missing still yields its rule.

    >>> [incident.state.value for incident in group_incidents([BlockRejected(0, 1, "10.0.0.1", "allowed")])]
    ['not blocked']
    """
    incidents: dict[int, Incident] = {}
    rules: dict[int, RuleHistory] = {}

    def get_incident(incident_id: int) -> Incident:
        return incidents.setdefault(incident_id, Incident(incident_id))

    for event in events:
        match event:
            case Alert():
                get_incident(event.incident).alerts.append(event)
            case BlockRejected():
                get_incident(event.incident).rejections.append(event)
            case (Block() as block) | Renewal(block=block) | Release(block=block):
                if block.id not in rules:
                    rules[block.id] = RuleHistory(block)
                    get_incident(block.incident).rules.append(rules[block.id])
                rules[block.id].block = block
                if isinstance(event, Release):
                    rules[block.id].release = event
    return list(incidents.values())


def group_by_host(incidents: Iterable[Incident]) -> dict[str, list[Incident]]:
    """Return `incidents` by `Incident.host`, in their original order."""
    incidents_by_host: dict[str, list[Incident]] = {}
    for incident in incidents:
        incidents_by_host.setdefault(incident.host, []).append(incident)
    return incidents_by_host

"""Groups alerts and blocks into incidents: one for each offender, kind of attack and target."""

from dataclasses import dataclass

from detectors.events import AttackKind
from detectors.response.detection import Detection, Offender
from detectors.response.parameters import INCIDENT_TTL_SECONDS, OPEN_INCIDENT_SECONDS

# The classification of one attack varies within its family as its counters grow. Other kinds are floods.
_FAMILIES = frozendict(
    {
        AttackKind.PORT_SCAN: "scan",
        AttackKind.SPOOFED_PROBING: "scan",
        AttackKind.HOST_SCAN: "sweep",
        AttackKind.ARP_SCAN: "sweep",
        AttackKind.ARP_SPOOFING: "ARP spoofing",
        AttackKind.ANOMALY: "anomaly",
        AttackKind.UNCLASSIFIED: "unclassified",
    }
)
_MAX_INCIDENTS_PER_OFFENDER = 32


@dataclass(slots=True)
class Incident:
    """One attack of a `family` of kinds on `target`, which is None if it has no single one."""

    id: int
    family: str
    target: str | None
    last_seen: float = 0.0
    has_block: bool = False
    is_rejection_reported: bool = False  # limits it to one BlockRejected event


def classify_incident(detection: Detection) -> tuple[str, str | None]:
    """Return the family and the target of the incident that `detection` belongs to."""
    family, rule = _FAMILIES.get(detection.kind, "flood"), detection.target.rule
    if detection.kind is AttackKind.ANOMALY:
        return family, detection.flow.service
    if detection.kind.is_sweep or detection.kind is AttackKind.ARP_SPOOFING:
        return family, None
    return family, rule.dst or detection.flow.dst


class IncidentTable:
    """The incidents of the `capacity` most recent offenders."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._incidents: dict[Offender, list[Incident]] = {}

    def find_incident(self, now: float, detection: Detection) -> Incident | None:
        """Return the incident of `detection`, unless it has been idle for INCIDENT_TTL_SECONDS at `now`."""
        family, target = classify_incident(detection)
        is_known_attack = detection.kind not in (AttackKind.ANOMALY, AttackKind.ARP_SPOOFING)
        for incident in reversed(self._incidents.get(detection.target.offender, ())):
            idle_seconds = now - incident.last_seen
            if idle_seconds > INCIDENT_TTL_SECONDS:
                continue
            if (incident.family, incident.target) == (family, target):
                return incident
            if not is_known_attack or incident.family in ("anomaly", "ARP spoofing"):
                continue
            # The first flows of an attack show neither its kind nor how many targets it has.
            is_open = not incident.has_block and idle_seconds <= OPEN_INCIDENT_SECONDS
            is_unclassified = "unclassified" in (family, incident.family)
            has_many_targets = "sweep" in (family, incident.family) or not detection.target.rule.dst
            if incident.target == target and (is_open or is_unclassified):
                return incident
            if is_open and has_many_targets:
                return incident
        return None

    def record_incident(self, now: float, offender: Offender, incident: Incident) -> None:
        """Store `incident` of `offender` as last seen at `now`, evicting the oldest offender if full."""
        others = [other for other in self._incidents.pop(offender, ()) if other is not incident]
        self._incidents[offender] = [*others, incident][-_MAX_INCIDENTS_PER_OFFENDER:]
        incident.last_seen = now
        if len(self._incidents) > self._capacity:
            del self._incidents[next(iter(self._incidents))]

    def remove_incidents(self, incident_ids: set[int]) -> None:
        """Delete the incidents `incident_ids`, so that new evidence raises a new alert."""
        for incidents in self._incidents.values():
            incidents[:] = [incident for incident in incidents if incident.id not in incident_ids]

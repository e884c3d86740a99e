"""The events that the engine emits. An alert is a finding and a block is a decision, so they are separate.

`at` and `until` are seconds on the engine's clock. The field names are keys in the database and the API.
"""

from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Any

from detectors.rules import Rule, get_stored_key


class AttackKind(StrEnum):
    """The class of attack that an alert names."""

    # The values are stable ids: the database stores them, and EVE signature ids are their CRC-32.
    # To change the wording of a kind, edit _KIND_DESCRIPTIONS.
    PORT_SCAN = "port scan"
    HOST_SCAN = "host scan"
    ARP_SCAN = "ARP scan"
    SPOOFED_PROBING = "probing from forged addresses"
    BRUTE_FORCE = "brute force"
    CONNECTION_EXHAUSTION = "slow HTTP or connection exhaustion"
    CONNECTION_FLOOD = "HTTP or connection flood"
    REFLECTION_FLOOD = "reflection flood"
    SYN_FLOOD = "SYN flood"
    UDP_FLOOD = "UDP flood"
    ICMP_FLOOD = "ICMP flood"
    ARP_FLOOD = "ARP flood"
    IP_FLOOD = "IP flood"
    DISTRIBUTED_SYN_FLOOD = "SYN flood from many or forged senders"
    DISTRIBUTED_UDP_FLOOD = "UDP flood from many or forged senders"
    DISTRIBUTED_ICMP_FLOOD = "ICMP flood from many or forged senders"
    DISTRIBUTED_ARP_FLOOD = "ARP flood from many or forged senders"
    DISTRIBUTED_IP_FLOOD = "IP flood from many or forged senders"
    BROADCAST_FLOOD = "broadcast flood"
    ARP_SPOOFING = "ARP spoofing"
    ANOMALY = "anomaly"  # found by comparison with the site's baseline
    UNCLASSIFIED = "unusual traffic"

    @property
    def description(self) -> str:
        """The display text. No decision depends on it."""
        return _KIND_DESCRIPTIONS.get(self, self.value)

    @property
    def is_scan(self) -> bool:
        """Whether this kind probes many ports or hosts from one source address."""
        return self in (AttackKind.PORT_SCAN, AttackKind.HOST_SCAN, AttackKind.ARP_SCAN)

    @property
    def is_sweep(self) -> bool:
        """Whether this kind probes many hosts, and so has no single target."""
        return self in (AttackKind.HOST_SCAN, AttackKind.ARP_SCAN)


_KIND_DESCRIPTIONS = frozendict(
    {
        AttackKind.ANOMALY: "anomalous use of a service",
        AttackKind.SPOOFED_PROBING: "probing from spoofed addresses",
        AttackKind.DISTRIBUTED_SYN_FLOOD: "distributed or spoofed SYN flood",
        AttackKind.DISTRIBUTED_UDP_FLOOD: "distributed or spoofed UDP flood",
        AttackKind.DISTRIBUTED_ICMP_FLOOD: "distributed or spoofed ICMP flood",
        AttackKind.DISTRIBUTED_ARP_FLOOD: "distributed or spoofed ARP flood",
        AttackKind.DISTRIBUTED_IP_FLOOD: "distributed or spoofed IP flood",
    }
)


@dataclass(frozen=True, slots=True)
class Alert:
    """The evidence against an offender has reached the alert threshold."""

    id: int
    incident: int  # shared by the alerts and the block of one attack
    at: float
    switch: int
    port: int
    mac: str | None
    ip: str | None  # the offender's own address; None if the sources are spoofed or many
    target: str
    service: str  # such as "tcp/80"
    detector: str
    kind: AttackKind
    evidence: float
    reason: str
    features: tuple[tuple[float, ...], ...]  # sample feature vectors, which feedback trains on


@dataclass(frozen=True, slots=True)
class Block:
    """`rule` is active until `until`. In alert mode it is only reported, and `enforced` is false."""

    id: int
    incident: int
    at: float
    until: float
    rule: Rule
    mac: str | None
    ip: str | None
    detector: str  # "operator" for a manual block
    reason: str
    enforced: bool = True
    offence: int = 1  # 2 for this offender's second block, and so on


@dataclass(frozen=True, slots=True)
class Renewal:
    """`block` has a later `until`, because the attack continues."""

    at: float
    block: Block


@dataclass(frozen=True, slots=True)
class Release:
    """`block` has ended, for `reason`."""

    at: float
    block: Block
    reason: str


@dataclass(frozen=True, slots=True)
class BlockRejected:
    """The evidence reached the block threshold, but no rule was installed, for `reason`."""

    at: float
    incident: int
    ip: str | None
    reason: str


@dataclass(frozen=True, slots=True)
class Drift:
    """`detector` has detected a change in the distribution of the traffic."""

    at: float
    detector: str
    moved: str  # description of the change
    outcome: str  # description of the resulting model update


@dataclass(frozen=True, slots=True)
class LabelQuery:
    """An active-learning request for an operator's label on one flow."""

    id: int
    at: float
    detector: str
    ip: str
    target: str
    service: str
    features: tuple[tuple[float, ...], ...]


Event = Alert | Block | Renewal | Release | BlockRejected | Drift | LabelQuery

# The keys are the event types in the database, the API and the metrics.
EVENT_TYPES: frozendict[str, type] = frozendict(
    alert=Alert,
    block=Block,
    renewal=Renewal,
    release=Release,
    withheld=BlockRejected,
    drift=Drift,
    question=LabelQuery,
)
_TYPE_NAMES = frozendict({event_class: name for name, event_class in EVENT_TYPES.items()})


def get_event_type(event: Event | type) -> str:
    """Return the stored type name of `event`, which is an event or an event class.

    >>> get_event_type(LabelQuery)
    'question'
    """
    return _TYPE_NAMES[event if isinstance(event, type) else type(event)]


def to_dict(event: Event | Rule) -> dict[str, Any]:
    """Convert `event` to nested dictionaries with the keys of the database and the API."""
    return asdict(event, dict_factory=lambda items: {get_stored_key(name): value for name, value in items})

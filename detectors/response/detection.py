"""What evidence, the anomaly path and the protocol checks hand to the responder."""

from dataclasses import dataclass
from typing import Any, Self

from detectors.events import AttackKind, Block
from detectors.flows.addresses import format_ip, format_mac
from detectors.flows.records import ARP
from detectors.rules import Exemption, Rule, SwitchPort, format_service_name

BASELINE_DETECTOR = "baseline"  # `detector` of what a protocol check finds
OPERATOR = "operator"  # `Block.detector` of a manual block

Offender = tuple[SwitchPort, str | None]  # the address is None for many or spoofed senders


@dataclass(frozen=True, slots=True)
class FlowHeaders:
    """One flow's ingress port and headers, with addresses in text form."""

    switch_port: SwitchPort
    mac: str | None
    src: str
    dst: str
    protocol: int
    dst_port: int

    @classmethod
    def from_row(cls, row: Any) -> Self:
        """Extract the headers of the FLOW or ENTRY record `row`."""
        return cls(
            (int(row["switch"]), int(row["port"])),
            format_mac(row["mac"]) if row["mac"] else None,
            format_ip(row["src_hi"], row["src_lo"]),
            format_ip(row["dst_hi"], row["dst_lo"]),
            int(row["proto"]),
            int(row["dport"]),
        )

    @property
    def service(self) -> str:
        """The protocol and destination port, such as "tcp/80"."""
        return format_service_name(self.protocol, self.dst_port)


def build_arp_exemption(rule: Rule, ip: str | None) -> Exemption:
    """Return the exemption from `rule` of the ARP that its sender sends under its own address `ip`."""
    return Exemption(None if rule.src else ip, protocol=ARP)


def is_exempt_arp(flow: FlowHeaders, rule: Rule) -> bool:
    """Return whether `flow` is ARP that `rule` passes, so that an attack by ARP needs a rule of its own."""
    return flow.protocol == ARP and build_arp_exemption(rule, flow.src) in rule.exemptions


@dataclass(frozen=True, slots=True)
class BlockTarget:
    """A `rule` and its offender's `mac` and `ip`. `ip` is never an address known to be spoofed."""

    rule: Rule
    mac: str | None = None
    ip: str | None = None

    @classmethod
    def from_block(cls, block: Block) -> Self:
        """Return the rule and the offender of `block`."""
        return cls(block.rule, block.mac, block.ip)

    @property
    def offender(self) -> Offender:
        """The key that the rules and incidents of one offender share."""
        return self.rule.switch_port, self.ip or self.rule.src or self.rule.mac


@dataclass(frozen=True, slots=True)
class Detection:
    """An attack of `kind` that `flow` is part of, and the `target` of the rule that would stop it."""

    flow: FlowHeaders
    target: BlockTarget
    kind: AttackKind
    detector: str
    evidence: float
    reason: str
    should_block: bool = True  # false for an alert only
    min_hold_seconds: float = 0.0  # the rule must outlast the attack by this long
    is_slow: bool = False  # a rate limit would have no effect
    can_escalate: bool = False  # the offender's next attack, outside this rule, gets a wider one
    features: tuple[tuple[float, ...], ...] = ()

"""Suppression of alerts that the operator marked as false positives.

A suppression covers the traffic that the alert showed, from that source alone, however its features develop.
It covers no other service, and no other target unless the alert was of a sweep.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from detectors.events import Alert, AttackKind
from detectors.flows.addresses import parse_ip
from detectors.flows.ports import get_port_rank
from detectors.flows.records import ARP, Matrix, Records
from detectors.response.classification import has_min_count
from detectors.response.detection import Detection
from detectors.response.parameters import FLOOD_PACKET_RATE, MAX_POLLING_CONNECTIONS
from detectors.rules import Rule, match_rule, parse_service_name

_EPHEMERAL_RANK = 2
# Kinds that no flow's score leads to. Their suppression leaves the evidence of flows untouched.
_UNSCORED_KINDS = (AttackKind.ANOMALY, AttackKind.ARP_SPOOFING)
_PORT_SCAN_KINDS = (AttackKind.PORT_SCAN, AttackKind.SPOOFED_PROBING)


@dataclass(frozen=True, slots=True)
class Suppression:
    """The source, target and kind of the alert `id`. The field names are keys of the saved snapshot."""

    switch: int
    port: int
    ip: str | None
    target: str
    service: str
    kind: AttackKind
    id: int | None = None  # release 8fb5950 did not store it

    @classmethod
    def from_alert(cls, alert: Alert) -> Self:
        """Return the suppression of `alert`."""
        return cls(alert.switch, alert.port, alert.ip, alert.target, alert.service, alert.kind, alert.id)

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        """Build a suppression from `stored`, its fields in a snapshot."""
        return replace(cls(**stored), kind=AttackKind(stored["kind"]))

    def describe_reach(self) -> str:
        """Return the traffic that this suppression covers, as text."""
        source = self.ip or f"unverified sources at port {self.switch}:{self.port}"
        if self.kind is AttackKind.ARP_SPOOFING:
            return f"ARP claims of {source}"
        if self.kind is AttackKind.ANOMALY:
            return f"anomalous use of {self.service} by {source}"
        if self.kind.is_sweep:
            return f"probes from {source} to {self.service} of any host"
        if self.kind in _PORT_SCAN_KINDS:
            return f"probes from {source} to any port of {self.target}"
        service = f"the ephemeral ports of {self.service.partition('/')[0]}"
        return (
            f"traffic from {source} to {self.target} on {service if self._is_ephemeral() else self.service}"
        )

    def _is_ephemeral(self) -> bool:
        return bool(get_port_rank(parse_service_name(self.service)[1] or 0) == _EPHEMERAL_RANK)

    def match_flows(self, rows: Records, X: Matrix) -> NDArray[np.bool_]:
        """Return a mask of the FLOW records `rows`, with features `X`, that this suppression covers."""
        is_source = (rows["switch"] == self.switch) & (rows["port"] == self.port)
        if self.ip:
            ip_hi, ip_lo = parse_ip(self.ip)
            is_source &= (rows["src_hi"] == ip_hi) & (rows["src_lo"] == ip_lo)
        else:
            is_source &= rows["is_new_source"]
        return is_source & self._match_traffic(rows, X) if is_source.any() else is_source

    def matches_detection(self, detection: Detection, row: Any, features: Matrix | None) -> bool:
        """Return whether this covers `detection` of the record `row`, whose `features` are None if unscored.

        Unlike `match_flows`, it compares the offender, whose address need not be the flow's source.
        """
        flow = detection.flow
        if (self.switch, self.port, self.ip) != (*flow.switch_port, detection.target.ip):
            return False
        if features is not None:
            return bool(self._match_traffic(row, features))
        is_same_target = self.kind in _UNSCORED_KINDS or self.target == flow.dst
        return is_same_target and (self.kind, self.service) == (detection.kind, flow.service)

    def _match_traffic(self, rows: Any, X: Matrix) -> Any:
        if self.kind in _UNSCORED_KINDS:
            return np.False_
        protocol, port = parse_service_name(self.service)
        is_probe = ~has_min_count(X, "calls_connections_5", MAX_POLLING_CONNECTIONS)
        is_probe = is_probe & ~has_min_count(X, "rate", FLOOD_PACKET_RATE)
        is_target = match_rule(Rule("drop", 0, 0, dst=self.target), rows)
        if self.kind in _PORT_SCAN_KINDS:
            return is_target & is_probe
        is_service = match_rule(Rule("drop", 0, 0, protocol=protocol, dst_port=port), rows)
        if self.kind.is_sweep:  # a sweep of the local subnet needs ARP for each address
            return (is_service | (rows["proto"] == ARP)) & is_probe
        if self._is_ephemeral():  # the next session negotiates another port
            is_service = (rows["proto"] == protocol) & (get_port_rank(rows["dport"]) == _EPHEMERAL_RANK)
        return is_target & is_service


def describe_suppression(alert: Alert) -> str:
    """Return the traffic that marking `alert` as a false positive lets pass, as text."""
    return Suppression.from_alert(alert).describe_reach()

"""Joins the stored labels with the engine's suppressions, which outlive the retention of their alerts.

A suppression is a dictionary as `Engine.list_suppressions` returns it. Those of the first release have no id.
"""

from typing import Any

from detectors.events import Alert, AttackKind, LabelQuery
from ryu_app.store.feedback import Feedback
from ryu_app.workers.requests import Verdict

Suppression = dict[str, Any]

_SIGNATURE_KEYS = ("switch", "port", "ip", "target", "service", "kind")


def find_suppression_reach(subject: Alert | LabelQuery, suppressions: list[Suppression]) -> str | None:
    """Return the description of the one of `suppressions` that has the signature of `subject`, if any."""
    reaches = {_get_signature(row): row["reach"] for row in suppressions}
    return reaches.get(_get_signature(subject))


def merge_verdicts(labels: list[Feedback], suppressions: list[Suppression]) -> list[Verdict]:
    """Return a verdict for each of `labels`, and then one for each of `suppressions` that none explains."""
    unexplained = {_get_signature(row): row for row in reversed(suppressions)}
    verdicts = []
    for at, is_attack, subject in labels:
        reach = None if is_attack else unexplained.pop(_get_signature(subject), {}).get("reach")
        flow = subject.ip, subject.target, subject.service
        verdicts.append(Verdict(subject.id, at, "attack" if is_attack else "benign", *flow, reach))
    return verdicts + [
        Verdict(row["id"] or 0, None, "benign", row["ip"], row["target"], row["service"], row["reach"])
        for row in unexplained.values()
    ]


def rebuild_alert(alert_id: int, suppressions: list[Suppression]) -> Alert | None:
    """Return as much of the deleted alert `alert_id` as `suppressions` holds, or None."""
    for row in reversed(suppressions):
        if (row["id"] or 0) == alert_id:
            signature = {key: row[key] for key in _SIGNATURE_KEYS}
            signature["kind"] = AttackKind(row["kind"])
            return Alert(
                alert_id, 0, 0, mac=None, detector="", evidence=0, reason="", features=(), **signature
            )
    return None


def _get_signature(source: Alert | LabelQuery | Suppression) -> tuple[Any, ...]:
    if isinstance(source, dict):
        return tuple(source[key] for key in _SIGNATURE_KEYS)
    return tuple(getattr(source, key, None) for key in _SIGNATURE_KEYS)

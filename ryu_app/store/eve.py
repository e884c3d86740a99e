"""Alerts, blocks and releases in Suricata's EVE JSON format.

`flow_id` is the incident id, so that log tools group the records of one attack.
"""

import json
import os
import zlib
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from detectors.events import AttackKind
from ryu_app.store.parameters import MAX_EVE_FILE_BYTES
from ryu_app.store.serialization import parse_rule

LOCAL_SIGNATURE_ID_START = 1_000_000  # Suricata reserves this range for site-local rules
LOCAL_SIGNATURE_ID_COUNT = 1_000_000
_SEVERITIES = frozendict(block=1, alert=2, release=3)


def compute_signature_id(signature_name: str) -> int:
    """Return the EVE `signature_id` for `signature_name`: an `AttackKind` value, an action or "release".

    >>> compute_signature_id(AttackKind.PORT_SCAN.value)
    1949135
    """
    return LOCAL_SIGNATURE_ID_START + zlib.crc32(signature_name.encode()) % LOCAL_SIGNATURE_ID_COUNT


def format_eve_line(event: dict[str, Any]) -> str:
    """Return the EVE line for `event`, a dict as `EventReader.list_events` returns it.

    The result is empty unless the event is an alert, a block or a release.
    """
    subject = event.get("block", event)
    metadata = {"detector": subject.get("detector"), "reason": event.get("reason")}
    if event["type"] == "alert":
        signature_name, ingress = AttackKind(event["kind"]).value, event
        target, service = event["target"], event["service"]
        metadata = {"alert": event["id"], **metadata}
    elif event["type"] in ("block", "release"):
        ingress, rule = subject["rule"], parse_rule(subject["rule"])
        is_release = event["type"] == "release"
        signature_name, target, service = "release" if is_release else rule.action, rule.dst, rule.service
        duration = (event["at"] if is_release else subject["until"]) - subject["at"]
        metadata = {"block": subject["id"], **metadata, "scope": rule.scope, "target": target}
        metadata |= {"service": service, "duration": round(duration)}
    else:
        return ""
    protocol, _, port = (service or "").partition("/")
    record = {
        "timestamp": datetime.fromtimestamp(event["at"], UTC).strftime("%Y-%m-%dT%H:%M:%S.%f%z"),
        "flow_id": subject["incident"],
        "in_iface": f"{ingress['switch']}:{ingress['port']}",
        "event_type": "alert",
        "src_ip": subject["ip"],
        "dest_ip": target if target and "/" not in target else None,  # log tools reject a network here
        "proto": protocol.upper() or None,
        "dest_port": int(port) if port.isdecimal() else None,
        "ether": subject["mac"] and {"src_mac": subject["mac"]},
        "alert": {
            "action": "blocked" if event.get("enforced") else "allowed",
            "gid": 1,
            "signature_id": compute_signature_id(signature_name),
            "rev": 1,
            "signature": f"ryu-ids {signature_name}",
            "category": "Potentially Bad Traffic",
            "severity": _SEVERITIES[event["type"]],
            "metadata": {key: [str(value)] for key, value in metadata.items() if value is not None},
        },
    }
    return json.dumps({key: value for key, value in record.items() if value is not None}) + "\n"


def append_lines(path: Path, lines: str) -> None:
    """Append `lines` to the log at `path`, completely or not at all.

    A log above `MAX_EVE_FILE_BYTES` is rotated to `PATH.1`, which replaces the previous rotated file.
    """
    # O_NONBLOCK: a named pipe without a reader must not stop the engine.
    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK, 0o666)
    with os.fdopen(descriptor, "ab", buffering=0) as file:
        previous_size, data = os.fstat(descriptor).st_size, lines.encode()
        if os.write(descriptor, data) < len(data):
            file.truncate(previous_size)
            raise OSError("the disk is full")
    if previous_size > MAX_EVE_FILE_BYTES and not path.is_symlink():
        path.replace(f"{path}.1")

"""The EVE JSON log."""

import json
import os
from dataclasses import replace

import pytest

from detectors.events import AttackKind, Release, get_event_type, to_dict
from ryu_app.store import eve
from tests.unit.store.samples import make_alert, make_block

# Users filter on these ids, so they must not change.
RELEASED_SIGNATURE_IDS = {
    AttackKind.PORT_SCAN: 1949135,
    AttackKind.HOST_SCAN: 1533778,
    AttackKind.ARP_SCAN: 1945605,
    AttackKind.SPOOFED_PROBING: 1034386,
    AttackKind.BRUTE_FORCE: 1769985,
    AttackKind.CONNECTION_EXHAUSTION: 1129449,
    AttackKind.CONNECTION_FLOOD: 1177180,
    AttackKind.REFLECTION_FLOOD: 1746810,
    AttackKind.UNCLASSIFIED: 1117229,
    AttackKind.SYN_FLOOD: 1973056,
    AttackKind.UDP_FLOOD: 1949411,
    AttackKind.ICMP_FLOOD: 1244801,
    AttackKind.ARP_FLOOD: 1642866,
    AttackKind.IP_FLOOD: 1914636,
    AttackKind.DISTRIBUTED_SYN_FLOOD: 1476807,
    AttackKind.DISTRIBUTED_UDP_FLOOD: 1039562,
    AttackKind.DISTRIBUTED_ICMP_FLOOD: 1081944,
    AttackKind.DISTRIBUTED_ARP_FLOOD: 1117672,
    AttackKind.DISTRIBUTED_IP_FLOOD: 1032063,
}


def format_line(event):
    """Return the EVE line of the event object `event`."""
    return eve.format_eve_line({"type": get_event_type(event), **to_dict(event)})


def test_alert_signature_ids_equal_released_values():
    for kind, expected_id in RELEASED_SIGNATURE_IDS.items():
        record = json.loads(format_line(replace(make_alert(2), kind=kind)))
        assert record["alert"]["signature_id"] == expected_id


@pytest.mark.parametrize(("action", "expected_id"), [("drop", 1425762), ("limit", 1596320)])
def test_block_signature_ids_equal_released_values(action, expected_id):
    block = replace(make_block(2), rule=replace(make_block(2).rule, action=action))
    assert json.loads(format_line(block))["alert"]["signature_id"] == expected_id


def test_block_and_release_name_target_service_and_duration():
    block = replace(make_block(2), rule=replace(make_block(2).rule, dst="10.0.0.2", protocol=6, dst_port=445))
    for event, signature, action, duration in (
        (block, "ryu-ids drop", "blocked", "60"),
        (Release(block.at + 95, block, "it has stopped"), "ryu-ids release", "allowed", "95"),
    ):
        record = json.loads(format_line(event))
        endpoints = [record[key] for key in ("flow_id", "src_ip", "dest_ip", "proto", "dest_port")]
        assert endpoints == [1, "10.0.0.1", "10.0.0.2", "TCP", 445]
        assert (record["alert"]["signature"], record["alert"]["action"]) == (signature, action)
        expected = {"block": ["2"], "scope": ["service"], "service": ["tcp/445"], "duration": [duration]}
        assert record["alert"]["metadata"].items() >= expected.items()


def test_log_is_rotated_and_contains_only_complete_lines(tmp_path, monkeypatch):
    monkeypatch.setattr(eve, "MAX_EVE_FILE_BYTES", 1000)
    for _ in range(30):
        eve.append_lines(tmp_path / "eve.json", format_line(make_alert(2, reason="two\nlines")))
    lines = [line for file in tmp_path.glob("eve.json*") for line in file.read_text().splitlines()]
    assert 3 <= len(lines) <= 8
    assert {json.loads(line)["alert"]["metadata"]["reason"][0] for line in lines} == {"two\nlines"}


def test_named_pipe_never_blocks(tmp_path):
    os.mkfifo(path := tmp_path / "eve.pipe")
    with pytest.raises(OSError, match="No such device"):
        eve.append_lines(path, "first\n")
    with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        eve.append_lines(path, "second\n")
        assert reader.read() == "second\n"

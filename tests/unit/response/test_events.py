"""The stored form of events, which must stay compatible with earlier releases."""

import json
from typing import get_args

from pydantic import TypeAdapter

from detectors.events import EVENT_TYPES, AttackKind, Block, Event, Release, get_event_type, to_dict
from detectors.rules import Rule


def test_attack_kinds_serialise_to_released_ids():
    floods = [f"{protocol} flood" for protocol in ("SYN", "UDP", "ICMP", "ARP", "IP")]
    assert set(json.loads(json.dumps(list(AttackKind)))) == {
        "broadcast flood",
        "ARP spoofing",
        "anomaly",
        *floods,
        *(f"{flood} from many or forged senders" for flood in floods),
        *("port scan", "host scan", "ARP scan", "probing from forged addresses", "brute force"),
        *("slow HTTP or connection exhaustion", "HTTP or connection flood", "reflection flood"),
        "unusual traffic",
    }


def test_every_event_class_has_released_type_name():
    expected = ["alert", "block", "renewal", "release", "withheld", "drift", "question"]
    assert [get_event_type(event_class) for event_class in get_args(Event)] == list(EVENT_TYPES) == expected


def test_exempt_networks_round_trip_under_released_key():
    rule = Rule("limit", 1, 9, dst="10.0.0.2", rate=10, exempt_networks=("10.9.0.1",))
    release = Release(2.0, Block(1, 1, 0.0, 60.0, rule, None, None, "hybrid", "SYN flood"), "expired")
    stored, adapter = to_dict(release), TypeAdapter(Release)
    assert stored["block"]["rule"]["spared"] == ("10.9.0.1",)
    assert adapter.validate_json(json.dumps(stored)) == release
    assert adapter.dump_python(release) == stored

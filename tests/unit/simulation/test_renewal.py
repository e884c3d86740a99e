"""Blocks are renewed from the sample of their dropped traffic, and released after the attack."""

import numpy as np
import pytest

from detectors.analysis import analyze
from detectors.flows.records import TCP, UDP
from detectors.model import Model
from detectors.settings import Settings
from tests.unit.traffic import make_exchange, make_trace

ATTACK_SECONDS = 200


@pytest.mark.parametrize(
    ("packets_per_second", "proto", "varied_field"),
    [(0.5, TCP, "dport"), (30, TCP, "dport"), (300, TCP, "sport"), (1000, UDP, None)],
)
def test_block_lasts_as_long_as_attack(packets_per_second, proto, varied_field):
    packet_count = int(packets_per_second * ATTACK_SECONDS)
    attack = np.repeat(make_exchange(proto=proto, request_packets=proto == TCP), packet_count)
    attack["start"] = np.linspace(0, ATTACK_SECONDS, packet_count)
    if varied_field:
        attack[varied_field] = 1100 + np.arange(packet_count)
    later_packet = make_exchange("10.0.0.3", start=3 * ATTACK_SECONDS)
    result = analyze(make_trace(attack, later_packet), Model.load(), Settings(detectors=["hybrid"]))
    blocks = result.as_json()["blocks"]
    assert [block["at"] for block in blocks[1:]] == [block["released_at"] for block in blocks[:-1]]
    assert ATTACK_SECONDS < blocks[-1]["released_at"] < 2 * ATTACK_SECONDS

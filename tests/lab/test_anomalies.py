"""Untaught attacks on real Open vSwitch. The replay runs the controller's clock through the warm-up."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from topologies.lab import Lab
from topologies.scenarios.anomalies import CHANGE_TIME

# The scenario and the attacked port, by detector.
ATTACKS = {
    "hybrid": ("worm", 445),
    "iforest": ("database-guessing", 5432),
    "netsight": ("database-guessing", 5432),
}
SPEED = 30  # the time that a busy switch takes to apply a rule is multiplied by this in the trace


def replay_attack(detector):
    """Return the result of the replay for `detector`, and the rules that are then in the switch."""
    with Lab(detectors=detector) as lab:
        return lab.replay(ATTACKS[detector][0], speed=SPEED), lab.rules()


@pytest.fixture(scope="module")
def replays():
    """The replays run concurrently, since each mostly waits for its clock."""
    with ThreadPoolExecutor(len(ATTACKS)) as executor:
        return {detector: executor.submit(replay_attack, detector) for detector in ATTACKS}


@pytest.mark.parametrize("detector", ATTACKS)
def test_untaught_attack_ends_with_service_rule_that_names_detector(replays, detector):
    (result, rules), (_, port) = replays[detector].result(), ATTACKS[detector]
    assert {(block.ip, block.rule.service, block.detector) for block in result.blocks} == {
        ("10.0.0.1", f"tcp/{port}", detector)
    }
    assert result.blocks[0].at > CHANGE_TIME and "usually up to" in result.blocks[0].reason
    assert any(f"tp_dst={port}" in rule for rule in rules)
    assert result.attack_packets.passed < 0.8 * result.attack_packets.total
    own_packets = result.as_json()["offender_benign_packets"]
    assert own_packets["passed"] >= 0.95 * own_packets["total"] > 0

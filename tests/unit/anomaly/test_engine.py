"""The anomaly path inside the engine, on the lab's scenarios."""

import subprocess
import sys

import pytest

from detectors.analysis import analyze
from detectors.events import Drift
from detectors.model import DETECTORS
from detectors.settings import Settings
from tests.unit.adaptation.samples import load_default_model
from topologies.scenarios import scenario
from topologies.scenarios.anomalies import CHANGE_TIME


@pytest.mark.parametrize("detector", DETECTORS)
@pytest.mark.parametrize(("name", "service"), [("worm", "tcp/445"), ("database-guessing", "tcp/5432")])
def test_untaught_attack_gets_one_service_rule_that_lasts(detector, name, service):
    result = analyze(scenario(name), load_default_model(), Settings(detectors=(detector,)))
    (block,) = result.blocks
    assert (block.ip, block.rule.service, block.detector) == ("10.0.0.1", service, detector)
    assert CHANGE_TIME + 100 < block.at < CHANGE_TIME + 200 and "usually up to" in block.reason
    own_packets = result.as_json()["offender_benign_packets"]
    assert own_packets["passed"] == own_packets["total"] > 0


def test_rollout_is_reported_as_drift_and_blocks_nobody():
    result = analyze(scenario("rollout"), load_default_model(), Settings())
    drift = [event for event in result.events if isinstance(event, Drift) and "rose together" in event.moved]
    assert {event.detector for event in drift} == set(DETECTORS) and not result.blocks


def test_fitting_imports_no_training_library():
    code = """if True:
        import sys, numpy as np
        from detectors.anomaly.calibration import ANOMALY_MODELS, FEATURE_COUNT, AnomalyDetector
        X = np.zeros((9, FEATURE_COUNT), np.float32)
        for name in ANOMALY_MODELS:
            detector = AnomalyDetector(name, X, np.random.default_rng(0))
            detector.detect_drift(X, X + 1), detector.update_model(X, X + 1)
        print(*{"river", "sklearn", "torch"} & set(sys.modules))"""
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b""

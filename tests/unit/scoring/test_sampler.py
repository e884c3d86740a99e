"""The quotas of the flow sampler."""

import numpy as np
import pytest

from detectors.flows.features import FEATURES
from detectors.flows.records import NO_LABEL_SOURCE, PRESUMED_BENIGN, Flows
from detectors.scoring.parameters import MAX_SAMPLE_ROWS
from detectors.scoring.sampler import FlowSampler
from tests.unit.adaptation.samples import make_flows

PROBE_PORT = 7  # the port that marks the slow scanner's flows


@pytest.mark.parametrize(
    ("port", "mac_count", "is_new_source"),
    [(2, 1, True), (2, 2**40, True), (2, 2**40, False), (1, 2**40, True), (1, 1, True)],
    ids=["addresses", "MACs", "reused addresses", "on the scanner's port", "behind its gateway"],
)
def test_slow_scan_is_fully_sampled_during_spoofed_flood(port, mac_count, is_new_source):
    rng, sampler, probe_count, sampled_count = np.random.default_rng(0), FlowSampler(len(FEATURES), 0), 0, 0
    for now in range(0, 600, 10):
        spoofed = {"mac": rng.integers(mac_count, size=20_000), "src_lo": rng.integers(2**32, size=20_000)}
        sampler.decay_loads(now)
        sampler.offer_flows(make_flows(20_000, port=port, is_new_source=is_new_source, **spoofed))
        sampler.offer_flows(make_flows(1, port=1, src_lo=1, dport=PROBE_PORT))
        sample = sampler.take_sample()
        assert 0 < len(sample) - 1 <= MAX_SAMPLE_ROWS
        probe_count, sampled_count = (
            probe_count + np.sum(sample.rows["dport"] == PROBE_PORT),
            sampled_count + len(sample),
        )
    assert probe_count == 60
    assert sampled_count + sampler.unsampled_flow_count == 60 * 20_001


def test_served_flows_do_not_displace_probes_of_same_host():
    sampler = FlowSampler(len(FEATURES), 0)
    for now in range(0, 3600, 10):
        sampler.decay_loads(now)
        sampler.offer_flows(
            Flows.concatenate([make_flows(500, served=True), make_flows(1, dport=PROBE_PORT)])
        )
    sample = sampler.take_sample()
    assert np.sum(sample.rows["dport"] == PROBE_PORT) == 360
    assert len(sample) < 3000


def test_sender_over_failure_quota_is_not_presumed_benign():
    sampler = FlowSampler(len(FEATURES), 0)
    for now in range(600):
        sampler.take_sample()
        sampler.decay_loads(now)
        sampler.offer_flows(make_flows(5, src_lo=1))
    sampler.offer_flows(Flows.concatenate([make_flows(100, src_lo=1), make_flows(1, src_lo=2)]))
    assert set(sampler.take_sample().rows[["src_lo", "source"]].tolist()) == {
        (1, NO_LABEL_SOURCE),
        (2, PRESUMED_BENIGN),
    }

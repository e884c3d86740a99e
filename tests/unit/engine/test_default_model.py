"""The default model on recorded programs and on varied copies of the attacks, and the migration of models."""

from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy

from benchmarks.scenario_results import vary_trace
from detectors.analysis import analyze
from detectors.flows.features import COLUMN_INDEX, FEATURES
from detectors.flows.records import ARP, ICMP, UDP
from detectors.model import DETECTORS, Model, compute_checksum, get_detector_class
from detectors.model_migration import FORMAT_1_FEATURE_COUNT
from detectors.settings import Settings
from detectors.training import extract_flows
from tests.unit.traffic import make_trace
from topologies.programs.registry import PROGRAMS
from topologies.scenarios import ATTACKS, scenario
from topologies.scenarios.builder import TrafficBuilder
from topologies.scenarios.half_open import add_half_open_syn
from topologies.scenarios.spoofing import sample_spoofed_sources
from topologies.scenarios.training_set import generate_program_examples

SETTINGS = Settings(detectors=["hybrid"])


@pytest.fixture(scope="module")
def model():
    return Model.load()


def get_blocked_ips(trace, model):
    return {block.ip for block in analyze(trace, model, SETTINGS).blocks}


@pytest.mark.parametrize("name", PROGRAMS)
def test_recorded_program_gets_only_its_attacker_blocked(model, name):
    program = PROGRAMS[name]
    assert get_blocked_ips(program.load_trace(), model) == ({"10.0.0.1"} if program.attack else set())


def test_held_out_programs_are_not_in_the_training_set():
    trained_names = {name for name, _ in generate_program_examples(1)}
    assert (
        trained_names == {name for name, program in PROGRAMS.items() if not program.held_out} != set(PROGRAMS)
    )


# A bare request line has the size of a cache command, and with TCP timestamps that of a request by curl.
@pytest.mark.parametrize("name", [name for name in ATTACKS if name != "bare-http-flood"])
def test_verdict_is_independent_of_ports_tcp_options_and_start_time(model, name):
    trace, rng = scenario(name, seed=1), np.random.default_rng(list(ATTACKS).index(name))
    copies = [vary_trace(trace, rng) for _ in range(2)]
    verdicts = [get_blocked_ips(copy, model) for copy in (trace, *copies)]
    assert verdicts[0] and verdicts == [verdicts[0]] * 3


def score_last_flows(model, builder, flow_count):
    flows = extract_flows(make_trace(builder.build_exchanges()), SETTINGS)
    return model.build_detector("hybrid").score(flows[flows.rows["proto"] != ARP].X[-flow_count:])


@pytest.mark.parametrize("rate", [15, 40])
def test_slow_half_open_flood_scores_well_above_the_evidence_threshold(model, rate):
    builder, indices = TrafficBuilder(0), np.arange(200)
    endpoints = builder.attacker, builder.victim, 80
    add_half_open_syn(builder, 1 + indices / rate, *endpoints, size=54, sport=2000 + indices)  # as hping3
    assert score_last_flows(model, builder, 100).min() > 0.9


def test_answered_spoofed_ping_flood_scores_well_above_the_evidence_threshold(model):
    builder, times = TrafficBuilder(0), 1 + np.arange(1000) / 500
    builder.add_echo_or_arp(ICMP, times, sample_spoofed_sources(builder, times, False), builder.victim)
    assert score_last_flows(model, builder, 500).min() > 0.9


@pytest.mark.parametrize("is_blocked", [False, True])
def test_flood_on_one_connection_keeps_its_score_for_ten_minutes(model, is_blocked):
    builder = TrafficBuilder(0)
    builder.add_udp(1, builder.attacker, builder.victim, 9999, 100, packets=3_000_000, duration=600)
    flows = extract_flows(make_trace(builder.build_exchanges()), SETTINGS)
    X = flows[flows.rows["proto"] == UDP].X[1:-1]  # the first and last polls cover part of a second
    X[:, COLUMN_INDEX["blocked"]] = is_blocked
    assert model.build_detector("hybrid").score(X).min() > 0.9


@pytest.fixture
def released_model_file(data):
    return data.parent / "released" / "8fb5950" / "site.model"


@pytest.mark.parametrize("name", DETECTORS)
def test_migrated_detector_ignores_the_new_features(released_model_file, name):
    model = Model.load(released_model_file)
    X, detector = model.validation_set.X, model.build_detector(name)
    assert X.shape[1] == len(FEATURES) and not X[:, FORMAT_1_FEATURE_COUNT:].any()
    filled = X.copy()
    filled[:, FORMAT_1_FEATURE_COUNT:] = 5
    scores = detector.score(X)
    np.testing.assert_allclose(detector.score(filled), scores, atol=1e-6)
    assert np.mean((scores > 0.5) == model.validation_set.attack) > 0.85
    retrained = get_detector_class(name).fit(filled, model.validation_set.attack, base=detector)
    assert retrained.score(filled).shape == scores.shape


def test_migration_keeps_the_checkpoint_directory(released_model_file):
    stored_checksum = compute_checksum(safetensors.numpy.load_file(released_model_file))
    assert Model.load(released_model_file).checkpoint_id == stored_checksum[:12]


def test_baseline_is_saved_with_the_model(model, tmp_path):
    replace(model, baseline={"services.rates": np.arange(3.0)}).save(tmp_path / "site.model")
    loaded = Model.load(tmp_path / "site.model")
    assert (
        loaded.baseline["services.rates"].tolist() == [0, 1, 2] and loaded.weights.keys() == DETECTORS.keys()
    )

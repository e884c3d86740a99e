"""The default model on real traces. It was not trained on them, but the product was tuned on them."""

import json
from math import inf

import pytest

from detectors.analysis import analyze
from detectors.events import Release
from detectors.model import Model
from detectors.settings import Settings
from detectors.traces import read_trace
from detectors.training import iter_polled_flows, sample_examples, train_model

CHECKED_KEYS = {"file", "block", "spare", "may_block", "offenders", "max_attack_share_passed"}


def find_violations(case, report):
    """Return one message for each expectation of `case` that the JSON `report` violates."""
    blocked_ips = {block["ip"] for block in report["blocks"]}
    permitted_ips = {None, *case["block"], *case.get("may_block", ())}
    benign_ips = set(case.get("spare", blocked_ips - permitted_ips))
    violations = [f"missed {ip}" for ip in set(case["block"]) - blocked_ips]
    violations += [f"wrongly blocked {ip}" for ip in blocked_ips & benign_ips]

    # A rate limit has neither an address nor a MAC, and counts as one offender.
    offender_count = len({(block["ip"], block["mac"]) for block in report["blocks"]})
    is_benign = not (case["block"] or case.keys() & {"spare", "may_block"})
    min_count, max_count = case.get("offenders", (0, 0 if is_benign else inf))
    if not min_count <= offender_count <= max_count:
        violations.append(f"{offender_count} offenders, expected {min_count} to {max_count}")

    if (max_fraction := case.get("max_attack_share_passed")) is not None:
        packets = report["attack_packets"]
        if packets["passed"] > max_fraction * packets["total"]:
            violations.append(f"{packets['passed']} of {packets['total']} attack packets passed")
    return violations


def test_default_model_meets_expectations_of_every_case(data):
    model, violations_by_file = Model.load(), {}
    for case in json.loads((data / "cases.json").read_text()):
        assert case.keys() <= CHECKED_KEYS
        report = analyze(read_trace([data / case["file"]]), model, Settings()).as_json()
        if violations := find_violations(case, report):
            violations_by_file[case["file"]] = violations
    assert violations_by_file == {}


def test_case_check_fails_if_spoofed_flood_is_not_blocked():
    case = {"block": [], "spare": ["10.0.0.2"], "offenders": [1, 3], "max_attack_share_passed": 0.15}
    report = {"blocks": [], "attack_packets": {"total": 100, "passed": 100}}
    assert find_violations(case, report) == [
        "0 offenders, expected 1 to 3",
        "100 of 100 attack packets passed",
    ]


@pytest.mark.parametrize("poll_interval", [0.5, 1, 5, 10])
@pytest.mark.parametrize("file_name", ["4_hosts.csv", "8_hosts.csv"])
def test_slow_probe_is_blocked_within_fifteen_packets(data, file_name, poll_interval):
    trace = read_trace([data / "apt-sdn" / file_name])
    block = analyze(trace, Model.load(), Settings(poll_interval=poll_interval)).blocks[0]
    sent_count = sum(
        ((chunk["label"] > 0) & (chunk["start"] <= block.at)).sum() for chunk in trace.iter_chunks()
    )
    assert block.ip == "10.0.0.1" and sent_count <= 15


def test_spoofing_host_stays_blocked_until_attack_ends(data):
    result = analyze(read_trace([data / "apt-sdn/8_hosts.csv"]), Model.load(), Settings())
    assert result.attack_packets.passed <= 0.05 * result.attack_packets.total
    assert result.bystander_packets.passed == result.bystander_packets.total
    assert sum(isinstance(event, Release) for event in result.events) == len(result.blocks)


@pytest.mark.parametrize(("train_name", "test_name"), [("4_hosts", "8_hosts"), ("8_hosts", "4_hosts")])
def test_model_trained_on_one_capture_generalises_to_other(data, train_name, test_name):
    train_trace, test_trace = (read_trace([data / f"apt-sdn/{name}.csv"]) for name in (train_name, test_name))
    settings = Settings(mode="alert", detectors=["hybrid"])
    examples = sample_examples(train_trace, iter_polled_flows(train_trace, settings))
    model = train_model(examples, settings, Model.load())
    assert analyze(test_trace, model, settings).metrics["f1"] >= 0.985

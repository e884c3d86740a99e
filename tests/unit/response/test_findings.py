"""The rules that the anomaly path's findings lead to."""

from detectors.anomaly import Finding
from detectors.events import Alert, Block, Renewal
from detectors.flows.records import TCP
from detectors.rules import Rule
from tests.unit.response.harness import MAC, ROUTER, make_flow, make_policy, submit_scores


def submit_finding(policy, now, action, is_single_target=False, **fields):
    """Give `policy` a finding with `action` on host 1's use of tcp/445, and return the events."""
    row = make_flow(now, dport=445, **fields)[0]
    finding = Finding(
        action, "iforest", "10.0.0.1", MAC, 1, int(row["port"]), "tcp/445", TCP, 445, "10.0.0.2",
        is_single_target, False, "90 targets", 12.0, row,
    )  # fmt: skip
    return policy.process_findings(now, [finding])


def test_anomaly_gets_an_alert_then_a_service_rule_that_is_renewed():
    policy = make_policy()
    assert submit_finding(policy, 0, "renew") == []
    (alert,), (block,) = submit_finding(policy, 20, "alert"), submit_finding(policy, 80, "block")
    assert isinstance(alert, Alert) and (alert.incident, block.detector) == (block.incident, "iforest")
    assert block.rule == Rule("drop", 1, 1, MAC, "10.0.0.1", protocol=TCP, dst_port=445)
    assert [type(event) for event in submit_finding(policy, 100, "renew")] == [Renewal]


def test_anomaly_rule_is_not_escalated_by_its_own_effects_or_by_another_attack():
    policy = make_policy()
    _, block = submit_finding(policy, 20, "block", is_single_target=True)
    assert block.rule.dst == "10.0.0.2"
    assert submit_scores(policy, 21, dport=445, blocked=True) == []
    _, second_block = submit_scores(policy, 22, dst="10.0.0.3")
    assert isinstance(second_block, Block) and second_block.rule.scope == "target"


def test_routed_allowed_and_suppressed_anomalies_get_no_rule():
    assert submit_finding(make_policy(), 20, "block", **ROUTER) == []
    assert submit_finding(make_policy(allow="10.0.0.1 tcp/445"), 20, "block") == []
    policy = make_policy()
    policy.commands.suppress_alert(21, *submit_finding(policy, 20, "alert"))
    assert submit_finding(policy, 80, "block") == []
    assert submit_scores(policy, 81, dport=445)


def test_rates_of_an_anomalous_host_do_not_become_usual():
    policy = make_policy()
    submit_scores(policy, 0, ["10.0.0.1", "10.0.0.3"], score=0.01, dport=445, served=True)
    submit_finding(policy, 20, "alert")
    policy.expire_state(120)
    assert [int(use["src_lo"]) & 255 for use in policy.baseline.services.list_uses()] == [3]

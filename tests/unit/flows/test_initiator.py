from detectors.flows.initiator import INITIATOR_RULES


def test_no_initiator_rule_is_shadowed_by_an_earlier_rule():
    for index, rule in enumerate(INITIATOR_RULES):
        assert not any(earlier.condition in rule.condition for earlier in INITIATOR_RULES[:index]), rule


def test_last_initiator_rule_is_unconditional():
    assert not INITIATOR_RULES[-1].condition

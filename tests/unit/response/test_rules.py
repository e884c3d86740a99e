"""The rule matcher, in NumPy and compiled with numba."""

import pytest
from numba import njit

from detectors.flows.jit import jit_inline
from detectors.flows.records import ENTRY, TCP, UDP
from detectors.rules import Exemption, Rule, compile_rules, match_headers, match_rule
from tests.unit.traffic import concatenate_rows, make_record

HEADERS = concatenate_rows(
    make_record(ENTRY, "10.0.0.1", "10.0.0.2"),
    make_record(ENTRY, "10.0.0.3", "10.0.0.2"),
    make_record(ENTRY, "10.0.0.4", "10.0.0.9"),
    make_record(ENTRY, "fd00:1::5", "fd00::2"),
    make_record(ENTRY, "fd00:2::6", "fd00::2"),
)
HEADERS["proto"], HEADERS["sport"], HEADERS["dport"] = [TCP, TCP, UDP, TCP, TCP], 123, [80, 22, 80, 80, 80]


@pytest.fixture(scope="module")
def compiled_matcher():
    inlined_matcher = jit_inline(match_headers)
    return njit(lambda match, exempt_ranges, headers: inlined_matcher(match, exempt_ranges, headers))


@pytest.mark.parametrize(
    ("fields", "expected_indices"),
    [
        ({}, [0, 1, 2, 3, 4]),
        ({"mac": "00:00:00:00:00:03"}, [1]),
        ({"src": "10.0.0.4"}, [2]),
        ({"src": "fd00:2::5"}, []),
        ({"src": "::"}, []),
        ({"mac": "00:00:00:00:00:03", "src": "10.0.0.4"}, []),
        ({"dst": "10.0.0.2"}, [0, 1]),
        ({"dst": "10.0.0.2", "exempt_networks": ("10.0.0.3",)}, [0]),
        ({"dst": "10.0.0.2", "exempt_networks": ("::/0",)}, [0, 1]),
        ({"exempt_networks": ("10.0.0.0/30", "fd00:2::/32")}, [2, 3]),
        ({"src": "10.0.0.0/30"}, [0, 1]),
        ({"src": "fd00:2::/64"}, [4]),
        ({"dst": "10.0.0.8/29"}, [2]),
        ({"protocol": UDP}, [2]),
        ({"protocol": TCP, "dst_port": 80}, [0, 3, 4]),
        ({"protocol": UDP, "src_port": 123}, [2]),
        ({"protocol": UDP, "src_port": 53}, []),
        ({"exemptions": (Exemption(dst="10.0.0.0/24", protocol=TCP, dst_port=22),)}, [0, 2, 3, 4]),
    ],
)
def test_matcher_selects_same_rows_for_arrays_records_and_compiled_code(
    compiled_matcher, fields, expected_indices
):
    rule = Rule("limit", 1, 1, **fields)
    expected = [index in expected_indices for index in range(len(HEADERS))]
    assert match_rule(rule, HEADERS).tolist() == expected
    assert [match_rule(rule, row) for row in HEADERS] == expected
    # The first rule exempts every IPv4 source, which must not affect the second.
    matches, exempt_ranges = compile_rules([Rule("limit", 1, 1, exempt_networks=("0.0.0.0/0",)), rule])
    assert [compiled_matcher(matches[1], exempt_ranges, row) for row in HEADERS] == expected


@pytest.mark.parametrize(
    ("fields", "expected_scope", "expected_service"),
    [
        ({}, "port", None),
        ({"mac": "00:00:00:00:00:01"}, "host", None),
        ({"src": "fd00::/64"}, "host", None),
        ({"src": "10.0.0.1", "dst": "10.0.0.2"}, "target", None),
        ({"src": "10.0.0.1", "protocol": TCP, "dst_port": 445}, "service", "tcp/445"),
        ({"dst": "10.0.0.0/24", "protocol": UDP}, "victim", "udp"),
    ],
)
def test_scope_and_service_follow_from_match_fields(fields, expected_scope, expected_service):
    rule = Rule("drop", 1, 1, **fields)
    assert (rule.scope, rule.service) == (expected_scope, expected_service)

"""Each special case exempts its protocol, and stops at the bound that an attack would exceed."""

import numpy as np
import pytest

from detectors.flows.addresses import parse_ip
from detectors.flows.parameters import MAX_EXEMPT_FLOWS, MAX_RESETS_PER_SERVICE, MIN_PATH_PROBES
from detectors.flows.records import ARP, ICMP, ICMP6, UDP
from detectors.flows.special_cases import SPECIAL_CASES, Pattern
from detectors.settings import Settings
from detectors.training import extract_flows
from tests.unit.traffic import make_exchange, make_trace

A, B = "10.0.0.1", "10.0.0.2"
PORTLESS = {"sport": 0, "dport": 0}
SERVED = {"request_packets": 1, "packets": 5, "bytes": 600, "reverse_packets": 4, "reverse_bytes": 2000}
ONE_PACKET_CASES = {
    "dhcp": {"proto": UDP, "sport": 67, "dport": 68, "size": 342},
    "dhcpv6": {"src": "fe80::1", "dst": "fe80::2", "proto": UDP, "sport": 547, "dport": 546, "size": 150},
    "gratuitous arp": {"dst": A, "proto": ARP, "request_packets": 1, "size": 42, **PORTLESS},
    "solicitation": {"src": "fe80::1", "dst": "fe80::2", "proto": ICMP6, "size": 86, **PORTLESS},
    "multicast": {"dst": "239.2.11.71", "proto": UDP, "size": 160},
    "reset": {"reset": True, "size": 54},
}


def count_scored_flows(exchanges, source=A):
    rows = extract_flows(make_trace(*exchanges), Settings()).rows
    return np.count_nonzero(rows["src_lo"] == parse_ip(source)[1])


def test_every_pattern_has_one_row():
    assert [case.pattern for case in SPECIAL_CASES] == list(Pattern)


@pytest.mark.parametrize("name", ONE_PACKET_CASES)
@pytest.mark.parametrize("packets", [1, 50_000])
def test_special_case_is_exempt_unless_it_is_a_flood(name, packets):
    fields = dict(ONE_PACKET_CASES[name])
    exchange = make_exchange(bytes=fields.pop("size") * packets, packets=packets, duration=5, **fields)
    exchange["request_packets"] *= packets
    assert (count_scored_flows([exchange], fields.get("src", A)) > 0) == (packets > 1)


def test_exempt_flows_are_scored_beyond_the_bound_of_their_switch_port():
    flow_count = MAX_EXEMPT_FLOWS + 500
    datagrams = [make_exchange(dst="239.1.1.1", proto=UDP, sport=2000 + index) for index in range(flow_count)]
    assert count_scored_flows(datagrams) == 500


def test_resets_are_scored_only_if_they_concentrate_on_one_service():
    backscatter = [make_exchange(sport=8443, dport=2000 + index, reset=True) for index in range(100)]
    flood = [make_exchange(sport=2000 + index, dport=80, reset=True) for index in range(100)]
    assert (count_scored_flows(backscatter), count_scored_flows(flood)) == (0, 100 - MAX_RESETS_PER_SERVICE)


def test_unmatched_segments_are_exempt_only_from_a_port_that_has_served_clients():
    segments = [make_exchange(start=5, dst=f"10.0.1.{index}", sport=8443, dport=3000) for index in range(30)]
    assert count_scored_flows([make_exchange(B, A, dport=8443, **SERVED), *segments]) == 0
    assert count_scored_flows(segments) == 30


@pytest.mark.parametrize("port", [4789, 6081, 31337])
def test_tunnel_is_exempt_only_in_proportion_to_the_reverse_direction(port):
    def make_datagrams(src, dst, count):
        return [
            make_exchange(src, dst, start=index / 100, proto=UDP, sport=50000 + index, dport=port, bytes=200)
            for index in range(count)
        ]

    assert count_scored_flows([*make_datagrams(A, B, 200), *make_datagrams(B, A, 200)]) <= 1
    assert count_scored_flows([*make_datagrams(A, B, 200), *make_datagrams(B, A, 2)]) > 150


@pytest.mark.parametrize(("request_count", "expected"), [(0, 40), (5, 30), (25, 0)])
def test_lease_probes_are_exempt_in_proportion_to_dhcp_broadcasts(request_count, expected):
    requests = [
        make_exchange("0.0.0.0", "255.255.255.255", mac=100 + index, proto=UDP, sport=68, dport=67, bytes=342)
        for index in range(request_count)
    ]
    probes = [
        make_exchange(dst=f"10.0.0.{100 + index}", proto=ARP, request_packets=1, **PORTLESS)
        for index in range(40)
    ]
    assert count_scored_flows([*requests, *probes]) == expected


@pytest.mark.parametrize(
    ("router_count", "is_port_scan", "is_exempt"), [(5, False, True), (1, False, False), (5, True, False)]
)
def test_path_probes_are_exempt_if_several_routers_answer_probes_of_one_port(
    router_count, is_port_scan, is_exempt
):
    errors = [
        make_exchange(f"10.9.0.{10 + index}", A, proto=ICMP, packets=20, bytes=2000, duration=20, **PORTLESS)
        for index in range(router_count)
    ]
    probes = [
        make_exchange(
            start=2 + index / 6, sport=40000 + index, dport=80 + index * is_port_scan, request_packets=1
        )
        for index in range(100)
    ]
    assert count_scored_flows([*errors, *probes]) == (MIN_PATH_PROBES if is_exempt else 100)

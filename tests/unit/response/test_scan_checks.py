"""Scans that the classifier alone passes: under spoofed addresses, in fragments, and of unused addresses."""

import pytest

from detectors.analysis import analyze
from detectors.flows.addresses import BROADCAST_MAC
from detectors.flows.records import ARP, UDP
from detectors.settings import Settings
from tests.unit.adaptation.samples import load_default_model
from tests.unit.traffic import make_exchange, make_trace

TARGET, SCANNER_MAC, ROUTER_MAC = "10.0.0.2", "00:00:00:00:00:01", 254
SERVED = {"request_packets": 1, "packets": 5, "bytes": 600, "reverse_packets": 4, "reverse_bytes": 2000}
REFUSED = {"request_packets": 1, "reverse_packets": 1, "reverse_bytes": 54, "reverse_reset": True}
PORTLESS = {"sport": 0, "dport": 0}


def list_blocks(exchanges):
    """Return the blocks that `exchanges` cause."""
    return analyze(make_trace(*exchanges), load_default_model(), Settings(detectors=("hybrid",))).blocks


def make_probes(source_pattern, interval, reply_mac, target=TARGET):
    """Return 30 probes of `target` from MAC 1, `interval` seconds apart, and their resets to `reply_mac`."""
    exchanges = []
    for index in range(30):
        source, port, start = (
            source_pattern.format(100 + index),
            7919 * (index + 1) % 65_536,
            interval * index,
        )
        exchanges.append(make_exchange(source, target, mac=1, dport=port, start=start, request_packets=1))
        reset = {"sport": port, "dport": 40000, "start": start + 0.001, "reset": True}
        exchanges.append(make_exchange(target, source, dst_mac=reply_mac, **reset))
    return exchanges


@pytest.mark.parametrize("interval", [1, 40])
@pytest.mark.parametrize(("source_pattern", "dst"), [("10.0.0.{}", None), ("45.{}.7.9", TARGET)])
def test_slow_spoofed_scan_by_an_unverified_mac_is_dropped(source_pattern, dst, interval):
    (block,) = list_blocks(make_probes(source_pattern, interval, ROUTER_MAC))
    assert (block.rule.action, block.rule.mac, block.rule.dst) == ("drop", SCANNER_MAC, dst)


@pytest.mark.parametrize("interval", [2, 90])
def test_slow_scan_under_a_few_neighbours_addresses_blocks_the_sender(interval):
    exchanges = [make_exchange(f"10.0.0.{number}", TARGET, **SERVED) for number in (1, 3, 4, 5, 6)]
    for index in range(16):
        source, port, start = f"10.0.0.{3 + index % 4}", 1000 + index, 5 + interval * index
        exchanges.append(make_exchange(source, TARGET, mac=1, dport=port, start=start, request_packets=1))
        reset = {"sport": port, "dport": 40000, "start": start + 0.001, "reset": True}
        exchanges.append(make_exchange(TARGET, source, **reset))
    (block,) = list_blocks(exchanges)
    assert (block.ip, block.rule.mac, block.rule.src) == ("10.0.0.1", SCANNER_MAC, None)


def test_blocked_spoofer_that_claims_another_address_gets_no_second_rule():
    arp = {"proto": ARP, "start": 100, "request_packets": 1, "reverse_packets": 1, "reverse_bytes": 42}
    claim = make_exchange(TARGET, "10.0.0.222", dst_mac=1, **arp, **PORTLESS)
    blocks = list_blocks([make_exchange(**SERVED), *make_probes("10.0.0.{}", 8, ROUTER_MAC), claim])
    assert [block.ip for block in blocks] == ["10.0.0.1"]


def test_background_scans_through_a_router_draw_no_rule():
    request = make_exchange("45.0.0.9", TARGET, mac=1, request_packets=1, packets=5, bytes=600)
    response = make_exchange(TARGET, "45.0.0.9", dst_mac=ROUTER_MAC, sport=80, dport=40000, bytes=1400)
    assert not list_blocks(make_probes("45.{}.7.9", 10, reply_mac=1))
    assert not list_blocks([request, response, *make_probes("45.{}.7.9", 10, ROUTER_MAC)])  # VRRP
    assert not list_blocks(make_probes("45.{}.7.9", 10, ROUTER_MAC, target="89.0.0.2"))


def test_responses_on_an_asymmetric_route_draw_no_rule():
    exchanges = [make_exchange("10.0.0.3", TARGET, **SERVED)]
    for index in range(30):
        response = {"mac": ROUTER_MAC, "proto": UDP, "sport": 53, "dport": 40000 + index, "bytes": 150}
        exchanges.append(make_exchange(f"45.{index}.7.9", TARGET, start=5 * index, **response))
    assert not list_blocks(exchanges)


@pytest.mark.parametrize("frame_bytes", [42, 60, 98])
def test_slow_scan_in_fragments_is_blocked(frame_bytes):
    exchanges = []
    for index in range(60):
        exchanges.append(make_exchange(start=index / 2, packets=3, bytes=3 * frame_bytes, **PORTLESS))
        reset = {"sport": 1 + index, "dport": 45000, "reset": True, "start": index / 2 + 0.001}
        exchanges.append(make_exchange(TARGET, "10.0.0.1", **reset))
    assert {block.ip for block in list_blocks(exchanges)} == {"10.0.0.1"}


@pytest.mark.parametrize(("unused_count", "expected_ips"), [(100, ["45.0.0.9"]), (10, [])])
def test_sweep_of_a_sparse_subnet_is_blocked_by_the_routers_arp_requests(unused_count, expected_ips):
    exchanges = [make_exchange(TARGET, f"89.{index}.0.1", dst_mac=ROUTER_MAC, **SERVED) for index in range(2)]
    for index in range(6):
        probe = {"mac": ROUTER_MAC, "dport": 22, "start": 5 + index / 20, **REFUSED}
        exchanges.append(make_exchange("45.0.0.9", f"10.0.0.{2 + index}", **probe))
    for index in range(unused_count):
        request = {"proto": ARP, "dst_mac": BROADCAST_MAC, "request_packets": 1, "start": 6 + index / 20}
        exchanges.append(make_exchange("10.0.0.254", f"10.0.0.{20 + index}", **request, **PORTLESS))
    assert [block.ip for block in list_blocks(exchanges)] == expected_ips

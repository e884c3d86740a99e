"""The site's baseline: routers, the quarantine of rates, storage and bounds."""

import json
import tracemalloc

import numpy as np
import pytest
from safetensors.numpy import load, save

from detectors.baseline.description import describe_baseline
from detectors.baseline.parameters import MAX_HOSTS_PER_PORT
from detectors.baseline.site import SiteBaseline
from detectors.errors import InputError
from detectors.flows.records import FLOW, VERIFIED_BY_ARP, VERIFIED_BY_HANDSHAKE, VERIFIED_SOURCE
from tests.unit.traffic import concatenate_rows, make_record

ROUTER_MAC = "00:00:00:00:00:63"


def verify_addresses(baseline, addresses, method=VERIFIED_BY_HANDSHAKE, mac=99, port=9):
    """Verify `addresses` with `mac` at `port` by `method`."""
    rows = [make_record(VERIFIED_SOURCE, ip, mac=mac, port=port, method=method) for ip in addresses]
    baseline.hosts.record_verified_sources(0.0, concatenate_rows(*rows))


def make_baseline():
    """Return a baseline with a router, in which 10.0.0.2 has served 10.0.0.1 5 times a second."""
    baseline = SiteBaseline()
    verify_addresses(baseline, ["10.0.0.1"], mac=1, port=1)
    verify_addresses(baseline, ["10.8.0.1", "10.9.0.1"])
    baseline.learn_flows(0.0, make_record(FLOW, served=True, new_connections=1).repeat(50))
    return baseline


@pytest.mark.parametrize(
    ("addresses", "method", "is_router"),
    [
        (["10.0.0.9"], VERIFIED_BY_HANDSHAKE, False),
        (["10.0.0.9", "10.0.0.10"], VERIFIED_BY_HANDSHAKE, False),
        (["10.5.0.9", "10.5.0.10"], VERIFIED_BY_ARP, False),
        (["10.5.0.9", "10.5.0.10"], VERIFIED_BY_HANDSHAKE, True),
        (["10.0.0.9", "10.5.0.9"], VERIFIED_BY_HANDSHAKE, True),
        ([f"10.0.0.{number}" for number in range(10, 15)], VERIFIED_BY_ARP, True),
        (["10.0.0.9", "fe80::1", "fd00::1", "fd00::2"], VERIFIED_BY_HANDSHAKE, False),
        (["fd00::1", "fd00:1::1"], VERIFIED_BY_HANDSHAKE, True),
    ],
)
def test_router_is_a_mac_whose_addresses_cannot_be_one_hosts(addresses, method, is_router):
    baseline = SiteBaseline()
    verify_addresses(baseline, ["10.0.0.1"], mac=1, port=1)
    verify_addresses(baseline, addresses, method)
    assert baseline.hosts.is_gateway((1, 9), ROUTER_MAC) == is_router


@pytest.mark.parametrize(("is_suspected", "expected_uses"), [(False, [(5.0, False)]), (True, [])])
def test_rate_becomes_usual_after_the_quarantine_unless_its_client_is_suspected(is_suspected, expected_uses):
    baseline = make_baseline()
    assert describe_baseline(baseline, "10.0.0.1", 10)["uses"][0]["is_quarantined"]
    baseline.services.review_rates(120.0, lambda clients: np.zeros(len(clients), bool))
    baseline.services.review_rates(240.0, lambda clients: np.full(len(clients), is_suspected))
    uses = describe_baseline(baseline, "10.0.0.1", 10)["uses"]
    assert [(use["rate"], use["is_quarantined"]) for use in uses] == expected_uses


def test_description_is_json_of_the_site_or_of_one_host():
    baseline = make_baseline()
    site = json.loads(json.dumps(describe_baseline(baseline, None, 2)))
    assert (site["host_count"], len(site["hosts"]), site["truncated"]) == (3, 2, True)
    assert site["routers"] == [{"mac": ROUTER_MAC, "switch": 1, "port": 9}]
    assert site["services"] == [{"server": "10.0.0.2", "service": "tcp/80", "client_count": 1, "rate": 5.0}]
    for selector, use_count in (("00:00:00:00:00:01", 1), ("10.0.0.2", 1), ("1:9", 0), ("fd00::1", 0)):
        assert len(json.loads(json.dumps(describe_baseline(baseline, selector, 10)))["uses"]) == use_count
    assert describe_baseline(SiteBaseline(), None, 10)["services"] == []
    with pytest.raises(InputError, match="not an address"):
        describe_baseline(baseline, "h1", 10)


def test_stored_baseline_keeps_services_and_routers_on_another_clock():
    restored = SiteBaseline()
    restored.load_arrays(1000.0, load(save(make_baseline().to_arrays(30.0))))
    (use,) = describe_baseline(restored, "10.0.0.1", 10)["uses"]
    assert (use["server"], use["rate"], use["last_seen"]) == ("10.0.0.2", 5.0, 970.0)
    assert restored.services.is_server("10.0.0.2") and not restored.services.is_server("10.0.0.1")
    assert restored.hosts.is_gateway((7, 7), ROUTER_MAC)


@pytest.mark.parametrize(
    "damage",
    [
        {"version": np.array([2])},
        {"routers": np.array([-1.5])},
        {"services.dport": np.zeros(9, "u2")},
        {"services.age": np.full(2, np.nan)},
    ],
)
def test_damaged_baseline_is_rejected(damage):
    with pytest.raises(ValueError, match="expected"):
        SiteBaseline().load_arrays(0.0, make_baseline().to_arrays(0.0) | damage)


def test_full_port_evicts_its_oldest_host():
    baseline, rows = SiteBaseline(), make_record(VERIFIED_SOURCE, "10.8.0.0").repeat(MAX_HOSTS_PER_PORT + 1)
    rows["src_lo"] += np.arange(len(rows), dtype=np.uint64)
    rows["mac"] = 99
    baseline.hosts.record_verified_sources(0.0, rows)
    assert len(baseline.hosts) == len(baseline.hosts.list_bindings(ROUTER_MAC)) == MAX_HOSTS_PER_PORT
    assert baseline.hosts.list_bindings("10.8.0.0") == []


def test_hundred_thousand_hosts_take_under_200_megabytes():
    numbers = np.arange(100_000, dtype=np.uint64)
    sources = make_record(VERIFIED_SOURCE).repeat(len(numbers))
    flows = make_record(FLOW, served=True, new_connections=1).repeat(len(numbers))
    for rows in (sources, flows):
        rows["src_lo"], rows["mac"], rows["port"] = rows["src_lo"] + numbers, numbers + 1, numbers + 1
    make_baseline()  # compile outside the measurement
    tracemalloc.start()
    baseline = SiteBaseline()
    baseline.hosts.record_verified_sources(0.0, sources)
    for dport in range(1, 7):
        flows["dport"] = dport
        for batch in np.split(flows, 10):
            baseline.learn_flows(float(dport), batch)
    used_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert len(baseline.hosts) == len(numbers) and used_bytes < 200e6


def test_rates_of_a_model_start_on_the_clock_of_the_first_poll():
    baseline = SiteBaseline()
    baseline.load_arrays(0.0, make_baseline().to_arrays(30.0))
    baseline.learn_flows(2e9, np.zeros(0, FLOW))
    assert baseline.services.list_uses()["last_seen"].tolist() == [2e9 - 30]

"""Builds a policy with known hosts, and feeds it synthetic scores."""

import numpy as np

from detectors.baseline.site import SiteBaseline
from detectors.contract import ScoredFlows
from detectors.flows.features import COLUMN_INDEX, FEATURES, UNSCALED_UNITS
from detectors.flows.records import ARP, FLOW, VERIFIED_BY_RESPONSE, VERIFIED_SOURCE, Flows
from detectors.response.explanation import BenignProfile
from detectors.response.policy import NO_ENTRIES, Policy
from detectors.rules import Exemption
from detectors.selector import HostSelector
from detectors.settings import Settings
from tests.unit.traffic import concatenate_rows, make_record

MAC = "00:00:00:00:00:01"
OWN_ARP = (Exemption("10.0.0.1", protocol=ARP),)  # what passes a rule on the whole of host 1 during a flood
ROUTER = {"mac": 99, "port": 9}
ROUTER_MAC = "00:00:00:00:00:63"
SPOOFED_IPS = [f"10.200.0.{number}" for number in range(1, 9)]
# The features by which an attack is classified.
FLOOD = {"tcp": 1, "empty": 1, "calls_connections_5": 300, "calls_connections_60": 300}
SCAN = {"tcp": 1, "empty": 1, "sender_failed_ports_900": 20, "peers_failed_services_900": 20}
SWEEP = {"tcp": 1, "empty": 1, "sender_failed_peers_900": 20, "sender_failed_services_900": 20}
SERVICE_SWEEP = SWEEP | {"sweep_failed_services_900": 20}


def make_empty_policy(**options):
    """Return a policy with the settings `options` and no hosts. Its baseline is the attribute `baseline`."""
    settings = Settings(**options)
    baseline = SiteBaseline(HostSelector(settings.gateways))
    policy = Policy(settings, baseline, BenignProfile(np.zeros((0, len(FEATURES)), np.float32)))
    policy.baseline = baseline
    return policy


def verify_host(policy, now, ip, method=VERIFIED_BY_RESPONSE, **fields):
    """Verify `ip` at `now` by `method`, with the VERIFIED_SOURCE `fields`, and return the events."""
    return policy.update_host_locations(now, make_record(VERIFIED_SOURCE, ip, method=method, **fields))


def make_policy(**options):
    """Return a policy that has verified, at time 0, hosts 1 to 8 and two clients behind the router."""
    policy = make_empty_policy(**options)
    for number in range(1, 9):
        verify_host(policy, 0.0, f"10.0.0.{number}")
    for number in (1, 2):
        verify_host(policy, 0.0, f"10.9.0.{number}", **ROUTER)
    return policy


def make_flow(now, src="10.0.0.1", **fields):
    """Return the FLOW record of a connection request that `src` sent at `now`, with `fields`."""
    times = dict.fromkeys(("timestamp", "start_time", "previous_score_time"), now)
    counts = {"is_first_score": True, "is_request": True, "new_connections": 1, "new_packets": 1}
    return make_record(FLOW, src, **times | counts | fields)


def submit_flows(
    policy, now, rows, score=0.999, detector="hybrid", features=frozendict(), entries=NO_ENTRIES
):
    """Give `policy` the FLOW arrays `rows`, all with `score` and the named `features`; return the events."""
    rows = concatenate_rows(*rows)
    X = np.zeros((len(rows), len(FEATURES)), np.float32)
    for name, value in features.items():
        is_unscaled = FEATURES[COLUMN_INDEX[name]].unit in UNSCALED_UNITS
        X[:, COLUMN_INDEX[name]] = value if is_unscaled else np.log2(1 + value)
    scored = ScoredFlows(detector, Flows(rows, X), np.broadcast_to(np.float32(score), len(rows)).copy())
    return policy.expire_state(now) + policy.process_scores(float(now), scored, entries)[0]


def submit_scores(
    policy,
    now,
    sources=("10.0.0.1",) * 4,
    score=0.999,
    detector="hybrid",
    features=frozendict(),
    entries=NO_ENTRIES,
    **fields,
):
    """Give `policy` one flow with `score` and `fields` per address in `sources`, and return the events."""
    return submit_flows(
        policy, now, [make_flow(now, ip, **fields) for ip in sources], score, detector, features, entries
    )


def filter_events(event_class, events):
    """Return the `events` that are instances of `event_class`."""
    return [event for event in events if isinstance(event, event_class)]

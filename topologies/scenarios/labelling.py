"""Selects the flows of a scenario to train on, and leaves out those whose class the counters cannot show."""

from functools import partial

import numpy as np

from detectors.examples import Examples
from detectors.flows.features import COLUMN_INDEX, FEATURES, UNSCALED_UNITS
from detectors.flows.parameters import HIGH_PACKET_RATE
from detectors.flows.records import ATTACK, BENIGN, TCP, UDP, UNLABELLED, Flows, Matrix, Records
from topologies.scenarios.attacks import ATTACKS
from topologies.scenarios.parameters import (
    AMBIGUOUS_CONNECTION_COUNTS,
    AMBIGUOUS_DATAGRAM_COUNT,
    AMBIGUOUS_DATAGRAM_HOST_COUNT,
    AMBIGUOUS_DELAYED_LOGIN_COUNT,
    AMBIGUOUS_OTHER_PORT_SSH_LOGIN_COUNT,
    AMBIGUOUS_SSH_LOGIN_COUNT,
    AMBIGUOUS_VARIED_DATAGRAM_COUNT,
    BOUNDARY_FACTOR,
    FAILED_SSH_LOGIN_BYTES,
    MAX_FAILED_LOGIN_BYTES,
    MAX_PLAIN_TEXT_LOGIN_BYTES,
    MAX_TRACEROUTE_PROBES,
    MIN_FAILED_SSH_LOGIN_PACKETS,
    MIN_GUESS_PACKETS,
    MIN_SLOW_READ_CONNECTIONS,
    MIN_SSH_GUESS_PACKETS,
    MIN_SWEEP_FAILED_FRACTION,
    ONSET_FLOW_COUNT,
)


def select_examples(flows: Flows, primary_name: str, max_flows: int, rng: np.random.Generator) -> Examples:
    """Draw with `rng` about `max_flows` examples of each class from `flows` of scenario `primary_name`."""
    rows, labels = flows.rows, flows.rows["label"]
    is_high_rate = _get_feature(flows, "rate") >= HIGH_PACKET_RATE
    attack_indices = np.flatnonzero((labels >= ATTACK) & ~is_high_rate)
    connection_counts = rows["new_connections"][attack_indices].cumsum()
    ambiguous_counts = _get_ambiguous_counts(flows[attack_indices], primary_name)
    onset = attack_indices[connection_counts <= ambiguous_counts]
    boundary = attack_indices[connection_counts <= BOUNDARY_FACTOR * ambiguous_counts]
    if primary_name in ATTACKS:
        labels[labels >= ATTACK] = list(ATTACKS).index(primary_name) + 1
        labels[_find_ambiguous_benign_flows(rows)] = labels[onset] = UNLABELLED
    labels[(labels >= ATTACK) & _match_benign_pattern(flows, primary_name)] = UNLABELLED
    labels[(labels == BENIGN) & _match_attack_pattern(flows)] = UNLABELLED
    bulk_indices = rng.permutation(np.flatnonzero(is_high_rate & (labels == BENIGN)))[: max_flows // 3]
    selected = _subsample_flows(rows, max_flows, rng)
    # A block is decided by the flows just after the onset, which a uniform sample would rarely include.
    boundary = rng.permutation(boundary[labels[boundary] >= ATTACK])[: max_flows // 3]
    # Label some of an attack's first flows benign, so that the model relies on the context features.
    onset = rng.permutation(onset)[: max_flows // 6]
    labels[onset] = BENIGN
    flows = flows[np.concatenate([selected, bulk_indices, boundary, onset])]
    return Examples.of(flows.X, flows.rows["label"])


def _get_feature(flows: Flows, name: str) -> Matrix:
    """Return the feature `name` of `flows` in its own unit, not as a logarithm."""
    values = flows.X[:, COLUMN_INDEX[name]]
    return values if FEATURES[COLUMN_INDEX[name]].unit in UNSCALED_UNITS else np.exp2(values) - 1


def _get_ambiguous_counts(flows: Flows, primary_name: str) -> Records:
    """Return for each of an attack's `flows` how many initial connections of such an attack look benign."""
    count = next(
        (count for suffix, count in AMBIGUOUS_CONNECTION_COUNTS.items() if primary_name.endswith(suffix)), 0
    )
    counts, get_feature = np.full(len(flows), count), partial(_get_feature, flows)
    has_payload = (get_feature("udp") > 0) & (get_feature("empty") == 0)
    if primary_name.endswith("host-scan"):
        counts[has_payload] = AMBIGUOUS_DATAGRAM_HOST_COUNT
    if primary_name.endswith("brute-force"):
        min_payload, max_payload = FAILED_SSH_LOGIN_BYTES
        has_login_size = (min_payload < get_feature("payload")) & (get_feature("payload") < max_payload)
        has_guesses = get_feature("packets") >= MIN_FAILED_SSH_LOGIN_PACKETS
        is_delayed = (get_feature("sender_persistent_share_900") > 0.5) & (get_feature("login") > 0)
        counts[is_delayed & (get_feature("payload") < min_payload)] = AMBIGUOUS_DELAYED_LOGIN_COUNT
        counts[has_login_size & has_guesses] = AMBIGUOUS_OTHER_PORT_SSH_LOGIN_COUNT
        counts[has_login_size & has_guesses & (get_feature("login") > 0)] = AMBIGUOUS_SSH_LOGIN_COUNT
    counts[get_feature("traceroute") > 0] = MAX_TRACEROUTE_PROBES
    if primary_name == "udp-flood":
        is_one_port = (
            has_payload & (get_feature("sender_failed_ports_900") < 3) & ~flows.rows["is_new_source"]
        )
        has_varied_size = get_feature("calls_size_changes_share_60") > 0.3
        counts[is_one_port] = AMBIGUOUS_DATAGRAM_COUNT
        counts[is_one_port & has_varied_size] = AMBIGUOUS_VARIED_DATAGRAM_COUNT
    return counts


def _match_benign_pattern(flows: Flows, primary_name: str) -> Records:
    """Return a mask of the `flows` that look benign even if they belong to the attack `primary_name`."""
    rows, get_feature = flows.rows, partial(_get_feature, flows)
    is_unserved = ~rows["served"] & ~rows["blocked"]
    mask = np.zeros(len(flows), np.bool_)
    if primary_name.endswith("scan"):  # a probe of an open port
        mask |= rows["served"]
    if primary_name.endswith(("host-scan", "arp-scan")):  # the scanner also polls hosts on that port
        mask |= is_unserved & (get_feature("sweep_failed_share_900") < MIN_SWEEP_FAILED_FRACTION)
    if primary_name.endswith(("http-flood", "http-brute-force")):  # a lost request
        mask |= is_unserved & (get_feature("back_packets") <= 1)
    if primary_name == "slow-syn-flood":
        # With duplicated packets it seems to complete its handshakes, and without its resets to be refused.
        mask |= is_unserved & ((get_feature("calls_failed_share_60") < 0.5) | (get_feature("packets") < 1.5))
    if primary_name == "single-syn-flood":  # in a log without flags, the ACKs of an asymmetric download
        mask |= (get_feature("rate") >= HIGH_PACKET_RATE) & (get_feature("back_packets") == 0)
    if primary_name in ("brute-force", "parallel-brute-force"):
        mask |= ~rows["blocked"] & ~_has_guess_size(flows)
    if primary_name == "slow-read":  # a connection pool
        mask |= ~rows["blocked"] & (get_feature("calls_persistent_60") < MIN_SLOW_READ_CONNECTIONS)
    if primary_name == "forged-port-scan":  # only a MAC ties slow spoofed probes together
        mask |= rows["mac"] == 0
    return mask


def _has_guess_size(flows: Flows) -> Records:
    """Return a mask of the `flows` with the size of a whole failed login.

    Fewer packets are a banner check or a key scan, and more payload is a session. Off the login ports, a size
    between those of a plain-text and an encrypted login is that of a pool's queries.
    """
    payload, packets = _get_feature(flows, "payload"), np.round(_get_feature(flows, "packets"))
    is_encrypted = payload > FAILED_SSH_LOGIN_BYTES[0]
    is_ssh = is_encrypted & (flows.rows["dport"] == 22)
    has_guess = packets >= np.where(is_ssh, MIN_SSH_GUESS_PACKETS, MIN_GUESS_PACKETS)
    is_plain_text = (payload < MAX_PLAIN_TEXT_LOGIN_BYTES) | (_get_feature(flows, "login") > 0)
    has_size: Records = has_guess & (payload <= MAX_FAILED_LOGIN_BYTES) & (is_encrypted | is_plain_text)
    return has_size


def _match_attack_pattern(flows: Flows) -> Records:
    """Return a mask of the `flows` that look like an attack even if they are benign."""
    rows, get_feature = flows.rows, partial(_get_feature, flows)
    # A stream that was blocked before its first response looks like a flood.
    is_blocked_stream = rows["blocked"] & (get_feature("rate") >= HIGH_PACKET_RATE)
    # After a path trace over UDP, the first SYN to that host looks like the next probe of a port scan.
    is_first_syn = ~rows["blocked"] & (rows["proto"] == TCP) & rows["is_new_service"]
    has_failed_ports = get_feature("peers_failed_services_900") > AMBIGUOUS_CONNECTION_COUNTS["port-scan"] + 1
    # If a switch does not count the first packet, single responses on an asymmetric route look like probes.
    is_empty_datagram = (rows["proto"] == UDP) & (get_feature("empty") > 0) & (get_feature("traceroute") == 0)
    is_probe = is_first_syn | (is_empty_datagram & rows["is_new_service"])
    return ~rows["served"] & (is_blocked_stream | (is_probe & has_failed_ports))


def _find_ambiguous_benign_flows(rows: Records) -> Records:
    """Return a mask of the benign `rows` that are indistinguishable from the attack.

    These are the attacker's flows to the attacked service, and unserved new sources during a spoofed flood.
    """
    attack = rows["label"] >= ATTACK
    service_keys = rows["src_lo"] << 40 ^ rows["dst_lo"] << 16 ^ rows["dport"]
    times = rows["timestamp"][attack]
    is_during_attack = (rows["timestamp"] >= times.min(initial=np.inf)) & (
        rows["timestamp"] <= times.max(initial=0) + 20
    )
    unserved = rows["is_new_source"] & ~rows["served"]
    is_spoofed_flood = np.count_nonzero(attack & unserved) > ONSET_FLOW_COUNT
    is_similar = np.isin(service_keys, service_keys[attack]) | (
        is_spoofed_flood & unserved & np.isin(rows["dst_lo"], rows["dst_lo"][attack])
    )
    return is_during_attack & ~attack & is_similar


def _subsample_flows(rows: Records, max_flows: int, rng: np.random.Generator) -> Records:
    """Return the indices of the `rows` to train on, favouring the onset, where blocks are decided."""
    attack = rows["label"] >= ATTACK
    sender = np.where(attack, 0, rows["src_lo"]).astype(np.int64) << 9 | rows["proto"]
    for flag in ("blocked", "served", "is_first_score", "is_new_source"):  # a change restarts the rank
        sender = sender << 1 | rows[flag]
    order = sender.argsort(kind="stable")
    rank = np.empty(len(rows))
    rank[order] = np.arange(len(rows)) - sender[order].searchsorted(sender[order])
    selected = rng.permutation(
        np.flatnonzero(
            (rng.random(len(rows)) * np.minimum(rank, 100 * ONSET_FLOW_COUNT) < ONSET_FLOW_COUNT)
            & (rows["label"] != UNLABELLED)
        )
    )
    attack_indices = selected[attack[selected]][:max_flows]
    benign_indices = selected[~attack[selected]][: max_flows * 3 // 2]
    return np.concatenate([attack_indices, benign_indices])

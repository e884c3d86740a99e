"""Data augmentation: a flood or a scan has the same pattern for any protocol, and across hosts or ports."""

import numpy as np

from detectors.examples import Examples
from detectors.flows.features import COLUMN_INDEX
from detectors.flows.parameters import HIGH_PACKET_RATE
from topologies.scenarios.parameters import (
    AMBIGUOUS_DATAGRAM_COUNT,
    AUGMENTED_FRACTION,
    AXIS_SWAP_PROBABILITY,
    EXTENDED_FRACTION,
    MAX_AUGMENTED_PACKET_BYTES,
    MAX_EXTENSION_FACTOR,
    MIN_SCAN_FAILED_SERVICES,
)

_PROTOCOL_COLUMNS = [COLUMN_INDEX[name] for name in ("tcp", "udp", "icmp", "arp")]
_PORT_COLUMNS = [COLUMN_INDEX[name] for name in ("source_rank", "target_rank", "web", "login", "traceroute")]
_MAX_LOG_SIZE = np.log2(1 + MAX_AUGMENTED_PACKET_BYTES)
_HOST_SCAN_COLUMNS, _PORT_SCAN_COLUMNS = (
    [COLUMN_INDEX[f"sender_failed_{counter}_{decay_seconds}"] for decay_seconds in (5, 60, 900)]
    + [COLUMN_INDEX[f"{aggregation_key}_failed_services_{decay_seconds}"] for decay_seconds in (60, 900)]
    for counter, aggregation_key in (("peers", "sweep"), ("ports", "peers"))
)
_MIN_LOG_FAILED_SERVICES = np.log2(1 + MIN_SCAN_FAILED_SERVICES)
_MIN_LOG_DATAGRAM_COUNT = np.log2(1 + AMBIGUOUS_DATAGRAM_COUNT)
_SERVED_COLUMNS = [COLUMN_INDEX[name] for name in ("served", "tcp", "calls_connections_60")]
# Logarithmic columns that other traffic raises together, and by how much at most.
_BACKGROUND_COLUMNS = (
    ([COLUMN_INDEX["service_served_peers_900"]], 3.0),
    ([COLUMN_INDEX["callbacks_connections_60"]], 1.5),
    ([COLUMN_INDEX[f"sender_connections_{decay_seconds}"] for decay_seconds in (5, 60, 900)], 0.7),
)
_CUMULATIVE_COLUMNS = [COLUMN_INDEX[name] for name in ("packets", "payload", "back_packets", "age")]


def extend_high_rate_flows(examples: Examples, rng: np.random.Generator) -> Examples:
    """Return copies of some high-rate flows in `examples`, drawn with `rng`, as if they had lasted longer.

    A flood thus keeps its score however long it lasts, and so does a benign stream.
    """
    is_high_rate = examples.X[:, COLUMN_INDEX["rate"]] >= np.log2(1 + HIGH_PACKET_RATE)
    copies = examples[is_high_rate & (rng.random(len(examples)) < EXTENDED_FRACTION)]
    log_factors = rng.uniform(0, np.log2(MAX_EXTENSION_FACTOR), (len(copies), 1))
    values = copies.X[:, _CUMULATIVE_COLUMNS]
    # A count of 0 or 1, such as the one response of iperf3, does not grow with time.
    copies.X[:, _CUMULATIVE_COLUMNS] = values + log_factors * (values > np.log2(1 + 1))
    return copies


def vary_target_ports(examples: Examples, rng: np.random.Generator) -> Examples:
    """Return copies of the attack flows in `examples`, each to a port of a class that is drawn with `rng`."""
    copies = examples[examples.attack]
    copies.X[:, COLUMN_INDEX["target_rank"]] = rng.choice([0, 0.5, 0.5, 1], len(copies))
    copies.X[:, COLUMN_INDEX["web"]] = 1 - copies.X[:, COLUMN_INDEX["web"]]
    return copies


def vary_background(examples: Examples, rng: np.random.Generator) -> Examples:
    """Return copies of the served attack flows in `examples`, on a site whose other traffic `rng` draws.

    The service gets more clients and the attacker other connections, so that no split depends on those.
    """
    copies = examples[examples.attack & (examples.X[:, _SERVED_COLUMNS] > 0).all(axis=1)]
    X, shape = copies.X, (len(copies), 1)
    for columns, max_log_factor in _BACKGROUND_COLUMNS:
        X[:, columns] += rng.uniform(0, max_log_factor, shape) * (rng.random(shape) < 0.5)
    X[:, COLUMN_INDEX["source_rank"]] = rng.choice([0.5, 1], len(copies))
    size_changes = X[:, COLUMN_INDEX["calls_size_changes_share_60"]]
    size_changes += (1 - size_changes) * rng.uniform(0, 0.3, len(copies))
    return copies


def augment_attacks(examples: Examples, rng: np.random.Generator) -> Examples:
    """Return modified copies of some unserved attack flows in `examples`, drawn with `rng`.

    Each copy becomes TCP, UDP or ICMP, and some have their host and port features swapped.
    """
    X = examples.X
    eligible = (
        examples.attack & (X[:, COLUMN_INDEX["served"]] == 0) & (X[:, COLUMN_INDEX["size"]] < _MAX_LOG_SIZE)
    )
    # Exclude old flows, and low-rate flows from new sources, which are attacks only for having no payload.
    connection_count, fan_in = (
        X[:, COLUMN_INDEX[name]] for name in ("sender_connections_900", "target_peers_5")
    )
    is_high_rate_flow, is_burst = (
        connection_count == 0,
        (connection_count > np.log2(1 + 3)) | (fan_in > np.log2(1 + 20)),
    )
    eligible &= is_high_rate_flow | (is_burst & (X[:, COLUMN_INDEX["age"]] == 0))
    copies = examples[eligible & (rng.random(len(X)) < AUGMENTED_FRACTION)]
    for x in copies.X:
        if (
            x[COLUMN_INDEX["sender_failed_services_900"]] > _MIN_LOG_FAILED_SERVICES
            and rng.random() < AXIS_SWAP_PROBABILITY
        ):
            x[_HOST_SCAN_COLUMNS + _PORT_SCAN_COLUMNS] = x[_PORT_SCAN_COLUMNS + _HOST_SCAN_COLUMNS]
        is_single_port = x[COLUMN_INDEX["sender_failed_ports_900"]] < 2
        protocol = rng.integers(3 if is_single_port else 2)
        x[_PROTOCOL_COLUMNS] = np.arange(4) == protocol
        is_well_known = rng.integers(2)  # over TCP, often a web or login port
        service = np.arange(2) == rng.integers(3) if is_well_known and protocol == 0 else (0, 0)
        x[_PORT_COLUMNS] = (
            0 if protocol == 2 else (rng.integers(1, 3) / 2, (1 - is_well_known) / 2, *service, 0)
        )
        header = 54 if protocol == 0 else 42
        # A few datagrams with payload that get no reply are logs, or a client's list of servers.
        is_few = 0 < x[COLUMN_INDEX["sender_connections_900"]] < _MIN_LOG_DATAGRAM_COUNT and is_single_port
        payload = (
            0 if protocol == 0 or (protocol == 1 and is_few) or rng.random() < 0.4 else 2 ** rng.uniform(3, 9)
        )
        packets = 2 ** x[COLUMN_INDEX["packets"]] - 1
        x[COLUMN_INDEX["empty"]] = not payload
        x[[COLUMN_INDEX["size"], COLUMN_INDEX["payload"]]] = np.log2(
            [1 + header + payload, 1 + payload * packets]
        )
        # Only TCP has responses without service. Without them, a fast flow is the ACKs of a download.
        reset = protocol == 0 and (rng.random() < 0.5 or not x[COLUMN_INDEX["sender_connections_900"]])
        x[[COLUMN_INDEX["back_packets"], COLUMN_INDEX["back_size"]]] = (
            np.log2([1 + packets, 1 + header]) * reset
        )
    return copies

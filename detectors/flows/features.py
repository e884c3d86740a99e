"""The feature vector: a connection's own counters, followed by aggregates of related traffic (its context).

Context that is irrelevant to a flow is set to 0, so that it neither raises nor lowers the score: all of it
for a high-rate flow, past failures for a served connection, the short time constants for a stale one, and
other hosts' traffic for a known source.

Flags, fractions and ranks lie between 0 and 1. Every other column holds log2(1 + value).
Feature names are stored in model files, and `Model.load` rejects a model whose names differ. A new feature is
appended, so that the vectors and trees of an earlier format need only be widened.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from detectors.flows.records import Matrix


class AggregationKey(IntEnum):
    """The traffic over which a context counter is aggregated."""

    SOURCE = 0  # an address at an edge port, or all new IPv6 addresses of one /64 there
    SWITCH_PORT = 1  # every address at that port; masked at a gateway, and in a trace without MACs
    TARGET = 2  # masked unless the source is new
    SERVICE = 3  # a protocol and port of the target
    SOURCE_SERVICE = 4  # the source's connections to that service
    HOST_PAIR = 5  # the source's connections to the target
    REVERSE_PAIR = 6  # the target's connections to the source
    PORT_SWEEP = 7  # the source's connections to this protocol and port, on any host
    TARGET_NETWORK = 8  # new sources' connections to the target's /24 or /64; masked like TARGET


class CounterKind(IntEnum):
    """The quantity that a context counter counts. PEERS to EMPTY_SERVICES are distinct counts."""

    CONNECTIONS = 0
    FAILED = 1
    PEERS = 2  # the peers of a switch port are its source addresses
    FAILED_PEERS = 3
    SERVED_PEERS = 4
    FAILED_SERVICES = 5  # in a TARGET_NETWORK row, its hosts
    FAILED_PORTS = 6
    EMPTY_SERVICES = 7  # contacted without payload
    PERSISTENT = 8  # connections that send packets slowly for several seconds
    SIZE_CHANGES = 9  # served TCP or unanswered UDP flows whose size differs from that of the previous one


class ContextCounter(NamedTuple):
    """The counter `kind` of `key` with time constant `decay_seconds`, divided by `denominator` if given."""

    key: AggregationKey
    decay_seconds: int
    kind: CounterKind
    denominator: CounterKind | None


@dataclass(frozen=True, slots=True)
class Feature:
    """One column: its stored `name`, `description` for alerts, `unit` and, for context, its `counter`."""

    name: str
    description: str
    unit: Literal["flag", "fraction", "rank", "", "bytes", "s", "packets/s"] = ""
    counter: ContextCounter | None = None


_PERIOD_NAMES = frozendict({5: "5 s", 60: "minute", 900: "15 minutes"})


def _define_features(
    decay_seconds_by_name: dict[str, int],
    description: str,
    key: AggregationKey,
    kind: CounterKind,
    denominator: CounterKind | None = None,
) -> list[Feature]:
    return [
        Feature(
            name,
            f"{description} in the last {_PERIOD_NAMES[decay_seconds]}",
            "" if denominator is None else "fraction",
            ContextCounter(key, decay_seconds, kind, denominator),
        )
        for name, decay_seconds in decay_seconds_by_name.items()
    ]


FLOW_FEATURES = (
    Feature("tcp", "TCP", "flag"),
    Feature("udp", "UDP", "flag"),
    Feature("icmp", "ICMP", "flag"),
    Feature("arp", "ARP", "flag"),
    Feature("multicast", "multicast or broadcast", "flag"),
    Feature("served", "served", "flag"),
    Feature("empty", "sent no payload", "flag"),
    Feature("blocked", "matched by a rule", "flag"),
    Feature("source_rank", "source port", "rank"),
    Feature("target_rank", "target port", "rank"),
    Feature("web", "to a web port", "flag"),
    Feature("login", "to a login port", "flag"),
    Feature("traceroute", "to a traceroute port", "flag"),
    Feature("packets", "packets sent"),
    Feature("size", "mean size sent", "bytes"),
    Feature("payload", "payload sent", "bytes"),
    Feature("back_packets", "packets returned"),
    Feature("back_size", "mean size returned", "bytes"),
    Feature("rate", "packet rate", "packets/s"),
    Feature("age", "connection age", "s"),
)
_Key, _Kind = AggregationKey, CounterKind
CONTEXT_FEATURES = (
    *_define_features(
        {"sender_connections_5": 5, "sender_connections_60": 60, "sender_connections_900": 900},
        "connections initiated", _Key.SOURCE, _Kind.CONNECTIONS,
    ),
    *_define_features(
        {"sender_failed_share_5": 5, "sender_failed_share_60": 60, "sender_failed_share_900": 900},
        "connection failure rate", _Key.SOURCE, _Kind.FAILED, _Kind.CONNECTIONS,
    ),
    *_define_features(
        {"sender_failed_services_5": 5, "sender_failed_services_60": 60, "sender_failed_services_900": 900},
        "services with failed connections", _Key.SOURCE, _Kind.FAILED_SERVICES,
    ),
    *_define_features(
        {"sender_failed_peers_5": 5, "sender_failed_peers_60": 60, "sender_failed_peers_900": 900},
        "hosts with failed connections", _Key.SOURCE, _Kind.FAILED_PEERS,
    ),
    *_define_features(
        {"sender_failed_peers_share_900": 900},
        "fraction of contacted hosts with failed connections", _Key.SOURCE, _Kind.FAILED_PEERS, _Kind.PEERS,
    ),
    *_define_features(
        {"sender_failed_ports_5": 5, "sender_failed_ports_60": 60, "sender_failed_ports_900": 900},
        "ports with failed connections", _Key.SOURCE, _Kind.FAILED_PORTS,
    ),
    *_define_features(
        {"sender_empty_services_60": 60, "sender_empty_services_900": 900},
        "services contacted without payload", _Key.SOURCE, _Kind.EMPTY_SERVICES,
    ),
    *_define_features(
        {"peers_failed_services_60": 60, "peers_failed_services_900": 900},
        "failed ports on this target", _Key.HOST_PAIR, _Kind.FAILED_SERVICES,
    ),
    *_define_features(
        {"sweep_failed_services_60": 60, "sweep_failed_services_900": 900},
        "failed hosts on this port", _Key.PORT_SWEEP, _Kind.FAILED_SERVICES,
    ),
    *_define_features(
        {"sweep_failed_share_900": 900},
        "failure rate on this port", _Key.PORT_SWEEP, _Kind.FAILED, _Kind.CONNECTIONS,
    ),
    *_define_features(
        {"calls_connections_5": 5, "calls_connections_60": 60, "calls_connections_900": 900},
        "connections to this service", _Key.SOURCE_SERVICE, _Kind.CONNECTIONS,
    ),
    *_define_features(
        {"calls_failed_share_60": 60},
        "failure rate to this service", _Key.SOURCE_SERVICE, _Kind.FAILED, _Kind.CONNECTIONS,
    ),
    *_define_features(
        {"service_served_peers_900": 900},
        "clients served by the service", _Key.SERVICE, _Kind.SERVED_PEERS,
    ),
    *_define_features(
        {"service_failed_share_60": 60},
        "failure rate of all the service's clients", _Key.SERVICE, _Kind.FAILED, _Kind.CONNECTIONS,
    ),
    *_define_features(
        {"target_peers_5": 5, "target_peers_60": 60},
        "sources contacting the target", _Key.TARGET, _Kind.PEERS,
    ),
    *_define_features(
        {"target_failed_peers_5": 5, "target_failed_peers_60": 60, "target_failed_peers_900": 900},
        "sources not served by the target", _Key.TARGET, _Kind.FAILED_PEERS,
    ),
    *_define_features(
        {"target_failed_peers_share_5": 5},
        "fraction of the target's sources not served", _Key.TARGET, _Kind.FAILED_PEERS, _Kind.PEERS,
    ),
    *_define_features(
        {"port_failed_peers_60": 60, "port_failed_peers_900": 900},
        "unserved source addresses at the switch port", _Key.SWITCH_PORT, _Kind.FAILED_PEERS,
    ),
    *_define_features(
        {"port_served_peers_900": 900},
        "served source addresses at the switch port", _Key.SWITCH_PORT, _Kind.SERVED_PEERS,
    ),
    *_define_features(
        {"port_failed_services_900": 900},
        "failed services from the switch port", _Key.SWITCH_PORT, _Kind.FAILED_SERVICES,
    ),
    *_define_features(
        {"callbacks_connections_60": 60},
        "connections from the target to the source", _Key.REVERSE_PAIR, _Kind.CONNECTIONS,
    ),
    # Added in model format 2.
    *_define_features(
        {"calls_persistent_60": 60, "calls_persistent_900": 900},
        "connections to this service that were held open", _Key.SOURCE_SERVICE, _Kind.PERSISTENT,
    ),
    *_define_features(
        {"sender_persistent_share_900": 900},
        "fraction of connections retried or held open", _Key.SOURCE, _Kind.PERSISTENT, _Kind.CONNECTIONS,
    ),
    *_define_features(
        {"calls_size_changes_share_60": 60},
        "fraction of flows with a new size", _Key.SOURCE_SERVICE, _Kind.SIZE_CHANGES, _Kind.CONNECTIONS,
    ),
    *_define_features(
        {"network_failed_5": 5},
        "failed connections from new sources to the target's subnet", _Key.TARGET_NETWORK, _Kind.FAILED,
    ),
    *_define_features(
        {"network_failed_peers_5": 5},
        "hosts of the target's subnet with such failures", _Key.TARGET_NETWORK, _Kind.FAILED_SERVICES,
    ),
)  # fmt: skip
FEATURES = (
    *FLOW_FEATURES,
    *CONTEXT_FEATURES,
    Feature("reply_share", "fraction of UDP datagrams answered", "fraction"),
    Feature("back_payload", "payload returned", "bytes"),
)
COLUMN_INDEX = frozendict({feature.name: column for column, feature in enumerate(FEATURES)})
UNSCALED_UNITS = ("flag", "fraction", "rank")


def pad_features(X: ArrayLike) -> Matrix:
    """Return the feature vectors `X`, which an earlier release may have stored, with 0 for newer features.

    >>> pad_features([[1.0, 2.0]]).shape == (1, len(FEATURES))
    True
    """
    matrix = np.atleast_2d(np.asarray(X, np.float32))
    return np.pad(matrix, ((0, 0), (0, len(FEATURES) - matrix.shape[1])))


def decode_value(column: int, stored: float) -> float:
    """Convert the value `stored` in `column` of a feature vector to the feature's unit."""
    return float(stored if FEATURES[column].unit in UNSCALED_UNITS else 2**stored - 1)


def format_value(column: int, stored: float) -> str:
    """Format the value `stored` in `column` of a feature vector for display.

    >>> format_value(COLUMN_INDEX["size"], 6.0), format_value(COLUMN_INDEX["sender_failed_share_60"], 0.25)
    ('63 bytes', '25%')
    """
    value = decode_value(column, stored)
    match FEATURES[column].unit:
        case "flag":
            return "yes" if value >= 0.5 else "no"
        case "fraction":
            return f"{value:.0%}"
        case "rank":
            return ("well-known", "registered", "ephemeral")[min(max(round(2 * value), 0), 2)]
        case unit:
            return f"{value:,.0f} {unit}".rstrip()

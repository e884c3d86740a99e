"""Assigns an `AttackKind` to a flow that the detectors have already flagged."""

import numpy as np
from numpy.typing import NDArray

from detectors.events import AttackKind
from detectors.flows.features import COLUMN_INDEX, decode_value
from detectors.flows.records import Matrix
from detectors.response.parameters import FLOOD_PACKET_RATE

# Protocol feature: (single-source flood, distributed flood). The first feature that is set applies.
_FLOOD_KINDS = frozendict(
    udp=(AttackKind.UDP_FLOOD, AttackKind.DISTRIBUTED_UDP_FLOOD),
    icmp=(AttackKind.ICMP_FLOOD, AttackKind.DISTRIBUTED_ICMP_FLOOD),
    arp=(AttackKind.ARP_FLOOD, AttackKind.DISTRIBUTED_ARP_FLOOD),
    tcp=(AttackKind.SYN_FLOOD, AttackKind.DISTRIBUTED_SYN_FLOOD),
)
_OTHER_FLOOD_KINDS = (AttackKind.IP_FLOOD, AttackKind.DISTRIBUTED_IP_FLOOD)


def get_feature(features: Matrix, name: str) -> float:
    """Return the feature `name` of the vector `features`, in its unit."""
    return decode_value(COLUMN_INDEX[name], features[COLUMN_INDEX[name]])


def has_min_count(X: Matrix, name: str, min_count: float) -> NDArray[np.bool_]:
    """Return a mask of the rows of `X` whose logarithmic feature `name` is at least `min_count`."""
    return np.asarray(X[..., COLUMN_INDEX[name]] >= np.log2(1 + min_count))


def classify_attack(features: Matrix) -> AttackKind:
    """Return the first attack kind whose condition holds for the feature vector `features`."""
    values = {name: decode_value(column, features[column]) for name, column in COLUMN_INDEX.items()}
    flood, distributed_flood = next(
        (kinds for protocol, kinds in _FLOOD_KINDS.items() if values[protocol]), _OTHER_FLOOD_KINDS
    )
    connection_count = values["calls_connections_60"]  # from this source to this service
    failed_port_count = values["sender_failed_ports_900"]
    is_large_udp_response = values["udp"] and values["size"] > 200 and values["source_rank"] < 1
    is_slow_connection = values["rate"] < FLOOD_PACKET_RATE
    is_high_rate = values["rate"] >= FLOOD_PACKET_RATE or values["sender_connections_5"] > 2000
    is_repeated_tcp = connection_count >= 10 and values["tcp"]
    is_sweep = values["sender_failed_peers_900"] > max(failed_port_count, 3)
    conditions = {
        AttackKind.REFLECTION_FLOOD: is_large_udp_response and is_slow_connection and connection_count < 20,
        distributed_flood: values["target_peers_5"] >= 10 and values["sender_connections_60"] < 5,
        flood: is_high_rate or (connection_count >= 20 and not values["served"]),
        AttackKind.BRUTE_FORCE: connection_count >= 10 and values["login"],
        AttackKind.CONNECTION_EXHAUSTION: is_repeated_tcp and values["back_size"] < 80,
        AttackKind.CONNECTION_FLOOD: is_repeated_tcp,
        AttackKind.SPOOFED_PROBING: (
            values["port_failed_peers_900"] >= 4 and values["sender_failed_services_900"] < 4
        ),
        AttackKind.ARP_SCAN: is_sweep and values["arp"],
        AttackKind.HOST_SCAN: is_sweep,
        AttackKind.PORT_SCAN: failed_port_count >= 3,
    }
    return next((kind for kind, is_met in conditions.items() if is_met), AttackKind.UNCLASSIFIED)

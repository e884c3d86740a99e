"""Decides which high-scoring flows are no evidence: an outage, a rule or the operator accounts for them."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from detectors.baseline.services import ServiceTable
from detectors.flows.features import COLUMN_INDEX
from detectors.flows.records import ARP, TCP, Flows
from detectors.response import parameters
from detectors.response.block_table import BlockTable
from detectors.response.classification import has_min_count
from detectors.response.evidence import FlowStatus
from detectors.response.suppressions import Suppression

# From any of these counts a flow is an attack, whether or not its responses are dropped.
_RETRY_LIMITS = frozendict(
    rate=parameters.FLOOD_PACKET_RATE,
    calls_connections_5=parameters.MAX_RETRY_CONNECTIONS,
    target_failed_peers_5=parameters.MAX_RETRY_CONNECTIONS,
    peers_failed_services_900=parameters.MAX_RETRY_PORTS,
    sweep_failed_services_900=parameters.MAX_RETRY_PORTS,
)


def classify_flows(
    flows: Flows, services: ServiceTable, block_table: BlockTable, suppressions: Iterable[Suppression]
) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """Return the FlowStatus of each of `flows`, and the id of the block that matches it or 0.

    All `flows` have scores above the evidence threshold. `services` tells what an outage explains, and
    `block_table` has the rules and the allowlist. `suppressions` are the operator's false positives.
    """
    rows, X = flows.rows, flows.X
    statuses, block_ids = np.zeros(len(rows), np.uint8), np.zeros(len(rows), np.int64)
    # TCP that has sent payload has connected, so it is not failing for an outage.
    has_connected = (rows["proto"] == TCP) & (X[:, COLUMN_INDEX["empty"]] == 0)
    # A lone SYN was not served, even if its 5-tuple carried a response in an earlier connection.
    is_lone_syn = (rows["proto"] == TCP) & rows["is_request"] & ~has_min_count(X, "packets", 1.5)
    is_failure = (is_lone_syn | ~rows["served"]) & ~has_connected & (rows["proto"] != ARP)
    is_repeated = has_min_count(X, "calls_connections_60", parameters.MIN_REPEATED_CONNECTIONS)
    is_explained = services.find_outage_flows(rows, is_failure, is_repeated)
    if len(block_table):
        block_ids = block_table.index.find_block_ids(rows)
        statuses[block_ids > 0] = FlowStatus.COVERED
        is_rule_effect = block_table.index.find_dropped_responses(rows) & ~rows["served"] & (block_ids == 0)
        for name, limit in _RETRY_LIMITS.items():
            is_rule_effect &= ~has_min_count(X, name, limit)
        is_explained |= is_rule_effect
    statuses[is_explained] = FlowStatus.EXPLAINED
    is_exempt = block_table.allowlist.find_allowed_flows(rows)
    for suppression in suppressions:
        is_exempt |= suppression.match_flows(rows, X)
    statuses[is_exempt] = FlowStatus.EXEMPT
    return statuses, block_ids

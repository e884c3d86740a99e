"""Updates of the context counters that follow from a new, a failed or a persistent connection.

Each parameter that is named after an `AggregationKey` is the flow's context row for that key.
"""

from typing import Any

import numpy as np

from detectors.flows.context import (
    ARP_REQUESTS,
    LONG_TERM,
    increment_counter,
    increment_distinct_count,
    set_indicator,
)
from detectors.flows.features import CounterKind
from detectors.flows.flow_features import get_mean_frame_size, has_tiny_fragments
from detectors.flows.jit import jit_inline
from detectors.flows.packet_timing import MAX_EMPTY_TCP6_BYTES, MAX_EMPTY_TCP_BYTES
from detectors.flows.parameters import (
    DECAY_SECONDS,
    MAX_SAME_SIZE_RATIO,
    MAX_STALE_CONNECTIONS,
    MIN_DOWNLOAD_BYTES_PER_ACK,
    PERSISTENT_AGE_SECONDS,
)
from detectors.flows.records import ARP, TCP, UDP


@jit_inline
def _add_new_connections(row: Any, kind: int, flow: Any) -> None:
    """Several connections of one 5-tuple decay as if evenly spaced, whatever the poll interval."""
    elapsed_seconds = (flow.timestamp - flow.previous_score_time) * (flow.new_connections > 1)
    for decay_index in range(len(DECAY_SECONDS)):
        exponent = elapsed_seconds / DECAY_SECONDS[decay_index]
        mean_factor = (1 - np.exp(-exponent)) / exponent if exponent > 0 else 1.0
        row.counts[decay_index, kind] += flow.new_connections * mean_factor


@jit_inline
def record_connections(flow: Any, rows: Any, no_payload: bool) -> None:
    """Add the new connections of `flow`, which may have `no_payload`, to its `rows` by AggregationKey."""
    source, _, target, service, source_service, host_pair, _, port_sweep, _ = rows
    for row in (source, service, source_service, host_pair, port_sweep):
        _add_new_connections(row, CounterKind.CONNECTIONS, flow)
    if flow.proto == ARP:
        increment_counter(host_pair, ARP_REQUESTS, 1.0)
    increment_distinct_count(source, host_pair, CounterKind.PEERS)
    increment_distinct_count(target, host_pair, CounterKind.PEERS)
    set_indicator(host_pair, CounterKind.PEERS)
    if flow.served:
        increment_distinct_count(service, source_service, CounterKind.SERVED_PEERS)
        set_indicator(source_service, CounterKind.SERVED_PEERS)
        if flow.proto == TCP:  # every password guess has the same size, and pages and queries do not
            size = (flow.new_bytes + flow.new_reverse_bytes) / flow.new_connections
            _record_size(source_service, size, MAX_SAME_SIZE_RATIO)
    if no_payload:
        increment_distinct_count(source, source_service, CounterKind.EMPTY_SERVICES)
        set_indicator(source_service, CounterKind.EMPTY_SERVICES)


@jit_inline
def record_failures(flow: Any, uniflow: Any, rows: Any, address: Any) -> None:
    """Count the new connections of `flow` as failed in its `rows` by AggregationKey.

    `uniflow` is its forward direction, and `address` holds the source's indicators for its switch port.
    """
    source, port, target, service, source_service, host_pair, _, port_sweep, _ = rows
    failure_count = np.float64(flow.new_connections)
    for row in (source, service, source_service, host_pair, port_sweep):
        _add_new_connections(row, CounterKind.FAILED, flow)
    for row in (source, port, host_pair, port_sweep):
        increment_distinct_count(row, source_service, CounterKind.FAILED_SERVICES)
    set_indicator(source_service, CounterKind.FAILED_SERVICES)
    for row in (source, target):
        increment_distinct_count(row, host_pair, CounterKind.FAILED_PEERS)
    set_indicator(host_pair, CounterKind.FAILED_PEERS)
    increment_distinct_count(source, port_sweep, CounterKind.FAILED_PORTS)
    set_indicator(port_sweep, CounterKind.FAILED_PORTS)
    increment_distinct_count(port, address, CounterKind.FAILED_PEERS)
    set_indicator(address, CounterKind.FAILED_PEERS)
    # The switch cannot see the ports of fragments, so each probe counts as another.
    if has_tiny_fragments(uniflow, flow.new_reverse_bytes > 0):
        for row in (source, port, host_pair):
            increment_counter(row, CounterKind.FAILED_SERVICES, failure_count - 1)
        increment_counter(source, CounterKind.FAILED_PORTS, failure_count - 1)
        increment_counter(source, CounterKind.EMPTY_SERVICES, failure_count - 1)
    if flow.proto == UDP:  # logs and metrics vary in size, and the packets of most floods do not
        _record_size(source_service, get_mean_frame_size(uniflow), 1.0)


@jit_inline
def _record_size(source_service: Any, size: float, max_ratio: float) -> None:
    """Count a change if `size` and the previous one differ by more than the factor `max_ratio`."""
    previous_size, source_service.last_size = source_service.last_size, size
    size = source_service.last_size  # rounded like the previous one
    if previous_size and max(size, previous_size) > max_ratio * min(size, previous_size):
        increment_counter(source_service, CounterKind.SIZE_CHANGES, 1.0)


@jit_inline
def record_network_failure(network: Any, target: Any) -> None:
    """Add a new source's failed connection to `target` to the counters of its `network`."""
    increment_counter(network, CounterKind.FAILED, 1.0)
    increment_distinct_count(network, target, CounterKind.FAILED_SERVICES)
    set_indicator(target, CounterKind.FAILED_SERVICES)


@jit_inline
def record_persistence(flow: Any, uniflow: Any, source: Any, source_service: Any) -> None:
    """Count the slow `uniflow` of the rescored `flow` as persistent, once it is old enough.

    For its service, it counts only if it is held open: not a retried request, and not in use.
    The later scores of many such connections are independent evidence, so `flow` is then not stale.
    """
    if not uniflow.is_persistent and flow.timestamp - uniflow.start_time >= PERSISTENT_AGE_SECONDS:
        uniflow.is_persistent = True
        increment_counter(source, CounterKind.PERSISTENT, 1.0)
        max_empty_bytes = flow.new_packets * (MAX_EMPTY_TCP6_BYTES if flow.src_hi else MAX_EMPTY_TCP_BYTES)
        is_download = flow.new_reverse_bytes > flow.new_packets * MIN_DOWNLOAD_BYTES_PER_ACK
        is_in_use = is_download or min(flow.new_bytes, flow.new_reverse_bytes) > max_empty_bytes
        if uniflow.packets > uniflow.request_packets and not is_in_use:
            increment_counter(source_service, CounterKind.PERSISTENT, 1.0)
    if flow.served and source_service.counts[LONG_TERM, CounterKind.PERSISTENT] > MAX_STALE_CONNECTIONS:
        flow.is_stale = False

"""Adds a connection to the context table, and reads its context features from that table."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from detectors.flows.context import (
    LONG_TERM,
    MINUTE,
    RESPONSE_INDICATOR,
    count_non_arp_connections,
    find_counters,
    get_or_insert_counters,
    hash_host_pair,
    increment_counter,
    set_indicator,
)
from detectors.flows.context_updates import (
    record_connections,
    record_failures,
    record_network_failure,
    record_persistence,
)
from detectors.flows.features import (
    COLUMN_INDEX,
    CONTEXT_FEATURES,
    FLOW_FEATURES,
    AggregationKey,
    ContextCounter,
    CounterKind,
)
from detectors.flows.flow_features import has_tiny_fragments, is_group_address
from detectors.flows.hash_table import Table, combine_hash, get_zero_row, prefetch_row
from detectors.flows.jit import jit_inline
from detectors.flows.keys import hash_source, hash_switch_port, hash_target
from detectors.flows.parameters import (
    BUSY_CLIENT_CONNECTIONS_PER_MINUTE,
    DECAY_SECONDS,
    FAN_IN_THRESHOLD,
    HIGH_PACKET_RATE,
    MAX_PERSISTENT_PACKET_RATE,
    NEW_SOURCE_CONNECTIONS,
)
from detectors.flows.ports import get_port_rank
from detectors.flows.records import ARP, TCP, UDP, Matrix

_FIRST_CONTEXT_COLUMN = len(FLOW_FEATURES)
_RATE_COLUMN = COLUMN_INDEX["rate"]
_PREFIX_ROW = 998  # distinguishes the key of a network prefix from that of an address
_LINK_LOCAL_PREFIX = 0xFE80 >> 6  # the first 10 bits
_COUNTERS = [feature.counter for feature in CONTEXT_FEATURES if feature.counter]
# Each context feature's counter as plain integers, for numba. A denominator of -1 means none.
_COUNTER_INDICES = np.array(
    [
        (key, DECAY_SECONDS.index(seconds), kind, -1 if denominator is None else denominator)
        for key, seconds, kind, denominator in _COUNTERS
    ]
)
_FAILURE_KINDS = (
    CounterKind.FAILED, CounterKind.FAILED_PEERS, CounterKind.FAILED_SERVICES, CounterKind.FAILED_PORTS,
    CounterKind.EMPTY_SERVICES,
)  # fmt: skip


def _build_bit_set(predicate: Callable[[ContextCounter], bool]) -> np.int64:
    """Return a bit for each context feature whose counter satisfies `predicate`."""
    return np.int64(sum(predicate(counter) << index for index, counter in enumerate(_COUNTERS)))


_ALL_FEATURES = _build_bit_set(lambda counter: True)
_PORT_FEATURES = _build_bit_set(lambda counter: counter.key == AggregationKey.SWITCH_PORT)
_TARGET_FEATURES = _build_bit_set(
    lambda counter: counter.key in (AggregationKey.TARGET, AggregationKey.TARGET_NETWORK)
)
_FAILURE_FEATURES = _build_bit_set(lambda counter: counter.kind in _FAILURE_KINDS)
_RECENT_FEATURES = _build_bit_set(lambda counter: counter.decay_seconds != DECAY_SECONDS[LONG_TERM])


@jit_inline
def update_context_features(
    context: Table, flow: Any, uniflow: Any, no_payload: bool, failed: bool, timestamp: float, X: Matrix,
    index: int,
) -> bool:  # fmt: skip
    """Add the new connections of `flow` to `context` at `timestamp`, and write its context to `X[index]`.

    `uniflow` is its forward direction. `no_payload` is true if it sent none, and `failed` if it was not
    established. Return False, without counting a failure against the source, if it is response traffic.
    """
    source_key, target_key, port_key = hash_source(flow), hash_target(flow), hash_switch_port(flow)
    address_key, service_key = combine_hash(port_key, source_key), combine_hash(flow.proto, flow.dport)
    source = _get_source_row(context, address_key, timestamp)
    host_pair = get_or_insert_counters(context, hash_host_pair(source_key, target_key), timestamp)
    reverse_pair = find_counters(context, hash_host_pair(target_key, source_key), timestamp)

    # A log's flags may show a server's SYN-ACK as a SYN, so toward a busy client the ports take precedence.
    is_to_client = get_port_rank(flow.sport) < get_port_rank(flow.dport)
    reverse_connections = reverse_pair.counts[MINUTE, CounterKind.CONNECTIONS]
    may_be_syn_ack = is_to_client and reverse_connections > BUSY_CLIENT_CONNECTIONS_PER_MINUTE
    # The resets that fragmented probes draw match no request, and so would seem to be their trigger.
    is_request = uniflow.sent_request or has_tiny_fragments(uniflow, flow.new_reverse_bytes > 0)
    if not flow.served and (flow.proto == ARP or not is_request or may_be_syn_ack):
        inbound = find_counters(context, combine_hash(source_key, AggregationKey.TARGET.value), timestamp)
        if _is_response_traffic(uniflow, host_pair, reverse_pair, inbound):
            if flow.is_first_score:
                increment_counter(host_pair, CounterKind.FAILED, 1.0)
            return False

    if flow.served and flow.proto == UDP:
        set_indicator(host_pair, CounterKind.SERVED_PEERS)
    new_count = np.float64(flow.new_connections)
    is_new_address = _is_new_source(source, new_count)
    flow.is_new_source = flow.is_first_score and is_new_address
    if is_new_address and _can_rotate_address(flow):
        for row in (source, host_pair):
            increment_counter(row, CounterKind.CONNECTIONS, new_count)
        source_key = combine_hash(flow.src_hi, _PREFIX_ROW)
        address_key = combine_hash(port_key, source_key)
        source = _get_source_row(context, address_key, timestamp)
        host_pair = get_or_insert_counters(context, hash_host_pair(source_key, target_key), timestamp)
    is_new_source = flow.is_new_source and _is_new_source(source, new_count)

    port = get_or_insert_counters(context, port_key, timestamp)
    target = get_or_insert_counters(context, combine_hash(target_key, AggregationKey.TARGET.value), timestamp)
    service = get_or_insert_counters(context, combine_hash(target_key, service_key), timestamp)
    source_service_key = combine_hash(combine_hash(address_key, target_key), service_key)
    source_service = get_or_insert_counters(context, source_service_key, timestamp)
    port_sweep = get_or_insert_counters(context, combine_hash(address_key, service_key), timestamp)
    network = get_zero_row(context)  # all counters are 0
    if is_new_source:
        network = get_or_insert_counters(context, _hash_target_network(flow), timestamp)
    is_unused = source_service.counts[LONG_TERM, CounterKind.CONNECTIONS] < 0.3
    flow.is_new_service = flow.is_first_score and is_unused
    rows = (source, port, target, service, source_service, host_pair, reverse_pair, port_sweep, network)
    if new_count:
        is_rule_effect = _is_rule_effect(flow, service, source_service)
        record_connections(flow, rows, no_payload and not is_rule_effect)
        if failed and not (flow.served or is_rule_effect):
            record_failures(flow, uniflow, rows, get_or_insert_counters(context, address_key, timestamp))
            if is_new_source:
                record_network_failure(network, target)
    elif X[index, _RATE_COLUMN] <= MAX_PERSISTENT_PACKET_RATE:
        record_persistence(flow, uniflow, source, source_service)

    _write_context_features(flow, is_new_source, rows, X, index)
    return True


@jit_inline
def prefetch_context_rows(context: Table, uniflow: Any) -> None:
    """Start to load the rows of `context` that only `uniflow` and few others use into the CPU cache."""
    source_key, target_key = hash_source(uniflow), hash_target(uniflow)
    address_key = combine_hash(hash_switch_port(uniflow), source_key)
    service_key = combine_hash(uniflow.proto, uniflow.dport)
    prefetch_row(context, hash_host_pair(source_key, target_key))
    prefetch_row(context, hash_host_pair(target_key, source_key))
    prefetch_row(context, combine_hash(target_key, AggregationKey.TARGET.value))
    prefetch_row(context, combine_hash(target_key, service_key))
    prefetch_row(context, combine_hash(combine_hash(address_key, target_key), service_key))


@jit_inline
def _get_source_row(context: Table, address_key: int, timestamp: float) -> Any:
    return get_or_insert_counters(context, combine_hash(address_key, AggregationKey.SOURCE.value), timestamp)


@jit_inline
def _is_new_source(source: Any, new_count: float) -> bool:
    return source.counts[LONG_TERM, CounterKind.CONNECTIONS] + max(new_count - 1, 0) < NEW_SOURCE_CONNECTIONS


@jit_inline
def _can_rotate_address(flow: Any) -> bool:
    """An IPv6 host can use any address of its /64. The link-local prefix is common to all hosts."""
    is_link_local = flow.src_hi >> np.uint64(54) == _LINK_LOCAL_PREFIX
    return flow.src_hi != 0 and not (is_link_local or is_group_address(flow))


@jit_inline
def _hash_target_network(flow: Any) -> int:
    prefix = flow.dst_hi if flow.dst_hi else flow.dst_lo >> np.uint64(8)
    return combine_hash(combine_hash(prefix, _PREFIX_ROW), AggregationKey.TARGET_NETWORK.value)


@jit_inline
def _write_context_features(flow: Any, is_new_source: bool, rows_by_key: Any, X: Matrix, index: int) -> None:
    """Write CONTEXT_FEATURES to `X[index]` from `rows_by_key`, which is indexed by AggregationKey."""
    # Other hosts' traffic may count against a new source, but never a known source or a gateway's client.
    is_gateway = rows_by_key[AggregationKey.SWITCH_PORT.value].counts[LONG_TERM, CounterKind.SERVED_PEERS] > 2
    masked = _PORT_FEATURES * (is_gateway or not flow.mac) | _TARGET_FEATURES * (not is_new_source)
    masked |= _ALL_FEATURES * (X[index, _RATE_COLUMN] >= HIGH_PACKET_RATE)
    masked |= _FAILURE_FEATURES * (flow.served and (flow.proto == TCP or flow.proto == UDP))
    masked |= _RECENT_FEATURES * flow.is_stale
    values, remaining = X[index, _FIRST_CONTEXT_COLUMN:], _ALL_FEATURES & ~masked
    for column in range(len(_COUNTER_INDICES)):
        values[column] = 0
    while remaining:
        bit, remaining = np.uint64(trailing_zeros(remaining)), remaining & remaining - 1
        key, decay_index, kind, denominator = _COUNTER_INDICES[bit]
        counts = rows_by_key[key].counts[np.uint64(decay_index)]
        value = counts[np.uint64(kind)]
        if denominator >= 0:
            value = min(value / (counts[denominator] + np.float32(0.01)), np.float32(1))
        values[bit] = value


@jit_inline
def _is_rule_effect(flow: Any, service: Any, source_service: Any) -> bool:
    """Return whether a failure of `flow` is attributed to the rule that blocks it, and so is not counted.

    That requires a service that is known to work, and a known source whose connections to it were not
    already failing in bulk.
    """
    failure_limit = max(20, source_service.counts[MINUTE, CounterKind.CONNECTIONS] / 2)
    is_flooding = source_service.counts[MINUTE, CounterKind.FAILED] > failure_limit
    is_service_up = service.counts[LONG_TERM, CounterKind.SERVED_PEERS] > 0.05
    return flow.blocked and is_service_up and not (is_flooding or flow.is_new_source)


@jit_inline
def _is_response_traffic(uniflow: Any, host_pair: Any, reverse_pair: Any, inbound: Any) -> bool:
    """Return whether the unserved `uniflow` was triggered by traffic that its source received.

    A victim's resets resemble a port scan, and its ARP requests for spoofed sources resemble a host scan.
    Below FAN_IN_THRESHOLD, responses must be resets, or proportional to the inbound traffic.
    """
    if uniflow.proto == UDP:  # if two hosts send each other unanswered datagrams, the busier one is scored
        reverse_failures = reverse_pair.counts[LONG_TERM, CounterKind.FAILED]
        if host_pair.counts[LONG_TERM, CounterKind.FAILED] + 1 < reverse_failures:
            return True
        if get_port_rank(uniflow.sport) >= get_port_rank(uniflow.dport):
            return False
    # A high fan-in fills the switch's counting table, which then misses requests but not their responses.
    if uniflow.proto == ARP:
        fan_in = inbound.counts[MINUTE, CounterKind.FAILED_PEERS]
        request_count = reverse_pair.counts[MINUTE, CounterKind.CONNECTIONS]
    else:
        fan_in = inbound.counts[MINUTE, CounterKind.PEERS]
        request_count = count_non_arp_connections(reverse_pair)
    request_count += reverse_pair.counts[MINUTE, RESPONSE_INDICATOR]
    is_proportional = host_pair.counts[MINUTE, CounterKind.FAILED] < 2 * request_count + 2
    return fan_in > FAN_IN_THRESHOLD or (request_count > 0.1 and (uniflow.only_resets or is_proportional))

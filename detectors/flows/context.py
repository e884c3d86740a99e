"""The context table: exponentially decaying counters for each source, switch port, target and service.

A row holds every `CounterKind` for every time constant in DECAY_SECONDS. Rows for a pair, such as a source
and one service, also hold indicators, which implement distinct counts: an indicator is set to 1 at each
occurrence and decays like a counter, and the distinct count grows by the amount that the indicator had
decayed. The distinct count therefore always equals the sum of its indicators.
"""

from typing import Any

from detectors.flows.decay import compute_decay_factor, scale_counters
from detectors.flows.features import AggregationKey, CounterKind
from detectors.flows.flow_features import get_mean_frame_size, is_within_subnet
from detectors.flows.hash_table import HashTable, Table, combine_hash, find_row, get_or_insert_row
from detectors.flows.jit import jit_inline
from detectors.flows.keys import hash_source, hash_switch_port, hash_target
from detectors.flows.parameters import (
    CONTEXT_TTL_SECONDS,
    DECAY_SECONDS,
    LOCAL_RESETS_PER_MINUTE_THRESHOLD,
    MAX_CONTEXT_ROWS,
    MAX_KEEPALIVES_PER_SERVER,
    MIN_RESETS_PER_CONNECTION,
    NEW_SOURCE_CONNECTIONS,
    RESETS_PER_MINUTE_THRESHOLD,
)
from detectors.flows.ports import WEB_PORTS, get_port_rank
from detectors.flows.records import ARP, TCP

ROWS_PER_FLOW = 20  # the maximum number of rows that one connection inserts
SHORT_TERM, MINUTE, LONG_TERM = range(3)  # indices into DECAY_SECONDS
# Counters that are otherwise unused in address rows and host pair rows.
_ARP_INDICATOR = RESPONSE_INDICATOR = CounterKind.FAILED_PORTS
ARP_REQUESTS = CounterKind.EMPTY_SERVICES

_DECAY_RATES = tuple(1 / seconds for seconds in DECAY_SECONDS)
_MAX_RESET_BYTES = 60  # with the padding of a physical link
_FLAGS_ROW = 999  # distinguishes the key of a switch that counts TCP flags


def create_context_table() -> HashTable:
    """Return an empty context table."""
    fields = [("counts", "f4", (len(DECAY_SECONDS), len(CounterKind))), ("last_size", "f4")]
    return HashTable(fields, CONTEXT_TTL_SECONDS, MAX_CONTEXT_ROWS)


@jit_inline
def _decay_counters(row: Any, timestamp: float) -> Any:
    if row.key and timestamp > row.last_seen:
        for decay_index in range(len(DECAY_SECONDS)):
            exponent = (timestamp - row.last_seen) * _DECAY_RATES[decay_index]
            scale_counters(row.counts, decay_index, compute_decay_factor(exponent))
        row.last_seen = timestamp
    return row


@jit_inline
def get_or_insert_counters(context: Table, key: int, timestamp: float) -> Any:
    """Return the row of `context` with `key`, decayed to `timestamp`. Insert it if it is absent."""
    return _decay_counters(get_or_insert_row(context, key, timestamp), timestamp)


@jit_inline
def find_counters(context: Table, key: int, timestamp: float) -> Any:
    """Return the row of `context` with `key`, decayed to `timestamp`, or a read-only zero row."""
    return _decay_counters(find_row(context, key), timestamp)


@jit_inline
def increment_counter(row: Any, kind: int, amount: float) -> None:
    """Add `amount` to the counter `kind` of `row`."""
    for decay_index in range(len(DECAY_SECONDS)):
        row.counts[decay_index, kind] += amount


@jit_inline
def increment_distinct_count(row: Any, indicator_row: Any, kind: int) -> None:
    """Add to the counter `kind` of `row` the amount by which that of `indicator_row` is below 1."""
    for decay_index in range(len(DECAY_SECONDS)):
        row.counts[decay_index, kind] += 1 - indicator_row.counts[decay_index, kind]


@jit_inline
def set_indicator(row: Any, kind: int) -> None:
    """Set the counter `kind` of `row` to 1."""
    for decay_index in range(len(DECAY_SECONDS)):
        row.counts[decay_index, kind] = 1


@jit_inline
def hash_host_pair(source_key: int, target_key: int) -> int:
    """Return the key of the row for traffic from the address hash `source_key` to `target_key`."""
    return combine_hash(combine_hash(source_key, target_key), AggregationKey.HOST_PAIR.value)


@jit_inline
def count_non_arp_connections(host_pair: Any) -> float:
    """Return the last minute's connections in the row `host_pair`, without ARP requests.

    If ARP counted, probes would be classified as responses after each refresh of a neighbour's ARP cache.
    """
    return host_pair.counts[MINUTE, CounterKind.CONNECTIONS] - host_pair.counts[MINUTE, ARP_REQUESTS]


@jit_inline
def record_unmatched_response(context: Table, uniflow: Any, timestamp: float) -> bool:
    """Record in `context` that `uniflow` is an unmatched response at `timestamp`.

    Its target may send an ARP request for the source as a result. Return True if the source is new.
    """
    pair_key = hash_host_pair(hash_source(uniflow), hash_target(uniflow))
    set_indicator(get_or_insert_counters(context, pair_key, timestamp), RESPONSE_INDICATOR)
    address_key = combine_hash(hash_switch_port(uniflow), hash_source(uniflow))
    return not find_row(context, combine_hash(address_key, AggregationKey.SOURCE.value)).key


@jit_inline
def is_reset_flood(context: Table, uniflow: Any, reverse: Any, timestamp: float) -> bool:
    """Count the resets in `reverse`, and return whether the unmatched response `uniflow` is part of a flood.

    It is if, by `context` at `timestamp`, the target sent hardly any requests and resets at a high rate.
    A lower rate suffices for a neighbour's ports below the ephemeral range. Those are not the ports of a lost
    connection pool, and backscatter comes from other networks.
    """
    if not reverse.only_resets:
        return False
    source_key, target_key = hash_source(uniflow), hash_target(uniflow)
    resets_key = combine_hash(hash_host_pair(source_key, target_key), TCP)
    resets = get_or_insert_counters(context, resets_key, timestamp)
    increment_counter(resets, CounterKind.FAILED, 1.0)
    reverse_pair = find_counters(context, hash_host_pair(target_key, source_key), timestamp)
    reset_count = resets.counts[MINUTE, CounterKind.FAILED] + reverse.packets
    explained_count = MIN_RESETS_PER_CONNECTION * count_non_arp_connections(reverse_pair)
    is_local_probe = is_within_subnet(uniflow) and get_port_rank(uniflow.dport) < 2
    threshold = LOCAL_RESETS_PER_MINUTE_THRESHOLD if is_local_probe else RESETS_PER_MINUTE_THRESHOLD
    return reset_count > threshold + explained_count


@jit_inline
def is_answered_keepalive(context: Table, uniflow: Any, reverse: Any, timestamp: float) -> bool:
    """Return whether `uniflow` is TCP without a SYN that `reverse` answered without a reset.

    The connection is then older than its entry. Only a switch that counts TCP flags can show that, so
    `context` records at `timestamp` which switches have reported a SYN. Until then, this holds only for a
    known source's few connections to one host, which are neither a port scan nor a flood, if they go to
    a web port or the responses are too large for resets.
    """
    if uniflow.proto != TCP or not uniflow.mac:  # a log's flags are unreliable
        return False
    if uniflow.sent_request:
        get_or_insert_counters(context, combine_hash(uniflow.switch, _FLAGS_ROW), timestamp)
        return False
    if not uniflow.sport or not reverse.packets or reverse.only_resets:
        return False
    if find_row(context, combine_hash(reverse.switch, _FLAGS_ROW)).key:
        return True
    address_key = combine_hash(hash_switch_port(uniflow), hash_source(uniflow))
    source = find_counters(context, combine_hash(address_key, AggregationKey.SOURCE.value), timestamp)
    host_pair = find_counters(context, hash_host_pair(hash_source(uniflow), hash_target(uniflow)), timestamp)
    is_known_source = source.counts[LONG_TERM, CounterKind.CONNECTIONS] >= NEW_SOURCE_CONNECTIONS
    is_occasional = count_non_arp_connections(host_pair) < MAX_KEEPALIVES_PER_SERVER
    is_accepted = uniflow.dport in WEB_PORTS or get_mean_frame_size(reverse) > _MAX_RESET_BYTES
    return is_accepted and is_known_source and is_occasional


@jit_inline
def has_recent_udp_exchange(context: Table, uniflow: Any, timestamp: float) -> bool:
    """Return whether, by `context` at `timestamp`, either host of `uniflow` has served the other over UDP."""
    source_key, target_key = hash_source(uniflow), hash_target(uniflow)
    for pair_key in (hash_host_pair(source_key, target_key), hash_host_pair(target_key, source_key)):
        if find_counters(context, pair_key, timestamp).counts[LONG_TERM, CounterKind.SERVED_PEERS] > 0.05:
            return True
    return False


@jit_inline
def record_verified_source(context: Table, uniflow: Any, timestamp: float) -> bool:
    """Record in `context` that the source of `uniflow` completed an exchange from its port at `timestamp`.

    Return False if that was already recorded recently.
    """
    port_key = hash_switch_port(uniflow)
    address = get_or_insert_counters(context, combine_hash(port_key, hash_source(uniflow)), timestamp)
    kind = _ARP_INDICATOR if uniflow.proto == ARP else CounterKind.SERVED_PEERS
    if address.counts[LONG_TERM, kind] > 0.5:
        return False
    if uniflow.proto != ARP:
        increment_distinct_count(get_or_insert_counters(context, port_key, timestamp), address, kind)
    set_indicator(address, kind)
    return True

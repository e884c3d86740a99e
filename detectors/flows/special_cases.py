"""The table of traffic that gets no response on its own 5-tuple by design, and so is not scored.

An attacker can imitate each case, so each is bounded: by a rate, or by the traffic that explains it.
"""

from enum import IntEnum, IntFlag, auto
from typing import Any, NamedTuple

import numpy as np

from detectors.flows.addresses import IPV4_PREFIX
from detectors.flows.context import (
    LONG_TERM,
    MINUTE,
    SHORT_TERM,
    count_non_arp_connections,
    find_counters,
    get_or_insert_counters,
    has_recent_udp_exchange,
    hash_host_pair,
    increment_counter,
    increment_distinct_count,
    set_indicator,
)
from detectors.flows.features import CounterKind
from detectors.flows.flow_features import get_mean_frame_size, is_group_address
from detectors.flows.hash_table import Table, combine_hash
from detectors.flows.jit import jit_inline
from detectors.flows.keys import hash_source, hash_switch_port, hash_target
from detectors.flows.packet_timing import MAX_EMPTY_TCP_BYTES
from detectors.flows.parameters import (
    HIGH_PACKET_RATE,
    MAX_EXEMPT_FLOWS,
    MAX_LEASE_REQUESTS,
    MAX_RESETS_PER_SERVICE,
    MAX_TUNNEL_ASYMMETRY,
    MIN_MEAN_FRAGMENT_BYTES,
    MIN_PATH_PROBES,
    MIN_PATH_ROUTERS,
    PROBES_PER_LEASE_REQUEST,
    PROBES_PER_PATH_ERROR,
)
from detectors.flows.ports import (
    DHCP6_CLIENT_PORT,
    DHCP6_SERVER_PORT,
    DHCP_CLIENT_PORT,
    DHCP_SERVER_PORT,
    get_port_rank,
)
from detectors.flows.records import ARP, ICMP, ICMP6, IPV6_FRAGMENT, TCP, UDP


class Pattern(IntFlag):
    """What a flow resembles. All but LARGE_FRAGMENTS require that it was not served."""

    DHCP_REPLY = auto()
    LEASE_PROBE = auto()
    GRATUITOUS_ARP = auto()
    NEIGHBOUR_DISCOVERY = auto()
    MULTICAST = auto()
    TUNNEL = auto()
    PATH_PROBE = auto()
    LONE_RESET = auto()
    SERVER_RESPONSE = auto()
    LARGE_FRAGMENTS = auto()


class SpecialCase(NamedTuple):
    """A table row: a flow with `pattern` is not scored, for `reason`.

    If `is_rate_bounded`, that holds only below HIGH_PACKET_RATE and MAX_EXEMPT_FLOWS.
    """

    pattern: Pattern
    is_rate_bounded: bool
    reason: str


SPECIAL_CASES = tuple(SpecialCase(*row) for row in (
    (Pattern.DHCP_REPLY, True, "a DHCP server answers a broadcast from 0.0.0.0 at another address"),
    (Pattern.LEASE_PROBE, True, "a DHCP server and its client check that nobody answers at a free address"),
    (Pattern.GRATUITOUS_ARP, True, "an announcement of the sender's own address expects no reply"),
    (Pattern.NEIGHBOUR_DISCOVERY, True, "a solicitation goes to a group, and is answered by one address"),
    (Pattern.MULTICAST, True, "a group has many senders, and never answers from the group's address"),
    (Pattern.TUNNEL, False, "VXLAN and Geneve hash the source port, and both peers send to one port"),
    (Pattern.PATH_PROBE, True, "the routers on the path answer mtr and traceroute, with ICMP errors"),
    (Pattern.LONE_RESET, True, "a reset gets no reply, so it probes nothing; it is backscatter of spoofing"),
    (Pattern.SERVER_RESPONSE, True, "it comes from the port of a service that has served clients"),
    (Pattern.LARGE_FRAGMENTS, False, "fragments have no ports, and their UDP exchange is scored itself"),
))  # fmt: skip
_RATE_BOUNDED_PATTERNS = sum(case.pattern.value for case in SPECIAL_CASES if case.is_rate_bounded)
_UNBOUNDED_PATTERNS = sum(case.pattern.value for case in SPECIAL_CASES if not case.is_rate_bounded)


class _RowType(IntEnum):
    """The context rows of this module. The values exceed every protocol number, to keep the keys distinct."""

    EXEMPT_FLOWS = 1000
    LEASE_REQUESTS = auto()
    LEASE_PROBES = auto()
    DATAGRAMS = auto()
    PATH_ERRORS = auto()
    PATH_ROUTER = auto()
    PATH_PROBES = auto()
    RESETS = auto()


_COUNT, _INDICATOR = CounterKind.CONNECTIONS, CounterKind.PEERS


@jit_inline
def match_special_case(context: Table, uniflow: Any, flow: Any, rate: float, timestamp: float) -> bool:
    """Record `flow` in `context` at `timestamp`, and return whether a row of SPECIAL_CASES exempts it.

    `uniflow` is its forward direction, and `rate` its packets per second.
    """
    patterns = Pattern.LARGE_FRAGMENTS.value * _is_large_fragment_flow(context, uniflow, rate, timestamp)
    if not flow.served:
        patterns |= _match_unserved_patterns(context, uniflow, flow, timestamp)
    if patterns & _UNBOUNDED_PATTERNS:
        return True
    if not patterns & _RATE_BOUNDED_PATTERNS or rate >= HIGH_PACKET_RATE:
        return False
    exempt = _add_count(context, hash_switch_port(flow), _RowType.EXEMPT_FLOWS.value, 1.0, timestamp)
    return exempt.counts[SHORT_TERM, _COUNT] <= MAX_EXEMPT_FLOWS


@jit_inline
def _match_unserved_patterns(context: Table, uniflow: Any, flow: Any, timestamp: float) -> int:
    patterns = Pattern.MULTICAST.value * is_group_address(flow)
    if flow.proto == UDP:
        patterns |= Pattern.DHCP_REPLY.value * _record_dhcp(context, flow, timestamp)
        patterns |= Pattern.TUNNEL.value * _is_tunnel(context, flow, timestamp)
    elif flow.proto == TCP:
        if uniflow.only_resets:
            patterns |= Pattern.LONE_RESET.value * _is_backscatter(context, flow, timestamp)
        elif not uniflow.sent_request:
            service_key = combine_hash(hash_source(flow), combine_hash(flow.proto, flow.sport))
            client_count = find_counters(context, service_key, timestamp).counts[
                LONG_TERM, CounterKind.SERVED_PEERS
            ]
            patterns |= Pattern.SERVER_RESPONSE.value * (client_count > 0.05)
    elif flow.proto == ARP and flow.src_lo == flow.dst_lo:
        patterns |= Pattern.GRATUITOUS_ARP.value
    elif uniflow.sent_request:
        patterns |= Pattern.LEASE_PROBE.value * _is_lease_probe(context, flow, timestamp)
    elif flow.proto == ICMP6 and get_mean_frame_size(uniflow) <= MAX_EMPTY_TCP_BYTES:
        patterns |= Pattern.NEIGHBOUR_DISCOVERY.value  # an ICMPv6 error quotes a packet, and so is larger
    elif flow.proto == ICMP or flow.proto == ICMP6:
        _record_path_errors(context, flow, timestamp)
    if flow.proto == UDP or (flow.proto == TCP and uniflow.sent_request):
        patterns |= Pattern.PATH_PROBE.value * _is_path_probe(context, flow, timestamp)
    return patterns


@jit_inline
def _add_count(context: Table, key: Any, row_type: int, amount: float, timestamp: float) -> Any:
    row = get_or_insert_counters(context, combine_hash(key, row_type), timestamp)
    increment_counter(row, _COUNT, amount)
    return row


@jit_inline
def _record_dhcp(context: Table, flow: Any, timestamp: float) -> bool:
    """Count a client's broadcasts, mark a server, and return whether `flow` is a server's reply."""
    if flow.dport == DHCP_SERVER_PORT and not flow.src_hi and np.int64(flow.src_lo) == IPV4_PREFIX:
        packet_count = np.float64(flow.new_packets)
        _add_count(context, np.uint64(flow.vlan), _RowType.LEASE_REQUESTS.value, packet_count, timestamp)
    is_reply = flow.sport == DHCP_SERVER_PORT and flow.dport == DHCP_CLIENT_PORT
    if is_reply:
        set_indicator(
            _add_count(context, hash_source(flow), _RowType.LEASE_PROBES.value, 0.0, timestamp), _INDICATOR
        )
    return is_reply or (flow.sport == DHCP6_SERVER_PORT and flow.dport == DHCP6_CLIENT_PORT)


@jit_inline
def _is_lease_probe(context: Table, flow: Any, timestamp: float) -> bool:
    """A server probes before its first reply, so any host has an allowance for a few seconds."""
    requests = find_counters(context, combine_hash(flow.vlan, _RowType.LEASE_REQUESTS.value), timestamp)
    if requests.counts[MINUTE, _COUNT] < 0.1:
        return False
    new_count = np.float64(flow.new_connections)
    probes = _add_count(context, hash_source(flow), _RowType.LEASE_PROBES.value, new_count, timestamp)
    is_server = probes.counts[LONG_TERM, _INDICATOR] > 0.05
    request_count = min(requests.counts[MINUTE if is_server else SHORT_TERM, _COUNT], MAX_LEASE_REQUESTS)
    return probes.counts[MINUTE, _COUNT] <= PROBES_PER_LEASE_REQUEST * request_count


@jit_inline
def _is_tunnel(context: Table, flow: Any, timestamp: float) -> bool:
    """Return whether the target sends comparably many unanswered flows to the same port of the source."""
    source_key, target_key, row_type = hash_source(flow), hash_target(flow), _RowType.DATAGRAMS.value
    if flow.sport == flow.dport or source_key == target_key:
        return False
    forward_key = combine_hash(hash_host_pair(source_key, target_key), flow.dport)
    reverse_key = combine_hash(hash_host_pair(target_key, source_key), flow.dport)
    sent = _add_count(context, forward_key, row_type, 1.0, timestamp)
    received = find_counters(context, combine_hash(reverse_key, row_type), timestamp)
    return sent.counts[MINUTE, _COUNT] <= MAX_TUNNEL_ASYMMETRY * received.counts[MINUTE, _COUNT]


@jit_inline
def _record_path_errors(context: Table, flow: Any, timestamp: float) -> None:
    """Count the ICMP errors of `flow` for their recipient, unless that has contacted their sender."""
    router_key, host_key = hash_source(flow), hash_target(flow)
    contacts = find_counters(context, hash_host_pair(host_key, router_key), timestamp)
    if count_non_arp_connections(contacts) < 0.1:
        errors = _add_count(
            context, host_key, _RowType.PATH_ERRORS.value, np.float64(flow.new_packets), timestamp
        )
        router = _add_count(
            context, hash_host_pair(router_key, host_key), _RowType.PATH_ROUTER.value, 0.0, timestamp
        )
        increment_distinct_count(errors, router, _INDICATOR)
        set_indicator(router, _INDICATOR)


@jit_inline
def _is_path_probe(context: Table, flow: Any, timestamp: float) -> bool:
    """A path trace repeats one destination port, or varies it among the ephemeral UDP ports."""
    source_key = hash_source(flow)
    errors = find_counters(context, combine_hash(source_key, _RowType.PATH_ERRORS.value), timestamp)
    if errors.counts[MINUTE, _INDICATOR] < MIN_PATH_ROUTERS:
        return False
    port = -1 if flow.proto == UDP and get_port_rank(flow.dport) == 2 else np.int64(flow.dport)
    destination_key = combine_hash(hash_host_pair(source_key, hash_target(flow)), port)
    new_count = np.float64(flow.new_connections)
    probes = _add_count(context, destination_key, _RowType.PATH_PROBES.value, new_count, timestamp)
    max_count = PROBES_PER_PATH_ERROR * errors.counts[MINUTE, _COUNT]
    return MIN_PATH_PROBES < probes.counts[MINUTE, _COUNT] <= max_count


@jit_inline
def _is_backscatter(context: Table, flow: Any, timestamp: float) -> bool:
    """Backscatter goes to random ports, and a reset flood to one service."""
    service_key = combine_hash(hash_target(flow), flow.dport)
    reset_count = np.float64(max(flow.new_connections, 1))
    resets = _add_count(context, service_key, _RowType.RESETS.value, reset_count, timestamp)
    return resets.counts[MINUTE, _COUNT] <= MAX_RESETS_PER_SERVICE


@jit_inline
def _is_large_fragment_flow(context: Table, uniflow: Any, rate: float, timestamp: float) -> bool:
    """Most fragments are large, so a fast flow of small ones does not match."""
    is_portless_udp = uniflow.proto == UDP and not (uniflow.sport or uniflow.dport)
    if not (is_portless_udp or uniflow.proto == IPV6_FRAGMENT):
        return False
    min_size = MIN_MEAN_FRAGMENT_BYTES if rate >= HIGH_PACKET_RATE else MAX_EMPTY_TCP_BYTES
    return get_mean_frame_size(uniflow) > min_size and has_recent_udp_exchange(context, uniflow, timestamp)

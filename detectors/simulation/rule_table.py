"""The virtual switch's rules: drops and their samples, meters, and the table of recorded SYNs."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from detectors.flows.hash_table import HashTable, Table, combine_hash, find_row, get_or_insert_row
from detectors.flows.jit import jit_inline
from detectors.flows.keys import hash_uniflow
from detectors.flows.records import TCP, Records
from detectors.rules import Rule, compile_rules, match_headers
from detectors.simulation.delivery_stats import get_offender_rule
from detectors.simulation.enforcement import get_precedence
from detectors.simulation.parameters import (
    MAX_RECORDED_SYNS,
    MAX_UNSAMPLED_AGE_SECONDS,
    RETRANSMISSION_RATE_FACTOR,
    SAMPLE_BURST_PACKETS,
    SAMPLE_PACKETS_PER_SECOND,
    SAMPLE_WINDOW_PACKETS,
    SYN_TIMEOUT_SECONDS,
)

_METER = np.dtype([(name, "f8") for name in ("rate", "burst", "tokens", "refilled_at")])
_RULE_STATE = np.dtype(
    [
        ("meter", _METER),  # of a drop rule: selects the sample
        ("retransmission_meter", _METER),
        ("is_drop", "i8"),
        ("sample_period", "f8"),
        ("next_window_time", "f8"),
        ("unsampled_at", "f8"),
        ("unsampled_packets", "i8"),  # dropped since the last sampled packet
        ("unsampled_bytes", "i8"),
    ]
)

_match_headers = jit_inline(match_headers)


class RuleArrays(NamedTuple):
    """The arrays of a `RuleTable`, for compiled code. Matches are sorted by port, then by precedence."""

    matches: Records
    exemptions: Records
    states: Records
    offender_matches: Records
    recorded_syns: Table
    syn_expiry_times: Records  # a ring buffer that bounds `recorded_syns`; the last element is its index


class RuleTable:
    """The installed rules, compiled into `arrays`. `sample_period` is from `compute_sample_period`."""

    def __init__(self, sample_period: float) -> None:
        self._sample_period = sample_period
        self._rules: list[Rule] = []
        self._states = np.zeros(0, _RULE_STATE)
        self._recorded_syns = HashTable([], SYN_TIMEOUT_SECONDS, 2 * MAX_RECORDED_SYNS)
        self._syn_expiry_times = np.zeros(MAX_RECORDED_SYNS + 1)
        self.set_rules([])

    def set_rules(self, rules: Iterable[Rule]) -> None:
        """Replace all rules with `rules`. A rule that stays installed keeps the state of its meters."""
        previous_states = dict(zip(self._rules, self._states.tolist(), strict=True))
        self._rules = sorted(rules, key=lambda rule: (rule.switch_port, -get_precedence(rule), rule.rate))
        states = [previous_states.get(rule) or self._create_state(rule) for rule in self._rules]
        self._states = np.array(states, _RULE_STATE)
        self._records_syns = any(rule.new_connections_only for rule in self._rules)
        offender_matches, _ = compile_rules(filter(None, map(get_offender_rule, self._rules)))
        self.arrays = RuleArrays(
            *compile_rules(self._rules),
            self._states,
            offender_matches,
            self._recorded_syns.arrays,
            self._syn_expiry_times,
        )

    def reserve_syns(self, now: float, syn_count: int) -> float:
        """Make space for `syn_count` SYNs that are sent after `now`, and return the capacity for SYNs."""
        if not self._records_syns:
            return np.inf
        self.arrays = self.arrays._replace(recorded_syns=self._recorded_syns.reserve_rows(now, syn_count))
        return self._recorded_syns.capacity

    def _create_state(self, rule: Rule) -> tuple[Any, ...]:
        is_drop, retransmission_rate = rule.action == "drop", RETRANSMISSION_RATE_FACTOR * rule.rate
        rate, burst = (SAMPLE_PACKETS_PER_SECOND, SAMPLE_BURST_PACKETS) if is_drop else (rule.rate, rule.rate)
        meters = (rate, burst, burst, 0), (*[retransmission_rate] * 3, 0)  # a new meter's bucket is full
        return *meters, is_drop, self._sample_period, np.inf, 0, 0, 0


@jit_inline
def find_rule(matches: Records, exemptions: Records, entry: Any) -> int:
    """Return the index of the first of `matches` that applies to the packets of `entry`, or -1."""
    low, high = 0, len(matches)
    while low < high:
        middle = (low + high) // 2
        if (matches[middle].switch, matches[middle].port) < (entry.switch, np.uint64(entry.port)):
            low = middle + 1
        else:
            high = middle
    for index in range(low, len(matches)):
        match = matches[index]
        if match.port != entry.port or match.switch != entry.switch:
            break
        if (entry.opener or not match.new_connections_only) and _match_headers(match, exemptions, entry):
            return index
    return -1


@jit_inline
def _take_tokens(meter: Any, packet_count: int, now: float) -> int:
    """Return how many of `packet_count` packets pass `meter` at `now`."""
    meter.tokens = min(meter.burst, meter.tokens + meter.rate * max(now - meter.refilled_at, 0))
    meter.refilled_at = max(now, meter.refilled_at)
    passed_count = min(packet_count, int(meter.tokens))
    meter.tokens -= passed_count
    return passed_count


@jit_inline
def apply_rate_limit(
    rules: RuleArrays, rule_index: int, entry: Any, packet_count: int, now: float, would_retransmit: bool
) -> int:
    """Return how many of `packet_count` packets of `entry` pass the limit at `rule_index` of `rules`.

    `would_retransmit` is true for a client that completes its handshake in the trace. The trace has no
    retransmission of its SYN, because the SYN was delivered when the trace was recorded.
    """
    state = rules.states[rule_index]
    if not (rules.matches[rule_index].new_connections_only and entry.proto == TCP):
        return _take_tokens(state.meter, packet_count, now)
    key = combine_hash(hash_uniflow(entry, False), entry.port)
    syn = find_row(rules.recorded_syns, key)
    if syn.key and now - syn.last_seen < SYN_TIMEOUT_SECONDS:
        return _take_tokens(state.retransmission_meter, packet_count, now)
    ring_index = int(rules.syn_expiry_times[-1])
    if rules.syn_expiry_times[ring_index] > now:  # the table is full
        return _take_tokens(state.meter, packet_count, now)
    rules.syn_expiry_times[ring_index] = now + SYN_TIMEOUT_SECONDS
    rules.syn_expiry_times[-1] = (ring_index + 1) % MAX_RECORDED_SYNS
    get_or_insert_row(rules.recorded_syns, key, now).last_seen = now
    passed_count = _take_tokens(state.meter, 1, now)
    retransmission_count = max(packet_count - 1, int(would_retransmit and not passed_count))
    return passed_count + _take_tokens(state.retransmission_meter, retransmission_count, now)


@jit_inline
def sample_dropped_packets(
    state: Any, packet_count: int, byte_count: int, now: float, has_counter: bool
) -> tuple[int, int]:
    """Return the packets and bytes to count for one flow, of those that the rule with `state` drops at `now`.

    A flow that is sampled repeatedly, or before (`has_counter`), also stands for the unsampled packets.
    """
    if now - state.unsampled_at > MAX_UNSAMPLED_AGE_SECONDS:
        state.unsampled_packets = state.unsampled_bytes = 0
    sampled_count = _take_tokens(state.meter, packet_count, now)
    if sampled_count < packet_count:
        if now >= state.next_window_time:
            state.meter.burst = state.meter.tokens = SAMPLE_WINDOW_PACKETS
            sampled_count += _take_tokens(state.meter, packet_count - sampled_count, now)
            state.next_window_time = np.inf
        state.next_window_time = min(state.next_window_time, now + state.sample_period)
    if not sampled_count:
        state.unsampled_packets += packet_count
        state.unsampled_bytes += byte_count
        state.unsampled_at = now
        return 0, 0
    if has_counter or packet_count > 1:
        packet_count += state.unsampled_packets
        byte_count += state.unsampled_bytes
    state.unsampled_packets = state.unsampled_bytes = 0
    return packet_count, byte_count

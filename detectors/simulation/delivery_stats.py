"""Counts of the attack packets and bystander packets that were sent, and that were delivered."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from detectors.flows.jit import jit_inline, jit_kernel
from detectors.flows.keys import hash_source, hash_target
from detectors.flows.records import ARP, ATTACK, BENIGN, Records
from detectors.rules import Rule, RuleScope

ATTACK_TOTAL, ATTACK_PASSED, BYSTANDER_TOTAL, BYSTANDER_PASSED = range(4)
# Only the virtual switch has these totals. Unsampled packets are dropped, and missing from the counters.
OFFENDER_BENIGN_TOTAL, OFFENDER_BENIGN_PASSED, DROPPED_TOTAL, UNSAMPLED_TOTAL = range(4, 8)


def get_offender_rule(rule: Rule) -> Rule | None:
    """Return a rule that matches all packets of the offender of `rule`, or None if it has no one offender.

    The benign packets that match it while `rule` is enforced are the `offender_benign_packets`.

    >>> get_offender_rule(Rule("drop", 1, 4, src="10.0.0.1", dst="10.0.0.2")).dst is None
    True
    """
    if rule.scope is RuleScope.VICTIM:
        return None
    # The `src` of an ARP rule is the address that the offender claims, not its own.
    source = None if rule.mac and rule.protocol == ARP else rule.src
    return Rule("drop", rule.switch, rule.port, rule.mac, source)


def find_attacker_keys(chunks: Iterable[Records]) -> Records:
    """Return the sorted keys of the hosts that send any attack in `chunks` of EXCHANGE records."""
    key_arrays = [np.zeros(0, "u8")]
    for chunk in chunks:
        keys = np.empty(len(chunk), "u8")
        key_arrays.append(np.unique(keys[: _write_attacker_keys(chunk, keys)]))
    return np.unique(np.concatenate(key_arrays))


@jit_kernel
def _write_attacker_keys(exchanges: Records, keys: Records) -> int:
    key_count = 0
    for index in range(len(exchanges)):
        keys[key_count] = _get_host_keys(exchanges[index])[0]
        key_count += exchanges[index].label >= ATTACK
    return key_count


@jit_inline
def _get_host_keys(exchange: Any) -> tuple[int, int]:
    """Return the keys of source and destination: their MACs if known, because addresses may be spoofed."""
    if exchange.mac:
        return exchange.mac, exchange.dst_mac
    return hash_source(exchange), hash_target(exchange)


@jit_inline
def add_delivery_counts(
    totals: Records, attacker_keys: Records, exchange: Any, reverse: bool, sent_count: int, passed_count: int
) -> None:
    """Add `sent_count` and `passed_count` packets of `exchange`, in direction `reverse`, to `totals`.

    A benign exchange counts as bystander traffic only if neither of its hosts is in `attacker_keys`.
    """
    if exchange.label >= ATTACK and not reverse:
        totals[ATTACK_TOTAL] += sent_count
        totals[ATTACK_PASSED] += passed_count
    elif exchange.label == BENIGN:
        source_key, target_key = _get_host_keys(exchange)
        if not (_has_key(attacker_keys, source_key) or _has_key(attacker_keys, target_key)):
            totals[BYSTANDER_TOTAL] += sent_count
            totals[BYSTANDER_PASSED] += passed_count


@jit_inline
def _has_key(sorted_keys: Records, key: int) -> bool:
    low, high = 0, len(sorted_keys)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if sorted_keys[middle] < key else (low, middle)
    return low < len(sorted_keys) and sorted_keys[low] == key

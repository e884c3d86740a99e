"""Derives the initiator, the requests and the resets of flow records from their cumulative TCP flags."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from detectors.flows.records import TCP, Records, reverse_direction
from detectors.traces.cell_values import Mask
from detectors.traces.exchanges import is_from_server_port, is_ipv6
from detectors.traces.parameters import MAX_INFERRED_SYNS

FIN, SYN, RST, PSH, ACK = 0x01, 0x02, 0x04, 0x08, 0x10
UNKNOWN_FLAGS = 0  # the record has no flags, so they are inferred from its sizes
_FLAG_LETTERS = frozendict(F=FIN, S=SYN, R=RST, P=PSH, A=ACK)
_ALL_FLAGS = FIN | SYN | RST | PSH | ACK
_MAX_SYN_BYTES, _MAX_RESET_BYTES = 78, 60  # IPv4 frames: with all usual options, and with Ethernet padding

type Flags = NDArray[Any]


def parse_flag_letters(text: str) -> int:
    """Return the bit mask of the flags whose initials are in `text`, such as "...AP.SF"."""
    return sum(flag for letter, flag in _FLAG_LETTERS.items() if letter in text)


def apply_tcp_flags(exchanges: Records, flags: Flags, reverse_flags: Flags, is_ambiguous: Mask) -> None:
    """Reverse `exchanges` in place where the source is not the initiator, and set their TCP fields.

    Args:
        exchanges: Records with their counters. `request_packets` of other protocols is kept.
        flags: The union of the flags that the source sent, or `UNKNOWN_FLAGS`.
        reverse_flags: The same for the destination.
        is_ambiguous: Whether the meter does not know which side sent the first packet.
    """
    is_tcp = exchanges["proto"] == TCP
    flags, reverse_flags = is_tcp * (flags & _ALL_FLAGS), is_tcp * (reverse_flags & _ALL_FLAGS)
    sizes, reverse_sizes = _compute_mean_sizes(exchanges)
    precedence = _rank_flags(flags, sizes) - _rank_flags(reverse_flags, reverse_sizes)
    # Without flags, a SYN with options is larger than the reset that refuses it.
    is_probe = is_tcp & (flags == UNKNOWN_FLAGS) & (np.maximum(sizes, reverse_sizes) <= _MAX_SYN_BYTES)
    is_probe &= is_ambiguous & (exchanges["packets"] == exchanges["reverse_packets"])
    precedence += is_probe * np.sign(sizes - reverse_sizes).astype(int)
    # A single SYN-ACK answers the other direction, whose flags a merged nfdump record does not have.
    precedence -= (
        is_ambiguous & (flags == SYN | ACK) & (exchanges["packets"] == 1) & (reverse_flags == UNKNOWN_FLAGS)
    )
    is_from_responder = np.where(precedence, precedence < 0, is_ambiguous & is_from_server_port(exchanges))
    should_reverse = (exchanges["packets"] == 0) | (is_from_responder & (exchanges["reverse_packets"] > 0))
    reverse_direction(exchanges, np.flatnonzero(should_reverse))
    flags, reverse_flags = np.where(should_reverse, (reverse_flags, flags), (flags, reverse_flags))
    sizes, reverse_sizes = np.where(should_reverse, (reverse_sizes, sizes), (sizes, reverse_sizes))

    packets, reverse_packets = exchanges["packets"], exchanges["reverse_packets"]
    may_be_response = is_ambiguous & (reverse_packets == 0) & is_from_server_port(exchanges)
    is_failed = (sizes <= _MAX_SYN_BYTES) & (reverse_sizes <= _MAX_RESET_BYTES)
    is_failed &= (packets <= MAX_INFERRED_SYNS) & ((reverse_packets == 0) | (reverse_packets == packets))
    is_failed &= (flags == UNKNOWN_FLAGS) & ~may_be_response
    inferred_flags = np.select(
        [is_failed, (packets >= 2) & (reverse_packets >= 1)], [SYN, SYN | PSH | ACK], ACK
    )
    flags = np.where(flags == UNKNOWN_FLAGS, inferred_flags, flags)
    reverse_flags = np.where(is_failed, RST | ACK, reverse_flags)

    is_lone_syn_ack = (reverse_packets == 0) & (flags & ACK > 0) & (may_be_response | (flags == SYN | ACK))
    has_syn = (flags & SYN > 0) & ~is_lone_syn_ack
    requests = np.where(flags == SYN, packets, has_syn)
    exchanges["request_packets"] = np.where(is_tcp, requests, exchanges["request_packets"])
    exchanges["reset"] = is_tcp & (_has_only_resets(flags, sizes) | (flags == SYN | RST))
    exchanges["reverse_reset"] = (
        is_tcp & (reverse_packets > 0) & _has_only_resets(reverse_flags, reverse_sizes)
    )


def _compute_mean_sizes(exchanges: Records) -> list[NDArray[np.float64]]:
    """Return the mean frame sizes of both directions of `exchanges`, as if their IP headers were IPv4's."""
    extra_bytes = 20 * is_ipv6(exchanges)
    return [
        exchanges[f"{prefix}bytes"] / np.maximum(exchanges[f"{prefix}packets"], 1) - extra_bytes
        for prefix in ("", "reverse_")
    ]


def _has_only_resets(flags: Flags, mean_sizes: NDArray[np.float64]) -> Mask:
    return (flags | ACK == RST | ACK) & (mean_sizes <= _MAX_SYN_BYTES)


def _rank_flags(flags: Flags, mean_sizes: NDArray[np.float64]) -> NDArray[np.int64]:
    """Return 1 for a direction with a SYN and no ACK, -1 for one of resets only, and otherwise 0."""
    return (flags & (SYN | ACK) == SYN).astype(np.int64) - _has_only_resets(flags, mean_sizes)

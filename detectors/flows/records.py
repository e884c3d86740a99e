"""The NumPy record types that carry traffic from the switch to the detectors.

    EXCHANGE --(a switch, real or virtual)--> ENTRY --(the connection tracker)--> FLOW + features

Times are seconds, and sizes are whole Ethernet frames without the checksum, as OpenFlow counts them.
A *request* is a TCP SYN without ACK, an ICMP echo request or an ARP request.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Records = NDArray[Any]
Matrix = NDArray[np.float32]

# Values of `proto`: the IP protocol numbers, and two pseudo-protocols beyond their range.
ICMP, TCP, UDP, ICMP6, SCTP = 1, 6, 17, 58, 132
IPV6_FRAGMENT = 44  # what a switch reports for every IPv6 fragment but the first
ARP = 256  # `src` and `dst` are the sender's and the target's protocol addresses
OVERFLOW = 257  # a port's total traffic beyond the counting table's limit; it has no addresses

# Values of `label`. Any value from ATTACK up is an attack, and indexes the trace's class names.
UNLABELLED, BENIGN, ATTACK = -1, 0, 1

# Values of `source`: the origin of a flow's label.
NO_LABEL_SOURCE = 0
TRUTH = 1  # an operator or a labelled trace
PRESUMED_BENIGN = 2  # no evidence accumulated against the sender during the quarantine
PSEUDO_LABEL = 3  # a high-confidence prediction of NetSight

HEADERS = [
    ("mac", "u8"),  # the source MAC; 0 if the trace has no MACs
    ("dst_mac", "u8"),
    ("src_hi", "u8"),
    ("src_lo", "u8"),
    ("dst_hi", "u8"),
    ("dst_lo", "u8"),
    ("vlan", "u2"),  # 0 if untagged
    ("proto", "u2"),
    ("sport", "u2"),  # ports are 0 unless the protocol is TCP, UDP or SCTP
    ("dport", "u2"),
]
# Pairs of fields that are swapped in the reverse direction.
MIRRORED_HEADERS = [("mac", "dst_mac"), ("src_hi", "dst_hi"), ("src_lo", "dst_lo"), ("sport", "dport")]
_MIRRORED_COUNTERS = [("packets", "reverse_packets"), ("bytes", "reverse_bytes"), ("reset", "reverse_reset")]
SWITCH_PORT_FIELDS = [("switch", "u8"), ("port", "u4")]  # the edge port where the sender is attached

# One record of a trace: a packet, a row of a connection log, or a counter's increase between two polls.
# `packet_timing` defines when each of its packets is sent.
EXCHANGE = np.dtype(
    [
        *HEADERS,
        *SWITCH_PORT_FIELDS,  # 0 unless the trace is a recording
        ("start", "f8"),
        ("bytes", "i8"),
        ("reverse_bytes", "i8"),
        ("duration", "f4"),
        ("packets", "i4"),  # at least 1
        ("reverse_packets", "i4"),
        ("request_packets", "i4"),  # the number of leading forward packets that are requests
        ("label", "i2"),  # of the forward packets; reverse packets count as benign only if these are
        ("reset", "?"),  # the packets after the requests are known to be TCP resets
        ("reverse_reset", "?"),
        ("was_blocked", "?"),  # a rule matched these packets when they were recorded
    ],
    align=True,
)

# A flow entry's cumulative counters. A uniflow has up to three entries: requests, resets and other packets.
# The field names are the column names of recordings, and must not change.
ENTRY = np.dtype(
    [
        *HEADERS,
        *SWITCH_PORT_FIELDS,
        ("opener", "?"),  # the entry counts requests
        ("reset", "?"),  # the entry counts TCP resets
        ("blocked", "?"),  # counted in a separate table, before a drop rule or a meter
        ("label", "i2"),  # UNLABELLED from a real switch
        ("packets", "i8"),
        ("bytes", "i8"),
        ("age", "f8"),  # seconds since the switch created the entry
    ],
    align=True,
)

# A connection at the time that it is scored, with its initiator as the source.
FLOW = np.dtype(
    [
        *HEADERS,
        *SWITCH_PORT_FIELDS,
        ("label", "i2"),
        ("source", "u1"),
        ("blocked", "?"),
        ("timestamp", "f8"),
        ("start_time", "f8"),
        ("reply_mac", "u8"),  # the MAC to which the response or reset was addressed; 0 without one
        ("previous_score_time", "f8"),  # at the first score, the start of the connection
        # The increase since the previous score, or the totals at the first.
        ("new_packets", "f4"),
        ("new_bytes", "f4"),
        ("new_reverse_bytes", "f4"),
        ("new_connections", "i4"),  # 1 at the first score and then 0, unless the 5-tuple is reused
        ("served", "?"),  # payload was returned or acknowledged
        ("is_request", "?"),  # the initiator sent a request
        ("is_first_score", "?"),
        ("is_stale", "?"),  # a slow connection that has been scored often enough to add no more evidence
        ("is_new_service", "?"),  # the sender has not contacted this service recently
        ("is_new_source", "?"),  # one of the first few connections from this address
    ],
    align=True,
)

# Values of `method`. Behind a gateway, only a TCP handshake rules out spoofing.
VERIFIED_BY_ARP, VERIFIED_BY_RESPONSE, VERIFIED_BY_HANDSHAKE = range(3)
# A source address that completed a two-way exchange from this switch port, and so is not spoofed there.
VERIFIED_SOURCE = np.dtype(
    [*SWITCH_PORT_FIELDS, ("mac", "u8"), ("src_hi", "u8"), ("src_lo", "u8"), ("method", "u1")], align=True
)


def view_as_void(records: Records) -> Records:
    """Return a view of `records` as opaque items, which NumPy copies many times faster than fields."""
    return records.view(_get_void_dtype(records.itemsize))


@cache
def _get_void_dtype(item_size: int) -> np.dtype[Any]:
    return np.dtype((np.void, item_size))


def copy_records(records: Records) -> Records:
    """Return a copy of the structured array `records`."""
    return view_as_void(records).copy().view(records.dtype)


def concatenate_records(parts: Iterable[Records], dtype: np.dtype[Any]) -> Records:
    """Concatenate `parts`, which are zero or more arrays of the structured `dtype`."""
    items = [view_as_void(part) for part in parts]
    return np.concatenate(items).view(dtype) if items else np.empty(0, dtype)


def reverse_direction(exchanges: Records, indices: NDArray[np.intp]) -> None:
    """Swap source and destination of the `exchanges` at `indices`, in place, and clear `request_packets`."""
    for forward, reverse in (*MIRRORED_HEADERS, *_MIRRORED_COUNTERS):
        forward_column, reverse_column = exchanges[forward], exchanges[reverse]
        forward_column[indices], reverse_column[indices] = reverse_column[indices], forward_column[indices]
    exchanges["request_packets"][indices] = 0


@dataclass(frozen=True, slots=True)
class Flows:
    """A batch of connections: FLOW records in `rows`, and one feature vector for each in `X`.

    Only `X` is ever a model's input. Indexing with a slice, a mask or an index array selects from both.

    >>> flows = Flows(np.zeros(3, FLOW), np.zeros((3, 2), np.float32))
    >>> len(Flows.concatenate([flows, flows[:1]]))
    4
    """

    rows: Records
    X: Matrix

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> Self:
        if isinstance(index, slice):
            return type(self)(self.rows[index], self.X[index])
        return type(self)(view_as_void(self.rows)[index].view(FLOW), self.X[index])

    @classmethod
    def concatenate(cls, parts: list[Flows]) -> Self:
        """Return one batch with the flows of all `parts`, of which there must be at least one."""
        rows = concatenate_records([part.rows for part in parts], FLOW)
        return cls(rows, np.concatenate([part.X for part in parts]))

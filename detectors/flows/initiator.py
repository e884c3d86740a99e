"""The decision table that determines which direction of a connection is its initiator."""

from enum import IntFlag, auto
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from detectors.flows.hash_table import Table
from detectors.flows.jit import jit_inline
from detectors.flows.parameters import CONNECTION_TIMEOUT_SECONDS
from detectors.flows.ports import get_port_rank
from detectors.flows.records import TCP, UDP
from detectors.flows.uniflows import find_reverse_row, has_reverse_request


class Predicate(IntFlag):
    """Properties of a uniflow, relative to its reverse direction."""

    SENT_REQUEST = auto()  # a SYN without ACK, an echo request or an ARP request
    RECEIVED_REQUEST = auto()
    NO_REVERSE = auto()  # the reverse direction is absent, has timed out or consists of resets
    ONLY_RESETS = auto()
    IS_TCP = auto()
    IS_UDP = auto()
    FROM_CLIENT_PORT = auto()  # the source port has a higher rank than the destination port
    FROM_SERVER_PORT = auto()  # the source port has a lower rank
    SIMULTANEOUS = auto()  # the start times differ by less than their measurement error
    STARTED_EARLIER = auto()
    STARTED_LATER = auto()
    FROM_HIGHER_PORT = auto()  # by port number


class InitiatorRule(NamedTuple):
    """A table row: if all predicates in `condition` hold, the result is `is_initiator`, for `reason`."""

    condition: Predicate
    is_initiator: bool
    reason: str


_P = Predicate
# The first matching row decides.
INITIATOR_RULES = tuple(InitiatorRule(*row) for row in (
    (_P.SENT_REQUEST, True, "a request opens a connection"),
    (_P.RECEIVED_REQUEST, False, "the peer opened the connection"),
    (_P.NO_REVERSE | _P.IS_TCP | _P.FROM_SERVER_PORT, False, "a response whose request was not counted"),
    (_P.NO_REVERSE, True, "there is no other candidate"),
    (_P.ONLY_RESETS, False, "otherwise a flood from port 80 would get its victim blocked"),
    (_P.IS_TCP | _P.FROM_CLIENT_PORT, True, "without a SYN, the ports identify the TCP client"),
    (_P.IS_TCP | _P.FROM_SERVER_PORT, False, "without a SYN, the ports identify the TCP server"),
    (_P.IS_UDP | _P.SIMULTANEOUS | _P.FROM_CLIENT_PORT, True, "start times are inconclusive; client port"),
    (_P.IS_UDP | _P.SIMULTANEOUS | _P.FROM_SERVER_PORT, False, "start times are inconclusive; server port"),
    (_P.STARTED_EARLIER, True, "it sent the first packet"),
    (_P.STARTED_LATER, False, "the peer sent the first packet"),
    (_P.FROM_HIGHER_PORT, True, "start times are equal, and clients tend to use the higher port"),
    (_P(0), False, "start times are equal, and the source port is not the higher one"),
))  # fmt: skip


def _build_lookup_array() -> NDArray[np.bool_]:
    """Return the result of INITIATOR_RULES for every bit mask of predicates."""
    masks = np.arange(1 << len(Predicate))
    matches = [masks & rule.condition.value == rule.condition.value for rule in INITIATOR_RULES]
    return np.select(matches, [rule.is_initiator for rule in INITIATOR_RULES], default=False)


_IS_INITIATOR = _build_lookup_array()


@jit_inline
def _evaluate_predicates(uniflows: Table, uniflow: Any, tolerance_seconds: float) -> int:
    reverse = find_reverse_row(uniflows, uniflow)
    has_timed_out = reverse.last_seen < uniflow.start_time - CONNECTION_TIMEOUT_SECONDS
    source_rank, target_rank = get_port_rank(uniflow.sport), get_port_rank(uniflow.dport)
    lead_seconds = reverse.start_time - uniflow.start_time
    return (
        _P.SENT_REQUEST.value * uniflow.sent_request
        | _P.RECEIVED_REQUEST.value * has_reverse_request(uniflows, uniflow)
        | _P.NO_REVERSE.value * (not reverse.packets or has_timed_out or reverse.only_resets)
        | _P.ONLY_RESETS.value * uniflow.only_resets
        | _P.IS_TCP.value * (uniflow.proto == TCP)
        | _P.IS_UDP.value * (uniflow.proto == UDP)
        | _P.FROM_CLIENT_PORT.value * (source_rank > target_rank)
        | _P.FROM_SERVER_PORT.value * (source_rank < target_rank)
        | _P.SIMULTANEOUS.value * (abs(lead_seconds) < tolerance_seconds)
        | _P.STARTED_EARLIER.value * (lead_seconds > 0)
        | _P.STARTED_LATER.value * (lead_seconds < 0)
        | _P.FROM_HIGHER_PORT.value * (uniflow.sport > uniflow.dport)
    )


@jit_inline
def is_initiator(uniflows: Table, uniflow: Any, tolerance_seconds: float) -> bool:
    """Return whether `uniflow`, a row of `uniflows`, initiated its connection.

    Start times that differ by less than `tolerance_seconds` count as simultaneous.
    """
    return _IS_INITIATOR[_evaluate_predicates(uniflows, uniflow, tolerance_seconds)]

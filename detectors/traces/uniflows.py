"""Joins the two unidirectional records of a connection, as NetFlow has them, into one exchange."""

import numpy as np

from detectors.flows.records import EXCHANGE, MIRRORED_HEADERS, Records
from detectors.traces.cell_values import Mask
from detectors.traces.exchanges import hash_connections
from detectors.traces.parameters import MAX_RESPONSE_DELAY_SECONDS
from detectors.traces.tcp_flags import Flags, apply_tcp_flags

_EXCHANGE_FIELDS = list(EXCHANGE.names or ())
# An exchange whose direction and TCP fields are not yet derived from its flags.
FLOW_RECORD = np.dtype(
    [
        *((name, EXCHANGE[name]) for name in _EXCHANGE_FIELDS),
        ("connection_hash", "u8"),  # the sort key that groups both directions
        ("flags", "u1"),
        ("reverse_flags", "u1"),
        ("is_ambiguous", "?"),  # the meter does not know which side sent the first packet
    ],
    align=True,
)


def set_pairing_fields(records: Records, flags: Flags, reverse_flags: Flags, is_ambiguous: Mask) -> None:
    """Set the fields that `FLOW_RECORD` adds to `EXCHANGE`, in `records`."""
    records["flags"], records["reverse_flags"], records["is_ambiguous"] = flags, reverse_flags, is_ambiguous
    records["connection_hash"] = hash_connections(records)


def join_directions(records: Records) -> Records:
    """Return the exchanges for the `FLOW_RECORD` `records`, which include all records of their connections.

    A unidirectional record is joined with the next one of its connection, if that has the opposite direction
    and starts before the first has ended.
    """
    records = records[np.lexsort((records["start"], records["connection_hash"]))]
    first, second = records[:-1], records[1:]
    is_uniflow = records["is_ambiguous"] & (records["reverse_packets"] == 0)
    delays = second["start"] - first["start"]
    is_pair = is_uniflow[:-1] & is_uniflow[1:] & (first["proto"] == second["proto"])
    is_pair &= delays <= first["duration"] + MAX_RESPONSE_DELAY_SECONDS
    for source, destination in MIRRORED_HEADERS:
        is_pair &= (first[source] == second[destination]) & (first[destination] == second[source])
    # Of overlapping candidate pairs, every other one is joined.
    positions = np.arange(len(is_pair))
    run_starts = np.maximum.accumulate(np.where(is_pair, 0, positions + 1))
    indices = np.flatnonzero(is_pair & ((positions - run_starts) % 2 == 0))
    earlier, later = first[indices], second[indices]
    # With equal timestamps the order is arbitrary, and the side that sent echo requests is the initiator.
    is_reversed = later["request_packets"] > earlier["request_packets"]
    forward, reverse = np.where(is_reversed, later, earlier), np.where(is_reversed, earlier, later)
    for name in ("packets", "bytes", "flags"):
        forward[f"reverse_{name}"] = reverse[name]
    forward["start"], forward["label"] = earlier["start"], np.maximum(earlier["label"], later["label"])
    forward["duration"] = np.maximum(earlier["duration"], delays[indices] + later["duration"])
    forward["is_ambiguous"] = delays[indices] == 0
    records[indices] = forward
    records = np.delete(records, indices + 1)
    exchanges = np.zeros(len(records), EXCHANGE)
    exchanges[_EXCHANGE_FIELDS] = records[_EXCHANGE_FIELDS]
    apply_tcp_flags(exchanges, records["flags"], records["reverse_flags"], records["is_ambiguous"])
    return exchanges

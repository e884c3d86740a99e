"""The connection tracker's results for consecutive polls, which the engine can process as one batch."""

from dataclasses import dataclass

import numpy as np

from detectors.flows.records import Flows, Records

POLL = np.dtype(
    [
        ("at", "f8"),
        ("new_packets", "i8"),
        ("new_bytes", "i8"),
        ("unscored_count", "i8"),
        # The lengths of the batch's arrays up to and including this poll.
        ("entry_end", "i8"),
        ("flow_end", "i8"),
        ("verified_end", "i8"),
    ]
)


@dataclass(frozen=True, slots=True)
class PollBatch:
    """The POLL records `polls`, and their concatenated `entries`, `flows` and `verified_sources`."""

    polls: Records
    entries: Records
    flows: Flows
    verified_sources: Records

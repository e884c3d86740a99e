"""Delays flows before they are used for training, so that evidence against an attacker can accumulate."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from detectors.adaptation.parameters import QUARANTINE_SECONDS
from detectors.flows.records import (
    BENIGN,
    NO_LABEL_SOURCE,
    PRESUMED_BENIGN,
    UNLABELLED,
    Flows,
    Records,
    copy_records,
)
from detectors.reservoir import Reservoir

# Returns the mask of the FLOW records that must not be learned as benign.
SuspicionPredicate = Callable[[Records], NDArray[np.bool_]]


class Quarantine:
    """Each review admits up to `max_rows_per_review` newly arrived flows, sampled with `rng`."""

    def __init__(self, max_rows_per_review: int, rng: np.random.Generator) -> None:
        self._arrivals: Reservoir[Flows] = Reservoir(max_rows_per_review, rng, Flows.concatenate)
        self._pending: Flows | None = None
        self._release_times = np.empty(0)

    def add_flows(self, flows: Flows) -> None:
        """Queue the unblocked `flows`. Blocked traffic reflects our own rules, and not the network."""
        is_blocked = flows.rows["blocked"]
        self._arrivals.add(flows[~is_blocked] if is_blocked.any() else flows)

    def review_flows(self, now: float, is_suspected: SuspicionPredicate) -> Flows | None:
        """Return the flows whose quarantine has ended at `now`.

        They are labelled benign, unless `is_suspected` selected them at any review; those are unlabelled.
        """
        if self._arrivals:
            admitted = self._arrivals.take_sample()
            admitted = Flows(copy_records(admitted.rows), admitted.X)
            admitted.rows["label"] = BENIGN
            self._pending = Flows.concatenate([self._pending, admitted]) if self._pending else admitted
            release_times = np.full(len(admitted), now + QUARANTINE_SECONDS)
            self._release_times = np.append(self._release_times, release_times)
        if not (pending := self._pending):
            return None
        is_tainted = is_suspected(pending.rows) | (pending.rows["source"] != PRESUMED_BENIGN)
        pending.rows["label"][is_tainted], pending.rows["source"][is_tainted] = UNLABELLED, NO_LABEL_SOURCE
        released_count = self._release_times.searchsorted(now, "right")
        self._pending, self._release_times = pending[released_count:], self._release_times[released_count:]
        return pending[:released_count]

"""A bounded sample of the flows, shared fairly between their senders.

A flow belongs to a sender, a MAC, an edge port and the network. Each of these has a quota, and the flows of
any that exceeds its quota are subsampled at random. Served and failed connections have separate quotas, so
benign traffic cannot displace probes. The failed connections of a sender within its quota are always
sampled, so that a slow scan is seen in full.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from detectors.flows.hash_table import combine_hash
from detectors.flows.jit import jit_inline, jit_kernel
from detectors.flows.keys import hash_source, hash_switch_port
from detectors.flows.records import (
    FLOW,
    NO_LABEL_SOURCE,
    PRESUMED_BENIGN,
    Flows,
    Matrix,
    Records,
    copy_records,
)
from detectors.scoring.parameters import (
    LOW_LOAD_PORT_FLOWS,
    MAX_SAMPLE_ROWS,
    QUOTA_FLOWS,
    QUOTA_HALF_LIFE_SECONDS,
    SERVED_FLOW_COST,
)

# Loads are counted in one hash table per quota level. A port has few MAC buckets and a MAC few sender
# buckets, so that spoofed addresses collide with one another and leave the rest of the table free.
_SLOT_COUNT, _MAC_BUCKETS_PER_PORT, _SENDER_BUCKETS_PER_MAC = 1 << 17, 16, 256
_SENDER_LEVEL, _PORT_LEVEL = 0, 2  # indices into QUOTA_FLOWS


class FlowSampler:
    """Samples flows of `feature_count` features under the quotas. `seed` determines the random choices.

    Attributes:
        row_count: The number of flows in the pending sample.
        unsampled_flow_count: The total number of flows that were offered and not sampled.
    """

    def __init__(self, feature_count: int, seed: int) -> None:
        self.row_count = self.unsampled_flow_count = 0
        self._rows = np.zeros(MAX_SAMPLE_ROWS, FLOW)
        self._X = np.zeros((MAX_SAMPLE_ROWS, feature_count), np.float32)
        self._loads = np.full((len(QUOTA_FLOWS), _SLOT_COUNT), 0, np.float32)  # `zeros` defers page faults
        self._rng_state = np.array([seed], np.uint64)
        self._last_decay_time = -np.inf

    def decay_loads(self, now: float) -> None:
        """Decay the loads that are counted against the quotas, if a half-life has passed at `now`."""
        if now - self._last_decay_time >= QUOTA_HALF_LIFE_SECONDS:
            self._loads *= 0.5 ** ((now - self._last_decay_time) / QUOTA_HALF_LIFE_SECONDS)
            self._last_decay_time = now

    def offer_flows(self, flows: Flows) -> None:
        """Count `flows` against the quotas, and add those that are selected to the sample."""
        row_count = _sample_flows(
            flows.rows, flows.X, self._loads, self._rng_state, self._rows, self._X, self.row_count
        )
        self.unsampled_flow_count += len(flows) - (row_count - self.row_count)
        self.row_count = row_count

    def take_sample(self) -> Flows:
        """Return and clear the sample. Flows eligible as benign training data have source PRESUMED_BENIGN."""
        row_count, self.row_count = self.row_count, 0
        return Flows(copy_records(self._rows[:row_count]), self._X[:row_count].copy())


@jit_inline
def _get_load_slots(row: Any) -> tuple[int, int, int, int]:
    """Return the slots that count the load of the sender, MAC, port and network of the flow `row`."""
    flow_class = row.served + 2 * row.blocked
    port_hash = combine_hash(hash_switch_port(row), flow_class)
    mac_hash = combine_hash(port_hash, _get_bucket(_MAC_BUCKETS_PER_PORT, combine_hash(1, row.mac)))
    # New source addresses may be spoofed, so all those of one MAC count as one sender.
    if row.is_new_source and not row.served:
        sender_bucket = _SENDER_BUCKETS_PER_MAC
    else:
        sender_bucket = _get_bucket(_SENDER_BUCKETS_PER_MAC, hash_source(row))
    sender_hash = combine_hash(combine_hash(mac_hash, sender_bucket), row.is_new_service)
    return (
        _get_bucket(_SLOT_COUNT, sender_hash),
        _get_bucket(_SLOT_COUNT, mac_hash),
        _get_bucket(_SLOT_COUNT, port_hash),
        flow_class,
    )


@jit_inline
def _get_bucket(bucket_count: int, key: int) -> Any:
    return np.int64(np.uint64(key) >> np.uint64(32)) % bucket_count


@jit_kernel
def _sample_flows(
    rows: Records,
    X: Matrix,
    loads: Matrix,
    rng_state: NDArray[np.uint64],
    sample_rows: Records,
    sample_X: Matrix,
    row_count: int,
) -> int:
    """Append the selected `rows` and `X` to the sample, which holds `row_count`; return its new size."""
    for index in range(len(rows)):
        row = rows[index]
        probability, slots = 1.0, _get_load_slots(row)
        for level in range(len(slots)):
            loads[level, slots[level]] += probability * (SERVED_FLOW_COST if row.served and level else 1.0)
            probability *= QUOTA_FLOWS[level] / max(loads[level, slots[level]], QUOTA_FLOWS[level])
        sender_limit = 0 if row.served else QUOTA_FLOWS[_SENDER_LEVEL]
        is_exempt = loads[_SENDER_LEVEL, slots[_SENDER_LEVEL]] <= sender_limit
        if is_exempt:
            probability = 1.0
        # The second half of the sample is reserved for low-load ports, wherever their flows are in a poll.
        is_low_load_port = loads[_PORT_LEVEL, slots[_PORT_LEVEL]] <= LOW_LOAD_PORT_FLOWS
        capacity = len(sample_rows) if is_low_load_port else len(sample_rows) // 2
        rng_state[0] += np.uint64(1)
        if row_count < capacity and combine_hash(rng_state[0], 0) < probability * 2.0**64:
            sample_rows[row_count] = row
            # A sender with many failed connections may be an attack that no detector has flagged yet.
            sample_rows[row_count].source = PRESUMED_BENIGN if row.served or is_exempt else NO_LABEL_SOURCE
            for column in range(min(X.shape[1], sample_X.shape[1])):
                sample_X[row_count, column] = X[index, column]
            row_count += 1
    return row_count

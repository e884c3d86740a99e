"""Renews a drop by the rate of the blocked traffic, where its scores cannot.

Of an attack that was served, such as password guessing, only the SYNs remain, and they score like the retries
of any blocked client. A flood on one connection outlasts every flood that the model was trained on.
"""

from typing import Any, NamedTuple

import numpy as np

from detectors.events import Block, Renewal
from detectors.flows.parameters import HIGH_PACKET_RATE
from detectors.flows.records import Matrix, Records
from detectors.response import parameters
from detectors.response.block_table import BlockTable
from detectors.response.classification import get_feature
from detectors.response.recent import DecayingCounts

_KEY_FIELDS = ("switch", "port", "src_lo", "dst_lo", "proto", "dport")
_RATE_FEATURE, _RATE_FEATURE_SECONDS = "calls_connections_5", 5


class _BlockedAttack(NamedTuple):
    """The block `block_id` is renewed while the decayed sum of `counted_field` is at least `min_count`."""

    block_id: int
    counted_field: str
    min_count: float


class ContinuedAttacks:
    """Counts the blocked connections or packets of attacks, and renews their blocks in `block_table`."""

    def __init__(self, block_table: BlockTable) -> None:
        self._block_table = block_table
        self._attacks: dict[tuple[int, ...], _BlockedAttack] = {}  # by the values of _KEY_FIELDS
        self._counts = DecayingCounts()

    def add_attack(self, block: Block, row: Any, features: Matrix) -> None:
        """Watch the service of the FLOW record `row`, with `features`, for as long as `block` is active."""
        fraction = parameters.CONTINUED_ATTACK_FRACTION
        if (packet_rate := get_feature(features, "rate")) >= HIGH_PACKET_RATE:
            counted_field, rate = "new_packets", fraction * packet_rate
        elif row["served"] or not get_feature(features, "empty"):
            attack_rate = get_feature(features, _RATE_FEATURE) / _RATE_FEATURE_SECONDS
            counted_field = "new_connections"
            rate = np.clip(fraction * attack_rate, *parameters.CONTINUED_ATTACK_RATES)
        else:
            return
        self._attacks = {
            key: attack
            for key, attack in self._attacks.items()
            if self._block_table.find_block(attack.block_id)
        }
        key = tuple(int(row[field]) for field in _KEY_FIELDS)
        self._attacks[key] = _BlockedAttack(block.id, counted_field, rate * parameters.CHECK_DECAY_SECONDS)

    def renew_blocks(self, now: float, rows: Records) -> list[Renewal]:
        """Count the blocked FLOW records of `rows` at `now`, and return the renewals that they justify."""
        if not (self._attacks and len(self._block_table)):
            return []
        indices = np.flatnonzero(rows["blocked"])[: parameters.MAX_CHECKED_SENDERS]
        columns = (rows[field][indices].tolist() for field in _KEY_FIELDS)
        renewals = []
        for index, key in zip(indices, zip(*columns, strict=True), strict=True):
            if not (attack := self._attacks.get(key)):
                continue
            block, count = self._block_table.find_block(attack.block_id), rows[attack.counted_field][index]
            if block and self._counts.add_count(now, key, float(count)) >= attack.min_count:
                renewals += self._block_table.renew_block(now, block)
        return renewals

"""Finds, for a batch of flows, the active rules that match them or their responses."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detectors.events import Block
from detectors.flows.jit import jit_inline, jit_kernel
from detectors.flows.keys import copy_headers
from detectors.flows.records import FLOW, Records
from detectors.rules import RuleScope, compile_rules, match_headers

_match_headers = jit_inline(match_headers)


class RuleIndex:
    """The compiled rules of `blocks`."""

    def __init__(self, blocks: Iterable[Block]) -> None:
        blocks = sorted(blocks, key=lambda block: block.rule.rate)  # drops precede limits
        self._block_ids = np.array([*(block.id for block in blocks), 0])
        self._compiled_rules = compile_rules(block.rule for block in blocks)
        # A flow does not show the port of its responses, so a port rule stands for its host's MAC.
        self._compiled_response_rules = compile_rules(
            replace(block.rule, mac=block.mac) if block.rule.scope == RuleScope.PORT else block.rule
            for block in blocks
            if block.enforced
            and not block.rule.new_connections_only
            and (block.rule.dst or block.rule.src or block.mac)
        )

    def find_block_ids(self, rows: Records) -> NDArray[Any]:
        """Return the id of the strictest block that matches each of the FLOW records `rows`, or 0."""
        return self._block_ids[_match_rules(self._compiled_rules, rows, False)]

    def find_dropped_responses(self, rows: Records) -> NDArray[np.bool_]:
        """Return a mask of the FLOW records `rows` whose responses an enforced rule matches."""
        return _match_rules(self._compiled_response_rules, rows, True) >= 0


def _match_rules(compiled_rules: tuple[Records, Records], rows: Records, reverse: bool) -> NDArray[np.int64]:
    rule_indices = np.full(len(rows), -1, np.int64)
    _find_first_matches(*compiled_rules, rows, reverse, np.zeros(1, FLOW), rule_indices)
    return rule_indices


@jit_kernel
def _find_first_matches(
    matches: Records, exemptions: Records, rows: Records, reverse: bool, scratch: Records,
    rule_indices: NDArray[np.int64],
) -> None:  # fmt: skip
    headers = scratch[0]
    for index in range(len(rows)):
        row = rows[index]
        copy_headers(headers, row, reverse)
        for rule_index in range(len(matches)):
            match = matches[rule_index]
            is_applicable = reverse or (
                match.switch == row.switch
                and match.port == row.port
                and (row.is_request or row.blocked or not match.new_connections_only)
            )
            if is_applicable and _match_headers(match, exemptions, headers):
                rule_indices[index] = rule_index
                break

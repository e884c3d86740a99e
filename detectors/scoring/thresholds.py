"""Compiled comparisons of scores with their thresholds. NumPy would spend more on calls than on a poll."""

from math import exp
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detectors.contract import Scores, get_logit_offset
from detectors.flows.jit import jit_inline, jit_kernel
from detectors.flows.records import ATTACK, UNLABELLED, Records

_get_logit_offset = jit_inline(get_logit_offset)


def find_evidence(rows: Records, scores: Scores, margin: float = 0.0) -> NDArray[np.bool_]:
    """Mask the `scores` that, plus `margin`, exceed the evidence threshold of their FLOW record in `rows`."""
    mask = np.empty(len(rows), np.bool_)
    _find_evidence(rows, scores, margin, mask)
    return mask


@jit_kernel
def _find_evidence(rows: Records, scores: Scores, margin: float, mask: NDArray[np.bool_]) -> None:
    for index in range(len(rows)):
        score = scores[index] + margin
        mask[index] = score > 0.5 and score > 1 / (1 + exp(-_get_logit_offset(rows[index])))


@jit_kernel
def add_predictions(confusion_matrix: NDArray[Any], rows: Records, scores: Scores) -> int:
    """Add the `scores` of the labelled FLOW `rows` to `confusion_matrix`; return the number of attacks."""
    attack_count = 0
    for index in range(len(rows)):
        label = rows[index].label
        if label != UNLABELLED:
            confusion_matrix[2 * (label >= ATTACK) + (scores[index] > 0.5)] += 1
            attack_count += label >= ATTACK
    return attack_count

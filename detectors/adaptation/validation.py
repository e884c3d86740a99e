"""The regression check that a detector's new weights must pass before they are put in service."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from detectors.adaptation.parameters import (
    CLASS_RECALL_TOLERANCE,
    CLASS_TOLERANCE_FLOWS,
    FALSE_POSITIVE_RATE_TOLERANCE,
    RECALL_TOLERANCE,
)
from detectors.contract import EVIDENCE_LOGIT_OFFSET, SCORE_EPSILON, Scores
from detectors.examples import Examples
from detectors.flows.records import Matrix


class Scorer(Protocol):
    """The part of a detector that validation uses."""

    def score(self, X: Matrix) -> Scores:
        """Return the probability that each row of `X` is an attack."""


@dataclass(frozen=True, slots=True)
class ValidationMetrics:
    """A detector's `recall` and `false_positive_rate` on a validation set, weighted by evidence.

    A flow counts for the evidence that its score gives, up to one unit: 0 at the evidence threshold (0.73)
    and 1 from 0.88. A model that classifies correctly, but with scores too low to block, thus has low recall.
    `true_positives` and `attack_counts` are indexed by attack class.
    """

    recall: float
    false_positive_rate: float
    true_positives: NDArray[Any]
    attack_counts: NDArray[np.intp]

    @classmethod
    def from_detector(cls, detector: Scorer, validation_set: Examples) -> Self:
        """Evaluate `detector` on `validation_set`."""
        scores = np.clip(detector.score(validation_set.X).astype(float), SCORE_EPSILON, 1 - SCORE_EPSILON)
        evidence = np.clip(np.log(scores / (1 - scores)) - EVIDENCE_LOGIT_OFFSET, 0, 1)
        is_attack = validation_set.attack
        recall, false_positive_rate = (
            evidence[mask].sum() / max(mask.sum(), 1) for mask in (is_attack, ~is_attack)
        )
        attack_classes = validation_set.y[is_attack]
        true_positives = np.bincount(attack_classes, evidence[is_attack])
        return cls(recall, false_positive_rate, true_positives, np.bincount(attack_classes))


def find_regression(
    candidate_metrics: ValidationMetrics, reference_metrics: Iterable[ValidationMetrics]
) -> str | None:
    """Describe how `candidate_metrics` regress from one of `reference_metrics`, or return None.

    With the initial model among the references, regressions within the tolerances cannot accumulate.
    """
    recall, false_positive_rate = candidate_metrics.recall, candidate_metrics.false_positive_rate
    if np.isnan(recall + false_positive_rate):
        return "some of its scores are NaN"
    for reference in reference_metrics:
        if recall < reference.recall - RECALL_TOLERANCE:
            return f"recall of known attacks would fall from {reference.recall:.1%} to {recall:.1%}"
        tolerance = np.maximum(CLASS_RECALL_TOLERANCE * reference.attack_counts, CLASS_TOLERANCE_FLOWS)
        excess_loss = reference.true_positives - candidate_metrics.true_positives - tolerance
        if np.any(excess_loss > 0):
            before, after = (
                metrics.true_positives[excess_loss.argmax()] for metrics in (reference, candidate_metrics)
            )
            return f"true positives of one attack class would fall from {before:.0f} to {after:.0f}"
        if false_positive_rate > reference.false_positive_rate + FALSE_POSITIVE_RATE_TOLERANCE:
            return (
                f"the false positive rate would rise from {reference.false_positive_rate:.1%} "
                f"to {false_positive_rate:.1%}"
            )
    return None

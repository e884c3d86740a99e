"""The interface that every detector implements, and the threshold at which a score becomes evidence."""

from dataclasses import dataclass
from math import exp
from typing import Any, ClassVar, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from detectors.events import Drift
from detectors.flows.records import Flows, Matrix, Records

Arrays = dict[str, NDArray[Any]]
Scores = NDArray[np.float32]

# A flow is evidence against its sender if the logit of its score exceeds this offset.
EVIDENCE_LOGIT_OFFSET = 1.0
# Added to the offset for a served flow, because benign clients open thousands of them.
SERVED_LOGIT_OFFSET = 0.25
# The same threshold as a score (0.73), for a flow that was not served.
EVIDENCE_SCORE_THRESHOLD = 1 / (1 + exp(-EVIDENCE_LOGIT_OFFSET))
# Scores are clipped to this distance from 0 and 1, so that their logit is finite.
SCORE_EPSILON = 1e-6


def get_logit_offset(rows: Any) -> Any:
    """Return the logit above which a score is evidence, for a FLOW record or an array of `rows`.

    The evidence kernel compiles this function, so it must use only elementwise operators.
    """
    return EVIDENCE_LOGIT_OFFSET + SERVED_LOGIT_OFFSET * rows["served"]


def is_evidence(rows: Records, scores: Scores) -> NDArray[np.bool_]:
    """Return which `scores` exceed the evidence threshold of their FLOW records in `rows`."""
    return scores > 1 / (1 + np.exp(-get_logit_offset(rows)))


@dataclass(frozen=True, slots=True)
class Progress:
    """The result of one call to `Detector.learn`.

    Attributes:
        changed: The detector now scores differently, and is a candidate to replace the version in service.
        drift: The drift events that the batch triggered.
        pseudo_labelled: Flows with confident predicted labels, for the other detectors to train on.
        label_queries: Flows for which an operator's label would be most informative.
    """

    changed: bool = False
    drift: tuple[Drift, ...] = ()
    pseudo_labelled: Flows | None = None
    label_queries: Flows | None = None


class Detector(Protocol):
    """A binary classifier of flows that learns online. `name` is its key in `detectors.model.DETECTORS`."""

    name: ClassVar[str]

    @classmethod
    def fit(cls, X: Matrix, y: NDArray[Any], *, seed: int = 0, base: Self | None = None) -> Self:
        """Train a detector on the shuffled rows `X`, starting from `base` if given.

        `y` is 1 for an attack and may be all 0. `seed` determines every random choice.
        """

    def score(self, X: Matrix) -> Scores:
        """Return the probability that each row of `X` is an attack, without changing any state."""

    def learn(self, now: float, flows: Flows) -> Progress:
        """Train on live `flows` at time `now`. Their `label` and `source` fields may be unset."""

    def to_arrays(self) -> Arrays:
        """Return plain numeric arrays from which `from_arrays` builds a detector with identical scores."""

    @classmethod
    def from_arrays(cls, arrays: Arrays, *, seed: int = 0) -> Self:
        """Build a detector from the `arrays` of `to_arrays`. `seed` determines its further training."""


@dataclass(frozen=True, slots=True)
class ScoredFlows:
    """The `scores` that the detector named `detector` gave to `flows`."""

    detector: str
    flows: Flows
    scores: Scores

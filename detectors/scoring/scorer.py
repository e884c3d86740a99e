"""Scores flows as known attacks, and samples them for training.

One classifier scores all flows: the primary detector's, or else that of the first enabled detector. They all
learn the same attacks, so a second one would add its false positives and find nothing more. Every enabled
detector decides by itself on anomalies, in `detectors.anomaly`.
"""

from collections.abc import Callable, Mapping
from math import inf

from detectors.contract import Detector, ScoredFlows, Scores
from detectors.examples import Examples
from detectors.flows.records import Flows, Matrix
from detectors.model import PRIMARY_DETECTOR
from detectors.scoring.overrides import LabelOverrides
from detectors.scoring.parameters import SAMPLE_INTERVAL_SECONDS
from detectors.scoring.sampler import FlowSampler


class FlowScorer:
    """Runs a classifier on each poll's flows, and applies the operator's label `overrides`.

    Args:
        detectors: The detectors in service, by name. The owner may replace its values between calls.
        validation_set: Provides the number and the scale of the features.
        seed: Seeds the sampler.
        on_sample: Called with each sample of the flows.

    Attributes:
        classifier_name: The name of the detector that scores the flows.
        next_sample_time: The time from which the next sample is due.
    """

    def __init__(
        self,
        detectors: Mapping[str, Detector],
        validation_set: Examples,
        seed: int,
        on_sample: Callable[[Flows], None],
    ) -> None:
        self.overrides = LabelOverrides(validation_set)
        self._detectors, self._on_sample = detectors, on_sample
        self.classifier_name = PRIMARY_DETECTOR if PRIMARY_DETECTOR in detectors else next(iter(detectors))
        self._sampler = FlowSampler(validation_set.X.shape[1], seed)
        self.next_sample_time = -inf

    @property
    def unsampled_flow_count(self) -> int:
        """The total number of flows that were excluded from the samples."""
        return self._sampler.unsampled_flow_count

    @property
    def classifier(self) -> Detector:
        """The version of the classifier that is in service."""
        return self._detectors[self.classifier_name]

    def compute_scores(self, X: Matrix) -> Scores:
        """Return the score of each row of `X`, without changing any state."""
        return self.overrides.override_scores(X, self.classifier.score(X))

    def score_flows(self, now: float, flows: Flows, scores: Scores | None = None) -> list[ScoredFlows]:
        """Pass on a sample that is due at `now`, and return the scores of `flows` as one batch, if any.

        `scores` are those of `compute_scores`, if they are already known.
        """
        if now >= self.next_sample_time:
            self.next_sample_time = (now // SAMPLE_INTERVAL_SECONDS + 1) * SAMPLE_INTERVAL_SECONDS
            self._sampler.decay_loads(now)
            if self._sampler.row_count:
                self._on_sample(self._sampler.take_sample())
        if not len(flows):
            return []
        self._sampler.offer_flows(flows)
        return [
            ScoredFlows(
                self.classifier_name, flows, self.compute_scores(flows.X) if scores is None else scores
            )
        ]

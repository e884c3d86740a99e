"""The engine's interface to the detectors. It connects scoring, training and versioning.

    FlowScorer --sample--> TrainingScheduler --validated weights--> ModelRegistry
        ^                                                                |
        +---------------------- detectors in service --------------------+

Sampling, quarantine reviews and training run on timers, so most polls do little work.
"""

from collections.abc import Callable

from detectors.adaptation.quarantine import SuspicionPredicate
from detectors.adaptation.registry import ModelRegistry
from detectors.adaptation.scheduler import TrainingScheduler
from detectors.adaptation.worker import InlineWorker, Worker
from detectors.contract import ScoredFlows, Scores
from detectors.events import Drift
from detectors.examples import Examples
from detectors.flows.records import Flows
from detectors.model import Model
from detectors.scoring.scorer import FlowScorer
from detectors.settings import Settings


class Panel:
    """An ensemble of detectors that scores flows and trains online: a `scorer`, `scheduler` and `registry`.

    Args:
        model: The initial weights and the validation set.
        settings: Provides the enabled detectors and the seed.
        frozen: Score only, with no training.
        worker_factory: Creates the training worker for a detector's name.
        registry: Replaces the default in-memory registry of `model`, for instance to persist versions.

    >>> panel = Panel(Model.load(), Settings(detectors=("iforest",)), frozen=True)
    >>> list(panel.registry.detectors)
    ['iforest']
    """

    def __init__(
        self,
        model: Model,
        settings: Settings,
        *,
        frozen: bool = False,
        worker_factory: Callable[[str], Worker] = lambda _: InlineWorker(),
        registry: ModelRegistry | None = None,
    ) -> None:
        self.model, self.frozen = model, frozen
        self.registry = registry or ModelRegistry(model, settings.detectors, settings.seed)
        detectors = self.registry.detectors
        workers = {} if frozen else {name: worker_factory(name) for name in detectors}
        self.scheduler = TrainingScheduler(self.registry, workers, settings.seed)
        self.scorer = FlowScorer(detectors, model.validation_set, settings.seed, self.scheduler.add_sample)

    @property
    def unsampled_flow_count(self) -> int:
        """The total number of flows that were excluded from the samples."""
        return self.scorer.unsampled_flow_count

    @property
    def rejected_update_count(self) -> int:
        """The total number of updates that failed validation."""
        return self.scheduler.rejected_update_count

    @property
    def next_timer_time(self) -> float:
        """The time from which a sample, a review or a worker's result may be due."""
        return min(self.scorer.next_sample_time, self.scheduler.next_timer_time)

    def score_flows(self, now: float, flows: Flows, scores: Scores | None = None) -> list[ScoredFlows]:
        """Score the `flows` of the poll at `now`, unless their `scores` are given.

        Call it with no flows too, as a sample may be due.
        """
        return self.scorer.score_flows(now, flows, scores)

    def add_labelled_flows(self, flows: Flows) -> None:
        """Buffer `flows`, which have ground-truth labels, for training."""
        self.scheduler.add_labelled_flows(flows)

    def apply_feedback(self, flows: Flows) -> None:
        """Use the operator-labelled `flows` as score overrides, as validation rows and as the next batch."""
        self.scorer.overrides.add_examples(Examples.of(flows.X, flows.rows["label"]))
        self.scheduler.add_feedback(flows)

    def run_training(self, now: float, is_suspected: SuspicionPredicate) -> list[Drift]:
        """Advance training at `now`, on every poll. `is_suspected` selects flows not to learn as benign."""
        return self.scheduler.run_training(now, is_suspected, self.scorer.overrides.examples)

    def take_label_queries(self) -> Flows | None:
        """Return and clear the flows for which an operator's label would be most informative."""
        return self.scheduler.take_label_queries()

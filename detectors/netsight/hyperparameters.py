"""NetSight's hyperparameters: the tuned defaults, and the paper's."""

from dataclasses import dataclass
from math import ceil
from typing import Literal


@dataclass(frozen=True, slots=True)
class OptimizerConfig:
    """The settings of one run of gradient descent."""

    algorithm: Literal["adam", "sgd"]
    learning_rate: float
    epochs: int
    batch_size: int
    min_steps: int = 0  # a few epochs of a small set would barely change the weights
    max_steps: int = 10**9

    def count_steps(self, row_count: int) -> int:
        """Return the number of batches in `epochs` passes over `row_count` rows, within the step limits."""
        return min(max(self.epochs * ceil(row_count / self.batch_size), self.min_steps), self.max_steps)


@dataclass(frozen=True, slots=True)
class Hyperparameters:
    """The architecture, losses and optimizers of a `NetSight` model."""

    min_layer_width: int = 16  # cosine similarity has no gradient in one dimension, and is poor in a few
    loss: Literal["infonce", "crc"] = "infonce"
    temperature: float = 0.1
    vote: Literal["distribution", "pointwise"] = "distribution"
    distillation_weight: float = 0.1  # gamma in equation 15
    decoy_fraction: float = 0.25  # synthetic abnormal rows, relative to the batch size
    rehearsal_weight: int = 3  # of all old rows in an adaptation, relative to the rows that explain the shift
    training: OptimizerConfig = OptimizerConfig(
        "adam", 3e-3, epochs=40, batch_size=256, min_steps=300, max_steps=8000
    )
    adaptation: OptimizerConfig = OptimizerConfig(
        "adam", 1e-3, epochs=10, batch_size=128, min_steps=100, max_steps=2000
    )


DEFAULT_HYPERPARAMETERS = Hyperparameters()
PAPER_HYPERPARAMETERS = Hyperparameters(
    min_layer_width=2,
    temperature=0.02,
    decoy_fraction=0,
    rehearsal_weight=0,
    training=OptimizerConfig("adam", 1e-5, epochs=10, batch_size=1024),
    adaptation=OptimizerConfig("sgd", 1e-4, epochs=10, batch_size=1024),
)

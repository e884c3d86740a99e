"""Operator labels that override scores immediately, whether or not a detector has been trained on them."""

import numpy as np

from detectors.contract import Scores
from detectors.examples import Examples, find_nearest
from detectors.flows.records import Matrix
from detectors.scoring.parameters import (
    ATTACK_OVERRIDE_SCORE,
    BENIGN_OVERRIDE_SCORE,
    MAX_OVERRIDE_ROWS,
    MIN_FEATURE_STD,
    OVERRIDE_RADIUS_STD,
)


class LabelOverrides:
    """The most recent operator-labelled `examples`. `validation_set` provides the scale of each feature."""

    def __init__(self, validation_set: Examples) -> None:
        self.examples = validation_set[:0]
        X = validation_set.X
        std = X.std(axis=0) if len(X) else np.ones(X.shape[1], np.float32)
        self._scale = np.maximum(std, MIN_FEATURE_STD) * np.float32(OVERRIDE_RADIUS_STD * len(std) ** 0.5)

    def add_examples(self, examples: Examples) -> None:
        """Add `examples`, and drop earlier ones that match them but have the opposite label."""
        if len(examples):
            nearest, is_match = self._match_examples(self.examples.X, examples)
            is_superseded = is_match & (examples.attack[nearest] != self.examples.attack)
            self.examples = (self.examples[~is_superseded] + examples)[-MAX_OVERRIDE_ROWS:]

    def override_scores(self, X: Matrix, scores: Scores) -> Scores:
        """Override `scores` above 0.5 for rows of `X` that match an operator-labelled example.

        A benign label sets BENIGN_OVERRIDE_SCORE, and an attack label at least ATTACK_OVERRIDE_SCORE.
        Lower scores are unchanged, so that an attack label cannot get a similar benign host blocked.
        """
        if not len(self.examples):
            return scores
        predicted_attacks, scores = np.flatnonzero(scores > 0.5), scores.copy()
        nearest, is_match = self._match_examples(X[predicted_attacks], self.examples)
        rows, is_attack = predicted_attacks[is_match], self.examples.attack[nearest[is_match]]
        attack_scores = np.maximum(scores[rows], ATTACK_OVERRIDE_SCORE)
        scores[rows] = np.where(is_attack, attack_scores, BENIGN_OVERRIDE_SCORE)
        return scores

    def _match_examples(self, X: Matrix, examples: Examples) -> tuple[np.ndarray, np.ndarray]:
        """For each row of `X`, return the nearest of `examples` and whether it is within the radius."""
        nearest, distances = find_nearest(X / self._scale, examples.X / self._scale)
        return nearest, distances <= 1

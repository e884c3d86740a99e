"""The hybrid's first stage, the Adaptive Random Forest, as a live detector of known attacks.

The second stage, the One-Class SVM on what the forest calls benign, is `detectors.anomaly.svm`.
"""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from detectors.contract import Arrays, Progress, Scores
from detectors.drift.kdq import DistributionShift, KdqTree
from detectors.events import Drift
from detectors.examples import Examples
from detectors.flows.features import FEATURES, UNSCALED_UNITS, format_value
from detectors.flows.records import ATTACK, BENIGN, PRESUMED_BENIGN, PSEUDO_LABEL, TRUTH, Flows, Matrix
from detectors.hybrid.forest import AdaptiveRandomForest
from detectors.hybrid.parameters import (
    BENIGN_ONLY_WEIGHT,
    EARLY_EXIT_SUM,
    EARLY_EXIT_TREE_COUNT,
    FIT_TOLERANCE,
    LIVE_SVM_TARGET_FPR,
    MAX_FEATURES,
    MAX_NODES,
    MAX_REPLAY_ROUNDS,
    MIN_DRIFT_DIVERGENCE,
    MIN_FRACTION_SHIFT,
    MIN_LOG2_SHIFT,
    NOVELTY_ONLY_SCORE,
    PSEUDO_LABEL_WEIGHT,
    REPLAY_ROWS_PER_CLASS,
    REPLAY_TOLERANCE,
    REPLAY_WEIGHT_GROWTH,
    SVM_WINDOW_ROWS,
    TREE_COUNT,
    WARM_START_LEAVES,
)
from detectors.hybrid.svm import AdaptiveOneClassSVM, SvmParameters
from detectors.trees import to_feature_matrix

_MIN_FEATURE_SHIFTS = tuple(
    MIN_FRACTION_SHIFT if feature.unit in UNSCALED_UNITS else MIN_LOG2_SHIFT for feature in FEATURES
)


class HybridDetector:
    """A `forest` scores each flow, or an `svm` does if the forest has never seen an attack.

    The forest is retrained on `replay_buffer` with every update, so that it retains the known attacks.
    """

    name: ClassVar[str] = "hybrid"

    def __init__(
        self, forest: AdaptiveRandomForest, svm: AdaptiveOneClassSVM, replay_buffer: Examples
    ) -> None:
        self.forest, self.svm, self._replay_buffer = forest, svm, replay_buffer
        self._has_known_attacks = bool(replay_buffer.attack.any())
        self._rng = np.random.default_rng(forest.seed)
        self._kdq_tree = KdqTree(
            min_divergence=MIN_DRIFT_DIVERGENCE, min_feature_shifts=_MIN_FEATURE_SHIFTS, seed=forest.seed
        )
        self._rows_until_svm_version = 0  # benign rows before an SVM update justifies a new version

    @classmethod
    def fit(cls, X: Matrix, y: NDArray[Any], *, seed: int = 0, base: Self | None = None) -> Self:
        """Train on `X` and `y` with `seed`: incrementally if `base` knows attacks, else by a batch fit."""
        examples = Examples.of(X, np.asarray(y) >= ATTACK)
        if base and base._has_known_attacks:
            detector = cls.from_arrays(base.to_arrays(), seed=seed)
            detector._fit_incrementally(examples)
        else:
            examples = examples + base._replay_buffer if base else examples
            forest = AdaptiveRandomForest(
                TREE_COUNT, MAX_FEATURES, seed=seed, max_nodes=MAX_NODES, memory=4 * REPLAY_ROWS_PER_CLASS
            )
            forest.warm_start(examples.X, examples.y, WARM_START_LEAVES)
            svm = AdaptiveOneClassSVM(X.shape[1], SvmParameters(target_fpr=LIVE_SVM_TARGET_FPR), seed)
            detector = cls(forest, svm, examples[:0])
        detector._update_replay_buffer(examples[: 100 * REPLAY_ROWS_PER_CLASS])
        detector.svm.learn(examples.X[np.flatnonzero(~examples.attack)[: 4 * SVM_WINDOW_ROWS]])
        return detector

    def score(self, X: Matrix) -> Scores:
        """Return the probability that each row of `X` is an attack."""
        if not self._has_known_attacks:
            return np.float32(NOVELTY_ONLY_SCORE) * self.svm.is_novel(to_feature_matrix(X))
        return self.forest.score(X, EARLY_EXIT_TREE_COUNT, EARLY_EXIT_SUM)

    def learn(self, now: float, flows: Flows) -> Progress:
        """Test `flows` for drift at `now`; train the forest on their labels and the SVM on benign ones."""
        label, source = flows.rows["label"], flows.rows["source"]
        examples = Examples.of(flows.X, label >= ATTACK)
        scores = self.forest.score(examples.X)
        # Neither an attack nor the effect of a block on the traffic counts as drift.
        is_normal = (scores < 0.5) & ~examples.attack & ~flows.rows["blocked"]
        is_normal |= (label == BENIGN) & (source == TRUTH)
        drift = [self._handle_shift(now, shift) for shift in self._kdq_tree.update(examples.X[is_normal])]

        is_unfitted = np.abs(scores - examples.y) > FIT_TOLERANCE
        pseudo_labelled = examples[(source == PSEUDO_LABEL) & (label >= BENIGN) & is_unfitted]
        if len(pseudo_labelled):
            self._train_forest(pseudo_labelled, PSEUDO_LABEL_WEIGHT)
        labelled = examples[(source == TRUTH) & (label >= BENIGN)]
        if len(labelled):
            drift += self._learn_labelled_rows(now, labelled)

        benign = examples.X[
            is_normal
            & (not self._has_known_attacks)
            & (label == BENIGN)
            & ((source == PRESUMED_BENIGN) | (source == TRUTH))
        ]
        self._rows_until_svm_version -= len(benign)
        if svm_changed := self.svm.learn(benign) and self._rows_until_svm_version <= 0:
            self._rows_until_svm_version = SVM_WINDOW_ROWS
        return Progress(svm_changed or len(pseudo_labelled) + len(labelled) > 0, tuple(drift))

    def _handle_shift(self, now: float, shift: DistributionShift) -> Drift:
        self.svm.discount_history()
        self.forest.signal_drift()
        self._rows_until_svm_version = 0
        description = "; ".join(
            f"{FEATURES[column].description}: "
            f"from {format_value(column, before)} to {format_value(column, after)}"
            for column, before, after in shift.feature_shifts
        )
        outcome = (
            "the forest starts background trees" if self._has_known_attacks else "the One-Class SVM refits"
        )
        return Drift(now, self.name, description, outcome)

    def _learn_labelled_rows(self, now: float, labelled: Examples) -> list[Drift]:
        previous_replacement_count = self.forest.replacement_count
        replay_scores = self._register_replay_rows()
        errors = np.abs(self.forest.score_then_learn(labelled.X, labelled.y) - labelled.y)
        mispredicted = labelled[errors > FIT_TOLERANCE]
        self._replay_until_fit(replay_scores, mispredicted)
        if len(mispredicted):
            self._update_replay_buffer(mispredicted)
        if not (replaced_count := self.forest.replacement_count - previous_replacement_count):
            return []
        self.svm.discount_history()
        description = "the forest's error rate on labelled flows rose"
        outcome = f"{replaced_count} of its trees were replaced by their background trees"
        return [Drift(now, self.name, description, outcome)]

    def _fit_incrementally(self, examples: Examples) -> None:
        is_benign_only, batch_rows = not examples.attack.any(), 2 * REPLAY_ROWS_PER_CLASS
        for start in range(0, len(examples), batch_rows):
            self._train_forest(
                examples[start : start + batch_rows], BENIGN_ONLY_WEIGHT if is_benign_only else 1
            )
        if not is_benign_only:
            self._train_forest(examples[: 20 * REPLAY_ROWS_PER_CLASS], repeat_until_fit=True)
        self.svm.discount_history()

    def _train_forest(
        self, examples: Examples, sample_weight: float = 1, repeat_until_fit: bool = False
    ) -> None:
        replay_scores = self._register_replay_rows()
        self.forest.learn(examples.X, examples.y, sample_weight)
        self._replay_until_fit(replay_scores, examples if repeat_until_fit else examples[:0])

    def _register_replay_rows(self) -> Scores:
        """Add the replay rows to their leaves with zero weight, and return their scores.

        A leaf that holds replay rows splits between them and new rows, instead of flipping its prediction.
        """
        self.forest.learn(self._replay_buffer.X, self._replay_buffer.y, sample_weight=0)
        return self.forest.score(self._replay_buffer.X)

    def _replay_until_fit(self, replay_scores: Scores, new_examples: Examples) -> None:
        """Retrain with growing weight on unfitted `new_examples` and on rows worse than `replay_scores`."""
        examples = self._replay_buffer + new_examples
        replay_tolerances = np.abs(replay_scores - self._replay_buffer.y) + REPLAY_TOLERANCE
        tolerances = np.append(replay_tolerances, np.full(len(new_examples), FIT_TOLERANCE))
        for round_index in range(MAX_REPLAY_ROUNDS):
            unfitted = np.abs(self.forest.score(examples.X) - examples.y) > tolerances
            if not unfitted.any():
                break
            self.forest.learn(examples.X[unfitted], examples.y[unfitted], REPLAY_WEIGHT_GROWTH**round_index)

    def _update_replay_buffer(self, new_examples: Examples) -> None:
        """Resample the buffer from itself and `new_examples`, weighted so that it covers the most leaves."""
        examples = self._replay_buffer + new_examples
        is_correct = np.abs(self.forest.score(examples.X) - examples.y) < 0.5
        weights = self.forest.compute_leaf_rarity(examples.X) * is_correct
        order = np.argsort(self._rng.exponential(size=len(examples)) / (weights + 1e-9))
        selected = [order[examples.y[order] == label][:REPLAY_ROWS_PER_CLASS] for label in (BENIGN, ATTACK)]
        self._replay_buffer = examples[np.concatenate(selected)]
        self._has_known_attacks = bool(self._replay_buffer.attack.any())

    def to_arrays(self) -> Arrays:
        """Serialize the forest, the SVM and the replay buffer."""
        sections = {
            "forest": self.forest.to_arrays(),
            "svm": self.svm.to_arrays(),
            "kept": self._replay_buffer.to_arrays(),
        }
        return {
            f"{section}.{key}": array for section, arrays in sections.items() for key, array in arrays.items()
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays, *, seed: int = 0) -> Self:
        """Build a detector from the `arrays` of `to_arrays`. `seed` determines its further training."""

        def get_section(prefix: str) -> Arrays:
            return {key.removeprefix(prefix): arrays[key] for key in arrays if key.startswith(prefix)}

        forest = AdaptiveRandomForest.from_arrays(get_section("forest."), seed=seed)
        forest.max_features = MAX_FEATURES  # a parameter of further training, not of the saved trees
        replay_buffer = Examples.from_arrays(arrays, len(arrays["svm.waves"]), "kept.")
        return cls(forest, AdaptiveOneClassSVM.from_arrays(get_section("svm.")), replay_buffer)

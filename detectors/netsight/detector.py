"""NetSight as a live detector."""

from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from detectors.contract import Arrays, Progress, Scores
from detectors.errors import InputError
from detectors.events import Drift
from detectors.examples import Examples
from detectors.flows.records import (
    ATTACK,
    BENIGN,
    NO_LABEL_SOURCE,
    PRESUMED_BENIGN,
    PSEUDO_LABEL,
    TRUTH,
    Flows,
    Matrix,
)
from detectors.netsight.description import describe_shift
from detectors.netsight.hyperparameters import DEFAULT_HYPERPARAMETERS
from detectors.netsight.method import NetSight
from detectors.netsight.monitor import ExponentialBackoff, ShiftMonitor, ShiftWindows
from detectors.netsight.parameters import (
    CONFIDENT_SCORE,
    IMPORTANCE_ROWS_PER_CLASS,
    LABEL_NOISE_STD,
    LABEL_QUERY_COUNT,
    MARGIN_PROBE_ROWS,
    MAX_FEEDBACK_ROWS,
    MAX_FIT_ROWS,
    MAX_LOGIT_KNOWN,
    MAX_LOGIT_UNKNOWN,
    MAX_MARGIN_ERROR_RATE,
    MAX_PSEUDO_LABELS,
    MAX_RECALL_LOSS,
    MAX_RECENT_ROWS,
    MAX_RETRAINING_ROUNDS,
    MAX_TRAIN_ERROR_RATE,
    MIN_FALSE_POSITIVES,
    MIN_FALSE_POSITIVES_PER_MINUTE,
    MIN_SIMILARITY,
)
from detectors.netsight.replay_buffer import AttackSimilarity, ReplayBuffer, compute_permutation_importance
from detectors.netsight.voting import FloatArray, apply_sigmoid


class NetSightDetector:
    """Scores flows with a NetSight `model`, and adapts it to shifts in benign traffic and to true labels.

    `replay_buffer` holds the rows to rehearse, and `seed` seeds sampling and training. `feature_importance`
    weights the similarity to known attacks.

    >>> from detectors.model import Model
    >>> model = Model.load()
    >>> examples = model.validation_set
    >>> scores = model.build_detector("netsight").score(examples.X)
    >>> bool(scores[examples.attack].mean() > 0.5 > scores[~examples.attack].mean())
    True
    """

    name: ClassVar[str] = "netsight"
    model: NetSight
    replay_buffer: ReplayBuffer

    def __init__(
        self, model: NetSight, replay_buffer: ReplayBuffer, seed: int, feature_importance: Matrix
    ) -> None:
        self.feature_importance = feature_importance
        self._rng = np.random.default_rng(seed)
        self._monitor, self._adaptation_backoff = ShiftMonitor(self._rng), ExponentialBackoff()
        self._pending_corrections = replay_buffer.corrections[:0]
        self._set_model(model, replay_buffer)

    @classmethod
    def fit(cls, X: Matrix, y: NDArray[Any], *, seed: int = 0, base: Self | None = None) -> Self:
        """Train on rows `X` with labels `y`, or fine-tune `base`. Without `base`, some must be benign."""
        rng = np.random.default_rng(seed)
        examples = Examples.of(X, y).sample(MAX_FIT_ROWS, rng)
        if base:
            old = base.replay_buffer.all_rows
            misclassified = examples[(base.score(examples.X) > 0.5) != examples.attack]
            student = base.model.train_student(old, examples, misclassified, rng)
            interpolated = [
                base.model.interpolate_weights(student, fraction) for fraction in (0.25, 0.5, 0.75)
            ]
            # Ties go to the first candidate, so a base that already fits these rows is unchanged.
            candidates = [base.model, *interpolated, student]
            model = min(candidates, key=lambda candidate: _find_errors(candidate, old + examples).sum())
            # The base's buffer covers its own attacks exactly, so its factor cannot be measured again.
            base_factor = max(float(np.sqrt(np.mean(base.feature_importance**2))), 1.0)
            return cls._from_examples(model, old + examples, rng, seed, base_factor)
        if examples.attack.all():
            raise InputError(f"NetSight needs benign training rows; all {len(y)} rows are attacks")
        model = NetSight.fit(examples, DEFAULT_HYPERPARAMETERS, rng)
        return cls._from_examples(model, examples, rng, seed)

    @classmethod
    def _from_examples(
        cls,
        model: NetSight,
        examples: Examples,
        rng: np.random.Generator,
        seed: int,
        distance_factor: float | None = None,
    ) -> Self:
        rows = examples.sample(IMPORTANCE_ROWS_PER_CLASS, rng).X
        # Measured once, so that adapting to benign traffic does not change what counts as a known attack.
        importance = compute_permutation_importance(rows, partial(_compute_logits, model))
        replay_buffer = ReplayBuffer.from_examples(examples, rng, importance)
        similarity = AttackSimilarity(replay_buffer, importance)
        factor = distance_factor or similarity.compute_scale_factor(examples.X[examples.attack])
        return cls(model, replay_buffer, seed, importance * np.float32(factor))

    def score(self, X: Matrix) -> Scores:
        """Return the attack probability of each row of `X`.

        It is near 1 only if the encoder and the decoder agree, and the row is similar to a known attack.
        """
        logits = _compute_logits(self.model, X)
        if len(capped := np.flatnonzero(logits > MAX_LOGIT_UNKNOWN)):
            similarity = self._attack_similarity.score_rows(X[capped])
            max_logits = np.interp(similarity, (MIN_SIMILARITY, 1), (MAX_LOGIT_UNKNOWN, MAX_LOGIT_KNOWN))
            logits[capped] = np.minimum(logits[capped], max_logits)
        return apply_sigmoid(logits).astype(np.float32)

    def learn(self, now: float, flows: Flows) -> Progress:
        """Pseudo-label the `flows` at time `now`, and adapt to a shift or to misclassified true labels."""
        source = flows.rows["source"]
        scores = self.score(flows.X)
        self._record_errors(flows[source == TRUTH], scores[source == TRUTH])
        pseudo_labelled = self._select_pseudo_labels(flows, scores)
        # Only presumed benign flows are monitored, so neither an attack nor a block counts as a shift.
        if shift := self._monitor.update_windows(now, flows[source == PRESUMED_BENIGN], self.model):
            return self._handle_shift(now, shift, pseudo_labelled)
        is_feedback = len(flows) <= MAX_FEEDBACK_ROWS and bool(np.all(source == TRUTH))
        if len(self._pending_corrections) and (is_feedback or self._adaptation_backoff.try_acquire(now)):
            description = f"it misclassified {len(self._pending_corrections)} labelled flows"
            outcome = self._adapt_model(Examples.of(flows.X[:0], []))
            return Progress(True, (Drift(now, self.name, description, outcome),), pseudo_labelled)
        return Progress(pseudo_labelled=pseudo_labelled)

    def to_arrays(self) -> Arrays:
        """Serialise the model, the replay buffer and the feature importance for `from_arrays`."""
        return (
            self.model.to_arrays() | self.replay_buffer.to_arrays() | {"relevance": self.feature_importance}
        )

    @classmethod
    def from_arrays(cls, arrays: Arrays, *, seed: int = 0) -> Self:
        """Restore a detector from the `arrays` that `to_arrays` returned, with a new `seed`."""
        model = NetSight.from_arrays(arrays)
        replay_buffer = ReplayBuffer.from_arrays(arrays, len(model.autoencoder.mean))
        return cls(model, replay_buffer, seed, arrays["relevance"])

    def _record_errors(self, labelled: Flows, scores: Scores) -> None:
        examples = Examples.of(labelled.X, labelled.rows["label"])
        is_error = np.where(examples.attack, scores < CONFIDENT_SCORE, scores > 0.5)
        self._pending_corrections = (self._pending_corrections + examples[is_error])[-MAX_RECENT_ROWS:]

    def _select_pseudo_labels(self, flows: Flows, scores: Scores) -> Flows:
        """Label, for the other detectors, `flows` whose `scores` agree with the evidence on their sender."""
        source = flows.rows["source"]
        masks = (
            (source == PRESUMED_BENIGN) & (scores < 1 - CONFIDENT_SCORE),
            (source == NO_LABEL_SOURCE) & (scores > CONFIDENT_SCORE),
        )
        indices = np.concatenate(
            [self._rng.permutation(np.flatnonzero(mask))[:MAX_PSEUDO_LABELS] for mask in masks]
        )
        selected = flows[indices]
        selected.rows["label"] = np.where(scores[indices] > 0.5, ATTACK, BENIGN)
        selected.rows["source"] = PSEUDO_LABEL
        return selected

    def _handle_shift(self, now: float, shift: ShiftWindows, pseudo_labelled: Flows) -> Progress:
        flows = shift.shifted
        predicted_attack = self.score(flows.X) > 0.5
        novel = flows[predicted_attack | self.model.find_outliers(flows.X, shift.reference.X)] or flows
        description = describe_shift(shift.reference, novel)
        candidates = flows[predicted_attack] or novel
        label_queries = candidates[
            self.model.select_label_queries(candidates.X, LABEL_QUERY_COUNT, self._rng)
        ]
        # An attack that has produced no evidence yet must not be learned as benign.
        is_benign = self._attack_similarity.score_rows(flows.X) < 0.5
        min_count = max(
            MIN_FALSE_POSITIVES, MIN_FALSE_POSITIVES_PER_MINUTE * np.ptp(flows.rows["timestamp"]) / 60
        )
        should_adapt = bool(np.sum(predicted_attack & is_benign) >= min_count)
        if should_adapt:
            outcome = self._adapt_model(Examples.of(flows.X, np.zeros(len(flows)))[is_benign])
        elif predicted_attack.sum() >= min_count:
            outcome = "did not learn it as benign, because it is similar to known attacks"
        else:
            outcome = (
                f"kept its model, which misclassifies {predicted_attack.sum()} of these {len(flows)} flows"
            )
        return Progress(
            should_adapt, (Drift(now, self.name, description, outcome),), pseudo_labelled, label_queries
        )

    def _adapt_model(self, presumed_benign: Examples) -> str:
        """Learn `presumed_benign` and the pending corrections, and return the drift event's outcome text."""
        corrections, self._pending_corrections = self._pending_corrections, self._pending_corrections[:0]
        self.replay_buffer = self.replay_buffer.drop_contradicted_rows(corrections)
        old, rng = self.replay_buffer.all_rows, self._rng
        false_positives = presumed_benign[self.score(presumed_benign.X) > 0.5]
        explanation = (
            self.model.explain_shift(old, presumed_benign, rng) if len(presumed_benign) else presumed_benign
        )
        # A few true labels represent many flows, which the smallest step that fits the labels would miss.
        if len(corrections):
            student = self._train_with_margin(explanation, corrections + false_positives)
        else:
            student = self.model.train_student(old, explanation, false_positives, rng)
            student = self._search_interpolation(student, explanation, false_positives)
        self._set_model(student, self.replay_buffer.add_rows(corrections, false_positives))
        train_sets = {
            "flows that explain the shift": explanation,
            "misclassified presumed benign flows": false_positives,
            "labelled flows": corrections,
        }
        return "adapted on " + " and ".join(
            f"{len(rows)} {name}" for name, rows in train_sets.items() if len(rows)
        )

    def _train_with_margin(self, explanation: Examples, labelled: Examples) -> NetSight:
        """Return a student trained on `explanation` and `labelled`, until it fits noisy copies of those."""
        student, rng = self.model, self._rng
        draws = labelled[rng.integers(len(labelled), size=MARGIN_PROBE_ROWS)]
        probes = student.add_noise(draws, LABEL_NOISE_STD, rng)
        for _ in range(MAX_RETRAINING_ROUNDS):
            student = student.train_student(
                self.replay_buffer.all_rows, explanation, labelled, rng, LABEL_NOISE_STD
            )
            if _find_errors(student, probes).mean() <= MAX_MARGIN_ERROR_RATE:
                break
        return student

    def _search_interpolation(
        self, student: NetSight, explanation: Examples, false_positives: Examples
    ) -> NetSight:
        """Return the smallest step toward `student` that corrects `false_positives` and retains recall.

        The replay buffer is a small sample of the teacher's training set, so larger steps forget more.
        If no step qualifies, `student` is retrained on `explanation` and the attacks that it forgot.
        """
        labelled = self.replay_buffer.labelled_rows
        attacks = labelled[labelled.attack]
        max_missed_attacks = _find_errors(self.model, attacks).sum() + MAX_RECALL_LOSS * len(attacks)
        for _ in range(MAX_RETRAINING_ROUNDS):
            interpolated = [
                self.model.interpolate_weights(student, fraction) for fraction in (0.2, 0.35, 0.5, 0.75)
            ]
            for model in (*interpolated, student):
                is_fitted = _find_errors(model, false_positives).sum() <= MAX_TRAIN_ERROR_RATE * len(
                    false_positives
                )
                if is_fitted and _find_errors(model, attacks).sum() <= max_missed_attacks:
                    return model
            forgotten = attacks[_find_errors(student, attacks)]
            student = student.train_student(
                self.replay_buffer.all_rows, explanation + false_positives, forgotten, self._rng
            )
        return student

    def _set_model(self, model: NetSight, replay_buffer: ReplayBuffer) -> None:
        self.model, self.replay_buffer = model, replay_buffer
        self._attack_similarity = AttackSimilarity(replay_buffer, self.feature_importance)


def _compute_logits(model: NetSight, X: Matrix) -> FloatArray:
    """Return the lower of the encoder's and the decoder's log-likelihood ratio for each row of `X`."""
    return model.classifiers.compute_log_ratios(model.autoencoder.embed_rows(X)).min(0).clip(min=-10)


def _find_errors(model: NetSight, examples: Examples) -> NDArray[np.bool_]:
    """Mask the attacks in `examples` that would not be full evidence, and the false positives."""
    logits = _compute_logits(model, examples.X)
    return np.where(examples.attack, logits < MAX_LOGIT_KNOWN, logits > 0)

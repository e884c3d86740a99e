"""NetSight's experiment: train on one data set, adapt to another, and test on held-out rows of both."""

import time
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from detectors.evaluation.iforest_batches import match_class_ratio
from detectors.evaluation.netsight_splits import find_common_columns, prepare_splits
from detectors.evaluation.parameters import (
    MAX_OLD_ACCURACY_LOSS,
    MIN_RETAINED_DETECTIONS,
    MIN_SHIFT_DIVERGENCE,
    SHIFTED_BENIGN_FRACTION,
)
from detectors.examples import Examples
from detectors.metrics import compute_confusion_matrix, compute_metrics
from detectors.netsight.explanation import compute_reconstruction_error
from detectors.netsight.hyperparameters import Hyperparameters
from detectors.netsight.method import NetSight
from detectors.traces.dataset import Dataset


def evaluate_netsight(
    train: Dataset,
    shifted_sets: Sequence[Dataset],
    hyperparameters: Hyperparameters,
    *,
    label_fraction: float = 0,
    retrain: bool = False,
    validate: bool = True,
    seed: int = 0,
) -> dict[str, Any]:
    """Run the experiment, and return the JSON result that docs/netsight.md describes.

    Args:
        train: The data set to train on.
        shifted_sets: The data sets to adapt to, one after another: the paper's T1 to T4.
        hyperparameters: The model's settings.
        label_fraction: The fraction of the shifted rows whose true label may be queried.
        retrain: Train a new model on both data sets instead of adapting.
        validate: Discard an update that fails `find_regression`.
        seed: Seeds the splits and the training.
    """
    rng = np.random.default_rng(seed)
    old, *new_splits = prepare_splits(train, shifted_sets, rng)
    model = frozen = NetSight.fit(old.train, hyperparameters, rng)
    # Rows that the model was trained on, or another class ratio, would differ from any new rows.
    reference, stages = _match_shifted_class_ratio(old.test), []
    for new in new_splits:
        start_time, previous = time.process_time(), model
        model, cycle_stats = run_adaptation_cycle(
            previous, old.train, new.train, rng,
            reference=reference, label_fraction=label_fraction, retrain=retrain, validate=validate,
        )  # fmt: skip
        always_attack = compute_confusion_matrix(new.test.attack, np.ones(len(new.test)))
        stages.append(
            {
                "rows": {"adapt": len(new.train), "test": len(new.test)},
                **cycle_stats,
                "cpu_seconds": time.process_time() - start_time,
                "frozen": evaluate_model(frozen, new.test),
                "before": evaluate_model(previous, new.test),
                "after": evaluate_model(model, new.test),
                "always_attack": compute_metrics(always_attack),
                "old_before": evaluate_model(previous, old.test),
                "old_after": evaluate_model(model, old.test),
            }
        )
        reference = reference if model is previous else new.test
    row_counts = {
        "read": sum(data.rows_read for data in (train, *shifted_sets)),
        "skipped": sum(data.rows_skipped for data in (train, *shifted_sets)),
        "train": len(old.train),
        "old_test": len(old.test),
    }
    return stages[0] | {
        "rows": row_counts | stages[0]["rows"],
        "columns": find_common_columns(train, shifted_sets),
        "later_sets": stages[1:],
    }


def run_adaptation_cycle(
    model: NetSight,
    old: Examples,
    new: Examples,
    rng: np.random.Generator,
    *,
    reference: Examples | None = None,
    label_fraction: float = 0,
    retrain: bool = False,
    validate: bool = True,
) -> tuple[NetSight, dict[str, Any]]:
    """Detect the shift to `new`, explain it, and return the adapted `model` with statistics.

    `old` is the training set, and `reference`, which defaults to it, is what `new` is tested against. Only
    the labels of `new` that the model queries are read: `label_fraction` of them. With `retrain`, a new model
    is trained on `old` and the pseudo-labelled rows instead. With `validate`, a harmful update is discarded.
    """
    shifts = model.detect_shifts(
        (old if reference is None else reference).X, new.X, rng, MIN_SHIFT_DIVERGENCE
    )
    labelled = new[model.select_label_queries(new.X, int(np.ceil(label_fraction * len(new))), rng)]
    pseudo_labelled = model.assign_pseudo_labels(new.X, old, labelled)
    stats: dict[str, Any] = {
        "labels": len(labelled),
        "shifts": {name: asdict(shift) for name, shift in shifts.items()},
        "explanation": None,
        "rejection": None,
    }
    if retrain:
        train_rows = old + model.drop_ambiguous_rows(pseudo_labelled, pseudo_labelled, labelled + old)
        update = NetSight.fit(train_rows, model.hyperparameters, rng)
    elif shifts or len(labelled):
        explanation = model.explain_shift(old, pseudo_labelled, rng)
        stats["explanation"] = _measure_explanation(model, explanation, old, new, rng)
        train_rows = model.drop_ambiguous_rows(explanation, pseudo_labelled, labelled + old)
        update = model.train_student(old, train_rows, labelled, rng)
    else:
        return model, stats
    if validate:
        stats["rejection"] = find_regression(model, update, old, pseudo_labelled, labelled)
    return (model if stats["rejection"] else update), stats


def find_regression(
    model: NetSight, update: NetSight, old: Examples, pseudo_labelled: Examples, labelled: Examples
) -> str | None:
    """Return how `update` is worse than `model`, or None. No test row and no unqueried label is used.

    It is compared on the training set `old`, on the queried rows `labelled`, and on the new rows whose label
    in `pseudo_labelled` is an attack.
    """
    before, after = (evaluate_model(each, old)["bacc"] for each in (model, update))
    if after < before - MAX_OLD_ACCURACY_LOSS:
        return f"balanced accuracy on the training data falls from {before:.3f} to {after:.3f}"
    if len(labelled):
        before, after = (evaluate_model(each, labelled)["accuracy"] for each in (model, update))
        if after < before:
            return f"accuracy on the queried labels falls from {before:.3f} to {after:.3f}"
    if len(attacks := pseudo_labelled[pseudo_labelled.attack]):
        before, after = (evaluate_model(each, attacks)["recall"] for each in (model, update))
        if after < MIN_RETAINED_DETECTIONS * before:
            return f"recall of the new rows that are presumed attacks falls from {before:.3f} to {after:.3f}"
    return None


def _measure_explanation(
    model: NetSight, explanation: Examples, old: Examples, new: Examples, rng: np.random.Generator
) -> dict[str, float]:
    """Return the size of `explanation`, and its divergence from `new` beside that of random subsets."""
    old_posteriors, new_posteriors = model.compute_posteriors(old.X), model.compute_posteriors(new.X)
    random_subset = rng.permutation(np.append(old_posteriors, new_posteriors))[: len(explanation)]
    random_new_subset = rng.permutation(new_posteriors)[: len(explanation)]
    return {
        "kept": len(explanation),
        "share": len(explanation) / (len(old) + len(new)),
        "divergence": compute_reconstruction_error(model.compute_posteriors(explanation.X), new_posteriors),
        "random_divergence": compute_reconstruction_error(random_subset, new_posteriors),
        "random_new_divergence": compute_reconstruction_error(random_new_subset, new_posteriors),
    }


def _match_shifted_class_ratio(examples: Examples) -> Examples:
    """Return the most rows of `examples`, which are shuffled, that have `SHIFTED_BENIGN_FRACTION`."""
    return examples[match_class_ratio(np.arange(len(examples)), examples.attack, SHIFTED_BENIGN_FRACTION)]


def evaluate_model(model: NetSight, test: Examples) -> dict[str, float]:
    """Return the classification metrics of `model` on the `test` rows."""
    return compute_metrics(compute_confusion_matrix(test.attack, model.compute_votes(test.X) > 0))

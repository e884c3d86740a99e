"""The Isolation Forest paper's experiment: a comparison of no, incremental and full retraining."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from math import sqrt
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from detectors.evaluation.iforest_batches import (
    BatchSplit,
    hold_out_attacks,
    hold_out_classes,
    match_class_ratio,
    split_batches,
)
from detectors.evaluation.iforest_zeek import bin_features, group_tactics
from detectors.evaluation.parameters import BATCH_BENIGN_FRACTION
from detectors.examples import Examples
from detectors.iforest.forest import IncrementalForest, fit_trees
from detectors.iforest.isolation import IsolationModel
from detectors.iforest.parameters import ForestParameters
from detectors.metrics import compute_confusion_matrix, compute_metrics
from detectors.traces.dataset import Dataset

STRATEGIES = ("frozen", "incremental", "full")
type Result = dict[str, Any]


def evaluate_iforest(
    data: Dataset,
    *,
    seed: int = 0,
    batch_size: int = 200,
    tree_count: int = 100,
    max_train_rows: int | None = None,
    full_below: float | None = None,
    held_out_classes: Sequence[str] = (),
    report_progress: Callable[[str], object] = lambda _: None,
) -> Result:
    """Run the experiment, and return the JSON result that docs/iforest.md describes.

    Args:
        data: The labelled rows.
        seed: Seeds the split and the forests.
        batch_size: The rows in each of the ten batches.
        tree_count: The trees in the Random Forest.
        max_train_rows: If given, a larger training set is sampled down to this size, for every strategy.
        full_below: If given, full retraining runs only when accuracy is below it, as in the paper.
        held_out_classes: The attack classes to exclude from training. By default, `seed` chooses half.
        report_progress: Called with a description of each step.
    """
    rng = np.random.default_rng(seed)
    X, columns, classes = data.X, data.columns, data.classes
    if data.format == "zeek":
        (X, columns), classes = bin_features(data), group_tactics(data)
    examples = Examples.of(X, data.y)
    if held_out_classes:
        held_out = hold_out_classes(examples.attack, data.classes, held_out_classes)
    else:
        held_out = hold_out_attacks(examples.attack, _iter_groupings(classes, data.frame), rng)
    split = split_batches(examples.attack, held_out.mask, batch_size, rng)
    if max_train_rows and len(split.train) > max_train_rows:
        split = replace(split, train=rng.choice(split.train, max_train_rows, replace=False))

    report_progress(f"training on {len(split.train):,} rows")
    start_time = time.perf_counter()
    parameters = ForestParameters(tree_count, replaced_tree_count=(tree_count + 1) // 2, n_jobs=-1)
    forest = IncrementalForest.fit(examples[split.train], parameters, rng)
    base: Result = {"rows": len(split.train), "seconds": time.perf_counter() - start_time}
    base |= {"test": _evaluate_forest(forest, examples[split.test])}
    isolation_model = IsolationModel.fit(
        examples.X[match_class_ratio(split.train, examples.attack, BATCH_BENIGN_FRACTION)], rng
    )

    batches: list[Result] = []
    for batch in _run_batches(
        examples, split, forest, isolation_model, base["test"]["accuracy"], full_below, rng
    ):
        batches.append(batch | {"unseen": int(held_out.mask[split.batches[len(batches)]].sum())})
        report_progress(f"batch {len(batches)} of {len(split.batches)}")
    return {
        "rows": {"read": data.rows_read, "skipped": data.rows_skipped},
        "format": data.format,
        "seed": seed,
        "columns": columns,
        "held_out": {"by": held_out.grouping, "values": held_out.values, "rows": int(held_out.mask.sum())},
        "benign_rows_recur": split.reuses_benign_rows,
        "base": base,
        "baseline_anomaly_rate": isolation_model.baseline,
        "batches": batches,
        "mean": {
            strategy: _summarise_batches([batch[strategy] for batch in batches]) for strategy in STRATEGIES
        },
    }


def compute_z_score(first: float, first_row_count: int, second: float, second_row_count: int) -> float | None:
    """Return equation 8 for the proportions `first` and `second` and their row counts; None if infinite.

    Beyond ±1.96, the proportions differ at 95% confidence.
    """
    standard_error = sqrt(first * (1 - first) / first_row_count + second * (1 - second) / second_row_count)
    if not standard_error:
        return 0.0 if first == second else None
    return (first - second) / standard_error


def _run_batches(
    examples: Examples,
    split: BatchSplit,
    forest: IncrementalForest,
    isolation_model: IsolationModel,
    base_accuracy: float,
    full_below: float | None,
    rng: np.random.Generator,
) -> Iterator[Result]:
    """Score each batch, then retrain on every batch that a strategy's forest has not learned yet."""
    forests = dict.fromkeys(STRATEGIES, forest)
    pending = accumulated = examples[:0]
    previous: Result | None = None
    is_retraining = False
    for batch_number, indices in enumerate(split.batches, 1):
        batch = examples[indices]
        anomaly_rate = isolation_model.measure_anomaly_rate(batch.X)
        results = {
            strategy: _evaluate_forest(forests[strategy], batch) | {"retrained": False, "seconds": 0.0}
            for strategy in STRATEGIES
        }
        accuracy = {strategy: results[strategy]["accuracy"] for strategy in STRATEGIES}
        train_rows = batch[batch.attack] if split.reuses_benign_rows else batch
        pending, accumulated = pending + train_rows, accumulated + train_rows
        # As in the paper, once retraining has started it follows every batch.
        is_retraining = is_retraining or anomaly_rate.is_drift or accuracy["frozen"] < base_accuracy
        is_due = {
            "incremental": is_retraining,
            "full": is_retraining if full_below is None else accuracy["full"] < full_below,
        }
        for strategy in (name for name in is_due if is_due[name] and len(train_rows)):
            start_time = time.perf_counter()
            if strategy == "incremental":
                forests[strategy], pending = forests[strategy].replace_oldest_trees(pending, rng), pending[:0]
            else:
                trees = fit_trees(examples[split.train] + accumulated, forest.parameters, rng)
                forests[strategy] = replace(forest, trees=trees)
            results[strategy] |= {"retrained": True, "seconds": time.perf_counter() - start_time}
        row_count = len(batch)
        z_scores = {
            f"frozen_{strategy}": compute_z_score(
                accuracy["frozen"], row_count, accuracy[strategy], row_count
            )
            for strategy in STRATEGIES[1:]
        }
        if previous:
            z_scores["previous_batch"] = compute_z_score(
                previous["incremental"]["accuracy"], previous["rows"], accuracy["incremental"], row_count
            )
        previous = {
            "batch": batch_number,
            "rows": row_count,
            "benign": int(np.sum(~batch.attack)),
            "anomaly_rate": anomaly_rate.rate,
            "drift_factor": anomaly_rate.drift_factor,
            "drift": anomaly_rate.is_drift,
            **results,
            "z": z_scores,
        }
        yield previous


def _iter_groupings(classes: NDArray[np.str_], frame: pl.DataFrame) -> Iterator[tuple[str, NDArray[Any]]]:
    yield "attack class", classes
    for name, column in [("attacker", "src_ip"), ("target port", "dst_port"), ("source port", "src_port")]:
        if column in frame.columns:
            values = frame[column].cast(pl.String).fill_null("").str.strip_suffix(".0")
            yield name, values.to_numpy().astype(str)


def _evaluate_forest(forest: IncrementalForest, examples: Examples) -> Result:
    counts = compute_confusion_matrix(examples.attack, forest.score(examples.X) > 0.5)
    return compute_metrics(counts) | dict(zip(("tn", "fp", "fn", "tp"), counts.tolist(), strict=True))


def _summarise_batches(batches: list[Result]) -> Result:
    means = {name: float(np.mean([batch[name] for batch in batches])) for name in ("accuracy", "bacc", "f1")}
    durations = [batch["seconds"] for batch in batches if batch["retrained"]]
    return means | {
        "retrainings": len(durations),
        "seconds": float(np.mean(durations)) if durations else None,
    }

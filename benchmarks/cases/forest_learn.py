"""Test-then-train with seven trees and ADWIN, against river's ARFClassifier; and memory over time."""

import os
import time

import numpy as np

from benchmarks.forests import (
    build_river_forest,
    compute_f1,
    generate_stream,
    predict_then_learn,
    to_river_rows,
)
from benchmarks.measurement import Result, build_result, get_pss_mb, measure_best_time
from detectors.examples import Examples
from detectors.hybrid import AdaptiveRandomForest

LONG_STREAM_ROWS = 10_000_000


def run_case() -> Result:
    """Time both forests on one stream."""
    examples = generate_stream(seed=1)
    scores = AdaptiveRandomForest().score_then_learn(examples.X, examples.y)  # loads the compiled code too
    ours = measure_best_time(3, lambda: AdaptiveRandomForest().score_then_learn(examples.X, examples.y))
    rows, forest, start_time = to_river_rows(examples), build_river_forest(), time.perf_counter()
    predictions = predict_then_learn(forest, rows, examples.attack)
    baseline = time.perf_counter() - start_time
    return build_result(
        ours,
        baseline,
        rows=len(examples),
        f1=compute_f1(examples, scores > 0.5),
        baseline_f1=compute_f1(examples, predictions),
        **_measure_memory(examples),
    )


def _measure_memory(examples: Examples) -> Result:
    """Wrong labels keep the trees growing, and a swap of the classes now and then has them replaced."""
    forest, rng = AdaptiveRandomForest(), np.random.default_rng(0)
    sizes: list[float] = []
    while forest.row_count < LONG_STREAM_ROWS:
        swapped = len(sizes) // 20 % 2 == 1
        forest.score_then_learn(examples.X, examples.attack ^ swapped ^ (rng.random(len(examples)) < 0.02))
        sizes.append(get_pss_mb(os.getpid()))
    return {
        "long_stream_rows": forest.row_count,
        "trees_replaced": forest.replacement_count,
        "resident_mb_after_a_tenth": sizes[len(sizes) // 10],
        "resident_mb_at_the_end": sizes[-1],
    }

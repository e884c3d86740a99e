"""Scoring with seven trees, against river's ARFClassifier, once both have learned the same rows."""

import numpy as np

from benchmarks.forests import (
    build_river_forest,
    compute_f1,
    generate_stream,
    predict_then_learn,
    to_river_rows,
)
from benchmarks.measurement import Result, build_result, measure_best_time
from detectors.hybrid import AdaptiveRandomForest


def run_case() -> Result:
    """Time both forests on 20,000 test rows."""
    examples = generate_stream(seed=2, rows=40_000)
    examples = examples[np.random.default_rng(0).permutation(len(examples))]
    train_rows, test_rows = examples[:20_000], examples[20_000:]
    ours, river_forest, rows = AdaptiveRandomForest(), build_river_forest(), to_river_rows(test_rows)
    ours.score_then_learn(train_rows.X, train_rows.y)
    predict_then_learn(river_forest, to_river_rows(train_rows), train_rows.attack)
    return build_result(
        measure_best_time(3, lambda: ours.score(test_rows.X)),
        measure_best_time(3, lambda: [river_forest.predict_proba_one(row) for row in rows]),
        rows=len(test_rows),
        f1=compute_f1(test_rows, ours.score(test_rows.X) > 0.5),
        baseline_f1=compute_f1(test_rows, [bool(river_forest.predict_one(row)) for row in rows]),
    )

"""What the two forest cases share: a stream of flows, and river's forest with the same seven trees."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from detectors.evaluation.hybrid_stages import build_river_classifier
from detectors.examples import Examples
from detectors.metrics import compute_confusion_matrix, compute_metrics
from detectors.settings import Settings
from detectors.training import extract_flows
from topologies.scenarios import scenario

Row = dict[int, float]


def extract_scenario_flows(name: str, seed: int) -> Examples:
    """Return the feature vectors of scenario `name` with `seed`, in scoring order."""
    scored = extract_flows(scenario(name, seed), Settings())
    return Examples.of(scored.X, scored.rows["label"] > 0)


def generate_stream(seed: int, rows: int = 30_000) -> Examples:
    """Return `rows` examples: one attack after another, each shuffled with its benign traffic."""
    attacks = ("port-scan", "syn-flood", "rule-probing", "brute-force", "host-scan", "http-flood")
    rng = np.random.default_rng(seed)
    parts: list[Examples] = []
    while sum(map(len, parts)) < rows:
        part = extract_scenario_flows(attacks[len(parts) % len(attacks)], 1000 * seed + len(parts))
        parts.append(part[rng.permutation(part.sample_indices(1000, rng))])
    return Examples.concatenate(parts)[:rows]


def build_river_forest() -> Any:
    """Return river's adaptive random forest with seven trees."""
    return build_river_classifier("forest.ARFClassifier", seed=0)


def to_river_rows(examples: Examples) -> list[Row]:
    """Convert `examples` to river's input format, outside the timed section."""
    return [dict(enumerate(row)) for row in examples.X.tolist()]


def predict_then_learn(forest: Any, rows: list[Row], y: NDArray[np.bool_]) -> list[bool]:
    """Return the prediction of river's `forest` for each of `rows`, made before it learns its label `y`."""
    predictions = []
    for row, label in zip(rows, y.tolist(), strict=True):
        predictions.append(bool(forest.predict_one(row)))
        forest.learn_one(row, label)
    return predictions


def compute_f1(examples: Examples, predictions: ArrayLike) -> float:
    """Return the F1 score of `predictions` against the labels of `examples`."""
    return compute_metrics(compute_confusion_matrix(examples.attack, predictions))["f1"]

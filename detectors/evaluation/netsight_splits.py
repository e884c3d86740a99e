"""Encodes the data sets of NetSight's experiment, and splits each into training and test rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from detectors.errors import InputError
from detectors.evaluation.parameters import (
    MAX_CATEGORY_COUNT,
    MAX_DATASET_ROWS,
    MIN_CLASS_ROWS,
    SHIFTED_BENIGN_FRACTION,
    TEST_FRACTION,
)
from detectors.examples import Examples
from detectors.flows.records import Matrix
from detectors.traces.dataset import Dataset


@dataclass(frozen=True, slots=True)
class TrainTestSplit:
    """Disjoint `train` and `test` rows of one data set."""

    train: Examples
    test: Examples


def prepare_splits(
    train: Dataset, shifted_sets: Sequence[Dataset], rng: np.random.Generator
) -> list[TrainTestSplit]:
    """Split `train` at its own class ratio, and then each of `shifted_sets` at the paper's."""
    columns = find_common_columns(train, shifted_sets)
    old_indices = _split_indices(train, "training", 1 - train.y.mean(), rng)
    new_indices = [_split_indices(data, "shifted", SHIFTED_BENIGN_FRACTION, rng) for data in shifted_sets]
    categories = {
        name: _find_top_categories(_get_column(train, name)[old_indices[0]]) for name in train.categorical
    }

    def encode_rows(data: Dataset, indices: np.ndarray) -> Examples:
        parts = [_encode_column(_get_column(data, name)[indices], categories.get(name)) for name in columns]
        return Examples.of(np.hstack(parts), data.y[indices])

    return [
        TrainTestSplit(*(encode_rows(data, indices) for indices in parts))
        for data, parts in zip((train, *shifted_sets), (old_indices, *new_indices), strict=True)
    ]


def find_common_columns(train: Dataset, shifted_sets: Sequence[Dataset]) -> list[str]:
    """Return the feature columns of `train` that all `shifted_sets` have."""
    columns = [name for name in train.columns if all(name in data.columns for data in shifted_sets)]
    if len(columns) < 2:
        formats = ", ".join(dict.fromkeys(data.format for data in shifted_sets))
        raise InputError(
            f"the training data ({train.format}) and the shifted data ({formats}) need at least two "
            f"feature columns in common, and have {len(columns)}; use files of one format"
        )
    return columns


def _split_indices(
    data: Dataset, role: str, benign_fraction: float, rng: np.random.Generator
) -> list[np.ndarray]:
    """Return disjoint training and test indices of `data`, both with `benign_fraction`."""
    classes = [rng.permutation(np.flatnonzero(data.y == label)) for label in (0, 1)]
    if min(map(len, classes)) < MIN_CLASS_ROWS:
        raise InputError(
            f"the {role} data has {len(classes[0]):,} benign rows and {len(classes[1]):,} attacks; "
            f"the experiment needs at least {MIN_CLASS_ROWS} of each"
        )
    fractions = np.array([benign_fraction, 1 - benign_fraction])
    total = min(MAX_DATASET_ROWS, *(list(map(len, classes)) / fractions))
    counts = (total * fractions).round().clip(min=MIN_CLASS_ROWS).astype(int)
    parts = [
        np.split(indices[:count], [count - round(TEST_FRACTION * count)])
        for indices, count in zip(classes, counts, strict=True)
    ]
    return [rng.permutation(np.concatenate(by_class)) for by_class in zip(*parts, strict=True)]


def _get_column(data: Dataset, name: str) -> Matrix:
    return data.X[:, data.columns.index(name)]


def _find_top_categories(codes: Matrix) -> Matrix:
    values, counts = np.unique(codes, return_counts=True)
    return values[np.argsort(-counts, kind="stable")[:MAX_CATEGORY_COUNT]]


def _encode_column(values: Matrix, categories: Matrix | None) -> Matrix:
    """One-hot encode `values` by `categories`, or with None take a signed logarithm like live features."""
    column = values[:, None]
    return np.sign(column) * np.log2(1 + abs(column)) if categories is None else column == categories

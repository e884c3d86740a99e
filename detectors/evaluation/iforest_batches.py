"""The paper's ten batches (section 5.3), with an increasing fraction of attacks unseen in training."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from detectors.errors import InputError
from detectors.evaluation.parameters import (
    BATCH_BENIGN_FRACTION,
    BATCH_UNSEEN_FRACTIONS,
    MIN_BATCH_ROWS,
    MIN_UNSEEN_ROWS,
    TEST_FRACTION,
)

type Indices = NDArray[np.intp]


@dataclass(frozen=True, slots=True)
class HeldOutAttacks:
    """The attacks excluded from training: the `values` of a `grouping`, and the `mask` of their rows."""

    grouping: str  # such as "attack class"
    values: list[str]
    mask: NDArray[np.bool_]


@dataclass(frozen=True, slots=True)
class BatchSplit:
    """The row indices of the `train` set, the `test` set and the ten `batches`."""

    train: Indices
    test: Indices
    batches: list[Indices]  # drawn from the test rows and the held-out attacks
    reuses_benign_rows: bool  # if there are too few; they then occur in several batches and are never learned


def hold_out_attacks(
    is_attack: NDArray[np.bool_], groupings: Iterable[tuple[str, NDArray[Any]]], rng: np.random.Generator
) -> HeldOutAttacks:
    """Hold out half of the groups of the `is_attack` rows, chosen with `rng`.

    `groupings` yields a name and each row's group. The first that holds out `MIN_UNSEEN_ROWS` is used.
    """
    if is_attack.all() or not is_attack.any():
        missing_class = "benign" if is_attack.any() else "attack"
        raise InputError(
            f"the experiment needs {missing_class} rows, and these files have none; add a file that has"
        )
    for name, groups in groupings:
        values, group_indices, sizes = np.unique(groups[is_attack], return_inverse=True, return_counts=True)
        # Groups are paired by size and one of each pair is held out, so neither side has only rare groups.
        pairs = np.argsort(-sizes, kind="stable")[: len(values) // 2 * 2].reshape(-1, 2)
        held_out = np.sort(pairs[np.arange(len(pairs)), rng.integers(2, size=len(pairs))])
        if 2 * sizes.max() > sizes.sum():  # a group with the majority of the attacks stays in training
            held_out = np.where(held_out == pairs[:1, 0], pairs[:1, 1], held_out)
        if sizes[held_out].sum() >= MIN_UNSEEN_ROWS:
            mask = np.zeros_like(is_attack)
            mask[is_attack] = np.isin(group_indices, held_out)
            return HeldOutAttacks(name, [str(value) for value in values[held_out]], mask)
    raise InputError(
        f"no grouping by class, attacker or port holds out at least {MIN_UNSEEN_ROWS} attack rows"
    )


def hold_out_classes(
    is_attack: NDArray[np.bool_], classes: NDArray[np.str_], names: Iterable[str]
) -> HeldOutAttacks:
    """Hold out the `is_attack` rows whose value in `classes` is one of `names`, in any case."""
    available = {str(name).lower(): str(name) for name in np.unique(classes[is_attack])}
    requested = dict.fromkeys(name.strip().lower() for name in names)
    if unknown := [name for name in requested if name not in available]:
        raise InputError(
            f"--hold-out {unknown[0]!r} is no attack class; there are {list(available.values())}"
        )
    if len(requested) == len(available):
        raise InputError("--hold-out names every attack class; at least one must remain for training")
    values = [available[name] for name in requested]
    return HeldOutAttacks("attack class", values, np.isin(classes, values))


def split_batches(
    is_attack: NDArray[np.bool_], is_unseen: NDArray[np.bool_], batch_size: int, rng: np.random.Generator
) -> BatchSplit:
    """Split the rows with `rng`, by the masks `is_attack` and `is_unseen`, into batches of `batch_size`.

    If one kind of row is scarce, the batches are smaller or have a larger benign fraction.
    """
    benign, known, unseen = (
        rng.permutation(np.flatnonzero(mask)) for mask in (~is_attack, is_attack & ~is_unseen, is_unseen)
    )
    test_benign, train_benign = np.split(benign, [round(TEST_FRACTION * len(benign))])
    test_known, train_known = np.split(known, [round(TEST_FRACTION * len(known))])
    batch_size = min(batch_size, int(len(test_benign) / BATCH_BENIGN_FRACTION))
    if batch_size < MIN_BATCH_ROWS or not len(test_known):
        raise InputError(
            f"{len(benign)} benign rows and {is_attack.sum()} attacks are too few for ten batches"
        )
    benign_count = int(np.ceil(BATCH_BENIGN_FRACTION * batch_size))
    unseen_counts = np.round(BATCH_UNSEEN_FRACTIONS * batch_size)
    batch_count = len(unseen_counts)
    if reuses_benign_rows := len(test_benign) < benign_count * batch_count:
        benign_parts = [rng.permutation(test_benign)[:benign_count] for _ in range(batch_count)]
    else:
        benign_parts = _allocate_rows(test_benign, np.full(batch_count, benign_count))
    known_parts = _allocate_rows(test_known, batch_size - benign_count - unseen_counts)
    unseen_parts = _allocate_rows(unseen, unseen_counts)
    return BatchSplit(
        train=np.concatenate([train_benign, train_known]),
        test=np.concatenate([test_benign, test_known]),
        batches=list(map(np.concatenate, zip(benign_parts, known_parts, unseen_parts, strict=True))),
        reuses_benign_rows=reuses_benign_rows,
    )


def match_class_ratio(indices: Indices, is_attack: NDArray[np.bool_], benign_fraction: float) -> Indices:
    """Return the largest subset of `indices` that has `benign_fraction`, by the mask `is_attack`.

    With any other fraction as the baseline of a drift test, the class ratio alone would be detected as drift.
    """
    benign, attacks = indices[~is_attack[indices]], indices[is_attack[indices]]
    attack_fraction = 1 - benign_fraction
    size = min(len(benign) / benign_fraction, len(attacks) / attack_fraction)
    return np.concatenate([benign[: round(size * benign_fraction)], attacks[: round(size * attack_fraction)]])


def _allocate_rows(indices: Indices, target_counts: NDArray[Any]) -> list[Indices]:
    """Split `indices` into parts of `target_counts`, scaled down proportionally if there are too few."""
    ends = np.round(np.cumsum(target_counts) * min(1, len(indices) / target_counts.sum())).astype(int)
    return np.split(indices, ends)[:-1]

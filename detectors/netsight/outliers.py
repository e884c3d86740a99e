"""Finds the rows that have no near neighbour."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from detectors.flows.records import Matrix


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})  # so that the sum is vectorised
def find_distant_rows(X: Matrix, candidates: Matrix, max_distance: float) -> NDArray[np.bool_]:
    """Mask the rows of `X` that are farther than `max_distance` from all `candidates`.

    Most rows have many neighbours, so a search that stops at the first is faster than a matrix product.

    >>> find_distant_rows(np.float32([[0, 1], [3, 3]]), np.float32([[9, 9], [0, 0]]), 1.0).tolist()
    [False, True]
    """
    is_distant = np.ones(len(X), np.bool_)
    for row in range(len(X)):
        for candidate in range(len(candidates)):
            squared_distance = np.float32(0)
            for column in range(X.shape[1]):
                difference = X[row, column] - candidates[candidate, column]
                squared_distance += difference * difference
            if squared_distance <= max_distance * max_distance:
                is_distant[row] = False
                break
    return is_distant

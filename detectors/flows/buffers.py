"""Growable arrays for compiled loops, which cannot allocate."""

import numpy as np

from detectors.flows.records import Records


def reserve_items(array: Records, used_count: int, free_count: int) -> Records:
    """Return `array`, or a longer one with its first `used_count` items, with `free_count` items after them.

    >>> reserve_items(np.arange(3), 2, 4)[:2].tolist()
    [0, 1]
    """
    if used_count + free_count <= len(array):
        return array
    grown = np.empty((2 * (used_count + free_count), *array.shape[1:]), array.dtype)
    grown[:used_count].view(np.uint8)[:] = array[:used_count].view(np.uint8)  # faster than field by field
    return grown

"""Widens the arrays of an earlier model file, which lacks the features that were appended since.

The detectors ignore those features until they are trained again, so their scores do not change.
"""

from fnmatch import fnmatchcase

import numpy as np

from detectors.contract import Arrays
from detectors.flows.features import FEATURES

FORMAT_1_FEATURE_COUNT = 60

# Pattern of an array's name: its feature axis, and the value for a new feature.
_FEATURE_AXES = frozendict({
    "*X": (1, 0),  # stored examples
    "hybrid/svm.scaler": (1, 1),
    "hybrid/svm.waves": (0, 0),
    "netsight/centre": (0, 0),
    "netsight/spread": (0, 1),
    "netsight/relevance": (0, 0),
    "netsight/decoder_prototype": (0, 0),
    "netsight/weight0": (0, 0),  # the input layer
    "netsight/weight7": (1, 0),  # the output layer
    "netsight/bias7": (0, 0),
})  # fmt: skip


def widen_arrays(arrays: Arrays, feature_count: int) -> Arrays:
    """Return a file's `arrays`, by their names in it, widened from `feature_count` features to all."""
    widened, added_count = dict(arrays), len(FEATURES) - feature_count
    for name, array in arrays.items():
        if name.endswith(".width"):  # the feature count of a tree ensemble
            widened[name] = array + added_count
        for pattern, (axis, value) in _FEATURE_AXES.items():
            if fnmatchcase(name, pattern):
                widths = [(0, added_count * (index == axis)) for index in range(array.ndim)]
                widened[name] = np.pad(array, widths, constant_values=value)
    return widened

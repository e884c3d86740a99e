"""Builds an alert's reason text and its sample of flows. No decision depends on either."""

import numpy as np

from detectors.flows.features import FEATURES, format_value
from detectors.flows.records import Matrix
from detectors.response.parameters import ALERT_REASON_FEATURES, ALERT_SAMPLE_FLOWS

# A fraction of one connection's few packets describes no attack.
_NUMERIC_COLUMNS = [
    column
    for column, feature in enumerate(FEATURES)
    if feature.unit not in ("flag", "rank") and (feature.counter or feature.unit != "fraction")
]


class BenignProfile:
    """The median and the mean absolute deviation of each column of `benign_features`."""

    def __init__(self, benign_features: Matrix) -> None:
        X = benign_features if len(benign_features) else np.zeros((1, len(FEATURES)), np.float32)
        self._median = np.median(X, axis=0)
        self._scale = np.abs(X - self._median).mean(axis=0) + 0.25

    def describe_top_deviations(self, features: Matrix) -> str:
        """Describe the values in `features` furthest above their medians, each counter at one decay time."""
        deviations = (features - self._median) / self._scale
        column_by_counter: dict[str, int] = {}
        for column in sorted(_NUMERIC_COLUMNS, key=lambda column: -deviations[column]):
            column_by_counter.setdefault(FEATURES[column].name.rstrip("0123456789"), column)
        columns = list(column_by_counter.values())[:ALERT_REASON_FEATURES]
        return "; ".join(self._format_deviation(column, features[column]) for column in columns)

    def _format_deviation(self, column: int, value: float) -> str:
        median = format_value(column, self._median[column])
        return f"{FEATURES[column].description}: {format_value(column, value)} (usually {median})"


def sample_alert_features(X: Matrix) -> tuple[tuple[float, ...], ...]:
    """Return up to ALERT_SAMPLE_FLOWS evenly spaced rows of `X`, which must have at least one."""
    indices = np.unique(np.linspace(0, len(X) - 1, ALERT_SAMPLE_FLOWS, dtype=int))
    return tuple(map(tuple, X[indices].tolist()))

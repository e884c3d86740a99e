"""The text of a drift event: the hosts, services and features that shifted."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from detectors.flows.addresses import format_ip
from detectors.flows.features import FEATURES, format_value
from detectors.flows.ports import format_service
from detectors.flows.records import Flows, Records

_MAX_LISTED_ITEMS = 3  # hosts, services and features


def describe_shift(reference: Flows, shifted: Flows) -> str:
    """Name the top hosts and services of the `shifted` flows, and how they differ from `reference`."""
    old, new = (np.quantile(flows.X, 0.5, axis=0, method="lower") for flows in (reference, shifted))
    distance = abs(shifted.X.mean(0) - reference.X.mean(0)) / (reference.X.std(0) + shifted.X.std(0) + 0.25)
    features = [
        f"{FEATURES[column].description}: {new_text}, was {old_text}"
        for column in np.argsort(-distance)
        if (new_text := format_value(column, new[column])) != (old_text := format_value(column, old[column]))
    ]
    hosts = _format_most_common(shifted.rows, lambda row: format_ip(row["src_hi"], row["src_lo"]))
    services = _format_most_common(shifted.rows, format_service)
    summary = f"normal traffic shifted, most from {hosts} and on {services}"
    return "; ".join([summary, *features[:_MAX_LISTED_ITEMS]])


def _format_most_common(rows: Records, format_row: Callable[[Any], str]) -> str:
    return ", ".join(text for text, _ in Counter(map(format_row, rows)).most_common(_MAX_LISTED_ITEMS))

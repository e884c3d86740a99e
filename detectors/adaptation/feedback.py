"""Conversions between flows and the events that an operator labels."""

from collections.abc import Callable, Iterator

import numpy as np

from detectors.events import Alert, LabelQuery
from detectors.flows.addresses import format_ip
from detectors.flows.features import pad_features
from detectors.flows.ports import format_service
from detectors.flows.records import ATTACK, BENIGN, FLOW, Flows


def build_label_queries(now: float, flows: Flows, allocate_id: Callable[[], int]) -> Iterator[LabelQuery]:
    """Yield a query at `now` for the label of each of `flows`, with an id from `allocate_id`."""
    for row, features in zip(flows.rows, flows.X, strict=True):
        yield LabelQuery(
            id=allocate_id(),
            at=now,
            detector="netsight",
            ip=format_ip(row["src_hi"], row["src_lo"]),
            target=format_ip(row["dst_hi"], row["dst_lo"]),
            service=format_service(row),
            features=(tuple(features.tolist()),),
        )


def build_labelled_flows(now: float, subject: Alert | LabelQuery, is_attack: bool) -> Flows:
    """Return the feature vectors of `subject` as flows at `now`, with the label `is_attack`."""
    rows = np.zeros(len(subject.features), FLOW)
    rows["label"], rows["timestamp"] = ATTACK if is_attack else BENIGN, now
    return Flows(rows, pad_features(subject.features))

"""Synthetic flows and the default model's feature vectors, for the tests of the panel and the detectors."""

from functools import cache

import numpy as np

from detectors.flows.features import FEATURES
from detectors.flows.records import FLOW, UNLABELLED, Flows
from detectors.model import Model

load_default_model = cache(Model.load)


def make_flows(X, **fields):
    """Return flows with the record `fields`. `X` is a feature matrix, or a number of all-zero rows."""
    X = (
        np.zeros((X, len(FEATURES)), np.float32)
        if isinstance(X, int)
        else np.ascontiguousarray(X, np.float32)
    )
    rows = np.zeros(len(X), FLOW)
    for name, value in ({"label": UNLABELLED} | fields).items():
        rows[name] = value
    return Flows(rows, X)


def get_benign_features():
    """Return the benign rows of the default model's validation set."""
    validation_set = load_default_model().validation_set
    return validation_set.X[~validation_set.attack]


def get_attack_features():
    """Return the attack rows of the default model's validation set."""
    validation_set = load_default_model().validation_set
    return validation_set.X[validation_set.attack]


def suspect_none(rows):
    """A suspicion predicate that selects none of `rows`."""
    return np.zeros(len(rows), bool)

"""The detectors' input: how a USAGE row compares with what is usual at the site.

| Columns | Hold |
|---|---|
| one for each of `MEASURES` | log2 of the sustained count's ratio to the usual one |
| 3 | how far the bytes sent, the bytes returned and the failure rate differ from the service's |
| 1 | the ratio of the connections to the host's own usual rate |
| 1 | the regularity of the connections |
"""

import numpy as np

from detectors.anomaly.parameters import LOUD_RATIO, MIN_PROFILE_DEVIATION, MIN_RATIOS, USUAL_PROFILE_RATIO
from detectors.baseline.usage import (
    CONNECTIONS,
    FLOORS,
    MEASURES,
    NEW_TARGETS,
    PACKETS,
    PROFILE_SIZE,
    RETURNED_BYTES,
    TARGETS,
    UsageBaseline,
    scale_counts,
)
from detectors.flows.records import UDP, Matrix, Records

# Less than usual is never an attack, and one extreme count must not hide the other columns.
MIN_LOG_RATIO, MAX_LOG_RATIO = -1.0, 4.0
# These scale the remaining columns to between 0 and 1, so that each weighs as much as a count's doubling.
_PROFILE_RANGES = np.array([4, 4, 1], np.float32)


def compute_ratios(counts: Matrix, usual: Matrix) -> Matrix:
    """Return the ratio of `counts` to `usual`, with FLOORS added to both."""
    return (counts + FLOORS) / (usual + FLOORS)


def get_min_ratios(rows: Records) -> Matrix:
    """Return the lowest ratio at which each count of each of the USAGE `rows` can be anomalous.

    Unanswered datagrams to the same targets, as of a log or metrics sender, can neither guess nor spread.
    They are anomalous only when they are loud.
    """
    is_one_way = (rows["proto"] == UDP) & (rows["profile"][:, RETURNED_BYTES] == 0) & ~rows["blocked"]
    is_telemetry = is_one_way & (rows["sustained"][:, NEW_TARGETS] == 0)
    return np.where(is_telemetry[:, None], LOUD_RATIO, MIN_RATIOS).astype(np.float32)


def get_rule_ratios(rows: Records, X: Matrix, usage: UsageBaseline) -> Matrix:
    """Return the lowest ratio at which each count of the USAGE `rows`, with features `X`, justifies a rule.

    A new heartbeat, poller or batch job also opens more connections. So a quiet excess needs a second sign:
    new targets, connections held open, or sizes or failures that the service does not have in `usage`.
    """
    min_ratios = get_min_ratios(rows)
    deviations = X[:, len(MEASURES) : len(MEASURES) + PROFILE_SIZE]
    is_plain = (deviations.max(axis=1) < MIN_PROFILE_DEVIATION) & ~rows["blocked"]
    is_known_service = usage.get_services(rows)["profile_weight"] > 0
    plain_ratios = np.where(is_known_service, USUAL_PROFILE_RATIO, LOUD_RATIO) * is_plain
    for measure in (CONNECTIONS, TARGETS):
        min_ratios[:, measure] = np.maximum(min_ratios[:, measure], plain_ratios)
    min_ratios[:, PACKETS:] = np.inf
    return min_ratios


def compute_host_allowances(rows: Records, usage: UsageBaseline) -> Matrix:
    """Return the rates that the load on the host of each of `rows` explains, according to `usage`.

    A server with ten times the clients calls its database ten times as often, and a resolver may forward
    every query.
    """
    clients = usage.get_clients(rows)
    initial, inbound, floor = clients["initial"], clients["initial_inbound"], FLOORS[CONNECTIONS]
    load_ratios = 1 + (rows["inbound"] - inbound) / (np.minimum(inbound, initial[:, CONNECTIONS]) + floor)
    load_ratios *= clients["service"] != 0  # load does not explain the use of a new service
    return scale_counts(initial, load_ratios[:, None])


def compute_features(rows: Records, usual: Matrix, usage: UsageBaseline) -> Matrix:
    """Return the feature vectors of the USAGE `rows`, given their `usual` rates and the baseline `usage`."""
    services, clients = usage.get_services(rows), usage.get_clients(rows)
    log_ratios = np.log2(compute_ratios(rows["sustained"], usual)).clip(MIN_LOG_RATIO, MAX_LOG_RATIO)
    deviations = np.minimum(np.abs(rows["profile"] - services["profile"]) / _PROFILE_RANGES, 1)
    # A rule changes the sizes and the failures of the flows that it matches.
    deviations *= ((services["profile_weight"] > 0) & ~rows["blocked"])[:, None]
    own_ratios = compute_ratios(rows["sustained"], clients["usual"])[:, CONNECTIONS]
    own_excess = (np.log2(own_ratios) / MAX_LOG_RATIO).clip(0, 1)
    return np.column_stack([log_ratios, deviations, own_excess, rows["regularity"]]).astype(np.float32)

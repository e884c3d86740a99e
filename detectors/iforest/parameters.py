"""Tunable parameters of the Isolation Forest detector."""

from dataclasses import dataclass
from math import exp

from detectors.contract import EVIDENCE_LOGIT_OFFSET


@dataclass(frozen=True, slots=True)
class ForestParameters:
    """The size of an `IncrementalForest`. The last five fields are scikit-learn's, with its meaning."""

    tree_count: int = 100
    replaced_tree_count: int = 50  # by each incremental retraining
    reservoir_rows: int = 5000  # initially; later the limit applies to each class, so it may double
    max_features: float | str = "sqrt"
    max_leaf_nodes: int | None = None
    min_samples_leaf: int = 1
    max_samples: int | None = None
    n_jobs: int = 1


# Random Forest
LIVE_FOREST_PARAMETERS = ForestParameters(
    tree_count=24,
    replaced_tree_count=6,
    reservoir_rows=2400,
    max_features=0.3,
    max_leaf_nodes=400,
    min_samples_leaf=3,
    max_samples=60_000,
)
FULL_RETRAIN_ACCURACY = 0.8  # accuracy below which all trees are replaced
INCREMENTAL_RETRAIN_ACCURACY = 0.98  # accuracy below which the oldest trees are, even without drift
MIN_NEW_ROWS_WEIGHT_RATIO = 0.25  # total weight of the new rows, relative to that of the reservoir
MIN_RESERVOIR_ERROR = 0.1  # fraction of the trees that must misclassify a new row for it to be retained
MAX_PENDING_ROWS = 2048  # labelled rows buffered for the next retraining
MAX_PSEUDO_LABEL_ERROR = 0.75  # a pseudo-label that this fraction of the trees contradicts is discarded

# Scores
ODDS_DIVISOR = round(exp(EVIDENCE_LOGIT_OFFSET), 1)  # so that evidence needs the votes of 3 trees in 4
ANOMALY_ONLY_SCORE = 0.85  # of a confident anomaly if no attack is known; 17 in a row block a host

# Isolation Forest: the paper's values (section 5.2.3)
ISOLATION_TREE_COUNT = 100  # in each run
ISOLATION_RUN_COUNT = 2  # forests, each fitted on its own sample
CONTAMINATION = 0.01  # fraction of the training rows that count as anomalies
SAMPLE_FRACTION = 0.01  # of the training rows, for each run
VARIANCE_THRESHOLD = 0.01  # features with no more variance than this are ignored
CONFIDENT_ANOMALY_SCORE = 0.7  # anomaly score above which an anomaly is confident
DRIFT_FACTOR_THRESHOLD = 2  # ratio of the anomaly rate to its baseline above which there is drift
MIN_BASELINE_RATE = 0.03  # with a lower baseline, a few bursts would double the anomaly rate

# Isolation Forest: additions to the paper
MIN_SAMPLE_ROWS = 2048  # SAMPLE_FRACTION of a small data set would not represent its distribution
TREE_SAMPLE_ROWS = 256  # for each tree of a refit after drift; scikit-learn's default
DRIFT_STANDARD_ERRORS = 3  # by which a stationary batch's anomaly rate may exceed the baseline

# Drift monitor
WINDOW_ROWS = 256  # a window closes at this size
WINDOW_SECONDS = 300.0  # or at this age, if it has MIN_WINDOW_ROWS
MIN_WINDOW_ROWS = 50  # a rate measured on fewer rows is unreliable
WARM_UP_WINDOWS = 2  # their anomaly rates only form the first baseline
BASELINE_WINDOWS = 5  # the baseline is the median anomaly rate of this many stationary windows
MIN_DRIFT_WINDOWS = 2  # consecutive; flows arrive in bursts, and one burst is not drift
MAX_REFERENCE_ROWS = 2048  # a window replaces at most a quarter of them
MONITOR_TREE_COUNT = 64  # isolation trees that the monitor uses
MAX_MONITORED_DECAY_SECONDS = 60  # slower counters fill for most of an hour, then fluctuate like drift
MAX_MONITORED_AGE_SECONDS = 120  # totals of older connections only grow, which would also look like drift
OUT_OF_RANGE_RATIO = 1.5  # a count this many times the reference's maximum is an anomaly

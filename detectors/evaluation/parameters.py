"""Tunable parameters of the papers' experiments."""

from dataclasses import dataclass

import numpy as np

# Hybrid IDS
INITIAL_FRACTION = 0.1  # of the rows, on which the frozen baselines are fitted and features are selected
MIN_STREAM_ROWS = 20  # a smaller data set is rejected
STAGE_SYNC_ROWS = 128  # rows between two exchanges of drift signals between the stages
TIMELINE_PERIOD_COUNT = 50  # the maximum number of points in the F1 timeline
MAX_BATCH_FOREST_ROWS = 50_000  # on which the batch Random Forest is fitted
MAX_BATCH_SVM_ROWS = 1000  # on which the batch One-Class SVM is fitted
TREE_COUNT = 7  # the paper's
QUERY_TREE_COUNT = 24  # where labels are chosen: the share of votes must measure uncertainty
MAX_CHOSEN_LABEL_FRACTION = 0.05  # by default, more labels than this arrive at random


@dataclass(frozen=True, slots=True)
class QueryParameters:
    """Tunables of the choice of labels, and of learning from few."""

    min_step_rows: int = 5  # rows between two rounds of queries
    max_step_count: int = 5000  # a longer stream has longer steps
    allowance_exponent: float = (
        0.7  # of the fraction of the stream, giving the fraction of the queries allowed
    )
    reserve_fraction: float = 0.1  # of the queries; with more unspent, the threshold falls at each step
    threshold_factor: float = 1.2  # by which a query raises the threshold
    min_uncertainty: float = 1.0  # the weight of a row whose score is 0 or 1; one at 0.5 has 1 more
    scale_rows: int = 5000  # recent rows whose standard deviations scale the distances
    min_scale: float = 0.1  # added to those, in natural logarithms
    max_neighbour_count: int = 1024  # recent queries to which distances are measured
    neighbour_weight: float = 0.35  # of the distances' vote; the forest has the rest
    pending_distance_ratio: float = 0.5  # to an unanswered query and to an attack, below which a row is new
    new_traffic_threshold: float = 0.7  # the score above which a new row is an attack
    rehearsal_rows: int = 256  # earlier labels that are learned again with each new one
    max_rehearsal_rounds: int = 16
    fit_tolerance: float = 0.1  # of every rehearsed row's score from its label, at which rehearsal ends


# Isolation Forest (the paper's section 5.3)
_FIBONACCI = np.array([1, 1, 2, 3, 5, 8, 13, 21, 34, 55])
BATCH_UNSEEN_FRACTIONS = _FIBONACCI / _FIBONACCI.sum()  # of each batch's rows, that are held-out attacks
BATCH_BENIGN_FRACTION = 0.4  # the minimum in each batch
MIN_BATCH_ROWS = 5  # a data set that gives smaller batches is rejected
MIN_UNSEEN_ROWS = 10  # held-out attacks; with fewer, the next grouping is tried

# NetSight
SHIFTED_BENIGN_FRACTION = 0.7  # of the shifted data, as in the paper
MIN_CLASS_ROWS = 10  # of each class, in each data set
MAX_DATASET_ROWS = 200_000  # a larger data set is sampled
MIN_SHIFT_DIVERGENCE = 0.02  # large sets make any smaller KL divergence significant
MAX_OLD_ACCURACY_LOSS = 0.02  # of balanced accuracy on the training rows, by an update that is accepted
MIN_RETAINED_DETECTIONS = 0.9  # of the new rows that the model flags, if no label justifies dropping them
MAX_CATEGORY_COUNT = 16  # one-hot columns for each categorical feature

# Isolation Forest and NetSight
TEST_FRACTION = 0.2  # of the rows, excluded from training

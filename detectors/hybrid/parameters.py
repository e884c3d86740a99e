"""The tunable parameters of the hybrid detector. A weight is in units of Poisson-sampled rows."""

from math import ceil, floor

from detectors.contract import EVIDENCE_SCORE_THRESHOLD

# The live detector's forest. It is saved in 1 MB after a warm start, and in 1.1 MB with full trees.
TREE_COUNT = 24  # voting trees
MAX_FEATURES = 16  # tried for each online split; with fewer, a few labels are fitted by irrelevant features
WARM_START_LEAVES = 2300  # leaves per tree after the batch fit
MAX_NODES = 5050  # nodes per tree
# If this many trees (7) add at most this sum (0.02) to a score, the others cannot raise it to evidence.
EARLY_EXIT_TREE_COUNT = ceil(TREE_COUNT * (1 - EVIDENCE_SCORE_THRESHOLD))
EARLY_EXIT_SUM = EVIDENCE_SCORE_THRESHOLD - (1 - EARLY_EXIT_TREE_COUNT / TREE_COUNT)

# The flow-level SVM, which scores only while no attack is known
LIVE_SVM_TARGET_FPR = 0.005  # fraction of benign flows that are novel
# The score (0.7) of a novel flow if no attack is known: above 0.5, and below the evidence threshold.
NOVELTY_ONLY_SCORE = floor(10 * EVIDENCE_SCORE_THRESHOLD) / 10

# The live detector's training
REPLAY_ROWS_PER_CLASS = 500  # attack rows in the replay buffer, and as many benign rows
PSEUDO_LABEL_WEIGHT = 0.02  # sample weight of a pseudo-label, relative to a true label
BENIGN_ONLY_WEIGHT = 0.25  # sample weight of a training set with no attack rows to counterbalance it
FIT_TOLERANCE = 0.2  # a row whose score is this close to its label needs no more training
REPLAY_TOLERANCE = 0.02  # increase in a replay row's error beyond which it is trained on again
MAX_REPLAY_ROUNDS = 8  # repetitions for rows that remain outside their tolerance
REPLAY_WEIGHT_GROWTH = 1.5  # multiplies the sample weight in each such round

# The live detector's kdq-tree
MIN_DRIFT_DIVERGENCE = 0.7  # a lower divergence is normal variation of traffic
MIN_FRACTION_SHIFT = 0.5  # minimum change of an unscaled feature: half of its range
MIN_LOG2_SHIFT = 2.0  # minimum change of a logarithmic feature: a factor of four

# Adaptive Random Forest
DRIFT_BATCH_ROWS = 64  # labelled rows between two updates of the drift detectors
BACKGROUND_TREE_MAX_BATCHES = 50  # such batches within which a background tree must outperform its tree
BACKGROUND_LEAF_MAX_WEIGHT = 12.0  # limit on the weight of each initial leaf of a background tree
EXTRA_TREES_MAX_ROWS = 10_000  # a warm start on fewer rows uses extremely randomized trees

# Hoeffding trees
POISSON_MEAN = 6  # mean weight of a row in a tree (online bagging)
SPLIT_RETRY_FRACTION = 0.4  # a leaf retries a split once its error weight has grown by this fraction,
SPLIT_RETRY_ERROR_WEIGHT = 80.0  # plus this times its tree's error rate, so that label noise delays retries
MAX_LEAF_WEIGHT = 3000.0  # above this, a leaf's class weights are rescaled, which discounts old rows
PARENT_PRIOR_WEIGHT = 2.0  # weight of the parent's prediction in a new leaf
HOEFFDING_DELTA = 0.1  # probability that the Hoeffding bound is violated
TIE_THRESHOLD = 0.05  # a bound below this no longer delays a split
MIN_GAIN_RATIO = 6.0  # minimum gain of a split, as a multiple of the gain of a random split
SPLIT_SAMPLE_ROWS = 32  # rows of each class from which a split is selected
ERROR_WINDOW_ROWS = 200  # span of the moving average of a tree's error rate

# One-Class SVM
FOURIER_COMPONENT_COUNT = 128  # random frequencies that approximate the RBF kernel (Rahimi and Recht 2007)
SVM_WINDOW_ROWS = 2048  # recent benign rows that set the threshold; also the span of the scaler
SVM_MIN_ROWS = 200  # with fewer training rows, no row is novel
SVM_UPDATE_ROWS = 256  # rows between two updates
SVM_MINIBATCH_ROWS = 32  # rows in a gradient step
THRESHOLD_MARGIN = 0.3  # fraction by which the threshold is lowered if its quantile has too few rows,
MIN_QUANTILE_ROWS = 5  # that is, fewer than this many below it

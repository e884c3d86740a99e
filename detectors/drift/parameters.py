"""The tunable parameters of the drift detectors."""

# Rows whose errors are summed into one update, by detector. A stride above 1 saves calls for the detectors
# that accept any number as input; ADWIN's bound on such sums is the same as on single rows.
STRIDE_ROWS = frozendict(adwin=16, ddm=1, eddm=1, hddm_a=1, hddm_w=1, page_hinkley=8, kswin=16)

# Error-rate monitors
ADWIN_DELTAS = (0.01, 0.001)  # significance levels for a warning and for drift
PAGE_HINKLEY_THRESHOLDS = (15, 30)  # cumulative deviations for a warning and for drift
KSWIN_ALPHAS = (0.01, 0.001)  # significance levels for a warning and for drift
SHORT_AVERAGE_BATCHES = 3  # span of the recent error rate, which must exceed the long-term rate for a signal
LONG_AVERAGE_BATCHES = 100  # span of the long-term error rate

# kdq-tree
MAX_CELL_ROWS = 100  # a cell with more reference rows is split
BOOTSTRAP_SAMPLE_COUNT = 500  # resamples from which the critical divergence is estimated
BOOTSTRAP_ALPHA = 0.01  # significance level over all trees
PERSISTENCE_FRACTION = 0.05  # fraction of a window for which the divergence must stay significant
AXES_PER_TREE = 4  # a tree runs out of rows after a few splits, so each group of axes starts its own tree

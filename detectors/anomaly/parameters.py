"""The tunable parameters of the anomaly path. Times are in windows of `Settings.anomaly_window` (20 s).

Those of the usual rates and of the warm-up are in `detectors.baseline.usage_parameters`.
"""

# Rows
HISTORY_WINDOWS = 7  # a count is sustained if all but one of this many windows reach it
# A poller's bursts become sustained when they drift across the windows' boundaries, so their mean is learned.
MIN_RECURRING_BURSTS = 3  # of those windows,
RECURRING_PEAK_FRACTION = 0.9  # each with this fraction of the highest count
CONTACT_TTL_SECONDS = 3600.0  # a target is new to a host that has not contacted it for this long
MAX_CONTACTS = 300_000  # rows of the table of hosts' targets
MAX_WINDOW_ROWS = 50_000  # rows in one window, and histories retained; further ones are ignored

# Evidence. The ratios are to the usual rate, in the order of `MEASURES`.
# Unusual is not enough: some count must also be this many times the usual. Browsers hold many idle
# connections, and volume varies most.
MIN_RATIOS = (3.5, 3.5, 3.5, 6.0, 8.0, 8.0)
LOUD_RATIO = 8.0  # every detector is calibrated to flag this ratio, and it adds MAX_WINDOW_WEIGHT
# More connections or targets alone need LOUD_RATIO for a rule on a service that is new at the site, and
USUAL_PROFILE_RATIO = 5.0  # this ratio if their sizes and failures are the service's usual ones, to within
MIN_PROFILE_DEVIATION = 0.25  # a factor of 2 in the bytes per connection, or this much in the failure rate
MAX_WINDOW_WEIGHT = 0.5  # evidence of one row; a rule needs 1
# A quieter row's evidence falls with a power of its ratio. People work in bursts, and programs steadily.
REGULARITY_RANGE = (0.45, 0.7)  # bursty, and steady
WEIGHT_EXPONENTS = (8, 2)  # at those two values
ALERT_LEVEL = 0.5  # evidence that raises an alert
NORMAL_WINDOW_WEIGHT = -0.1  # evidence of a window in which the host is not anomalous
EPISODE_TTL_WINDOWS = 45  # a host stays suspected for this long after its last anomalous row
MAX_EPISODES = 1000  # anomalies that are tracked at once
SINGLE_TARGET_FRACTION = 0.75  # of a row's connections; with that many to one target, the rule names it

# Changes of the site
RISE_RATIO = 1.5  # to the usual rate, from which a host takes part in a change
MIN_CHANGED_HOSTS = 4  # unsuspected hosts that must rise together,
MIN_CHANGED_FRACTION = 0.1  # and their fraction of the service's active clients
MIN_SPREADING_TARGETS = 4  # a host with more new foreign targets may be a worm, and is not part of the site,
SPREADING_RATIO = 4  # unless they are within this multiple of the service's usual new targets
RELAY_WINDOWS = 45  # for this long after a change, its server may call a new backend for its clients

# Learning
QUARANTINE_WINDOWS = 9  # delay before a row is learned; longer than a loud anomaly needs for an alert
MAX_QUARANTINE_ROWS = 10_000  # of each window; those with the most sustained packets are retained
RAMP_RATIO = 1.25  # a row is not learned if its connections rose by this factor during the quarantine
REVIEW_WINDOWS = 6  # between two releases from the quarantine
MAX_REFERENCE_ROWS = 2048  # feature vectors that the detectors are fitted on
REFERENCE_ROWS_PER_REVIEW = 16  # that replace older ones in a full reference: it spans about four hours
MAX_MODEL_AGE_WINDOWS = 4320  # a model is updated after this long, or once the baseline is twice as old

# Calibration and validation
FALSE_ALARM_BUDGET = 0.002  # fraction of held-out usual rows that each detector may score as anomalous
HELD_OUT_FRACTION = 0.4  # of the reference
PRIOR_ROWS = 512  # synthetic rows at or below the usual rates, so that a silent site has a training set
PROBES_PER_MEASURE = 32  # usual rows with one count raised, which stand for attacks
VALIDATION_RATIO = 6.0  # that count's ratio in validation; an update must not lose these probes

# Detectors
SVM_GAMMA = 0.25  # with SVM_MIN_SCALE, a kernel wide enough for the score to rise over the whole range
SVM_MIN_SCALE = 2.0  # added to each feature's standard deviation
KDQ_WINDOW_ROWS = 256  # rows of each window of the kdq-tree
ISOLATION_TREE_COUNT = 48
ISOLATION_SAMPLE_ROWS = 128  # for each tree
RANGE_DISTANCE_WEIGHT = 0.2  # added to the isolation score per doubling beyond the training range
AUTOENCODER_STEPS = 300  # of a fit; an update takes a third as many
AUTOENCODER_BATCH_ROWS = 64
AUTOENCODER_LEARNING_RATE = 0.01
AUTOENCODER_MIN_WIDTH = 3  # of a layer

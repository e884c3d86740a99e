"""Tunable parameters of NetSight. Those that `ryu-ids evaluate netsight` varies are in `hyperparameters`."""

from detectors.contract import EVIDENCE_LOGIT_OFFSET

# Autoencoder
LAYER_WIDTH_RATIOS = (0.75, 0.5, 0.25, 0.1)  # encoder layers, relative to the input; the decoder mirrors them
MIN_FEATURE_SCALE = 1  # or a flag that was nearly constant in training would outweigh every other feature
MAX_SCALED_VALUE = 6  # standard deviations; one extreme feature must not determine a row's direction
MIN_GAUSSIAN_STD = 0.02  # a class can collapse to one point, and then rounding would decide the prediction

# Shift detection
SHIFT_BIN_COUNT = 10  # of the histograms that are compared
PERMUTATION_COUNT = 1000  # in each permutation test
SIGNIFICANCE_LEVEL = 0.05  # over both tests together
OUTLIER_DISTANCE = 1.0  # from the nearest old row, in scaled units
MAX_NEIGHBOUR_CANDIDATES = 10_000  # rows in a nearest-neighbour search
MAX_DIVERSE_QUERIES = 1000  # label queries chosen by k-means++; beyond this, random rows cover as well

# Shift explanation
EXPLANATION_BIN_COUNT = 50  # of the posteriors' histogram
EXPLANATION_LOSS_WEIGHTS = (1.0, 10.0, 1.0)  # equation 9's accuracy, computation and determinism terms
MASK_STEP_COUNT = 50  # of gradient descent on the masks
MASK_LEARNING_RATES = (0.7, 0.02)  # at the first and the last step; geometric between them
MAX_EXPLANATION_FRACTION = 0.2  # of the old and new rows together

# Live shift monitor
WINDOW_ROWS = 128  # flows in each test
MAX_PENDING_WINDOWS = 16  # shifted windows retained during a backoff
MIN_REFERENCE_ROWS = 384  # before any window is tested
MAX_REFERENCE_ROWS = 1024  # a larger reference is subsampled
WARM_UP_SECONDS = 300  # the 15-minute counters are still filling
MIN_DIVERGENCE = 0.1  # at p < 0.05 alone, one stationary window in twenty would be a shift
MIN_SHIFT_WINDOWS = 3  # consecutive shifted windows before a report
MIN_SHIFT_SECONDS = 120  # and the time that they must span
MIN_BACKOFF_SECONDS = 300  # between two reports, or two adaptations
MAX_BACKOFF_SECONDS = 4 * 3600  # the limit of the doubling

# Replay buffer and attack similarity
TRAINING_SAMPLE_BYTES = 150_000  # in the model file, at two bytes a value
IMPORTANCE_ROWS_PER_CLASS = 300  # on which the importance of each feature is measured
MAX_RECENT_ROWS = 512  # of labelled rows, and of presumed benign rows
SIMILARITY_DISTANCE_RANGE = (3, 4)  # to the nearest attack; similarity falls from 1 to 0 over this range
SIMILARITY_RATIO_RANGE = (0.55, 0.8)  # the same for that distance over the one to the nearest benign row
SERVED_RATIO_MARGIN = 0.2  # added to that ratio for a served flow, since only its sizes show an attack
NEAR_ATTACK_QUANTILE = 0.9  # distances are scaled up until this share of the training attacks is below 3,
MAX_DISTANCE_FACTOR = 1.5  # but by at most this factor, since a small training set is covered exactly
MIN_SIMILARITY = 0.1  # new benign traffic reaches this similarity by chance

# Live scores
MAX_LOGIT_UNKNOWN = EVIDENCE_LOGIT_OFFSET - 0.2  # of a flow unlike any known attack: never evidence
MAX_LOGIT_KNOWN = EVIDENCE_LOGIT_OFFSET + 4  # of a flow like a known attack: counts as evidence in full
CONFIDENT_SCORE = 0.95  # needed for a pseudo-label; a labelled attack that scores less is an error

# Live training
MAX_FIT_ROWS = 30_000  # of each class
MAX_PSEUDO_LABELS = 64  # of each class, from one batch
LABEL_QUERY_COUNT = 3  # for the operator, at each shift
MAX_FEEDBACK_ROWS = 32  # a batch of at most this many true labels is operator feedback, and skips the backoff
LABEL_NOISE_STD = 0.1  # in scaled units: the margin with which true labels are learned
MARGIN_PROBE_ROWS = 500  # noisy copies of the labelled rows, on which that margin is tested
MAX_MARGIN_ERROR_RATE = 0.01  # on those copies, above which training continues
MAX_TRAIN_ERROR_RATE = 0.05  # of an adapted model, on the false positives that it was trained on
MAX_RECALL_LOSS = 0.002  # of an adapted model, on the replay buffer's attacks
MAX_RETRAINING_ROUNDS = 3  # for a student that loses more recall, or has too little margin
MIN_FALSE_POSITIVES = 8  # in a shift; fewer do not justify the seconds of CPU that adaptation takes
MIN_FALSE_POSITIVES_PER_MINUTE = 4  # the same limit, as a rate

"""The tunable parameters of adaptation."""

# Quarantine
QUARANTINE_SECONDS = 120.0  # delay before a sampled flow may be used for training
REVIEW_INTERVAL_SECONDS = 30.0  # time between two reviews of the quarantine
MAX_ROWS_PER_REVIEW = 256  # flows that one review admits

# Training schedule
MIN_BATCH_ROWS = 128  # flows in a training batch, unless it is operator feedback
MAX_BUFFER_ROWS = 1024  # capacity of each training buffer; a batch joins up to two
MIN_BACKOFF_SECONDS = 30.0  # time between two batches after drift
MAX_BACKOFF_SECONDS = 600.0  # its limit; it doubles after each batch without drift, or with a rejected update

# Validation. Two models trained on the same data differ by these tolerances, so less is not a regression.
RECALL_TOLERANCE = 0.01  # decrease in recall
FALSE_POSITIVE_RATE_TOLERANCE = 0.0025  # increase in the false positive rate
CLASS_RECALL_TOLERANCE = 0.05  # decrease in the recall of one attack class
CLASS_TOLERANCE_FLOWS = 3  # the same as a number of flows; the larger of the two applies

# Versions
MAX_VERSIONS_PER_DETECTOR = 5  # retained for rollback, besides version 0

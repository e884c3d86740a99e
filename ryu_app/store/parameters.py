"""Tunable constants of the state store."""

# Database
LOCK_TIMEOUT_SECONDS = 0.2  # wait for another program's lock; short, so that it cannot delay scoring
STARTUP_CHECK_TIMEOUT_SECONDS = 1  # time limit of the integrity check when the writer starts
WRITE_RETRY_SECONDS = 2  # delay before a failed write is retried
MAX_PENDING_STATEMENTS = 10_000  # buffered in memory while the database is not writable
MAX_JOURNAL_BYTES = 8_000_000  # SQLite truncates the write-ahead log to this size
DISK_FULL_FREE_BYTES = 64 * 1024  # with less free space, a storage error is reported as a full disk
MAX_CORRUPT_COPIES = 3  # corrupt database files that are kept for recovery
FALLBACK_ID_EPOCH = 1_790_000_000  # if the used ids are unreadable, ids start at the seconds since then

# Wall clock
MIN_CLOCK_STEP_SECONDS = 2  # a smaller disagreement between the wall clock and the boot clock is ignored
MAX_UNVERIFIED_GAP_SECONDS = 86_400  # a longer gap across a reboot may be a clock error, and expires no event

# Retention
MAX_TIMELINE_ROWS = 100_000  # engine steps retained in table `timeline`
PRUNE_BATCH_ROWS = 2_000  # deleted per commit, so that a lowered limit is reached in steps between polls
PRUNE_INTERVAL_SECONDS = 10  # between retention passes when there is no backlog
BUCKET_WIDTHS_SECONDS = (2, 30, 600)  # resolutions of the dashboard's time series
MAX_BUCKETS_PER_WIDTH = 500  # time buckets retained at each resolution
MAX_EVE_FILE_BYTES = 16 << 20  # the EVE log is rotated above this size

# Queries
MAX_EVENTS_PER_INCIDENT = 200  # most recent alerts, and most recent rules, returned for one incident
MAX_INDEXED_HOST_EVENTS = 20_000  # an address with more events is not searched by its index

# State directory
LOCK_ATTEMPT_COUNT = 20  # attempts to lock the directory before it counts as used by another controller
LOCK_RETRY_SECONDS = 0.01  # delay between those attempts

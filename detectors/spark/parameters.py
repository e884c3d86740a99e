"""Tunable parameters of the time partitions."""

WARM_UP_SECONDS = 3600.0  # traffic that a task processes before its partition: 4 times the longest decay
MAX_PARTITION_SECONDS = 86_400.0  # upper bound on a partition's length; WARM_UP_SECONDS is the lower bound
TARGET_PARTITION_EXCHANGES = 500_000  # approximate number of exchanges that one task should hold

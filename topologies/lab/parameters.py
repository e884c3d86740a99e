"""Tunable constants of `Lab`."""

# Reachability checks
# Longest duration of one attempt. Linux retransmits a SYN after 1 s and 3 s, and then backs off further.
MAX_ATTEMPT_SECONDS = 4.0
# Delay between an attempt that ended with an error and the next.
RETRY_INTERVAL_SECONDS = 0.25

# Spawned commands
# Time in which a mistyped command has exited.
COMMAND_START_SECONDS = 0.5
# Length of the prefix of a command's log that is searched for a usage error.
MAX_LOG_PREFIX_BYTES = 4096

# Blocks
# Interval between two reads of the controller's events.
BLOCK_POLL_INTERVAL_SECONDS = 0.05

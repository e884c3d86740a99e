"""Tunable constants of the controller and the CLI. Those of OpenFlow are in `openflow.parameters`."""

# Event loop
TICK_INTERVAL_SECONDS = 0.02  # period of the timer that drives probes, polls and maintenance
ENGINE_RECEIVE_TIMEOUT_SECONDS = 0.2  # longest single wait for messages from the engine
ERROR_BACKOFF_SECONDS = 1.0  # delay before a loop resumes after an unexpected exception
SIGNAL_CHECK_INTERVAL_SECONDS = 0.1  # period of the check for SIGINT and SIGTERM

# Switch connections
TLS_HANDSHAKE_TIMEOUT_SECONDS = 10  # time that a switch has to complete the TLS handshake

# Replay clock
MIN_POLL_INTERVAL_SECONDS = 0.05  # lower bound of the poll interval at any replay speed, in real seconds
MAX_SYNC_POINTS = 4096  # above this count, the oldest sync points are downsampled

# Command line
GC_THRESHOLD_OBJECTS = 100_000  # net allocations between two garbage collections; Python's default is 2,000

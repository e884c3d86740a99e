"""Tunable constants of the child processes and their supervisor."""

# Supervisor
INITIAL_BACKOFF_SECONDS = 0.25  # delay before the first restart; doubled after each consecutive failure
MAX_BACKOFF_SECONDS = 30.0  # upper bound of the restart delay
BACKOFF_RESET_UPTIME_SECONDS = 30.0  # a process that ran this long restarts with the initial delay
HANG_TIMEOUT_SECONDS = 300.0  # a process that does not read its pending input for this long is killed
HEARTBEAT_INTERVAL_SECONDS = 1.0  # between the heartbeats of an idle process
CPU_CHECK_DELAY_SECONDS = 0.25  # this long after a heartbeat, the supervisor begins to read the CPU time
STALL_SECONDS = 1.2  # without a heartbeat or CPU use for this long, the status reports the process
HEARTBEAT_RESTART_SECONDS = 7.0  # without either for this long, the process is killed
STARTUP_STALL_SECONDS = 30.0  # the same before the first heartbeat
BUSY_REPORT_SECONDS = 4.0  # without a heartbeat for this long, the status also reports a computing process
BUSY_RESTART_CPU_SECONDS = 9.0  # CPU time that a process may use while its heartbeat is overdue
STOP_TIMEOUT_SECONDS = 5.0  # time that a process gets to exit before it is killed
MAX_DROPPABLE_MESSAGES = 4  # default queue bound for droppable messages, such as polls
MAX_RELIABLE_MESSAGES = 10_000  # queue bound for all other messages

# Process manager
CONFIG_CHECK_INTERVAL_SECONDS = 0.5  # between checks of the configuration files for changes

# Engine process
IDLE_TIMEOUT_SECONDS = 0.5  # without a message for this long, blocks expire and failed writes are retried
BASELINE_SAVE_INTERVAL_SECONDS = 30  # between saves of the baseline; a crash loses at most this much of it
WARMUP_LOG_STEPS = 5  # the progress of the warm-up is logged this many times
PRECOMPILE_POLL_TIMES = (1.0, 2.0, 3.0)  # engine times of the synthetic polls that compile the kernels
PRECOMPILE_FLOWS_PER_POLL = 1000  # new connections in each of those polls; enough to resize a hash table
MAX_ARP_REPAIRS = 1024  # announcements that one spoofer's block causes
MAX_INSTALL_WAIT_SECONDS = 2.0  # how long a replay's clock waits for a switch to confirm a new block
MIN_SNAPSHOT_INTERVAL_SECONDS = 5  # between snapshots of the engine's state
SNAPSHOT_INTERVAL_FACTOR = 100  # the interval is at least this multiple of the last snapshot's duration
SNAPSHOT_HOSTS_PER_STEP = 4000  # hosts serialized after one poll, which takes about 15 ms
SWITCH_FAULT_TTL_SECONDS = 600  # how long the status lists a switch fault
MAX_SWITCH_FAULTS = 5  # most recent switch faults that the status lists
MAX_TOPOLOGY_HOSTS = 300  # hosts in one topology response; blocked hosts have priority

# Notifications
MAX_QUEUED_NOTIFICATIONS = 1000  # per target; further events are discarded and reported
NOTIFICATION_TIMEOUT_SECONDS = 5.0  # for one attempt
NOTIFICATION_RETRY_SECONDS = (1.0, 5.0, 20.0)  # the delay before each retry
NOTIFICATION_FLUSH_SECONDS = 2.0  # how long a stopping controller continues to deliver
MAX_SYSLOG_BYTES = 2000  # longer messages are truncated; RFC 5424 lets a receiver discard those above 2048

# Training workers
WORKER_NICE_INCREMENT = 10  # lowers a worker's priority below that of polling and scoring
WORKER_BUSY_SECONDS = 300.0  # replaces BUSY_REPORT_SECONDS and BUSY_RESTART_CPU_SECONDS for one batch

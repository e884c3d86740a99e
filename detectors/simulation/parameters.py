"""Tunable parameters of the simulation."""

MAX_PORTS = 4096  # MACs that get a port of their own; further MACs share one port
MAX_FLOW_ENTRIES = 1 << 22  # flow entries that a rebuild of the counter table retains
MIN_POLL_INTERVAL_SECONDS = 0.001  # lower bound on the time until a requested wakeup
EARLY_POLL_DELAY_SECONDS = 0.25  # time until the next poll when the engine requests an early one
POLLS_PER_QUIET_TIME = 500  # while no exchange starts, the poll interval is at least the quiet time over this

# Speculation: polls run ahead of the engine's decisions, and are rolled back if those change the rules.
MAX_BATCH_POLLS = 2048  # polls in one batch
MAX_BATCH_ENTRIES = 1 << 15  # entries from which a batch ends
MAX_QUEUED_BATCHES = 4  # batches ahead of the engine; they absorb its pauses for training
MIN_STABLE_POLLS = 12  # polls without a change that precede speculation, besides those for the tables' size
CHECKPOINT_BYTES_PER_POLL = 1 << 20  # copying this much takes about as long as a poll without speculation
CHECKPOINT_BYTES_PER_ENTRY = 100  # a checkpoint is renewed when copying it adds at most this to each entry

# Sampling of dropped traffic, which renews a block. A real switch uses these values too.
SAMPLE_PACKETS_PER_SECOND = 4  # per drop rule; a slower attack is sampled completely
SAMPLE_BURST_PACKETS = 8  # burst size of a new rule's sample
SAMPLE_WINDOW_PACKETS = 128  # consecutive packets in a sample window, which shows a fast attack's pattern
MAX_SAMPLE_PERIOD_SECONDS = 10.0  # time between two windows while a rule drops more than it samples
SAMPLE_WINDOWS_PER_BLOCK = 4  # minimum number of windows in `block_seconds`
MAX_UNSAMPLED_AGE_SECONDS = 1.5  # older unsampled packets are not attributed to a sampled flow

# Retransmitted SYNs under a rule with `new_connections_only`. A real switch uses these values too.
SYN_TIMEOUT_SECONDS = 4  # lifetime of a recorded SYN; clients first retransmit after 1 or 3 s
MAX_RECORDED_SYNS = 20_000  # per switch; while the table is full, further SYNs are not recorded
RETRANSMISSION_RATE_FACTOR = 10  # rate of the meter for retransmissions, relative to the rule's rate

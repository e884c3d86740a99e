"""Tunable constants of the replay. Durations are in real time unless their name says `TRACE`."""

# Host mapping
# Without MACs, an address in a smaller fraction of the exchanges may be spoofed, and gets no host.
MIN_ENDPOINT_FRACTION = 0.01
# Largest number of hosts in the default star topology.
MAX_DEFAULT_HOSTS = 32

# Sending
# Largest number of packets in one batch of the schedule.
SCHEDULE_BATCH_PACKETS = 2048
# Longest duration of one batch of the sender.
MAX_BATCH_SECONDS = 0.25
# A frame that has not arrived after this time counts as undelivered.
DELIVERY_TIMEOUT_SECONDS = 1.0
# That timeout is extended by up to this time while the switches have unread frames.
MAX_BACKLOG_WAIT_SECONDS = 10.0
# Frames between two backlog checks. A switch's socket buffers 208 KiB, and a full frame takes 2.3 KiB of it.
BURST_FRAMES = 32
# The sender pauses while the switches have this much unread data.
MAX_BACKLOG_BYTES = 100_000

# Clock
# How far the sender may lag and still catch up. Beyond it, the clock slows down.
MAX_SENDER_LAG_SECONDS = 0.05
# How far the clock may be ahead of the last poll that is scored and enforced, in poll intervals.
MAX_LEAD_POLLS = 1.5
# Interval between two sync points of the controller's clock.
SYNC_INTERVAL_SECONDS = 0.005
# The replay fails if the engine scores no poll for this long.
ENGINE_STALL_TIMEOUT_SECONDS = 120.0
# Idle time that is always replayed before the clock skips ahead.
MIN_IDLE_TRACE_SECONDS = 60.0
# Time after which a new connection has been scored. The clock runs this long past the last packet.
SCORING_DELAY_TRACE_SECONDS = 1.0

# Results
# Interval between two reads of the controller's events.
EVENT_POLL_INTERVAL_SECONDS = 0.1
# A larger fraction of lost frames causes a warning.
WARNING_LOSS_FRACTION = 0.001
# By default, a larger fraction of lost frames fails the replay.
MAX_LOSS_FRACTION = 0.01
# A smaller fraction of the requested speed causes a warning.
MIN_SPEED_FRACTION = 0.8

"""Tunable constants of the OpenFlow logic. Durations are real seconds, not engine seconds."""

# Requests
REPLY_TIMEOUT_SECONDS = 15.0  # a request without a reply fails after this time
MAX_REPLY_PARTS = 4096  # parts, of up to 64 kB each, in one multipart reply

# Maintenance
MAINTENANCE_INTERVAL_SECONDS = 0.25  # period of request expiry, pipeline repair and block synchronisation
MIN_REINSTALL_INTERVAL_SECONDS = 1.0  # rate-limits repairs while another app keeps deleting our entries
AUDIT_INTERVAL_SECONDS = 2.0  # period of the comparison of a switch's tables with the installed entries
IN_BAND_CHECK_INTERVAL_SECONDS = 5.0  # period of the probe for hidden in-band entries
IN_BAND_CONFIRMATIONS = 2  # consecutive lost probes that prove them; a full queue can lose one
MAX_PENDING_AGGREGATES = 1024  # aggregate statistics requests of other apps, per switch

# Several controllers on one switch
LEASE_TIMEOUT_SECONDS = 6  # hard timeout of the entry that names the enforcing controller
LEASE_RENEWAL_INTERVAL_SECONDS = 1.9  # each renewal makes Open vSwitch revalidate its datapath flows
LEASE_CHECK_INTERVAL_SECONDS = 1.0  # period at which the role and the lease are read
TAKEOVER_LEASE_CHECKS = 2  # checks without a lease before a standby claims it; its holder needs only one
MAX_DEFERRED_LEASE_CHECKS = 5  # checks after which a switch that was left to another controller is claimed
MAX_LISTED_INHERITED_BLOCKS = 5  # blocks of the previous controller that a switch's fault names

# Blocks
BLOCK_GRACE_SECONDS = 2  # added to a rule's hard timeout, so that a renewal arrives before it expires
BLOCK_RETRY_SECONDS = 2.0  # delay before a rejected rule is sent again
MAC_REFLUSH_DELAY_SECONDS = 1.5  # Open vSwitch credits a dropped flow's last packets late, relearning its MAC

# Polling
MIN_EARLY_POLL_GAP_SECONDS = 0.1  # minimum time from the start of a round to an early round
EARLY_POLL_BACKOFF_FACTOR = 4  # that gap in round durations: a switch does not forward while it lists entries
MAX_EARLY_POLLS = 12  # token bucket size; a regular poll adds one token, and a spike refills the bucket
SPIKE_POLL_COUNT = 10  # early polls per spike; the first may find flows too new to score, or too few
MIN_SPIKE_POLL_GAP_SECONDS = 0.035  # replaces MIN_EARLY_POLL_GAP_SECONDS for those polls
MIN_ROUND_TIMEOUT_SECONDS = 2.0  # minimum wait for a slow switch, whose reply then joins a later round
MAX_REMOVED_FLOWS = 500_000  # FlowRemoved messages buffered per switch between two rounds

# Spike detection
MAX_AGGREGATE_REQUESTS_PER_SECOND = 100  # aggregate statistics requests, over all switches
MIN_SPIKE_PACKETS = 200  # packet increase between two samples that a spike must exceed
MIN_SPIKE_ENTRIES = 20  # or the entry increase that it must exceed
SPIKE_FACTOR = 3  # a spike also exceeds this multiple of the recent peak increase
SPIKE_PEAK_DECAY = 0.95  # decay factor of that peak per sample
SPIKE_SETTLING_SAMPLES = 3  # samples after a new block that still show its attack, and are ignored

# Decoding
MAX_MATCH_LAYOUTS = 256  # distinct match layouts in one reply, which bounds the decoding time

# Packet-ins
MAX_PACKET_INS_PER_SECOND = 2000  # meter rate per switch
PACKET_IN_MAX_BYTES = 256  # `max_len` of output to the controller; enough for all headers
MAX_NEW_ENTRIES_PER_SECOND = 200  # counting entries added per port on a switch without `learn`
MAX_NEW_MACS_PER_SECOND = 20  # per port on such a switch; with MAC_TIMEOUT_SECONDS, bounds a port's MACs

# Built-in forwarding
MAC_TIMEOUT_SECONDS = 300  # hard timeout of a learned MAC
MAX_MACS_PER_PORT = 4096  # limit of the `learn` action

# Link discovery. Timeouts count probes instead of seconds, so a stalled controller misclassifies no port.
INITIAL_PROBE_COUNT = 3  # probes without a reply after which a new port is an edge port
INITIAL_PROBE_INTERVAL_SECONDS = 0.1  # interval between those probes
PROBE_INTERVAL_SECONDS = 5.0  # interval between periodic probes on every port
MAX_MISSED_PROBES = 3  # a link that misses more is used only if there is no alternative
MAX_PROBE_AGE_SECONDS = 3.0  # an older probe is rejected as a replay
INHERITED_TRUNK_SECONDS = 30.0  # wait for a trunk's peer; Open vSwitch's reconnect backoff is up to 8 s

# Logging
LOG_WINDOW_SECONDS = 60.0  # a repeated message is logged once per window
MAX_REFUSAL_LOG_MESSAGES = 20  # distinct messages about refused connections per window
MAX_SWITCH_LOG_MESSAGES = 100  # distinct error messages per switch and window

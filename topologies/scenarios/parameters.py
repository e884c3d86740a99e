"""Tunable constants of the default model's training set. Changing one changes the next model build."""

# `Model.checkpoint_id` of the default models of earlier releases, whose checkpoints remain available.
RELEASED_MODEL_IDS = ("ffc882e51311",)

# Sampling
# Lowest scenario seed. Tests and benchmarks use lower seeds, so their scenarios are unseen by the model.
FIRST_TRAINING_SEED = 1_000_000
# Number of rounds. A round has each scenario once in a random mix, and then OVERSAMPLING_COUNTS.
TRAINING_ROUND_COUNT = 72
# A sender's first flows, which are all sampled. Later flows are sampled with decreasing probability.
ONSET_FLOW_COUNT = 40
# Attack flows sampled from a mixed scenario. They are similar, so more scenarios help more than more flows.
MAX_FLOWS_PER_MIXED_SCENARIO = 30
# Attack flows sampled from an oversampled scenario.
MAX_FLOWS_PER_OVERSAMPLED_SCENARIO = 8
# Factor on both limits, by name suffix, where the class depends on a narrow range of counts or sizes.
SAMPLING_FACTORS = frozendict({
    "http-brute-force": 1, "brute-force": 3, "host-scan": 2, "pools": 2, "api": 2,
    "exhaustion": 2, "slow-read": 2, "slow-syn-flood": 2, "discovery": 2, "sessions": 2,
})  # fmt: skip
# Further runs in a round, with little background traffic, of scenarios that vary most or lie near the class
# boundary. A mix with `generators` shows that a scanner's other failures are benign.
OVERSAMPLING_COUNTS = frozendict({
    "syn-flood": 4, "single-syn-flood": 5, "forged-syn-flood": 4, "slow-syn-flood": 5, "udp-flood": 2,
    "single-udp-flood": 10, "icmp-flood": 10, "forged-icmp-flood": 5, "query-flood": 8, "broadcast-flood": 2,
    "bare-http-flood": 9, "http-flood": 1, "http-exhaustion": 5, "slow-read": 3,
    "brute-force": 22, "parallel-brute-force": 6, "http-brute-force": 2,
    "port-scan": 9, "slow-port-scan": 8, "forged-port-scan": 4, "fragment-port-scan": 2,
    "host-scan": 4, "slow-host-scan": 4, "arp-scan": 1, "slow-arp-scan": 2,
    "rule-probing": 6, "rule-probing+generators": 4, "slow-port-scan+generators": 4,
    "api": 6, "bulk": 2, "diagnostics": 2, "discovery": 6, "dns": 6, "flash-crowd": 2, "health-checks": 2,
    "iperf": 4, "mesh": 4, "monitoring": 8, "offline": 8, "one-way": 8, "outage": 6, "peers": 2, "pools": 10,
    "proxy": 3, "server-list": 1, "sessions": 5, "streams": 4, "telemetry": 5, "web": 2,
})  # fmt: skip
# How many initial connections of an attack look benign, by the suffix of its name. The first match applies.
AMBIGUOUS_CONNECTION_COUNTS = frozendict({
    "bare-http-flood": 150, "http-flood": 1200, "flood": 40, "reflection": 40, "port-scan": 4, "scan": 10,
    "probing": 4, "http-brute-force": 700, "brute-force": 25, "exhaustion": 70, "campaign": 4,
})  # fmt: skip
# The same for SSH connections with several wrong passwords. They have more packets than a key scan, and less
# payload than a session. Off the login ports, a connection pool that opens over TLS has the same sizes.
AMBIGUOUS_SSH_LOGIN_COUNT = 4
AMBIGUOUS_OTHER_PORT_SSH_LOGIN_COUNT = 12
MIN_FAILED_SSH_LOGIN_PACKETS = 14
FAILED_SSH_LOGIN_BYTES = (1000, 2300)
# The same for plain-text logins that each last seconds, as a server delays its answer to a wrong password.
AMBIGUOUS_DELAYED_LOGIN_COUNT = 15
# Packets that a client has sent by its first password, in plain text and over SSH.
MIN_GUESS_PACKETS = 6
MIN_SSH_GUESS_PACKETS = 9
# The most payload of a failed login, in plain text and encrypted.
MAX_PLAIN_TEXT_LOGIN_BYTES = 350
MAX_FAILED_LOGIN_BYTES = 3300
# Ambiguous counts for unanswered datagrams with payload: to one service, of varying size, to many hosts.
AMBIGUOUS_DATAGRAM_COUNT = 150
AMBIGUOUS_VARIED_DATAGRAM_COUNT = 700
AMBIGUOUS_DATAGRAM_HOST_COUNT = 26
# Connections below which a UDP scan of traceroute's ports looks like traceroute: 30 hops of 3 probes.
MAX_TRACEROUTE_PROBES = 90
# Connections held open in the last minute below which a slow read looks like a connection pool.
MIN_SLOW_READ_CONNECTIONS = 110
# Failure rate on one port below which a host scan looks like a poller with some targets down.
MIN_SWEEP_FAILED_FRACTION = 0.4
# An attack's connections up to this multiple of its ambiguous count are sampled more densely.
BOUNDARY_FACTOR = 2.5

# Recordings of real programs
# Rounds of scenarios for each pass over the recordings.
ROUNDS_PER_PROGRAM_PASS = 3
# The attack whose label and sampling a recording gets, by the prefix of the recording's name.
PROGRAM_ATTACKS = frozendict({
    "hydra": "parallel-brute-force", "slow": "http-exhaustion", "nmap": "port-scan", "hping": "syn-flood",
})  # fmt: skip

# Augmentation
# Attacks on a served connection that look the same on any port. Their flows get a copy with another port.
PORT_INDEPENDENT_ATTACKS = ("http-exhaustion", "slow-read", "http-flood", "http-brute-force")
# Fraction of the eligible attack flows that get an augmented copy.
AUGMENTED_FRACTION = 0.5
# Flows with larger packets are not eligible: at a high rate over UDP, they are benign.
MAX_AUGMENTED_PACKET_BYTES = 600
# Above this number of failed services, a flow is a scan whether hosts or ports vary.
MIN_SCAN_FAILED_SERVICES = 15
# Probability that the copy of a scan has its host and port features swapped.
AXIS_SWAP_PROBABILITY = 0.4
# Fraction of the high-rate flows that get a longer copy, and the largest factor on its age and packet counts.
EXTENDED_FRACTION = 0.3
MAX_EXTENSION_FACTOR = 100

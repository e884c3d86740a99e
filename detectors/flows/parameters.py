"""Tunable parameters of feature extraction. The default model was trained with these values."""

# Uniflow table
MAX_UNIFLOWS = 1_200_000  # rows at any time; the least recently seen are evicted
PREALLOCATED_ENTRIES = 10_000  # the engine starts with memory for a poll of this size, as in a first flood
CONNECTION_TIMEOUT_SECONDS = 120.0  # idle time after which packets belong to a new connection

# Score scheduling
ROUND_TRIP_SECONDS = 0.25  # time allowed for a response before its absence counts
SERVER_RESPONSE_SECONDS = 0.5  # additional time allowed for a server to return payload
SYN_BURST_THRESHOLD = 120  # concurrent unanswered SYNs that latency cannot explain; they are scored early
RESCORE_AGE_FRACTION = 0.41  # relative growth in age that triggers another score: a factor of sqrt(2)
RESCORE_INTERVAL_SECONDS = 10.0  # maximum delay between new packets of a connection and its next score
RESCORE_PACKET_COUNT = 1000  # unscored packets that trigger another score immediately
MAX_EVIDENCE_SCORES_PER_FLOW = 3  # scores of one slow connection that count as evidence: too few for a block
MAX_SYNS_PER_CONNECTION = 16  # retransmissions and duplicates; beyond it, each SYN is a connection
PERSISTENT_AGE_SECONDS = 2.5  # age from which a slow connection that still sends packets is persistent
MAX_PERSISTENT_PACKET_RATE = 5  # packets per second up to which that applies
MIN_DOWNLOAD_BYTES_PER_ACK = 600  # returned for each packet sent; a slow read admits far less
MAX_STALE_CONNECTIONS = 64  # persistent connections to one service; beyond it, none of them is stale

# Flow classification
NEW_SOURCE_CONNECTIONS = 3  # an address is a new source for this many connections
MAX_SAME_SIZE_RATIO = 1.2  # between the bytes of two connections that count as equal in size
MAX_KEEPALIVES_PER_SERVER = 6  # connections per minute that may be keep-alives if TCP flags are unknown
FRAGMENTS_PER_PROBE = 3  # of a TCP header in the smallest possible fragments
MIN_RESET_FLOOD_RATE = 50  # resets per second on one 5-tuple, from which each counts as a connection
MAX_TINY_TCP_FRAGMENT_BYTES = 256  # mean frame size; below that of the fragments that an MTU of 576 causes
HIGH_PACKET_RATE = 200  # packets per second from which a connection is scored without context features
MIN_MEAN_FRAGMENT_BYTES = 600  # below the mean of a full-size fragment and the smallest final fragment
FAN_IN_THRESHOLD = 20  # sources per minute above which a full switch table may miss a host's requests
BUSY_CLIENT_CONNECTIONS_PER_MINUTE = 100  # to one server; above it, that server's SYNs count as SYN-ACKs
RESETS_PER_MINUTE_THRESHOLD = 1000  # between two hosts; more than the loss of a connection pool causes
LOCAL_RESETS_PER_MINUTE_THRESHOLD = 50  # the same within a subnet, from ports that no client uses
MIN_RESETS_PER_CONNECTION = 100  # of a host, for each connection of its own to the peer, if it is flooded

# Special cases
MAX_EXEMPT_FLOWS = 1000  # per switch port in 5 s; beyond it, flows that match a special case are scored
MAX_RESETS_PER_SERVICE = 20  # unmatched resets per minute to one service that count as backscatter
PROBES_PER_LEASE_REQUEST = 2  # ARP and echo requests that one DHCP broadcast may cause
MAX_LEASE_REQUESTS = 256  # DHCP broadcasts that count toward that allowance
MIN_PATH_ROUTERS = 1.5  # decayed count of the routers whose ICMP errors indicate a path trace: two routers
PROBES_PER_PATH_ERROR = 4  # probes of a path trace for each ICMP error; many hops send none
MIN_PATH_PROBES = 3  # probes of one destination that precede the exemption, so that a sweep is never exempt
MAX_TUNNEL_ASYMMETRY = 8  # ratio between the flows in the two directions of a tunnel

# Context table
DECAY_SECONDS = (5, 60, 900)  # time constants of the counters: each decays by a factor of e in this time
CONTEXT_TTL_SECONDS = 4 * DECAY_SECONDS[-1]  # idle time after which a row may be evicted
MAX_CONTEXT_ROWS = 300_000  # rows that a rebuild of the table retains

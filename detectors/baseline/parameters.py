"""The tunable parameters of the host table and of the service table."""

# Hosts
VERIFICATION_TTL_SECONDS = 86_400.0  # a host expires this long after its last completed exchange
MAX_HOSTS_PER_PORT = 4096  # beyond this, the port's least recently verified host is evicted
MAX_HOSTS = 131_072  # beyond this, so is that of the port which gains a host
ADDRESS_REUSE_SECONDS = 900.0  # an address unverified for this long may have passed to another MAC
MAX_ADDRESSES_PER_HOST = 4  # a MAC with more IPv4 addresses is a router, even if they share a subnet

# Services
MAX_SERVICE_ROWS = 130_000  # rows that a rebuild of the table retains
SERVICE_TTL_SECONDS = 7 * 86_400.0  # idle time after which a row may be evicted
RATE_WINDOW_SECONDS = 10.0  # served connections are counted over this period
RATE_QUARANTINE_SECONDS = 120.0  # a rate becomes usual after one to two of these without suspicion
RATE_HALF_LIFE_SECONDS = 86_400.0  # a usual rate halves in this time, unless it is reached again

# Failures that an outage explains
RETRY_RATE_FACTOR = 3.0  # a client's failures per second, as a multiple of the rate at which it was served
MIN_RETRY_RATE = 5.0  # failures per second in addition to those
RETRY_BURST_SECONDS = 5.0  # unused allowance accumulates for this long
PACKETS_PER_RETRY = 4.0  # unanswered packets on one connection that count as one failure
RELAYED_FAILURES_PER_REQUEST = 2.0  # failures of a server's upstream, for each request that the server gets
MAX_RELAYED_FAILURE_RATE = 50.0  # upper bound of those, per second

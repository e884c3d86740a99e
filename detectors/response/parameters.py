"""The tunable constants of the response policy and of early polling.

Operator options are in `detectors.settings`, and the evidence threshold is in `detectors.contract`.
"""

# Evidence
EVIDENCE_HALF_LIFE_SECONDS = 900.0  # an evidence level halves in this time
MIN_FLOW_WEIGHT = -0.5  # lower bound of the evidence that one flow adds
MAX_FLOW_WEIGHT = 3.0  # upper bound of the evidence that one flow adds
SUSPECT_LEVEL = 1.5  # from this level, none of a source's flows are learned as benign
IDLE_LEVEL = 0.1  # below this level, an accumulator restarts its alert state and inter-arrival time
RENEWAL_INTERVAL_SECONDS = 2.0  # minimum time between two reports that a blocked attack continues
MAX_CONNECTIONS_PER_FLOW = 10  # a flow that reuses its 5-tuple counts as at most this many connections
PACKETS_PER_OBSERVATION = 400  # the score of a fast connection counts once for this many new packets,
MAX_PACKET_OBSERVATIONS = 3  # up to this many times: too few for one score to reach the default block level
INDUCED_ARP_SECONDS = 15.0  # after an attack on an address, other hosts' ARP requests for it are a router's
MAX_ACCUMULATORS = 200_000  # rows retained in the evidence table

# Flows that are no evidence
MIN_REPEATED_CONNECTIONS = 5  # in the last minute: from this many, a source keeps using one service
MAX_POLLING_CONNECTIONS = 25  # to one service in the last 5 s: a scan or a poller opens fewer
MAX_RETRY_CONNECTIONS = 250  # to one target in the last 5 s: more are not retries that a rule caused
MAX_RETRY_PORTS = 8  # failed ports of one target: more are not retries that a rule caused
FLOOD_PACKET_RATE = 100  # packets per second on one connection, from which it may be a flood
RESPONSE_GRACE_SECONDS = 120.0  # after an attack, its target's traffic to the offender may be responses
RELEASE_CUTOFF_TTL_SECONDS = 3600.0  # how long the time of an unblock is saved: the maximum idle_timeout

# Incidents and alerts
OPEN_INCIDENT_SECONDS = 10.0  # without a rule, an incident this recent may still change its kind
INCIDENT_TTL_SECONDS = EVIDENCE_HALF_LIFE_SECONDS  # after this idle time, an offender gets a new incident
MAX_INCIDENTS_PER_RULE = 10  # incidents retained, as a multiple of the option max_rules
ALERT_SAMPLE_FLOWS = 8  # feature vectors stored with an alert
ALERT_REASON_FEATURES = 3  # features named in an alert's reason
MAX_SUPPRESSIONS = 1000  # false-positive signatures retained

# Rate limits
MAX_EXEMPT_CLIENTS = 500  # verified clients that bypass one rate limit
SLOW_INTERARRIVAL_SECONDS = 0.5  # flows further apart would all pass a rate limit
FLOOD_ONSET_SECONDS = 5.0  # plus a poll: how long a flood may have run before its block
MIN_DOMINANT_FRACTION = 0.25  # a limit is confined to a port that has this fraction of a flood's flows
MAX_LIMITS_PER_TARGET = 2  # limits on single ports of one target, before one covers the whole protocol
MAX_LIMITS_PER_SUBNET = 4  # limits on single targets of one subnet, before one covers the subnet
MIN_REFLECTORS = 3  # sources that flood one target from one UDP port in a poll, from which they share a limit
MIN_CARPET_TARGETS = 16  # targets in one subnet and poll, from which a flood has no single target
ROUTED_COPY_SECONDS = 2.0  # plus two polls: the wait for a local address to be suspected at its own port

# Rule scopes
MAX_NARROW_RULES_PER_SERVER = 8  # target and service rules before a host that serves others is dropped whole
MAX_ARP_EXEMPT_INTERARRIVAL_SECONDS = 4.0  # a target rule against a slower attack drops its ARP too
MIN_OTHER_TARGET_FLOWS = 3  # flows against other targets, from which an attack has more than one
MIN_OTHER_TARGET_FRACTION = 0.25  # the same as a fraction of the attack's flows; both apply
MIN_SWEEP_SERVICE_FRACTION = 0.4  # with this fraction on one service, a sweep's rule is confined to it
OVERLOAD_CONNECTION_RATE = 300  # new flow entries per second, from which a flood overloads the switch
OVERLOAD_WINDOW_SECONDS = 0.1  # that rate is measured over this time, so a burst that has ended is spared
MAX_ENTRY_DELAY_SECONDS = 0.25  # that time may have ended this long before the poll, if the switch lags

# Protocol checks
CHECK_DECAY_SECONDS = 10.0  # time constant of their packet counts
MAX_CHECKED_SENDERS = 10_000  # counts that each check retains, and rows that it reads from one poll
RARE_BROADCAST_PACKETS = 500  # broadcasts from one port to DHCP servers, or directed through a router
BROADCAST_FLOOD_PACKETS = 10_000  # any other broadcasts to one service
REFLECTION_PACKETS = 500  # queries from one address whose responses go to another MAC
ARP_REQUEST_SECONDS = 0.25  # plus a poll and counter_lag: a reply this near to a request is solicited
ARP_CLAIM_TTL_SECONDS = 60.0  # a claim that is not repeated within this time is deleted
ARP_TAKEOVER_SECONDS = 1.5  # a failover's announcements and its old owner's traffic end within this time
MIN_ARP_CLAIMS = 2  # unsolicited replies with another host's address, from which they are spoofing
MIN_MUTUAL_ARP_CLAIMS = 4  # the same if the owners are unknown, and each of two is claimed to the other
MIN_BROADCAST_ARP_CLAIMS = 3  # the same for broadcast replies that are no announcements
MIN_ARP_RACES = 2  # replies that compete with the owner's and divert traffic, from which they are spoofing

# Scan checks
MAX_SCAN_CHECK_FLOWS = 1000  # of each kind that are read from one poll
FORWARDING_TTL_SECONDS = 86_400.0  # a MAC that has forwarded an exchange counts as a router for this long
MIN_SPOOFED_PROBES = 12  # source addresses and failed services in the last 15 minutes
KNOWN_SPOOFER_PROBE_FRACTION = 0.5  # of those services, if a verified host spoofs local addresses
MAX_SPOOFED_PROBE_BURST = 25  # sources in the last 5 s; more are a flood, which gets a rate limit
MIN_UNUSED_ADDRESSES = (
    40  # a router's unanswered ARP requests in the last minute, from which it relays a sweep
)
MIN_ROUTED_SWEEP_HOSTS = 4.5  # hosts at which one remote source failed on one service in the last minute,
MIN_SWEEP_FAILURE_RATE = 0.95  # and its failure rate on that service, from which it causes that sweep

# Block duration
MAX_HOLD_SECONDS = 3600.0  # how long a block can outlast its attack, unless block_seconds is greater
HOLD_INTERARRIVAL_FACTOR = 36  # a block outlasts this many inter-arrival times, to cover a slow scan
RENEWAL_REMAINING_FRACTION = 0.75  # a block is renewed once no more than this fraction of its hold is left
OFFENCE_TTL_SECONDS = 86_400.0  # an offence doubles the next block's duration for this long
MAX_OFFENDERS = 10_000  # offence counts retained
CONTINUED_ATTACK_FRACTION = 0.25  # blocked connections at this fraction of a served attack's rate renew it
CONTINUED_ATTACK_RATES = (0.5, 2.0)  # bounds of that rate per second; a switch samples only a few packets
ANOMALY_HOLD_WINDOWS = 3  # a rule on an anomaly outlasts this many anomaly windows
MAX_BLOCK_SECONDS = 365 * 86_400  # maximum duration of a manual block
MIN_BLOCKABLE_HOSTS = 2  # hosts that may be blocked regardless of max_blocked_share

# Early polls
EARLY_POLL_MIN_EVIDENCE = 3.0  # a level that rises above this, the weight of one flow, requests early polls
EARLY_POLL_WINDOW_SECONDS = 2.0  # how long that request lasts
EARLY_POLL_MIN_NEW_FLOWS = 100  # unscored connections above the burst threshold that justify an early poll
EARLY_POLL_BURST_FACTOR = 3  # the burst threshold, as a multiple of the mean count of unscored connections
EARLY_POLL_AVERAGE_STEPS = 20  # time constant of that mean

"""The tunable parameters of scoring."""

SAMPLE_INTERVAL_SECONDS = 30.0  # the sample enters the quarantine at each multiple of this

# Sampling quotas
MAX_SAMPLE_ROWS = 8192  # capacity of the sample
QUOTA_FLOWS = (64.0, 2048.0, 4096.0, 8192.0)  # recent flows of a sender, a MAC, a port and the network
QUOTA_HALF_LIFE_SECONDS = 120.0  # half-life of the load that is counted against a quota
SERVED_FLOW_COST = 6.0  # load of a served flow on a shared quota; these are frequent and uninformative
LOW_LOAD_PORT_FLOWS = 4 * QUOTA_FLOWS[0]  # a port up to this load may use the second half of the sample

# Label overrides
MAX_OVERRIDE_ROWS = 512  # operator-labelled flows that are retained
OVERRIDE_RADIUS_STD = 0.2  # root mean square distance, in standard deviations, within which flows match
MIN_FEATURE_STD = 0.25  # lower bound on a feature's standard deviation in that distance
BENIGN_OVERRIDE_SCORE = 0.02  # score of a flow that matches a benign label
ATTACK_OVERRIDE_SCORE = 0.98  # minimum score of a predicted attack that matches an attack label

"""The tunable parameters of the usual rates. Times are in windows of `Settings.anomaly_window` (20 s)."""

WARM_UP_WINDOWS = 30  # observed before any finding
MAX_IDLE_WINDOWS = 6  # a longer period without traffic counts as this long: it shows nothing of the site
HEADROOM_RATIO = 2.0  # how far single hosts can raise a service's usual rates above its anchor
ANCHOR_DOUBLING_WINDOWS = 4320  # a day: the fastest that an anchor follows single hosts
HALF_LIFE_WINDOWS = 14 * 4320  # of a rate that does not recur; a weekly peak stays usual
PROFILE_SPAN_ROWS = 256  # span of the moving average of a service's sizes and failure rate
MAX_SERVICES = 10_000  # rows of the service table; the least recently used are evicted
MAX_CLIENTS = 100_000  # rows of the table of hosts' services, likewise

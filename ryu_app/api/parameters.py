"""Tunable constants of the REST API and its client."""

ENGINE_TIMEOUT_SECONDS = 30  # the API waits this long for the engine's reply, and then returns 504
STATUS_TIMEOUT_SECONDS = 3  # the same for the status, which the controller process returns without the engine
MAX_CONCURRENT_STATUS_REQUESTS = 8  # threads reserved for the status and the metrics
SEARCH_TIMEOUT_SECONDS = 0.1  # a search of the history then returns what it has found, and a cursor
MAX_SEARCH_CHARACTERS = 100  # length limit of the query parameters `search`, `host` and `detector`
CLIENT_TIMEOUT_SECONDS = 60  # the client waits this long for the API; above ENGINE_TIMEOUT_SECONDS
FILE_WRITE_RETRY_SECONDS = 1  # delay before retrying to write the token and address files
MAX_BODY_BYTES = 4096  # a larger request body is rejected with 413
MAX_PAGE_SIZE = 1000  # upper bound of the query parameter `limit`
DEFAULT_EVENT_PAGE_SIZE = 50  # default `limit` for alerts, label queries and drift events
DEFAULT_INCIDENT_PAGE_SIZE = 20  # default `limit` for incidents
DEFAULT_MANUAL_BLOCK_SECONDS = 3600  # duration of an operator's block
MAX_MANUAL_BLOCK_SECONDS = 365 * 86_400  # upper bound of that duration

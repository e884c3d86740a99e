"""The site's usual rates: for each service, and for each host's use of it.

A service's usual rate is the most that one client has sustained. Single hosts can raise it only to a multiple
of its *anchor*, which follows them over days. So an attacker that ramps up over hours does not become usual.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from detectors.baseline import usage_parameters as parameters
from detectors.contract import Arrays
from detectors.flows.addresses import parse_ip
from detectors.flows.records import HEADERS, SWITCH_PORT_FIELDS, Matrix, Records, concatenate_records
from detectors.rules import format_service_name

# What is counted in each window. The names are keys in the API.
MEASURES = ("connections", "targets", "new_targets", "open_connections", "packets", "bytes")
CONNECTIONS, TARGETS, NEW_TARGETS, OPEN_CONNECTIONS, PACKETS, BYTES = range(len(MEASURES))
# Added to both terms of a ratio, so that a small count is not a large multiple of a smaller one.
FLOORS = np.array([4, 2, 2, 32, 100, 100_000], np.float32)
# A profile holds log2(1 + bytes per connection) in each direction, and the failure rate.
SENT_BYTES, RETURNED_BYTES, FAILURES = range(PROFILE_SIZE := 3)
FEATURE_COUNT = len(MEASURES) + PROFILE_SIZE + 2  # columns of `detectors.anomaly.features`

_COUNTS = ("f4", len(MEASURES))
# One host's use of one service in one window. The destination is its most contacted target.
USAGE = np.dtype(
    [
        *HEADERS,
        *SWITCH_PORT_FIELDS,
        ("service", "u4"),  # proto << 16 | dport
        ("window", "i8"),  # the window's index on the engine's clock
        ("counts", *_COUNTS),
        ("recent", *_COUNTS),  # the lower of this window's count and the previous one's
        ("sustained", *_COUNTS),  # the count that all but one of the last few windows reached
        ("recurring", *_COUNTS),  # the mean of equal bursts in those windows, as of a poller; otherwise 0
        ("profile", "f4", PROFILE_SIZE),
        ("regularity", "f4"),  # 1 if those windows had equal numbers of connections, 0 if they were bursty
        ("inbound", "f4"),  # sustained connections that the host itself served
        ("foreign_targets", "f4"),  # new targets that are not clients at this site
        ("top_connections", "f4"),  # new connections to the most contacted target
        ("blocked", "?"),  # a rule matched some of the flows
    ],
    align=True,
)
# The field names of both tables are stored keys. `learned_at` is a value of `window_count`.
_SERVICE = np.dtype(
    [
        ("key", "u8"),
        ("learned_at", "f8"),
        ("usual", *_COUNTS),
        ("anchor", *_COUNTS),
        ("profile", "f4", PROFILE_SIZE),
        ("profile_weight", "f4"),
    ]
)
_CLIENT = np.dtype(
    [
        ("key", "u8"),
        ("learned_at", "f8"),
        ("src_hi", "u8"),
        ("src_lo", "u8"),
        ("service", "u4"),
        ("usual", *_COUNTS),
        ("initial", *_COUNTS),  # the first rates learned, while the host served `initial_inbound`
        ("initial_inbound", "f4"),
    ]
)


def hash_clients(rows: Records) -> NDArray[np.uint64]:
    """Return the stored key of the source address and the service of each of `rows`."""
    multiplier = np.uint64(0x9E3779B97F4A7C15)
    keys = (rows["src_hi"] * multiplier + rows["src_lo"]) * multiplier
    return (keys ^ keys >> np.uint64(32)) * multiplier + rows["service"]


def scale_counts(counts: Matrix, factor: Any) -> Matrix:
    """Return the counts whose ratio to `counts` is `factor`, with FLOORS added to both."""
    scaled: Matrix = (counts + FLOORS) * factor - FLOORS
    return scaled


def _apply_at(ufunc: np.ufunc, output: Matrix, indices: NDArray[np.intp], values: Matrix) -> None:
    """Run `ufunc.at(output, indices, values)` by column, since NumPy has a fast loop only for vectors."""
    for output_column, column in zip(output.T, values.T, strict=True):
        ufunc.at(output_column, indices, column)


class _SortedTable:
    """Up to `max_rows` records of `dtype`, sorted by key. `rows[0]` is all zeros, and is the default."""

    def __init__(self, dtype: np.dtype[Any], max_rows: int) -> None:
        self._max_rows = max_rows
        self.set_rows(np.zeros(0, dtype))

    def set_rows(self, rows: Records) -> None:
        """Replace the content with the most recently learned of `rows`."""
        if len(rows) > self._max_rows:
            rows = rows.take(np.argsort(rows["learned_at"], kind="stable")[-self._max_rows :])
        sorted_rows = rows.take(np.argsort(rows["key"], kind="stable"))
        self.rows = concatenate_records([np.zeros(1, rows.dtype), sorted_rows], rows.dtype)
        self._keys = self.rows["key"].copy()

    def find_indices(self, keys: NDArray[Any]) -> NDArray[np.intp]:
        """Return the index of each of `keys`, or 0 where it is absent."""
        indices = self._keys.searchsorted(keys.astype(np.uint64), "right") - 1
        return indices * (self._keys[indices] == keys)

    def insert_keys(self, keys: NDArray[Any], window_count: float) -> NDArray[np.intp]:
        """Return the indices of `keys`, inserting absent ones. An index is 0 if the table had no capacity."""
        indices = self.find_indices(keys)
        self.rows["learned_at"][indices] = window_count
        if indices.all():
            return indices
        new_keys = np.unique(keys[indices == 0])
        new_rows = np.zeros(len(new_keys), self.rows.dtype)
        new_rows["key"], new_rows["learned_at"] = new_keys, window_count
        self.set_rows(concatenate_records([new_rows, self.rows[1:]], self.rows.dtype))
        return self.find_indices(keys)


class UsageBaseline:
    """All that the anomaly path has learned. It does not depend on the clock, so a model can hold it.

    Attributes:
        window_count: The number of windows that have been observed.
        reference: A sample of the feature vectors of usual rows, which the detectors are fitted on.
    """

    def __init__(self) -> None:
        self.window_count = 0
        self.reference: Matrix = np.zeros((0, FEATURE_COUNT), np.float32)
        self._services = _SortedTable(_SERVICE, parameters.MAX_SERVICES)
        self._clients = _SortedTable(_CLIENT, parameters.MAX_CLIENTS)

    @property
    def is_warm(self) -> bool:
        """Whether the warm-up is over."""
        return self.window_count >= parameters.WARM_UP_WINDOWS

    def get_usual_rates(self, rows: Records) -> Matrix:
        """Return the usual rates of the service of each of the USAGE `rows`; 0 for an unknown service."""
        return self._services.rows["usual"][self._services.find_indices(rows["service"])]

    def get_services(self, rows: Records) -> Records:
        """Return the service record of each of the USAGE `rows`; all zeros for an unknown service."""
        return self._services.rows.take(self._services.find_indices(rows["service"]))

    def get_clients(self, rows: Records) -> Records:
        """Return the client record of each of the USAGE `rows`; all zeros for a new use of the service."""
        return self._clients.rows.take(self._clients.find_indices(hash_clients(rows)))

    def learn_rows(self, rows: Records, elapsed_windows: int, *, is_warm_up: bool) -> None:
        """Learn the USAGE `rows` of the last `elapsed_windows`. With `is_warm_up`, they set the anchors."""
        decay = 0.5 ** (elapsed_windows / parameters.HALF_LIFE_WINDOWS)
        for table in (self._services, self._clients):
            table.rows["usual"] *= decay
        self._learn_services(rows, elapsed_windows, is_warm_up)
        self.learn_clients(rows, is_warm_up=is_warm_up)

    def _learn_services(self, rows: Records, elapsed_windows: int, is_warm_up: bool) -> None:
        indices = self._services.insert_keys(rows["service"], self.window_count)
        services = self._services.rows
        usual, anchor = services["usual"], services["anchor"]
        _apply_at(np.maximum, usual, indices, np.maximum(rows["sustained"], rows["recurring"]))
        growth = np.inf if is_warm_up else 2 ** (elapsed_windows / parameters.ANCHOR_DOUBLING_WINDOWS)
        np.minimum(usual, scale_counts(anchor, growth), out=anchor)
        np.minimum(usual, scale_counts(anchor, parameters.HEADROOM_RATIO), out=usual)

        row_counts = np.bincount(indices, minlength=len(services))
        weights = np.minimum(services["profile_weight"], parameters.PROFILE_SPAN_ROWS) + row_counts
        steps = (rows["profile"] - services["profile"][indices]) / weights[indices, None]
        _apply_at(np.add, services["profile"], indices, steps.astype(np.float32))
        services["profile_weight"], services[0] = weights, 0

    def learn_clients(self, rows: Records, *, is_warm_up: bool) -> None:
        """Learn the USAGE `rows` for their own hosts only. With `is_warm_up`, they set the initial rates."""
        indices = self._clients.insert_keys(hash_clients(rows), self.window_count)
        clients = self._clients.rows
        is_initial = (clients["service"][indices] == 0) | is_warm_up
        for field in ("src_hi", "src_lo", "service"):
            clients[field][indices] = rows[field]
        _apply_at(np.maximum, clients["usual"], indices, rows["sustained"])
        _apply_at(np.maximum, clients["initial"], indices[is_initial], rows["sustained"][is_initial])
        np.maximum.at(clients["initial_inbound"], indices[is_initial], rows["inbound"][is_initial])
        clients[0] = 0

    def raise_anchors(self, rows: Records, rates: Matrix) -> None:
        """Make `rates` usual for the service of each of the USAGE `rows`, after a change of the site."""
        indices = self._services.insert_keys(rows["service"], self.window_count)
        for field in ("usual", "anchor"):
            np.maximum.at(self._services.rows[field], indices, rates)
        self._services.rows[0] = 0

    def list_usual_rates(self, ip: str | None = None, limit: int = 1000) -> list[dict[str, Any]]:
        """Return as JSON the usual counts per window of the `limit` busiest services, or those of `ip`."""
        rows = (self._services if ip is None else self._clients).rows[1:]
        if ip is not None:
            high, low = parse_ip(ip)
            rows = rows[(rows["src_hi"] == high) & (rows["src_lo"] == low)]
        rows = rows[np.argsort(-rows["usual"][:, CONNECTIONS], kind="stable")[:limit]]
        services = rows["key" if ip is None else "service"].tolist()
        return [
            {"service": format_service_id(service), **dict(zip(MEASURES, map(round, usual), strict=True))}
            for service, usual in zip(services, rows["usual"].tolist(), strict=True)
        ]

    def to_arrays(self) -> Arrays:
        """Return plain numeric arrays for `load_arrays`."""
        arrays = {"window_count": np.array([self.window_count]), "reference": self.reference}
        for name, table in self._get_tables().items():
            fields = table.rows.dtype.names or ()
            arrays |= {f"{name}.{field}": table.rows[field][1:].copy() for field in fields}
        return arrays

    def load_arrays(self, arrays: Arrays) -> None:
        """Replace the state with `arrays` from `to_arrays`. Raise ValueError if they are damaged."""
        expected, tables = UsageBaseline().to_arrays(), self._get_tables()
        for name, template in expected.items():
            array = arrays.get(name)
            is_valid = array is not None and (array.ndim, array.shape[1:]) == (
                template.ndim,
                template.shape[1:],
            )
            if not is_valid or not np.isfinite(arrays[name]).all():
                raise ValueError(f"the usual rates are damaged: array {name!r} is missing or invalid")
        loaded = {name: np.zeros(len(arrays[f"{name}.key"]), tables[name].rows.dtype) for name in tables}
        for name, rows in loaded.items():
            for field in rows.dtype.names or ():
                rows[field] = arrays[f"{name}.{field}"]
        self.window_count = max(int(arrays["window_count"].item()), 0)
        self.reference = arrays["reference"].astype(np.float32)
        for name, rows in loaded.items():
            tables[name].set_rows(rows)

    def _get_tables(self) -> dict[str, _SortedTable]:
        return {"services": self._services, "clients": self._clients}


def format_service_id(service: int) -> str:
    """Return the name of the value `service` of a USAGE row.

    >>> format_service_id(6 << 16 | 445)
    'tcp/445'
    """
    return format_service_name(*divmod(int(service), 1 << 16))

"""Tells a change of the site, in which several unsuspected hosts rise together, from a change of one host."""

import numpy as np
from numpy.typing import NDArray

from detectors.anomaly.features import compute_ratios
from detectors.anomaly.parameters import (
    MIN_CHANGED_FRACTION,
    MIN_CHANGED_HOSTS,
    MIN_SPREADING_TARGETS,
    RELAY_WINDOWS,
    RISE_RATIO,
    SPREADING_RATIO,
)
from detectors.baseline.usage import CONNECTIONS, NEW_TARGETS, hash_clients
from detectors.flows.records import Matrix, Records


def find_site_rates(rows: Records, counts: Matrix, usual: Matrix, is_trusted: NDArray[np.bool_]) -> Matrix:
    """Return, for each of the USAGE `rows`, the rates to which its service has risen across hosts, or 0.

    Args:
        rows: The rows of one window or several.
        counts: The rates to compare, by row and measure.
        usual: The usual rates, likewise.
        is_trusted: The rows whose host is not suspected.
    """
    # The copies of a worm also rise together, but each keeps finding targets outside the site's clients.
    is_spreading = rows["foreign_targets"] >= MIN_SPREADING_TARGETS + SPREADING_RATIO * usual[:, NEW_TARGETS]
    has_risen = (compute_ratios(counts, usual) >= RISE_RATIO) & (is_trusted & ~is_spreading)[:, None]
    site_rates = np.zeros_like(usual)
    services, risen_counts = np.unique(rows["service"][has_risen.any(axis=1)], return_counts=True)
    for service in services[risen_counts >= MIN_CHANGED_HOSTS]:
        indices = np.flatnonzero(rows["service"] == service)
        # A routed flow has a row at each edge port, so hosts are counted by address.
        hosts, host_indices = np.unique(hash_clients(rows[indices]), return_inverse=True)
        host_rates = np.zeros((len(hosts), counts.shape[1]), np.float32)
        np.maximum.at(host_rates, host_indices, counts[indices] * has_risen[indices])
        for measure, rates in enumerate(host_rates.T):
            if np.count_nonzero(rates) >= max(MIN_CHANGED_HOSTS, MIN_CHANGED_FRACTION * len(hosts)):
                site_rates[indices, measure] = np.median(rates[rates > 0])
    return site_rates


class ChangedServers:
    """The servers of the site's recent changes. A new server calls its backend for its new clients."""

    def __init__(self) -> None:
        self._windows: dict[int, int] = {}  # by address hash: when it last served a change

    def record_changes(self, rows: Records, site_rates: Matrix) -> None:
        """Record the targets of one window's USAGE `rows` whose connections have risen to `site_rates`."""
        window, changed = rows["window"].item(0), rows[site_rates[:, CONNECTIONS] > 0]
        self._windows = {key: last for key, last in self._windows.items() if window - last < RELAY_WINDOWS}
        self._windows |= dict.fromkeys((changed["dst_hi"] ^ changed["dst_lo"]).tolist(), window)

    def get_relayed_rates(self, rows: Records) -> Matrix:
        """Return the inbound connections of each of the USAGE `rows` whose host is such a server, or 0."""
        is_server = np.isin(rows["src_hi"] ^ rows["src_lo"], np.array(list(self._windows), np.uint64))
        relayed_rates: Matrix = rows["inbound"] * is_server
        return relayed_rates

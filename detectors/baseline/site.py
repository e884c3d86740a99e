"""The site's baseline: its hosts and routers, who serves whom, and the usual use of each service."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from detectors.baseline.hosts import HostTable
from detectors.baseline.services import ServiceTable
from detectors.baseline.usage import UsageBaseline
from detectors.flows.addresses import format_mac, parse_mac
from detectors.flows.records import Records
from detectors.selector import HostSelector

Arrays = dict[str, NDArray[Any]]

FORMAT_VERSION = 1


class SiteBaseline:
    """All that is learned of one site. `gateways` selects the routers that the configuration names.

    >>> baseline = SiteBaseline()
    >>> baseline.load_arrays(0.0, SiteBaseline().to_arrays(60.0))
    """

    def __init__(self, gateways: HostSelector | None = None) -> None:
        self.hosts = HostTable(gateways or HostSelector())
        self.services = ServiceTable()
        self.usage = UsageBaseline()

    def learn_flows(self, now: float, rows: Records) -> None:
        """Learn who serves whom from the FLOW records `rows` at `now`, all of which are benign."""
        self.services.learn_flows(now, np.ascontiguousarray(rows), np.zeros(len(rows), np.bool_))
        self.services.review_rates(now, lambda clients: np.zeros(len(clients), np.bool_))

    def to_arrays(self, now: float) -> Arrays:
        """Return the baseline at `now` as numeric arrays that are independent of clock and switch ports.

        The hosts' locations are part of the policy's snapshot; of the hosts, only the routers are here.
        """
        routers = {parse_mac(mac) for _, mac in self.hosts.list_forwarding_macs()}
        sections = {"services": self.services.to_arrays(now), "usage": self.usage.to_arrays()}
        return {
            "version": np.array([FORMAT_VERSION]),
            "routers": np.array(sorted(routers), np.uint64),
            **{f"{name}.{key}": array for name, arrays in sections.items() for key, array in arrays.items()},
        }

    def load_arrays(self, now: float, arrays: Arrays) -> None:
        """Load the `arrays` of `to_arrays` at `now`. Raise ValueError or KeyError if they are damaged."""

        def get_section(prefix: str) -> Arrays:
            return {
                key.removeprefix(prefix): array for key, array in arrays.items() if key.startswith(prefix)
            }

        if (version := arrays["version"].tolist()) != [FORMAT_VERSION]:
            raise ValueError(f"expected a baseline of version {FORMAT_VERSION}; got {version}")
        routers = arrays["routers"]
        if routers.ndim != 1 or routers.dtype != np.uint64 or (routers >> 48).any():
            raise ValueError("expected routers to be a list of 48-bit MACs")
        self.services.load_arrays(now, get_section("services."))
        self.usage.load_arrays(get_section("usage."))
        self.hosts.router_macs.update(map(format_mac, routers.tolist()))

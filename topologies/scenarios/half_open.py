"""Half-open connections, which SYN floods, path traces and some health checks make."""

from typing import Any

from numpy.typing import ArrayLike

from detectors.flows.records import TCP
from topologies.scenarios.builder import Hosts, TrafficBuilder


def add_half_open_syn(
    builder: TrafficBuilder, times: ArrayLike, client: Hosts, server: Hosts, port: ArrayLike, **fields: Any
) -> None:
    """Add SYNs from `client` to the open `port` of `server` at `times`. The client resets each SYN-ACK.

    `fields` go to `builder.add_exchanges`, and must include `size`.
    """
    builder.add_exchanges(
        TCP, times, client, server, port, request_packets=1, packets=2, reverse_packets=1, reverse_size=58,
        **fields,
    )  # fmt: skip

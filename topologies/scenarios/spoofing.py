"""Spoofed source addresses, for floods and probes."""

import numpy as np

from detectors.flows.records import ARP, UNLABELLED
from topologies.scenarios.builder import Hosts, NumericArray, TrafficBuilder, make_hosts


def sample_spoofed_sources(
    builder: TrafficBuilder, times: NumericArray, on_link: bool, pool_size: int | None = None
) -> Hosts:
    """Return one spoofed source for each of `times`, with the attacker's MAC.

    If `on_link`, a local attacker uses unassigned local addresses, and the victim's unanswered ARP requests
    for them are added to `builder`. With a `pool_size`, the sources repeat after that many.
    """
    indices = np.arange(len(times)) % (pool_size or len(times))
    if not on_link or builder.attacker["mac"] == builder.gateway["mac"]:
        return make_hosts(builder.attacker["mac"], builder.sample_remote_hosts(len(times))["ip"][indices])
    unassigned_hosts = builder.make_local_hosts(builder.rng.integers(10, 250, len(times))[indices])
    label, builder.label = builder.label, UNLABELLED
    builder.add_echo_or_arp(ARP, times[:500] + 0.001, builder.victim, unassigned_hosts[:500], False, 3)
    builder.label = label
    return make_hosts(builder.attacker["mac"], unassigned_hosts["ip"])

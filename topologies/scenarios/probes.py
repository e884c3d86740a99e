"""Scans and other reconnaissance.

Each `generate_*` function adds one attack to `builder`, from `start_time` on. Its docstring is shown by
`ryu-ids scenarios`. `slow` selects rates from one probe per minute to two per second.
"""

import numpy as np

from detectors.flows.ports import FIRST_TRACEROUTE_PORT
from detectors.flows.records import ARP, ICMP, TCP, UDP, UNLABELLED
from topologies.scenarios.builder import Hosts, NumericArray, TrafficBuilder
from topologies.scenarios.spoofing import sample_spoofed_sources

COMMON_PORTS = (
    20, 21, 22, 23, 25, 53, 67, 68, 80, 110, 111, 135, 139, 143, 443, 445, 993, 1433, 3306, 3389, 5900, 8080,
)  # fmt: skip


def _sample_scan_times(
    builder: TrafficBuilder, start_time: float, slow: bool, max_count: int
) -> NumericArray:
    log_uniform = builder.sample_log_uniform
    rate = log_uniform(1 / 60, 2) if slow else log_uniform(2, 2000)
    return builder.sample_burst_times(
        start_time, rate, min(log_uniform(60, 200) if slow else log_uniform(90, 3000), max_count)
    )


def _add_probes(
    builder: TrafficBuilder,
    times: NumericArray,
    senders: Hosts,
    targets: Hosts,
    ports: NumericArray,
    is_up: NumericArray,
    sport: NumericArray | None,
) -> None:
    """Add SYN, connect, flagless or UDP probes, of which few find an open port."""
    log_uniform, choice = builder.sample_log_uniform, builder.sample_choice
    rng = builder.rng
    is_open = is_up & (rng.random(len(times)) < log_uniform(0.002, 0.1))
    is_udp = rng.random(len(times)) < choice([0, 0, 0, 0, 1, 1, rng.random()])
    # A UDP probe is empty, or carries a request of the probed service.
    payload_sizes = log_uniform(1, 300, len(times)) * (rng.random(len(times)) < rng.random())
    payload = choice(
        [payload_sizes, payload_sizes, np.full(len(times), log_uniform(1, 1000)), np.zeros(len(times))]
    )
    attempts = choice([1, 1, 2])
    builder.add_udp(times, senders, targets, ports, payload, 100 * is_open, attempts, sport=sport)
    builder.chunks[-1] = builder.chunks[-1][is_udp]
    packets = np.where(is_up, 1, attempts) + is_open * rng.integers(1, 3)
    builder.add_exchanges(
        TCP,
        times,
        senders,
        targets,
        ports,
        size=choice([54, 58, 58, 60, 74, log_uniform(75, 300)]),
        packets=packets,
        sport=sport,
        request_packets=np.where(is_open, 1, packets) * builder.sample_bernoulli(0.85),
        reverse_packets=is_up,
        reverse_size=54 + 4 * is_open,
        reverse_reset=~is_open,
    )
    builder.chunks[-1] = builder.chunks[-1][~is_udp]


def _sample_scanner_port(builder: TrafficBuilder) -> NumericArray | None:
    return builder.sample_choice(
        [
            None,
            None,
            builder.rng.integers(33000, 65000),
            builder.rng.integers(1024, 65000),
            builder.sample_choice([20, 53, 80]),
        ]
    )


def _sample_scanned_ports(builder: TrafficBuilder, count: int) -> NumericArray:
    if builder.sample_bernoulli(0.08):  # disguised as traceroute
        return np.resize(FIRST_TRACEROUTE_PORT + builder.rng.permutation(100), count)
    other_ports = builder.sample_log_uniform(1, 65000, 3 * count).astype(int)
    common_ports = np.resize(builder.rng.permutation(np.unique([*COMMON_PORTS, *other_ports])), count)
    return builder.sample_choice([common_ports, 1 + np.arange(count), builder.rng.integers(1, 65536, count)])


def _add_protocol_scan(builder: TrafficBuilder, times: NumericArray) -> None:
    """Add an empty packet of another IP protocol at each of `times`, as of nmap -sO."""
    protocols = builder.rng.permutation(np.arange(18, 256))[: len(times)]
    attempts = builder.sample_choice([1, 2])
    builder.add_exchanges(
        0, times[: len(protocols)], builder.attacker, builder.victim, size=42, packets=attempts
    )
    builder.chunks[-1]["proto"] = protocols


def _add_service_port_scan(builder: TrafficBuilder, times: NumericArray) -> None:
    """Add UDP probes at `times` that pose as a service's responses, but are too short for them."""
    payload = builder.sample_choice([0, builder.sample_log_uniform(1, 50), builder.rng.integers(20, 50)])
    ports, sport = _sample_scanned_ports(builder, len(times)), builder.sample_choice([53, 53, 123, 443])
    builder.add_udp(times, builder.attacker, builder.victim, ports, payload, sport=sport)


def generate_port_scan(builder: TrafficBuilder, start_time: float, slow: bool = False) -> None:
    """Probes of many ports on one host or a few."""
    choice = builder.sample_choice
    times = _sample_scan_times(builder, start_time, slow, 3000)
    if builder.sample_bernoulli(0.2):
        (_add_protocol_scan if builder.sample_bernoulli(0.2) else _add_service_port_scan)(builder, times)
        return
    if not slow and builder.sample_bernoulli(0.12):  # UDP probes of traceroute's ports, each repeated
        ports = np.resize(FIRST_TRACEROUTE_PORT + builder.rng.permutation(100), 220)
        times = builder.sample_burst_times(start_time, builder.sample_log_uniform(5, 200), len(ports))
        builder.add_udp(times, builder.attacker, builder.victim, ports, builder.sample_log_uniform(1, 80))
        return
    ports = _sample_scanned_ports(builder, len(times))
    targets = choice(builder.local_hosts[1 : choice([2, 2, 2, 4])], len(times))
    _add_probes(
        builder,
        times,
        builder.attacker,
        targets,
        ports,
        np.full(len(times), builder.sample_bernoulli(0.6)),
        _sample_scanner_port(builder),
    )


def generate_spoofed_port_scan(builder: TrafficBuilder, start_time: float) -> None:
    """A local host probes many ports at any pace, under a few or many spoofed addresses."""
    builder.attacker, bernoulli = builder.local_hosts[0], builder.sample_bernoulli
    times = _sample_scan_times(builder, start_time, bernoulli(0.8), 1000)
    # Until a host completes an exchange, its MAC may be that of a router that forwards background scans.
    label, builder.label = builder.label, UNLABELLED
    builder.add_tcp(start_time / 2, builder.attacker, builder.victim, 80, 300, 4000)
    builder.label = label
    pool_size = int(builder.rng.integers(5, 40)) if bernoulli(0.3) else None
    senders = sample_spoofed_sources(builder, times, bernoulli(0.6), pool_size)
    ports, is_up = _sample_scanned_ports(builder, len(times)), np.full(len(times), bernoulli(0.2))
    _add_probes(builder, times, senders, builder.victim, ports, is_up, _sample_scanner_port(builder))


def generate_fragment_scan(builder: TrafficBuilder, start_time: float) -> None:
    """A port scan in tiny fragments, as of nmap -f, which a switch counts in one entry without ports."""
    log_uniform = builder.sample_log_uniform
    rate = log_uniform(0.2, 100)
    times = builder.sample_burst_times(start_time, rate, min(log_uniform(600, 2000), 400 * rate))
    builder.add_exchanges(TCP, times, builder.attacker, builder.victim, size=42, packets=3, sport=0)
    builder.chunks[-1]["bytes"] = 3 * 42  # without padding, as on a virtual link


def generate_host_scan(builder: TrafficBuilder, start_time: float, slow: bool = False) -> None:
    """Probes of one port, or pings, to many hosts."""
    choice, bernoulli = builder.sample_choice, builder.sample_bernoulli
    scans_local_network = builder.attacker["mac"] == builder.gateway["mac"] or bernoulli(0.3)
    times = _sample_scan_times(builder, start_time, slow, 250 if scans_local_network else 3000)
    targets = (
        builder.make_local_hosts(builder.rng.permutation(250)[: len(times)] + 2)
        if scans_local_network
        else builder.sample_remote_hosts(len(times))
    )
    is_up = builder.rng.random(len(times)) < builder.sample_log_uniform(0.01, 0.25)
    if bernoulli(0.25):
        builder.add_echo_or_arp(
            ICMP, times, builder.attacker, targets, is_up, choice([1, 1, 2]), size=choice([42, 60, 98])
        )
    else:
        ports = choice(choice(COMMON_PORTS, choice([1, 1, 1, 3])), len(times))
        _add_probes(
            builder,
            times,
            builder.attacker,
            targets,
            ports,
            is_up | bernoulli(0.2),
            _sample_scanner_port(builder),
        )


def generate_arp_scan(builder: TrafficBuilder, start_time: float, slow: bool = False) -> None:
    """ARP requests for every address of the subnet."""
    times = _sample_scan_times(builder, start_time, slow, 250)
    host_ids = (
        np.arange(2, len(times) + 2)
        if builder.sample_bernoulli(0.5)
        else builder.rng.permutation(250)[: len(times)] + 2
    )
    is_up = (host_ids <= len(builder.local_hosts)) | (
        builder.rng.random(len(times)) < builder.sample_log_uniform(0.005, 0.2)
    )
    builder.add_echo_or_arp(
        ARP,
        times,
        builder.local_hosts[0],
        builder.make_local_hosts(host_ids),
        is_up,
        np.where(is_up, 1, builder.rng.integers(1, 4)),
    )


def generate_rule_probing(builder: TrafficBuilder, start_time: float) -> None:
    """Single empty packets that vary one header field, to infer what the flow rules match."""
    bernoulli = builder.sample_bernoulli
    rng, rate = builder.rng, builder.sample_log_uniform(1 / 45, 1)
    is_local = builder.attacker["mac"] != builder.gateway["mac"]
    for phase, field in enumerate(rng.permutation(["ports", "address", "protocol"])):
        times = builder.sample_burst_times(start_time, rate, builder.sample_log_uniform(40, 400))
        start_time, port_set = times[-1] + 1 / rate, rng.permutation(COMMON_PORTS)[: rng.integers(8, 20)]
        indices = np.arange(len(times))
        dport, sport = port_set[indices % len(port_set)], port_set[indices // len(port_set) % len(port_set)]
        spoofed = field == "address" and is_local
        senders = (
            sample_spoofed_sources(builder, times, on_link=bernoulli(0.7)) if spoofed else builder.attacker
        )
        if field == "protocol" and phase:  # only fields that no counter shows vary
            builder.add_exchanges(
                UDP, times, senders, builder.victim, port_set[0] * bernoulli(0.5), size=42, sport=0
            )
            builder.chunks[-1]["bytes"] = 42  # with padding it would look like a keep-alive
        elif spoofed and bernoulli(0.5):
            builder.add_exchanges(
                builder.sample_choice([UDP, UDP, ICMP]),
                times,
                senders,
                builder.victim,
                dport,
                size=42,
                sport=sport,
            )
        else:
            builder.add_failed_syn(
                times,
                senders,
                builder.victim,
                dport,
                not spoofed and bernoulli(0.7),
                size=builder.sample_choice([54, 58]),
                sport=sport,
            )

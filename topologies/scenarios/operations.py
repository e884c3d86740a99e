"""Benign traffic from operating a network, which has failures and sweeps as attacks do.

Each `generate_*` function adds one scenario to `builder`. Its docstring is shown by `ryu-ids scenarios`.
"""

import numpy as np

from detectors.flows.records import ARP, ICMP, reverse_direction
from topologies.scenarios.browsing import add_browsing
from topologies.scenarios.builder import SERVICE_PORTS, TrafficBuilder, make_group_address, make_hosts


def generate_dns(builder: TrafficBuilder) -> None:
    """Bursts of DNS queries, and a resolver whose upstream servers partly or never respond."""
    log_uniform = builder.sample_log_uniform
    rng, (client, resolver) = builder.rng, builder.sample_local_pair()
    for _ in range(3):
        times = builder.sample_burst_times(
            builder.sample_start_time(), log_uniform(5, 500), log_uniform(10, 500)
        )
        builder.add_udp(
            times, client, resolver, 53, rng.integers(25, 70, len(times)), rng.integers(50, 500, len(times))
        )
    times, is_offline = (
        builder.sample_arrival_times(log_uniform(0.01, 3), 1500),
        builder.sample_bernoulli(0.4),
    )
    servers = builder.sample_remote_hosts(int(log_uniform(2, 30 if is_offline else 500)))
    response_sizes = rng.integers(60, 1200, len(times)) * (
        rng.random(len(times)) > (1 if is_offline else log_uniform(0.01, 0.3))
    )
    times = np.sort(
        times[np.arange(len(times)) // (burst_size := rng.integers(1, 14)) * burst_size]
        + rng.exponential(0.5, len(times))
    )
    builder.add_udp(
        times,
        resolver,
        builder.sample_choice(servers, len(times)),
        builder.sample_choice([53, 53, 123]),
        rng.integers(17, 90, len(times)),
        response_sizes,
    )


def generate_monitoring(builder: TrafficBuilder) -> None:
    """One host polls many hosts periodically, some of which are down."""
    log_uniform, bernoulli = builder.sample_log_uniform, builder.sample_bernoulli
    rng, target_count, monitor = builder.rng, int(log_uniform(5, 200)), builder.sample_local_hosts(1)
    targets = (
        builder.make_local_hosts(np.arange(1, target_count + 1))
        if bernoulli(0.5)
        else builder.sample_remote_hosts(target_count)
    )
    period = builder.sample_choice([10, 30, 60, 300])
    round_times = builder.sample_arrival_times(1 / period, max(2, 1200 // target_count))
    times = (round_times[:, None] + np.linspace(0, period * log_uniform(0.002, 1), target_count)).ravel()
    is_up = np.tile(rng.random(target_count) > log_uniform(0.01, 0.25), len(round_times))
    targets = np.tile(targets, len(round_times))
    unresolved = ~is_up & (targets["mac"] != builder.gateway["mac"]) & bernoulli(0.7)
    builder.add_echo_or_arp(ARP, times[unresolved], monitor, targets[unresolved], False, 3)
    times, targets, is_up = times[~unresolved], targets[~unresolved], is_up[~unresolved]
    for check in rng.permutation(4)[: rng.integers(1, 4)]:
        port = builder.sample_choice(SERVICE_PORTS)
        if check == 0:
            builder.add_echo_or_arp(ICMP, times, monitor, targets, is_up, rng.integers(1, 6))
        elif check == 1:
            builder.add_udp(
                times,
                monitor,
                targets,
                161,
                rng.integers(40, 120),
                150 * is_up,
                rng.integers(1, 10),
                duration=0.1,
            )
        else:
            builder.add_tcp(
                times[is_up],
                monitor,
                targets[is_up],
                port,
                *((0, 0) if check == 2 else (150, log_uniform(100, 2e4))),
            )
            builder.add_failed_syn(
                times[~is_up], monitor, targets[~is_up], port, bernoulli(0.4), attempts=rng.integers(1, 4)
            )


def generate_multicast(builder: TrafficBuilder) -> None:
    """Discovery, DHCP, routing protocols and logs: none gets a reply on the same connection."""
    log_uniform = builder.sample_log_uniform
    rng = builder.rng
    destinations = [
        ("224.0.0.251", 5353),
        ("224.0.0.252", 5355),
        ("239.255.255.250", 1900),
        ("10.0.0.255", 137),
        ("10.0.0.255", 138),
        ("239.255.255.250", 3702),
        ("255.255.255.255", 17500),
    ]
    for host in builder.sample_local_hosts(4):
        for index in rng.permutation(len(destinations))[: rng.integers(1, 8)]:
            (address, port), times = (
                destinations[index],
                builder.sample_arrival_times(log_uniform(0.005, 1), 150),
            )
            builder.add_udp(
                times,
                host,
                make_group_address(address),
                port,
                rng.integers(20, 700),
                packets=rng.integers(1, 5),
                duration=1,
                sport=port if builder.sample_bernoulli(0.5) else None,
            )
        start_time = builder.sample_start_time()
        builder.add_udp(
            start_time,
            make_hosts(host["mac"], make_group_address("0.0.0.0")["ip"]),
            make_group_address("255.255.255.255"),
            67,
            300,
            packets=2,
            sport=68,
        )
        builder.add_udp(start_time + 0.01, builder.gateway, host, 68, 300, packets=2, sport=67)
        builder.add_echo_or_arp(
            ARP,
            start_time + 1,
            host,
            make_hosts(make_group_address("255.255.255.255")["mac"], host["ip"]),
            False,
            3,
        )
        for proto, address in (
            (2, "224.0.0.22"),
            (89, "224.0.0.5"),
            (ICMP, "224.0.0.2"),
            (112, "224.0.0.18"),
        ):
            builder.add_exchanges(
                proto,
                builder.sample_arrival_times(log_uniform(0.003, 0.3), 60),
                host,
                make_group_address(address),
                size=rng.integers(46, 130),
            )
        times = builder.sample_arrival_times(log_uniform(0.05, 5), 400)
        builder.add_udp(
            times,
            host,
            builder.local_hosts[-1],
            builder.sample_choice([514, 2055, 8125]),
            rng.integers(30, 900, len(times)),
            sport=builder.sample_choice([None, 514, 40000]),
        )


def generate_outage(builder: TrafficBuilder) -> None:
    """A server goes down, or is down from the start, and its clients retry."""
    log_uniform, choice, bernoulli = (
        builder.sample_log_uniform,
        builder.sample_choice,
        builder.sample_bernoulli,
    )
    rng, server = builder.rng, builder.victim if bernoulli(0.7) else builder.sample_remote_hosts(1)[0]
    outage_time, ports = (
        builder.sample_start_time() * bernoulli(0.7),
        choice(SERVICE_PORTS[2:], rng.integers(1, 4)),
    )
    remote_clients, reset = builder.sample_remote_hosts(int(log_uniform(2, 80))), bernoulli(0.5)
    for client in (*builder.sample_local_hosts(3), *(remote_clients if bernoulli(0.5) else ())):
        is_local = client["mac"] != builder.gateway["mac"]
        times = builder.sample_arrival_times(
            log_uniform(0.02, 8 if is_local else 0.3), 1000 if is_local else 60
        )
        times_before, times_after = times[times < outage_time], times[times >= outage_time]
        builder.add_tcp(
            times_before,
            client,
            server,
            choice(ports, len(times_before)),
            log_uniform(100, 900),
            log_uniform(100, 3e4),
        )
        builder.add_failed_syn(
            times_after, client, server, choice(ports, len(times_after)), reset, attempts=rng.integers(1, 7)
        )
    builder.add_failed_syn(
        builder.sample_burst_times(outage_time + 5, log_uniform(5, 200), log_uniform(3, 40)),
        builder.sample_local_hosts(1),
        server,
        ports[0],
        reset,
    )
    if bernoulli(0.5):  # a start-up script polls a port until its server listens
        times = builder.sample_burst_times(outage_time, log_uniform(2, 12), log_uniform(60, 600))
        builder.add_failed_syn(times, *builder.sample_local_pair(), choice(SERVICE_PORTS), True)


def generate_one_way(builder: TrafficBuilder) -> None:
    """Asymmetric routing: the switch sees only the requests, or only the responses."""
    log_uniform = builder.sample_log_uniform
    first_chunk_index, sees_requests = len(builder.chunks), builder.sample_bernoulli(0.6)
    add_browsing(
        builder, builder.sample_local_hosts(1), builder.sample_arrival_times(log_uniform(0.01, 0.2), 60)
    )
    for client in builder.sample_local_hosts(3):
        times = builder.sample_arrival_times(log_uniform(0.01, 8), 800)
        builder.add_udp(
            times,
            client,
            builder.sample_choice(builder.sample_remote_hosts(builder.rng.integers(1, 15)), len(times)),
            53,
            builder.rng.integers(17, 90, len(times)),
            log_uniform(50, 300),
        )
    size, endpoints = log_uniform(1e7, 1e9), builder.sample_client_server()
    builder.add_tcp(builder.sample_start_time(), *endpoints, 443, 600, size, log_uniform(5, 100))
    if not sees_requests:  # a time server's clients behind NAT, which keeps a well-known source port low
        times = builder.sample_arrival_times(log_uniform(0.005, 0.1), 200)
        client_ports = builder.rng.integers(1, builder.sample_choice([512, 65000]), len(times))
        builder.add_udp(times, *builder.sample_client_server(), 123, 48, 48, sport=client_ports)
    for index, chunk in enumerate(builder.chunks[first_chunk_index:], first_chunk_index):
        if not sees_requests:
            builder.chunks[index] = chunk = chunk[chunk["reverse_packets"] > 0]
            reverse_direction(chunk, np.arange(len(chunk)))
        chunk["reverse_packets"] = chunk["reverse_bytes"] = 0

"""Benign programs whose counters resemble a flood, a scan or the exhaustion of a server's connections.

Each `generate_*` function adds one scenario to `builder`. Its docstring is shown by `ryu-ids scenarios`.
"""

import numpy as np

from detectors.flows.records import ICMP, TCP, UDP
from topologies.scenarios.builder import SERVICE_PORTS, TrafficBuilder
from topologies.scenarios.half_open import add_half_open_syn

_BACKEND_PORTS = (3306, 5432, 8080)


def generate_telemetry(builder: TrafficBuilder) -> None:
    """Logs, metrics and queries that get no reply, each from a new UDP socket."""
    log_uniform = builder.sample_log_uniform
    for client in builder.rng.permutation(builder.local_hosts[:-1])[:2]:
        port, mean_size = builder.sample_service_port([53, 514, 8125]), log_uniform(20, 700)
        spread = builder.sample_choice([0, 0.1, 0.3, 0.8])  # at 0, only the rate distinguishes a flood
        if builder.sample_bernoulli(0.5):
            times = builder.sample_arrival_times(log_uniform(2, 150 if spread else 30), 2500)
        else:
            count = log_uniform(40, 600 if spread else 150)
            times = builder.sample_burst_times(builder.sample_start_time(), log_uniform(20, 2000), count)
        sizes = (mean_size * (1 + spread * builder.rng.uniform(-1, 1, len(times)))).astype(int)
        packets = builder.sample_choice([1, 1, 1, 2, 4])
        builder.add_udp(times, client, builder.local_hosts[-1], port, sizes, packets=packets)


def generate_offline(builder: TrafficBuilder) -> None:
    """A device without an uplink, whose applications keep retrying their servers."""
    log_uniform, choice = builder.sample_log_uniform, builder.sample_choice
    times = builder.sample_burst_times(builder.sample_start_time(), log_uniform(0.1, 3), log_uniform(40, 400))
    server_count = int(np.clip(len(times) / log_uniform(1.5, 8), 5, 70))
    servers = builder.sample_remote_hosts(server_count)
    ports = choice([443] * 12 + [80, 80, 993, 5223, 5228, 8443], server_count)
    indices = (server_count * builder.rng.random(len(times)) ** 1.5).astype(int)
    client, attempts = builder.sample_local_hosts(1), builder.rng.integers(1, 7, len(times))
    builder.add_failed_syn(times, client, servers[indices], ports[indices], False, attempts)


def generate_mesh(builder: TrafficBuilder) -> None:
    """A mesh VPN or an NTP pool client tries a list of addresses, many of which never answer."""
    log_uniform, rng = builder.sample_log_uniform, builder.rng
    client, peer_count = builder.sample_local_hosts(1), int(log_uniform(15, 55))
    port = builder.sample_service_port([123, 3478], 0.7)
    for start_time in builder.sample_arrival_times(1 / 1200, 3):
        times = builder.sample_burst_times(start_time, log_uniform(0.02, 50), peer_count)
        is_up, packets = rng.random(peer_count) < rng.uniform(0.35, 0.7), rng.integers(1, 6)
        builder.add_udp(
            times,
            client,
            builder.sample_remote_hosts(peer_count),
            np.where(is_up & builder.sample_bernoulli(0.4), rng.integers(1024, 65000, peer_count), port),
            log_uniform(30, 200),
            log_uniform(30, 200) * is_up,
            packets,
            duration=log_uniform(1, 60) * (packets - 1),
            sport=builder.sample_choice([None, port]),
        )


def generate_pools(builder: TrafficBuilder) -> None:
    """Many connections to one server: held by a pool or a proxy, or for queries, checks and logins."""
    log_uniform, sample_port = builder.sample_log_uniform, builder.sample_service_port
    endpoints, start_time = builder.sample_client_server(), builder.sample_start_time()
    match builder.rng.integers(9):
        case 0 | 1:  # a pool opens at once, and a proxy's connections open gradually
            is_pool, payload = builder.sample_bernoulli(0.5), builder.sample_choice([0, log_uniform(6, 400)])
            max_pool_size = 400 if payload > 40 else 110  # a larger idle pool looks like a slow read
            rate, count = (log_uniform(5, 500), max_pool_size) if is_pool else (log_uniform(0.1, 3), 500)
            times = builder.sample_burst_times(start_time, rate, log_uniform(40, count))
            port, sport = sample_port([443, 3128, 5432, 6379, 8080]), 32768 + np.arange(len(times))
            request, response = log_uniform(200, 3000), log_uniform(200, 2e4, len(times))
            builder.add_tcp(times, *endpoints, port, request, response, 0.1, log_uniform(1, 5), sport)
            interval, packets = log_uniform(3, 45), builder.rng.integers(3, 15)
            size = builder.tcp_header_bytes + payload
            builder.add_exchanges(
                TCP, times + interval, *endpoints, port, sport=sport, duration=interval * packets,
                packets=packets, size=size, reverse_packets=packets, reverse_size=size,
            )  # fmt: skip
        case 2 | 7 | 8:  # one database or backend connection for each request, for minutes
            times, port = (
                builder.sample_arrival_times(log_uniform(15, 120), 15_000),
                sample_port(_BACKEND_PORTS),
            )
            spread = builder.sample_choice([1, 2])
            request = log_uniform(150, 900)
            response = log_uniform(600, 3e4) * log_uniform(1 / spread, spread, len(times))
            builder.add_tcp(
                times, *endpoints, port, request, response, log_uniform(0.01, 3), log_uniform(1, 9)
            )
        case 3:  # health checks that speak the protocol
            times, port = builder.sample_arrival_times(log_uniform(0.1, 1), 600), sample_port([25, 6379])
            request, response = log_uniform(6, 150), log_uniform(7, 300)
            builder.add_tcp(times, *endpoints, port, request, response, 0.01, log_uniform(1, 4))
        case 4:  # one short command for each connection, as to a cache
            times, port = builder.sample_arrival_times(log_uniform(2, 100), 1000), sample_port([6379, 11211])
            builder.add_tcp(times, *endpoints, port, log_uniform(6, 100), log_uniform(2, 100), 0.005)
        case 5:  # configuration management logs in by key for each task
            times = builder.sample_burst_times(start_time, log_uniform(0.3, 5), log_uniform(60, 400))
            request, response = (
                log_uniform(3200, 8000),
                log_uniform(3200, 6000) * log_uniform(0.9, 1.3, len(times)),
            )
            builder.add_tcp(times, *endpoints, sample_port([22]), request, response, 0.5, log_uniform(8, 18))
        case _:  # ssh-keyscan opens one connection for each key type
            round_times = builder.sample_burst_times(start_time, log_uniform(0.1, 2), log_uniform(8, 14))
            times = np.repeat(round_times, 5) + builder.rng.uniform(0, 0.02, 5 * len(round_times))
            request, response = log_uniform(1100, 2800), np.resize(log_uniform(900, 2800, 5), len(times))
            builder.add_tcp(times, *endpoints, sample_port([22]), request, response, 0.1, log_uniform(2, 4))


def generate_path_trace(builder: TrafficBuilder) -> None:
    """mtr over TCP or UDP: a probe per hop and second, which most routers answer with an ICMP error."""
    rng, client, target = builder.rng, builder.sample_local_hosts(1), builder.sample_remote_hosts(1)
    hop_count, round_count = rng.integers(5, 20), rng.integers(10, 90)
    times = builder.sample_start_time() + np.arange(hop_count * round_count) / hop_count
    if builder.sample_bernoulli(0.5):
        builder.add_failed_syn(times, client, target, builder.sample_service_port([80, 443]), False)
    else:
        builder.add_exchanges(UDP, times, client, target, 33000 + np.arange(len(times)), size=78)
    is_answered = np.tile((rng.random(hop_count) < 0.7) | (np.arange(hop_count) < 3), round_count)
    routers = np.tile(builder.sample_remote_hosts(hop_count), round_count)
    builder.add_exchanges(ICMP, times[is_answered] + 0.01, routers[is_answered], client, size=106)


def generate_background_scans(builder: TrafficBuilder) -> None:
    """The Internet's single probes of a public subnet, each from another address."""
    log_uniform = builder.sample_log_uniform
    times = builder.sample_arrival_times(log_uniform(0.5, 25), 1500)
    senders, ports = builder.sample_remote_hosts(len(times)), log_uniform(20, 65000, len(times))
    targets = builder.make_local_hosts(builder.rng.integers(1, 254, len(times)))
    builder.add_failed_syn(times, senders, targets, ports, False, size=58)
    visitors = builder.sample_remote_hosts(8)  # their connections identify the gateway as a router
    builder.add_tcp(times[0] + np.arange(8) / 10, visitors, builder.victim, 443, 800, 6000)


def generate_server_list(builder: TrafficBuilder) -> None:
    """A game or a speed test queries each server of a long list once, and most of them answer."""
    log_uniform, rng = builder.sample_log_uniform, builder.rng
    times = builder.sample_burst_times(
        builder.sample_start_time(), log_uniform(5, 500), log_uniform(60, 2500)
    )
    endpoints = builder.sample_local_hosts(1), builder.sample_remote_hosts(len(times))
    ports = builder.sample_service_port([3478, 27015], 0.7) + rng.integers(
        log_uniform(1, 30), size=len(times)
    )
    response_sizes = log_uniform(30, 600) * (rng.random(len(times)) < rng.uniform(0.5, 0.95))
    sport = builder.sample_choice([None, rng.integers(1024, 65000)])
    builder.add_udp(times, *endpoints, ports, log_uniform(8, 200), response_sizes, sport=sport)


def generate_health_checks(builder: TrafficBuilder) -> None:
    """Checks of backends, which reset each connection during its handshake or read only the banner."""
    log_uniform, client = builder.sample_log_uniform, builder.local_hosts[-1]
    port, rate = builder.sample_service_port(SERVICE_PORTS), log_uniform(0.1, 3)
    for server in builder.local_hosts[: builder.rng.integers(1, len(builder.local_hosts))]:
        add_half_open_syn(builder, builder.sample_arrival_times(rate, 300), client, server, port, size=66)
    times, port = (
        builder.sample_arrival_times(log_uniform(0.2, 8), 400),
        builder.sample_service_port([21, 22, 25]),
    )
    builder.add_tcp(times, *builder.sample_local_pair(), port, 0, log_uniform(20, 90))


def generate_discovery(builder: TrafficBuilder) -> None:
    """Responses to many ports of a host: to its multicast searches, or to DNS queries on another route."""
    log_uniform, (device, client) = builder.sample_log_uniform, builder.sample_local_pair()
    if builder.sample_bernoulli(0.5):
        times = builder.sample_arrival_times(log_uniform(1, 14), 2000)
        ports = builder.rng.integers(builder.sample_choice([1024, 32768, 32768]), 65000, len(times))
        sizes = log_uniform(60, 200) * log_uniform(1, 3, len(times))
        builder.add_udp(times, builder.sample_remote_hosts(1), client, ports, sizes, sport=53)
        return
    times = builder.sample_arrival_times(log_uniform(0.01, 0.2), 150)
    ports = builder.rng.integers(builder.sample_choice([32768, 49152]), 65000, len(times))
    packets = builder.rng.integers(1, builder.sample_choice([2, 4, 12]), len(times))
    sport, duration = builder.sample_choice([1900, 1900, 3702, None]), log_uniform(0.001, 4) * (packets > 1)
    builder.add_udp(
        times, device, client, ports, log_uniform(250, 600), packets=packets, duration=duration, sport=sport
    )

"""Benign user and application traffic, much of which resembles an attack.

Each `generate_*` function adds one scenario to `builder`. Its docstring is shown by `ryu-ids scenarios`.
"""

import numpy as np

from detectors.flows.records import ICMP, UDP
from topologies.scenarios.builder import SERVICE_PORTS, TrafficBuilder, make_group_address

_MIN_SSH_SESSION_BYTES = 2300  # in each direction: a key exchange, a login and one command


def generate_office(builder: TrafficBuilder) -> None:
    """Light use of the local servers."""
    log_uniform = builder.sample_log_uniform
    for client in builder.sample_local_hosts(4):
        times = builder.sample_arrival_times(log_uniform(0.03, 0.5), 300)
        builder.add_tcp(
            times,
            client,
            builder.victim,
            80,
            log_uniform(70, 900, len(times)),
            log_uniform(200, 5e4, len(times)),
        )
    builder.add_echo_or_arp(ICMP, builder.sample_arrival_times(0.03), *builder.sample_local_pair(), packets=3)


def generate_bulk(builder: TrafficBuilder) -> None:
    """Large transfers, and passive FTP with a new port for each file."""
    log_uniform = builder.sample_log_uniform
    for _ in range(3):
        size, duration = log_uniform(1e6, 3e8), log_uniform(2, 200)
        start_time, endpoints, port = (
            builder.sample_start_time(),
            builder.sample_client_server(),
            builder.sample_choice(SERVICE_PORTS),
        )
        request, response = builder.rng.permutation([300, size])
        builder.add_tcp(start_time, *endpoints, port, request, response, duration)
    client, server = builder.sample_client_server()
    times = builder.sample_burst_times(
        builder.sample_start_time(), log_uniform(0.2, 50), log_uniform(10, 300)
    )
    if builder.sample_bernoulli(0.5):
        seconds, file_count = times[-1] - times[0], len(times)
        builder.add_tcp(times[0], client, server, 21, 30 * file_count, 60 * file_count, seconds, file_count)
    else:  # a script logs in for each file
        builder.add_tcp(times, client, server, 21, log_uniform(70, 130), log_uniform(280, 450), 0.02, 8)
    sizes = log_uniform(500, 1e6, len(times))
    builder.add_tcp(
        times,
        client,
        server,
        builder.rng.integers(1024, 65000, len(times)),
        *((0, sizes) if builder.sample_bernoulli(0.5) else (sizes, 0)),
    )


def generate_flash_crowd(builder: TrafficBuilder) -> None:
    """A surge of new clients that partly overloads a server."""
    log_uniform, choice = builder.sample_log_uniform, builder.sample_choice
    rng, times = (
        builder.rng,
        builder.sample_burst_times(
            builder.sample_start_time(), log_uniform(10, 1000), log_uniform(300, 4000)
        ),
    )
    clients = choice(builder.sample_remote_hosts(int(len(times) / log_uniform(1, 6))), len(times))
    max_loss = choice([log_uniform(0.005, 0.35), rng.uniform(0.2, 0.6)])
    lost = rng.random(len(times)) < max_loss * np.linspace(0, 1, len(times)) ** choice([0.2, 1])
    if builder.sample_bernoulli(0.25):
        builder.add_udp(
            times,
            clients,
            builder.victim,
            choice([53, 123, 443]),
            rng.integers(30, 90, len(times)),
            200 * ~lost,
        )
        return
    count, port = (~lost).sum(), choice([80, 443, 8080])
    builder.add_tcp(
        times[~lost],
        clients[~lost],
        builder.victim,
        port,
        log_uniform(80, 2000, count),
        log_uniform(300, 3e5, count),
        log_uniform(0.02, 5, count),
    )
    builder.add_failed_syn(
        times[lost], clients[lost], builder.victim, port, builder.sample_bernoulli(0.3), choice([2, 3])
    )


def generate_backup(builder: TrafficBuilder) -> None:
    """Several hosts upload many large files to one storage server concurrently."""
    log_uniform = builder.sample_log_uniform
    start_time, storage_server = builder.sample_start_time(), builder.sample_client_server()[1]
    for client in builder.sample_local_hosts(3):
        times = builder.sample_burst_times(start_time, log_uniform(0.05, 5), log_uniform(2, 200))
        builder.add_tcp(
            times,
            client,
            storage_server,
            builder.sample_choice([22, 443, 445, 873, 9103]),
            log_uniform(2e4, 1e7, len(times)),
            log_uniform(100, 5000),
            log_uniform(0.2, 30, len(times)),
        )


def generate_streams(builder: TrafficBuilder) -> None:
    """Calls, video and tunnels: long flows at a constant rate, often unidirectional."""
    log_uniform, choice = builder.sample_log_uniform, builder.sample_choice
    for proto, min_size in ((UDP, 43), (choice([ICMP, ICMP, 47, 253]), 42)):
        keepalive_times, size = (
            builder.sample_arrival_times(log_uniform(0.02, 3), 1000),
            choice([min_size, min_size, 46, 74]),
        )
        builder.add_exchanges(
            proto,
            keepalive_times,
            *builder.sample_client_server(),
            choice([4500, 5060, 51820]),
            size=size,
            sport=4500,
        )
    for _ in range(2):
        _add_tunnel(builder)
    for _ in range(5):
        (client, server), duration = builder.sample_client_server(), log_uniform(10, 400)
        rate, size = choice(
            [
                (log_uniform(20, 200), log_uniform(60, 400)),  # audio, or a game
                (log_uniform(100, 600), log_uniform(300, 900)),  # a video call
                (log_uniform(50, 2500), log_uniform(900, 1500)),
                (log_uniform(300, 5000), log_uniform(1100, 1500)),
            ]
        )
        proto, target = (
            choice([UDP, UDP, UDP, 47, 50]),
            make_group_address("239.1.1.1") if builder.sample_bernoulli(0.15) else server,
        )
        builder.add_exchanges(
            proto,
            builder.sample_start_time(),
            client,
            target,
            builder.rng.integers(1024, 65000),
            packets=rate * duration,
            size=size,
            reverse_packets=rate * duration * choice([0, 0.02, 1]) * (target is server),
            reverse_size=log_uniform(70, 1200),
            duration=duration,
        )


def _add_tunnel(builder: TrafficBuilder) -> None:
    """Add a transfer over QUIC or through a VPN: large packets one way, and acknowledgements the other."""
    log_uniform, duration = builder.sample_log_uniform, builder.sample_log_uniform(5, 200)
    packets = log_uniform(200, 4e4) * duration
    directions = [(packets, log_uniform(700, 1500)), (packets * log_uniform(0.03, 1), log_uniform(70, 300))]
    (packets, size), (reverse_packets, reverse_size) = builder.rng.permutation(directions)
    builder.add_exchanges(
        builder.sample_choice([UDP, UDP, UDP, 47, 50]), builder.sample_start_time(),
        *builder.sample_client_server(), builder.sample_service_port([443, 1194, 4500, 51820]),
        packets=packets, size=size, reverse_packets=reverse_packets, reverse_size=reverse_size,
        duration=duration,
    )  # fmt: skip


def generate_api(builder: TrafficBuilder) -> None:
    """A busy client that opens one connection per request, and bursts of curl."""
    log_uniform, choice = builder.sample_log_uniform, builder.sample_choice
    (client, server), port = (
        builder.sample_client_server(),
        builder.sample_service_port(SERVICE_PORTS[3:], 0.3),
    )
    times = builder.sample_arrival_times(log_uniform(0.5, 40))
    lost = builder.rng.random(len(times)) < log_uniform(0.002, 0.3)
    count, request, response = (~lost).sum(), log_uniform(120, 3000), log_uniform(60, 1e5)
    builder.add_tcp(
        times[~lost],
        client,
        server,
        port,
        request * log_uniform(0.8, 1.5, count),
        response * log_uniform(0.5, 2, count),
        log_uniform(0.005, 1),
        choice([1, 1, 3]),
    )
    if builder.sample_bernoulli(0.2):  # a log may show downloads without their requests
        builder.chunks[-1]["bytes"] = 54 * builder.chunks[-1]["packets"]
    builder.add_failed_syn(times[lost], client, server, port, builder.sample_bernoulli(0.6), attempts=2)
    for _ in range(2):
        times = builder.sample_burst_times(
            builder.sample_start_time(), log_uniform(10, 500), log_uniform(20, 600)
        )
        request, round_trips = choice(
            [(log_uniform(72, 200), 1), (log_uniform(200, 3000), log_uniform(1, 10))]
        )
        builder.add_tcp(
            times,
            *builder.sample_client_server(),
            builder.sample_service_port([80, 443, 8000], 0.3 * (round_trips < 4)),
            request,
            log_uniform(150, 1e5),
            0.005 * round_trips,
            round_trips,
        )


def generate_sessions(builder: TrafficBuilder) -> None:
    """Login sessions: long and idle, frequent and scripted, or to many hosts at once."""
    log_uniform, choice = builder.sample_log_uniform, builder.sample_choice
    for _ in range(4):
        round_trips = log_uniform(10, 2000)
        builder.add_tcp(
            builder.sample_start_time(),
            *builder.sample_client_server(),
            choice([22, 23, 3389, 5222]),
            40 * round_trips,
            log_uniform(40, 900) * round_trips,
            log_uniform(30, 900),
            round_trips,
        )
    port = choice([21, 22, 110, 993])
    builder.add_tcp(
        builder.sample_arrival_times(log_uniform(0.005, 0.08)),
        *builder.sample_client_server(),
        port,
        log_uniform(_MIN_SSH_SESSION_BYTES if port == 22 else 100, 4000),
        log_uniform(_MIN_SSH_SESSION_BYTES if port == 22 else 300, 6000),
        log_uniform(0.2, 4),
        log_uniform(4, 15),
    )
    script_times = builder.sample_burst_times(
        builder.sample_start_time(), log_uniform(0.1, 5), log_uniform(5, 40)
    )
    builder.add_tcp(
        script_times,
        *builder.sample_client_server(),
        builder.sample_service_port([22]),
        log_uniform(_MIN_SSH_SESSION_BYTES, 6000),
        log_uniform(_MIN_SSH_SESSION_BYTES, 6000),
        log_uniform(0.1, 3),
        log_uniform(10, 20),
    )
    managed_hosts = builder.sample_remote_hosts(int(log_uniform(5, 100)))
    builder.add_tcp(
        builder.sample_burst_times(builder.sample_start_time(), log_uniform(0.5, 30), len(managed_hosts)),
        builder.sample_local_hosts(1),
        managed_hosts,
        22,
        4000,
        5000,
        3,
        15,
    )
    pool_times = builder.sample_burst_times(
        builder.sample_start_time(), log_uniform(5, 500), log_uniform(5, 50)
    )
    builder.add_tcp(
        pool_times,
        *builder.sample_client_server(),
        choice([1883, 5432, 6379]),
        log_uniform(200, 5000),
        log_uniform(200, 5000),
        log_uniform(60, 600),
        log_uniform(4, 40),
    )


def generate_peers(builder: TrafficBuilder) -> None:
    """Peer-to-peer file sharing: many peers on high ports, many of them offline."""
    rng, times, client = (
        builder.rng,
        builder.sample_arrival_times(builder.sample_log_uniform(0.1, 30), 1200),
        builder.sample_local_hosts(1),
    )
    peers, ports = builder.sample_remote_hosts(len(times)), rng.integers(1025, 65000, len(times))
    ports[rng.random(len(times)) < rng.uniform(-0.3, 0.7)] = 6881  # many peers keep the default port
    is_online = rng.random(len(times)) < rng.uniform(0.33, 0.9)
    if builder.sample_bernoulli(0.5):
        sport = builder.sample_choice([6881, 51413])
        builder.add_udp(
            times, client, peers, ports, rng.integers(20, 150, len(times)), 300 * is_online, sport=sport
        )
    else:
        builder.add_tcp(
            times[is_online],
            client,
            peers[is_online],
            ports[is_online],
            2000,
            builder.sample_log_uniform(200, 1e6, is_online.sum()),
            20,
            5,
        )
        builder.add_failed_syn(
            times[~is_online],
            client,
            peers[~is_online],
            ports[~is_online],
            builder.sample_bernoulli(0.4),
            attempts=3,
        )

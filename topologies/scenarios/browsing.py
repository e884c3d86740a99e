"""Benign web browsing, by single hosts and by many users behind a gateway.

Each `generate_*` function adds one scenario to `builder`. Its docstring is shown by `ryu-ids scenarios`.
"""

import numpy as np

from detectors.flows.records import TCP
from topologies.scenarios.builder import SERVICE_PORTS, Hosts, NumericArray, TrafficBuilder


def add_browsing(builder: TrafficBuilder, client: Hosts, page_times: NumericArray) -> None:
    """Add page loads by `client` at `page_times` to `builder`.

    Each page causes DNS queries and connections to many sites. Some sites are down, and some connections
    carry no data.
    """
    log_uniform = builder.sample_log_uniform
    rng, sites = builder.rng, builder.sample_remote_hosts(int(log_uniform(5, 400)))
    times = np.repeat(page_times, log_uniform(1, log_uniform(3, 80), len(page_times)).astype(int))
    times += rng.exponential(log_uniform(0.05, 3), len(times))
    site_indices = (len(sites) * rng.random(len(times)) ** 2).astype(int)
    ports = np.where(
        rng.random(len(sites)) < 0.97,
        builder.sample_choice([443, 443, 80], len(sites)),
        rng.integers(1024, 9000, len(sites)),
    )
    is_down = (rng.random(len(sites)) < log_uniform(0.005, 0.15))[site_indices]
    connection_kinds = rng.choice(4, len(times), p=rng.dirichlet([6, 0.6, 0.6, 1]))
    resolver = builder.sample_choice(
        [builder.gateway, builder.local_hosts[-1], builder.sample_remote_hosts(1)[0]]
    )
    query_times = times[rng.random(len(times)) < rng.random()]
    builder.add_udp(
        query_times - 0.03,
        client,
        resolver,
        53,
        rng.integers(25, 70, len(query_times)),
        rng.integers(50, 400, len(query_times)) * (rng.random(len(query_times)) > 0.03),
    )

    def select_connections(mask: NumericArray) -> tuple[NumericArray, Hosts, Hosts, NumericArray]:
        return times[mask], client, sites[site_indices[mask]], ports[site_indices[mask]]

    builder.add_failed_syn(
        *select_connections(is_down), builder.sample_bernoulli(0.3), attempts=rng.integers(1, 6)
    )
    count = (fetched := ~is_down & (connection_kinds == 0)).sum()
    builder.add_tcp(
        *select_connections(fetched),
        log_uniform(80, 4000, count),
        log_uniform(150, 2e6, count),
        log_uniform(0.02, 120, count),
        log_uniform(1, 12, count),
    )
    builder.add_tcp(*select_connections(~is_down & (connection_kinds == 1)), 0, 0, log_uniform(0.01, 30))
    count = (quic := ~is_down & (connection_kinds == 2)).sum()
    builder.add_udp(
        *select_connections(quic),
        rng.integers(80, 1250, count),
        1200 * builder.sample_bernoulli(0.8),
        log_uniform(2, 300, count),
        duration=log_uniform(0.1, 30, count),
    )
    _add_midstream_packets(builder, *select_connections(~is_down & (connection_kinds == 3)))


def _add_midstream_packets(
    builder: TrafficBuilder, times: NumericArray, client: Hosts, sites: Hosts, ports: NumericArray
) -> None:
    """Add keep-alives and teardowns of connections that were opened before the trace started."""
    rng, count = builder.rng, len(times)
    builder.add_exchanges(
        TCP,
        times,
        client,
        sites,
        ports,
        size=builder.sample_choice([54, 60, 60, 66, 85][: rng.integers(3, 6)], count),
        reverse_size=builder.sample_choice([54, 60, 66]),
        packets=builder.sample_log_uniform(1, builder.sample_choice([1.5, 5]), count),
        reverse_packets=rng.integers(0, 4, count) if builder.sample_bernoulli(0.5) else 1,
        duration=builder.sample_log_uniform(0.001, 10, count),
    )


def generate_web(builder: TrafficBuilder) -> None:
    """Web browsing: bursts of DNS queries and connections to many sites, some of which are down."""
    log_uniform = builder.sample_log_uniform
    for client in builder.sample_local_hosts(3):
        add_browsing(builder, client, builder.sample_arrival_times(log_uniform(0.01, 0.3), 80))
    # A host that has finished browsing sends only keep-alives and connection teardowns.
    times = builder.sample_burst_times(
        builder.sample_start_time(), log_uniform(0.05, 20), log_uniform(4, 120)
    )
    sites = builder.sample_choice(builder.sample_remote_hosts(len(times)), len(times))
    _add_midstream_packets(
        builder, times, builder.make_local_hosts(20), sites, builder.sample_choice([443, 443, 80], len(times))
    )


def generate_gateway(builder: TrafficBuilder) -> None:
    """Many users behind one MAC, with their own addresses or behind NAT."""
    log_uniform, choice = builder.sample_log_uniform, builder.sample_choice
    times = builder.sample_arrival_times(log_uniform(0.5, 30), 2000)
    users = choice(builder.sample_remote_hosts(int(log_uniform(5, 500))), len(times))
    builder.add_tcp(
        times,
        users,
        choice(builder.sample_local_hosts(3), len(times)),
        choice(SERVICE_PORTS[:9], len(times)),
        log_uniform(80, 3000, len(times)),
        log_uniform(200, 1e5, len(times)),
        log_uniform(0.02, 20, len(times)),
        2,
    )
    add_browsing(
        builder, builder.sample_local_hosts(1), builder.sample_arrival_times(log_uniform(0.3, 4), 250)
    )
    # Background scanning: a public address receives single probes from many sources.
    times = builder.sample_arrival_times(log_uniform(0.005, 0.3))
    builder.add_failed_syn(
        times,
        builder.sample_remote_hosts(len(times)),
        builder.victim,
        log_uniform(20, 65000, len(times)),
        builder.sample_bernoulli(0.3),
        size=58,
    )


def generate_proxy(builder: TrafficBuilder) -> None:
    """Browsing through a proxy: bursts of tunnels to one service, many of them short, idle or refused."""
    log_uniform, rng = builder.sample_log_uniform, builder.rng
    page_times = builder.sample_arrival_times(log_uniform(0.02, 0.2), 25)
    times = np.repeat(page_times, log_uniform(4, log_uniform(20, 120), len(page_times)).astype(int))
    times += rng.exponential(log_uniform(0.5, 8), len(times))
    count, sport = len(times), 32768 + np.arange(len(times))
    endpoints = *builder.sample_client_server(), builder.sample_service_port([3128, 8080, 1080])
    # The proxy's response to CONNECT is short. TLS follows in most tunnels, and keep-alives in all of them.
    request, response = log_uniform(190, 330, count), log_uniform(39, 150, count)
    builder.add_tcp(times, *endpoints, request, response, 0.05, sport=sport)
    has_data, packets = rng.random(count) < rng.uniform(0.5, 1), log_uniform(4, 40, count).astype(int)
    header = builder.tcp_header_bytes
    builder.add_exchanges(
        TCP, times + log_uniform(0.06, 5, count), *endpoints, sport=sport, packets=packets,
        duration=log_uniform(1, 180, count), size=header + has_data * log_uniform(20, 300, count),
        reverse_packets=packets, reverse_size=header + has_data * log_uniform(700, 1400, count),
    )  # fmt: skip

"""Benign traffic from network test tools, which floods and sweeps as attacks do.

Each `generate_*` function adds one scenario to `builder`. Its docstring is shown by `ryu-ids scenarios`.
"""

import numpy as np

from detectors.flows.ports import FIRST_TRACEROUTE_PORT
from detectors.flows.records import ARP, ICMP, TCP, UDP
from topologies.scenarios.builder import TrafficBuilder
from topologies.scenarios.half_open import add_half_open_syn


def generate_iperf(builder: TrafficBuilder) -> None:
    """iperf and iperf3 over TCP and UDP, in one stream or many."""
    log_uniform, choice, bernoulli = (
        builder.sample_log_uniform,
        builder.sample_choice,
        builder.sample_bernoulli,
    )
    for _ in range(4):
        (client, server), start_time, duration = (
            builder.sample_local_pair(),
            builder.sample_start_time(),
            choice([3, 10, 10, 30, 60]),
        )
        port, streams = choice([5001, 5201]), np.zeros(choice([1, 1, 1, 4, 10, 32]))
        if port == 5201:
            builder.add_tcp(start_time - 0.01, client, server, port, 450, 320, duration, 6)
        if bernoulli(0.5):  # offloading merges frames on a virtual link
            packets, size = log_uniform(100, 2e5) * duration, choice([1514, 1514, 9000, 45000])
            sizes = builder.rng.permutation([size, 66]) if bernoulli(0.3) else (size, 66)
            builder.add_exchanges(
                TCP,
                start_time + streams,
                client,
                server,
                port,
                request_packets=1,
                packets=packets,
                size=sizes[0],
                reverse_packets=packets / log_uniform(1, 10),
                reverse_size=sizes[1],
                duration=duration,
            )
        else:  # iperf3 answers the first datagram, and the older iperf only the last
            size = choice([1490, 1502, 1512]) if port == 5001 or bernoulli(0.6) else log_uniform(100, 1500)
            builder.add_exchanges(
                UDP,
                start_time + streams,
                client,
                server,
                port,
                packets=log_uniform(80, 9e4) * duration,
                size=size,
                reverse_packets=port == 5201,
                reverse_size=46,
                duration=duration,
            )


def generate_pingall(builder: TrafficBuilder) -> None:
    """All-pairs ping with a few hosts down, longer pings, and a traceroute."""
    log_uniform, choice = builder.sample_log_uniform, builder.sample_choice
    rng, all_hosts = builder.rng, builder.make_local_hosts(np.arange(1, int(log_uniform(4, 40)) + 1))
    is_up = (rng.random(len(all_hosts)) > choice([0, 0, 0.1, 0.2])) | np.isin(all_hosts, builder.local_hosts)
    senders, targets = (
        np.repeat(all_hosts[is_up], len(all_hosts)),
        np.tile(np.arange(len(all_hosts)), is_up.sum()),
    )
    times = builder.sample_start_time() + np.cumsum(
        np.where(is_up[targets], log_uniform(0.003, 0.1), choice([0.1, 1, 3]))
    )
    builder.add_echo_or_arp(
        ICMP, times[is_up[targets]], senders[is_up[targets]], all_hosts[targets[is_up[targets]]]
    )
    builder.add_echo_or_arp(
        ARP, times[~is_up[targets]], senders[~is_up[targets]], all_hosts[targets[~is_up[targets]]], False, 3
    )
    for _ in range(3):
        rate = choice([1, 1, 2, 5, 10, 100])
        builder.add_echo_or_arp(
            ICMP,
            builder.sample_start_time(),
            *builder.sample_client_server(),
            builder.sample_bernoulli(0.8),
            rate * log_uniform(3, 200),
            rate,
            choice([74, 98, 98, 1442 if rate <= 10 else 98]),
        )
    hops, client = np.arange(3 * rng.integers(2, 31)), builder.sample_local_hosts(1)
    builder.add_udp(
        builder.sample_burst_times(builder.sample_start_time(), log_uniform(1, 200), len(hops)),
        client,
        builder.sample_remote_hosts(1),
        FIRST_TRACEROUTE_PORT + hops,
        choice([12, 24, 32, 32]),
    )


def generate_crafted_packets(builder: TrafficBuilder) -> None:
    """Packet generators in a testbed: a few crafted packets per second to one closed port."""
    log_uniform, bernoulli = builder.sample_log_uniform, builder.sample_bernoulli
    for client in builder.sample_local_hosts(4):
        port, payload = builder.sample_choice([0, 80, 80, 5001, 9999]), log_uniform(4, 500) * bernoulli(0.7)
        for start_time in builder.sample_arrival_times(log_uniform(0.004, 0.02), 12):
            times = builder.sample_burst_times(start_time, log_uniform(0.5, 10), log_uniform(5, 250))
            sport = builder.rng.integers(1024, 3000) + np.arange(len(times)) if bernoulli(0.6) else port
            match builder.rng.integers(4):
                case 0:
                    builder.add_failed_syn(
                        times,
                        client,
                        builder.victim,
                        port,
                        bernoulli(0.8),
                        size=54 + payload % 20,
                        request_packets=bernoulli(0.3),
                        sport=sport,
                    )
                case 1:
                    builder.add_udp(times, client, builder.victim, port, max(payload, 8), sport=sport)
                    builder.add_exchanges(ICMP, times[::3] + 0.001, builder.victim, client, size=70 + payload)
                case 2:
                    builder.add_exchanges(
                        ICMP,
                        times,
                        client,
                        builder.victim,
                        size=42 + payload,
                        reverse_packets=1,
                        reverse_size=42 + payload,
                        request_packets=bernoulli(0.5),
                    )
                case _:
                    builder.add_exchanges(
                        builder.sample_choice([ICMP, 2, 253]),
                        times,
                        client,
                        builder.victim,
                        size=42 + payload,
                    )


def generate_diagnostics(builder: TrafficBuilder) -> None:
    """An operator traces one host by UDP and then by TCP, several probes at a time."""
    log_uniform, (client, target) = builder.sample_log_uniform, builder.sample_client_server()
    start_time, port = builder.sample_start_time(), builder.sample_service_port([22, 80, 80, 443], 0.2)
    is_open, is_refused = builder.sample_bernoulli(0.4), builder.sample_bernoulli(0.7)
    for _ in range(builder.rng.integers(1, 3)):
        hops = np.arange(int(log_uniform(6, 30)))
        times = builder.sample_burst_times(start_time, log_uniform(20, 2000), len(hops))
        builder.add_udp(times, client, target, FIRST_TRACEROUTE_PORT + hops, 32)
        start_time = times[-1] + log_uniform(0.02, 20)
        times = builder.sample_burst_times(start_time, log_uniform(5, 2000), log_uniform(10, 30))
        if is_open:
            add_half_open_syn(builder, times, client, target, port, size=64)
        else:
            builder.add_failed_syn(times, client, target, port, is_refused)
        start_time = times[-1] + log_uniform(5, 60)

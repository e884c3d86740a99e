"""Denial-of-service attacks, at rates from barely abusive to the maximum that a lab can send.

Each `generate_*` function adds one attack to `builder`, from `start_time` on. Its docstring is shown by
`ryu-ids scenarios`. `spoofed` selects random source addresses, `proto` the protocol, and `request_line_only`
HTTP requests without headers.
"""

import numpy as np

from detectors.flows.records import ICMP, TCP, UDP
from topologies.scenarios.builder import (
    SERVICE_PORTS,
    Hosts,
    NumericArray,
    TrafficBuilder,
    make_group_address,
)
from topologies.scenarios.half_open import add_half_open_syn
from topologies.scenarios.spoofing import sample_spoofed_sources


def _sample_flood_times(builder: TrafficBuilder, start_time: float, min_rate: float = 30) -> NumericArray:
    rate = builder.sample_log_uniform(min_rate, 2000)
    return builder.sample_burst_times(start_time, rate, min(rate * builder.sample_log_uniform(15, 300), 8000))


def _sample_source_ports(builder: TrafficBuilder, count: int) -> NumericArray:
    """Return `count` source ports: sequential, as hping3 sends them, or random."""
    sequential_ports = (builder.rng.integers(1024, 60000) + np.arange(count)) % 65536
    return builder.sample_choice(
        [
            sequential_ports,
            builder.rng.integers(1024, 65536, count),
            builder.rng.integers(32768, 61000, count),
        ]
    )


def _sample_flood_sources(builder: TrafficBuilder, times: NumericArray, spoofed: bool) -> tuple[Hosts, bool]:
    """Return a flood's source addresses, and whether the flood gets responses."""
    bernoulli = builder.sample_bernoulli
    if not spoofed:
        return builder.attacker, bernoulli(0.7)
    is_remote = bool(builder.attacker["mac"] == builder.gateway["mac"])
    return sample_spoofed_sources(builder, times, on_link=bernoulli(0.25)), is_remote and bernoulli(0.5)


def generate_single_flood(builder: TrafficBuilder, start_time: float, proto: int) -> None:
    """A flood on a single connection, detectable only by its packet rate."""
    log_uniform, choice = builder.sample_log_uniform, builder.sample_choice
    sizes = {
        TCP: choice([54, 58, 60, 74]),
        UDP: choice([42, log_uniform(43, 1490), log_uniform(500, 1490)]),
        ICMP: choice([42, 98, log_uniform(60, 1514), log_uniform(600, 1514)]),
    }
    size, duration = sizes[proto], log_uniform(20, 90)
    min_rate = {TCP: 30, ICMP: 300, UDP: 1500 if size < 600 else 12_000}[proto]  # video has high rates too
    has_requests = proto != UDP
    if proto == UDP and size < 200 and builder.sample_bernoulli(0.3):  # raw IP packets
        proto, min_rate = choice([0, 47, 50, 255]), 1000
    packets = int(log_uniform(min_rate, choice([10 * min_rate, max(1e5, 10 * min_rate)])) * duration)
    # Full-size datagrams to a high port would be indistinguishable from iperf.
    port = (
        choice([53, 80, 123, 443])
        if size > 1300 or builder.sample_bernoulli(0.5)
        else builder.rng.integers(1024, 65000)
    )
    builder.add_exchanges(
        proto,
        start_time,
        builder.attacker,
        builder.victim,
        port,
        packets=packets,
        size=size,
        duration=duration,
        request_packets=packets * has_requests,
        reverse_packets=packets * choice([0, log_uniform(0.01, 1), 1, 1]) * has_requests,
        reverse_reset=proto == TCP and builder.sample_bernoulli(0.5),
        sport=choice([None, builder.sample_service_port([20, 53, 80])]),
        reverse_size=54 if proto == TCP else size,
    )


def generate_syn_flood(builder: TrafficBuilder, start_time: float, spoofed: bool = False) -> None:
    """SYNs to one port, often of a busy server, each from a new source port."""
    times, size = _sample_flood_times(builder, start_time), builder.sample_choice([54, 54, 58, 60, 74, 174])
    senders, answered = _sample_flood_sources(builder, times, spoofed)
    flood_arguments = (
        times,
        senders,
        builder.victim,
        builder.sample_service_port([0, *SERVICE_PORTS, *[80] * 8], 0.25),
    )
    sport = _sample_source_ports(builder, len(times))
    if answered and not spoofed and builder.sample_bernoulli(0.5):
        add_half_open_syn(builder, *flood_arguments, size=size, sport=sport)
    else:
        builder.add_failed_syn(
            *flood_arguments, answered, size=size, sport=sport, request_packets=builder.sample_bernoulli(0.85)
        )


def generate_slow_syn_flood(builder: TrafficBuilder, start_time: float) -> None:
    """A few dozen SYNs per second to an open port, none of which completes its handshake."""
    times = builder.sample_burst_times(
        start_time, builder.sample_log_uniform(10, 60), builder.sample_log_uniform(300, 1500)
    )
    port, size = builder.sample_service_port(SERVICE_PORTS), builder.sample_choice([54, 54, 58, 60, 74])
    sport = _sample_source_ports(builder, len(times))
    add_half_open_syn(builder, times, builder.attacker, builder.victim, port, size=size, sport=sport)


def generate_udp_flood(builder: TrafficBuilder, start_time: float, spoofed: bool = False) -> None:
    """Datagrams to one port or to random ports, each from a new source port."""
    choice = builder.sample_choice
    times, payload = (
        _sample_flood_times(builder, start_time, 60),
        choice([0, builder.sample_log_uniform(1, 1450), builder.sample_log_uniform(100, 1450)]),
    )
    ports = (
        builder.rng.integers(1, 65536, len(times))
        if builder.sample_bernoulli(0.4)
        else choice([0, 53, 80, 123, 5001, 9999])
    )
    if len(times) > 500 * (times[-1] - times[0]) and builder.sample_bernoulli(0.4):
        payload = builder.rng.integers(1, max(payload, 50), len(times))  # slower, this would look like logs
    senders, sport = (
        _sample_flood_sources(builder, times, spoofed)[0],
        _sample_source_ports(builder, len(times)),
    )
    builder.add_udp(times, senders, builder.victim, ports, payload, packets=choice([1, 1, 2, 6]), sport=sport)


def generate_spoofed_icmp_flood(builder: TrafficBuilder, start_time: float) -> None:
    """Echo requests or raw IP packets, each from a new address."""
    times, size = (
        _sample_flood_times(builder, start_time),
        builder.sample_choice([42, 98, 162, builder.sample_log_uniform(60, 1514)]),
    )
    on_link = builder.sample_bernoulli(0.25)
    senders = sample_spoofed_sources(builder, times, on_link)
    answered = not on_link and builder.sample_bernoulli(0.5)  # the replies go to the default gateway
    proto = ICMP if builder.sample_bernoulli(0.8) else builder.sample_choice([0, 47, 255])
    builder.add_echo_or_arp(proto, times, senders, builder.victim, answered, size=size)


def generate_reflection(builder: TrafficBuilder, start_time: float) -> None:
    """Unsolicited responses to the victim, from many servers or from one address."""
    log_uniform = builder.sample_log_uniform
    times = _sample_flood_times(builder, start_time, 40)
    reflectors = builder.sample_choice(builder.sample_remote_hosts(int(log_uniform(300, 5000))), len(times))
    if builder.sample_bernoulli(0.25):  # web servers' SYN-ACKs, which the victim may reset
        ports, sport = builder.rng.integers(1024, 65536, len(times)), builder.sample_choice([80, 443])
        builder.add_failed_syn(
            times,
            reflectors,
            builder.victim,
            ports,
            builder.sample_bernoulli(0.5),
            builder.sample_choice([1, 3]),
            request_packets=0,
            sport=sport,
        )
        return
    senders = builder.attacker if builder.sample_bernoulli(0.3) else reflectors
    sport = builder.sample_choice([19, 53, 111, 123, 161, 389, 1900, 11211])
    builder.add_udp(
        times,
        senders,
        builder.victim,
        builder.rng.integers(1024, 65536, len(times)),
        log_uniform(200, 1450),
        packets=log_uniform(1, 30),
        duration=log_uniform(0.001, 2),
        sport=sport,
    )


def generate_http_flood(builder: TrafficBuilder, start_time: float, request_line_only: bool = False) -> None:
    """HTTP requests at an excessive rate, or only the request line, as flooding tools send."""
    log_uniform = builder.sample_log_uniform
    port = builder.sample_service_port([80, 80, 443, 8080], 0 if request_line_only else 0.25)
    has_short_response = request_line_only and builder.sample_bernoulli(
        0.4
    )  # short responses allow higher rates
    rate = log_uniform(4, 600 if has_short_response else 60) if request_line_only else log_uniform(200, 1500)
    times = builder.sample_burst_times(start_time, rate, min(max(rate * 60, 600), 6000))
    lost = builder.rng.random(len(times)) < log_uniform(0.001, 0.3)
    builder.add_failed_syn(
        times[lost], builder.attacker, builder.victim, port, builder.sample_bernoulli(0.5), attempts=2
    )
    times, response = times[~lost], log_uniform(1, 60) if has_short_response else log_uniform(500, 3e4)
    is_left_open = request_line_only and builder.sample_bernoulli(0.3)  # until the server's timeout
    duration = log_uniform(3, 30) if is_left_open else log_uniform(0.005, 8)
    builder.add_tcp(times, builder.attacker, builder.victim, port, log_uniform(70, 600), response, duration)
    if request_line_only:
        chunk = builder.chunks[-1]
        chunk["bytes"] = 54 * chunk["packets"] + log_uniform(
            25, 100 if has_short_response else 60
        ) * log_uniform(0.7, 1.2, len(times))


def generate_query_flood(builder: TrafficBuilder, start_time: float) -> None:
    """Small queries from one socket, of which the server answers some."""
    log_uniform = builder.sample_log_uniform
    duration = log_uniform(10, 90)
    size = builder.sample_choice([log_uniform(43, 200), log_uniform(43, 200), log_uniform(200, 550)])
    min_rate = 400 if size < 200 else 1000  # a video call has such packets at a lower rate
    packets = int(log_uniform(min_rate, builder.sample_choice([5000, 5e4])) * duration)
    builder.add_exchanges(
        UDP,
        start_time,
        builder.attacker,
        builder.victim,
        builder.sample_service_port([53, 123, 161, 5060], 0.6),
        packets=packets,
        size=size,
        duration=duration,
        reverse_packets=packets * log_uniform(0.005, 0.5),
        reverse_size=log_uniform(60, 1400),
    )


def generate_broadcast_flood(builder: TrafficBuilder, start_time: float) -> None:
    """Broadcasts from one socket, as in DHCP starvation."""
    duration, is_dhcp = builder.sample_log_uniform(10, 90), builder.sample_bernoulli(0.6)
    builder.attacker = builder.local_hosts[0]  # routers do not forward broadcasts
    builder.add_udp(
        start_time,
        builder.attacker,
        make_group_address("255.255.255.255"),
        67 if is_dhcp else builder.sample_choice([7, 9, 137]),
        builder.sample_log_uniform(240, 550) if is_dhcp else builder.sample_log_uniform(1, 500),
        packets=int(builder.sample_log_uniform(300, 2e4) * duration),
        duration=duration,
        sport=68 if is_dhcp else None,
    )


def generate_carpet_flood(builder: TrafficBuilder, start_time: float) -> None:
    """Packets from spoofed addresses, spread over the whole subnet so that no host gets many."""
    times = _sample_flood_times(builder, start_time, 100)
    senders = sample_spoofed_sources(builder, times, on_link=False)
    targets = builder.make_local_hosts(builder.rng.integers(2, builder.sample_choice([64, 254]), len(times)))
    random_ports = builder.rng.integers(1, 65536, len(times))
    ports = random_ports if builder.sample_bernoulli(0.3) else builder.sample_service_port([53, 80, 443])
    if builder.sample_bernoulli(0.5):
        builder.add_udp(times, senders, targets, ports, builder.sample_log_uniform(1, 1400))
    else:
        builder.add_failed_syn(times, senders, targets, ports, False)

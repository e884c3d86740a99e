"""Attacks that complete their connections: password guessing, and the exhaustion of a server's connections.

Each `generate_*` function adds one attack to `builder`, from `start_time` on. Its docstring is shown by
`ryu-ids scenarios`.
"""

import numpy as np

from detectors.flows.records import TCP
from topologies.scenarios.builder import NumericArray, TrafficBuilder

# The usual port, request bytes, response bytes and round trips of one failed login.
_LOGIN_PROTOCOLS = (
    (22, 1900, 2400, 12), (22, 1800, 1900, 5), (22, 1800, 1900, 6), (3389, 1400, 1700, 7),
    (21, 70, 190, 5), (21, 40, 100, 3), (23, 90, 300, 9), (110, 60, 170, 5),
    (3389, 1100, 1600, 4), (3389, 1500, 2100, 4), (22, 1100, 2000, 5), (22, 1000, 1900, 5),
    (22, 1600, 1900, 7), (22, 1200, 1900, 7), (3389, 1300, 1600, 5), (3389, 1300, 1900, 4),
)  # fmt: skip
_MAX_REQUEST_ROUND_TRIPS = 4
_MIN_ENCRYPTED_LOGIN_BYTES = 1000


def generate_brute_force(builder: TrafficBuilder, start_time: float) -> None:
    """Repeated logins, each a short connection with many small round trips."""
    log_uniform, rate = builder.sample_log_uniform, builder.sample_log_uniform(0.4, 20)
    times = builder.sample_burst_times(start_time, rate, log_uniform(200, 700))
    port, request, response, round_trips = builder.sample_choice(_LOGIN_PROTOCOLS)
    # On another port, few round trips look like an API call over TLS, or at a low rate like a health check.
    if round_trips > _MAX_REQUEST_ROUND_TRIPS or (rate > 2 and request < _MIN_ENCRYPTED_LOGIN_BYTES):
        port = builder.sample_service_port([port], 0.5)
    spread = builder.sample_choice([1.01, 1.05, 1.05, 1.2])
    jitter = log_uniform(0.7, 1.5) * log_uniform(1 / spread, spread, len(times))
    jitter[builder.rng.random(len(times)) < builder.sample_choice([0, 0, 0.15])] /= 3  # dropped by the server
    has_fixed_port, delay_spread = builder.sample_bernoulli(0.25), builder.sample_choice([1, 1, 4])
    durations = log_uniform(0.3, 12) * log_uniform(1 / delay_spread, delay_spread, len(times))
    builder.add_tcp(
        times,
        builder.attacker,
        builder.victim,
        port,
        request * jitter,
        response * jitter * log_uniform(0.8, 1.25),
        0.8 / rate if has_fixed_port else durations,
        round_trips * log_uniform(0.8, 1.5),
        sport=builder.sample_service_port([20, 53, 88]) if has_fixed_port else None,
    )


def generate_parallel_brute_force(builder: TrafficBuilder, start_time: float) -> None:
    """SSH, FTP or telnet logins in parallel batches with several guesses each, as hydra makes them."""
    log_uniform, task_count = builder.sample_log_uniform, builder.sample_choice([4, 4, 8, 16, 16, 16, 32, 64])
    if builder.sample_bernoulli(0.7):
        usual_ports, interval = [22], log_uniform(5, 35)
        request, response, round_trips = log_uniform(1300, 1900), log_uniform(1800, 2700), log_uniform(9, 18)
    else:
        usual_ports, interval, round_trips = [21, 21, 23, 110], log_uniform(1, 12), log_uniform(5, 14)
        request, response = round_trips * log_uniform(10, 20), round_trips * log_uniform(22, 50)
    batch_times = builder.sample_burst_times(start_time, 1 / interval, log_uniform(15, 30))
    times = np.repeat(batch_times, task_count) + builder.rng.exponential(0.2, task_count * len(batch_times))
    builder.add_tcp(
        times,
        builder.attacker,
        builder.victim,
        builder.sample_service_port(usual_ports, 0.5),
        request * log_uniform(0.9, 1.1, len(times)),
        response * log_uniform(0.9, 1.1, len(times)),
        log_uniform(0.2, interval),
        round_trips * log_uniform(0.85, 1.2, len(times)),
    )


def generate_http_brute_force(builder: TrafficBuilder, start_time: float) -> None:
    """Over a hundred HTTP logins per second, each a short request that gets a short error page."""
    log_uniform = builder.sample_log_uniform
    times = builder.sample_burst_times(start_time, log_uniform(125, 500), log_uniform(2000, 5000))
    port, request = builder.sample_service_port([80, 80, 8080]), log_uniform(110, 220)
    builder.add_tcp(times, builder.attacker, builder.victim, port, request, log_uniform(200, 700))


def generate_http_exhaustion(builder: TrafficBuilder, start_time: float) -> None:
    """Slow HTTP: many connections held open by incomplete requests at a low rate."""
    log_uniform = builder.sample_log_uniform
    times = builder.sample_burst_times(start_time, log_uniform(3, 300), log_uniform(150, 1000))
    duration, is_timed_out = log_uniform(60, 300), builder.sample_bernoulli(0.3)
    if is_timed_out:  # the server closes each connection with an error, and the tool replaces it
        duration = log_uniform(15, 40)
        times = (times[:300] + (duration + 5) * np.arange(4)[:, None]).ravel()
    _add_held_connections(builder, times, duration, log_uniform(3, 15), log_uniform(4, 90), 0, is_timed_out)


def generate_slow_read(builder: TrafficBuilder, start_time: float) -> None:
    """Many requests at once, whose responses are read a few bytes at a time."""
    log_uniform = builder.sample_log_uniform
    times = builder.sample_burst_times(start_time, log_uniform(20, 300), log_uniform(200, 1000))
    _add_held_connections(builder, times, log_uniform(50, 300), log_uniform(2, 8), 0, log_uniform(200, 4000))


def _add_held_connections(
    builder: TrafficBuilder,
    times: NumericArray,
    duration: float,
    interval: float,
    payload: float,
    response: float,
    is_timed_out: bool = False,
) -> None:
    """Add connections that get `response` bytes, and then send `payload` bytes every `interval` seconds."""
    endpoints = builder.attacker, builder.victim, builder.sample_service_port([80, 80, 443, 8080], 0.3)
    sport, header = 32768 + np.arange(len(times)), builder.tcp_header_bytes
    request = builder.sample_log_uniform(120, 1300 if response else 600)  # a slow read may pipeline requests
    response_segments = int(np.ceil(response / 1000))
    # A server that is running out of workers answers some requests late, or in part.
    is_partial = builder.rng.random(len(times)) < builder.sample_choice([0, 0.1, 0.4])
    responses = response * np.where(is_partial, 0.3, 1)
    packets, held_packets = int(builder.rng.integers(3, 6)), max(int(duration / interval), 1)
    reverse_packets = packets - 1 + response_segments
    stages: list[tuple[float, float, int, int, float, int, NumericArray | float]] = [
        (0.0, 0.01, 1, packets, request + 8, reverse_packets, responses + 8),
        (interval, duration - interval, 0, held_packets, payload * held_packets, held_packets, 0),
    ]
    if is_timed_out:
        stages.append((duration + 1, 0.01, 0, 2, 0, 3, builder.sample_log_uniform(200, 600)))
    for offset, seconds, request_packets, sent_count, sent_bytes, returned_count, returned_bytes in stages:
        builder.add_exchanges(
            TCP,
            times + offset,
            *endpoints,
            sport=sport,
            request_packets=request_packets,
            duration=seconds,
            packets=sent_count,
            size=header + sent_bytes / sent_count,
            reverse_packets=returned_count,
            reverse_size=header + returned_bytes / returned_count,
        )

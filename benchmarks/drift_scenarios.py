"""An office whose traffic is steady until something harmless changes, for NetSight's experiments."""

from collections.abc import Callable

import numpy as np

from detectors.examples import Examples
from detectors.flows.records import BENIGN
from detectors.model import Model
from detectors.settings import Settings
from detectors.traces.trace import Trace
from detectors.training import extract_flows
from topologies.scenarios import ATTACKS, scenario
from topologies.scenarios.builder import Hosts, NumericArray, TrafficBuilder

USER_COUNT = 12
Change = Callable[[TrafficBuilder, float], None]


def generate_site(seed: int, seconds: float, change: Change | None = None, change_time: float = 0) -> Trace:
    """Return `seconds` of office traffic for `seed`, with `change` applied from `change_time` on."""
    builder = TrafficBuilder(seed)
    builder.end_time = seconds
    add_office_traffic(builder, 0, make_users(builder))
    if change:
        change(builder, change_time)
    return build_trace(builder)


def build_trace(builder: TrafficBuilder) -> Trace:
    """Return the traffic in `builder` as a labelled trace."""
    exchanges = builder.build_exchanges()
    return Trace(
        "site", lambda: iter([exchanges]), len(exchanges), len(exchanges), classes=("benign", "attack")
    )


def make_users(builder: TrafficBuilder, first: int = 10, count: int = USER_COUNT) -> Hosts:
    """Return `count` local hosts, numbered from `first`."""
    return builder.make_local_hosts(first + np.arange(count))


def add_office_traffic(builder: TrafficBuilder, start: float, clients: Hosts) -> None:
    """Add DNS, intranet and web requests by `clients` from `start` on. A few servers do not answer."""
    start_times, senders = _sample_requests(builder, start, clients, 0.05)
    builder.add_udp(
        start_times,
        senders,
        builder.gateway,
        53,
        builder.sample_log_uniform(25, 70, len(start_times)),
        builder.sample_log_uniform(50, 400, len(start_times)),
    )
    for servers, port in (builder.local_hosts[1:2], 80), (builder.sample_remote_hosts(60), 443):
        start_times, senders = _sample_requests(builder, start, clients, 0.06)
        sizes = (
            builder.sample_log_uniform(80, 2000, len(start_times)),
            builder.sample_log_uniform(300, 2e5, len(start_times)),
        )
        builder.add_tcp(
            start_times,
            senders,
            builder.sample_choice(servers, len(start_times)),
            port,
            *sizes,
            builder.sample_log_uniform(0.02, 3, len(start_times)),
        )
    start_times, senders = _sample_requests(builder, start, clients, 0.002)
    builder.add_failed_syn(
        start_times, senders, builder.sample_remote_hosts(len(start_times)), 443, False, attempts=2
    )


def add_new_service(builder: TrafficBuilder, start: float) -> None:
    """From `start` on, every user sends metrics over UDP and polls a message broker."""
    start_times, senders = _sample_requests(builder, start, make_users(builder), 0.08)
    builder.add_udp(
        start_times,
        senders,
        builder.local_hosts[2],
        8125,
        builder.sample_log_uniform(40, 600, len(start_times)),
    )
    start_times, senders = _sample_requests(builder, start, make_users(builder), 0.08)
    builder.add_tcp(
        start_times,
        senders,
        builder.local_hosts[2],
        5672,
        builder.sample_log_uniform(100, 600, len(start_times)),
        400,
        1,
        round_trips=8,
    )


def add_backup(builder: TrafficBuilder, start: float) -> None:
    """From `start` on, half of the users upload files to a remote server."""
    start_times, senders = _sample_requests(builder, start, make_users(builder, count=USER_COUNT // 2), 0.15)
    builder.add_tcp(
        start_times,
        senders,
        builder.sample_remote_hosts(1),
        22,
        builder.sample_log_uniform(2e4, 2e7, len(start_times)),
        3000,
        builder.sample_log_uniform(1, 20, len(start_times)),
    )


def add_users(builder: TrafficBuilder, start: float) -> None:
    """From `start` on, the office has three times as many users."""
    add_office_traffic(builder, start, make_users(builder, first=100, count=2 * USER_COUNT))


CHANGES: dict[str, Change] = {"new_service": add_new_service, "backup": add_backup, "triple_users": add_users}


def sample_attack_flows(seed: int) -> Examples:
    """Some flows of every kind of attack, labelled by kind."""
    rng, kinds = np.random.default_rng(seed), []
    for kind, name in enumerate(ATTACKS, 1):
        flows = extract_flows(scenario(name, seed), Settings(poll_interval=5))
        X = rng.permutation(flows.X[flows.rows["label"] > BENIGN])[:300]
        kinds.append(Examples.of(X, np.full(len(X), kind)))
    return Examples.concatenate(kinds)


def extract_benign_flows(trace: Trace, after: float = 0) -> Examples:
    """Return the flows of `trace` from second `after` on, labelled benign."""
    flows = extract_flows(trace, Settings())
    X = flows.X[flows.rows["timestamp"] >= after]
    return Examples.of(X, np.zeros(len(X)))


def train_site_model(seed: int, attacks: Examples) -> Model:
    """NetSight as the paper uses it: trained on this site before the change, and on known attacks."""
    examples = extract_benign_flows(generate_site(seed, 1800)) + attacks
    return Model.fit(examples.X, examples.y, ["netsight"], seed)


def _sample_requests(
    builder: TrafficBuilder, start: float, clients: Hosts, rate: float
) -> tuple[NumericArray, Hosts]:
    """Return the start time and sender of each request, at `rate` a second for each of `clients`."""
    count = builder.rng.poisson(rate * len(clients) * (builder.end_time - start))
    return builder.rng.uniform(start, builder.end_time, count), builder.sample_choice(clients, count)

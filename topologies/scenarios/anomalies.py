"""Scenarios for the anomaly path: an office runs through the warm-up, and then something changes.

No model is trained on these. Every connection is served, so the classifiers of known attacks see nothing.
"""

from collections.abc import Callable

import numpy as np

from detectors.flows.records import ATTACK, BENIGN
from topologies.scenarios.builder import Hosts, NumericArray, TrafficBuilder

CHANGE_TIME = 660.0  # a minute after the warm-up
_HOST_COUNT = 8


def generate_worm(builder: TrafficBuilder) -> None:
    """For five minutes, the attacker copies itself to two new file servers a second."""
    start_times = _sample_attack_times(builder, 2)
    targets = builder.sample_remote_hosts(len(start_times))
    builder.add_tcp(start_times, builder.attacker, targets, 445, 4200, 900, 1.2, round_trips=3)


def generate_database_guessing(builder: TrafficBuilder) -> None:
    """For five minutes, the attacker tries three passwords a second on the victim's database."""
    builder.add_tcp(
        _sample_attack_times(builder, 3), builder.attacker, builder.victim, 5432, 620, 2400, 0.1, 3
    )


def generate_rollout(builder: TrafficBuilder) -> None:
    """Within a minute, every client starts a harmless agent that reports to the victim once a second."""
    clients = _add_office(builder, CHANGE_TIME + 480)
    for client in clients:
        start_times = np.arange(CHANGE_TIME + builder.rng.uniform(0, 60), builder.end_time)
        builder.add_tcp(start_times, client, builder.victim, 8125, 600, 120)


# Each generator adds its own benign traffic, and the attacks have the label ATTACK.
ANOMALY_ATTACKS: frozendict[str, Callable[[TrafficBuilder], None]] = frozendict(
    {"worm": generate_worm, "database-guessing": generate_database_guessing}
)
ANOMALY_SCENARIOS = ANOMALY_ATTACKS | {"rollout": generate_rollout}


def _sample_attack_times(builder: TrafficBuilder, rate: float) -> NumericArray:
    """Add the office, select the label ATTACK, and return the times of `rate` connections a second."""
    _add_office(builder, CHANGE_TIME + 300)
    builder.label = ATTACK
    return _sample_times(builder, CHANGE_TIME, rate)


def _sample_times(builder: TrafficBuilder, start_time: float, rate: float) -> NumericArray:
    count = round(rate * (builder.end_time - start_time))
    return np.sort(builder.rng.uniform(start_time, builder.end_time, count))


def _add_office(builder: TrafficBuilder, end_time: float) -> Hosts:
    """Add clients that use the victim's DNS, intranet and database until `end_time`, and return them."""
    builder.label, builder.end_time = BENIGN, end_time
    builder.local_hosts = builder.make_local_hosts(np.arange(1, _HOST_COUNT + 1))
    clients = builder.local_hosts[builder.local_hosts != builder.victim]
    for client in clients:
        builder.add_udp(_sample_times(builder, 0, 0.05), client, builder.victim, 53, 40, 120)
        start_times = _sample_times(builder, 0, 0.1)
        responses = builder.sample_log_uniform(500, 6000, len(start_times))
        builder.add_tcp(start_times, client, builder.victim, 80, 400, responses, 0.1)
    builder.add_tcp(_sample_times(builder, 0, 0.2), clients[-1], builder.victim, 5432, 700, 3000, 0.1, 3)
    return clients

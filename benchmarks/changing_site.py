"""A generated office with bursty users, day and night, harmless changes, and attacks of any rate."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from detectors.flows.records import ATTACK, BENIGN, Records
from detectors.traces.trace import Trace
from topologies.scenarios.builder import Hosts, NumericArray, TrafficBuilder, make_hosts

HOUR, DAY = 3600, 86_400
_FIRST_USER_ID, _WEB_SERVER_COUNT = 10, 3000
_SERVER_IDS = frozendict(intranet=2, database=3, resolver=4, files=5, monitor=6, metrics=7)
type Traffic = Callable[[TrafficBuilder, Site, float, float], None]


@dataclass(frozen=True)
class Site:
    """An office of `user_count` users, drawn from `seed`. Its time 0 is `start_hour` on a Monday.

    Each of `extras` adds more traffic to the period between the two times that it is called with.
    """

    seed: int
    user_count: int = 24
    start_hour: float = 10
    extras: tuple[Traffic, ...] = ()

    def generate_trace(self, seconds: float) -> Trace:
        """Return the first `seconds` as a labelled trace, which is generated an hour at a time."""

        def iter_chunks() -> Iterator[Records]:
            for start in range(0, int(seconds), HOUR):
                builder, end = TrafficBuilder([self.seed, start]), min(start + HOUR, seconds)
                add_users(builder, self, start, end)
                _add_monitoring(builder, self, start, end)
                for add_traffic in self.extras:
                    builder.label = BENIGN
                    add_traffic(builder, self, start, end)
                exchanges = np.concatenate(builder.chunks)
                exchanges = exchanges[exchanges["start"] < end]
                yield exchanges[exchanges["start"].argsort(kind="stable")]

        return Trace("site", iter_chunks, 0, 0, classes=("benign", "attack"))

    def get_activity(self, times: NumericArray) -> NumericArray:
        """Return the fraction of the peak activity at `times`: office hours on weekdays, and little else."""
        hours = self.start_hour + times / HOUR
        daytime = np.clip(np.minimum(hours % 24 - 7, 19 - hours % 24) / 2, 0, 1)
        return 0.02 + 0.98 * daytime * np.where(hours // 24 % 7 < 5, 1, 0.1)


def get_server(builder: TrafficBuilder, name: str) -> Hosts:
    """Return the server with the role `name`."""
    return builder.make_local_hosts(_SERVER_IDS[name])


def get_users(builder: TrafficBuilder, count: int, offset: int = 0) -> Hosts:
    """Return `count` users, from the one at `offset`. The first is 10.0.0.10."""
    return builder.make_local_hosts(_FIRST_USER_ID + offset + np.arange(count))


def sample_times(builder: TrafficBuilder, start: float, end: float, rate: float) -> NumericArray:
    """Return Poisson arrivals from `start` to `end`, at `rate` per second."""
    return start + (end - start) * builder.rng.random(builder.rng.poisson(rate * max(end - start, 0)))


def _sample_web_servers(builder: TrafficBuilder, count: int) -> Hosts:
    ranks = builder.sample_log_uniform(1, _WEB_SERVER_COUNT, count).astype(np.uint64)
    return make_hosts(builder.gateway["mac"], builder.gateway["ip"] + (1 << 23) + 7 * ranks)


def add_users(builder: TrafficBuilder, site: Site, start: float, end: float, offset: int = 0) -> None:
    """Add the browsing of the users of `site` from the one at `offset`, between `start` and `end`.

    A session has a heavy-tailed number of pages, and a page a heavy-tailed number of connections.
    """
    rng, users = builder.rng, get_users(builder, site.user_count, offset)
    times = sample_times(builder, start, end, len(users) / 900)
    times = times[rng.random(len(times)) < site.get_activity(times)]
    page_counts = np.ceil(rng.lognormal(1.3, 0.9, len(times))).astype(int)
    clients = np.repeat(builder.sample_choice(users, len(times)), page_counts)
    durations = np.repeat(page_counts * rng.uniform(8, 40, len(times)), page_counts)
    times = np.repeat(times, page_counts) + durations * rng.random(len(clients))
    is_intranet = rng.random(len(times)) < 0.25
    intranet, database = get_server(builder, "intranet"), get_server(builder, "database")
    builder.add_tcp(times[is_intranet], clients[is_intranet], intranet, 80, 500, 9000, 0.2)
    builder.add_tcp(times[is_intranet] + 0.01, intranet, database, 3306, 700, 3200, 0.05, 3)
    uses_files = rng.random(len(times)) < 0.05
    builder.add_tcp(
        times[uses_files], clients[uses_files], get_server(builder, "files"), 445, 5000, 3e4, 20, 9
    )

    connection_counts = np.ceil(rng.lognormal(1, 0.9, len(times))).astype(int) * ~is_intranet
    clients, times = np.repeat(clients, connection_counts), np.repeat(times, connection_counts)
    times += rng.exponential(1, len(times))
    responses, durations = rng.lognormal(9.3, 1.5, len(times)), rng.lognormal(1, 1.2, len(times))
    builder.add_tcp(
        times, clients, _sample_web_servers(builder, len(times)), 443, 1500, responses, durations, 2
    )
    resolves = rng.random(len(times)) < 0.6
    builder.add_udp(times[resolves], clients[resolves], get_server(builder, "resolver"), 53, 38, 115)
    misses = times[resolves & (rng.random(len(times)) < 0.3)]
    builder.add_udp(misses + 0.001, get_server(builder, "resolver"), builder.gateway, 53, 38, 115)


def _add_monitoring(builder: TrafficBuilder, site: Site, start: float, end: float) -> None:
    times = np.arange(start, end, 3.0)
    targets = get_users(builder, min(site.user_count, 20))
    builder.add_tcp(
        times, get_server(builder, "monitor"), np.resize(targets, len(times)), 9100, 220, 14e3, 0.1
    )


def make_rollout(start_time: float, port: int, rate: float, spread_seconds: float = 600) -> Traffic:
    """From `start_time`, users start an agent within `spread_seconds`. It calls `port` at `rate` per second.

    It runs on the machines that are switched on, and two are never switched off.
    """

    def add_traffic(builder: TrafficBuilder, site: Site, start: float, end: float) -> None:
        running_count = max(2, round(site.user_count * site.get_activity(np.array(start + HOUR / 2)).item()))
        for index, user in enumerate(get_users(builder, running_count)):
            times = sample_times(
                builder, max(start, start_time + spread_seconds * index / running_count), end, rate
            )
            builder.add_tcp(times, user, get_server(builder, "metrics"), port, 600, 120)

    return add_traffic


def make_new_hosts(start_time: float, count: int) -> Traffic:
    """From `start_time`, `count` more users browse."""

    def add_traffic(builder: TrafficBuilder, site: Site, start: float, end: float) -> None:
        add_users(
            builder, Site(site.seed, count, site.start_hour), max(start, start_time), end, site.user_count
        )

    return add_traffic


def make_crowd(start_time: float, seconds: float) -> Traffic:
    """For `seconds` from `start_time`, every user polls the intranet, which queries its database."""

    def add_traffic(builder: TrafficBuilder, site: Site, start: float, end: float) -> None:
        times = sample_times(
            builder, max(start, start_time), min(end, start_time + seconds), site.user_count / 2
        )
        clients, intranet = (
            builder.sample_choice(get_users(builder, site.user_count), len(times)),
            get_server(builder, "intranet"),
        )
        builder.add_tcp(times, clients, intranet, 80, 500, 9000, 0.2)
        builder.add_tcp(times + 0.01, intranet, get_server(builder, "database"), 3306, 700, 3200, 0.05, 3)

    return add_traffic


# The port, the target (a server's role, or None for a new one each time), and the bytes sent and returned.
ATTACKS = frozendict(
    database_guessing=(3306, "database", 190, 170),
    intranet_scraping=(80, "intranet", 300, 40_000),
    worm=(445, None, 4200, 900),
    spam=(25, None, 5200, 530),
    web_beacons=(443, "metrics", 900, 300),
)


def make_attack(
    kind: str, start_time: float, rate: float, doubling_seconds: float = np.inf, user_index: int = 0
) -> Traffic:
    """From `start_time`, the user at `user_index` runs the attack `kind` of ATTACKS.

    It opens `rate` connections a second at first, and twice as many after each `doubling_seconds`.
    """
    port, role, request_bytes, response_bytes = ATTACKS[kind]

    def add_traffic(builder: TrafficBuilder, site: Site, start: float, end: float) -> None:
        final_rate = rate * 2 ** ((end - start_time) / doubling_seconds)
        times = sample_times(builder, max(start, start_time), end, final_rate)
        times = times[builder.rng.random(len(times)) < 2 ** ((times - end) / doubling_seconds)]
        targets = get_server(builder, role) if role else builder.sample_remote_hosts(len(times))
        builder.label = ATTACK
        attacker = get_users(builder, 1, user_index)[0]
        builder.add_tcp(times, attacker, targets, port, request_bytes, response_bytes, 0.3, 2)

    return add_traffic

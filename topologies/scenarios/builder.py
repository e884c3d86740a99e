"""Builds the exchanges of a scenario on a small simulated network.

Every argument of an `add_*` method may be a scalar or an array. Arguments broadcast as in NumPy.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from detectors.flows.addresses import BROADCAST_MAC, IPV4_PREFIX, parse_ip
from detectors.flows.records import ARP, BENIGN, EXCHANGE, TCP, UDP, UNLABELLED, Records, concatenate_records

Hosts = Records  # with the dtype HOST
NumericArray = NDArray[Any]
Count = int | np.integer[Any]

HOST = np.dtype([("mac", "u8"), ("ip", "u8")])
MSS = 1448
SERVICE_PORTS = (
    21, 22, 25, 80, 80, 139, 389, 443, 443, 445, 993, 1883, 3306, 5432, 6379, 8000, 8080, 8443, 9100,
)  # fmt: skip
_LOCAL_NETWORK, _REMOTE_NETWORK = parse_ip("10.0.0.0")[1], parse_ip("10.128.0.0")[1]
_FIRST_MAC, _GATEWAY_HOST_ID = 0x02_00_00_00_00_00, 254


def make_hosts(mac: ArrayLike, ip: ArrayLike) -> Hosts:
    """Return HOST records from `mac` and the low 64 bits of `ip`."""
    hosts = np.zeros(np.broadcast(mac, ip).shape, HOST)
    hosts["mac"], hosts["ip"] = mac, ip
    return hosts


def make_group_address(ip: str) -> Hosts:
    """Return the HOST record of the multicast or broadcast address `ip`."""
    low = parse_ip(ip)[1]
    return make_hosts(
        0x01_00_5E_00_00_00 | low & 0x7F_FF_FF if (low ^ IPV4_PREFIX) >> 28 == 0xE else BROADCAST_MAC, low
    )


class TrafficBuilder:
    """Accumulates exchanges and provides the random draws, seeded by `seed`.

    Local hosts are 10.0.0.1 and up, each with its own MAC. Remote hosts share the gateway's MAC. The attacker
    is 10.0.0.1, or a remote host if `remote_attacker` is true.

    >>> builder = TrafficBuilder(0)
    >>> builder.add_tcp([1, 2], builder.attacker, builder.victim, 80, request=300, response=4000)
    >>> len(builder.build_exchanges())  # two connections, and one ARP exchange
    3
    """

    def __init__(self, seed: int | list[int], remote_attacker: bool = False) -> None:
        self.rng = np.random.default_rng(seed)
        self.end_time = 900.0  # benign traffic runs until this time
        self.label = BENIGN  # assigned to each exchange that is added
        self.gateway = self.make_local_hosts(_GATEWAY_HOST_ID)
        self.local_hosts = self.make_local_hosts(np.arange(1, self.rng.integers(4, 9) + 1))
        self.victim = self.local_hosts[1]
        self.attacker = self.sample_remote_hosts(1)[0] if remote_attacker else self.local_hosts[0]
        self.chunks: list[Records] = []
        self.tcp_header_bytes = self.sample_choice([54, 66, 66])
        self._min_frame_bytes = self.sample_choice([0, 60])  # virtual links do not pad frames

    @property
    def last_packet_time(self) -> float:
        """The time of the last packet added so far."""
        return max(float((chunk["start"] + chunk["duration"]).max(initial=0)) for chunk in self.chunks)

    def make_local_hosts(self, host_ids: ArrayLike) -> Hosts:
        """Return the local hosts 10.0.0.N for each N in `host_ids`."""
        return make_hosts(_FIRST_MAC + np.asarray(host_ids), _LOCAL_NETWORK + np.asarray(host_ids))

    def sample_remote_hosts(self, count: Count) -> Hosts:
        """Return `count` random hosts behind the gateway."""
        return make_hosts(
            self.gateway["mac"],
            _REMOTE_NETWORK + (self.rng.integers(1, 1 << 15, count) << 8) + self.rng.integers(1, 250, count),
        )

    def sample_local_hosts(self, count: int) -> Hosts:
        """Return up to `count` distinct local hosts."""
        return self.rng.permutation(self.local_hosts)[:count]

    def sample_local_pair(self) -> tuple[Hosts, Hosts]:
        """Return two distinct local hosts."""
        first, second = self.sample_local_hosts(2)
        return first, second

    def sample_client_server(self) -> tuple[Hosts, Hosts]:
        """Return a client and a server, one of which may be remote."""
        endpoints = self.sample_local_hosts(2)
        if self.sample_bernoulli(0.4):
            endpoints[self.rng.integers(2)] = self.sample_remote_hosts(1)[0]
        return endpoints[0], endpoints[1]

    def sample_service_port(self, usual_ports: Any, other_probability: float = 0.4) -> int:
        """Return one of `usual_ports`, or with `other_probability` a port of any rank."""
        if self.sample_bernoulli(other_probability):
            return int(self.sample_log_uniform(200, 65000))
        return int(self.sample_choice(usual_ports))

    def sample_bernoulli(self, probability: float) -> bool:
        """Return True with `probability`."""
        return bool(self.rng.random() < probability)

    def sample_choice(self, choices: Any, count: Count | None = None) -> Any:
        """Return one of `choices`, or `count` of them drawn with replacement."""
        return np.asarray(choices)[self.rng.integers(len(choices), size=count)]

    def sample_log_uniform(self, low: float, high: float, count: Count | None = None) -> Any:
        """Return one value, or `count` values, log-uniformly distributed from `low` to `high`."""
        return np.exp(self.rng.uniform(np.log(low), np.log(high), count))

    def sample_burst_times(self, start_time: float, rate: float, count: float) -> NumericArray:
        """Return `count` times from `start_time` at a mean `rate`, from Poisson to almost periodic."""
        intervals = self.rng.gamma(
            shape := self.sample_choice([1, 4, 100]), 1 / (shape * rate), max(int(count), 1)
        )
        return start_time + np.cumsum(intervals) - intervals[0]

    def sample_arrival_times(self, rate: float, max_count: int = 4000) -> NumericArray:
        """Return up to `max_count` times before `end_time`, at a mean `rate` per second."""
        start_time = self.rng.uniform(
            0, max(self.end_time - max_count / rate, min(1 / rate + 1, self.end_time / 2))
        )
        times = self.sample_burst_times(start_time, rate, min(rate * self.end_time + 1, max_count))
        return times[times < self.end_time]

    def sample_start_time(self) -> float:
        """Return a time in the first 80% of the scenario."""
        return self.rng.uniform(0, 0.8 * self.end_time)

    def add_exchanges(
        self,
        proto: int,
        start_time: ArrayLike,
        sender: Hosts,
        target: Hosts,
        dport: ArrayLike = 0,
        *,
        size: ArrayLike,
        packets: ArrayLike = 1,
        reverse_size: ArrayLike = 0,
        reverse_packets: ArrayLike = 0,
        duration: ArrayLike = 0,
        request_packets: ArrayLike = 0,
        reverse_reset: ArrayLike = False,
        sport: ArrayLike | None = None,
    ) -> None:
        """Add exchanges with the current `label`.

        Args:
            proto: The IP protocol number, or ARP.
            start_time: The time of the first packet.
            sender: The initiating hosts.
            target: The destination hosts.
            dport: The TCP or UDP destination port.
            size: The mean size of a forward frame, in bytes.
            packets: The number of forward packets.
            reverse_size: The mean size of a reverse frame, in bytes.
            reverse_packets: The number of reverse packets.
            duration: Seconds from the first to the last packet.
            request_packets: How many of the first packets are SYNs, echo requests or ARP requests.
            reverse_reset: Whether the reverse packets are TCP resets.
            sport: The source port; by default a random ephemeral port.
        """
        shape = np.broadcast(start_time, sender["ip"], target["ip"], dport, packets, size).shape
        chunk = np.zeros(shape or 1, EXCHANGE)
        chunk["proto"], chunk["start"], chunk["duration"], chunk["label"] = (
            proto,
            start_time,
            duration,
            self.label,
        )
        chunk["mac"], chunk["src_lo"] = sender["mac"], sender["ip"]
        chunk["dst_mac"], chunk["dst_lo"] = target["mac"], target["ip"]
        if proto in (TCP, UDP):
            chunk["sport"] = self.rng.integers(32768, 61000, chunk.shape) if sport is None else sport
            chunk["dport"] = dport
        chunk["packets"], chunk["reverse_packets"], chunk["request_packets"] = (
            np.maximum(packets, 1),
            reverse_packets,
            request_packets,
        )
        chunk["reverse_reset"] = reverse_reset
        chunk["bytes"] = chunk["packets"] * np.maximum(size, self._min_frame_bytes)
        chunk["reverse_bytes"] = chunk["reverse_packets"] * np.maximum(reverse_size, self._min_frame_bytes)
        self.chunks.append(chunk.ravel())

    def add_tcp(
        self,
        start_time: ArrayLike,
        client: Hosts,
        server: Hosts,
        port: ArrayLike,
        request: ArrayLike,
        response: ArrayLike,
        duration: ArrayLike = 0.02,
        round_trips: ArrayLike = 1,
        sport: ArrayLike | None = None,
    ) -> None:
        """Add connections from `client` to `port` of `server`, from `start_time` for `duration` seconds.

        Each carries `request` and `response` bytes of payload in `round_trips` round trips. `sport` is
        the source port; by default a random ephemeral one.
        """
        request_segments, response_segments = (
            np.where(payload, np.maximum(np.divide(payload, MSS), round_trips), 0)
            for payload in (request, response)
        )
        teardown_packets = int(self.rng.integers(0, 3))
        # A small segment may be acknowledged at once, or by the next segment in the other direction.
        client_acks, server_acks = self.sample_choice([0.5, 0.5, 1]), self.sample_choice([0, 0.5, 0.5])
        server_acks = np.where(np.less(request, MSS * request_segments / 2), server_acks, 0.5)
        packets = np.ceil(2 + teardown_packets + request_segments + response_segments * client_acks)
        reverse_packets = np.ceil(
            1 + min(teardown_packets, 1) + response_segments + request_segments * server_acks
        )
        self.add_exchanges(
            TCP,
            start_time,
            client,
            server,
            port,
            sport=sport,
            request_packets=1,
            duration=duration,
            packets=packets,
            reverse_packets=reverse_packets,
            size=self.tcp_header_bytes + (np.add(request, 8)) / packets,
            reverse_size=self.tcp_header_bytes + (np.add(response, 8)) / reverse_packets,
        )

    def add_failed_syn(
        self,
        start_time: ArrayLike,
        client: Hosts,
        server: Hosts,
        port: ArrayLike,
        answered: ArrayLike,
        attempts: ArrayLike = 1,
        **overrides: Any,
    ) -> None:
        """Add failed connection attempts from `client` to `port` of `server` at `start_time`.

        If `answered`, the SYN is reset; otherwise it is sent `attempts` times. `overrides` go to
        `add_exchanges`.
        """
        packets = np.where(answered, 1, attempts)
        overrides = {
            "size": self.tcp_header_bytes + 8,
            "request_packets": packets,
            "duration": 2.0 ** (packets - 1) - 1,
        } | overrides
        overrides |= {"reverse_packets": answered, "reverse_size": 54, "reverse_reset": True}
        self.add_exchanges(TCP, start_time, client, server, port, packets=packets, **overrides)

    def add_udp(
        self,
        start_time: ArrayLike,
        client: Hosts,
        server: Hosts,
        port: ArrayLike,
        request: ArrayLike,
        response: ArrayLike = 0,
        packets: ArrayLike = 1,
        **overrides: Any,
    ) -> None:
        """Add `packets` datagrams from `client` to `port` of `server` at `start_time`.

        `request` and `response` are payload sizes in bytes; a `response` of 0 means no reply. `overrides`
        go to `add_exchanges`.
        """
        reverse_packets = np.where(response, packets, 0)
        self.add_exchanges(
            UDP,
            start_time,
            client,
            server,
            port,
            packets=packets,
            size=np.add(request, 42),
            reverse_packets=reverse_packets,
            reverse_size=np.add(response, 42),
            **overrides,
        )

    def add_echo_or_arp(
        self,
        proto: int,
        start_time: ArrayLike,
        sender: Hosts,
        target: Hosts,
        answered: ArrayLike = True,
        packets: ArrayLike = 1,
        rate: float = 1,
        size: int = 98,
    ) -> None:
        """Add `packets` echo or ARP requests (`proto`) from `sender` to `target` at `start_time`.

        They are sent at `rate` per second, and get replies if `answered`. An echo frame has `size` bytes.
        """
        size, packets = 42 if proto == ARP else size, np.maximum(np.asarray(packets, int), 1)
        self.add_exchanges(
            proto,
            start_time,
            sender,
            target,
            packets=packets,
            request_packets=packets,
            size=size,
            duration=(packets - 1) / rate,
            reverse_packets=np.multiply(answered, packets),
            reverse_size=size,
        )

    def build_exchanges(self) -> Records:
        """Return all exchanges in time order, with one ARP exchange per host pair and minute."""
        exchanges = _sort_by_start_time(self.chunks)
        exchanges = exchanges[(exchanges["mac"] != exchanges["dst_mac"]) & (exchanges["start"] >= 0)]
        host_ids = [exchanges[field].astype(np.int64) - _FIRST_MAC for field in ("mac", "dst_mac")]
        is_reachable = np.isin(exchanges["dst_mac"], [*self.local_hosts["mac"], self.gateway["mac"]]) | (
            exchanges["reverse_packets"] > 0
        )
        needs_arp = np.flatnonzero(
            is_reachable
            & (exchanges["proto"] != ARP)
            & (host_ids[0] > 0)
            & (host_ids[1] > 0)
            & (host_ids[1] < 256)
        )
        minutes = (exchanges["start"] // 60).astype(np.int64)
        first = needs_arp[
            np.unique((minutes << 16 | host_ids[0] << 8 | host_ids[1])[needs_arp], return_index=True)[1]
        ]
        self.chunks = [exchanges]
        self.add_echo_or_arp(
            ARP,
            np.maximum(exchanges["start"][first] - 0.003, 0),
            self.make_local_hosts(host_ids[0][first]),
            self.make_local_hosts(host_ids[1][first]),
        )
        self.chunks[-1]["label"] = np.where(exchanges["label"][first] == BENIGN, BENIGN, UNLABELLED)
        return _sort_by_start_time(self.chunks)


def _sort_by_start_time(chunks: list[Records]) -> Records:
    exchanges = concatenate_records(chunks, EXCHANGE)
    return exchanges.take(exchanges["start"].argsort(kind="stable"))

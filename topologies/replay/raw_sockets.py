"""Sends and receives frames on the lab hosts' raw sockets."""

import select
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from detectors.flows.addresses import BROADCAST_MAC, parse_mac
from detectors.flows.records import ARP
from topologies.network.frame_tags import SERIAL_MODULUS, TAG_HEADER_BYTES, read_serial
from topologies.network.namespaces import Network
from topologies.processes import wait_until
from topologies.replay.frames import PROTO_INDEX, HeaderRow, build_frame
from topologies.replay.host_mapping import ANY_HOST
from topologies.replay.parameters import BURST_FRAMES, MAX_BACKLOG_BYTES
from topologies.replay.routing import RoutingTable

_ANNOUNCEMENT = b"\x88\xb5".ljust(48, b"\0")  # an experimental EtherType, which nothing counts or answers


class RawSocketPool:
    """The raw sockets of all hosts in `network`. It is thread-safe.

    It sends no faster than the switches read, so that no queue overflows. It also forwards its frames
    across routers, whose kernels ignore them.
    """

    def __init__(self, network: Network) -> None:
        self._network, self._sockets = network, network.raw_sockets
        self._lock = threading.RLock()
        self._in_flight: dict[int, tuple[int, Callable[[], None]]] = {}  # receiver and callback, by serial
        self._routing_table = RoutingTable(network.interfaces)
        self._macs = [parse_mac(host.mac) for host in network.interfaces]
        self._routed_frames: deque[Callable[[], None]] = deque()
        self._sent_count = 0
        self._host_indices = {raw_socket.fileno(): index for index, raw_socket in enumerate(self._sockets)}
        self._epoll = select.epoll()
        for raw_socket in self._sockets:
            raw_socket.setblocking(False)
            self._epoll.register(raw_socket, select.EPOLLIN)

    def announce_macs(self) -> None:
        """Broadcast one frame from each host, so that the switches learn its port."""
        for raw_socket, host in zip(self._sockets, self._network.interfaces, strict=True):
            raw_socket.send(BROADCAST_MAC.to_bytes(6) + parse_mac(host.mac).to_bytes(6) + _ANNOUNCEMENT)

    def send_frame(
        self, row: HeaderRow, sender_index: int, receiver_index: int, arrivals: deque[Any], token: Any
    ) -> None:
        """Send `row` from host `sender_index`. Append `token` to `arrivals` if `receiver_index` gets it."""
        with self._lock:
            self._sent_count += 1
            if self._sent_count % BURST_FRAMES == 0:
                wait_until(self._has_capacity, "the switches to read their frames", interval=0.0002)
            serial = self._sent_count % SERIAL_MODULUS
            on_arrival = partial(arrivals.append, token)
            if hops := self._routing_table.find_hops(sender_index, receiver_index):
                ingress_index, egress_index = hops[0]
                if row[PROTO_INDEX] != ARP:  # ARP ends at the router
                    routed_row = self._macs[egress_index], *row[1:]
                    send = partial(self.send_frame, routed_row, egress_index, receiver_index, arrivals, token)
                    on_arrival = partial(self._routed_frames.append, send)
                row, receiver_index = (row[0], self._macs[ingress_index], *row[2:]), ingress_index
            self._in_flight[serial] = receiver_index, on_arrival
            with suppress(OSError):  # a link that is down or full drops the frame
                self._sockets[sender_index].send(build_frame(row, serial))

    def receive_frames(self, timeout: float = 0) -> None:
        """Record the frames that have arrived. Wait up to `timeout` seconds for the first."""
        self._read_sockets(timeout)
        with self._lock:
            while self._routed_frames:
                self._routed_frames.popleft()()

    def has_backlog(self) -> bool:
        """Return whether the switches have frames that they have not read yet."""
        return self._network.get_backlog_bytes() > 0

    def _read_sockets(self, timeout: float = 0) -> None:
        for descriptor, _ in self._epoll.poll(timeout):
            with self._lock, suppress(OSError):  # raised when the socket is drained
                host_index = self._host_indices[descriptor]
                while True:
                    serial = read_serial(self._sockets[host_index].recv(TAG_HEADER_BYTES))
                    if serial in self._in_flight and self._in_flight[serial][0] in (host_index, ANY_HOST):
                        _, on_arrival = self._in_flight.pop(serial)
                        on_arrival()

    def _has_capacity(self) -> bool:
        self._read_sockets()
        return self._network.get_backlog_bytes() < MAX_BACKLOG_BYTES

"""A simulated switch that accepts every request and answers polls as Open vSwitch does."""

import socket
import struct
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from detectors.flows.records import TCP, Records
from ryu_app.openflow.cookies import POLLED_COOKIE, CookieKind, build_cookie
from ryu_app.openflow.decode import METADATA_BLOCKED, METADATA_REQUEST
from topologies.processes import wait_until

PORT_COUNT = 8
MAX_PART_BYTES = 65_000  # bytes in one part of a reply
HELLO, ERROR, ECHO, FEATURES, MULTIPART, BARRIER = 0, 1, 2, 5, 18, 20
ALL_TABLES = 255
BAD_MULTIPART = (1, 2)  # error type and code
FLOWS, AGGREGATE, PORT_LIST = 1, 2, 13

# The fields of a learned TCP entry, each with its OXM header.
_FIELDS = {
    "port": (0x80000004, ">u4"), "mac": (0x80000806, "6u1"), "dst_mac": (0x80000606, "6u1"),
    "vlan": (0x80000C02, ">u2"), "metadata": (0x80000510, "(2,)>u8"), "eth_type": (0x80000A02, ">u2"),
    "src": (0x80001604, ">u4"), "dst": (0x80001804, ">u4"), "proto": (0x80001401, "u1"),
    "sport": (0x80001A02, ">u2"), "dport": (0x80001C02, ">u2"),
}  # fmt: skip
_LOAD = bytes.fromhex("0004 0020 00000000 ffff 0018 00002320 0007 0000 00010e04 0000000000000001")
_OUTPUT = bytes.fromhex("0004 0018 00000000 0000 0010 00000001 ffe5 000000000000")


def generate_flow_stats(entry_count: int, now: float, seed: int = 0, *, plain: bool = False) -> bytes:
    """Return the reply body for `entry_count` entries of web traffic at second `now`.

    `plain` entries are those of the baseline app, with fewer match fields. `seed` selects the hosts.
    """
    return _encode_flow_stats(entry_count, _generate_counters(entry_count, now, seed), plain)


def encode_entries(entries: Records, speed: float) -> bytes:
    """Return the reply body for the IPv4 TCP records in `entries`, for a controller at this `speed`."""
    entries = entries[entries["proto"] == TCP]
    flags = METADATA_REQUEST * entries["opener"] | METADATA_BLOCKED * entries["blocked"]
    values = {name: entries[name] for name in ("port", "sport", "dport", "packets", "bytes")}
    values |= {"src": entries["src_lo"], "dst": entries["dst_lo"], "age": entries["age"] / speed}
    values |= {"mac": entries["mac"], "dst_mac": entries["dst_mac"], "flags": flags}
    return _encode_flow_stats(len(entries), values, plain=False)


def _encode_flow_stats(entry_count: int, values: dict[str, Any], plain: bool) -> bytes:
    names = list(_FIELDS)[-6:] if plain else list(_FIELDS)
    match = [part for name in names for part in ((f"{name} header", ">u4"), (name, _FIELDS[name][1]))]
    size, actions = 4 + np.dtype(match).itemsize, _OUTPUT if plain else _LOAD
    head = [("length", ">u2"), ("table", ">u2"), ("seconds", ">u4"), ("nanoseconds", ">u4"), ("rest", "V12")]
    head += [("cookie", ">u8"), ("packets", ">u8"), ("bytes", ">u8"), ("match", "(2,)>u2")]
    entries = np.zeros(
        entry_count, [*head, *match, ("padding", f"V{-size % 8}"), ("actions", f"{len(actions)}u1")]
    )
    values |= {f"{name} header": header for name, (header, _) in _FIELDS.items()}
    values |= {name: _to_octets(values[name]) for name in ("mac", "dst_mac")}
    values |= {"seconds": values["age"], "nanoseconds": values["age"] % 1 * 1e9}
    values |= {
        "metadata": np.column_stack(
            [values["flags"], np.full(entry_count, METADATA_REQUEST | METADATA_BLOCKED)]
        )
    }
    values |= {"length": entries.itemsize, "cookie": build_cookie(CookieKind.COUNT), "match": (1, size)}
    values |= {"eth_type": 0x0800, "proto": TCP, "actions": list(actions)}
    for name in values.keys() & set(entries.dtype.names or ()):
        entries[name] = values[name]
    return entries.tobytes()


def _generate_counters(entry_count: int, now: float, seed: int) -> dict[str, Any]:
    """250 clients use 7 servers. A connection lasts 5 s, stays listed for 15 s, and is then replaced."""
    rng, (pair, is_reverse) = np.random.default_rng(seed), np.divmod(np.arange(entry_count), 2)
    generation, age = np.divmod(now + rng.uniform(0, 20, entry_count)[pair], 20)
    packets = np.floor(3 + rng.integers(1, 20, entry_count)[pair] * np.minimum(age, 5))
    network, host = 0x0A000000 + (seed << 10), pair % 250
    values = {"packets": packets, "bytes": packets * np.where(is_reverse, 1100, 180)}
    values |= {"age": age, "flags": np.zeros(entry_count)}
    for source_field, target_field, client, server in (
        ("src", "dst", network + 256 + host, network + 1 + pair % 7),
        ("sport", "dport", 32768 + (pair // 250 + 500 * generation) % 28_000, 443),
        ("port", "far port", 2 + host % (PORT_COUNT - 1), 1),
    ):
        values |= {
            source_field: np.where(is_reverse, server, client),
            target_field: np.where(is_reverse, client, server),
        }
    return values | {"mac": values["src"] | 2 << 40, "dst_mac": values["dst"] | 2 << 40}


def _to_octets(macs: Any) -> Any:
    return macs.astype(">u8").view("u1").reshape(-1, 8)[:, 2:]


def build_message(message_type: int, xid: int, body: bytes = b"") -> bytes:
    """Return an OpenFlow 1.3 message of `message_type` with `xid` and `body`."""
    return struct.pack("!BBHI", 4, message_type, 8 + len(body), xid) + body


def iter_multipart_reply(xid: int, message_type: int, body: bytes) -> Iterator[bytes]:
    """Split `body` into the parts of a reply to `xid`, at the boundaries of equally long entries."""
    size = MAX_PART_BYTES - MAX_PART_BYTES % (int.from_bytes(body[:2]) or 8)
    for start in range(0, len(body) or 1, size):
        more = start + size < len(body)
        yield build_message(
            MULTIPART + 1, xid, struct.pack("!HH4x", message_type, more) + body[start : start + size]
        )


def iter_replies(
    switch: int, message_type: int, xid: int, body: bytes, get_flow_stats: Callable[[], bytes]
) -> Iterator[bytes]:
    """Yield the replies of `switch` to one request. `get_flow_stats` supplies the body for a poll."""
    if message_type == FEATURES:
        yield build_message(message_type + 1, xid, struct.pack("!QIB11x", switch, 0, 254))
    elif message_type in (ECHO, BARRIER):
        yield build_message(message_type + 1, xid, body)
    elif message_type == MULTIPART:
        multipart_type, cookie, reply = int.from_bytes(body[:2]), int.from_bytes(body[24:32]), b""
        if multipart_type == PORT_LIST:
            reply = b"".join(struct.pack("!I60x", port) for port in range(1, PORT_COUNT + 1))
        elif multipart_type == AGGREGATE:
            reply = bytes(24)
        elif multipart_type == FLOWS and body[8] == ALL_TABLES and cookie in (0, POLLED_COOKIE):
            reply = get_flow_stats()
        elif multipart_type == FLOWS:  # it stores no entries, so it must not report any as missing
            yield build_message(ERROR, xid, struct.pack("!HH", *BAD_MULTIPART))
            return
        yield from iter_multipart_reply(xid, multipart_type, reply)


class FakeSwitch(threading.Thread):
    """A switch that connects to `port` on loopback. `get_flow_stats` supplies each poll's reply."""

    def __init__(self, port: int, datapath_id: int, get_flow_stats: Callable[[], bytes]) -> None:
        super().__init__(daemon=True)
        self.datapath_id, self.get_flow_stats = datapath_id, get_flow_stats
        self.poll_times: list[float] = []
        self.sock = socket.socket()
        wait_until(lambda: self.sock.connect_ex(("127.0.0.1", port)) == 0, "the controller to listen")
        self.start()

    def run(self) -> None:
        with suppress(OSError), self.sock, self.sock.makefile("rb") as stream:
            self.sock.sendall(build_message(HELLO, 0))
            while len(head := stream.read(8)) == 8:
                _, message_type, length, xid = struct.unpack("!BBHI", head)
                for reply in iter_replies(
                    self.datapath_id, message_type, xid, stream.read(length - 8), self._answer_poll
                ):
                    self.sock.sendall(reply)

    def _answer_poll(self) -> bytes:
        self.poll_times.append(time.monotonic())
        return self.get_flow_stats()

    def disconnect(self) -> None:
        with suppress(OSError):
            self.sock.shutdown(socket.SHUT_RDWR)

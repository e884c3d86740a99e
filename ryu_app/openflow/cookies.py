"""The cookie of each ryu-ids flow entry: the prefix 0x1d5, a 4-bit kind, a 16-bit detail and a 32-bit id."""

from enum import IntEnum
from typing import Any

APP_COOKIE, APP_COOKIE_MASK = 0x1D5 << 52, 0xFFF << 52
KIND_MASK = 0xFFFF << 48  # the prefix and the kind
ID_MASK = 0xFFFF_FFFF
POLLED_COOKIE, POLLED_COOKIE_MASK = APP_COOKIE | 8 << 48, APP_COOKIE_MASK | 8 << 48  # selects kinds 8 to 15
FIRST_PACKET_REQUEST, FIRST_PACKET_RESET = 1 << 16, 1 << 17  # flags in the id of a FIRST_PACKET entry


class CookieKind(IntEnum):
    """The purpose of a flow entry, which defines the meaning of the cookie's id and detail."""

    STATIC = 0  # the port-independent entries of the pipeline
    PORT = 1  # id: the port; detail: its `PortRole`
    FORWARD = 2  # id: the port, or 0
    LEARNED_MAC = 3  # id: the MAC's port
    MARK = 4  # marks a block's traffic for counting; id: the block
    LEASE = 5  # id: the controller that enforces on the switch
    CONNECTION = 6  # a connection that a victim rule has seen; id: the block, or 0 for a learned SYN
    FALLBACK = 7  # passes to the built-in forwarding what other apps do not match; they may replace it
    COUNT = 8  # one direction of a connection; detail: a `QuotaKind`
    OVERFLOW = 9  # a port's traffic that matched no COUNT entry; id: the port
    BLOCK = 10  # id: the block; `options.format_block_cookie_match` publishes this value
    SAMPLE = 11  # marks a block's traffic, and copies some of it to the controller; id: the block


class QuotaKind(IntEnum):
    """The quota that a COUNT entry uses. Open vSwitch limits learned entries per cookie."""

    PORT = 0  # id: the port
    POOL = 1
    BLOCKED = 2  # id: the port
    FIRST_PACKET = 3  # added for a packet-in; id: that packet's size, plus the FIRST_PACKET_* flags


def build_cookie(kind: CookieKind, identifier: int = 0, detail: int = 0) -> int:
    """Pack `kind`, `identifier` and `detail` into a cookie.

    >>> hex(build_cookie(CookieKind.BLOCK, 7))
    '0x1d5a000000000007'
    """
    return APP_COOKIE | kind << 48 | detail << 32 | identifier & ID_MASK


def is_app_cookie(cookie: int) -> bool:
    """Return whether `cookie` belongs to a ryu-ids entry."""
    return cookie & APP_COOKIE_MASK == APP_COOKIE


def is_kind(cookies: Any, kind: CookieKind) -> Any:
    """Return whether `cookies`, one cookie or an array, is of `kind`."""
    return cookies & KIND_MASK == build_cookie(kind)


def get_detail(cookies: Any) -> Any:
    """Return the detail field of `cookies`, one cookie or an array."""
    return cookies >> 32 & 0xFFFF

"""The send times and sizes of the packets of an EXCHANGE record.

The virtual switch and the replay both use these functions, so their counts agree. A log gives only totals, so
packets are spaced evenly over the duration, after an immediate TCP handshake. In every function, `reverse`
selects the direction of `exchange`.
"""

from typing import Any

from numba import njit

from detectors.flows.records import TCP

RESPONSE_DELAY_SECONDS = 0.001  # from a packet to its response
MAX_EMPTY_TCP_BYTES = 74  # the largest common frame without payload: an IPv4 SYN with options
MAX_EMPTY_TCP6_BYTES = 94


@njit(cache=True, inline="always")
def _count_handshake_packets(exchange: Any, reverse: bool) -> int:
    """Return 1 if a SYN or a SYN-ACK precedes the evenly spaced packets of this direction, else 0."""
    has_handshake = exchange.proto == TCP and exchange.request_packets == 1 and exchange.reverse_packets > 0
    return int(has_handshake and (exchange.reverse_packets if reverse else exchange.packets) > 1)


@njit(cache=True, inline="always")
def get_send_time(exchange: Any, reverse: bool, index: int) -> float:
    """Return the time at which packet `index` of one direction of `exchange` is sent."""
    packets = exchange.reverse_packets if reverse else exchange.packets
    handshake_packets = _count_handshake_packets(exchange, reverse)
    start = exchange.start + RESPONSE_DELAY_SECONDS * reverse
    if index < handshake_packets:
        return start
    offset = exchange.duration * (index - handshake_packets) / max(packets - handshake_packets - 1, 1)
    return start + 2 * RESPONSE_DELAY_SECONDS * handshake_packets + offset


@njit(cache=True, inline="always")
def count_sent_packets(exchange: Any, reverse: bool, now: float) -> int:
    """Return the number of packets of one direction of `exchange` that have been sent by `now`."""
    packets = exchange.reverse_packets if reverse else exchange.packets
    handshake_packets = _count_handshake_packets(exchange, reverse)
    if now < get_send_time(exchange, reverse, 0):
        return 0
    elapsed = now - get_send_time(exchange, reverse, handshake_packets)
    if elapsed < 0:
        return handshake_packets
    if elapsed >= exchange.duration:
        return packets
    interval_count = max(packets - handshake_packets - 1, 1)
    return min(packets, handshake_packets + 1 + int(elapsed / exchange.duration * interval_count))


@njit(cache=True, inline="always")
def count_sent_bytes(exchange: Any, reverse: bool, packet_count: int) -> int:
    """Return the total size of the first `packet_count` packets of one direction of `exchange`."""
    if packet_count == 0:
        return 0
    packets = exchange.reverse_packets if reverse else exchange.packets
    total_bytes = exchange.reverse_bytes if reverse else exchange.bytes
    handshake_packets = _count_handshake_packets(exchange, reverse)
    max_empty_bytes = MAX_EMPTY_TCP6_BYTES if exchange.src_hi else MAX_EMPTY_TCP_BYTES
    handshake_bytes = handshake_packets * min(total_bytes // packets, max_empty_bytes)
    sent_fraction = (packet_count - handshake_packets) / (packets - handshake_packets)
    return handshake_bytes + round((total_bytes - handshake_bytes) * sent_fraction)

"""Counts the sample of a drop rule's traffic, which the switch sends as packet-ins through a meter.

`simulation.rule_table.sample_dropped_packets` does the same in the virtual switch.
"""

from dataclasses import dataclass
from math import inf
from typing import Any

import numpy as np

from detectors.flows.addresses import parse_ip, parse_mac
from detectors.flows.records import ARP, ENTRY, UNLABELLED
from detectors.rules import SwitchPort
from detectors.simulation.parameters import MAX_UNSAMPLED_AGE_SECONDS
from ryu_app.openflow.cookies import FIRST_PACKET_REQUEST, FIRST_PACKET_RESET
from ryu_app.openflow.counters import Reading
from ryu_app.openflow.packet_in import PacketIn, parse_connection
from ryu_app.openflow.tables import Match


@dataclass(slots=True)
class _SampledFlow:
    """The equivalent of a counting entry."""

    created_at: float
    last_seen: float = 0.0
    packets: int = 0
    bytes: int = 0


class DropSample:
    """The sampled flows of one drop rule at `switch_port`.

    Args:
        switch_port: the port of the rule.
        idle_timeout: seconds after which an idle flow is forgotten, as a counting entry is.
        window_period: seconds between two sample windows.
        speed: the speed of the engine clock.
    """

    def __init__(
        self, switch_port: SwitchPort, idle_timeout: int, window_period: float, speed: float
    ) -> None:
        self._switch_port, self._idle_timeout, self._window_period = switch_port, idle_timeout, window_period
        self._max_unsampled_age = MAX_UNSAMPLED_AGE_SECONDS / speed
        self._flows: dict[tuple[int, ...], _SampledFlow] = {}  # by the values of the leading ENTRY fields
        self._changed_keys: set[tuple[int, ...]] = set()
        self._balance = 0  # dropped packets, less those accounted for; negative while the counter lags
        self._dropped_total = self._unsampled_count = 0
        self._unsampled_at, self._next_window_time = 0.0, inf
        self._new_packets: list[tuple[_SampledFlow, int]] = []  # since the last poll, with their sizes

    def add_packet(self, now: float, packet: PacketIn) -> None:
        """Count the sampled `packet`, which arrived at `now`."""
        self._balance -= 1
        if not (connection := parse_connection(packet.frame)):
            return
        key = _get_entry_fields(*connection)
        if not (flow := self._flows.get(key)) or now - flow.last_seen > self._idle_timeout:
            flow = self._flows[key] = _SampledFlow(now)
        flow.last_seen = now
        flow.packets += 1
        flow.bytes += packet.total_len
        self._changed_keys.add(key)
        self._new_packets.append((flow, packet.total_len))

    def update_counter(self, now: float, dropped_total: int) -> bool:
        """Scale the sample to the rule's counter `dropped_total` at `now`. Return whether a window is due.

        Each sampled packet stands for an equal share of the unsampled packets. The share is added only to a
        flow that was sampled repeatedly, because the packets of a scan all belong to different flows.
        """
        is_reset = dropped_total < self._dropped_total
        self._balance += dropped_total - (0 if is_reset else self._dropped_total)
        self._dropped_total = dropped_total
        if has_unsampled := self._balance > 0:
            self._unsampled_count, self._unsampled_at = self._unsampled_count + self._balance, now
            self._balance = 0
        if self._new_packets or now - self._unsampled_at > self._max_unsampled_age:
            for flow, size in self._new_packets:
                share = self._unsampled_count // len(self._new_packets) * (flow.packets > 1)
                flow.packets += share
                flow.bytes += share * size
            self._new_packets, self._unsampled_count = [], 0
        if not has_unsampled:
            return False
        is_due = now >= self._next_window_time
        if is_due or self._next_window_time == inf:
            self._next_window_time = now + self._window_period
        return is_due

    def pop_reading(self, now: float) -> Reading:
        """Return ENTRY records for the flows that changed since the last call, with their ages at `now`."""
        entries = np.zeros(len(self._changed_keys), ENTRY)
        entries[_KEY_FIELDS] = list(self._changed_keys) or 0
        flows = [self._flows[key] for key in self._changed_keys]
        entries["switch"], entries["port"] = self._switch_port
        entries["blocked"], entries["label"] = True, UNLABELLED
        entries["packets"], entries["bytes"] = (
            [flow.packets for flow in flows],
            [flow.bytes for flow in flows],
        )
        entries["age"] = [now - flow.created_at for flow in flows]
        self._changed_keys = set()
        self._flows = {
            key: flow for key, flow in self._flows.items() if now - flow.last_seen <= self._idle_timeout
        }
        return entries, now

    @property
    def has_changed(self) -> bool:
        """Whether `pop_reading` would return any record."""
        return bool(self._changed_keys)


_KEY_FIELDS = [
    "mac", "dst_mac", "src_hi", "src_lo", "dst_hi", "dst_lo", "vlan", "proto", "sport", "dport", "opener",
    "reset",
]  # fmt: skip


def _get_entry_fields(match: Match, packet_flags: int) -> tuple[int, ...]:
    """Return the values of `_KEY_FIELDS` for `match` and `packet_flags`, the result of `parse_connection`."""

    def get_value(default: object, *names: str) -> Any:
        return next((match[name] for name in names if name in match), default)

    return (
        parse_mac(match["eth_src"]),
        parse_mac(match["eth_dst"]),
        *parse_ip(get_value("::", "ipv4_src", "ipv6_src", "arp_spa")),
        *parse_ip(get_value("::", "ipv4_dst", "ipv6_dst", "arp_tpa")),
        match["vlan_vid"] & 0xFFF,
        match.get("ip_proto", ARP),
        get_value(0, "tcp_src", "udp_src", "sctp_src"),
        get_value(0, "tcp_dst", "udp_dst", "sctp_dst"),
        bool(packet_flags & FIRST_PACKET_REQUEST),
        bool(packet_flags & FIRST_PACKET_RESET),
    )

"""The flow entries that count each connection at its edge port, and then pass it to forwarding.

This pipeline uses only standard OpenFlow 1.3. `ovs_pipeline` has the one for Open vSwitch.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

from ryu_app.framework import ofp
from ryu_app.openflow.cookies import CookieKind, QuotaKind, build_cookie
from ryu_app.openflow.decode import METADATA_BLOCKED
from ryu_app.openflow.lldp import PROBE_SOURCE_MAC
from ryu_app.openflow.tables import (
    ETH_TYPE_ARP,
    ETH_TYPE_IPV4,
    ETH_TYPE_IPV6,
    ETH_TYPE_LLDP,
    STANDARD_TABLES,
    Match,
    Message,
    TableIds,
    build_controller_action,
    build_flow_add,
)
from ryu_app.openflow.topology import PortRole

PROBE_METER_ID = 200  # blocks use the ids above it
_COUNTED_ETH_TYPES = (ETH_TYPE_IPV4, ETH_TYPE_IPV6, ETH_TYPE_ARP)
_PROBE_MATCH: Match = {"eth_type": ETH_TYPE_LLDP, "eth_src": PROBE_SOURCE_MAC}


@dataclass(frozen=True, slots=True)
class Quota:
    """Limits on counting entries. Half of the table is split evenly among the ports, and half is shared."""

    port_entries: int  # per port
    pool_entries: int  # shared by all ports
    blocked_entries: int  # per port, for blocked traffic, in addition to the table size

    @classmethod
    def from_table_size(cls, table_size: int, port_count: int) -> Quota:
        """Divide `table_size` entries among `port_count` ports.

        >>> Quota.from_table_size(160, 3)
        Quota(port_entries=20, pool_entries=80, blocked_entries=10)
        """
        # Round up to a power of two, so that a new port rarely changes the quotas.
        slot_count = 1 << max(port_count - 1, 3).bit_length()
        port_entries = max(table_size // 2 // slot_count, 1)
        return cls(port_entries, table_size // 2, max(port_entries // 2, 1))


@dataclass(frozen=True)
class Pipeline:
    """Builds the entries for a standard switch, on which the controller adds the counting entries.

    `has_meters` is whether the switch supports meters. `idle_timeout` is that of a counting entry.
    """

    has_meters: bool
    idle_timeout: int

    has_learn: ClassVar[bool] = False
    tables: ClassVar[TableIds] = STANDARD_TABLES

    def get_forwarding_instructions(self) -> dict[str, Any]:
        """Return the keyword arguments of `build_flow_add` that pass a packet to forwarding."""
        return {"goto_table": self.tables.eth_src}

    def build_base_entries(self) -> list[Message]:
        """Return the port-independent entries. Later tables come first, so no packet hits an empty table."""
        tables, meter_id = self.tables, PROBE_METER_ID * self.has_meters
        return [
            build_static_entry(tables.enforce, 0, {}, **self.get_forwarding_instructions()),
            *self._build_counting_entries(),
            build_static_entry(tables.mark, 0, {}, goto_table=tables.classify),
            build_static_entry(
                tables.ingress, 2, _PROBE_MATCH, [build_controller_action()], meter_id=meter_id
            ),
            build_static_entry(tables.ingress, 0, {}, goto_table=tables.mark),
        ]

    def build_pool_entries(self, quota: Quota) -> list[Message]:
        """Return the entries that enforce the pool of `quota`: none, as the controller enforces it here."""
        return []

    def build_port_entries(self, port: int, role: PortRole, quota: Quota) -> list[Message]:
        """Return the entries for `port` in `role`, limited by `quota`."""
        tables, cookie, match = self.tables, build_cookie(CookieKind.PORT, port, role), {"in_port": port}
        if role is PortRole.PROBING:
            return []
        if role is PortRole.EDGE:
            return [
                *self._build_quota_entries(port, QuotaKind.PORT, quota.port_entries),
                *self._build_quota_entries(port, QuotaKind.BLOCKED, quota.blocked_entries),
                # These precede the probe's entry. If Open vSwitch consulted it, each source MAC of a dropped
                # flood would need its own datapath flow.
                *(
                    build_flow_add(
                        tables.ingress, 6, match | {"eth_type": eth_type}, cookie, goto_table=tables.mark
                    )
                    for eth_type in _COUNTED_ETH_TYPES
                ),
            ]
        return [  # a trunk's probes bypass the meter, so that a host cannot starve them
            build_flow_add(tables.ingress, 3, match | _PROBE_MATCH, cookie, [build_controller_action()]),
            build_flow_add(tables.ingress, 1, match, cookie, **self.get_forwarding_instructions()),
        ]

    def _build_counting_entries(self) -> list[Message]:
        tables = self.tables
        return [
            build_static_entry(tables.count, 0, {}, goto_table=tables.enforce),
            *(
                build_static_entry(tables.classify, 1, {"eth_type": eth_type}, goto_table=tables.count)
                for eth_type in _COUNTED_ETH_TYPES
            ),
            build_static_entry(tables.classify, 0, {}, goto_table=tables.enforce),
        ]

    def _build_quota_entries(self, port: int, quota_kind: QuotaKind, max_entries: int) -> list[Message]:
        """Return the entries for the blocked or the unblocked traffic of the edge port `port`."""
        return [self._build_overflow_entry(port, quota_kind, build_controller_action(), self.tables.enforce)]

    def _build_overflow_entry(
        self, port: int, quota_kind: QuotaKind, action: Any, goto_table: int | None = None
    ) -> Message:
        match = build_traffic_class_match(port, quota_kind is QuotaKind.BLOCKED)
        cookie = build_cookie(CookieKind.OVERFLOW, port, quota_kind)
        return build_flow_add(
            self.tables.count, 1, match, cookie, [action], goto_table=goto_table, flags=ofp.OFPFF_RESET_COUNTS
        )


def build_traffic_class_match(port: int, is_blocked: bool) -> Match:
    """Return the match for the traffic from `port` that a block has marked (`is_blocked`) or has not."""
    return {"in_port": port, "metadata": (METADATA_BLOCKED * is_blocked, METADATA_BLOCKED)}


def build_static_entry(
    table_id: int, priority: int, match: Match, actions: Any = (), **options: Any
) -> Message:
    """Return a STATIC entry, whose deletion the switch reports. The parameters are `build_flow_add`'s."""
    cookie = build_cookie(CookieKind.STATIC)
    return build_flow_add(
        table_id, priority, match, cookie, actions, flags=ofp.OFPFF_SEND_FLOW_REM, **options
    )

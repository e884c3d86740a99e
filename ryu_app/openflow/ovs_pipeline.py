"""The pipeline for Open vSwitch, which adds each counting entry itself with the `learn` action."""

from collections.abc import Iterator
from typing import Any, override

from detectors.flows.records import SCTP, TCP, UDP
from ryu_app.framework import ofp, parser
from ryu_app.openflow.cookies import CookieKind, QuotaKind, build_cookie
from ryu_app.openflow.decode import (
    METADATA_BLOCKED,
    METADATA_REQUEST,
    METADATA_RESET,
    METADATA_RETRANSMISSION,
)
from ryu_app.openflow.lldp import PROBE_SOURCE_MAC
from ryu_app.openflow.matches import REQUEST_FIELDS
from ryu_app.openflow.pipeline import Pipeline, Quota, build_static_entry, build_traffic_class_match
from ryu_app.openflow.tables import (
    ETH_TYPE_ARP,
    ETH_TYPE_IPV4,
    ETH_TYPE_IPV6,
    NX_LEARN_F_SEND_FLOW_REM,
    OVS_TABLES,
    REG7_LEARNED,
    LearnSpec,
    Match,
    Message,
    build_controller_action,
    build_flow_add,
    build_learn_action,
    build_resubmit_action,
)
from ryu_app.openflow.topology import PortRole

type _LearnTemplate = tuple[Match, tuple[LearnSpec, ...]]

GROUP_ID = 0x1D5_0000
_RST_WITHOUT_SYN = (0x04, 0x06)  # (value, mask)
_REQUEST_MATCHES: tuple[Match, ...] = tuple(
    {"eth_type": eth_type} | ({"ip_proto": proto} if proto else {}) | fields
    for (eth_type, proto), fields in REQUEST_FIELDS.items()
)
_RESET_MATCHES: tuple[Match, ...] = (
    {"eth_type": ETH_TYPE_IPV4, "ip_proto": TCP, "tcp_flags": _RST_WITHOUT_SYN},
    {"eth_type": ETH_TYPE_IPV6, "ip_proto": TCP, "tcp_flags": _RST_WITHOUT_SYN},
)


def _iter_learn_templates() -> Iterator[_LearnTemplate]:
    """Yield each match that needs its own `learn` action, with the fields that identify its connections."""
    link_widths = {"in_port": 32, "metadata": 3, "eth_src": 48, "eth_dst": 48, "vlan_tci": 13}

    def build_template(match: Match, field_widths: dict[str, int]) -> _LearnTemplate:
        constants = [(name, 16 if name == "eth_type" else 8, value) for name, value in match.items()]
        copied_fields = [(name, bit_count, name) for name, bit_count in (link_widths | field_widths).items()]
        return match, (*constants, *copied_fields)

    yield build_template({"eth_type": ETH_TYPE_ARP}, {"arp_spa": 32, "arp_tpa": 32})
    for eth_type, prefix, bit_count in ((ETH_TYPE_IPV4, "ipv4", 32), (ETH_TYPE_IPV6, "ipv6", 128)):
        address_widths = {f"{prefix}_src": bit_count, f"{prefix}_dst": bit_count}
        yield build_template({"eth_type": eth_type}, address_widths | {"ip_proto": 8})
        for proto, name in ((TCP, "tcp"), (UDP, "udp"), (SCTP, "sctp")):
            port_widths = {f"{name}_src": 16, f"{name}_dst": 16}
            yield build_template({"eth_type": eth_type, "ip_proto": proto}, address_widths | port_widths)


_LEARN_TEMPLATES = tuple(_iter_learn_templates())  # an entry's priority is its template's match field count


class OvsPipeline(Pipeline):
    """A pipeline that starts in table 0 and resubmits to it, so other apps' entries work unchanged."""

    has_learn, tables = True, OVS_TABLES

    @override
    def get_forwarding_instructions(self) -> dict[str, Any]:
        """Return the keyword arguments of `build_flow_add` that resubmit a packet to table 0."""
        return {"actions": [parser.OFPActionSetField(metadata=0), build_resubmit_action(0)]}

    @override
    def build_base_entries(self) -> list[Message]:
        """Return the port-independent entries, ending with the one in table 0 that enters the pipeline."""
        entry_point = build_static_entry(
            0, 0xFFFF, {"reg7": (0, 1)}, [_build_visited_action()], goto_table=self.tables.ingress
        )
        probe_match = {"in_port": ofp.OFPP_LOCAL, "eth_type": ETH_TYPE_IPV4, "eth_src": PROBE_SOURCE_MAC}
        in_band_entry = build_static_entry(self.tables.ingress, 7, probe_match, [build_controller_action()])
        return [*super().build_base_entries(), in_band_entry, entry_point]

    @override
    def build_pool_entries(self, quota: Quota) -> list[Message]:
        """Return the entries that learn from the pool of `quota` when a port's own quota is exhausted."""
        tables, messages = self.tables, []
        not_learned = {"reg7": (0, REG7_LEARNED), "metadata": (0, METADATA_BLOCKED)}
        for match, specs in _LEARN_TEMPLATES:
            learn_action = self._build_learn_action(QuotaKind.POOL, 0, quota.pool_entries, specs)
            actions = [learn_action, *_build_count_actions()]
            messages.append(
                build_static_entry(
                    tables.pool, len(match), match | not_learned, actions, goto_table=tables.enforce
                )
            )
        return messages

    @override
    def _build_counting_entries(self) -> list[Message]:
        tables = self.tables
        return [
            build_static_entry(tables.count, 0, {}, [_build_visited_action()]),
            build_static_entry(tables.pool, 0, {}, _build_count_actions(), goto_table=tables.enforce),
            build_static_entry(tables.learn, 0, {}, goto_table=tables.enforce),
            *(
                build_static_entry(tables.classify, 1, match, metadata_bits=bit, goto_table=tables.learn)
                for bit, matches in ((METADATA_REQUEST, _REQUEST_MATCHES), (METADATA_RESET, _RESET_MATCHES))
                for match in matches
            ),
            build_static_entry(tables.classify, 0, {}, goto_table=tables.learn),
        ]

    @override
    def _build_quota_entries(self, port: int, quota_kind: QuotaKind, max_entries: int) -> list[Message]:
        tables, cookie = self.tables, build_cookie(CookieKind.PORT, port, PortRole.EDGE)
        class_match = build_traffic_class_match(port, quota_kind is QuotaKind.BLOCKED)
        messages = [self._build_overflow_entry(port, quota_kind, _build_visited_action())]
        for match, specs in _LEARN_TEMPLATES:
            action = self._build_learn_action(quota_kind, port, max_entries, specs)
            messages.append(
                build_flow_add(
                    tables.learn, len(match), match | class_match, cookie, [action], goto_table=tables.pool
                )
            )
        return messages

    def _build_learn_action(
        self, quota_kind: QuotaKind, port: int, max_entries: int, specs: tuple[LearnSpec, ...]
    ) -> Any:
        cookie = build_cookie(CookieKind.COUNT, port, quota_kind)
        return build_learn_action(
            self.tables.count, cookie, max_entries, specs, idle_timeout=self.idle_timeout,
            loaded_bit=("reg7", 0),  # a no-op, because dump-flows shows an entry without actions as "drop"
            flags=NX_LEARN_F_SEND_FLOW_REM,
        )  # fmt: skip


def build_syn_learn_action(match: Match, max_entries: int, timeout: int) -> Any:
    """Return the action that records a SYN of `match` for `timeout` seconds, among at most `max_entries`.

    The learned entry sets METADATA_RETRANSMISSION for each later SYN of the same connection.
    """
    protocol_match = {"eth_type": match["eth_type"], "ip_proto": TCP}
    specs = next(specs for template_match, specs in _LEARN_TEMPLATES if template_match == protocol_match)
    return build_learn_action(
        OVS_TABLES.syn,
        build_cookie(CookieKind.CONNECTION),
        max_entries,
        tuple(spec for spec in specs if spec[0] != "metadata"),
        hard_timeout=timeout,
        loaded_bit=("metadata", METADATA_RETRANSMISSION.bit_length() - 1),
    )


def build_learn_probe() -> list[Message]:
    """Return messages that a switch accepts only if it supports `OvsPipeline`.

    The group stays installed, and the flow entry matches no packet.
    """
    match, specs = _LEARN_TEMPLATES[0]
    learn_action = build_learn_action(
        OVS_TABLES.count, build_cookie(CookieKind.COUNT), 1, specs, loaded_bit=("reg7", 0)
    )
    actions, cookie = [learn_action, *_build_count_actions()], build_cookie(CookieKind.PORT)
    buckets = [parser.OFPBucket(1, actions=[])]
    return [
        parser.OFPGroupMod(None, ofp.OFPGC_ADD, ofp.OFPGT_SELECT, GROUP_ID, buckets),
        build_flow_add(OVS_TABLES.learn, 1, match | {"reg7": 0}, cookie, actions, hard_timeout=1),
    ]


def _build_visited_action() -> Any:
    """Return the action that prevents double counting. It is also the no-op of otherwise empty entries.

    dump-flows shows an entry without actions as "drop".
    """
    return parser.OFPActionSetField(reg7=1)


def _build_count_actions() -> list[Any]:
    """Return actions that look the packet up in the counting table, including the entry that it just created.

    That requires recirculation. A select group forces it by requesting the packet's hash and, unlike `ct`,
    also accepts ARP and fragments.
    """
    return [parser.OFPActionGroup(GROUP_ID), build_resubmit_action(OVS_TABLES.count)]

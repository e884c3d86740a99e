"""The built-in MAC-learning switch. It floods and receives only on edge ports and spanning tree trunks."""

from collections.abc import Iterable

from ryu_app.framework import parser
from ryu_app.openflow.cookies import CookieKind, build_cookie
from ryu_app.openflow.parameters import MAC_TIMEOUT_SECONDS, MAX_MACS_PER_PORT
from ryu_app.openflow.pipeline import Pipeline
from ryu_app.openflow.tables import (
    STANDARD_TABLES,
    LearnSpec,
    Message,
    build_controller_action,
    build_flow_add,
    build_flow_delete,
    build_learn_action,
)

_MAC_LEARN_SPECS: tuple[LearnSpec, ...] = (("vlan_tci", 13, "vlan_tci"), ("eth_dst", 48, "eth_src"))
_MULTICAST = ("01:00:00:00:00:00", "01:00:00:00:00:00")
_LINK_LOCAL = ("01:80:c2:00:00:00", "ff:ff:ff:ff:ff:f0")  # a bridge must not forward these
# The tables whose misses the built-in forwarding takes. Apps such as rest_qos pass all traffic to table 1.
FALLBACK_TABLES = (0, 1)
_COOKIE = build_cookie(CookieKind.FORWARD)


def build_base_entries(pipeline: Pipeline, has_chained_miss: bool) -> list[Message]:
    """Return the port-independent forwarding entries for `pipeline`.

    If `has_chained_miss`, another app's table-miss entry in table 0 leads to table 1, and is kept.
    """
    tables = pipeline.tables
    messages = [
        build_flow_add(tables.eth_src, 0, {}, _COOKIE),
        # Drop multicast sources, or the broadcast address could be learned at a host's port.
        build_flow_add(tables.eth_src, 3, {"eth_src": _MULTICAST}, _COOKIE),
        build_flow_add(tables.eth_dst, 20, {"eth_dst": _LINK_LOCAL}, _COOKIE),
    ]
    if pipeline.has_learn:  # at the lowest priority, so that the user's entries take precedence
        cookie = build_cookie(CookieKind.FALLBACK)
        messages += [
            build_flow_add(table_id, 0, {}, cookie, goto_table=tables.eth_src)
            for table_id in FALLBACK_TABLES[has_chained_miss:]
        ]
    return messages


def build_port_entry(pipeline: Pipeline, port: int) -> Message:
    """Return the entry of `pipeline` that accepts frames from `port` and learns their source MACs."""
    tables, action = pipeline.tables, build_controller_action()
    if pipeline.has_learn:
        action = build_learn_action(
            tables.eth_dst,
            build_cookie(CookieKind.LEARNED_MAC, port),
            MAX_MACS_PER_PORT,
            _MAC_LEARN_SPECS,
            hard_timeout=MAC_TIMEOUT_SECONDS,
        )
    cookie = build_cookie(CookieKind.FORWARD, port)
    return build_flow_add(tables.eth_src, 1, {"in_port": port}, cookie, [action], goto_table=tables.eth_dst)


def build_flood_entry(pipeline: Pipeline, ports: Iterable[int]) -> Message:
    """Return the entry of `pipeline` that floods frames with an unknown destination to `ports`."""
    actions = [parser.OFPActionOutput(port) for port in sorted(ports)]
    return build_flow_add(pipeline.tables.eth_dst, 0, {}, _COOKIE, actions)


def build_mac_entries(port: int, mac: str, vlan_vid: int) -> list[Message]:
    """Return FlowMods that move `mac` in `vlan_vid` to `port`, for a switch without `learn`."""
    tables, cookie, timeout = STANDARD_TABLES, build_cookie(CookieKind.LEARNED_MAC, port), MAC_TIMEOUT_SECONDS
    src_match = {"eth_src": mac, "vlan_vid": vlan_vid, "in_port": port}
    dst_match = {"eth_dst": mac, "vlan_vid": vlan_vid}
    output_action = parser.OFPActionOutput(port)
    return [
        build_flow_delete(CookieKind.LEARNED_MAC, eth_src=mac, vlan_vid=vlan_vid),
        build_flow_add(tables.eth_src, 2, src_match, cookie, goto_table=tables.eth_dst, hard_timeout=timeout),
        build_flow_add(tables.eth_dst, 10, dst_match, cookie, [output_action], hard_timeout=timeout),
    ]


def build_mac_flush(mac: str | None) -> list[Message]:
    """Return FlowMods that delete the learned entries of `mac`, or of all MACs if it is None."""
    if mac is None:
        return [build_flow_delete(CookieKind.LEARNED_MAC)]
    return [
        build_flow_delete(CookieKind.LEARNED_MAC, eth_src=mac),
        build_flow_delete(CookieKind.LEARNED_MAC, eth_dst=mac),
    ]

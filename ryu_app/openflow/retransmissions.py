"""The victim rule on a standard switch, which can neither match TCP flags nor `learn`.

The rule meters all packets to its service and copies them to the controller. The controller exempts each
connection that is established or that retransmits its SYN.
"""

from collections import OrderedDict

from detectors.events import Block
from detectors.simulation.parameters import MAX_RECORDED_SYNS, RETRANSMISSION_RATE_FACTOR, SYN_TIMEOUT_SECONDS
from ryu_app.framework import ofp, parser
from ryu_app.openflow.block_entries import get_priority
from ryu_app.openflow.cookies import FIRST_PACKET_REQUEST, CookieKind, build_cookie
from ryu_app.openflow.packet_in import PacketIn, parse_connection
from ryu_app.openflow.parameters import MAX_NEW_ENTRIES_PER_SECOND
from ryu_app.openflow.tables import STANDARD_TABLES, Message, build_flow_add


class RetransmissionFilter:
    """Builds the exemptions of the victim rules of one switch. They expire after `idle_timeout`."""

    def __init__(self, idle_timeout: int) -> None:
        self._idle_timeout = idle_timeout
        self._syn_times: OrderedDict[object, float] = OrderedDict()
        self._current_second = 0
        self._exempted_keys: set[object] = set()  # in the current second

    def handle_packet(self, now: float, packet: PacketIn, block: Block) -> list[Message]:
        """Return the messages that pass the connection of `packet`, which `block` meters, if it qualifies."""
        if not (connection := parse_connection(packet.frame)):
            return []
        match, packet_flags = connection
        key, is_syn = tuple(match.values()), packet_flags & FIRST_PACKET_REQUEST
        if is_syn and now - self._syn_times.get(key, -SYN_TIMEOUT_SECONDS) >= SYN_TIMEOUT_SECONDS:
            self._syn_times[key] = now
            if len(self._syn_times) > MAX_RECORDED_SYNS:
                self._syn_times.popitem(last=False)
            return []
        if int(now) != self._current_second:
            self._current_second, self._exempted_keys = int(now), set()
        max_count = min(RETRANSMISSION_RATE_FACTOR * block.rule.rate, MAX_NEW_ENTRIES_PER_SECOND)
        if key in self._exempted_keys or len(self._exempted_keys) >= max_count:
            return []
        self._exempted_keys.add(key)
        exemption = build_flow_add(
            STANDARD_TABLES.mark,
            get_priority(block) + 1,
            match | {"in_port": packet.in_port},
            build_cookie(CookieKind.CONNECTION, block.id),
            goto_table=STANDARD_TABLES.classify,
            idle_timeout=self._idle_timeout,
        )
        if not is_syn or len(packet.frame) < packet.total_len:
            return [exemption]
        actions = [parser.OFPActionOutput(ofp.OFPP_TABLE)]  # the meter has probably dropped this SYN too
        packet_out = parser.OFPPacketOut(None, ofp.OFP_NO_BUFFER, packet.in_port, actions, packet.frame)
        return [exemption, parser.OFPBarrierRequest(None), packet_out]

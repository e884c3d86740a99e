"""Detects Open vSwitch's hidden in-band entries, which forward traffic to the controller's address and port.

They precede every OpenFlow entry, so that traffic is neither counted nor blocked, and no request lists them.
The probe injects two frames into table 0. Only those that no hidden entry matches return as packet-ins.
"""

from ipaddress import ip_address

import dpkt

from detectors.flows.records import TCP
from ryu_app.framework import ofp, parser
from ryu_app.openflow.channel import Channel
from ryu_app.openflow.lldp import PROBE_SOURCE_MAC
from ryu_app.openflow.parameters import IN_BAND_CHECK_INTERVAL_SECONDS, IN_BAND_CONFIRMATIONS
from ryu_app.openflow.tables import ETH_TYPE_IPV4

IN_BAND_FAULT = (
    "uses in-band control, so a blocked host can still send to the controller's port, uncounted; "
    "run: ovs-vsctl set controller BRIDGE connection_mode=out-of-band"
)
# The hidden entries discard a frame to this link-local address, if it comes from a port such as LOCAL.
_ETHERNET_HEADER = bytes.fromhex(f"0180c200000e {PROBE_SOURCE_MAC.replace(':', '')} {ETH_TYPE_IPV4:04x}")


class InBandProbe:
    """Probes the switch of `channel`, which has connected to `controller_address`, a (host, port) pair."""

    def __init__(self, channel: Channel, controller_address: tuple[str, int]) -> None:
        address = ip_address(controller_address[0])
        address = getattr(address, "ipv4_mapped", None) or address
        self._channel, self._frames = channel, []
        if address.version == 4:  # Open vSwitch has no in-band control over IPv6
            segments = (dpkt.tcp.TCP(sport=0, dport=port, flags=0) for port in (controller_address[1], 0))
            packets = (dpkt.ip.IP(dst=address.packed, p=TCP, data=segment) for segment in segments)
            self._frames = [_ETHERNET_HEADER + bytes(packet) for packet in packets]
        self._next_check_time, self._missed_count = 0.0, 0

    @property
    def is_in_band(self) -> bool:
        """Whether the last checks found the hidden entries."""
        return self._missed_count >= IN_BAND_CONFIRMATIONS

    def send_probes(self, now: float) -> None:
        """Inject the frame to the controller's port and then the reference frame, if that is due at `now`."""
        if now >= self._next_check_time:
            self._next_check_time = now + IN_BAND_CHECK_INTERVAL_SECONDS
            actions = [parser.OFPActionOutput(ofp.OFPP_TABLE)]
            self._channel.send_messages(
                [
                    parser.OFPPacketOut(None, ofp.OFP_NO_BUFFER, ofp.OFPP_LOCAL, actions, frame)
                    for frame in self._frames
                ]
            )

    def handle_frame(self, frame: bytes) -> None:
        """Process the `frame` of a packet-in from the entry for these probes."""
        if self._frames and frame.startswith(self._frames[0]):
            self._missed_count = -1  # the reference frame follows
        elif self._frames and frame.startswith(self._frames[1]):
            self._missed_count += 1
            if 0 < self._missed_count < IN_BAND_CONFIRMATIONS:
                self._next_check_time = 0.0

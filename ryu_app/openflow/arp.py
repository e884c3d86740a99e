"""The frame that repairs a poisoned ARP cache."""

import struct
from socket import inet_aton

from detectors.flows.addresses import parse_mac
from ryu_app.messages import ArpAnnouncement
from ryu_app.openflow.tables import ETH_TYPE_ARP, ETH_TYPE_IPV4

_ETH_TYPE_VLAN = 0x8100
_ARP_REQUEST_HEADER = struct.pack("!HHHBBH", ETH_TYPE_ARP, 1, ETH_TYPE_IPV4, 6, 4, 1)
_MIN_FRAME_BYTES = 60


def build_arp_announcement(announcement: ArpAnnouncement) -> bytes:
    """Return `announcement` as a gratuitous ARP request, which updates a cache entry and gets no reply."""
    recipient_mac, mac = (
        parse_mac(text).to_bytes(6) for text in (announcement.recipient_mac, announcement.mac)
    )
    vlan_tag = struct.pack("!HH", _ETH_TYPE_VLAN, announcement.vlan) if announcement.vlan else b""
    ip = inet_aton(announcement.ip)
    frame = recipient_mac + mac + vlan_tag + _ARP_REQUEST_HEADER + mac + ip + bytes(6) + ip
    return frame.ljust(_MIN_FRAME_BYTES, b"\0")

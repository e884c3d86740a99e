"""Which hosts are told the true binding after an ARP spoofer is blocked."""

import dpkt
import numpy as np
import pytest

from detectors.baseline.hosts import Host, HostTable
from detectors.flows.addresses import BROADCAST_MAC, format_mac, parse_ip
from detectors.flows.records import ARP, ENTRY
from detectors.rules import Rule
from detectors.selector import HostSelector
from ryu_app.messages import ArpAnnouncement
from ryu_app.openflow.arp import build_arp_announcement
from ryu_app.workers.arp_repair import iter_arp_repairs

SPOOFER_RULE = Rule("drop", 1, 1, mac=format_mac(1), protocol=ARP)


@pytest.mark.parametrize(
    ("claimed_ip", "dst_mac", "expected_ports"),
    [
        ("10.0.0.2", 3, [3]),
        ("10.0.0.2", BROADCAST_MAC, [3, 4]),
        ("10.0.0.1", BROADCAST_MAC, []),  # its own address
        ("10.0.0.99", 3, []),  # the owner is unknown
    ],
)
def test_only_recipients_of_false_claims_are_told_the_owner(claimed_ip, dst_mac, expected_ports):
    hosts = HostTable(HostSelector())
    for port, ip in enumerate(("10.0.0.1", "10.0.0.2", "10.0.0.3", "10.0.0.4", "10.0.9.5"), 1):
        hosts.add_host(Host(1, port, format_mac(port), ip, 0, 0, is_on_link=True))
    hosts.add_host(Host(1, 1, format_mac(9), "10.0.0.2", 5, 5, is_on_link=True))  # at the spoofer's port
    entries = np.zeros(1, ENTRY)
    entries[["switch", "port", "mac", "dst_mac", "proto", "vlan"]] = 1, 1, 1, dst_mac, ARP, 7
    entries["src_hi"], entries["src_lo"] = parse_ip(claimed_ip)
    assert list(iter_arp_repairs(SPOOFER_RULE, entries, hosts)) == [
        ArpAnnouncement((1, port), 7, format_mac(port), claimed_ip, format_mac(2)) for port in expected_ports
    ]


def test_announcement_is_gratuitous_request_in_vlan_of_claim():
    announcement = ArpAnnouncement((1, 3), 7, format_mac(3), "10.0.0.2", format_mac(2))
    frame = dpkt.ethernet.Ethernet(build_arp_announcement(announcement))
    assert (frame.dst[-1], frame.src[-1], frame.vlan_tags[0].id) == (3, 2, 7)
    assert (frame.data.op, frame.data.sha) == (dpkt.arp.ARP_OP_REQUEST, frame.src)
    assert frame.data.spa == frame.data.tpa == bytes([10, 0, 0, 2])

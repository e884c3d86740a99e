"""Finds the ARP cache entries that a blocked spoofer has poisoned. Linux would keep them for up to 53 s."""

from collections.abc import Iterator

import numpy as np

from detectors.baseline.hosts import Host, HostTable, get_subnet
from detectors.flows.addresses import BROADCAST_MAC, format_ip, format_mac, parse_mac
from detectors.flows.records import ARP, Records
from detectors.rules import Rule
from ryu_app.messages import ArpAnnouncement


def is_arp_drop(rule: Rule) -> bool:
    """Return whether `rule` drops only the ARP of one MAC, as the rule against a spoofer does."""
    return rule.action == "drop" and rule.protocol == ARP and rule.mac is not None


def iter_arp_repairs(rule: Rule, entries: Records, hosts: HostTable) -> Iterator[ArpAnnouncement]:
    """Yield the true binding for each recipient of each false claim that the ARP drop `rule` now prevents.

    The claims are read from `entries`, the ENTRY records of a poll. An address whose owner is not in `hosts`
    is skipped, and no binding at the spoofer's port is trusted.
    """
    is_claim = (entries["proto"] == ARP) & (entries["mac"] == parse_mac(rule.mac or "0"))
    is_claim &= (entries["switch"] == rule.switch) & (entries["port"] == rule.port)
    for *address, dst_mac, vlan in np.unique(
        entries[is_claim][["src_hi", "src_lo", "dst_mac", "vlan"]]
    ).tolist():
        ip = format_ip(*address)
        owners = [host for host in hosts.list_bindings(ip) if _is_trusted(host, rule)]
        if not owners or rule.src not in (None, ip):
            continue
        owner = max(owners, key=lambda host: host.last_seen)
        if dst_mac == BROADCAST_MAC:
            recipients = [host for host in hosts if get_subnet(host.ip) == get_subnet(ip)]
        else:
            recipients = hosts.list_bindings(format_mac(dst_mac))
        # The frame has the owner's MAC, which a switch behind the owner's port would learn on its uplink.
        interfaces = (
            (host.switch_port, str(host.mac))
            for host in recipients
            if _is_trusted(host, rule) and host.switch_port != owner.switch_port
        )
        for switch_port, recipient_mac in dict.fromkeys(interfaces):
            yield ArpAnnouncement(switch_port, vlan, recipient_mac, ip, str(owner.mac))


def _is_trusted(host: Host, rule: Rule) -> bool:
    return host.is_on_link and host.mac not in (None, rule.mac) and host.switch_port != rule.switch_port

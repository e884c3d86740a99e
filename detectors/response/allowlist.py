"""The allowlist: hosts that are never blocked, and services of a host that pass every rule."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from detectors.baseline.hosts import HostTable
from detectors.flows.addresses import format_ip
from detectors.flows.records import ARP, ICMP6, Records
from detectors.response.detection import BlockTarget, build_arp_exemption
from detectors.rules import Exemption, Rule, RuleScope, contains_network, match_rule
from detectors.selector import AllowEntry, HostSelector, parse_allow_entries


class Allowlist:
    """The parsed `entries` of the option `allow`. `hosts` tells who owns an address."""

    def __init__(self, entries: Iterable[str], hosts: HostTable) -> None:
        parsed = parse_allow_entries(entries)
        self._hosts = hosts
        self._whole_hosts = HostSelector(entry.source for entry in parsed if entry.is_whole_host)
        self._networks = tuple(map(str, self._whole_hosts.networks))
        self._has_whole_hosts = any(entry.is_whole_host for entry in parsed)
        self._services = [
            (HostSelector([entry.source]), entry) for entry in parsed if not entry.is_whole_host
        ]

    def matches_offender(self, target: BlockTarget) -> bool:
        """Return whether an entry names the whole offender of `target`, or a host that its rule drops."""
        rule, selector = target.rule, self._whole_hosts
        if selector.matches_host(switch_port=rule.switch_port, mac=target.mac, ip=target.ip):
            return True
        if not self._has_whole_hosts or rule.action != "drop":
            return False
        if rule.src and "/" in rule.src:
            return any(contains_network(network, rule.src) for network in self._networks)
        if rule.src and self._hosts.is_gateway(rule.switch_port, rule.mac):
            return False
        # Only the first binding counts, so verifying a neighbour's allowlisted address gives no exemption.
        return any(
            rule.mac in (None, host.mac)
            and selector.matches_host(mac=host.mac, ip=host.ip)
            and (self._hosts.find_first_binding(host.ip) or host).switch_port == host.switch_port
            for host in self._hosts.list_port_hosts(rule.switch_port)
        )

    def find_allowed_flows(self, rows: Records) -> NDArray[np.bool_]:
        """Return a mask of the FLOW records `rows` that an entry for a service or a target covers."""
        is_allowed = np.zeros(len(rows), np.bool_)
        for selector, entry in self._services:
            src, mac = _get_network(selector), next(iter(selector.macs), None)
            pattern = Rule(
                "drop", 0, 0, mac, src, entry.dst, protocol=entry.protocol, dst_port=entry.dst_port
            )
            is_match = match_rule(pattern, rows)
            for switch, port in selector.switch_ports:
                is_match &= (rows["switch"] == switch) & (rows["port"] == port)
            is_allowed |= is_match
        senders = rows[["switch", "port", "src_hi", "src_lo"]]
        for index in np.flatnonzero(is_allowed & (rows["mac"] != 0)):  # spoofing an address exempts nobody
            switch, port, *address = senders[index].item()
            owner = self._hosts.find_first_binding(format_ip(*address))
            is_allowed[index] = owner is None or owner.switch_port == (switch, port)
        return is_allowed

    def apply_exemptions(self, target: BlockTarget) -> Rule:
        """Return the rule of `target` with the exemptions of this allowlist, in place of any earlier ones."""
        rule = target.rule
        has_many_senders = rule.action == "limit" or "/" in (rule.src or "")
        # The allowlist's networks are in CIDR notation, and a rate limit's known clients are not.
        clients = tuple(address for address in rule.exempt_networks if "/" not in address)
        networks = self._networks if has_many_senders else ()
        exemptions = tuple(dict.fromkeys(self._iter_exemptions(target)))
        return replace(rule, exempt_networks=networks + clients, exemptions=exemptions)

    def _iter_exemptions(self, target: BlockTarget) -> Iterator[Exemption]:
        rule = target.rule
        arp_exemption = build_arp_exemption(rule, target.ip)
        if (rule.src or target.ip) and arp_exemption in rule.exemptions:
            yield arp_exemption
        for selector, entry in self._services:
            src = _get_network(selector)
            is_offender = selector.matches_host(switch_port=rule.switch_port, mac=target.mac, ip=target.ip)
            is_one_of_senders = src is not None and target.ip is None and _is_overlapping(rule.src, src)
            if not (is_offender or is_one_of_senders) or not _is_overlapping_entry(rule, entry):
                continue
            yield Exemption(src, entry.dst, entry.protocol, entry.dst_port)
            if rule.protocol is None and rule.scope != RuleScope.VICTIM:  # the traffic needs its next hop
                address = entry.dst or src
                if not address or ":" not in address:
                    yield Exemption(src, protocol=ARP)
                if not address or ":" in address:
                    yield Exemption(protocol=ICMP6)


def _get_network(selector: HostSelector) -> str | None:
    return str(selector.networks[0]) if selector.networks else None


def _is_overlapping(first: str | None, second: str | None) -> bool:
    return contains_network(first, second) or contains_network(second, first)


def _is_overlapping_entry(rule: Rule, entry: AllowEntry) -> bool:
    pairs = ((rule.protocol, entry.protocol), (rule.dst_port, entry.dst_port))
    return _is_overlapping(rule.dst, entry.dst) and all(None in pair or pair[0] == pair[1] for pair in pairs)

"""The predicates that the table of rule scopes tests: who sent a flow, and how far the attack reaches."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from ipaddress import ip_address
from typing import Any

import numpy as np

from detectors.baseline.hosts import Host, HostTable, get_subnet
from detectors.baseline.site import SiteBaseline
from detectors.events import AttackKind
from detectors.flows.ports import get_port_rank
from detectors.flows.records import UDP, VERIFIED_BY_ARP, VERIFIED_BY_RESPONSE, Matrix, Records
from detectors.response import parameters
from detectors.response.block_table import BlockTable
from detectors.response.classification import get_feature
from detectors.response.detection import FlowHeaders
from detectors.response.evidence import EvidenceScope
from detectors.rules import Rule, SwitchPort, match_rule


@dataclass
class SourceFacts:
    """Named predicates on the source of the FLOW record `row`. Each is computed once, on first use."""

    row: Any
    hosts: HostTable
    is_pooled: bool = False  # the evidence is pooled over new source addresses, which may be spoofed
    is_answered_via_mac: bool = False  # responses to the source address are sent to the source MAC
    is_server: Callable[[str], bool] = lambda ip: False  # whether an address has served a client

    @cached_property
    def flow(self) -> FlowHeaders:
        """The headers of `row`."""
        return FlowHeaders.from_row(self.row)

    @cached_property
    def is_gateway(self) -> bool:
        """Whether the source MAC is a router's."""
        return self.hosts.is_gateway(self.flow.switch_port, self.flow.mac)

    @cached_property
    def binding(self) -> Host | None:
        """The binding of the source MAC and address to the ingress port, if it is verified."""
        return self.hosts.find_host(self.flow.switch_port, self.flow.mac, self.flow.src)

    @cached_property
    def is_verified_host(self) -> bool:
        """Whether the source MAC and address are verified together at the ingress port, and no router's."""
        return self.binding is not None and not self.is_gateway

    @cached_property
    def address_owner(self) -> Host | None:
        """The earliest binding of the source address."""
        return self.hosts.find_first_binding(self.flow.src) if self.flow.mac else None

    @cached_property
    def is_address_bound_elsewhere(self) -> bool:
        """Whether the source address was first verified at another port."""
        return self.address_owner is not None and self.address_owner.switch_port != self.flow.switch_port

    @cached_property
    def is_in_target_subnet(self) -> bool:
        """Whether source and target share a subnet, in which case no router lies between them."""
        return get_subnet(self.flow.src) == get_subnet(self.flow.dst)

    @cached_property
    def local_hosts(self) -> list[Host]:
        """The hosts verified at the ingress port, without those whose MAC was first verified elsewhere."""
        port_hosts = self.hosts.list_port_hosts(self.flow.switch_port)
        if not self.is_address_bound_elsewhere:  # otherwise a host that has moved would count as spoofed
            return port_hosts
        return [
            host
            for host in port_hosts
            if (self.hosts.find_first_binding("", host.mac) or host).switch_port == self.flow.switch_port
        ]

    @cached_property
    def mac_bindings(self) -> list[Host]:
        """The `local_hosts` that have the source MAC; none if that is a router's."""
        return [] if self.is_gateway else [host for host in self.local_hosts if host.mac == self.flow.mac]

    @cached_property
    def mac_owner_ip(self) -> str | None:
        """The current address of the host that has the source MAC."""
        return self.hosts.find_current_address(self.flow.switch_port, self.flow.mac)

    @cached_property
    def may_be_forwarded(self) -> bool:
        """Whether the source address is one that a router with the source MAC could forward."""
        subnet = get_subnet(self.flow.src)
        is_in_own_subnet = any(
            host.is_on_link and get_subnet(host.ip) == subnet for host in self.mac_bindings
        )
        return self.is_gateway or not (self.is_in_target_subnet or is_in_own_subnet)

    @cached_property
    def is_own_address(self) -> bool:
        """Whether the source address can be that of the end host with the source MAC."""
        if self.is_pooled or not self.mac_bindings:
            return False
        if self.is_address_bound_elsewhere:
            return self.binding is not None and self.mac_owner_ip == self.flow.src
        # A temporary IPv6 address, or the first of another family, is not verified yet.
        is_ipv6, subnet = ":" in self.flow.src, get_subnet(self.flow.src)
        subnets = {get_subnet(host.ip) for host in self.mac_bindings if (":" in host.ip) == is_ipv6}
        return self.binding is not None or not subnets - {"fe80::/64"} or (is_ipv6 and subnet in subnets)

    @cached_property
    def is_spoofing_host(self) -> bool:
        """Whether the source MAC is an end host's, and the source address is not its own."""
        if not self.mac_bindings or self.is_own_address:
            return False
        if not self.may_be_forwarded:
            return True
        if self.is_answered_via_mac or self.is_address_bound_elsewhere:
            return False
        # A router that has forwarded little is verified only by ARP, as a resolver or under a remote address.
        target_subnet = get_subnet(self.flow.dst)
        return any(
            host.verification != VERIFIED_BY_ARP
            and not (host.verification == VERIFIED_BY_RESPONSE and self._may_be_resolver(host))
            and (host.is_on_link or get_subnet(host.ip) == target_subnet or not ip_address(host.ip).is_global)
            for host in self.mac_bindings
        )

    def _may_be_resolver(self, host: Host) -> bool:
        return not self.row["reply_mac"] and self.is_server(host.ip)

    @cached_property
    def is_spoofing_neighbour(self) -> bool:
        """Whether the source is an address of the target's subnet, whose responses go to another MAC."""
        is_answered_elsewhere = self.row["reply_mac"] and self.row["reply_mac"] != self.row["mac"]
        is_unknown_sender = not (self.is_gateway or self.mac_bindings or self.is_answered_via_mac)
        return bool(is_answered_elsewhere and is_unknown_sender and self.is_in_target_subnet)

    @cached_property
    def is_spoofed_mac(self) -> bool:
        """Whether the source MAC is unverified, and attributable to the only host at the ingress port."""
        if self.is_gateway or self.mac_bindings or len({host.mac for host in self.local_hosts}) != 1:
            return False
        if self.hosts.is_gateway(self.flow.switch_port, self.local_hosts[0].mac):
            return False
        # An unverified MAC may be a second host on a hub, unless it is one of many or uses a known address.
        uses_local_address = any(host.ip == self.flow.src for host in self.local_hosts)
        return self.is_pooled or self.is_address_bound_elsewhere or uses_local_address

    @cached_property
    def is_unverified_neighbour(self) -> bool:
        """Whether the ingress port has no router or verified host, and the source is in the target subnet."""
        return not self.is_gateway and not self.local_hosts and self.is_in_target_subnet

    @cached_property
    def is_routed_local_address(self) -> bool:
        """Whether a local host's address arrives from a MAC that may be a router's."""
        return self.is_address_bound_elsewhere and self.may_be_forwarded


@dataclass(kw_only=True)
class AttackFacts(SourceFacts):
    """The predicates on the attack whose evidence has crossed a threshold at `row`."""

    features: Matrix
    kind: AttackKind
    scope: EvidenceScope  # of the accumulator
    is_slow: bool  # the flows' inter-arrival time is too long for a rate limit to have an effect
    interarrival_seconds: float
    has_single_prefix: bool  # all the flows came from one IPv6 /64
    similar_rows: Records  # this poll's evidence for the same accumulator
    counted_rows: Records  # this poll's evidence for all accumulators
    entries: Records  # this poll's ENTRY records
    baseline: SiteBaseline
    block_table: BlockTable
    is_host_suspected: Callable[[SwitchPort, str], bool]

    @cached_property
    def is_owner_suspected(self) -> bool:
        """Whether the host of `address_owner` is suspected at its own port."""
        owner = self.address_owner
        return owner is not None and self.is_host_suspected(owner.switch_port, owner.ip)

    @cached_property
    def is_rotating_prefix(self) -> bool:
        """Whether the sources are new addresses of one remote /64, which one host can own whole."""
        return self.is_pooled and self.has_single_prefix and not self.is_in_target_subnet

    @cached_property
    def is_one_of_many_reflectors(self) -> bool:
        """Whether several sources at the ingress port flood the target from the same UDP service port."""
        if self.row["proto"] != UDP or get_port_rank(self.row["sport"]) == 2:
            return False
        is_similar = np.ones(len(self.counted_rows), np.bool_)
        for field in ("switch", "port", "dst_lo", "proto", "sport"):
            is_similar &= self.counted_rows[field] == self.row[field]
        sources = self.counted_rows[is_similar]
        return len(np.unique(sources["src_hi"] ^ sources["src_lo"])) >= parameters.MIN_REFLECTORS

    @cached_property
    def sender_ip(self) -> str | None:
        """The address that names the sender of a flow that is not known to be spoofed."""
        if self.is_rotating_prefix or (self.is_address_bound_elsewhere and not self.is_own_address):
            return None
        return self.mac_owner_ip if self.is_own_address and not self.binding else self.flow.src

    @cached_property
    def sender_network(self) -> str:
        """The source address or network that a rule against the sender matches."""
        return get_subnet(self.flow.src) if self.is_rotating_prefix else self.flow.src

    @cached_property
    def narrow_rule_count(self) -> int:
        """The sender's active rules, none of which stopped this attack."""
        offender = self.flow.switch_port, self.sender_ip or self.sender_network
        return self.block_table.count_escalating_rules(offender)

    @cached_property
    def is_protected_server(self) -> bool:
        """Whether the sender serves others, and has not exhausted its narrow rules."""
        has_rules_left = self.narrow_rule_count < parameters.MAX_NARROW_RULES_PER_SERVER
        return has_rules_left and self.baseline.services.is_server(self.flow.src)

    @cached_property
    def is_service_sweep(self) -> bool:
        """Whether the attack is aimed at one service of several hosts."""
        if not self.kind.is_scan:
            rows = self.similar_rows
            is_service = (rows["proto"] == self.row["proto"]) & (rows["dport"] == self.row["dport"])
            return self.has_many_targets and bool(is_service.mean() >= parameters.MIN_SWEEP_SERVICE_FRACTION)
        failed_count = get_feature(self.features, "sender_failed_services_900")
        service_count = get_feature(self.features, "sweep_failed_services_900")
        is_single_service = service_count >= parameters.MIN_SWEEP_SERVICE_FRACTION * failed_count
        return self.kind is AttackKind.HOST_SCAN and is_single_service

    @cached_property
    def has_many_targets(self) -> bool:
        """Whether a substantial part of the attack is aimed at other hosts than the target of `row`."""
        is_on_target = self.similar_rows["dst_lo"] == self.row["dst_lo"]
        counts: list[tuple[float, float]] = [(len(is_on_target), int(is_on_target.sum()))]
        if self.kind is AttackKind.PORT_SCAN:  # a poll may hold only a few of its probes
            failed_count = get_feature(self.features, "sender_failed_services_60")
            counts.append((failed_count, get_feature(self.features, "peers_failed_services_60")))
        return self.kind.is_sweep or any(
            round(total - on_target) >= parameters.MIN_OTHER_TARGET_FLOWS
            and total - on_target >= parameters.MIN_OTHER_TARGET_FRACTION * total
            for total, on_target in counts
        )

    @cached_property
    def is_overloading_switch(self) -> bool:
        """Whether the sender is still creating flow entries, for one service, faster than a switch should."""
        if self.row["served"] or self.kind.is_scan:
            return False
        is_flood = ~self.entries["reset"] & (self.entries["opener"] == self.row["is_request"])
        for field in ("switch", "port", "src_lo", "dst_lo", "proto"):
            is_flood &= self.entries[field] == self.row[field]
        if not len(ages := self.entries["age"][is_flood]):
            return False
        # A loaded switch creates entries late. A short burst gets no such allowance, since it may be over.
        window_seconds, newest_age = parameters.OVERLOAD_WINDOW_SECONDS, ages.min()
        is_current = newest_age <= min(np.ptp(ages), parameters.MAX_ENTRY_DELAY_SECONDS)
        new_count = np.count_nonzero(ages <= newest_age * is_current + window_seconds)
        return bool(new_count >= parameters.OVERLOAD_CONNECTION_RATE * window_seconds)

    @cached_property
    def is_carpet_flood(self) -> bool:
        """Whether a fast flood is spread over many addresses of the target's subnet."""
        rows = self.similar_rows
        is_in_subnet = match_rule(Rule("limit", 0, 0, dst=get_subnet(self.flow.dst)), rows)
        counts = np.unique(rows["dst_lo"][is_in_subnet], return_counts=True)[1]
        has_single_target = counts.max(initial=0) > len(rows) / 2
        return not (self.is_slow or has_single_target) and len(counts) >= parameters.MIN_CARPET_TARGETS

"""Builds the rule of each scope from the facts of an attack."""

from dataclasses import replace

import numpy as np

from detectors.baseline.hosts import get_subnet
from detectors.flows.records import ARP, ICMP, ICMP6, TCP
from detectors.response import parameters
from detectors.response.detection import BlockTarget, FlowHeaders, build_arp_exemption
from detectors.response.facts import AttackFacts, SourceFacts
from detectors.rules import PORT_PROTOCOLS, Rule, RuleScope


def confine_to_service(rule: Rule, flow: FlowHeaders) -> Rule:
    """Return `rule` for the service of `flow` alone. Fragments have port 0, which stands for any port."""
    dst_port = flow.dst_port or None if flow.protocol in PORT_PROTOCOLS else None
    return replace(rule, protocol=flow.protocol, dst_port=dst_port)


def build_port_drop(facts: SourceFacts) -> BlockTarget:
    """Drop the ingress port, and name its only host."""
    switch_port, mac = facts.flow.switch_port, facts.local_hosts[0].mac
    return BlockTarget(Rule("drop", *switch_port), mac, facts.hosts.find_current_address(switch_port, mac))


def build_mac_drop(facts: SourceFacts) -> BlockTarget:
    """Drop the source MAC, and name its host if that is known."""
    flow = facts.flow
    return BlockTarget(Rule("drop", *flow.switch_port, mac=flow.mac), flow.mac, facts.mac_owner_ip)


def build_spoofed_address_drop(facts: SourceFacts) -> BlockTarget:
    """Drop the source address from the source MAC, and name that MAC's host."""
    target = build_mac_drop(facts)
    return replace(target, rule=replace(target.rule, src=facts.flow.src))


def _build_sender_drop(facts: AttackFacts) -> BlockTarget:
    flow = facts.flow
    rule = Rule("drop", *flow.switch_port, mac=flow.mac, src=facts.sender_network)
    return BlockTarget(rule, flow.mac, facts.sender_ip)


def build_host_drop(facts: AttackFacts) -> BlockTarget:
    """Drop the sender: its MAC, or only its address if a router may have forwarded that."""
    target = _build_sender_drop(facts)
    if facts.is_own_address and not facts.may_be_forwarded:
        return replace(target, rule=replace(target.rule, src=None))
    return target


def build_target_drop(facts: AttackFacts) -> BlockTarget:
    """Drop the sender's traffic to the target."""
    target = _build_sender_drop(facts)
    return replace(target, rule=replace(target.rule, dst=facts.flow.dst))


def exempt_arp(facts: AttackFacts, target: BlockTarget) -> BlockTarget:
    """Return `target`, with ARP exempt if its rule would otherwise hide that the attack of `facts` continues.

    Without ARP the sender's kernel discards its packets. So a neighbour's ARP passes, unless it is the attack
    or part of a wide scan, or the attack is slow and its block long anyway.
    """
    rule, flow = target.rule, facts.flow
    is_host_flood = rule.scope == RuleScope.HOST and target.ip is not None and not facts.kind.is_scan
    has_long_block = facts.interarrival_seconds > parameters.MAX_ARP_EXEMPT_INTERARRIVAL_SECONDS
    needs_arp = not (
        has_long_block or facts.is_gateway or flow.protocol == ARP or ":" in f"{flow.dst}{target.ip}"
    )
    if not needs_arp or not (is_host_flood or rule.scope == RuleScope.TARGET):
        return target
    return replace(target, rule=replace(rule, exemptions=(build_arp_exemption(rule, target.ip),)))


def build_target_protocol_drop(facts: AttackFacts) -> BlockTarget:
    """Drop the sender's traffic to the target in the attack's protocol."""
    target = _build_sender_drop(facts)
    return replace(target, rule=replace(target.rule, dst=facts.flow.dst, protocol=facts.flow.protocol))


def build_service_drop(facts: AttackFacts) -> BlockTarget:
    """Drop the sender's use of the attacked service, on any target."""
    target = _build_sender_drop(facts)
    return replace(target, rule=confine_to_service(target.rule, facts.flow))


def build_victim_limit(facts: AttackFacts) -> BlockTarget:
    """Rate-limit the attacked service of the target, or of its subnet if that has many limits already."""
    subnet = get_subnet(facts.flow.dst)
    limits = facts.block_table.list_victim_rules(facts.flow.switch_port)
    limited_targets = {rule.dst for rule in limits if rule.dst and "/" not in rule.dst} - {facts.flow.dst}
    if sum(get_subnet(dst) == subnet for dst in limited_targets) >= parameters.MAX_LIMITS_PER_SUBNET:
        return build_subnet_limit(facts)
    return _build_limit(facts, facts.flow.dst)


def build_subnet_limit(facts: AttackFacts) -> BlockTarget:
    """Rate-limit the attacked service on the target's whole subnet."""
    return _build_limit(facts, get_subnet(facts.flow.dst))


def _build_limit(facts: AttackFacts, dst: str) -> BlockTarget:
    flow, row = facts.flow, facts.row
    is_request = bool(row["is_request"]) and flow.protocol in (TCP, ICMP, ICMP6)
    rule = Rule("limit", *flow.switch_port, dst=dst, protocol=flow.protocol, new_connections_only=is_request)
    limit_count = sum(
        (other.dst, other.protocol) == (dst, flow.protocol)
        for other in facts.block_table.list_victim_rules(flow.switch_port)
    )
    if flow.protocol not in PORT_PROTOCOLS or limit_count >= parameters.MAX_LIMITS_PER_TARGET:
        return BlockTarget(rule)
    if _is_dominant_port(facts, "dport"):
        return BlockTarget(confine_to_service(rule, flow))
    # A reflection flood comes from one service's port, and goes to any.
    is_reflection = not is_request and row["sport"] and _is_dominant_port(facts, "sport")
    return BlockTarget(replace(rule, src_port=int(row["sport"])) if is_reflection else rule)


def _is_dominant_port(facts: AttackFacts, field: str) -> bool:
    rows = facts.similar_rows
    ports = rows[field][rows["proto"] == facts.row["proto"]]
    match_count = np.count_nonzero(ports == facts.row[field])
    return bool(match_count >= max(min(len(ports), 2), parameters.MIN_DOMINANT_FRACTION * len(ports)))

"""The table that selects the narrowest rule that stops an attack.

`facts` holds its predicates, and `rule_builders` its rules. An uncertain attribution gets a rate limit, not
a drop.
"""

from collections.abc import Callable
from typing import NamedTuple

from detectors.flows.records import ARP
from detectors.response import rule_builders as rules
from detectors.response.detection import BlockTarget
from detectors.response.evidence import EvidenceScope
from detectors.response.facts import AttackFacts


class TargetingCase(NamedTuple):
    """A row of TARGETING_TABLE: if `condition` holds, `build_target` gives the rule; None means no rule."""

    condition: Callable[[AttackFacts], bool]
    build_target: Callable[[AttackFacts], BlockTarget] | None
    reason: str


# The first row whose condition holds applies.
TARGETING_TABLE = (
    # Traffic that is another host's doing.
    TargetingCase(
        lambda facts: facts.is_gateway and facts.flow.protocol == ARP and facts.flow.mac is not None,
        None,
        "a router sends an ARP request for every address that is scanned through it",
    ),
    TargetingCase(
        lambda facts: facts.is_pooled and facts.is_verified_host,
        None,
        "a verified host with few connections is not spoofing, whatever else its target receives",
    ),
    TargetingCase(
        lambda facts: facts.is_routed_local_address and facts.is_owner_suspected,
        None,
        "a router's copy of a local host's traffic is handled at that host's own port",
    ),
    # Spoofing by an end host.
    TargetingCase(
        lambda facts: facts.is_spoofing_host and facts.may_be_forwarded and not facts.is_pooled,
        rules.build_spoofed_address_drop,
        "one remote address does not prove that the MAC is no router's",
    ),
    TargetingCase(
        lambda facts: facts.is_spoofing_host,
        rules.build_mac_drop,
        "the MAC identifies one host, whichever source address it uses",
    ),
    TargetingCase(
        lambda facts: facts.is_spoofed_mac,
        rules.build_port_drop,
        "the only host at the port spoofs MACs, so no narrower match stops it",
    ),
    TargetingCase(
        lambda facts: facts.is_spoofing_neighbour and not facts.is_pooled,
        rules.build_mac_drop,
        "the address is a neighbour's, which must not be named as the offender",
    ),
    TargetingCase(
        lambda facts: facts.is_slow and facts.is_pooled and facts.is_unverified_neighbour,
        rules.build_mac_drop,
        "a rate limit would have no effect, and no router forwards sources from the target's own subnet",
    ),
    # Many or spoofed sources, through what may be a router.
    TargetingCase(
        lambda facts: facts.scope == EvidenceScope.PORT and facts.is_carpet_flood,
        rules.build_subnet_limit,
        "the flood has no single target, and one rule must do for the subnet",
    ),
    TargetingCase(
        lambda facts: facts.scope == EvidenceScope.PORT,
        None,
        "evidence pooled over a shared port identifies neither a source nor a target",
    ),
    TargetingCase(
        lambda facts: facts.is_pooled and not facts.is_rotating_prefix,
        rules.build_victim_limit,
        "the sources are many or spoofed, and share the port with benign clients",
    ),
    TargetingCase(
        lambda facts: facts.is_routed_local_address or facts.flow.src == facts.flow.dst,
        rules.build_victim_limit,
        "the source address is spoofed, and a drop would penalise its owner",
    ),
    TargetingCase(
        lambda facts: facts.is_one_of_many_reflectors and not facts.is_verified_host,
        rules.build_victim_limit,
        "the servers only answer spoofed queries, and one rule covers them all",
    ),
    # One sender, under its own address or its own /64.
    TargetingCase(
        lambda facts: facts.is_service_sweep and (facts.is_protected_server or not facts.narrow_rule_count),
        rules.build_service_drop,
        "it sweeps one service, which a poller or a peer-to-peer program may do too",
    ),
    TargetingCase(
        lambda facts: facts.is_protected_server and not facts.is_own_address,
        rules.build_target_protocol_drop,
        "the site depends on this remote server, and anybody can spoof its address",
    ),
    TargetingCase(
        lambda facts: facts.is_protected_server and not (facts.kind.is_sweep or facts.is_overloading_switch),
        rules.build_target_drop,
        "its clients must still be served, and may have made it send this",
    ),
    TargetingCase(
        lambda facts: facts.narrow_rule_count > 0, rules.build_host_drop, "it goes on outside its rule"
    ),
    TargetingCase(lambda facts: facts.has_many_targets, rules.build_host_drop, "it attacks several targets"),
    TargetingCase(
        lambda facts: facts.is_overloading_switch,
        rules.build_host_drop,
        "it creates flow entries faster than any client, which harms every host of the switch",
    ),
    TargetingCase(
        lambda facts: True,
        rules.build_target_drop,
        "it attacks one target, and may be a load test or a client of a service that is down",
    ),
)


def select_block_target(facts: AttackFacts) -> BlockTarget | None:
    """Return the rule and the offender for the attack that `facts` describes, or None if no rule applies."""
    case = next(case for case in TARGETING_TABLE if case.condition(facts))
    return rules.exempt_arp(facts, case.build_target(facts)) if case.build_target else None

"""The flow entries and meters of one block.

An entry in the mark table selects the block's traffic, and one in the enforce table drops or meters it.
Dropped traffic skips the counting tables in between, so a flood creates no entries and causes no upcalls.
"""

import math
from collections.abc import Iterator
from functools import partial

from detectors.events import Block
from detectors.flows.records import TCP
from detectors.rules import Rule
from detectors.simulation.enforcement import get_precedence
from detectors.simulation.parameters import (
    MAX_RECORDED_SYNS,
    RETRANSMISSION_RATE_FACTOR,
    SAMPLE_BURST_PACKETS,
    SAMPLE_PACKETS_PER_SECOND,
    SYN_TIMEOUT_SECONDS,
)
from ryu_app.framework import ofp
from ryu_app.openflow.cookies import CookieKind, build_cookie
from ryu_app.openflow.decode import METADATA_BLOCKED, METADATA_RETRANSMISSION
from ryu_app.openflow.matches import iter_rule_matches
from ryu_app.openflow.ovs_pipeline import build_syn_learn_action
from ryu_app.openflow.pipeline import Pipeline
from ryu_app.openflow.tables import (
    Message,
    build_controller_action,
    build_flow_add,
    build_meter_mods,
    build_resubmit_action,
)

_TIER_SIZE = 10_000  # priorities per tier of `get_precedence`


def get_priority(block: Block) -> int:
    """Return the priority of the entries of `block`. Its exemptions have the next higher one.

    It depends on the id, because two blocks can have the same match.
    """
    return (1 + get_precedence(block.rule)) * _TIER_SIZE + 2 * block.id % _TIER_SIZE


def passes_retransmissions(rule: Rule) -> bool:
    """Return whether `rule` passes a retransmitted SYN."""
    return rule.new_connections_only and rule.protocol == TCP


def count_meters(pipeline: Pipeline, rule: Rule) -> int:
    """Return the number of meters that `rule` uses in `pipeline`."""
    return 1 + (pipeline.has_learn and passes_retransmissions(rule))


def build_block_meters(rule: Rule, meter_ids: tuple[int, ...], speed: float) -> Iterator[Message]:
    """Yield the MeterMods that set up `meter_ids` for `rule`, on an engine clock running at `speed`."""
    meters = [(rate, rate) for rate in (rule.rate, RETRANSMISSION_RATE_FACTOR * rule.rate)]
    if rule.action == "drop":
        meters = [(SAMPLE_PACKETS_PER_SECOND, SAMPLE_BURST_PACKETS)]
    for meter_id, (rate, burst_size) in zip(meter_ids, meters, strict=False):
        yield from build_meter_mods(meter_id, rate * speed, burst_size)


def build_block_entries(
    pipeline: Pipeline, block: Block, meter_ids: tuple[int, ...], hard_timeout: int, speed: float
) -> list[Message]:
    """Return the entries of `block` in `pipeline`, which expire after `hard_timeout` seconds.

    A drop without `meter_ids` cannot be sampled, so all its traffic is counted, as that of a limit is.
    `speed` is that of the engine clock.
    """
    rule, tables, priority = block.rule, pipeline.tables, get_priority(block)
    build_entry = partial(build_flow_add, hard_timeout=hard_timeout)
    mark_cookie, sample_cookie, block_cookie = (
        build_cookie(kind, block.id) for kind in (CookieKind.MARK, CookieKind.SAMPLE, CookieKind.BLOCK)
    )
    build_mark = partial(build_entry, tables.mark, priority, metadata_bits=METADATA_BLOCKED)
    build_enforce = partial(
        build_entry, tables.enforce, priority, cookie=block_cookie, flags=ofp.OFPFF_SEND_FLOW_REM
    )
    exempt_matches = {
        str(match): match
        for exemption in rule.list_exemptions()
        for match in iter_rule_matches(rule, pipeline.has_learn, exemption)
    }
    messages = [
        build_entry(tables.mark, priority + 1, match, mark_cookie, goto_table=tables.classify)
        for match in exempt_matches.values()
    ]
    forwarding = pipeline.get_forwarding_instructions()
    for match in iter_rule_matches(rule, pipeline.has_learn):
        marked_match = match | {"metadata": (METADATA_BLOCKED, METADATA_BLOCKED)}
        mark_entry = build_mark(match, mark_cookie, goto_table=tables.classify)
        if rule.action == "drop":
            messages.append(build_enforce(marked_match if exempt_matches else match))
            if meter_ids:
                actions = [build_controller_action()]
                mark_entry = build_mark(
                    match, sample_cookie, actions, meter_id=meter_ids[0], goto_table=tables.enforce
                )
        elif passes_retransmissions(rule) and pipeline.has_learn:
            mask, timeout = METADATA_BLOCKED | METADATA_RETRANSMISSION, math.ceil(SYN_TIMEOUT_SECONDS / speed)
            actions = [build_syn_learn_action(match, MAX_RECORDED_SYNS, timeout), *forwarding["actions"]]
            first_match = match | {"metadata": (METADATA_BLOCKED, mask)}
            messages.append(build_enforce(first_match, actions=actions, meter_id=meter_ids[0]))
            messages.append(
                build_enforce(match | {"metadata": (mask, mask)}, meter_id=meter_ids[1], **forwarding)
            )
            actions = [build_resubmit_action(tables.syn)]
            mark_entry = build_mark(match, mark_cookie, actions, goto_table=tables.classify)
        else:
            messages.append(build_enforce(marked_match, meter_id=meter_ids[0], **forwarding))
            if passes_retransmissions(rule):  # `RetransmissionFilter` inspects the copies
                actions = [build_controller_action()]
                mark_entry = build_mark(match, sample_cookie, actions, goto_table=tables.classify)
        messages.append(mark_entry)
    return messages

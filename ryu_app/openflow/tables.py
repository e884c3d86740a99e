"""The table ids of the pipeline, and builders for the messages and actions that fill the tables."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from ryu_app.framework import ofp, parser
from ryu_app.openflow.cookies import ID_MASK, KIND_MASK, CookieKind, build_cookie
from ryu_app.openflow.parameters import PACKET_IN_MAX_BYTES

type Message = Any
type Match = dict[str, Any]
# A match field of a learned entry: its name, its width in bits, and a constant or the field to copy.
type LearnSpec = tuple[str, int, int | str]

ETH_TYPE_IPV4, ETH_TYPE_ARP, ETH_TYPE_IPV6, ETH_TYPE_LLDP = 0x0800, 0x0806, 0x86DD, 0x88CC
MAX_TIMEOUT_SECONDS = 0xFFFF  # idle and hard timeouts are 16-bit fields
REG7_LEARNED = 1 << 1  # the bit of reg7 that is set if the last `learn` was within its limit

_NXAST_LEARN2 = 45
NX_LEARN_F_SEND_FLOW_REM, _NX_LEARN_F_WRITE_RESULT = 1, 4


@dataclass(frozen=True, slots=True)
class TableIds:
    """The id of each table, in pipeline order."""

    ingress: int  # sends probes to the controller; only edge ports continue to the counting tables
    mark: int
    classify: int
    learn: int
    pool: int
    count: int
    enforce: int
    eth_src: int  # built-in forwarding: MAC learning
    eth_dst: int  # built-in forwarding: output or flood
    syn: int  # the SYNs that victim rules have seen; looked up with `resubmit`


OVS_TABLES = TableIds(100, 101, 102, 103, 104, 105, 106, 107, 108, 109)  # other apps use the low tables
STANDARD_TABLES = TableIds(0, 1, 2, 3, 3, 3, 4, 5, 6, 3)  # without `learn`, `count` follows `classify`


def build_flow_add(
    table_id: int,
    priority: int,
    match: Match,
    cookie: int,
    actions: Sequence[Any] = (),
    *,
    goto_table: int | None = None,
    metadata_bits: int = 0,
    meter_id: int = 0,
    **options: int,
) -> Message:
    """Return a FlowMod that adds an entry, or replaces the one with the same match and priority.

    Args:
        table_id: the table of the entry.
        priority: its priority.
        match: keyword arguments of `OFPMatch`.
        cookie: a value from `build_cookie`.
        actions: the actions of an Apply-Actions instruction.
        goto_table: the next table, or None to end the pipeline.
        metadata_bits: bits to set in the metadata.
        meter_id: the meter to apply, or 0 for none.
        options: further keyword arguments of `OFPFlowMod`, such as timeouts and flags.
    """
    instructions = [parser.OFPInstructionMeter(meter_id)] if meter_id else []
    if actions:
        instructions.append(parser.OFPInstructionActions(ofp.OFPIT_APPLY_ACTIONS, list(actions)))
    if metadata_bits:
        instructions.append(parser.OFPInstructionWriteMetadata(metadata_bits, metadata_bits))
    if goto_table is not None:
        instructions.append(parser.OFPInstructionGotoTable(goto_table))
    options |= {"cookie": cookie, "table_id": table_id, "priority": priority}
    return parser.OFPFlowMod(None, match=parser.OFPMatch(**match), instructions=instructions, **options)


def build_flow_delete(kind: CookieKind, identifier: int | None = None, **match: Any) -> Message:
    """Return a FlowMod that deletes entries of `kind` in all tables, filtered by `identifier` and `match`."""
    return parser.OFPFlowMod(
        None,
        cookie=build_cookie(kind, identifier or 0),
        cookie_mask=KIND_MASK if identifier is None else KIND_MASK | ID_MASK,
        table_id=ofp.OFPTT_ALL,
        command=ofp.OFPFC_DELETE,
        out_port=ofp.OFPP_ANY,
        out_group=ofp.OFPG_ANY,
        match=parser.OFPMatch(**match),
    )


def build_flow_stats_request(cookie: int, cookie_mask: int, table_id: int = ofp.OFPTT_ALL) -> Message:
    """Return a request for the entries in `table_id` whose cookies equal `cookie` under `cookie_mask`."""
    return parser.OFPFlowStatsRequest(None, table_id=table_id, cookie=cookie, cookie_mask=cookie_mask)


def build_meter_mods(meter_id: int, packets_per_second: float, burst_size: int) -> list[Message]:
    """Return MeterMods that set `meter_id` to `packets_per_second` and `burst_size` packets.

    OpenFlow has no add-or-replace for meters, so this is an add and a modify; `Channel` ignores
    OFPMMFC_METER_EXISTS.
    """
    band = parser.OFPMeterBandDrop(min(max(round(packets_per_second), 1), 2**31), burst_size)
    flags = ofp.OFPMF_PKTPS | ofp.OFPMF_STATS | ofp.OFPMF_BURST
    commands = (ofp.OFPMC_ADD, ofp.OFPMC_MODIFY)
    return [parser.OFPMeterMod(None, command, flags, meter_id, [band]) for command in commands]


def build_resubmit_action(table_id: int) -> Any:
    """Return Open vSwitch's `resubmit` action for `table_id`."""
    return parser.NXActionResubmitTable(table_id=table_id)


def build_controller_action() -> Any:
    """Return an action that sends the packet's headers to the controller."""
    return parser.OFPActionOutput(ofp.OFPP_CONTROLLER, PACKET_IN_MAX_BYTES)


def build_learn_action(
    table_id: int,
    cookie: int,
    max_entries: int,
    specs: tuple[LearnSpec, ...],
    *,
    idle_timeout: int = 0,
    hard_timeout: int = 0,
    loaded_bit: tuple[str, int] | None = None,
    flags: int = 0,
) -> Any:
    """Return Open vSwitch's `learn` with a limit. Ryu has no class for it; see `nx_action_learn2`.

    Args:
        table_id: the table of the learned entries.
        cookie: their cookie.
        max_entries: the maximum number of learned entries with that cookie.
        specs: their match fields.
        idle_timeout: their idle timeout in seconds, or 0 for none.
        hard_timeout: their hard timeout in seconds, or 0 for none.
        loaded_bit: the field and the index of the bit that a learned entry sets. If None, it outputs to the
            ingress port of the packet that created it.
        flags: further NX_LEARN_F_* flags.
    """
    flags |= _NX_LEARN_F_WRITE_RESULT
    header = struct.pack("!HHHQHBx4x", idle_timeout, hard_timeout, 10, cookie, flags, table_id)
    result_field = bytearray()
    ofp.oxm_serialize_header(ofp.oxm_from_user_header("reg7"), result_field, 0)
    header += struct.pack("!IH2x", max_entries, REG7_LEARNED.bit_length() - 1) + result_field
    return parser.NXActionUnknown(_NXAST_LEARN2, header + _serialize_learn_specs(specs, loaded_bit))


@cache
def _serialize_learn_specs(specs: tuple[LearnSpec, ...], loaded_bit: tuple[str, int] | None) -> bytes:
    flow_specs = [
        parser.NXFlowSpecMatch(
            src=(source, 0) if isinstance(source, str) else source, dst=(name, 0), n_bits=bit_count
        )
        for name, bit_count, source in specs
    ]
    if loaded_bit:
        flow_specs.append(parser.NXFlowSpecLoad(src=1, dst=loaded_bit, n_bits=1))
    else:
        flow_specs.append(parser.NXFlowSpecOutput(src=("in_port_nxm", 0), n_bits=16))
    return b"".join(flow_spec.serialize() for flow_spec in flow_specs)

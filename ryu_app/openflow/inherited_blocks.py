"""Reads the blocks that another controller has left in a switch."""

from collections.abc import Sequence, Set

from detectors.flows.addresses import format_ip, format_mac
from ryu_app.messages import InheritedBlock
from ryu_app.openflow.cookies import ID_MASK
from ryu_app.openflow.decode import FlowStatsBuffer
from ryu_app.openflow.parameters import MAX_LISTED_INHERITED_BLOCKS


def read_inherited_blocks(
    datapath_id: int, block_entries: FlowStatsBuffer, own_ids: Set[int]
) -> tuple[InheritedBlock, ...]:
    """Return the blocks of `block_entries`, the BLOCK entries of `datapath_id`, except those in `own_ids`."""
    matches = block_entries.decode_entries(datapath_id)[["port", "mac", "src_hi", "src_lo"]].tolist()
    block_ids = (block_entries.headers["cookie"] & ID_MASK).tolist()
    blocks = {
        block_id: InheritedBlock(
            block_id,
            (datapath_id, port),
            format_mac(mac) if mac else None,
            format_ip(*src) if any(src) else None,
        )
        for block_id, (port, mac, *src) in zip(block_ids, matches, strict=True)
        if block_id not in own_ids
    }
    return tuple(block for _, block in sorted(blocks.items()))


def describe_inherited_blocks(blocks: Sequence[InheritedBlock]) -> str:
    """Return the fault of a switch that has `blocks`, as a phrase that follows "switch N"."""
    offenders = ", ".join(map(str, blocks[:MAX_LISTED_INHERITED_BLOCKS]))
    offenders += " and others" * (len(blocks) > MAX_LISTED_INHERITED_BLOCKS)
    return f"enforces the previous controller's blocks of {offenders} until they expire or are unblocked"

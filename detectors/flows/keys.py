"""Compiled functions that hash and copy the header fields that all record types share."""

from typing import Any

import numpy as np

from detectors.flows.hash_table import combine_hash
from detectors.flows.jit import jit_inline


@jit_inline
def hash_source(row: Any) -> int:
    """Return the hash of the source IP address of `row`."""
    return combine_hash(row.src_hi, row.src_lo)


@jit_inline
def hash_target(row: Any) -> int:
    """Return the hash of the destination IP address of `row`."""
    return combine_hash(row.dst_hi, row.dst_lo)


@jit_inline
def hash_switch_port(row: Any) -> int:
    """Return the hash of the datapath id and ingress port of `row`."""
    return combine_hash(row.switch, ~np.uint64(row.port))


@jit_inline
def hash_uniflow(row: Any, reverse: bool) -> int:
    """Return the hash of the 5-tuple and VLAN of `row`, or of the opposite direction if `reverse`."""
    source, target = (hash_target(row), hash_source(row)) if reverse else (hash_source(row), hash_target(row))
    sport, dport = (row.dport, row.sport) if reverse else (row.sport, row.dport)
    packed_fields = np.int64(row.vlan) << 48 | np.int64(row.proto) << 32 | np.int64(sport) << 16 | dport
    return combine_hash(combine_hash(source, target), packed_fields)


@jit_inline
def copy_headers(output: Any, row: Any, reverse: bool) -> None:
    """Copy the header fields of `row` to `output`, swapping source and destination if `reverse`."""
    output.vlan, output.proto = row.vlan, row.proto
    output.mac, output.dst_mac = (row.dst_mac, row.mac) if reverse else (row.mac, row.dst_mac)
    output.sport, output.dport = (row.dport, row.sport) if reverse else (row.sport, row.dport)
    output.src_hi, output.dst_hi = (row.dst_hi, row.src_hi) if reverse else (row.src_hi, row.dst_hi)
    output.src_lo, output.dst_lo = (row.dst_lo, row.src_lo) if reverse else (row.src_lo, row.dst_lo)

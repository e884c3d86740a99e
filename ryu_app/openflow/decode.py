"""Decodes flow statistics and FlowRemoved messages from bytes directly into arrays.

A switch serializes all entries of one traffic type with the same match layout. So one match is parsed per
layout, and NumPy then reads all entries with that layout.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from detectors.flows.addresses import IPV4_PREFIX
from detectors.flows.records import ARP, ENTRY, OVERFLOW, UNLABELLED, Records, concatenate_records
from ryu_app.openflow.cookies import (
    FIRST_PACKET_REQUEST,
    FIRST_PACKET_RESET,
    ID_MASK,
    CookieKind,
    QuotaKind,
    get_detail,
    is_kind,
)
from ryu_app.openflow.parameters import MAX_MATCH_LAYOUTS

# Metadata bits that the pipeline writes and counting entries match. A request is a SYN without ACK, an echo
# request or an ARP request.
METADATA_REQUEST, METADATA_BLOCKED, METADATA_RESET = 1, 2, 4
METADATA_RETRANSMISSION = 8  # a SYN that was seen before; counting entries do not match it
_METADATA_COLUMNS = frozendict(opener=METADATA_REQUEST, blocked=METADATA_BLOCKED, reset=METADATA_RESET)


class MalformedMessageError(Exception):
    """A message from a switch is not valid OpenFlow."""


def _build_header_dtype(length_offset: int, cookie_offset: int, duration_offset: int) -> np.dtype:
    names = ["length", "cookie", "duration_sec", "duration_nsec", "packets", "bytes"]
    formats = [">u2", ">u8", ">u4", ">u4", ">i8", ">i8"]
    offsets = [length_offset, cookie_offset, duration_offset, duration_offset + 4, 32, 40]
    return np.dtype({"names": names, "formats": formats, "offsets": offsets})


FLOW_STATS = _build_header_dtype(length_offset=0, cookie_offset=24, duration_offset=4)
FLOW_REMOVED = _build_header_dtype(length_offset=2, cookie_offset=8, duration_offset=20)
MIN_ENTRY_BYTES = 56  # either header, plus an empty match
_MATCH_OFFSET = 48

OXM_IN_PORT, _OXM_ARP_SPA = 0, 22
_OFPXMC_OPENFLOW_BASIC = 0x8000
# OXM field number -> (size in bytes, ENTRY column)
_OXM_FIELDS = frozendict({
    OXM_IN_PORT: (4, "port"), 2: (8, "metadata"), 3: (6, "dst_mac"), 4: (6, "mac"), 6: (2, "vlan"),
    10: (1, "proto"), 13: (2, "sport"), 14: (2, "dport"), 15: (2, "sport"), 16: (2, "dport"),  # TCP, UDP
    17: (2, "sport"), 18: (2, "dport"),  # SCTP
    11: (4, "src"), 12: (4, "dst"), _OXM_ARP_SPA: (4, "src"), 23: (4, "dst"),  # IPv4, ARP
    26: (16, "src"), 27: (16, "dst"),  # IPv6
})  # fmt: skip


@dataclass(frozen=True, slots=True)
class FlowStatsBuffer:
    """Flow entries in wire format: the raw `data`, each entry's byte offset in `offsets`, and `headers`."""

    data: Records
    offsets: Records
    headers: Records

    @classmethod
    def from_bytes(cls, body: bytes, header_dtype: np.dtype) -> FlowStatsBuffer:
        """Index the entries in `body`. `header_dtype` is `FLOW_STATS` or `FLOW_REMOVED`.

        Raises `MalformedMessageError` if the entry lengths do not add up to the length of `body`.
        """
        data = np.frombuffer(body, np.uint8)
        offsets = _find_entry_offsets(body, dict(header_dtype.fields or {})["length"][1])
        return cls(data, offsets, _gather_rows(data, offsets, header_dtype.itemsize).view(header_dtype)[:, 0])

    def select_kind(self, kind: CookieKind) -> FlowStatsBuffer:
        """Return the entries whose cookie is of `kind`."""
        mask = is_kind(self.headers["cookie"], kind)
        return self if mask.all() else FlowStatsBuffer(self.data, self.offsets[mask], self.headers[mask])

    def sum_packets_by_id(self) -> dict[int, int]:
        """Return the total packet count for each cookie id."""
        totals: dict[int, int] = {}
        for cookie, packet_count in self.headers[["cookie", "packets"]].tolist():
            totals[cookie & ID_MASK] = totals.get(cookie & ID_MASK, 0) + max(packet_count, 0)
        return totals

    def decode_entries(self, datapath_id: int) -> Records:
        """Return ENTRY records of `datapath_id` in buffer order, or raise `MalformedMessageError`."""
        entries, headers = np.zeros(len(self.offsets), ENTRY), self.headers
        entries["switch"], entries["label"], entries["proto"] = datapath_id, UNLABELLED, OVERFLOW
        entries["age"] = headers["duration_sec"] + headers["duration_nsec"] * 1e-9
        for counter in ("packets", "bytes"):  # all ones means that the switch does not support the counter
            entries[counter] = np.maximum(headers[counter], 0)
        for indices, matches, field_offsets in self._iter_layouts():
            _fill_match_columns(entries, indices, matches, field_offsets)
        return entries

    def _iter_layouts(self) -> Iterator[tuple[Records, Records, dict[int, int]]]:
        """Yield for each layout: the entry indices, their matches as rows of bytes, and the field offsets."""
        match_headers = _gather_rows(self.data, self.offsets + _MATCH_OFFSET, 4)
        sizes = _view_column(match_headers, 2, ">u2").astype(np.intp)
        if (sizes < 4).any() or (_MATCH_OFFSET + sizes > self.headers["length"]).any():
            raise MalformedMessageError("a match length does not fit its flow entry")
        remaining = np.arange(len(sizes))
        for _ in range(MAX_MATCH_LAYOUTS):
            if not len(remaining):
                return
            size = int(sizes[remaining[0]])
            is_selected = sizes[remaining] == size
            matches = _gather_rows(self.data, self.offsets[remaining[is_selected]] + _MATCH_OFFSET, size)
            field_offsets, is_same_layout = {}, np.ones(len(matches), bool)
            for field_number, offset in iter_match_fields(matches[0].tobytes()):
                oxm_headers = _view_column(matches, offset - 4, "u4")
                is_same_layout &= oxm_headers == oxm_headers[0]
                field_offsets[field_number] = offset
            is_selected[is_selected] = is_same_layout
            selected_matches = matches if is_same_layout.all() else matches[is_same_layout]
            yield remaining[is_selected], selected_matches, field_offsets
            remaining = remaining[~is_selected]
        raise MalformedMessageError(f"too many distinct match layouts (limit={MAX_MATCH_LAYOUTS})")


def iter_match_fields(match: bytes) -> Iterator[tuple[int, int]]:
    """Yield the number and value offset of each OXM field in `match`, an `ofp_match` without padding."""
    offset = 4
    while offset < len(match):
        if offset + 4 > len(match) or offset + 4 + match[offset + 3] > len(match):
            raise MalformedMessageError(f"the field at offset {offset} does not fit its match")
        oxm_class, field_and_mask, size = struct.unpack_from("!HBB", match, offset)
        field_number = field_and_mask >> 1 if oxm_class == _OFPXMC_OPENFLOW_BASIC else -1
        has_mask = field_and_mask & 1  # a mask doubles the size
        if field_number in _OXM_FIELDS and size != _OXM_FIELDS[field_number][0] << has_mask:
            raise MalformedMessageError(f"match field {field_number} has an invalid size of {size} bytes")
        yield field_number, offset + 4
        offset += 4 + size


def iter_records(body: bytes, length_offset: int) -> Iterator[bytes]:
    """Yield the records of a multipart `body`, each of which has its 16-bit length at `length_offset`."""
    offset = 0
    while offset < len(body):
        length = int.from_bytes(body[offset + length_offset : offset + length_offset + 2])
        if length < 8 or offset + length > len(body):
            raise MalformedMessageError(f"the record at offset {offset} has an invalid length of {length}")
        yield body[offset : offset + length]
        offset += length


def add_first_packets(entries: Records, cookies: Records) -> tuple[Records, Records]:
    """Add to `entries` the packets that triggered their packet-ins, as encoded in `cookies`.

    An entry that was added for a packet-in has not counted that packet. A request packet gets a record of its
    own. Returns the corrected records and, for each, its index in `entries`.
    """
    is_missed = get_detail(cookies) == QuotaKind.FIRST_PACKET
    sizes, is_request = (cookies & 0xFFFF).astype("i8"), is_missed & (cookies & FIRST_PACKET_REQUEST != 0)
    entries["reset"] |= is_missed & (cookies & FIRST_PACKET_RESET != 0)
    requests = entries[is_request]
    requests["opener"], requests["packets"], requests["bytes"] = True, 1, sizes[is_request]
    entries["packets"] += is_missed & ~is_request
    entries["bytes"] += sizes * (is_missed & ~is_request)
    nonempty_indices = np.flatnonzero(entries["packets"])
    source_indices = np.concatenate([np.flatnonzero(is_request), nonempty_indices])
    return concatenate_records([requests, entries[nonempty_indices]], ENTRY), source_indices


def _find_entry_offsets(body: bytes, length_offset: int) -> Records:
    if len(body) % 8:
        raise MalformedMessageError("a flow entry is truncated")
    lengths = np.frombuffer(body, ">u2")[length_offset // 2 :: 4]
    # Steps are in units of 8 bytes. An invalid length steps past the end, which terminates the loop.
    steps = np.where((lengths >= MIN_ENTRY_BYTES) & (lengths & 7 == 0), lengths >> 3, np.int32(1 << 30)).data
    indices, index, end = [], 0, len(steps)
    while index < end:
        indices.append(index)
        index += steps[index]
    if index != end:
        raise MalformedMessageError("a flow entry has an invalid length")
    return np.array(indices, np.intp) * 8


def _gather_rows(data: Records, offsets: Records, size: int) -> Records:
    return sliding_window_view(data, size)[offsets] if len(offsets) else np.zeros((0, size), np.uint8)


def _view_column(rows: Records, offset: int, dtype: str) -> Any:
    return rows[:, offset : offset + np.dtype(dtype).itemsize].view(dtype)[:, 0]


def _fill_match_columns(
    entries: Records, indices: Records, matches: Records, field_offsets: dict[int, int]
) -> None:
    for field_number in field_offsets.keys() & _OXM_FIELDS.keys():
        (size, name), offset = _OXM_FIELDS[field_number], field_offsets[field_number]
        if size == 16:
            entries[f"{name}_hi"][indices] = _view_column(matches, offset, ">u8")
            entries[f"{name}_lo"][indices] = _view_column(matches, offset + 8, ">u8")
        elif size == 6:
            entries[name][indices] = _view_column(matches, offset - 2, ">u8") & (1 << 48) - 1
        elif name in ("src", "dst"):
            entries[f"{name}_lo"][indices] = _view_column(matches, offset, ">u4") | np.uint64(IPV4_PREFIX)
        elif name == "metadata":
            for column, bit in _METADATA_COLUMNS.items():
                entries[column][indices] = matches[:, offset + 7] & bit
        else:
            values = _view_column(matches, offset, f">u{size}")
            entries[name][indices] = values & 0xFFF if name == "vlan" else values
    if _OXM_ARP_SPA in field_offsets:
        entries["proto"][indices] = ARP

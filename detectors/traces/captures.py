"""Reads packet captures in pcap and pcapng."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from numba import njit

from detectors.errors import InputError
from detectors.flows.records import EXCHANGE, Records
from detectors.traces.frames import LINK_TYPES, decode_frames
from detectors.traces.parameters import CAPTURE_BLOCK_BYTES, MAX_TIMESTAMP_SECONDS
from detectors.traces.read_stats import ReadStats
from detectors.traces.sources import Source

MAX_RECORD_BYTES = 1 << 24  # a larger length field indicates corruption

# By magic number: whether the file is big-endian, its ticks per second, and the size of a record header.
_PCAP_VARIANTS = frozendict(
    {
        magic.to_bytes(4, byte_order): (byte_order == "big", ticks_per_second, header_bytes)
        for magic, ticks_per_second, header_bytes in [
            (0xA1B2C3D4, 1e6, 16),
            (0xA1B23C4D, 1e9, 16),
            (0xA1B2CD34, 1e6, 24),
        ]
        for byte_order in ("big", "little")
    }
)
# pcapng block types and interface options.
_SECTION_HEADER, _INTERFACE, _OBSOLETE_PACKET, _SIMPLE_PACKET, _ENHANCED_PACKET = 0x0A0D0D0A, 1, 2, 3, 6
_IF_TSRESOL, _IF_TSOFFSET = 9, 14

# The location of a frame in a buffer, and its capture metadata.
_FRAME = np.dtype(
    [
        ("offset", "i8"),
        ("captured_length", "i8"),
        ("original_length", "i8"),
        ("link_type", "i8"),
        ("timestamp", "f8"),
    ]
)
_CORRUPT = -1  # returned instead of an offset


def is_capture(source: Source) -> bool:
    """Return whether `source` starts with a pcap or pcapng magic number."""
    return (magic := source.read_head(4)) in _PCAP_VARIANTS or magic == _SECTION_HEADER.to_bytes(4)


@dataclass(frozen=True)
class CaptureFile:
    """The pcap or pcapng file in `source`."""

    source: Source

    def read_exchanges(self, stats: ReadStats) -> Iterator[tuple[Records, int]]:
        """Yield blocks with an exchange for each IP or ARP frame, each with the number of bytes read.

        Packets and skipped packets are counted in `stats`.
        """
        source = self.source
        with source.open_streams() as (stream, raw_stream):
            parser = _PcapParser(source, stream) if source.read_head(4) in _PCAP_VARIANTS else _PcapngParser()
            remainder = b""
            while block := stream.read(CAPTURE_BLOCK_BYTES):
                data = remainder + block
                frames, end_offset = parser.locate_frames(data)
                if end_offset == _CORRUPT:
                    raise InputError(f"{source} is corrupt after packet {stats.row_count + len(frames):,}")
                remainder = data[end_offset:]
                yield _to_exchanges(data, frames, stats), raw_stream.tell()
        if remainder:
            stats.row_count += 1
            stats.skipped["cut off"] += 1


def _to_exchanges(data: bytes, frames: Records, stats: ReadStats) -> Records:
    exchanges = np.zeros(len(frames), EXCHANGE)
    is_decoded = decode_frames(np.frombuffer(data, np.uint8), frames, exchanges)
    has_timestamp = (frames["timestamp"] >= 0) & (frames["timestamp"] < MAX_TIMESTAMP_SECONDS)
    stats.row_count += len(frames)
    stats.skipped["neither IP nor ARP"] += int((~is_decoded).sum())
    stats.skipped["no time"] += int((is_decoded & ~has_timestamp).sum())
    if len(unsupported_types := np.setdiff1d(frames["link_type"][~is_decoded], LINK_TYPES)):
        stats.parse_error = f"link type {unsupported_types[0]} is not supported"
    is_valid = is_decoded & has_timestamp
    return exchanges if is_valid.all() else exchanges[is_valid]


class _PcapParser:
    def __init__(self, source: Source, stream: IO[bytes]) -> None:
        header = stream.read(24)
        if len(header) < 24:
            raise InputError(f"{source} is truncated within its pcap header")
        self.is_big_endian, self.ticks_per_second, self.header_bytes = _PCAP_VARIANTS[header[:4]]
        self.link_type = int.from_bytes(header[20:], "big" if self.is_big_endian else "little") & 0xFFFF

    def locate_frames(self, data: bytes) -> tuple[Records, int]:
        """Return the complete frames in `data`, and the offset after the last one or `_CORRUPT`."""
        frames, octets = np.empty(len(data) // 16, _FRAME), np.frombuffer(data, np.uint8)
        frame_count, offset = _scan_pcap_records(
            octets, self.is_big_endian, self.ticks_per_second, self.header_bytes, frames
        )
        frames["link_type"][:frame_count] = self.link_type
        return frames[:frame_count], offset


class _PcapngParser:
    def __init__(self) -> None:
        self.byte_order = "<"
        self.interfaces: list[tuple[float, float, float]] = []  # link type, ticks per second, time offset

    def locate_frames(self, data: bytes) -> tuple[Records, int]:
        """Return the complete frames in `data`, and the offset after the last block or `_CORRUPT`.

        Compiled code scans the packet blocks, and returns here at each section header or interface block.
        """
        frames, frame_count, offset = np.empty(len(data) // 12, _FRAME), 0, 0
        octets = np.frombuffer(data, np.uint8)
        while True:
            interfaces = np.array(self.interfaces, float).reshape(-1, 3)
            frame_count, offset = _scan_pcapng_blocks(
                octets, offset, self.byte_order == ">", interfaces, frames, frame_count
            )
            if offset == _CORRUPT or offset + 12 > len(data):
                return frames[:frame_count], offset
            (block_type,) = struct.unpack_from(self.byte_order + "I", data, offset)
            if block_type == _SECTION_HEADER:
                self.byte_order, self.interfaces = ">" if data[offset + 8] == 0x1A else "<", []
            (block_bytes,) = struct.unpack_from(self.byte_order + "I", data, offset + 4)
            if not 20 <= block_bytes <= MAX_RECORD_BYTES and block_type in (_SECTION_HEADER, _INTERFACE):
                return frames[:frame_count], _CORRUPT
            if offset + block_bytes > len(data):
                return frames[:frame_count], offset
            if block_type == _INTERFACE:
                self.interfaces.append(self._parse_interface(data[offset + 8 : offset + block_bytes - 4]))
            offset += block_bytes

    def _parse_interface(self, body: bytes) -> tuple[float, float, float]:
        (link_type,) = struct.unpack_from(self.byte_order + "H", body)
        ticks_per_second, time_offset, offset = 1e6, 0, 8
        while offset + 8 <= len(body):
            option_code, option_bytes = struct.unpack_from(self.byte_order + "HH", body, offset)
            if option_code == _IF_TSRESOL:
                ticks_per_second = (2.0 if body[offset + 4] & 0x80 else 10.0) ** (body[offset + 4] & 0x7F)
            elif option_code == _IF_TSOFFSET and offset + 12 <= len(body):
                (time_offset,) = struct.unpack_from(self.byte_order + "q", body, offset + 4)
            offset += 4 + -(-option_bytes // 4) * 4
        return link_type, ticks_per_second, time_offset


@njit(cache=True)
def _read_uint32(data: Any, offset: int, is_big_endian: bool) -> int:
    value = 0
    for index in range(4):
        value = value << 8 | data[offset + (index if is_big_endian else 3 - index)]
    return value


@njit(cache=True)
def _scan_pcap_records(
    data: Any, is_big_endian: bool, ticks_per_second: float, header_bytes: int, frames: Records
) -> tuple[int, int]:
    frame_count = offset = 0
    while offset + header_bytes <= len(data):
        captured_length = _read_uint32(data, offset + 8, is_big_endian)
        if captured_length > MAX_RECORD_BYTES:
            return frame_count, _CORRUPT
        if offset + header_bytes + captured_length > len(data):
            break
        frame = frames[frame_count]
        frame.offset, frame.captured_length = offset + header_bytes, captured_length
        frame.original_length = _read_uint32(data, offset + 12, is_big_endian)
        ticks = _read_uint32(data, offset + 4, is_big_endian)
        frame.timestamp = _read_uint32(data, offset, is_big_endian) + ticks / ticks_per_second
        frame_count, offset = frame_count + 1, offset + header_bytes + captured_length
    return frame_count, offset


@njit(cache=True)
def _scan_pcapng_blocks(
    data: Any, offset: int, is_big_endian: bool, interfaces: Any, frames: Records, frame_count: int
) -> tuple[int, int]:
    while offset + 12 <= len(data):
        block_type = _read_uint32(data, offset, is_big_endian)
        block_bytes = _read_uint32(data, offset + 4, is_big_endian)
        if block_type in (_SECTION_HEADER, _INTERFACE):
            break
        if not 12 <= block_bytes <= MAX_RECORD_BYTES:
            return frame_count, _CORRUPT
        if offset + block_bytes > len(data):
            break
        frame = frames[frame_count]
        if block_type in (_ENHANCED_PACKET, _OBSOLETE_PACKET):
            interface_id = _read_uint32(data, offset + 8, is_big_endian)
            if block_type == _OBSOLETE_PACKET:
                interface_id = interface_id >> 16 if is_big_endian else interface_id & 0xFFFF
            if block_bytes < 32 or interface_id >= len(interfaces):
                return frame_count, _CORRUPT
            captured_length = _read_uint32(data, offset + 20, is_big_endian)
            if captured_length > block_bytes - 32:
                return frame_count, _CORRUPT
            frame.offset, frame.captured_length = offset + 28, captured_length
            frame.original_length = _read_uint32(data, offset + 24, is_big_endian)
            frame.link_type = interfaces[interface_id, 0]
            high_ticks = _read_uint32(data, offset + 12, is_big_endian)
            ticks = high_ticks * 2.0**32 + _read_uint32(data, offset + 16, is_big_endian)
            frame.timestamp = ticks / interfaces[interface_id, 1] + interfaces[interface_id, 2]
            frame_count += 1
        elif block_type == _SIMPLE_PACKET and block_bytes >= 16 and len(interfaces):
            frame.offset = offset + 12
            frame.captured_length, frame.original_length = block_bytes - 16, block_bytes - 16
            frame.link_type, frame.timestamp = interfaces[0, 0], -1.0  # this block type has no timestamp
            frame_count += 1
        offset += block_bytes
    return frame_count, offset

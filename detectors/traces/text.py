"""Decodes text files, and splits them into blocks of complete lines."""

import codecs
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from detectors.errors import InputError
from detectors.traces.parameters import (
    HEAD_BYTES,
    MAX_BLOCK_ROWS,
    MAX_LINE_BYTES,
    MIN_TEXT_BLOCK_BYTES,
    TEXT_BLOCK_BYTES,
)
from detectors.traces.sources import Source

FALLBACK_HANDLER = "ryu-ids-windows-1252"


def _decode_as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("windows-1252", "replace"), error.end


codecs.register_error(FALLBACK_HANDLER, _decode_as_windows_1252)


def decode_text(data: bytes | bytearray) -> str:
    r"""Decode `data` as UTF-8 with an optional BOM, and bytes that are invalid in UTF-8 as Windows-1252.

    CICIDS2017's labels contain byte 0x96, the en dash of Windows-1252:

    >>> decode_text(b"Web Attack \x96 XSS") == "Web Attack \N{EN DASH} XSS"
    True
    """
    return data.decode("utf-8-sig", FALLBACK_HANDLER)


def read_line_blocks(source: Source, stream: Any) -> Iterator[bytearray]:
    """Yield the rest of `stream`, which was opened from `source`, in blocks of complete lines.

    Each block is valid UTF-8, and has LF or CRLF line terminators. The next block reuses its memory.
    """
    has_cr_terminators = b"\n" not in source.read_head(HEAD_BYTES)
    block = bytearray(min(TEXT_BLOCK_BYTES, max(source.size, MIN_TEXT_BLOCK_BYTES)))
    block_bytes = len(block)
    while byte_count := stream.readinto(block):
        line_tail = _read_through_cr(stream) if has_cr_terminators else stream.readline(MAX_LINE_BYTES)
        if len(line_tail) == MAX_LINE_BYTES:
            raise InputError(f"{source} has a line of over {MAX_LINE_BYTES:,} bytes")
        block[byte_count:] = line_tail
        text = block.replace(b"\r", b"\n") if has_cr_terminators else block
        yield text if text.isascii() else bytearray(decode_text(text), "utf-8")
        del block[block_bytes:]


def read_text_parts(source: Source, stream: IO[bytes]) -> Iterator[bytes]:
    """Yield the blocks of `read_line_blocks` as copies of at most `MAX_BLOCK_ROWS` lines."""
    for block in read_line_blocks(source, stream):
        yield from limit_line_count(bytes(block))


def limit_line_count(text: bytes) -> Iterator[bytes]:
    """Yield `text` in parts of at most `MAX_BLOCK_ROWS` complete lines, without parts that are blank."""
    if text.isspace():
        return
    if np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")) <= MAX_BLOCK_ROWS:
        yield text
        return
    middle = text.find(b"\n", len(text) // 2, -1) + 1 or text.rfind(b"\n", 0, -1) + 1
    yield from limit_line_count(text[:middle])
    yield from limit_line_count(text[middle:])


def _read_through_cr(stream: IO[bytes]) -> bytes:
    """Like `stream.readline(MAX_LINE_BYTES)`, for lines that are terminated by CR alone."""
    line = bytearray()
    while len(line) < MAX_LINE_BYTES and not line.endswith(b"\r") and (byte := stream.read(1)):
        line += byte
    return bytes(line)

"""Opens the files, directories and archives that a user names as decompressed byte streams."""

import gzip
import lzma
import os
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from compression import zstd
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from detectors.errors import InputError

type Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

ZIP_MAGIC = b"PK\x03\x04"
# The function that opens a compressed stream, by its magic number.
DECOMPRESSORS: frozendict[bytes, Callable[[IO[bytes]], Any]] = frozendict(
    {b"\x1f\x8b": gzip.open, b"\xfd7zXZ\x00": lzma.open, b"\x28\xb5\x2f\xfd": zstd.open}
)
_DECOMPRESSION_ERRORS = (
    EOFError, NotImplementedError, gzip.BadGzipFile, lzma.LZMAError, zipfile.BadZipFile,
    zlib.error, zstd.ZstdError
)  # fmt: skip


@dataclass(frozen=True)
class Source:
    """One file, or one member of a ZIP archive.

    Args:
        path: The path of the file or archive.
        member: The member's name within the archive, or None.
        size: The size of the file or member, in bytes.
        is_explicit: Whether the user named it. One found in a directory or archive may be a README.
    """

    path: Path
    member: str | None
    size: int
    is_explicit: bool

    def __str__(self) -> str:
        return f"{self.path}:{self.member}" if self.member else str(self.path)

    @property
    def name(self) -> str:
        """The base name of the file or member."""
        return Path(self.member or self.path).name

    @contextmanager
    def open_streams(self) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
        """Yield the decompressed stream, and the underlying raw stream, whose position runs up to `size`."""
        with _translate_read_errors(self), ExitStack() as stack:
            raw_stream: Any = stack.enter_context(self.path.open("rb"))
            if self.member:
                raw_stream = stack.enter_context(zipfile.ZipFile(raw_stream).open(self.member))
            stream = raw_stream
            for magic, decompress in DECOMPRESSORS.items():
                if raw_stream.peek(len(magic)).startswith(magic):
                    stream = stack.enter_context(decompress(raw_stream))
            yield stream, raw_stream

    def read_head(self, byte_count: int) -> bytes:
        """Return at most the first `byte_count` decompressed bytes."""
        with self.open_streams() as (stream, _):
            return stream.read(byte_count)


def list_sources(paths: Paths) -> list[Source]:
    """Expand the files, directories and ZIP archives in `paths` to a list of sources without duplicates."""
    sources: dict[tuple[Path, str | None], Source] = {}
    for path in map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths):
        files = _list_visible_files(path) if path.is_dir() else [path]
        if not files:
            raise InputError(f"directory {path} contains no files")
        for file in files:
            for source in _expand_file(file, is_explicit=file == path):
                sources.setdefault((file.resolve(), source.member), source)
    if not sources:
        raise InputError("there is no file to read")
    return list(sources.values())


def _list_visible_files(directory: Path) -> list[Path]:
    paths = sorted(directory.rglob("*"))
    return [path for path in paths if path.is_file() and _is_visible(path.relative_to(directory))]


def _is_visible(path: Path) -> bool:
    return not any(part.startswith((".", "__MACOSX")) for part in path.parts)


def _expand_file(path: Path, is_explicit: bool) -> list[Source]:
    """Return a source for each member if `path` is a ZIP archive, and otherwise one for the file."""
    with _translate_read_errors(path):
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not a regular file; save its content to one first")
        source = Source(path, None, path.stat().st_size, is_explicit)
        if source.read_head(4) != ZIP_MAGIC:
            return [source]
        with zipfile.ZipFile(path) as archive:
            members = [member for member in archive.infolist() if _is_visible(Path(member.filename))]
    if any(member.filename in ("xl/workbook.xml", "mimetype") for member in members) and is_explicit:
        raise InputError(f"{path} is a workbook; save its sheet as CSV")
    if any(member.flag_bits & 1 for member in members):
        raise InputError(f"{path} is encrypted with a password; extract it first")
    return [Source(path, item.filename, item.file_size, False) for item in members if not item.is_dir()]


@contextmanager
def _translate_read_errors(source: Source | Path) -> Iterator[None]:
    """Re-raise I/O and decompression errors as an `InputError` that names `source`."""
    try:
        yield
    except _DECOMPRESSION_ERRORS as error:
        raise InputError(f"{source} cannot be decompressed: {error}") from error
    except OSError as error:
        raise InputError(f"{source} cannot be read: {error.strerror or error}") from error

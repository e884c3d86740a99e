"""Validation and atomic writing of the files that `--report` and `--output` name."""

import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from detectors.errors import InputError


class OutputKind(StrEnum):
    """A kind of file that a command writes."""

    REPORT = "report"
    MODEL = "model"


_SIGNATURE_BYTES = 1024
_SIGNATURES = frozendict(
    {
        # The reports of the first release have no generator tag, and are recognized by their policy.
        OutputKind.REPORT: re.compile(
            rb"<!doctype html>.*(name=\"generator\" content=\"ryu-ids\""
            rb"|content=\"default-src 'none'; style-src 'unsafe-inline'\">\n<title>)",
            re.DOTALL,
        ),
        OutputKind.MODEL: re.compile(rb'.{8}\{"__metadata__":\{"ryu-ids":', re.DOTALL),
    }
)


@dataclass(frozen=True, slots=True)
class OutputFile:
    """A `path` that `prepare_output` has validated for a file of `kind`."""

    path: Path
    kind: OutputKind

    def write_content(self, write_file: Callable[[Path], object]) -> None:
        """Call `write_file` with a temporary path, and atomically rename the result to `path`."""
        try:
            if _is_stream(self.path):
                write_file(self.path)
                return
            target = self.path.resolve()  # a symbolic link is kept
            with tempfile.TemporaryDirectory(prefix=".ryu-ids-", dir=target.parent) as directory:
                write_file(temporary_path := Path(directory, target.name))
                with temporary_path.open("rb") as file:
                    os.fsync(file.fileno())
                if target.exists():
                    shutil.copymode(target, temporary_path)
                temporary_path.replace(target)
        except OSError as error:
            raise InputError(f"cannot write the {self.kind} {self.path}: {error.strerror}") from error


def prepare_output(
    path: Path | None, kind: OutputKind, inputs: Iterable[str | Path | None], force: bool = False
) -> OutputFile | None:
    """Check, before a command runs, that it may write a file of `kind` to `path`. None is passed through.

    Args:
        path: The output path.
        kind: An existing file of this kind is replaced without `force`.
        inputs: The files and directories that the command reads. They are never replaced.
        force: Whether to replace a file of another kind.

    Raises:
        InputError: `path` is an input, another kind of file, or not writable.
    """
    if path is None:
        return None
    path = Path(os.path.expanduser(path))  # noqa: PTH111 (Path.expanduser raises for an unknown user)
    input_paths = [Path(os.path.expanduser(name)) for name in inputs if name]  # noqa: PTH111
    try:
        refusal = _find_refusal_reason(path, kind, input_paths, force)
    except OSError as error:
        refusal = error.strerror
    if refusal:
        raise InputError(f"cannot write the {kind} {path}: {refusal}")
    return OutputFile(path, kind)


def _find_refusal_reason(path: Path, kind: OutputKind, inputs: list[Path], force: bool) -> str | None:
    if any(_is_same_file(path, input_path) for input_path in inputs):
        return "it is an input of this command; give the output another name"
    if _is_stream(path):
        return None
    if path.exists():
        if not path.is_file():
            return "it is not a regular file"
        with path.open("rb") as file:
            header = file.read(_SIGNATURE_BYTES)
        if header and not _SIGNATURES[kind].match(header):
            for directory in filter(Path.is_dir, inputs):
                if any(_is_same_file(path, member) for member in directory.rglob("*")):
                    return f"it is in the input directory {directory}; give the output another name"
            if not force:
                return f"it exists and is not a {kind} of ryu-ids; give --force to replace it"
        if not force and not os.access(path, os.W_OK):
            return "it is read-only; give --force to replace it"
    if not (directory := path.resolve().parent).is_dir():
        return f"there is no directory {directory}"
    tempfile.TemporaryFile(dir=directory).close()  # raises if the directory is not writable
    return None


def _is_same_file(first: Path, second: Path) -> bool:
    return first.exists() and second.exists() and first.samefile(second)


def _is_stream(path: Path) -> bool:
    return path.is_char_device() or path.is_fifo()

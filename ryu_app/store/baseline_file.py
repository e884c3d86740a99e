"""The file that keeps the site's baseline across restarts: arrays with a format version and a checksum."""

import os
from pathlib import Path

import safetensors.numpy
from safetensors import SafetensorError, safe_open

from detectors.contract import Arrays
from detectors.errors import InputError
from detectors.model import compute_checksum

FORMAT_VERSION = 1


def write_baseline(path: Path, arrays: Arrays) -> None:
    """Replace the file at `path` with the C-contiguous `arrays`, atomically. Its mode is 0600."""
    metadata = {"ryu_ids_baseline": str(FORMAT_VERSION), "sha256": compute_checksum(arrays)}
    temporary_path = path.with_suffix(".new")
    try:
        temporary_path.touch(0o600)
        with temporary_path.open("wb") as file:
            file.write(safetensors.numpy.save(arrays, metadata))
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def read_baseline(path: Path) -> Arrays:
    """Return the arrays in the file at `path`.

    Raises:
        OSError: The file is missing or unreadable.
        InputError: It has a newer format version.
        ValueError: It is corrupt.
    """
    path.open("rb").close()  # safetensors reports every failure to open as a missing file
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata()
            if (version := int(metadata["ryu_ids_baseline"])) > FORMAT_VERSION:
                raise InputError(
                    f"format version {version} is newer than the supported version {FORMAT_VERSION}:"
                    " upgrade ryu-ids, or move the file"
                )
            names = file.keys()
            arrays = {name: file.get_tensor(name) for name in names}
            checksum = metadata["sha256"]
    except (SafetensorError, KeyError, TypeError) as error:
        raise ValueError(str(error)) from error
    if compute_checksum(arrays) != checksum:
        raise ValueError("checksum mismatch")
    return arrays

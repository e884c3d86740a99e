"""The file layout of a state directory, and the lock that reserves it for one controller."""

import fcntl
import hmac
import json
import os
import secrets
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from detectors.errors import InputError
from ryu_app.store.parameters import LOCK_ATTEMPT_COUNT, LOCK_RETRY_SECONDS

TOKEN_LENGTH = 43  # 256 bits in URL-safe base64


def compute_identity_proof(token: str, nonce: str, port: int) -> str:
    """Return the API's answer to a client's `nonce`, which proves that the listener on `port` has `token`."""
    return hmac.new(token.encode(), f"{port} {nonce}".encode(), "sha256").hexdigest()


@dataclass(frozen=True, slots=True)
class StateDirectory:
    """The state directory at the absolute `path`."""

    path: Path

    @classmethod
    def from_path(cls, path: str | Path) -> Self:
        """Return the state directory at `path`, which may be relative or start with `~`."""
        return cls(Path(path).expanduser().absolute())

    @property
    def database_file(self) -> Path:
        """The SQLite database."""
        return self.path / "state.db"

    @property
    def eve_file(self) -> Path:
        """The EVE JSON log."""
        return self.path / "eve.json"

    @property
    def models_directory(self) -> Path:
        """The directory of model checkpoints."""
        return self.path / "models"

    @property
    def baseline_file(self) -> Path:
        """The site's baseline."""
        return self.path / "baseline.safetensors"

    @property
    def token_file(self) -> Path:
        """The file that contains the API's bearer token."""
        return self.path / "token"

    @property
    def address_file(self) -> Path:
        """The JSON file that lists the API's URLs."""
        return self.path / "api.json"

    def acquire_lock(self) -> int:
        """Lock this directory, and return a descriptor. The lock is held until that is closed.

        Raises InputError if another controller holds the lock.
        """
        self._create_directory()
        for _ in range(LOCK_ATTEMPT_COUNT):  # a concurrent `is_locked` call holds the lock briefly
            if (descriptor := self._try_lock(fcntl.LOCK_EX)) is not None:
                return descriptor
            time.sleep(LOCK_RETRY_SECONDS)
        raise InputError(
            f"another controller is using state_dir {self.path}; give each controller its own [ids] state_dir"
        )

    def is_locked(self) -> bool:
        """Return whether a running controller holds this directory's lock."""
        if not self.path.is_dir():
            return False
        if (descriptor := self._try_lock(fcntl.LOCK_SH)) is not None:
            os.close(descriptor)
        return descriptor is None

    def load_or_generate_token(self) -> str:
        """Return the saved API token, or a new one if it is missing, corrupt or accessible to other users."""
        with suppress(OSError, UnicodeError):
            token, file_stat = self.token_file.read_text("ascii").strip(), self.token_file.stat()
            is_private = file_stat.st_uid == os.geteuid() and not file_stat.st_mode & 0o077
            if len(token) >= TOKEN_LENGTH and is_private:
                return token
        return secrets.token_urlsafe(32)

    def write_api_files(self, token: str, urls: list[str]) -> None:
        """Write the API's `token` and `urls` to the files from which clients read them."""
        self._create_directory()
        if self.load_or_generate_token() != token:
            _write_private_file(self.token_file, token + "\n")
        _write_private_file(self.address_file, json.dumps({"urls": urls}))

    def _create_directory(self) -> None:
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)

    def _try_lock(self, operation: int) -> int | None:
        descriptor = os.open(self.path, os.O_RDONLY)  # locking the directory itself needs no free space
        try:
            fcntl.flock(descriptor, operation | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            return None
        return descriptor


def is_absent(path: Path) -> bool:
    """Return whether `path` is known not to exist. `Path.exists` is also false if access is denied."""
    try:
        path.stat()
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False


def _write_private_file(path: Path, text: str) -> None:
    temporary_path = path.with_suffix(".new")
    temporary_path.unlink(missing_ok=True)
    temporary_path.touch(0o600, exist_ok=False)
    temporary_path.write_text(text)
    temporary_path.replace(path)

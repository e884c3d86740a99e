"""Open, check and replace the SQLite database file."""

import shutil
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path

from detectors.errors import InputError
from ryu_app.store.parameters import (
    DISK_FULL_FREE_BYTES,
    LOCK_TIMEOUT_SECONDS,
    MAX_CORRUPT_COPIES,
    MAX_JOURNAL_BYTES,
)

SCHEMA_VERSION = 1

# Raised while decoding a row that SQLite returned without error but whose content is corrupt.
CORRUPTION_ERRORS = (ValueError, KeyError, TypeError, AttributeError)
_JOURNAL_SUFFIXES = ("-wal", "-shm")


class CorruptionError(ValueError):
    """A checksum or SQLite's integrity check has failed."""


def open_read_write(path: Path) -> sqlite3.Connection:
    """Open the database at `path` for writing. Create it, readable by its owner only, if it is missing."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not path.exists():
        path.touch(0o600)
    return _open_connection(path, "rw", f"PRAGMA journal_size_limit = {MAX_JOURNAL_BYTES}")


def open_read_only(path: Path) -> sqlite3.Connection:
    """Open the existing database at `path` for reading, also in a read-only directory."""
    try:
        return _open_connection(path, "ro")
    except sqlite3.OperationalError:
        # SQLite cannot create its journal files. Without a write-ahead log, the file alone is complete.
        if Path(f"{path}-wal").exists():
            raise
        return _open_connection(path, "ro&immutable=1")


def open_exclusive(path: Path) -> sqlite3.Connection:
    """Open the database at `path` in exclusive locking mode.

    This works on a full disk, because an exclusive connection needs no shared-memory file.
    """
    return _open_connection(path, "rw", "PRAGMA locking_mode = EXCLUSIVE")


def check_integrity(connection: sqlite3.Connection, timeout: float) -> None:
    """Raise CorruptionError if SQLite finds corruption in `connection` within `timeout` seconds."""
    deadline = time.monotonic() + timeout
    connection.set_progress_handler(lambda: time.monotonic() > deadline, 1000)
    try:
        (check_result,) = connection.execute("PRAGMA quick_check(1)").fetchone()
        if check_result != "ok":
            raise CorruptionError(check_result.splitlines()[-1])
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_INTERRUPT:
            raise
    finally:
        connection.set_progress_handler(None, 0)


def is_corruption_error(error: Exception, path: Path) -> bool:
    """Return whether `error` shows that the file at `path` is corrupt.

    A generic error may come from a damaged schema, but also from a statement that this version of SQLite
    does not support. It counts only if the file's schema is unreadable or incomplete.
    """
    if isinstance(error, OSError | InputError):
        return False
    corruption_codes = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
    if isinstance(error, CorruptionError) or _get_error_code(error) in corruption_codes:
        return True
    if _get_error_code(error) != sqlite3.SQLITE_ERROR:
        return False
    with closing(sqlite3.connect(":memory:")) as reference:
        try:
            reference.executescript(_read_schema_script())
            expected_schema = _describe_schema(reference)
        except sqlite3.Error:  # this SQLite cannot even create the schema
            return False
    try:
        with closing(open_read_only(path)) as connection:
            schema = _describe_schema(connection)
    except (sqlite3.Error, UnicodeError) as schema_error:
        return _get_error_code(schema_error) in (*corruption_codes, sqlite3.SQLITE_ERROR)
    return bool(schema) and not schema >= expected_schema


def describe_storage_error(error: Exception, path: Path) -> str:
    """Return a one-line cause for `error`, which was raised while accessing `path`.

    Free space is checked first: SQLite reports a full disk with several errors, most of which do not name it.
    """
    with suppress(OSError):
        if shutil.disk_usage(path.parent).free < DISK_FULL_FREE_BYTES:
            return "the disk is full"
    return str(error).splitlines()[0]


def move_corrupt_database(path: Path) -> Path:
    """Rename the database at `path` and its journal files to `damaged-TIME.db`, and return that path.

    The smallest earlier copies beyond `MAX_CORRUPT_COPIES` are deleted, since they hold the least history.
    """
    earlier_copies = sorted(path.parent.glob("damaged-*.db"), key=lambda copy: -copy.stat().st_size)
    backup_path = path.with_stem(f"damaged-{time.time_ns() // 10**6}")
    for suffix in (*_JOURNAL_SUFFIXES, ""):
        with suppress(FileNotFoundError):
            Path(f"{path}{suffix}").rename(f"{backup_path}{suffix}")
    for copy in earlier_copies[MAX_CORRUPT_COPIES - 1 :]:
        for suffix in (*_JOURNAL_SUFFIXES, ""):
            Path(f"{copy}{suffix}").unlink(missing_ok=True)
    return backup_path


def _get_error_code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) & 0xFF


def _read_schema_script() -> str:
    return Path(__file__).with_name("schema.sql").read_text() + f"PRAGMA user_version = {SCHEMA_VERSION};"


def _describe_schema(connection: sqlite3.Connection) -> set[tuple[object, ...]]:
    """Return the tables, indexes and columns of `connection` and its version, or nothing if it is empty."""
    query = """SELECT object.type, object.name, field.name, field.type, field.pk
               FROM sqlite_master AS object LEFT JOIN pragma_table_info(object.name) AS field"""
    objects = set(connection.execute(query))
    return objects and objects | set(connection.execute("PRAGMA user_version"))


def _open_connection(path: Path, mode: str, pragma: str = "") -> sqlite3.Connection:
    connection = sqlite3.connect(f"{path.as_uri()}?mode={mode}", uri=True, timeout=LOCK_TIMEOUT_SECONDS)
    try:
        connection.execute(pragma)
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        if version > SCHEMA_VERSION:
            raise InputError(
                f"schema version {version} is newer than the supported version {SCHEMA_VERSION}:"
                " upgrade ryu-ids, or move the file"
            )
        if version < SCHEMA_VERSION and mode == "rw":
            connection.execute("PRAGMA journal_mode = WAL")
            connection.executescript(f"BEGIN; {_read_schema_script()} COMMIT")
    except BaseException:
        connection.close()
        raise
    return connection

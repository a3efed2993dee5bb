"""Opening a search's SQLite file, and SQLite's errors in a user's words."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

from skysift.errors import DamageError, SearchError

FORMAT_VERSION = 1
APPLICATION_ID = int.from_bytes(b"SKYS")
_READ_ONLY = "{folder} cannot be changed: it is read-only, or its disk is full. Copy it to another disk."
_MESSAGES = {
    sqlite3.SQLITE_BUSY: "Another skysift is changing {folder}; wait for it to end.",
    sqlite3.SQLITE_READONLY: _READ_ONLY,
    sqlite3.SQLITE_CANTOPEN: _READ_ONLY,
    sqlite3.SQLITE_FULL: (
        "The disk that holds {folder} is full. What was stored is kept; make room, and run the command again."
    ),
    sqlite3.SQLITE_IOERR: (
        "The disk that holds {folder} is full, unplugged or failing. What was stored is kept; "
        "see to the disk, and run the command again."
    ),
}


def connect(path: Path) -> sqlite3.Connection:
    """Open the file; for reading only, if it lies where nothing can be written."""
    database = open_with(path, "mode=rwc")
    try:
        database.execute("PRAGMA user_version")
    except sqlite3.DatabaseError as error:
        database.close()
        log = path.with_name(f"{path.name}-wal")
        unwritable = _code(error) in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_IOERR)
        if not unwritable or (log.exists() and log.stat().st_size):  # it would hide what the log holds
            raise
        return open_with(path, "immutable=1")  # any other reader must write an index beside the file
    return database


def connect_damaged(path: Path) -> sqlite3.Connection:
    """Open a file for reading, even one that is shorter than its header says."""
    log = path.with_name(f"{path.name}-wal")
    database = open_with(path, "mode=ro" if log.exists() else "immutable=1")
    database.execute("PRAGMA writable_schema = ON")
    return database


def open_with(path: Path, option: str) -> sqlite3.Connection:
    # Quoted whole, as SQLite refuses the usual URI of a network share.
    uri = f"file:{quote(os.fsencode(path.absolute()), safe='')}?{option}"
    return sqlite3.connect(uri, uri=True, timeout=30, isolation_level=None, check_same_thread=False)


def check_format(folder: Path, database: sqlite3.Connection) -> None:
    if database.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
        raise SearchError(f"The search.sqlite in {folder} is some other program's database.")
    if (version := database.execute("PRAGMA user_version").fetchone()[0]) > FORMAT_VERSION:
        raise SearchError(f"{folder} has format {version}, from a newer skysift; update to open it.")


def explain(path: Path, error: Exception) -> SearchError:
    if message := _MESSAGES.get(_code(error)):
        return SearchError(message.format(folder=path.parent))
    # Damage to the schema or to a name shows as a missing table, or as text that cannot be decoded.
    if (
        isinstance(error, sqlite3.OperationalError | UnicodeDecodeError)
        or type(error) is sqlite3.DatabaseError
    ):
        return DamageError(path, error)
    return SearchError(f"{path}: {error}.")


@contextmanager
def explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
        raise explain(path, error) from None


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF

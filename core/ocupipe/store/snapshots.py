"""Copies a database while it is in use, and reads such a copy. Neither migrates it, so any release's will do."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from ocupipe.errors import UsageError
from ocupipe.files import write_private
from ocupipe.store.file_store import STORED_FILES
from ocupipe.store.schema import REVISION

_PAGES_PER_STEP = 4096
_UNDECODED = """
SELECT DISTINCT sha256 FROM captures c
WHERE sha256 IS NOT NULL AND NOT EXISTS (SELECT 1 FROM images WHERE sha256 = c.sha256 AND original IS NOT NULL)
"""


def take_snapshot(database: Path, target: Path) -> None:
    write_private(target, b"")
    with closing(_open_to_read(database)) as source, closing(sqlite3.connect(target)) as copy:
        copy.execute("PRAGMA locking_mode = EXCLUSIVE")  # a share has no shared memory for the log's index
        source.backup(copy, pages=_PAGES_PER_STEP, progress=lambda *_: None)  # between steps, a signal can end it


def _open_to_read(file: Path) -> sqlite3.Connection:
    for locking in ("NORMAL", "EXCLUSIVE"):  # the second works on a full disk, but only if no other program is in
        connection = sqlite3.connect(file, 5, isolation_level=None)
        try:
            connection.executescript(f"PRAGMA locking_mode = {locking}; BEGIN; SELECT count(*) FROM sqlite_master")
            return connection
        except sqlite3.Error as error:
            connection.close()
            cause = error
    raise UsageError(f"the database {file} cannot be read: {cause}")


def _open_snapshot(file: Path) -> closing[sqlite3.Connection]:
    """Nothing is written beside it."""
    return closing(sqlite3.connect(f"{file.absolute().as_uri()}?immutable=1", uri=True))


def check_snapshot(file: Path) -> None:
    """Raise UsageError unless this is an undamaged database that this version can read."""
    try:
        with _open_snapshot(file) as connection:
            (verdict,) = connection.execute("PRAGMA quick_check(1)").fetchone()
            (revision,) = connection.execute("SELECT * FROM alembic_version").fetchone()
    except sqlite3.Error as error:
        verdict = str(error)
    if verdict != "ok":
        raise UsageError(f"the backup's database is damaged ({verdict}); nothing was changed")
    if revision > REVISION:
        raise UsageError("the backup was written by a later ocupipe; upgrade this one")


def required_files(snapshot: Path) -> Iterator[str]:
    """Yield the name of each file that must be in the store."""
    with _open_snapshot(snapshot) as connection:
        yield from (name for (name,) in connection.execute(f"SELECT DISTINCT name FROM ({STORED_FILES})"))


def optional_originals(snapshot: Path) -> Iterator[str]:
    """Yield the hash of each other file that the store may have, such as one that waits or a received OCT volume."""
    with _open_snapshot(snapshot) as connection:
        yield from (sha256 for (sha256,) in connection.execute(_UNDECODED))


def image_files(snapshot: Path) -> Iterator[str]:
    """Yield the name of each image's original or preview. Unlike a mask, no other clinic's store has such a file."""
    sql = "SELECT coalesce(original, preview) AS name FROM images WHERE name NOT NULL"
    with _open_snapshot(snapshot) as connection:
        yield from (name for (name,) in connection.execute(sql))

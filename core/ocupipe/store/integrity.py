"""Checks the database's own file, and lists the files that it expects in the file store."""

from __future__ import annotations

import sqlite3
from collections.abc import Collection, Iterator
from contextlib import closing
from typing import NamedTuple

from sqlalchemy import Connection

from ocupipe.store.database import Database, fetch, fetch_for
from ocupipe.store.file_store import STORED_FILES

_REBUILT_TABLES = ("current_results", "flags", "listed_results")


class StoredFile(NamedTuple):
    name: str
    sha256: str
    """The hash of the image that it belongs to."""


def database_damage(database: Database) -> Iterator[str]:
    """Yield a phrase for each fault that deriving everything again would not repair."""
    with closing(database.connect()) as connection:
        try:
            for (line,) in connection.execute("PRAGMA integrity_check(10)"):
                if line != "ok":
                    yield f"the database is damaged ({' '.join(line.split())})"
            orphaned = {(table, parent) for table, _, parent, _ in connection.execute("PRAGMA foreign_key_check")}
            for table, parent in sorted(orphaned):
                if table not in _REBUILT_TABLES:
                    yield f"rows of {table} refer to rows of {parent} that are gone"
        except sqlite3.DatabaseError as error:
            yield f"the database is damaged ({error})"


def files_of_images(connection: Connection, hash_prefix: str) -> list[StoredFile]:
    """Return the original, the preview and the drawings of each image whose hash begins with this prefix."""
    sql = f"SELECT name, sha256 FROM ({STORED_FILES}) WHERE sha256 >= ?1 AND sha256 < ?1 || 'g'"
    return [StoredFile(*row) for row in fetch(connection, sql, hash_prefix)]


def captures_of_image(connection: Connection, sha256: str) -> list[int]:
    return [row.id for row in fetch(connection, "SELECT id FROM captures WHERE sha256 = ? ORDER BY id", sha256)]


def rename_drawing(connection: Connection, sha256: str, old: str, new: str) -> None:
    """Make an image's analyses and its preview name another file."""
    fetch(connection, "UPDATE analyses SET artifacts = replace(artifacts, ?, ?) WHERE sha256 = ?", old, new, sha256)
    fetch(connection, "UPDATE images SET preview = ? WHERE sha256 = ? AND preview = ?", new, sha256, old)


def unknown_images(connection: Connection, hashes: Collection[str]) -> set[str]:
    """Return those of these hashes that no capture has."""
    sql = "SELECT value FROM json_each(?) WHERE NOT EXISTS (SELECT 1 FROM captures WHERE sha256 = value)"
    return {row.value for row in fetch_for(connection, sql, hashes)}


def unknown_files(connection: Connection, names: Collection[str]) -> list[str]:
    """Return those of these files in the store that the database does not need."""
    sql = f"""
        SELECT value FROM json_each(?) EXCEPT SELECT name FROM ({STORED_FILES})
        EXCEPT SELECT substr(sha256, 1, 2) || '/' || sha256 FROM captures
    """
    return [row.value for row in fetch_for(connection, sql, names)]

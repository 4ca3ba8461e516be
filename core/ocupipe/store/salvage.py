"""Copies what can still be read of a database that a restore is about to replace."""

from __future__ import annotations

import shutil
import sqlite3
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import URL, create_engine

from ocupipe.errors import UsageError
from ocupipe.files import write_private
from ocupipe.store.database import run_migrations
from ocupipe.store.schema import REVISION


@dataclass(frozen=True)
class DatabaseCopy:
    """A scratch copy of a clinic's database."""

    file: Path
    revision: str
    """The revision of its schema before it was migrated."""
    salt: str | None
    """What tells one clinic from another. None if it was lost, or if the first release wrote the database."""
    damaged_tables: frozenset[str] = frozenset()
    """The tables that could not be read completely."""


def connect(file: Path) -> closing[sqlite3.Connection]:
    """Open a database without foreign keys, and with every statement as its own transaction."""
    return closing(sqlite3.connect(file, 2, isolation_level=None))


def check_not_in_use(file: Path) -> None:
    with connect(file) as connection:
        try:
            connection.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT")
        except sqlite3.Error as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise UsageError(
                    f"another program has {file} open; stop `ocupipe serve` and any other, and repeat this command"
                ) from None


def salvage(file: Path, target: Path, likely_revision: str | None = None) -> DatabaseCopy | None:
    """Write a valid database with every row that can be read from `file`. Return None if it cannot be read at all."""
    with connect(file) as source:
        try:
            source.execute("PRAGMA writable_schema = ON")  # without this, SQLite refuses a file that was cut short
            names = _names_in_schema(source)
        except sqlite3.DatabaseError:
            return None
        revision = _first_value(source, "SELECT version_num FROM alembic_version") or likely_revision
        if revision is None or not names & {"captures", "reviews"}:
            return None
        if revision > REVISION:
            raise UsageError(f"{file} was written by a later ocupipe; upgrade this one")
        salt = _first_value(source, "SELECT salt FROM clinic")
        _create_empty(target, revision)
        with connect(target) as copy:
            is_intact = names >= _names_in_schema(copy) and _first_value(source, "PRAGMA integrity_check(1)") == "ok"
            if not is_intact or (salt is None and "clinic" in names):
                return DatabaseCopy(target, revision, salt, _copy_tables(source, copy))
            source.backup(copy)
    return DatabaseCopy(target, revision, salt)


def copy_snapshot(snapshot: Path, target: Path) -> DatabaseCopy:
    write_private(target, b"")
    shutil.copyfile(snapshot, target)
    with connect(target) as copy:
        revision = _first_value(copy, "SELECT version_num FROM alembic_version") or ""
        return DatabaseCopy(target, revision, _first_value(copy, "SELECT salt FROM clinic"))


def _names_in_schema(connection: sqlite3.Connection) -> set[str]:
    return {name for (name,) in connection.execute("SELECT name FROM sqlite_master WHERE name NOT LIKE 'sqlite_%'")}


def _first_value(connection: sqlite3.Connection, sql: str) -> str | None:
    with suppress(sqlite3.DatabaseError):
        for (value,) in connection.execute(sql).fetchmany(1):
            return str(value)
    return None


def _create_empty(file: Path, revision: str) -> None:
    write_private(file, b"")
    engine = create_engine(URL.create("sqlite", database=str(file)))
    with engine.connect() as connection:
        connection.exec_driver_sql("PRAGMA journal_mode = WAL")
        connection.exec_driver_sql("BEGIN")
        run_migrations(connection, revision)
        connection.commit()
    engine.dispose()


def _copy_tables(source: sqlite3.Connection, copy: sqlite3.Connection) -> frozenset[str]:
    """Return the tables that could not be read completely."""
    listed = (
        "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT IN ('alembic_version', 'sqlite_sequence')"
    )
    copy.execute("BEGIN")
    damaged = frozenset(table for (table,) in copy.execute(listed).fetchall() if not _copy_rows(source, copy, table))
    with suppress(sqlite3.DatabaseError):
        raise_sequences(copy, source.execute("SELECT name, seq FROM sqlite_sequence").fetchall())
    copy.execute("COMMIT")
    return damaged


def _copy_rows(source: sqlite3.Connection, copy: sqlite3.Connection, table: str) -> bool:
    """Read from the start up to the first damage, and then from the end. Return whether there was no damage."""
    columns = copy.execute("SELECT name, pk FROM pragma_table_info(?) ORDER BY pk", (table,)).fetchall()
    names = ", ".join(f"[{name}]" for name, _ in columns)
    insert = f"INSERT OR REPLACE INTO {table} ({names}) VALUES ({', '.join('?' * len(columns))})"
    # A cursor reads one row ahead, so it would lose the last row before the damage. A function gets every row.
    source.create_function("keep_row", -1, lambda *row: copy.execute(insert, row).rowcount)
    backwards = ", ".join(f"[{name}] DESC" for name, in_key in columns if in_key) or "rowid DESC"
    for order in ("", f"ORDER BY {backwards}"):
        with suppress(sqlite3.DatabaseError):
            for _ in source.execute(f"SELECT keep_row({names}) FROM {table} NOT INDEXED {order}"):
                pass
            return not order
    return False


def raise_sequences(connection: sqlite3.Connection, sequences: list[tuple[str, int]]) -> None:
    """Make sure that no ID up to these is used again."""
    merged = dict(connection.execute("SELECT name, seq FROM main.sqlite_sequence"))
    for table, last_id in sequences:
        merged[table] = max(last_id, merged.get(table, 0))
    connection.execute("DELETE FROM main.sqlite_sequence")
    connection.executemany("INSERT INTO main.sqlite_sequence VALUES (?, ?)", merged.items())

"""Opens the SQLite file: private, on a local disk, and at the current schema."""

from __future__ import annotations

import json
import os
import sqlite3
from collections import namedtuple
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any, Self, TypeAlias
from uuid import uuid4

import psutil
from filelock import FileLock, Timeout
from sqlalchemy import URL, Connection, create_engine, exc, inspect

from ocupipe.errors import UsageError
from ocupipe.store.schema import REVISION

Row: TypeAlias = Any
"""A row as SQLite gives it. It never leaves the module that ran the query, which turns it into a typed value."""
_NETWORK_FILE_SYSTEMS = {
    "nfs", "nfs4", "cifs", "smb3", "smbfs", "afpfs", "afs", "ceph", "9p", "davfs", "webdav", "lustre", "glusterfs",
    "fuse.sshfs", "fuse.rclone", "fuse.glusterfs", "fuse.gvfsd-fuse", "fuse.s3fs", "vboxsf",
}  # fmt: skip
_SECONDS_TO_WAIT_FOR_LOCK, _SECONDS_TO_WAIT_FOR_WRITER = 5, 20


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def database_failure(error: BaseException) -> str | None:
    """Return SQLite's own message if it caused this error, without the statement or its parameters."""
    cause = getattr(error, "orig", error)
    return str(cause) if isinstance(cause, sqlite3.DatabaseError) else None


def on_network_share(path: Path) -> bool:
    real = Path(os.path.realpath(path))
    mounts = [mount for mount in psutil.disk_partitions(all=True) if real.is_relative_to(mount.mountpoint)]
    # Of mounts at one place, the last hides the others.
    mount = max(reversed(mounts), key=lambda mount: len(mount.mountpoint), default=None)
    remote = mount is not None and (mount.fstype in _NETWORK_FILE_SYSTEMS or "remote" in mount.opts.split(","))
    return remote or real.drive.startswith("\\\\")


def check_place(file: Path) -> None:
    if on_network_share(file):
        raise UsageError(f"the database {file} is on a network share, where SQLite can corrupt it; use a local disk")


def fetch(connection: Connection, sql: str, *parameters: object) -> list[Row]:
    """Run a statement, and return its rows as named tuples. `IN KEYS` takes one parameter, made by `keys`."""
    # SQLAlchemy would describe the result's columns again for each run, which costs more than these queries do.
    cursor = connection.connection.cursor()
    try:
        cursor.execute(sql.replace("IN KEYS", "IN (SELECT value FROM json_each(?))"), parameters)
        return list(map(_row_maker(cursor.description), cursor.fetchall())) if cursor.description else []
    except sqlite3.Error as error:
        raise exc.DBAPIError.instance(None, None, error, sqlite3.Error) from error


def execute_many(connection: Connection, sql: str, rows: Collection[Sequence[object]]) -> None:
    """Run a statement once for each row of parameters."""
    try:
        if rows:
            connection.connection.cursor().executemany(sql, list(rows))
    except sqlite3.Error as error:
        raise exc.DBAPIError.instance(None, None, error, sqlite3.Error) from error


def insert_row(connection: Connection, table: str, row: Mapping[str, object]) -> int:
    """Add a row, and return its `id`."""
    sql = f"INSERT INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))}) RETURNING id"
    return int(fetch_value(connection, sql, *row.values()))


def fetch_for(connection: Connection, sql: str, wanted: Iterable[object], *parameters: object) -> list[Row]:
    """Run a statement whose first parameter is `IN KEYS`. If nothing is `wanted`, it is not run."""
    listed = list(wanted)
    return fetch(connection, sql, keys(listed), *parameters) if listed else []


def fetch_value(connection: Connection, sql: str, *parameters: object) -> Any:
    """Return the first column of the first row, or None if there is no row."""
    rows = fetch(connection, sql, *parameters)
    return rows[0][0] if rows else None


def keys(values: Iterable[object]) -> str:
    return json.dumps(list(values))


@cache
def _row_maker(columns: tuple[tuple[Any, ...], ...]) -> Callable[[Iterable[Any]], Row]:
    row_type: Any = namedtuple("row_type", [name for name, *_ in columns], rename=True)  # type: ignore[misc]
    return row_type._make


def run_migrations(connection: Connection, revision: str) -> None:
    from alembic import command, config

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", "ocupipe.store:migrations")
    command.upgrade(settings, revision)


class Database:
    """Open one with `ocupipe.store.opening.open_database`, which brings it up to date."""

    def __init__(self, file: Path, *, create: bool = False) -> None:
        if not create and not file.exists():
            raise UsageError(f"there is no database at {file} yet; `ocupipe watch` makes it")
        check_place(file)
        file.parent.mkdir(0o700, parents=True, exist_ok=True)
        if not file.exists():  # SQLite gives its -wal and -shm files the same permissions
            os.close(os.open(file, os.O_CREAT | os.O_WRONLY, 0o600))
        self.file = file
        self._write_lock = FileLock(f"{os.path.realpath(file)}.write-lock", mode=0o600)
        self._engine = create_engine(
            URL.create("sqlite", database=str(file)),
            creator=self.connect,
            max_overflow=-1,  # a thread for each folder and each request
            hide_parameters=True,  # they are patient data
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """One consistent snapshot, which holds up no writer."""
        with self._engine.begin() as connection:
            fetch(connection, "BEGIN")
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """A transaction that holds the write lock from its start, so that what it reads stays true."""
        with self.sole_writer(), self._engine.begin() as connection:
            fetch(connection, "BEGIN IMMEDIATE")
            yield connection

    @contextmanager
    def sole_writer(self) -> Iterator[None]:
        """SQLite frees its own lock between a commit and the checkpoint that may follow it.

        Before 3.51.3, another commit in that gap can corrupt the file. This lock is held over both.
        """
        try:
            held = self._write_lock.acquire(timeout=_SECONDS_TO_WAIT_FOR_WRITER, poll_interval=0.002)
        except Timeout:
            raise exc.OperationalError(None, None, sqlite3.OperationalError("database is locked")) from None
        with held:
            yield

    def connect(self) -> sqlite3.Connection:
        """A connection of its own, outside any transaction. The caller closes it."""
        connection = sqlite3.connect(
            self.file, _SECONDS_TO_WAIT_FOR_LOCK, isolation_level=None, check_same_thread=False, cached_statements=512
        )
        connection.execute("PRAGMA foreign_keys = ON")
        connection.execute("PRAGMA secure_delete = ON")
        return connection

    def migrate(self, then: Callable[[Connection, str | None], None]) -> None:
        """Bring the schema up to date and call `then` with the former revision, in one transaction."""
        try:
            with self.reading() as connection:
                revision = self._revision(connection)
            if revision != REVISION:
                self._upgrade(then)
        except exc.DatabaseError as error:
            raise UsageError(f"the database {self.file} cannot be opened: {error.orig}") from None

    def _revision(self, connection: Connection) -> str | None:
        tables = inspect(connection).get_table_names()
        if tables and "alembic_version" not in tables:
            raise UsageError(f"{self.file} is some other program's database; name another file as `database`")
        return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar() if tables else None

    def _upgrade(self, then: Callable[[Connection, str | None], None]) -> None:
        from alembic import util

        try:
            with self.sole_writer(), self._engine.connect() as connection:
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")
                # A migration may rebuild a table, and dropping the old one would delete its children.
                connection.exec_driver_sql("PRAGMA foreign_keys = OFF")
                connection.exec_driver_sql("BEGIN IMMEDIATE")
                former = self._revision(connection)
                if former == REVISION:  # another process was first
                    return
                run_migrations(connection, "head")
                then(connection, former)
                connection.commit()
        except util.CommandError:
            raise UsageError(f"{self.file} was written by a later ocupipe; upgrade this one") from None
        finally:
            self._engine.dispose()  # later connections have foreign keys on again


class PrivateCopy(Database):
    """A copy in memory, in which a reader can apply other settings. It leaves nothing on disk, even if it is killed."""

    def __init__(self, original: Database) -> None:
        self._address = f"file:{uuid4().hex}?mode=memory&cache=shared"
        super().__init__(original.file)
        self._keeper, self._original = self.connect(), original.connect()
        self._version = self._original.execute("PRAGMA data_version").fetchone()
        self._original.backup(self._keeper)

    @property
    def outdated(self) -> bool:
        return bool(self._original.execute("PRAGMA data_version").fetchone() != self._version)

    def connect(self) -> sqlite3.Connection:
        return sqlite3.connect(self._address, isolation_level=None, check_same_thread=False, uri=True)

    @contextmanager
    def sole_writer(self) -> Iterator[None]:
        yield

    def close(self) -> None:
        super().close()
        self._keeper.close()
        self._original.close()

"""Opens the SQLite file: private, on a local disk, and at the current schema."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

import psutil
from sqlalchemy import URL, Connection, create_engine, exc, inspect

from ocupipe.errors import UsageError
from ocupipe.store.schema import REVISION

_NETWORK_FILE_SYSTEMS = {
    "nfs", "nfs4", "cifs", "smb3", "smbfs", "afpfs", "afs", "ceph", "9p", "davfs", "webdav", "lustre", "glusterfs",
    "fuse.sshfs", "fuse.rclone", "fuse.glusterfs", "fuse.gvfsd-fuse", "fuse.s3fs", "vboxsf",
}  # fmt: skip
_SECONDS_TO_WAIT_FOR_LOCK = 5


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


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


class Database:
    def __init__(self, file: Path, *, create: bool = False) -> None:
        if not create and not file.exists():
            raise UsageError(f"there is no database at {file} yet; `ocupipe watch` makes it")
        check_place(file)
        file.parent.mkdir(0o700, parents=True, exist_ok=True)
        if not file.exists():  # SQLite gives its -wal and -shm files the same permissions
            os.close(os.open(file, os.O_CREAT | os.O_WRONLY, 0o600))
        self.file = file
        self._engine = create_engine(
            URL.create("sqlite", database=str(file)),
            creator=self.connect,
            hide_parameters=True,  # they are patient data
        )
        try:
            self._bring_up_to_date()
        except exc.DatabaseError as error:
            self.close()
            raise UsageError(f"the database {file} cannot be opened: {error.orig}") from None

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
            connection.exec_driver_sql("BEGIN")
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """A transaction that holds the write lock from its start, so that what it reads stays true."""
        with self._engine.begin() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def copy_to(self, file: Path) -> None:
        os.close(os.open(file, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        with closing(self.connect()) as source, closing(sqlite3.connect(file)) as target:
            source.backup(target)

    def connect(self) -> sqlite3.Connection:
        """A connection of its own, outside any transaction. The caller closes it."""
        connection = sqlite3.connect(
            self.file, _SECONDS_TO_WAIT_FOR_LOCK, isolation_level=None, check_same_thread=False
        )
        connection.execute("PRAGMA foreign_keys = ON")
        connection.execute("PRAGMA secure_delete = ON")
        return connection

    def _revision(self, connection: Connection) -> str | None:
        tables = inspect(connection).get_table_names()
        if tables and "alembic_version" not in tables:
            raise UsageError(f"{self.file} is some other program's database; name another file as `database`")
        return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar() if tables else None

    def _bring_up_to_date(self) -> None:
        with self.reading() as connection:
            if self._revision(connection) == REVISION:
                return
        from alembic import command, config, util

        with self._engine.connect() as connection:
            connection.exec_driver_sql("PRAGMA journal_mode = WAL")
            # A migration may rebuild a table, and dropping the old one would delete its children.
            connection.exec_driver_sql("PRAGMA foreign_keys = OFF")
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            settings = config.Config(attributes={"connection": connection})
            settings.set_main_option("script_location", "ocupipe.store:migrations")
            try:
                command.upgrade(settings, "head")
            except util.CommandError:
                raise UsageError(f"{self.file} was written by a later ocupipe; upgrade this one") from None
            connection.commit()
        self._engine.dispose()  # later connections have foreign keys on again

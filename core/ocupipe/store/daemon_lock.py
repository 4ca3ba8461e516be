"""Allows only one daemon for each database. The operating system frees the lock if its holder dies."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from ocupipe.errors import UsageError


def _lock(database: Path) -> FileLock:
    # A file of its own: opening and closing the database itself would drop SQLite's locks.
    return FileLock(os.path.realpath(database) + ".lock", mode=0o600)


@contextmanager
def sole_daemon(database: Path) -> Iterator[None]:
    database.parent.mkdir(0o700, parents=True, exist_ok=True)
    lock = _lock(database)
    try:
        held = lock.acquire(timeout=2)  # `ocupipe status` holds it for an instant
    except Timeout:
        raise UsageError(f"another daemon is already running on {database}") from None
    with held:
        yield


def daemon_is_alive(database: Path) -> bool:
    lock = _lock(database)
    try:
        with lock.acquire(timeout=0):
            return False
    except Timeout:
        return True

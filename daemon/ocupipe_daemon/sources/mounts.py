"""Detects a network share that is slow, hung or no longer mounted."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ocupipe.model.identity import printable

UNMOUNTED = "it is empty, and is not the folder that was there; is its share mounted?"


class Heartbeat:
    """A thread records here when its last call to the share returned."""

    def __init__(self) -> None:
        self._last: float | None = None

    def beat(self) -> None:
        self._last = time.monotonic()

    @contextmanager
    def working(self) -> Iterator[None]:
        self.beat()
        try:
            yield
        finally:
            self._last = None

    @property
    def silent_seconds(self) -> float:
        last = self._last
        return 0 if last is None else time.monotonic() - last


def root_mark(root: Path) -> str:
    """Return a folder's inode and mount point. Device numbers are left out, because they change at each boot."""
    real = Path(os.path.realpath(root))
    mount = next(folder for folder in (real, *real.parents) if os.path.ismount(folder))
    return f"{real.stat().st_ino} {printable(str(mount))}"


def is_unmounted(root: Path, mark: str | None, *, had_files: bool) -> bool:
    """Return whether there is an empty mount point in place of the folder with this mark. Emptying keeps the mark."""
    with os.scandir(root) as entries:
        if mark is None or next(entries, None):
            return False
    (inode, _, mount), (earlier_inode, _, earlier_mount) = root_mark(root).partition(" "), mark.partition(" ")
    return mount != earlier_mount or (had_files and inode != earlier_inode)

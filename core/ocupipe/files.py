"""Finds files, compares their locations, and writes private ones."""

from __future__ import annotations

import hashlib
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

_Answer = TypeVar("_Answer")
_SECONDS_FOR_A_LINK = 2
_hung: set[Path] = set()


def within_seconds(seconds: float, work: Callable[[], _Answer]) -> _Answer:
    """Run work on a network share that may hang. On TimeoutError, the work is left to a background thread."""
    future: Future[_Answer] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future.result(seconds)


def real_path(path: Path) -> Path:
    """Return the path with links resolved, or unresolved if its disk does not respond."""
    try:
        if path not in _hung:
            return Path(within_seconds(_SECONDS_FOR_A_LINK, lambda: os.path.realpath(path)))
    except TimeoutError:
        _hung.add(path)
    return Path(os.path.abspath(path))


def lies_in(path: Path, folder: Path) -> bool:
    return real_path(path).is_relative_to(real_path(folder))


def relative_path(path: Path, start: Path) -> str:
    """Return `path` relative to `start`, which stays valid when both are moved. On another drive it stays absolute."""
    with suppress(ValueError):
        return Path(os.path.relpath(path, start)).as_posix()
    return path.as_posix()


def signature(status: os.stat_result) -> str:
    """Return a text that changes whenever the file changes."""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def sha256_of(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def walk(root: Path, unreadable: Callable[[str, OSError], None]) -> Iterator[tuple[str, os.stat_result]]:
    """Everything but folders below `root`, by its path there with `/`. Links to folders are listed, not entered."""
    folders = [""]
    while folders:
        folder = folders.pop()
        try:
            with os.scandir(root / folder) as listing:
                entries = list(listing)
        except OSError as error:
            if not (folder and isinstance(error, FileNotFoundError)):
                unreadable(folder, error)
            continue
        for entry in entries:
            try:
                if entry.is_dir(follow_symlinks=False):
                    folders.append(f"{folder}{entry.name}/")
                else:
                    yield folder + entry.name, entry.stat()
            except FileNotFoundError:
                continue
            except OSError as error:
                unreadable(folder + entry.name, error)


def make_private_folders(folder: Path) -> None:
    """`Path.mkdir` would give its mode to the last of them only."""
    for each in (*folder.parents[::-1], folder):
        if not each.exists():
            each.mkdir(0o700)


def open_private(path: str, flags: int) -> int:
    """An `opener` for `open`."""
    return os.open(path, flags, 0o600)


def write_private(file: Path, content: bytes, *, durable: bool = False) -> None:
    """Write a file that only its owner can read. If `durable`, wait until it is on the disk."""
    with open(file, "wb", opener=open_private) as stream:
        stream.write(content)
        if durable:
            stream.flush()
            os.fsync(stream.fileno())

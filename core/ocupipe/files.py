"""Finding and reading files, and what can be said of one from its name and size alone."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable, Iterator
from pathlib import Path, PurePath

from ocupipe.config import Limits
from ocupipe.errors import Rejected, Skipped

_IMAGE_SUFFIXES = {
    ".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".bmp", ".jp2", ".j2k", ".jpx", ".dcm", ".dicom",
    ".gif", ".webp", ".heic", ".avif", ".jxl", ".ppm", ".pgm", ".cr2", ".cr3", ".nef", ".dng",
}  # fmt: skip
_CLUTTER_FOLDERS = {"@eadir", ".@__thumb", "@recycle", "#recycle", "$recycle.bin", "#snapshot", ".snapshot", ".trashes"}
_CLUTTER_FILES = {"thumbs.db", "desktop.ini", ".ds_store"}
_TEMPORARY_SUFFIXES = {".tmp", ".part", ".partial", ".filepart", ".crdownload"}


def named_as_image(path: str) -> bool:
    return PurePath(path).suffix.lower() in _IMAGE_SUFFIXES


def is_clutter(below: str) -> bool:
    """Whether a path below a folder is a thumbnail, a copy in progress or the like. Some are sound images."""
    path = PurePath(below.lower())
    return (
        path.name in _CLUTTER_FILES
        or path.name.startswith("._")
        or path.suffix in _TEMPORARY_SUFFIXES
        or not _CLUTTER_FOLDERS.isdisjoint(path.parent.parts)
    )


def read_file(file: Path, below: str, limits: Limits) -> bytes:
    """The file's bytes, or Skipped or Rejected. `below` is its path under the folder in which it was found."""
    if is_clutter(below):
        raise Skipped("The file is a temporary file or a file manager's own.")
    try:
        facts = file.stat()
        if not stat.S_ISREG(facts.st_mode):
            raise Skipped("This is a link to a folder, or a special file; it is not followed.")
        if facts.st_size > limits.megabytes * 1e6:
            raise Rejected(f"The file has {facts.st_size / 1e6:.0f} MB, past the limit of {limits.megabytes:g} MB.")
        return file.read_bytes()
    except OSError as error:
        raise Rejected(f"The file cannot be read: {error.strerror}.") from None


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


def write_private(file: Path, content: bytes, *, durable: bool = False) -> None:
    """Write a file that only its owner can read. If `durable`, wait until it is on the disk."""
    with open(file, "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as stream:
        stream.write(content)
        if durable:
            stream.flush()
            os.fsync(stream.fileno())

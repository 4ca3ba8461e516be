"""The file store. Files are named by the hash of their content, and each is complete on disk before a row names it."""

from __future__ import annotations

import errno
import hashlib
import json
import os
import re
from collections.abc import Container, Iterable
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

from ocupipe.engine.outcome import Artifact
from ocupipe.errors import UsageError
from ocupipe.files import open_private, relative_path, sha256_of, write_private
from ocupipe.imaging import HEADER_BYTES

_OWNER = "owner.json"
_HASH = re.compile("[0-9a-f]{64}")
STORED_FILES = """
SELECT original AS name, sha256 FROM images WHERE original IS NOT NULL
UNION ALL SELECT preview, sha256 FROM images WHERE preview IS NOT NULL
UNION ALL SELECT j.value, a.sha256 FROM analyses a, json_each(a.artifacts) j
"""
"""SQL for each file that the database says is in the store, with the image that it is of."""


class FileStore:
    """A file that has just arrived is `held`. Once it has proved to be an image it is kept, and otherwise released."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._held = root / "pending"

    @property
    def missing(self) -> bool:
        """Whether the folder is missing or empty, as when its disk is not mounted."""
        return not (self.root.is_dir() and any(self.root.iterdir()))

    @property
    def is_empty(self) -> bool:
        """Whether it holds no image and no drawing."""
        return not any(self.root.glob("*/*"))

    def kept_names(self) -> list[str]:
        return [file.relative_to(self.root).as_posix() for file in self.root.glob("[0-9a-f][0-9a-f]/*")]

    def hashes_of_originals(self) -> set[str]:
        return {file.name for file in self.root.glob("*/*") if _HASH.fullmatch(file.name)}

    def claim(self, database: Path, *, may_be_new: bool) -> None:
        """Make this the database's store, or raise UsageError. Two that shared one would delete each other's files."""
        if self.missing and not may_be_new:
            raise UsageError(
                f"the store {self.root} is missing or empty; put it back or, if it is "
                "lost, run `ocupipe verify --new-store`"
            )
        with suppress(FileNotFoundError, ValueError):
            owner = json.loads((self.root / _OWNER).read_bytes())
            other = Path(os.path.normpath(self.root / owner["database"]))
            # Under another name, this is a copy of that database's store.
            if owner["store"] == self.root.name and not other.samefile(database):
                raise UsageError(
                    f"the store {self.root} belongs to the database {other}; give this config its own `store`"
                )
        for folder in (self.root, self._held):
            folder.mkdir(0o700, parents=True, exist_ok=True)
        ours = json.dumps({"database": relative_path(database, self.root), "store": self.root.name}).encode()
        if not (self.root / _OWNER).exists() or (self.root / _OWNER).read_bytes() != ours:
            write_private(self.root / _OWNER, ours)

    def clear_held(self, still_needed: Container[str]) -> None:
        """Clear out what an interrupted daemon left."""
        for file in self._held.iterdir():
            if file.name not in still_needed:
                file.unlink(missing_ok=True)

    def hold(self, sha256: str, content: bytes) -> None:
        if not (self.root / name_of(sha256)).exists():
            self._write(self._held / sha256, [content])

    def original(self, sha256: str) -> Path | None:
        """Where an image's bytes lie, held or kept."""
        found = next((file for file in (self._held / sha256, self.root / name_of(sha256)) if file.exists()), None)
        if found is None:
            self._expect_present()
        return found

    def start_of(self, sha256: str) -> bytes | None:
        """As much of an image's bytes as holds its header."""
        if (file := self.original(sha256)) is None:
            return None
        with file.open("rb") as stream:
            return stream.read(HEADER_BYTES)

    def read(self, name: str) -> bytes | None:
        """A stored file's content; None if it is missing or damaged, as it must then give no number."""
        with suppress(FileNotFoundError):
            if hashlib.sha256(content := (self.root / name).read_bytes()).hexdigest() == hash_in(name):
                return content
        return None

    def keep(self, sha256: str) -> str | None:
        """Keep a held file permanently. Returns its name below the root, or None if it is gone."""
        if not self._held.is_dir():
            self._expect_present()
        target = self.root / name_of(sha256)
        target.parent.mkdir(0o700, exist_ok=True)
        with suppress(FileNotFoundError):
            (self._held / sha256).replace(target)
        return name_of(sha256) if target.exists() else None

    def release(self, sha256: str) -> None:
        (self._held / sha256).unlink(missing_ok=True)

    def delete(self, names: Iterable[str]) -> None:
        """Delete these files, whether they are kept or only held."""
        for name in names:
            self.release(hash_in(name))
            (self.root / name).unlink(missing_ok=True)

    def fault_of(self, name: str) -> str | None:
        """Return what is wrong with a kept file, or None if it is valid."""
        try:
            return None if sha256_of(self.root / name) == hash_in(name) else "damaged"
        except FileNotFoundError:
            return "missing"
        except OSError as error:
            return f"unreadable: {error.strerror}"

    def put(self, artifact: Artifact) -> str:
        name = name_of(hashlib.sha256(artifact.content).hexdigest()) + artifact.suffix
        self._write(self.root / name, [artifact.content])
        return name

    def replace(self, name: str, chunks: Iterable[bytes]) -> None:
        (self.root / name).unlink(missing_ok=True)
        self._write(self.root / name, chunks)

    def _expect_present(self) -> None:
        if self.missing:
            raise OSError(errno.ENODEV, "the store is missing")

    def _write(self, target: Path, chunks: Iterable[bytes]) -> None:
        if target.exists():
            return
        if not self._held.is_dir():
            self._expect_present()  # else the files would go below the mount point, and be hidden when the disk is back
        for folder in (self._held, target.parent):
            folder.mkdir(0o700, exist_ok=True)
        partial = self._held / f".{uuid4().hex}.part"
        try:
            with open(partial, "wb", opener=open_private) as stream:
                stream.writelines(chunks)
                stream.flush()
                os.fsync(stream.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)


def hash_in(name: str) -> str:
    """What a stored file's content must hash to."""
    return name.partition("/")[2][:64]


def name_of(sha256: str) -> str:
    return f"{sha256[:2]}/{sha256}"


def make_lasting(file: Path | None) -> None:
    """A file's name outlasts a power cut only once its folder is written out. Windows cannot open a folder."""
    if file and os.name == "posix":
        folder = os.open(file.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # a share that has no such call
                raise
        finally:
            os.close(folder)

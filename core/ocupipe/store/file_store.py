"""The file store. Files are named by the hash of their content, and each is complete on disk before a row names it."""

from __future__ import annotations

import errno
import hashlib
import json
import os
import re
import sys
from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

from ocupipe.engine.outcome import Artifact
from ocupipe.errors import UsageError
from ocupipe.files import open_private, relative_path, sha256_of, write_private
from ocupipe.imaging import HEADER_BYTES

_OWNER = "owner.json"
_CHUNK_BYTES = 4_000_000
_MOST_OPEN_FILES = 64
_HASH = re.compile("[0-9a-f]{64}")
STORED_FILES = """
SELECT original AS name, sha256 FROM images WHERE original IS NOT NULL
UNION ALL SELECT preview, sha256 FROM images WHERE preview IS NOT NULL
UNION ALL SELECT j.value, a.sha256 FROM analyses a, json_each(a.artifacts) j
"""
"""SQL for each file that the database says is in the store, with the image that it belongs to."""


class StagedFile(NamedTuple):
    """A long video that was copied into the store while it was read. It is not yet held."""

    file: Path
    sha256: str
    written_bytes: int
    """With `written_sha256`, this describes the content without its trailing zeros."""
    written_sha256: str

    def sha256_of_start(self, length: int) -> str:
        digest, held = hashlib.sha256(), self.file.with_name(self.sha256)
        with (self.file if self.file.exists() else held).open("rb") as stream:  # a transaction may be repeated
            while length and (chunk := stream.read(min(length, _CHUNK_BYTES))):
                digest.update(chunk)
                length -= len(chunk)
        return digest.hexdigest()

    def discard(self) -> None:
        self.file.unlink(missing_ok=True)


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
        """Delete the held files that an interrupted daemon left behind."""
        for file in self._held.iterdir():
            if file.name not in still_needed:
                file.unlink(missing_ok=True)

    def hold(self, sha256: str, content: bytes | StagedFile) -> None:
        if (self.root / name_of(sha256)).exists() or (self._held / sha256).exists():
            return
        if isinstance(content, StagedFile):
            content.file.replace(self._held / sha256)
        else:
            self._write(self._held / sha256, [content])

    def stage(self, chunks: Iterable[bytes]) -> StagedFile:
        """Copy and hash a file in one pass. The caller must `hold` or `discard` the result."""
        whole = hashlib.sha256()
        written, written_bytes = whole.copy(), 0

        def hashed() -> Iterator[bytes]:
            nonlocal written, written_bytes
            position = 0
            for chunk in chunks:
                if data := chunk.rstrip(b"\0"):
                    whole.update(data)
                    written, written_bytes = whole.copy(), position + len(data)
                whole.update(chunk[len(data) :])
                position += len(chunk)
                yield chunk

        self._write(file := self._held / f".{uuid4().hex}.staged", hashed())
        return StagedFile(file, whole.hexdigest(), written_bytes, written.hexdigest())

    def original(self, sha256: str) -> Path | None:
        """Return an image's file, whether it is held or kept."""
        if (file := self._held / sha256).exists() or (file := self.root / name_of(sha256)).exists():
            return file
        self._expect_present()
        return None

    def start_of(self, sha256: str) -> bytes | None:
        """Return the start of an image's file, which holds its header."""
        if (file := self.original(sha256)) is None:
            return None
        with file.open("rb") as stream:
            return stream.read(HEADER_BYTES)

    def read(self, name: str) -> bytes | None:
        """Return a stored file's content, or None if it is missing or damaged."""
        with suppress(FileNotFoundError):
            if hashlib.sha256(content := (self.root / name).read_bytes()).hexdigest() == hash_in(name):
                return content
        return None

    def keep(self, sha256: str) -> str | None:
        """Keep a held file permanently. Return its name below the root, or None if it is gone."""
        name = name_of(sha256)
        with suppress(FileNotFoundError):
            self._move(self._held / sha256, self.root / name)
            return name
        self._expect_present()
        return name if (self.root / name).exists() else None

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
        self._write_all({target: chunks})

    def _write_all(self, contents: Mapping[Path, Iterable[bytes]]) -> None:
        """Write those that do not exist yet. Each gets its name only when its content is on the disk."""
        batch = uuid4().hex
        new = [target for target in contents if not target.exists()]
        partials = {target: self._held / f".{batch}-{number}.part" for number, target in enumerate(new)}
        if partials and not self._held.is_dir():
            self._expect_present()  # files below a bare mount point would be hidden once the disk is back
            self._held.mkdir(0o700, exist_ok=True)
        try:
            _write_durably({partial: contents[target] for target, partial in partials.items()})
            for target, partial in partials.items():
                self._move(partial, target)
        except BaseException:
            for partial in partials.values():
                partial.unlink(missing_ok=True)
            raise

    def _move(self, file: Path, target: Path) -> None:
        try:
            os.replace(file, target)
        except FileNotFoundError:
            if not file.exists():
                raise
            target.parent.mkdir(0o700, exist_ok=True)
            os.replace(file, target)


class BufferedFileStore(FileStore):
    """Collects what `hold` and `put` would write, because it is much faster to write many files together.

    Call `flush` before a file is used, and before committing a row that names it.
    """

    def __init__(self, root: Path) -> None:
        super().__init__(root)
        self._unwritten: dict[Path, Iterable[bytes]] = {}

    def flush(self) -> None:
        self._write_all(self._unwritten)
        self._unwritten = {}

    def _write(self, target: Path, chunks: Iterable[bytes]) -> None:
        self._unwritten[target] = chunks
        if len(self._unwritten) >= _MOST_OPEN_FILES:
            self.flush()


def _write_durably(contents: Mapping[Path, Iterable[bytes]]) -> None:
    """Write all the files before waiting for any, so that the disk can work on them together."""
    with ExitStack() as stack:
        descriptors = []
        for file, chunks in contents.items():
            stream = stack.enter_context(open(file, "wb", opener=open_private))
            stream.writelines(chunks)
            stream.flush()
            descriptors.append(stream.fileno())
        if sys.platform == "linux":
            for descriptor in descriptors:  # this advice makes Linux start writing at once
                os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
        for descriptor in descriptors:
            os.fsync(descriptor)


def hash_in(name: str) -> str:
    """Return the hash that a stored file's content must have."""
    return name.partition("/")[2][:64]


def name_of(sha256: str) -> str:
    return f"{sha256[:2]}/{sha256}"


def sync_folder_of(file: Path | None) -> None:
    """Write a file's folder to the disk, so that its name survives a power cut. Windows cannot open a folder."""
    if file and os.name == "posix":
        folder = os.open(file.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # a share that has no such call
                raise
        finally:
            os.close(folder)

"""Reads a file for a job. A long video is left on disk and streamed, so that no process holds all of it."""

from __future__ import annotations

import hashlib
import io
import os
import stat
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from ocupipe.config import Limits
from ocupipe.errors import Unreadable
from ocupipe.imaging.files import is_clutter, read_file
from ocupipe.imaging.video import is_video

_START_BYTES = 2_000_000
"""Enough for any video's header. A video that is no longer than this is passed as bytes."""
_CHUNK_BYTES = 4_000_000


@dataclass(frozen=True)
class Streamed:
    """A video's file, with the size and modification time that it must keep while it is read."""

    file: Path
    size: int
    modified_ns: int

    @classmethod
    def of(cls, file: Path) -> Streamed:
        status = file.stat()
        return cls(Path(os.path.abspath(file)), status.st_size, status.st_mtime_ns)

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        try:
            with self.file.open("rb") as stream:
                yield stream
                status = os.fstat(stream.fileno())
        except OSError as error:
            raise Unreadable(f"The file cannot be read: {error.strerror}.") from None
        if (status.st_size, status.st_mtime_ns) != (self.size, self.modified_ns):
            raise Unreadable("The file changed while it was being read.")


def read_for_job(
    file: Path, below: str, limits: Limits, alive: Callable[[], object] = lambda: None
) -> tuple[bytes, Streamed | None]:
    """Return a `Job`'s `data` and `streamed`: the whole file and None, or a long video's header and its location.

    The parameters and errors are those of `read_file`.
    """
    with suppress(OSError):  # `read_file` reports the error
        status = file.stat()
        is_long = stat.S_ISREG(status.st_mode) and _START_BYTES < status.st_size <= limits.megabytes * 1e6
        if is_long and not is_clutter(below):
            streamed = Streamed.of(file)
            with file.open("rb") as stream:
                start = stream.read(_START_BYTES)
            if is_video(start):
                return start, streamed
    return read_file(file, below, limits, alive), None


@contextmanager
def opened(data: bytes, streamed: Streamed | None) -> Iterator[BinaryIO]:
    """Open the whole file as a binary stream."""
    with streamed.open() if streamed else io.BytesIO(data) as stream:
        yield stream


def read_chunks(data: bytes, streamed: Streamed | None) -> Generator[bytes]:
    """Yield the whole file in chunks. Raises Unreadable, at the latest after the last one, if the file changed."""
    if streamed is None:
        yield data
        return
    with streamed.open() as stream:
        while chunk := stream.read(_CHUNK_BYTES):
            yield chunk


def sha256_of_whole(data: bytes, streamed: Streamed | None) -> str:
    digest = hashlib.sha256()
    for chunk in read_chunks(data, streamed):
        digest.update(chunk)
    return digest.hexdigest()

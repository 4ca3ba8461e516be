"""Finds and reads the file that a camera writes beside an image."""

from __future__ import annotations

import hashlib
import posixpath
import stat
from dataclasses import dataclass, field
from pathlib import Path

MOST_BYTES = 1_000_000


@dataclass(frozen=True)
class SidecarFile:
    """Either its content, or the `problem`."""

    content: bytes = field(default=b"", repr=False)
    saved_at: float = 0
    problem: str | None = None

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.content).hexdigest()[:16]


def is_sidecar(path: str, suffix: str) -> bool:
    return path.lower().endswith(suffix.lower())


def stems(image: str) -> list[str]:
    """Return the stems to try: `a.jpg.xml` is preferred to `a.xml`. The last number of a UID is not an extension."""
    stem, extension = posixpath.splitext(image)
    return [image, stem] if extension and not extension[1:].isdigit() else [image]


def read_sidecar(folder: Path, image: str, suffix: str) -> SidecarFile:
    for stem in stems(image):
        for spelling in dict.fromkeys([suffix, suffix.lower(), suffix.upper()]):
            file = folder / (stem + spelling)
            try:
                if not stat.S_ISREG((facts := file.stat()).st_mode):
                    continue
                with file.open("rb") as stream:
                    content = stream.read(MOST_BYTES + 1)
            except (FileNotFoundError, NotADirectoryError):
                continue
            except OSError as error:
                if len(file.name.encode(errors="replace")) > 255:
                    continue
                return SidecarFile(problem=f"the sidecar cannot be read ({error.strerror})")
            if len(content) > MOST_BYTES:
                return SidecarFile(problem=f"the sidecar is too large, past the limit of {MOST_BYTES / 1e6:g} MB")
            return SidecarFile(content, facts.st_mtime)
    return SidecarFile(problem=f"the sidecar ({suffix}) is missing")

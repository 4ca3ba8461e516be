"""The store folder: files named by the hash of their content, each whole on disk before a row names it."""

from __future__ import annotations

import hashlib
import shutil
from collections.abc import Container
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

from ocupipe.analysis import Artifact
from ocupipe.files import write_private


class Vault:
    """A file that has just arrived is `held`. Once it has proved to be an image it is kept, and otherwise released."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._held = root / "pending"

    def prepare(self, still_needed: Container[str]) -> None:
        """Make the folders, and clear out what an interrupted daemon left."""
        self.root.mkdir(0o700, parents=True, exist_ok=True)
        self._held.mkdir(0o700, exist_ok=True)
        for file in self._held.iterdir():
            if file.name not in still_needed:
                file.unlink()

    def hold(self, sha256: str, content: bytes) -> None:
        if not (self.root / _name(sha256)).exists():
            self._write(self._held / sha256, content)

    def read(self, sha256: str) -> bytes:
        held = self._held / sha256
        return (held if held.exists() else self.root / _name(sha256)).read_bytes()

    def keep(self, sha256: str) -> str | None:
        """Keep a held file for good. Returns its name below the root, or None if it is gone."""
        target = self.root / _name(sha256)
        target.parent.mkdir(0o700, exist_ok=True)
        with suppress(FileNotFoundError):
            (self._held / sha256).replace(target)
        return _name(sha256) if target.exists() else None

    def release(self, sha256: str) -> None:
        (self._held / sha256).unlink(missing_ok=True)

    def erase(self, sha256: str) -> None:
        self.release(sha256)
        (self.root / _name(sha256)).unlink(missing_ok=True)

    def put(self, artifact: Artifact) -> str:
        name = _name(hashlib.sha256(artifact.content).hexdigest()) + artifact.suffix
        self._write(self.root / name, artifact.content)
        return name

    def copy_to(self, target: Path) -> None:
        """Safe while the daemon runs: held files go first, so one that is kept meanwhile is met again."""
        target.mkdir(0o700)
        for folder in (self._held, *(self.root / f"{byte:02x}" for byte in range(256))):
            for file in folder.glob("[0-9a-f]*"):
                (target / folder.name).mkdir(0o700, exist_ok=True)
                with suppress(FileNotFoundError):
                    shutil.copy(file, target / folder.name)

    def _write(self, target: Path, content: bytes) -> None:
        if target.exists():
            return
        for folder in (self.root, self._held, target.parent):
            folder.mkdir(0o700, exist_ok=True)
        partial = self._held / f".{uuid4().hex}.part"
        try:
            write_private(partial, content, durable=True)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)


def _name(sha256: str) -> str:
    return f"{sha256[:2]}/{sha256}"

"""The file behind `ocupipe run --resume`: the results of each file so far, under a hash of all that decided them."""

from __future__ import annotations

import hashlib
import json
import os
from pathlib import Path

from ocupipe.engine.lines import ResultLine
from ocupipe.errors import UsageError
from ocupipe.files import open_private, signature

_HEADING = b"ocupipe run journal\n"
_KEY_LENGTH = 32


class Journal:
    """`settings` is a text that changes whenever anything but the file itself would change a result."""

    def __init__(self, file: Path, settings: str) -> None:
        self._settings = settings
        self._stream = open(file, "a+b", opener=open_private)  # noqa: SIM115
        self._offsets: dict[bytes, int] = {}
        self._keys: dict[Path, bytes] = {}
        self._stream.seek(0)
        if (heading := self._stream.read(len(_HEADING))) not in (b"", _HEADING):
            self.close()
            raise UsageError(
                f"{file} was not written by --resume; name a new file, or the one from the interrupted run"
            )
        offset = len(_HEADING)
        for line in self._stream:
            if line.endswith(b"}]\n"):
                self._offsets[line[:_KEY_LENGTH]] = offset
            if line.endswith(b"\n"):
                offset += len(line)
        if heading:
            self._stream.truncate(offset)  # an interruption may have cut the last line short
        else:
            self._stream.write(_HEADING)

    def close(self) -> None:
        self._stream.close()

    def recall(self, file: Path, context: object) -> list[ResultLine] | None:
        """Return the file's earlier results, unless it or its `context` has changed. Call this before reading it."""
        try:
            state = [self._settings, str(file), str(file.absolute()), signature(file.stat()), repr(context)]
        except OSError:
            return None
        key = hashlib.sha256(json.dumps(state).encode()).hexdigest()[:_KEY_LENGTH].encode()
        if key in self._offsets:
            self._stream.seek(self._offsets[key] + _KEY_LENGTH)
            lines: list[ResultLine] = json.loads(self._stream.readline())
            if all(os.path.exists(artifact) for line in lines for artifact in line["artifacts"].values()):
                return lines
        self._keys[file] = key
        return None

    def note(self, file: Path, lines: list[ResultLine]) -> None:
        """Save a file's results. A failure is not saved, because the next attempt may succeed."""
        key = self._keys.pop(file, None)
        if key and all(line["status"] in ("measured", "ungradable") for line in lines):
            self._stream.write(key + b" " + json.dumps(lines).encode() + b"\n")
            self._stream.flush()

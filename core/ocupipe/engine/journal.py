"""The file behind `ocupipe run --resume`: a line for each file so far, under a key of all that decided it."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ocupipe.errors import UsageError
from ocupipe.files import open_private, signature
from ocupipe.model.identity import Claim

_HEADING = b"ocupipe run journal\n"
_KEY_LENGTH = 32


class Journal:
    """`settings` stands for whatever, besides the file, decides a record."""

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
        whole = len(_HEADING)
        for line in self._stream:
            if line.endswith(b"}]\n"):
                self._offsets[line[:_KEY_LENGTH]] = whole
            whole += len(line) * line.endswith(b"\n")
        if heading:
            self._stream.truncate(whole)  # an interruption may have cut the last line short
        else:
            self._stream.write(_HEADING)

    def close(self) -> None:
        self._stream.close()

    def recall(self, file: Path, claims: Sequence[Claim]) -> list[dict[str, Any]] | None:
        """The file's earlier records, unless it or the `claims` of its place have changed. Ask before reading it."""
        try:
            state = [self._settings, str(file), str(file.absolute()), signature(file.stat()), claims]
        except OSError:
            return None
        key = hashlib.sha256(json.dumps(state).encode()).hexdigest()[:_KEY_LENGTH].encode()
        if key in self._offsets:
            self._stream.seek(self._offsets[key] + _KEY_LENGTH)
            records: list[dict[str, Any]] = json.loads(self._stream.readline())
            if all(os.path.exists(drawn) for record in records for drawn in record["artifacts"].values()):
                return records
        self._keys[file] = key
        return None

    def note(self, file: Path, records: list[dict[str, Any]]) -> None:
        key = self._keys.pop(file, None)
        if key and records[0]["status"] in ("measured", "ungradable"):  # the rest may fare better next time
            self._stream.write(key + b" " + json.dumps(records).encode() + b"\n")
            self._stream.flush()

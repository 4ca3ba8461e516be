"""Writes a report to a folder, for a record system that imports files."""

from __future__ import annotations

import json
import os
import re
from dataclasses import asdict, fields, is_dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import PrivateAttr, ValidationInfo, model_validator

from ocupipe import DISCLAIMER, Alert, Output, Report, Unreachable
from ocupipe.config import ConfigPath

_LONGEST_ID = 100


class ImportFolder(Output):
    """Writes the PDF, and then the JSON. An importer never sees an incomplete file."""

    name = "folder"

    path: ConfigPath
    private: bool = True
    _may_create: bool = PrivateAttr(default=False)

    @model_validator(mode="after")
    def _check_path(self, info: ValidationInfo) -> Self:
        if config := (info.context or {}).get("config"):
            if any(map(self.path.is_relative_to, (config.store_folder, *(each.path for each in config.folders)))):
                raise ValueError("this folder is inside the store or a watched folder; choose another folder")
            # Elsewhere, a missing folder may be a share that is not mounted, and nobody would find the files.
            self._may_create = self.path.is_relative_to(config.base)
        return self

    def deliver(self, message: Report | Alert) -> None:
        assert isinstance(message, Report)
        if self._may_create:
            self.path.mkdir(0o700 if self.private else 0o777, parents=True, exist_ok=True)
        if not self.path.is_dir():
            raise Unreachable(f"there is no folder {self.path}")
        stem = f"{_encode_patient_id(message.patient)}_{message.day}_{message.edition}_{message.identifier[:8]}"
        self._write(self.path / f"{stem}.pdf", message.pdf())
        self._write(self.path / f"{stem}.json", _as_json(message, f"{stem}.pdf"))

    def _write(self, file: Path, content: bytes) -> None:
        partial, mode = file.with_name(f".{file.name}.part"), 0o600 if self.private else 0o666
        try:
            with open(partial, "wb", opener=lambda path, flags: os.open(path, flags, mode)) as stream:
                stream.write(content)
                stream.flush()
                os.fsync(stream.fileno())
            partial.replace(file)
        finally:
            partial.unlink(missing_ok=True)


def _encode_patient_id(patient: str) -> str:
    """The ID is never truncated, so that a file name never shows the ID of another patient."""
    safe = re.sub("^-|[^A-Za-z0-9-]", lambda match: "".join(f"%{byte:02X}" for byte in match[0].encode()), patient)
    return safe if len(safe) <= _LONGEST_ID else "%"


def _as_json(report: Report, pdf: str) -> bytes:
    def plain(value: Any) -> Any:
        return asdict(value) if is_dataclass(value) and not isinstance(value, type) else str(value)

    content = {field.name: getattr(report, field.name) for field in fields(report) if field.repr}
    content |= {
        "reviewed": report.reviewed,
        "caution": report.caution,
        "scope": report.scope,
        "disclaimer": DISCLAIMER,
        "pdf": pdf,
    }
    return json.dumps(content, default=plain, ensure_ascii=False, indent=1).encode()

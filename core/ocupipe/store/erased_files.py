"""The hashes by which an erased patient's files are kept out, though they still lie in the cameras' folders."""

from __future__ import annotations

import hashlib
import re
import sqlite3
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Literal

from sqlalchemy import Connection, insert

from ocupipe.model.identity import plain_text
from ocupipe.store.database import fetch_for
from ocupipe.store.schema.images import forgotten

ERASED = (
    "This image was erased by `ocupipe forget` under another name. To take it in "
    "again, run `ocupipe readmit` on this file."
)


def place_hash(place: str, sha256: str | None) -> str:
    """Stands for one file at one path, or under one patient, without telling either."""
    return hashlib.sha256(f"{place}\0{sha256}".encode()).hexdigest()


def _patient_hash(patient: str, sha256: str | None) -> str:
    return place_hash(f"\0{patient}", sha256)


def _name_hash(path: str, sha256: str | None) -> str:
    return place_hash(f"/{PurePosixPath(path).name}", sha256)


def remember(connection: Connection, path: str, sha256: str | None, patient: str, *, is_picture: bool) -> None:
    """An empty file or a sidecar may be the same for every patient, so only a picture is barred everywhere."""
    hashes = [place_hash(path, sha256), _patient_hash(patient, sha256)]
    hashes += [sha256, _name_hash(path, sha256)] if sha256 and is_picture else []
    connection.execute(insert(forgotten).prefix_with("OR IGNORE"), [{"sha256": each} for each in hashes])


def readmit(connection: Connection, path: str, sha256: str, patients: Iterable[str]) -> bool:
    """Returns whether the file was barred."""
    hashes = _telling_hashes(path, sha256, patients)
    return bool(fetch_for(connection, "DELETE FROM forgotten WHERE sha256 IN KEYS RETURNING 1", [sha256, *hashes]))


def ban_on(
    connection: Connection, path: str, sha256: str | None, patients: Collection[str]
) -> Literal["wholly", "content"] | None:
    """Whether nothing of a file may be recorded, as its name tells of the erased patient; or only its name may."""
    known = fetch_for(
        connection,
        "SELECT sha256 FROM forgotten WHERE sha256 IN KEYS",
        [sha256, *_telling_hashes(path, sha256, patients)],
    )
    if not known:
        return None
    return "content" if [row.sha256 for row in known] == [sha256] else "wholly"


def _telling_hashes(path: str, sha256: str | None, patients: Iterable[str]) -> list[str]:
    if named := [_patient_hash(patient, sha256) for patient in patients]:
        return [place_hash(path, sha256), *named]
    words = re.findall(r"[^\W_]+", plain_text(path))
    return [place_hash(path, sha256), _name_hash(path, sha256), *(_patient_hash(word, sha256) for word in words)]


@dataclass(frozen=True)
class Erasures:
    """What a database has forgotten, to be carried over to an earlier state of it."""

    hashes: Collection[str] = ()
    spared: Collection[tuple[int, str]] = ()
    """The captures of erased pictures that were kept, as they are other patients'."""

    @classmethod
    def read(cls, connection: sqlite3.Connection) -> Erasures:
        hashes = {sha256 for (sha256,) in connection.execute("SELECT sha256 FROM forgotten")}
        return cls(hashes, set(connection.execute("SELECT id, sha256 FROM captures JOIN forgotten USING (sha256)")))

    def carry_over(self, connection: Connection) -> list[int]:
        """Returns the captures that are to be erased."""
        if not self.hashes:
            return []
        connection.execute(insert(forgotten).prefix_with("OR IGNORE"), [{"sha256": each} for each in self.hashes])
        return [
            row.id
            for row in connection.exec_driver_sql("SELECT id, path, sha256 FROM captures")
            if (row.id, row.sha256) not in self.spared
            and (row.sha256 in self.hashes or place_hash(row.path, row.sha256) in self.hashes)
        ]

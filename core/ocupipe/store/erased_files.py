"""The hashes that remain of an erased patient.

They keep out the patient's files, which may still be in the cameras' folders, and they tell a restore whom to erase.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Collection, Iterable
from itertools import count
from pathlib import PurePosixPath
from typing import Literal

from sqlalchemy import Connection

from ocupipe.model.identity import plain_text
from ocupipe.store.database import fetch, fetch_for, fetch_value
from ocupipe.store.settings import keyed_hash

ERASED = (
    "This image was erased by `ocupipe forget` under another name. To take it in "
    "again, run `ocupipe readmit` on this file."
)


def place_hash(place: str, sha256: str | None) -> str:
    """Return a hash that stands for one file at one path, or under one patient, and reveals neither."""
    return hashlib.sha256(f"{place}\0{sha256}".encode()).hexdigest()


def _patient_hash(patient: str, sha256: str | None) -> str:
    return place_hash(f"\0{patient}", sha256)


def _name_hash(path: str, sha256: str | None) -> str:
    return place_hash(f"/{PurePosixPath(path).name}", sha256)


def ban(connection: Connection, path: str, sha256: str | None, patient: str, *, is_image: bool) -> None:
    """An empty file or a sidecar may be the same for every patient, so only an image is banned under every name."""
    hashes = [place_hash(path, sha256), _patient_hash(patient, sha256)]
    if sha256 and is_image:
        hashes += [sha256, _name_hash(path, sha256)]
    add_hashes(connection, hashes)


def add_hashes(connection: Connection, hashes: Iterable[str]) -> None:
    fetch_for(connection, "INSERT OR IGNORE INTO forgotten SELECT value FROM json_each(?)", hashes)


def has_hash(connection: Connection, hashed: str) -> bool:
    return bool(fetch_value(connection, "SELECT 1 FROM forgotten WHERE sha256 = ?", hashed))


def next_erasure_hash(connection: Connection, patient: str) -> str:
    """Return the hash that this patient's next erasure leaves. An ID may be used again, and then erased again."""
    hashes = (keyed_hash(connection, f"erasure {number} of {patient}").hex() for number in count(1))
    return next(each for each in hashes if not has_hash(connection, each))


def lift_ban(connection: Connection, path: str, sha256: str, patients: Iterable[str]) -> bool:
    """Allow a file to be taken in again. Return whether it was banned."""
    hashes = [sha256, *_identifying_hashes(path, sha256, patients)]
    if not fetch_for(connection, "DELETE FROM forgotten WHERE sha256 IN KEYS RETURNING 1", hashes):
        return False
    sql = "UPDATE captures SET signature = '' WHERE path = ? AND sha256 IS NULL AND signature IS NOT NULL"
    fetch(connection, sql, path)
    return True


def ban_on(
    connection: Connection, path: str, sha256: str | None, patients: Collection[str]
) -> Literal["wholly", "content"] | None:
    """Return how much of a file must not be recorded. If its name identifies the erased patient, that is all of it."""
    hashes = [sha256, *_identifying_hashes(path, sha256, patients)]
    known = fetch_for(connection, "SELECT sha256 FROM forgotten WHERE sha256 IN KEYS", hashes)
    if not known:
        return None
    return "content" if [row.sha256 for row in known] == [sha256] else "wholly"


def _identifying_hashes(path: str, sha256: str | None, patients: Iterable[str]) -> list[str]:
    if named := [_patient_hash(patient, sha256) for patient in patients]:
        return [place_hash(path, sha256), *named]
    words = re.findall(r"[^\W_]+", plain_text(path))
    return [place_hash(path, sha256), _name_hash(path, sha256), *(_patient_hash(word, sha256) for word in words)]

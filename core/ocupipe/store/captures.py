"""Records what happens in the watched folders: arrivals, copies, renames, overwrites and deletions."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from sqlalchemy import Connection

from ocupipe.engine.outcome import Outcome
from ocupipe.errors import Skipped
from ocupipe.model.identity import EYE_WORDS, Claim
from ocupipe.plugin.identity import SidecarReading
from ocupipe.store.claims import add_claims, set_content_claims, set_name_claims
from ocupipe.store.database import Row, fetch, fetch_value, insert_row, now
from ocupipe.store.derived import remove_captures
from ocupipe.store.erased_files import ERASED, ban_on
from ocupipe.store.file_store import StagedFile
from ocupipe.store.sidecars import pair_sidecar

NOT_AN_IMAGE = ("rejected", "skipped")
_ARCHIVE_AGE = timedelta(days=7)

_OF_SOURCE = """
SELECT id, path, sha256, signature, pixel_hash, written_bytes, written_sha256 FROM captures WHERE source_id = ?
"""
_AT_PATH = f"{_OF_SOURCE} AND path = ? AND signature IS NOT NULL"
_WITH_INODE = f"{_OF_SOURCE} AND inode = ? ORDER BY id DESC LIMIT 16"
_GONE_WITH_CONTENT = f"{_OF_SOURCE} AND sha256 = ? AND signature IS NULL ORDER BY path = ? DESC, id DESC LIMIT 1"


@dataclass(frozen=True)
class Arrival:
    """A file that has stopped changing, with everything that was read from its folder before any lock was taken."""

    path: str
    signature: str
    inode: str = ""
    content: bytes | None = field(default=None, repr=False)
    sha256: str | None = None
    refusal: Outcome | None = None
    """Why it was not read, if it was not."""
    name_claims: Sequence[Claim] = ()
    content_claims: Sequence[Claim] = ()
    saved_at: float = field(default_factory=time.time)
    former_paths: Collection[str] = ()
    """The paths at which its inode was recorded, and where it no longer is."""
    priority: float = 0
    sidecar: SidecarReading | None = None
    staged: StagedFile | None = None
    """The copy of a long video. `content` is then only its start."""

    def written(self) -> tuple[int, str | None]:
        """Return the length and the hash of the content without its trailing zeros."""
        if self.staged:
            return self.staged.written_bytes, self.staged.written_sha256
        written = (self.content or b"").rstrip(b"\0")
        is_whole = self.content is None or len(written) == len(self.content)
        return len(written), self.sha256 if is_whole else hashlib.sha256(written).hexdigest()


def capture_exists(connection: Connection, capture_id: int) -> bool:
    return bool(fetch(connection, "SELECT 1 FROM captures WHERE id = ?", capture_id))


def original_is_needed(connection: Connection, sha256: str) -> bool:
    """Return whether the store must keep this file: it is an image's original, it was received, or a task needs it."""
    sql = """
        SELECT 1 FROM images WHERE sha256 = ?1 AND original IS NOT NULL
        UNION ALL SELECT 1 FROM captures c JOIN sources s ON s.id = c.source_id WHERE c.sha256 = ?1
        AND (s.path IS NULL OR EXISTS (SELECT 1 FROM outcomes WHERE capture_id = c.id AND +status = 'pending')) LIMIT 1
    """
    return bool(fetch(connection, sql, sha256))


def paths_with_inode(connection: Connection, source_id: int, inode: str) -> list[str]:
    return [row.path for row in fetch(connection, _WITH_INODE, source_id, inode)]


def places_of_content(connection: Connection, sha256: str) -> list[tuple[str, str]]:
    """Return each watched folder in which a file with this content was seen, with its path there."""
    sql = "SELECT f.path, c.path FROM captures c JOIN folders f ON f.id = c.source_id WHERE sha256 = ?"
    return [(folder, path) for folder, path in fetch(connection, sql, sha256)]


def record_arrival(
    connection: Connection, source_id: int, naming: int, file: Arrival
) -> tuple[int | None, bool, Arrival]:
    """Return the file's capture (None if it was erased), whether it is new at its path, and what was kept of it."""
    capture_id, new, file = _record_file(connection, source_id, naming, file)
    if capture_id and file.sidecar:
        pair_sidecar(connection, source_id, capture_id, file.path, file.saved_at, file.sidecar)
    return capture_id, new, file


def _record_file(
    connection: Connection, source_id: int, naming: int, file: Arrival
) -> tuple[int | None, bool, Arrival]:
    previous = _first(fetch(connection, _AT_PATH, source_id, file.path))
    if previous and previous.sha256 == file.sha256:
        _set_place(connection, previous.id, file)
        set_content_claims(connection, previous.id, file.content_claims)
        return previous.id, False, file
    if previous:
        replaced = _completes(file, previous) or _has_outcome(connection, previous.id, NOT_AN_IMAGE)
        if replaced and not fetch(connection, "SELECT 1 FROM reviews WHERE capture_id = ?", previous.id):
            remove_captures(connection, [previous.id])
        else:
            _mark_absent(connection, previous.id)
    patients = [claim.value for claim in file.name_claims if claim.field == "patient" and claim.value]
    ban = ban_on(connection, file.path, file.sha256, patients)
    if ban == "wholly":
        return None, False, file
    written_bytes, written_sha256 = file.written()
    if written_bytes and (moved := _find_moved(connection, source_id, file)):
        _set_place(connection, moved.id, file)
        set_name_claims(connection, moved.id, file.path, naming, file.name_claims)
        return moved.id, True, file
    if ban:
        erased = Outcome.refusal(Skipped(ERASED))
        file = replace(file, content=None, sha256=None, content_claims=(), sidecar=None, staged=None, refusal=erased)
        written_bytes, written_sha256 = file.written()
    arrived = datetime.fromisoformat(now())
    row = {
        "source_id": source_id,
        "path": file.path,
        "signature": file.signature,
        "inode": file.inode,
        "left_of_frame": fetch_value(connection, "SELECT left_of_frame FROM sources WHERE id = ?", source_id),
        "sha256": file.sha256,
        "written_bytes": written_bytes,
        "written_sha256": written_sha256,
        "naming": naming,
        "batch": _batch(file, arrived),
        "arrived_at": arrived.isoformat(),
        "arrived_local": arrived.astimezone().replace(tzinfo=None).isoformat(),
    }
    capture_id = insert_row(connection, "captures", row)
    add_claims(connection, capture_id, file.name_claims, path=file.path, naming=naming)
    add_claims(connection, capture_id, file.content_claims)
    return capture_id, True, file


def _first(rows: Sequence[Row]) -> Row | None:
    return rows[0] if rows else None


def _set_place(connection: Connection, capture_id: int, file: Arrival) -> None:
    sql = "UPDATE captures SET path = ?, signature = ?, inode = ? WHERE id = ?"
    fetch(connection, sql, file.path, file.signature, file.inode, capture_id)


def _batch(file: Arrival, arrived: datetime) -> str | None:
    """The day on which it was saved and the folder that it was saved in, whichever eye that is for."""
    age = timedelta(seconds=max(arrived.timestamp() - file.saved_at, 0))
    folders = [part for part in file.path.split("/")[:-1] if part.lower() not in EYE_WORDS]
    return None if age > _ARCHIVE_AGE else "/".join([(arrived - age).astimezone().date().isoformat(), *folders])


def _find_moved(connection: Connection, source_id: int, file: Arrival) -> Row | None:
    """The capture of this same content whose file is no longer where it was."""
    gone = _first(fetch(connection, _GONE_WITH_CONTENT, source_id, file.sha256, file.path))
    if gone and gone.path == file.path:
        return gone
    # The inode finds a rename whose old name has been taken by another file. It is reused, so content must agree.
    for other in fetch(connection, _WITH_INODE, source_id, file.inode) if file.inode else ():
        if other.signature is None or other.path in file.former_paths:
            if other.sha256 == file.sha256:
                return other
            if other.pixel_hash is None and other.written_bytes >= 1024 and _completes(file, other):
                remove_captures(connection, [other.id])
    return gone


def _completes(file: Arrival, capture: Row) -> bool:
    """Whether the capture was this same file, read before all of it was written."""
    if file.staged:
        return bool(file.staged.sha256_of_start(capture.written_bytes or 0) == capture.written_sha256)
    start = memoryview(file.content or b"")[: capture.written_bytes]
    return file.content is not None and hashlib.sha256(start).hexdigest() == capture.written_sha256


def _has_outcome(connection: Connection, capture_id: int, statuses: Collection[str]) -> bool:
    rows = fetch(connection, "SELECT status FROM outcomes WHERE capture_id = ?", capture_id)
    return any(row.status in statuses for row in rows)


def _mark_absent(connection: Connection, capture_id: int) -> None:
    fetch(connection, "UPDATE captures SET signature = NULL WHERE id = ?", capture_id)


def record_departure(connection: Connection, source_id: int, path: str) -> None:
    """Record that a file has gone. Its capture stays, unless the file was skipped without being read."""
    if capture := _first(fetch(connection, _AT_PATH, source_id, path)):
        if capture.sha256 is None and _has_outcome(connection, capture.id, ["skipped"]):
            remove_captures(connection, [capture.id])
        else:
            _mark_absent(connection, capture.id)


def drop_if_overwritten(connection: Connection, capture_id: int) -> None:
    """Remove the capture of a file that proved not to be an image, if another file has been written over it."""
    sql = """
        SELECT 1 FROM captures c JOIN captures other ON other.source_id = c.source_id AND other.path = c.path
        WHERE c.id = ? AND c.signature IS NULL AND (other.id > c.id OR other.signature IS NOT NULL) LIMIT 1
    """
    if fetch(connection, sql, capture_id):
        remove_captures(connection, [capture_id])

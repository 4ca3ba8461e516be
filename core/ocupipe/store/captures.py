"""Keeps the table of captures true to what happens in the folders: arrivals, copies, renames and overwrites."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from sqlalchemy import JSON, Connection, Row, bindparam, delete, exists, func, insert, select, update
from sqlalchemy.dialects.sqlite import insert as upsert

from ocupipe.config import Folder
from ocupipe.identity import EARLIER_NAME, NAME, REVIEW, Claim, printable, read_name, reconcile
from ocupipe.store import standings
from ocupipe.store.database import now
from ocupipe.store.schema import captures, folders, forgotten, images, outcomes, reviews

NOT_A_PICTURE = ("rejected", "skipped")
_Capture = Row[*tuple[Any, ...]]
_NAMING = {"name_pattern", "date_format", "time_format", "eye_names"}

# Built once: composing a statement costs several times what running it does.
_IN_FOLDER = select(captures).where(captures.c.folder_id == bindparam("folder"))
_AT_PATH = _IN_FOLDER.where(captures.c.path == bindparam("path"), captures.c.signature.is_not(None))
_WITH_INODE = _IN_FOLDER.where(captures.c.inode == bindparam("inode")).order_by(captures.c.id.desc()).limit(16)
_GONE_WITH_CONTENT = (
    _IN_FOLDER.where(captures.c.sha256 == bindparam("sha256"), captures.c.signature.is_(None))
    .order_by((captures.c.path == bindparam("path")).desc(), captures.c.id.desc())
    .limit(1)
)
_FORGOTTEN = select(forgotten).where(forgotten.c.sha256 == bindparam("sha256"))
_MENDED = (
    select(func.json_object("patient", reviews.c.patient, "eye", reviews.c.eye, type_=JSON))
    .where(reviews.c.capture_id == captures.c.id, reviews.c.action == "mended")
    .order_by(reviews.c.id.desc())
    .limit(1)
    .label("mended")
)
_INSERT = insert(captures).returning(captures.c.id)
_UPDATE = update(captures).where(captures.c.id == bindparam("capture"))
_WITH_HEADER = select(captures.c.id, captures.c.path, captures.c.name_claims, images.c.header_claims, images.c.picture)
_WITH_HEADER = _WITH_HEADER.add_columns(_MENDED).outerjoin(images, images.c.sha256 == captures.c.sha256)
_ONE_WITH_HEADER = _WITH_HEADER.where(captures.c.id == bindparam("capture"))


@dataclass(frozen=True)
class Arrival:
    """A file that has stopped changing. `content` and `sha256` are None if it was not read."""

    path: str
    signature: str
    inode: str
    content: bytes | None
    sha256: str | None


def register_folder(connection: Connection, folder: Folder) -> int:
    """The folder's row. If its way of reading names has changed, its captures' names are read again."""
    path = printable(str(folder.path))
    settings = {"camera": folder.camera or path, "mm_per_pixel": folder.mm_per_pixel}
    statement = upsert(folders).values(path=path, **settings).on_conflict_do_update(["path"], set_=settings)
    row = connection.execute(statement.returning(folders.c.id, folders.c.naming)).one()
    naming = folder.model_dump_json(include=_NAMING)
    if naming != row.naming:
        for capture in connection.execute(_WITH_HEADER.where(captures.c.folder_id == row.id)).all():
            # A name that the new pattern does not match may be an older camera's, and was read rightly then.
            if fresh := read_name(folder, capture.path):
                earlier = [claim for claim in _claims(capture.name_claims) if claim.source == EARLIER_NAME]
                _set_identity(connection, capture, [*fresh, *earlier])
        connection.execute(update(folders).where(folders.c.id == row.id).values(naming=naming))
    return int(row.id)


def record_arrival(
    connection: Connection, folder_id: int, folder: Folder, file: Arrival, inode_at: Callable[[str], str | None]
) -> tuple[int | None, bool]:
    """The capture that this file is (None if forgotten), and whether it is new here. `inode_at` looks on disk."""
    where = {"folder": folder_id, "path": file.path, "inode": file.inode, "sha256": file.sha256}
    on_disk = {"path": file.path, "signature": file.signature, "inode": file.inode}
    previous = connection.execute(_AT_PATH, where).first()
    if previous and previous.sha256 == file.sha256:
        connection.execute(_UPDATE, {"capture": previous.id, **on_disk})
        return previous.id, False
    if previous:
        replaced = _completes(file, previous) or connection.scalar(select(_is_no_picture(previous.id)))
        replaced = replaced and not connection.scalar(select(exists().where(reviews.c.capture_id == previous.id)))
        if replaced:
            _delete(connection, previous.id)
        else:
            connection.execute(_gone(previous.id))
    if _is_forgotten(connection, place_hash(file.path, file.sha256)):
        return None, False
    written = (file.content or b"").rstrip(b"\0")
    claims = read_name(folder, file.path)
    if written and (moved := _find_moved(connection, file, where, inode_at)):
        earlier = [Claim(claim.field, claim.value, EARLIER_NAME) for claim in _claims(moved.name_claims)]
        claims += [claim for claim in earlier if claim._replace(source=NAME) not in claims]
        connection.execute(_UPDATE, {"capture": moved.id, **on_disk})
        refresh_identity(connection, moved.id, list(dict.fromkeys(claims)))
        return moved.id, True
    if _is_forgotten(connection, file.sha256):
        return None, False
    whole = file.content is None or len(written) == len(file.content)
    row = {
        "folder_id": folder_id,
        "sha256": file.sha256,
        "written_bytes": len(written),
        "written_sha256": file.sha256 if whole else hashlib.sha256(written).hexdigest(),
        "name_claims": claims,
        "arrived_at": now(),
    }
    return connection.execute(_INSERT, row | on_disk | asdict(reconcile(claims))).scalar_one(), True


def place_hash(path: str, sha256: str | None) -> str:
    """Stands for one file at one path, without telling either."""
    return hashlib.sha256(f"{path}\0{sha256}".encode()).hexdigest()


def _is_forgotten(connection: Connection, sha256: str | None) -> bool:
    return connection.execute(_FORGOTTEN, {"sha256": sha256}).first() is not None


def _delete(connection: Connection, capture_id: int) -> None:
    connection.execute(delete(outcomes).where(outcomes.c.capture_id == capture_id))
    standings.refresh(connection, capture_id)  # another image of that eye may take its place
    connection.execute(delete(captures).where(captures.c.id == capture_id))


def _find_moved(
    connection: Connection, file: Arrival, where: dict[str, Any], inode_at: Callable[[str], str | None]
) -> _Capture | None:
    """The capture of this same content whose file is no longer where it was."""
    gone = connection.execute(_GONE_WITH_CONTENT, where).first()
    if gone and gone.path == file.path:
        return gone
    # The inode finds a rename whose old name has been taken by another file. It is reused, so content must agree.
    for other in connection.execute(_WITH_INODE, where).all():
        if other.signature is None or inode_at(other.path) != file.inode:
            if other.sha256 == file.sha256:
                return other
            if other.picture is None and other.written_bytes >= 1024 and _completes(file, other):
                _delete(connection, other.id)
    return gone


def _completes(file: Arrival, capture: _Capture) -> bool:
    """Whether the capture was this same file, read before all of it was written."""
    start = memoryview(file.content or b"")[: capture.written_bytes]
    return file.content is not None and hashlib.sha256(start).hexdigest() == capture.written_sha256


def _is_no_picture(capture_id: int) -> Any:
    return exists().where(outcomes.c.capture_id == capture_id, outcomes.c.status.in_(NOT_A_PICTURE))


def _gone(capture_id: int) -> Any:
    return update(captures).where(captures.c.id == capture_id).values(signature=None)


def record_departure(connection: Connection, folder_id: int, path: str) -> None:
    """The capture stays, unless the file was only clutter."""
    if capture := connection.execute(_AT_PATH, {"folder": folder_id, "path": path}).first():
        skipped = exists().where(outcomes.c.capture_id == capture.id, outcomes.c.status == "skipped")
        clutter = capture.sha256 is None and connection.scalar(select(skipped))
        connection.execute(delete(captures).where(captures.c.id == capture.id) if clutter else _gone(capture.id))


def drop_if_overwritten(connection: Connection, capture_id: int) -> None:
    """For a file that proved to be no picture: it gives way to whatever has been written over it since."""
    later = captures.alias()
    overwritten = exists().where(
        later.c.folder_id == captures.c.folder_id,
        later.c.path == captures.c.path,
        (later.c.id > captures.c.id) | later.c.signature.is_not(None),
    )
    connection.execute(delete(captures).where(captures.c.id == capture_id, captures.c.signature.is_(None), overwritten))


def refresh_identity(connection: Connection, capture_id: int, name_claims: Sequence[Claim] | None = None) -> None:
    """Weigh the name against the header, which is known once the image has been decoded."""
    capture = connection.execute(_ONE_WITH_HEADER, {"capture": capture_id}).one()
    _set_identity(connection, capture, _claims(capture.name_claims) if name_claims is None else name_claims)


def _set_identity(connection: Connection, capture: _Capture, name_claims: Sequence[Claim]) -> None:
    mended = [Claim(field, value, REVIEW) for field, value in (capture.mended or {}).items() if value]
    identity = reconcile([*mended, *name_claims, *_claims(capture.header_claims or [])])
    values = {"capture": capture.id, "name_claims": name_claims, "picture": capture.picture}
    connection.execute(_UPDATE, values | asdict(identity))
    standings.refresh(connection, capture.id)


def _claims(stored: Iterable[Any]) -> list[Claim]:
    return [Claim(*claim) for claim in stored]

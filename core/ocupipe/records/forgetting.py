"""Erases a patient from the database and the store, leaving only hashes by which their files are ignored."""

from __future__ import annotations

import unicodedata
from contextlib import closing

from sqlalchemy import Connection, delete, exists, insert, select, text

from ocupipe.errors import UsageError
from ocupipe.records.reading import Records
from ocupipe.store.captures import NOT_A_PICTURE, place_hash
from ocupipe.store.schema import analyses, captures, forgotten, images, outcomes

# A capture with no settled patient goes too if one of its sources names this one, or if it is the same picture.
_CAPTURES = text("""
    SELECT id FROM captures WHERE patient = :patient
    UNION SELECT c.id FROM captures c LEFT JOIN images i USING (sha256)
    WHERE c.patient IS NULL AND (
        c.picture IN (SELECT picture FROM captures WHERE patient = :patient)
        OR EXISTS (
            SELECT 1 FROM (
                SELECT value FROM json_each(c.name_claims) UNION ALL SELECT value FROM json_each(i.header_claims)
            ) WHERE json_extract(value, '$[0]') = 'patient' AND json_extract(value, '$[1]') = :patient
        )
    )
""")


def captures_of(connection: Connection, patient: str) -> list[int]:
    return list(connection.scalars(_CAPTURES, {"patient": unicodedata.normalize("NFC", patient.strip())}))


def forget(records: Records, patient: str) -> int:
    """Returns how many captures were erased. The files in the watched folders are not touched."""
    with records.database.writing() as connection:
        doomed = captures_of(connection, patient)
        for capture_id in doomed:
            _erase_capture(records, connection, capture_id)
        # Files go before the commit: if this is cut short, the rows are still there to be found again.
        for image in connection.execute(
            select(images).where(~exists().where(captures.c.sha256 == images.c.sha256))
        ).all():
            _erase_image(records, connection, image.sha256, image.picture, {image.original, image.preview})
    # Deleted rows linger in free pages and in the write-ahead log.
    with closing(records.database.connect()) as raw:
        raw.execute("VACUUM")
        if raw.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
            raise UsageError("the rows are erased, but a copy stays in the -wal file until its other readers close")
    return len(doomed)


def _erase_capture(records: Records, connection: Connection, capture_id: int) -> None:
    capture = connection.execute(select(captures).where(captures.c.id == capture_id)).one()
    hashes = [place_hash(capture.path, capture.sha256)]
    # An empty file or a sidecar may be the same for every patient, so only a picture is barred wherever it turns up.
    statuses = set(connection.scalars(select(outcomes.c.status).where(outcomes.c.capture_id == capture_id)))
    if capture.written_bytes and statuses.isdisjoint(NOT_A_PICTURE):
        hashes.append(capture.sha256)
    connection.execute(insert(forgotten).prefix_with("OR IGNORE"), [{"sha256": sha256} for sha256 in hashes])
    connection.execute(delete(captures).where(captures.c.id == capture_id))
    if capture.sha256 and not connection.scalar(select(exists().where(captures.c.sha256 == capture.sha256))):
        records.vault.erase(capture.sha256)


def _erase_image(records: Records, connection: Connection, sha256: str, picture: str, files: set[str | None]) -> None:
    for artifacts in connection.scalars(select(analyses.c.artifacts).where(analyses.c.sha256 == sha256)):
        files.update(artifacts.values())
    connection.execute(delete(analyses).where(analyses.c.sha256 == sha256))
    connection.execute(delete(images).where(images.c.sha256 == sha256))
    # The same picture under another header shares its overlay, mask and preview.
    twins = select(captures.c.sha256).where(captures.c.picture == picture)
    files.difference_update(connection.scalars(select(images.c.preview).where(images.c.sha256.in_(twins))))
    for artifacts in connection.scalars(select(analyses.c.artifacts).where(analyses.c.sha256.in_(twins))):
        files.difference_update(artifacts.values())
    for name in filter(None, files):
        (records.vault.root / name).unlink(missing_ok=True)

"""Erases a patient from the database and the store, leaving only hashes by which their files are ignored."""

from __future__ import annotations

import json
import re
import sqlite3
import unicodedata
from collections.abc import Collection, Iterable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import Connection, select, update

from ocupipe.errors import UsageError
from ocupipe.files import sha256_of
from ocupipe.model.identity import plain_text, printable
from ocupipe.records.reading import Records
from ocupipe.store.database import Database, rows_for
from ocupipe.store.derived import refresh, refresh_visits, remove_captures
from ocupipe.store.forgotten import readmit, remember
from ocupipe.store.opening import claim_store
from ocupipe.store.schema import captures, clinic
from ocupipe.store.vault import STORED_FILES, Vault

# A capture with no settled patient goes too if its name or header claims this one, or if it is the same picture.
_CAPTURES = """
SELECT id FROM captures WHERE patient = ?1
UNION SELECT c.id FROM claims k JOIN captures c ON c.id = k.capture_id
    WHERE k.field = 'patient' AND k.value = ?1 AND k.origin <> 'review' AND +c.patient IS NULL
UNION SELECT t.id FROM captures c JOIN captures t ON t.pixel_hash = c.pixel_hash AND t.patient IS NULL
    WHERE c.patient = ?1
"""
_MENTIONS = """
SELECT c.id, s.path AS folder, c.path, c.patient FROM captures c JOIN sources s ON s.id = c.source_id
WHERE instr(lower(c.path), lower(?1)) OR instr(lower(c.path), lower(?2))
"""
_WHOLLY_AMONG = """
WITH doomed AS (SELECT id, patient FROM captures WHERE id IN KEYS)
SELECT DISTINCT patient FROM doomed d WHERE patient IS NOT NULL
AND NOT EXISTS (SELECT 1 FROM captures c WHERE c.patient = d.patient AND c.id NOT IN (SELECT id FROM doomed))
"""
_NAMING_PATIENTS = ("reviews", "signatures", "audit_entries", "outbox")
_UNMISTAKABLE_LENGTH = 6


@dataclass(frozen=True)
class Mention:
    """A capture that is not filed under the patient, though its path holds their ID as a word."""

    capture_id: int
    file: str
    filed_under: str | None
    likely: bool
    """False where a short ID may be a camera's counter, as in IMG_0819.jpg."""


def _given_id(patient: str) -> str:
    """An empty one is what a reviewer gives a picture that is nobody's."""
    if not (patient := plain_text(patient)):
        raise UsageError("the patient's ID is empty")
    return patient


def captures_of(records: Records, patient: str) -> tuple[list[int], list[Mention]]:
    patient = _given_id(patient)
    word = re.escape(patient) + r"(?![^\W_])"
    anywhere, leading = (re.compile(start + word, re.IGNORECASE) for start in (r"(?<![^\W_])", "(?:^|/)"))
    with records.database.reading() as connection:
        own = list(connection.exec_driver_sql(_CAPTURES, (patient,)).scalars())
        rows = connection.exec_driver_sql(_MENTIONS, (patient, unicodedata.normalize("NFD", patient))).all()
    mentions = []
    for row in (row for row in rows if row.id not in own and anywhere.search(plain_text(row.path))):
        likely = len(patient) >= _UNMISTAKABLE_LENGTH or bool(leading.search(plain_text(row.path)))
        mentions.append(Mention(row.id, str(Path(row.folder or "", row.path)), row.patient, likely))
    return own, mentions


def leaves_traces(records: Records, patient: str) -> bool:
    """A signature, for one, outlasts pictures that were mended away from its patient."""
    anywhere = " UNION ALL ".join(f"SELECT 1 FROM {table} WHERE patient = ?1" for table in _NAMING_PATIENTS)
    with records.database.reading() as connection:
        return connection.exec_driver_sql(anywhere, (plain_text(patient),)).first() is not None


def forget(records: Records, patient: str, also: Iterable[int] = ()) -> int:
    """Returns how many captures were erased. If it fails, a repeat finishes the job. No camera's file is touched."""
    patient = _given_id(patient)
    claim_store(records.database, records.config)
    with records.database.writing() as connection:
        run = connection.exec_driver_sql
        doomed = {*run(_CAPTURES, (patient,)).scalars(), *also}
        erase_captures(connection, records.vault, doomed, patient)
        # Others' captures may have been given to this patient once, and taken back.
        run("DELETE FROM claims WHERE field = 'patient' AND value = ? AND origin = 'review'", (patient,))
        run("UPDATE reviews SET patient = NULL WHERE patient = ?", (patient,))
    scrub(records.database)
    return len(doomed)


def erase_captures(connection: Connection, vault: Vault, capture_ids: Collection[int], patient: str = "") -> None:
    """Files go before the commit: if this is cut short, the rows are still there to be found again."""
    pictures = """
        SELECT path, sha256, written_bytes AND NOT EXISTS (
            SELECT 1 FROM outcomes WHERE capture_id = c.id AND status IN ('rejected', 'skipped')
        ) FROM captures c WHERE id IN KEYS
    """
    erased = rows_for(connection, pictures, capture_ids)
    for path, sha256, is_picture in erased:
        remember(connection, path, sha256, patient, is_picture=bool(is_picture))
    _erase_traces(connection, capture_ids, patient)
    remove_captures(connection, capture_ids)
    hashes = {row.sha256 for row in erased if row.sha256}
    shared = rows_for(connection, "SELECT sha256 FROM captures WHERE sha256 IN KEYS", hashes)
    for sha256 in hashes - {row.sha256 for row in shared}:
        vault.erase(sha256)
    _erase_unused_images(connection, vault)
    connection.execute(update(clinic).values(unscrubbed=True))


def _erase_traces(connection: Connection, capture_ids: Collection[int], patient: str) -> None:
    """Of the patient, and of any other whose every capture is among these. The trail keeps who acted, and when."""
    patients = {*filter(None, [patient]), *(row.patient for row in rows_for(connection, _WHOLLY_AMONG, capture_ids))}
    rows_for(connection, "DELETE FROM signatures WHERE patient IN KEYS RETURNING id", patients)
    blank = "UPDATE audit_entries SET patient = NULL, capture_id = NULL WHERE patient IN KEYS RETURNING id"
    rows_for(connection, blank, patients)
    refresh_visits(connection, patients)
    rows_for(connection, "DELETE FROM outbox WHERE patient IN KEYS RETURNING id", patients)


def _erase_unused_images(connection: Connection, vault: Vault) -> None:
    unused = "SELECT sha256 FROM images i WHERE NOT EXISTS (SELECT 1 FROM captures c WHERE c.sha256 = i.sha256)"
    hashes = connection.exec_driver_sql(unused).scalars().all()
    # A copy under another header, since given to someone else, may have shared a review of these.
    sharing = "SELECT capture_id FROM reviews WHERE analysis_id IN (SELECT id FROM analyses WHERE sha256 IN KEYS)"
    affected = [row.capture_id for row in rows_for(connection, sharing, hashes)]
    drawn = rows_for(connection, "DELETE FROM analyses WHERE sha256 IN KEYS RETURNING artifacts", hashes)
    files = {name for row in drawn for name in json.loads(row.artifacts).values()}
    files.update(*rows_for(connection, "DELETE FROM images WHERE sha256 IN KEYS RETURNING original, preview", hashes))
    refresh(connection, affected)
    shared = rows_for(connection, f"SELECT name FROM ({STORED_FILES}) WHERE name IN KEYS", files)
    for name in files - {None, *(row.name for row in shared)}:
        (vault.root / name).unlink(missing_ok=True)


def is_unscrubbed(database: Database) -> bool:
    with database.reading() as connection:
        return bool(connection.scalar(select(clinic.c.unscrubbed)))


def scrub(database: Database) -> None:
    """Deleted rows linger in free space and in the write-ahead log."""
    repeat = "the rows are erased, but traces of them stay in the database's files"
    with database.sole_writer(), closing(database.connect()) as raw:
        try:
            raw.execute("VACUUM")
            busy = raw.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
        except sqlite3.Error as error:
            raise UsageError(f"{repeat} ({error}); mend that, and repeat this command") from None
        if busy:
            raise UsageError(f"{repeat} while another program reads it; close that, and repeat this command")
        raw.execute("UPDATE clinic SET unscrubbed = 0")


def readmit_file(records: Records, file: Path) -> bool:
    """Lift the bar on an erased file, so that the daemon takes it in again. Returns whether there was one."""
    folder, below = records.config.folder_of(file)
    if folder is None:
        raise UsageError(f"{file} is not in a watched folder")
    sha256, path = sha256_of(file), printable(below)
    named = [
        claim.value or ""
        for claim in records.declared.registry.identity.from_name(below, folder)
        if claim.field == "patient"
    ]
    with records.database.writing() as connection:
        if not readmit(connection, path, sha256, named):
            return False
        connection.execute(
            update(captures)
            .where(captures.c.path == path, captures.c.sha256.is_(None), captures.c.signature.is_not(None))
            .values(signature="")
        )
        connection.execute(update(clinic).values(rescans=clinic.c.rescans + 1))
    return True

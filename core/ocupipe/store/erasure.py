"""Finds and deletes everything that the database holds about a patient."""

from __future__ import annotations

import json
import sqlite3
import unicodedata
from collections.abc import Collection
from contextlib import closing
from typing import NamedTuple

from sqlalchemy import Connection

from ocupipe.errors import UsageError
from ocupipe.store import erased_files
from ocupipe.store.database import Database, fetch, fetch_for, fetch_value, keys
from ocupipe.store.derived import refresh, refresh_patients, remove_captures
from ocupipe.store.file_store import STORED_FILES, name_of
from ocupipe.store.statistics import delete_stale_statistics

# A capture without a patient is included if its name or header claims this patient, or if it shows the same image.
_CAPTURES = """
SELECT id FROM captures WHERE patient = ?1
UNION SELECT c.id FROM claims k JOIN captures c ON c.id = k.capture_id
    WHERE k.field = 'patient' AND k.value = ?1 AND k.origin <> 'review' AND +c.patient IS NULL
UNION SELECT t.id FROM captures c JOIN captures t ON t.pixel_hash = c.pixel_hash AND t.patient IS NULL
    WHERE c.patient = ?1
"""
_PATHS_CONTAINING = """
SELECT c.id, s.path, c.path, c.patient FROM captures c JOIN sources s ON s.id = c.source_id
WHERE instr(lower(c.path), lower(?1)) OR instr(lower(c.path), lower(?2))
"""
_FILES = """
SELECT path, sha256, written_bytes AND NOT EXISTS (
    SELECT 1 FROM outcomes WHERE capture_id = c.id AND status IN ('rejected', 'skipped')
) AS is_image FROM captures c WHERE id IN KEYS
"""
_ERASURE_UNFINISHED = "the rows are erased, but traces of them remain in the database's files"


class CapturePath(NamedTuple):
    capture_id: int
    folder: str | None
    path: str
    patient: str | None


def captures_to_erase(connection: Connection, patient: str) -> set[int]:
    return {row.id for row in fetch(connection, _CAPTURES, patient)}


def paths_containing(connection: Connection, text: str) -> list[CapturePath]:
    return [CapturePath(*row) for row in fetch(connection, _PATHS_CONTAINING, text, unicodedata.normalize("NFD", text))]


def is_on_record(connection: Connection, patient: str) -> bool:
    """Whether anything but a capture names the patient, such as the register or the signature on an emptied visit."""
    tables = ("patient_index", "reviews", "audit_entries")
    sql = " UNION ALL ".join(f"SELECT 1 FROM {table} WHERE patient = ?1" for table in tables)
    return bool(fetch_value(connection, f"{sql} LIMIT 1", patient))


def ban_files(connection: Connection, capture_ids: Collection[int], patient: str) -> None:
    """Keep the files of these captures from being taken in again."""
    for row in fetch_for(connection, _FILES, capture_ids):
        erased_files.ban(connection, row.path, row.sha256, patient, is_image=bool(row.is_image))


def delete_patients(connection: Connection, patients: Collection[str], capture_ids: Collection[int]) -> set[str]:
    """Delete these patients and captures. Return the names of the stored files that nothing needs any longer.

    The audit trail keeps who acted and when, but no longer says on which patient.
    """
    # Other patients' captures may have been given to one of these patients once, and then taken back.
    mistaken = "DELETE FROM claims WHERE field = 'patient' AND value IN KEYS AND origin = 'review' RETURNING capture_id"
    given_back = {row.capture_id for row in fetch_for(connection, mistaken, patients)}
    fetch_for(connection, "UPDATE reviews SET patient = NULL WHERE patient IN KEYS", patients)
    blank = "UPDATE audit_entries SET patient = NULL, visit_day = NULL, capture_id = NULL WHERE patient IN KEYS"
    fetch_for(connection, blank, patients)
    unneeded = delete_captures(connection, capture_ids)
    refresh(connection, given_back.difference(capture_ids))
    fetch_for(connection, "DELETE FROM patient_index WHERE patient IN KEYS", patients)
    refresh_patients(connection, patients)
    unneeded |= _delete_unused_images(connection, "SELECT sha256 FROM images")
    delete_stale_statistics(connection)
    fetch(connection, "UPDATE clinic SET unscrubbed = 1")
    return unneeded


def delete_captures(connection: Connection, capture_ids: Collection[int]) -> set[str]:
    """Delete captures with the images that only they show. Return the stored files that nothing needs any longer."""
    sql = "SELECT sha256 FROM captures WHERE id IN KEYS AND sha256 IS NOT NULL"
    hashes = {row.sha256 for row in fetch_for(connection, sql, capture_ids)}
    remove_captures(connection, capture_ids)
    hashes -= {row.sha256 for row in fetch_for(connection, "SELECT sha256 FROM captures WHERE sha256 IN KEYS", hashes)}
    drawings = _delete_unused_images(connection, "SELECT sha256 FROM images WHERE sha256 IN KEYS", keys(hashes))
    return drawings | set(map(name_of, hashes))


def _delete_unused_images(connection: Connection, candidates: str, *parameters: object) -> set[str]:
    unused = f"SELECT sha256 FROM ({candidates}) i WHERE NOT EXISTS (SELECT 1 FROM captures WHERE sha256 = i.sha256)"
    hashes = [row.sha256 for row in fetch(connection, unused, *parameters)]
    # A copy with another header, which was then given to another patient, may have shared a review of these.
    sharing = "SELECT capture_id FROM reviews WHERE analysis_id IN (SELECT id FROM analyses WHERE sha256 IN KEYS)"
    affected = [row.capture_id for row in fetch_for(connection, sharing, hashes)]
    drawn = fetch_for(connection, "DELETE FROM analyses WHERE sha256 IN KEYS RETURNING artifacts", hashes)
    names = {name for row in drawn for name in json.loads(row.artifacts).values()}
    for row in fetch_for(connection, "DELETE FROM images WHERE sha256 IN KEYS RETURNING original, preview", hashes):
        names.update(filter(None, row))
    if affected:
        refresh(connection, affected)
    shared = fetch_for(connection, f"SELECT name FROM ({STORED_FILES}) WHERE name IN KEYS", names)
    return names - {row.name for row in shared}


def is_unscrubbed(database: Database) -> bool:
    with database.reading() as connection:
        return bool(fetch_value(connection, "SELECT unscrubbed FROM clinic"))


def scrub(database: Database) -> None:
    """Remove deleted rows from the database's free space and from its write-ahead log."""
    with database.sole_writer(), closing(database.connect()) as raw:
        try:
            raw.execute("VACUUM")
            busy = raw.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
        except sqlite3.Error as error:
            raise UsageError(f"{_ERASURE_UNFINISHED} ({error}); fix that, and repeat this command") from None
        if busy:
            raise UsageError(
                f"{_ERASURE_UNFINISHED} while another program reads it; close that program, and repeat this command"
            )
        raw.execute("UPDATE clinic SET unscrubbed = 0")

"""Keeps the derived tables equal to what the facts give.

Whatever changes a capture's claims, outcomes or reviews calls `refresh` in the same transaction. The cost depends on
the size of that patient's record, and not on the size of the database. A rebuild is the same work for every capture.
"""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from sqlalchemy import Connection

from ocupipe.progress import track
from ocupipe.store.database import Database, fetch, fetch_for, fetch_value
from ocupipe.store.derived.identities import derive_identities
from ocupipe.store.derived.patients import derive_patients
from ocupipe.store.derived.results import derive_results
from ocupipe.store.settings import stored_settings
from ocupipe.store.statistics import discard_stored_statistics

_CAPTURES_PER_STEP = 500
_PAUSE_FOR_OTHER_WRITERS = 0.005
# An image may have been signed under one patient, and then given to another.
_SIGNED_UNDER = """
SELECT DISTINCT r.capture_id, p.patient FROM signed_results r CROSS JOIN signatures s ON s.id = r.signature_id
CROSS JOIN visit_index v ON v.id = s.visit_id CROSS JOIN patient_index p ON p.id = v.patient_id
WHERE r.capture_id IN KEYS
"""
_WITH_VISIT_ON_THAT_DAY = """
SELECT DISTINCT c.patient FROM captures c
CROSS JOIN current_visits v ON v.patient = c.patient AND v.day = substr(coalesce(c.captured_at, c.arrived_local), 1, 10)
WHERE c.id IN KEYS
"""


class _Filed(NamedTuple):
    """Which image a capture shows, and under which patient it is filed."""

    capture_id: int
    pixel_hash: str | None
    patient: str | None


def refresh(connection: Connection, capture_ids: Iterable[int], former: Collection[_Filed] = ()) -> set[object]:
    """Derive everything that depends on these captures. Return the captures, patients and visits whose rows changed.

    `former` says how captures were filed that have since been removed or changed.
    """
    ids, settings = set(capture_ids), stored_settings(connection)
    before = _filed(connection, ids)
    identities, changed = derive_identities(connection, ids)
    after = _filed(connection, ids) if changed else before
    pixel_hashes = {each.capture_id: each.pixel_hash for each in after}
    pixel_hashes |= _affected_copies(connection, {*former, *before, *after})
    copies = pixel_hashes.keys() - ids
    copies_before = _filed(connection, copies)
    of_copies, changed_copies = derive_identities(connection, copies)
    if changed_copies:  # only during a change to many captures, such as a new naming: they now have other copies
        return changed | changed_copies | refresh(connection, pixel_hashes, [*former, *before, *copies_before])
    identities |= of_copies
    patients, changed_results = derive_results(connection, identities, pixel_hashes, settings.catalogue)
    patients |= {each.patient for each in (*former, *before, *after) if each.patient}
    unnamed = [capture_id for capture_id, identity in identities.items() if identity.patient is None]
    return changed | changed_results | derive_patients(connection, patients, unnamed, settings)


def refresh_patients(connection: Connection, patients: Collection[str]) -> set[object]:
    """Derive everything that depends on these patients' gradings, follow-ups or registered details."""
    return derive_patients(connection, patients, (), stored_settings(connection))


def derive_first_identities(connection: Connection, capture_ids: Collection[int]) -> set[int]:
    """For new captures that wait for analysis. Return those whose image is known, so that they affect others."""
    derive_identities(connection, capture_ids)
    # A visit must say that one of its images waits, so that it is not taken to be all clear.
    if patients := [row.patient for row in fetch_for(connection, _WITH_VISIT_ON_THAT_DAY, capture_ids)]:
        refresh_patients(connection, patients)
    return {each.capture_id for each in _filed(connection, capture_ids) if each.pixel_hash}


def refresh_analysed(connection: Connection, capture_ids: Collection[int]) -> None:
    """Decoding a file reveals the image of all its captures, including those that still wait."""
    sql = """
        SELECT c.id FROM captures own CROSS JOIN images i ON i.sha256 = own.sha256
        CROSS JOIN captures c ON c.sha256 = own.sha256 WHERE own.id IN KEYS AND +c.pixel_hash IS NULL
    """
    if capture_ids:
        refresh(connection, [*capture_ids, *(row.id for row in fetch_for(connection, sql, capture_ids))])


def remove_captures(connection: Connection, capture_ids: Iterable[int]) -> None:
    if removed := _filed(connection, capture_ids):
        ids = [each.capture_id for each in removed]
        once_signed = [_Filed(row.capture_id, None, row.patient) for row in fetch_for(connection, _SIGNED_UNDER, ids)]
        fetch_for(connection, "DELETE FROM captures WHERE id IN KEYS", ids)
        refresh(connection, [], [*removed, *once_signed])


def _filed(connection: Connection, capture_ids: Iterable[int]) -> list[_Filed]:
    sql = "SELECT id, pixel_hash, patient FROM captures WHERE id IN KEYS"
    return [_Filed(*row) for row in fetch_for(connection, sql, capture_ids)]


def _affected_copies(connection: Connection, captures: Collection[_Filed]) -> dict[int, str]:
    """The other captures of the same images that may be affected. An image may have thousands, so not all of them."""
    by_image = defaultdict(list)
    for capture in captures:
        if capture.pixel_hash:
            by_image[capture.pixel_hash].append(capture)
    found: dict[int, str] = {}
    for pixel_hash, filed in by_image.items():
        patients = {each.patient for each in filed if each.patient}
        # If the image is under two or more other patients, each of those is in conflict both before and after.
        sql = "SELECT DISTINCT patient FROM captures WHERE pixel_hash = ? AND patient IS NOT NULL LIMIT ?"
        every_patient = {row.patient for row in fetch(connection, sql, pixel_hash, len(patients) + 2)}
        if len(every_patient) < len(patients) + 2:
            patients |= every_patient
        rows = fetch_for(
            connection, "SELECT id FROM captures WHERE patient IN KEYS AND pixel_hash = ?", patients, pixel_hash
        )
        if unnamed := [each.capture_id for each in filed if each.patient is None]:
            later = "SELECT id FROM captures WHERE pixel_hash = ? AND patient IS NULL AND id > ?"
            rows += fetch(connection, later, pixel_hash, min(unnamed))
        found |= {row.id: pixel_hash for row in rows}
    return found


def derive_all_later(connection: Connection) -> None:
    """Ask for every capture to be derived again, after a change that may affect any number of them."""
    fetch(connection, "UPDATE clinic SET rederive_after = 0")
    discard_stored_statistics(connection)


def is_deriving(connection: Connection) -> bool:
    return fetch_value(connection, "SELECT rederive_after FROM clinic") is not None


def derive_some(connection: Connection) -> bool:
    """Do one step of the work that `derive_all_later` asked for. Return whether there was any."""
    last = fetch_value(connection, "SELECT rederive_after FROM clinic")
    if last is None:
        return False
    ids = _captures_after(connection, last)
    refresh(connection, ids)
    fetch(connection, "UPDATE clinic SET rederive_after = ?", ids[-1] if len(ids) == _CAPTURES_PER_STEP else None)
    return True


def finish_deriving(database: Database) -> None:
    def steps() -> Iterator[None]:
        while True:
            with database.reading() as connection:
                if not is_deriving(connection):
                    return
            with database.writing() as connection:
                derive_some(connection)
            time.sleep(_PAUSE_FOR_OTHER_WRITERS)
            yield

    for _ in track(steps(), "Applying the changed settings"):
        pass


def derive_without_captures(connection: Connection) -> set[object]:
    """Do the part of a rebuild that no capture leads to. Return the captures, patients and visits that changed."""
    changed: set[object] = set()
    for table in ("current_results", "flags", "listed_results"):
        sql = f"DELETE FROM {table} WHERE capture_id NOT IN (SELECT id FROM captures) RETURNING capture_id"
        changed.update(row.capture_id for row in fetch(connection, sql))
    # A signature and its follow-ups remain when all images of the visit have been given to another patient.
    without_results = """
        SELECT patient FROM (
            SELECT patient FROM current_visits UNION SELECT patient FROM comparisons
            UNION SELECT patient FROM current_follow_ups
            UNION SELECT patient FROM patient_index p JOIN visit_index v ON v.patient_id = p.id
            UNION SELECT patient FROM patient_index p JOIN follow_up_index f ON f.patient_id = p.id
        ) p WHERE NOT EXISTS (SELECT 1 FROM captures c WHERE c.patient = p.patient)
    """
    return changed | refresh_patients(connection, [row.patient for row in fetch(connection, without_results)])


def derived_faults(database: Database, *, repair: bool) -> set[object]:
    """Return the captures, patients and visits for which a rebuild gives something other than what is stored."""
    wrong: set[object] = set()
    last = 0
    while True:
        with database.writing() as connection:
            if last == 0:
                wrong |= derive_without_captures(connection)
                discard_stored_statistics(connection)
            ids = _captures_after(connection, last)
            wrong |= refresh(connection, ids)
            if not repair:
                connection.rollback()
        if len(ids) < _CAPTURES_PER_STEP:
            return wrong
        last = ids[-1]
        time.sleep(_PAUSE_FOR_OTHER_WRITERS)


def _captures_after(connection: Connection, last: int) -> list[int]:
    sql = "SELECT id FROM captures WHERE id > ? ORDER BY id LIMIT ?"
    return [row.id for row in fetch(connection, sql, last, _CAPTURES_PER_STEP)]

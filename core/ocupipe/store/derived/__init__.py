"""Keeps what is derived equal to what the base tables give.

Whatever changes a capture's claims, outcomes or reviews calls `refresh` in the same transaction. Its cost follows the
size of that patient's record, not the database's. A rebuild is the same work, done for every capture.
"""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from sqlalchemy import Connection

from ocupipe.progress import track
from ocupipe.store.database import Database, rows_for
from ocupipe.store.derived.identities import derive_identities
from ocupipe.store.derived.patients import derive_patients
from ocupipe.store.derived.results import derive_results
from ocupipe.store.derived.visits import derive_visits
from ocupipe.store.terms import stored_terms

_CAPTURES_PER_STEP = 500
_Place = tuple[int, str | None, str | None]
"""A capture, its pixels' hash and its patient."""


def refresh(connection: Connection, capture_ids: Iterable[int], gone: Sequence[_Place] = ()) -> set[object]:
    """Derive all that these captures bear on. Returns the captures and patients whose derived rows changed."""
    ids, terms = set(capture_ids), stored_terms(connection)
    before = _places(connection, ids)
    identities, changed = derive_identities(connection, ids)
    after = _places(connection, ids) if changed else before
    hashes = {capture_id: pixel_hash for capture_id, pixel_hash, _ in after}
    hashes |= _copies(connection, {*gone, *before, *after})
    others = hashes.keys() - ids
    left = _places(connection, others)
    copies, also = derive_identities(connection, others)
    if also:  # only in the midst of a change to many, as of a naming: these have copies in their new places too
        return changed | also | refresh(connection, hashes, [*gone, *before, *left])
    patients, results = derive_results(connection, identities | copies, hashes, terms.quantity_catalogue)
    patients |= {patient for *_, patient in gone if patient}
    changed_together = derive_patients(connection, patients, hashes, terms)
    return changed | results | changed_together | derive_visits(connection, patients, hashes, terms.quantity_catalogue)


def derive_first_identity(connection: Connection, capture_id: int) -> bool:
    """For a new capture that waits. Returns whether it bears on others already, as its picture is known."""
    derive_identities(connection, [capture_id])
    return any(pixel_hash for _, pixel_hash, _ in _places(connection, [capture_id]))


def refresh_analysed(connection: Connection, capture_id: int, sha256: str) -> None:
    """Decoding an image tells the picture of all its captures, also of those that still wait."""
    sql = "SELECT c.id FROM captures c JOIN images USING (sha256) WHERE c.sha256 = ? AND +c.pixel_hash IS NULL"
    refresh(connection, [capture_id, *connection.exec_driver_sql(sql, (sha256,)).scalars()])


def _places(connection: Connection, capture_ids: Iterable[int]) -> list[_Place]:
    rows = rows_for(connection, "SELECT id, pixel_hash, patient FROM captures WHERE id IN KEYS", capture_ids)
    return [(capture_id, pixel_hash, patient) for capture_id, pixel_hash, patient in rows]


def _copies(connection: Connection, places: Collection[_Place]) -> dict[int, str]:
    """The captures of the same pictures that may be affected. A picture may have thousands of copies, so not all."""
    run, by_picture = connection.exec_driver_sql, defaultdict(list)
    found: dict[int, str] = {}
    for capture_id, pixel_hash, patient in places:
        if pixel_hash:
            by_picture[pixel_hash].append((capture_id, patient))
    for pixel_hash, filed in by_picture.items():
        patients = {patient for _, patient in filed if patient}
        # Under more patients than that, each of the others is in conflict both before and after.
        others = "SELECT DISTINCT patient FROM captures WHERE pixel_hash = ? AND patient IS NOT NULL LIMIT ?"
        if len(every := set(run(others, (pixel_hash, len(patients) + 2)).scalars())) < len(patients) + 2:
            patients |= every
        rows = rows_for(
            connection, "SELECT id FROM captures WHERE patient IN KEYS AND pixel_hash = ?", patients, pixel_hash
        )
        if unnamed := [capture_id for capture_id, patient in filed if patient is None]:
            later = "SELECT id FROM captures WHERE pixel_hash = ? AND patient IS NULL AND id > ?"
            rows += run(later, (pixel_hash, min(unnamed))).all()
        found |= {row.id: pixel_hash for row in rows}
    return found


def remove_captures(connection: Connection, capture_ids: Iterable[int]) -> None:
    if gone := _places(connection, capture_ids):
        rows_for(connection, "DELETE FROM captures WHERE id IN KEYS RETURNING id", [place[0] for place in gone])
        refresh(connection, [], gone)


def remove_strays(connection: Connection) -> set[object]:
    """Delete, and return, what is derived for a capture or a patient that is not there. No refresh would reach it."""
    strays = (
        "DELETE FROM current_results WHERE capture_id NOT IN (SELECT id FROM captures) RETURNING capture_id",
        "DELETE FROM comparisons AS k WHERE NOT EXISTS (SELECT 1 FROM captures WHERE patient = k.patient) "
        "RETURNING patient",
        "DELETE FROM listed_results WHERE capture_id NOT IN (SELECT id FROM captures) RETURNING capture_id",
    )
    removed = {each for sql in strays for each in connection.exec_driver_sql(sql).scalars()}
    # A signature outlasts the pictures that were mended away from under it.
    bereft = """
        SELECT patient FROM (SELECT patient FROM current_visits UNION SELECT patient FROM signatures) v
        WHERE NOT EXISTS (SELECT 1 FROM current_results r WHERE r.patient = v.patient)
    """
    return removed | refresh_visits(connection, connection.exec_driver_sql(bereft).scalars().all())


def refresh_visits(connection: Connection, patients: Collection[str]) -> set[object]:
    """After a change to these patients' signatures."""
    return derive_visits(connection, patients, (), stored_terms(connection).quantity_catalogue)


def derive_all_later(connection: Connection) -> None:
    """After a change that bears on any number of captures."""
    connection.exec_driver_sql("UPDATE clinic SET rederive_after = 0")


def is_deriving(connection: Connection) -> bool:
    return connection.exec_driver_sql("SELECT rederive_after FROM clinic").scalar() is not None


def captures_after(connection: Connection, last: int) -> Sequence[int]:
    sql = f"SELECT id FROM captures WHERE id > ? ORDER BY id LIMIT {_CAPTURES_PER_STEP}"
    return connection.exec_driver_sql(sql, (last,)).scalars().all()


def derive_some(connection: Connection) -> int | None:
    """A step of the work that `derive_all_later` left. Returns the last capture done, or None if there was none."""
    last = connection.exec_driver_sql("SELECT rederive_after FROM clinic").scalar()
    ids = [] if last is None else captures_after(connection, last)
    refresh(connection, ids)
    connection.exec_driver_sql(
        "UPDATE clinic SET rederive_after = ?", (ids[-1] if len(ids) == _CAPTURES_PER_STEP else None,)
    )
    return ids[-1] if ids else None


def finish_deriving(database: Database) -> None:
    def steps() -> Iterator[None]:
        while True:
            with database.reading() as connection:
                if not is_deriving(connection):
                    return
            with database.writing() as connection:
                derive_some(connection)
            time.sleep(0.005)  # so that a waiting writer gets its turn
            yield

    for _ in track(steps(), "Applying the changed settings"):
        pass

"""Derives the lists of results that need something other than a decision."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from sqlalchemy import Connection

from ocupipe.store.database import AnyRow, rows_for

_Listed = tuple[int, str, str, str, int, str, str | None]
"""A row of `listed_results`."""
RETAKES, IDENTITIES, UNPLACED = "retakes", "identities", "unplaced"
_DELETE = "DELETE FROM listed_results WHERE capture_id = ? AND pipeline = ? AND position = ? AND list = ?"
_UNREVIEWED_FLAG = 2


def derive_lists(
    connection: Connection, results: Sequence[AnyRow], capture_ids: Collection[int], recalled: Collection[str]
) -> set[object]:
    """`results` hold all of their patients'. `recalled` are signed for a retake. Returns the captures changed."""
    shown = [row for row in results if row.status != "skipped" and not row.duplicate_of]
    wanted = {*_retakes(connection, shown, recalled), *_doubtful(connection, shown), *_unplaced(shown)}
    captures = {*capture_ids, *(row.capture_id for row in results)}
    stored = set(map(tuple, rows_for(connection, "SELECT * FROM listed_results WHERE capture_id IN KEYS", captures)))
    if gone := stored - wanted:
        connection.exec_driver_sql(_DELETE, [row[:4] for row in gone])
    if new := wanted - stored:
        connection.exec_driver_sql("INSERT INTO listed_results VALUES (?, ?, ?, ?, ?, ?, ?)", list(new))
    return {row[0] for row in stored ^ wanted}


def _retakes(connection: Connection, results: Sequence[AnyRow], recalled: Collection[str]) -> Iterator[_Listed]:
    """Nobody can be called back for a picture with no patient; that one is among the doubtful identities."""
    unusable = {row.patient for row in results if row.patient and row.status in ("ungradable", "rejected")}
    times = {row.capture_id: row.time for row in results}
    for patient in {*unusable, *recalled}:
        for row in connection.exec_driver_sql("SELECT * FROM retakes WHERE patient = ?", (patient,)).all():
            yield row.capture_id, row.pipeline, row.position or "", RETAKES, 0, times[row.capture_id], row.reason


def _doubtful(connection: Connection, results: Sequence[AnyRow]) -> Iterator[_Listed]:
    """One row for each picture, whatever its pipelines. A reviewer settles one that is nobody's by detaching it."""
    doubtful = [row for row in results if row.conflict or not (row.patient and row.eye)]
    nobodys = "SELECT id FROM captures WHERE id IN KEYS AND patient IS NULL AND patient_source = 'review'"
    detached = {row.id for row in rows_for(connection, nobodys, {row.capture_id for row in doubtful})}
    most_urgent = {(row.capture_id, row.position): row for row in sorted(doubtful, key=_urgency_and_name)}
    for row in (row for row in most_urgent.values() if row.capture_id not in detached):
        missing = " and ".join(f"no {name}" for name in ("patient", "eye") if not getattr(row, name))
        yield row.capture_id, row.pipeline, row.position, IDENTITIES, row.urgency, row.time, row.conflict or missing


def _urgency_and_name(row: AnyRow) -> tuple[int, str]:
    return row.urgency, row.pipeline


def _unplaced(results: Sequence[AnyRow]) -> Iterator[_Listed]:
    """No signature will ever cover these, so they wait for a review of their own."""
    for row in (row for row in results if row.urgency == _UNREVIEWED_FLAG and not row.member):
        why = f"in no visit, as it has no {'date' if row.patient else 'patient'}"
        yield row.capture_id, row.pipeline, row.position, UNPLACED, row.urgency, row.time, why

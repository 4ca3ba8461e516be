"""Stores and loads visits, the placement of captures in them, and each visit's status in the queue."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from sqlalchemy import Connection

from ocupipe.model.comparisons import Comparison
from ocupipe.model.results import Result, ResultKey
from ocupipe.model.visits import Visit, VisitStatus
from ocupipe.store.database import Row, fetch, fetch_for, fetch_value, insert_row
from ocupipe.store.gradings import gradings_by_visit
from ocupipe.store.rows import replace_rows
from ocupipe.store.schema.images import comparisons
from ocupipe.store.schema.visits import current_visits


class PlacementKey(NamedTuple):
    capture_id: int
    patient: str
    captured_on: str
    """Empty for an undated capture."""

    @classmethod
    def of(cls, result: Result) -> PlacementKey:
        return cls(result.capture.id, result.patient or "", result.day if result.dated else "")


class Placement(NamedTuple):
    order: int
    """A later placement has a higher number."""
    visit_id: int | None
    visit_day: str | None


def placements_of(connection: Connection, capture_ids: Iterable[int]) -> dict[PlacementKey, Placement]:
    sql = """
        SELECT l.capture_id, p.patient, l.captured_on, l.id, l.visit_id, v.day
        FROM placements l JOIN patient_index p ON p.id = l.patient_id LEFT JOIN visit_index v ON v.id = l.visit_id
        WHERE l.capture_id IN KEYS
    """
    return {
        PlacementKey(row.capture_id, row.patient, row.captured_on): Placement(row.id, row.visit_id, row.day)
        for row in fetch_for(connection, sql, capture_ids)
    }


def add_placement(connection: Connection, key: PlacementKey, visit_day: str | None) -> Placement:
    """Put a capture in its patient's visit of that day, or in no visit. The patient and the visit are made if new."""
    patient_id = ensure_patient(connection, key.patient)
    visit_id = _ensure_visit(connection, patient_id, visit_day) if visit_day else None
    row = {"capture_id": key.capture_id, "patient_id": patient_id, "captured_on": key.captured_on, "visit_id": visit_id}
    return Placement(insert_row(connection, "placements", row), visit_id, visit_day)


def _ensure_visit(connection: Connection, patient_id: int, day: str) -> int:
    known = fetch_value(connection, "SELECT id FROM visit_index WHERE patient_id = ? AND day = ?", patient_id, day)
    return known or insert_row(connection, "visit_index", {"patient_id": patient_id, "day": day})


def ensure_patient(connection: Connection, patient: str) -> int:
    """Return the key of the patient with this ID, who is added if new."""
    known = fetch_value(connection, "SELECT id FROM patient_index WHERE patient = ?", patient)
    return known or insert_row(connection, "patient_index", {"patient": patient})


def visits_by_patient(
    connection: Connection, patients: Iterable[str], results: Iterable[Result]
) -> dict[str, list[Visit]]:
    """Return the visits of these patients, the oldest first. `results` are all of theirs."""
    sql = """
        SELECT v.id, p.patient, v.day FROM patient_index p JOIN visit_index v ON v.patient_id = p.id
        WHERE p.patient IN KEYS ORDER BY v.day
    """
    rows = fetch_for(connection, sql, patients)
    gradings, members = gradings_by_visit(connection, [row.id for row in rows]), defaultdict(list)
    for result in (each for each in results if each.counts):
        members[result.visit_id].append(result)
    visits: dict[str, list[Visit]] = defaultdict(list)
    for row in rows:
        visit = Visit(row.id, row.patient, row.day, tuple(members[row.id]), tuple(gradings[row.id]))
        if visit.exists:
            visits[row.patient].append(visit)
    return visits


def statuses_of_visits(connection: Connection, visit_ids: Iterable[int | None]) -> dict[int, VisitStatus]:
    rows = fetch_for(connection, "SELECT * FROM current_visits WHERE visit_id IN KEYS", {*visit_ids} - {None})
    return {row.visit_id: visit_status(row) for row in rows}


def visit_status(row: Row) -> VisitStatus:
    """Convert a row of `current_visits`."""
    return VisitStatus(
        visit_id=row.visit_id,
        patient=row.patient,
        day=row.day,
        state=row.state,
        rank=row.rank,
        time=row.time,
        flags=row.flags,
        remarks=row.remarks,
        reopened=row.reopened,
        image_count=row.pictures,
        grading_id=row.signature_id,
        decision=row.decision,
        decision_note=row.decision_note,
        findings=row.findings,
        signed_by=row.signed_by,
        signed_at=row.signed_at,
        readers=tuple(json.loads(row.readers)),
        lead=ResultKey(row.capture_id, row.pipeline, row.position) if row.capture_id else None,
        revision=row.revision,
    )


def write_statuses(connection: Connection, patients: Collection[str], statuses: Sequence[VisitStatus]) -> set[int]:
    """Make these the only statuses of these patients. Return the visits whose status changed, appeared or went."""
    rows = fetch_for(connection, "SELECT * FROM current_visits WHERE patient IN KEYS", patients)
    changed = {status.visit_id for status in {*statuses} ^ set(map(visit_status, rows))}
    wanted = [
        vars(status)
        | (status.lead._asdict() if status.lead else dict.fromkeys(ResultKey._fields))
        | {"pictures": status.image_count, "signature_id": status.grading_id, "readers": json.dumps(status.readers)}
        for status in statuses
        if status.visit_id in changed
    ]
    replace_rows(connection, current_visits, "visit_id", changed, wanted)
    return changed


def comparisons_of(connection: Connection, patient: str) -> list[Comparison]:
    sql = "SELECT * FROM comparisons WHERE patient = ? ORDER BY day, abs(value - other_value)"
    return [
        Comparison(
            test=row.test,
            quantity=row.quantity,
            pipeline=row.pipeline,
            camera=row.camera,
            eye=row.eye,
            day=row.day,
            value=row.value,
            other_day=row.other_day,
            other_value=row.other_value,
            obstacle=row.obstacle,
            flagged=bool(row.flagged),
        )
        for row in fetch(connection, sql, patient)
    ]


def write_comparisons(connection: Connection, by_patient: dict[str, list[Comparison]]) -> set[str]:
    rows = (
        vars(each) | {"patient": patient, "remedy": each.remedy}
        for patient, found in by_patient.items()
        for each in found
    )
    return replace_rows(connection, comparisons, "patient", by_patient.keys(), rows)

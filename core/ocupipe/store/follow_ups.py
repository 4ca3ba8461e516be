"""Stores and loads follow-ups. A follow-up's row is never deleted, unless its patient is erased."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from sqlalchemy import Connection

from ocupipe.model.follow_ups import Closure, FollowUp, FollowUpKey, FollowUpStatus
from ocupipe.model.people import Actor
from ocupipe.model.results import ResultKey
from ocupipe.store.database import Row, fetch, fetch_for, insert_row, now
from ocupipe.store.rows import replace_rows
from ocupipe.store.schema.visits import current_follow_ups
from ocupipe.store.visits import ensure_patient

_FOLLOW_UPS = """
SELECT f.*, p.patient, k.state, k.causes, k.resolution, k.reason, k.note, k.decision, k.urgent, k.due, k.modality,
    k.capture_id, k.pipeline, k.position
FROM follow_up_index f JOIN patient_index p ON p.id = f.patient_id
LEFT JOIN current_follow_ups k ON k.follow_up_id = f.id
"""


def follow_ups_of_patients(connection: Connection, patients: Iterable[str]) -> list[FollowUp]:
    return _follow_ups(
        connection, fetch_for(connection, f"{_FOLLOW_UPS} WHERE p.patient IN KEYS ORDER BY f.id", patients)
    )


def follow_ups_with_ids(connection: Connection, ids: Iterable[int]) -> dict[int, FollowUp]:
    found = _follow_ups(connection, fetch_for(connection, f"{_FOLLOW_UPS} WHERE f.id IN KEYS", ids))
    return {follow_up.id: follow_up for follow_up in found}


def open_follow_up(connection: Connection, patient: str, key: FollowUpKey) -> FollowUp:
    opened_at = now()
    row = {"patient_id": ensure_patient(connection, patient), **key._asdict(), "opened_at": opened_at}
    return FollowUp(insert_row(connection, "follow_up_index", row), patient, key, opened_at, FollowUpStatus("open"))


def write_follow_up_statuses(
    connection: Connection, patients: Collection[str], follow_ups: Iterable[FollowUp]
) -> set[str]:
    """Store the status of every follow-up of these patients. Return the patients for whom any has changed."""
    rows = []
    for follow_up in follow_ups:
        status = follow_up.status
        rows.append(
            vars(status)
            | (status.result._asdict() if status.result else dict.fromkeys(ResultKey._fields))
            | {"follow_up_id": follow_up.id, "patient": follow_up.patient, "causes": json.dumps(status.causes)}
            | {"kind": follow_up.key.kind, "day": follow_up.key.day, "wanted_on": status.due or follow_up.key.day}
        )
    return replace_rows(connection, current_follow_ups, "patient", patients, rows)


def add_closure(connection: Connection, follow_up_id: int, causes: Sequence[str], actor: Actor, reason: str) -> None:
    sql = """
        INSERT INTO follow_up_closures (follow_up_id, closed_by, account_id, closed_at, reason, causes)
        VALUES (?, ?, ?, ?, ?, ?)
    """
    fetch(connection, sql, follow_up_id, actor.name, actor.account_id, now(), reason, json.dumps(causes))


def undo_closure(connection: Connection, closure: Closure, actor: Actor) -> None:
    sql = "UPDATE follow_up_closures SET undone_by = ?, undone_at = ? WHERE id = ?"
    fetch(connection, sql, actor.name, now(), closure.id)


def _follow_ups(connection: Connection, rows: Sequence[Row]) -> list[FollowUp]:
    closures = defaultdict(list)
    in_force = "SELECT * FROM follow_up_closures WHERE follow_up_id IN KEYS AND undone_at IS NULL ORDER BY id"
    for row in fetch_for(connection, in_force, [row.id for row in rows]):
        causes = tuple(json.loads(row.causes))
        closures[row.follow_up_id].append(Closure(row.id, row.closed_by, row.closed_at, row.reason, causes))
    return [
        FollowUp(
            id=row.id,
            patient=row.patient,
            key=FollowUpKey(row.kind, row.day, row.eye, row.examination),
            opened_at=row.opened_at,
            status=_status(row),
            closures=tuple(closures[row.id]),
        )
        for row in rows
    ]


def _status(row: Row) -> FollowUpStatus:
    return FollowUpStatus(
        state=row.state or "open",  # not derived yet
        causes=tuple(json.loads(row.causes or "[]")),
        resolution=row.resolution,
        reason=row.reason,
        note=row.note,
        decision=row.decision,
        urgent=bool(row.urgent),
        due=row.due,
        modality=row.modality,
        result=ResultKey(row.capture_id, row.pipeline, row.position) if row.capture_id else None,
    )

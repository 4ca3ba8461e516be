"""The audit trail: who saw, changed or exported which patient."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from datetime import UTC, date, datetime, time, timedelta

from sqlalchemy import Connection

from ocupipe.model.audit import IN_A_LIST, AuditAction, AuditEntry, AuditFilter, Concerning
from ocupipe.model.people import Actor, folded
from ocupipe.store.database import execute_many, fetch, keys, now

# A read is entered in a later transaction, and must not bring back the ID of a patient who was erased in between.
_ADD = """
INSERT INTO audit_entries (time, who, account_id, address, action, what, patient, visit_day, capture_id)
SELECT ?1, ?2, ?3, ?4, ?5, ?6, CASE WHEN known THEN ?7 END, CASE WHEN known THEN ?8 END,
    (SELECT id FROM captures WHERE id = ?9)
FROM (
    SELECT ?5 = 'changed' OR EXISTS (SELECT 1 FROM patient_index WHERE patient = ?7)
        OR EXISTS (SELECT 1 FROM captures WHERE patient = ?7) AS known
)
"""
# This steps from one name to the next in the index, where DISTINCT would read every entry.
_NAMES = """
WITH RECURSIVE names (who) AS (
    SELECT min(who) FROM audit_entries
    UNION ALL SELECT (SELECT min(who) FROM audit_entries WHERE who > names.who) FROM names WHERE who IS NOT NULL
) SELECT who FROM names WHERE who IS NOT NULL
"""
# An urgent first decision is sent and followed up at once, so the entries about its visit would reveal it.
_NOT_BLIND = """NOT EXISTS (
    SELECT 1 FROM current_visits v
    WHERE v.patient = e.patient AND v.day = coalesce(e.visit_day, v.day) AND v.state = 'second reading'
        AND ? NOT IN (SELECT value FROM json_each(v.readers))
)"""


def add_entries(
    connection: Connection, actor: Actor, action: AuditAction, what: str, concerning: Iterable[Concerning] | None = None
) -> None:
    """`what` must hold no patient data, because it remains after the patient is erased."""
    entry = now(), actor.name, actor.account_id, actor.address, action, what
    subjects = dict.fromkeys([Concerning()] if concerning is None else concerning)
    execute_many(connection, _ADD, [(*entry, each.patient, each.visit_day, each.capture_id) for each in subjects])


def find_entries(
    connection: Connection, wanted: AuditFilter, reader: str, before: int | None, limit: int
) -> list[AuditEntry]:
    """Return at most `limit` entries, the newest first, of those whose ID is less than `before`.

    Entries about a visit whose second reading `reader` may still make are left out.
    """
    conditions: list[tuple[str, list[object]]] = [(_NOT_BLIND, [folded(reader)])]
    if wanted.patient:
        conditions.append(("patient >= ? AND patient < ?", [wanted.patient, wanted.patient + chr(sys.maxunicode)]))
    if wanted.who:
        names = [row.who for row in fetch(connection, _NAMES) if folded(wanted.who) in folded(row.who)]
        conditions.append(("who IN KEYS", [keys(names)]))
    if wanted.action:
        conditions.append(("action = ?", [wanted.action]))
    if wanted.since:
        conditions.append(("time >= ?", [_start_of(wanted.since)]))
    if wanted.until:
        conditions.append(("time < ?", [_start_of(wanted.until + timedelta(days=1))]))
    if not wanted.with_lists:
        conditions.append(("what != ?", [IN_A_LIST]))
    if before is not None:
        conditions.append(("id < ?", [before]))
    where = " AND ".join(sql for sql, _ in conditions)
    values = [value for _, listed in conditions for value in listed]
    rows = fetch(connection, f"SELECT * FROM audit_entries e WHERE {where} ORDER BY id DESC LIMIT ?", *values, limit)
    return [
        AuditEntry(
            id=row.id,
            time=row.time,
            who=row.who,
            account_id=row.account_id,
            address=row.address,
            action=row.action,
            what=row.what,
            concerning=Concerning(row.patient, row.visit_day, row.capture_id),
        )
        for row in rows
    ]


def _start_of(day: date) -> str:
    """Return the start of a local day in UTC, as entries are stored."""
    day = min(max(day, date(1971, 1, 1)), date(2999, 1, 1))  # Windows converts no time far outside these years
    return datetime.combine(day, time()).astimezone(UTC).isoformat(timespec="seconds")

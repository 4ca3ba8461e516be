"""The audit trail: who saw, changed or exported which patient."""

from __future__ import annotations

from collections.abc import Iterable

from sqlalchemy import Connection

from ocupipe.model.audit import AuditAction, Concerning
from ocupipe.model.people import Actor
from ocupipe.store.database import now

# A read is entered in a later transaction, and must not bring back the ID of a patient who was erased in between.
_ADD = """
INSERT INTO audit_entries (time, who, account_id, address, action, what, patient, visit_day, capture_id)
SELECT ?1, ?2, ?3, ?4, ?5, ?6, CASE WHEN known THEN ?7 END, CASE WHEN known THEN ?8 END, (SELECT id FROM captures WHERE id = ?9)
FROM (
    SELECT ?5 = 'changed' OR EXISTS (SELECT 1 FROM patient_index WHERE patient = ?7)
        OR EXISTS (SELECT 1 FROM captures WHERE patient = ?7) AS known
)
"""


def add_entries(
    connection: Connection, actor: Actor, action: AuditAction, what: str, concerning: Iterable[Concerning] | None = None
) -> None:
    """`what` must hold no patient data, because it remains after the patient is erased."""
    entry = now(), actor.name, actor.account_id, actor.address, action, what
    subjects = dict.fromkeys([Concerning()] if concerning is None else concerning)
    if rows := [(*entry, each.patient, each.visit_day, each.capture_id) for each in subjects]:
        connection.exec_driver_sql(_ADD, rows)

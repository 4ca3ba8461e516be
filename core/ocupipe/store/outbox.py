"""Writes what outputs must hear of, in the transaction that caused it.

A row of `outbox` says only that a visit has changed. What goes out is decided later, by comparing the visit with what
was sent. So deriving everything anew sends nothing, and a visit older than its output has no row at all.
"""

from __future__ import annotations

import time
from collections.abc import Sequence
from datetime import date

from sqlalchemy import Connection

from ocupipe.store.database import now
from ocupipe.store.signatures import IN_A_VISIT

RESTORED = "it may have been sent or amended after the backup was made"
_CHANGED = "UPDATE outbox SET changes = changes + 1, changed_at = ?3 WHERE patient = ?1 AND day = ?2"
_NEW = f"""
INSERT OR IGNORE INTO outbox (output_id, patient, day, changes, changed_at)
SELECT o.id, v.patient, v.day, 1, ?3 FROM current_visits v, outputs o
WHERE v.patient = ?1 AND v.day = ?2 AND o.place IS NOT NULL AND o.hears <> 'alerts' AND (
    v.signature_id > o.after_signature OR (o.hears = 'measured' AND EXISTS (
        SELECT 1 FROM current_results WHERE patient = ?1 AND day = ?2 AND capture_id > o.after_capture AND {IN_A_VISIT}
    ))
)
"""
_ASKED = """
INSERT INTO outbox (output_id, patient, day, changes, changed_at) VALUES (?, ?, ?, 1, 0)
ON CONFLICT (patient, day, output_id) DO UPDATE SET changes = changes + 1
"""
# One word for each patient and day. A picture of the other eye may be what raises the flag.
_FLAGGED = """
WITH fellows AS (
    SELECT capture_id, urgency, duplicate_of FROM current_results WHERE capture_id = ?1
    UNION ALL SELECT r.capture_id, r.urgency, r.duplicate_of FROM current_results own
    JOIN current_results r ON r.patient = own.patient AND r.day = own.day WHERE own.capture_id = ?1
)
INSERT INTO deliveries (output_id, capture_id, kind, state, made_at)
SELECT o.id, max(f.capture_id), 'flag', 'waiting', ?2 FROM outputs o, fellows f
WHERE o.hears = 'alerts' AND o.place IS NOT NULL AND f.urgency = 2 AND f.duplicate_of IS NULL AND ?1 > o.after_capture
AND EXISTS (SELECT 1 FROM fellows WHERE capture_id = ?1 AND duplicate_of IS NULL)
AND NOT EXISTS (
    SELECT 1 FROM fellows t CROSS JOIN deliveries d ON d.capture_id = t.capture_id
    WHERE t.urgency = 2 AND +d.output_id = o.id
)
GROUP BY o.id
"""


def note_changes(connection: Connection, visits: Sequence[tuple[str, str]]) -> None:
    """`visits` are patients and days. Call it once `current_visits` says how they now stand."""
    if visits and connection.exec_driver_sql("SELECT 1 FROM outputs LIMIT 1").first():
        for statement in (_CHANGED, _NEW):
            connection.exec_driver_sql(statement, [(*visit, time.time()) for visit in visits])


def ask_for(connection: Connection, output_id: int, visits: Sequence[tuple[str, str]]) -> None:
    """Have an output follow these visits, however old they are."""
    if visits:
        connection.exec_driver_sql(_ASKED, [(output_id, *visit) for visit in visits])


def tell_of_flags(connection: Connection, capture_id: int) -> None:
    """For a capture that has just been measured."""
    if connection.exec_driver_sql("SELECT 1 FROM outputs WHERE hears = 'alerts'").first():
        connection.exec_driver_sql(_FLAGGED, (capture_id, now()))


def tell_of(connection: Connection, kind: str, outbox_id: int | None = None) -> None:
    """Queue word of an urgent decision or a misfiled report."""
    connection.exec_driver_sql(
        "INSERT INTO deliveries (output_id, outbox_id, kind, state, made_at) "
        "SELECT id, ?, ?, 'waiting', ? FROM outputs WHERE hears = 'alerts' AND place IS NOT NULL",
        (outbox_id, kind, now()),
    )


def hold_after_restore(connection: Connection) -> None:
    """A backup does not know what went out after it was made, so a person must say that it may go."""
    run = connection.exec_driver_sql
    run("UPDATE deliveries SET state = 'failed', problem = ? WHERE state = 'waiting'", (RESTORED,))
    run("UPDATE outbox SET held = ? WHERE changes > 0", (RESTORED,))
    run("UPDATE outputs SET restored_on = ?", (date.today().isoformat(),))

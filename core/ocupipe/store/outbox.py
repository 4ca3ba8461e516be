"""Marks the visits and queues the alerts that outputs must get, in the transaction that caused them.

A row of `outbox` says only that a visit has changed. What is sent is decided later, by comparing the visit with what
the output holds. So deriving everything again sends nothing, and a visit that is older than its output has no row.
"""

from __future__ import annotations

import time
from collections.abc import Collection, Iterable
from datetime import date

from sqlalchemy import Connection

from ocupipe.model.deliveries import RESTORED, DeliveryKind, OutboxEntry
from ocupipe.store.database import fetch, fetch_for, fetch_value, keys, now
from ocupipe.store.filters import Condition

_LONGEST_WAIT_FOR_ANALYSIS = 600
_TAKES_DECISION = "(o.decisions IS NULL OR v.decision IN (SELECT value FROM json_each(o.decisions)))"
_FOLLOW_NEW = f"""
INSERT OR IGNORE INTO outbox (output_id, visit_id, changes, changed_at)
SELECT o.id, v.visit_id, 1, ? FROM current_visits v, outputs o
WHERE {{which}} AND o.place IS NOT NULL AND o.hears <> 'alerts' AND {_TAKES_DECISION} AND (
    v.signature_id > o.after_signature OR (o.hears = 'measured' AND EXISTS (
        SELECT 1 FROM current_results r WHERE r.patient = v.patient AND r.day = v.day AND r.visit_id = v.visit_id
        AND r.capture_id > o.after_capture AND r.duplicate_of IS NULL
    ))
)
"""
_ENTRIES = """
SELECT x.id, x.visit_id, p.patient, v.day, x.changes, x.changed_at, x.held
FROM outbox x CROSS JOIN visit_index v ON v.id = x.visit_id CROSS JOIN patient_index p ON p.id = v.patient_id
"""
# A visit waits until it is quiet and its other images are analysed, unless those are stuck.
_READY = f"""
{_ENTRIES} WHERE x.output_id = ?1 AND x.changes > 0 AND x.changed_at NOT BETWEEN ?2 - ?3 + 1e-6 AND ?2 + 1
AND (x.changed_at < ?2 - {_LONGEST_WAIT_FOR_ANALYSIS} OR NOT EXISTS (
    SELECT 1 FROM captures c CROSS JOIN outcomes o ON o.capture_id = c.id
    WHERE c.patient = p.patient AND +o.status = 'pending' AND NOT o.shadow
    AND substr(coalesce(c.captured_at, c.arrived_local), 1, 10) = v.day
))
ORDER BY x.changed_at = 0, x.changed_at LIMIT ?4
"""
# One alert for each patient and day. It may be the image of the other eye that gets the flag.
_FLAG_ALERT = """
WITH same_day AS (
    SELECT capture_id, urgency, duplicate_of FROM current_results WHERE capture_id = ?1
    UNION ALL SELECT r.capture_id, r.urgency, r.duplicate_of FROM current_results own
    JOIN current_results r ON r.patient = own.patient AND r.day = own.day WHERE own.capture_id = ?1
)
INSERT INTO deliveries (output_id, capture_id, kind, state, made_at)
SELECT o.id, max(f.capture_id), 'flag', 'waiting', ?2 FROM outputs o, same_day f
WHERE o.hears = 'alerts' AND o.place IS NOT NULL AND f.urgency = 2 AND f.duplicate_of IS NULL AND ?1 > o.after_capture
AND EXISTS (SELECT 1 FROM same_day WHERE capture_id = ?1 AND duplicate_of IS NULL)
AND NOT EXISTS (
    SELECT 1 FROM same_day t CROSS JOIN deliveries d ON d.capture_id = t.capture_id
    WHERE t.urgency = 2 AND +d.output_id = o.id
)
GROUP BY o.id
"""


def note_changed_visits(connection: Connection, visit_ids: Collection[int]) -> None:
    """Call this once `current_visits` holds their new status."""
    if visit_ids and fetch_value(connection, "SELECT 1 FROM outputs LIMIT 1"):
        changed = time.time(), keys(visit_ids)
        fetch(connection, "UPDATE outbox SET changes = changes + 1, changed_at = ? WHERE visit_id IN KEYS", *changed)
        fetch(connection, _FOLLOW_NEW.format(which="v.visit_id IN KEYS"), *changed)


def follow_missed_visits(connection: Connection, output_id: int) -> None:
    """For an output that starts in the past, because the config that names it was refused at first."""
    fetch(connection, _FOLLOW_NEW.format(which="o.id = ?"), time.time(), output_id)


def follow_visits(connection: Connection, output_id: int, visit_ids: Iterable[int]) -> None:
    """Make an output follow these visits, however old they are."""
    sql = """
        INSERT OR IGNORE INTO outbox (output_id, visit_id, changes, changed_at) SELECT ?, value, 1, 0 FROM json_each(?)
    """
    fetch(connection, sql, output_id, keys(visit_ids))


def past_visits(connection: Connection, output_id: int, where: Condition) -> list[int]:
    """Return the visits that meet a condition, that an output would take, and that it does not follow."""
    sql = f"""
        SELECT visit_id FROM current_visits v, outputs o
        WHERE o.id = ? AND pictures > 0 AND (o.hears = 'measured' OR state = 'signed') AND {_TAKES_DECISION}
        AND NOT EXISTS (SELECT 1 FROM outbox x WHERE x.visit_id = v.visit_id AND x.output_id = o.id) AND {where.sql}
    """
    return [row.visit_id for row in fetch(connection, sql, output_id, *where.parameters)]


def ready_entries(
    connection: Connection, output_id: int, at: float, quiet_seconds: float, most: int
) -> list[OutboxEntry]:
    """Return the changed visits that are ready to be compared with what the output holds."""
    return [OutboxEntry(*row) for row in fetch(connection, _READY, output_id, at, quiet_seconds, most)]


def entries_of_patient(connection: Connection, output_id: int, patient: str) -> list[OutboxEntry]:
    visits = "SELECT v.id FROM visit_index v JOIN patient_index p ON p.id = v.patient_id WHERE p.patient = ?"
    sql = f"{_ENTRIES} WHERE x.output_id = ? AND x.visit_id IN ({visits})"
    return [OutboxEntry(*row) for row in fetch(connection, sql, output_id, patient)]


def find_entry(connection: Connection, outbox_id: int | None) -> OutboxEntry | None:
    rows = fetch(connection, f"{_ENTRIES} WHERE x.id = ?", outbox_id)
    return OutboxEntry(*rows[0]) if rows else None


def mark_changed(connection: Connection, outbox_ids: Iterable[int]) -> None:
    fetch_for(connection, "UPDATE outbox SET changes = changes + 1 WHERE id IN KEYS", outbox_ids)


def mark_compared(connection: Connection, outbox_id: int, held: str | None, *, blocked: bool) -> None:
    fetch(connection, "UPDATE outbox SET changes = 0, held = ?, blocked = ? WHERE id = ?", held, blocked, outbox_id)


def queue_flag_alert(connection: Connection, capture_id: int) -> None:
    """For a capture that has just been analysed. Nothing is queued unless its day has a new, unreviewed flag."""
    if fetch_value(connection, "SELECT 1 FROM outputs WHERE hears = 'alerts'"):
        fetch(connection, _FLAG_ALERT, capture_id, now())


def queue_alert(connection: Connection, kind: DeliveryKind, outbox_id: int | None = None) -> None:
    sql = """
        INSERT INTO deliveries (output_id, outbox_id, kind, state, made_at)
        SELECT id, ?, ?, 'waiting', ? FROM outputs WHERE hears = 'alerts' AND place IS NOT NULL
    """
    fetch(connection, sql, outbox_id, kind, now())


def hold_after_restore(connection: Connection) -> None:
    """A backup does not know what was sent after it was made, so a person must allow each delivery."""
    fetch(connection, "UPDATE deliveries SET state = 'failed', problem = ? WHERE state = 'waiting'", RESTORED)
    fetch(connection, "UPDATE outbox SET held = ? WHERE changes > 0", RESTORED)
    for table in ("clinic", "outputs"):
        fetch(connection, f"UPDATE {table} SET restored_on = ?", date.today().isoformat())

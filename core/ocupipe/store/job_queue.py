"""The daemon's queue: which captures wait for which pipeline, and how each of them ended.

The queue is the `pending` rows of the table `outcomes`, so it outlasts a restart.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import Connection

from ocupipe.model.visits import WaitingImage
from ocupipe.store.analyses import StoredOutcome
from ocupipe.store.database import fetch, fetch_for, fetch_value, keys

_WAITING = """
SELECT o.capture_id, o.pipeline, c.sha256, c.source_id, c.path, o.shadow
FROM outcomes o CROSS JOIN captures c ON c.id = o.capture_id WHERE o.status = 'pending'
"""
_RUNNABLE = f"{_WAITING} AND c.source_id IN KEYS AND +o.pipeline IN KEYS"
_KEEP_FINGERPRINT = """
INSERT OR IGNORE INTO earlier_fingerprints
SELECT o.capture_id, o.pipeline, a.fingerprint FROM outcomes o JOIN analyses a ON a.id = o.analysis_id
WHERE o.capture_id = ? AND o.pipeline = ?
"""
_SHADOW_HANDICAP = 1e12
"""Priorities are times in seconds, so with this every shadow job comes after every other."""
# By priority, so that the index serves, and a long queue of shadow jobs costs the others nothing.
_OF_KIND = {
    None: "",
    False: f"AND o.priority > {-_SHADOW_HANDICAP / 2}",
    True: f"AND o.priority < {-_SHADOW_HANDICAP / 2}",
}


@dataclass(frozen=True)
class Task:
    """One capture that waits for one pipeline."""

    capture_id: int
    pipeline: str
    sha256: str
    source_id: int
    path: str
    shadow: bool = False


class Conditions(NamedTuple):
    """What a file is read under. A file that failed or was skipped is tried again when these change."""

    fingerprint: str | None
    """None while the pipeline cannot run."""
    limits: str


class QueuedOutcome(NamedTuple):
    status: str
    analysis_id: int | None
    conditions: Conditions


def outcomes_of(connection: Connection, capture_id: int) -> dict[str, QueuedOutcome]:
    return {
        row.pipeline: QueuedOutcome(row.status, row.analysis_id, Conditions(row.fingerprint, row.limits))
        for row in fetch(connection, "SELECT * FROM outcomes WHERE capture_id = ?", capture_id)
    }


def enqueue(
    connection: Connection, capture_id: int, pipeline: str, conditions: Conditions, priority: float, *, shadow: bool
) -> None:
    sql = """
        INSERT OR REPLACE INTO outcomes (capture_id, pipeline, status, fingerprint, limits, tries, priority, shadow)
        VALUES (?, ?, 'pending', ?, ?, 0, ?, ?)
    """
    fetch(connection, _KEEP_FINGERPRINT, capture_id, pipeline)
    fetch(
        connection, sql, capture_id, pipeline, *conditions, priority - _SHADOW_HANDICAP if shadow else priority, shadow
    )


def set_outcome(
    connection: Connection,
    capture_id: int,
    pipeline: str,
    outcome: StoredOutcome,
    conditions: Conditions,
    *,
    shadow: bool,
) -> None:
    sql = """
        INSERT INTO outcomes
            (capture_id, pipeline, analysis_id, status, reason, fingerprint, limits, shadow, tries, priority)
        VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, 0, 0) ON CONFLICT DO UPDATE
        SET analysis_id = ?3, status = ?4, reason = ?5, fingerprint = ?6, limits = ?7, shadow = ?8
    """
    fetch(connection, _KEEP_FINGERPRINT, capture_id, pipeline)
    fetch(connection, sql, capture_id, pipeline, *outcome, *conditions, shadow)


def cancel(connection: Connection, task: Task) -> None:
    fetch(connection, "DELETE FROM outcomes WHERE capture_id = ? AND pipeline = ?", task.capture_id, task.pipeline)


def tries_of(connection: Connection, task: Task) -> int | None:
    """Return how often a task has failed, or None if it no longer waits."""
    sql = "SELECT tries FROM outcomes WHERE capture_id = ? AND pipeline = ? AND +status = 'pending'"
    tries: int | None = fetch_value(connection, sql, task.capture_id, task.pipeline)
    return tries


def requeue(connection: Connection, task: Task) -> None:
    """Put a failed task at the back, so that a file that hangs does not delay the others twice."""
    sql = "UPDATE outcomes SET tries = tries + 1, priority = min(priority, -1) WHERE capture_id = ? AND pipeline = ?"
    fetch(connection, sql, task.capture_id, task.pipeline)


def all_tasks(connection: Connection) -> list[Task]:
    return [Task(*row) for row in fetch(connection, _WAITING)]


def next_tasks(
    connection: Connection, source_ids: Collection[int], pipelines: Collection[str], count: int, *, shadow: bool | None
) -> list[Task]:
    """Return the tasks of these sources and pipelines, the newest arrivals first. With `shadow` None, of both kinds."""
    sql = f"{_RUNNABLE} {_OF_KIND[shadow]} ORDER BY o.priority DESC LIMIT ?"
    return [Task(*row) for row in fetch(connection, sql, keys(source_ids), keys(pipelines), count)]


def count_tasks(
    connection: Connection, source_ids: Collection[int], pipelines: Collection[str], *, shadow: bool
) -> int:
    sql = f"SELECT count(*) FROM ({_RUNNABLE} {_OF_KIND[shadow]})"
    return int(fetch_value(connection, sql, keys(source_ids), keys(pipelines)))


def unanalysed_captures(connection: Connection, source_ids: Collection[int]) -> list[tuple[int, int]]:
    """Return each capture of these sources that was skipped, was rejected or failed, with its source."""
    sql = """
        SELECT DISTINCT c.id, c.source_id FROM outcomes o CROSS JOIN captures c ON c.id = o.capture_id
        WHERE +c.source_id IN KEYS AND o.status IN ('skipped', 'rejected', 'failed') AND c.sha256 IS NOT NULL
    """
    return [(row.id, row.source_id) for row in fetch_for(connection, sql, source_ids)]


def is_waited_for(connection: Connection, sha256: str) -> bool:
    """Return whether any task needs this content."""
    sql = """
        SELECT 1 FROM captures c CROSS JOIN outcomes o ON o.capture_id = c.id
        WHERE c.sha256 = ? AND +o.status = 'pending' LIMIT 1
    """
    return bool(fetch(connection, sql, sha256))


def waiting_images(connection: Connection, patients: Collection[str]) -> dict[str, list[WaitingImage]]:
    """Return each patient's captures that wait for a pipeline other than a shadow pipeline."""
    sql = """
        SELECT patient, id, substr(coalesce(captured_at, arrived_local), 1, 10) AS day, eye FROM captures c
        WHERE patient IN KEYS
        AND EXISTS (SELECT 1 FROM outcomes o WHERE o.capture_id = c.id AND +o.status = 'pending' AND NOT o.shadow)
        ORDER BY +id
    """
    waiting: dict[str, list[WaitingImage]] = {patient: [] for patient in patients}
    for row in fetch_for(connection, sql, patients):
        waiting[row.patient].append(WaitingImage(row.id, row.day, row.eye))
    return waiting


def known_files(connection: Connection, source_id: int, conditions: Mapping[str, Conditions]) -> dict[str, str]:
    """Return each present file's signature by its path. The signature is empty if the file should be read again.

    `conditions` are the current ones for each of the source's pipelines.
    """
    final = """EXISTS (
        SELECT 1 FROM outcomes o WHERE o.capture_id = c.id AND o.pipeline = ? AND CASE o.status
            WHEN 'rejected' THEN 0
            WHEN 'failed' THEN o.fingerprint IS ? AND o.limits IS ?
            WHEN 'skipped' THEN o.limits IS ?
            ELSE 1
        END
    )"""
    sql = f"""
        SELECT path, CASE WHEN {" AND ".join([final] * len(conditions))} THEN signature ELSE '' END
        FROM captures c WHERE source_id = ? AND signature IS NOT NULL
    """
    parameters = [value for name, each in conditions.items() for value in (name, *each, each.limits)]
    return dict(fetch(connection, sql, *parameters, source_id))


def rescans_asked(connection: Connection) -> int:
    """Return a number that rises whenever the daemon is asked to look at every file again."""
    return int(fetch_value(connection, "SELECT rescans FROM clinic"))


def ask_for_rescan(connection: Connection) -> None:
    fetch(connection, "UPDATE clinic SET rescans = rescans + 1")

"""The daemon's heartbeat, and the counts that `ocupipe status` shows."""

from __future__ import annotations

from typing import NamedTuple, get_args

from sqlalchemy import Connection

from ocupipe.model.findings import Status
from ocupipe.store.database import fetch, fetch_value, now


class Heartbeat(NamedTuple):
    at: str
    unread_files: int


def record_heartbeat(connection: Connection, unread_files: int) -> None:
    sql = "INSERT OR REPLACE INTO daemon (id, heartbeat_at, unread_files) VALUES (1, ?, ?)"
    fetch(connection, sql, now(), unread_files)


def last_heartbeat(connection: Connection) -> Heartbeat | None:
    rows = fetch(connection, "SELECT heartbeat_at, unread_files FROM daemon")
    return Heartbeat(*rows[0]) if rows else None


def count_outcomes(connection: Connection, most: int | None) -> dict[str, int]:
    """Count the outcomes of each status that occurs, `pending` included, but no further than `most`."""
    sql = "SELECT count(*) FROM (SELECT 1 FROM outcomes WHERE status = ? LIMIT ?)"
    counts = {status: fetch_value(connection, sql, status, most or -1) for status in ("pending", *get_args(Status))}
    return {status: count for status, count in counts.items() if count}


def has_present_files(connection: Connection, source_id: int) -> bool:
    sql = "SELECT 1 FROM captures WHERE source_id = ? AND signature IS NOT NULL LIMIT 1"
    return bool(fetch(connection, sql, source_id))

"""Stores and loads deliveries, and summarises them for people."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from functools import cache

from pydantic import TypeAdapter
from sqlalchemy import Connection

from ocupipe.model.deliveries import (
    Delivery,
    DeliveryState,
    OutboxItem,
    OutputSummary,
    ReportContents,
    ReportVersion,
)
from ocupipe.store.database import Row, fetch, fetch_for, insert_row, keys, now

# A time far ahead counts as due too, because the clock may have been put back.
_DUE = """
SELECT d.* FROM outputs o CROSS JOIN deliveries d ON d.output_id = o.id LEFT JOIN outbox x ON x.id = d.outbox_id
WHERE o.id = ?1 AND d.state = 'waiting' AND (o.hears = 'alerts' OR x.changes = 0)
AND o.due_at NOT BETWEEN ?2 + 1e-6 AND ?2 + ?3 + 1 AND d.due_at NOT BETWEEN ?2 + 1e-6 AND ?2 + ?3 + 1
ORDER BY x.changed_at = 0, d.due_at, d.id LIMIT ?4
"""
_OF_VISIT = "LEFT JOIN visit_index v ON v.id = x.visit_id LEFT JOIN patient_index p ON p.id = v.patient_id"
_DELIVERY_ITEMS = f"""
SELECT d.id, o.name AS output, {{state}} AS state, d.kind, p.patient, v.day,
    json_extract(d.contents, '$.version') AS edition, d.tries, {{reason}} AS reason, d.identifier
FROM outputs o CROSS JOIN deliveries d ON d.output_id = o.id LEFT JOIN outbox x ON x.id = d.outbox_id {_OF_VISIT}
WHERE {{which}}
"""
_VISIT_ITEMS = f"""
SELECT NULL, o.name, {{state}}, 'visit', p.patient, v.day, NULL, 0, {{reason}}, NULL
FROM outputs o CROSS JOIN outbox x ON x.output_id = o.id {_OF_VISIT} WHERE o.place IS NOT NULL AND {{which}}
"""
_BEING_PREPARED = "'the visit has changed, and its report is being prepared'"
_MISFILED = "'an image in it may be of another patient; have it removed at the receiver, and then dismiss it here'"
_SUMMARIES = """
SELECT name, plugin, hears, problem,
    (SELECT count(*) FROM deliveries WHERE output_id = o.id AND state = 'waiting') + (
        SELECT count(*) FROM outbox x WHERE output_id = o.id AND changes > 0
        AND NOT EXISTS (SELECT 1 FROM deliveries d WHERE d.outbox_id = x.id AND +d.state = 'waiting')
    ) AS waiting,
    (SELECT count(*) FROM outbox WHERE output_id = o.id AND held IS NOT NULL AND place IS NOT NULL) AS held,
    (SELECT count(*) FROM outbox WHERE output_id = o.id AND held IS NOT NULL AND place IS NOT NULL AND blocked)
        AS blocked,
    (SELECT count(*) FROM deliveries WHERE output_id = o.id AND state = 'failed') AS failed,
    (SELECT count(*) FROM (SELECT 1 FROM deliveries WHERE output_id = o.id AND state = 'sent' LIMIT ?)) AS sent,
    (SELECT count(*) FROM deliveries WHERE output_id = o.id AND misfiled = 'open') AS misfiled,
    coalesce((SELECT min(made_at) FROM deliveries WHERE output_id = o.id AND state = 'waiting'), (
        SELECT strftime('%Y-%m-%dT%H:%M:%S+00:00', min(changed_at), 'unixepoch') FROM outbox
        WHERE output_id = o.id AND changes > 0 AND changed_at > 0
    )) AS waiting_since,
    (SELECT max(problem) FROM deliveries WHERE output_id = o.id AND state = 'waiting') AS setback,
    (SELECT max(problem) FROM deliveries WHERE output_id = o.id AND state = 'failed') AS refusal
FROM outputs o WHERE place IS NOT NULL OR failed OR misfiled ORDER BY place
"""


@cache
def _contents_adapter() -> TypeAdapter[ReportContents]:
    return TypeAdapter(ReportContents)


def _delivery(row: Row) -> Delivery:
    return Delivery(
        id=row.id,
        outbox_id=row.outbox_id,
        kind=row.kind,
        state=row.state,
        made_at=row.made_at,
        may_have_arrived=bool(row.may_have_arrived),
        tries=row.tries,
        due_at=row.due_at,
        misfiled=row.misfiled,
    )


def versions_of(connection: Connection, outbox_id: int) -> list[ReportVersion]:
    """Return the reports and withdrawals of one visit for one output, the oldest first."""
    sql = "SELECT * FROM deliveries WHERE outbox_id = ? AND kind IN ('report', 'withdrawal') ORDER BY id"
    return [
        ReportVersion(_delivery(row), row.identifier, _contents_adapter().validate_json(row.contents))
        for row in fetch(connection, sql, outbox_id)
    ]


def add_version(
    connection: Connection,
    output_id: int,
    outbox_id: int,
    identifier: str,
    contents: ReportContents,
    problem: str | None,
) -> None:
    """Queue a report or a withdrawal. With a `problem` it is stored as failed, for a person to decide on."""
    row = {
        "output_id": output_id,
        "outbox_id": outbox_id,
        "kind": "withdrawal" if contents.status == "withdrawn" else "report",
        "identifier": identifier,
        "contents": _contents_adapter().dump_json(contents).decode(),
        "state": "failed" if problem else "waiting",
        "problem": problem,
        "made_at": now(),
    }
    insert_row(connection, "deliveries", row)


def delete_delivery(connection: Connection, delivery_id: int) -> None:
    fetch(connection, "DELETE FROM deliveries WHERE id = ?", delivery_id)


def set_state(connection: Connection, delivery_id: int, state: DeliveryState, problem: str | None = None) -> None:
    fetch(connection, "UPDATE deliveries SET state = ?, problem = ? WHERE id = ?", state, problem, delivery_id)


def mark_misfiled(connection: Connection, delivery_ids: Iterable[int]) -> None:
    fetch_for(connection, "UPDATE deliveries SET misfiled = 'open' WHERE id IN KEYS", delivery_ids)


def due_deliveries(
    connection: Connection, output_id: int, at: float, longest_pause: float, most: int
) -> list[Delivery]:
    """Return what is to be tried now. Past visits that somebody asked for come last."""
    return [_delivery(row) for row in fetch(connection, _DUE, output_id, at, longest_pause, most)]


def record_try(connection: Connection, ids: Collection[int], delivery: Delivery, problem: str | None = None) -> bool:
    """Give these deliveries the state, tries and times of `delivery`. Return whether any of them still exists."""
    sql = """
        UPDATE deliveries SET state = ?, may_have_arrived = ?, tries = ?, due_at = ?, problem = ?, sent_at = ?
        WHERE id IN KEYS AND state = 'waiting' RETURNING id
    """
    sent_at = now() if delivery.state == "sent" else None
    values = delivery.state, delivery.may_have_arrived, delivery.tries, delivery.due_at, problem, sent_at
    return bool(fetch(connection, sql, *values, keys(ids)))


def record_outage(connection: Connection, output_id: int, outages: int, due_at: float, problem: str | None) -> None:
    sql = "UPDATE outputs SET outages = ?, due_at = ?, problem = ? WHERE id = ?"
    fetch(connection, sql, outages, due_at, problem, output_id)


def end_pauses(connection: Connection) -> None:
    fetch(connection, "UPDATE outputs SET due_at = 0, outages = 0")
    fetch(connection, "UPDATE deliveries SET due_at = 0 WHERE state = 'waiting'")


def retry_deliveries(connection: Connection, output_ids: Collection[int], ids: Collection[int]) -> set[int]:
    """Make these deliveries due or, if there are none, all that wait or have failed. Return those that were found."""
    which = "state IN ('waiting', 'failed', 'dismissed') AND id IN KEYS" if ids else "state IN ('waiting', 'failed')"
    sql = f"""
    UPDATE deliveries SET state = 'waiting', due_at = 0, tries = 0 WHERE output_id IN KEYS AND {which} RETURNING id
    """
    found = fetch(connection, sql, keys(output_ids), *([keys(ids)] if ids else []))
    fetch_for(connection, "UPDATE outputs SET due_at = 0, outages = 0 WHERE id IN KEYS", output_ids)
    return {row.id for row in found}


def dismiss_deliveries(connection: Connection, ids: Collection[int]) -> dict[int, int | None]:
    """Dismiss those of these deliveries that are misfiled or have failed. Return each with its outbox entry."""
    misfiled = "UPDATE deliveries SET misfiled = 'dismissed' WHERE id IN KEYS AND misfiled = 'open'"
    failed = "UPDATE deliveries SET state = 'dismissed' WHERE id IN KEYS AND state = 'failed'"
    return {
        row.id: row.outbox_id
        for sql in (misfiled, failed)
        for row in fetch_for(connection, f"{sql} RETURNING id, outbox_id", ids)
    }


def outbox_items(
    connection: Connection, states: Collection[str], output: str | None, patient: str | None, most: int | None
) -> list[OutboxItem]:
    """Return the lines in these states, which are those of a delivery, `misfiled` and `held`."""
    reason = "CASE WHEN d.state = 'waiting' THEN coalesce(o.problem, d.problem) ELSE d.problem END"
    parts = [
        _DELIVERY_ITEMS.format(state="d.state", reason=reason, which="d.state IN (SELECT value FROM json_each(?3))")
    ]
    if "misfiled" in states:
        parts.insert(0, _DELIVERY_ITEMS.format(state="'misfiled'", reason=_MISFILED, which="d.misfiled = 'open'"))
    if "held" in states:
        parts.append(_VISIT_ITEMS.format(state="'held'", reason="x.held", which="x.held IS NOT NULL AND x.changes = 0"))
    if "waiting" in states:
        parts.append(_VISIT_ITEMS.format(state="'waiting'", reason=_BEING_PREPARED, which="x.changes > 0"))
    wanted = "(?1 IS NULL OR output = ?1) AND (?2 IS NULL OR patient = ?2)"
    sql = f"SELECT * FROM ({' UNION ALL '.join(parts)}) WHERE {wanted} LIMIT ?4"
    return [OutboxItem(*row) for row in fetch(connection, sql, output, patient, keys(states), most or -1)]


def output_summaries(connection: Connection, most_sent: int | None = None) -> list[OutputSummary]:
    """Return a summary of each output in the config, and of each removed one that still needs a person.

    The count of sent reports stops at `most_sent`, because it takes longer the more there are.
    """
    return [OutputSummary(*row) for row in fetch(connection, _SUMMARIES, most_sent or -1)]

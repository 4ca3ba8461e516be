"""What waits, is held or has failed, and what a person can do about it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, select, update

from ocupipe.errors import UsageError, unknown
from ocupipe.model.identity import plain_text
from ocupipe.records.filters import Filters
from ocupipe.records.reading import Records, joined
from ocupipe.store.audit import Actor, add_entries
from ocupipe.store.database import AnyRow
from ocupipe.store.opening import belongs_to
from ocupipe.store.outbox import ask_for
from ocupipe.store.outbox_schema import ALERTS, DISMISSED, FAILED, WAITING, deliveries, outbox, outputs
from ocupipe.store.outputs import outputs_joining, write_outputs

_DELIVERIES = """
SELECT d.id, o.name AS output, {state} AS state, d.kind, x.patient, x.day,
    json_extract(d.contents, '$.edition') AS edition, d.tries, {reason} AS reason, d.identifier
FROM outputs o CROSS JOIN deliveries d ON d.output_id = o.id LEFT JOIN outbox x ON x.id = d.outbox_id WHERE {which}
"""
_VISITS = """
SELECT NULL, o.name, CASE WHEN x.changes THEN 'waiting' ELSE 'held' END, 'visit', x.patient, x.day, NULL, 0,
    CASE WHEN x.changes THEN 'it has changed, and is yet to be looked at' ELSE x.held END, NULL
FROM outputs o CROSS JOIN outbox x ON x.output_id = o.id
WHERE o.place IS NOT NULL AND (x.changes > 0 OR x.held IS NOT NULL)
"""
_NOT_FOLLOWED = """
SELECT patient, day FROM current_visits v
WHERE NOT EXISTS (SELECT 1 FROM outbox x WHERE x.patient = v.patient AND x.day = v.day AND x.output_id = ?)
"""
_MISFILED = "'a picture in it may be of another patient; have it removed there, then run `ocupipe outbox dismiss`'"
_TALLY = """
SELECT name, plugin, hears, problem,
    (SELECT count(*) FROM deliveries WHERE output_id = o.id AND state = 'waiting') + (
        SELECT count(*) FROM outbox x WHERE output_id = o.id AND changes > 0
        AND NOT EXISTS (SELECT 1 FROM deliveries d WHERE d.outbox_id = x.id AND +d.state = 'waiting')
    ) AS waiting,
    (SELECT count(*) FROM outbox WHERE output_id = o.id AND held IS NOT NULL) AS held,
    (SELECT count(*) FROM deliveries WHERE output_id = o.id AND state = 'failed') AS failed,
    (SELECT count(*) FROM deliveries WHERE output_id = o.id AND state = 'sent') AS sent,
    (SELECT count(*) FROM deliveries WHERE output_id = o.id AND misfiled = 'open') AS misfiled,
    coalesce((SELECT min(made_at) FROM deliveries WHERE output_id = o.id AND state = 'waiting'), (
        SELECT strftime('%Y-%m-%dT%H:%M:%S+00:00', min(changed_at), 'unixepoch') FROM outbox
        WHERE output_id = o.id AND changes > 0 AND changed_at > 0
    )) AS waiting_since,
    (SELECT max(problem) FROM deliveries WHERE output_id = o.id AND state = 'waiting') AS setback,
    (SELECT max(problem) FROM deliveries WHERE output_id = o.id AND state = 'failed') AS refusal
FROM outputs o WHERE place IS NOT NULL OR EXISTS (SELECT 1 FROM deliveries WHERE output_id = o.id AND misfiled = 'open')
ORDER BY place
"""


def tally(connection: Connection) -> list[dict[str, Any]]:
    """For each output. Nothing in it names a patient."""
    return [row._asdict() for row in connection.exec_driver_sql(_TALLY)]


def outstanding(
    records: Records, output: str | None = None, patient: str | None = None, *, with_sent: bool = False
) -> list[dict[str, Any]]:
    with records.database.reading() as connection:
        _outputs(connection, output)
    states = "'waiting', 'failed'" + ", 'sent', 'replaced', 'dismissed'" * with_sent
    reason = "CASE WHEN d.state = 'waiting' THEN coalesce(o.problem, d.problem) ELSE d.problem END"
    parts = [
        _DELIVERIES.format(state="'misfiled'", reason=_MISFILED, which="d.misfiled = 'open'"),
        _DELIVERIES.format(state="d.state", reason=reason, which=f"d.state IN ({states})"),
        _VISITS,
    ]
    wanted = "(?1 IS NULL OR output = ?1) AND (?2 IS NULL OR patient = ?2)"
    sql = f"SELECT * FROM ({' UNION ALL '.join(parts)}) WHERE {wanted}"
    return list(records.query(sql, [output, patient and plain_text(patient)]))


def end_pauses(connection: Connection) -> None:
    connection.execute(update(outputs).values(due_at=0, outages=0))
    connection.execute(update(deliveries).where(deliveries.c.state == WAITING).values(due_at=0))


def retry(records: Records, ids: Sequence[int] = (), output: str | None = None) -> int:
    """Have these, or all that wait or have failed, tried at once. Returns how many."""
    with records.database.writing() as connection:
        chosen = [row.id for row in _outputs(connection, output)]
        states = [WAITING, FAILED, DISMISSED] if ids else [WAITING, FAILED]
        which = update(deliveries).where(deliveries.c.state.in_(states), deliveries.c.output_id.in_(chosen))
        which = which.where(deliveries.c.id.in_(ids)) if ids else which
        done = connection.scalars(which.values(state=WAITING, due_at=0, tries=0).returning(deliveries.c.id)).all()
        if missing := set(ids) - set(done):
            raise UsageError(f"delivery {min(missing)} neither waits nor has failed; `ocupipe outbox` lists those")
        connection.execute(update(outputs).where(outputs.c.id.in_(chosen)).values(due_at=0, outages=0))
    return len(done)


def send_past(records: Records, output: str, filters: Filters) -> int:
    """Have an output follow the visits that pass `filters`. Returns how many it had not been asked for before."""
    where, values = joined([*records.conditions(filters, with_disputed=False), ("pictures > 0", [])])
    with records.database.writing() as connection:
        if not belongs_to(connection, records.config):
            raise UsageError("this is not the config that the daemon runs with, so its outputs are sent nothing")
        write_outputs(connection, outputs_joining(connection, records.config, records.declared.registry))
        (row,) = _outputs(connection, output)
        if row.hears == ALERTS:
            raise UsageError(f"the output {output} is sent no reports")
        where += " AND state = 'signed'" * (row.hears == "signed")
        found = connection.exec_driver_sql(f"{_NOT_FOLLOWED} AND {where}", (row.id, *values))
        visits = [(patient, day) for patient, day in found]
        ask_for(connection, row.id, visits)
    return len(visits)


def dismiss(records: Records, ids: Sequence[int], who: Actor) -> None:
    """Say that misfiled reports, or deliveries that have failed, have been seen to."""
    open_ones = update(deliveries).where(deliveries.c.id.in_(ids), deliveries.c.misfiled == "open")
    failed = update(deliveries).where(deliveries.c.id.in_(ids), deliveries.c.state == FAILED)
    with records.database.writing() as connection:
        changes = open_ones.values(misfiled=DISMISSED), failed.values(state=DISMISSED)
        done = {each for change in changes for each in connection.scalars(change.returning(deliveries.c.id))}
        if missing := set(ids) - done:
            raise UsageError(f"delivery {min(missing)} has neither failed nor been misfiled; see `ocupipe outbox`")
        patients = connection.scalars(select(outbox.c.patient).join(deliveries).where(deliveries.c.id.in_(ids)))
        add_entries(connection, who, "changed", "saw to a delivery", [(each, None) for each in patients])


def _outputs(connection: Connection, name: str | None) -> list[AnyRow]:
    rows = list(connection.execute(select(outputs).where(outputs.c.place.is_not(None))))
    if name is not None and name not in (row.name for row in rows):
        raise UsageError(unknown("output", name, [row.name for row in rows]))
    return [row for row in rows if name in (None, row.name)]

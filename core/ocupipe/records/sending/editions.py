"""Compares a visit with what an output has been sent, and queues the edition that is due."""

from __future__ import annotations

import hmac
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any
from uuid import UUID

from sqlalchemy import Connection, delete, insert, select, update

from ocupipe.records.sending.statement import Picture, Statement
from ocupipe.store.database import AnyRow, now, rows_for
from ocupipe.store.outbox import RESTORED, ask_for, tell_of
from ocupipe.store.outbox_schema import FAILED, REPLACED, REPORT, SENT, WAITING, WITHDRAWAL, deliveries, outbox
from ocupipe.store.signatures import IN_A_VISIT

_WHERE_NOW = f"""
SELECT capture_id, patient, day, conflict, {IN_A_VISIT} AS member FROM current_results WHERE capture_id IN KEYS
"""


def identifier_of(connection: Connection, *parts: object) -> str:
    """A UUID that tells nothing of its parts. It is the same after a restore, and differs from clinic to clinic."""
    salt = connection.exec_driver_sql("SELECT salt FROM clinic").scalar_one()
    return str(UUID(bytes=hmac.digest(salt.encode(), ascii(parts).encode(), "sha256")[:16], version=4))


def editions_of(connection: Connection, outbox_id: int) -> list[AnyRow]:
    own = select(deliveries).where(deliveries.c.outbox_id == outbox_id, deliveries.c.kind.in_([REPORT, WITHDRAWAL]))
    return list(connection.execute(own.order_by(deliveries.c.id)))


def queue_edition(connection: Connection, output: AnyRow, entry: AnyRow, statement: Statement) -> bool:
    """`entry` is the visit's row of the outbox. Returns whether something has proved to be misfiled."""
    editions = editions_of(connection, entry.id)
    out = [each for each in editions if each.may_have_arrived]
    kind, digest, held = _due(statement, output.hears, out[-1] if out else None)
    current = next((each for each in (*out[-1:], *editions[-1:]) if each.contents["digest"] == digest), None)
    for edition in editions:
        this = deliveries.c.id == edition.id
        if edition is current:
            if edition.state == REPLACED:
                connection.execute(update(deliveries).where(this).values(state=WAITING))
        elif not edition.may_have_arrived:
            connection.execute(delete(deliveries).where(this))
        elif edition.state != SENT:
            connection.execute(update(deliveries).where(this).values(state=REPLACED, problem=None))
    if kind and current is None:
        repeats = sum(each.contents["digest"] == digest for each in out)  # an undo brings back an earlier content
        measured_again = not (out or statement.signature) and entry.day < (output.restored_on or "")
        unsure = entry.held == RESTORED or (measured_again and entry.changed_at > 0)
        row = {
            "output_id": output.id,
            "outbox_id": entry.id,
            "kind": kind,
            "identifier": identifier_of(connection, entry.patient, entry.day, digest, repeats),
            "contents": contents_of(statement, out, kind) | {"digest": digest},
            "state": FAILED if unsure else WAITING,
            "problem": RESTORED if unsure else None,
            "made_at": now(),
        }
        connection.execute(insert(deliveries).values(row))
    connection.execute(update(outbox).where(outbox.c.id == entry.id).values(changes=0, held=held))
    return _trace_strays(connection, output, entry, statement, out)


def _due(statement: Statement, when: str, last: AnyRow | None) -> tuple[str | None, str | None, str | None]:
    """The kind and digest of what the output should now hold, if anything; and why the visit is held, if it is."""
    standing = last is not None and last.kind == REPORT
    obstacle = statement.obstacle(when, amends=standing)
    if obstacle is None:
        return REPORT, statement.digest, None
    held = obstacle if statement.doubtful or statement.pictures else None
    if last is None:
        return None, None, held
    if not standing:
        return WITHDRAWAL, last.contents["digest"], held
    # Figures that are merely out of date can wait for the next signature. Somebody else's cannot.
    if statement.disowns(_pictures(last)):
        return WITHDRAWAL, f"not {last.identifier}", held
    return None, None, held


def _pictures(edition: AnyRow) -> list[Picture]:
    return [Picture(*each) for each in edition.contents["pictures"]]


def contents_of(statement: Statement, out: Sequence[AnyRow], kind: str = REPORT) -> dict[str, Any]:
    """What an edition speaks of, and where it is filed. `out` are the earlier ones that may have arrived."""
    last = out[-1].contents if out else None
    if last and kind == WITHDRAWAL:
        return dict(last) | {"edition": len(out) + 1, "standing": "withdrawn", "pictures": [], "figures": []}
    said = {each.said for each in statement.pictures}
    amends = any(
        each.contents["standing"] != "preliminary" or not said.issuperset(one.said for one in _pictures(each))
        for each in out
    )
    filing, header = statement.filing(last and last["filing"])
    return {
        "edition": len(out) + 1,
        "standing": "amended" if amends else "final" if statement.signature else "preliminary",
        "filing": asdict(filing),
        "header": header,
        "pictures": statement.pictures,
        "figures": [
            (reading.eye, reading.subject, reading.pipeline, each.name, each.label, each.unit)
            for reading in statement.readings
            for each in reading.figures
        ],
    }


def _trace_strays(
    connection: Connection, output: AnyRow, entry: AnyRow, statement: Statement, out: Sequence[AnyRow]
) -> bool:
    """Pictures that went out and have left this visit: follow them to where they are, and tell if it is another's."""
    strays = {each.id: {one.capture_id for one in statement.disowns(_pictures(each))} for each in out}
    places = rows_for(connection, _WHERE_NOW, set[int]().union(*strays.values()))
    if output.hears == "measured":
        elsewhere = {(row.patient, row.day) for row in places if row.member} - {(entry.patient, entry.day)}
        followed = select(outbox.c.patient, outbox.c.day).where(outbox.c.output_id == output.id)
        known = connection.execute(followed.where(outbox.c.patient.in_([patient for patient, _ in elsewhere])))
        ask_for(connection, output.id, sorted(elsewhere - {(row.patient, row.day) for row in known}))
    # One that is gone has been erased as somebody else's.
    still_theirs = {row.capture_id for row in places if row.patient == entry.patient and not row.conflict}
    misfiled = [each.id for each in out if strays[each.id] - still_theirs and each.misfiled is None]
    if misfiled:
        connection.execute(update(deliveries).where(deliveries.c.id.in_(misfiled)).values(misfiled="open"))
        tell_of(connection, "misfiled", entry.id)
    return bool(misfiled)

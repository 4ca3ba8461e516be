"""What a visit's signatures come to, and what has changed in it since it was signed."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from sqlalchemy import Connection, insert

from ocupipe.model.quantities import with_millimetres
from ocupipe.store.database import AnyRow, rows_for
from ocupipe.store.visit_schema import signed_results

_COPIED = [column.name for column in signed_results.columns if column.name not in ("signature_id", "measurements")]
IN_A_VISIT = "patient IS NOT NULL AND in_visit AND status <> 'skipped' AND duplicate_of IS NULL"
"""Which of `current_results` belong to the visit of their patient and day."""


def signatures_of(connection: Connection, patients: Collection[str]) -> dict[tuple[str, str], list[AnyRow]]:
    """By patient and day, from the first, undos included."""
    found = defaultdict(list)
    for row in rows_for(connection, "SELECT * FROM signatures WHERE patient IN KEYS ORDER BY id", patients):
        found[row.patient, row.day].append(row)
    return found


def standing_signature(signatures: Sequence[AnyRow]) -> AnyRow | None:
    undone = {each.undoes for each in signatures}
    return next((each for each in signatures[::-1] if each.undoes is None and each.id not in undone), None)


def fix_results(connection: Connection, signature_id: int, patient: str, day: str) -> None:
    """Copy a visit's results as they now stand."""
    run = connection.exec_driver_sql
    members = f"SELECT {', '.join(_COPIED)} FROM current_results WHERE patient = ? AND day = ? AND {IN_A_VISIT}"
    rows = run(members, (patient, day)).all()
    for row in rows:
        measured = run("SELECT name, value FROM measurements WHERE analysis_id = ?", (row.analysis_id,))
        values = {each.name: each.value for each in measured}
        fixed = {"signature_id": signature_id, "measurements": with_millimetres(values, row.mm_per_pixel)}
        connection.execute(insert(signed_results), row._asdict() | fixed)
    run("UPDATE signatures SET results = ? WHERE id = ?", (len(rows), signature_id))


def results_signed(connection: Connection, signature_id: int) -> list[dict[str, Any]]:
    rows = connection.exec_driver_sql("SELECT * FROM signed_results WHERE signature_id = ?", (signature_id,))
    return [
        row._asdict() | {"position": row.position or None, "measurements": json.loads(row.measurements)} for row in rows
    ]


def changes_since(signature: AnyRow, signed: Sequence[AnyRow], current: Sequence[AnyRow]) -> str | None:
    """Why the signature no longer covers the visit, or None if it does. To accept a result changes nothing."""
    then, now = ({(row.capture_id, row.pipeline, row.position): row for row in rows} for rows in (signed, current))
    pictures_then, pictures_now = ({row.capture_id for row in rows} for rows in (signed, current))
    reasons = ["a picture that was signed is no longer in the record"] * (len(signed) < signature.results)
    for key, row in now.items():
        if key in then:
            reasons += _differences(then[key], row)
        elif row.capture_id in pictures_then:
            reasons.append(f"a picture{_of_eye(row)} has a new result")
        else:
            reasons.append(f"a new picture{_of_eye(row)} has come")
    for row in (row for key, row in then.items() if key not in now):
        gone = "has lost a result" if row.capture_id in pictures_now else "no longer belongs to this visit"
        reasons.append(f"a picture{_of_eye(row)} {gone}")
    if not reasons:  # any of those may move the choice, and says more
        moved = (row for key, row in now.items() if row.chosen and not then[key].chosen)
        reasons += [f"another shot{_of_eye(row)} now counts" for row in moved]
    return "; ".join(dict.fromkeys(reasons)) or None


def _differences(then: AnyRow, now: AnyRow) -> Iterator[str]:
    result = f"a result{_of_eye(now)}"
    if then.eye != now.eye:
        yield f"a picture's eye went from {then.eye or 'unknown'} to {now.eye or 'unknown'}"
    if (then.status, then.analysis_id) != (now.status, now.analysis_id):
        if now.review in ("corrected", "rejected"):
            yield f"{result} was {now.review} by {now.reviewer}"
        else:
            undone = then.review in ("corrected", "rejected")
            yield f"the review of {result} was taken back" if undone else f"{result} was measured again"
    elif then.mm_per_pixel != now.mm_per_pixel:
        yield f"the scale of {result} has changed"
    if then.conflict != now.conflict:
        yield f"the identity is in doubt ({now.conflict})" if now.conflict else "a doubt of identity was settled"
    # A flag that has gone, as when a threshold is relaxed, asks nothing more of anyone.
    if raised := [flag for flag in flags_in(now) if flag not in flags_in(then)]:
        yield f"{result} is now flagged: {', '.join(raised)}"


def flags_in(row: AnyRow) -> list[str]:
    return row.flags.split(", ") if row.flags else []


def _of_eye(row: AnyRow) -> str:
    return f" of {row.eye}" if row.eye else ""

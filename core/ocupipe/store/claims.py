"""Stores what each source claims about a capture, and loads the claims that are in force."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import date

from sqlalchemy import Connection

from ocupipe.model.identity import AMBIGUITY, EARLIER_NAME, EXIF, HEADER, NAME, PERSON_FIELDS, Claim, reconcile
from ocupipe.store.database import execute_many, fetch, fetch_for, keys
from ocupipe.store.settings import keyed_hash

_INSERT = (
    "INSERT INTO claims (capture_id, field, value, origin, position, path, naming, act) VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
)
_NOT_UNDONE = """
SELECT k.capture_id, k.field, k.value, k.origin, k.position, k.path, k.naming, k.path <> c.path AS from_earlier_name
FROM claims k JOIN captures c ON c.id = k.capture_id
WHERE k.capture_id IN KEYS
AND (k.act IS NULL OR NOT EXISTS (SELECT 1 FROM reviews r WHERE r.capture_id = k.capture_id AND r.undoes = k.act))
ORDER BY k.id
"""
_STORED_AS_HASH = ("person_name", "birth_date")
DISPUTED_CAPTURES = """
SELECT k.capture_id FROM claims k JOIN captures c ON c.id = k.capture_id
WHERE k.field = 'patient' AND k.value = ? AND k.origin <> 'review' AND +c.patient IS NULL AND c.patient_source IS NULL
"""
"""SQL for the captures that have no patient, because one source claims this patient and another somebody else."""


def add_claims(
    connection: Connection,
    capture_id: int,
    claims: Sequence[Claim],
    *,
    path: str | None = None,
    naming: int | None = None,
    review: int | None = None,
) -> None:
    """Claims from a file name come with that `path` and its `naming`. A grader's come with the `review`'s number."""
    rows = [
        (capture_id, claim.field, stored_value(connection, claim), claim.origin, claim.position, path, naming, review)
        for claim in claims
    ]
    execute_many(connection, _INSERT, rows)


def stored_value(connection: Connection, claim: Claim) -> str | None:
    """Only a keyed hash of a name or a birth date is stored. That is enough to see that two differ."""
    return keyed_hash(connection, claim.value or "").hex()[:16] if claim.field in _STORED_AS_HASH else claim.value


def set_name_claims(connection: Connection, capture_id: int, path: str, naming: int, claims: Sequence[Claim]) -> None:
    """Replace what one of a capture's file names says under one naming."""
    fetch(connection, "DELETE FROM claims WHERE capture_id = ? AND path = ? AND naming = ?", capture_id, path, naming)
    add_claims(connection, capture_id, claims, path=path, naming=naming)


def set_content_claims(connection: Connection, capture_id: int, claims: Sequence[Claim]) -> None:
    fetch(connection, "DELETE FROM claims WHERE capture_id = ? AND origin IN (?, ?)", capture_id, HEADER, EXIF)
    add_claims(connection, capture_id, claims)


def claims_in_force(connection: Connection, capture_ids: Iterable[int]) -> dict[int, list[Claim]]:
    """Return the claims in the order in which they were made. A file name counts as its latest naming read it.

    The eye that an earlier naming read is kept too, so that a new setting gives a conflict and never swaps the eyes.
    """
    rows = fetch_for(connection, _NOT_UNDONE, capture_ids)
    latest: dict[tuple[int, str], int] = {}
    for row in (row for row in rows if row.origin == NAME):
        latest[row.capture_id, row.path] = max(row.naming, latest.get((row.capture_id, row.path), 0))
    claims = defaultdict(list)
    for row in rows:
        if row.origin != NAME:
            claims[row.capture_id].append(Claim(row.field, row.value, row.origin, row.position))
        elif row.naming == latest[row.capture_id, row.path] and not (row.from_earlier_name and row.field == AMBIGUITY):
            claims[row.capture_id].append(Claim(row.field, row.value, EARLIER_NAME if row.from_earlier_name else NAME))
        elif row.field == "eye":
            claims[row.capture_id].append(Claim(row.field, row.value, EARLIER_NAME))
    return claims


def given_scales(connection: Connection, capture_id: int) -> tuple[float | None, float | None]:
    """Return the millimetres per pixel that a capture's source gives, and those that its claims give."""
    sql = "SELECT s.mm_per_pixel, c.arrived_local FROM captures c JOIN sources s ON s.id = c.source_id WHERE c.id = ?"
    for row in fetch(connection, sql, capture_id):
        claims = claims_in_force(connection, [capture_id])[capture_id]
        return row.mm_per_pixel, reconcile(claims, date.fromisoformat(row.arrived_local[:10])).mm_per_pixel
    return None, None


def person_claims(connection: Connection, capture_ids: Iterable[int]) -> dict[int, dict[str, list[str]]]:
    """Return the issuers, names and birth dates that are claimed for each capture, in their stored form."""
    sql = "SELECT capture_id, field, value FROM claims WHERE capture_id IN KEYS AND +field IN KEYS ORDER BY id"
    found: dict[int, dict[str, list[str]]] = defaultdict(dict)
    for row in fetch_for(connection, sql, capture_ids, keys(PERSON_FIELDS)):
        found[row.capture_id].setdefault(row.field, []).append(row.value)
    return found

"""Stores and loads reviews. Copies of an image under one patient and eye share them."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterable

from sqlalchemy import Connection, insert

from ocupipe.model.results import ResultKey
from ocupipe.model.reviews import Review, reviews_of_result
from ocupipe.store.database import fetch, fetch_for, fetch_value
from ocupipe.store.schema.images import reviews

_COPIES = """
SELECT t.id FROM captures c JOIN captures t ON t.pixel_hash = c.pixel_hash AND t.patient = c.patient AND t.eye IS c.eye
WHERE c.id = ?1 UNION SELECT ?1
"""


def copies_of(connection: Connection, capture_id: int) -> set[int]:
    """Return this capture, and the others that show the same image under the same patient and eye."""
    return {row.id for row in fetch(connection, _COPIES, capture_id)}


def reviews_by_capture(connection: Connection, capture_ids: Iterable[int]) -> dict[int, list[Review]]:
    found: dict[int, list[Review]] = defaultdict(list)
    for row in fetch_for(connection, "SELECT * FROM reviews WHERE capture_id IN KEYS", capture_ids):
        review = Review(
            number=row.act,
            action=row.action,
            reviewer=row.reviewer,
            reviewed_at=row.reviewed_at,
            pipeline=row.pipeline,
            position=row.position,
            note=row.note,
            account_id=row.account_id,
            analysis_id=row.analysis_id,
            among=tuple(json.loads(row.among)) if row.among else None,
            undoes=row.undoes,
            patient=row.patient,
            eye=row.eye,
            revision=row.revision,
        )
        found[row.capture_id].append(review)
    return found


def history_of(connection: Connection, key: ResultKey) -> list[Review]:
    """Return every action on a result or on its copies, the oldest first."""
    by_capture = reviews_by_capture(connection, copies_of(connection, key.capture_id))
    return reviews_of_result((each for found in by_capture.values() for each in found), key.pipeline, key.position)


def next_review_number(connection: Connection) -> int:
    """The number of an action is the ID of its first row."""
    return 1 + int(fetch_value(connection, "SELECT seq FROM sqlite_sequence WHERE name = 'reviews'") or 0)


def captures_with_review(connection: Connection, number: int) -> set[int]:
    sql = "SELECT capture_id FROM reviews WHERE act = ?1 AND id >= ?1"
    return {row.capture_id for row in fetch(connection, sql, number)}


def exclusions_of(connection: Connection, capture_ids: Iterable[int]) -> set[int]:
    """Return the number of each action that rejected one of these images under every pipeline."""
    sql = "SELECT act FROM reviews WHERE capture_id IN KEYS AND action = 'rejected' AND pipeline IS NULL"
    return {row.act for row in fetch_for(connection, sql, capture_ids)}


def add_review(connection: Connection, capture_ids: Iterable[int], review: Review) -> None:
    row = {name: value for name, value in vars(review).items() if name != "number"} | {"act": review.number}
    for capture_id in sorted(capture_ids):
        connection.execute(insert(reviews), row | {"capture_id": capture_id})

"""Compares two copies of a database: whether they are of one clinic, which is newer, and what work each holds."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from ocupipe.store.salvage import DatabaseCopy, connect

# An ID of these tables is never used twice in one history, and these columns of its row never change.
_UNCHANGING = {
    "captures": ("sha256", "arrived_at"),
    "analyses": ("sha256", "position", "analysed_at"),
    "reviews": ("capture_id", "reviewer", "reviewed_at"),
    "signatures": ("signed_by", "signed_at"),
    "deliveries": ("identifier", "made_at"),
    "accounts": ("made_at",),
}
RESTORED_A_BACKUP = "restored a backup"
_LAST_ACTIVITY = f"""
SELECT max(coalesce((SELECT max(arrived_at) FROM captures), ''),
    coalesce((SELECT max(time) FROM audit_entries WHERE what <> '{RESTORED_A_BACKUP}'), ''))
"""
_PATIENT = "LEFT JOIN patient_index p ON p.id = patient_id"
# Each query gives a key that is the same in every copy of the row, and a description.
_WORK = (
    f"""SELECT json_array('grading', s.id, signed_at, signed_by, decision),
        printf('%s by %s at %s, for patient %s on %s%s',
            coalesce('the decision "' || decision || '"', 'an undone signature'),
            signed_by, signed_at, coalesce(p.patient, '?'), coalesce(v.day, '?'), coalesce(': ' || note, ''))
    FROM signatures s LEFT JOIN visit_index v ON v.id = visit_id {_PATIENT}""",
    """SELECT json_array('review', r.id, reviewed_at, reviewer, action),
        printf('the review "%s" by %s at %s, of %s (patient %s)', action, reviewer, reviewed_at,
            coalesce(c.path, 'capture ' || capture_id), coalesce(r.patient, c.patient, '?'))
    FROM reviews r LEFT JOIN captures c ON c.id = capture_id""",
    f"""SELECT json_array('closure', closed_by, reason, causes),
        printf('the closing of a %s by %s at %s, for patient %s: %s', coalesce(kind, 'follow-up'), closed_by, closed_at,
            coalesce(p.patient, '?'), reason)
    FROM follow_up_closures LEFT JOIN follow_up_index f ON f.id = follow_up_id {_PATIENT}""",
    """SELECT json_array('import', patient), 'the imported details of patient ' || patient
    FROM patient_index WHERE imported_at IS NOT NULL""",
    "SELECT json_array('account', name, made_at), 'the account ' || name FROM accounts",
    f"""SELECT json_array('delivery', d.output_id, identifier),
        printf('the record of a %s that went to %s at %s, for patient %s on %s', kind, coalesce(o.name, '?'),
            coalesce(sent_at, made_at), coalesce(p.patient, '?'), coalesce(v.day, '?'))
    FROM deliveries d LEFT JOIN outputs o ON o.id = d.output_id LEFT JOIN outbox x ON x.id = outbox_id
    LEFT JOIN visit_index v ON v.id = x.visit_id {_PATIENT}
    WHERE may_have_arrived AND identifier IS NOT NULL""",
)
_ORIGINS = """
SELECT c.sha256, s.name, s.path, c.path FROM captures c LEFT JOIN sources s ON s.id = c.source_id
WHERE c.sha256 IS NOT NULL AND (s.name LIKE 'dicom:%' OR NOT EXISTS (
    SELECT 1 FROM outcomes o WHERE o.capture_id = c.id AND o.status IN ('rejected', 'skipped')
))
"""


class Origin(NamedTuple):
    """Where an image came from. A received image has no `folder`."""

    source: str | None
    folder: str | None
    path: str


@contextmanager
def joined(main: DatabaseCopy, other: DatabaseCopy) -> Iterator[sqlite3.Connection]:
    """One transaction in which the two are the schemas `main` and `other`."""
    with connect(main.file) as connection:
        connection.execute("ATTACH ? AS other", (str(other.file),))
        connection.execute("BEGIN")
        yield connection
        connection.execute("COMMIT")


def is_same_clinic(first: DatabaseCopy, second: DatabaseCopy) -> bool:
    """This works at any revision of the schema."""
    if first.salt and second.salt:
        return first.salt == second.salt
    with joined(first, second) as connection:
        shared = "SELECT 1 FROM main.captures JOIN other.captures USING (id, sha256, arrived_at)"
        return connection.execute(shared).fetchone() is not None


def have_diverged(first: DatabaseCopy, second: DatabaseCopy) -> bool:
    """Return whether an ID stands for different things in the two, as it can after an earlier restore."""
    with joined(first, second) as connection:
        for table, columns in _UNCHANGING.items():
            differs = " OR ".join(f"a.{column} IS NOT b.{column}" for column in columns)
            sql = f"SELECT 1 FROM main.{table} a JOIN other.{table} b USING (id) WHERE {differs}"
            if connection.execute(sql).fetchone():
                return True
    return False


def is_newer(first: DatabaseCopy, second: DatabaseCopy) -> bool:
    """For two copies with one history, return whether the first is certainly the later state."""
    (first_time, first_ids), (second_time, second_ids) = _progress(first), _progress(second)
    never_behind = all(ours >= theirs for ours, theirs in zip(first_ids, second_ids, strict=True))
    return never_behind and (first_time, first_ids) > (second_time, second_ids)


def _progress(copy: DatabaseCopy) -> tuple[str, list[int]]:
    with connect(copy.file) as connection:
        last_ids = dict(connection.execute("SELECT name, seq FROM sqlite_sequence"))
        return connection.execute(_LAST_ACTIVITY).fetchone()[0], [last_ids.get(table, 0) for table in _UNCHANGING]


def work_in(copy: DatabaseCopy) -> dict[str, str]:
    """Describe each grading, review, closure, imported patient, account and delivery, by a key for comparing."""
    with connect(copy.file) as connection:
        return {key: description for sql in _WORK for key, description in connection.execute(sql)}


def origins_in(copy: DatabaseCopy) -> dict[str, Origin]:
    """Return the origin of each image by its hash."""
    with connect(copy.file) as connection:
        return {sha256: Origin(*origin) for sha256, *origin in connection.execute(_ORIGINS)}


def deleted_since(newer: DatabaseCopy, older: DatabaseCopy) -> dict[str, int]:
    """Count, by table, the gradings and reviews that were made after `older` and are gone without any erasure."""
    with joined(newer, older) as connection:
        if connection.execute("SELECT * FROM main.forgotten EXCEPT SELECT * FROM other.forgotten").fetchone():
            return {}
        first, last = (dict(connection.execute(f"SELECT * FROM {each}.sqlite_sequence")) for each in ("other", "main"))
        counts = {}
        for table in ("signatures", "reviews"):
            after = first.get(table, 0)
            (present,) = connection.execute(f"SELECT count(*) FROM main.{table} WHERE id > ?", (after,)).fetchone()
            counts[table] = last.get(table, 0) - after - present
    return {table: count for table, count in counts.items() if count > 0}

"""The lists that `ocupipe list` gives, and any SQL that a user writes. Their rows are plain values by column name."""

from __future__ import annotations

import math
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any, NamedTuple

from sqlalchemy import Connection

from ocupipe.config import Config
from ocupipe.errors import UsageError, unknown
from ocupipe.model.filters import Filters
from ocupipe.model.identity import plain_text
from ocupipe.store.claims import DISPUTED_CAPTURES
from ocupipe.store.database import Database, fetch
from ocupipe.store.filters import Condition, all_of, conditions_of

REVIEWED = Condition("review IN ('accepted', 'corrected') AND status = 'measured'")
"""The results whose outlines or categories a grader has confirmed."""


class _List(NamedTuple):
    view: str
    order: str
    of_captures: bool = False
    """Whether a patient's rows include the captures that another source gives to somebody else."""


_LISTS = {
    "queue": _List("queue", "rank, time, patient"),
    "decisions": _List("decisions", "day, patient"),
    "followups": _List("followups", "wanted_on, id"),
    "flagged": _List("flagged", "vcdr DESC", of_captures=True),
    "retakes": _List("retakes", "day, patient, eye", of_captures=True),
    "history": _List("history", "patient, day, subject, eye"),
    "disagreements": _List("disagreements", "day, patient, eye"),
    "asymmetry": _List("asymmetry", "quantity <> 'vcdr', quantity, difference DESC"),
    "rises": _List("rises", "quantity <> 'vcdr', quantity, rise DESC"),
    "incomparable": _List("incomparable_visits", "patient, eye, day, earlier_day"),
    "incomplete": _List("incomplete_visits", "day, patient"),
    "identities": _List("identity_problems", "capture_id", of_captures=True),
    "unseen": _List("patients_without_visit", "patient"),
    "cameras": _List("camera_days", "camera, pipeline"),
    "audit": _List("audit", "id"),
}
_CAMERA_TOTALS = """camera, pipeline, sum(images) AS images, sum(measured) AS measured, sum(ungradable) AS ungradable,
    sum(rejected) AS rejected, sum(failed) AS failed, 1.0 * sum(ungradable) / sum(images) AS ungradable_share"""
_READING = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE)
_HARMLESS_PRAGMAS = ("table_info", "table_xinfo", "table_list", "index_list", "integrity_check", "quick_check")


def list_rows(database: Database, config: Config, name: str, filters: Filters) -> Iterator[dict[str, Any]]:
    if name not in _LISTS:
        raise UsageError(unknown("list", name, _LISTS))
    if name == "unseen" and (filters.since or filters.until):
        raise UsageError("the patients in this list have no visit, and so no day; leave out --since and --until")
    wanted = _LISTS[name]
    with database.reading() as connection:
        conditions = conditions_of(connection, config, replace(filters, patient=None))
    if filters.patient is not None:
        patient = plain_text(filters.patient)
        if wanted.of_captures:
            conditions.append(Condition(f"(patient = ? OR capture_id IN ({DISPUTED_CAPTURES}))", (patient, patient)))
        else:
            conditions.append(Condition("patient = ?", (patient,)))
    where = all_of(conditions)
    if name != "cameras":
        return query_rows(
            database, f"SELECT * FROM {wanted.view} WHERE {where.sql} ORDER BY {wanted.order}", where.parameters
        )
    if filters.patient:
        raise UsageError("the list of cameras counts every patient; leave out --patient")
    sql = f"SELECT {_CAMERA_TOTALS} FROM {wanted.view} WHERE {where.sql} GROUP BY {wanted.order}"
    return query_rows(database, sql, where.parameters)


def query_rows(database: Database, sql: str, parameters: Sequence[object] = ()) -> Iterator[dict[str, Any]]:
    """Run a statement that can only read, and only from this database."""
    with closing(database.connect()) as connection:
        connection.execute("PRAGMA query_only = ON")
        connection.set_authorizer(_allow_reading)
        try:
            cursor = connection.execute(sql, parameters)
            names = [column[0] for column in cursor.description or ()]
            if repeated := [name for name in names if names.count(name) > 1]:
                raise UsageError(f"two columns are called {repeated[0]!r}; rename one with AS")
            for row in cursor:
                yield dict(zip(names, map(_as_json_value, row), strict=True))
        except sqlite3.Error as error:
            denied = "authoriz" in str(error) or "readonly" in str(error)
            raise UsageError(f"the query failed: {'it may only read' if denied else error}") from None


def analysed_by_both(first: str, second: str) -> Condition:
    """Return a condition for all results of the captures that both pipelines have measured or refused."""
    captures = "SELECT capture_id FROM current_results WHERE pipeline = ? AND machine_analysis_id IS NOT NULL"
    return Condition(f"capture_id IN ({captures} INTERSECT {captures})", (first, second))


def camera_names(connection: Connection) -> dict[str, str]:
    """Return the name that pages and reports show for each `camera`."""
    return {row.camera: row.name for row in fetch(connection, "SELECT * FROM camera_names ORDER BY name")}


def _allow_reading(action: int, subject: str | None, *_: str | None) -> int:
    harmless = action in _READING or (action == sqlite3.SQLITE_PRAGMA and subject in _HARMLESS_PRAGMAS)
    # Table functions such as json_each announce themselves as a change to the schema, which query_only prevents.
    is_table_function = (action, subject) == (sqlite3.SQLITE_UPDATE, "sqlite_master")
    return sqlite3.SQLITE_OK if harmless or is_table_function else sqlite3.SQLITE_DENY


def _as_json_value(value: object) -> object:
    if isinstance(value, bytes):
        return value.hex()
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value

"""Turns filters into SQL conditions on the view `result_rows`. What a user typed is passed only as parameters."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable
from datetime import date
from typing import NamedTuple, get_args

from sqlalchemy import Connection

from ocupipe.config import Config
from ocupipe.errors import UsageError, unknown
from ocupipe.model.filters import Filters
from ocupipe.model.findings import Status
from ocupipe.model.identity import EYES, plain_text
from ocupipe.model.quantities import px_name
from ocupipe.store.claims import DISPUTED_CAPTURES
from ocupipe.store.database import fetch, fetch_value
from ocupipe.store.settings import stored_settings

_TEST = re.compile(r"\s*(\w+)\s*(<=|>=|!=|==|=|<|>)\s*(.+?)\s*")
_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?", re.IGNORECASE)
_OBSERVED = "(SELECT {} FROM measurements m WHERE m.analysis_id = results.analysis_id AND name = ?)"
_NAMES_OF = {
    "pipeline": "SELECT pipeline AS name FROM outcomes",
    "folder": "SELECT path AS name FROM sources UNION ALL SELECT camera FROM sources",
    "subject": "SELECT subject AS name FROM analyses",
    "measurement": "SELECT name FROM measurements",
}


class Condition(NamedTuple):
    sql: str = "1"
    parameters: tuple[object, ...] = ()


def all_of(conditions: Iterable[Condition]) -> Condition:
    parts = list(conditions) or [Condition()]
    return Condition(" AND ".join(each.sql for each in parts), tuple(p for each in parts for p in each.parameters))


def conditions_of(
    connection: Connection, config: Config, filters: Filters, *, with_disputed: bool = True
) -> list[Condition]:
    """Return a condition for each filter, or raise UsageError if one names something that does not exist.

    `with_disputed`: whether a patient's captures include those that another source gives to somebody else.
    """
    conditions = []
    if filters.patient is not None and with_disputed:
        captures = f"SELECT id FROM captures WHERE patient = ? UNION {DISPUTED_CAPTURES}"
        conditions.append(Condition(f"capture_id IN ({captures})", (plain_text(filters.patient),) * 2))
    elif filters.patient is not None:
        conditions.append(Condition("patient = ?", (plain_text(filters.patient),)))
    if filters.eye is not None:
        conditions.append(Condition("eye = ?", (_one_of("eye", filters.eye.upper(), EYES),)))
    if filters.status is not None:
        conditions.append(Condition("status = ?", (_one_of("status", filters.status.lower(), get_args(Status)),)))
    if filters.subject is not None:
        subject = _known(connection, "subject", filters.subject.lower(), stored_settings(connection).catalogue.subjects)
        conditions.append(Condition("subject = ?", (subject,)))
    if filters.pipeline is not None:
        pipeline = _known(connection, "pipeline", filters.pipeline, config.pipelines_in_use)
        conditions.append(Condition("pipeline = ?", (pipeline,)))
    if filters.since:
        conditions.append(Condition("day >= ?", (iso_day(filters.since),)))
    if filters.until:
        conditions.append(Condition("day <= ?", (iso_day(filters.until),)))
    if filters.folder:
        conditions.append(Condition("? IN (folder, camera)", (_folder(connection, config, filters.folder),)))
    if filters.flagged:
        conditions.append(Condition("urgency > 0"))
    tests = [filters.where] if isinstance(filters.where, str) else filters.where
    return conditions + [_test(connection, text) for text in tests]


def names_in_use(connection: Connection, what: str) -> list[str]:
    """Return every `pipeline`, `folder`, `subject` or `measurement` that occurs in the record."""
    sql = f"SELECT DISTINCT name FROM ({_NAMES_OF[what]}) WHERE name IS NOT NULL ORDER BY name"
    return [row.name for row in fetch(connection, sql)]


def has_scale(connection: Connection) -> bool:
    sql = "SELECT 1 FROM sources WHERE mm_per_pixel UNION ALL SELECT 1 FROM current_results WHERE mm_per_pixel LIMIT 1"
    return bool(fetch_value(connection, sql))


def iso_day(day: date | str) -> str:
    try:
        return (date.fromisoformat(day) if isinstance(day, str) else day).isoformat()[:10]
    except ValueError:
        raise UsageError(f"{day!r} is not a day; write it as 2026-03-01 (year, month, day)") from None


def _one_of(what: str, name: str, valid: Collection[str]) -> str:
    if name not in valid:
        raise UsageError(unknown(what, name, valid))
    return name


def _occurs(connection: Connection, what: str, name: str) -> bool:
    return bool(fetch_value(connection, f"SELECT 1 FROM ({_NAMES_OF[what]}) WHERE name = ? LIMIT 1", name))


def _known(connection: Connection, what: str, name: str, expected: Collection[str] = ()) -> str:
    """A typing mistake must give an error, and not an empty list."""
    if name in expected or _occurs(connection, what, name):
        return name
    raise UsageError(unknown(what, name, {*expected, *names_in_use(connection, what)}))


def _folder(connection: Connection, config: Config, given: str) -> str:
    """`given` is a path as in the config, a path from the current folder, or the name of a camera."""
    paths = os.path.abspath(config.base / given), os.path.abspath(given)
    return next((path for path in paths if _occurs(connection, "folder", path)), None) or _known(
        connection, "folder", given
    )


def _test(connection: Connection, text: str) -> Condition:
    declared = stored_settings(connection).catalogue.quantities
    unreadable = f"cannot read {text!r}; write a measurement, one of < <= = != >= >, and a number: 'confidence<0.6'"
    if not (match := _TEST.fullmatch(text)):
        raise UsageError(unreadable)
    name, sign, operand = match[1].lower(), match[2], match[3]
    if name in declared and declared[name].categories:
        if sign not in ("=", "==", "!="):
            raise UsageError(f"{name} is a category, so test it with = or !=")
        label = _one_of(f"category of {name}", operand, declared[name].categories)
        return Condition(f"{_OBSERVED.format('category')} {sign} ?", (name, label))
    if not _NUMBER.fullmatch(operand):
        raise UsageError(unreadable)
    if name in ("confidence", "quality"):
        return Condition(f"{name} {sign} ?", (float(operand),))
    length = px_name(name)
    if length and name not in declared and (length in declared or _occurs(connection, "measurement", length)):
        if not has_scale(connection):
            raise UsageError(f"no result has a scale, so none has {name}; set a folder's mm_per_pixel, or use {length}")
        return Condition(f"{_OBSERVED.format('value * mm_per_pixel')} {sign} ?", (length, float(operand)))
    _known(connection, "measurement", name, declared)
    return Condition(f"{_OBSERVED.format('value')} {sign} ?", (name, float(operand)))

"""Reads results, lists and anyone's SQL from the database, a row at a time."""

from __future__ import annotations

import json
import math
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, Self

from ocupipe.analysis import with_millimetres
from ocupipe.config import Config, load_config
from ocupipe.errors import UsageError
from ocupipe.records.filters import Condition, Filters
from ocupipe.settings import unknown
from ocupipe.store.standings import open_database
from ocupipe.store.vault import Vault

Record = dict[str, Any]
FIELDS = (
    "sha256", "pipeline", "status", "reason", "patient", "eye", "captured_at", "conflict", "apparent_eye", "confidence",
    "fingerprint", "capture_id", "duplicate_of", "camera", "arrived_at", "time", "time_source", "subject", "flagged",
    "flags", "review", "reviewer", "reviewed_at", "machine_status", "machine_vcdr", "analysis_id", "urgency",
)  # fmt: skip
LISTS = {
    "flagged": ("flagged", "vcdr DESC"),
    "retakes": ("retakes", "day, patient, eye"),
    "history": ("history", "patient, day, subject, eye"),
    "asymmetry": ("asymmetry", "difference DESC"),
    "rises": ("rises", "rise DESC"),
    "incomparable": ("incomparable_visits", "patient, eye, day, earlier_day"),
    "incomplete": ("incomplete_visits", "day, patient"),
    "identities": ("identity_problems", "capture_id"),
    "cameras": ("camera_days", "camera, pipeline"),
}
"""The view behind each list, and its order."""
_CAMERA_TOTALS = """camera, pipeline, sum(images) AS images, sum(measured) AS measured, sum(ungradable) AS ungradable,
    sum(rejected) AS rejected, sum(failed) AS failed, 1.0 * sum(ungradable) / sum(images) AS ungradable_share"""
_NAMES_OF = {
    "pipeline": "SELECT pipeline AS name FROM outcomes",
    "folder": "SELECT path AS name FROM folders UNION ALL SELECT camera FROM folders",
    "measurement": "SELECT name FROM measurements",
}
_READING = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE)
_HARMLESS_PRAGMAS = ("table_info", "table_xinfo", "table_list", "index_list", "integrity_check", "quick_check")


class Records:
    def __init__(self, config: Config) -> None:
        self.config, self.database, self.vault = config, open_database(config), Vault(config.store_folder)

    @classmethod
    def open(cls, config: str | Path | None = None) -> Self:
        """From a config file; by default ./config.yaml."""
        return cls(load_config(Path(config) if config else None, required=True))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.database.close()

    def find(self, filters: Filters | None = None, **wanted: Any) -> Iterator[Record]:
        """The records of `ocupipe results --json`, oldest first. Give `Filters`, or its fields by name."""
        return self.select(self.conditions(filters or Filters(**wanted)), "capture_id, pipeline")

    def worklist(self, filters: Filters, size: int, after: tuple[int, int, str] | None = None) -> list[Record]:
        """Those that await review first, then the newest. `after`: the last urgency, capture and pipeline seen."""
        conditions = [*self.conditions(filters), ("duplicate_of IS NULL", [])]
        if not filters.status:
            conditions.append(("status <> 'skipped'", []))
        if after:
            conditions.append(("(urgency, capture_id, pipeline) < (?, ?, ?)", list(after)))
        return list(self.select(conditions, f"urgency DESC, capture_id DESC, pipeline DESC LIMIT {size:d}"))

    def select(self, conditions: Sequence[Condition], order: str) -> Iterator[Record]:
        where, parameters = _joined(conditions)
        columns = ", ".join((*FIELDS, "folder", "path", "mm_per_pixel", "shapes", "artifacts"))
        with self.database.reading() as connection:
            run = connection.exec_driver_sql
            for row in run(f"SELECT {columns} FROM results WHERE {where} ORDER BY {order}", parameters):
                values = run("SELECT name, value FROM measurements WHERE analysis_id = ?", (row.analysis_id,)).all()
                artifacts = json.loads(row.artifacts or "{}")
                yield {
                    "file": str(Path(row.folder, row.path)),
                    **dict(zip(FIELDS, row, strict=False)),
                    "flagged": bool(row.flagged),
                    "measurements": with_millimetres(dict(values), row.mm_per_pixel),
                    "shapes": json.loads(row.shapes or "{}"),
                    "artifacts": {name: str(self.vault.root / stored) for name, stored in artifacts.items()},
                }

    def listing(self, name: str, **wanted: Any) -> Iterator[dict[str, Any]]:
        """The rows of one of `LISTS`, for a `patient`, `since` or `until` if given."""
        if name not in LISTS:
            raise UsageError(unknown("list", name, LISTS))
        (view, order), (where, parameters) = LISTS[name], _joined(self.conditions(Filters(**wanted)))
        if name != "cameras":
            return self.query(f"SELECT * FROM {view} WHERE {where} ORDER BY {order}", parameters)
        if wanted.get("patient"):
            raise UsageError("the list of cameras counts every patient; leave out --patient")
        return self.query(f"SELECT {_CAMERA_TOTALS} FROM {view} WHERE {where} GROUP BY {order}", parameters)

    def query(self, sql: str, parameters: Sequence[object] = ()) -> Iterator[dict[str, Any]]:
        """Rows by column name. The statement can only read, and only this database."""
        with closing(self.database.connect()) as connection:
            connection.execute("PRAGMA query_only = ON")
            connection.set_authorizer(_allow_reading)
            try:
                cursor = connection.execute(sql, parameters)
                names = [column[0] for column in cursor.description or ()]
                if twice := [name for name in names if names.count(name) > 1]:
                    raise UsageError(f"two columns are called {twice[0]!r}; rename one with AS")
                for row in cursor:
                    yield dict(zip(names, map(_as_json_value, row), strict=True))
            except sqlite3.Error as error:
                denied = "authoriz" in str(error) or "readonly" in str(error)
                raise UsageError(f"the query failed: {'it may only read' if denied else error}") from None

    def conditions(self, filters: Filters) -> list[Condition]:
        return filters.conditions(self.config.base, self._known)

    def names(self, what: str) -> list[str]:
        """Every `pipeline`, `folder` or `measurement` that occurs."""
        return [row["name"] for row in self.query(f"SELECT DISTINCT name FROM ({_NAMES_OF[what]}) ORDER BY name")]

    def _known(self, what: str, name: str) -> str:
        """A slip of the pen must not pass for 'no results'."""
        expected: set[str] = set()
        if what == "pipeline":
            expected = {pipeline for folder in self.config.folders for pipeline in folder.pipeline}
        elif what == "measurement":
            columns = [row["name"] for row in self.query("PRAGMA table_info(results)")]
            expected = {
                column for column in columns[columns.index("vcdr") : columns.index("shapes")] if column[-3:] != "_mm"
            }
        if name in expected or any(self.query(f"SELECT 1 FROM ({_NAMES_OF[what]}) WHERE name = ? LIMIT 1", [name])):
            return name
        raise UsageError(unknown(what, name, expected.union(self.names(what))))


def _joined(conditions: Sequence[Condition]) -> tuple[str, tuple[object, ...]]:
    return " AND ".join(sql for sql, _ in conditions) or "1", tuple(v for _, values in conditions for v in values)


def _allow_reading(action: int, subject: str | None, *_: str | None) -> int:
    harmless = action in _READING or (action == sqlite3.SQLITE_PRAGMA and subject in _HARMLESS_PRAGMAS)
    # Table functions such as json_each announce themselves as a change to the catalogue, which query_only guards.
    return (
        sqlite3.SQLITE_OK
        if harmless or (action, subject) == (sqlite3.SQLITE_UPDATE, "sqlite_master")
        else sqlite3.SQLITE_DENY
    )


def _as_json_value(value: object) -> object:
    if isinstance(value, bytes):
        return value.hex()
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value

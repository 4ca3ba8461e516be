"""Reads results, lists and anyone's SQL from the database, a row at a time."""

from __future__ import annotations

import json
import math
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, Self

from ocupipe.config import Config, load_config
from ocupipe.engine.tables import Rows
from ocupipe.errors import UsageError, unknown
from ocupipe.model.catalogue import QuantityCatalogue
from ocupipe.model.quantities import px_name, with_millimetres
from ocupipe.records.filters import Condition, Filters
from ocupipe.store.database import Database, PrivateCopy
from ocupipe.store.opening import Declarations, Following, belongs_to, follow, open_database
from ocupipe.store.terms import Terms, stored_terms
from ocupipe.store.vault import Vault

Record = dict[str, Any]
FIELDS = (
    "sha256", "pipeline", "status", "reason", "patient", "eye", "captured_at", "conflict", "apparent_eye", "confidence",
    "fingerprint", "capture_id", "duplicate_of", "camera", "arrived_at", "time", "time_source", "subject", "flagged",
    "flags", "review", "reviewer", "reviewed_at", "machine_status", "machine_vcdr", "analysis_id", "urgency",
    "position", "chosen", "in_visit", "disagreement", "accepted_by", "note", "revision", "issuer", "device",
    "accession_number", "study_uid", "visit_state", "decision", "decision_note", "signed_by", "signed_at",
    "review_notes", "camera_name",
)  # fmt: skip
LISTS = {
    "queue": ("queue", "rank, time, patient"),
    "decisions": ("decisions", "day, patient"),
    "flagged": ("flagged", "vcdr DESC"),
    "retakes": ("retakes", "day, patient, eye"),
    "history": ("history", "patient, day, subject, eye"),
    "disagreements": ("disagreements", "day, patient, eye"),
    "asymmetry": ("asymmetry", "difference DESC"),
    "rises": ("rises", "rise DESC"),
    "incomparable": ("incomparable_visits", "patient, eye, day, earlier_day"),
    "incomplete": ("incomplete_visits", "day, patient"),
    "identities": ("identity_problems", "capture_id"),
    "cameras": ("camera_days", "camera, pipeline"),
    "audit": ("audit", "id"),
}
"""The view behind each list, and its order."""
_LISTS_OF_CAPTURES = ("flagged", "retakes", "identities")
IN_ORDER = "capture_id, pipeline, position"
_CAMERA_TOTALS = """camera, pipeline, sum(images) AS images, sum(measured) AS measured, sum(ungradable) AS ungradable,
    sum(rejected) AS rejected, sum(failed) AS failed, 1.0 * sum(ungradable) / sum(images) AS ungradable_share"""
_NAMES_OF = {
    "pipeline": "SELECT pipeline AS name FROM outcomes",
    "folder": "SELECT path AS name FROM sources UNION ALL SELECT camera FROM sources",
    "subject": "SELECT subject AS name FROM analyses",
    "measurement": "SELECT name FROM measurements",
}
_READING = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE)
_HARMLESS_PRAGMAS = ("table_info", "table_xinfo", "table_list", "index_list", "integrity_check", "quick_check")


class Records:
    """The database follows its own config as soon as that is opened.

    Any other's settings show in what is read here only.
    """

    def __init__(self, config: Config) -> None:
        self.database, self.vault = open_database(config), Vault(config.store_folder)
        self._copy: PrivateCopy | None = None
        try:
            self.follow(config)
        except BaseException:
            self.database.close()
            raise

    @classmethod
    def open(cls, config: str | Path | None = None) -> Self:
        """From a config file; by default ./config.yaml."""
        return cls(load_config(Path(config) if config else None, required=True))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for database in filter(None, (self._copy, self.database)):
            database.close()

    def follow(self, config: Config) -> None:
        """Take up the settings of a config that names this same database."""
        declared = Declarations(config)
        with self.database.reading() as connection:
            own = belongs_to(connection, config)
            private = not own and Following(connection, declared).changes_results
        if own:
            follow(self.database, declared)
        self.config, self.declared, self._private, self._copy = config, declared, private, None

    @property
    def shows_other_settings(self) -> bool:
        """Whether what is read here differs from the record, as this config is not the database's own."""
        return self._private

    @property
    def _read_from(self) -> Database:
        if not self._private:
            return self.database
        if self._copy is None or self._copy.outdated:
            copy = PrivateCopy(self.database)
            follow(copy, self.declared)
            self._copy = copy
        return self._copy

    @property
    def terms(self) -> Terms:
        with self._read_from.reading() as connection:
            return stored_terms(connection)

    @property
    def quantity_catalogue(self) -> QuantityCatalogue:
        return self.terms.quantity_catalogue

    def find(self, filters: Filters | None = None, **wanted: Any) -> Rows:
        """The records of `ocupipe results --json`, oldest first. Give `Filters`, or its fields by name."""
        return Rows(self.select(self.conditions(filters or Filters(**wanted)), IN_ORDER))

    def of_capture(self, capture_id: int) -> list[Record]:
        """One for each pipeline and eye."""
        return list(self.select([("capture_id = ?", [capture_id])], IN_ORDER))

    def image_size(self, sha256: str | None) -> tuple[int, int] | None:
        """Width and height, if the file is a picture."""
        sizes = [(row["width"], row["height"]) for row in self.query("SELECT * FROM images WHERE sha256 = ?", [sha256])]
        return sizes[0] if sizes else None

    def camera_names(self) -> dict[str, str]:
        """What to call each `camera` before people."""
        return {row["camera"]: row["name"] for row in self.query("SELECT * FROM camera_names ORDER BY name")}

    def select(self, conditions: Sequence[Condition], order: str) -> Iterator[Record]:
        where, parameters = joined(conditions)
        columns = ", ".join((*FIELDS, "folder", "path", "mm_per_pixel", "shapes", "artifacts"))
        with self._read_from.reading() as connection:
            run = connection.exec_driver_sql
            for row in run(f"SELECT {columns} FROM result_rows AS results WHERE {where} ORDER BY {order}", parameters):
                values = run("SELECT name, value FROM measurements WHERE analysis_id = ?", (row.analysis_id,)).all()
                artifacts = json.loads(row.artifacts or "{}")
                yield {
                    "file": str(Path(row.folder or "", row.path)),
                    **dict(zip(FIELDS, row, strict=False)),
                    **{name: bool(getattr(row, name)) for name in ("flagged", "chosen", "in_visit")},
                    "measurements": with_millimetres(dict(values), row.mm_per_pixel),
                    "shapes": json.loads(row.shapes or "{}"),
                    "artifacts": {name: str(self.vault.root / stored) for name, stored in artifacts.items()},
                }

    def listing(self, name: str, **wanted: Any) -> Rows:
        """The rows of one of `LISTS`, for a `patient`, `since` or `until` if given."""
        if name not in LISTS:
            raise UsageError(unknown("list", name, LISTS))
        view, order = LISTS[name]
        where, parameters = joined(self.conditions(Filters(**wanted), with_disputed=name in _LISTS_OF_CAPTURES))
        if name != "cameras":
            return self.query(f"SELECT * FROM {view} WHERE {where} ORDER BY {order}", parameters)
        if wanted.get("patient"):
            raise UsageError("the list of cameras counts every patient; leave out --patient")
        return self.query(f"SELECT {_CAMERA_TOTALS} FROM {view} WHERE {where} GROUP BY {order}", parameters)

    def query(self, sql: str, parameters: Sequence[object] = ()) -> Rows:
        """Rows by column name. The statement can only read, and only this database."""
        return Rows(self._rows(sql, parameters))

    def _rows(self, sql: str, parameters: Sequence[object]) -> Iterator[dict[str, Any]]:
        with closing(self._read_from.connect()) as connection:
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

    def conditions(self, filters: Filters, *, with_disputed: bool = True) -> list[Condition]:
        """`with_disputed`: whether a patient's captures include those that are in dispute between them and another."""
        return filters.conditions(self.config.base, self._known, with_disputed=with_disputed)

    def names(self, what: str) -> list[str]:
        """Every `pipeline`, `folder`, `subject` or `measurement` that occurs."""
        return [
            row["name"]
            for row in self.query(f"SELECT DISTINCT name FROM ({_NAMES_OF[what]}) WHERE name IS NOT NULL ORDER BY name")
        ]

    @property
    def has_scale(self) -> bool:
        scales = (
            "SELECT 1 FROM sources WHERE mm_per_pixel UNION ALL SELECT 1 FROM "
            "current_results WHERE mm_per_pixel LIMIT 1"
        )
        return any(self.query(scales))

    def _known(self, what: str, name: str) -> str:
        """A slip of the pen must not pass for 'no results'. A length in millimetres is known by its name in pixels."""
        expected = {
            "pipeline": set(self.config.pipelines_in_use),
            "subject": set(self.quantity_catalogue.subjects),
            "measurement": set(self.quantity_catalogue.quantities),
        }.get(what, set())
        names = [name, length] if what == "measurement" and (length := px_name(name)) else [name]
        occurs = f"SELECT 1 FROM ({_NAMES_OF[what]}) WHERE name = ? LIMIT 1"
        found = next((each for each in names if each in expected), None)
        found = found or next((each for each in names if any(self.query(occurs, [each]))), None)
        if found is None:
            raise UsageError(unknown(what, name, expected.union(self.names(what))))
        if found != name and not self.has_scale:
            raise UsageError(
                f"no result has a scale, so none has {name}; set a folder's mm_per_pixel, or ask for {found}"
            )
        return found


def joined(conditions: Sequence[Condition]) -> tuple[str, tuple[object, ...]]:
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

"""The clinic's own row: the settings in force, its secret salt, and a config file that was refused."""

from __future__ import annotations

import hmac
from functools import cache, lru_cache
from typing import NamedTuple
from uuid import UUID

from pydantic import TypeAdapter
from sqlalchemy import Connection

from ocupipe.model.clinic_settings import ClinicSettings
from ocupipe.model.quantities import mm_name
from ocupipe.store.database import fetch, fetch_value


class Marks(NamedTuple):
    """The numbers of the newest capture and signature at some moment."""

    capture_id: int
    signature_id: int


def stored_settings(connection: Connection) -> ClinicSettings:
    return _parsed(fetch_value(connection, "SELECT settings FROM clinic"))


@lru_cache(maxsize=4)
def _parsed(text: str) -> ClinicSettings:
    return _adapter().validate_json(text)


@cache
def _adapter() -> TypeAdapter[ClinicSettings]:
    return TypeAdapter(ClinicSettings)


def store_settings(connection: Connection, settings: ClinicSettings) -> None:
    """Store the settings, and give the view `results` a column for each of their quantities."""
    fetch(connection, "UPDATE clinic SET settings = ?", _adapter().dump_json(settings).decode())
    observed, in_millimetres = {}, {}
    for name, quantity in settings.catalogue.quantities.items():  # a Quantity's name is safe in SQL
        column = "category" if quantity.categories else "value"
        observed[name] = (
            f"(SELECT {column} FROM measurements m WHERE m.analysis_id = r.analysis_id AND name = '{name}')"
        )
        if twin := mm_name(name):
            in_millimetres[twin] = f"{observed[name]} * r.mm_per_pixel"
    taken = {row.name for row in fetch(connection, "PRAGMA table_info(result_rows)")}
    columns = observed | {name: sql for name, sql in in_millimetres.items() if name not in observed}
    listed = "".join(f', {sql} AS "{name}"' for name, sql in columns.items() if name not in taken)
    fetch(connection, "DROP VIEW IF EXISTS results")
    fetch(connection, f"CREATE VIEW results AS SELECT r.*{listed} FROM result_rows r")


def keyed_hash(connection: Connection, text: str) -> bytes:
    """Return a hash that differs from clinic to clinic, and stays the same after a restore."""
    salt: str = fetch_value(connection, "SELECT salt FROM clinic")
    return hmac.digest(salt.encode(), text.encode(), "sha256")


def identifier_of(connection: Connection, *parts: object) -> str:
    """Return a UUID that stands for these parts, and reveals nothing about them."""
    return str(UUID(bytes=keyed_hash(connection, ascii(parts))[:16], version=4))


def config_file(connection: Connection) -> str:
    """Return the path of the clinic's own config, relative to the database's folder."""
    return str(fetch_value(connection, "SELECT config_file FROM clinic"))


def set_config_file(connection: Connection, path: str) -> None:
    fetch(connection, "UPDATE clinic SET config_file = ?", path)


def config_problem(connection: Connection) -> str | None:
    problem: str | None = fetch_value(connection, "SELECT config_problem FROM clinic")
    return problem


def note_refused_config(connection: Connection, problem: str) -> None:
    """Remember when the config became unusable, so that an output which it names misses nothing once it is fixed."""
    sql = "UPDATE clinic SET config_problem = ?, problem_after_capture = ?, problem_after_signature = ?"
    fetch(connection, sql, problem, *start_for_new_outputs(connection))


def clear_config_problem(connection: Connection) -> None:
    sql = "UPDATE clinic SET config_problem = NULL, problem_after_capture = NULL, problem_after_signature = NULL"
    fetch(connection, sql)


def start_for_new_outputs(connection: Connection) -> Marks:
    """Return the present moment or, if the config is being refused, the moment at which that began."""
    (clinic,) = fetch(connection, "SELECT config_problem, problem_after_capture, problem_after_signature FROM clinic")
    if clinic.config_problem:
        return Marks(clinic.problem_after_capture, clinic.problem_after_signature)
    newest = dict(fetch(connection, "SELECT name, seq FROM sqlite_sequence"))
    return Marks(newest.get("captures", 0), newest.get("signatures", 0))

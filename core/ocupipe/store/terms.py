"""The quantity_catalogue and the cameras' names as the database holds them, so that every writer derives alike."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict
from functools import cache, lru_cache
from typing import NamedTuple

from pydantic import TypeAdapter
from sqlalchemy import Connection

from ocupipe.model.catalogue import QuantityCatalogue
from ocupipe.model.quantities import mm_name


class Terms(NamedTuple):
    quantity_catalogue: QuantityCatalogue
    cameras: Mapping[str, str]


def stored_terms(connection: Connection) -> Terms:
    return _parsed(*connection.exec_driver_sql("SELECT glossary, cameras FROM clinic").one())


@lru_cache(maxsize=4)
def _parsed(quantity_catalogue: str, cameras: str) -> Terms:
    return Terms(_adapter().validate_json(quantity_catalogue), json.loads(cameras))


@cache
def _adapter() -> TypeAdapter[QuantityCatalogue]:
    return TypeAdapter(QuantityCatalogue)


def store_terms(connection: Connection, terms: Terms) -> None:
    run = connection.exec_driver_sql
    run(
        "UPDATE clinic SET glossary = ?, cameras = ?",
        (json.dumps(asdict(terms.quantity_catalogue)), json.dumps(terms.cameras)),
    )
    taken = {row.name for row in run("PRAGMA table_info(result_rows)")}
    value = "(SELECT value FROM measurements m WHERE m.analysis_id = r.analysis_id AND m.name = '{}')".format
    columns = {name: value(name) for name in terms.quantity_catalogue.quantities}  # a Quantity's name is safe in SQL
    columns = {twin: f"{sql} * r.mm_per_pixel" for name, sql in columns.items() if (twin := mm_name(name))} | columns
    ordered = sorted(columns.keys() - taken, key=lambda name: (name.endswith("_mm"), list(columns).index(name)))
    run("DROP VIEW IF EXISTS results")
    listed = "".join(f', {columns[name]} AS "{name}"' for name in ordered)
    run(f"CREATE VIEW results AS SELECT r.*{listed} FROM result_rows r")

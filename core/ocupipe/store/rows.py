"""Writes derived rows only where they differ from the stored ones, so that a rebuild can say what was wrong."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from sqlalchemy import Connection, Table

from ocupipe.store.database import execute_many, fetch_for


def replace_rows(
    connection: Connection, table: Table, owner: str, owners: Collection[object], rows: Iterable[Mapping[str, object]]
) -> set[Any]:
    """Make `rows` the only rows whose column `owner` is one of `owners`. Return the owners whose rows changed."""
    names = [column.name for column in table.columns]
    wanted: dict[object, Counter[tuple[object, ...]]] = defaultdict(Counter)
    stored: dict[object, Counter[tuple[object, ...]]] = defaultdict(Counter)
    for row in rows:
        wanted[row[owner]][tuple(row[name] for name in names)] += 1
    columns = ", ".join(f'"{name}"' for name in names)
    for found in fetch_for(connection, f"SELECT {columns} FROM {table.name} WHERE {owner} IN KEYS", owners):
        stored[getattr(found, owner)][tuple(found)] += 1
    changed = {each for each in {*wanted, *stored} if wanted[each] != stored[each]}
    fetch_for(connection, f"DELETE FROM {table.name} WHERE {owner} IN KEYS", [each for each in changed if stored[each]])
    new = [values for each in changed for values in wanted[each].elements()]
    execute_many(connection, f"INSERT INTO {table.name} ({columns}) VALUES ({', '.join('?' * len(names))})", new)
    return changed

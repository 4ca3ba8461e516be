"""Which stored output each of the config's is, so that a new address loses nothing and a new output gets no past."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from itertools import count
from typing import Any

from sqlalchemy import Connection, insert, select, update

from ocupipe.config import Config, OutputEntry
from ocupipe.plugin.registry import Registry
from ocupipe.store.database import AnyRow
from ocupipe.store.outbox_schema import ALERTS, outputs

_Change = tuple[AnyRow | None, dict[str, Any]]


def output_changes(connection: Connection, config: Config, registry: Registry) -> list[_Change]:
    """Each row that does not yet say what the config does, or None for one to be added, with its new values."""
    rows = _stored(connection)
    matches, taken = _match(rows, config.outputs), {row.name for row in rows} | {each.name for each in config.outputs}
    wanted: list[_Change] = [(row, {"place": None}) for row in rows if row not in matches]
    for place, (entry, row) in enumerate(zip(config.outputs, matches, strict=True)):
        spare = (entry.use if number == 1 else f"{entry.use}-{number}" for number in count(1))
        name = entry.name or (row.name if row else next(each for each in spare if each not in taken))
        taken.add(name)
        values = {"name": name, "named": bool(entry.name), "plugin": entry.use, "settings": _settings(entry)}
        wanted.append((row, values | {"place": place, "hears": _hears(entry, row, registry)}))
    return [(row, values) for row, values in wanted if not row or any(getattr(row, k) != v for k, v in values.items())]


def outputs_joining(connection: Connection, config: Config, registry: Registry) -> list[_Change]:
    """The changes that any command may make. The daemon may yet refuse this config, so only it takes one away."""
    offered = {plugin.name for plugin in registry if plugin.kind == "output"}
    changes = output_changes(connection, config, registry)
    return [
        (row, values) for row, values in changes if values.get("plugin") in offered and (not row or row.place is None)
    ]


def stored_output(connection: Connection, config: Config, place: int) -> AnyRow:
    """Not by its place in the table, as the config may have been changed since this one was read."""
    row = _match(_stored(connection), config.outputs)[place]
    assert row is not None, "the ledger enrols every output"
    return row


def _stored(connection: Connection) -> list[AnyRow]:
    return list(connection.execute(select(outputs).order_by(outputs.c.place.is_(None), outputs.c.place)))


def write_outputs(connection: Connection, changes: Sequence[_Change]) -> None:
    last = {row.name: row.seq for row in connection.exec_driver_sql("SELECT name, seq FROM sqlite_sequence")}
    from_now = {"after_capture": last.get("captures", 0), "after_signature": last.get("signatures", 0)}
    for row, values in changes:
        if row is None:
            connection.execute(insert(outputs).values(values | from_now))
            continue
        anew = row.place is None or row.hears != values.get("hears", row.hears)
        connection.execute(update(outputs).where(outputs.c.id == row.id).values(values | (from_now if anew else {})))
        if anew:  # what was held may now be free to go
            held = "UPDATE outbox SET changes = changes + 1 WHERE output_id = ? AND held IS NOT NULL"
            connection.exec_driver_sql(held, (row.id,))


def _settings(entry: OutputEntry) -> str:
    return hashlib.sha256(json.dumps(entry.parameters, sort_keys=True, default=str).encode()).hexdigest()[:16]


def _hears(entry: OutputEntry, row: AnyRow | None, registry: Registry) -> str:
    try:
        alerts = getattr(registry.find("output", entry.use), "hears", None) == ALERTS
    except LookupError:  # it must miss nothing while its plugin does not load
        alerts = row is not None and row.hears == ALERTS
    return ALERTS if alerts else entry.when


def _match(rows: Sequence[AnyRow], entries: Sequence[OutputEntry]) -> list[AnyRow | None]:
    """By name; else by settings; else, of those without a name, one of the same plugin has been given a new address."""

    def by_name(entry: OutputEntry, row: AnyRow) -> bool:
        return bool(entry.name == row.name)

    def by_settings(entry: OutputEntry, row: AnyRow) -> bool:
        return (entry.use, _settings(entry)) == (row.plugin, row.settings)

    def by_plugin(entry: OutputEntry, row: AnyRow) -> bool:
        return bool(entry.use == row.plugin and not entry.name and not row.named and row.place is not None)

    matches: list[AnyRow | None] = [None] * len(entries)
    for same in (by_name, by_settings, by_plugin):
        for index, entry in enumerate(entries):
            if matches[index] is None:
                matches[index] = next((row for row in rows if row not in matches and same(entry, row)), None)
    return matches

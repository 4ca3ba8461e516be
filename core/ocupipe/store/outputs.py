"""Matches the config's outputs with the stored ones: a new address loses nothing, and a new output gets no past."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import count
from typing import Literal, NamedTuple

from sqlalchemy import Connection, insert, update

from ocupipe.config import Config, OutputEntry
from ocupipe.model.deliveries import OUTPUT_REMOVED, StoredOutput
from ocupipe.plugin.registry import Registry
from ocupipe.store.database import fetch, fetch_value
from ocupipe.store.outbox import follow_missed_visits
from ocupipe.store.schema.deliveries import outputs
from ocupipe.store.settings import config_problem, start_for_new_outputs


class OutputChange(NamedTuple):
    stored: StoredOutput | None
    """None for an output that is to be added."""
    wanted: StoredOutput


def stored_outputs(connection: Connection) -> list[StoredOutput]:
    """Return the outputs in the config's order, and then those that were removed from it."""
    return [
        StoredOutput(
            id=row.id,
            name=row.name,
            named=bool(row.named),
            plugin=row.plugin,
            settings=row.settings,
            place=row.place,
            receives=row.hears,
            decisions=tuple(json.loads(row.decisions)) if row.decisions else None,
            restored_on=row.restored_on,
            outages=row.outages,
        )
        for row in fetch(connection, "SELECT * FROM outputs ORDER BY place IS NULL, place")
    ]


def stored_output(connection: Connection, config: Config, place: int) -> StoredOutput:
    """Return one of the config's outputs. Its stored place may differ, if the config has changed since it was read."""
    stored = _match(stored_outputs(connection), config.outputs)[place]
    assert stored is not None, "the daemon stores every output when it starts"
    return stored


def output_changes(connection: Connection, config: Config, registry: Registry) -> list[OutputChange]:
    """Return what must change for the stored outputs to be those of the config."""
    every = stored_outputs(connection)
    matches = _match(every, config.outputs)
    taken = {each.name for each in every} | {entry.name for entry in config.outputs}
    changes = [OutputChange(each, replace(each, place=None)) for each in every if each not in matches]
    for place, (entry, stored) in enumerate(zip(config.outputs, matches, strict=True)):
        spare_names = (entry.use if number == 1 else f"{entry.use}-{number}" for number in count(1))
        name = entry.name or (stored.name if stored else next(each for each in spare_names if each not in taken))
        taken.add(name)
        wanted = StoredOutput(
            id=stored.id if stored else 0,
            name=name,
            named=bool(entry.name),
            plugin=entry.use,
            settings=_settings_hash(entry),
            place=place,
            receives=_receives(entry, stored, registry),
            decisions=entry.decisions,
            restored_on=stored.restored_on if stored else None,
            outages=stored.outages if stored else 0,
        )
        changes.append(OutputChange(stored, wanted))
    return [change for change in changes if change.stored != change.wanted]


def added_outputs(connection: Connection, config: Config, registry: Registry) -> list[OutputChange]:
    """Return the changes that any command may make. Only the daemon removes an output, as it may refuse this config."""
    installed = {plugin.name for plugin in registry if plugin.kind == "output"}
    return [
        change
        for change in output_changes(connection, config, registry)
        if change.wanted.plugin in installed and (change.stored is None or change.stored.place is None)
    ]


def write_outputs(connection: Connection, changes: Sequence[OutputChange]) -> None:
    for stored, wanted in changes:
        values = {"name": wanted.name, "named": wanted.named, "plugin": wanted.plugin, "settings": wanted.settings}
        values |= {"place": wanted.place, "hears": wanted.receives, "decisions": wanted.decisions}
        starts_again = wanted.place is not None and (
            stored is None
            or stored.place is None
            or (stored.receives, stored.decisions) != (wanted.receives, wanted.decisions)
        )
        if starts_again:
            start = start_for_new_outputs(connection)
            values |= {"after_capture": start.capture_id, "after_signature": start.signature_id}
        if stored is None:  # it may have been added once before, after the backup from which the clinic was restored
            values["restored_on"] = fetch_value(connection, "SELECT restored_on FROM clinic")
            output_id = connection.execute(insert(outputs).values(values).returning(outputs.c.id)).scalar_one()
        else:
            output_id = stored.id
            connection.execute(update(outputs).where(outputs.c.id == output_id).values(values))
        if wanted.place is None:
            sql = "UPDATE deliveries SET state = 'failed', problem = ? WHERE output_id = ? AND state = 'waiting'"
            fetch(connection, sql, OUTPUT_REMOVED, output_id)
            # Its blocked visits no longer count for health, so what it holds of them must be checked again.
            fetch(connection, "UPDATE outbox SET changes = changes + 1 WHERE output_id = ? AND blocked", output_id)
        elif starts_again:
            _resume(connection, output_id)


def _resume(connection: Connection, output_id: int) -> None:
    sql = """
    UPDATE deliveries SET state = 'waiting', problem = NULL WHERE output_id = ? AND state = 'failed' AND problem = ?
    """
    fetch(connection, sql, output_id, OUTPUT_REMOVED)
    fetch(connection, "UPDATE outbox SET changes = changes + 1 WHERE output_id = ? AND held IS NOT NULL", output_id)
    if config_problem(connection):
        follow_missed_visits(connection, output_id)


def _settings_hash(entry: OutputEntry) -> str:
    return hashlib.sha256(json.dumps(entry.parameters, sort_keys=True, default=str).encode()).hexdigest()[:16]


def _receives(
    entry: OutputEntry, stored: StoredOutput | None, registry: Registry
) -> Literal["signed", "measured", "alerts"]:
    try:
        alerts = getattr(registry.find("output", entry.use), "hears", None) == "alerts"
    except LookupError:  # it must miss nothing while its plugin does not load
        alerts = stored is not None and stored.receives == "alerts"
    return "alerts" if alerts else entry.when


def _same_name(entry: OutputEntry, stored: StoredOutput) -> bool:
    return entry.name == stored.name


def _same_settings(entry: OutputEntry, stored: StoredOutput) -> bool:
    return (entry.use, _settings_hash(entry)) == (stored.plugin, stored.settings)


def _has_new_address(entry: OutputEntry, stored: StoredOutput) -> bool:
    return entry.use == stored.plugin and not entry.name and not stored.named and stored.place is not None


def _match(stored: Sequence[StoredOutput], entries: Sequence[OutputEntry]) -> list[StoredOutput | None]:
    matches: list[StoredOutput | None] = [None] * len(entries)
    tests: list[Callable[[OutputEntry, StoredOutput], bool]] = [_same_name, _same_settings, _has_new_address]
    for is_same in tests:
        for index, entry in enumerate(entries):
            if matches[index] is None:
                matches[index] = next((each for each in stored if each not in matches and is_same(entry, each)), None)
    return matches

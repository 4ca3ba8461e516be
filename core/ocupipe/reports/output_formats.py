"""Writes visits to a file in an output's own format, as they would be sent."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

from ocupipe.model.messages import Report
from ocupipe.plugin.output import Output, output_at
from ocupipe.records.exporting import Writer
from ocupipe.records.reading import Record, Records
from ocupipe.records.sending.composing import compose
from ocupipe.records.sending.editions import contents_of, identifier_of
from ocupipe.records.sending.statement import Statement
from ocupipe.store.database import now


def output_writers(records: Records) -> dict[str, Writer]:
    """By format: a writer of each whole visit that holds one of the records. It returns how many results it wrote."""
    offered = (plugin for plugin in records.declared.registry if issubclass(plugin, Output))
    return {plugin.name: partial(_write, plugin) for plugin in offered if plugin.export is not Output.export}


def _write(plugin: type[Output], records: Records, found: Iterable[Record], file: Path) -> int:
    """With the parameters of the config's first output of this kind, or else with the defaults."""
    places = [place for place, entry in enumerate(records.config.outputs) if entry.use == plugin.name]
    output = output_at(places[0], records.config, records.declared.registry) if places else plugin.model_construct()
    visits: dict[tuple[str, str], None] = {}
    left_out: Counter[str] = Counter()
    for record in (each for each in found if each["status"] == "measured" and not each["duplicate_of"]):
        if record["patient"] and record["in_visit"]:
            visits[record["patient"], record["time"][:10]] = None
        else:
            left_out["result(s) of no known patient or day"] += 1
    written = 0

    def reports() -> Iterator[Report]:
        nonlocal written
        for patient, day in visits:
            statement = Statement(records, patient, day)
            if obstacle := statement.obstacle("measured", amends=False):
                left_out[f"visit(s) in which {obstacle}"] += 1
                continue
            with records.database.reading() as connection:
                identifier = identifier_of(connection, patient, day, statement.digest, 0)
            written += len(statement.readings)
            yield compose(records, statement, identifier, now(), contents_of(statement, ()))

    output.export(reports(), file)
    for what, count in left_out.items():
        print(f"Left out {count} {what}.", file=sys.stderr)
    return written

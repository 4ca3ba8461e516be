"""Options and output that commands share, a plugin's included."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from itertools import chain, islice
from pathlib import Path
from typing import Annotated, Any

import typer

from ocupipe.config import Config
from ocupipe.model.catalogue import QuantityCatalogue
from ocupipe.plugin.pipelines import PipelineCatalogue

ConfigOption = Annotated[Path | None, typer.Option("--config", metavar="FILE", help="[default: ./config.yaml]")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON, an object to a line.")]
PatientOption = Annotated[str, typer.Option(metavar="ID", help="The patient's ID, with any leading zeros.")]
WorkersOption = Annotated[int | None, typer.Option(min=1, metavar="N", help="Worker processes; overrides the config.")]
SchedulerOption = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Analyse on this Dask cluster, such as tls://host:8786.")
]


def open_catalogue(config: Config) -> PipelineCatalogue:
    """The config's pipelines, after a word on standard error about each faulty plugin."""
    catalogue = PipelineCatalogue(config)
    for problem in catalogue.problems:
        typer.echo(f"Warning: {problem}", err=True)
    return catalogue


def say(line: str) -> None:
    """Print a line in which names cannot move the cursor or forge another line."""
    print("".join(c if c.isprintable() else ascii(c)[1:-1] for c in line), flush=True)


def say_rows(rows: Iterable[Mapping[str, Any]], *, as_json: bool) -> None:
    """A table whose columns fit its first rows, so that any number of rows can follow."""
    if as_json:
        for row in rows:
            say_json(row)
        return
    rest = iter(rows)
    if not (first := list(islice(rest, 200))):
        say("(no rows)")
        return

    def cells(row: Mapping[str, Any]) -> list[str]:
        return ["-" if v is None else f"{v:.3f}" if isinstance(v, float) else str(v) for v in row.values()]

    widths = [max(map(len, column)) for column in zip(first[0], *map(cells, first), strict=True)]
    for line in chain([list(first[0])], map(cells, chain(first, rest))):
        say("  ".join(map(str.ljust, line, widths)).rstrip())


def say_json(value: object) -> None:
    print(json.dumps(value), flush=True)


def say_result(record: Mapping[str, Any], quantity_catalogue: QuantityCatalogue, *, as_json: bool) -> None:
    if as_json:
        say_json(record)
        return
    values = {name: value for name, value in record["measurements"].items() if value is not None}
    figures = " ".join(
        f"{each.name}={each.number(values[each.name], quantity_catalogue.extra_places(each, values[each.name]))}"
        for each in quantity_catalogue.ranked(values, "headline") or quantity_catalogue.ranked(values)
    )
    if record["confidence"] is not None:
        figures += f" confidence={record['confidence']:.2f}"
    eye = (record["eye"] or "-") + (f" ({record['position']} of the picture)" if record["position"] else "")
    columns = [record["file"], record["patient"] or "-", eye, record["pipeline"], record["status"]]
    notes = [
        record["reason"] or figures,
        record.get("flags") and f"flagged for review: {record['flags']}",
        record.get("review"),
        record.get("decision") and f"signed: {record['decision']}",
        record.get("disagreement"),
        record["conflict"] and f"CONFLICT: {record['conflict']}",
    ]
    say("  ".join(filter(None, [*columns, *notes])))

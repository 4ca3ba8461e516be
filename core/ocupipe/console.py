"""Options and printing functions that all commands share, including those that plugins add."""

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
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON, one object per line.")]
PatientOption = Annotated[str, typer.Option(metavar="ID", help="The patient's ID, with any leading zeros.")]
WorkersOption = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="The number of worker processes. Overrides the config.")
]
SchedulerOption = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Analyse on this Dask cluster, such as tls://host:8786.")
]


def open_catalogue(config: Config) -> PipelineCatalogue:
    """Return the config's pipelines, and print a warning on standard error for each faulty plugin."""
    catalogue = PipelineCatalogue(config)
    for problem in catalogue.problems:
        typer.echo(f"Warning: {problem}", err=True)
    return catalogue


def say(line: str) -> None:
    """Print a line with its control characters escaped, so that a file name cannot move the cursor."""
    print("".join(c if c.isprintable() else ascii(c)[1:-1] for c in line), flush=True)


def say_rows(rows: Iterable[Mapping[str, Any]], *, as_json: bool) -> None:
    """Print a table, or JSON lines. The first 200 rows set the column widths, so that any number can follow."""
    if as_json:
        for row in rows:
            say_json(row)
        return
    rest = iter(rows)
    if not (first := list(islice(rest, 200))):
        say("(no rows)")
        return

    def cells(row: Mapping[str, Any]) -> list[str]:
        return [cell_text(value) for value in row.values()]

    widths = [max(map(len, column)) for column in zip(first[0], *map(cells, first), strict=True)]
    for line in chain([list(first[0])], map(cells, chain(first, rest))):
        say("  ".join(map(str.ljust, line, widths)).rstrip())


def cell_text(value: object) -> str:
    """Return a value as `say_rows` prints it."""
    if value is None:
        return "-"
    return f"{value:.3f}" if isinstance(value, float) else str(value)


def say_json(value: object) -> None:
    """Print a value as one line of JSON."""
    print(json.dumps(value), flush=True)


def say_result(line: Mapping[str, Any], quantity_catalogue: QuantityCatalogue, *, as_json: bool) -> None:
    """Print one result, which has the keys of `ocupipe run --json`, as JSON or as a line for a person to read."""
    if as_json:
        say_json(line)
        return
    eye = line["eye"] or "-"
    if line["position"]:
        eye += f" ({line['position']} of the image)"
    pipeline = f"{line['pipeline']} (shadow)" if line.get("shadow") else line["pipeline"]
    parts = [line["file"], line["patient"] or "-", eye, pipeline, line["status"]]
    parts.append(line["reason"] or _figures(line, quantity_catalogue))
    if line.get("flags"):
        parts.append(f"flagged for review: {line['flags']}")
    parts.append(line.get("review"))
    if line.get("decision"):
        parts.append(f"signed: {line['decision']}")
    parts.append(line.get("disagreement"))
    if line["conflict"]:
        parts.append(f"CONFLICT: {line['conflict']}")
    say("  ".join(part for part in parts if part))


def _figures(line: Mapping[str, Any], quantity_catalogue: QuantityCatalogue) -> str:
    values = {name: value for name, value in line["measurements"].items() if value is not None}
    figures = []
    for quantity in quantity_catalogue.ranked(values, "headline") or quantity_catalogue.ranked(values):
        value = values[quantity.name]
        if isinstance(value, str):
            text = value
        elif word := quantity.word(value):
            text = f"{value:g} ({word})"
        else:
            text = quantity.number(value, quantity_catalogue.extra_places(quantity, value))
        figures.append(f"{quantity.name}={text}")
    for name in ("confidence", "quality"):
        if line.get(name) is not None:
            figures.append(f"{name}={line[name]:.2f}")
    return " ".join(figures)

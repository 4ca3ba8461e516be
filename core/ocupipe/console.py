"""Options and output that commands share, a plugin's included."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

ConfigOption = Annotated[Path | None, typer.Option("--config", metavar="FILE", help="[default: ./config.yaml]")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON, an object to a line.")]
WorkersOption = Annotated[int | None, typer.Option(min=1, metavar="N", help="Worker processes; overrides the config.")]

_HEADLINES = ("vcdr", "hcdr", "area_cdr", "pupil_diameter_", "iris_diameter_", "pupil_iris_ratio", "fissure_height_")


def say(line: str) -> None:
    """Print a line in which names cannot move the cursor or forge another line."""
    print("".join(c if c.isprintable() else ascii(c)[1:-1] for c in line), flush=True)


def say_json(value: object) -> None:
    print(json.dumps(value), flush=True)


def say_result(record: Mapping[str, Any], *, as_json: bool) -> None:
    if as_json:
        say_json(record)
        return
    values = {name: value for name, value in record["measurements"].items() if value is not None}
    shown = [name for headline in _HEADLINES for name in values if name.startswith(headline)] or list(values)
    figures = " ".join(f"{name}={values[name]:.{1 if name.endswith('_px') else 2}f}" for name in shown)
    if record["confidence"] is not None:
        figures += f" confidence={record['confidence']:.2f}"
    columns = [record["file"], record["patient"] or "-", record["eye"] or "-", record["pipeline"], record["status"]]
    notes = [record["reason"] or figures, record["conflict"] and f"CONFLICT: {record['conflict']}"]
    say("  ".join(filter(None, [*columns, *notes])))

"""`ocupipe run`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from ocupipe.config import load_config
from ocupipe.console import ConfigOption, JsonOption, WorkersOption, say_result


def run(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Image files, or folders to search.")],
    pipeline: Annotated[str, typer.Option(metavar="NAME", help="The pipeline to use.")] = "auto",
    as_json: JsonOption = False,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Write overlays, masks and edge maps here.")] = None,
    workers: WorkersOption = None,
    config: ConfigOption = None,
) -> None:
    """Measure files and folders, without a database."""
    from ocupipe.batch import measure_paths

    trouble = False
    for record in measure_paths(paths, pipeline, load_config(config), out=out, workers=workers):
        say_result(record, as_json=as_json)
        trouble |= record["status"] in ("rejected", "failed")
    raise typer.Exit(int(trouble))

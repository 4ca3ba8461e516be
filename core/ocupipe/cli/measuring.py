"""`ocupipe run` and `ocupipe compare`, which touch no database."""

from __future__ import annotations

from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated

import typer

from ocupipe.config import Config, load_config
from ocupipe.console import ConfigOption, JsonOption, SchedulerOption, WorkersOption, open_catalogue, say, say_result
from ocupipe.errors import UsageError
from ocupipe.files import lies_in

PathsArgument = Annotated[list[Path], typer.Argument(metavar="PATH...", help="Image files, or folders to search.")]


def run(
    paths: PathsArgument,
    pipeline: Annotated[str, typer.Option(metavar="NAME", help="The pipeline to use.")] = "auto",
    as_json: JsonOption = False,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Write overlays, masks and edge maps here.")] = None,
    explain: Annotated[bool, typer.Option("--explain", help="Also draw each stage into the --out folder.")] = False,
    resume: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Keep results here, so that a repeat goes on where this stops.")
    ] = None,
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
    config: ConfigOption = None,
) -> None:
    """Measure files and folders, without a database."""
    from ocupipe.engine.batch import Listing, measure_files
    from ocupipe.engine.journal import Journal
    from ocupipe.engine.pool import open_pool

    if explain and not out:
        raise UsageError("--explain draws pictures; say where with --out DIR")
    settings = load_config(config)
    catalogue = open_catalogue(settings)
    chosen = catalogue.ready(pipeline)
    _keep_out_of_watched_folders(settings, out, resume)
    files, trouble = Listing(paths, out), False
    if out:
        out.mkdir(0o700, parents=True, exist_ok=True)
    with ExitStack() as opened:
        folders = settings.model_dump_json(include={"folders"})
        deciding = repr([pipeline, chosen.fingerprint, out, explain, folders, catalogue.quantity_catalogue.rules])
        journal = opened.enter_context(closing(Journal(resume, deciding))) if resume else None
        pool = opened.enter_context(open_pool(settings, [chosen], workers, scheduler))
        for record in measure_files(files, chosen, pool, settings, out=out, explain=explain, journal=journal):
            say_result(record, catalogue.quantity_catalogue, as_json=as_json)
            if not as_json and "stages" in record["artifacts"]:
                say(f"  stages: {record['artifacts']['stages']}")
            trouble |= record["status"] in ("rejected", "failed")
    raise typer.Exit(int(trouble))


def compare(
    first: Annotated[str, typer.Argument(metavar="A", help="A pipeline, such as the one in use.")],
    second: Annotated[str, typer.Argument(metavar="B", help="The pipeline to hold against it.")],
    paths: PathsArgument,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The page to write.")] = Path("compare.html"),
    workers: WorkersOption = None,
    config: ConfigOption = None,
) -> None:
    """Run two pipelines on the same images, and write a page on how they differ."""
    settings = load_config(config)
    catalogue = open_catalogue(settings)
    pipelines = catalogue.ready(first), catalogue.ready(second)
    _keep_out_of_watched_folders(settings, out)
    if out.is_dir() or out.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"--out {out} must name a file that ends in .html")
    out.parent.mkdir(0o700, parents=True, exist_ok=True)
    from ocupipe.training.comparison import compare_paths
    from ocupipe.training.comparison.page import write_page

    comparison = compare_paths(paths, pipelines, settings, workers)
    write_page(comparison, catalogue.quantity_catalogue, out)
    say(f"Compared {comparison.images} image(s). Wrote {out}")


def _keep_out_of_watched_folders(config: Config, *outputs: Path | None) -> None:
    for output in filter(None, outputs):
        if any(lies_in(output, folder.path) for folder in config.folders):
            raise UsageError(f"{output} is inside a watched folder, where it would be taken for a camera's")

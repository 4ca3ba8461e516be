"""`ocupipe run` and `ocupipe compare`."""

from __future__ import annotations

import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ocupipe.config import Config, load_config
from ocupipe.console import (
    ConfigOption,
    JsonOption,
    SchedulerOption,
    WorkersOption,
    open_catalogue,
    say,
    say_result,
    say_rows,
)
from ocupipe.engine.lines import ResultLine
from ocupipe.errors import UsageError
from ocupipe.files import lies_in

if TYPE_CHECKING:
    from ocupipe.training.comparison import Comparison

PathsArgument = Annotated[list[Path], typer.Argument(metavar="PATH...", help="Image files, or folders to search.")]


def run(
    paths: PathsArgument,
    pipeline: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A pipeline to run. Repeat the option to run several. [default: auto]"),
    ] = None,
    as_json: JsonOption = False,
    table: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write a row for each image and eye to this .csv, .xlsx or .parquet file."),
    ] = None,
    mm_per_pixel: Annotated[
        float | None, typer.Option(metavar="MM", help="The scale of all the images, in millimetres per pixel.")
    ] = None,
    scales: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A CSV file with the columns `file` and `mm_per_pixel`.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Write overlays, masks and edge maps here.")] = None,
    explain: Annotated[bool, typer.Option("--explain", help="Also draw each stage into the --out folder.")] = False,
    resume: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Save results here, so that repeating the command continues the run."),
    ] = None,
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
    config: ConfigOption = None,
) -> None:
    """Measure files and folders, without a database."""
    from ocupipe.engine.batch import Listing, measure_files
    from ocupipe.engine.journal import Journal
    from ocupipe.engine.measuring import cohort_workers
    from ocupipe.engine.pool import open_pool
    from ocupipe.engine.scales import scales_by_file
    from ocupipe.engine.tables import table_format, write_table

    if explain and not out:
        raise UsageError("--explain writes images; give a folder for them with --out DIR")
    if scales and mm_per_pixel is not None:
        raise UsageError("give --mm-per-pixel or --scales, not both")
    settings = load_config(config)
    catalogue = open_catalogue(settings)
    pipelines = [catalogue.ready(name) for name in dict.fromkeys(pipeline or ["auto"])]
    _keep_out_of_watched_folders(settings, out, resume, table)
    files = Listing(paths, out)
    scale_of_file = scales_by_file(scales or mm_per_pixel, files)
    if out:
        out.mkdir(0o700, parents=True, exist_ok=True)
    statuses: Counter[str] = Counter()

    def reported(lines: Iterable[ResultLine]) -> Iterator[ResultLine]:
        for line in lines:
            statuses[line["status"]] += 1
            if as_json or not table:
                say_result(line, catalogue.quantity_catalogue, as_json=as_json)
                if not as_json and "stages" in line["artifacts"]:
                    say(f"  stages: {line['artifacts']['stages']}")
            yield line

    with ExitStack() as stack:
        journal = None
        if resume:
            fingerprints = {each.name: each.fingerprint for each in pipelines}
            folders = settings.model_dump_json(include={"folders"})
            state = repr([fingerprints, out, explain, folders, catalogue.quantity_catalogue.rules])
            journal = stack.enter_context(closing(Journal(resume, state)))
        if table:
            table_format(table)
            unfinished_table = stack.enter_context(_replacing(table))
            workers = cohort_workers(settings, workers, scheduler)
        pool = stack.enter_context(open_pool(settings, pipelines, workers, scheduler))
        lines = measure_files(
            files, pipelines, pool, settings, scales=scale_of_file, out=out, explain=explain, journal=journal
        )
        if table:
            rows = write_table(reported(lines), unfinished_table, catalogue.quantity_catalogue)
        else:
            rows = sum(1 for _ in reported(lines))
    if table:
        counts = ", ".join(f"{count} {status}" for status, count in statuses.items())
        typer.echo(f"Wrote {rows} row(s) to {table}. Results: {counts or 'none'}.", err=as_json)
    raise typer.Exit(1 if statuses["rejected"] or statuses["failed"] else 0)


@contextmanager
def _replacing(file: Path) -> Iterator[Path]:
    """Yield a path that replaces `file` only on success. A folder that cannot be written fails before the work."""
    if file.is_dir():
        raise UsageError(f"{file} is a folder; name a file")
    file.parent.mkdir(0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".ocupipe-", dir=file.parent) as scratch:
        yield Path(scratch, file.name)
        Path(scratch, file.name).replace(file)


def compare(
    first: Annotated[str, typer.Argument(metavar="A", help="A pipeline, such as the one in use.")],
    second: Annotated[str, typer.Argument(metavar="B", help="The pipeline to compare with it.")],
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[PATH]...", help="Image files, or folders to search. By default, the stored results."),
    ] = None,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The page to write.")] = Path("compare.html"),
    as_json: JsonOption = False,
    workers: WorkersOption = None,
    config: ConfigOption = None,
) -> None:
    """Report how two pipelines differ on the same images, with 95% intervals."""
    settings = load_config(config)
    _keep_out_of_watched_folders(settings, out)
    if out.is_dir() or out.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"--out {out} must name a file that ends in .html")
    out.parent.mkdir(0o700, parents=True, exist_ok=True)
    from ocupipe.training.comparison import compare_paths
    from ocupipe.training.comparison.report import write_report

    if paths:
        catalogue = open_catalogue(settings)
        comparison = compare_paths(paths, [catalogue.ready(first), catalogue.ready(second)], settings, workers)
    else:
        comparison = _compare_stored(settings, first, second)
    differences = write_report(comparison, out)
    if as_json:
        say_rows(differences, as_json=True)
    typer.echo(f"Compared {comparison.images} image(s). Wrote {out}", err=as_json)


def _compare_stored(config: Config, first: str, second: str) -> Comparison:
    from ocupipe.clinic import Clinic
    from ocupipe.clinic.comparing import stored_lines
    from ocupipe.training.comparison import compare_lines

    if not config.database.exists():
        raise UsageError(f"name the images to compare on; there are no stored results, as {config.database} is missing")
    with Clinic(config) as clinic:
        return compare_lines(*stored_lines(clinic, first, second), clinic.catalogue)


def _keep_out_of_watched_folders(config: Config, *outputs: Path | None) -> None:
    for output in filter(None, outputs):
        if any(lies_in(output, folder.path) for folder in config.folders):
            raise UsageError(f"{output} is inside a watched folder, where it would be read as a camera's file")

"""`ocupipe train`, `ocupipe adapt` and `ocupipe evaluate`."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from ocupipe.config import load_config
from ocupipe.console import ConfigOption, JsonOption, open_catalogue, say, say_json
from ocupipe.errors import UsageError
from ocupipe.plugin.pipelines import PipelineCatalogue

PipelineArgument = Annotated[str, typer.Argument(metavar="PIPELINE")]
FoldersArgument = Annotated[list[Path], typer.Argument(metavar="FOLDER...", help="Labelled folders.")]


def train(
    pipeline: PipelineArgument,
    folders: FoldersArgument,
    seed: Annotated[int, typer.Option(min=0, max=2**31, help="The same seed and images give the same model.")] = 0,
    steps: Annotated[int | None, typer.Option(min=1, help="Networks: how many batches to learn from.")] = None,
    from_scratch: Annotated[
        bool, typer.Option("--from-scratch", help="Networks: start from ImageNet weights, not the inherited model.")
    ] = False,
    hold_out: Annotated[float, typer.Option(min=0, max=0.9, help="The share of people to leave for validation.")] = 0,
    config: ConfigOption = None,
) -> None:
    """Fit a pipeline's model on the train split of labelled folders."""
    from ocupipe.training import fitting
    from ocupipe.training.labelled import read_labelled

    catalogue = open_catalogue(load_config(config))
    catalogue.get(pipeline)
    sets = [read_labelled(folder, "train", catalogue.registry.subjects) for folder in folders]
    model = fitting.train(
        catalogue, pipeline, sets, seed=seed, steps=steps, from_scratch=from_scratch, hold_out=hold_out
    )
    _say_how_to_use(catalogue, pipeline, model)


def adapt(
    pipeline: PipelineArgument,
    folders: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[FOLDER]...", help="Labelled folders; with none, the database's reviewed outlines."),
    ] = None,
    camera: Annotated[
        str | None,
        typer.Option("--camera", "--folder", metavar="NAME", help="Only the reviewed outlines from this source."),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**31, help="Decides which people are tried together.")] = 0,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Fit a pipeline to your graders' outlines, in seconds and without PyTorch."""
    from ocupipe.training import fitting
    from ocupipe.training.labelled import read_labelled

    if folders and camera:
        raise UsageError("--camera chooses among the database's outlines; leave out either it or the folders")
    catalogue = open_catalogue(load_config(config))
    subject, subjects = fitting.adaptable_subject(catalogue, pipeline), catalogue.registry.subjects
    with ExitStack() as stack:
        sets = [read_labelled(folder, "train", subjects) for folder in folders or ()] or [
            read_labelled(stack.enter_context(_reviewed(config, subject, camera)), "all", subjects)
        ]
        adaptation = fitting.adapt(catalogue, pipeline, sets, seed=seed)
    model = None if adaptation.objection else catalogue.get(pipeline).own_model
    if as_json:
        say_json(asdict(adaptation) | {"model": model and str(model)})
    elif adaptation.figures:
        say(f"{pipeline} on {adaptation.images} images of {adaptation.people} people, cross-validated by person")
        say(f"  {'':<20}{'before':>9}{'after':>9}")
        for name, values in adaptation.figures.items():
            say(f"  {name:<20}" + "".join(f"{'-' if value is None else f'{value:.3f}':>9}" for value in values))
    if model is None:
        typer.echo(f"ocupipe: nothing was written: {adaptation.objection}", err=True)
        raise typer.Exit(1)
    if not as_json:
        _say_how_to_use(catalogue, pipeline, model)


@contextmanager
def _reviewed(config: Path | None, subject: str, camera: str | None) -> Iterator[Path]:
    """The database's accepted and corrected outlines, as a labelled folder that lasts no longer than it is needed."""
    from ocupipe.clinic import Clinic
    from ocupipe.clinic.reporting import export
    from ocupipe.model.filters import Filters

    with tempfile.TemporaryDirectory(prefix="ocupipe-") as scratch:
        with Clinic.open(config) as clinic:
            export(clinic, Path(scratch, "reviewed"), "labelled", Filters(subject=subject, folder=camera))
        yield Path(scratch, "reviewed")


def _say_how_to_use(catalogue: PipelineCatalogue, pipeline: str, model: Path) -> None:
    say(f"Wrote the model to {model}")
    if pipeline in catalogue.registry.pipelines:
        say(f"{pipeline} keeps its shipped model. To use the new one, add this under `pipelines` in the config:")
        say(f"  my-{pipeline}: {{extends: {pipeline}, model: models/{pipeline}}}")
        pipeline = f"my-{pipeline}"
    say(f"Give a folder `pipeline: {pipeline}` in the config; `ocupipe reprocess` then measures its older images too.")


def evaluate(
    pipeline: PipelineArgument,
    folders: FoldersArgument,
    split: Annotated[str, typer.Option(help="The split to score, or `all`.")] = "test",
    hold_out: Annotated[
        float, typer.Option(min=0, max=0.9, help="Score only the people that `train --hold-out` left out.")
    ] = 0,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the plots go.")] = Path("evaluation"),
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Score a pipeline against the labels in labelled folders."""
    chosen = open_catalogue(load_config(config)).ready(pipeline)
    from ocupipe.training import evaluation
    from ocupipe.training.labelled import read_labelled

    sets = [read_labelled(folder, "train" if hold_out else split, chosen.registry.subjects) for folder in folders]
    for labelled in (s.part(hold_out, held_out=True) if hold_out else s for s in sets):
        figures, plots = evaluation.evaluate(chosen, labelled, out / pipeline)
        if as_json:
            say_json({"set": labelled.name, **figures, "plots": list(map(str, plots))})
            continue
        say(f"{pipeline} on {labelled.name}")
        for name, value in figures.items():
            say(f"  {name:<30}{value:>9.{0 if name == 'images' else 4}f}")
        for plot in plots:
            say(f"  plot: {plot}")

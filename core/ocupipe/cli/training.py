"""`ocupipe train`, `ocupipe adapt` and `ocupipe evaluate`."""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from ocupipe.config import load_config
from ocupipe.console import ConfigOption, JsonOption, cell_text, open_catalogue, say, say_json
from ocupipe.errors import UsageError
from ocupipe.plugin.pipelines import PipelineCatalogue

PipelineArgument = Annotated[str, typer.Argument(metavar="PIPELINE")]
FoldersArgument = Annotated[list[Path], typer.Argument(metavar="FOLDER...", help="Labelled folders.")]


def train(
    pipeline: PipelineArgument,
    folders: FoldersArgument,
    seed: Annotated[int, typer.Option(min=0, max=2**31, help="The same seed and images give the same model.")] = 0,
    steps: Annotated[int | None, typer.Option(min=1, help="For a network: the number of batches to train on.")] = None,
    from_scratch: Annotated[
        bool,
        typer.Option("--from-scratch", help="For a network: do not continue from the inherited model."),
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
        typer.Argument(
            metavar="[FOLDER]...", help="Labelled folders. By default, the reviewed outlines in the database."
        ),
    ] = None,
    camera: Annotated[
        str | None,
        typer.Option("--camera", "--folder", metavar="NAME", help="Use only the reviewed outlines from this source."),
    ] = None,
    seed: Annotated[
        int, typer.Option(min=0, max=2**31, help="The seed that divides people into cross-validation folds.")
    ] = 0,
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
        if folders:
            sets = [read_labelled(folder, "train", subjects) for folder in folders]
        else:
            sets = [read_labelled(stack.enter_context(_reviewed(config, subject, camera)), "all", subjects)]
        adaptation = fitting.adapt(catalogue, pipeline, sets, seed=seed)
    model = None if adaptation.objection else catalogue.get(pipeline).own_model
    if as_json:
        say_json(asdict(adaptation) | {"model": model and str(model)})
    elif adaptation.figures:
        say(f"{pipeline} on {adaptation.images} images of {adaptation.people} people, cross-validated by person")
        say(f"  {'':<20}{'before':>9}{'after':>9}")
        for name, values in adaptation.figures.items():
            say(f"  {name:<20}" + "".join(f"{cell_text(value):>9}" for value in values))
    if model is None:
        typer.echo(f"ocupipe: nothing was written: {adaptation.objection}", err=True)
        raise typer.Exit(1)
    if not as_json:
        _say_how_to_use(catalogue, pipeline, model)


@contextmanager
def _reviewed(config: Path | None, subject: str, camera: str | None) -> Iterator[Path]:
    """Export the accepted and corrected outlines as a temporary labelled folder."""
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
    diagnosis: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="The column of labels.csv that holds 1 or 0. [default: glaucoma]"),
    ] = None,
    measurement: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The measurement whose thresholds are scored. [default: the main one]"),
    ] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the plots.")] = Path("evaluation"),
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Score a pipeline against the masks, diagnoses or category labels in labelled folders."""
    chosen = open_catalogue(load_config(config)).ready(pipeline)
    from ocupipe.cli.evaluation_output import evaluation_json, print_evaluation
    from ocupipe.training.evaluation import categories_of_pipeline, evaluate_all_labels
    from ocupipe.training.labelled import DEFAULT_DIAGNOSIS, read_labelled

    column = (diagnosis or DEFAULT_DIAGNOSIS).lower()
    label_columns = [column, *(quantity.name for quantity in categories_of_pipeline(chosen))]
    sets = []
    for folder in folders:
        labelled = read_labelled(folder, "train" if hold_out else split, chosen.registry.subjects, label_columns)
        if (diagnosis or measurement) and not any(example.labels.get(column) for example in labelled.examples):
            raise UsageError(
                f"{folder / 'labels.csv'} has no diagnosis in a column {column!r}; name it with --diagnosis"
            )
        sets.append(labelled.part(hold_out, held_out=True) if hold_out else labelled)
    for labelled in sets:
        with redirect_stdout(sys.stderr):  # a plugin may print
            evaluation = evaluate_all_labels(chosen, labelled, out / pipeline, column, measurement)
        if as_json:
            say_json({"set": labelled.name, **evaluation_json(evaluation)})
        else:
            say(f"{pipeline} on {labelled.name}")
            print_evaluation(evaluation)

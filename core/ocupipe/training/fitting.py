"""Runs a method's training or adapting, and replaces the model only if that succeeds."""

from __future__ import annotations

import hashlib
import json
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ocupipe.errors import UsageError
from ocupipe.files import lies_in
from ocupipe.plugin import model_folder
from ocupipe.plugin.pipelines import PipelineCatalogue
from ocupipe.plugin.training_data import Adaptation, LabelledSet, TrainingRun


def train(
    catalogue: PipelineCatalogue,
    name: str,
    sets: Sequence[LabelledSet],
    *,
    seed: int = 0,
    steps: int | None = None,
    from_scratch: bool = False,
    hold_out: float = 0,
) -> Path:
    """Train a pipeline and return the folder of its new model."""
    pipeline = catalogue.get(name)
    method, target = pipeline.method, pipeline.own_model
    inputs = method.model_inputs()
    if inputs is None:
        raise UsageError(f"the pipeline {name} has nothing to train")
    _check_target(catalogue, target)
    held_out = [replace(s, examples=[e for e in s.examples if e.held_out(hold_out)]) for s in sets]
    sets = [labelled.part(hold_out, held_out=False) for labelled in sets]
    start = None if from_scratch else _nearest_model(catalogue, name)
    facts = {"sets": [[labelled.name, len(labelled.examples)] for labelled in sets], "hold_out": hold_out, "seed": seed}
    same_run = [facts, steps, start and model_folder.digest(start), [str(e.image) for s in sets for e in s.examples]]
    work = target.with_name(f".{target.name}.training")
    checkpoint = work / f"{hashlib.sha256(json.dumps(same_run).encode()).hexdigest()[:16]}.checkpoint"
    fresh = _emptied(work / "new")
    facts |= method.train(sets, TrainingRun(fresh, checkpoint, seed, steps, start, held_out))
    model_folder.write_manifest(fresh, method.name, inputs, facts)
    _put_in_place(fresh, target)
    shutil.rmtree(work)
    return target


def adaptable_subject(catalogue: PipelineCatalogue, name: str) -> str:
    """Return the modality whose outlines the pipeline can be adapted to."""
    if subject := catalogue.get(name).method.adapts_to:
        return subject
    able = [other for other in catalogue.registry.pipelines if catalogue.get(other).method.adapts_to]
    names = " and ".join(able) or "none"
    raise UsageError(f"the pipeline {name} cannot be adapted; {names} can, as can pipelines that extend it")


def adapt(catalogue: PipelineCatalogue, name: str, sets: Sequence[LabelledSet], *, seed: int = 0) -> Adaptation:
    """Fit a pipeline's model to outlines. Unless there is an objection, the result replaces its `own_model`."""
    subject, pipeline = adaptable_subject(catalogue, name), catalogue.get(name)
    sets, target = [labelled.expect(subject) for labelled in sets], pipeline.own_model
    _check_target(catalogue, target)
    # The model in use, so that fine-tuning is kept; or the parent's, if this pipeline has no model yet.
    start = pipeline.model if _holds_model(pipeline.model) else _nearest_model(catalogue, name)
    if start is None:
        raise UsageError(f"the pipeline {name} has no model to adapt; train it first")
    method = pipeline.method.model_copy(update={"model": start})
    inputs = method.model_inputs() or {}
    model_folder.verify(start, method.name, inputs)
    facts: dict[str, object] = {"sets": [[labelled.name, len(labelled.examples)] for labelled in sets], "seed": seed}
    with tempfile.TemporaryDirectory(prefix="ocupipe-") as scratch:
        fresh = _emptied(Path(scratch, "new"))
        adaptation = method.adapt(sets, TrainingRun(fresh, Path(scratch, "checkpoint"), seed, None, start))
        if adaptation.objection is None:
            facts |= {"adapted_from": model_folder.digest(start), "cross_validated": adaptation.figures}
            model_folder.write_manifest(fresh, method.name, inputs, facts)
            work = _emptied(target.with_name(f".{target.name}.adapting"))
            _put_in_place(Path(shutil.copytree(fresh, work / "new")), target)
            shutil.rmtree(work)
    return adaptation


def _emptied(folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


def _put_in_place(fresh: Path, target: Path) -> None:
    if target.exists():
        previous = fresh.with_name("previous")
        shutil.rmtree(previous, ignore_errors=True)
        target.rename(previous)
    fresh.rename(target)


def _holds_model(folder: Path | None) -> bool:
    return folder is not None and (folder / model_folder.MANIFEST).exists()


def _check_target(catalogue: PipelineCatalogue, target: Path) -> None:
    for shipped in catalogue.registry.pipelines.values():
        if "model" in shipped and lies_in(target, Path(shipped["model"])):
            raise UsageError(f"{target} is a shipped model; give the pipeline a `model` folder of its own")
    if target.exists():
        present = {file.name for file in target.iterdir()} if target.is_dir() else {target.name}
        if _holds_model(target):
            present -= {model_folder.MANIFEST, *model_folder.read_manifest(target)["files"]}
        if present:
            raise UsageError(f"{target} holds files that are not a model's; name an empty folder as `model`")


def _nearest_model(catalogue: PipelineCatalogue, name: str | None) -> Path | None:
    """The model of the closest pipeline that this one extends, or a shipped pipeline's own."""
    if name in catalogue.config.pipelines:
        name = catalogue.config.pipelines[name].get("extends")
    if name is None:
        return None
    model = catalogue.get(name).model
    if _holds_model(model):
        return model
    return _nearest_model(catalogue, name) if name in catalogue.config.pipelines else None

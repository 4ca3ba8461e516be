"""What `ocupipe check` does with the pipelines: it runs each of the user's own models once."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

from ocupipe.errors import Ungradable, UsageError
from ocupipe.plugin import model_folder
from ocupipe.plugin.pipelines import BRING_A_MODEL, Pipeline, PipelineCatalogue, Untrained


def check_pipelines(catalogue: PipelineCatalogue) -> Iterator[str]:
    """Yield notes for the user. Raise UsageError if a pipeline that the config uses or defines cannot run."""
    in_use = catalogue.config.pipelines_in_use
    for name in dict.fromkeys([*in_use, *catalogue.valid_pipelines_of_config]):
        try:
            pipeline = catalogue.ready(name)
        except Untrained as error:
            if name in in_use:
                raise
            yield f"Warning: {error}"
            continue
        if _has_own_model(pipeline, catalogue):
            _run_on_samples(pipeline)
            yield from _stages_on_another_model(pipeline)
        for part in pipeline.method.parts():
            yield from (f"{name}: {note}" for note in part.notes())


def _has_own_model(pipeline: Pipeline, catalogue: PipelineCatalogue) -> bool:
    shipped = {folder for name in catalogue.registry.built_in_pipelines for folder in catalogue.get(name).model_folders}
    return not shipped.issuperset(pipeline.model_folders)


def _run_on_samples(pipeline: Pipeline) -> None:
    samples = [subject.sample() for subject in pipeline.registry.subjects.values()]
    for photo, _ in filter(None, samples):
        try:
            with suppress(Ungradable):
                pipeline.findings(photo)
        except Exception as error:
            cause = " ".join(f"{type(error).__name__}: {error}".split())
            raise UsageError(
                f"the pipeline {pipeline.name} fails on a sample image, so its model may not fit the method "
                f"{pipeline.method.name} ({cause}). {BRING_A_MODEL}"
            ) from None


def _stages_on_another_model(pipeline: Pipeline) -> Iterator[str]:
    """A gate or a stage has its own `model`, which does not follow the pipeline's."""
    reported = set()
    for part in pipeline.method.parts():
        if part.kind == "method" or "model" in part.model_fields_set or (part.kind, part.name) in reported:
            continue
        for folder in part.model_folders():
            if folder == pipeline.model or not (folder / model_folder.MANIFEST).exists():
                continue
            if model_folder.read_manifest(folder)["method"] == pipeline.method.name:
                reported.add((part.kind, part.name))
                yield (
                    f"Note: the pipeline {pipeline.name} measures with the model in {pipeline.model}, but its "
                    f"{part.kind} {part.name} still uses the shipped model. To change that, give that "
                    f"{part.kind} as {{use: {part.name}, model: FOLDER}}."
                )

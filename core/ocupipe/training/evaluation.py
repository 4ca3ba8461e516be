"""Scores a pipeline against labelled images."""

from __future__ import annotations

from pathlib import Path

from ocupipe.errors import Ungradable
from ocupipe.model.findings import Finding
from ocupipe.model.image import Photo
from ocupipe.plugin.pipelines import Pipeline
from ocupipe.plugin.training_data import LabelledSet
from ocupipe.progress import track


def evaluate(
    pipeline: Pipeline, labelled: LabelledSet, plots: Path | None = None
) -> tuple[dict[str, float], list[Path]]:
    """The figures, and the plots written into the folder `plots`. `measured` is the share that got a result."""
    scorer = pipeline.method.scorer(labelled) or pipeline.registry.subjects[labelled.subject].scorer()
    measured = 0
    for example in track(labelled.examples, f"Evaluating {labelled.name}"):
        pixels, truth = example.load()
        try:
            finding, *others = pipeline.findings(Photo(pixels))
        except Ungradable:
            continue
        if isinstance(finding, Finding) and finding.subject == labelled.subject and not others:
            measured += 1
            scorer.add(example, truth, finding)
    figures = {"images": len(labelled.examples), "measured": measured / len(labelled.examples), **scorer.figures()}
    return figures, scorer.plot(plots / labelled.name) if plots else []

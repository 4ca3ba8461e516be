"""Scores a method against labelled images."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

from ocupipe.errors import Ungradable
from ocupipe.labelled import Example, LabelledSet
from ocupipe.plugin import Method
from ocupipe.progress import track
from ocupipe.values import Array, Finding, Photo, Subject


class Scorer(Protocol):
    def add(self, example: Example, truth: Array, finding: Finding) -> None:
        """Take in one measured image and its labelled mask."""

    def figures(self) -> Mapping[str, float]:
        """The scores over all that were added."""

    def plot(self, stem: Path) -> list[Path]:
        """Write any plots to files whose names begin with `stem`."""


def default_scorer(subject: Subject) -> Scorer:
    from ocupipe.evaluation.fundus import FundusScorer
    from ocupipe.evaluation.infrared import InfraredScorer

    return FundusScorer() if subject == "fundus" else InfraredScorer()


def evaluate(method: Method, labelled: LabelledSet, plots: Path | None = None) -> tuple[dict[str, float], list[Path]]:
    """The figures, and the plots written into the folder `plots`. `measured` is the share that got a result."""
    scorer, measured = method.scorer(labelled), 0
    for example in track(labelled.examples, f"Evaluating {labelled.name}"):
        pixels, truth = example.load()
        try:
            finding = method.measure(Photo(pixels))
        except Ungradable:
            continue
        if finding.subject == labelled.subject:
            measured += 1
            scorer.add(example, truth, finding)
    figures = {"images": len(labelled.examples), "measured": measured / len(labelled.examples), **scorer.figures()}
    return figures, scorer.plot(plots / labelled.name) if plots else []

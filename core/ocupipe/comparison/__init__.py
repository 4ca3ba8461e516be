"""Runs two pipelines on the same images, and keeps what a page on their differences needs."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from ocupipe.analysis import Outcome
from ocupipe.batch import Entry, Listing, in_order, record_of
from ocupipe.config import Config
from ocupipe.errors import UsageError
from ocupipe.evaluation import Scorer, default_scorer
from ocupipe.labelled import Example, read_labelled
from ocupipe.pipelines import Pipeline
from ocupipe.pool import open_pool
from ocupipe.progress import track
from ocupipe.values import Finding, Measurement, Subject

_MOST_SHOWN = 8
_HEADLINES = ("vcdr", "pupil_iris_ratio")
Record = Mapping[str, Any]


@dataclass(frozen=True)
class Disagreement:
    measurement: str
    size: float
    records: Sequence[Record]
    overlays: Sequence[bytes]


@dataclass
class Accuracy:
    """How each of the two pipelines fares on one split of a labelled folder."""

    scorers: Sequence[Scorer]
    images: int = 0
    measured: list[int] = field(default_factory=lambda: [0, 0])


@dataclass
class Comparison:
    pipelines: Sequence[Pipeline]
    config: Config
    pairs: list[Sequence[Record]] = field(default_factory=list)
    """Each image's two records, as `ocupipe run --json` has them, with `seconds` and without shapes."""
    largest: dict[str, list[Disagreement]] = field(default_factory=lambda: defaultdict(list))
    accuracy: dict[tuple[str, str], Accuracy] = field(default_factory=dict)


@dataclass(frozen=True)
class _Label:
    folder: str
    subject: Subject
    example: Example


def compare_paths(
    paths: Sequence[Path], pipelines: Sequence[Pipeline], config: Config, workers: int | None
) -> Comparison:
    comparison, labels = Comparison(pipelines, config), dict(_labels_near(paths))
    masks = {os.path.realpath(label.example.mask or "") for label in labels.values()}
    entries = [entry for entry in Listing(paths) if os.path.realpath(entry.file) not in masks][::-1]
    # Popped, so that no entry's pictures are held once it has been dealt with.
    count, remaining = len(entries), (entries.pop() for _ in range(len(entries)))
    with open_pool(config, pipelines, workers) as pool:
        for entry in track(in_order(remaining, pipelines, pool, config, draw=True), "Comparing", count):
            if entry.outcomes[0].status != "skipped":
                _add(comparison, entry, labels.get(os.path.realpath(entry.file)))
    if not comparison.pairs:
        raise UsageError(f"there is no image in {', '.join(map(str, paths))}")
    return comparison


def _labels_near(paths: Sequence[Path]) -> Iterator[tuple[str, _Label]]:
    """A path may be a labelled folder, its folder of images, or one of those images."""
    folders = {folder for path in map(Path.resolve, paths) for folder in (path, path.parent, path.parent.parent)}
    for folder in sorted(folders):
        if (folder / "labels.csv").is_file():
            try:
                labelled = read_labelled(folder, "all")
            except UsageError:
                if (folder / "masks").is_dir() and any((folder / "masks").iterdir()):
                    raise
                continue  # some other table of that name
            for example in labelled.examples:
                yield os.path.realpath(example.image), _Label(labelled.name, labelled.subject, example)


def _add(comparison: Comparison, entry: Entry, label: _Label | None) -> None:
    outcomes = [entry.outcomes[0], entry.outcomes[1]]
    records = [
        record_of(entry, outcome, pipeline, comparison.config, None) | {"seconds": outcome.seconds, "shapes": {}}
        for outcome, pipeline in zip(outcomes, comparison.pipelines, strict=True)
    ]
    comparison.pairs.append(records)
    first, second = (outcome.measurements for outcome in outcomes)
    for name in (*_HEADLINES, *first):
        if (one := first.get(name)) is not None and (other := second.get(name)) is not None:
            overlays = [outcome.artifacts["overlay"].content for outcome in outcomes]
            largest = [*comparison.largest[name], Disagreement(name, abs(other - one), records, overlays)]
            comparison.largest[name] = sorted(largest, key=lambda each: -each.size)[:_MOST_SHOWN]
            break
    if label:
        _score(comparison, label, outcomes)


def _score(comparison: Comparison, label: _Label, outcomes: Sequence[Outcome]) -> None:
    part = label.folder, label.example.split
    if part not in comparison.accuracy:
        comparison.accuracy[part] = Accuracy([default_scorer(label.subject) for _ in outcomes])
    accuracy, truth = comparison.accuracy[part], label.example.load_mask()
    accuracy.images += 1
    for side, outcome in enumerate(outcomes):
        if outcome.subject == label.subject and "mask" in outcome.artifacts:
            mask = cv2.imdecode(np.frombuffer(outcome.artifacts["mask"].content, np.uint8), cv2.IMREAD_GRAYSCALE)
            if mask is None or mask.shape != truth.shape:
                raise UsageError(f"{label.example.mask} is not of its image's size")
            values = [Measurement(*named) for named in outcome.measurements.items()]
            accuracy.scorers[side].add(label.example, truth, Finding(label.subject, values, mask=mask))
            accuracy.measured[side] += 1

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

from ocupipe.config import Config
from ocupipe.engine.batch import Entry, Listing, in_order, result_lines
from ocupipe.engine.outcome import EyeOutcome
from ocupipe.engine.pool import open_pool
from ocupipe.errors import UsageError
from ocupipe.model.findings import Finding
from ocupipe.model.quantities import Measurement
from ocupipe.plugin.pipelines import Pipeline
from ocupipe.plugin.subject import Subject
from ocupipe.plugin.training_data import Example, Scorer
from ocupipe.progress import track
from ocupipe.training.labelled import read_labelled

_MOST_SHOWN = 8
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
    images: int = 0
    pairs: list[Sequence[Record]] = field(default_factory=list)
    """Each finding's two records, as `ocupipe run --json` has them, with `seconds` and without shapes."""
    largest: dict[str, list[Disagreement]] = field(default_factory=lambda: defaultdict(list))
    accuracy: dict[tuple[str, str], Accuracy] = field(default_factory=dict)


@dataclass(frozen=True)
class _Label:
    folder: str
    subject: str
    example: Example


def compare_paths(
    paths: Sequence[Path], pipelines: Sequence[Pipeline], config: Config, workers: int | None
) -> Comparison:
    comparison, labels = Comparison(pipelines, config), dict(_labels_near(paths, pipelines[0].registry.subjects))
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


def _labels_near(paths: Sequence[Path], subjects: Mapping[str, Subject]) -> Iterator[tuple[str, _Label]]:
    """A path may be a labelled folder, its folder of images, or one of those images."""
    folders = {folder for path in map(Path.resolve, paths) for folder in (path, path.parent, path.parent.parent)}
    for folder in sorted(folders):
        if (folder / "labels.csv").is_file():
            try:
                labelled = read_labelled(folder, "all", subjects)
            except UsageError:
                if (folder / "masks").is_dir() and any((folder / "masks").iterdir()):
                    raise
                continue  # some other table of that name
            for example in labelled.examples:
                yield os.path.realpath(example.image), _Label(labelled.name, labelled.subject, example)


def _add(comparison: Comparison, entry: Entry, label: _Label | None) -> None:
    comparison.images += 1
    sides = []
    for place, pipeline in enumerate(comparison.pipelines):
        outcome = entry.outcomes[place]
        records = result_lines(entry, outcome, pipeline, comparison.config)
        timed = [dict(record) | {"seconds": outcome.seconds, "shapes": {}} for record in records]
        sides.append({eye.position: (eye, record) for eye, record in zip(outcome.eyes, timed, strict=True)})
    for position in dict.fromkeys([*sides[0], *sides[1]]):
        if position or not any(map(any, sides)):
            both = [side.get(position) or _lacking(*next(iter(side.values()))) for side in sides]
            _add_pair(comparison, [eye for eye, _ in both], [record for _, record in both])
    if label:
        _score(comparison, label, [entry.outcomes[place].eyes[0] for place in (0, 1)])


def _lacking(eye: EyeOutcome, record: dict[str, Any]) -> tuple[EyeOutcome, dict[str, Any]]:
    """Stands in for an eye that only the other pipeline tells apart, so that two different eyes are never compared."""
    if eye.status == "measured":
        eye = EyeOutcome("ungradable", "This pipeline does not tell the picture's eyes apart.")
    return eye, record | {"status": eye.status, "reason": eye.reason, "measurements": {}}


def _add_pair(comparison: Comparison, eyes: Sequence[EyeOutcome], records: Sequence[Record]) -> None:
    comparison.pairs.append(records)
    first, second = ({name: value for name, value in eye.measurements.items() if value is not None} for eye in eyes)
    quantity_catalogue, shared = (
        comparison.pipelines[0].registry.quantity_catalogue,
        [name for name in first if name in second],
    )
    for name in [quantity.name for quantity in quantity_catalogue.shown(dict.fromkeys(shared), "lead")[:1]]:
        overlays = [eye.artifacts["overlay"].content for eye in eyes]
        largest = [*comparison.largest[name], Disagreement(name, abs(second[name] - first[name]), records, overlays)]
        comparison.largest[name] = sorted(largest, key=lambda each: -each.size)[:_MOST_SHOWN]


def _score(comparison: Comparison, label: _Label, outcomes: Sequence[EyeOutcome]) -> None:
    part = label.folder, label.example.split
    if part not in comparison.accuracy:
        comparison.accuracy[part] = Accuracy(
            [each.registry.subjects[label.subject].scorer() for each in comparison.pipelines]
        )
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

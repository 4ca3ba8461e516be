"""Pairs the results of two pipelines on the same images, with their scores against any labels or corrections."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from ocupipe.config import Config
from ocupipe.engine.batch import Entry, Listing, in_order, result_lines
from ocupipe.engine.lines import Line, categories_of, numbers_of
from ocupipe.engine.outcome import EyeOutcome
from ocupipe.engine.pool import open_pool
from ocupipe.errors import UsageError
from ocupipe.geometry import Window, filled, line_of
from ocupipe.model.catalogue import QuantityCatalogue
from ocupipe.model.findings import Finding
from ocupipe.model.quantities import Measurement, Quantity
from ocupipe.model.shapes import Ellipse, shape_from_json
from ocupipe.plugin.pipelines import Pipeline
from ocupipe.plugin.training_data import Example, LabelledSet
from ocupipe.progress import track
from ocupipe.training.evaluation import categories_of_pipeline
from ocupipe.training.labelled import DEFAULT_DIAGNOSIS, NoLabels, diagnosis_of, label_of, read_labelled

_MOST_DISAGREEMENTS = 8
_OVERLAP_SIZE = 256  # pixels across the grid on which two shapes are compared
Scores = Mapping[str, float]


class Reference(NamedTuple):
    """What scores are measured against: a labelled folder and its split, or the graders' results."""

    name: str
    split: str | None = None


GRADERS_CORRECTIONS = Reference("corrected")
GRADERS_REVIEWS = Reference("accepted or corrected")


@dataclass(frozen=True)
class Pair:
    """The two pipelines' results for one eye in one image."""

    lines: Sequence[Line]
    person: str
    references: Sequence[Reference] = ()
    scores: Sequence[Scores] = ({}, {})
    """Each pipeline's scores against the reference. Empty if it did not measure the image."""
    positive: bool | None = None
    """The labelled diagnosis."""


@dataclass(frozen=True)
class Disagreement:
    size: float
    lines: Sequence[Line]
    overlays: Sequence[bytes | Path | None]


@dataclass
class Comparison:
    quantity_catalogue: QuantityCatalogue
    pairs: list[Pair] = field(default_factory=list)
    seconds: tuple[list[float], list[float]] = field(default_factory=lambda: ([], []))
    """The time that each pipeline took for each image that it measured. Stored results have none."""
    largest: dict[str, list[Disagreement]] = field(default_factory=dict)
    """The largest disagreements in the main measurement, by its name."""

    @property
    def images(self) -> int:
        return len({(pair.lines[0]["file"], pair.lines[0]["sha256"]) for pair in self.pairs})

    def add(self, pair: Pair, overlays: Sequence[bytes | Path | None]) -> None:
        self.pairs.append(pair)
        first, second = (_known_numbers(line) for line in pair.lines)
        shared = self.quantity_catalogue.shown(dict.fromkeys(name for name in first if name in second), "lead")
        if shared:
            name = shared[0].name
            found = [*self.largest.get(name, []), Disagreement(abs(second[name] - first[name]), pair.lines, overlays)]
            self.largest[name] = sorted(found, key=lambda each: -each.size)[:_MOST_DISAGREEMENTS]


def _known_numbers(line: Line) -> dict[str, float]:
    if line["status"] != "measured":
        return {}
    return {name: value for name, value in numbers_of(line).items() if value is not None}


def _paired_by_eye(first: Sequence[Line], second: Sequence[Line]) -> Iterator[list[Line]]:
    """Pair the lines of one image, so that two different eyes are never compared."""
    sides = [{line["position"]: line for line in lines} for lines in (first, second)]
    positions = sorted({position for side in sides for position in side if position})
    for position in positions or [None]:
        yield [side.get(position) or _line_for_missing_eye(next(iter(side.values()))) for side in sides]


def _line_for_missing_eye(other: Line) -> Line:
    if other["status"] != "measured":
        return other
    reason = "This pipeline does not tell the image's eyes apart."
    return {**other, "status": "ungradable", "reason": reason, "measurements": {}, "shapes": {}}


def compare_lines(
    first: Sequence[Line], second: Sequence[Line], reference: Sequence[Line], quantity_catalogue: QuantityCatalogue
) -> Comparison:
    """Compare stored results on the images that both pipelines have.

    `first` and `second` are the pipelines' own results, before any correction. `reference` holds the results that a
    grader accepted or corrected, as the grader left them; its key `review` says which.
    """
    by_image: dict[str, tuple[list[Line], list[Line]]] = defaultdict(lambda: ([], []))
    for side, lines in enumerate((first, second)):
        for line in lines:
            if line["status"] != "skipped":
                by_image[line["sha256"]][side].append(line)
    graded: dict[tuple[str, str | None], list[Line]] = defaultdict(list)
    for line in reference:
        graded[line["sha256"], line["position"]].append(line)
    comparison = Comparison(quantity_catalogue)
    for sha256, sides in by_image.items():
        for lines in _paired_by_eye(*sides) if all(sides) else ():
            person = lines[0]["patient"] or sha256
            pair = Pair(lines, person)
            if truths := graded.get((sha256, lines[0]["position"] or lines[1]["position"])):
                truth = max(truths, key=lambda each: each["review"] == "corrected")
                references = [GRADERS_REVIEWS]
                if truth["review"] == "corrected":
                    references.append(GRADERS_CORRECTIONS)
                pair = Pair(
                    lines, person, references, [_against_grader(each, truth, quantity_catalogue) for each in lines]
                )
            overlays = [line.get("artifacts", {}).get("overlay") for line in lines]
            comparison.add(pair, [Path(overlay) if overlay else None for overlay in overlays])
    if not comparison.pairs:
        raise UsageError("no stored image has a result from both pipelines; list one as a folder's `shadow`")
    return comparison


def _against_grader(line: Line, truth: Line, quantity_catalogue: QuantityCatalogue) -> Scores:
    if line["status"] != "measured":
        return {}
    scores = {}
    ours, theirs = _known_numbers(line), _known_numbers(truth)
    # A classifier's probabilities are no measurement of the eye, so a grader gives no true value for them.
    probabilities = tuple(f"{name}_probability" for name in categories_of(line))
    shared = [name for name in theirs if name in ours and not name.startswith(probabilities)]
    for quantity in quantity_catalogue.ranked(shared, "headline"):
        scores[f"{quantity.name}_error"] = abs(ours[quantity.name] - theirs[quantity.name])
        scores[f"{quantity.name}_bias"] = ours[quantity.name] - theirs[quantity.name]
    for name, label in categories_of(truth).items():
        if name in line["measurements"]:
            scores[f"{name}_accuracy"] = float(line["measurements"][name] == label)
    for name in truth["shapes"]:
        if name in line["shapes"] and (dice := _dice(line["shapes"][name], truth["shapes"][name])) is not None:
            scores[f"{name}_dice"] = dice
    return scores


def _dice(*as_json: Line | None) -> float | None:
    """The overlap of two closed shapes, which is 0 if one is absent. None if neither is a closed shape."""
    shapes = [shape_from_json(each) for each in as_json if each]
    closed = [shape for shape in shapes if isinstance(shape, Ellipse)]
    if len(closed) < 2:
        return 0.0 if closed else None
    points = np.concatenate([line_of(shape) for shape in closed])
    x, y = (points.min(axis=0) + points.max(axis=0)) / 2
    window = Window.around(x, y, np.ptp(points, axis=0).max() / _OVERLAP_SIZE, _OVERLAP_SIZE, _OVERLAP_SIZE)
    one, other = (filled(window.from_image(shape), (_OVERLAP_SIZE, _OVERLAP_SIZE)) for shape in closed)
    return float(2 * (one & other).sum() / max(one.sum() + other.sum(), 1))


def compare_paths(
    paths: Sequence[Path], pipelines: Sequence[Pipeline], config: Config, workers: int | None
) -> Comparison:
    """Run both pipelines on the files. Those in a labelled folder are also scored against its labels."""
    comparison = Comparison(pipelines[0].quantity_catalogue)
    labels = {
        os.path.realpath(example.image): (labelled, example)
        for labelled in _labelled_folders_near(paths, pipelines)
        for example in labelled.examples
    }
    masks = {os.path.realpath(example.mask) for _, example in labels.values() if example.mask}
    files = [(entry.file, entry.below) for entry in Listing(paths) if os.path.realpath(entry.file) not in masks]
    entries = (Entry(file, below) for file, below in files)
    with open_pool(config, pipelines, workers) as pool:
        for entry in track(in_order(entries, pipelines, pool, config, draw=True), "Comparing", len(files)):
            if entry.outcomes[0].status != "skipped":
                _add_entry(comparison, entry, pipelines, config, labels.get(os.path.realpath(entry.file)))
    if not comparison.pairs:
        raise UsageError(f"there is no image in {', '.join(map(str, paths))}")
    return comparison


def _categories(pipelines: Sequence[Pipeline]) -> list[Quantity]:
    names = {quantity.name for pipeline in pipelines for quantity in categories_of_pipeline(pipeline)}
    return pipelines[0].quantity_catalogue.ranked(names)


def _labelled_folders_near(paths: Sequence[Path], pipelines: Sequence[Pipeline]) -> Iterator[LabelledSet]:
    """A path may be a labelled folder, its folder of images, or one of those images."""
    columns = [DEFAULT_DIAGNOSIS, *(quantity.name for quantity in _categories(pipelines))]
    folders = {folder for path in map(Path.resolve, paths) for folder in (path, path.parent, path.parent.parent)}
    for folder in sorted(folders):
        if (folder / "labels.csv").is_file():
            with suppress(NoLabels):  # some other table has that name
                yield read_labelled(folder, "all", pipelines[0].registry.subjects, columns)


def _add_entry(
    comparison: Comparison,
    entry: Entry,
    pipelines: Sequence[Pipeline],
    config: Config,
    label: tuple[LabelledSet, Example] | None,
) -> None:
    outcomes = [entry.outcomes[side] for side in (0, 1)]
    sides = []
    for outcome, pipeline, seconds in zip(outcomes, pipelines, comparison.seconds, strict=True):
        # Shapes would take most of the memory, and the page does not need them.
        sides.append([{**line, "shapes": {}} for line in result_lines(entry, outcome, pipeline, config)])
        if outcome.status == "measured":
            seconds.append(outcome.seconds)
    for lines in _paired_by_eye(*sides):
        pair = Pair(lines, lines[0]["patient"] or str(entry.sha256 or entry.file))
        if label and not any(line["position"] for line in lines):
            labelled, example = label
            categories = _categories(pipelines)
            person = f"{labelled.name}/{example.person}" if example.labels.get("subject") else pair.person
            pair = Pair(
                [{**line, "patient": person, "eye": example.eye or line["eye"]} for line in lines],
                person,
                [Reference(labelled.name, example.split)],
                [
                    _against_labels(outcome.eyes[0], pipeline, labelled, example, categories)
                    for outcome, pipeline in zip(outcomes, pipelines, strict=True)
                ],
                diagnosis_of(example, DEFAULT_DIAGNOSIS, categories),
            )
        overlays = []
        for outcome, line in zip(outcomes, lines, strict=True):
            eye = next(eye for eye in outcome.eyes if eye.position == line["position"])
            overlays.append(eye.artifacts["overlay"].content if "overlay" in eye.artifacts else None)
        comparison.add(pair, overlays)


def _against_labels(
    eye: EyeOutcome, pipeline: Pipeline, labelled: LabelledSet, example: Example, categories: Sequence[Quantity]
) -> Scores:
    scores: dict[str, float] = {}
    if example.mask and eye.subject == labelled.subject and "mask" in eye.artifacts:
        truth = example.load_mask()
        mask = cv2.imdecode(np.frombuffer(eye.artifacts["mask"].content, np.uint8), cv2.IMREAD_GRAYSCALE)
        if mask is None or mask.shape != truth.shape:
            raise UsageError(f"{example.mask} is not of its image's size")
        measurements = [Measurement(name, value) for name, value in eye.measurements.items()]
        scorer = pipeline.registry.subjects[labelled.subject].scorer()
        scorer.add(example, truth, Finding(labelled.subject, measurements, mask=mask, apparent_eye=eye.apparent_eye))
        scores.update(scorer.figures())
    for quantity in categories:
        if (label := label_of(example, quantity)) and quantity.name in eye.categories:
            scores[f"{quantity.name}_accuracy"] = float(eye.categories[quantity.name] == label)
    return scores

"""Scores a pipeline against the masks, diagnoses and category labels of a labelled folder."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ocupipe.engine.lines import Line
from ocupipe.errors import Ungradable
from ocupipe.model.findings import Finding, Refusal
from ocupipe.model.image import Array, Photo
from ocupipe.model.quantities import Quantity
from ocupipe.plugin.pipelines import Pipeline
from ocupipe.plugin.training_data import Example, LabelledSet
from ocupipe.progress import track
from ocupipe.training import statistics
from ocupipe.training.labelled import diagnosis_of, label_of
from ocupipe.training.screening import Accuracy, Screening, accuracy, screen
from ocupipe.training.statistics import Estimate
from ocupipe.training.tally import plot_curves


@dataclass(frozen=True)
class Classification:
    """A category against its labels, over the measured images. The arrays hold indices into its `categories`."""

    quantity: Quantity
    labelled: Array
    predicted: Array
    people: Array

    def figures(self) -> dict[str, Estimate]:
        pairs = self.labelled, self.predicted, self.people, len(self.quantity.categories)
        return {
            "accuracy": statistics.proportion(self.labelled == self.predicted, self.people),
            "kappa": statistics.kappa(*pairs),
            "weighted_kappa": statistics.kappa(*pairs, quadratic=True),
        }

    def confusion(self) -> list[list[int]]:
        """A row for each true label, and a column for each predicted one."""
        count = len(self.quantity.categories)
        cells = np.bincount(self.labelled * count + self.predicted, minlength=count**2)
        return list(cells.reshape(count, count).tolist())

    def by_label(self) -> dict[str, Accuracy]:
        return {
            label: accuracy(self.predicted == index, self.labelled == index, self.people)
            for index, label in enumerate(self.quantity.categories)
        }

    def as_json(self) -> dict[str, Any]:
        summary: dict[str, Any] = {"category": self.quantity.name, "images": len(self.labelled)}
        for name, estimate in self.figures().items():
            summary |= estimate.named(name)
        labels = [{"label": label, **row.as_json()} for label, row in self.by_label().items()]
        return summary | {"labels": labels, "confusion": self.confusion()}


class Evaluation(NamedTuple):
    figures: dict[str, float]
    plots: list[Path]
    screening: Screening | None
    classifications: list[Classification]


def categories_of_pipeline(pipeline: Pipeline) -> list[Quantity]:
    declared = {each.name: each for part in pipeline.method.parts() for each in part.declared_quantities()}
    return [quantity for quantity in declared.values() if quantity.categories]


def evaluate(
    pipeline: Pipeline, labelled: LabelledSet, plots: Path | None = None
) -> tuple[dict[str, float], list[Path]]:
    """Return the scores against the masks, and the plots that were written into the folder `plots`."""
    _, figures, files = _measure_and_score(pipeline, labelled, plots)
    return figures, files


def evaluate_all_labels(
    pipeline: Pipeline, labelled: LabelledSet, plots: Path, diagnosis: str, measurement: str | None = None
) -> Evaluation:
    """As `evaluate`, and also against the column `diagnosis` and the columns named after the pipeline's categories."""
    # Read first, so that a mistyped label is reported before the slow work.
    categories = categories_of_pipeline(pipeline)
    labels = [[label_of(example, quantity) for example in labelled.examples] for quantity in categories]
    diagnoses = [diagnosis_of(example, diagnosis, categories) for example in labelled.examples]
    lines, figures, files = _measure_and_score(pipeline, labelled, plots)
    classifications = [
        _classification(quantity, lines, of_quantity)
        for quantity, of_quantity in zip(categories, labels, strict=True)
        if any(of_quantity)
    ]
    for each in classifications:
        for name, estimate in each.figures().items():
            if estimate.value is not None:
                figures[f"{each.quantity.name}_{name}"] = estimate.value
    screening = None
    diagnosed = [line for line, known in zip(lines, diagnoses, strict=True) if known is not None]
    if diagnosed:
        positive = [known for known in diagnoses if known is not None]
        screening = screen(diagnosed, positive, diagnosis, measurement, pipeline.quantity_catalogue)
        if screening.criterion and (auc := screening.by_eye.auc().value) is not None:
            figures.setdefault(f"{screening.criterion.measurement}_auc", auc)
            files.append(_plot_roc(screening, plots / f"{labelled.name}-{diagnosis}-roc.png"))
    return Evaluation(figures, files, screening, classifications)


def _measure_and_score(
    pipeline: Pipeline, labelled: LabelledSet, plots: Path | None
) -> tuple[list[Line], dict[str, float], list[Path]]:
    """The figure `measured` is the share of images that got a result."""
    scorer = None
    if labelled.subject:
        scorer = pipeline.method.scorer(labelled) or pipeline.registry.subjects[labelled.subject].scorer()
    lines = []
    for example in track(labelled.examples, f"Evaluating {labelled.name}"):
        pixels, truth = example.load() if example.mask else (example.load_image(), None)
        result = _one_eye(pipeline, pixels)
        if isinstance(result, Finding) and scorer and truth is not None:
            is_classification = result.mask is None and result.categories
            if result.subject != labelled.subject and not is_classification:
                result = Ungradable("The result is of another modality than the mask.")
            elif not is_classification:
                scorer.add(example, truth, result)
        lines.append(_line(example, pipeline, result))
    measured = sum(line["status"] == "measured" for line in lines)
    figures = {"images": len(lines), "measured": measured / len(lines), **(scorer.figures() if scorer else {})}
    return lines, figures, scorer.plot(plots / labelled.name) if scorer and plots else []


def _one_eye(pipeline: Pipeline, pixels: Array) -> Finding | Refusal | Ungradable:
    try:
        eyes = pipeline.findings(Photo(pixels))
    except Ungradable as refusal:
        return refusal
    return eyes[0] if len(eyes) == 1 else Ungradable("The image shows two eyes, but has the labels of one.")


def _line(example: Example, pipeline: Pipeline, result: Finding | Refusal | Ungradable) -> Line:
    """The keys of a result line that flags and scores need, with the identity from the labels."""
    line = {
        "file": str(example.image),
        "sha256": None,
        "pipeline": pipeline.name,
        "subject": result.subject,
        "patient": example.person,
        "eye": example.eye,
        "position": None,
        "captured_at": None,
        "conflict": None,
    }
    if isinstance(result, Finding):
        measurements = {**result.categories, **result.values}
        return {**line, "status": "measured", "confidence": result.confidence, "measurements": measurements}
    return {**line, "status": "ungradable", "confidence": None, "measurements": result.measurements}


def _classification(quantity: Quantity, lines: Sequence[Line], labels: Sequence[str | None]) -> Classification:
    labelled, predicted, people = [], [], []
    for line, label in zip(lines, labels, strict=True):
        prediction = line["measurements"].get(quantity.name)
        if label and prediction:
            labelled.append(quantity.categories.index(label))
            predicted.append(quantity.categories.index(prediction))
            people.append(line["patient"])
    return Classification(quantity, np.array(labelled, int), np.array(predicted, int), statistics.number_people(people))


def _plot_roc(screening: Screening, file: Path) -> Path:
    from sklearn.metrics import roc_curve

    assert screening.criterion is not None
    curves = {}
    for unit, cases in (("eye", screening.by_eye), ("patient", screening.by_patient)):
        if (auc := cases.auc().value) is not None:
            label = f"{screening.criterion.measurement} by {unit}, AUC {auc:.3f}"
            curves[label] = roc_curve(cases.positive[cases.scored], cases.scores[cases.scored])[:2]
    return plot_curves(file, curves, "1 - specificity", "sensitivity")

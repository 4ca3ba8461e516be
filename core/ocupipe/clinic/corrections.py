"""Turns a grader's outlines or categories into a new analysis, measured in the same way as the pipeline's."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import cv2
import numpy as np

from ocupipe.clinic.session import Clinic
from ocupipe.engine.analysis import eye_outcome
from ocupipe.engine.outcome import EyeOutcome
from ocupipe.errors import UsageError, unknown
from ocupipe.geometry import line_of, radial_offsets
from ocupipe.geometry.placing import Orientation
from ocupipe.model.findings import Finding
from ocupipe.model.image import Array, Photo
from ocupipe.model.results import Result
from ocupipe.model.shapes import SHAPE_TYPES, Ellipse, Outline, Shape, shape_fault, shape_from_json
from ocupipe.plugin.method import Method
from ocupipe.plugin.pipelines import PipelineCatalogue
from ocupipe.plugin.subject import Structure, Subject, measured
from ocupipe.reports.images import pixels_of, stored_finding
from ocupipe.store.analyses import setup_under
from ocupipe.store.results import modality_of_neighbours

_MOST_SPILL = 0.06
_MOST_POINTS = 2000
_ENVELOPE_GRID = 1024
_NEGLIGIBLE_AREA, _MOST_TWISTED_AREA = 0.004, 0.05  # shares of an outline's area


def corrected_outlines(clinic: Clinic, result: Result, drawn: Mapping[str, Any], modality: str | None) -> EyeOutcome:
    pixels = pixels_of(result, clinic.files)
    return eye_outcome(
        measure_outlines(clinic, result, drawn, pixels, modality), pixels, clinic.registry, clinic.catalogue, draw=True
    )


def corrected_categories(clinic: Clinic, result: Result, categories: Mapping[str, str]) -> EyeOutcome:
    """The model's probabilities for a corrected category are left out, because they were for another label."""
    if result.analysis is None or not result.categories:
        raise UsageError("this result has no category to correct")
    for name, label in categories.items():
        if name not in result.categories:
            raise UsageError(unknown("category of this result", name, result.categories))
        if label not in (labels := clinic.catalogue.quantity(name).categories):
            raise UsageError(unknown(f"label of {name}", label, labels))
    earlier = stored_finding(result.analysis, clinic.files)
    probabilities = tuple(f"{name}_probability" for name in categories)
    kept = [each for each in earlier.measurements if not each.name.startswith(probabilities)]
    finding = replace(earlier, categories={**earlier.categories, **categories}, measurements=kept, confidence=None)
    return eye_outcome(finding, pixels_of(result, clinic.files), clinic.registry, clinic.catalogue, draw=True)


def drawable_modalities(clinic: Clinic, result: Result) -> dict[str, Subject]:
    """Return the modalities whose shapes a grader may draw on a result.

    Where the pipeline drew nothing, a drawing must not become a second measurement of the same structures.
    """
    if result.machine is None:
        return {}
    drawable = {name: subject for name, subject in clinic.registry.subjects.items() if subject.structures}
    if result.analysis and result.measured:
        drawable = {name: subject for name, subject in drawable.items() if name == result.modality}
        if result.analysis.shapes:
            return drawable
    if result.categories or not _may_draw(_method_of(clinic, result.pipeline), drawable):
        return {}
    outlined = {
        other.modality
        for other in clinic.results_of(result.capture.id)
        if other.position == result.position and not other.shadow and other.analysis and other.analysis.shapes
    }
    return {name: subject for name, subject in drawable.items() if name not in outlined}


def _may_draw(method: Method | None, drawable: Collection[str]) -> bool:
    """A classifier gives no shapes, and neither does a method whose modalities have none, such as the vessels."""
    if method is None:
        return True
    modalities = method.declared_modalities()
    is_classifier = any(quantity.categories for quantity in method.declared_quantities())
    return not is_classifier and (not modalities or any(name in drawable for name in modalities))


def likely_modality(clinic: Clinic, result: Result) -> str | None:
    """Return the modality that the editor proposes for a result."""
    with clinic.reading() as transaction:
        return result.modality or modality_of_neighbours(transaction, result.key)


def measure_outlines(
    clinic: Clinic, result: Result, drawn: Mapping[str, Any], pixels: Array, modality: str | None = None
) -> Finding:
    """`drawn` gives some or all of the shapes, as in JSON. `modality` is needed if the image was not measured.

    The modality's measurers and the pipeline's run again. Whatever else the method observed is kept.
    """
    before = stored_finding(result.analysis, clinic.files) if result.analysis else None
    earlier = before if result.measured else None
    subject = _modality_to_draw(clinic, result, earlier.subject if earlier else modality)
    shapes = _with_drawn_shapes(subject, result, earlier, drawn, pixels.shape)
    with clinic.reading() as transaction:
        setup = setup_under(transaction, result.fingerprint)
    # Shapes are drawn on the image as the file has it, but they are measured upright.
    upright, size = Orientation.of(setup).inverse, pixels.shape
    photo = Photo(upright.pixels(pixels), setup=setup)
    shapes = dict(upright.finding(Finding(subject.name, [], shapes), size).shapes)
    if fault := subject.shapes_fault(shapes):
        raise UsageError(fault)
    finding = subject.finding(photo, shapes, upright.finding(earlier, size) if earlier else None)
    if before:
        from_outlines = {quantity.name for measurer in subject.own_measurers for quantity in measurer.quantities}
        kept = [each for each in before.measurements if each.name not in from_outlines]
        finding = replace(finding, measurements=kept).with_measurements(finding.measurements)
        side = finding.apparent_eye or before.apparent_eye
        finding = replace(finding, apparent_eye=side, categories=before.categories, quality=before.quality)
    method = _method_of(clinic, result.pipeline)
    finding = measured(photo, finding, method.all_measurers() if method else [])
    position = (result.machine.position or None) if result.machine else None
    return replace(upright.inverse.finding(finding, photo.pixels.shape), position=position)


def _modality_to_draw(clinic: Clinic, result: Result, name: str | None) -> Subject:
    if name not in clinic.registry.subjects:
        raise UsageError(f"the shapes cannot be measured: {unknown('modality', name, clinic.registry.subjects)}")
    drawable = drawable_modalities(clinic, result)
    if name not in drawable:
        raise UsageError(
            f"the result of the pipeline {result.pipeline} has no outlines to correct; "
            "if another pipeline outlines this image, correct that result"
        )
    return drawable[name]


def _with_drawn_shapes(
    subject: Subject, result: Result, earlier: Finding | None, drawn: Mapping[str, Any], size: tuple[int, ...]
) -> dict[str, Shape | None]:
    if not (drawn and isinstance(drawn, Mapping)):
        raise UsageError("the shapes must be given by name")
    shapes = dict(earlier.shapes) if earlier else {}
    stored = result.analysis.shapes if result.analysis else {}
    names = [structure.name for structure in subject.structures]
    for name, given in drawn.items():
        if name not in shapes and name not in names:
            raise UsageError(unknown("shape", name, names))
        if given != stored.get(name):
            shapes[name] = None if given is None else _shape(subject.structure(name), given, size)
    _check_structures(subject, shapes)
    return shapes


def _method_of(clinic: Clinic, pipeline: str) -> Method | None:
    """None if the config no longer defines the pipeline."""
    if pipeline not in {**clinic.registry.pipelines, **clinic.config.pipelines}:
        return None
    return PipelineCatalogue(clinic.config, clinic.registry).get(pipeline).method


def _shape(structure: Structure, given: Any, size: tuple[int, ...]) -> Shape:
    tags = [tag for tag, kind in SHAPE_TYPES.items() if issubclass(structure.shape, kind)]
    try:
        tag = given.get("type") or (tags[0] if "points" in given else tags[-1])
        if tag not in tags or len(given.get("points", ())) > _MOST_POINTS:
            raise ValueError(tag)
        shape = shape_from_json({**given, "type": tag})
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError):
        raise UsageError(
            f"the {structure.label} must be drawn as {' or '.join(tags)}, with numbers for all its values"
        ) from None
    rows, columns = size[:2]
    if isinstance(shape, Outline) and _spans_an_area(shape, 3 * max(rows, columns)):
        shape = _untangled(structure, shape)
    if not shape_fault(shape):
        points = line_of(shape)
        x, y = points.mean(axis=0)
        sized = not isinstance(shape, Ellipse) or shape.minor >= 1
        if sized and 0 <= x < columns and 0 <= y < rows and np.ptp(points, axis=0).max() <= 2 * max(rows, columns):
            return shape
    raise UsageError(f"the {structure.label} must have its centre in the image, and a size that fits it")


def _spans_an_area(outline: Outline, furthest: float) -> bool:
    points = np.array(outline.points)
    return len(points) > 2 and bool(np.abs(points).max() <= furthest and np.ptp(points, axis=0).min() >= 1)


def _untangled(structure: Structure, outline: Outline) -> Outline:
    """Replace an outline that overlaps itself, as one traced past its start does, with the edge of what it encloses.

    Its own area would count the overlap twice. A twisted part is subtracted instead, and a large one is refused.
    """
    points = np.array(outline.points)
    corner, cell = points.min(axis=0), np.ptp(points, axis=0) / (_ENVELOPE_GRID - 1)
    cells = np.rint((points - corner) / cell).astype(np.int32)
    grid = np.zeros((_ENVELOPE_GRID, _ENVELOPE_GRID), np.uint8)
    cv2.polylines(grid, [cells], isClosed=True, color=1)
    (edge,), _ = cv2.findContours(grid, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    excess = cv2.contourArea(cells) / max(cv2.contourArea(edge), 1) - 1
    if abs(excess) <= _NEGLIGIBLE_AREA:
        return outline
    envelope = Outline(cv2.approxPolyDP(edge, 1, closed=True)[:, 0] * cell + corner)
    if excess < -_MOST_TWISTED_AREA or shape_fault(envelope):
        raise UsageError(f"the outline of the {structure.label} crosses itself; draw it as one loop")
    return envelope


def _check_structures(subject: Subject, shapes: Mapping[str, Shape | None]) -> None:
    for structure in subject.structures:
        shape, outer = shapes.get(structure.name), shapes.get(structure.inside or "")
        if shape is None and not structure.optional:
            raise UsageError(f"the {structure.label} must be drawn too")
        if (
            shape
            and isinstance(outer, Ellipse)
            and radial_offsets(outer, line_of(shape)).max() > _MOST_SPILL * outer.diameter
        ):
            raise UsageError(
                f"the {structure.label} reaches outside the {subject.structure(structure.inside or '').label}"
            )

"""From the shapes that a reviewer has drawn to a finding, measured as the machine's was."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from ocupipe.errors import UsageError, unknown
from ocupipe.geometry import line_of, radial_offsets
from ocupipe.geometry.placing import Orientation
from ocupipe.model.findings import Finding
from ocupipe.model.image import Array, Photo
from ocupipe.model.quantities import Measurement, px_name
from ocupipe.model.setup import Setup
from ocupipe.model.shapes import SHAPE_TYPES, Ellipse, Shape, shape_fault, shape_from_json
from ocupipe.plugin.pipelines import PipelineCatalogue
from ocupipe.plugin.subject import Measurer, Structure, Subject, measured
from ocupipe.records.reading import Record, Records

_MOST_SPILL = 0.06
_MOST_POINTS = 2000


def corrected_finding(
    records: Records, record: Record, drawn: Mapping[str, Any], pixels: Array, subject: str | None = None
) -> Finding:
    """`drawn` gives some or all of the shapes anew, as in JSON. `subject` is needed for an image that has no finding.

    The subject's measurers and the pipeline's run again. What else the method measured is kept.
    """
    registry = records.declared.registry
    name = record["subject"] or subject
    if name not in registry.subjects:
        raise UsageError(f"the shapes cannot be measured: {unknown('subject', name, registry.subjects)}")
    kind, setup = registry.subjects[name], setup_under(records, record["fingerprint"])
    if not kind.structures:
        raise UsageError("this result has no outlines to correct")
    if not (drawn and isinstance(drawn, Mapping)):
        raise UsageError("the shapes must be given by name")
    earlier = stored_finding(record) if record["subject"] else None
    shapes = dict(earlier.shapes) if earlier else {}
    for each, given in drawn.items():
        if each not in shapes and each not in (structure.name for structure in kind.structures):
            raise UsageError(unknown("shape", each, [structure.name for structure in kind.structures]))
        if given != record["shapes"].get(each):
            shapes[each] = None if given is None else _shape(kind.structure(each), given, pixels.shape)
    _check_structures(kind, shapes)
    # Shapes are drawn on the picture as the file has it, but measured upright.
    upright, size = Orientation.of(setup).inverse, pixels.shape
    photo = Photo(upright.pixels(pixels), setup=setup)
    shapes = dict(upright.finding(Finding(name, [], shapes), size).shapes)
    finding = kind.finding(photo, shapes, earlier and upright.finding(earlier, size))
    followed = {quantity.name for measurer in kind.own_measurers for quantity in measurer.quantities}
    kept = [each for each in (earlier.measurements if earlier else ()) if each.name not in followed]
    finding = replace(finding, measurements=kept).with_measurements(finding.measurements)
    finding = replace(finding, apparent_eye=record["apparent_eye"])
    finding = measured(photo, finding, _measurers_of(records, record["pipeline"]))
    return replace(upright.inverse.finding(finding, photo.pixels.shape), position=record["position"])


def setup_under(records: Records, fingerprint: str | None) -> Setup:
    """What the folder declared when it was measured, whatever it says now."""
    rows = list(records.query("SELECT recipe FROM fingerprints WHERE fingerprint = ?", [fingerprint]))
    return Setup.in_recipe(rows[0]["recipe"]) if rows else Setup()


def stored_finding(record: Record) -> Finding:
    """A measured record as a method gave it, without the twins of its lengths."""
    values, mask = record["measurements"], record["artifacts"].get("mask", "")
    return Finding(
        record["subject"],
        [Measurement(name, value) for name, value in values.items() if px_name(name) not in values],
        {name: shape and shape_from_json(shape) for name, shape in record["shapes"].items()},
        cv2.imdecode(np.fromfile(mask, np.uint8), cv2.IMREAD_GRAYSCALE) if Path(mask).is_file() else None,
        confidence=record["confidence"],
        apparent_eye=record["apparent_eye"],
        position=record["position"],
    )


def _measurers_of(records: Records, pipeline: str) -> list[Measurer]:
    """None, for a pipeline that the config no longer defines."""
    if pipeline not in {**records.declared.registry.pipelines, **records.config.pipelines}:
        return []
    return PipelineCatalogue(records.config, records.declared.registry).get(pipeline).method.all_measurers()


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
    if not shape_fault(shape):
        points = line_of(shape)
        x, y = points.mean(axis=0)
        sized = not isinstance(shape, Ellipse) or shape.minor >= 1
        if sized and 0 <= x < columns and 0 <= y < rows and np.ptp(points, axis=0).max() <= 2 * max(rows, columns):
            return shape
    raise UsageError(f"the {structure.label} must have its centre in the picture, and a size that fits it")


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

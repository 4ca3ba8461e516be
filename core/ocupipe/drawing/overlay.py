"""A finding, drawn on its image."""

from __future__ import annotations

from collections.abc import Sequence

import cv2
import numpy as np

from ocupipe.drawing.canvas import INK, blank, draw_line, draw_shape, jpeg, overview, panel, write
from ocupipe.geometry import Window, line_of
from ocupipe.model.catalogue import QuantityCatalogue
from ocupipe.model.findings import DISCLAIMER, Finding
from ocupipe.model.image import Array
from ocupipe.model.shapes import Ellipse, Point
from ocupipe.plugin.subject import Colour, Structure, Subject

_SIDE, _CAPTION = 560, 84
_WARNING = (255, 110, 90)


def overlay(rgb: Array, finding: Finding, subject: Subject, quantity_catalogue: QuantityCatalogue) -> bytes:
    """A JPEG: the whole image beside a close-up with the shapes, above the main figures."""
    rows, columns = rgb.shape[:2]
    whole = Window.around((columns - 1) / 2, (rows - 1) / 2, max(rows, columns) / _SIDE, _SIDE, _SIDE)
    drawn = [(subject.structure(name), shape) for name, shape in finding.shapes.items() if shape]
    close = whole
    if not subject.mask_colours and (closed := [shape for _, shape in drawn if isinstance(shape, Ellipse)]):
        outer = max(closed, key=lambda ellipse: ellipse.major)
        close = Window.around(outer.x, outer.y, 1.7 * outer.major / _SIDE, _SIDE, _SIDE)
    right = panel(rgb, close)
    if close == whole:
        left = right.copy()
    else:
        left = overview(rgb, whole)
        corners = close.points_to_image(np.array([[0, 0], [_SIDE, 0], [_SIDE, _SIDE], [0, _SIDE], [0, 0]]))
        draw_line(left, whole, corners, INK, 1)
    painted = _paint_mask(right, close, finding.mask, subject)
    for structure, shape in drawn:
        draw_shape(right, close, shape, structure.colour)
        if isinstance(shape, Point) and np.abs(close.points_from_image(line_of(shape)) - _SIDE / 2).max() > _SIDE / 2:
            draw_shape(left, whole, shape, structure.colour)  # it lies outside the close-up, as the fovea does
        if structure.caliper and isinstance(shape, Ellipse):
            _caliper(right, close, shape, 34 if structure.inside else 16, structure.colour)
    caption = _caption(finding, painted + [structure for structure, _ in drawn], quantity_catalogue)
    return jpeg(np.vstack([np.hstack([left, right]), caption]))


def _paint_mask(canvas: Array, view: Window, mask: Array | None, subject: Subject) -> list[Structure]:
    """Paint the mask's values in their colours, and return those that occur, for the legend."""
    painted = []
    for value, colour in subject.mask_colours.items():
        if mask is not None and (marked := mask == int(value)).any():
            # The square root keeps a line visible even if it is thinner than one pixel of the canvas.
            share = np.sqrt(view.cut(marked.astype(np.uint8) * 255) / np.float32(255)) * view.covered(mask.shape)
            canvas[:] = cv2.blendLinear(canvas, np.full_like(canvas, colour), 1 - share, share)
            painted.append(Structure(subject.mask_values[value], colour=colour))
    return painted


def _caliper(canvas: Array, view: Window, ellipse: Ellipse, inset: int, colour: Colour) -> None:
    """Draw a bracket as tall as the ellipse, so that the heights of two shapes can be compared by eye."""
    x, tick = view.left + (_SIDE - inset) * view.step, 10 * view.step
    top, bottom = np.sort(line_of(ellipse)[:, 1])[[0, -1]]
    draw_line(canvas, view, np.array([[x - tick, top], [x, top], [x, bottom], [x - tick, bottom]]), colour, 2)


def _caption(finding: Finding, structures: Sequence[Structure], quantity_catalogue: QuantityCatalogue) -> Array:
    seen = {name: value for name, value in finding.values.items() if value is not None}
    figures = [f"{quantity_catalogue.quantity(name).label}: {label}" for name, label in finding.categories.items()]
    figures += [" ".join(figure) for figure in quantity_catalogue.figures(seen, "headline")[:6]]
    if finding.quality is not None:
        figures.append(f"Quality {finding.quality:.2f}")
    if finding.confidence is not None:
        figures.append(f"Confidence {finding.confidence:.2f}")
    band, line = blank(2 * _SIDE, _CAPTION), "    ".join(figures)
    width = cv2.getTextSize(line, cv2.FONT_HERSHEY_SIMPLEX, 0.75, 1)[0][0]
    write(band, line, 16, 36, 0.75 * min(1, (2 * _SIDE - 64) / max(width, 1)), INK)
    write(band, DISCLAIMER, 16, 68, 0.5, (160, 160, 160))
    flags = [
        rule.label for rule in quantity_catalogue.rules if rule.urgent and rule.is_raised_by(seen, finding.categories)
    ]
    if flags:  # a small ratio must not reassure anyone who sees only this image
        write(band, ", ".join(flags).capitalize(), 2 * _SIDE - 220, 68, 0.7, _WARNING)
    x = _SIDE + 16
    for structure in structures:
        x += write(band, structure.label, x, 68, 0.6, structure.colour) + 24
    return band

"""The camera's field of view, which sets the scale at which vessels are marked and measured."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from ocupipe import Array, Photo
from ocupipe_plugins.fundus.field import strongest_colour, white_margin

FIELD_DIAMETER = 960
"""The field is brought to this many pixels across."""
_SEARCH_SIZE = 480
_RIM = 4  # pixels at the field's edge, in which the aperture's own shadow lies
_LEAST_ARC = 0.25  # the share of the border that must follow a circle
_TRIES, _ROUGHNESS = 60, 1.5


@dataclass(frozen=True)
class Field:
    box: tuple[slice, slice]
    """The image's rows and columns that hold it."""
    diameter: float
    """In the image's pixels."""
    centre: tuple[float, float]
    """Likewise."""
    lit: Array
    """Booleans: the box at the standard scale, true inside the field."""

    @property
    def box_size(self) -> tuple[int, int]:
        """Columns and rows, in the image."""
        rows, columns = self.box
        return columns.stop - columns.start, rows.stop - rows.start

    @property
    def step(self) -> float:
        """The image's pixels to one at the standard scale."""
        return self.diameter / FIELD_DIAMETER

    def point(self, x: float, y: float) -> Array:
        """A point of the image, in the standard view."""
        rows, columns = self.box
        return np.asarray((np.array([x - columns.start, y - rows.start]) + 0.5) / self.step - 0.5)

    def view(self, values: Array) -> Array:
        """The box of an array of the image's size, at the standard scale."""
        return resized(values[self.box], self.lit.shape[::-1])


def resized(values: Array, size: tuple[int, ...]) -> Array:
    """To (columns, rows), without aliasing."""
    rows, columns = values.shape[:2]
    if 2 * size[0] < columns and rows % 2 == columns % 2 == 0:  # OpenCV's fast path, which leaves little else to do
        values = cv2.resize(values, (columns // 2, rows // 2), interpolation=cv2.INTER_AREA)
    shrinking = size[0] < values.shape[1]
    return cv2.resize(values, size, interpolation=cv2.INTER_AREA if shrinking else cv2.INTER_LINEAR)


def field_of(photo: Photo) -> Field:
    return photo.remember(find_field, lambda: find_field(photo.pixels))


def find_field(rgb: Array) -> Field:
    """The lit part of a photograph. One with no dark surround is taken to be the largest that fits in its field."""
    stride = max(1, max(rgb.shape) // _SEARCH_SIZE)
    lit = _lit(rgb[stride // 2 :: stride, stride // 2 :: stride])
    (x, y), radius = _aperture(lit)
    lit[np.hypot(np.arange(lit.shape[0])[:, None] - y, np.arange(lit.shape[1]) - x) > radius + 0.5] = 0
    left, top, width, height = cv2.boundingRect(lit)
    rows, columns = _span(top, height, stride, rgb.shape[0]), _span(left, width, stride, rgb.shape[1])
    diameter = (2 * radius + 1) * stride
    size = [max(1, round((span.stop - span.start) * FIELD_DIAMETER / diameter)) for span in (columns, rows)]
    inside = cv2.resize(lit[top : top + height, left : left + width] * 255, size) > 127
    rim = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * _RIM + 1, 2 * _RIM + 1))
    centre = float(x * stride + stride // 2), float(y * stride + stride // 2)
    return Field((rows, columns), diameter, centre, cv2.erode(inside.astype(np.uint8), rim) > 0)


def _span(start: int, length: int, stride: int, limit: int) -> slice:
    """In the image's pixels; an even number of them, so that it can be halved."""
    extent = min(length * stride, limit - start * stride)
    return slice(start * stride, start * stride + max(extent - extent % 2, 1))


def _lit(rgb: Array) -> Array:
    """1 within the field. A white margin is removed first, since the camera's own mask may lie inside it."""
    margin = cv2.dilate(white_margin(rgb).astype(np.uint8), np.ones((3, 3), np.uint8))
    left, top, width, height = cv2.boundingRect(1 - margin)
    if not width:
        return margin
    box = np.s_[top : top + height, left : left + width]
    lit = np.zeros_like(margin)
    lit[box] = _lit_within_mask(rgb[box] * (1 - margin[box][..., None]))
    return lit


def _lit_within_mask(rgb: Array) -> Array:
    level = cv2.medianBlur(strongest_colour(rgb), 5)
    corner = max(2, min(level.shape) // 25)
    ends = (slice(None, corner), slice(-corner, None))
    surround = float(np.median([np.median(level[rows, columns]) for rows in ends for columns in ends]))
    rows, columns = level.shape
    retina = float(np.median(level[rows // 4 : rows - rows // 4, columns // 4 : columns - columns // 4]))
    if surround >= min(0.4 * retina, 45):
        return np.ones_like(level)
    found = level > surround + max(4, 0.08 * (retina - surround))
    # Opening parts the field from captions and from the notch that marks its top.
    size = max(3, min(level.shape) // 12) | 1
    opened = cv2.morphologyEx(found.astype(np.uint8), cv2.MORPH_OPEN, np.ones((size, size), np.uint8))
    borders, _ = cv2.findContours(opened, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    if not borders:
        return np.ones_like(level)
    return cv2.fillConvexPoly(np.zeros_like(level), cv2.convexHull(max(borders, key=cv2.contourArea)), (1,))


def _aperture(lit: Array) -> tuple[Array, float]:
    """The centre and radius of the circle that most of the border follows, whatever a notch or a flat top does."""
    (border,), _ = cv2.findContours(lit, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    centre, radius = cv2.minEnclosingCircle(border)
    points = border[:, 0].astype(float)
    points = points[((points > 0) & (points < np.array(lit.shape[::-1]) - 1)).all(axis=1)]
    if len(points) > _LEAST_ARC * len(border):
        triples = np.random.default_rng(0).integers(len(points), size=(_TRIES, 3))
        circles = [circle for circle in map(_circle_through, points[triples]) if 0.85 < circle[1] / radius < 1.15]
        near = [np.abs(np.hypot(*(points - middle).T) - reach) < _ROUGHNESS for middle, reach in circles]
        if near and (best := max(near, key=np.count_nonzero)).sum() > _LEAST_ARC * len(border):
            return _circle_through(points[best])
    return np.array(centre), float(radius)


def _circle_through(points: Array) -> tuple[Array, float]:
    terms = np.column_stack([2 * points, np.ones(len(points))])
    centre = np.linalg.lstsq(terms, (points**2).sum(axis=1), rcond=None)[0][:2]
    return centre, float(np.hypot(*(points - centre).T).mean())

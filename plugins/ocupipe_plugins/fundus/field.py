"""The camera's field: what its edge hides of a disc, and how clear it is as a whole."""

from __future__ import annotations

import math
from dataclasses import dataclass

import cv2
import numpy as np

from ocupipe import Array, Ellipse, Photo
from ocupipe.geometry import Window, filled

TOO_DARK = "The image is too dark."
HAZY = "The image is washed out: it is hazy, as through a cataract or a smeared lens."
_MOST_HIDDEN = 0.02
"""The share of the disc's area that may be hidden. An outline bridges such a thin strip, as it bridges a vessel."""
_DISC_VIEW, _FIELD_VIEW = 80, 200
_DARK_LEVEL = 10
"""Grey levels added to a divisor, so that the noise of a dark image does not count as detail."""
_WHITE = 235
_CAPTION = np.ones((5, 5), np.uint8)
_CLEAR_DETAIL, _VISIBLE_DETAIL = 0.04, 0.03


def hidden_in(rgb: Array, window: Window) -> Array:
    """The pixels of a window on a disc that lie past the frame or under the camera's mask."""
    view = window.cut_labels(rgb)
    level = strongest_colour(view)
    middle = np.sort(level[len(level) // 6 : -len(level) // 6 : 2, len(level) // 6 : -len(level) // 6 : 2], axis=None)
    return np.asarray(~window.covered(rgb.shape) | (level < 0.12 * middle[-len(middle) // 10]) | _surround(rgb, view))


def is_cut(rgb: Array, disc: Ellipse) -> bool:
    """Whether the frame or the camera's mask hides more than a sliver of the disc, or its top or bottom."""
    window = Window.around(disc.x, disc.y, 1.25 * disc.major / _DISC_VIEW, _DISC_VIEW, _DISC_VIEW)
    if not (hidden := hidden_in(rgb, window)).any():
        return False
    if not (inside := filled(window.from_image(disc), hidden.shape)).any():
        return False
    rows_lost = inside.any(axis=1).sum() - (inside & ~hidden).any(axis=1).sum()
    return bool(hidden[inside].mean() > _MOST_HIDDEN or rows_lost > 1)


def _surround(rgb: Array, view: Array) -> Array:
    """The pixels that are joined to the view's border and of one flat grey with a corner of the image."""
    found = np.zeros(view.shape[:2], bool)
    for corner in {tuple(colour) for colour in rgb[[0, 0, -1, -1], [0, -1, 0, -1]].tolist()}:
        if max(corner) - min(corner) > 6:
            continue
        like = cv2.inRange(view, np.array(corner) - 3, np.array(corner) + 3)
        if like.any():
            parts: Array = cv2.connectedComponents(cv2.morphologyEx(like, cv2.MORPH_OPEN, np.ones((5, 5), np.uint8)))[1]
            border = np.bincount(
                np.concatenate([parts[0], parts[-1], parts[:, 0], parts[:, -1]]), minlength=parts.max() + 1
            )
            # A patch of a grey photograph may have that shade too, but not along a whole side.
            found |= (border[parts] > 0.7 * len(view)) & (parts > 0)
    return found


@dataclass(frozen=True)
class Clarity:
    """How well the field shows the retina, away from its rim. Depths are shares of the median green level."""

    brightness: float
    """The median of the strongest colour, from 0 to 255."""
    burnt_share: float
    detail: float
    """The depth of the darkest fine lines, which are vessels."""
    relief: float
    """The span of the coarse shading, which haze reduces and defocus does not."""
    visible_share: float
    """The share of the field that has fine lines nearby, and so is not lost to shadow or flare."""

    @property
    def quality(self) -> float:
        """From 0 to 1: the product of a term for the vessels' contrast, for coverage, and for the exposure."""
        contrast = 1 - math.exp(-((self.detail / _CLEAR_DETAIL) ** 1.5))
        coverage = 0.3 + 0.7 * self.visible_share
        exposure = float(np.interp(self.brightness, (20, 75), (0, 1))) * (1 - self.burnt_share**2)
        return contrast * coverage * exposure

    @property
    def soft(self) -> bool:
        """Whether it may be out of focus."""
        return self.detail < 0.11 * self.relief

    def fault(self) -> str | None:
        """Return the fault that would hide any disc, or None."""
        if self.brightness < 45:
            return TOO_DARK
        if self.burnt_share > 0.5:
            return "The image is washed out: it is overexposed."
        return HAZY if self.detail < 0.017 and self.relief < 0.2 else None


def clarity_of(photo: Photo) -> Clarity:
    return photo.remember(_clarity, lambda: _clarity(photo.pixels))


def _clarity(rgb: Array) -> Clarity:
    view, lit = _field_view(rgb)
    field = cv2.erode(lit, np.ones((25, 25), np.uint8), borderType=cv2.BORDER_CONSTANT, borderValue=(0,)) > 0
    field = field if field.any() else np.ones_like(field)
    level, green = strongest_colour(view)[field], view[..., 1].astype(np.float32)
    fine, middling, coarse = (cv2.GaussianBlur(green, (0, 0), sigma) for sigma in (0.7, 2, 6))
    (typical,), (brightness,) = percentiles(middling[field], 50), percentiles(level, 50)
    (detail,) = percentiles((middling - fine)[field], 97)
    darkest, lightest = percentiles((middling - coarse)[field], 0.5, 99.5)
    nearby_detail = cv2.dilate((middling - fine) / (coarse + _DARK_LEVEL) * field, np.ones((21, 21), np.uint8))
    return Clarity(
        brightness=brightness,
        burnt_share=float((level >= 250).mean()),
        detail=max(detail, 0) / (typical + _DARK_LEVEL),
        relief=(lightest - darkest) / (typical + _DARK_LEVEL),
        visible_share=float(np.minimum(nearby_detail[field] / _VISIBLE_DETAIL, 1).clip(0).mean()),
    )


def _field_view(rgb: Array) -> tuple[Array, Array]:
    """Return the field's bounding box at a fixed size, so that margins change nothing, and the field's mask."""
    stride = max(1, max(rgb.shape) // 100)
    left, top, width, height = (stride * each for each in cv2.boundingRect(_lit(rgb[::stride, ::stride])))
    box = rgb[top : top + height, left : left + width] if width else rgb
    columns, rows = (max(1, round(_FIELD_VIEW * side / max(box.shape[:2]))) for side in box.shape[1::-1])
    if box.shape[1] > 3 * columns:  # nine samples for each pixel are enough, and much faster than all
        box = cv2.resize(box, (3 * columns, 3 * rows), interpolation=cv2.INTER_NEAREST)
    view = cv2.resize(box, (columns, rows), interpolation=cv2.INTER_AREA)
    return view, _lit(view)


def _lit(rgb: Array) -> Array:
    """1 within the camera's field, and 0 on its black mask or a white margin."""
    level = strongest_colour(rgb) * ~white_margin(rgb)
    lit = np.asarray(level > 0.12 * percentiles(level, 95)[0], np.uint8)
    # Opening removes captions, and the convex hull includes the shadows within the field.
    outlines, _ = cv2.findContours(
        cv2.morphologyEx(lit, cv2.MORPH_OPEN, _CAPTION), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE
    )
    return cv2.fillConvexPoly(np.zeros_like(lit), cv2.convexHull(np.concatenate(outlines)), (1,)) if outlines else lit


def white_margin(rgb: Array) -> Array:
    """The white pixels that are joined to a corner of the image, as on a printed report."""
    margin, corners = np.zeros(rgb.shape[:2], bool), ([0, 0, -1, -1], [0, -1, 0, -1])
    if (rgb[corners].min(axis=1) > _WHITE).any():
        parts: Array = cv2.connectedComponents((rgb.min(axis=2) > _WHITE).astype(np.uint8))[1]
        margin = np.isin(parts, parts[corners]) & (parts > 0)
    return margin


def strongest_colour(rgb: Array) -> Array:
    return np.asarray(np.maximum(np.maximum(rgb[..., 0], rgb[..., 1]), rgb[..., 2]))


def percentiles(values: Array, *percents: float) -> list[float]:
    """Return the value of the nearest rank for each. At these sizes it is several times as fast as np.percentile."""
    flat, found = values.astype(np.float32).ravel(), []
    for percent in percents:
        flat.partition(rank := round(percent / 100 * (len(flat) - 1)))
        found.append(float(flat[rank]))
    return found

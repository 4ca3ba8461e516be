"""The camera's field: what its edge hides of a disc, and how clear it is as a whole."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from ocupipe import Array, Ellipse
from ocupipe.geometry import Window, filled

HAZY = "The image is washed out: it is hazy, as through a cataract or a smeared lens."
_MOST_HIDDEN = 0.02
"""Of the disc's area: a sliver a twentieth of its width deep, which an outline bridges as it does a vessel."""
_DISC_VIEW, _FIELD_VIEW = 80, 200


def hidden_in(rgb: Array, window: Window) -> Array:
    """The pixels of a window on a disc that lie past the frame or under the camera's mask."""
    view = window.cut_labels(rgb)
    level = np.maximum(np.maximum(view[..., 0], view[..., 1]), view[..., 2])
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
    """Of the middle of the field, in green but for the brightness. Shares are of the median level."""

    brightness: float
    """The median of the strongest colour, from 0 to 255."""
    burnt_share: float
    detail: float
    """The depth of the darkest fine lines, which are vessels."""
    relief: float
    """The span of the coarse shading, which defocus leaves and haze does not."""

    @property
    def hazy(self) -> bool:
        return self.detail < 0.017 and self.relief < 0.2

    @property
    def soft(self) -> bool:
        """Whether it may be out of focus."""
        return self.detail < 0.11 * self.relief

    def fault(self) -> str | None:
        """What would keep any disc from being seen."""
        if self.brightness < 45:
            return "The image is too dark."
        if self.burnt_share > 0.5:
            return "The image is washed out: it is overexposed."
        return HAZY if self.hazy else None


def clarity(rgb: Array) -> Clarity:
    view = Window.whole(rgb.shape, max(rgb.shape[:2]) / _FIELD_VIEW).cut(rgb)
    level, green = view.max(axis=2), view[..., 1].astype(np.float32)
    lit = (level > 0.12 * np.percentile(level, 90)).astype(np.uint8)
    field = cv2.erode(lit, np.ones((25, 25), np.uint8), borderType=cv2.BORDER_CONSTANT, borderValue=(0,)) > 0
    field = field if field.any() else np.ones_like(field)
    fine, middling, coarse = (cv2.GaussianBlur(green, (0, 0), sigma)[field] for sigma in (0.7, 2, 6))
    typical = float(np.median(middling)) + 10
    return Clarity(
        float(np.median(level[field])),
        float((level[field] >= 250).mean()),
        float(np.percentile(middling - fine, 97)) / typical,
        float(np.ptp(np.percentile(middling - coarse, [0.5, 99.5]))) / typical,
    )

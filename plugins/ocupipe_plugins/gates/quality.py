"""Exposure and sharpness around the disc or iris, at a scale that does not depend on the camera."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from ocupipe import Array, Ellipse
from ocupipe.geometry import Window, filled
from ocupipe_plugins.fundus.field import percentiles, strongest_colour

_REGION, _VIEW = 96, 144


@dataclass(frozen=True)
class Quality:
    brightness: float
    """The grey level, from 0 to 255, that the brightest 2% reach in the strongest colour."""
    contrast: float
    """The span of grey levels, without the darkest and the brightest 2%, divided by the highest level."""
    burnt_share: float
    """The share of the disc or iris that is white in the colour that carries its detail."""
    sharpness: float
    """The strongest fine gradients over the strongest coarse ones. Near 1, there is no fine detail."""


def brightness_range(rgb: Array) -> tuple[float, float]:
    """Return the darkest and the brightest level of a whole image, ignoring a few extreme pixels."""
    stride = max(1, max(rgb.shape) // 128)
    low, high = percentiles(strongest_colour(rgb[::stride, ::stride]), 0.5, 99.5)
    return low, high


def judge(rgb: Array, region: Ellipse) -> Quality:
    window = Window.around(region.x, region.y, region.diameter / _REGION, _VIEW, _VIEW).within(rgb.shape)
    view, centre = window.cut(rgb), window.from_image(region)
    level = strongest_colour(view)
    (brightness,) = percentiles(level, 98)
    grey = cv2.cvtColor(view.astype(np.float32), cv2.COLOR_RGB2GRAY)
    inside = filled(Ellipse(centre.x, centre.y, _REGION, _REGION), grey.shape)
    low, high = percentiles(grey, 2, 98)
    # The edge of a camera's black surround, or of a glint, stays sharp when the eye is not.
    lit = cv2.erode((level > 0.08 * brightness).astype(np.uint8), np.ones((13, 13), np.uint8)) > 0
    fine, coarse = (_strong_gradient(grey, sigma, lit) for sigma in (0.8, 4))
    burnt = int(np.count_nonzero(inside & (view[..., 1] >= 250))) / max(int(np.count_nonzero(inside)), 1)
    return Quality(brightness, float((high - low) / max(high, 1)), burnt, fine / max(coarse, 1e-6))


def _strong_gradient(grey: Array, sigma: float, where: Array) -> float:
    smooth = cv2.GaussianBlur(grey, (0, 0), sigma)
    magnitude = cv2.magnitude(cv2.Sobel(smooth, cv2.CV_32F, 1, 0), cv2.Sobel(smooth, cv2.CV_32F, 0, 1))
    return percentiles(magnitude[where] if where.any() else magnitude, 95)[0]

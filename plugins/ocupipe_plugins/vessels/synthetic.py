"""Drawn retinas, whose vessels have known widths and courses."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import cv2
import numpy as np

from ocupipe import Array, Ellipse, Finding, Photo
from ocupipe.geometry import filled
from ocupipe_plugins.vessels.mask import VesselClass

Stroke = tuple[VesselClass, float, Array]
"""A vessel's kind, its width, and (n, 2) points along it at most a pixel apart. The image is 1000 across."""

DISC = Ellipse(500, 500, 140, 140)
_FIELD = Ellipse(499.5, 499.5, 960, 960)
_COLOURS = np.array([(200, 100, 50), (185, 70, 40), (150, 50, 35), (170, 60, 40)], np.uint8)


def spokes(arteries: Sequence[float], veins: Sequence[float]) -> list[Stroke]:
    """Straight vessels of these widths, from the disc's margin to the field's edge."""
    radii, strokes = np.arange(DISC.major / 2, 470)[:, None], []
    for kind, widths, phase in ((VesselClass.ARTERY, arteries, 0.1), (VesselClass.VEIN, veins, 0.6)):
        for index, width in enumerate(widths):
            angle = 2 * np.pi * (index + phase) / max(len(arteries), len(veins))
            strokes.append((kind, width, radii * (np.cos(angle), np.sin(angle)) + (DISC.x, DISC.y)))
    return strokes


def drawn_retina(strokes: Iterable[Stroke] | None = None, scale: float = 1) -> tuple[Photo, Finding]:
    """A photograph, and a finding with its true mask and disc but no measurement."""
    size = (round(1000 * scale),) * 2
    mask, disc = np.zeros(size, np.uint8), DISC.moved(scale, 0, 0)
    for kind, width, points in spokes([8] * 8, [11] * 8) if strokes is None else strokes:
        reach = int(width * scale / 2) + 2
        offsets = np.stack(np.meshgrid(*[np.arange(-reach, reach + 1)] * 2), axis=-1).reshape(-1, 2)
        centres = points[:, None] * scale
        near = centres.astype(int) + offsets
        x, y = np.clip(near[((near - centres) ** 2).sum(axis=2) <= (width * scale / 2) ** 2], 0, size[0] - 1).T
        mask[y, x] = kind
    pixels, lit = _COLOURS[mask], filled(_FIELD.moved(scale, 0, 0), size)
    pixels[filled(disc, size)] = (250, 200, 130)
    photo = Photo(cv2.GaussianBlur(pixels, (0, 0), scale) * lit[..., None])
    return photo, Finding("vessels", [], {"disc": disc}, mask * lit)

"""The conditions that a plausible disc and cup meet. The bounds are wide: disease is a finding, not a fault."""

from __future__ import annotations

import numpy as np

from ocupipe import Array, Ellipse, Ungradable
from ocupipe.geometry import Window, filled, spill
from ocupipe_plugins.fundus.field import is_cut

CUT = "The optic disc is cut by the edge of the image."
_MOST_PALETTE_COLOURS = 64


def check_fundus(pixels: Array, disc: Ellipse, cup: Ellipse | None) -> None:
    if is_cut(pixels, disc):
        raise Ungradable(CUT)
    if disc.minor < 0.35 * disc.major or (cup and cup.major > 0.3 * disc.major and cup.minor < 0.25 * cup.major):
        raise Ungradable(
            "The segmentation is implausible: the disc or the cup is far too narrow.", cause="unmeasurable"
        )
    if cup and spill(cup, disc) > 0.06:
        raise Ungradable("The segmentation is implausible: the cup reaches outside the disc.", cause="unmeasurable")


def is_posterised(rgb: Array, disc: Ellipse) -> bool:
    """Whether a palette has left the disc so few colours that their bands can pass for the cup's edge."""
    window = Window.around(disc.x, disc.y, disc.major / 48, 48, 48)
    inside = filled(window.from_image(Ellipse(disc.x, disc.y, disc.major, disc.minor, disc.angle)), (48, 48))
    packed, counts = np.unique(window.cut_labels(rgb)[inside] @ np.array([1 << 16, 1 << 8, 1]), return_counts=True)
    if not 0 < len(counts) <= _MOST_PALETTE_COLOURS:
        return False
    # A faint grey photograph has few levels too, but they are next to one another and none prevails.
    colours = packed[:, None] >> (16, 8, 0) & 255
    steps = np.abs(colours[:, None] - colours).max(axis=2) + 255 * np.eye(len(colours))
    return bool(np.median(steps.min(axis=1)) >= 3 or counts.max() > counts.sum() / 3)

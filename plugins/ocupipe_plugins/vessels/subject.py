"""The retina's vessels as a subject. They are a mask, and no outline that a grader could redraw."""

from __future__ import annotations

from dataclasses import replace
from typing import ClassVar

from ocupipe import BLUE, GREEN, Array, Finding, Photo, Scorer, Subject
from ocupipe_plugins.vessels.mask import VesselClass
from ocupipe_plugins.vessels.measurers import Calibre, Density, FractalDimension, Tortuosity

_RED = (255, 0, 110)  # towards pink, to stand out from a red fundus
_WIDEST_MEAN = 0.02  # of the image's longer side
_LEAST_SLENDERNESS = 30  # length over width


class Vessels(Subject):
    """A photograph of the retina, measured along its arteries and veins."""

    name = "vessels"
    label = "Retinal vessels"
    supplementary = True
    mask_values: ClassVar = {value.value: value.name.lower() for value in VesselClass}
    mask_colours: ClassVar = {VesselClass.ARTERY: _RED, VesselClass.VEIN: BLUE, VesselClass.UNNAMED: GREEN}
    own_measurers = (Density(), FractalDimension(), Tortuosity(), Calibre())

    def owns(self, mask: Array) -> bool:
        # The values are those of other subjects too. Only vessels are long and thin.
        marked = mask > 0
        length = ((marked[1:] != marked[:-1]).sum() + (marked[:, 1:] != marked[:, :-1]).sum()) / 2
        width = marked.sum() / max(length, 1)
        return bool(0 < width < min(_WIDEST_MEAN * max(mask.shape), length / _LEAST_SLENDERNESS))

    def scorer(self) -> Scorer:
        from ocupipe_plugins.vessels.scoring import VesselScorer

        return VesselScorer()

    def sample(self) -> tuple[Photo, Finding]:
        """A drawing, as no photograph with labelled vessels may be passed on."""
        from ocupipe_plugins.vessels.synthetic import drawn_retina

        photo, truth = drawn_retina()
        return photo, replace(self.finding(photo, truth.shapes, truth), confidence=0.9)

"""Frozen values that the stages of `ocupipe.stages` hand to one another."""

from __future__ import annotations

from dataclasses import dataclass

from ocupipe.model.identity import Eye
from ocupipe.model.image import Array
from ocupipe.model.shapes import Curve, Ellipse


@dataclass(frozen=True)
class Lid(Curve):
    """A lid margin, with its points from left to right, over the stretch that was seen."""

    def y_at(self, x: float) -> float | None:
        """The margin's height in column `x`, or None where it was not seen."""
        for (x0, y0), (x1, y1) in zip(self.points, self.points[1:], strict=False):
            if x0 <= x <= x1 and x0 < x1:
                return y0 + (y1 - y0) * (x - x0) / (x1 - x0)
        return None


@dataclass(frozen=True)
class EdgeMaps:
    """The strength of each boundary of an infrared eye at every pixel, as uint8 arrays of one size."""

    pupil: Array
    limbus: Array
    eyelid: Array
    combined: Array


@dataclass(frozen=True)
class Sighting:
    """A first look at a whole image: what it shows, and roughly where its disc or iris is."""

    subject: str | None
    region: Ellipse | None


@dataclass(frozen=True)
class Disc:
    """An optic disc's outline, with how sure its finder is of it, and of the eye's side."""

    outline: Ellipse
    confidence: float | None = None
    apparent_eye: Eye | None = None


@dataclass(frozen=True)
class DiscView:
    """A square RGB crop round the disc, and the disc's outline in the crop's own pixels."""

    pixels: Array
    disc: Ellipse

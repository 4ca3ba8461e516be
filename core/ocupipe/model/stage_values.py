"""Frozen values that the stages of `ocupipe.stages` hand to one another."""

from __future__ import annotations

from dataclasses import dataclass

from ocupipe.model.identity import Eye
from ocupipe.model.image import Array
from ocupipe.model.shapes import Curve, Ellipse


@dataclass(frozen=True)
class Lid(Curve):
    """The margin of an eyelid, over the stretch that was seen.

    Parameters
    ----------
    points : iterable of (x, y)
        From left to right, in pixels.
    """

    def y_at(self, x: float) -> float | None:
        """The margin's height in column `x`, or None where it was not seen."""
        for (x0, y0), (x1, y1) in zip(self.points, self.points[1:], strict=False):
            if x0 <= x <= x1 and x0 < x1:
                return y0 + (y1 - y0) * (x - x0) / (x1 - x0)
        return None


@dataclass(frozen=True)
class EdgeMaps:
    """The strength of each boundary of an infrared eye at every pixel.

    Attributes
    ----------
    pupil, limbus, eyelid, combined : (rows, columns) ndarray of uint8
        From 0 to 255. `combined` is the strength of any of the three boundaries.
    """

    pupil: Array
    limbus: Array
    eyelid: Array
    combined: Array


@dataclass(frozen=True)
class Sighting:
    """What a locator finds in a whole image.

    Attributes
    ----------
    subject : str or None
        The modality, such as "fundus" or "ir". None if the image is not of an eye.
    region : Ellipse or None
        The approximate disc or iris, in the image's pixels.
    """

    subject: str | None
    region: Ellipse | None


@dataclass(frozen=True)
class Disc:
    """What a disc finder returns.

    Attributes
    ----------
    outline : Ellipse
        The optic disc, in the image's pixels.
    confidence : float, optional
        From 0 to 1.
    apparent_eye : {"OD", "OS"}, optional
        The side that the disc suggests.
    """

    outline: Ellipse
    confidence: float | None = None
    apparent_eye: Eye | None = None


@dataclass(frozen=True)
class DiscView:
    """A square crop around the optic disc.

    Attributes
    ----------
    pixels : (side, side, 3) ndarray of uint8
        RGB.
    disc : Ellipse
        The disc, in the crop's pixels.
    """

    pixels: Array
    disc: Ellipse

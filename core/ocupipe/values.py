"""Frozen values that stages hand to one another.

Coordinates are pixels: x runs right, y runs down, and (0, 0) is the centre of the top left pixel.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypeVar, cast

if TYPE_CHECKING:
    from numpy.typing import NDArray

Array: TypeAlias = "NDArray[Any]"
Eye = Literal["OD", "OS"]
Subject = Literal["fundus", "ir"]
Status = Literal["measured", "ungradable", "rejected", "skipped", "failed"]
Weights: TypeAlias = "Mapping[str, Array]"
DISCLAIMER = "For research and evaluation. Not a medical device."
_Answer = TypeVar("_Answer")


class FundusClass(IntEnum):
    """Values in a fundus mask. WHOLE_DISC, a disc whose cup is not marked, occurs in labels only."""

    OUTSIDE = 0
    RIM = 1
    CUP = 2
    WHOLE_DISC = 3


class IrClass(IntEnum):
    """Values in an infrared mask. The last two occur in labels only."""

    SKIN = 0
    SCLERA = 1
    IRIS = 2
    PUPIL = 3
    SKIN_OR_SCLERA = 4
    UNKNOWN = 255


@dataclass(frozen=True)
class Sketch:
    """A stage's work, to be drawn: RGB or one plane of any range, under superpixel `labels` and `shapes`."""

    title: str
    image: Array
    labels: Array | None = None
    shapes: Mapping[str, Ellipse | Lid | None] | None = None


@dataclass(frozen=True, eq=False)
class Photo:
    """An upright image: `pixels` is (rows, columns, 3) RGB, uint8 and read-only. It carries no identity."""

    pixels: Array
    sketches: list[Sketch] | None = None
    """None unless `ocupipe run --explain` wants them."""
    _answers: dict[Hashable, object] = field(default_factory=dict, repr=False)

    def sketch(
        self,
        title: str,
        image: Array,
        *,
        labels: Array | None = None,
        shapes: Mapping[str, Ellipse | Lid | None] | None = None,
    ) -> None:
        """Offer a picture of a stage. It costs nothing unless it is wanted."""
        if self.sketches is not None:
            self.sketches.append(Sketch(title, image, labels, shapes))

    def remember(self, question: Hashable, work: Callable[[], _Answer]) -> _Answer:
        """Do `work` once for this image, however many stages ask the same `question`."""
        if question not in self._answers:
            self._answers[question] = work()
        return cast("_Answer", self._answers[question])


@dataclass(frozen=True)
class Ellipse:
    """`major` and `minor` are whole axes; `angle` turns the major axis from +x towards +y, in degrees."""

    x: float
    y: float
    major: float
    minor: float
    angle: float = 0.0

    @property
    def width(self) -> float:
        turn = math.radians(self.angle)
        return math.hypot(self.major * math.cos(turn), self.minor * math.sin(turn))

    @property
    def height(self) -> float:
        turn = math.radians(self.angle)
        return math.hypot(self.major * math.sin(turn), self.minor * math.cos(turn))

    @property
    def area(self) -> float:
        return math.pi * self.major * self.minor / 4

    @property
    def diameter(self) -> float:
        """The diameter of the circle with the same area."""
        return math.sqrt(self.major * self.minor)


@dataclass(frozen=True)
class Lid:
    """A lid margin as a line through `points`, (x, y) pairs from left to right, over the stretch that was seen."""

    points: tuple[tuple[float, float], ...]

    def y_at(self, x: float) -> float | None:
        """The margin's height in column `x`, or None where it was not seen."""
        for (x0, y0), (x1, y1) in zip(self.points, self.points[1:], strict=False):
            if x0 <= x <= x1:
                return y0 + (y1 - y0) * (x - x0) / (x1 - x0)
        return None


@dataclass(frozen=True)
class Measurement:
    """A named number, or None for one that this image does not show. A length's name ends in `_px`."""

    name: str
    value: float | None

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[a-z][a-z0-9_]*", self.name):
            raise ValueError(f"measurement name {self.name!r} must be lower-case letters, digits and underscores")
        if self.value is not None:
            # SQLite would store a NumPy scalar as a blob, and NaN as NULL.
            object.__setattr__(self, "value", float(self.value))
            if not math.isfinite(self.value):
                raise ValueError(f"measurement {self.name} is {self.value}; give None for an unknown value")


@dataclass(frozen=True)
class EdgeMaps:
    """The strength of each boundary of an infrared eye at every pixel, as uint8 arrays of one size."""

    pupil: Array
    limbus: Array
    eyelid: Array
    combined: Array


@dataclass(frozen=True)
class Finding:
    """What a method found in one image.

    `mask` and `edges` are of the image's size; `mask` is uint8. `confidence` runs from 0 to 1.
    `apparent_eye` is the side that the picture itself suggests.
    """

    subject: Subject
    measurements: Sequence[Measurement]
    shapes: Mapping[str, Ellipse | Lid | None] = field(default_factory=dict)
    mask: Array | None = None
    edges: EdgeMaps | None = None
    confidence: float | None = None
    apparent_eye: Eye | None = None


@dataclass(frozen=True)
class Sighting:
    """A first look at a whole image: what it shows, and roughly where its disc or iris is."""

    subject: Subject | None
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

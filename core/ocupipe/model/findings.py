"""The results that a method returns for an image."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias

from ocupipe.errors import RefusalCause, Ungradable
from ocupipe.model.identity import Eye
from ocupipe.model.image import Array
from ocupipe.model.quantities import Measurement
from ocupipe.model.recording import Trace
from ocupipe.model.shapes import Shape
from ocupipe.model.stage_values import EdgeMaps

Position = Literal["left", "right"]
Status = Literal["measured", "ungradable", "rejected", "skipped", "failed"]
DISCLAIMER = "For research and evaluation. Not a medical device."


@dataclass(frozen=True)
class Finding:
    """The result for one eye in an image.

    Attributes
    ----------
    subject : str
        The name of its modality, such as "fundus" or "ir".
    measurements : sequence of Measurement
        The numbers that were measured.
    shapes : mapping of str to Shape or None
        The shape of each structure, in the image's pixels. None means that the structure was not seen.
    mask : (rows, columns) ndarray of uint8, optional
        The class of each pixel of the image. The modality defines the values.
    edges : EdgeMaps, optional
        Boundary strengths, of the image's size.
    confidence : float, optional
        From 0 to 1. It ranks one pipeline's results by their likely error, and is not a probability.
    apparent_eye : {"OD", "OS"}, optional
        The side that the image itself suggests.
    position : {"left", "right"}, optional
        The eye's place in an image of two eyes.
    trace : Trace, optional
        For a video: the measurements over time.
    frame : (rows, columns, 3) ndarray of uint8, optional
        For a video: the RGB frame on which the shapes lie.
    categories : mapping of str to str
        The label of each observation that is a category, by the name of its quantity.
    quality : float, optional
        How good the image is, from 0 to 1.
    """

    subject: str
    measurements: Sequence[Measurement]
    shapes: Mapping[str, Shape | None] = field(default_factory=dict)
    mask: Array | None = None
    edges: EdgeMaps | None = None
    confidence: float | None = None
    apparent_eye: Eye | None = None
    position: Position | None = None
    trace: Trace | None = None
    frame: Array | None = None
    categories: Mapping[str, str] = field(default_factory=dict)
    quality: float | None = None

    @property
    def values(self) -> dict[str, float | None]:
        """The value of each measurement, by name."""
        return {measurement.name: measurement.value for measurement in self.measurements}

    def with_measurements(self, more: Iterable[Measurement]) -> Finding:
        """Return a copy with these measurements added. Each replaces any that has its name."""
        return replace(self, measurements=list({each.name: each for each in (*self.measurements, *more)}.values()))


@dataclass(frozen=True)
class Refusal:
    """One eye that cannot be measured, in an image of two eyes. For a whole image, raise `Ungradable` instead.

    Attributes
    ----------
    position : {"left", "right"}
        The eye's place in the image.
    reason : str
        A sentence for the user that says what is wrong.
    subject, cause, quality, measurements
        As for `Ungradable`.
    """

    position: Position
    reason: str
    subject: str | None = None
    cause: RefusalCause = "quality"
    quality: float | None = None
    measurements: Mapping[str, float | None] = field(default_factory=dict)

    @classmethod
    def from_error(cls, error: Ungradable, position: Position) -> Refusal:
        """Return the refusal that `error` describes, for the eye at `position`."""
        return cls(position, str(error), error.subject, error.cause, error.quality, error.measurements)


Answer: TypeAlias = Finding | Sequence[Finding | Refusal]
"""What a method returns: a Finding or, for an image of two eyes, a Finding or a Refusal for each."""


def each_eye(answer: Answer) -> Sequence[Finding | Refusal]:
    return [answer] if isinstance(answer, Finding) else answer

"""What a method makes of an image."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias

from ocupipe.errors import RefusalCause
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
    """One eye in an image.

    `mask` and `edges` are of the image's size; `mask` is uint8. `confidence` runs from 0 to 1.
    `apparent_eye` is the side that the picture itself suggests. `position` is the eye's place in a picture of two.
    A recording's finding has a `trace`, and the `frame` to look at, on which its shapes lie.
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
    """The label of each observation that is a category and not a number, by the name of its quantity."""
    quality: float | None = None
    """How good the image is, from 0 to 1."""

    @property
    def values(self) -> dict[str, float | None]:
        return {measurement.name: measurement.value for measurement in self.measurements}

    def with_measurements(self, more: Iterable[Measurement]) -> Finding:
        """Each takes the place of any that has its name."""
        return replace(self, measurements=list({each.name: each for each in (*self.measurements, *more)}.values()))


@dataclass(frozen=True)
class Refusal:
    """One eye that cannot be measured, in a picture of two."""

    position: Position
    reason: str
    subject: str | None = None
    cause: RefusalCause = "quality"
    quality: float | None = None
    measurements: Mapping[str, float | None] = field(default_factory=dict)


Answer: TypeAlias = Finding | Sequence[Finding | Refusal]
"""A method's answer: a finding or, for a picture of two eyes, one for each."""


def each_eye(answer: Answer) -> Sequence[Finding | Refusal]:
    return [answer] if isinstance(answer, Finding) else answer

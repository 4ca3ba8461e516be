"""An image as algorithms see it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar, cast

from ocupipe.model.setup import Setup
from ocupipe.model.shapes import Shape

if TYPE_CHECKING:
    from numpy.typing import NDArray


Array: TypeAlias = "NDArray[Any]"
Weights: TypeAlias = "Mapping[str, Array]"
_Answer = TypeVar("_Answer")


class Box(NamedTuple):
    """Whole pixels of an image, from `left` and `top` up to, but without, `right` and `bottom`."""

    left: int
    top: int
    right: int
    bottom: int


@dataclass(frozen=True)
class Sketch:
    """A stage's work, to be drawn: RGB or one plane of any range, under superpixel `labels` and `shapes`."""

    title: str
    image: Array
    labels: Array | None = None
    shapes: Mapping[str, Shape | None] | None = None


@dataclass(frozen=True, eq=False)
class Photo:
    """An upright image: `pixels` is (rows, columns, 3) RGB, uint8 and read-only. It carries no identity."""

    pixels: Array
    sketches: list[Sketch] | None = None
    """None unless `ocupipe run --explain` wants them."""
    setup: Setup = field(default_factory=Setup)
    """What the camera's folder declares. The pixels have been turned upright already."""
    is_part: bool = False
    """Whether it is one eye's part of a larger picture."""
    _answers: dict[Hashable, object] = field(default_factory=dict, repr=False)

    def sketch(
        self,
        title: str,
        image: Array,
        *,
        labels: Array | None = None,
        shapes: Mapping[str, Shape | None] | None = None,
    ) -> None:
        """Offer a picture of a stage. It costs nothing unless it is wanted."""
        if self.sketches is not None:
            self.sketches.append(Sketch(title, image, labels, shapes))

    def part(self, box: Box) -> Photo:
        """The same Photo each time, so that what one stage has learnt of it serves the next."""

        def cut() -> Photo:
            pixels = self.pixels[box.top : box.bottom, box.left : box.right].copy()
            pixels.flags.writeable = False
            return Photo(pixels, self.sketches, self.setup, is_part=True)

        return self.remember(box, cut)

    def remember(self, question: Hashable, work: Callable[[], _Answer]) -> _Answer:
        """Do `work` once for this image, however many stages ask the same `question`."""
        if question not in self._answers:
            self._answers[question] = work()
        return cast("_Answer", self._answers[question])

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
"""A NumPy array of any shape and type."""
Weights: TypeAlias = "Mapping[str, Array]"
"""The arrays of a trained model, by name."""
_Answer = TypeVar("_Answer")


class Box(NamedTuple):
    """A rectangle of whole pixels.

    Attributes
    ----------
    left, top : int
        Its first column and row.
    right, bottom : int
        The first column and row beyond it.
    """

    left: int
    top: int
    right: int
    bottom: int


@dataclass(frozen=True)
class Sketch:
    """An intermediate result to draw: an RGB image or one plane of any range, with optional labels and shapes."""

    title: str
    image: Array
    labels: Array | None = None
    shapes: Mapping[str, Shape | None] | None = None


@dataclass(frozen=True, eq=False)
class Photo:
    """An upright image, as algorithms receive it. It carries no identity.

    Attributes
    ----------
    pixels : (rows, columns, 3) ndarray of uint8
        RGB. The array is read-only.
    sketches : list or None
        Collects what `sketch` is given. It is None unless `ocupipe run --explain` is running.
    setup : Setup
        What the camera's folder declares. The pixels have been turned upright already.
    is_part : bool
        Whether this is one eye's part of a larger image.
    """

    pixels: Array
    sketches: list[Sketch] | None = None
    setup: Setup = field(default_factory=Setup)
    is_part: bool = False
    _answers: dict[Hashable, object] = field(default_factory=dict, repr=False)

    def sketch(
        self,
        title: str,
        image: Array,
        *,
        labels: Array | None = None,
        shapes: Mapping[str, Shape | None] | None = None,
    ) -> None:
        """Record an intermediate result for `ocupipe run --explain`. Otherwise this does nothing.

        Parameters
        ----------
        title : str
            The caption, which also names the file.
        image : (rows, columns, 3) or (rows, columns) ndarray
            RGB, or one plane of any range.
        labels : (rows, columns) ndarray, optional
            Regions whose borders are drawn.
        shapes : mapping of str to Shape or None, optional
            Shapes to draw, in the pixels of `image`.
        """
        if self.sketches is not None:
            self.sketches.append(Sketch(title, image, labels, shapes))

    def part(self, box: Box) -> Photo:
        """Return the part of the image in `box`. Each call returns the same Photo, with its cached results."""

        def cut() -> Photo:
            pixels = self.pixels[box.top : box.bottom, box.left : box.right].copy()
            pixels.flags.writeable = False
            return Photo(pixels, self.sketches, self.setup, is_part=True)

        return self.remember(box, cut)

    def remember(self, question: Hashable, work: Callable[[], _Answer]) -> _Answer:
        """Return the result of `work()`, which is computed once for this image and the key `question`."""
        if question not in self._answers:
            self._answers[question] = work()
        return cast("_Answer", self._answers[question])

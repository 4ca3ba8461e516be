"""A rescaled view of part of an image, so that an algorithm gets the images of every camera at one scale."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeVar, cast

import cv2
import numpy as np

from ocupipe.model.image import Array
from ocupipe.model.shapes import Shape

_Shape = TypeVar("_Shape", bound=Shape)


@dataclass(frozen=True)
class Window:
    """A rescaled view of part of an image. It may extend past the image.

    Attributes
    ----------
    left, top : float
        The window's outer corner, in image pixels from the image's own outer corner.
    step : float
        How many image pixels one pixel of the window covers in each direction.
    width, height : int
        The size, in the window's own pixels.
    """

    left: float
    top: float
    step: float
    width: int
    height: int

    @classmethod
    def around(cls, x: float, y: float, step: float, width: int, height: int) -> Window:
        """Return a window whose centre is the image position (`x`, `y`)."""
        return cls(x + 0.5 - step * width / 2, y + 0.5 - step * height / 2, step, width, height)

    @classmethod
    def whole(cls, shape: tuple[int, ...], step: float) -> Window:
        """Return a window that covers a whole image of `shape` (rows, columns)."""
        return cls(0, 0, step, max(1, round(shape[1] / step)), max(1, round(shape[0] / step)))

    def within(self, shape: tuple[int, ...]) -> Window:
        """The part of this window that lies over an image of `shape`."""
        left, top = max(self.left, 0), max(self.top, 0)
        right = min(self.left + self.width * self.step, shape[1])
        bottom = min(self.top + self.height * self.step, shape[0])
        width, height = round((right - left) / self.step), round((bottom - top) / self.step)
        return Window(left, top, self.step, max(1, width), max(1, height))

    @property
    def _origin(self) -> tuple[float, float]:
        """The image coordinates of the window's pixel (0, 0)."""
        return float(self.left + self.step / 2 - 0.5), float(self.top + self.step / 2 - 0.5)

    def points_to_image(self, points: Array) -> Array:
        """Convert (n, 2) points from the window's pixels to the image's."""
        return np.asarray(points * self.step + self._origin)

    def points_from_image(self, points: Array) -> Array:
        """Convert (n, 2) points from the image's pixels to the window's."""
        return np.asarray((points - self._origin) / self.step)

    def to_image(self, shape: _Shape) -> _Shape:
        """Convert a shape from the window's pixels to the image's."""
        return cast("_Shape", shape.moved(self.step, *self._origin))

    def from_image(self, shape: _Shape) -> _Shape:
        """Convert a shape from the image's pixels to the window's."""
        # In two steps, so that the centre of a window around the shape comes out exact.
        x, y = self._origin
        return cast("_Shape", shape.moved(1, -x, -y).moved(1 / self.step, 0, 0))

    def shapes_from_image(self, shapes: Mapping[str, Shape | None]) -> dict[str, Shape]:
        """Convert named shapes to the window's pixels, and leave out those that are None."""
        return {name: self.from_image(shape) for name, shape in shapes.items() if shape}

    def covered(self, shape: tuple[int, ...]) -> Array:
        """Which of the window's pixels lie over an image of `shape`."""
        x = self.left + (np.arange(self.width) + 0.5) * self.step
        y = self.top + (np.arange(self.height) + 0.5) * self.step
        return np.outer((y >= 0) & (y < shape[0]), (x >= 0) & (x < shape[1]))

    def cut(self, image: Array) -> Array:
        """The window's pixels, averaged where it shrinks the image. Edge pixels repeat past the frame."""
        margin = 2 * self.step + 2
        x, y = self._origin
        x0 = int(min(max(x - self.step / 2 - margin, 0), image.shape[1] - 1))
        y0 = int(min(max(y - self.step / 2 - margin, 0), image.shape[0] - 1))
        x1, y1 = x + self.width * self.step + margin, y + self.height * self.step + margin
        part = image[y0 : max(int(y1), y0 + 1), x0 : max(int(x1), x0 + 1)]
        step, left, top = self.step, self.left - x0, self.top - y0
        if step >= 16 and min(part.shape[:2]) >= step:
            # Every fifth pixel each way still leaves ten or more to average into each one.
            rows, columns = part.shape[0] // 5, part.shape[1] // 5
            part = cv2.resize(part[: 5 * rows, : 5 * columns], (columns, rows), interpolation=cv2.INTER_NEAREST_EXACT)
            step, left, top = step / 5, left / 5, top / 5
        # Halving is OpenCV's fast path, and leaves the general averaging little to do.
        while step >= 2 and min(part.shape[:2]) >= 2:
            rows, columns = part.shape[0] // 2, part.shape[1] // 2
            part = cv2.resize(part[: 2 * rows, : 2 * columns], (columns, rows), interpolation=cv2.INTER_AREA)
            step, left, top = step / 2, left / 2, top / 2
        if step > 1.2:
            part = cv2.GaussianBlur(part, (3, 3), 0.3 * step)
        return self._sample(part, step, (left + step / 2 - 0.5, top + step / 2 - 0.5), cv2.INTER_LINEAR)

    def cut_labels(self, mask: Array) -> Array:
        """As `cut`, for values that must not be mixed."""
        return self._sample(mask, self.step, self._origin, cv2.INTER_NEAREST)

    def paste(self, values: Array, shape: tuple[int, ...], *, smooth: bool = True) -> Array:
        """The window's `values` on an image of `shape` that is zero elsewhere. If `smooth`, they are interpolated."""
        padded = cv2.copyMakeBorder(values, 1, 1, 1, 1, cv2.BORDER_REPLICATE)
        x, y = (origin - self.step for origin in self._origin)
        matrix = np.array([[self.step, 0, x], [0, self.step, y]])
        flags = cv2.INTER_LINEAR if smooth else cv2.INTER_NEAREST
        return cv2.warpAffine(padded, matrix, (shape[1], shape[0]), flags=flags)

    def _sample(self, image: Array, step: float, origin: tuple[float, float], interpolation: int) -> Array:
        matrix = np.array([[step, 0, origin[0]], [0, step, origin[1]]])
        flags = interpolation | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(image, matrix, (self.width, self.height), flags=flags, borderMode=cv2.BORDER_REPLICATE)

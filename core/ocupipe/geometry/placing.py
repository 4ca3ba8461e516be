"""Converts pixels, shapes and findings between a file's image, the upright image, and a part of an image."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ocupipe.model.findings import Finding, Position, Refusal
from ocupipe.model.image import Array, Box
from ocupipe.model.setup import Setup
from ocupipe.model.shapes import Curve, Ellipse, Outline, Shape
from ocupipe.model.stage_values import EdgeMaps


def from_part(finding: Finding, box: Box, size: tuple[int, ...]) -> Finding:
    """Convert a finding in the part `box` to the pixels of the whole image, whose `size` is (rows, columns)."""
    margins = (box.top, size[0] - box.bottom), (box.left, size[1] - box.right)
    return _mapped(finding, lambda shape: shape.moved(1, box.left, box.top), lambda plane: np.pad(plane, margins))


@dataclass(frozen=True)
class Orientation:
    """One of the eight orientations of an image: mirrored left to right or not, and then turned clockwise."""

    quarter_turns: int
    mirrored: bool = False

    @classmethod
    def of(cls, setup: Setup) -> Orientation:
        """Return the orientation that turns the upright image into the one in the file."""
        return cls(setup.turned // 90, setup.mirrored)

    @property
    def inverse(self) -> Orientation:
        return self if self.mirrored else Orientation(-self.quarter_turns % 4)

    def pixels(self, image: Array) -> Array:
        turned = np.ascontiguousarray(np.rot90(image[:, ::-1] if self.mirrored else image, -self.quarter_turns))
        turned.flags.writeable = image.flags.writeable
        return turned

    def size(self, size: tuple[int, ...]) -> tuple[int, int]:
        return (size[1], size[0]) if self.quarter_turns % 2 else (size[0], size[1])

    def shape(self, shape: Shape, size: tuple[int, ...]) -> Shape:
        """`size` is the rows and columns of the image before it is turned."""
        if isinstance(shape, Outline | Curve):
            points: Any = [self._point(x, y, size) for x, y in shape.points]
            return Outline(points) if isinstance(shape, Outline) else Curve(points)
        x, y = self._point(shape.x, shape.y, size)
        if isinstance(shape, Ellipse):
            angle = (-shape.angle if self.mirrored else shape.angle) + 90 * self.quarter_turns
            return replace(shape, x=x, y=y, angle=angle % 180)
        return replace(shape, x=x, y=y)

    def finding(self, finding: Finding, size: tuple[int, ...]) -> Finding:
        if self == Orientation(0):
            return finding
        turned = _mapped(finding, lambda shape: self.shape(shape, size), self.pixels)
        frame = None if finding.frame is None else self.pixels(finding.frame)
        return replace(turned, frame=frame, position=finding.position and self._position(finding.position))

    def refusal(self, refusal: Refusal) -> Refusal:
        return replace(refusal, position=self._position(refusal.position))

    def _position(self, position: Position) -> Position:
        """If one eye is above the other, the upper eye counts as the left."""
        swapped = self.mirrored != (self.quarter_turns >= 2)
        return "left" if (position == "left") != swapped else "right"

    def _point(self, x: float, y: float, size: tuple[int, ...]) -> tuple[float, float]:
        rows, columns = size[:2]
        x = columns - 1 - x if self.mirrored else x
        for _ in range(self.quarter_turns):
            x, y, rows, columns = rows - 1 - y, x, columns, rows
        return x, y


def _mapped(finding: Finding, of_shape: Callable[[Shape], Shape], of_plane: Callable[[Array], Array]) -> Finding:
    return replace(
        finding,
        shapes={name: shape and of_shape(shape) for name, shape in finding.shapes.items()},
        mask=None if finding.mask is None else of_plane(finding.mask),
        edges=finding.edges and EdgeMaps(*map(of_plane, vars(finding.edges).values())),
    )

"""The shapes that a finding is drawn with, and their tagged form in JSON.

Coordinates are pixels: x runs right, y runs down, and (0, 0) is the centre of the top left pixel.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

Points: TypeAlias = tuple[tuple[float, float], ...]


def _as_points(given: Iterable[Iterable[float]]) -> Points:
    return tuple((float(x), float(y)) for x, y in given)


def _moved(points: Points, scale: float, dx: float, dy: float) -> Points:
    return tuple((x * scale + dx, y * scale + dy) for x, y in points)


@dataclass(frozen=True)
class Ellipse:
    """An ellipse, in pixels. x runs right, y runs down, and (0, 0) is the centre of the top left pixel.

    Attributes
    ----------
    x, y : float
        The centre.
    major, minor : float
        The whole lengths of the axes.
    angle : float
        The major axis's rotation from +x towards +y, in degrees.
    width, height, area : float
        The horizontal and vertical extents, and the area in square pixels.
    """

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

    def moved(self, scale: float, dx: float, dy: float) -> Self:
        """Return the shape scaled about the origin and then shifted. Every shape has this method."""
        return replace(
            self, x=self.x * scale + dx, y=self.y * scale + dy, major=self.major * scale, minor=self.minor * scale
        )


@dataclass(frozen=True, init=False)
class Outline(Ellipse):
    """A closed free-form line, which can be used wherever an Ellipse can.

    Its `width`, `height` and `area` are exact. Its other attributes are those of the ellipse with the same moments.

    Parameters
    ----------
    points : iterable of (x, y)
        Its corners in order, in pixels. The last is joined to the first.
    """

    points: Points = ()

    def __init__(self, points: Iterable[Iterable[float]]) -> None:
        corners = _as_points(points)
        vars(self).update(vars(_moment_ellipse(corners)), points=corners)

    @property
    def width(self) -> float:
        return max(x for x, _ in self.points) - min(x for x, _ in self.points)

    @property
    def height(self) -> float:
        return max(y for _, y in self.points) - min(y for _, y in self.points)

    @property
    def area(self) -> float:
        return abs(sum(x0 * y1 - x1 * y0 for (x0, y0), (x1, y1) in _sides(self.points))) / 2

    def moved(self, scale: float, dx: float, dy: float) -> Self:
        return type(self)(_moved(self.points, scale, dx, dy))


def _sides(points: Points) -> Iterable[tuple[tuple[float, float], tuple[float, float]]]:
    return zip(points, points[1:] + points[:1], strict=True)


def _moment_ellipse(points: Points) -> Ellipse:
    """By Green's theorem. A line that encloses nothing gives axes of 0."""
    left, top = points[0] if points else (0, 0)
    area = x = y = xx = yy = xy = 0.0
    for (x0, y0), (x1, y1) in _sides(_moved(points, 1, -left, -top)):
        cross = x0 * y1 - x1 * y0
        area, x, y = area + cross / 2, x + cross * (x0 + x1) / 6, y + cross * (y0 + y1) / 6
        xx += cross * (x0 * x0 + x0 * x1 + x1 * x1) / 12
        yy += cross * (y0 * y0 + y0 * y1 + y1 * y1) / 12
        xy += cross * (2 * x0 * y0 + x0 * y1 + x1 * y0 + 2 * x1 * y1) / 24
    if not area:
        return Ellipse(left, top, 0, 0)
    x, y = x / area, y / area
    xx, yy, xy = xx / area - x * x, yy / area - y * y, xy / area - x * y
    mean, spread = (xx + yy) / 2, math.hypot((xx - yy) / 2, xy)
    major, minor = (4 * math.sqrt(max(mean + sign * spread, 0)) for sign in (1, -1))
    return Ellipse(left + x, top + y, major, minor, math.degrees(math.atan2(2 * xy, xx - yy) / 2) % 180)


@dataclass(frozen=True)
class Curve:
    """An open line.

    Parameters
    ----------
    points : iterable of (x, y)
        Two or more points in order, in pixels.
    """

    points: Points

    def __post_init__(self) -> None:
        object.__setattr__(self, "points", _as_points(self.points))

    def moved(self, scale: float, dx: float, dy: float) -> Self:
        return replace(self, points=_moved(self.points, scale, dx, dy))


@dataclass(frozen=True)
class Point:
    """A position, such as the fovea.

    Attributes
    ----------
    x, y : float
        In pixels, from the centre of the top left pixel. y runs down.
    """

    x: float
    y: float

    def moved(self, scale: float, dx: float, dy: float) -> Self:
        return replace(self, x=self.x * scale + dx, y=self.y * scale + dy)


Shape: TypeAlias = Ellipse | Curve | Point
"""Any shape of a finding. An Outline is an Ellipse, and a Lid is a Curve."""
SHAPE_TYPES: dict[str, type[Shape]] = {"outline": Outline, "ellipse": Ellipse, "curve": Curve, "point": Point}


def shape_fault(shape: object) -> str | None:
    """Return what a valid shape has and this one lacks, or None if it is valid."""
    if not isinstance(shape, Shape):
        return f"an Ellipse, Outline, Curve or Point, but gave a {type(shape).__name__}"
    numbers = [value for name, value in vars(shape).items() if name != "points"]
    numbers += [number for point in getattr(shape, "points", ()) for number in point]
    if not all(map(math.isfinite, numbers)):
        return "finite coordinates, but gave NaN or infinity"
    if isinstance(shape, Ellipse) and not (shape.major > 0 and shape.minor > 0):
        return "a shape that encloses an area, but gave an axis of 0 or less"
    if isinstance(shape, Curve) and len(shape.points) < 2:
        return "a curve of two points or more"
    return None


def shape_to_json(shape: Shape) -> dict[str, Any]:
    tag = next(tag for tag, kind in SHAPE_TYPES.items() if isinstance(shape, kind))
    # Through float, as neither JSON nor SQLite takes a NumPy scalar.
    return {"type": tag} | {
        name: list(map(list, value)) if name == "points" else float(value) for name, value in vars(shape).items()
    }


def shape_from_json(given: Mapping[str, Any]) -> Shape:
    """Raises KeyError, TypeError or ValueError if `given` does not describe a shape."""
    kind = SHAPE_TYPES[given["type"]]
    if issubclass(kind, Outline | Curve):
        return kind(given["points"])
    x, y = float(given["x"]), float(given["y"])
    if kind is Point:
        return Point(x, y)
    first, second, angle = (float(given[name]) for name in ("major", "minor", "angle"))
    return (
        Ellipse(x, y, second, first, (angle + 90) % 180)
        if second > first
        else Ellipse(x, y, first, second, angle % 180)
    )

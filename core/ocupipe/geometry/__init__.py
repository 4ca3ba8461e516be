"""Conversions between masks, points and shapes. Points are (n, 2) arrays of x and y."""

from __future__ import annotations

import math

import cv2
import numpy as np

from ocupipe.geometry.window import Window
from ocupipe.model.image import Array
from ocupipe.model.shapes import Curve, Ellipse, Outline, Point, Shape

__all__ = [
    "Window",
    "beyond_frame",
    "border_points",
    "filled",
    "largest_component",
    "line_of",
    "moment_ellipse",
    "outline",
    "overlap",
    "paint",
    "radial_offsets",
    "reach",
    "spill",
    "unit_coordinates",
]


def unit_coordinates(ellipse: Ellipse, x: Array, y: Array) -> tuple[Array, Array]:
    """Convert pixels to the coordinates in which an ellipse is the unit circle.

    Parameters
    ----------
    ellipse : Ellipse
        An ellipse or an outline, in pixels.
    x, y : ndarray
        Positions in pixels.

    Returns
    -------
    u, v : ndarray
        The positions along the major and the minor axis.
    """
    cos, sin = math.cos(math.radians(ellipse.angle)), math.sin(math.radians(ellipse.angle))
    dx, dy = x - ellipse.x, y - ellipse.y
    return (dx * cos + dy * sin) / (ellipse.major / 2), (dy * cos - dx * sin) / (ellipse.minor / 2)


def radial_offsets(ellipse: Ellipse, points: Array) -> Array:
    """Measure how far points lie outside an ellipse, along their rays from its centre.

    Parameters
    ----------
    ellipse : Ellipse
        An ellipse or an outline, in pixels.
    points : (n, 2) ndarray of float
        x and y, in pixels.

    Returns
    -------
    (n,) ndarray of float
        In pixels, and negative for a point inside.
    """
    if isinstance(ellipse, Outline):
        dx, dy = (points - (ellipse.x, ellipse.y)).T
        turn = np.arctan2(dy, dx)
        return np.asarray(np.hypot(dx, dy) - reach(ellipse, ellipse, np.cos(turn), np.sin(turn)))
    radius = np.maximum(np.hypot(*unit_coordinates(ellipse, points[:, 0], points[:, 1])), 1e-9)
    return np.asarray(np.hypot(points[:, 0] - ellipse.x, points[:, 1] - ellipse.y) * (1 - 1 / radius))


def outline(ellipse: Ellipse, count: int = 180) -> Array:
    """Return points around an ellipse, or evenly spaced points along a free-form outline.

    Parameters
    ----------
    ellipse : Ellipse
        An ellipse or an outline, in pixels.
    count : int
        The number of points.

    Returns
    -------
    (count, 2) ndarray of float
        x and y, in pixels.
    """
    if isinstance(ellipse, Outline):
        corners = line_of(ellipse)
        along = np.r_[0, np.cumsum(np.hypot(*np.diff(corners, axis=0).T))]
        wanted = np.linspace(0, along[-1], count, endpoint=False)
        return np.column_stack([np.interp(wanted, along, values) for values in corners.T])
    turn = np.arange(count) * (2 * np.pi / count)
    points = (ellipse.major * np.cos(turn) + 1j * ellipse.minor * np.sin(turn)) / 2
    points *= np.exp(1j * math.radians(ellipse.angle))
    return np.column_stack([ellipse.x + points.real, ellipse.y + points.imag])


def line_of(shape: Shape) -> Array:
    """Return the (n, 2) points through which a shape is drawn. For a closed shape, the last repeats the first."""
    if isinstance(shape, Point):
        return np.array([[shape.x, shape.y]])
    if isinstance(shape, Curve):
        return np.array(shape.points)
    points = np.array(shape.points) if isinstance(shape, Outline) else outline(shape)
    return np.concatenate([points, points[:1]])


def reach(shape: Ellipse, origin: Ellipse | Point, dx: Array, dy: Array) -> Array:
    """Measure how far rays run from an origin until they leave a shape for the last time.

    Parameters
    ----------
    shape : Ellipse
        An ellipse or an outline.
    origin : Ellipse or Point
        The rays start at its centre.
    dx, dy : (n,) ndarray
        The direction of each ray, as a unit vector.

    Returns
    -------
    (n,) ndarray of float
        In pixels, and 0 for a ray that misses the shape.
    """
    if isinstance(shape, Outline):
        corners = line_of(shape) - (origin.x, origin.y)
        (x, y), (run, rise) = corners[:-1].T[:, :, None], np.diff(corners, axis=0).T[:, :, None]
        with np.errstate(divide="ignore", invalid="ignore"):
            far, along = (cross / (dx * rise - dy * run) for cross in (x * rise - y * run, x * dy - y * dx))
        return np.asarray(np.where(np.abs(along - 0.5) <= 0.5 + 1e-9, far, 0).max(axis=0, initial=0))
    u, v = unit_coordinates(shape, np.array(origin.x), np.array(origin.y))
    du, dv = unit_coordinates(shape, shape.x + dx, shape.y + dy)
    square, middle = du**2 + dv**2, u * du + v * dv
    discriminant = middle**2 - square * (u**2 + v**2 - 1)
    far = (np.sqrt(np.maximum(discriminant, 0)) - middle) / square
    return np.where(discriminant > 0, np.maximum(far, 0), 0)


def spill(inner: Ellipse, outer: Ellipse) -> float:
    """Return how far `inner` extends outside `outer`, in diameters of `outer`. It is negative if it stays inside."""
    return float(radial_offsets(outer, outline(inner, 60)).max() / outer.diameter)


def paint(mask: Array, ellipse: Ellipse, value: int, over: int | None = None) -> None:
    """Set the pixels whose centres lie inside a shape.

    Parameters
    ----------
    mask : (rows, columns) ndarray
        It is changed in place.
    ellipse : Ellipse
        An ellipse or an outline, in pixels.
    value : int
        The new value.
    over : int, optional
        Change only the pixels that have this value.
    """
    if isinstance(ellipse, Outline):
        corners = line_of(ellipse)
        (left, top), (right, bottom) = corners.min(axis=0), corners.max(axis=0)
    else:
        half = ellipse.major / 2
        left, top, right, bottom = ellipse.x - half, ellipse.y - half, ellipse.x + half, ellipse.y + half
    x0, x1 = (int(min(max(x, 0), mask.shape[1])) for x in (left - 1, right + 2))
    y0, y1 = (int(min(max(y, 0), mask.shape[0])) for y in (top - 1, bottom + 2))
    box = mask[y0:y1, x0:x1]
    if isinstance(ellipse, Outline):
        inside = _inside_polygon(corners - (x0, y0), box.shape)
    else:
        inside = _inside_ellipse(ellipse, np.arange(x0, x1) - ellipse.x, np.arange(y0, y1) - ellipse.y)
    box[inside if over is None else inside & (box == int(over))] = value


def _inside_ellipse(ellipse: Ellipse, across: Array, down: Array) -> Array:
    """Return which pixels lie on each row's chord. `across` and `down` are their offsets from the centre."""
    turn, height = math.radians(ellipse.angle), ellipse.height
    slant = math.sin(turn) * math.cos(turn) * (ellipse.major**2 - ellipse.minor**2) / height**2
    room = 1 - (2 * down / height) ** 2
    half_chord = np.where(room >= 0, ellipse.major * ellipse.minor / height / 2 * np.sqrt(np.abs(room)) + 1e-6, -1)
    middle, across = slant * down, across.astype(np.float32)
    first, last = np.array([middle - half_chord, middle + half_chord], np.float32)[..., None]
    return np.asarray((across >= first) & (across <= last))


def _inside_polygon(corners: Array, shape: tuple[int, ...]) -> Array:
    """Return which pixels lie inside, by counting the crossings along each row.

    OpenCV's own fill includes every pixel that the line touches, which makes the shape too large.
    """
    (x0, y0), (x1, y1) = corners[:-1].T, corners[1:].T
    rows = np.arange(shape[0])[:, None]
    row, side = np.nonzero((y0 <= rows) != (y1 <= rows))
    x = x0[side] + (row - y0[side]) * (x1 - x0)[side] / (y1 - y0)[side]
    # A closed line crosses each row an even number of times, so the runs alternate between outside and inside.
    crossings = np.sort(row * shape[1] + np.clip(np.ceil(x), 0, shape[1]).astype(int))
    runs = np.diff(crossings, prepend=0, append=shape[0] * shape[1])
    return np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(shape)


def filled(ellipse: Ellipse, shape: tuple[int, ...]) -> Array:
    """Make the mask of a shape.

    Parameters
    ----------
    ellipse : Ellipse
        An ellipse or an outline, in pixels.
    shape : tuple of int
        The rows and columns of the image.

    Returns
    -------
    (rows, columns) ndarray of bool
        True for the pixels whose centres lie inside.
    """
    mask = np.zeros(shape[:2], bool)
    paint(mask, ellipse, True)
    return mask


def largest_component(mask: Array) -> Array:
    """Return the largest connected part of a (rows, columns) boolean mask, with its holes filled."""
    contours, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    component = np.zeros(mask.shape, np.uint8)
    if contours:
        cv2.drawContours(component, [max(contours, key=cv2.contourArea)], -1, 1, cv2.FILLED)
    return component.view(bool)


def border_points(inside: Array, outside: Array, level: Array | None = None) -> Array:
    """Find the points between adjacent pixels of two masks.

    Parameters
    ----------
    inside, outside : (rows, columns) ndarray of bool
    level : (rows, columns) ndarray, optional
        Positive inside and negative outside. The points lie where it crosses zero, and otherwise halfway.

    Returns
    -------
    (n, 2) ndarray of float
        x and y, in pixels.
    """
    # Whether each pixel is across the border from its right neighbour, and then from its lower neighbour.
    crossings = np.zeros((2, *inside.shape), bool)
    crossings[0, :, :-1] = (inside[:, :-1] & outside[:, 1:]) | (outside[:, :-1] & inside[:, 1:])
    crossings[1, :-1] = (inside[:-1] & outside[1:]) | (outside[:-1] & inside[1:])
    dy, y, x = np.unravel_index(np.flatnonzero(crossings), crossings.shape)
    dx, share = 1 - dy, 0.5
    if level is not None:
        near, far = np.abs(level[y, x]), np.abs(level[y + dy, x + dx])
        share = (near + 1e-6) / (near + far + 2e-6)
    return np.column_stack([x + dx * share, y + dy * share])


def moment_ellipse(mask: Array) -> Ellipse | None:
    """Return the ellipse with the centre and second moments of a boolean mask, or None if the mask is empty."""
    moments = cv2.moments(mask.astype(np.uint8), binaryImage=True)
    area = moments["m00"]
    if not area:
        return None
    covariance = np.array([[moments["mu20"], moments["mu11"]], [moments["mu11"], moments["mu02"]]]) / area
    spread, axes = np.linalg.eigh(covariance + np.eye(2) / 12)  # a pixel is a square, not a point
    angle = math.degrees(math.atan2(axes[1, 1], axes[0, 1])) % 180
    return Ellipse(moments["m10"] / area, moments["m01"] / area, 4 * spread[1] ** 0.5, 4 * spread[0] ** 0.5, angle)


def overlap(first: Array, second: Array) -> float:
    """Return the intersection over union of two boolean masks of one shape, from 0 to 1."""
    return int(np.count_nonzero(first & second)) / max(int(np.count_nonzero(first | second)), 1)


def beyond_frame(ellipse: Ellipse, shape: tuple[int, ...]) -> float:
    """Return how far an ellipse extends past an image of `shape` (rows, columns), in its own diameters."""
    left, top = ellipse.x + 0.5 - ellipse.width / 2, ellipse.y + 0.5 - ellipse.height / 2
    return max(-left, -top, left + ellipse.width - shape[1], top + ellipse.height - shape[0]) / ellipse.diameter

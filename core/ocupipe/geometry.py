"""Between masks, points and ellipses. Points are (n, 2) arrays of x and y."""

from __future__ import annotations

import math

import cv2
import numpy as np

from ocupipe.values import Array, Ellipse


def unit_coordinates(ellipse: Ellipse, x: Array, y: Array) -> tuple[Array, Array]:
    """Coordinates along the major and minor axis, in which the ellipse is the unit circle."""
    cos, sin = math.cos(math.radians(ellipse.angle)), math.sin(math.radians(ellipse.angle))
    dx, dy = x - ellipse.x, y - ellipse.y
    return (dx * cos + dy * sin) / (ellipse.major / 2), (dy * cos - dx * sin) / (ellipse.minor / 2)


def radial_offsets(ellipse: Ellipse, points: Array) -> Array:
    """How far each point lies outside the ellipse (negative: inside), along its ray from the centre."""
    radius = np.maximum(np.hypot(*unit_coordinates(ellipse, points[:, 0], points[:, 1])), 1e-9)
    return np.asarray(np.hypot(points[:, 0] - ellipse.x, points[:, 1] - ellipse.y) * (1 - 1 / radius))


def outline(ellipse: Ellipse, count: int = 180) -> Array:
    """`count` points round the ellipse."""
    turn = np.linspace(0, 2 * np.pi, count, endpoint=False)
    points = (ellipse.major * np.cos(turn) + 1j * ellipse.minor * np.sin(turn)) / 2
    points *= np.exp(1j * math.radians(ellipse.angle))
    return np.column_stack([ellipse.x + points.real, ellipse.y + points.imag])


def spill(inner: Ellipse, outer: Ellipse) -> float:
    """How far `inner` reaches outside `outer`, as a share of that one's diameter. Negative if it stays within."""
    return float(radial_offsets(outer, outline(inner, 60)).max() / outer.diameter)


def paint(mask: Array, ellipse: Ellipse, value: int, over: int | None = None) -> None:
    """Set the pixels whose centres lie in the ellipse; if `over` is given, only those that have that value."""
    reach = ellipse.major / 2 + 1
    x0, x1 = np.clip([ellipse.x - reach, ellipse.x + reach + 1], 0, mask.shape[1]).astype(int)
    y0, y1 = np.clip([ellipse.y - reach, ellipse.y + reach + 1], 0, mask.shape[0]).astype(int)
    u, v = unit_coordinates(ellipse, np.arange(x0, x1, dtype="f4")[None], np.arange(y0, y1, dtype="f4")[:, None])
    box, inside = mask[y0:y1, x0:x1], u * u + v * v <= 1
    box[inside if over is None else inside & (box == int(over))] = value


def filled(ellipse: Ellipse, shape: tuple[int, ...]) -> Array:
    mask = np.zeros(shape[:2], bool)
    paint(mask, ellipse, True)
    return mask


def largest_component(mask: Array) -> Array:
    """The largest connected part of a boolean mask, with its holes filled. Empty if the mask is."""
    contours, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    component = np.zeros(mask.shape, np.uint8)
    if contours:
        cv2.drawContours(component, [max(contours, key=cv2.contourArea)], -1, 1, cv2.FILLED)
    return component.astype(bool)


def border_points(inside: Array, outside: Array, level: Array | None = None) -> Array:
    """Points between adjacent pixels of two boolean masks.

    They lie halfway, or where `level`, which is positive inside and negative outside, crosses zero.
    """
    found = []
    for dy, dx in ((0, 1), (1, 0)):
        first = (slice(0, inside.shape[0] - dy), slice(0, inside.shape[1] - dx))
        second = (slice(dy, None), slice(dx, None))
        crossing = (inside[first] & outside[second]) | (outside[first] & inside[second])
        y, x = np.divmod(np.flatnonzero(crossing), max(crossing.shape[1], 1))
        share = np.full(len(x), 0.5)
        if level is not None:
            near, far = np.abs(level[y, x]), np.abs(level[y + dy, x + dx])
            share = (near + 1e-6) / (near + far + 2e-6)
        found.append(np.column_stack([x + dx * share, y + dy * share]))
    return np.concatenate(found)


def moment_ellipse(mask: Array) -> Ellipse | None:
    """The ellipse with a boolean mask's centre and second moments, or None for an empty mask."""
    moments = cv2.moments(mask.astype(np.uint8), binaryImage=True)
    area = moments["m00"]
    if not area:
        return None
    covariance = np.array([[moments["mu20"], moments["mu11"]], [moments["mu11"], moments["mu02"]]]) / area
    spread, axes = np.linalg.eigh(covariance + np.eye(2) / 12)  # a pixel is a square, not a point
    angle = math.degrees(math.atan2(axes[1, 1], axes[0, 1])) % 180
    return Ellipse(moments["m10"] / area, moments["m01"] / area, 4 * spread[1] ** 0.5, 4 * spread[0] ** 0.5, angle)


def overlap(first: Array, second: Array) -> float:
    """Intersection over union of two boolean masks."""
    return int(np.count_nonzero(first & second)) / max(int(np.count_nonzero(first | second)), 1)


def vertical_ratio(cup: Array, disc: Array) -> float:
    """The rows that the cup spans over the rows that the disc spans."""
    return float(cup.any(axis=1).sum() / disc.any(axis=1).sum())

"""Finds a pupil's edge near its last position, along rays from its centre, in a fraction of a millisecond.

A robust fit to the steepest point of each ray finds the edge among lids and glints. Its result jumps when a ray
changes sides, so `refine` then measures the ellipse in a way that varies smoothly with the pixels.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import cv2
import numpy as np

from ocupipe import Array, Ellipse

_RAYS, _SAMPLES = 48, 29
_TURNS = np.linspace(0, 2 * np.pi, _RAYS, endpoint=False)
_DIRECTIONS = np.stack([np.cos(_TURNS), np.sin(_TURNS)])
_RADII = np.linspace(0.45, 1.57, _SAMPLES, dtype=np.float32)
"""Where each ray is read, as a share of the expected radius."""
_AROUND_A_RISE = np.arange(_RAYS) * (_SAMPLES - 2) + np.array([[-1], [0], [1]])
"""The flat indices of each ray's first rise and its two neighbours."""
_ON_EDGE = 0.05
_LEAST_VISIBLE = 0.5
_SEARCH_PUPIL = 10
_ACROSS_EDGE = np.linspace(-1.25, 1, 19, dtype=np.float32)
"""Where a ray is read to refine it, in reaches from the edge. The pupil is the plainer side, so more of it is used."""
_MEANS_OF_ENDS = np.array([[1] * 3 + [0] * 16, [0] * 16 + [1] * 3], np.float32) / 3
_EDGE_REACH_PX, _EDGE_TOLERANCE_PX = 5.5, 1.5
_MOST_REFINEMENTS, _CONVERGED = 4, 0.006

# A small change of an ellipse adds these harmonics to its radius: size, shift, and stretch.
_HARMONICS = np.column_stack([np.ones(_RAYS), *_DIRECTIONS, np.cos(2 * _TURNS), np.sin(2 * _TURNS)])
_KEEP_SHAPE = np.diag([0, 0, 0, 1.5, 1.5])
_NEIGHBOURS = np.exp(3 * np.cos(_TURNS[:, None] - _TURNS))
_STEADYING = 0.01 * np.eye(5)
_TRIPLES = np.array([(ray + gap * np.arange(3)) % _RAYS for gap in (7, 11, 16) for ray in range(0, _RAYS, 2)])
_THROUGH_TRIPLE = np.linalg.inv(_HARMONICS[_TRIPLES, :3]).transpose(0, 2, 1)


class Edge(NamedTuple):
    pupil: Ellipse
    visible: float
    """The share of the edge that lies on the ellipse."""
    contrast: float
    """The step across the edge, over the brighter side's level. It is negative for a bright pupil."""


def follow_edge(grey: Array, near: Ellipse, sign: int) -> Edge | None:
    """`sign` is 1 for a dark pupil and -1 for a bright one. None unless enough of an ellipse's edge is seen."""
    for _ in range(3):
        edge = _fit_once(grey, near, sign)
        if edge is None:
            return None
        pupil = edge.pupil
        if math.hypot(pupil.x - near.x, pupil.y - near.y) + abs(pupil.major - near.major) < 0.05 * near.major:
            return edge if edge.visible >= _LEAST_VISIBLE else None
        near = pupil
    return None


def _fit_once(grey: Array, near: Ellipse, sign: int) -> Edge | None:
    axes = _axes(near)
    profiles = sign * cv2.GaussianBlur(_profiles(grey, near, axes, _RADII), (5, 3), 1.0)
    rises = profiles[:, 2:] - profiles[:, :-2]
    # A glint also rises steeply, but to far more than the iris does.
    inner, outer = np.sort(profiles[:, [4, 21]], axis=0)[_RAYS // 2].tolist()
    if (step := outer - inner) < 2:
        return None
    rises[:, 2:-2] *= (profiles[:, :-6] < inner + 0.6 * step) & (profiles[:, 6:] < outer + 2.5 * step + 10)
    places = rises[:, 2:-2].argmax(axis=1) + 2
    before, at, after = rises.take(places + _AROUND_A_RISE)
    shift = _clip((after - before) / (2 * np.maximum(2 * at - before - after, 1e-3)), -1, 1)
    offsets = _RADII[0] - 1 + (places + 1 + shift) * (_RADII[1] - _RADII[0])
    clear, tolerance = at > 0.12 * step, max(_ON_EDGE, 1.8 / near.minor)
    guesses = (offsets[_TRIPLES][:, None] @ _THROUGH_TRIPLE)[:, 0] @ _HARMONICS[:, :3].T
    misses = np.minimum(np.abs(guesses - offsets), tolerance)
    agree = clear & (misses[(misses @ clear.astype(float)).argmin()] < tolerance)
    for _ in range(2):
        count = np.count_nonzero(agree)
        if count < _RAYS // 4:
            return None
        # The less of the edge shows, the more the shape is held to what it was: a lid must not flatten it.
        change = _fitted_change(offsets, agree, (1 + 40 * max(0.8 - count / _RAYS, 0)) * _KEEP_SHAPE)
        agree = clear & (np.abs(_HARMONICS @ change - offsets) < tolerance)
    pupil = _changed(near, axes, change)
    visible = int(np.count_nonzero(agree)) / _RAYS
    return Edge(pupil, visible, sign * step / max(abs(inner), abs(outer))) if pupil.minor > 3 else None


def refine(grey: Array, edge: Edge) -> Edge:
    """Iterate to the ellipse that this frame alone gives, so that no error is carried from frame to frame."""
    pupil, sign = edge.pupil, 1 if edge.contrast > 0 else -1
    for _ in range(_MOST_REFINEMENTS):
        axes = _axes(pupil)
        change = _refinement(grey, pupil, axes, sign, stiffness=40 * max(0.7 - edge.visible, 0))
        pupil = _changed(pupil, axes, change)
        if max(map(abs, change.tolist())) < _CONVERGED:
            break
    return edge._replace(pupil=pupil) if pupil.minor > 3 else edge


def _refinement(grey: Array, near: Ellipse, axes: Array, sign: int, stiffness: float) -> Array:
    """Return a change of the ellipse. Each ray's edge is where a sharp step would enclose the same brightness.

    Blur and compression spread an edge, but hardly change that integral.
    """
    radius = (near.major + near.minor) / 4
    reach = min(max(_EDGE_REACH_PX / radius, 0.15), 0.35)
    profiles = _profiles(grey, near, axes, 1 + reach * _ACROSS_EDGE)
    inner, outer = _MEANS_OF_ENDS @ profiles.T
    steps = np.maximum(sign * (outer - inner), 1e-3)
    step, level = np.sort([steps, np.maximum(inner, outer)])[:, _RAYS // 2].tolist()
    glare = (profiles.max(axis=1) - level) / max(min(2.5 * step, (255 - level) / 2), 10)
    trust = _clip(1.5 - glare, 1e-3, 1) * np.minimum(steps / step, 1) ** 3
    # The levels of pupil and iris are averaged over neighbouring rays, as one ray's are noisy.
    total, inner, steps = np.array([trust, trust * inner, trust * steps]) @ _NEIGHBOURS
    rise = (profiles - (inner / total)[:, None]) * (sign * total / steps)[:, None]
    outside = _clip(2 * rise - 0.5, 0, 1)  # the texture on either side is clipped away
    offsets = reach * (_ACROSS_EDGE[-1] - (outside.sum(axis=1) - 0.5) * (_ACROSS_EDGE[1] - _ACROSS_EDGE[0]))
    tolerance, misses = min(max(_EDGE_TOLERANCE_PX / radius, _ON_EDGE), 0.12), offsets
    penalty = stiffness * _KEEP_SHAPE + _STEADYING
    for _ in range(2):
        change = _fitted_change(offsets, trust / (1 + (misses / tolerance) ** 2) ** 2, penalty)
        misses = offsets - _HARMONICS @ change
    return change


def _fitted_change(offsets: Array, weights: Array, penalty: Array) -> Array:
    """Fit the harmonics to the rays' offsets by weighted least squares."""
    weighted = _HARMONICS.T * weights
    return np.asarray(cv2.solve(weighted @ _HARMONICS + penalty, weighted @ offsets[:, None])[1]).ravel()


def _clip(values: Array, least: float, most: float) -> Array:
    """On arrays this small, the overhead of `np.clip` is several times the work."""
    return np.asarray(np.minimum(np.maximum(values, least), most))


def _axes(ellipse: Ellipse) -> Array:
    """Return the matrix that maps the unit circle to the ellipse. It is symmetric, so the rays do not rotate."""
    cos, sin = math.cos(math.radians(2 * ellipse.angle)), math.sin(math.radians(2 * ellipse.angle))
    mean, half = (ellipse.major + ellipse.minor) / 4, (ellipse.major - ellipse.minor) / 4
    return np.array([[mean + half * cos, half * sin], [half * sin, mean - half * cos]])


def _profiles(grey: Array, near: Ellipse, axes: Array, radii: Array) -> Array:
    """Return the brightness along each ray, as (rays, radii)."""
    across, down = (axes @ _DIRECTIONS).astype(np.float32)[:, :, None] * radii
    read = cv2.remap(grey, across + near.x, down + near.y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return read.astype(np.float32)


def _changed(near: Ellipse, axes: Array, change: Array) -> Ellipse:
    size, right, down, wide, skew = change.tolist()
    x, y = (axes @ (right, down)).tolist()
    (a, b), (c, d) = (axes @ ((1 + size + wide, skew), (skew, 1 + size - wide))).tolist()
    xx, yy, xy = a * a + b * b, c * c + d * d, a * c + b * d
    mean, spread = (xx + yy) / 2, math.hypot((xx - yy) / 2, xy)
    major, minor = 2 * math.sqrt(mean + spread), 2 * math.sqrt(max(mean - spread, 0))
    return Ellipse(near.x + x, near.y + y, major, minor, math.degrees(math.atan2(2 * xy, xx - yy) / 2) % 180)


def search(grey: Array, last: Ellipse, reach: float, sign: int) -> Ellipse:
    """Return the last pupil, moved to the place within `reach` that stands out most from all four sides."""
    left, top = (max(int(centre - reach - last.major), 0) for centre in (last.x, last.y))
    part = grey[top : max(int(last.y + reach + last.major), 0), left : max(int(last.x + reach + last.major), 0)]
    stride = max(round(last.major / _SEARCH_PUPIL), 1)
    if min(part.shape) < 4 * stride:
        return last
    width, gap = max(round(0.6 * last.major / stride), 1) | 1, max(round(0.8 * last.major / stride), 1)
    small = part[::stride, ::stride]
    # Glints in a dark pupil would hide it.
    level = sign * cv2.blur(cv2.medianBlur(np.ascontiguousarray(small), 3), (width, width)).astype(np.float32)
    wide = cv2.copyMakeBorder(level, gap, gap, gap, gap, cv2.BORDER_REPLICATE)
    beside = np.minimum(wide[gap:-gap, : -2 * gap], wide[gap:-gap, 2 * gap :])
    beside += np.minimum(wide[: -2 * gap, gap:-gap], wide[2 * gap :, gap:-gap])
    x, y = cv2.minMaxLoc(beside - 2 * level)[3]
    return Ellipse(left + x * stride, top + y * stride, last.major, last.minor, last.angle)

"""From probability maps to the outlines of disc and cup."""

from __future__ import annotations

from functools import cache

import numpy as np

from ocupipe import Array, Ellipse, Outline, Ungradable
from ocupipe.geometry import border_points, largest_component, moment_ellipse, radial_offsets, reach, unit_coordinates
from ocupipe.stages import EllipseFitter
from ocupipe_plugins.fundus.inference import NO_DISC

_CORNERS = 48
_TURNS = np.arange(_CORNERS) * 2 * np.pi / _CORNERS
# In radians. A notch in the rim is a clock hour or two wide; a disc's margin has none.
_DISC_SMOOTHING, _CUP_SMOOTHING = 0.3, 0.16
_FEWEST_PIXELS = 16
_SPECK, _SURE = 0.1, 0.9
"""An uncertain cup under this share of the disc's width is a gap between vessels. The public sets' smallest is 0.16."""
_LOWEST_LEVEL, _CUP_LEVEL = 0.2, 0.55
"""Training favours large cups, so a level of 0.5 makes the cups of held-out people a little too large."""


def fitted_disc(probability: Array, covered: Array, fitter: EllipseFitter) -> Ellipse:
    return _disc_edge(probability, covered, fitter)[0]


def trace(
    disc_probability: Array, cup_probability: Array, covered: Array, fitter: EllipseFitter
) -> tuple[Outline, Outline | None]:
    """The disc and, if it has one, the cup within it, from (rows, columns) probabilities."""
    disc = Outline(_bent(*_disc_edge(disc_probability, covered, fitter), _DISC_SMOOTHING).tolist())
    edge = _edge(cup_probability, covered, fitter, _cup_level(cup_probability))
    if edge is None or (edge[0].diameter < _SPECK * disc.diameter and cup_probability.max() < _SURE):
        return disc, None
    corners = _bent(*edge, _CUP_SMOOTHING)
    outwards = corners - (disc.x, disc.y)
    excess = np.maximum(radial_offsets(disc, corners), 0) / np.maximum(np.hypot(*outwards.T), 1e-9)
    return disc, Outline((corners - excess[:, None] * outwards).tolist())


def _disc_edge(probability: Array, covered: Array, fitter: EllipseFitter) -> tuple[Ellipse, Array]:
    edge = _edge(probability, covered, fitter)
    if edge is None or not 0.1 < edge[0].diameter / len(probability) < 2:
        raise Ungradable(NO_DISC, cause="unmeasurable")
    return edge


def _cup_level(probability: Array) -> float:
    """The usual level, or less where that would leave the cup shorter than its expected height.

    So a cup that may or may not be there shrinks as its probability falls, and does not jump from 0.3 to nothing.
    """
    rows = np.sort(probability.max(axis=1))[::-1]
    expected = np.clip(0.5 + (rows - _CUP_LEVEL) / (2 * (_CUP_LEVEL - _LOWEST_LEVEL)), 0, 1).sum()
    return float(np.clip(np.interp(expected, np.arange(len(rows)), rows), _LOWEST_LEVEL, _CUP_LEVEL))


def _edge(
    probability: Array, covered: Array, fitter: EllipseFitter, level: float = 0.5
) -> tuple[Ellipse, Array] | None:
    """The ellipse that fits the border of the largest likely region, and that border's points."""
    inside = largest_component((probability > level) & covered)
    if np.count_nonzero(inside) < _FEWEST_PIXELS:
        return None
    points = border_points(inside, ~inside & covered, probability - level)
    # A region that no ellipse fits is still there, and must not pass for an absent cup.
    ellipse = fitter.fit(points) or moment_ellipse(inside)
    return (ellipse, points) if ellipse else None


def _bent(ellipse: Ellipse, points: Array, smoothing: float) -> Array:
    """Return corners on the ellipse, each moved towards the border points near it. Without any, it does not move."""
    corner = np.rint(np.arctan2(points[:, 1] - ellipse.y, points[:, 0] - ellipse.x) / _TURNS[1]).astype(int) % _CORNERS
    radii = np.hypot(*unit_coordinates(ellipse, points[:, 0], points[:, 1]))
    pull, count = (_neighbourhood(smoothing) @ np.bincount(corner, each, _CORNERS) for each in (radii - 1, None))
    dx, dy = np.cos(_TURNS), np.sin(_TURNS)
    far = reach(ellipse, ellipse, dx, dy) * (1 + pull / (count + 0.5))
    return np.column_stack([ellipse.x + far * dx, ellipse.y + far * dy])


@cache
def _neighbourhood(smoothing: float) -> Array:
    return np.asarray(np.exp((np.cos(_TURNS[:, None] - _TURNS) - 1) / smoothing**2))

"""The central retinal artery and vein equivalents, from the widths of the vessels that cross the ring."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np

from ocupipe import Array, Ellipse, Photo
from ocupipe.geometry import Window
from ocupipe_plugins.vessels.centrelines import segments_of, skeleton_of, smoothed
from ocupipe_plugins.vessels.field import field_of
from ocupipe_plugins.vessels.mask import RING, VesselClass

_BRANCHING = {VesselClass.ARTERY.value: 0.88, VesselClass.VEIN.value: 0.95}
_SEEN_FOR_EQUIVALENTS, _SEEN_FOR_RATIO = 0.8, 0.6
"""The share of a circle that must be in view. Missed vessels lower both equivalents alike, and so spare the ratio."""
_WIDEST, _FEWEST_VESSELS = 6, 4
_CIRCLES, _FEWEST_CIRCLES = 11, 3
_SHORTEST_SEGMENT = 8
_STEP, _REACH = 0.5, 20


@dataclass(frozen=True)
class Vessel:
    """A stretch of one vessel in the ring. Its distances are from the disc's centre."""

    width: float
    nearest: float
    furthest: float


def knudtson(widths: Iterable[float], branching: float) -> float:
    """The trunk that the six widest vessels imply (Knudtson et al., Curr. Eye Res. 2003).

    The widest is joined with the narrowest, and so on inwards. An odd one waits for the next round.
    """
    left = sorted(widths)[-_WIDEST:]
    while len(left) > 1:
        pairs = len(left) // 2
        joined = [branching * math.hypot(left[index], left[-1 - index]) for index in range(pairs)]
        left = sorted(joined + left[pairs:-pairs])
    return left[0]


def calibres(photo: Photo, mask: Array, disc: Ellipse) -> dict[str, float]:
    """By name, those of the equivalents and their ratio that the picture shows."""
    field = field_of(photo)
    centre, diameter = field.point(disc.x, disc.y), disc.diameter / field.step
    nearly_whole = _circles_in_view(field.lit, centre, diameter, _SEEN_FOR_EQUIVALENTS)
    radii = nearly_whole or _circles_in_view(field.lit, centre, diameter, _SEEN_FOR_RATIO)
    if not radii:
        return {}
    size = 2 * int(radii[-1] + _REACH) + 1
    window = Window.around(disc.x, disc.y, field.step, size, size)
    artery, vein = (
        _equivalent(window.cut((mask == kind).view("u1") * 255) * window.covered(mask.shape), radii, branching)
        for kind, branching in _BRANCHING.items()
    )
    values = {"avr": artery / vein} if artery and vein else {}
    for name, trunk in (("crae", artery), ("crve", vein)):
        if trunk and nearly_whole:
            values |= {f"{name}_px": trunk * field.step, f"{name}_disc_ratio": trunk / diameter}
    return values


def _circles_in_view(lit: Array, centre: Array, diameter: float, least: float) -> list[float]:
    """The radii of those circles across the ring that have the share `least` in the field; none if they are too few."""
    angles, radii = np.linspace(0, 2 * np.pi, 180, endpoint=False), np.linspace(*RING, _CIRCLES) * diameter
    points = centre + radii[:, None, None] * np.column_stack([np.cos(angles), np.sin(angles)])
    seen = radii[_sampled(lit.astype(np.uint8), points).mean(axis=1) >= least]
    return [float(radius) for radius in seen] if len(seen) >= _FEWEST_CIRCLES else []


def _equivalent(covered: Array, radii: list[float], branching: float) -> float | None:
    """The median, over the circles, of the trunk that the vessels crossing each imply; None if too few do.

    `covered` is a square round the disc: the share of each pixel, out of 255, that vessels of one kind take up.
    A vessel that branches in the ring, or is cut by a crossing, still counts once on each circle.
    """
    vessels = _vessels(covered, radii[0], radii[-1])
    crossing = [[each.width for each in vessels if each.nearest <= radius <= each.furthest] for radius in radii]
    trunks = [knudtson(widths, branching) for widths in crossing if len(widths) >= _FEWEST_VESSELS]
    return float(np.median(trunks)) if len(trunks) >= max(_FEWEST_CIRCLES, len(radii) / 2) else None


def _vessels(covered: Array, inner: float, outer: float) -> list[Vessel]:
    centre = (len(covered) - 1) / 2
    vessels = []
    for line in (smoothed(each) for each in segments_of(skeleton_of(covered > 127)) if len(each) >= _SHORTEST_SEGMENT):
        distances = np.hypot(*(line - centre).T)
        within = (distances > inner - _SHORTEST_SEGMENT) & (distances < outer + _SHORTEST_SEGMENT)
        if within.any():
            # A vessel looks wider at a junction, and narrower where it fades.
            widths = np.sort(_widths(covered, line)[within])
            middle = widths[len(widths) // 4 : len(widths) - len(widths) // 4]
            vessels.append(Vessel(float(middle.mean()), distances.min(), distances.max()))
    return vessels


def _widths(covered: Array, line: Array) -> Array:
    """At each point of a centreline: the coverage summed square across it, as far as the first gap on either side."""
    along = np.gradient(line, axis=0)
    across = along[:, ::-1] * (1, -1) / np.maximum(np.hypot(*along.T), 1e-6)[:, None]
    offsets = np.arange(_STEP / 2, _REACH, _STEP)[:, None]
    total = np.zeros(len(line))
    for side in (across, -across):
        profile = _sampled(covered, line[:, None] + side[:, None] * offsets) / 255
        total += (profile * np.logical_and.accumulate(profile > 0.05, axis=1)).sum(axis=1)
    return total * _STEP


def _sampled(plane: Array, points: Array) -> Array:
    x, y = np.moveaxis(points, -1, 0).astype(np.float32)
    return cv2.remap(plane, x, y, cv2.INTER_LINEAR)

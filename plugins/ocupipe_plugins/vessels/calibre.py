"""The central retinal artery and vein equivalents, from the widths of the vessels that cross a zone."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from ocupipe import Array
from ocupipe_plugins.vessels.mask import RING, VesselClass
from ocupipe_plugins.vessels.pattern import Ring, Tree, Vasculature

KNUDTSON_VESSELS = 6
FEWEST_VESSELS = {"knudtson": KNUDTSON_VESSELS, "hubbard": 4}
"""With fewer than six vessels, Knudtson's value would be up to 12% too low. Hubbard's takes as many as there are."""
DISC_MICROMETRES = 1850
"""Hubbard's formulas are in micrometres. An average disc diameter gives the scale."""
_BRANCHING = {VesselClass.ARTERY: 0.88, VesselClass.VEIN: 0.95}
_IN_VIEW_FOR_EQUIVALENTS, _IN_VIEW_FOR_RATIO = 0.8, 0.6
"""The share of a circle that must be in view. Missed vessels lower both equivalents alike, and so spare the ratio."""
_CIRCLES, _FEWEST_CIRCLES = 11, 3
_SHORTEST_SEGMENT = 8
_STEP, _REACH = 0.5, 20  # of a profile across a vessel
_POINT_SPACING = 2


class Vessel(NamedTuple):
    """A segment of one vessel in a zone. Its distances are from the disc's centre."""

    width: float
    nearest: float
    furthest: float


def knudtson(widths: Iterable[float], branching: float) -> float:
    """Return the trunk's width that the six widest vessels imply (Knudtson et al., Curr. Eye Res. 2003)."""
    widest = sorted(widths)[-KNUDTSON_VESSELS:]
    return _trunk(widest, lambda narrow, wide: branching * math.hypot(narrow, wide))


def hubbard(widths: Iterable[float], kind: VesselClass) -> float:
    """Return the trunk's width that all the vessels imply, in micrometres (Hubbard et al., Ophthalmology 1999)."""

    def join(narrow: float, wide: float) -> float:
        if kind == VesselClass.ARTERY:
            return math.sqrt(max(0.87 * narrow**2 + 1.01 * wide**2 - 0.22 * narrow * wide - 10.76, 0))
        return math.sqrt(0.72 * narrow**2 + 0.91 * wide**2 + 450.05)

    return _trunk(widths, join)


def _trunk(widths: Iterable[float], join: Callable[[float, float], float]) -> float:
    """Join the widest with the narrowest, and so on inwards, until one is left. An odd one waits for the next round."""
    remaining = sorted(widths)
    while len(remaining) > 1:
        pairs = len(remaining) // 2
        joined = [join(remaining[index], remaining[-1 - index]) for index in range(pairs)]
        remaining = sorted(joined + remaining[pairs:-pairs])
    return remaining[0]


@dataclass(frozen=True)
class Crossings:
    """The widths of the vessels of one kind that cross each of several circles in a zone, in the image's pixels.

    A vessel that branches in the zone, or is cut by another, still counts once on each circle.
    """

    kind: VesselClass
    widths: Sequence[Sequence[float]] = ()
    is_nearly_whole: bool = False
    """Whether enough of the circles is in view for the equivalents themselves, and not only for their ratio."""
    micrometres_per_pixel: float = 1

    @classmethod
    def find(cls, vasculature: Vasculature, kind: VesselClass, radii: tuple[float, float]) -> Crossings:
        ring, field = vasculature.ring(radii), vasculature.field
        if ring is None or vasculature.part(kind, None) is None:
            return cls(kind)
        nearly_whole = _circles_in_view(field.lit, ring, _IN_VIEW_FOR_EQUIVALENTS, radii)
        circles = nearly_whole or _circles_in_view(field.lit, ring, _IN_VIEW_FOR_RATIO, radii)
        if not circles:
            return cls(kind)
        vessels = _vessels(vasculature.trees[kind], Ring(ring.centre, circles[0], circles[-1]))
        widths = [
            [vessel.width * field.step for vessel in vessels if vessel.nearest <= radius <= vessel.furthest]
            for radius in circles
        ]
        disc_diameter = ring.inner / radii[0] * field.step
        return cls(kind, widths, bool(nearly_whole), DISC_MICROMETRES / disc_diameter)

    @property
    def count(self) -> float | None:
        """The number of vessels that cross the zone: the median over the circles."""
        return statistics.median_low(map(len, self.widths)) if self.widths else None

    def equivalent(self, formula: str) -> float | None:
        """Return the median trunk over the circles that enough vessels cross. None if `count` is too small."""
        if (self.count or 0) < FEWEST_VESSELS[formula]:
            return None
        usable = [widths for widths in self.widths if len(widths) >= FEWEST_VESSELS[formula]]
        if formula == "knudtson":
            return statistics.median(knudtson(widths, _BRANCHING[self.kind]) for widths in usable)
        scale = self.micrometres_per_pixel
        return statistics.median(hubbard([each * scale for each in widths], self.kind) for widths in usable) / scale


def _circles_in_view(lit: Array, ring: Ring, least: float, zone: tuple[float, float]) -> list[float]:
    """The radii of the circles that have the share `least` in the field, or none if they are too few."""
    angles, radii = np.linspace(0, 2 * np.pi, 180, endpoint=False), np.linspace(ring.inner, ring.outer, _CIRCLES)
    points = ring.centre + radii[:, None, None] * np.column_stack([np.cos(angles), np.sin(angles)])
    in_view = radii[_sampled(lit.view(np.uint8), points).mean(axis=1) >= least]
    # A wider zone must be in view beyond zone B, or its value would only repeat that of zone B.
    fewest = _FEWEST_CIRCLES if zone == RING else _CIRCLES / 2
    return [float(radius) for radius in in_view] if len(in_view) >= fewest else []


def _vessels(tree: Tree, ring: Ring) -> list[Vessel]:
    vessels = []
    for line in tree.centrelines:
        if len(line) < _SHORTEST_SEGMENT:
            continue
        distances = np.hypot(*(line - ring.centre).T)
        within = (distances > ring.inner - _SHORTEST_SEGMENT) & (distances < ring.outer + _SHORTEST_SEGMENT)
        if within.any():
            # A vessel looks wider at a junction, and narrower where it fades.
            widths = np.sort(_widths(tree.coverage, line, within))
            middle = widths[len(widths) // 4 : len(widths) - len(widths) // 4]
            vessels.append(Vessel(float(middle.mean()), distances.min(), distances.max()))
    return vessels


def _widths(coverage: Array, line: Array, chosen: Array) -> Array:
    """At chosen points of a centreline: the coverage summed at right angles to it, up to the first gap on each side."""
    along = np.gradient(line, axis=0)[chosen][::_POINT_SPACING]
    across = along[:, ::-1] * (1, -1) / np.maximum(np.hypot(*along.T), 1e-6)[:, None]
    offsets = np.arange(_STEP / 2, _REACH, _STEP)[:, None]
    total = np.zeros(len(along))
    for side in (across, -across):
        profile = _sampled(coverage, line[chosen][::_POINT_SPACING, None] + side[:, None] * offsets) / 255
        total += (profile * np.logical_and.accumulate(profile > 0.05, axis=1)).sum(axis=1)
    return total * _STEP


def _sampled(plane: Array, points: Array) -> Array:
    x, y = np.moveaxis(points, -1, 0).astype(np.float32)
    return cv2.remap(plane, x, y, cv2.INTER_LINEAR)

"""Measures of the vessels' pattern. The field of view is first scaled to the standard size."""

from __future__ import annotations

import math
import zlib
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import cv2
import numpy as np

from ocupipe import Array, Ellipse, Photo
from ocupipe_plugins.vessels.centrelines import curvature, segments_of, skeleton_of, smoothed
from ocupipe_plugins.vessels.field import FIELD_DIAMETER, field_of
from ocupipe_plugins.vessels.mask import VesselClass

BOX_SIZES = (4, 8, 16, 32, 64, 128)
ZONE_BOX_SIZES = (4, 8, 16, 32)
"""Zone B is only about 70 pixels wide."""
SHORTEST_SEGMENT = 30
_GRID_SHIFTS = 4
_LEAST_ZONE_IN_VIEW = 0.5
_LEAST_BEND = 0.2
"""In radians. The steps between pixels can cause a smaller bend."""
_JUNCTION_LENGTH = 2
"""About how many pixels of a centreline are lost where a segment is cut from its junctions."""


def traced(photo: Photo, mask: Array) -> tuple[Array, Array]:
    """Return the `coverage` and the `skeleton` of all the vessels. See `Tree`."""
    tree = _tree(photo, mask, None)
    return tree.coverage, tree.skeleton


@dataclass(frozen=True)
class Tree:
    """All the vessels of one kind, at the standard scale."""

    coverage: Array
    """The share of each pixel that is vessel, out of 255."""

    @cached_property
    def skeleton(self) -> Array:
        return skeleton_of(self.coverage > 127)

    @cached_property
    def centrelines(self) -> list[Array]:
        """The (n, 2) smoothed points of each segment between junctions."""
        return [smoothed(segment) for segment in segments_of(self.skeleton)]

    @cached_property
    def curvatures(self) -> list[Array | None]:
        """At each point of each centreline that is long enough to measure."""
        return [curvature(line) if len(line) >= SHORTEST_SEGMENT else None for line in self.centrelines]

    @cached_property
    def points_and_lengths(self) -> tuple[Array, Array]:
        """The (n, 2) points of all the centrelines, and the length of vessel that each stands for."""
        if not self.centrelines:
            return np.zeros((0, 2)), np.zeros(0)
        points = np.concatenate(self.centrelines)
        lengths = np.append(_step_lengths(points), 0)
        lengths[np.cumsum([len(line) for line in self.centrelines]) - 1] = _JUNCTION_LENGTH
        return points, lengths

    @cached_property
    def boxes(self) -> dict[int, Array]:
        return occupied_boxes(self.skeleton)


def _tree(photo: Photo, mask: Array, kind: VesselClass | None) -> Tree:
    def make() -> Tree:
        field = field_of(photo)
        chosen = mask > 0 if kind is None else mask == kind.value
        return Tree(field.view(chosen.view("u1") * 255) * field.lit)

    return photo.remember((Tree, _checksum(mask), kind), make)


def _checksum(mask: Array) -> int:
    return zlib.crc32(np.ascontiguousarray(mask).data)


@dataclass(frozen=True)
class Ring:
    """A zone around the disc, in pixels at the standard scale."""

    centre: Array
    inner: float
    outer: float

    def contains(self, x: Array, y: Array) -> Array:
        squared = (x - self.centre[0]) ** 2 + (y - self.centre[1]) ** 2
        return np.asarray((squared >= self.inner**2) & (squared <= self.outer**2))


@dataclass(frozen=True)
class Part:
    """The vessels of one kind in one zone."""

    tree: Tree
    ring: Ring | None
    """None for the whole field."""
    in_view: Array
    """Booleans: the zone's pixels that lie in the field of view."""
    step: float
    """The image's pixels to one at the standard scale."""

    @cached_property
    def area(self) -> float:
        return float(
            cv2.mean(self.tree.coverage, self.in_view.view(np.uint8))[0] / 255 * np.count_nonzero(self.in_view)
        )

    @cached_property
    def segments(self) -> list[tuple[Array, Array]]:
        """The points and curvatures of each stretch that lies in the zone and is long enough to measure."""
        segments = []
        for line, curvatures in zip(self.tree.centrelines, self.tree.curvatures, strict=True):
            if curvatures is None:
                continue
            if self.ring is None:
                segments.append((line, curvatures))
            elif (inside := self.ring.contains(*line.T)).any():
                runs = np.flatnonzero(np.diff(inside, prepend=False, append=False)).reshape(-1, 2)
                segments += [(line[a:b], curvatures[a:b]) for a, b in runs if b - a >= SHORTEST_SEGMENT]
        return segments


class Vasculature:
    """One image's vessels and disc. It keeps what several measures need."""

    def __init__(self, photo: Photo, mask: Array, disc: Ellipse | None) -> None:
        self.field = field_of(photo)
        self.trees = {kind: _tree(photo, mask, kind) for kind in (None, VesselClass.ARTERY, VesselClass.VEIN)}
        self._disc = disc
        self._has_kinds = any(tree.coverage.any() for kind, tree in self.trees.items() if kind)
        self._parts: dict[object, Part | None] = {}
        self._in_view: dict[tuple[float, float], Array] = {}

    def ring(self, radii: tuple[float, float]) -> Ring | None:
        """Return the zone between two radii in disc diameters, or None if there is no disc."""
        if self._disc is None:
            return None
        diameter = self._disc.diameter / self.field.step
        return Ring(self.field.point(self._disc.x, self._disc.y), radii[0] * diameter, radii[1] * diameter)

    def part(self, kind: VesselClass | None, radii: tuple[float, float] | None) -> Part | None:
        """Return None if the mask does not tell arteries from veins, or if too little of the zone is in view."""
        if (kind, radii) not in self._parts:
            self._parts[kind, radii] = self._make_part(kind, radii)
        return self._parts[kind, radii]

    def _make_part(self, kind: VesselClass | None, radii: tuple[float, float] | None) -> Part | None:
        if kind and not self._has_kinds:
            return None
        if radii is None:
            return Part(self.trees[kind], None, self.field.lit, self.field.step)
        if (ring := self.ring(radii)) is None:
            return None
        if radii not in self._in_view:
            rows, columns = np.ogrid[: self.field.lit.shape[0], : self.field.lit.shape[1]]
            self._in_view[radii] = ring.contains(columns, rows) & self.field.lit
        if np.count_nonzero(self._in_view[radii]) < _LEAST_ZONE_IN_VIEW * math.pi * (ring.outer**2 - ring.inner**2):
            return None
        return Part(self.trees[kind], ring, self._in_view[radii], self.field.step)


def vasculature_of(photo: Photo, mask: Array, disc: Ellipse | None) -> Vasculature:
    return photo.remember((Vasculature, _checksum(mask), disc), lambda: Vasculature(photo, mask, disc))


def density(part: Part) -> float:
    """The vessels' area over the area of the zone that is in view."""
    return part.area / max(int(np.count_nonzero(part.in_view)), 1)


def mean_width(part: Part) -> float | None:
    """The vessels' area over the length of their centrelines, in the image's own pixels."""
    points, lengths = part.tree.points_and_lengths
    length = float(lengths[part.ring.contains(*points.T)].sum() if part.ring else lengths.sum())
    return part.area / length * part.step if length >= SHORTEST_SEGMENT else None


def occupied_boxes(skeleton: Array) -> dict[int, Array]:
    """For each box size, the (n, 2) centres of the boxes that hold a centreline.

    The boxes come from several placings of the grid, so that a shift of the image changes their number little.
    """
    rows, columns = np.divmod(np.flatnonzero(skeleton), skeleton.shape[1])
    boxes = {}
    for size in BOX_SIZES:
        centres, across = [], skeleton.shape[1] // size + 2
        for shift in np.arange(_GRID_SHIFTS) * size // _GRID_SHIFTS:
            occupied = np.flatnonzero(np.bincount((rows + shift) // size * across + (columns + shift) // size))
            centres.append(np.column_stack([occupied % across, occupied // across]) * size - shift + (size - 1) / 2)
        boxes[size] = np.concatenate(centres)
    return boxes


def fractal_dimension(part: Part) -> float | None:
    """By box counting (Liew et al., Ophthalmology 2008): 1 for a line, and 2 for lines that fill the plane.

    A zone has the boxes whose centres lie in it. Cutting the vessels at its edge would lower the dimension.
    """
    if part.ring:
        return box_dimension({size: part.ring.contains(*part.tree.boxes[size].T).sum() for size in ZONE_BOX_SIZES})
    return box_dimension({size: len(centres) for size, centres in part.tree.boxes.items()})


def box_dimension(counts: dict[int, int]) -> float | None:
    if not all(counts.values()):
        return None
    return float(-np.polyfit(np.log(list(counts)), np.log(list(counts.values())), 1)[0])


def tortuosity(part: Part) -> float | None:
    """Arc length over chord length (Hart et al., Int. J. Med. Inform. 1999): 1 for straight vessels.

    Arcs and chords are each summed first, so that one near-loop cannot outweigh the rest.
    """
    arcs = sum(_step_lengths(line).sum() for line, _ in part.segments)
    chords = sum(math.dist(line[0], line[-1]) for line, _ in part.segments)
    return float(arcs / chords) if chords else None


def curvature_tortuosity(part: Part) -> float | None:
    """The mean squared curvature along the vessels (Hart et al.), with lengths in diameters of the field of view.

    It is 0 for straight vessels, and 1 / radius² for a circle.
    """
    if not part.segments:
        return None
    steps = np.concatenate([_step_lengths(line) for line, _ in part.segments])
    curvatures = np.concatenate([curvatures[1:] for _, curvatures in part.segments])
    return float(np.average(curvatures**2, weights=steps)) * FIELD_DIAMETER**2


def tortuosity_density(part: Part) -> float | None:
    """Grisan et al., IEEE TMI 2008, per diameter of the field of view. It is 0 for a line or a single arc.

    A segment of n turns scores (n - 1) / n times the sum of each turn's arc over its chord, less 1. The segments'
    scores are summed and divided by their length.
    """
    total = length = 0.0
    for line, curvatures in part.segments:
        steps, inflections = _step_lengths(line), _inflections(curvatures)
        turns = len(inflections) + 1
        if turns > 1:
            starts = [0, *inflections]
            arcs, chords = np.add.reduceat(steps, starts), _step_lengths(line[[*starts, -1]])
            total += (turns - 1) / turns * float((arcs / np.maximum(chords, 1) - 1).clip(0).sum())
        length += float(steps.sum())
    return total / length * FIELD_DIAMETER if length else None


def _inflections(curvatures: Array) -> list[int]:
    """The indices halfway between a clear bend to one side and the next clear bend to the other."""
    is_left = curvatures > 0
    borders = [0, *(np.flatnonzero(is_left[1:] != is_left[:-1]) + 1).tolist(), len(curvatures)]
    angles = np.add.reduceat(curvatures, borders[:-1]).tolist()  # the points are about a pixel apart
    bends = [index for index, angle in enumerate(angles) if abs(angle) > _LEAST_BEND]
    return [
        (borders[one + 1] + borders[following]) // 2
        for one, following in pairwise(bends)
        if angles[one] * angles[following] < 0
    ]


def _step_lengths(points: Array) -> Array:
    steps = points[1:] - points[:-1]
    return np.asarray(np.hypot(steps[:, 0], steps[:, 1]))

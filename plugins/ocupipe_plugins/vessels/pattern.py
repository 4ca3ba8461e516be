"""Measures of the whole network of vessels. Lengths are in pixels at the standard scale."""

from __future__ import annotations

import zlib
from collections.abc import Sequence

import numpy as np

from ocupipe import Array, Photo
from ocupipe_plugins.vessels.centrelines import skeleton_of, smoothed
from ocupipe_plugins.vessels.field import field_of

BOX_SIZES = (4, 8, 16, 32, 64, 128)
SHORTEST_SEGMENT = 30
_GRID_SHIFTS = 4


def traced(photo: Photo, mask: Array) -> tuple[Array, Array]:
    """In the standard view: the share of each pixel, out of 255, that is vessel; and the vessels' skeleton."""

    def trace() -> tuple[Array, Array]:
        field = field_of(photo)
        covered = field.view((mask > 0).view("u1") * 255) * field.lit
        return covered, skeleton_of(covered > 127)

    return photo.remember((traced, zlib.crc32(np.ascontiguousarray(mask).data)), trace)


def density(covered: Array, lit: Array) -> float:
    """The vessels' area over the field's."""
    return float(covered.sum() / 255 / max(lit.sum(), 1))


def fractal_dimension(skeleton: Array) -> float | None:
    """By box counting (Liew et al., Ophthalmology 2008): 1 for a line, and 2 for lines that fill the plane.

    Each count is the mean over several placings of the grid, so that a shift of the picture changes little.
    """
    rows, columns = np.nonzero(skeleton)
    if not len(rows):
        return None
    counts = []
    for size in BOX_SIZES:
        shifts = np.arange(_GRID_SHIFTS) * size // _GRID_SHIFTS
        boxes = [(rows + shift) // size * skeleton.shape[1] + (columns + shift) // size for shift in shifts]
        counts.append(np.mean([np.count_nonzero(np.bincount(numbers)) for numbers in boxes]))
    return float(-np.polyfit(np.log(BOX_SIZES), np.log(counts), 1)[0])


def tortuosity(segments: Sequence[Array]) -> float | None:
    """Arc length over chord length (Hart et al., Int. J. Med. Inform. 1999): 1 for straight vessels.

    Arcs and chords are each summed first, so that one near-loop cannot outweigh the rest.
    """
    lines = [smoothed(segment) for segment in segments if len(segment) >= SHORTEST_SEGMENT]
    arcs = sum(np.hypot(*np.diff(line, axis=0).T).sum() for line in lines)
    chords = sum(np.hypot(*(line[-1] - line[0])) for line in lines)
    return float(arcs / chords) if chords else None

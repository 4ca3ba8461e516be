"""Stray light at the field's rim leaves a dark arc, which the network takes for a vessel."""

from __future__ import annotations

import cv2
import numpy as np
from scipy import ndimage

from ocupipe import Array
from ocupipe_plugins.vessels.centrelines import skeleton_of
from ocupipe_plugins.vessels.field import FIELD_DIAMETER

_BAND = 40  # pixels inwards from the rim
_SECTORS = 180
_SHORT_ARC, _LONG_ARC = 11, 21  # sectors of two degrees
_MARGIN = 11  # pixels across an arc


def rim_arcs(vessels: Array, centre: Array) -> tuple[Array, Array]:
    """The rows and columns of those `vessels` that are arcs of stray light.

    Real vessels run along the rim too. So an arc must either be joined to no vessel that leaves the rim, or keep its
    distance from the rim more exactly, and for longer, than a vessel does.
    """
    rows, columns = np.nonzero(vessels)
    x, y = columns - centre[0], rows - centre[1]
    depths = np.maximum(FIELD_DIAMETER / 2 - np.hypot(x, y), 0).astype(int)
    sectors = (np.arctan2(y, x) % (2 * np.pi) / (2 * np.pi) * _SECTORS).astype(int) % _SECTORS
    in_band = depths < _BAND

    def on_arc(chosen: Array, length: int, tolerance: int, least_share: float) -> Array:
        """Which pixels lie by an arc of `length` sectors that the `chosen` ones fill, within `tolerance` pixels."""
        filled = np.zeros((_SECTORS, _BAND))
        pixel_share = _SECTORS / (np.pi * (FIELD_DIAMETER - 2 * depths[chosen]))
        np.add.at(filled, (sectors[chosen], depths[chosen]), pixel_share)
        shares = tolerance * ndimage.uniform_filter(filled, (length, tolerance), mode=("wrap", "constant"))
        near = ndimage.maximum_filter(shares > least_share, (length + 2, _MARGIN), mode=("wrap", "constant"))
        return np.asarray(in_band & near[sectors, np.minimum(depths, _BAND - 1)])

    stray = on_arc(in_band, _SHORT_ARC, 1, 0.6)
    if stray.any():
        parts = cv2.connectedComponents(vessels.astype(np.uint8))[1][rows, columns]
        is_isolated = ~np.isin(parts, parts[depths > 1.5 * _BAND])
        stray &= is_isolated | on_arc(in_band & skeleton_of(vessels)[rows, columns], _LONG_ARC, 3, 0.72)
    return rows[stray], columns[stray]

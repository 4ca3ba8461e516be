"""Finds the blinks among the gaps in a trace, and removes the unreliable frames around them."""

from __future__ import annotations

import numpy as np

from ocupipe import Array

_SHORTEST_BLINK, _LONGEST_BLINK = 0.03, 3.0
_BRIEFEST_OPENING = 0.06
"""A pupil that shows for less than this between two gaps is a glimpse through the lashes."""
_LID_NEARBY = 0.1
_JUMP = 0.07
"""No pupil changes by this share from one frame to the next."""


def _runs(flags: Array) -> list[tuple[int, int]]:
    changes = np.flatnonzero(np.diff(np.r_[False, flags, False])).tolist()
    return list(zip(changes[::2], changes[1::2], strict=True))


def cleared(times_s: Array, diameters: Array, visible: Array) -> Array:
    """Remove the unreliable diameters next to a gap: those where much of the edge is hidden, or the size jumps."""
    kept = diameters.copy()
    if np.isnan(kept).all():
        return kept
    is_hidden = visible < 0.8 * np.median(visible[np.isfinite(kept)])
    for start, stop in _runs(np.isnan(diameters)):
        for edge, way in ((start, -1), (stop - 1, 1)):
            index = edge + way
            while 0 < index < len(kept) - 1 and abs(times_s[index] - times_s[edge]) <= _LID_NEARBY:
                if not (is_hidden[index] or abs(diameters[index] / diameters[index + way] - 1) > _JUMP):
                    break
                kept[index] = np.nan
                index += way
    for start, stop in _runs(np.isfinite(kept)):
        if start > 0 and stop < len(kept) and times_s[stop] - times_s[start] < _BRIEFEST_OPENING:
            kept[start:stop] = np.nan
    return kept


def blinks(times_s: Array, diameters: Array, covered: Array) -> list[tuple[float, float]]:
    """Return each start and end. A gap counts if a lid covered the pupil in it, and the eye soon opened again."""
    found = []
    for start, stop in _runs(np.isnan(diameters)):
        if start > 0 and stop < len(diameters) and covered[start:stop].any():
            begun, ended = float(times_s[start]), float(times_s[stop])
            if _SHORTEST_BLINK <= ended - begun <= _LONGEST_BLINK:
                found.append((begun, ended))
    return found

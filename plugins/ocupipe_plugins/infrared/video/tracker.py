"""Tracks one pupil. Every diameter comes from the tracked edge, so a trace has no jump at a segmented frame."""

from __future__ import annotations

import math
from array import array

import numpy as np

from ocupipe import Array, Ellipse
from ocupipe_plugins.infrared.video.pupil_edge import Edge, follow_edge, refine, search

_FASTEST_CHANGE = 2.0
"""In diameters a second. No pupil comes near it."""
_FIXATION = 0.05
"""In iris diameters, which is about three degrees of gaze."""


class PupilTracker:
    """Holds a value for each frame in `visible` (the share of the edge), `covered` (by a lid) and `diameters()`."""

    def __init__(self, frames_before: int) -> None:
        self._sizes = array("d", [math.nan] * frames_before)
        self._outlines = array("f", [0] * 4 * frames_before)
        self.visible, self.covered = array("f", [0] * frames_before), array("b", [False] * frames_before)
        self.irises: list[float] = []
        self.last: Edge | None = None
        self.last_seen_s = -math.inf
        self._last_patch: Array | None = None
        self._contrast = 0.0
        self._unconfirmed_from: int | None = None

    @property
    def is_lost(self) -> bool:
        return not self._sizes or math.isnan(self._sizes[-1])

    def track(self, time_s: float, grey: Array) -> None:
        """Add a frame to the trace."""
        edge = self._follow(time_s, grey)
        self._sizes.append(math.nan)
        self._outlines.extend([0] * 4)
        self.visible.append(0)
        self.covered.append(edge is None and self.last is not None and _is_covered(grey, self.last, self._contrast))
        if edge:
            self._record(time_s, grey, edge)

    def confirm(self, time_s: float, grey: Array, pupil: Ellipse, iris: Ellipse) -> bool:
        """Check the latest frame against its segmentation. Return whether the edge supports that segmentation."""
        edge = follow_edge(grey, pupil, 1) or follow_edge(grey, pupil, -1)
        if edge is None or not _agree(edge.pupil, pupil):
            return False
        self.irises.append(iris.major)
        self._contrast = edge.contrast
        if self.last and not self.is_lost and not _agree(self.last.pupil, edge.pupil):
            # The tracker has followed something else since it last had to search, so those frames do not count.
            start = len(self._sizes) - 1 if self._unconfirmed_from is None else self._unconfirmed_from
            self._sizes[start:] = array("d", [math.nan] * (len(self._sizes) - start))
        if self.is_lost:
            self._record(time_s, grey, refine(grey, edge))
        self._unconfirmed_from = None
        return True

    def diameters(self) -> Array:
        """Return the pupil's major axis in each frame, or NaN.

        One frame gives the mean of the two axes much more precisely than their ratio. That ratio changes only with
        the direction of gaze, so its median over each fixation is used.
        """
        diameters, outlines = np.array(self._sizes), np.array(self._outlines).reshape(-1, 4)
        seen = np.flatnonzero(np.isfinite(diameters))
        if len(seen):
            starts = _fixation_starts(outlines[seen, :2], _FIXATION * float(np.median(self.irises)))
            for frames in np.split(seen, starts):
                diameters[frames] *= 1 + np.hypot(*np.median(outlines[frames, 2:], axis=0))
        return diameters

    def _record(self, time_s: float, grey: Array, edge: Edge) -> None:
        pupil, turn = edge.pupil, math.radians(2 * edge.pupil.angle)
        elongation = (pupil.major - pupil.minor) / (pupil.major + pupil.minor)
        self._sizes[-1] = (pupil.major + pupil.minor) / 2
        self._outlines[-4:] = array("f", [pupil.x, pupil.y, elongation * math.cos(turn), elongation * math.sin(turn)])
        self.visible[-1], self.covered[-1] = edge.visible, False
        self.last, self.last_seen_s, self._last_patch = edge, time_s, _patch(grey, edge.pupil)

    def _follow(self, time_s: float, grey: Array) -> Edge | None:
        if self.last is None or self._last_patch is None:
            return None
        last, sign = self.last.pupil, 1 if self._contrast > 0 else -1
        if np.array_equal(_patch(grey, last), self._last_patch):  # a repeated frame
            return self.last
        edge = follow_edge(grey, last, sign)
        if edge and self._is_plausible(edge, last, time_s):
            return refine(grey, edge)
        # After a saccade or a blink, the pupil may be anywhere that the eye can turn to.
        edge = follow_edge(grey, search(grey, last, 0.8 * self.irises[-1], sign), sign)
        if not (edge and edge.visible >= 0.6 and self._is_plausible(edge, last, time_s)):
            return None
        if self._unconfirmed_from is None:
            self._unconfirmed_from = len(self._sizes)
        return refine(grey, edge)

    def _is_plausible(self, edge: Edge, last: Ellipse, time_s: float) -> bool:
        pupil, change = edge.pupil, abs(math.log(edge.pupil.major / last.major))
        return (
            edge.contrast / self._contrast > 0.5
            and change < min(0.1 + _FASTEST_CHANGE * (time_s - self.last_seen_s), 0.6)
            and 0.45 * pupil.major < pupil.minor
            and 0.07 < pupil.major / self.irises[-1] < 0.95
        )


def _fixation_starts(centres: Array, reach: float) -> list[int]:
    """Return the indices at which the pupil has moved further than `reach` from its mean position since the last."""
    starts, total, count = [], 0j, 0
    for index, centre in enumerate((centres[:, 0] + 1j * centres[:, 1]).tolist()):
        if count and abs(centre - total / count) > reach:
            starts.append(index)
            total, count = 0j, 0
        total, count = total + centre, count + 1
    return starts


def _agree(one: Ellipse, other: Ellipse) -> bool:
    apart = math.hypot(one.x - other.x, one.y - other.y)
    return apart < 0.25 * other.major and abs(one.major - other.major) < 0.15 * other.major + 1


def _patch(grey: Array, pupil: Ellipse, across: float = 0.8, down: float = 0.8) -> Array:
    """Return the pixels within `across` and `down` pupil diameters of its centre."""
    x, y = round(pupil.x), round(pupil.y)
    columns, rows = max(round(across * pupil.major), 1), max(round(down * pupil.major), 1)
    return grey[max(y - rows, 0) : max(y + rows + 1, 0), max(x - columns, 0) : max(x + columns + 1, 0)]


def _is_covered(grey: Array, last: Edge, contrast: float) -> bool:
    """Return whether the pupil's position no longer differs from its sides, in a frame that is not blank."""
    band, middle = _patch(grey, last.pupil, 1.1, 0.25), _patch(grey, last.pupil, 0.25, 0.25)
    if not middle.size or grey[::8, ::8].std() < 3:
        return False
    inner, around = float(middle.mean()), float(band.mean())
    return (around - inner) / max(around, inner, 1) / contrast < 0.3

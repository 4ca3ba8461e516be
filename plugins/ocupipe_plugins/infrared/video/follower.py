"""One eye through a recording. Only the tracker's edge gives a diameter, so a trace has no seam at a full look."""

from __future__ import annotations

import math
from array import array
from collections.abc import Callable

from ocupipe import Array, Ellipse, Finding
from ocupipe_plugins.infrared.video.pupil_edge import Edge, follow_edge, search

_FIRST_WAIT, _LONGEST_WAIT = 0.25, 1.0
"""Seconds between full looks for a pupil that is lost."""
_FASTEST_CHANGE = 2.0
"""Diameters a second. No pupil comes near it."""


class Follower:
    """`look` measures a frame fully, and gives None if it shows no pupil."""

    def __init__(self, look: Callable[[Array], Finding | None], look_every_s: float, frames_before: int) -> None:
        self._look, self._look_every_s = look, look_every_s
        self.diameters = array("d", [math.nan] * frames_before)
        self.seen, self.covered = array("f", [0] * frames_before), array("b", [False] * frames_before)
        self.irises: list[float] = []
        self._last: Edge | None = None
        self._last_at = self._looked_at = -math.inf
        self._contrast, self._wait = 0.0, 0.0
        self._unchecked_from: int | None = None

    def wants_look(self, time_s: float) -> bool:
        lost = not self.diameters or math.isnan(self.diameters[-1])
        since = time_s - (max(self._looked_at, self._last_at) if lost else self._looked_at)
        return since >= (min(self._wait, self._look_every_s) if lost else self._look_every_s)

    def step(self, time_s: float, pixels: Array, grey: Array, *, looking: bool) -> Finding | None:
        """Take in a frame. Returns the full look's finding, if one was wanted and the tracker bears it out."""
        edge, finding = self._track(time_s, grey), None
        if looking:
            self._looked_at, self._wait = time_s, min(max(2 * self._wait, _FIRST_WAIT / 2), _LONGEST_WAIT)
            finding = self._look(pixels)
            if finding and (looked := self._edge_of(finding, grey)):
                edge = self._reconcile(edge, looked)
            else:
                finding = None
        self.diameters.append(edge.pupil.major if edge else math.nan)
        self.seen.append(edge.seen if edge else 0)
        self.covered.append(edge is None and self._last is not None and _is_covered(grey, self._last, self._contrast))
        if edge:
            self._last, self._last_at, self._wait = edge, time_s, _FIRST_WAIT
        return finding

    def _track(self, time_s: float, grey: Array) -> Edge | None:
        if self._last is None:
            return None
        last, sign = self._last.pupil, 1 if self._contrast > 0 else -1
        edge = follow_edge(grey, last, sign)
        if self._believes(edge, time_s):
            return edge
        # After a saccade or a blink it may be anywhere that the eye can turn to.
        edge = follow_edge(grey, search(grey, last, 0.6 * self.irises[-1], sign), sign)
        if not (edge and edge.seen >= 0.6 and self._believes(edge, time_s)):
            return None
        if self._unchecked_from is None:
            self._unchecked_from = len(self.diameters)
        return edge

    def _believes(self, edge: Edge | None, time_s: float) -> bool:
        if edge is None or self._last is None:
            return False
        pupil, change = edge.pupil, abs(math.log(edge.pupil.major / self._last.pupil.major))
        return (
            edge.contrast / self._contrast > 0.5
            and change < min(0.1 + _FASTEST_CHANGE * (time_s - self._last_at), 0.6)
            and 0.45 * pupil.major < pupil.minor
            and 0.07 < pupil.major / self.irises[-1] < 0.95
        )

    def _edge_of(self, finding: Finding, grey: Array) -> Edge | None:
        pupil, iris = finding.shapes.get("pupil"), finding.shapes.get("iris")
        if not (isinstance(pupil, Ellipse) and isinstance(iris, Ellipse)):
            return None
        edge = follow_edge(grey, pupil, 1) or follow_edge(grey, pupil, -1)
        if edge is None or not _agree(edge.pupil, pupil):
            return None
        self.irises.append(iris.major)
        self._contrast = edge.contrast
        return edge

    def _reconcile(self, tracked: Edge | None, looked: Edge) -> Edge:
        if tracked and not _agree(tracked.pupil, looked.pupil):
            # It has been following something else since it last had to search, so none of that counts.
            start = len(self.diameters) if self._unchecked_from is None else self._unchecked_from
            self.diameters[start:] = array("d", [math.nan] * (len(self.diameters) - start))
            tracked = None
        self._unchecked_from = None
        return tracked or looked


def _agree(one: Ellipse, other: Ellipse) -> bool:
    apart = math.hypot(one.x - other.x, one.y - other.y)
    return apart < 0.25 * other.major and abs(one.major - other.major) < 0.15 * other.major + 1


def _is_covered(grey: Array, last: Edge, contrast: float) -> bool:
    """Whether the pupil's place has ceased to stand out from its sides, in a frame that is neither black nor white."""
    pupil = last.pupil
    reach, half = round(1.1 * pupil.major), max(round(0.25 * pupil.major), 1)
    x, y = round(pupil.x), round(pupil.y)
    band = grey[max(y - half, 0) : max(y + half + 1, 0), max(x - reach, 0) : max(x + reach + 1, 0)]
    middle = grey[max(y - half, 0) : max(y + half + 1, 0), max(x - half, 0) : max(x + half + 1, 0)]
    if not middle.size or grey[::8, ::8].std() < 3:
        return False
    inner, around = float(middle.mean()), float(band.mean())
    return (around - inner) / max(around, inner, 1) / contrast < 0.3

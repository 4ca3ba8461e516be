"""Distinguishes a part of an uncompressed image that was never written from intended black.

Both are zeros. A border, a caption band or a ruled line is made of whole rows, or is a rectangle. An unwritten
stretch starts and stops at any byte, and runs on from the end of one row into the next.
"""

from __future__ import annotations

import re
from functools import reduce

import numpy as np

from ocupipe.errors import Unreadable
from ocupipe.model.image import Array

BAD_HEADER = "The image is damaged or incomplete: its header cannot be read."
UNWRITTEN = "The image is incomplete: part of the file is missing or still zeros."
_BLACKED_OUT = (
    "The image is incomplete, or blacked out: it stops along a straight line, and the rest of the file is zeros."
)
_TALLEST_BAND, _THICKEST_LINE = 0.2, 0.01  # as shares of the height
_SLIT = re.compile(b"\1" * 128 + b"\1*")
_SECTOR = 512


def check_uncompressed(samples: Array, *, planar: bool = False, tile_width: int = 0) -> None:
    """`samples` has its rows in the order stored. With `planar`, one colour follows another in the file."""
    samples = np.atleast_3d(np.abs(samples) if samples.dtype.kind == "i" else samples)
    floor = 0.06 * float(samples[:: max(1, len(samples) // 64)].max())
    parts = [samples[..., [colour]] for colour in range(samples.shape[2])] if planar else [samples]
    planes = [_Plane(part, floor) for part in parts]
    for plane in planes:
        plane.check()
    # The last colour may be dark, but it must not be empty, or end before the first colour does.
    first, last = planes[0], planes[-1]
    if first.rows.size and (not last.rows.size or (last.stops_straight() and last.rows[-1] < first.rows[-1] - 2)):
        raise Unreadable(UNWRITTEN)
    for left in range(0, samples.shape[1], tile_width) if tile_width else ():
        tiles = _Plane(samples[:, left : left + tile_width], floor)
        stops_early = tiles.stops_straight() and tiles.rows[-1] < first.rows[-1] - 2 and not tiles.is_letterboxed()
        if stops_early or tiles.has_gap():
            raise Unreadable(UNWRITTEN)


class _Plane:
    def __init__(self, samples: Array, floor: float) -> None:
        self.samples = samples
        level = reduce(np.maximum, np.moveaxis(samples, 2, 0))
        self.written, self.lit = level != 0, level > floor
        self.height, self.width = level.shape
        self.rows = np.flatnonzero(self.written.any(axis=1))
        self.line = max(4, _THICKEST_LINE * self.height)

    def check(self) -> None:
        if len(self.rows) < 8:
            return
        if (
            self._breaks_off(self.rows[-1], 1)
            or self._breaks_off(self.rows[0], -1)
            or self.has_gap()
            or self._has_slit()
        ):
            raise Unreadable(UNWRITTEN)
        if self.stops_straight() and not self.is_letterboxed() and not self._ends_in_band():
            raise Unreadable(_BLACKED_OUT)

    def has_gap(self) -> bool:
        return any(self._is_hole(*self.rows[gap : gap + 2]) for gap in np.flatnonzero(np.diff(self.rows) > 1))

    def stops_straight(self) -> bool:
        """Whether the image ends with a wide row. A round field narrows to nothing instead."""
        if len(self.rows) < 8 or not self._is_photographic(self.rows[-2]):
            return False
        return bool(self.lit[self.rows[-2]].sum() > 0.6 * self.lit[self.rows[-max(8, len(self.rows) // 50)]].sum())

    def is_letterboxed(self) -> bool:
        return bool(self.height - 1 - self.rows[-1] <= 1.5 * self.rows[0] + self.line)

    def _ends_in_band(self) -> bool:
        """Whether the black at the end is a caption band. A round field must be cut in the same way at its top."""
        last = self.rows[-1]
        if self.height - 1 - last > _TALLEST_BAND * self.height:
            return False
        widths = self.lit.sum(axis=1)
        top = widths[np.argmax(widths > 0.1 * self.width)]
        return bool(self.written[last, -1] or (abs(widths[last] - top) < 0.05 * top and top < 0.95 * widths.max()))

    def _is_photographic(self, row: int) -> bool:
        """Whether a row shows a photograph. Text has only short strokes, and a panel or a line has one colour."""
        bounds = np.flatnonzero(np.diff(self.written[row], prepend=False, append=False)).reshape(-1, 2)
        start, end = max(bounds, key=lambda run: run[1] - run[0], default=(0, 0))
        return bool(self.lit[row, start:end].sum() > 0.1 * self.width) and (
            len(np.unique(self.samples[row, start:end], axis=0)) > 3
        )

    def _breaks_off(self, row: int, way: int) -> bool:
        """Whether the image stops within this row, when the file is read forwards (1) or backwards (-1)."""
        before, earlier = row - way, row - 2 * way
        if not 0 <= earlier < self.height or not self.written[before].any() or not self._is_photographic(before):
            return False

        def lost(here: int, there: int, side: int) -> int:
            return int(self.lit[there, ::side][np.flatnonzero(self.written[here, ::side])[-1] + 1 :].sum())

        # A round edge loses as much on its other side, and a slanted one as much in the row before.
        return lost(row, before, way) > 2 * max(lost(row, before, -way), lost(before, earlier, way)) + 3

    def _is_hole(self, above: int, below: int) -> bool:
        if self._breaks_off(above, 1) or self._breaks_off(below, -1):
            return True
        if below - above - 1 <= self.line or not (self._is_photographic(above) and self._is_photographic(below)):
            return False
        at_an_end = min(below, self.height - above) <= _TALLEST_BAND * self.height
        return not (at_an_end and self.written[above, -1] and self.written[below, 0])

    def _has_slit(self) -> bool:
        """Whether there is a hole that is shorter than a row."""
        slits = ~self.written[2:-2] & self.lit[:-4] & self.lit[4:]
        slits[~self.written[2:-2].any(axis=1)] = False
        for slit in _SLIT.finditer(slits.tobytes()):
            row, start = divmod(slit.start(), self.width)
            if (end := start + len(slit[0])) > self.width or not self._is_ruled(row + 2, start, end):
                return True
        return False

    def _is_ruled(self, row: int, start: int, end: int) -> bool:
        ends = [column for column in (start - 1, end) if 0 <= column < self.width and self.written[row, column]]
        if any(
            not self.written[other, start:end].any() and self.written[other, ends].all() for other in (row - 1, row + 1)
        ):
            return True
        pixel = self.samples[0, 0].nbytes
        splits_a_pixel = (self.samples[row - 1, ends].all(axis=1) & ~self.samples[row, ends].all(axis=1)).any()
        in_sectors = abs(((end - start) * pixel + _SECTOR // 2) % _SECTOR - _SECTOR // 2) < 2 * pixel
        return len(ends) == 2 and not splits_a_pixel and not in_sectors

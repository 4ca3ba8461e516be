"""Finds where to cut an image of two eyes. Cheap tests propose a cut, and running the locator on each side decides."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from ocupipe import Array, Box, Photo, Sighting, Ungradable
from ocupipe.stages import Locator
from ocupipe_plugins.infrared.finder.inference import Detections

_THUMBNAIL = 160
_BLACK, _WHITE = 16, 248
_WIDE_WITH_A_GUTTER, _WIDE, _TOO_WIDE_FOR_ONE = 1.6, 1.9, 2.3
_EYES_APART = 5.4
"""In iris widths: 63 mm over 11.7."""
_BLANK_COLUMN = 0.75
"""The blank share of a column between two images. It is less than 1, because two round fields may touch."""
_NARROWEST_PART = 48
_CONFIDENT = 0.88


class Finder(Protocol):
    """What splitting needs of the `eye-finder` locator."""

    @property
    def otherwise(self) -> Locator: ...

    def detect(self, photo: Photo) -> Detections: ...

    def locate(self, photo: Photo) -> Sighting: ...


class _Cut(NamedTuple):
    at: int
    between_images: bool = False
    """Whether the layout alone shows two images, so that one side may hold a closed eye."""


def split(photo: Photo, finder: Finder) -> list[Box]:
    boxes = _two_parts(photo, finder, across=True)
    if boxes and any(_two_parts(photo.part(box), finder, across=way) for box in boxes for way in (True, False)):
        raise Ungradable("The image holds more than two eyes; export one or two to a file.")
    if not boxes and _two_parts(photo, finder, across=False):
        raise Ungradable(
            "The image holds two eyes, one above the other. If the camera is on its side, set its folder's `turned`."
        )
    return boxes


def _two_parts(photo: Photo, finder: Finder, *, across: bool) -> list[Box]:
    sheet, blank = photo.remember(_layout, lambda: _layout(photo.pixels))
    start, stop = (sheet.left, sheet.right) if across else (sheet.top, sheet.bottom)
    for cut in _cuts(photo, finder, sheet, blank, across=across):
        is_too_narrow = min(cut.at - start, stop - cut.at) < _NARROWEST_PART
        if is_too_narrow or _runs_through_an_eye(cut, photo, finder, across=across):
            continue
        boxes = [sheet._replace(right=cut.at), sheet._replace(left=cut.at)]
        if not across:
            boxes = [sheet._replace(bottom=cut.at), sheet._replace(top=cut.at)]
        first, second = (_sighting(photo.part(box), finder) for box in boxes)
        if first.subject is None or second.subject is None:
            continue
        clear = _clear_of(first, cut.at - start, across=across), _clear_of(second, 0, across=across)
        if cut.between_images:
            # One eye that the cut runs through shows on both sides, against the cut.
            if any(clear) or not (first.region or second.region):
                return boxes
        elif all(clear) and first.subject == second.subject and _alike(first, second):
            return boxes
    return []


def _sighting(part: Photo, finder: Finder) -> Sighting:
    """Locate the eye in a part, ignoring a speck in the lashes of a closed eye that is mistaken for an iris."""
    sighting = finder.locate(part)
    if sighting.subject == "ir" and not any(eye.confidence > _CONFIDENT for eye in finder.detect(part).eyes):
        return Sighting("ir", None)
    return sighting


def _runs_through_an_eye(cut: _Cut, photo: Photo, finder: Finder, *, across: bool) -> bool:
    irises = [eye.iris for eye in finder.detect(photo).eyes if eye.confidence > _CONFIDENT]
    return any(abs((iris.x if across else iris.y) - cut.at) < 0.4 * iris.major for iris in irises)


def _clear_of(sighting: Sighting, edge: float, *, across: bool) -> bool:
    region = sighting.region
    return region is not None and abs((region.x if across else region.y) - edge) > 0.55 * region.major


def _alike(first: Sighting, second: Sighting) -> bool:
    return bool(first.region and second.region and 0.6 < first.region.major / second.region.major < 1 / 0.6)


def _cuts(photo: Photo, finder: Finder, sheet: Box, blank: Array, *, across: bool) -> Iterator[_Cut]:
    """Yield candidate cuts, the cheapest to find first."""
    width, height = sheet.right - sheet.left, sheet.bottom - sheet.top
    start, length, aspect = (sheet.left, width, width / height) if across else (sheet.top, height, height / width)
    middle = start + length // 2
    if (share := _gutter(blank if across else blank.T)) is not None:
        yield _Cut(start + round(share * length), between_images=aspect >= _WIDE_WITH_A_GUTTER)
    detections = None if _is_colour_fundus(photo, finder) else finder.detect(photo)
    if detections:
        yield from _cuts_between_eyes(detections, across=across)
    if aspect >= _WIDE or _is_seam(photo.pixels if across else photo.pixels.swapaxes(0, 1), middle):
        yield _Cut(middle, between_images=aspect >= _TOO_WIDE_FOR_ONE)
    if across and detections and detections.infrared > 0.02:
        yield from _cuts_of_a_face(finder.locate(photo), middle, width, aspect)


def _cuts_between_eyes(detections: Detections, *, across: bool) -> Iterator[_Cut]:
    irises = [eye.iris for eye in detections.eyes if eye.confidence > 0.75]
    for other in irises[1:]:
        largest = irises[0]
        first, second = (largest.x, other.x) if across else (largest.y, other.y)
        if abs(second - first) > 1.1 * largest.major and other.major > 0.5 * largest.major:
            yield _Cut(round((first + second) / 2))


def _cuts_of_a_face(sighting: Sighting, middle: int, width: int, aspect: float) -> Iterator[_Cut]:
    """In an image of a whole face, the eyes may be too small for the eye finder to detect both."""
    if sighting.subject == "ir" and sighting.region and sighting.region.major < width / 7:
        reach = _EYES_APART / 2 * sighting.region.major
        yield _Cut(round(sighting.region.x - reach))
        yield _Cut(round(sighting.region.x + reach))
    elif sighting.subject != "fundus" and not sighting.region and aspect > 1.2:
        yield _Cut(middle)


def _is_colour_fundus(photo: Photo, finder: Finder) -> bool:
    """The locator must run on such an image anyway, so this test saves running the eye finder."""
    stride = max(1, max(photo.pixels.shape) // 16)
    red, _, blue = photo.pixels[::stride, ::stride].sum(axis=(0, 1))
    return bool(red > 1.3 * blue) and finder.otherwise.locate(photo).subject == "fundus"


def _layout(pixels: Array) -> tuple[Box, Array]:
    """Return the box within any blank margins, and a coarse map of where that is black or white."""
    stride = max(1, max(pixels.shape) // _THUMBNAIL)
    red, green, blue = (pixels[::stride, ::stride, channel].copy() for channel in range(3))  # copies are faster to read
    blank = (np.minimum(np.minimum(red, green), blue) > _WHITE) | (np.maximum(np.maximum(red, green), blue) < _BLACK)
    # An overexposed cheek is white too, but does not frame the image.
    if not (blank[[0, -1]].all() and blank[:, [0, -1]].all()) or blank.all():
        return Box(0, 0, pixels.shape[1], pixels.shape[0]), blank
    rows, columns = (np.flatnonzero(~blank.all(axis=axis)).tolist() for axis in (1, 0))
    top, bottom, left, right = rows[0] - 1, rows[-1] + 2, columns[0] - 1, columns[-1] + 2
    ends = min(right * stride, pixels.shape[1]), min(bottom * stride, pixels.shape[0])
    return Box(left * stride, top * stride, *ends), blank[top:bottom, left:right]


def _is_seam(pixels: Array, column: int) -> bool:
    """Whether two images abut just before this column."""
    band = pixels[:: max(1, len(pixels) // _THUMBNAIL), max(column - 5, 0) : column + 5, 1].astype(np.int16)
    steps = np.abs(np.diff(band)).mean(axis=0)
    return len(steps) == 9 and bool(steps[3:6].max() > 3 * sorted(steps.tolist())[4] + 2)


def _gutter(blank: Array) -> float | None:
    """Return the relative position of the middle of a blank column with content on both sides, if there is one."""
    rows, count = blank.shape
    first, last = int(0.3 * count), int(0.7 * count)
    if not first or np.count_nonzero(blank[:, first:last]) < _BLANK_COLUMN * rows:  # the usual case, and a fast test
        return None
    shares = blank.mean(axis=0)
    middle = shares[first:last]
    if middle.max() < _BLANK_COLUMN or max(shares[:first].min(), shares[last:].min()) > 0.6:
        return None
    return float((first + np.median(np.flatnonzero(middle >= middle.max() - 0.02)) + 0.5) / count)

"""The cup networks look at a disc by turns, the second in a mirror, until two looks frame it well."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np

from ocupipe import Array, Ellipse, Photo, Ungradable, model_folder
from ocupipe.geometry import Window, largest_component, moment_ellipse
from ocupipe.stages import Locator
from ocupipe_plugins.fundus.mask import FundusClass
from ocupipe_plugins.networks import views
from ocupipe_plugins.networks.runtime import NETWORK_FILES, Prediction, predict

NO_DISC = "No optic disc was found in the picture."
_MOST_FRAMINGS = 4
_WELL_FRAMED = 0.1


@dataclass(frozen=True)
class Looks:
    """The last two looks. Every map is of `window`, and a chance is 0 where that is not `covered` by the picture."""

    window: Window
    view: Array
    covered: Array
    disc_chances: tuple[Array, Array]
    cup_chances: tuple[Array, Array]
    right_eye: float
    """Log odds, as are the `faults`."""
    faults: Mapping[str, float]
    taken: tuple[tuple[Window, Prediction], ...]
    """The plain look, then the mirrored."""

    @cached_property
    def disc_chance(self) -> Array:
        return np.asarray(np.add(*self.disc_chances) / 2)

    @cached_property
    def cup_chance(self) -> Array:
        return np.asarray(np.add(*self.cup_chances) / 2)

    @cached_property
    def features(self) -> Array:
        """Both decoders' (rows / 4, columns / 4, channels). A model of format 1 gives no channels."""
        maps = [_moved(seen.features, old, self.window) for old, seen in self.taken if seen.features is not None]
        side = views.DISC_VIEW_SIZE // 4
        return np.concatenate(maps).transpose(1, 2, 0) if maps else np.zeros((side, side, 0), np.float32)


def look_at_disc(photo: Photo, locator: Locator, model: Path) -> Looks | None:
    """None if there is no disc to frame. Models that share their networks, as adapted ones do, share the looks too."""
    sighting = locator.locate(photo)
    if sighting.subject != "fundus" or (guess := sighting.region) is None:
        return None
    networks = tuple(map(model_folder.read_manifest(model)["files"].get, NETWORK_FILES))

    def look() -> Looks | None:
        if looks := _look(photo.pixels, guess, model):
            photo.sketch("chance of disc", looks.disc_chance)
        return looks

    return photo.remember((networks, guess), look)


def seen_disc(photo: Photo, locator: Locator, model: Path) -> Looks:
    if (looks := look_at_disc(photo, locator, model)) is None:
        raise Ungradable(NO_DISC)
    return looks


def _look(pixels: Array, disc: Ellipse, model: Path) -> Looks | None:
    size, misframed = views.DISC_VIEW_SIZE, 1.0
    taken: list[tuple[Window, Prediction]] = []
    for framing in range(_MOST_FRAMINGS):
        window = Window.around(disc.x, disc.y, disc.diameter / views.DISC_DIAMETER, size, size)
        covered = window.covered(pixels.shape)
        if not covered.any():
            return None
        view = window.cut(pixels)
        taken.append((window, predict(model, views.standardise(view, covered), mirrored=framing % 2 == 1)))
        if misframed < _WELL_FRAMED:
            break
        found = moment_ellipse(largest_component((taken[-1][1].probabilities[FundusClass.OUTSIDE] < 0.5) & covered))
        if found is None or found.diameter < 0.1 * size:
            return None
        guess, disc = disc, window.to_image(found)
        misframed = math.dist((disc.x, disc.y), (guess.x, guess.y)) + abs(disc.diameter - guess.diameter)
        misframed /= disc.diameter
    last = (taken[-1], taken[-2]) if len(taken) % 2 else (taken[-2], taken[-1])
    rims, cups = zip(*(_moved(seen.probabilities[1:], old, window) * covered for old, seen in last), strict=True)
    whole = Prediction(np.empty(0), np.mean([seen.image_logits for _, seen in last], axis=0))
    discs = rims[0] + cups[0], rims[1] + cups[1]
    right_eye = float(whole.image_logits[views.SIDE_OUTPUT])
    return Looks(window, view, covered, discs, cups, right_eye, whole.faults(views.DISC_FAULTS), last)


def _moved(maps: Array, old: Window, new: Window) -> Array:
    """(channels, rows, columns) of the window `old`, at any scale, as the window `new` would hold them."""
    if old == new:
        return maps
    zoom, step = new.step / old.step, old.step * old.width / maps.shape[2]
    x, y = ((new_edge - edge) / step + (zoom - 1) / 2 for new_edge, edge in ((new.left, old.left), (new.top, old.top)))
    matrix, flags = np.array([[zoom, 0, x], [0, zoom, y]]), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return np.stack([cv2.warpAffine(one, matrix, one.shape[::-1], None, flags, cv2.BORDER_REPLICATE) for one in maps])

"""The checks that `ocupipe.testing.check_plugin` runs on the infrared stages."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from ocupipe import Array, Plugin
from ocupipe.geometry import Window, outline
from ocupipe.testing import as_stored, call_twice, expect
from ocupipe_plugins.infrared.synthetic import IRIS, PUPIL, synthetic_eye, synthetic_mask

_EYE = Window.around(IRIS.x, IRIS.y, IRIS.major / 144, 360, 234)


def _grey_eye(pupil: float = PUPIL.major) -> Array:
    return _EYE.cut(synthetic_eye(pupil=pupil)).astype(np.float32) / 255


def _labelled_eye(pupil: float) -> tuple[Array, Array]:
    return _grey_eye(pupil), _EYE.cut_labels(synthetic_mask(pupil))


def check_channels(plugin: Any) -> None:
    planes = [call_twice(plugin.compute, grey).shape[2:] for grey in (_grey_eye(), np.zeros((64, 48), np.float32))]
    expect(planes[0] == planes[1], "give as many planes for every image")


class _Grey(Plugin):
    kind = "channels"
    name = "grey"

    def compute(self, grey: Array) -> Array:
        return grey


def check_edges(plugin: Any) -> None:
    views = [partial(_labelled_eye, pupil) for pupil in (60, 90)]
    weights = as_stored(plugin.fit(views, [_Grey()], 0)) if plugin.learns else {}
    maps = call_twice(lambda grey: plugin.detect(grey, [_Grey()], weights), _grey_eye())
    x, y = outline(_EYE.from_image(PUPIL)).round().astype(int).T
    expect(maps.pupil[y, x].mean() > 2 * maps.pupil.mean(), "be stronger on the pupil's edge than elsewhere")

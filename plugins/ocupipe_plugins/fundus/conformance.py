"""What `ocupipe.testing.check_plugin` asks of the fundus stages."""

from __future__ import annotations

from typing import Any

import numpy as np

from ocupipe import Array, DiscView, Photo, Ungradable
from ocupipe.geometry import Window
from ocupipe.testing import as_stored, call_twice, expect, near
from ocupipe_plugins.fundus.subject import SAMPLE_DISC, Fundus

_CROP = Window.around(SAMPLE_DISC.x, SAMPLE_DISC.y, 1.15, 256, 256)


def _retina() -> Array:
    return Fundus().sample()[0].pixels


def check_assessor(plugin: Any) -> None:
    photo, finding = Fundus().sample()
    quality = plugin.complete(photo, finding).quality
    expect(quality is not None and 0 <= quality <= 1, "give a finding a quality from 0 to 1")
    expect(plugin.explain(photo, Ungradable("Refused.")).quality == quality, "give a refusal the same quality")


def check_disc(plugin: Any) -> None:
    expect(near(call_twice(plugin.find, Photo(_retina())).outline, SAMPLE_DISC, 0.4), "find the sample's disc")


def check_superpixels(plugin: Any) -> None:
    expect(len(np.unique(call_twice(plugin.segment, _CROP.cut(_retina())))) > 1, "give more than one superpixel")


def check_features(plugin: Any) -> None:
    view, (rows, columns) = DiscView(_CROP.cut(_retina()), _CROP.from_image(SAMPLE_DISC)), np.indices((256, 256))
    counts = {
        call_twice(plugin.describe, view, rows // side * (256 // side) + columns // side).shape[1] for side in (16, 32)
    }
    expect(len(counts) == 1, "give as many values, however many superpixels there are")


def check_classifier(plugin: Any) -> None:
    is_cup = np.arange(400) % 2 == 1
    features = np.random.default_rng(0).normal(np.where(is_cup, 1, -1)[:, None], 0.5, (400, 4))
    decisions = call_twice(
        plugin.decide, as_stored(call_twice(plugin.fit, features[:300], is_cup[:300], 0)), features[300:]
    )
    expect(((decisions > 0) == is_cup[300:]).mean() > 0.9, "give positive values for the cup, negative for the rim")


def check_smoothing(plugin: Any) -> None:
    halves = np.repeat(np.array([[-1, 1]] * 256, np.float32), 128, axis=1)
    smooth = call_twice(plugin.smooth, halves)
    expect(smooth[128, 40] < 0 < smooth[128, -40], "keep the sign of a wide region, which says cup or rim")

"""For plugin authors: `check_plugin(MyPlugin(size=5))` raises AssertionError unless the plugin is fit for its kind.

Each check calls the plugin as a pipeline would, on scikit-image's retina or a drawn eye. It must leave its input
alone, give the same answer twice, and get an easy case right. Passing says nothing of its accuracy.
"""

from __future__ import annotations

import json
import tempfile
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import fields, is_dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from skimage import data

from ocupipe import models
from ocupipe.config import Config, load_config
from ocupipe.errors import Ungradable, WrongAnswer
from ocupipe.findings import fundus_finding, infrared_finding
from ocupipe.geometry import outline
from ocupipe.pipelines import Catalogue
from ocupipe.plugin import Plugin
from ocupipe.registry import check_shape
from ocupipe.synthetic import IRIS, PUPIL, synthetic_eye, synthetic_mask
from ocupipe.values import Array, Disc, DiscView, Ellipse, Photo, Weights
from ocupipe.window import Window

_RETINAS_DISC = Ellipse(222, 640, 210, 210)
_CROP = Window.around(222, 640, 1.15, 256, 256)
_EYE = Window.around(IRIS.x, IRIS.y, IRIS.major / 144, 360, 234)


def check_plugin(plugin: Plugin) -> None:
    """A classifier or an edge detector is trained on the way. A method must come with its trained model."""
    try:
        check_shape(type(plugin))
        json.dumps(plugin.recipe())
        plugin.check()
        _CHECKS[plugin.kind](plugin)
    except (AssertionError, TypeError, Ungradable, WrongAnswer) as error:
        raise AssertionError(f"{type(plugin).__name__} does not conform: {error}") from error


def check_pipeline(name: str, config: str | Path | None = None) -> None:
    """Check the method of a pipeline that is shipped, or defined in the file `config`."""
    check_plugin(Catalogue(load_config(Path(config)) if config else Config()).ready(name).method)


def _expect(condition: object, duty: str) -> None:
    if not condition:
        raise AssertionError(f"it must {duty}")


def _same(one: Any, other: Any) -> bool:
    if is_dataclass(one):
        return all(_same(getattr(one, f.name), getattr(other, f.name)) for f in fields(one) if f.repr)
    if isinstance(one, Mapping):
        return one.keys() == other.keys() and all(_same(one[key], other[key]) for key in one)
    if isinstance(one, list | tuple):
        return len(one) == len(other) and all(map(_same, one, other))
    return np.array_equal(one, other)


def _call(member: Callable[..., Any], *arguments: Any) -> Any:
    answers = []
    for _ in range(2):
        given = deepcopy(arguments)
        answers.append(member(*given))
        _expect(_same(given, arguments), "leave its input unchanged")
    _expect(_same(*answers), "give the same answer each time; seed whatever is random")
    return answers[0]


def _as_stored(weights: Weights) -> Weights:
    with tempfile.TemporaryDirectory() as folder:
        models.save_weights(Path(folder), weights)
        return models.load_weights(Path(folder))


@cache
def _retina() -> Array:
    return np.asarray(data.retina())


def _photos() -> dict[str, Photo]:
    return {"fundus": Photo(_retina()), "ir": Photo(np.dstack([synthetic_eye()] * 3))}


def _grey_eye(pupil: float = PUPIL.major) -> Array:
    return _EYE.cut(synthetic_eye(pupil=pupil)).astype(np.float32) / 255


def _labelled_eye(pupil: float) -> tuple[Array, Array]:
    return _grey_eye(pupil), _EYE.cut_labels(synthetic_mask(pupil))


def _near(found: Ellipse | None, truth: Ellipse, share: float) -> bool:
    return found is not None and share * truth.major > max(
        abs(found.x - truth.x), abs(found.y - truth.y), abs(found.width - truth.width), abs(found.height - truth.height)
    )


def _locator(plugin: Any) -> None:
    for (subject, photo), truth in zip(_photos().items(), (_RETINAS_DISC, IRIS), strict=True):
        sighting = _call(plugin.locate, photo)
        _expect(sighting.subject == subject and _near(sighting.region, truth, 0.4), f"find the sample {subject} eye")


def _disc(plugin: Any) -> None:
    _expect(_near(_call(plugin.find, Photo(_retina())).outline, _RETINAS_DISC, 0.4), "find the sample's disc")


def _superpixels(plugin: Any) -> None:
    _expect(len(np.unique(_call(plugin.segment, _CROP.cut(_retina())))) > 1, "give more than one superpixel")


def _features(plugin: Any) -> None:
    view, (rows, columns) = DiscView(_CROP.cut(_retina()), _CROP.from_image(_RETINAS_DISC)), np.indices((256, 256))
    counts = {
        _call(plugin.describe, view, rows // side * (256 // side) + columns // side).shape[1] for side in (16, 32)
    }
    _expect(len(counts) == 1, "give as many values, however many superpixels there are")


def _classifier(plugin: Any) -> None:
    is_cup = np.arange(400) % 2 == 1
    features = np.random.default_rng(0).normal(np.where(is_cup, 1, -1)[:, None], 0.5, (400, 4))
    decisions = _call(plugin.decide, _as_stored(_call(plugin.fit, features[:300], is_cup[:300], 0)), features[300:])
    _expect(((decisions > 0) == is_cup[300:]).mean() > 0.9, "give positive values for the cup, negative for the rim")


def _smoothing(plugin: Any) -> None:
    halves = np.repeat(np.array([[-1, 1]] * 256, np.float32), 128, axis=1)
    smooth = _call(plugin.smooth, halves)
    _expect(smooth[128, 40] < 0 < smooth[128, -40], "keep the sign of a wide region, which says cup or rim")


def _ellipse(plugin: Any) -> None:
    truth = Ellipse(120, 80, 90, 50, 30)
    found = _call(plugin.fit, outline(truth))
    _expect(_near(found, truth, 0.03), "recover an ellipse from its outline, with whole axes and the angle in degrees")
    _expect(found.major >= found.minor and abs(found.angle % 180 - 30) < 5, "turn the major axis from +x towards +y")
    _expect(all(plugin.fit(outline(truth)[:count]) is None for count in (0, 2)), "give None for too few points")


def _channels(plugin: Any) -> None:
    planes = [_call(plugin.compute, grey).shape[2:] for grey in (_grey_eye(), np.zeros((64, 48), np.float32))]
    _expect(planes[0] == planes[1], "give as many planes for every image")


class _Grey(Plugin):
    kind = "channels"
    name = "grey"

    def compute(self, grey: Array) -> Array:
        return grey


def _edges(plugin: Any) -> None:
    views = [partial(_labelled_eye, pupil) for pupil in (60, 90)]
    weights = _as_stored(plugin.fit(views, [_Grey()], 0)) if plugin.learns else {}
    maps = _call(lambda grey: plugin.detect(grey, [_Grey()], weights), _grey_eye())
    x, y = outline(_EYE.from_image(PUPIL)).round().astype(int).T
    _expect(maps.pupil[y, x].mean() > 2 * maps.pupil.mean(), "be stronger on the pupil's edge than elsewhere")


def _gate(plugin: Any) -> None:
    photos, lids = _photos(), (None, None)
    findings = {
        "fundus": fundus_finding(_retina().shape, Disc(_RETINAS_DISC), Ellipse(222, 640, 90, 90), 0.9),
        "ir": infrared_finding(synthetic_mask() > 0, PUPIL, IRIS, lids, 0.9),
    }

    def refusal(photo: Photo, subject: str) -> str | None:
        try:
            verdicts = plugin.before(photo), plugin.after(photo, findings[subject])
        except Ungradable as error:
            _expect(str(error), "say why it refuses")
            return str(error)
        _expect(verdicts == (None, None), "raise Ungradable to refuse; what it returns is ignored")
        return None

    _expect(None in [_call(refusal, photo, subject) for subject, photo in photos.items()], "let a good image pass")


def _method(plugin: Any) -> None:
    def finding(photo: Photo) -> object:
        try:
            return plugin.measure(photo)
        except Ungradable:
            return None

    findings = [_call(finding, photo) for photo in _photos().values()]
    _expect(any(findings), "measure one of the two sample eyes")
    finding(Photo(np.zeros((64, 64, 3), np.uint8)))  # it may refuse or measure, but must not raise anything else


_CHECKS: dict[str, Callable[[Any], None]] = {
    "locator": _locator,
    "disc": _disc,
    "superpixels": _superpixels,
    "features": _features,
    "classifier": _classifier,
    "smoothing": _smoothing,
    "ellipse": _ellipse,
    "channels": _channels,
    "edges": _edges,
    "gate": _gate,
    "method": _method,
}

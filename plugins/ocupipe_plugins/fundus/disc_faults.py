"""Why a disc cannot be measured, in words that tell the photographer what to correct."""

from __future__ import annotations

import math
from pathlib import Path

from ocupipe import Photo, Ungradable
from ocupipe.stages import Locator
from ocupipe_plugins.ellipses import Direct
from ocupipe_plugins.fundus.field import clarity, hidden_in, is_cut
from ocupipe_plugins.fundus.inference import NO_DISC, DiscPredictions, predict_disc
from ocupipe_plugins.fundus.plausibility import CUT
from ocupipe_plugins.fundus.tracing import fitted_disc
from ocupipe_plugins.networks import LocatorSighting

DARK_DISC = "The optic disc is darker than the retina, as a scanning laser shows it; a photograph is needed."
GLARE = "A reflection lies on the optic disc."
SIDEWAYS = "The photograph lies on its side; turn it upright."
# Log odds added to the network's. Whatever the locator picks out looks more like a disc than training's decoys do;
# and a white cup looks a little like a reflection.
_NO_DISC_BIAS, _WHITE_CUP_BIAS = 1.25, -1


def check_presence(photo: Photo, locator: Locator, model: Path, threshold: float) -> None:
    """Before exposure and focus are judged, since round half a disc, or none, those would be blamed."""
    if locator.locate(photo).subject != "fundus":
        return
    predictions, limit = predict_disc(photo, locator, model), math.log(threshold / (1 - threshold))
    if predictions is None:
        raise Ungradable(clarity(photo.pixels).fault() or NO_DISC)
    absent, cut = (predictions.faults.get(fault, -math.inf) for fault in ("no_disc", "cut"))
    if absent > max(limit - _NO_DISC_BIAS, cut):
        field = clarity(photo.pixels)
        if (fault := field.fault()) or not field.soft:
            raise Ungradable(fault or NO_DISC)
        return  # the gate `quality` may yet find it blurred
    if hidden_in(photo.pixels, predictions.window).any():
        disc = fitted_disc(predictions.disc_probability, predictions.covered, Direct())
        if is_cut(photo.pixels, predictions.window.to_image(disc)):
            raise Ungradable(CUT)
    if cut > limit:  # in a poor image, the network cannot tell where a disc near the edge ends
        raise Ungradable(clarity(photo.pixels).fault() or CUT)


def check_view(photo: Photo, locator: Locator, model: Path, threshold: float) -> None:
    predictions, limit = predict_disc(photo, locator, model), math.log(threshold / (1 - threshold))
    if predictions is None:
        return
    white_cup = predictions.faults.get("glare", -math.inf) > limit and _is_palest_in_cup(predictions)
    for fault, bias, reason in (
        ("dark", 0, DARK_DISC),
        ("no_disc", _NO_DISC_BIAS, NO_DISC),
        ("dark", _NO_DISC_BIAS, NO_DISC),  # what is nearly taken for a dark disc is no bright one
        ("glare", _WHITE_CUP_BIAS if white_cup else 0, GLARE),
    ):
        if predictions.faults.get(fault, -math.inf) + bias > limit:
            raise Ungradable(reason)
    sighting = locator.locate(photo)
    witnesses = [predictions.faults, sighting.faults if isinstance(sighting, LocatorSighting) else {}]
    if (odds := [faults["sideways"] for faults in witnesses if "sideways" in faults]) and sum(odds) / len(odds) > limit:
        raise Ungradable(SIDEWAYS)


def _is_palest_in_cup(predictions: DiscPredictions) -> bool:
    """Whether nearly all of the disc's whitest pixels lie in its cup."""
    disc = predictions.disc_probability > 0.5
    whitest = predictions.view[disc].min(axis=1).argsort()[-disc.sum() // 25 :]
    return bool(disc.any() and (predictions.cup_probability[disc][whitest] > 0.5).mean() > 0.8)

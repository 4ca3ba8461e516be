"""Why a disc cannot be measured, in words that tell the photographer what to correct."""

from __future__ import annotations

import math
from pathlib import Path
from statistics import fmean

from scipy.special import logit

from ocupipe import Photo, Ungradable
from ocupipe.stages import Locator
from ocupipe_plugins.ellipses import Direct
from ocupipe_plugins.fundus.field import clarity_of, hidden_in, is_cut
from ocupipe_plugins.fundus.inference import NO_DISC, DiscPredictions, predict_disc
from ocupipe_plugins.fundus.plausibility import CUT
from ocupipe_plugins.fundus.tracing import fitted_disc
from ocupipe_plugins.networks import LocatorSighting
from ocupipe_plugins.networks.runtime import agreement

DARK_DISC = "The optic disc is darker than the retina around it."
GLARE = "A reflection or a white lesion lies on the optic disc."
HIDDEN = "Part of the optic disc is hidden."
UNCLEAR_MARGIN = "The margin of the optic disc cannot be traced reliably."
SIDEWAYS = "The photograph lies on its side; turn it upright."
# Log odds that are added to the network's. Whatever the locator finds looks more like a disc than the negative samples
# in training do, and a white cup looks a little like a reflection.
_NO_DISC_BIAS, _WHITE_CUP_BIAS = 1.25, -1
_LEAST_DISC_AGREEMENT = 0.6


def check_presence(photo: Photo, locator: Locator, model: Path, threshold: float) -> None:
    """Runs before exposure and focus are judged, which would otherwise be blamed for a missing or cut disc."""
    if locator.locate(photo).subject != "fundus":
        return
    predictions, limit = predict_disc(photo, locator, model), logit(threshold)
    if predictions is None:
        raise _poor_image_or(photo, NO_DISC)
    absent, cut = (predictions.faults.get(fault, -math.inf) for fault in ("no_disc", "cut"))
    if absent > max(limit - _NO_DISC_BIAS, cut):
        field = clarity_of(photo)
        if field.fault() or not field.soft:
            raise _poor_image_or(photo, NO_DISC)
        return  # the gate `quality` may still find it blurred
    is_near_edge = hidden_in(photo.pixels, predictions.window).any()
    if is_near_edge:
        disc = fitted_disc(predictions.disc_probability, predictions.covered, Direct())
        if is_cut(photo.pixels, predictions.window.to_image(disc)):
            raise Ungradable(CUT)
    if cut > limit:
        if is_near_edge:  # in a poor image, the network cannot tell where a disc near the edge ends
            raise Ungradable(clarity_of(photo).fault() or CUT)
        raise _poor_image_or(photo, HIDDEN)


def _poor_image_or(photo: Photo, reason: str) -> Ungradable:
    """Refuse for the whole image's fault, if it has one. Otherwise disease may be the cause, so no retake is asked."""
    fault = clarity_of(photo).fault()
    return Ungradable(fault) if fault else Ungradable(reason, cause="unmeasurable")


def check_view(photo: Photo, locator: Locator, model: Path, threshold: float) -> None:
    predictions, limit = predict_disc(photo, locator, model), logit(threshold)
    if predictions is None:
        return
    white_cup = predictions.faults.get("glare", -math.inf) > limit and _is_palest_in_cup(predictions)
    for fault, bias, reason in (
        ("dark", 0, DARK_DISC),
        ("no_disc", _NO_DISC_BIAS, NO_DISC),
        ("dark", _NO_DISC_BIAS, NO_DISC),  # what is nearly taken for a dark disc is not a bright one
        ("glare", _WHITE_CUP_BIAS if white_cup else 0, GLARE),
    ):
        if predictions.faults.get(fault, -math.inf) + bias > limit:
            raise Ungradable(reason, cause="unmeasurable")
    if agreement(*predictions.disc_probabilities, predictions.disc_probability > 0.5) < _LEAST_DISC_AGREEMENT:
        raise Ungradable(UNCLEAR_MARGIN, cause="unmeasurable")
    sighting = locator.locate(photo)
    opinions = [predictions.faults, sighting.faults if isinstance(sighting, LocatorSighting) else {}]
    sideways = [faults["sideways"] for faults in opinions if "sideways" in faults]
    if sideways and fmean(sideways) > limit:
        raise Ungradable(SIDEWAYS)


def _is_palest_in_cup(predictions: DiscPredictions) -> bool:
    """Whether nearly all of the disc's whitest pixels lie in its cup."""
    disc = predictions.disc_probability > 0.5
    whitest = predictions.view[disc].min(axis=1).argsort()[-disc.sum() // 25 :]
    return bool(disc.any() and (predictions.cup_probability[disc][whitest] > 0.5).mean() > 0.8)

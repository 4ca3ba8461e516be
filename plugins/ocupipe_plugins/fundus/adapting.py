"""Fits a grader calibration to a clinic's outlines, cross-validates it, and calibrates the interval."""

from __future__ import annotations

import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ocupipe import Adaptation, Array, Example, Method, Photo, TrainingRun, Ungradable, Weights, model_folder
from ocupipe.geometry import overlap
from ocupipe.progress import track
from ocupipe.stages import EllipseFitter
from ocupipe_plugins.fundus import grader_calibration, interval
from ocupipe_plugins.fundus.cup_network import Stages
from ocupipe_plugins.fundus.grader_calibration import Samples
from ocupipe_plugins.fundus.inference import DiscPredictions, require_disc
from ocupipe_plugins.fundus.mask import FundusClass, dice, marked_ratio, where_known, whole_disc
from ocupipe_plugins.fundus.measurements import fundus_mask
from ocupipe_plugins.fundus.tracing import trace
from ocupipe_plugins.networks.runtime import networks_in

FEWEST_IMAGES, FEWEST_PEOPLE = 10, 5
_MOST_IMAGES = 300
"""More images would not improve so few coefficients, and each takes 3 MB of memory."""
_FOLDS = 6
_LEAST_GAIN = 0.005
"""The least gain in the mean of the disc's and the cup's Dice score for which a calibration is kept."""
_SAME_OUTLINES = 0.985


class _Scores(NamedTuple):
    """One value for each image."""

    disc_dice: Array
    cup_dice: Array
    ratio_error: Array
    """The measured ratio minus the grader's."""


@dataclass(frozen=True)
class _GradedImage:
    """A labelled image with the networks' predictions, which can be scored under many calibrations."""

    person: str
    predictions: DiscPredictions
    truth: Array
    """The grader's mask, in the window of the predictions."""
    ratio: float

    def score(self, fitter: EllipseFitter, weights: Weights) -> tuple[float, float, float]:
        probabilities = grader_calibration.probabilities(self.predictions, weights)
        try:
            disc, cup = trace(*probabilities, self.predictions.covered, fitter)
        except Ungradable:
            return 0, 0, 1
        mask = where_known(fundus_mask(self.truth.shape, disc, cup), self.truth)
        ratio = min(cup.height / disc.height, 1) if cup else 0
        cup_dice = dice(self.truth == FundusClass.CUP, mask == FundusClass.CUP)
        return dice(whole_disc(self.truth), mask > 0), cup_dice, ratio - self.ratio

    def samples(self) -> dict[str, Samples | None]:
        predictions, is_cup = self.predictions, self.truth == FundusClass.CUP
        known = predictions.covered & (self.truth != FundusClass.UNKNOWN)
        disc = grader_calibration.samples(predictions, predictions.disc_probability, whole_disc(self.truth), known)
        cup = grader_calibration.samples(predictions, predictions.cup_probability, is_cup, known)
        return {"disc": disc, "cup": cup}


def _graded_images(method: Method, stages: Stages, examples: Sequence[Example]) -> Iterator[_GradedImage]:
    """Yield the images whose cup is marked, which the pipeline measures, and whose marked disc it finds."""
    for example in track(examples, "Measuring the outlined images"):
        pixels, mask = example.load()
        if (ratio := marked_ratio(mask)) is None:
            continue
        photo = Photo(pixels)
        try:
            method.measure(photo)
            predictions = require_disc(photo, stages.locator, stages.model)
        except Ungradable:
            continue
        truth = predictions.window.cut_labels(mask)
        if overlap(whole_disc(truth), predictions.disc_probability > 0.5) > 0.3:
            yield _GradedImage(example.person, predictions, truth, ratio)


def _scores(images: Sequence[_GradedImage], fitter: EllipseFitter, weights: Sequence[Weights]) -> _Scores:
    rows = [image.score(fitter, own) for image, own in zip(images, weights, strict=True)]
    return _Scores(*np.array(rows).T)


def adapt(method: Method, stages: Stages, examples: Sequence[Example], run: TrainingRun) -> Adaptation:
    rng = np.random.default_rng(run.seed)
    tried = [examples[index] for index in np.sort(rng.permutation(len(examples))[:_MOST_IMAGES])]
    images = list(_graded_images(method, stages, tried))
    names, people = np.unique([image.person for image in images], return_inverse=True)
    if len(images) < FEWEST_IMAGES or len(names) < FEWEST_PEOPLE:
        return Adaptation(len(images), len(names), {}, _too_few(len(images), len(names), len(tried) - len(images)))

    samples = [image.samples() for image in images]
    folds = rng.permutation(len(names))[people] % _FOLDS
    by_fold = {fold: _fit([samples[index] for index in np.flatnonzero(folds != fold)]) for fold in set(folds)}
    inherited = model_folder.load_weights(stages.model)
    before = _scores(images, stages.ellipse, [{}] * len(images))
    after = _scores(images, stages.ellipse, [by_fold[fold] for fold in folds])
    in_use = _scores(images, stages.ellipse, [inherited] * len(images))
    figures = {
        "disc_dice": (before.disc_dice.mean(), after.disc_dice.mean()),
        "cup_dice": (before.cup_dice.mean(), after.cup_dice.mean()),
        "vcdr_error": (np.abs(before.ratio_error).mean(), np.abs(after.ratio_error).mean()),
        "vcdr_bias": (before.ratio_error.mean(), after.ratio_error.mean()),
    }

    # An outline that a grader merely accepted is the model's own, and would make the interval needlessly wide.
    drawn = np.maximum(before.cup_dice, in_use.cup_dice) < _SAME_OUTLINES
    old_scale = new_scale = float(inherited[interval.SCALE]) if interval.SCALE in inherited else None
    if drawn.sum() >= FEWEST_IMAGES:
        uncertainties = np.array([interval.uncertainty(image.predictions) for image in images])[drawn]
        old_errors, new_errors = before.ratio_error[drawn], after.ratio_error[drawn]
        new_scale = interval.calibrated_scale(new_errors, uncertainties)
        figures |= _interval_figures(old_errors, new_errors, uncertainties, old_scale, people[drawn])

    objection = _objection(before, after, people)
    if objection is None:
        for name in networks_in(stages.model):
            shutil.copyfile(stages.model / name, run.folder / name)
        scale = {} if new_scale is None else {interval.SCALE: np.array(new_scale)}
        model_folder.save_weights(run.folder, {**_fit(samples), **scale})
    return Adaptation(len(images), len(names), figures, objection)


def _too_few(images: int, people: int, unusable: int) -> str:
    message = f"too few images: it takes {FEWEST_IMAGES} images of {FEWEST_PEOPLE} people"
    message += f", and there are {images} of {people}"
    if unusable:
        message += f", as {unusable} more are refused or mark no cup on the disc that was found"
    return message


def _fit(images: Sequence[Mapping[str, Samples | None]]) -> Weights:
    """The coefficients of each structure that has samples both inside and outside the graders' outlines."""
    weights = {}
    for name in grader_calibration.STRUCTURES:
        samples = [found for image in images if (found := image[name]) is not None]
        if any(each.inside.any() for each in samples) and not all(each.inside.all() for each in samples):
            weights[name] = grader_calibration.fit(samples)
    return weights


def _interval_figures(
    old_errors: Array, new_errors: Array, uncertainties: Array, old_scale: float | None, people: Array
) -> dict[str, tuple[Any, Any]]:
    """Each person's interval is calibrated on the other people, if there are any."""
    scales = []
    for person in people:
        others = people != person if (people != person).any() else people == person
        scales.append(interval.calibrated_scale(new_errors[others], uncertainties[others]))

    def cover_and_width(errors: Array, scale: Array | float) -> tuple[float, float]:
        half_widths = scale * uncertainties
        return (np.abs(errors) <= half_widths).mean(), 2 * half_widths.mean()

    old_cover, old_width = (None, None) if old_scale is None else cover_and_width(old_errors, old_scale)
    new_cover, new_width = cover_and_width(new_errors, np.array(scales))
    return {"interval_covers": (old_cover, new_cover), "interval_width": (old_width, new_width)}


def _objection(before: _Scores, after: _Scores, people: Array) -> str | None:
    def mean_and_error(changes: Array) -> tuple[float, float]:
        by_person = np.bincount(people, changes) / np.bincount(people)
        return float(by_person.mean()), float(by_person.std(ddof=1) / np.sqrt(len(by_person)))

    gain, error = mean_and_error((after.disc_dice - before.disc_dice + after.cup_dice - before.cup_dice) / 2)
    if gain < max(_LEAST_GAIN, error):
        return f"no gain: the mean Dice changes by {gain:+.3f} ± {error:.3f}, so the model draws as well as it can here"
    loss, error = mean_and_error(np.abs(after.ratio_error) - np.abs(before.ratio_error))
    if loss > max(error, 0.002):
        return f"no gain: the outlines fit better, but the ratio's error grows by {loss:.3f} ± {error:.3f}"
    return None


def calibrate_interval(trained: Method, stages: Stages, run: TrainingRun) -> Mapping[str, Any]:
    """Give the networks in `run.folder` an interval that covers each held-out set, or else that of their parent."""
    model_folder.write_manifest(run.folder, trained.name, {}, {})
    scales = {}
    for labelled in run.held_out:
        images = list(_graded_images(trained, stages, labelled.examples))
        if len(images) >= 2 * FEWEST_IMAGES:
            errors = _scores(images, stages.ellipse, [{}] * len(images)).ratio_error
            uncertainties = np.array([interval.uncertainty(image.predictions) for image in images])
            scales[labelled.name] = interval.calibrated_scale(errors, uncertainties)
    inherited = model_folder.load_weights(run.start).get(interval.SCALE) if run.start else None
    scale = np.array(max(scales.values())) if scales else inherited
    if scale is not None:
        model_folder.save_weights(run.folder, {interval.SCALE: scale})
    return {"interval_scales": {name: round(scale, 3) for name, scale in scales.items()}}

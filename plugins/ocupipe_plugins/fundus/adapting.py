"""Fits a habit to a clinic's outlines, tries it on people that it did not learn from, and calibrates the interval."""

from __future__ import annotations

import shutil
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ocupipe import Adaptation, Array, Example, TrainingRun, Weights, model_folder
from ocupipe_plugins.fundus import habit, interval
from ocupipe_plugins.fundus.graded import Graded, graded
from ocupipe_plugins.fundus.mask import FundusClass, whole_disc
from ocupipe_plugins.networks.runtime import networks_in

if TYPE_CHECKING:
    from ocupipe_plugins.fundus.methods import CupNetwork

FEWEST_IMAGES, FEWEST_PEOPLE = 10, 5
_MOST_IMAGES = 300
"""More add nothing to so few coefficients, and each takes 3 MB of memory."""
_FOLDS = 6
_LEAST_GAIN = 0.005
"""Of the mean of the two Dice scores."""
_SAME_OUTLINES = 0.985
_Lessons = Mapping[str, tuple[Array, Array] | None]


def adapt(method: CupNetwork, examples: Sequence[Example], run: TrainingRun) -> Adaptation:
    rng = np.random.default_rng(run.seed)
    tried = [examples[index] for index in np.sort(rng.permutation(len(examples))[:_MOST_IMAGES])]
    images = list(graded(method, tried))
    names, people = np.unique([image.person for image in images], return_inverse=True)
    if len(images) < FEWEST_IMAGES or len(names) < FEWEST_PEOPLE:
        unused = f", as {len(tried) - len(images)} more are refused or mark no cup on the disc that was found"
        has = f"{len(images)} of {len(names)}" + (unused if len(images) < len(tried) else "")
        needs = f"it takes {FEWEST_IMAGES} images of {FEWEST_PEOPLE} people"
        return Adaptation(len(images), len(names), {}, f"too few images: {needs}, and there are {has}")
    lessons, folds = list(map(_lessons, images)), rng.permutation(len(names))[people] % _FOLDS
    habits = {fold: _fit([lessons[index] for index in np.flatnonzero(folds != fold)]) for fold in set(folds)}
    before = np.array([image.score(method, {}) for image in images])
    after = np.array([image.score(method, habits[fold]) for image, fold in zip(images, folds, strict=True)])
    doubts, inherited = (
        np.array([interval.doubt(image.looks) for image in images]),
        model_folder.load_weights(method.model),
    )
    # An outline that a reviewer merely accepted is the model's own, and would make the interval look needlessly wide.
    in_use = np.array([image.score(method, inherited) for image in images])
    drawn = np.maximum(before[:, 1], in_use[:, 1]) < _SAME_OUTLINES
    old_scale = new_scale = float(inherited[interval.SCALE]) if interval.SCALE in inherited else None
    figures = {
        "disc_dice": (before[:, 0].mean(), after[:, 0].mean()),
        "cup_dice": (before[:, 1].mean(), after[:, 1].mean()),
        "vcdr_error": (np.abs(before[:, 2]).mean(), np.abs(after[:, 2]).mean()),
        "vcdr_bias": (before[:, 2].mean(), after[:, 2].mean()),
    }
    if drawn.sum() >= FEWEST_IMAGES:
        new_scale = interval.calibrated_scale(after[drawn, 2], doubts[drawn])
        figures |= _interval_figures(before[drawn, 2], after[drawn, 2], doubts[drawn], old_scale, people[drawn])
    objection = _objection(before, after, people)
    if objection is None:
        for name in networks_in(method.model):
            shutil.copyfile(method.model / name, run.folder / name)
        scale = {} if new_scale is None else {interval.SCALE: np.array(new_scale)}
        model_folder.save_weights(run.folder, {**_fit(lessons), **scale})
    return Adaptation(len(images), len(names), figures, objection)


def _lessons(image: Graded) -> _Lessons:
    looks, known = image.looks, image.looks.covered & (image.truth != FundusClass.UNKNOWN)
    return {
        "disc": habit.lessons(looks, looks.disc_chance, whole_disc(image.truth), known),
        "cup": habit.lessons(looks, looks.cup_chance, image.truth == FundusClass.CUP, known),
    }


def _fit(lessons: Sequence[_Lessons]) -> Weights:
    taught = {name: [lesson for each in lessons if (lesson := each[name])] for name in habit.STRUCTURES}
    return {
        name: habit.fit(parts)
        for name, parts in taught.items()
        if any(inside.any() for _, inside in parts) and not all(inside.all() for _, inside in parts)
    }


def _interval_figures(
    before: Array, after: Array, doubts: Array, old_scale: float | None, people: Array
) -> dict[str, tuple[Any, Any]]:
    """Each person's interval is calibrated on the others."""
    others = [people != person if (people != person).any() else people == person for person in people]
    halves = doubts * [interval.calibrated_scale(after[rest], doubts[rest]) for rest in others]
    old = None if old_scale is None else old_scale * doubts
    return {
        "interval_covers": (None if old is None else (np.abs(before) <= old).mean(), (np.abs(after) <= halves).mean()),
        "interval_width": (None if old is None else 2 * old.mean(), 2 * halves.mean()),
    }


def _objection(before: Array, after: Array, people: Array) -> str | None:
    def mean_and_error(changes: Array) -> tuple[float, float]:
        each = np.bincount(people, changes) / np.bincount(people)
        return float(each.mean()), float(each.std(ddof=1) / np.sqrt(len(each)))

    gain, error = mean_and_error((after - before)[:, :2].mean(axis=1))
    if gain < max(_LEAST_GAIN, error):
        return f"no gain: the mean Dice changes by {gain:+.3f} ± {error:.3f}, so the model draws as well as it can here"
    loss, error = mean_and_error(np.abs(after[:, 2]) - np.abs(before[:, 2]))
    if loss > max(error, 0.002):
        return f"no gain: the outlines fit better, but the ratio's error grows by {loss:.3f} ± {error:.3f}"
    return None


def calibrate(method: CupNetwork, run: TrainingRun) -> Mapping[str, Any]:
    """Give the network in `run.folder` an interval that covers each held-out set, or else that of its parent."""
    model_folder.write_manifest(run.folder, method.name, {}, {})
    trained, scales = method.model_copy(update={"model": run.folder, "gates": ()}), {}
    for labelled in run.held_out:
        if len(images := list(graded(trained, labelled.examples))) >= 2 * FEWEST_IMAGES:
            errors = np.array([image.score(trained, {}).ratio_error for image in images])
            doubts = np.array([interval.doubt(image.looks) for image in images])
            scales[labelled.name] = interval.calibrated_scale(errors, doubts)
    inherited = model_folder.load_weights(run.start).get(interval.SCALE) if run.start else None
    if (scale := np.array(max(scales.values())) if scales else inherited) is not None:
        model_folder.save_weights(run.folder, {interval.SCALE: scale})
    return {"interval_scales": {name: round(scale, 3) for name, scale in scales.items()}}

"""The cup paper's method (its figure 3), from a disc to a cup, and the training of its classifier."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ocupipe import Array, DiscView, Ellipse, Example, Finding, Photo, Ungradable, UsageError, Weights
from ocupipe.geometry import Window, border_points, filled, largest_component, moment_ellipse, overlap
from ocupipe.progress import track
from ocupipe.stages import Classifier, DiscFinder, EllipseFitter, Features, Smoothing, Superpixels
from ocupipe_plugins.fundus.mask import FundusClass
from ocupipe_plugins.fundus.measurements import fundus_finding
from ocupipe_plugins.fundus.superpixel.features import neighbours, region_means

NO_CUP = "No optic cup was found within the disc."
CROP = 256
"""The smallest size at which a nine-level pyramid ends in a whole pixel."""
_CROP_OVER_DISC = 1.4


@dataclass(frozen=True)
class Stages:
    disc: DiscFinder
    superpixels: Superpixels
    features: Sequence[Features]
    classifier: Classifier
    smoothing: Smoothing
    threshold: float
    ellipse: EllipseFitter


def crop_disc(pixels: Array, disc: Ellipse) -> tuple[Window, DiscView]:
    window = Window.around(disc.x, disc.y, _CROP_OVER_DISC * max(disc.width, disc.height) / CROP, CROP, CROP)
    return window, DiscView(window.cut(pixels), window.from_image(disc))


def describe(stages: Stages, view: DiscView) -> tuple[Array, Array]:
    """The superpixel labels, and a row of features for each superpixel."""
    labels = stages.superpixels.segment(view.pixels)
    labels = np.unique(labels, return_inverse=True)[1].reshape(labels.shape)
    around, columns = neighbours(labels), []
    for features in stages.features:
        columns.append(own := features.describe(view, labels))
        if features.with_context:
            columns.append(own[around].reshape(len(own), -1))
    return labels, np.hstack(columns)


def decision_map(stages: Stages, photo: Photo, view: DiscView, weights: Weights) -> Array:
    labels, features = describe(stages, view)
    photo.sketch("superpixels", view.pixels, labels=labels)
    values = stages.classifier.decide(weights, (features - weights["feature_mean"]) / weights["feature_scale"])
    decisions = np.asarray(values, np.float32)[labels]
    photo.sketch("decision values", decisions, shapes={"disc": view.disc})
    return decisions


def cup_from(stages: Stages, photo: Photo, view: DiscView, decisions: Array) -> tuple[Ellipse, float]:
    """The cup in the crop, and its overlap with the region that it was fitted to."""
    smooth = stages.smoothing.smooth(decisions)
    region = largest_component((smooth > stages.threshold) & filled(view.disc, decisions.shape))
    photo.sketch("smoothing, and the largest component", smooth, labels=region, shapes={"disc": view.disc})
    cup = stages.ellipse.fit(border_points(region, ~region))
    if cup is None:
        raise Ungradable(NO_CUP, cause="unmeasurable")
    photo.sketch("ellipse", view.pixels, labels=region, shapes={"disc": view.disc, "cup": cup})
    return cup, overlap(region, filled(cup, region.shape))


def analyse(stages: Stages, photo: Photo, weights: Weights) -> Finding:
    disc = stages.disc.find(photo)
    window, view = crop_disc(photo.pixels, disc.outline)
    cup, fit = cup_from(stages, photo, view, decision_map(stages, photo, view, weights))
    confidence = fit * (1 if disc.confidence is None else disc.confidence)
    return fundus_finding(photo.pixels.shape, disc, window.to_image(cup), confidence)


def train(stages: Stages, examples: Sequence[Example], seed: int) -> Weights:
    """Learn from the superpixels within the labelled discs, as many of the cup as of the rim."""
    rows, truths = [], []
    for example in track(examples, "Describing superpixels"):
        pixels, mask = example.load()
        disc = moment_ellipse(np.isin(mask, (FundusClass.RIM, FundusClass.CUP)))
        if disc is None:  # its cup is not marked
            continue
        window, view = crop_disc(pixels, disc)
        labels, features = describe(stages, view)
        classes = window.cut_labels(mask)
        rim, cup = region_means(np.dstack([classes == FundusClass.RIM, classes == FundusClass.CUP]), labels).T
        rows.append(features[rim + cup > 0.5])
        truths.append((cup > rim)[rim + cup > 0.5])
    is_cup = np.concatenate(truths or [np.zeros(0, bool)])
    each = min(is_cup.sum(), (~is_cup).sum())
    if each < 10:
        raise UsageError(
            f"the masks give only {is_cup.sum()} cup and {(~is_cup).sum()} rim superpixels; 10 of each are needed"
        )
    rng = np.random.default_rng(seed)
    kept = np.sort(np.concatenate([rng.choice(np.flatnonzero(is_cup == side), each, replace=False) for side in (0, 1)]))
    features = np.concatenate(rows)[kept]
    mean, scale = features.mean(axis=0), features.std(axis=0)
    scale[scale == 0] = 1
    fitted = stages.classifier.fit((features - mean) / scale, is_cup[kept], seed)
    return {**fitted, "feature_mean": mean, "feature_scale": scale}

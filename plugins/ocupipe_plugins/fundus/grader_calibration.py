"""Calibration to a clinic's graders: a logistic regression that corrects the network's log odds of disc and cup."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from ocupipe import Array, Weights
from ocupipe.geometry import largest_component
from ocupipe_plugins.fundus.inference import DiscPredictions

STRUCTURES = ("disc", "cup")
"""Also the names of their coefficients among a model's weights."""
_EDGE_FEATURES, _DEPTH = 12, 1
"""How many features `edge_features` gives, and the position of the signed distance from the edge among them."""
_FARTHEST = 25.0
"""The calibration moves no edge further than this, in pixels of the view, in which the disc is 100 across."""
_EDGE_PENALTY, _DECODER_PENALTY = 3.0, 150.0


class Samples(NamedTuple):
    """Pixels of one image to learn from."""

    features: Array
    inside: Array
    """Whether the grader's outline holds each."""


def edge_features(predictions: DiscPredictions, probability: Array) -> Array | None:
    """(features, rows, columns): the log odds, and each pixel's position and colour. None for an empty region."""
    inside = largest_component(probability > 0.5).astype(np.uint8)
    moments = cv2.moments(inside, binaryImage=True)
    if not moments["m00"]:
        return None
    depth = cv2.distanceTransform(inside, cv2.DIST_L2, 5) - cv2.distanceTransform(1 - inside, cv2.DIST_L2, 5)
    y, x = np.indices(probability.shape, np.float32)
    across, down = x - np.float32(moments["m10"] / moments["m00"]), y - np.float32(moments["m01"] / moments["m00"])
    # Mirrored for the left eye, since graders treat the nasal side differently from the temporal.
    nasal = across * np.float32(np.tanh(predictions.right_eye))
    distance = np.sqrt(across * across + down * down) + 1
    nasal, across, down = nasal / distance, across / distance, down / distance
    odds = np.log((probability + 1e-3) / (1.001 - probability))
    size = np.full_like(x, np.sqrt(moments["m00"] / max(float(predictions.disc_probability.sum()), 1)))
    colours = cv2.GaussianBlur(predictions.view, (0, 0), 1.5).astype(np.float32)
    mean, deviation = (values.ravel().astype(np.float32) for values in cv2.meanStdDev(colours, mask=inside))
    shades = np.clip((colours - mean) / (deviation + 2), -4, 4).transpose(2, 0, 1)
    direction = nasal, down, across * across - down * down, nasal * down, nasal * down * down
    return np.stack([odds, depth, size, nasal * size, *direction, *shades])


def _is_near_edge(features: Array) -> Array:
    return np.asarray(np.abs(features[_DEPTH]) < _FARTHEST)


def _corrected(predictions: DiscPredictions, probability: Array, coefficients: Array | None) -> Array:
    if coefficients is None or (features := edge_features(predictions, probability)) is None:
        return probability
    edge_slopes, decoder_slopes, intercept = np.split(coefficients, [_EDGE_FEATURES, -1])
    odds = np.tensordot(edge_slopes, features, 1) + intercept
    odds += cv2.resize(predictions.features @ decoder_slopes, probability.shape[::-1])
    corrected = np.where(_is_near_edge(features), 0.5 + 0.5 * np.tanh(odds / 2), features[_DEPTH] > 0)
    return np.asarray(corrected * predictions.covered)


def probabilities(predictions: DiscPredictions, weights: Weights) -> tuple[Array, Array]:
    """The probability of disc and of cup, corrected by the calibration in `weights` if there is one."""
    disc = _corrected(predictions, predictions.disc_probability, weights.get("disc"))
    cup = _corrected(predictions, predictions.cup_probability, weights.get("cup"))
    return disc, cup


def samples(predictions: DiscPredictions, probability: Array, truth: Array, known: Array) -> Samples | None:
    """Every third `known` pixel near the network's edge."""
    features = edge_features(predictions, probability)
    if features is None:
        return None
    rows, columns = (3 * each for each in np.nonzero((_is_near_edge(features) & known)[::3, ::3]))
    size = probability.shape[::-1]
    decoder = [cv2.resize(plane, size)[rows, columns] for plane in predictions.features.transpose(2, 0, 1)]
    return Samples(np.column_stack([*features[:, rows, columns], *decoder]), truth[rows, columns])


def fit(images: Sequence[Samples]) -> Array:
    """The coefficients, with the intercept last."""
    from sklearn.linear_model import LogisticRegression

    features = np.concatenate([image.features for image in images])
    inside = np.concatenate([image.inside for image in images])
    # Scaling a feature down penalises it. The decoder's many features would otherwise overfit a few images.
    penalty = np.where(np.arange(features.shape[1]) < _EDGE_FEATURES, _EDGE_PENALTY, _DECODER_PENALTY)
    mean, scale = features.mean(axis=0), (features.std(axis=0) + 0.01) * np.sqrt(penalty)
    fitted = LogisticRegression(solver="newton-cholesky").fit((features - mean) / scale, inside)
    slopes = fitted.coef_[0] / scale
    return np.append(slopes, fitted.intercept_[0] - slopes @ mean).astype(np.float32)

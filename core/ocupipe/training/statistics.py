"""Estimates with 95% intervals that allow for several images of one person."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, stdtrit

from ocupipe.model.image import Array

_RESAMPLES = 2000
_Z = 1.959964


class Estimate(NamedTuple):
    """A value and its 95% interval. Each is None if there are too few cases to give it."""

    value: float | None = None
    low: float | None = None
    high: float | None = None

    def named(self, name: str) -> dict[str, float | None]:
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}


def number_people(people: Sequence[Hashable]) -> Array:
    """Replace each person by an integer from 0."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(person, len(numbers)) for person in people], int)


def proportion(hits: Array, people: Array) -> Estimate:
    """The share of true values, with Wilson's interval.

    A person's two eyes tend to agree, so the number of cases is divided by the design effect (Rao and Scott,
    Biometrics 1992). Unlike a bootstrap, this gives a proper interval for a share of 0 or 1.
    """
    if not len(hits):
        return Estimate()
    share, count = float(hits.mean()), float(len(np.unique(people)))
    if 0 < share < 1:
        variance = float((np.bincount(people, hits - share) ** 2).sum()) / len(hits) ** 2
        independent_variance = share * (1 - share) / len(hits)
        count = len(hits) / max(variance / independent_variance, 1)
    centre = (count * share + _Z**2 / 2) / (count + _Z**2)
    half_width = _Z * math.sqrt(count * share * (1 - share) + _Z**2 / 4) / (count + _Z**2)
    return Estimate(share, max(min(centre - half_width, share), 0), min(max(centre + half_width, share), 1))


def bootstrap(statistic: Callable[[Array], float], people: Array) -> Estimate:
    """Resample people. `statistic` takes a weight for each case, and returns NaN where it is not defined.

    The percentiles are widened for small samples (Hesterberg, The American Statistician 2015).
    """
    value = statistic(np.ones(len(people))) if len(people) else math.nan
    if math.isnan(value):
        return Estimate()
    distinct, person_of_case = np.unique(people, return_inverse=True)
    count = len(distinct)
    if count < 2:
        return Estimate(value)
    rng = np.random.default_rng(0)
    resampled = [
        statistic(np.bincount(rng.integers(count, size=count), minlength=count)[person_of_case])
        for _ in range(_RESAMPLES)
    ]
    tail = float(ndtr(-math.sqrt(count / (count - 1)) * stdtrit(count - 1, 0.975)))
    low, high = np.nanquantile(resampled, [tail, 1 - tail]).tolist()
    return Estimate(value, low, high)


def mean(values: Array, people: Array) -> Estimate:
    return bootstrap(lambda weights: float(weights @ values / weights.sum()), people)


def auc_statistic(scores: Array, positive: Array) -> Callable[[Array], float]:
    """Return the area under the ROC curve as a function of the cases' weights. A higher score suggests disease."""
    ranks = np.unique(scores, return_inverse=True)[1]

    def auc(weights: Array) -> float:
        positives, negatives = np.bincount(ranks, weights * positive), np.bincount(ranks, weights * ~positive)
        pairs = positives.sum() * negatives.sum()
        return float(positives @ (negatives.cumsum() - negatives / 2) / pairs) if pairs else math.nan

    return auc


def kappa(first: Array, second: Array, people: Array, label_count: int, *, quadratic: bool = False) -> Estimate:
    """Cohen's kappa between two arrays of label indices. With `quadratic`, distant labels disagree more."""
    distance = np.abs(np.subtract.outer(np.arange(label_count), np.arange(label_count)))
    penalty = distance**2 if quadratic else distance > 0

    def statistic(weights: Array) -> float:
        observed = np.bincount(first * label_count + second, weights, label_count**2).reshape(distance.shape)
        by_chance = (penalty * np.outer(observed.sum(axis=1), observed.sum(axis=0))).sum() / observed.sum()
        return float(1 - (penalty * observed).sum() / by_chance) if by_chance else math.nan

    return bootstrap(statistic, people)


def intraclass_correlation(pairs: Array, people: Array) -> Estimate:
    """ICC(2,1) of (n, 2) values: absolute agreement, so a constant bias lowers it (Shrout and Fleiss, 1979)."""
    means, differences = pairs.mean(axis=1), pairs[:, 1] - pairs[:, 0]

    def statistic(weights: Array) -> float:
        count = weights.sum()
        if count < 2:
            return math.nan
        bias = weights @ differences / count
        between_eyes = 2 * (weights @ (means - weights @ means / count) ** 2) / (count - 1)
        between_methods = count * bias**2 / 2
        residual = weights @ (differences - bias) ** 2 / (count - 1) / 2
        total = between_eyes + residual + 2 * (between_methods - residual) / count
        return float((between_eyes - residual) / total) if total > 1e-20 else math.nan

    return bootstrap(statistic, people)

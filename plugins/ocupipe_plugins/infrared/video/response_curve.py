"""Fits the curve of one pupillary response to a trace, with its uncertainty.

Before its onset the curve is a line. After it, the curve is a combination of the principal components of a wide
family of plausible responses, whose spread is the prior. For a given onset that is a linear model, so every onset is
tried and weighted by its evidence, and there is no local minimum to fall into. A clean trace decides the shape by
itself, and a noisy one gets a typical shape. Outliers are weighted down by reweighted least squares.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np

from ocupipe import Array

STEP_S = 1 / 120
CONSTRICTION_S = 2.0
"""How long after the onset the smallest diameter is sought."""
USUAL_LATENCY_S, _LATENCY_SPREAD = 0.25, 0.5
"""The prior of a latency: its median, and the standard deviation of its logarithm. 95% lies from 0.09 to 0.67 s."""
_SHAPE_SPREAD = 0.7
"""The prior of the shape is narrower than the family, whose extremes are rare."""
_BASELINE_S, _LONGEST_S = 0.5, 3.2
_COMPONENTS, _DRAWS = 16, 64
_NOISE_LASTS_S = 0.6
"""Compression's errors last about this long, so a higher frame rate, or a repeated frame, adds no evidence."""
_LEAST_NOISE, _USUAL_DRIFT, _LEAST_AMPLITUDE = 0.001, 0.02, 0.03
"""As shares of the diameter; the drift is for each second."""
_OUTLIER = 0.02
"""A frame that misses the curve by this share of the diameter gets half its weight."""
_STIFFEST_NOISE = 0.01
"""More noise than this widens the uncertainty, but does not pull the curve any closer to the typical shape."""


@dataclass(frozen=True)
class FittedCurve:
    """`best` and each row of `draws` hold a diameter for each of `times_s`. The draws sample the uncertainty."""

    times_s: Array
    best: Array
    baseline: float
    onset_s: float
    draws: Array
    draw_onsets_s: Array
    noise: float
    """The standard deviation of the residuals, as a share of the diameter."""


def fit_response(
    times_s: Array,
    diameters: Array,
    earliest_s: float,
    latest_s: float,
    until_s: float,
    light_at_s: float | None = None,
) -> FittedCurve | None:
    """Fit a response whose onset is between `earliest_s` and `latest_s`, to the finite `diameters` up to `until_s`.

    Returns None if there are too few frames, or no time for an onset.
    """
    start_s, stop_s = earliest_s - _BASELINE_S, min(until_s, earliest_s + CONSTRICTION_S + 0.4)
    used = (times_s >= start_s) & (times_s <= stop_s)
    if used.sum() < 6 or latest_s <= earliest_s:
        return None
    scale = float(np.median(diameters[used]))
    times, values = times_s[used], diameters[used] / scale
    onsets = np.arange(earliest_s, latest_s, STEP_S)
    design = _design(times, onsets)
    frames_per_error = max(_NOISE_LASTS_S / float(np.median(np.diff(times))), 1)
    amplitude, trust = float(np.ptp(np.percentile(values, [5, 95]))), np.ones(len(times))
    noise, drift = _LEAST_NOISE, _USUAL_DRIFT
    for _ in range(4):
        shape_spread = _SHAPE_SPREAD * max(amplitude, _LEAST_AMPLITUDE) * max(noise / _STIFFEST_NOISE, 1)
        spread = np.r_[10, drift, 10, np.full(_COMPONENTS, shape_spread)]
        coefficients, precision, evidence = _regress(design, values, trust / (frames_per_error * noise**2), spread)
        residuals = values - evidence @ (design @ coefficients[..., None])[..., 0]
        amplitude = float(evidence @ np.abs(coefficients[:, 2]))
        drift = max(abs(float(evidence @ coefficients[:, 1])) / 2, _USUAL_DRIFT)  # a steep drift is rare, but real
        noise = max(1.4826 * float(np.median(np.abs(residuals))), _LEAST_NOISE)
        trust = 1 / (1 + (residuals / _OUTLIER) ** 2)

    if light_at_s is not None:
        evidence = evidence * np.exp(-0.5 * (np.log((onsets - light_at_s) / USUAL_LATENCY_S) / _LATENCY_SPREAD) ** 2)
        evidence /= evidence.sum()
    grid = np.arange(start_s, stop_s, STEP_S)
    picked = np.minimum(np.searchsorted(evidence.cumsum(), (np.arange(_DRAWS) + 0.5) / _DRAWS), len(onsets) - 1)
    basis, normal = _design(grid, onsets[picked]), np.random.default_rng(0).normal(size=(_DRAWS, len(spread), 1))
    deviations = np.linalg.solve(np.linalg.cholesky(precision[picked]).transpose(0, 2, 1), normal)
    means = (basis @ coefficients[picked, :, None])[..., 0]
    draws = means + (basis @ deviations)[..., 0]
    return FittedCurve(
        times_s=grid,
        best=scale * means.mean(axis=0),
        baseline=scale * float(evidence @ coefficients[:, 0]),
        onset_s=float(evidence @ onsets),
        draws=scale * draws,
        draw_onsets_s=onsets[picked],
        noise=noise,
    )


def _regress(design: Array, values: Array, weights: Array, spread: Array) -> tuple[Array, Array, Array]:
    """Return each onset's coefficients, their precision matrix, and the probability of that onset."""
    weighted = design.transpose(0, 2, 1) * weights
    precision, moments = weighted @ design + np.diag(spread**-2), weighted @ values
    coefficients = np.linalg.solve(precision, moments[..., None])[..., 0]
    log_evidence = ((coefficients * moments).sum(axis=1) - np.linalg.slogdet(precision)[1]) / 2
    evidence = np.exp(log_evidence - log_evidence.max())
    return coefficients, precision, evidence / evidence.sum()


def _design(times_s: Array, onsets_s: Array) -> Array:
    """Return (onsets, times, terms): the baseline, the drift before the onset, the mean response and its components."""
    since = times_s - onsets_s[:, None]
    shapes = _shapes()
    position = np.clip(since / STEP_S, 0, len(shapes) - 1.001)
    index = position.astype(int)
    response = shapes[index] + (position - index)[..., None] * (shapes[index + 1] - shapes[index])
    return np.concatenate([np.ones_like(since)[..., None], np.minimum(since, 0)[..., None], -response], axis=2)


@cache
def _shapes() -> Array:
    """Return (steps, 1 + components): the mean of responses of amplitude 1, then their scaled principal components."""
    since = np.arange(0, _LONGEST_S, STEP_S)
    family = []
    # A fast and a slow constriction, and a recovery that begins when the light is released.
    for rise_s, roundness, slow_share, release_s, recovery_s, ease in product(
        (0.2, 0.27, 0.35, 0.45, 0.7),
        (1.0, 1.1, 1.2, 1.3, 1.8),
        (0, 0.3),
        (0.3, 0.45, 0.6, 0.8, 1.0, 1.25, 1.5, 1.8, 2.5, 4),
        (0.5, 1.0, 2.5),
        (1.0, 1.6),
    ):
        fast, slow = 1 - np.exp(-((since / rise_s) ** roundness)), 1 - np.exp(-since / 2)
        recovered = 0.9 * (1 - np.exp(-((np.maximum(since - release_s, 0) / recovery_s) ** ease)))
        response = ((1 - slow_share) * fast + slow_share * slow) * (1 - recovered)
        family.append(response / response[since <= CONSTRICTION_S].max())
    mean = np.mean(family, axis=0)
    # Every sixth step is enough to find its components, and is much faster.
    centred = (family - mean) / len(family) ** 0.5
    mixes = np.linalg.svd(centred[:, ::6], full_matrices=False)[0][:, :_COMPONENTS]
    return np.column_stack([mean, centred.T @ mixes])

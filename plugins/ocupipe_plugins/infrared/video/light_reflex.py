"""Measures a pupil's responses to light from its diameter over time, in any unit of length."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy.ndimage import median_filter
from scipy.signal import find_peaks, savgol_filter

from ocupipe import Array
from ocupipe_plugins.infrared.video.response_curve import CONSTRICTION_S, STEP_S, FittedCurve, fit_response

LEAST_REFLEX = 0.05
"""A pupil reacts to a known light if it narrows by more than this share."""
_LEAST_DISTINCT, _LEAST_DISTINCT_SPEED = 0.08, 0.15
"""Without the light's time: the share, and the share in a second, that distinguish a response from hippus."""
_LEAST_FURTHER, _LEAST_FURTHER_SPEED = 0.06, 0.12
"""The same for further responses, after a distinct one has shown that a light test is in progress."""
_EARLIEST_ONSET_S, _LATEST_ONSET_S = 0.05, 0.8
_LONGEST_GAP_S = 0.201
"""The longest time without a pupil across which a curve is trusted: a fifth of a second, and rounding."""
_PEAK_STEPS, _ONSET_STEPS = 24, 12
"""The peak speed is the mean over a fifth of a second. The onset is extrapolated from the steepest tenth."""
_CONSTRICTED, _REDILATED, _RECOVERED = 0.91, (0.1, 0.5), 0.75
"""Shares of the amplitude. The mean speeds run to and between them, as the trough is too flat to time."""
_FLAT = 0.02
"""The trough's time is the middle of the part that is within this share of the amplitude of it."""
_SHARE_TOLERANCE, _LATENCY_TOLERANCE_S, _SPEED_TOLERANCE, _TROUGH_TOLERANCE_S = 0.03, 0.1, 0.35, 0.3
"""A value whose standard deviation is larger than this is not reported. That of a speed is relative."""


@dataclass(frozen=True)
class Response:
    """A value is None if the trace does not determine it. Speeds are positive."""

    reacts: bool | None = None
    light_at_s: float | None = None
    baseline: float | None = None
    share: float | None = None
    """The amplitude over the baseline."""
    share_error: float = math.inf
    onset_s: float | None = None
    """The estimate for any response. `latency_s` is given only if it is precise."""
    latency_s: float | None = None
    least_at_s: float | None = None
    mean_speed: float | None = None
    peak_speed: float | None = None
    dilation_speed: float | None = None
    t75_s: float | None = None
    curve: FittedCurve | None = field(default=None, repr=False)
    is_distinct: bool = False
    """Whether it is large and fast enough to count as a reflex even if no light is known."""

    @property
    def least(self) -> float | None:
        return None if self.baseline is None or self.share is None else self.baseline * (1 - self.share)


class PupilTrace:
    """A pupil's diameter over time. `diameters` is NaN where the pupil was not seen."""

    def __init__(self, times_s: Array, diameters: Array) -> None:
        self.end_s = float(times_s[-1])
        seen = np.isfinite(diameters)
        times, values = times_s[seen], diameters[seen]
        if len(times) > 1:  # a dip that is too brief for a pupil is a lid or a tracking error
            steady = median_filter(values, round(0.4 / float(np.median(np.diff(times)))) | 1, mode="nearest")
            kept = np.abs(values - steady) <= 0.1 * steady
            times, values = times[kept], values[kept]
        self.times_s, self.diameters = times, values
        self.grid_s = np.arange(times_s[0], self.end_s + STEP_S / 2, STEP_S)
        self.smooth, self.seen = np.ones(len(self.grid_s)), np.zeros(len(self.grid_s), bool)
        self.noise = 0.0
        if len(times) > 1:
            steady = median_filter(values, 3, mode="nearest")
            even = np.interp(self.grid_s, times, np.where(np.abs(values - steady) > 0.03 * steady, steady, values))
            self.smooth = savgol_filter(even, 37, 2, mode="nearest")
            gaps = np.r_[math.inf, np.diff(times), math.inf]
            self.seen = (
                gaps[np.searchsorted(times, np.clip(self.grid_s, times_s[0] + 1e-9, self.end_s))] <= _LONGEST_GAP_S
            )
            self.noise = 1.4826 * float(np.median(np.abs(values / np.interp(times, self.grid_s, self.smooth) - 1)))

    def seen_at(self, times_s: Array) -> Array:
        return np.asarray(np.interp(times_s, self.grid_s, self.seen, left=0, right=0) > 0.5)

    def seen_share(self, start_s: float, stop_s: float) -> float:
        return float(self.seen_at(np.linspace(start_s, stop_s, 50)).mean())

    def variation(self, during: Array) -> float:
        """Return the range of the diameter over the marked steps of `grid_s`, as a share of its largest value."""
        values = median_filter(self.smooth[during], 31, mode="nearest")
        return float(1 - values.min() / values.max())

    def narrowing(self, start_s: float, stop_s: float) -> float:
        """Return the fall from the diameter at `start_s` to the least before `stop_s`, as a share of the first."""
        values = median_filter(self.smooth[(self.grid_s >= start_s) & (self.grid_s <= stop_s)], 31, mode="reflect")
        return float(1 - values.min() / values[0]) if len(values) else 0.0

    def widens_to(self, level: float, start_s: float, stop_s: float) -> float | None:
        """Return when the pupil first widens to a diameter after `start_s`, if that was seen."""
        during = np.flatnonzero((self.grid_s >= start_s) & (self.grid_s <= stop_s))
        hits = during[self.smooth[during] >= level]
        return float(self.grid_s[hits[0]]) if len(hits) and hits[0] > during[0] and self.seen[hits[0]] else None


def responses_to(trace: PupilTrace, lights_s: Sequence[float]) -> list[Response]:
    """Measure the response to each light, whose times are in order."""
    responses = []
    for light_s, next_s in zip(lights_s, [*lights_s[1:], math.inf], strict=True):
        onsets = light_s + _EARLIEST_ONSET_S, light_s + _LATEST_ONSET_S
        responses.append(_measure(trace, *onsets, until_s=next_s + 0.15, light_at_s=light_s))
    return responses


def find_responses(trace: PupilTrace) -> list[Response]:
    """Find and measure the abrupt constrictions in a trace, when the times of the lights are not known."""
    reach = round(0.25 / STEP_S)
    padded = np.pad(trace.smooth, reach, "edge")
    falls = 1 - padded[2 * reach :] / padded[: -2 * reach]
    peaks = find_peaks(falls, 0.5 * _LEAST_FURTHER, distance=round(0.9 / STEP_S), prominence=0.03)[0]
    steepest = trace.grid_s[peaks].tolist()

    def measured(candidates: list[float]) -> dict[float, Response]:
        return {
            time_s: _measure(trace, time_s - 0.6, time_s + 0.05, until_s=next_s - 0.35)
            for time_s, next_s in zip(candidates, [*candidates[1:], math.inf], strict=False)
            if trace.seen_share(max(time_s - 0.6, 1e-6), max(time_s - 0.1, 1e-6)) == 1  # or it follows a blink
        }

    found = {time_s: response for time_s, response in measured(steepest).items() if response.reacts}
    # A candidate that was no response must not cut short the one before it.
    if 0 < len(found) < len(steepest):
        found = measured(list(found))
    responses = [response for response in found.values() if response.reacts]
    return responses if any(response.is_distinct for response in responses) else []


class _Landmarks(NamedTuple):
    """What one curve shows. `seen_share` is the constriction at the times when the pupil was seen."""

    baseline: float
    share: float
    seen_share: float
    onset_s: float
    steepest_s: float
    narrowed_s: float
    least_at_s: float
    mean_speed: float
    peak_speed: float


def _landmarks(times_s: Array, curve: Array, baseline: float, start_s: float, seen: Array) -> _Landmarks:
    during = (times_s >= start_s - STEP_S) & (times_s <= start_s + CONSTRICTION_S)
    times, depths = times_s[during], np.maximum(baseline - curve[during], 0)
    amplitude = float(depths.max())
    steepest, peak_speed = _steepest_chord(depths, _PEAK_STEPS)
    first, first_speed = _steepest_chord(depths, _ONSET_STEPS)
    # A response starts gradually, so its onset is taken where its steepest chord meets the baseline.
    onset_s = max(float(times[first] - depths[first] / first_speed), start_s)
    narrowed_s = float(times[np.argmax(depths >= _CONSTRICTED * amplitude)])
    return _Landmarks(
        baseline=baseline,
        share=amplitude / baseline,
        seen_share=float(depths[seen[during]].max(initial=0)) / baseline,
        onset_s=onset_s,
        steepest_s=float(times[steepest + _PEAK_STEPS // 2]),
        narrowed_s=narrowed_s,
        least_at_s=float(np.median(times[depths >= (1 - _FLAT) * amplitude])),
        mean_speed=_CONSTRICTED * amplitude / max(narrowed_s - onset_s, STEP_S),
        peak_speed=peak_speed,
    )


def _steepest_chord(depths: Array, steps: int) -> tuple[int, float]:
    """Return the index at which the steepest chord before the trough starts, and its speed, which is positive."""
    speeds = (depths[steps:] - depths[:-steps]) / (steps * STEP_S)
    start = int(speeds[: depths.argmax() + 1].argmax())
    return start, max(float(speeds[start]), 1e-9)


def _measure(
    trace: PupilTrace, earliest_s: float, latest_s: float, until_s: float, light_at_s: float | None = None
) -> Response:
    latest_s = min(latest_s, until_s - 0.25)
    curve = fit_response(trace.times_s, trace.diameters, earliest_s, latest_s, until_s, light_at_s)
    if curve is None:
        return Response(light_at_s=light_at_s)
    seen = trace.seen_at(curve.times_s)
    best = _landmarks(curve.times_s, curve.best, curve.baseline, curve.onset_s, seen)
    draws = [
        _landmarks(curve.times_s, draw, float(np.interp(start_s, curve.times_s, draw)), start_s, seen)
        for draw, start_s in zip(curve.draws, curve.draw_onsets_s, strict=True)
    ]
    error = _Landmarks(*np.std(draws, axis=0).tolist())
    if light_at_s is None:
        reacts = True if _is_abrupt(trace, best, error) else None
    else:
        reacts = _reacts_to_light(trace, best, error, light_at_s, until_s)
    if reacts is None:
        return Response(light_at_s=light_at_s)
    if not reacts:
        return Response(False, light_at_s, best.baseline, best.share, error.share, curve=curve)
    return _supported_values(trace, curve, best, error, light_at_s, until_s)


def _supported_values(
    trace: PupilTrace,
    curve: FittedCurve,
    best: _Landmarks,
    error: _Landmarks,
    light_at_s: float | None,
    until_s: float,
) -> Response:
    """The fit bridges a gap by what is typical, so a value is reported only if its part of the response was seen."""
    onset_seen = trace.seen_share(best.onset_s - 0.1, best.steepest_s + 0.07) == 1
    has_onset = onset_seen and error.onset_s <= _LATENCY_TOLERANCE_S
    trough_seen = trace.seen_share(best.least_at_s - 0.07, best.least_at_s + 0.07) == 1
    settled_seen = trace.seen_share(best.narrowed_s, best.narrowed_s + 0.15) == 1
    has_share = (trough_seen or settled_seen) and error.share <= _SHARE_TOLERANCE
    has_mean_speed = has_onset and has_share and error.mean_speed <= _SPEED_TOLERANCE * best.mean_speed
    has_peak_speed = onset_seen and error.peak_speed <= _SPEED_TOLERANCE * best.peak_speed
    turns = best.least_at_s < min(curve.onset_s + CONSTRICTION_S, curve.times_s[-1]) - 0.1
    has_trough = has_share and trough_seen and turns and error.least_at_s <= _TROUGH_TOLERANCE_S
    dilation_speed, t75_s = _recovery(trace, best, until_s) if has_trough else (None, None)
    return Response(
        True,
        light_at_s,
        best.baseline,
        share=best.share if has_share else None,
        share_error=error.share,
        onset_s=best.onset_s,
        latency_s=best.onset_s - light_at_s if has_onset and light_at_s is not None else None,
        least_at_s=best.least_at_s if has_trough else None,
        mean_speed=best.mean_speed if has_mean_speed else None,
        peak_speed=best.peak_speed if has_peak_speed else None,
        dilation_speed=dilation_speed,
        t75_s=t75_s,
        curve=curve,
        is_distinct=_is_distinct(best, error),
    )


def _is_abrupt(trace: PupilTrace, best: _Landmarks, error: _Landmarks) -> bool:
    """Decide whether a constriction at an unknown time is a response. One that follows a blink is caused by it."""
    return (
        trace.seen_share(max(best.onset_s - 0.7, 1e-6), best.steepest_s) == 1
        and best.onset_s >= 0.1
        and best.seen_share >= max(_LEAST_FURTHER, 3 * error.seen_share)
        and best.peak_speed >= _LEAST_FURTHER_SPEED * best.baseline
    )


def _is_distinct(best: _Landmarks, error: _Landmarks) -> bool:
    is_large = best.seen_share >= max(_LEAST_DISTINCT, 5 * error.seen_share)
    return is_large and best.peak_speed - error.peak_speed >= _LEAST_DISTINCT_SPEED * best.baseline


def _reacts_to_light(
    trace: PupilTrace, best: _Landmarks, error: _Landmarks, light_at_s: float, until_s: float
) -> bool | None:
    """Return True or False only if the trace shows it, and None if it could be either."""
    if trace.seen_share(light_at_s - 0.45, light_at_s + 0.15) == 0:
        return None
    if best.seen_share > max(LEAST_REFLEX, 3 * error.seen_share):
        return True
    watched = trace.seen_share(light_at_s + 0.4, min(light_at_s + 1.4, until_s)) >= 0.5
    is_small = best.share <= LEAST_REFLEX and best.seen_share + 2 * error.seen_share <= 1.6 * LEAST_REFLEX
    # The fit takes a constriction that began before the light, or before the video, for a drift of the baseline.
    is_still = trace.narrowing(light_at_s, min(light_at_s + CONSTRICTION_S, until_s)) <= LEAST_REFLEX
    return False if watched and is_small and is_still else None


def _recovery(trace: PupilTrace, best: _Landmarks, until_s: float) -> tuple[float | None, float | None]:
    """Return the dilation speed and T75. Recovery is too irregular for a model, so the smoothed trace times it."""
    amplitude = best.baseline * best.share
    begun_s, half_s, recovered_s = (
        trace.widens_to(best.baseline - (1 - share) * amplitude, best.least_at_s, until_s)
        for share in (*_REDILATED, _RECOVERED)
    )
    speed = None
    if begun_s is not None and half_s is not None and half_s > begun_s:
        speed = (_REDILATED[1] - _REDILATED[0]) * amplitude / (half_s - begun_s)
    return speed, None if recovered_s is None else recovered_s - best.least_at_s

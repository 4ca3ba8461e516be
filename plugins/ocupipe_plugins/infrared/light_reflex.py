"""The pupil's response to a light, from its diameter over time. Any unit of length serves."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import median_filter, minimum_filter1d
from scipy.signal import savgol_filter

from ocupipe import Array

_LEAST_REFLEX = 0.05
"""The share by which a pupil must narrow after a known light to count as reacting."""
_LEAST_UNPROMPTED, _LEAST_UNPROMPTED_SPEED = 0.15, 0.15
"""Without the light's time: the share, and the share in a second, that set a reflex apart from a pupil's unrest."""
_STEP = 1 / 120
_EARLIEST_ONSET, _LATEST_ONSET, _LONGEST_CONSTRICTION = 0.15, 0.7, 3.0
_LONGEST_GAP = 0.201
"""Seconds without a pupil across which a curve is still believed: a fifth, and the rounding of timestamps."""
_MARGIN, _STEADY = 0.07, 0.15
"""Seconds: to each side of a moment that must be seen with it, and for which a diameter must hold to be taken."""
_CONSTRICTED, _REDILATED = 0.9, (0.1, 0.5)
"""The mean speeds run to and between these shares of the amplitude, as the trough is too flat to time."""


@dataclass(frozen=True)
class Response:
    """Speeds are positive. A value is None if the pupil was not seen when it was needed, or the recording ended."""

    baseline: float
    least: float
    onset_s: float | None = None
    """None for a pupil that did not react, and so are all that follow."""
    least_at_s: float | None = None
    latency_s: float | None = None
    mean_speed: float | None = None
    peak_speed: float | None = None
    dilation_speed: float | None = None
    t75_s: float | None = None
    trough_seen: bool = True
    """If not, the pupil may have narrowed further than `least` and `share` say."""

    @property
    def share(self) -> float:
        return max(1 - self.least / self.baseline, 0)


class _Curve:
    """The diameters at even steps, with gaps bridged; `seen` is False within the long ones."""

    def __init__(self, times: Array, diameters: Array) -> None:
        # A median would clip a true corner, so it only removes a dip too brief for a pupil, and mends a wild frame.
        steady = median_filter(diameters, round(0.4 / float(np.median(np.diff(times)))) | 1, mode="nearest")
        kept = np.abs(diameters - steady) <= 0.1 * steady
        times, diameters = times[kept], diameters[kept]
        steady = median_filter(diameters, 3, mode="nearest")
        self.times = np.arange(times[0], times[-1], _STEP)
        self.raw = np.interp(self.times, times, np.where(np.abs(diameters - steady) > 0.03 * steady, steady, diameters))
        self.smooth = savgol_filter(self.raw, 37, 2, mode="nearest")
        self.speed = -savgol_filter(self.raw, 17, 2, deriv=1, delta=_STEP, mode="nearest")
        self.seen = np.diff(times)[np.searchsorted(times[:-1], self.times, "right") - 1] <= _LONGEST_GAP

    def index(self, time_s: float) -> int:
        return int(np.clip(round((time_s - self.times[0]) / _STEP), 0, len(self.times) - 1))

    def span(self, start_s: float, stop_s: float) -> slice:
        return slice(self.index(start_s), self.index(stop_s) + 1)

    def shows(self, start_s: float, stop_s: float) -> bool:
        return bool(stop_s <= self.times[-1] and self.seen[self.span(start_s, stop_s)].all())

    def last_seen(self, seconds: float, until_s: float) -> float:
        """The median over the last so many seconds that were seen."""
        before = self.span(0, until_s)
        return float(np.median(self.raw[before][self.seen[before]][-1 - round(seconds / _STEP) :]))

    def reaches(self, level: float, start: int, sign: int) -> float | None:
        """When it first rises (`sign` 1) or falls to a level after `start`, if that was seen."""
        hits = start + np.flatnonzero(sign * (self.smooth[start:] - level) >= 0)
        return float(self.times[hits[0]]) if len(hits) and hits[0] > start and self.seen[hits[0]] else None


def light_response(times_s: Array, diameters: Array, light_at_s: float | None = None) -> Response | None:
    """`diameters` is NaN where the pupil was not seen.

    With the time of the light, None means that the pupil was not seen well enough round it. Without, it means that no
    reflex was found; of several, the strongest is measured.
    """
    seen = np.isfinite(diameters)
    if seen.sum() < 8 or np.ptp(times_s[seen]) < 0.5:
        return None
    curve = _Curve(times_s[seen], diameters[seen])
    if light_at_s is None:
        return max(_reflexes(curve), key=lambda response: response.share, default=None)
    after = curve.span(light_at_s, light_at_s + 1.2)
    if curve.times[0] > light_at_s + 0.1 or curve.times[-1] < light_at_s + 0.8 or curve.seen[after].mean() < 0.5:
        return None
    soon = curve.span(light_at_s + 0.1, light_at_s + _LATEST_ONSET + 0.3)
    steepest = soon.start + int(curve.speed[soon].argmax())
    if not curve.seen[curve.span(light_at_s - 0.5, light_at_s + _EARLIEST_ONSET)].any():
        return None
    baseline = curve.last_seen(0.25, light_at_s + _EARLIEST_ONSET)
    early = Response(baseline, min(float(curve.smooth[curve.span(light_at_s, light_at_s + 1.5)].min()), baseline))
    return early if early.share < _LEAST_REFLEX else _measure(curve, steepest, light_at_s)


def _reflexes(curve: _Curve) -> Iterator[Response]:
    second, steps = round(1 / _STEP), round(0.3 / _STEP)
    ahead = np.r_[curve.smooth[steps:], np.full(steps, curve.smooth[-1])]
    falling = (1 - ahead / curve.smooth) / 0.3 >= _LEAST_UNPROMPTED_SPEED
    # Round a blink a pupil seems to shrink, and after one it truly does.
    clear = minimum_filter1d(curve.seen, second // 2 + steps, mode="nearest", origin=(second // 2 - steps) // 2)
    for start in np.flatnonzero(falling[1:] & ~falling[:-1]).tolist():
        steepest = start + int(curve.speed[start : start + second // 2 + steps].argmax())
        if steepest < second // 4 or not clear[steepest]:
            continue
        # A restless pupil may be narrowing already when the light comes.
        fall = slice(steepest, _trough(curve, steepest, float(curve.smooth[start])) + 1)
        response = _measure(curve, steepest + int((curve.speed * clear)[fall].argmax()), None)
        if response.share >= _LEAST_UNPROMPTED and response.onset_s and response.onset_s > curve.times[0] + 0.1:
            yield response


def _measure(curve: _Curve, steepest: int, light_at_s: float | None) -> Response:
    onset_s = _onset(curve, steepest, light_at_s)
    # The end of a blink makes a corner too, by which time the pupil may have narrowed.
    onset_seen = curve.shows(onset_s - _STEADY, onset_s + _MARGIN)
    baseline = curve.last_seen(_STEADY, onset_s if onset_seen or light_at_s is None else light_at_s + _EARLIEST_ONSET)
    least_at = _trough(curve, steepest, baseline)
    least, least_at_s = float(curve.smooth[least_at]), float(curve.times[least_at])
    if (amplitude := baseline - least) <= 0:
        return Response(baseline, baseline)
    latency_s = onset_s - light_at_s if light_at_s is not None and onset_seen else None
    fall_seen = onset_seen and curve.shows(onset_s, curve.times[steepest] + _MARGIN)
    peak_speed = float(curve.speed[steepest]) if fall_seen else None
    turn_seen = curve.shows(least_at_s - _MARGIN, least_at_s + _MARGIN)
    settled = (curve.seen & (curve.smooth <= baseline - _CONSTRICTED * amplitude))[steepest:least_at]
    if not turn_seen and settled.sum() * _STEP < _STEADY:
        return Response(baseline, least, onset_s, latency_s=latency_s, peak_speed=peak_speed, trough_seen=False)
    narrowed = curve.reaches(baseline - _CONSTRICTED * amplitude, curve.index(onset_s), -1)
    begun, widened, recovered = (curve.reaches(least + share * amplitude, least_at, 1) for share in (*_REDILATED, 0.75))
    return Response(
        baseline,
        least,
        onset_s,
        least_at_s,
        latency_s,
        _CONSTRICTED * amplitude / (narrowed - onset_s) if narrowed and onset_seen else None,
        peak_speed,
        (_REDILATED[1] - _REDILATED[0]) * amplitude / (widened - begun)
        if begun and widened and widened > begun
        else None,
        recovered - least_at_s if recovered and turn_seen else None,
    )


def _onset(curve: _Curve, steepest: int, light_at_s: float | None) -> float:
    """The corner of the two straight lines that best fit the approach to the steepest fall."""
    steepest_s = float(curve.times[steepest])
    part = curve.span(steepest_s - 0.6, steepest_s + 0.03)
    times, values = curve.times[part], curve.raw[part]
    corners = times[(times < steepest_s) & (times >= (light_at_s or 0))]

    def misfit(corner: float) -> float:
        design = np.column_stack([np.ones(len(times)), times - corner, np.maximum(times - corner, 0)])
        return float(np.square(design @ np.linalg.lstsq(design, values)[0] - values).sum())

    return float(min(corners, key=misfit, default=steepest_s))


def _trough(curve: _Curve, steepest: int, baseline: float) -> int:
    """The least diameter before the pupil has clearly begun to widen again, so that a later light is left out."""
    values = curve.smooth[steepest : steepest + round(_LONGEST_CONSTRICTION / _STEP)]
    lowest = np.minimum.accumulate(values)
    widening = np.flatnonzero(values - lowest > np.maximum(0.25 * (baseline - lowest), 0.02 * baseline))
    return steepest + int(values[: widening[0] if len(widening) else None].argmin())

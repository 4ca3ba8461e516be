"""Interprets a whole light test: whether each pupil reacts, and whether one eye has a relative afferent defect."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ocupipe import Flash
from ocupipe_plugins.infrared.video.light_reflex import LEAST_REFLEX, PupilTrace, Response, find_responses, responses_to
from ocupipe_plugins.infrared.video.response_curve import STEP_S, USUAL_LATENCY_S

_ONSET_AFTER_LIGHT_S = (0.0, 0.9)
_MISTIMED_WITHIN_S = 2.5
_LEAST_SHARE = 0.01
"""A smaller response counts as this much in the RAPD score, which is a ratio."""
_RAPD_TOLERANCE = 0.6
"""A less certain score is reported only if it clearly differs from zero. The fit overstates errors about twofold."""


@dataclass(frozen=True)
class Reaction:
    """One pupil's result. `responses` has one for each scheduled flash or, without a schedule, each that was found."""

    responses: Sequence[Response]
    main: Response
    """The strongest response. Its `reacts` is the verdict on the pupil."""
    summary: str


def reactions(traces: Sequence[PupilTrace], flashes: Sequence[Flash]) -> list[Reaction]:
    """Return the result for each of one or two pupils that were recorded together."""
    found = [find_responses(trace) for trace in traces]
    onsets_s = sorted(response.onset_s or 0 for own in found for response in own if response.is_distinct)
    if flashes:
        results = [_to_flashes(trace, [flash.at_s for flash in flashes], onsets_s) for trace in traces]
    else:
        results = [_unscheduled(trace, own, onsets_s) for trace, own in zip(traces, found, strict=True)]
    if len(traces) == 2:
        for own, fellow in ((0, 1), (1, 0)):
            if results[own].main.reacts is None and (fixed := _fixed_beside(traces[own], traces[fellow])):
                summary = "The pupil does not react: it stays still while the other pupil changes"
                results[own] = Reaction(results[own].responses, fixed, summary)
    return results


def _to_flashes(trace: PupilTrace, lights_s: Sequence[float], onsets_s: Sequence[float]) -> Reaction:
    responses = responses_to(trace, lights_s)
    earliest_s, latest_s = _ONSET_AFTER_LIGHT_S
    unexplained = [
        onset_s for onset_s in onsets_s if not any(earliest_s <= onset_s - light_s <= latest_s for light_s in lights_s)
    ]
    mistimed_s = None
    for index, light_s in enumerate(lights_s):
        # If the schedule is wrong, part of another constriction looks like a response or like its absence.
        nearby = [onset_s for onset_s in unexplained if abs(onset_s - light_s) <= _MISTIMED_WITHIN_S]
        is_confirmed = any(earliest_s <= onset_s - light_s <= latest_s for onset_s in onsets_s)
        if nearby and not is_confirmed:
            responses[index], mistimed_s = Response(light_at_s=light_s), nearby[0]
    main = _strongest(responses)
    if main.reacts is None and mistimed_s is not None:
        return Reaction(responses, main, f"Unknown: a pupil narrows at {mistimed_s:.1f} s. Check the time of the light")
    return Reaction(responses, main, _summary(main, responses))


def _unscheduled(trace: PupilTrace, found: Sequence[Response], onsets_s: Sequence[float]) -> Reaction:
    if found:
        main = _strongest(found)
        return Reaction(found, main, _summary(main, found))
    if onsets_s:  # light in either eye narrows both pupils, so the other pupil shows when a response was due
        due = responses_to(trace, [onset_s - USUAL_LATENCY_S for onset_s in onsets_s])
        due = [replace(response, light_at_s=None, latency_s=None) for response in due]
        main = _strongest(due)
        return Reaction(due, main, _summary(main, due))
    was_watched = trace.seen.mean() >= 0.7 and trace.seen.sum() * STEP_S >= 0.9
    if was_watched and trace.variation(trace.seen) <= LEAST_REFLEX:
        return Reaction([], Response(reacts=False), "No light reflex was seen: the pupil stays still")
    return Reaction([], Response(), "Unknown: no whole response was seen, but the pupil was hidden or changed in size")


def _strongest(responses: Sequence[Response]) -> Response:
    """A pupil reacts if it does so to any light. It is fixed only if every response is known to be absent."""
    candidates = [response for response in responses if response.reacts]
    if not candidates and all(response.reacts is False for response in responses):
        candidates = list(responses)
    return max(candidates, key=lambda response: response.share or 0, default=Response())


def _summary(main: Response, responses: Sequence[Response]) -> str:
    if main.reacts is None:
        return "Unknown: the pupil was not seen well enough at the time of the light"
    if not main.reacts:
        return "The pupil does not react to the light"
    narrowing = "narrows, by an amount that was not seen" if main.share is None else f"narrows by {main.share:.0%}"
    count = sum(bool(response.reacts) for response in responses)
    return f"Light reflex: the pupil {narrowing}" + (f" in the strongest of {count} responses" if count > 1 else "")


def _fixed_beside(trace: PupilTrace, fellow: PupilTrace) -> Response | None:
    """Return an absent response if this pupil stayed still while the other changed, as pupils move together."""
    both = trace.seen & fellow.seen
    if both.sum() * STEP_S < 1:
        return None
    own, other = trace.variation(trace.seen), fellow.variation(both)
    if own > LEAST_REFLEX or other < max(2 * LEAST_REFLEX, 4 * own):
        return None
    return Response(False, baseline=float(np.median(trace.diameters)), share=own, share_error=trace.noise)


def rapd_score(results: Sequence[Reaction], flashes: Sequence[Flash]) -> float | None:
    """Return 10 log10(od / os), where each is the constriction share when that eye is lit.

    This is the amplitude score of the RAPDx pupillometer. It is positive for a defect in the left eye, and is
    averaged over the pupils that react. Returns None unless the responses to both eyes were measured precisely.
    """
    scores = [score for result in results if result.main.reacts and (score := _score_of_pupil(result, flashes))]
    if not scores:
        return None
    score, error = np.mean(scores, axis=0).tolist()
    return float(score) if error <= _RAPD_TOLERANCE or abs(score) >= 2 * error else None


def _score_of_pupil(result: Reaction, flashes: Sequence[Flash]) -> tuple[float, float] | None:
    """Return the score and its standard deviation."""
    measured = [
        (flash.eye, response)
        for flash, response in zip(flashes, result.responses, strict=False)
        if flash.eye and response.share is not None
    ]
    if len(measured) > 2:
        (first_eye, first), *later = measured
        # The first light meets a wider pupil than the others do, unless there is time to recover between them.
        is_wider = (first.baseline or 0) > 1.03 * max(response.baseline or 0 for _, response in later)
        if is_wider and any(eye == first_eye for eye, _ in later):
            measured = later
    shares, errors = {}, []
    for side in ("OD", "OS"):
        responses = [response for eye, response in measured if eye == side]
        if not responses:
            return None
        shares[side] = max(float(np.mean([response.share or 0 for response in responses])), _LEAST_SHARE)
        error = math.hypot(*(response.share_error for response in responses)) / len(responses)
        errors.append(10 * math.log10(1 + error / shares[side]))
    return 10 * math.log10(shares["OD"] / shares["OS"]), math.hypot(*errors)

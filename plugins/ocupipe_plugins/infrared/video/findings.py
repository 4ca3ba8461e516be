"""Turns the traces of a video into a finding for each eye."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ocupipe import Answer, Array, Ellipse, Finding, Flash, Method, Recording, Refusal, Setup, Trace, Ungradable
from ocupipe_plugins.infrared.quantities import measurements_of
from ocupipe_plugins.infrared.subject import InfraredVideo
from ocupipe_plugins.infrared.video.blinks import blinks, cleared
from ocupipe_plugins.infrared.video.light_reflex import PupilTrace, Response
from ocupipe_plugins.infrared.video.reactions import Reaction, rapd_score, reactions
from ocupipe_plugins.infrared.video.tracing import SelectedFrame, TracedEye, Tracing, trace

_POSITIONS: tuple[Literal["left", "right"], ...] = ("left", "right")
_LEAST_TRACED = 0.1
_HALF_CONFIDENCE = 0.04
"""The confidence halves when the noise and the error of the constriction, together, are this share of the diameter."""


@dataclass(frozen=True)
class _Pupil:
    eye: TracedEye
    times_s: Array
    diameters: Array
    blinks: Sequence[tuple[float, float]]
    trace: PupilTrace

    @classmethod
    def of(cls, eye: TracedEye, times_s: Array) -> _Pupil:
        diameters = cleared(times_s, eye.tracker.diameters(), np.asarray(eye.tracker.visible))
        closures = blinks(times_s, diameters, np.asarray(eye.tracker.covered))
        return cls(eye, times_s, diameters, closures, PupilTrace(times_s, diameters))

    @property
    def traced_share(self) -> float:
        return float(np.isfinite(self.diameters).mean())

    @property
    def refusal(self) -> str:
        share = self.traced_share
        return f"The pupil can be followed in only {share:.0%} of the frames." if share else self.eye.refusal


def analyse_recording(method: Method, recording: Recording, every_s: float) -> Answer:
    try:
        return _findings(trace(method, recording, every_s), recording.setup)
    except Ungradable as refusal:
        refusal.subject = InfraredVideo.name
        raise


def _findings(tracing: Tracing, setup: Setup) -> Answer:
    pupils = [_Pupil.of(eye, np.asarray(tracing.times_s)) for eye in tracing.eyes]
    traced = [pupil for pupil in pupils if pupil.traced_share >= _LEAST_TRACED]
    if len(pupils) == 1 and not traced:
        raise Ungradable(pupils[0].refusal)
    flashes = setup.flashes if setup.light_at_s is None else (Flash(setup.light_at_s),)
    results = reactions([pupil.trace for pupil in traced], flashes)
    score = rapd_score(results, flashes)
    findings = {
        pupil.eye: _finding(pupil, result, score, tracing.frame, setup)
        for pupil, result in zip(traced, results, strict=True)
    }
    if len(pupils) == 1:
        return list(findings.values())
    return [
        replace(findings[pupil.eye], position=position)
        if pupil.eye in findings
        else Refusal(position, pupil.refusal, InfraredVideo.name)
        for pupil, position in zip(pupils, _POSITIONS, strict=True)
    ]


def _finding(pupil: _Pupil, reaction: Reaction, score: float | None, frame: SelectedFrame, setup: Setup) -> Finding:
    segmented = frame.findings.get(pupil.eye)
    shapes = {name: segmented.shapes.get(name) for name in ("pupil", "iris")} if segmented else {}
    outline, main = shapes.get("pupil"), reaction.main
    values: dict[str, float | None] = {
        "light_reflex": main.reacts,
        **_values_of_each_flash(main),
        "response_count": sum(bool(response.reacts) for response in reaction.responses),
        "blink_count": len(pupil.blinks),
        "least_diameter_px": main.least,
        "mean_constriction_speed_px": main.mean_speed,
        "dilation_speed_px": main.dilation_speed,
        "t75_s": main.t75_s,
        "median_diameter_px": np.nanmedian(pupil.diameters),
        "traced_share": pupil.traced_share,
        "duration_s": pupil.times_s[-1],
        "frame_time_s": frame.time_s,
        "frame_diameter_px": outline.major if isinstance(outline, Ellipse) else None,
        "iris_diameter_px": np.median(pupil.eye.tracker.irises),
    }
    if setup.flashes:
        values["rapd_score"] = score
        for number, response in enumerate(reaction.responses, start=1):
            values |= {f"flash_{number}_{name}": value for name, value in _values_of_each_flash(response).items()}
    return Finding(
        InfraredVideo.name,
        list(measurements_of(values, setup)),
        shapes,
        confidence=pupil.eye.confidence * _fit_quality(pupil, reaction),
        trace=_plotted(pupil, reaction, score, setup),
        frame=frame.pixels,
    )


def _values_of_each_flash(response: Response) -> dict[str, float | None]:
    return {
        "constriction_share": response.share,
        "baseline_diameter_px": response.baseline,
        "latency_s": response.latency_s,
        "peak_constriction_speed_px": response.peak_speed,
    }


def _fit_quality(pupil: _Pupil, reaction: Reaction) -> float:
    """Return the mean over the responses, from 0 to 1. A response that is unknown counts as little."""
    qualities = []
    for response in reaction.responses if reaction.main.curve else [reaction.main]:
        if response.curve is None:
            uncertainty, seen = pupil.trace.noise, pupil.traced_share
        else:
            uncertainty = math.hypot(response.curve.noise, response.share_error)
            seen = float(pupil.trace.seen_at(response.curve.times_s).mean()) ** 0.5
        is_known = response.reacts is False or response.share is not None
        qualities.append(seen * (1 if is_known else 0.5) / (1 + (uncertainty / _HALF_CONFIDENCE) ** 2))
    return float(np.mean(qualities))


def _plotted(pupil: _Pupil, reaction: Reaction, score: float | None, setup: Setup) -> Trace:
    moments = {"light": setup.light_at_s}
    for number, flash in enumerate(setup.flashes, start=1):
        moments[f"flash {number} {flash.eye or ''}".strip()] = flash.at_s
    seen = [response for response in reaction.responses if response.reacts]
    if len(seen) == 1 and not setup.flashes:
        moments |= {"onset": seen[0].onset_s, "least": seen[0].least_at_s}
    elif not setup.flashes:
        moments |= {f"onset {number}": response.onset_s for number, response in enumerate(seen, start=1)}
    title = reaction.summary
    if {"OD", "OS"} <= {flash.eye for flash in setup.flashes}:
        title += ". The RAPD score is unknown" if score is None else f". RAPD score {score:+z.2f}"
    curves = [response.curve for response in reaction.responses if response.curve]
    return Trace(
        pupil.times_s,
        {"pupil_diameter_px": pupil.diameters},
        title,
        {label: time_s for label, time_s in moments.items() if time_s is not None and time_s <= pupil.times_s[-1]},
        {"blink": pupil.blinks},
        [(curve.times_s, np.where(pupil.trace.seen_at(curve.times_s), curve.best, np.nan)) for curve in curves],
    )

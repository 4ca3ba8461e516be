"""From the traces of a recording to a finding for each eye."""

from __future__ import annotations

from dataclasses import replace
from typing import Literal

import numpy as np

from ocupipe import Answer, Array, Ellipse, Finding, Method, Recording, Refusal, Setup, Trace, Ungradable
from ocupipe_plugins.infrared.light_reflex import Response, light_response
from ocupipe_plugins.infrared.quantities import measurements_of
from ocupipe_plugins.infrared.subject import InfraredVideo
from ocupipe_plugins.infrared.video.blinks import blinks, cleared
from ocupipe_plugins.infrared.video.tracing import Shown, TracedEye, Tracing, trace

_POSITIONS: tuple[Literal["left", "right"], ...] = ("left", "right")
_USUAL_LATENCY = 0.25
_LEAST_TRACED = 0.1


def analyse_recording(method: Method, recording: Recording, every_s: float) -> Answer:
    try:
        return _findings(trace(method, recording, every_s), recording.setup)
    except Ungradable as refusal:
        refusal.subject = InfraredVideo.name
        raise


def _findings(tracing: Tracing, setup: Setup) -> Answer:
    assert tracing.shown is not None
    times, light_at_s = np.asarray(tracing.times_s), setup.light_at_s
    traces = [_diameters(times, eye) for eye in tracing.eyes]
    responses = [light_response(times, diameters, light_at_s) for diameters in traces]
    if onsets := [response.onset_s for response in responses if response and response.onset_s and light_at_s is None]:
        # Light in either eye narrows both pupils, so one reflex tells when the other was due.
        due = [light_response(times, diameters, max(min(onsets) - _USUAL_LATENCY, 0)) for diameters in traces]
        responses = [
            own or (other and replace(other, latency_s=None)) for own, other in zip(responses, due, strict=True)
        ]
    eyes: list[Finding | Refusal] = []
    for index, (eye, diameters, response) in enumerate(zip(tracing.eyes, traces, responses, strict=True)):
        position, looked = _POSITIONS[index] if len(traces) > 1 else None, tracing.shown.findings[index]
        if (share := np.isfinite(diameters).mean()) >= _LEAST_TRACED:
            finding = _finding(times, diameters, eye, response, tracing.shown, looked, setup)
            eyes.append(replace(finding, position=position))
            continue
        reason = f"The pupil can be followed in only {share:.0%} of the frames." if share else eye.refusal
        if position is None:
            raise Ungradable(reason)
        eyes.append(Refusal(position, reason, InfraredVideo.name))
    return eyes


def _diameters(times: Array, eye: TracedEye) -> Array:
    diameters = np.asarray(eye.follower.diameters)
    return cleared(times, diameters, np.asarray(eye.follower.seen)) if np.isfinite(diameters).any() else diameters


def _finding(
    times: Array,
    diameters: Array,
    eye: TracedEye,
    response: Response | None,
    shown: Shown,
    looked: Finding | None,
    setup: Setup,
) -> Finding:
    closures = blinks(times, diameters, np.asarray(eye.follower.covered))
    shapes = {name: looked.shapes.get(name) for name in ("pupil", "iris")} if looked else {}
    pupil, missed = shapes.get("pupil"), response is None and setup.light_at_s is not None
    whole = response if response and response.trough_seen else None
    values = {
        "light_reflex": None if missed else float(bool(response and response.onset_s is not None)),
        "constriction_share": whole and whole.share,
        "blink_count": len(closures),
        "baseline_diameter_px": response and response.baseline,
        "least_diameter_px": whole and whole.least,
        "latency_s": response and response.latency_s,
        "mean_constriction_speed_px": response and response.mean_speed,
        "peak_constriction_speed_px": response and response.peak_speed,
        "dilation_speed_px": response and response.dilation_speed,
        "t75_s": response and response.t75_s,
        "median_diameter_px": np.nanmedian(diameters),
        "traced_share": np.isfinite(diameters).mean(),
        "duration_s": times[-1],
        "frame_time_s": shown.time_s,
        "frame_diameter_px": pupil.major if isinstance(pupil, Ellipse) else None,
        "iris_diameter_px": np.median(eye.follower.irises),
    }
    moments = {"light": setup.light_at_s}
    moments |= {"onset": response.onset_s, "least": response.least_at_s} if response else {}
    marked = {label: time_s for label, time_s in moments.items() if time_s is not None and time_s <= times[-1]}
    plotted = Trace(
        times, {"pupil_diameter_px": diameters}, _title(response, missed=missed), marked, {"blink": closures}
    )
    return Finding(
        InfraredVideo.name,
        list(measurements_of(values, setup)),
        shapes,
        confidence=looked.confidence if looked else None,
        trace=plotted,
        frame=shown.pixels,
    )


def _title(response: Response | None, *, missed: bool) -> str:
    if response is None:
        return "The pupil was not seen around the time of the light" if missed else "No light reflex was seen"
    if response.onset_s is None:
        return "The pupil does not react to the light"
    return f"Light reflex: the pupil narrows by {response.share:.0%}{'' if response.trough_seen else ' or more'}"

"""Goes through a recording once: finds its eyes, follows each, and keeps one frame to look at."""

from __future__ import annotations

import math
from array import array
from dataclasses import dataclass, field, replace

from ocupipe import Array, Box, Finding, Method, Photo, Recording, Setup, Ungradable
from ocupipe.geometry.placing import Orientation, from_part
from ocupipe_plugins.infrared.finder import Turned
from ocupipe_plugins.infrared.video.follower import Follower
from ocupipe_plugins.networks import views

_SECONDS_BETWEEN_TRIES = 0.2
_SECONDS_TO_FIND_AN_EYE, _SECONDS_TO_FIND_ITS_FELLOW = 20, 1.5


class TracedEye:
    """`refusal` is why the last full look that failed did so."""

    def __init__(self, method: Method, every_s: float, box: Box, setup: Setup, frames_before: int) -> None:
        self._method, self.box, self._setup, self._turn = method, box, setup, Orientation(0)
        self.follower = Follower(self._look, every_s, frames_before)
        self.refusal = "No pupil can be followed."

    def _look(self, pixels: Array) -> Finding | None:
        """A pupil is the same any way up, so an eye that is turned is looked at upright, and not refused."""
        for _ in range(2):
            upright = self._turn.inverse.pixels(pixels)
            upright.flags.writeable = False
            try:
                answer = self._method.measure(Photo(upright, setup=self._setup, is_part=True))
                return self._turn.finding(answer, upright.shape) if isinstance(answer, Finding) else None
            except Turned as turned:
                if self.follower.irises:  # cameras do not turn over; this is a half-closed eye
                    break
                self._turn = Orientation((self._turn.quarter_turns + turned.quarter_turns) % 4)
            except Ungradable as error:
                self.refusal = str(error)
                break
        return None

    def of(self, image: Array) -> Array:
        return image[self.box.top : self.box.bottom, self.box.left : self.box.right]


@dataclass
class Shown:
    """The frame to look at, with each eye's full look at it, in the frame's own pixels."""

    time_s: float
    pixels: Array
    findings: list[Finding | None]

    @property
    def merit(self) -> tuple[int, float]:
        sure = [finding.confidence or 0 for finding in self.findings if finding]
        return len(sure), min(sure, default=0)


@dataclass
class Tracing:
    times_s: array[float] = field(default_factory=lambda: array("d"))
    eyes: list[TracedEye] = field(default_factory=list)
    shown: Shown | None = None


def trace(method: Method, recording: Recording, every_s: float) -> Tracing:
    """Raises Ungradable, with the reason that a still would get, if no frame shows a pupil."""
    tracing, refusal = Tracing(), "The video has no frames."
    tried_at = begun_at = -math.inf
    for time_s, pixels in recording.frames:
        if tracing.shown is None and time_s > _SECONDS_TO_FIND_AN_EYE:
            raise Ungradable(f"No pupil can be measured in the first {_SECONDS_TO_FIND_AN_EYE} s. {refusal}")
        # One eye of two may open later than the other.
        may_have_a_fellow = len(tracing.eyes) == 1 and time_s - begun_at < _SECONDS_TO_FIND_ITS_FELLOW
        attempt = None
        if (tracing.shown is None or may_have_a_fellow) and time_s - tried_at >= _SECONDS_BETWEEN_TRIES:
            tried_at = time_s
            try:
                attempt = _begin(method, every_s, recording.setup, tracing, time_s, pixels)
            except Ungradable as error:  # a fault of this frame, which need not be one of the next
                refusal = str(error)
        if attempt:
            tracing, begun_at = attempt, time_s
        elif tracing.shown:
            _step(tracing, time_s, pixels)
        tracing.times_s.append(time_s)
    if tracing.shown is None:
        raise Ungradable(refusal)
    return tracing


def _begin(
    method: Method, every_s: float, setup: Setup, so_far: Tracing, time_s: float, pixels: Array
) -> Tracing | None:
    """A tracing that starts at this frame, if it shows more pupils than are being traced."""
    boxes = method.splitter.split(Photo(pixels)) if method.splitter else ()
    if so_far.shown and not boxes:
        return None
    boxes = boxes or [Box(0, 0, pixels.shape[1], pixels.shape[0])]
    fresh = Tracing(so_far.times_s, [TracedEye(method, every_s, box, setup, len(so_far.times_s)) for box in boxes])
    _step(fresh, time_s, pixels)
    if fresh.shown is None:
        raise Ungradable(fresh.eyes[0].refusal)
    return fresh if so_far.shown is None or all(fresh.shown.findings) else None


def _step(tracing: Tracing, time_s: float, pixels: Array) -> None:
    # The eyes are looked at together, so that some frame shows both at one moment.
    grey, looking = views.grey(pixels), any(eye.follower.wants_look(time_s) for eye in tracing.eyes)
    findings = [eye.follower.step(time_s, eye.of(pixels), eye.of(grey), looking=looking) for eye in tracing.eyes]
    frame = Shown(time_s, pixels, findings)
    # An early frame shows the pupils before any light, so a later one must be clearly better.
    if any(findings) and (not tracing.shown or frame.merit > (tracing.shown.merit[0], tracing.shown.merit[1] + 0.08)):
        placed = zip(findings, tracing.eyes, strict=True)
        tracing.shown = replace(frame, findings=[one and from_part(one, eye.box, pixels.shape) for one, eye in placed])

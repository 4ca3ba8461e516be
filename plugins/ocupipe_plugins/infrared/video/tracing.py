"""Reads a video once: finds its eyes, tracks each of them, and selects one frame to show."""

from __future__ import annotations

import math
from array import array
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from ocupipe import Array, Box, Ellipse, Finding, Method, Photo, Recording, Setup, Ungradable
from ocupipe.geometry.placing import Orientation, from_part
from ocupipe_plugins.infrared.finder import Turned
from ocupipe_plugins.infrared.video.tracker import PupilTracker
from ocupipe_plugins.networks import views

_SECONDS_TO_FIND_AN_EYE = 20
_SECONDS_BETWEEN_SEARCHES, _MOST_SECONDS_BETWEEN_SEARCHES = 0.2, 2.0
_FIRST_WAIT_S, _LONGEST_WAIT_S = 0.25, 1.0
"""The time between segmentations while a pupil is lost. It doubles after each one."""
_OTHER_EYE = 1.5
"""A pupil that is this many iris diameters from where one was last seen belongs to another eye."""


class TracedEye:
    """One eye and its `box` in the frame. `refusal` is the reason of its latest failed segmentation."""

    def __init__(self, box: Box, frames_before: int) -> None:
        self.box, self.tracker = box, PupilTracker(frames_before)
        self.refusal, self.confidence = "No pupil can be followed.", 0.0
        self.rotation = Orientation(0)
        self.segmented_s, self.wait_s = -math.inf, 0.0

    def needs_segmentation(self, time_s: float, every_s: float) -> bool:
        if not self.tracker.is_lost:
            self.wait_s = _FIRST_WAIT_S
            return time_s - self.segmented_s >= every_s
        return time_s - max(self.segmented_s, self.tracker.last_seen_s) >= min(self.wait_s, every_s)

    def distance_to(self, pupil: Ellipse) -> float | None:
        """Return the distance from this eye's last pupil in iris diameters, or None if it has not been seen."""
        if self.tracker.last is None:
            return None
        last = self.tracker.last.pupil
        return math.hypot(pupil.x - last.x, pupil.y - last.y) / self.tracker.irises[-1]


@dataclass(frozen=True)
class SelectedFrame:
    """The frame to show, with the segmentation of each eye that it shows."""

    time_s: float
    pixels: Array
    findings: dict[TracedEye, Finding]

    def is_clearly_better_than(self, other: SelectedFrame) -> bool:
        """An early frame shows the pupils before any light, so a later one must be clearly better to replace it."""
        if len(self.findings) != len(other.findings):
            return len(self.findings) > len(other.findings)
        ours, theirs = (min(each.confidence or 0 for each in frame.findings.values()) for frame in (self, other))
        return ours > theirs + 0.08


@dataclass(frozen=True)
class Tracing:
    times_s: Sequence[float]
    eyes: Sequence[TracedEye]
    """From left to right."""
    frame: SelectedFrame


def trace(method: Method, recording: Recording, every_s: float) -> Tracing:
    """Raises Ungradable, with the reason that a still image would get, if no frame shows a pupil."""
    tracer = _Tracer(method, recording.setup, every_s)
    for time_s, pixels in recording.frames:
        if tracer.selected is None and time_s > _SECONDS_TO_FIND_AN_EYE:
            raise Ungradable(f"No pupil can be measured in the first {_SECONDS_TO_FIND_AN_EYE} s. {tracer.refusal}")
        tracer.add(time_s, pixels)
    if tracer.selected is None:
        raise Ungradable(tracer.refusal)
    return Tracing(tracer.times_s, tracer.eyes, tracer.selected)


class _Tracer:
    def __init__(self, method: Method, setup: Setup, every_s: float) -> None:
        self._method, self._setup, self._every_s = method, setup, every_s
        self.times_s = array("d")
        self.eyes: list[TracedEye] = []
        self.selected: SelectedFrame | None = None
        self.refusal = "The video has no frames."
        self._searched_s = -math.inf

    def add(self, time_s: float, pixels: Array) -> None:
        self.times_s.append(time_s)
        grey = views.grey(pixels)
        for eye in self.eyes:
            eye.tracker.track(time_s, grey)
        interval_s = _SECONDS_BETWEEN_SEARCHES
        if self.eyes:  # the longer a video has shown one eye, the less likely a second is
            interval_s = min(max(interval_s, time_s / 6), _MOST_SECONDS_BETWEEN_SEARCHES)
        if len(self.eyes) < 2 and time_s - self._searched_s >= interval_s:
            self._searched_s = time_s
            if self.eyes:
                self._find_second_eye(pixels, grey)
            else:
                self._find_first_eyes(pixels, grey)
        # The eyes are segmented together, so that some frame shows both at one moment.
        is_due = [eye.needs_segmentation(time_s, self._every_s) for eye in self.eyes]
        if any(is_due):
            self._segment_eyes(pixels, grey)

    def _split(self, pixels: Array) -> Sequence[Box]:
        return self._method.splitter.split(Photo(pixels)) if self._method.splitter else ()

    def _find_first_eyes(self, pixels: Array, grey: Array) -> None:
        try:
            boxes = self._split(pixels) or [Box(0, 0, pixels.shape[1], pixels.shape[0])]
        except Ungradable as error:  # a fault of this frame, which the next may not have
            self.refusal = str(error)
            return
        self.eyes = [TracedEye(box, len(self.times_s)) for box in boxes]
        self._segment_eyes(pixels, grey)
        if self.selected is None:
            self.refusal, self.eyes = self.eyes[0].refusal, []

    def _find_second_eye(self, pixels: Array, grey: Array) -> None:
        """One eye may be closed or covered for any length of time before it appears."""
        tracker = self.eyes[0].tracker
        assert tracker.last is not None
        room = max(tracker.last.pupil.x, pixels.shape[1] - tracker.last.pupil.x)
        if room < (_OTHER_EYE + 0.4) * tracker.irises[-1]:
            return
        with suppress(Ungradable):
            if boxes := self._split(pixels):
                self._add_second_eye(boxes, pixels, grey)

    def _add_second_eye(self, boxes: Sequence[Box], pixels: Array, grey: Array) -> None:
        (first,), (left, right) = self.eyes, boxes
        assert first.tracker.last is not None
        first_is_left = first.tracker.last.pupil.x < left.right
        second = TracedEye(right if first_is_left else left, len(self.times_s))
        second.rotation = first.rotation
        finding = self._segment(second, pixels)
        if finding and self._confirm(second, finding, grey):
            first.box = left if first_is_left else right
            self.eyes = [first, second] if first_is_left else [second, first]
            second.segmented_s = -math.inf  # so that both are segmented in one frame

    def _segment_eyes(self, pixels: Array, grey: Array) -> None:
        findings = {}
        for eye in list(self.eyes):
            finding = self._segment(eye, pixels)
            if finding is None:
                continue
            if self._confirm(eye, finding, grey):
                findings[eye] = finding
            elif len(self.eyes) == 1 and (boxes := _boxes_between(eye, finding)):
                self._add_second_eye(boxes, pixels, grey)
        frame = SelectedFrame(self.times_s[-1], pixels, findings)
        if findings and (self.selected is None or frame.is_clearly_better_than(self.selected)):
            self.selected = frame

    def _confirm(self, eye: TracedEye, finding: Finding, grey: Array) -> bool:
        """Pass a segmentation to the eye's tracker, unless its pupil belongs to another eye."""
        pupil, iris = finding.shapes.get("pupil"), finding.shapes.get("iris")
        if not (isinstance(pupil, Ellipse) and isinstance(iris, Ellipse)):
            return False
        if (eye.distance_to(pupil) or 0) >= _OTHER_EYE:
            return False
        distances = [other.distance_to(pupil) for other in self.eyes if other is not eye]
        if any(distance is not None and distance < 1 for distance in distances):
            return False
        if not eye.tracker.confirm(self.times_s[-1], grey, pupil, iris):
            return False
        eye.confidence = max(eye.confidence, 1 if finding.confidence is None else finding.confidence)
        return True

    def _segment(self, eye: TracedEye, pixels: Array) -> Finding | None:
        """Measure the eye's box as a still image. A rotated eye is not refused, as a pupil is the same any way up."""
        eye.segmented_s = self.times_s[-1]
        eye.wait_s = min(max(2 * eye.wait_s, _FIRST_WAIT_S / 2), _LONGEST_WAIT_S)
        for _ in range(2):
            upright = eye.rotation.inverse.pixels(pixels[eye.box.top : eye.box.bottom, eye.box.left : eye.box.right])
            upright.flags.writeable = False
            try:
                answer = self._method.measure(Photo(upright, setup=self._setup, is_part=True))
            except Turned as turned:
                if eye.tracker.irises:  # cameras do not turn over, so this is a half-closed eye
                    return None
                eye.rotation = Orientation((eye.rotation.quarter_turns + turned.quarter_turns) % 4)
            except Ungradable as error:
                eye.refusal = str(error)
                return None
            else:
                if not isinstance(answer, Finding):
                    return None
                return from_part(eye.rotation.finding(answer, upright.shape), eye.box, pixels.shape)
        return None


def _boxes_between(eye: TracedEye, finding: Finding) -> list[Box]:
    """Divide the eye's box halfway to the finding's pupil, if that is another eye beside it."""
    pupil = finding.shapes.get("pupil")
    if eye.tracker.last is None or not isinstance(pupil, Ellipse) or (eye.distance_to(pupil) or 0) < _OTHER_EYE:
        return []
    last = eye.tracker.last.pupil
    if abs(pupil.y - last.y) > abs(pupil.x - last.x) / 2:
        return []
    middle = round((pupil.x + last.x) / 2)
    return [eye.box._replace(right=middle), eye.box._replace(left=middle)]

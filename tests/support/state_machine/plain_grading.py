"""What a visit's signatures amount to, and which follow-ups are owed. It uses none of ocupipe."""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import takewhile
from typing import NamedTuple

from support.plain_model import EYES, PIPELINES

URGENT = "refer urgently"
REFERRALS = ("refer", URGENT)
DECISIONS = ("routine", "retake", *REFERRALS)


@dataclass(eq=False)
class Grading:
    by: str
    decision: str
    note: str
    seen: dict = field(repr=False)
    """Each result of the visit at that moment, by its key."""
    recalls: bool = False
    retakes: dict = field(default_factory=dict)
    """For each eye and modality that may have been asked for: whether it certainly was."""


class Decision(NamedTuple):
    awaits: str | None = "first"
    readings: tuple = ()
    in_force: tuple = ()

    def after(self, grading, is_drawn):
        """Return the decision after one more signature, or None if it is not this grader's turn."""
        has_read = any(each.by == grading.by for each in self.readings)
        if self.awaits == "arbitration" and has_read:
            return None
        if self.awaits == "arbitration":
            readings, awaits = (*self.readings, grading), None
        elif self.awaits == "second" and not has_read:
            readings = (*self.readings, grading)
            awaits = None if readings[0].decision == grading.decision else "arbitration"
        else:
            readings = (grading,)
            awaits = "second" if self.awaits == "second" or (self.awaits == "first" and is_drawn) else None
        winner = URGENT if awaits else grading.decision
        return Decision(awaits, readings, tuple(each for each in readings if each.decision == winner))


class Owed(NamedTuple):
    """What a follow-up is for."""

    patient: str
    kind: str
    day: str
    eye: str | None = None
    modality: str | None = None


class Cause(NamedTuple):
    owed: Owed
    origin: object
    """A grading, or a capture with the modality that it lacks."""
    is_certain: bool
    """False if the design allows the follow-up to be open, but does not demand it."""


class Closure(NamedTuple):
    origins: frozenset
    """The origins of the causes that the person saw."""
    examinations: frozenset
    """The record may list a retake twice, under its modality and under its camera. The person closes all."""


class Gradings:
    def __init__(self):
        self.decisions = defaultdict(list)
        """For each visit, its decision after each signature. An undo removes the last."""
        self.signed = defaultdict(int)
        """For each patient, how many signatures were ever made."""
        self.closures = defaultdict(list)

    def decision(self, visit):
        return self.decisions[visit][-1] if self.decisions.get(visit) else Decision()

    def erase(self, patient):
        for facts in (self.decisions, self.closures):
            for key in [key for key in facts if key[0] == patient]:
                del facts[key]
        self.signed.pop(patient, None)

    def open_causes(self, results):
        results = [each for each in results if each.counts and each.patient]
        causes = [*self._of_images(results)]
        for visit in self.decisions:
            causes += self._of_signatures(visit, [each for each in results if each.patient == visit[0]])
        return [each for each in causes if not self._is_closed(each)]

    def _is_closed(self, cause):
        return any(cause.origin in closure.origins for closure in self.closures.get(cause.owed, ()))

    def _of_signatures(self, visit, results):
        patient, day = visit
        in_force = [decision.in_force for decision in self.decisions[visit] if decision.in_force]
        for grading in {each for gradings in in_force for each in gradings if each.decision in REFERRALS}:
            yield Cause(Owed(patient, "referral", day), grading, True)
        trusted = [each for each in results if each.visit and not each.row.conflict]
        came_again = any(each.day > day and each.review != "rejected" for each in trusted)
        # A decision replaces the one before it, except that retakes add up.
        retakes = takewhile(lambda gradings: gradings[0].decision == "retake", reversed(in_force))
        for grading in {each for gradings in (*in_force[-1:], *retakes) for each in gradings}:
            if grading.recalls and not came_again:
                yield Cause(Owed(patient, "recall", day), grading, True)
            seen = {capture for capture, _, _ in grading.seen}
            new = [each for each in trusted if each.day >= day and each.capture not in seen and each.value]
            for (eye, modality), is_certain in grading.retakes.items():
                if not any(each.is_main and (each.eye, each.capture.modality) == (eye, modality) for each in new):
                    yield Cause(Owed(patient, "retake", day, eye, modality), grading, is_certain)

    def _of_images(self, results):
        for result in (each for each in results if each.reading is None or each.reading.refusal == "quality"):
            good = [each for each in results if each.is_main and each.value and each.patient == result.patient]
            in_same_image = any((each.capture, each.position) == (result.capture, result.position) for each in good)
            # A grader's rejection of a main result is not overruled by a second pipeline.
            may_be_main = result.is_main or _modality_found(result) is None
            is_cured_here = in_same_image and (result.review != "rejected" or not may_be_main)
            is_replaced = any(_replaces(each, result) for each in good) or _is_repeated(result, results)
            if is_cured_here or is_replaced or self._is_dismissed(result):
                continue
            owed = Owed(result.patient, "retake", result.day, result.eye, result.capture.modality)
            yield Cause(owed, (result.capture, _modality_found(result)), result.is_main and not in_same_image)

    def _is_dismissed(self, result):
        """Whether a grader saw that it is unusable and decided. If they asked for a retake, it stays listed."""
        in_force = self.decision(result.visit).in_force
        if not in_force or (in_force[-1].decision == "retake" and result.eye):
            return False
        seen = in_force[-1].seen.get(result.key)
        return seen is not None and not seen.value


def _modality_found(result):
    is_unrecognised = result.capture.image.flaw in ("black", "angiogram") and result.position != "right"
    return None if is_unrecognised else PIPELINES[result.pipeline].modality


def _is_repeated(extra, results):
    """Whether the same camera and pipeline have made good an extra measurement that failed."""
    alike = (extra.patient, extra.pipeline, extra.capture.source)
    repeats = [each for each in results if each.value and (each.patient, each.pipeline, each.capture.source) == alike]
    return not extra.is_main and any(_replaces(each, extra) for each in repeats)


def _replaces(good, unusable):
    if good.capture is unusable.capture and good.position == unusable.position:
        return False
    same_examination = unusable.eye and (good.eye, good.capture.modality) == (unusable.eye, unusable.capture.modality)
    is_no_older = good.day >= unusable.day and (good.visit or not unusable.visit)
    return same_examination and is_no_older and not good.row.conflict


def unmeasured(results):
    """Return each eye and modality that a visit with these results should have measured, and has not."""
    expected = [each for each in results if each.is_main and each.eye and each.capture.image.flaw != "angiogram"]
    measured = {(each.eye, each.capture.modality) for each in results if each.is_main and each.value}
    return {(eye, each.capture.modality) for each in expected for eye in EYES} - measured


def retakes_asked(results, eyes, modality):
    """Without a modality, a retake is of what the eye lacks or, in a complete visit, of everything."""
    modalities, missing = {each.capture.modality for each in results}, unmeasured(results)
    if modality:
        return {(eye, modality): True for eye in eyes}
    is_complete = all(each.value for each in results) and not missing
    return {
        (eye, each): (eye, each) in missing or is_complete or len(modalities) == 1
        for eye in eyes
        for each in modalities
    }

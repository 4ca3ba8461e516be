"""Follow-ups: the retakes, referrals and recalls that are still owed to a patient.

Each follow-up has causes: unusable images and gradings. It is open while any cause is neither resolved, as by a good
image, nor covered by a person who closed it. So a closure never hides a cause that arises later.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from ocupipe.model.clinic_settings import ClinicSettings
from ocupipe.model.gradings import Grading, decisions_so_far
from ocupipe.model.identity import in_words
from ocupipe.model.results import Result, ResultKey
from ocupipe.model.retakes import (
    RetakeTarget,
    asks_for_retake,
    is_extra_of_refused_image,
    likely_modality,
    one_for_each_image,
    replacement_for,
    satisfies,
)
from ocupipe.model.visits import Visit

FollowUpKind = Literal["retake", "referral", "recall"]
FollowUpState = Literal["open", "closed", "completed", "cancelled"]
"""`closed` by a person, `completed` by an image, a visit or a later decision, or `cancelled` as its cause is gone."""


class FollowUpKey(NamedTuple):
    """What tells one of a patient's follow-ups from another."""

    kind: FollowUpKind
    day: str
    eye: str = ""
    examination: str = ""


@dataclass(frozen=True)
class Cause:
    """One reason for a follow-up."""

    key: FollowUpKey
    name: str
    """`image 12` or `grading 5`."""
    resolution: str | None = None
    """What has made the follow-up unnecessary, or None if it is still needed."""
    reason: str | None = None
    grading: Grading | None = None
    note: str | None = None
    due: str | None = None
    modality: str | None = None
    result: ResultKey | None = None


@dataclass(frozen=True)
class Closure:
    """A person's statement that the causes which they saw need nothing more."""

    id: int
    by: str
    at: str
    reason: str
    causes: tuple[str, ...]


@dataclass(frozen=True)
class FollowUpStatus:
    state: FollowUpState
    causes: tuple[str, ...] = ()
    """The names of the causes that keep it open."""
    resolution: str | None = None
    reason: str | None = None
    note: str | None = None
    decision: str | None = None
    urgent: bool = False
    due: str | None = None
    modality: str | None = None
    result: ResultKey | None = None
    """An image that shows what must be taken again."""


@dataclass(frozen=True)
class FollowUp:
    id: int
    patient: str
    key: FollowUpKey
    opened_at: str
    status: FollowUpStatus
    closures: tuple[Closure, ...] = ()
    """Those that have not been undone, the oldest first."""


def causes_of(results: Sequence[Result], visits: Sequence[Visit], settings: ClinicSettings) -> list[Cause]:
    """Return every cause for a follow-up in one patient's record, including those that are resolved."""
    causes: list[Cause] = []
    for visit in visits:
        causes += _referrals(visit)
        causes += _recalls(visit, visits)
        causes += _signed_retakes(visit, results, settings)
    return [*causes, *_unusable_images(results, visits, settings)]


def follow_up_status(causes: Sequence[Cause], closures: Sequence[Closure]) -> FollowUpStatus:
    """Return the status of the follow-up that has these causes."""
    if not causes:
        return FollowUpStatus("cancelled", resolution="Its signature was undone, or its image was corrected.")
    covered = {name for closure in closures for name in closure.causes}
    unresolved = [cause for cause in causes if cause.resolution is None]
    still_open = [cause for cause in unresolved if cause.name not in covered]
    if not unresolved:
        return replace(_described(causes), state="completed", resolution=causes[-1].resolution)
    if not still_open:
        return replace(_described(unresolved), state="closed", resolution=closures[-1].reason)
    return replace(_described(still_open), causes=tuple(dict.fromkeys(cause.name for cause in still_open)))


def _described(shown: Sequence[Cause]) -> FollowUpStatus:
    """An open status that has the reasons, notes and dates of these causes."""
    gradings = [cause.grading for cause in shown if cause.grading]
    return FollowUpStatus(
        state="open",
        reason=" ".join(dict.fromkeys(cause.reason for cause in shown if cause.reason)) or None,
        note=in_words(dict.fromkeys(cause.note for cause in shown)),
        decision=gradings[-1].decision if gradings else None,
        urgent=any(grading.urgent for grading in gradings),
        due=min((cause.due for cause in shown if cause.due), default=None),
        modality=next((cause.modality for cause in shown if cause.modality), None),
        result=shown[-1].result,
    )


def _cause(key: FollowUpKey, grading: Grading, resolution: str | None = None) -> Cause:
    reason = f"Signed as {grading.decision} by {grading.grader}."
    return Cause(key, f"grading {grading.id}", resolution, reason, grading, grading.note)


def _gradings_ever_in_force(visit: Visit) -> list[Grading]:
    found = {each.id: each for decision in decisions_so_far(visit.gradings) for each in decision.deciding}
    return list(found.values())


def _replaced(visit: Visit, grading: Grading) -> str | None:
    """While a new decision waits for its second reading, the one before it still asks for its follow-ups."""
    decisions = [decision for decision in decisions_so_far(visit.gradings) if decision.grading]
    last = max(place for place, each in enumerate(decisions) if grading.id in {one.id for one in each.deciding})
    for later in filter(None, (decision.grading for decision in decisions[last + 1 :])):
        if not (grading.retakes and later.retakes):  # asking for a retake of one eye does not cancel the other's
            return f"The visit was signed again as {later.decision} by {later.grader}."
    return None


def _referrals(visit: Visit) -> Iterator[Cause]:
    """A later decision does not resolve a referral. A person must close it, or undo its signature."""
    for grading in _gradings_ever_in_force(visit):
        if grading.refers:
            yield _cause(FollowUpKey("referral", visit.day), grading)


def _recalls(visit: Visit, visits: Sequence[Visit]) -> Iterator[Cause]:
    later = [each.day for each in visits if each.day > visit.day and any(map(_shows_attendance, each.results))]
    for grading in _gradings_ever_in_force(visit):
        if grading.recall_on:
            resolution = f"The patient came again on {min(later)}." if later else _replaced(visit, grading)
            yield replace(_cause(FollowUpKey("recall", visit.day), grading, resolution), due=grading.recall_on)


def _shows_attendance(result: Result) -> bool:
    """An image that is in conflict, or that a grader rejected, may be of somebody else."""
    return result.conflict is None and result.review != "rejected"


def _signed_retakes(visit: Visit, results: Sequence[Result], settings: ClinicSettings) -> Iterator[Cause]:
    for grading in (each for each in _gradings_ever_in_force(visit) if each.retakes):
        seen = {each.key.capture_id for each in grading.results}
        later = [each for each in results if each.day >= visit.day and each.capture.id not in seen]
        new = [each for each in later if _is_good(each) and not is_extra_of_refused_image(each, later, settings)]
        for target in grading.retakes:
            modality = likely_modality(target, visit.day, results, settings)
            good = [each for each in new if each.eye == target.eye and satisfies(each, target, modality, settings)]
            resolution = _good_image(good[0]) if good else _replaced(visit, grading)
            cause = _cause(_retake_key(visit.day, target), grading, resolution)
            yield replace(cause, modality=modality, result=_image_to_show(visit, target))


def _image_to_show(visit: Visit, target: RetakeTarget) -> ResultKey | None:
    of_eye = [each for each in visit.results if each.eye == target.eye and each.pipeline == target.pipeline]
    candidates = of_eye or visit.results
    return candidates[0].key if candidates else None


def _is_good(result: Result) -> bool:
    return result.measured and result.counts and result.visit_id is not None and result.conflict is None


def _unusable_images(results: Sequence[Result], visits: Sequence[Visit], settings: ClinicSettings) -> Iterator[Cause]:
    by_id = {visit.id: visit for visit in visits}
    resolutions: dict[ResultKey, str | None] = {}
    # If a retake cannot help the main examination, a supplement such as the vessels asks for none either.
    beyond_help = {
        (each.capture.id, each.position)
        for each in results
        if each.counts and each.refusal_cause in ("unmeasurable", "modality")
    }
    unusable = [
        each
        for each in results
        if asks_for_retake(each)
        and not (settings.is_supplementary(each.modality) and (each.capture.id, each.position) in beyond_help)
    ]
    for result in unusable:
        good = replacement_for(result, results, settings)
        resolutions[result.key] = _good_image(good) if good else _dismissal(result, by_id.get(result.visit_id or 0))
    resolved = [each for each in unusable if resolutions[each.key]]
    unresolved = one_for_each_image([each for each in unusable if not resolutions[each.key]], settings)
    for result in (*resolved, *unresolved):
        target = RetakeTarget.of(result)
        yield Cause(
            key=_retake_key(result.day, target),
            name=f"image {result.capture.id}",
            resolution=resolutions[result.key],
            reason=result.reason,
            modality=likely_modality(target, result.day, results, settings),
            result=result.key,
        )


def _dismissal(result: Result, visit: Visit | None) -> str | None:
    """A grader who saw that the image is unusable, and decided against a retake, has the last word."""
    grading = visit.decision.grading if visit else None
    if grading is None or (grading.retakes and result.eye):
        return None
    if any(each.key == result.key and each.status != "measured" for each in grading.results):
        return f"The visit was signed as {grading.decision} by {grading.grader}."
    return None


def _retake_key(day: str, target: RetakeTarget) -> FollowUpKey:
    return FollowUpKey("retake", day, target.eye or "", target.examination)


def _good_image(result: Result) -> str:
    return f"A good image is in the record for {result.day} (capture {result.capture.id})."

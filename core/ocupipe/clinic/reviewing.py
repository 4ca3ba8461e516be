"""A grader's actions on one result. Each is added to the record, can be undone, and leaves the pipeline's result."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Literal

from ocupipe.clinic.session import Clinic
from ocupipe.clinic.typed_text import known_eye, named_actor, one_line, past_time
from ocupipe.errors import Stale, UsageError
from ocupipe.model.audit import Concerning
from ocupipe.model.catalogue import Values
from ocupipe.model.identity import NOBODY, REVIEW, Claim
from ocupipe.model.patient_record import PatientRecord
from ocupipe.model.people import Actor
from ocupipe.model.results import Analysis, Result
from ocupipe.model.reviews import Review, ReviewAction, correction_that_made, in_force, last_in_force
from ocupipe.store import Transaction, reviews
from ocupipe.store.analyses import add_correction, load_analyses
from ocupipe.store.audit import add_entries
from ocupipe.store.claims import add_claims, given_scales
from ocupipe.store.database import now
from ocupipe.store.derived import is_deriving, refresh
from ocupipe.store.patients import load_record
from ocupipe.store.results import results_of_patients, results_with_keys

if TYPE_CHECKING:
    from ocupipe.engine.outcome import EyeOutcome

_IN_THE_AUDIT_TRAIL = {
    "accepted": "accepted a result",
    "rejected": "rejected a result",
    "corrected": "corrected a result",
    "chosen": "selected an image",
    "mended": "corrected an identity",
    "undone": "undid a review",
}


class Reviewer:
    """Each method takes the result as the grader saw it, and raises Stale if its `revision` is no longer current."""

    def __init__(self, clinic: Clinic, who: str | Actor) -> None:
        self._clinic, self._actor = clinic, named_actor(who)

    def accept(self, result: Result, note: str = "") -> None:
        """Agree with what is shown. After a rejection, that is the last correction, or else the pipeline's result."""
        with self._acting_on(result) as (transaction, current):
            history = reviews.history_of(transaction, result.key)
            judged = _analysis_to_accept(current, history)
            if made := correction_that_made(history, judged):
                # A later copy that takes a correction must keep its author, even if the copies are separated again.
                copies = reviews.copies_of(transaction, result.capture.id)
                reviews.add_review(transaction, copies - reviews.captures_with_review(transaction, made.number), made)
            self._add(transaction, result, self._review(result, "accepted", note, analysis_id=judged))

    def reject(self, result: Result, note: str = "") -> None:
        """Say that this pipeline's result is wrong. It then counts as ungradable."""
        with self._acting_on(result) as (transaction, current):
            rejected = current.analysis_id or _analysed(current).id
            self._add(transaction, result, self._review(result, "rejected", note, analysis_id=rejected))

    def exclude(self, result: Result, note: str = "") -> None:
        """Reject the whole image under every pipeline, including those that are added later."""
        with self._acting_on(result) as (transaction, current):
            _analysed(current)
            self._add(transaction, result, replace(self._review(result, "rejected", note), pipeline=None, position=""))

    def correct(self, result: Result, shapes: Mapping[str, Any], note: str = "", modality: str | None = None) -> None:
        """Measure again from these shapes. An image that was refused needs all of its shapes, and their `modality`."""
        from ocupipe.clinic.corrections import corrected_outlines  # slow to import

        corrected = corrected_outlines(self._clinic, before_rejection(self._clinic, result), shapes, modality)
        self._add_correction(result, corrected, "outlines", note)

    def correct_categories(self, result: Result, categories: Mapping[str, str], note: str = "") -> None:
        """Replace the labels of some of a result's categories."""
        from ocupipe.clinic.corrections import corrected_categories

        shown = before_rejection(self._clinic, result)
        corrected = corrected_categories(self._clinic, shown, categories)
        self._add_correction(result, corrected, (shown.analysis and shown.analysis.corrected) or "categories", note)

    def select(self, result: Result, note: str = "", seen: Collection[int | None] | None = None) -> None:
        """Make this image the one that counts for its eye, until another arrives. `seen` are the analyses shown."""
        with self._acting_on(result) as (transaction, current):
            of_patient = results_of_patients(transaction, [current.patient] if current.patient else [])
            rivals = tuple(each.analysis_id or 0 for each in of_patient if _compete(each, current))
            if len(rivals) < 2:
                raise UsageError("there is no other measured image of this eye in the visit to choose from")
            if seen is not None and not set(rivals) <= set(seen):
                raise Stale("the images of this eye have changed since they were shown; look at them again")
            review = self._review(result, "chosen", note, analysis_id=current.analysis_id)
            self._add(transaction, result, replace(review, among=rivals))

    def correct_identity(
        self,
        result: Result,
        patient: str | None = None,
        eye: str | None = None,
        note: str = "",
        taken: str | None = None,
    ) -> None:
        """Set the patient, the eye or the capture time over all other claims. None leaves one; "" removes it."""
        with self._acting_on(result) as (transaction, _):
            self._add_identity(transaction, result, patient, eye, taken, note)

    def preview_identity(
        self, result: Result, patient: str | None = None, eye: str | None = None, taken: str | None = None
    ) -> tuple[Result, PatientRecord | None]:
        """Return the result and its patient's record as `correct_identity` would leave them. Nothing is saved."""
        with self._acting_on(result) as (transaction, _), transaction.begin_nested() as trial:
            self._add_identity(transaction, result, patient, eye, taken, "")
            moved = results_with_keys(transaction, {result.key})[result.key]
            record = load_record(transaction, moved.patient) if moved.patient else None
            trial.rollback()
        return moved, record

    def undo(self, result: Result, note: str = "") -> Review:
        """Undo the last action that is in force, and return it. Each call goes one step further back."""
        with self._acting_on(result) as (transaction, _):
            if not (actions := in_force(reviews.history_of(transaction, result.key))):
                raise UsageError("there is no review of this result to undo")
            last = actions[-1]
            # Correcting the identity may have separated the copies on which it was done.
            separated = reviews.captures_with_review(transaction, last.number) if last.action == "mended" else set()
            undo = self._review(result, "undone", note)
            undo = replace(undo, pipeline=last.pipeline, position=last.position, undoes=last.number)
            self._add(transaction, result, undo, also=separated)
        return last

    def _add_identity(
        self,
        transaction: Transaction,
        result: Result,
        patient: str | None,
        eye: str | None,
        taken: str | None,
        note: str,
    ) -> None:
        if patient:
            patient = one_line(patient, "the patient's ID") or NOBODY
        if eye or (eye is not None and result.position):
            eye = known_eye(eye)
        claims = [
            Claim("patient", patient, REVIEW),
            Claim("eye", eye, REVIEW, result.position),
            Claim("captured_at", past_time(taken) if taken else taken, REVIEW),
        ]
        claims = [claim for claim in claims if claim.value is not None]
        if not claims:
            raise UsageError("there is nothing to correct; give a patient, an eye or a date")
        position = result.key.position if patient is None and taken is None else ""
        review = replace(
            self._review(result, "mended", note), pipeline=None, position=position, patient=patient, eye=eye
        )
        self._add(transaction, result, review, claims)

    def _add_correction(
        self, result: Result, outcome: EyeOutcome, corrected: Literal["outlines", "categories"], note: str
    ) -> None:
        with self._acting_on(result) as (transaction, current):
            fingerprint = (current.analysis or _analysed(current)).fingerprint
            sha256 = current.capture.sha256 or ""
            made = add_correction(transaction, self._clinic.files, sha256, fingerprint, outcome, corrected)
            self._add(transaction, result, self._review(result, "corrected", note, analysis_id=made))

    @contextmanager
    def _acting_on(self, result: Result) -> Iterator[tuple[Transaction, Result]]:
        if result.shadow:
            raise UsageError("this is the result of a shadow pipeline, which is stored but never graded")
        with self._clinic.writing() as transaction:
            if is_deriving(transaction):  # it may not have followed a change of settings yet
                refresh(transaction, [result.capture.id])
            current = results_with_keys(transaction, {result.key}).get(result.key)
            if current is None or current.revision != result.revision:
                raise Stale("this result has changed since it was shown; look at it again")
            yield transaction, current

    def _review(self, result: Result, action: ReviewAction, note: str, analysis_id: int | None = None) -> Review:
        return Review(
            number=0,
            action=action,
            reviewer=self._actor.name,
            reviewed_at=now(),
            pipeline=result.pipeline,
            position=result.key.position,
            note=one_line(note, "the note"),
            account_id=self._actor.account_id,
            analysis_id=analysis_id,
            revision=result.revision,
        )

    def _add(
        self,
        transaction: Transaction,
        result: Result,
        review: Review,
        claims: Sequence[Claim] = (),
        also: Iterable[int] = (),
    ) -> None:
        copies = {*reviews.copies_of(transaction, result.capture.id), *also}
        review = replace(review, number=reviews.next_review_number(transaction))
        reviews.add_review(transaction, copies, review)
        for capture_id in copies:
            add_claims(transaction, capture_id, claims, review=review.number)
        refresh(transaction, copies)
        # Correcting the identity changes the records of two patients.
        states = [result, *results_with_keys(transaction, {result.key}).values()]
        concerning = [Concerning.result(each)._replace(capture_id=each.capture.id) for each in states]
        named = [each for each in concerning if each.patient]
        what = "excluded an image" if review.excludes_image else _IN_THE_AUDIT_TRAIL[review.action]
        add_entries(transaction, self._actor, "changed", what, named or concerning)


def before_rejection(clinic: Clinic, result: Result) -> Result:
    """Return a rejected result with the analysis that accepting it would restore. Any other is returned as it is."""
    if result.review != "rejected" or result.machine is None:
        return result
    analysis_id = _analysis_to_accept(result, clinic.reviews_of(result))
    analysis = stored_analyses(clinic, [analysis_id])[analysis_id]
    return replace(
        result,
        analysis=analysis,
        status=analysis.status,
        reason=analysis.reason,
        modality=analysis.modality or result.modality,
        mm_per_pixel=scale_for(clinic, result, analysis.modality, analysis.values),
    )


def stored_analyses(clinic: Clinic, ids: Iterable[int | None]) -> dict[int, Analysis]:
    with clinic.reading() as transaction:
        return load_analyses(transaction, ids)


def scale_for(clinic: Clinic, result: Result, modality: str | None, values: Values) -> float | None:
    """Return the millimetres per pixel that a result would have with these values."""
    with clinic.reading() as transaction:
        scales = given_scales(transaction, result.capture.id)
    return clinic.catalogue.scale(modality, values, *scales)[0]


def _analysis_to_accept(result: Result, history: Sequence[Review]) -> int:
    correction = last_in_force(history, "corrected")
    return result.analysis_id or (correction and correction.analysis_id) or _analysed(result).id


def _analysed(result: Result) -> Analysis:
    if result.machine is None:
        raise UsageError("this file was not analysed, so there is no result to review")
    return result.machine


def _compete(one: Result, other: Result) -> bool:
    """Whether both are measured images of one eye in one visit, under one pipeline."""
    if not (one.measured and other.measured and one.counts and one.visit_id and one.eye):
        return False
    examination = attrgetter("visit_id", "pipeline", "modality", "eye")
    return bool(examination(one) == examination(other))

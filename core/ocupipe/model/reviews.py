"""A grader's actions on one result, and the verdict that follows from them. Reviews are only ever added."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

ReviewAction = Literal["accepted", "corrected", "rejected", "chosen", "mended", "undone"]
"""`chosen` selects one of an eye's images, and `mended` corrects the identity."""
_VERDICT_ACTIONS: tuple[ReviewAction, ...] = ("accepted", "corrected", "rejected")


@dataclass(frozen=True)
class Review:
    """One action. It is stored once for each copy of the image, under the same `number`."""

    number: int
    action: ReviewAction
    reviewer: str
    reviewed_at: str
    pipeline: str | None
    """None if the action applies to every pipeline: a correction of the identity, or an exclusion of the image."""
    position: str = ""
    note: str | None = None
    account_id: int | None = None
    analysis_id: int | None = None
    """The analysis that was judged, or that the correction made."""
    among: tuple[int, ...] | None = None
    """For a selection: the analyses that the grader chose from."""
    undoes: int | None = None
    patient: str | None = None
    eye: str | None = None
    revision: str | None = None
    """The revision of the result that the grader saw."""

    @property
    def excludes_image(self) -> bool:
        return self.action == "rejected" and self.pipeline is None

    def applies_to(self, pipeline: str, position: str) -> bool:
        if self.pipeline is None:
            return self.position in ("", position)
        return (self.pipeline, self.position) == (pipeline, position)


@dataclass(frozen=True)
class Verdict:
    """The judgement that is in force for a result."""

    review: Literal["accepted", "corrected", "rejected"]
    reviewer: str
    """For a correction, the grader who made it, even if another has accepted it since."""
    reviewed_at: str
    number: int
    """The number of the last action that confirmed it."""
    accepted_by: str | None = None
    note: str | None = None


def reviews_of_result(reviews: Iterable[Review], pipeline: str, position: str) -> list[Review]:
    """From the reviews of all copies of an image, return each action on one result once, the oldest first."""
    by_number = {review.number: review for review in reviews if review.applies_to(pipeline, position)}
    return [by_number[number] for number in sorted(by_number)]


def in_force(reviews: Sequence[Review]) -> list[Review]:
    """Return the actions that have not been undone."""
    undone = {review.undoes for review in reviews}
    return [review for review in reviews if review.action != "undone" and review.number not in undone]


def last_in_force(reviews: Sequence[Review], *actions: ReviewAction) -> Review | None:
    return next((review for review in reversed(in_force(reviews)) if review.action in actions), None)


def last_judgement(reviews: Sequence[Review]) -> Review | None:
    return last_in_force(reviews, *_VERDICT_ACTIONS)


def correction_that_made(reviews: Sequence[Review], analysis_id: int | None) -> Review | None:
    return next((each for each in reviews if each.action == "corrected" and each.analysis_id == analysis_id), None)


def verdict_of(judgement: Review, reviews: Sequence[Review]) -> Verdict:
    """Return the verdict that the last judgement of a result amounts to."""
    if judgement.action == "rejected":
        return Verdict("rejected", judgement.reviewer, judgement.reviewed_at, judgement.number, note=judgement.note)
    correction = correction_that_made(reviews, judgement.analysis_id)
    author = correction or judgement
    notes = dict.fromkeys(review.note for review in (author, judgement) if review.note)
    return Verdict(
        review="corrected" if correction else "accepted",
        reviewer=author.reviewer,
        reviewed_at=author.reviewed_at,
        number=judgement.number,
        accepted_by=judgement.reviewer if judgement.action == "accepted" else None,
        note="; ".join(notes) or None,
    )

"""Graders' decisions on a visit, and the policy that gives the visit's decision from them.

A grading is never changed. A later first reading replaces the readings before it, which stay in the record. If a first
reading was drawn for a second reading, another grader must agree with it, or else a third grader decides. An urgent
decision is in force from the moment at which any of them makes it.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from ocupipe.model.findings import Status
from ocupipe.model.messages import GraderFinding
from ocupipe.model.people import folded
from ocupipe.model.results import Result, ResultKey
from ocupipe.model.retakes import RetakeTarget

Role = Literal["first", "second", "arbitration"]


@dataclass(frozen=True)
class SignedResult:
    """A result as a grader saw it when signing."""

    key: ResultKey
    eye: str | None
    status: Status
    analysis_id: int | None
    fingerprint: str | None
    modality: str | None
    mm_per_pixel: float | None
    selected: bool
    flags: tuple[str, ...]
    conflict: str | None
    review: str | None
    reviewer: str | None
    measurements: Mapping[str, float | str | None] = field(default_factory=dict)

    @classmethod
    def of(cls, result: Result) -> SignedResult:
        return cls(
            key=result.key,
            eye=result.eye,
            status=result.status,
            analysis_id=result.analysis_id,
            fingerprint=result.fingerprint,
            modality=result.modality,
            mm_per_pixel=result.mm_per_pixel,
            selected=result.selected,
            flags=tuple(result.flag_labels),
            conflict=result.conflict,
            review=result.review,
            reviewer=result.verdict.reviewer if result.verdict else None,
            measurements={**result.values, **result.categories},
        )


@dataclass(frozen=True)
class Undo:
    id: int
    by: str
    at: str
    note: str | None


@dataclass(frozen=True)
class Grading:
    """One grader's decision on a visit. What it implies is fixed at signing, whatever the config says later."""

    id: int
    grader: str
    signed_at: str
    decision: str
    note: str | None = None
    account_id: int | None = None
    findings: tuple[GraderFinding, ...] = ()
    role: Role = "first"
    needs_second_reading: bool = False
    refers: bool = False
    urgent: bool = False
    retakes: tuple[RetakeTarget, ...] = ()
    recall_on: str | None = None
    results: tuple[SignedResult, ...] = ()
    result_count: int = 0
    """How many results were signed. It is more than `results` holds if an image was erased since."""
    undo: Undo | None = None

    def is_by(self, name: str) -> bool:
        return folded(self.grader) == folded(name)


@dataclass(frozen=True)
class Decision:
    """What a visit's gradings amount to."""

    readings: tuple[Grading, ...] = ()
    """The last first reading, and the readings that followed it."""
    deciding: tuple[Grading, ...] = ()
    """The readings whose decision is in force. They all have the same decision."""
    awaits: Role | None = "first"
    """The reading that is still needed, or None if the decision is final."""
    note: str | None = None

    @property
    def grading(self) -> Grading | None:
        """The reading whose signature the visit carries."""
        return self.deciding[-1] if self.deciding else None

    @property
    def findings(self) -> tuple[GraderFinding, ...]:
        return tuple(sorted({finding for grading in self.deciding for finding in grading.findings}))

    def role_of(self, name: str) -> Role | None:
        """Return the reading that this grader would make by signing now, or None if it is another grader's turn."""
        if self.awaits == "second":
            return "first" if self.readings[0].is_by(name) else "second"
        if self.awaits == "arbitration":
            return None if any(each.is_by(name) for each in self.readings) else "arbitration"
        return "first"


def decide(gradings: Sequence[Grading]) -> Decision:
    """Return the decision that a visit's gradings give. They are in the order in which they were signed."""
    active = [grading for grading in gradings if grading.undo is None]
    starts = [place for place, grading in enumerate(active) if grading.role == "first"]
    if not starts:
        return Decision()
    readings = tuple(active[starts[-1] :])
    first, last = readings[0], readings[-1]
    deciding = tuple(each for each in readings if each.decision == last.decision)
    awaits: Role | None = None
    if len(readings) == 1 and first.needs_second_reading:
        awaits = "second"
    elif last.role == "second" and last.decision != first.decision:
        awaits = "arbitration"
    if awaits:
        deciding = tuple(each for each in readings if each.urgent)
    return Decision(readings, deciding, awaits, _kept_notes(deciding, active[: starts[-1]]))


def _kept_notes(deciding: Sequence[Grading], replaced: Sequence[Grading]) -> str | None:
    """Signing again for the same purpose keeps the earlier notes, so that the reason for a referral is not lost."""
    if not deciding:
        return None
    current = deciding[-1]
    alike = [each for each in replaced if each.decision == current.decision or (each.refers and current.refers)]
    return "; ".join(dict.fromkeys(each.note for each in (*alike, *deciding) if each.note)) or None


def decisions_so_far(gradings: Sequence[Grading]) -> Iterator[Decision]:
    """Yield the visit's decision after each grading that has not been undone."""
    active = [grading for grading in gradings if grading.undo is None]
    for count in range(1, len(active) + 1):
        yield decide(active[:count])


@dataclass(frozen=True)
class Change:
    """A difference between what a grader signed and what the visit holds now."""

    description: str
    invalidates: bool = False
    """Whether a signed value is now known to be wrong. A new image or a new analysis does not show that."""


def changes_since(grading: Grading, results: Sequence[Result]) -> list[Change]:
    """Return why a signature no longer covers a visit. Accepting a result and relaxing a threshold change nothing."""
    signed = {each.key: each for each in grading.results}
    current = {each.key: each for each in results}
    signed_captures = {key.capture_id for key in signed}
    current_captures = {key.capture_id for key in current}
    changes = []
    if len(signed) < grading.result_count:
        changes.append(Change("an image that was signed is no longer in the record", invalidates=True))
    for key, result in current.items():
        if key in signed:
            changes += _differences(signed[key], result)
        elif key.capture_id in signed_captures:
            changes.append(Change(f"an image{_of_eye(result.eye)} has a new result"))
        else:
            changes.append(Change(f"a new image{_of_eye(result.eye)} has arrived"))
    for key in sorted(signed.keys() - current.keys()):
        what = "has lost a result" if key.capture_id in current_captures else "no longer belongs to this visit"
        changes.append(Change(f"an image{_of_eye(signed[key].eye)} {what}", invalidates=True))
    if not changes:  # any other change may move the selection too, and explains it better
        for result in (each for each in results if each.selected and not signed[each.key].selected):
            by_grader = result.selection is not None
            changes.append(Change(f"another image{_of_eye(result.eye)} is now selected", invalidates=by_grader))
    return changes


def _differences(then: SignedResult, now: Result) -> Iterator[Change]:
    result = f"a result{_of_eye(now.eye)}"
    if then.eye != now.eye:
        yield Change(f"an image's eye changed from {then.eye or 'unknown'} to {now.eye or 'unknown'}", invalidates=True)
    if (then.status, then.analysis_id) != (now.status, now.analysis_id):
        if now.verdict and now.verdict.review in ("corrected", "rejected"):
            yield Change(f"{result} was {now.verdict.review} by {now.verdict.reviewer}", invalidates=True)
        elif then.review in ("corrected", "rejected"):
            yield Change(f"the review of {result} was undone", invalidates=True)
        else:
            yield Change(f"{result} was measured again")
    elif then.mm_per_pixel != now.mm_per_pixel:
        yield Change(f"the scale of {result} has changed", invalidates=then.mm_per_pixel is not None)
    if then.conflict != now.conflict:
        yield Change(
            f"the identity is uncertain ({now.conflict})" if now.conflict else "an identity conflict was resolved"
        )
    if raised := [label for label in now.flag_labels if label not in then.flags]:
        yield Change(f"{result} is now flagged: {', '.join(raised)}")


def _of_eye(eye: str | None) -> str:
    return f" of {eye}" if eye else ""

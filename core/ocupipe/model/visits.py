"""A visit: one patient's images of one day with their gradings, and its status in the queue."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Literal, NamedTuple

from ocupipe.model.clinic_settings import ClinicSettings
from ocupipe.model.comparisons import Comparison
from ocupipe.model.gradings import Change, Decision, Grading, Role, changes_since, decide
from ocupipe.model.identity import EYES, in_words
from ocupipe.model.people import folded
from ocupipe.model.results import Result, ResultKey
from ocupipe.model.retakes import Gap, asks_for_retake, gaps_of

VisitState = Literal["open", "second reading", "arbitration", "signed", "reopened"]
_RANKS_PER_TIER = 10_000


class Tier(IntEnum):
    """The parts of the queue, the most urgent first."""

    URGENT = 1
    FLAGGED = 2
    REVIEWED_FLAG = 3
    UNCERTAIN = 4
    INCOMPLETE = 5
    PLAIN = 6


@dataclass(frozen=True)
class Visit:
    """Nothing but a change to one of its own images or gradings changes what a visit holds."""

    id: int
    patient: str
    day: str
    results: tuple[Result, ...] = ()
    """Without copies, shadow results and skipped files."""
    gradings: tuple[Grading, ...] = ()
    """All that were ever signed, the oldest first."""

    @cached_property
    def decision(self) -> Decision:
        return decide(self.gradings)

    @cached_property
    def changes(self) -> list[Change]:
        """What the last grader who signed has not seen."""
        return changes_since(self.decision.readings[-1], self.results) if self.decision.readings else []

    @property
    def exists(self) -> bool:
        """False once all its images have moved away, unless a signature remains to be undone."""
        return bool(self.results or self.decision.readings)

    @property
    def awaits(self) -> Role | None:
        """The reading that is still needed. Once a visit's images have all moved away, nobody can read it again."""
        return None if self.decision.readings and not self.results else self.decision.awaits

    @property
    def state(self) -> VisitState:
        if self.awaits == "first":
            return "open"
        if self.awaits is None:
            return "reopened" if self.changes else "signed"
        return "second reading" if self.awaits == "second" else "arbitration"

    def is_blind_to(self, name: str) -> bool:
        """Whether this grader may make the second reading, and so must not see the first."""
        return self.awaits == "second" and self.decision.role_of(name) == "second"


@dataclass(frozen=True)
class VisitStatus:
    """What the lists show of a visit. It is derived, and stored so that long lists can be read from an index."""

    visit_id: int
    patient: str
    day: str
    state: VisitState
    rank: int
    """The lowest is the most urgent."""
    time: str
    """The time of its first image."""
    flags: str | None
    remarks: str | None
    """Everything that was not measured or compared. Only a visit without flags and remarks is all clear."""
    reopened: str | None
    image_count: int
    grading_id: int | None
    """The grading whose decision is in force, even if the visit has been reopened since."""
    decision: str | None
    decision_note: str | None
    findings: str | None
    signed_by: str | None
    signed_at: str | None
    readers: tuple[str, ...]
    """While another reading is awaited: the folded names of the graders who have read the visit."""
    lead: ResultKey | None
    """The result that stands for the visit in a list."""
    revision: str
    """Changes whenever anything that a grader would sign changes."""

    @property
    def has_urgent_flag(self) -> bool:
        return self.rank <= Tier.URGENT * _RANKS_PER_TIER


class Remark(NamedTuple):
    text: str
    tier: Tier


class WaitingImage(NamedTuple):
    """A capture that one of its pipelines has not analysed yet. It may have no result at all."""

    capture_id: int
    day: str
    eye: str | None


def status_of(
    visit: Visit, comparisons: Sequence[Comparison], waiting: Sequence[WaitingImage], settings: ClinicSettings
) -> VisitStatus:
    """`comparisons` and `waiting` are all those of the visit's patient."""
    decision, results = visit.decision, visit.results
    grading = decision.grading
    remarks = list(_remarks(visit, [each for each in comparisons if each.day == visit.day], waiting, settings))
    reopened = in_words(dict.fromkeys(change.description for change in visit.changes)) if grading else None
    lead = min(results, key=lambda each: (_rank_of(each), not each.selected, not each.machine), default=None)
    return VisitStatus(
        visit_id=visit.id,
        patient=visit.patient,
        day=visit.day,
        state=visit.state,
        rank=_rank_in_queue(results, remarks, is_reopened=reopened is not None),
        time=min((result.time for result in results), default=visit.day),
        flags=in_words(f"{eye}: {', '.join(labels)}" for eye, labels in flags_by_eye(results).items()),
        remarks=in_words(dict.fromkeys(remark.text for remark in remarks)),
        reopened=reopened,
        image_count=len({result.capture.id for result in results}),
        grading_id=grading.id if grading else None,
        decision=grading.decision if grading else None,
        decision_note=decision.note,
        findings=in_words(f"{finding.eye}: {finding.name}" for finding in decision.findings),
        signed_by=grading.grader if grading else None,
        signed_at=grading.signed_at if grading else None,
        readers=tuple(folded(each.grader) for each in decision.readings) if visit.awaits else (),
        lead=lead.key if lead else None,
        revision=_revision(visit),
    )


def describe_gap(gap: Gap, settings: ClinicSettings) -> str:
    """Return a phrase such as `OD is not measured (optic disc)`."""
    target = gap.target
    examination = settings.catalogue.subject(gap.modality).label.lower() if gap.modality else target.pipeline
    if gap.result is None:
        return f"there is no image of {target.eye} ({examination})"
    return f"{target.eye or 'an image of an unknown eye'} is not measured ({examination})"


def _rank_in_queue(results: Sequence[Result], remarks: Sequence[Remark], *, is_reopened: bool) -> int:
    tier = min([Tier.UNCERTAIN if is_reopened else Tier.PLAIN, *(remark.tier for remark in remarks)])
    return min([tier * _RANKS_PER_TIER, *(_rank_of(result) for result in results if result.flagged)])


def _rank_of(result: Result) -> int:
    """Within its tier, a flagged result comes earlier the further it is past its threshold."""
    flags = [flag for flag in result.flags if not flag.suspended]
    if not flags:
        return Tier.PLAIN * _RANKS_PER_TIER
    tier = Tier.REVIEWED_FLAG if result.verdict else Tier.FLAGGED
    if any(flag.urgent for flag in flags):
        tier = Tier.URGENT
    return tier * _RANKS_PER_TIER - min(round(100 * max(flag.excess for flag in flags)), _RANKS_PER_TIER - 1)


def flags_by_eye(results: Iterable[Result]) -> dict[str, list[str]]:
    """Return the labels of each eye's flags. A label that ends by naming an eye is listed only under that eye.

    A defect of one optic nerve shows in both eyes, so either eye's result may raise such a flag.
    """
    labels: dict[str, dict[str, None]] = {}
    for result in (each for each in results if each.flagged):
        for label in result.flag_labels:
            named = next((eye for eye in EYES if label.endswith(f" in {eye}")), None)
            eye = named or result.eye or "eye unknown"
            labels.setdefault(eye, {})[label.removesuffix(f" in {eye}")] = None
    return {eye: list(labels[eye]) for eye in sorted(labels)}


def _revision(visit: Visit) -> str:
    seen = [
        (each.key, each.revision, each.selected, each.flag_labels, each.conflict, each.mm_per_pixel)
        for each in visit.results
    ]
    signed = [(grading.id, grading.undo is None) for grading in visit.gradings]
    return hashlib.sha256(repr((seen, signed)).encode()).hexdigest()[:12]


def _remarks(
    visit: Visit, comparisons: Sequence[Comparison], waiting: Sequence[WaitingImage], settings: ClinicSettings
) -> Iterator[Remark]:
    if not visit.results:
        yield Remark("no image is left", Tier.UNCERTAIN)
    yield from _uncertainties(visit.results)
    gaps = gaps_of(visit.results, settings)
    for gap in gaps:
        needs_grader = gap.result is not None and gap.result.refusal_cause == "unmeasurable"
        yield Remark(describe_gap(gap, settings), Tier.UNCERTAIN if needs_grader else Tier.INCOMPLETE)
    yield from _untested_rules(visit.results, settings)
    yield from _missing_pipelines(visit.results, {gap.target.eye for gap in gaps})
    yield from _waiting_images(visit, waiting)
    yield from _unknown_modalities(visit.results, {gap.target.eye for gap in gaps})
    for comparison in (each for each in comparisons if each.obstacle and not each.is_of_unplaced_image):
        what = f"{comparison.eye} cannot be compared with an earlier image" if comparison.eye else None
        yield Remark(f"{what or 'the two eyes cannot be compared'} ({comparison.obstacle})", Tier.INCOMPLETE)


def _uncertainties(results: Sequence[Result]) -> Iterator[Remark]:
    for result in results:
        if result.conflict:
            yield Remark("the identity is uncertain", Tier.UNCERTAIN)
        if result.eye is None:
            yield Remark("the eye of an image is not known", Tier.UNCERTAIN)
        if result.disagreement:
            yield Remark(f"the images of {result.eye} disagree", Tier.UNCERTAIN)
        for flag in (each for each in result.flags if each.obstacle):
            text = f"{result.eye or 'an eye'} was flagged for {flag.label}, which cannot be checked now"
            yield Remark(f"{text} ({flag.obstacle})", Tier.REVIEWED_FLAG)


def _untested_rules(results: Sequence[Result], settings: ClinicSettings) -> Iterator[Remark]:
    """A measured result may lack the value that a flag needs, as when a blink hides the response to a light."""
    selected = [(result.eye, result.values) for result in results if result.selected and result.eye]
    for rule in settings.catalogue.rules:
        if rule.test in ("above", "below") and rule.threshold is not None:
            tested = {eye for eye, values in selected if rule.read(values)}
            names = rule.needs - {rule.ruler[0]} if rule.ruler else rule.needs
            for eye in (eye for eye, values in selected if eye not in tested and not names.isdisjoint(values)):
                yield Remark(f"{eye} has no value for the flag '{rule.label}'", Tier.INCOMPLETE)


def _missing_pipelines(results: Sequence[Result], unmeasured_eyes: Collection[str | None]) -> Iterator[Remark]:
    """A second pipeline may have flag rules of its own, so the lack of its result is worth a remark too."""
    measured = {(result.eye, result.pipeline) for result in results if result.measured}
    for result in (each for each in results if each.eye and each.eye not in unmeasured_eyes):
        if (result.eye, result.pipeline) not in measured and result.refusal_cause != "modality":
            yield Remark(f"{result.eye} has no result under the pipeline {result.pipeline}", Tier.INCOMPLETE)


def _waiting_images(visit: Visit, waiting: Sequence[WaitingImage]) -> Iterator[Remark]:
    """An image joins its visit only with its first result. Until then, its day shows where it is likely to belong."""
    members = {result.capture.id for result in visit.results}
    for image in (each for each in waiting if each.day == visit.day or each.capture_id in members):
        of_eye = f" of {image.eye}" if image.eye else ""
        yield Remark(f"an image{of_eye} still waits for a pipeline", Tier.INCOMPLETE)


def _unknown_modalities(results: Sequence[Result], unmeasured_eyes: Collection[str | None]) -> Iterator[Remark]:
    """A good image is taken to replace a black one from the same source. That is doubtful if their sizes differ."""
    measured = {(result.eye, result.capture.pixel_count) for result in results if result.measured}
    for result in (each for each in results if asks_for_retake(each) and each.modality is None):
        size = result.capture.pixel_count
        if result.eye and size and result.eye not in unmeasured_eyes and (result.eye, size) not in measured:
            yield Remark(f"an unusable image of {result.eye} may be of another modality", Tier.INCOMPLETE)

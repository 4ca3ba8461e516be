"""What an output is given to deliver. It carries all its own words and units."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

Standing = Literal["preliminary", "final", "amended", "withdrawn"]


@dataclass(frozen=True)
class Figure:
    """A measurement, rounded as the PDF shows it. `value` is None for one that the picture does not show."""

    name: str
    label: str
    unit: str
    value: float | None
    category: str | None = None
    """The label, for a category or for a number that stands for a word. A category has no `value`."""


@dataclass(frozen=True)
class Reading:
    """The result that speaks for one eye under one pipeline."""

    eye: str
    subject: str
    pipeline: str
    figures: tuple[Figure, ...]
    fingerprint: str | None = None
    corrected_by: str | None = None
    taken_at: str | None = None
    """ISO 8601: a day, a local time, or a time with its UTC offset if the camera gave one."""
    flags: str | None = None
    disagreement: str | None = None


@dataclass(frozen=True)
class UnmeasuredEye:
    """An eye that has no figures for one modality, and the reason. `subject` is None if the modality is unknown."""

    eye: str
    subject: str | None
    reason: str


@dataclass(frozen=True, order=True)
class GraderFinding:
    """Something that a grader saw in one eye, such as `disc haemorrhage`."""

    eye: str
    name: str


@dataclass(frozen=True)
class Signature:
    by: str
    at: str
    decision: str
    note: str | None
    findings: tuple[GraderFinding, ...] = ()


@dataclass(frozen=True)
class Filing:
    """Where the visit's pictures are filed, as far as a source that names this very patient says."""

    issuer: str | None = None
    study_uid: str | None = None
    accession_number: str | None = None


@dataclass(frozen=True)
class Study:
    """A further DICOM study of the visit, which must get the report too."""

    filing: Filing
    replaces: str | None
    """The identifier of the last earlier version of the report that went to this study."""
    header: Callable[[], bytes | None] = field(repr=False, compare=False)


@dataclass(frozen=True)
class Report:
    """One edition of the report on a visit. Both identifiers are UUIDs, and stay the same however often it is tried."""

    identifier: str
    visit_identifier: str
    edition: int
    standing: Standing
    made_at: str
    patient: str
    day: str
    filing: Filing
    signature: Signature | None
    readings: tuple[Reading, ...]
    retracted: tuple[Reading, ...]
    """The figures of earlier editions that this one no longer has, without their values."""
    replaces: str | None
    """The identifier of the edition before, if that was filed in the same place."""
    pdf: Callable[[], bytes] = field(repr=False, compare=False)
    header: Callable[[], bytes | None] = field(repr=False, compare=False)
    """The start of a stored DICOM file that names this patient, if there is one. It may be of another study."""
    unmeasured: tuple[UnmeasuredEye, ...] = ()
    other_studies: tuple[Study, ...] = field(default=(), repr=False)
    under_review: bool = False
    """Whether figures were removed after `signature` was made, so that the visit must be signed again."""
    withdrawal_reason: str | None = None
    """For a withdrawal: a complete sentence that says why."""

    @property
    def title(self) -> str:
        marks = {"withdrawn": ["WITHDRAWN"], "amended": ["amended"]}.get(self.standing, [])
        marks += ["not reviewed"] * (self.signature is None and self.standing != "withdrawn")
        return ", ".join(["Eye measurements", *marks])

    @property
    def caution(self) -> str:
        """What a reader must know before the figures. It is empty for the first edition of a signed visit."""
        if self.standing == "withdrawn":
            return (
                "WITHDRAWN: do not use the earlier reports on this visit. A picture in them may not be of this "
                "patient, eye or day."
            )
        words = ["NOT REVIEWED: no grader has signed this."] * (self.signature is None)
        if self.standing == "amended" or self.edition > 1:
            words.append(f"{'AMENDED: edition' if self.standing == 'amended' else 'Edition'} {self.edition}")
            words.append("replaces the earlier reports on this visit.")
        return " ".join(words)


@dataclass(frozen=True)
class Alert:
    """Word that somebody should look. Nothing in it tells who a patient is."""

    kind: Literal["flag", "urgent", "misfiled", "unhealthy", "stopped"]
    text: str
    page: str
    """The path of the page to look at."""

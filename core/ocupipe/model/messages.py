"""The reports and alerts that an output plugin delivers. They carry their own labels and units."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

ReportStatus = Literal["preliminary", "final", "amended", "withdrawn"]
SCOPE = "In a fundus photograph, the software assesses the optic disc and not the retina."
"""The limit of the assessment, which every report states."""


@dataclass(frozen=True)
class Figure:
    """One observation of one eye: a number with a unit, or a category.

    Attributes
    ----------
    name : str
        The name of the quantity, such as "disc_height_px".
    label : str
        The name of the quantity for a reader.
    unit : str
        The unit of `value`, such as "mm". It is empty for a ratio or a category.
    value : float or None
        The number, rounded as the PDF shows it. It is None for a category, and for a quantity that the image does
        not show.
    category : str or None
        The label of a category, or of a number that stands for a word. If it is set, show it instead of `value`.
    """

    name: str
    label: str
    unit: str
    value: float | None
    category: str | None = None


@dataclass(frozen=True)
class Reading:
    """The result of one pipeline on the selected image of one eye.

    Attributes
    ----------
    eye : str
        "OD" for the right eye, or "OS" for the left eye.
    subject : str
        The modality, such as "fundus".
    pipeline : str
        The name of the pipeline.
    figures : tuple of Figure
        The observations.
    fingerprint : str or None
        The fingerprint of the pipeline that measured the image.
    corrected_by : str or None
        The grader who corrected the outlines, if one did.
    taken_at : str or None
        The time of capture in ISO 8601: a day, a local time, or a time with its UTC offset if the camera gave one.
        It is None if the time is unknown.
    flags : str or None
        The flags of the result, as text for a reader.
    disagreement : str or None
        Text that says how other images of the same eye disagree with this one, if they do.
    """

    eye: str
    subject: str
    pipeline: str
    figures: tuple[Figure, ...]
    fingerprint: str | None = None
    corrected_by: str | None = None
    taken_at: str | None = None
    flags: str | None = None
    disagreement: str | None = None


@dataclass(frozen=True)
class UnmeasuredEye:
    """An eye that has no figures for one modality, for example because its image was ungradable.

    Attributes
    ----------
    eye : str
        "OD" for the right eye, or "OS" for the left eye.
    subject : str or None
        The modality, or None if it is unknown.
    reason : str
        Why the eye was not measured.
    """

    eye: str
    subject: str | None
    reason: str


@dataclass(frozen=True, order=True)
class GraderFinding:
    """Something that a grader saw in one eye.

    Attributes
    ----------
    eye : str
        "OD" for the right eye, or "OS" for the left eye.
    name : str
        An item of the clinic's list of findings, such as "disc haemorrhage".
    """

    eye: str
    name: str


@dataclass(frozen=True)
class Signature:
    """The decision on a visit, and the grader who signed it.

    Attributes
    ----------
    by : str
        The name of the grader.
    at : str
        The time of signing, in ISO 8601.
    decision : str
        An item of the clinic's list of decisions, such as "refer".
    note : str or None
        The grader's note.
    findings : tuple of GraderFinding
        What the grader saw in each eye.
    """

    by: str
    at: str
    decision: str
    note: str | None
    findings: tuple[GraderFinding, ...] = ()


@dataclass(frozen=True)
class Filing:
    """Where other systems file the images of a visit, according to a header or sidecar that names this patient.

    Attributes
    ----------
    issuer : str or None
        The organisation that issued the patient ID.
    study_uid : str or None
        The DICOM Study Instance UID.
    accession_number : str or None
        The number of the order.
    """

    issuer: str | None = None
    study_uid: str | None = None
    accession_number: str | None = None


@dataclass(frozen=True)
class Study:
    """A further DICOM study of a visit, which must get the report too.

    Attributes
    ----------
    filing : Filing
        The UID and the accession number of the study.
    replaces : str or None
        The identifier of the last earlier version of the report that went to this study.
    header : callable
        Returns the first bytes of a stored DICOM file of this patient, or None.
    """

    filing: Filing
    replaces: str | None
    header: Callable[[], bytes | None] = field(repr=False, compare=False)


@dataclass(frozen=True)
class Report:
    """One version of the report on a visit.

    Attributes
    ----------
    identifier : str
        The UUID of this version. It is the same in every attempt to deliver it.
    visit_identifier : str
        The UUID that all versions of the report share.
    edition : int
        The number of this version, from 1.
    standing : {"preliminary", "final", "amended", "withdrawn"}
        The status of this version. `title` and `caution` give it in words.
    made_at : str
        When this version was made, in ISO 8601 with a UTC offset.
    patient : str
        The patient ID.
    day : str
        The day of the visit, as YYYY-MM-DD.
    filing : Filing
        The issuer of the patient ID, and the first DICOM study of the visit.
    signature : Signature or None
        The decision, or None if the visit is not signed or the report is withdrawn.
    readings : tuple of Reading
        The result for each eye and pipeline.
    retracted : tuple of Reading
        The figures that earlier versions had and this version does not have, without their values.
    replaces : str or None
        The identifier of the previous version, if that was filed in the same study.
    pdf : callable
        Returns the report as the bytes of a PDF. The first call is slow.
    header : callable
        Returns the first bytes of a stored DICOM file of this patient, or None. The file may be from another study.
    unmeasured : tuple of UnmeasuredEye
        The eyes that could not be measured. Never present them as normal.
    other_studies : tuple of Study
        The DICOM studies of the visit besides the one in `filing`.
    under_review : bool
        Whether figures were removed after `signature` was made, so that the visit must be signed again.
    withdrawal_reason : str or None
        For a withdrawal: a complete sentence that says why.
    """

    identifier: str
    visit_identifier: str
    edition: int
    standing: ReportStatus
    made_at: str
    patient: str
    day: str
    filing: Filing
    signature: Signature | None
    readings: tuple[Reading, ...]
    retracted: tuple[Reading, ...]
    replaces: str | None
    pdf: Callable[[], bytes] = field(repr=False, compare=False)
    header: Callable[[], bytes | None] = field(repr=False, compare=False)
    unmeasured: tuple[UnmeasuredEye, ...] = ()
    other_studies: tuple[Study, ...] = field(default=(), repr=False)
    under_review: bool = False
    withdrawal_reason: str | None = None

    @property
    def reviewed(self) -> bool:
        """Whether a grader has signed exactly what this version contains."""
        return self.signature is not None and not self.under_review

    @property
    def scope(self) -> str:
        """A sentence that says what the software does not assess. Show it with the figures."""
        return SCOPE

    @property
    def title(self) -> str:
        """A short heading that includes the status."""
        if self.standing == "withdrawn":
            return "Eye measurements, WITHDRAWN"
        parts = ["Eye measurements"]
        if self.standing == "amended":
            parts.append("amended")
        if self.under_review:
            parts.append("under review")
        elif self.signature is None:
            parts.append("not reviewed")
        return ", ".join(parts)

    @property
    def caution(self) -> str:
        """What a reader must know before the figures. It is empty for the first version of a signed report."""
        if self.standing == "withdrawn":
            reason = self.withdrawal_reason or "An image in them may not be of this patient, eye or day."
            return f"WITHDRAWN: do not use the earlier reports on this visit. {reason}"
        sentences = []
        if self.under_review:
            sentences.append("UNDER REVIEW: measurements were removed after signing, so the decision may change.")
        elif self.signature is None:
            sentences.append("NOT REVIEWED: no grader has signed this report.")
        if self.standing == "amended":
            sentences.append(f"AMENDED: version {self.edition} replaces the earlier reports on this visit.")
        elif self.edition > 1:
            sentences.append(f"Version {self.edition} replaces the earlier reports on this visit.")
        return " ".join(sentences)


@dataclass(frozen=True)
class Alert:
    """A notification that somebody must look at the pages. It never identifies a patient.

    Attributes
    ----------
    kind : {"flag", "urgent", "misfiled", "unhealthy", "stopped"}
        What happened: a visit was flagged, a visit was signed as urgent, a report may be filed under the wrong
        patient, the clinic is unhealthy, or the daemon stopped unexpectedly.
    text : str
        The message.
    page : str
        The path of the page to look at, such as "/health".
    """

    kind: Literal["flag", "urgent", "misfiled", "unhealthy", "stopped"]
    text: str
    page: str

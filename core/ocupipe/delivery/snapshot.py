"""What a report on a visit would say at this moment."""

from __future__ import annotations

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass, replace
from functools import cached_property

from ocupipe.model.catalogue import QuantityCatalogue
from ocupipe.model.deliveries import ReportContents, SentResult, SentStudy
from ocupipe.model.gradings import SignedResult
from ocupipe.model.identity import HEADER, SIDECAR, Claim
from ocupipe.model.messages import Figure, Filing, Reading, Signature, UnmeasuredEye
from ocupipe.model.patient_record import PatientRecord
from ocupipe.model.people import Patient
from ocupipe.model.results import CategoryObservation, Observation, Result
from ocupipe.model.visits import Visit
from ocupipe.reports.wording import unmeasured_eyes
from ocupipe.store import Transaction
from ocupipe.store.claims import claims_in_force
from ocupipe.store.patients import contradicting_headers, load_record
from ocupipe.store.settings import stored_settings


def digest_of(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]


@dataclass(frozen=True)
class Snapshot:
    record: PatientRecord
    visit: Visit
    results: tuple[Result, ...]
    """The results that the report holds. Each is certainly of this patient and of a known eye."""
    studies: tuple[SentStudy, ...]
    """Where the images are filed, the most fully described study first."""
    patient_header: str | None
    """The hash of an image of any visit whose header certainly describes this patient."""
    under_review: bool = False

    @classmethod
    def read(cls, transaction: Transaction, patient: str, day: str) -> Snapshot:
        record = load_record(transaction, patient) or PatientRecord(Patient(0, patient), stored_settings(transaction))
        visit = record.visit_on(day) or Visit(0, patient, day)
        certain = tuple(result for result in visit.results if result.eye and not result.conflict)
        everything = [*(result for each in record.visits for result in each.results), *record.unplaced]
        claims = claims_in_force(transaction, {result.capture.id for result in everything})
        contradicting = contradicting_headers(transaction, patient, everything)
        studies = {
            result.capture.id: _study(result, patient, claims[result.capture.id])
            for result in everything
            if not result.conflict and result.capture.id not in contradicting
        }
        # If two names are used with this ID, a report gets a name only from the images of its own visit.
        is_ambiguous = any(_names_patient(claims[each], HEADER, patient) for each in contradicting)
        headers = [studies[each].header for each in sorted(studies) if studies[each].header and not is_ambiguous]
        own_studies = _distinct(studies[each.capture.id] for each in certain if each.capture.id in studies)
        return cls(record, visit, certain, own_studies, headers[-1] if headers else None)

    def still_valid(self) -> Snapshot:
        """Return the report of a reopened visit: its last signature, with the signed results that are unchanged."""
        signed = {each.key: each for each in self.visit.decision.readings[-1].results}
        unchanged = tuple(result for result in self.results if _is_unchanged(result, signed.get(result.key)))
        return replace(self, results=unchanged, under_review=True)

    @property
    def identity_problem(self) -> str | None:
        """Why the visit cannot be sent, if an image that the report rests on may be of another patient or eye."""
        results = self.visit.results
        measured = [result for result in results if result.measured or result.flagged]
        basis = measured
        if self.visit.decision.grading:  # a grader may see disease in an image that could not be measured
            unmeasurable = [result for result in results if result.refusal_cause == "unmeasurable"]
            basis = [*measured, *unmeasurable] or [result for result in results if result.review != "rejected"]
        if any(result.conflict for result in basis):
            return "the identity of an image is in conflict"
        return "the eye of an image is not known" if any(result.eye is None for result in measured) else None

    @property
    def signature(self) -> Signature | None:
        return None if self.visit.changes and not self.under_review else self.last_signature

    @property
    def last_signature(self) -> Signature | None:
        """That of the decision in force, even if the visit has been reopened since."""
        decision = self.visit.decision
        if decision.grading is None:
            return None
        grading = decision.grading
        return Signature(grading.grader, grading.signed_at, grading.decision, decision.note, decision.findings)

    @cached_property
    def readings(self) -> tuple[Reading, ...]:
        catalogue = self.record.settings.catalogue
        return tuple(_reading(result, catalogue) for result in self.results if result.selected)

    @cached_property
    def unmeasured(self) -> tuple[UnmeasuredEye, ...]:
        certain = [each for each in self.visit.results if each.eye and not each.conflict]
        return unmeasured_eyes(certain, self.record.settings)

    @cached_property
    def sent_results(self) -> tuple[SentResult, ...]:
        return tuple(_sent_result(result) for result in self.results if result.machine)

    @property
    def unmeasured_digests(self) -> tuple[str, ...]:
        return () if self.under_review else tuple(digest_of(astuple(each)) for each in self.unmeasured)

    @property
    def signature_digest(self) -> str:
        """Stands for the decision in force, even if the visit has been reopened since."""
        return digest_of(self._signed) if self.visit.decision.grading else ""

    @property
    def _signed(self) -> list[object]:
        grading = self.visit.decision.grading
        if grading is None:
            return [None] * 4
        findings = [astuple(finding) for finding in self.visit.decision.findings]
        return [grading.grader, grading.signed_at, grading.decision, grading.note, *findings]

    @cached_property
    def digest(self) -> str:
        """Leaves out flags, and the selection and reopening that they cause, so a new threshold sends nothing."""
        statements = sorted(repr(each.statement) for each in self.sent_results if each.values_digest)
        chosen = [
            result
            for result in sorted(self.results, key=lambda each: each.time)
            if result.selected and result.selection
        ]
        parts: list[object] = [
            statements,
            [(each.capture.sha256, each.pipeline, each.eye) for each in chosen],
            self._signed,
        ]
        return digest_of([*parts, "under review"] if self.under_review else parts)

    def is_what(self, sent: ReportContents) -> bool:
        """Whether a report with these contents says all that this one would."""
        lacks_signature = sent.signature == "" and self.signature is not None
        same_gaps = self.signature is not None or sent.unmeasured in (None, self.unmeasured_digests)
        return sent.digest == self.digest and same_gaps and not lacks_signature

    def disowned(self, sent: Iterable[SentResult]) -> list[SentResult]:
        """Return those of these results that are no longer certainly of this patient, day and eye."""
        certain = (result for result in self.visit.results if not result.conflict)
        present = {(result.capture.sha256, result.position, result.eye) for result in certain}
        return [each for each in sent if (each.sha256, each.position, each.eye) not in present]


def _is_unchanged(result: Result, signed: SignedResult | None) -> bool:
    if signed is None or signed.eye != result.eye:
        return False
    return signed.analysis_id == result.analysis_id and signed.mm_per_pixel == result.mm_per_pixel


def _sent_result(result: Result) -> SentResult:
    values = digest_of([{**result.values, **result.categories}, result.fingerprint]) if result.measured else ""
    return SentResult(
        result.capture.id, result.capture.sha256 or "", result.pipeline, result.position, result.eye, values
    )


def _reading(result: Result, catalogue: QuantityCatalogue) -> Reading:
    observations = {observation.name: observation for observation in result.observations}
    shown = [*catalogue.ranked(result.categories), *catalogue.shown(result.values, "listed")]
    return Reading(
        eye=result.eye or "",
        subject=result.modality or "",
        pipeline=result.pipeline,
        figures=tuple(_figure(observations[quantity.name], catalogue) for quantity in shown),
        fingerprint=result.observer.fingerprint,
        corrected_by=result.observer.person,
        taken_at=(result.capture.instant or result.time) if result.dated else None,
        flags=", ".join(result.flag_labels) or None,
        disagreement=result.disagreement,
    )


def _figure(observation: Observation, catalogue: QuantityCatalogue) -> Figure:
    quantity = catalogue.quantity(observation.name)
    figure = Figure(quantity.name, quantity.label, quantity.unit, None)
    if isinstance(observation, CategoryObservation):
        return replace(figure, category=observation.category)
    if observation.value is None:
        return figure
    rounded = float(quantity.number(observation.value, catalogue.extra_places(quantity, observation.value)))
    return replace(figure, value=rounded, category=quantity.text(observation.value) if quantity.words else None)


def _names_patient(claims: Sequence[Claim], origin: str, patient: str) -> bool:
    return Claim("patient", patient, origin) in claims


def _study(result: Result, patient: str, claims: Sequence[Claim]) -> SentStudy:
    """A header that names another patient describes that patient's study, so it is not used."""
    by_origin: dict[str, dict[str, str | None]] = defaultdict(dict)
    for claim in claims:
        by_origin[claim.origin][claim.field] = claim.value
    trusted = [origin for origin in (SIDECAR, HEADER) if _names_patient(claims, origin, patient)]
    values = {field: value for origin in trusted for field, value in by_origin[origin].items()}
    filing = Filing(values.get("issuer"), values.get("study_uid"), values.get("accession_number"))
    return SentStudy(filing, result.capture.sha256 if HEADER in trusted else None)


def _distinct(studies: Iterable[SentStudy]) -> tuple[SentStudy, ...]:
    """One for each study UID. Images without one need a study of their own only if there is no other."""

    def lacks(study: SentStudy) -> tuple[bool, int, bool]:
        return study.filing.accession_number is None, astuple(study.filing).count(None), study.header is None

    by_uid: dict[str | None, SentStudy] = {}
    for study in sorted(studies, key=lacks):
        if study.filing.study_uid or not by_uid:
            by_uid.setdefault(study.filing.study_uid, study)
    return tuple(by_uid.values()) or (SentStudy(Filing()),)

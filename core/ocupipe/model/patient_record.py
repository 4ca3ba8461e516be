"""Everything that the record holds about one patient, read at one moment."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from ocupipe.model.clinic_settings import ClinicSettings
from ocupipe.model.comparisons import Comparison
from ocupipe.model.follow_ups import FollowUp
from ocupipe.model.people import Patient
from ocupipe.model.results import Result
from ocupipe.model.visits import Visit, VisitStatus


@dataclass(frozen=True)
class PatientRecord:
    patient: Patient
    settings: ClinicSettings
    visits: tuple[Visit, ...] = ()
    """The oldest first."""
    statuses: Mapping[int, VisitStatus] = field(default_factory=dict)
    """By the ID of the visit."""
    unplaced: tuple[Result, ...] = ()
    """The patient's results that are in no visit, because nothing shows when they were taken."""
    disputed: tuple[Result, ...] = ()
    """The results that have no patient, because one source names this patient and another names somebody else."""
    comparisons: tuple[Comparison, ...] = ()
    follow_ups: tuple[FollowUp, ...] = ()
    """In every state, the oldest first."""

    def visit_on(self, day: str) -> Visit | None:
        return next((visit for visit in self.visits if visit.day == day), None)

    def seen_by(self, grader: str) -> PatientRecord:
        """Return the record without any trace of the first readings that this grader may still read a second time."""
        blind = {visit.day: visit for visit in self.visits if visit.is_blind_to(grader)}
        if not blind:
            return self
        statuses = {
            visit_id: without_decision(status) if status.day in blind else status
            for visit_id, status in self.statuses.items()
        }
        return replace(
            self,
            visits=tuple(replace(visit, gradings=()) if visit.day in blind else visit for visit in self.visits),
            statuses=statuses,
            follow_ups=tuple(each for each in self.follow_ups if each.key.day not in blind),
        )


def without_decision(status: VisitStatus) -> VisitStatus:
    """Return a visit's status as a second reader may see it."""
    return replace(
        status,
        grading_id=None,
        decision=None,
        decision_note=None,
        findings=None,
        signed_by=None,
        signed_at=None,
        reopened=None,
    )

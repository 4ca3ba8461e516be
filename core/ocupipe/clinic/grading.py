"""Signing a visit with a decision, and undoing that."""

from __future__ import annotations

import calendar
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import date

from ocupipe.clinic.health import notice_changed_config
from ocupipe.clinic.outbox import sending_problems
from ocupipe.clinic.session import Clinic
from ocupipe.clinic.typed_text import known_eye, named_actor, one_line
from ocupipe.errors import Stale, UsageError, unknown
from ocupipe.model.audit import Concerning
from ocupipe.model.gradings import Grading, Role, SignedResult, decide
from ocupipe.model.identity import EYES, plain_text
from ocupipe.model.messages import GraderFinding
from ocupipe.model.patient_record import PatientRecord
from ocupipe.model.people import Actor
from ocupipe.model.retakes import RetakeTarget, gaps_of, retake_targets
from ocupipe.model.visits import Visit, describe_gap
from ocupipe.store import Transaction
from ocupipe.store.audit import add_entries
from ocupipe.store.database import now
from ocupipe.store.derived import is_deriving, refresh, refresh_patients
from ocupipe.store.gradings import add_grading, add_undo
from ocupipe.store.outbox import queue_alert
from ocupipe.store.patients import capture_ids_of, load_record
from ocupipe.store.settings import keyed_hash


class NeedsConfirmation(UsageError):
    """The visit is incomplete, and the grader has not confirmed that it may be signed without a retake."""


def still_missing(record: PatientRecord, visit: Visit) -> list[str]:
    """Return what a grader accepts by signing a visit as anything but a retake, each as a phrase."""
    gaps = gaps_of(visit.results, record.settings)
    missing = [describe_gap(gap, record.settings) for gap in gaps]
    for follow_up in record.follow_ups:
        key = follow_up.key
        is_open_retake = (key.kind, key.day, follow_up.status.state) == ("retake", visit.day, "open")
        if is_open_retake and key.eye not in {gap.target.eye or "" for gap in gaps}:
            missing.append(f"the retake of {key.eye} has not arrived")
    return list(dict.fromkeys(missing))


class Grader:
    """With the `revision` of the visit as it was shown, each method raises Stale if that is no longer current."""

    def __init__(self, clinic: Clinic, who: str | Actor) -> None:
        self._clinic, self._actor, self._settings = clinic, named_actor(who), clinic.config.grading

    def sign(
        self,
        patient: str,
        day: str,
        decision: str,
        note: str = "",
        *,
        revision: str | None = None,
        replace: bool = False,
        findings: Iterable[GraderFinding] = (),
        eyes: Sequence[str] = (),
        modality: str | None = None,
        accepts_missing: bool = True,
    ) -> list[str]:
        """Add a grading, and return why its report cannot be sent just now, if there is any reason.

        Another grader's decision is replaced only with `replace` or a `revision`. A retake is of `eyes`, or of both,
        and of one `modality` if that is given. Unless the grader `accepts_missing` eyes, any other decision on an
        incomplete visit raises NeedsConfirmation.
        """
        notice_changed_config(self._clinic)
        if self._clinic.shows_other_settings:
            raise UsageError(
                "this config shows other flags or scales than the daemon's; sign under the daemon's config"
            )
        decision = _one_of("decision", decision, self._settings.decisions)
        is_retake = decision == self._settings.retake
        if (eyes or modality) and not is_retake:
            raise UsageError(f"an eye or a modality is given only with the decision {self._settings.retake!r}")
        ticked = {
            GraderFinding(known_eye(each.eye), _one_of("finding", each.name, self._settings.findings))
            for each in findings
        }
        with self._acting_on(patient, day, revision, "signed a visit") as (transaction, record, visit):
            if not visit.results:
                raise UsageError("this visit has no image left to sign for; undo its signature instead")
            role = self._role(visit, may_replace=replace or revision is not None)
            if not (is_retake or accepts_missing) and (
                missing := still_missing(record.seen_by(self._actor.name), visit)
            ):
                raise NeedsConfirmation(f"{'; '.join(missing)}. Sign it as a retake, or confirm that none is needed")
            grading = Grading(
                id=0,
                grader=self._actor.name,
                signed_at=now(),
                decision=decision,
                note=one_line(note, "the note"),
                account_id=self._actor.account_id,
                findings=tuple(sorted(ticked)),
                role=role,
                needs_second_reading=role == "first" and self._is_drawn_for_second_reading(transaction, visit),
                refers=not is_retake and self._settings.refers(decision),
                urgent=decision == self._settings.urgent,
                retakes=_retakes(record, visit, eyes, modality) if is_retake else (),
                recall_on=_months_after(visit.day, self._settings.recall_months.get(decision)),
                results=tuple(map(SignedResult.of, visit.results)),
            )
            add_grading(transaction, visit.id, grading)
            before, after = visit.decision.grading, decide([*visit.gradings, grading]).grading
            if after and after.urgent and not (before and before.urgent):
                queue_alert(transaction, "urgent")
        return sending_problems(self._clinic, visit.patient, visit.day)

    def undo(self, patient: str, day: str, note: str = "", revision: str | None = None) -> Grading:
        """Undo the last signature that is in force, and return it. Each call goes one step further back."""
        with self._acting_on(patient, day, revision, "undid a signature") as (transaction, _, visit):
            if not visit.decision.readings:
                raise UsageError("this visit has no signature to undo")
            last = visit.decision.readings[-1]
            if visit.awaits and not last.is_by(self._actor.name):
                raise UsageError("this visit waits for another reading, so only its last grader can undo the signature")
            add_undo(transaction, visit.id, last, self._actor, one_line(note, "the note"))
        return last

    def _role(self, visit: Visit, *, may_replace: bool) -> Role:
        role = visit.decision.role_of(self._actor.name)
        if role is None:
            raise UsageError("the two readings of this visit differ, so a third grader must decide")
        others = [each for each in visit.decision.deciding if not each.is_by(self._actor.name)]
        if role == "first" and others and not may_replace:
            raise UsageError(
                f"{others[-1].grader} has already signed this visit as {others[-1].decision!r}; "
                "add --replace to replace that decision"
            )
        return role

    def _is_drawn_for_second_reading(self, transaction: Transaction, visit: Visit) -> bool:
        """The draw depends only on the visit, so undoing and signing again cannot avoid a second reading."""
        if visit.decision.awaits != "first":
            return visit.decision.awaits == "second"
        draw = int.from_bytes(keyed_hash(transaction, ascii(("second reading", visit.patient, visit.day)))[:6]) / 2**48
        return draw < self._settings.second_read

    @contextmanager
    def _acting_on(
        self, patient: str, day: str, revision: str | None, what: str
    ) -> Iterator[tuple[Transaction, PatientRecord, Visit]]:
        patient = plain_text(patient)
        with self._clinic.writing() as transaction:
            if is_deriving(transaction):  # the patient's images may not have followed a change of settings yet
                refresh(transaction, capture_ids_of(transaction, patient))
            record = load_record(transaction, patient)
            visit = record.visit_on(day) if record else None
            if record is None or visit is None:
                raise UsageError(
                    f"the patient {patient!r} has no visit on {day!r}; `ocupipe list queue` lists the visits"
                )
            if revision is not None and revision != record.statuses[visit.id].revision:
                raise Stale("this visit has changed since it was shown; look at it again")
            yield transaction, record, visit
            add_entries(transaction, self._actor, "changed", what, [Concerning(patient, day)])
            refresh_patients(transaction, [patient])


def _one_of(what: str, given: str, choices: Collection[str]) -> str:
    for choice in choices:
        if choice.casefold() == given.strip().casefold():
            return choice
    raise UsageError(unknown(what, given, choices))


def _retakes(
    record: PatientRecord, visit: Visit, eyes: Sequence[str], modality: str | None
) -> tuple[RetakeTarget, ...]:
    targets = retake_targets(visit.results, [known_eye(eye) for eye in eyes] or EYES, modality, record.settings)
    if not targets:
        raise UsageError(
            unknown("modality of this visit", modality, {each.modality or "" for each in visit.results} - {""})
        )
    return tuple(targets)


def _months_after(day: str, months: int | None) -> str | None:
    if months is None:
        return None
    start = date.fromisoformat(day)
    year, month_from_zero = divmod(start.year * 12 + start.month - 1 + months, 12)
    last_day = calendar.monthrange(year, month_from_zero + 1)[1]
    return date(year, month_from_zero + 1, min(start.day, last_day)).isoformat()

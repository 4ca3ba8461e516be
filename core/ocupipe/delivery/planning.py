"""Compares a visit with what an output may hold, and queues the report, correction or withdrawal that is due."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ocupipe.delivery.snapshot import Snapshot
from ocupipe.model.deliveries import (
    OUTPUT_REMOVED,
    RESTORED,
    OutboxEntry,
    ReportContents,
    ReportVersion,
    SentFigure,
    StoredOutput,
)
from ocupipe.model.messages import ReportStatus
from ocupipe.store import Transaction, deliveries, outbox
from ocupipe.store.results import results_of_captures
from ocupipe.store.settings import identifier_of

_NOT_THIS_PATIENT = "An image in them may not be of this patient, eye or day."
_UNSIGNED = "The signature on them was undone."
_OTHER_DECISION = "The decision on this visit has been changed."
_CHANGED = "The visit has changed since they were sent."
_REOPENED = "it has changed since it was signed"


@dataclass(frozen=True)
class Plan:
    """What an output should now hold of a visit. With no report and no withdrawal, it keeps what it has."""

    report: Snapshot | None = None
    withdrawal: str | None = None
    """The reason, if the output's report must be withdrawn."""
    held: str | None = None
    """Why the visit cannot be sent as it is."""
    blocked: bool = False
    """Whether a report is due that cannot be sent. That makes the daemon unhealthy."""


def plan_for(snapshot: Snapshot, output: StoredOutput, last: ReportVersion | None) -> Plan:
    """`last` is the newest version that may have arrived."""
    holds = last if last and last.delivery.kind == "report" else None
    plan = (
        _plan_if_signed(snapshot, output, holds) if output.receives == "signed" else _plan_if_measured(snapshot, holds)
    )
    if not snapshot.visit.results:
        return Plan(withdrawal=_NOT_THIS_PATIENT)
    if holds and not _is_complete(plan.report) and snapshot.disowned(holds.contents.results):
        return replace(plan, report=None, withdrawal=_NOT_THIS_PATIENT)
    # A removed output's blocked visits do not count for health. A failed withdrawal does, and can be dismissed.
    if holds and plan.blocked and output.place is None and not snapshot.is_what(holds.contents):
        return replace(plan, withdrawal=_CHANGED)
    return plan


def _is_complete(report: Snapshot | None) -> bool:
    return report is not None and not report.under_review


def _plan_if_measured(snapshot: Snapshot, holds: ReportVersion | None) -> Plan:
    if problem := snapshot.identity_problem:
        return Plan(held=problem, blocked=True)
    if snapshot.readings or snapshot.signature or holds or any(result.flagged for result in snapshot.results):
        return Plan(report=snapshot)
    return Plan()


def _plan_if_signed(snapshot: Snapshot, output: StoredOutput, holds: ReportVersion | None) -> Plan:
    visit = snapshot.visit
    grading = visit.decision.grading
    if grading is None:
        return Plan(withdrawal=_UNSIGNED, held="it is not signed")
    holds_this_decision = holds is not None and holds.contents.signature in (None, snapshot.signature_digest)
    # An output that is limited later keeps its earlier reports, and so they are still corrected.
    if output.decisions is not None and grading.decision not in output.decisions and not holds_this_decision:
        return Plan(withdrawal=_OTHER_DECISION)
    if not visit.changes:
        problem = snapshot.identity_problem
        return Plan(held=problem, blocked=True) if problem else Plan(report=snapshot)
    if holds is None:
        return Plan(held=_REOPENED, blocked=True)
    # Values that are only out of date can wait for the next signature. Values that are known to be wrong cannot.
    is_right = holds_this_decision and holds.delivery.state == "sent" and not holds.contents.under_review
    if is_right and not any(change.invalidates for change in visit.changes):
        return Plan(held=_REOPENED)
    return Plan(report=snapshot.still_valid(), held=_REOPENED)


def correction_is_blocked(transaction: Transaction, output: StoredOutput, entry: OutboxEntry) -> bool:
    """Whether the output holds an outdated report on a visit that cannot be sent as it is."""
    out = [each for each in deliveries.versions_of(transaction, entry.id) if each.delivery.may_have_arrived]
    if output.place is None or not out or out[-1].delivery.kind != "report":
        return False
    snapshot = Snapshot.read(transaction, entry.patient, entry.day)
    return plan_for(snapshot, output, out[-1]).blocked and not snapshot.is_what(out[-1].contents)


def update_outbox(transaction: Transaction, output: StoredOutput, entry: OutboxEntry) -> bool:
    """Queue what is due for one visit. Return whether a report that went out has proved to be misfiled."""
    snapshot = Snapshot.read(transaction, entry.patient, entry.day)
    versions = deliveries.versions_of(transaction, entry.id)
    out = [each for each in versions if each.delivery.may_have_arrived]
    last = out[-1] if out else None
    plan = plan_for(snapshot, output, last)
    wanted = _wanted_contents(plan, out)
    candidates = (*out[-1:], *versions[-1:])
    current = next((each for each in candidates if wanted and _says_the_same(each.contents, wanted, plan)), None)
    for version in versions:
        delivery = version.delivery
        if version is current:
            if delivery.state == "replaced":
                problem = None if output.place is not None else OUTPUT_REMOVED
                deliveries.set_state(transaction, delivery.id, "failed" if problem else "waiting", problem)
        elif not delivery.may_have_arrived:
            deliveries.delete_delivery(transaction, delivery.id)
        elif delivery.state != "sent":
            deliveries.set_state(transaction, delivery.id, "replaced")
    if wanted and current is None:
        repeats = sum(each.contents.digest == wanted.digest for each in out)  # an undo brings back earlier contents
        identifier = identifier_of(transaction, entry.patient, entry.day, wanted.digest, repeats)
        problem = _why_a_person_must_decide(output, entry, snapshot)
        deliveries.add_version(transaction, output.id, entry.id, identifier, wanted, problem)
    outbox.mark_compared(transaction, entry.id, plan.held, blocked=plan.blocked)
    return _trace_disowned(transaction, output, entry, snapshot, out)


def _wanted_contents(plan: Plan, out: Sequence[ReportVersion]) -> ReportContents | None:
    if plan.report:
        return contents_of(plan.report, out)
    if out and out[-1].delivery.kind == "withdrawal":
        return out[-1].contents
    if out and plan.withdrawal:
        digest, studies = f"not {out[-1].identifier}", out[-1].contents.studies
        return ReportContents(len(out) + 1, "withdrawn", digest, studies, withdrawal_reason=plan.withdrawal)
    return None


def _says_the_same(sent: ReportContents, wanted: ReportContents, plan: Plan) -> bool:
    return plan.report.is_what(sent) if plan.report else sent.digest == wanted.digest


def contents_of(snapshot: Snapshot, out: Sequence[ReportVersion] = ()) -> ReportContents:
    """Describe a report on this snapshot. `out` are the earlier versions that may have arrived."""
    statements = {each.statement for each in snapshot.sent_results}
    status: ReportStatus = "final" if snapshot.signature else "preliminary"
    for earlier in (version.contents for version in out):
        measured = {each.statement for each in earlier.results if each.values_digest}
        if earlier.status != "preliminary" or not measured <= statements:
            status = "amended"
    # An amendment stays in the study of the version before it, if it can.
    former_study = out[-1].contents.studies[0].filing.study_uid if out else ""
    return ReportContents(
        version=len(out) + 1,
        status=status,
        digest=snapshot.digest,
        studies=tuple(sorted(snapshot.studies, key=lambda study: study.filing.study_uid != former_study)),
        results=snapshot.sent_results,
        figures=tuple(
            SentFigure(reading.eye, reading.subject, reading.pipeline, figure.name, figure.label, figure.unit)
            for reading in snapshot.readings
            for figure in reading.figures
        ),
        unmeasured=snapshot.unmeasured_digests,
        signature=snapshot.signature_digest if snapshot.signature else "",
        under_review=snapshot.under_review,
    )


def _why_a_person_must_decide(output: StoredOutput, entry: OutboxEntry, snapshot: Snapshot) -> str | None:
    if output.place is None:
        return OUTPUT_REMOVED
    # After a restore that may have lost work, the receiver may hold a signed or corrected version that we do not know.
    may_be_older = snapshot.signature is None and entry.day <= (output.restored_on or "")
    return RESTORED if entry.held == RESTORED or (may_be_older and entry.changed_at > 0) else None


def _trace_disowned(
    transaction: Transaction, output: StoredOutput, entry: OutboxEntry, snapshot: Snapshot, out: Sequence[ReportVersion]
) -> bool:
    """Follow the images that went out and have left this visit. Return whether any is now somebody else's."""
    disowned = {each.delivery: {one.capture_id for one in snapshot.disowned(each.contents.results)} for each in out}
    results = results_of_captures(transaction, set[int]().union(*disowned.values()))
    if output.receives == "measured":
        outbox.follow_visits(transaction, output.id, {each.visit_id for each in results if each.visit_id})
    # A capture that no longer exists was erased as somebody else's.
    still_theirs = {each.capture.id for each in results if each.patient == entry.patient and not each.conflict}
    misfiled = [each.id for each, captures in disowned.items() if captures - still_theirs and each.misfiled is None]
    if misfiled:
        deliveries.mark_misfiled(transaction, misfiled)
        outbox.queue_alert(transaction, "misfiled", entry.id)
    return bool(misfiled)

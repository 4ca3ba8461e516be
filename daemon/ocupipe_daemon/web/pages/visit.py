"""One visit: the images of both eyes beside the visit before, and the decision."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from flask import Blueprint, abort, render_template, request, url_for
from flask.typing import ResponseReturnValue

from ocupipe.clinic.grading import Grader, still_missing
from ocupipe.clinic.outbox import sending_problems
from ocupipe.clinic.reviewing import Reviewer
from ocupipe.errors import Stale, UsageError
from ocupipe.model.accounts import GRADER, VIEWER
from ocupipe.model.audit import Concerning
from ocupipe.model.gradings import Grading, Role
from ocupipe.model.messages import GraderFinding
from ocupipe.model.patient_record import PatientRecord
from ocupipe.model.people import Actor
from ocupipe.model.retakes import gaps_of
from ocupipe.model.visits import Visit, VisitStatus
from ocupipe.reports.wording import comparison_remarks, findings_in_words
from ocupipe_daemon.web.guard import may, needs
from ocupipe_daemon.web.pages.actions import HistoryEntry, notices_after, perform, review_history, seen_mark, since_seen
from ocupipe_daemon.web.pages.addressing import visible_record
from ocupipe_daemon.web.pages.examinations import with_earlier_results
from ocupipe_daemon.web.pages.health import be_present_at
from ocupipe_daemon.web.pages.paging import place_text
from ocupipe_daemon.web.site import actor, reviewing_actor, site
from ocupipe_daemon.web.wording import list_position, visit_url

pages = Blueprint("visit", __name__)
_DONE = {
    "sign": "Signed.",
    "signed-before": "You have already signed this visit, and that is saved.",
    "undo": "The signature is undone.",
    "select": "That image is now selected.",
}
_READINGS = {"first": "signed", "second": "signed the second reading", "arbitration": "signed the arbitration"}


def _requested() -> tuple[PatientRecord, Visit]:
    record = visible_record(request.args["id"])
    visit = record.visit_on(request.args["day"])
    if visit is None or visit.id not in record.statuses:
        abort(404, "There is no such visit. Its images may have been given another identity, or erased.")
    return record, visit


@pages.get("/visit")
@needs(VIEWER)
def show() -> ResponseReturnValue:
    return _page(**notices_after(_DONE))


def _page(**notices: Any) -> str:
    record, visit = _requested()
    status = record.statuses[visit.id]
    reviews, signatures = _reviews(visit), _signatures(_visible_gradings(visit))
    earlier = [
        record.statuses[each.id] for each in record.visits if each.day < visit.day and each.id in record.statuses
    ]
    just_signed = request.args.get("done") in ("sign", "signed-before") and not _is_blind(visit, status)
    site().saw("a visit", [Concerning(visit.patient, visit.day)])
    return render_template(
        "visit.html",
        patient=record.patient,
        visit=visit,
        status=status,
        role=_role(visit, status),
        examinations=with_earlier_results(record, visit),
        further=[
            *(each for each in visit.results if each.eye is None),
            *(each for each in record.disputed if each.day == visit.day),
        ],
        missing=still_missing(record, visit),
        unmeasured_eyes={gap.target.eye for gap in gaps_of(visit.results, record.settings)},
        rises=[each for each in comparison_remarks(record) if (each.day, each.kind) == (visit.day, "rise")],
        previous=earlier[-1] if earlier else None,
        follow_ups=[each for each in record.follow_ups if each.status.state == "open"],
        history=sorted([*reviews, *signatures], key=lambda entry: entry.time),
        seen=seen_mark(reviews, signatures),
        meanwhile=since_seen(reviews, signatures),
        others=be_present_at(visit.patient, visit.day),
        just_signed=just_signed,
        unsendable=sending_problems(site().clinic, visit.patient, visit.day) if just_signed else [],
        next_url=_next_url(visit, status),
        **notices,
    )


def _is_blind(visit: Visit, status: VisitStatus) -> bool:
    return status.state == "second reading" and not visit.gradings


def _role(visit: Visit, status: VisitStatus) -> Role | None:
    """Return the reading that the user would make by signing now, or None if they cannot sign."""
    if not may(GRADER) or not visit.results:
        return None
    return "second" if _is_blind(visit, status) else visit.decision.role_of(actor().name)


def _visible_gradings(visit: Visit) -> Sequence[Grading]:
    """Until the second reading is made, a viewer sees only a first reading that is in force."""
    return visit.decision.deciding if visit.decision.awaits == "second" and not may(GRADER) else visit.gradings


def _reviews(visit: Visit) -> list[HistoryEntry]:
    entries: dict[int, HistoryEntry] = {}
    for result in visit.results:
        history = review_history(site().clinic.reviews_of(result), f" ({result.eye})" if result.eye else "")
        entries |= {entry.number: entry for entry in history}
    return sorted(entries.values())


def _signatures(gradings: Sequence[Grading]) -> list[HistoryEntry]:
    entries = []
    for grading in gradings:
        description = f"{_READINGS[grading.role]}: {grading.decision}"
        if grading.findings:
            description += f" ({'; '.join(findings_in_words(grading.findings))})"
        undo = grading.undo
        entries.append(
            HistoryEntry(grading.id, "signed", grading.grader, description, grading.signed_at, grading.note, bool(undo))
        )
        if undo:
            entries.append(HistoryEntry(undo.id, "undone", undo.by, "undid a signature", undo.at, undo.note, False))
    return entries


def _next_url(visit: Visit, status: VisitStatus) -> str:
    """After signing, go to the most urgent visit, which may have arrived meanwhile. Otherwise skip this one."""
    position = list_position()
    if position.get("list", "queue") == "queue":
        has_read = visit.awaits and any(each.is_by(actor().name) for each in visit.decision.readings)
        if status.state == "signed" or has_read:
            position.pop("after", None)
        else:
            position.setdefault("after", place_text([0, status.rank, status.time, status.patient]))
            position["skip"] = status.revision
    return url_for("lists.next_", **position)


@pages.post("/visit")
@needs(GRADER)
def decide() -> ResponseReturnValue:
    def action() -> str:
        who = reviewing_actor()
        _, visit = _requested()
        done = _act_on(visit, who)
        if site().clinic.record_of(visit.patient).visit_on(visit.day) is None:  # it had only a signature left
            return url_for("lists.show", name="queue", removed=1)
        return visit_url(visit.patient, visit.day, done=done, **list_position())

    return perform(action, _page)


def _act_on(visit: Visit, who: Actor) -> str:
    form = request.form
    if "select" in form:
        _select(Reviewer(site().clinic, who), form["select"], form.get("revision", ""))
        return "select"
    if form.get("action") == "sign":
        return _sign(visit, who)
    if form.get("action") == "undo":
        Grader(site().clinic, who).undo(visit.patient, visit.day, form.get("note", ""), form.get("revision", ""))
        return "undo"
    raise UsageError("the form names no action")


def _sign(visit: Visit, who: Actor) -> str:
    form, clinic = request.form, site().clinic
    decision, note = form.get("decision", ""), form.get("note", "")
    findings = [GraderFinding(*each.split(" ", 1)) for each in form.getlist("finding") if " " in each]
    is_retake = decision == clinic.config.grading.retake
    eyes = form.get("retake_eyes", "").split() if is_retake else []
    if _is_repeated(visit, who, decision, note, findings, eyes):
        return "signed-before"
    if not decision:
        raise UsageError("choose a decision first")
    Grader(clinic, who).sign(
        visit.patient,
        visit.day,
        decision,
        note,
        revision=form.get("revision", ""),
        findings=findings,
        eyes=eyes,
        modality=(form.get("retake_modality") or None) if is_retake else None,
        accepts_missing="accepts_missing" in form,
    )
    return "sign"


def _is_repeated(
    visit: Visit, who: Actor, decision: str, note: str, findings: Sequence[GraderFinding], eyes: Sequence[str]
) -> bool:
    """Whether the form only says again what this grader has just signed, as after a second press or a lost answer."""
    last = visit.decision.readings[-1] if visit.decision.readings else None
    if last is None or not last.is_by(who.name) or visit.changes or set(findings) != set(last.findings):
        return False
    if not decision:
        return not note
    is_new_to_the_form = any(entry.number == last.id for entry in since_seen([], _signatures([last])))
    same_eyes = not eyes or set(eyes) == {target.eye for target in last.retakes}
    return is_new_to_the_form and same_eyes and (decision, note.strip()) == (last.decision, last.note or "")


def _select(reviewer: Reviewer, choice: str, revision: str) -> None:
    record, visit = _requested()
    results = {f"{each.capture.id}-{each.analysis_id}-{each.pipeline}": each for each in visit.results}
    if record.statuses[visit.id].revision != revision or choice not in results:
        raise Stale("this visit has changed since it was shown")
    reviewer.select(results[choice], seen=[each.analysis_id for each in visit.results])

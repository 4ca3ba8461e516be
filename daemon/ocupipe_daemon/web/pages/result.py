"""One result: its image and outlines, and a grader's actions on it."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from flask import Blueprint, abort, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from ocupipe.clinic.reviewing import Reviewer, before_rejection, scale_for
from ocupipe.clinic.worklists import VISIT_LISTS
from ocupipe.errors import Stale, UsageError
from ocupipe.model.accounts import GRADER, VIEWER
from ocupipe.model.audit import Concerning
from ocupipe.model.quantities import with_millimetres
from ocupipe.model.results import Result
from ocupipe.model.reviews import last_judgement
from ocupipe.model.visits import Visit
from ocupipe_daemon.web.guard import may, needs
from ocupipe_daemon.web.pages.actions import HistoryEntry, notices_after, perform, review_history, seen_mark, since_seen
from ocupipe_daemon.web.pages.addressing import CAPTURE, RESULT, result_at, visible_record
from ocupipe_daemon.web.pages.health import be_present_at
from ocupipe_daemon.web.pages.identity import correct_identity, destination_of
from ocupipe_daemon.web.pages.outlines import draft_figures, editor_data, painted_values
from ocupipe_daemon.web.site import actor, reviewing_actor, site
from ocupipe_daemon.web.wording import list_position, result_url, sentence, visit_url

pages = Blueprint("result", __name__)
# Each action of the form, with the review that it adds.
_REVIEW_OF_ACTION = {
    "accept": "accepted",
    "reject": "rejected",
    "exclude": "rejected",
    "correct": "corrected",
    "categories": "corrected",
    "mend": "mended",
}


@pages.get(CAPTURE)
@needs(VIEWER)
def of_capture(capture_id: int) -> ResponseReturnValue:
    results = [result for result in site().clinic.results_of(capture_id) if not result.shadow]
    if not results:
        abort(404, "There is no such image, or it has no result yet.")
    return redirect(result_url(max(results, key=lambda each: each.urgency)), 303)


@pages.get(RESULT)
@needs(VIEWER)
def show(capture_id: int, pipeline: str) -> ResponseReturnValue:
    result = result_at(capture_id, pipeline)
    return _page(result, **notices_after(_confirmations(result)))


@pages.post(RESULT)
@needs(GRADER)
def review(capture_id: int, pipeline: str) -> ResponseReturnValue:
    def save() -> str:
        result = result_at(capture_id, pipeline)
        _act_on(result)
        return result_url(result, done=request.form["action"], **_place())

    return perform(save, lambda **notices: _page(result_at(capture_id, pipeline), **notices))


@pages.post(f"{RESULT}/figures")
@needs(GRADER)
def figures(capture_id: int, pipeline: str) -> ResponseReturnValue:
    """What saving these outlines would give. A draft that cannot be saved yet is not an error, so it gets a 200 too."""
    clinic, result = site().clinic, result_at(capture_id, pipeline)
    site().saw("a result", [Concerning.result(result)], as_part=True)
    try:
        return draft_figures(clinic, before_rejection(clinic, result), _drawn(), request.form.get("subject"))
    except UsageError as error:
        return {"problem": sentence(str(error))}


@pages.post(f"{RESULT}/destination")
@needs(GRADER)
def destination(capture_id: int, pipeline: str) -> ResponseReturnValue:
    """The visit that the image would join if the identity form were saved."""
    try:
        return render_template("destination.html", destination=destination_of(result_at(capture_id, pipeline)))
    except UsageError as error:
        return render_template("destination.html", obstacle=sentence(str(error)))


def _act_on(result: Result) -> None:
    form, who = request.form, reviewing_actor()
    reviewer, action, note = Reviewer(site().clinic, who), form.get("action", ""), form.get("note", "")
    if form.get("revision") != result.revision:
        raise Stale
    if not note.strip() and _repeats_verdict(result, action, who.name):
        return  # or one undo would leave the same verdict standing
    if action == "mend":
        correct_identity(reviewer, result, note)
    elif action == "correct":
        reviewer.correct(result, _drawn(), note, form.get("subject"))
    elif action == "categories":
        reviewer.correct_categories(result, _changed_categories(result), note)
    elif action in ("accept", "reject", "exclude", "undo"):
        getattr(reviewer, action)(result, note)
    else:
        raise UsageError("the form names no action")


def _repeats_verdict(result: Result, action: str, name: str) -> bool:
    judgement = last_judgement(site().clinic.reviews_of(result))
    if judgement is None or result.review is None:
        return False
    if action == "accept":
        return judgement.action == "accepted" and judgement.reviewer == name
    return (action == "reject" and judgement.action == "rejected") or (action == "exclude" and judgement.excludes_image)


def _drawn() -> Any:
    try:
        return json.loads(request.form.get("shapes", ""))
    except (ValueError, RecursionError):
        raise UsageError("the outlines cannot be read") from None


def _changed_categories(result: Result) -> dict[str, str]:
    shown = before_rejection(site().clinic, result).categories
    given = {name: request.form.get(f"category-{name}", label) for name, label in shown.items()}
    if given == shown:
        raise UsageError("choose another label first, or accept the result as it is")
    return {name: label for name, label in given.items() if label != shown[name]}


def _confirmations(result: Result) -> dict[str, str]:
    """What the page says after each action."""
    visit = f"the visit of {result.day}" if result.visit_id else "no visit"
    verdict = f"{result.review} by {result.verdict.reviewer}" if result.verdict else "not reviewed"
    return {
        "accept": "Accepted." if result.measured else "The refusal is confirmed. The image is still not measured.",
        "reject": "Rejected.",
        "exclude": "The image is excluded under all pipelines.",
        "correct": "Outlines saved.",
        "categories": "Category saved.",
        "mend": f"Identity saved. The image is in {visit}.",
        "undo": f"Undone: {_last_undone(result)}. The result is now {verdict}.",
    }


def _last_undone(result: Result) -> str:
    reviews = site().clinic.reviews_of(result)
    undone = [entry for entry in review_history(reviews) if entry.number == reviews[-1].undoes]
    return f"{undone[0].who} {undone[0].description}" if undone else "a review"


def _page(result: Result, **notices: Any) -> str:
    clinic = site().clinic
    site().saw("a result", [Concerning.result(result)])
    shown, reviews = before_rejection(clinic, result), clinic.reviews_of(result)
    history, judgement = review_history(reviews), last_judgement(reviews)
    record = visible_record(result.patient) if result.patient else None
    visit = record.visit_on(result.day) if record and result.visit_id else None
    undoable = next((entry for entry in reversed(history) if not entry.undone and entry.action != "undone"), None)
    if request.form.get("action") == "mend":
        with suppress(UsageError):  # the page already says why the form was refused
            notices["destination"] = destination_of(result)
    return render_template(
        "result.html",
        result=result,
        shown=shown,
        columns=_figure_columns(result, shown),
        patient=record.patient if record else None,
        visit=visit,
        status=record.statuses.get(visit.id) if record and visit else None,
        others=be_present_at(visit.patient, visit.day) if visit else [],
        drawing=editor_data(clinic, shown, history, may_edit=may(GRADER)),
        painted=painted_values(clinic, shown).values(),
        other_results=[
            other for other in clinic.results_of(result.capture.id) if other.key != result.key and not other.shadow
        ],
        is_excluded=judgement is not None and judgement.excludes_image,
        history=history,
        undoable=undoable,
        undo_asks=not _was_just_done(undoable),
        seen=seen_mark(history),
        meanwhile=since_seen(history),
        place=_place(),
        to_visit=visit and visit_url(visit.patient, visit.day, **(list_position() if _came_from_visits() else {})),
        onward=_onward(result, visit),
        **notices,
    )


def _figure_columns(result: Result, shown: Result) -> dict[str, Mapping[str, float | str | None]]:
    """The figures that are shown and, if a review has replaced them, the machine's. Each is under its heading."""
    heading = "Rejected" if result.review == "rejected" else "Reviewed"
    columns = {heading: {**shown.categories, **shown.values}}
    if (machine := result.machine) and machine.id != shown.analysis_id:
        scale = scale_for(site().clinic, result, machine.modality, machine.values)
        columns["Machine"] = {**machine.categories, **with_millimetres(machine.values, scale)}
    return {heading: values for heading, values in columns.items() if values}


def _was_just_done(entry: HistoryEntry | None) -> bool:
    """Whether this page is the answer to the action that made the entry. Only then does Undo not ask first."""
    review = _REVIEW_OF_ACTION.get(request.args.get("done", ""))
    return entry is not None and (entry.action, entry.who) == (review, actor().name)


def _came_from_visits() -> bool:
    return request.args.get("list", "queue") in VISIT_LISTS


def _place() -> dict[str, Any]:
    """The position in a list, and the result with which the grader began this round through the visit."""
    return list_position() | ({"began": request.args["began"]} if "began" in request.args else {})


def _onward(result: Result, visit: Visit | None) -> str:
    """Next goes through the visit's unreviewed results and then to the visit, or else along a list of results."""
    if not (visit and _came_from_visits()):
        return url_for("lists.next_", **list_position())
    began = request.args.get("began", _token(result))
    for other in _round_after(result, visit.results):
        if _token(other) == began:
            break
        if other.review is None and (other.measured or other.flagged):
            return result_url(other, **list_position(), began=began)
    return visit_url(visit.patient, visit.day, **list_position())


def _round_after(result: Result, results: Sequence[Result]) -> list[Result]:
    """Return the other results by eye, starting after this one and continuing from the first."""

    def order(each: Result) -> tuple[object, ...]:
        return each.eye is None, each.eye, each.key

    others = [each for each in results if each.key != result.key]
    return sorted(others, key=lambda each: (order(each) < order(result), order(each)))


def _token(result: Result) -> str:
    return ":".join(map(str, result.key))

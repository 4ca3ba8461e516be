"""One result: its picture and outlines, and a reviewer's acts on it."""

from __future__ import annotations

import json
from typing import Any

from flask import Blueprint, abort, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from ocupipe.records.auditing import whom
from ocupipe.records.reading import IN_ORDER, Record
from ocupipe.records.reviewing import Reviewer, acts_of

from ocupipe.errors import UsageError
from ocupipe.model.identity import plain_text
from ocupipe.model.quantities import with_millimetres
from ocupipe_daemon.web.accounts import GRADER, VIEWER
from ocupipe_daemon.web.guard import may, needs
from ocupipe_daemon.web.pages.acting import carry_out, deeds_of, outcome, seen_mark, since_seen
from ocupipe_daemon.web.pages.addressing import CAPTURE, RESULT, result_at
from ocupipe_daemon.web.pages.health import be_present_at
from ocupipe_daemon.web.pages.outlines import Outlines, painted_values
from ocupipe_daemon.web.site import reviewing_actor, site
from ocupipe_daemon.web.wording import figure_rows, quantity_catalogue, result_url, sentence, trail, visit_url

pages = Blueprint("result", __name__)
_DONE = {
    "accept": "Accepted.",
    "agree": "The refusal is confirmed. There are still no figures.",
    "reject": "Rejected.",
    "correct": "Outlines saved.",
    "mend": "Identity saved.",
    "undo": "Undone.",
}


@pages.get(CAPTURE)
@needs(VIEWER)
def of_capture(capture_id: int) -> ResponseReturnValue:
    results = site().records.of_capture(capture_id) or abort(404, "There is no such capture, or it has no result yet.")
    return redirect(result_url(max(results, key=lambda each: each["urgency"])), 303)


@pages.get(RESULT)
@needs(VIEWER)
def show(capture_id: int, pipeline: str) -> ResponseReturnValue:
    return _page(result_at(capture_id, pipeline), **outcome(_DONE))


def _page(record: Record, **said: Any) -> str:
    records, outlines = site().records, Outlines(site().records, record)
    with records.database.reading() as connection:
        history = deeds_of(acts_of(connection, record))
    site().saw("a result", [whom(record)])
    visit = (record["patient"], record["time"][:10]) if record["visit_state"] else None
    return render_template(
        "result.html",
        record=record,
        visit=visit,
        others=be_present_at(*visit) if visit else [],
        drawing=outlines.for_editor(history, editable=may(GRADER)),
        painted=painted_values(records, record).values(),
        machine_values=outlines.machine_values(),
        to_visit=visit and visit_url(*visit, **(trail() if _came_by_visits() else {})),
        history=history,
        undoable=next((deed for deed in history[::-1] if not deed.undone and deed.kind != "undone"), None),
        seen=seen_mark(history),
        meanwhile=since_seen(history),
        onward=_onward(record, visit),
        **said,
    )


def _came_by_visits() -> bool:
    return request.args.get("list", "queue") in ("queue", "finished")


def _onward(record: Record, visit: tuple[str, str] | None) -> str:
    """Through the visit's unreviewed results, and then to its decision. From a list of results, along that."""
    if not (visit and _came_by_visits()):
        return url_for("lists.next_", **trail())
    own = [record["capture_id"], record["pipeline"], record["position"] or ""]
    waiting = [
        ("patient = ? AND day = ? AND in_visit AND duplicate_of IS NULL", list[object](visit)),
        ("status = 'measured' AND review IS NULL AND (capture_id, pipeline, coalesce(position, '')) > (?, ?, ?)", own),
    ]
    later = list(site().records.select(waiting, f"{IN_ORDER} LIMIT 1"))
    return result_url(later[0], **trail()) if later else visit_url(*visit, **trail())


@pages.post(RESULT)
@needs(GRADER)
def review(capture_id: int, pipeline: str) -> ResponseReturnValue:
    def act() -> str:
        record = result_at(capture_id, pipeline)
        return result_url(record, done=_act_on(record), **trail())

    return carry_out(act, lambda **said: _page(result_at(capture_id, pipeline), **said))


def _act_on(record: Record) -> str:
    form, reviewer = request.form, Reviewer(site().records, reviewing_actor())
    action, note = form.get("action", ""), form.get("note", "")
    reviewer.check(record, form.get("revision", ""))
    if action == "mend":
        reviewer.mend(record, note=note, **_mended(record))
    elif action == "correct":
        reviewer.correct(record, _drawn(), note, form.get("subject"))
    elif action in ("accept", "reject", "undo"):
        getattr(reviewer, action)(record, note)
    else:
        raise UsageError("the form names no action")
    refused = result_at(record["capture_id"], record["pipeline"])["status"] != "measured"
    return "agree" if action == "accept" and refused else action


def _mended(record: Record) -> dict[str, Any]:
    """Only what was changed or expressly confirmed: a mend of the ID must not also vouch for the eye."""
    day = record["time"][:10] if record["time_source"] == "capture" else ""
    shown = {"patient": record["patient"] or "", "eye": record["eye"] or "", "taken": day}
    given = {name: plain_text(request.form[name]) for name in shown if name in request.form}
    confirmed = request.form.getlist("confirm")
    mended = {name: value for name, value in given.items() if value != shown[name] or name in confirmed}
    if not mended:
        raise UsageError("change the patient, the eye or the day, or tick one to confirm it as it is")
    return mended | ({"taken": record["time"]} if day and mended.get("taken") == day else {})


def _drawn() -> Any:
    try:
        return json.loads(request.form.get("shapes", ""))
    except (ValueError, RecursionError):
        raise UsageError("the outlines cannot be read") from None


@pages.post(f"{RESULT}/figures")
@needs(GRADER)
def figures(capture_id: int, pipeline: str) -> ResponseReturnValue:
    """What saving these outlines would give. A draft that cannot be saved yet is no fault, so it is a 200 too."""
    record = result_at(capture_id, pipeline)
    outlines = Outlines(site().records, record)
    try:
        values = with_millimetres(*outlines.measure(_drawn(), request.form.get("subject")))
    except UsageError as error:
        return {"problem": sentence(str(error))}
    site().saw("a result", [whom(record)], as_part=True)
    flags = (
        rule.label for rule in quantity_catalogue().rules if not rule.compares and rule.holds(values.get(rule.quantity))
    )
    return {"rows": figure_rows([values, record["measurements"]]), "flags": ", ".join(dict.fromkeys(flags))}

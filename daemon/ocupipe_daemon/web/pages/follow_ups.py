"""The retakes, referrals and recalls that are owed to patients, and closing them."""

from __future__ import annotations

from typing import Any

from flask import Blueprint, abort, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from ocupipe.clinic import worklists
from ocupipe.clinic.follow_ups import close_follow_up, reopen_follow_up
from ocupipe.errors import Stale, UsageError
from ocupipe.model.accounts import GRADER, VIEWER
from ocupipe.model.audit import IN_A_LIST, Concerning
from ocupipe.model.follow_ups import FollowUp
from ocupipe.model.people import folded
from ocupipe_daemon.web.guard import needs
from ocupipe_daemon.web.pages.addressing import visible_record
from ocupipe_daemon.web.pages.paging import place_text, requested_page
from ocupipe_daemon.web.site import possible_reader, reviewing_actor, site
from ocupipe_daemon.web.wording import sentence

pages = Blueprint("follow_ups", __name__)


def _position() -> dict[str, Any]:
    return {name: value for name in ("show", "patient", "after") if (value := request.args.get(name, "").strip())}


def _requested_follow_up() -> FollowUp | None:
    """It is looked for in the patient's visible record, so that no answer tells of a hidden first reading."""
    if "owner" not in request.values:
        return None
    follow_ups = visible_record(request.values["owner"]).follow_ups
    return next((each for each in follow_ups if each.id == request.values.get("follow_up", type=int)), None)


@pages.get("/followups")
@needs(VIEWER)
def show() -> ResponseReturnValue:
    return _page(changed=_requested_follow_up())


def _page(**notices: Any) -> str:
    clinic, reader, position = site().clinic, possible_reader(), _position()
    name, patient = position.get("show", "open"), position.get("patient")
    if name not in worklists.FOLLOW_UP_LISTS:
        abort(404, "There is no such list.")
    lists = {each: worklists.follow_up_list(clinic, each, reader, patient) for each in worklists.FOLLOW_UP_LISTS}
    page = requested_page(lists[name])
    site().saw(IN_A_LIST, [Concerning(each.patient.id, each.follow_up.key.day) for each in page.entries])
    return render_template(
        "follow_ups.html",
        name=name,
        page=page,
        position=position,
        counts={each: worklist.count() for each, worklist in lists.items() if each not in ("closed", "ended")},
        place_text=place_text,
        has_second_readings=worklists.has_second_readings(clinic, reader),
        **notices,
    )


@pages.post("/followups")
@needs(GRADER)
def change() -> ResponseReturnValue:
    clinic, form, who = site().clinic, request.form, reviewing_actor()
    follow_up = _requested_follow_up() or abort(404, "There is no such follow-up.")
    state, reason = follow_up.status.state, form.get("reason", "").strip()
    last = follow_up.closures[-1] if state == "closed" else None
    try:
        if form.get("action") == "close":
            is_repeated = last is not None and (folded(last.by), last.reason) == (folded(who.name), reason)
            if not is_repeated:
                close_follow_up(clinic, follow_up.id, who, reason, form.getlist("cause"))
        elif form.get("action") != "reopen":
            raise UsageError("the form names no action")
        elif last and last.id != form.get("closure", type=int):
            raise Stale("this follow-up has been closed again since it was shown")
        elif state != "open":
            reopen_follow_up(clinic, follow_up.id, who)
    except UsageError as error:
        return _page(problem=f"{sentence(str(error))} Nothing was changed."), 409 if isinstance(error, Stale) else 400
    return redirect(url_for(".show", owner=follow_up.patient, follow_up=follow_up.id, **_position()), 303)

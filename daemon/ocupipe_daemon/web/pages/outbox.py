"""The reports that have not reached their outputs, and retrying or dismissing them."""

from __future__ import annotations

from typing import Any

from flask import Blueprint, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from ocupipe.clinic import outbox, worklists
from ocupipe.clinic.register import patients_by_id
from ocupipe.errors import UsageError
from ocupipe.model.accounts import ADMIN, VIEWER
from ocupipe.model.audit import IN_A_LIST, Concerning
from ocupipe_daemon.web.guard import needs
from ocupipe_daemon.web.pages import paging
from ocupipe_daemon.web.site import actor, possible_reader, site

pages = Blueprint("outbox", __name__)
_STATES = ("misfiled", "failed", "held", "waiting")
_DONE = {"retry": "The daemon will try again at once.", "dismiss": "The delivery is dismissed."}


@pages.get("/outbox")
@needs(VIEWER)
def show() -> ResponseReturnValue:
    return _page(done=_DONE.get(request.args.get("done", "")))


def _page(**notices: Any) -> str:
    clinic, patient, most = site().clinic, request.args.get("patient", "").strip(), paging.PAGE_SIZE
    by_state = {state: worklists.undelivered(clinic, state, possible_reader(), patient, most) for state in _STATES}
    named = [item for items in by_state.values() for item in items if item.patient]
    site().saw(IN_A_LIST, [Concerning(item.patient, item.day) for item in named])
    patients = patients_by_id(clinic, {item.patient or "" for item in named})
    return render_template(
        "outbox.html",
        by_state=by_state,
        most=most,
        patient=patient,
        patients=patients,
        has_outputs=bool(clinic.config.outputs),
        has_second_readings=worklists.has_second_readings(clinic, possible_reader()),
        **notices,
    )


@pages.post("/outbox")
@needs(ADMIN)
def change() -> ResponseReturnValue:
    action, delivery = request.form.get("action"), request.form.get("delivery", type=int)
    try:
        if action == "retry" and request.form.get("delivery") == "all":
            outbox.retry(site().clinic)
        elif action == "retry" and delivery:
            outbox.retry(site().clinic, [delivery])
        elif action == "dismiss" and delivery:
            outbox.dismiss(site().clinic, [delivery], actor())
        else:
            return _page(problem="The form names no action or no delivery."), 400
    except UsageError:
        return _page(problem="That delivery has been sent, replaced or dismissed since the list was shown."), 409
    return redirect(url_for(".show", done=action, patient=request.args.get("patient")), 303)

"""The daemon's health, and the pulse by which every open page keeps up."""

from __future__ import annotations

from flask import Blueprint, render_template, request, session
from flask.typing import ResponseReturnValue
from ocupipe.records.worklists import MOST_COUNTED

from ocupipe_daemon.health import read_health
from ocupipe_daemon.web.accounts import GRADER, VIEWER
from ocupipe_daemon.web.guard import may, needs
from ocupipe_daemon.web.site import actor, site
from ocupipe_daemon.web.wording import sentence

pages = Blueprint("health", __name__)


@pages.get("/health")
@needs(VIEWER)
def show() -> ResponseReturnValue:
    records = site().records
    health = read_health(records.config, MOST_COUNTED)
    return render_template("health.html", health=health, most_counted=MOST_COUNTED, cameras=records.camera_names())


@pages.get("/pulse")
@needs(VIEWER, is_activity=False)
def pulse() -> ResponseReturnValue:
    others = be_present_at(request.args["id"], request.args["day"]) if "id" in request.args else []
    problems = site().problems(afresh="quick" not in request.args)
    who = str(actor().account_id or "")
    return {"csrf": session["csrf"], "who": who, "others": others, "problems": " ".join(map(sentence, problems))}


def be_present_at(patient: str, day: str) -> list[str]:
    """Returns the other graders who have this visit open."""
    if may(GRADER):
        site().presence.note(session["csrf"], actor().name, (patient, day))
    return site().presence.others_at(session["csrf"], (patient, day))

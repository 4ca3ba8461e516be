"""The daemon's health, and the heartbeat that keeps each open page up to date."""

from __future__ import annotations

from flask import Blueprint, g, render_template, request, session
from flask.typing import ResponseReturnValue

from ocupipe.model.accounts import GRADER, VIEWER
from ocupipe_daemon.health import read_health
from ocupipe_daemon.web.guard import may, needs
from ocupipe_daemon.web.site import actor, site
from ocupipe_daemon.web.wording import sentence

pages = Blueprint("health", __name__)
_MOST_COUNTED = 10_000


@pages.get("/health")
@needs(VIEWER)
def show() -> ResponseReturnValue:
    clinic = site().clinic
    health = read_health(clinic.config, _MOST_COUNTED)
    return render_template("health.html", health=health, most_counted=_MOST_COUNTED, cameras=clinic.camera_names())


@pages.get("/heartbeat")
@needs(VIEWER, is_activity=False)
def heartbeat() -> ResponseReturnValue:
    others = be_present_at(request.args["id"], request.args["day"]) if "id" in request.args else []
    return {
        "csrf": session["csrf"],
        "who": str(actor().account_id or ""),
        "role": g.role,
        "others": others,
        "problems": " ".join(map(sentence, site().problems(afresh="quick" not in request.args))),
    }


def be_present_at(patient: str, day: str) -> list[str]:
    """Return the other graders who have this visit open."""
    if may(GRADER):
        site().presence.note(session["csrf"], actor().name, (patient, day))
    return site().presence.others_at(session["csrf"], (patient, day))

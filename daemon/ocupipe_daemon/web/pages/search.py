"""Finding a patient by ID, name, birth date or an imported field."""

from __future__ import annotations

from flask import Blueprint, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from ocupipe.clinic import register
from ocupipe.model.accounts import VIEWER
from ocupipe.model.audit import IN_A_LIST, Concerning
from ocupipe.model.identity import plain_text
from ocupipe_daemon.web.guard import needs
from ocupipe_daemon.web.pages import paging
from ocupipe_daemon.web.site import site

pages = Blueprint("search", __name__)


@pages.get("/patients")
@needs(VIEWER)
def show() -> ResponseReturnValue:
    """Without a search text, list the registered patients who have no visit."""
    clinic, text, size = site().clinic, plain_text(request.args.get("q", "")), paging.PAGE_SIZE
    if text:
        found = register.search_patients(clinic, text, size + 1)
    else:
        found = register.patients_without_visit(clinic, plain_text(request.args.get("after", "")), size + 1)
    if text and [patient.id for patient in found] == [text]:
        return redirect(url_for("patient.show", id=text), 303)
    site().saw(IN_A_LIST, [Concerning(patient.id) for patient in found[:size]])
    return render_template("patients.html", text=text, patients=found[:size], has_more=len(found) > size)

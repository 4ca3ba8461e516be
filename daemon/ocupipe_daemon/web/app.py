"""Puts the pages together as one application."""

from __future__ import annotations

import mimetypes

from flask import Flask, render_template
from werkzeug.exceptions import HTTPException

from ocupipe.clinic import Clinic, DatabaseUnavailable
from ocupipe.errors import UsageError
from ocupipe_daemon.logs import log_crash
from ocupipe_daemon.web import wording
from ocupipe_daemon.web.exposure import Exposure
from ocupipe_daemon.web.guard import guard
from ocupipe_daemon.web.pages import (
    administration,
    dashboard,
    follow_ups,
    health,
    images,
    lists,
    outbox,
    patient,
    result,
    search,
    signing_in,
    visit,
)
from ocupipe_daemon.web.site import Site

_PAGES = (
    administration,
    dashboard,
    follow_ups,
    health,
    images,
    lists,
    outbox,
    patient,
    result,
    search,
    signing_in,
    visit,
)


def build_app(clinic: Clinic, token: str | None, exposure: Exposure | None = None, port: int = 0) -> Flask:
    mimetypes.add_type("text/javascript", ".js")  # Windows may say text/plain, and browsers then refuse the modules
    app = Flask(__name__)
    app.extensions["site"] = Site(clinic, token, exposure or Exposure())
    app.jinja_env.trim_blocks = app.jinja_env.lstrip_blocks = True
    wording.install(app)
    guard(app, app.extensions["site"], port)
    for module in _PAGES:
        app.register_blueprint(module.pages)
    app.register_error_handler(Exception, _explain)
    return app


def _explain(error: Exception) -> tuple[str, int]:
    message, status = "Something went wrong; the log of `ocupipe serve` says where.", 500
    if isinstance(error, HTTPException):
        message, status = error.description or error.name, error.code or 500
    elif isinstance(error, UsageError):
        message, status = wording.sentence(str(error)), 400
    elif isinstance(error, DatabaseUnavailable):
        message, status = f"The database cannot be used just now: {error.orig}. Try again.", 503
    else:
        log_crash(error)
    return render_template("problem.html", message=message), status

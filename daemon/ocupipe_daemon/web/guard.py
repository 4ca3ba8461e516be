"""Decides whether a request is admitted. A route that does not name the role it needs admits nobody."""

from __future__ import annotations

import hashlib
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar
from urllib.parse import urlencode, urlsplit

from flask import Flask, Response, abort, current_app, g, redirect, render_template, request, session
from flask.typing import ResponseReturnValue
from flask_login import LoginManager, UserMixin, current_user
from werkzeug.middleware.proxy_fix import ProxyFix

from ocupipe.model.accounts import ADMIN, ROLES, Login
from ocupipe_daemon.web.exposure import ip_address, is_loopback
from ocupipe_daemon.web.site import Site, site

ANYONE = "anyone"
_View = TypeVar("_View", bound=Callable[..., object])
_FOREIGN_FORM = "The form is out of date, or did not come from these pages. Reload the page and try again."
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; form-action 'self'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}


@dataclass(eq=False)
class SignedInUser(UserMixin):  # type: ignore[misc]
    """A login in the form that Flask-Login needs."""

    login: Login

    def get_id(self) -> str:
        return self.login.secret


def needs(role: str, *, is_activity: bool = True) -> Callable[[_View], _View]:
    """Requests that a page makes by itself are not activity, or an open page would keep its login for ever."""

    def mark(view: _View) -> _View:
        vars(view).update(role=role, is_activity=is_activity)
        return view

    return mark


def may(role: str) -> bool:
    return g.get("role") in ROLES[ROLES.index(role) :]


def guard(app: Flask, own: Site, port: int) -> None:
    app.config.update(
        SECRET_KEY=own.logins.cookie_key(),
        SESSION_COOKIE_NAME=f"ocupipe-{port}",  # cookies ignore ports
        SESSION_COOKIE_SAMESITE="Lax",
        SESSION_COOKIE_SECURE=own.exposure.encrypted,
        SESSION_PROTECTION=None,
        MAX_CONTENT_LENGTH=500_000,
    )
    # A browser keeps drafts under this mark, so that another clinic on the same port never gets them.
    app.config["CLINIC_MARK"] = hashlib.sha256(app.config["SECRET_KEY"]).hexdigest()[:12]
    LoginManager(app, add_context_processor=False).user_loader(_signed_in_user)
    if own.exposure.proxy:
        app.wsgi_app = ProxyFix(app.wsgi_app, x_for=1, x_proto=1, x_host=1)  # type: ignore[method-assign]
    app.before_request(_check_connection)
    app.before_request(_admit)
    app.after_request(_add_security_headers)


def _signed_in_user(secret: str) -> SignedInUser | None:
    login = site().logins.find(secret)
    return SignedInUser(login) if login else None


def _check_connection() -> Response | None:
    exposure, refusal = site().exposure, None
    if exposure.proxy:
        if ip_address(request.environ["werkzeug.proxy_fix.orig"]["REMOTE_ADDR"]) != ip_address(exposure.proxy):
            refusal = "These pages answer only through their proxy."
        elif not request.is_secure:
            refusal = "These pages answer only over TLS. Their proxy must send X-Forwarded-Proto: https."
    # Another site can point its own name at 127.0.0.1, but it cannot send our name as the Host.
    elif not exposure.encrypted and not is_loopback(urlsplit(request.host_url).hostname or ""):
        refusal = "These pages answer only to 127.0.0.1 and localhost."
    return Response(refusal, 400, mimetype="text/plain") if refusal else None


def _admit() -> ResponseReturnValue | None:
    if request.endpoint == "static":
        return None
    own, marks = site(), vars(current_app.view_functions.get(request.endpoint or "", _admit))
    own.follow_config()
    session.setdefault("csrf", secrets.token_urlsafe(24))
    if not own.by_accounts and (given := request.values.get("token")) is not None:
        return _check_token(given)
    _identify(own)
    if g.role is None and marks.get("role") != ANYONE:
        return ask_to_sign_in(request.full_path.rstrip("?"))
    if request.routing_exception:
        return None
    if request.method not in ("GET", "HEAD") and not _is_our_form():
        if marks.get("role") != ANYONE:
            abort(403, _FOREIGN_FORM)
        place = request.form.get("next", "/")  # usually a second tab that was left on the sign-in form
        return go_on_to(place) if g.role else ask_to_sign_in(place, _FOREIGN_FORM, 403)
    if marks.get("role") != ANYONE and not (marks.get("role") and may(marks["role"])):
        abort(403, f"This needs the role {marks.get('role')}, and your role is {g.role}.")
    # A heartbeat says `active` if the user has typed or pointed since the last one.
    if g.login and (marks["is_activity"] or "active" in request.args) and "X-Background" not in request.headers:
        own.logins.keep_alive(g.login)
    return None


def _identify(own: Site) -> None:
    g.login = g.account = g.role = None
    if own.by_accounts:
        if current_user.is_authenticated:
            g.login = current_user.login
            g.account, g.role = g.login.account, g.login.account.role
    elif own.token is None or _same(session.get("token"), _digest(own.token)):
        g.role = ADMIN


def _check_token(given: str) -> ResponseReturnValue:
    """The whole address that `ocupipe serve` printed is accepted too."""
    rest = urlencode([(name, value) for name, value in request.args.items(multi=True) if name != "token"])
    token, place = site().token, request.form.get("next") or f"{request.path}?{rest}".rstrip("?")
    if token and not _same(given.rpartition("token=")[2].strip(), token):
        return ask_to_sign_in(place, "The token is wrong.")
    session["token"] = _digest(token or "")
    return go_on_to(place)


def ask_to_sign_in(place: str, problem: str | None = None, status: int = 401) -> tuple[str, int]:
    """The form is shown at the address that was requested, so that the user returns there."""
    return render_template("sign_in.html", place=place, problem=problem, by_accounts=site().by_accounts), status


def go_on_to(place: str) -> ResponseReturnValue:
    ours = place.startswith("/") and place[1:2] not in ("/", "\\") and place.isprintable()
    return redirect(place if ours and not place.startswith(("/sign-in", "/sign-out")) else "/", 303)


def _is_our_form() -> bool:
    # A proxy may not pass on the host name that the browser used. The browser's own header then decides.
    ours = request.origin in (None, request.host_url.rstrip("/"))
    ours = ours or request.headers.get("Sec-Fetch-Site") == "same-origin"
    return ours and _same(request.form.get("csrf"), session["csrf"])


def _add_security_headers(response: Response) -> Response:
    response.headers.update(_HEADERS)
    response.headers["Cache-Control"] = "no-cache" if request.endpoint == "static" else "no-store"
    return response


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


def _same(given: str | None, secret: str) -> bool:
    return given is not None and secrets.compare_digest(given.encode(), secret.encode())

"""Signing in and out, and changing one's own password."""

from __future__ import annotations

import math
import secrets

from flask import Blueprint, abort, g, make_response, redirect, render_template, request, session
from flask.typing import ResponseReturnValue
from flask_login import login_user, logout_user
from werkzeug.exceptions import HTTPException, TooManyRequests, Unauthorized

from ocupipe.clinic.accounts import SHORTEST_PASSWORD, Accounts, find_account, is_password_of
from ocupipe.errors import UsageError
from ocupipe.model.accounts import VIEWER, Account
from ocupipe.model.people import Actor, folded
from ocupipe_daemon.web.guard import ANYONE, SignedInUser, ask_to_sign_in, go_on_to, needs
from ocupipe_daemon.web.site import actor, site
from ocupipe_daemon.web.throttle import Attempt
from ocupipe_daemon.web.wording import sentence

pages = Blueprint("signing_in", __name__)


@pages.route("/sign-in", methods=["GET", "POST"])
@needs(ANYONE)
def sign_in() -> ResponseReturnValue:
    place = request.values.get("next", "/")
    if request.method != "POST" or not site().by_accounts:
        return go_on_to(place) if g.role else ask_to_sign_in(place, status=200)
    try:
        account = _authenticate(request.form.get("name", ""), request.form.get("password", ""))
    except HTTPException as refusal:
        response = make_response(ask_to_sign_in(place, refusal.description, refusal.code or 401))
        response.headers.update(refusal.get_headers())
        return response
    _begin_login(account)
    _audit(account, "signed in")
    return go_on_to(place)


@pages.post("/sign-out")
@needs(VIEWER)
def sign_out() -> ResponseReturnValue:
    if g.account:
        _audit(g.account, "signed out")
    _end_login()
    return redirect("/sign-in", 303)


@pages.route("/password", methods=["GET", "POST"])
@needs(VIEWER)
def password() -> ResponseReturnValue:
    account, form = g.account or abort(404, "There are no accounts, so there is no password."), request.form
    if request.method != "POST":
        return _password_page()
    try:
        if form.get("new") != form.get("again"):
            raise UsageError("the two new passwords differ")
        _authenticate(account.name, form.get("password", ""))
        Accounts(site().clinic, actor()).set_password(account.name, form.get("new", ""))
    except Unauthorized:
        return _password_page(problem="The current password is wrong."), 400
    except TooManyRequests as refusal:
        return _password_page(problem=refusal.description), 400
    except UsageError as error:
        return _password_page(problem=sentence(str(error))), 400
    _begin_login(account)
    return _password_page(done="Your password has been changed, and your other logins have ended.")


def _password_page(problem: str | None = None, done: str | None = None) -> str:
    return render_template("password.html", problem=problem, done=done, shortest=SHORTEST_PASSWORD)


def _authenticate(name: str, password: str) -> Account:
    throttle, account = site().throttle, find_account(site().clinic, name)
    attempt = Attempt(folded(name)[:200], request.remote_addr or "", account.password_hash if account else None)
    if wait := math.ceil(throttle.seconds_to_wait(attempt)):
        message = f"There have been too many wrong passwords. Try again in {wait} seconds."
        raise TooManyRequests(message, retry_after=wait)
    if not is_password_of(account, password) or account is None:
        _audit(account, "gave a wrong password")
        raise Unauthorized("The name or the password is wrong.")
    throttle.succeeded(attempt)
    return account


def _audit(account: Account | None, what: str) -> None:
    """A name that belongs to no account is not stored, because it may be a password typed into the wrong field."""
    who = Actor(account.name if account else "an unknown name", account.id if account else None, request.remote_addr)
    site().clinic.audit(who, "account", what)


def _begin_login(account: Account) -> None:
    _end_login()
    session["csrf"] = secrets.token_urlsafe(24)
    login_user(SignedInUser(site().logins.begin(account)))


def _end_login() -> None:
    if g.login:
        site().logins.end(g.login)
        logout_user()
    session.clear()

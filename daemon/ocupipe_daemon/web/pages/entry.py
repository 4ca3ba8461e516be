"""Signing in and out, and changing one's password."""

from __future__ import annotations

import math
import secrets

from flask import Blueprint, abort, g, make_response, redirect, render_template, request, session
from flask.typing import ResponseReturnValue
from flask_login import current_user, login_user, logout_user
from ocupipe.records.auditing import enter
from werkzeug.exceptions import HTTPException, TooManyRequests, Unauthorized

from ocupipe.errors import UsageError
from ocupipe.store.audit import Actor
from ocupipe_daemon.web.accounts import VIEWER, Account, Accounts, check_password, folded
from ocupipe_daemon.web.guard import ANYONE, ask_to_sign_in, go_on_to, needs
from ocupipe_daemon.web.site import actor, site
from ocupipe_daemon.web.wording import sentence

pages = Blueprint("entry", __name__)


@pages.route("/sign-in", methods=["GET", "POST"])
@needs(ANYONE)
def sign_in() -> ResponseReturnValue:
    place = request.values.get("next", "/")
    if request.method != "POST" or not site().by_accounts:
        return go_on_to(place) if g.role else ask_to_sign_in(place, status=200)
    try:
        account = _proven(request.form.get("name", ""), request.form.get("password", ""))
    except HTTPException as refusal:
        response = make_response(ask_to_sign_in(place, refusal.description, refusal.code or 401))
        response.headers.update(refusal.get_headers())
        return response
    _begin(account)
    _enter(account, "signed in")
    return go_on_to(place)


def _proven(name: str, password: str) -> Account:
    own, tried = site(), (folded(name)[:200], request.remote_addr or "")
    if wait := math.ceil(own.guesses.seconds_to_wait(*tried)):
        raise TooManyRequests(f"There have been too many wrong passwords. Try again in {wait} s.", retry_after=wait)
    account, right = check_password(own.records.database, name, password)
    if not (account and right):
        _enter(account, "gave a wrong password")
        raise Unauthorized("The name or the password is wrong.")
    own.guesses.forgive(*tried)
    return account


def _enter(account: Account | None, what: str) -> None:
    """A name that is no account's is not kept: it may be a password in the wrong field."""
    who = Actor(account.name if account else "an unknown name", account.id if account else None, request.remote_addr)
    enter(site().records, who, "account", what, [(None, None)])


def _begin(account: Account) -> None:
    _end()
    session["csrf"] = secrets.token_urlsafe(24)
    login_user(site().logins.begin(account))


def _end() -> None:
    if g.account:
        site().logins.end(current_user)
        logout_user()
    session.clear()


@pages.post("/sign-out")
@needs(VIEWER)
def sign_out() -> ResponseReturnValue:
    if g.account:
        _enter(g.account, "signed out")
    _end()
    return redirect("/sign-in", 303)


@pages.route("/password", methods=["GET", "POST"])
@needs(VIEWER)
def password() -> ResponseReturnValue:
    account, form = g.account or abort(404, "There are no accounts, so there is no password."), request.form
    if request.method != "POST":
        return render_template("password.html")
    try:
        if form.get("new") != form.get("again"):
            raise UsageError("the two new passwords differ")
        _proven(account.name, form.get("password", ""))
        Accounts(site().records.database, actor()).set_password(account.name, form.get("new", ""))
    except HTTPException as refusal:
        return render_template("password.html", problem=refusal.description), 400
    except UsageError as error:
        return render_template("password.html", problem=sentence(str(error))), 400
    _begin(account)
    return render_template("password.html", done="Your password is changed, and your other logins have ended.")

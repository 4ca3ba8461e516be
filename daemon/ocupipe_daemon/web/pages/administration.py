"""An admin's pages: the accounts, and the audit trail."""

from __future__ import annotations

from flask import Blueprint, abort, g, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from ocupipe.records.filters import Condition
from ocupipe.records.reading import joined

from ocupipe.errors import UsageError
from ocupipe.model.identity import plain_text
from ocupipe_daemon.web.accounts import ADMIN, ROLES, SHORTEST_PASSWORD, Accounts, folded
from ocupipe_daemon.web.guard import needs
from ocupipe_daemon.web.site import actor, site
from ocupipe_daemon.web.wording import sentence

pages = Blueprint("administration", __name__)
_ENTRIES_PER_PAGE = 100
_DONE = {"add": "The account is made.", "role": "The role is changed.", "remove": "The account is removed."}
_DONE["password"] = "The password is changed, and that account's logins have ended."


@pages.route("/accounts", methods=["GET", "POST"])
@needs(ADMIN)
def accounts() -> ResponseReturnValue:
    if not g.account:
        abort(404, "There are no accounts yet. Make the first with `ocupipe users add NAME --role admin`.")
    book, problem = Accounts(site().records.database, actor()), None
    if request.method == "POST":
        try:
            return redirect(url_for(".accounts", done=_change(book)), 303)
        except UsageError as error:
            problem = sentence(str(error))
    shown = {"accounts": book.all(), "roles": ROLES, "shortest": SHORTEST_PASSWORD, "problem": problem}
    done = None if problem else _DONE.get(request.args.get("done", ""))
    return render_template("accounts.html", done=done, **shown), 400 if problem else 200


def _change(book: Accounts) -> str:
    action, name, role, password = (request.form.get(each, "") for each in ("action", "name", "role", "password"))
    if action == "add":
        book.add(name, role, password)
    elif folded(name) == folded(g.account.name):  # so that one admin always remains
        raise UsageError("your own account is changed by another admin, or with `ocupipe users`")
    elif action == "role":
        book.set_role(name, role)
    elif action == "password":
        book.set_password(name, password)
    elif action == "remove":
        book.remove(name)
    else:
        raise UsageError("the form names no action")
    return action


@pages.get("/audit")
@needs(ADMIN)
def audit() -> ResponseReturnValue:
    wanted = {name: value for name in ("patient", "who") if (value := plain_text(request.args.get(name, "")))}
    conditions: list[Condition] = [(f"{name} = ?", [value]) for name, value in wanted.items()]
    if before := request.args.get("before", "")[:18]:
        conditions.append(("id < ?", [int(before) if before.isdecimal() else 0]))
    where, values = joined(conditions)
    sql = f"SELECT * FROM audit WHERE {where} ORDER BY id DESC LIMIT {_ENTRIES_PER_PAGE + 1}"
    entries = list(site().records.query(sql, values))
    if "patient" in wanted and entries:
        site().saw("the audit trail", [(wanted["patient"], None)])
    more = len(entries) > _ENTRIES_PER_PAGE
    return render_template("audit.html", entries=entries[:_ENTRIES_PER_PAGE], more=more, wanted=wanted)

"""An admin's pages: the accounts, and the audit trail."""

from __future__ import annotations

from datetime import date

from flask import Blueprint, abort, g, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from ocupipe.clinic.accounts import SHORTEST_PASSWORD, Accounts
from ocupipe.clinic.audit_trail import read_audit_trail
from ocupipe.errors import UsageError, unknown
from ocupipe.model.accounts import ADMIN, ROLES
from ocupipe.model.audit import AuditAction, AuditFilter, Concerning
from ocupipe.model.identity import plain_text
from ocupipe.model.people import folded
from ocupipe_daemon.web.guard import needs
from ocupipe_daemon.web.site import actor, site
from ocupipe_daemon.web.wording import sentence

pages = Blueprint("administration", __name__)
_ENTRIES_PER_PAGE = 100
_DONE = {
    "add": "The account has been added.",
    "role": "The role has been changed.",
    "password": "The password has been changed, and that account's logins have ended.",
    "remove": "The account has been removed.",
}
_AUDIT_ACTIONS: dict[AuditAction, str] = {
    "saw": "Saw",
    "changed": "Changed",
    "exported": "Exported or sent",
    "account": "Logins and accounts",
}
_AUDIT_FILTERS = ("patient", "who", "action", "since", "until", "lists")


@pages.route("/accounts", methods=["GET", "POST"])
@needs(ADMIN)
def accounts() -> ResponseReturnValue:
    if not g.account:
        abort(404, "There are no accounts yet. Add the first with this command: ocupipe users add NAME --role admin")
    clinic_accounts, problem = Accounts(site().clinic, actor()), None
    if request.method == "POST":
        try:
            return redirect(url_for(".accounts", done=_change_account(clinic_accounts)), 303)
        except UsageError as error:
            problem = sentence(str(error))
    page = render_template(
        "accounts.html",
        accounts=clinic_accounts.all(),
        roles=ROLES,
        shortest_password=SHORTEST_PASSWORD,
        refused=request.form if request.form.get("action") == "add" else {},
        problem=problem,
        done=_DONE.get(request.args.get("done", "")),
    )
    return page, 400 if problem else 200


def _change_account(clinic_accounts: Accounts) -> str:
    action, name, role, password = (request.form.get(each, "") for each in ("action", "name", "role", "password"))
    if action == "add":
        clinic_accounts.add(name, role, password)
    elif folded(name) == folded(g.account.name):
        raise UsageError("you cannot change your own account here; ask another admin")
    elif action == "role":
        clinic_accounts.set_role(name, role)
    elif action == "password":
        clinic_accounts.set_password(name, password)
    elif action == "remove":
        clinic_accounts.remove(name)
    else:
        raise UsageError("the form names no action")
    return action


@pages.get("/audit")
@needs(ADMIN)
def audit() -> ResponseReturnValue:
    chosen = {name: value for name in _AUDIT_FILTERS if (value := plain_text(request.args.get(name, "")))}
    before = request.args.get("before", "")[:18]
    entries = read_audit_trail(
        site().clinic,
        _audit_filter(chosen),
        actor().name,
        int(before) if before.isdecimal() else None,
        _ENTRIES_PER_PAGE + 1,
    )
    shown = entries[:_ENTRIES_PER_PAGE]
    if any(entry.concerning.patient == chosen.get("patient", "") for entry in shown):
        site().saw("the audit trail", [Concerning(chosen["patient"])])
    return render_template(
        "audit.html", entries=shown, has_older=len(entries) > len(shown), chosen=chosen, actions=_AUDIT_ACTIONS
    )


def _audit_filter(chosen: dict[str, str]) -> AuditFilter:
    action = next((each for each in _AUDIT_ACTIONS if each == chosen.get("action")), None)
    if action is None and "action" in chosen:
        raise UsageError(unknown("action", chosen["action"], _AUDIT_ACTIONS))
    return AuditFilter(
        patient=chosen.get("patient"),
        who=chosen.get("who"),
        action=action,
        since=_day(chosen.get("since")),
        until=_day(chosen.get("until")),
        with_lists="lists" in chosen,
    )


def _day(text: str | None) -> date | None:
    if text is None:
        return None
    try:
        day = date.fromisoformat(text)
    except ValueError:
        raise UsageError(f"{text!r} is not a day; write it as 2026-03-01 (year, month, day)") from None
    # Windows cannot convert local times outside this range, and no entry lies outside it.
    return min(max(day, date(1971, 1, 1)), date(2999, 1, 1))

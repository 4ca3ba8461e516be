"""The server's state outside the database, and the user who made the current request."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterable

from flask import current_app, g, request, session

from ocupipe.clinic import Clinic
from ocupipe.clinic.accounts import any_account
from ocupipe.clinic.health import refuse_config
from ocupipe.clinic.logins import Logins
from ocupipe.config import load_config
from ocupipe.errors import UsageError
from ocupipe.files import signature
from ocupipe.model.accounts import VIEWER
from ocupipe.model.audit import Concerning
from ocupipe.model.people import Actor
from ocupipe_daemon.health import STOPPED, is_running, read_problems
from ocupipe_daemon.web.exposure import Exposure
from ocupipe_daemon.web.presence import Presence
from ocupipe_daemon.web.throttle import LoginThrottle

_LONGEST_NAME = 100
_SECONDS_BETWEEN_HEALTH_CHECKS = 10
_SECONDS_BETWEEN_EQUAL_AUDIT_ENTRIES = 600


class Site:
    def __init__(self, clinic: Clinic, token: str | None, exposure: Exposure) -> None:
        self.clinic, self.token, self.exposure = clinic, token, exposure
        self.logins = Logins(clinic)
        self.throttle = LoginThrottle()
        self.presence = Presence()
        self._by_accounts, self._config_stamp = exposure.to_network, ""
        self._problems: list[str] = []
        self._checked_at = self._audited_since = float("-inf")
        self._audited: dict[tuple[Actor, Concerning], set[str]] = {}
        self._following = threading.Lock()

    @property
    def by_accounts(self) -> bool:
        """Once true it stays so: removing the last account must not open the pages to everyone."""
        self._by_accounts = self._by_accounts or any_account(self.clinic)
        return self._by_accounts

    def follow_config(self) -> None:
        """Apply the config file if it has changed. One that cannot be used turns health red, and the pages stay up."""
        clinic, file = self.clinic, self.clinic.config.source.file
        if file is None:
            return
        with self._following:
            try:
                stamp = signature(file.stat())
            except OSError:
                stamp = "missing"
            if stamp == self._config_stamp:
                return
            try:
                config = load_config(file, required=True)
                if config != clinic.config and config.database == clinic.config.database:
                    clinic.follow(config)
            except UsageError as error:
                refuse_config(clinic.config, str(error))
            self._config_stamp, self._checked_at = stamp, float("-inf")

    def problems(self, *, afresh: bool) -> list[str]:
        """Return the problems that `ocupipe status` shows. A check may take seconds, so only `afresh` makes one."""
        if afresh and time.monotonic() - self._checked_at > _SECONDS_BETWEEN_HEALTH_CHECKS:
            self._checked_at = time.monotonic()
            self._problems = read_problems(self.clinic.config)
        others = [problem for problem in self._problems if problem != STOPPED]
        return others if is_running(self.clinic.config) else [STOPPED, *others]

    def saw(self, what: str, concerning: Iterable[Concerning], *, as_part: bool = False) -> None:
        """Add to the audit trail that the user saw something, at most once in ten minutes.

        What is shown `as_part` of a page, such as an image, is not entered if the page itself was.
        """
        if time.monotonic() - self._audited_since > _SECONDS_BETWEEN_EQUAL_AUDIT_ENTRIES:
            self._audited, self._audited_since = {}, time.monotonic()
        who = actor()
        audited = {each: self._audited.setdefault((who, each), set()) for each in concerning}
        if new := [each for each, seen in audited.items() if not (seen if as_part else what in seen)]:
            self.clinic.audit(who, "saw", what, new)
        for each in new:
            audited[each].add(what)


def site() -> Site:
    own: Site = current_app.extensions["site"]
    return own


def actor() -> Actor:
    """Without accounts, the name is the one last typed into a form."""
    if account := g.get("account"):
        return Actor(account.name, account.id, request.remote_addr)
    return Actor(session.get("reviewer") or "someone at this computer", None, request.remote_addr)


def reviewing_actor() -> Actor:
    """Return the person who sent this form. With accounts, a typed name is ignored."""
    if not g.get("account"):
        name = request.form.get("reviewer", "").strip()
        if len(name) > _LONGEST_NAME:
            raise UsageError(f"your name must have at most {_LONGEST_NAME} characters")
        session["reviewer"] = name
        return Actor(session["reviewer"], None, request.remote_addr)
    return actor()


def possible_reader() -> str | None:
    """The user's name, if the user may make a second reading and so must not see a first one. A viewer cannot."""
    return None if g.get("role") == VIEWER else actor().name

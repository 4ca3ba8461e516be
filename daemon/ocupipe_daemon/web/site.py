"""What one server knows beside the database, and who is asking."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterable
from contextlib import suppress

from flask import current_app, g, request, session
from ocupipe.records.auditing import enter

from ocupipe.config import load_config
from ocupipe.errors import UsageError
from ocupipe.files import signature
from ocupipe.records import Records
from ocupipe.store.audit import Actor, Whom
from ocupipe_daemon.health import STOPPED, is_running, read_problems
from ocupipe_daemon.web.accounts import any_account
from ocupipe_daemon.web.exposure import Exposure
from ocupipe_daemon.web.guessing import Guesses
from ocupipe_daemon.web.logins import Logins
from ocupipe_daemon.web.presence import Presence

_SECONDS_BETWEEN_HEALTH_CHECKS = 10
_SECONDS_OF_ONE_LOOK = 600


class Site:
    def __init__(self, records: Records, token: str | None, exposure: Exposure) -> None:
        self.records, self.token, self.exposure = records, token, exposure
        self.logins, self.guesses, self.presence = Logins(records), Guesses(), Presence()
        self._by_accounts, self._config_stamp = exposure.to_network, ""
        self._problems: list[str] = []
        self._checked_at = self._looks_since = float("-inf")
        self._looks: dict[tuple[Actor, Whom], set[str]] = {}
        self._following = threading.Lock()

    @property
    def by_accounts(self) -> bool:
        """Once true it stays so: removing the last account must not open the pages to everyone."""
        self._by_accounts = self._by_accounts or any_account(self.records.database)
        return self._by_accounts

    def follow_config(self) -> None:
        records, file = self.records, self.records.config.source.file
        # A config that is being edited must not take the pages down.
        with self._following, suppress(UsageError, OSError):
            if file and (stamp := signature(file.stat())) != self._config_stamp:
                config = load_config(file)
                if config != records.config and config.database == records.config.database:
                    records.follow(config)
                self._config_stamp = stamp

    def problems(self, *, afresh: bool) -> list[str]:
        """Those of `ocupipe status`. Looking at a folder may take seconds, so a page does not wait for it."""
        if afresh and time.monotonic() - self._checked_at > _SECONDS_BETWEEN_HEALTH_CHECKS:
            self._checked_at = time.monotonic()
            self._problems = read_problems(self.records.config)
        others = [problem for problem in self._problems if problem != STOPPED]
        return others if is_running(self.records.config) else [STOPPED, *others]

    def saw(self, what: str, concerned: Iterable[Whom], *, as_part: bool = False) -> None:
        """Enter a look in the audit trail, once in some minutes. A picture is mostly `as_part` of a page."""
        if time.monotonic() - self._looks_since > _SECONDS_OF_ONE_LOOK:
            self._looks, self._looks_since = {}, time.monotonic()
        who = actor()
        looks = {whom: self._looks.setdefault((who, whom), set()) for whom in concerned}
        if new := [whom for whom, seen in looks.items() if not (seen if as_part else what in seen)]:
            enter(self.records, who, "saw", what, new)
        for whom in new:
            looks[whom].add(what)


def site() -> Site:
    own: Site = current_app.extensions["site"]
    return own


def actor() -> Actor:
    """Without accounts, the name is the one last typed into a form."""
    if account := g.get("account"):
        return Actor(account.name, account.id, request.remote_addr)
    return Actor(session.get("reviewer") or "someone at this computer", None, request.remote_addr)


def reviewing_actor() -> Actor:
    """Whoever sends this form. A typed name cannot stand in for an account's."""
    if not g.get("account"):
        session["reviewer"] = request.form.get("reviewer", "").strip()[:100]
        return Actor(session["reviewer"], None, request.remote_addr)
    return actor()

"""Logins. They are stored in the database, so they survive a restart, and an ended login's cookie is worthless."""

from __future__ import annotations

import secrets
import time

from ocupipe.clinic.session import Clinic
from ocupipe.model.accounts import Account, Login
from ocupipe.store import accounts
from ocupipe.store.settings import keyed_hash

_WRITES_PER_IDLE_TIME = 60


class Logins:
    def __init__(self, clinic: Clinic) -> None:
        self._clinic = clinic

    @property
    def _idle_seconds(self) -> float:
        return 60 * self._clinic.config.grading.idle_minutes

    def cookie_key(self) -> bytes:
        """Knowing this key admits nobody, because a cookie must also hold a login's secret or the token."""
        with self._clinic.database.reading() as transaction:
            return keyed_hash(transaction, "cookies")

    def begin(self, account: Account) -> Login:
        login = Login(secrets.token_urlsafe(32), account, time.time())
        with self._clinic.writing() as transaction:
            accounts.delete_idle_logins(transaction, login.active_at - self._idle_seconds)
            accounts.add_login(transaction, login)
        return login

    def find(self, secret: str) -> Login | None:
        with self._clinic.database.reading() as transaction:
            return accounts.find_login(transaction, secret, time.time() - self._idle_seconds)

    def keep_alive(self, login: Login) -> None:
        if time.time() - login.active_at > self._idle_seconds / _WRITES_PER_IDLE_TIME:
            with self._clinic.writing() as transaction:
                accounts.set_login_activity(transaction, login, time.time())

    def end(self, login: Login) -> None:
        with self._clinic.writing() as transaction:
            accounts.delete_login(transaction, login)

"""Logins. They are kept in the database, so they outlast a restart, and end there whatever a cookie still says."""

from __future__ import annotations

import hashlib
import secrets
import time
from dataclasses import dataclass

from flask_login import UserMixin
from ocupipe.store.visit_schema import accounts, logins
from sqlalchemy import delete, insert, select, update

from ocupipe.records import Records
from ocupipe_daemon.web.accounts import Account

_WRITES_PER_IDLE_TIME = 60


@dataclass(eq=False)
class Login(UserMixin):  # type: ignore[misc]
    secret: str
    account: Account
    active_at: float

    def get_id(self) -> str:
        return self.secret


def _hash(secret: str) -> str:
    """So that a backup holds nothing with which to sign in."""
    return hashlib.sha256(secret.encode()).hexdigest()


class Logins:
    def __init__(self, records: Records) -> None:
        self._records = records

    @property
    def _idle_seconds(self) -> float:
        return 60 * self._records.config.grading.idle_minutes

    def begin(self, account: Account) -> Login:
        login = Login(secrets.token_urlsafe(32), account, time.time())
        with self._records.database.writing() as connection:
            connection.execute(delete(logins).where(logins.c.active_at < login.active_at - self._idle_seconds))
            row = {"secret_hash": _hash(login.secret), "account_id": account.id, "active_at": login.active_at}
            connection.execute(insert(logins), row)
        return login

    def find(self, secret: str) -> Login | None:
        query = select(accounts, logins.c.active_at).join_from(logins, accounts)
        query = query.where(logins.c.secret_hash == _hash(secret), accounts.c.folded_name.is_not(None))
        with self._records.database.reading() as connection:
            row = connection.execute(query.where(logins.c.active_at >= time.time() - self._idle_seconds)).first()
        return Login(secret, Account(row.id, row.name, row.role), row.active_at) if row else None

    def keep_alive(self, login: Login) -> None:
        if time.time() - login.active_at > self._idle_seconds / _WRITES_PER_IDLE_TIME:
            own = logins.c.secret_hash == _hash(login.secret)
            with self._records.database.writing() as connection:
                connection.execute(update(logins).where(own).values(active_at=time.time()))

    def end(self, login: Login) -> None:
        with self._records.database.writing() as connection:
            connection.execute(delete(logins).where(logins.c.secret_hash == _hash(login.secret)))

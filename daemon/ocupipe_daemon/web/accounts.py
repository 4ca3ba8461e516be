"""Accounts, their roles and their passwords."""

from __future__ import annotations

import threading
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

from argon2 import PasswordHasher
from argon2.exceptions import InvalidHashError, VerificationError
from ocupipe.store.visit_schema import accounts, logins
from sqlalchemy import Connection, delete, insert, select, update

from ocupipe.errors import UsageError, unknown
from ocupipe.store.audit import Actor, add_entries
from ocupipe.store.database import Database, now

VIEWER, GRADER, ADMIN = ROLES = ("viewer", "grader", "admin")
"""Each may do all that those before it may."""
SHORTEST_PASSWORD, _LONGEST_PASSWORD, _LONGEST_NAME = 8, 1000, 100
_PRESENT = select(accounts).where(accounts.c.folded_name.is_not(None))
_hasher = PasswordHasher()
_hashing = threading.Semaphore(2)  # each takes 64 MB


class Account(NamedTuple):
    id: int
    name: str
    role: str


def folded(name: str) -> str:
    """Names that a reader would take for one are one."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def any_account(database: Database) -> bool:
    with database.reading() as connection:
        return connection.execute(_PRESENT.limit(1)).first() is not None


def check_password(database: Database, name: str, password: str) -> tuple[Account | None, bool]:
    """The account of that name, and whether this is its password. It takes as long if there is none."""
    with database.reading() as connection:
        row = connection.execute(_PRESENT.where(accounts.c.folded_name == folded(name))).first()
    account = Account(row.id, row.name, row.role) if row else None
    try:
        with _hashing:
            _hasher.verify(row.password_hash if row else _decoy(), _as_bytes(password))
    except (VerificationError, InvalidHashError):
        return account, False
    return account, account is not None


@cache
def _decoy() -> str:
    return _hasher.hash("")


def _as_bytes(password: str) -> bytes:
    """The same, whichever way a keyboard composes its accents."""
    return unicodedata.normalize("NFKC", password).encode(errors="replace")


def _hashed(password: str) -> str:
    if not SHORTEST_PASSWORD <= len(password) <= _LONGEST_PASSWORD:
        raise UsageError(f"a password must have from {SHORTEST_PASSWORD} to {_LONGEST_PASSWORD} characters")
    with _hashing:
        return _hasher.hash(_as_bytes(password))


def _known_role(role: str) -> str:
    if role not in ROLES:
        raise UsageError(unknown("role", role, ROLES))
    return role


class Accounts:
    """Each change is entered in the audit trail as `by`'s."""

    def __init__(self, database: Database, by: Actor) -> None:
        self._database, self._by = database, by

    def all(self) -> list[Account]:
        with self._database.reading() as connection:
            rows = connection.execute(_PRESENT.order_by(accounts.c.folded_name))
            return [Account(row.id, row.name, row.role) for row in rows]

    def add(self, name: str, role: str, password: str) -> None:
        name = unicodedata.normalize("NFC", name.strip())
        if not (name.isprintable() and 0 < len(name) <= _LONGEST_NAME):
            raise UsageError(f"an account's name must be one line of 1 to {_LONGEST_NAME} characters")
        row = {"name": name, "folded_name": folded(name), "role": _known_role(role), "password_hash": _hashed(password)}
        with self._database.writing() as connection:
            if connection.execute(_PRESENT.where(accounts.c.folded_name == folded(name))).first():
                raise UsageError(f"there is already an account called {name!r}")
            connection.execute(insert(accounts), row | {"made_at": now()})
            add_entries(connection, self._by, "account", f"added {name} as {role}")

    def set_role(self, name: str, role: str) -> None:
        with self._changing(name, f"made {name} {_known_role(role)}") as (connection, account_id):
            connection.execute(update(accounts).where(accounts.c.id == account_id).values(role=role))

    def set_password(self, name: str, password: str) -> None:
        self._shut_out(name, f"gave {name} a new password", password_hash=_hashed(password))

    def remove(self, name: str) -> None:
        self._shut_out(name, f"removed {name}", password_hash=None, folded_name=None)

    def _shut_out(self, name: str, what: str, **values: str | None) -> None:
        with self._changing(name, what) as (connection, account_id):
            connection.execute(update(accounts).where(accounts.c.id == account_id).values(values))
            connection.execute(delete(logins).where(logins.c.account_id == account_id))

    @contextmanager
    def _changing(self, name: str, what: str) -> Iterator[tuple[Connection, int]]:
        with self._database.writing() as connection:
            present = {row.folded_name: row for row in connection.execute(_PRESENT)}
            if folded(name) not in present:
                raise UsageError(unknown("account", name, [row.name for row in present.values()]))
            yield connection, present[folded(name)].id
            add_entries(connection, self._by, "account", what)

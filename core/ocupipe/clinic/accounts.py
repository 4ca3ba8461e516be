"""Adding, changing and removing accounts, and checking their passwords."""

from __future__ import annotations

import threading
import unicodedata
from functools import cache

from argon2 import PasswordHasher
from argon2.exceptions import InvalidHashError, VerificationError

from ocupipe.clinic.session import Clinic
from ocupipe.errors import UsageError, unknown
from ocupipe.model.accounts import ADMIN, ROLES, Account
from ocupipe.model.people import Actor
from ocupipe.store import Transaction, accounts
from ocupipe.store.audit import add_entries

SHORTEST_PASSWORD, _LONGEST_PASSWORD, _LONGEST_NAME = 8, 1000, 100
_hasher = PasswordHasher()
_hashing = threading.Semaphore(2)  # each hash takes 64 MB of memory


def any_account(clinic: Clinic) -> bool:
    with clinic.database.reading() as transaction:
        return accounts.has_accounts(transaction)


def find_account(clinic: Clinic, name: str) -> Account | None:
    with clinic.database.reading() as transaction:
        return accounts.account_named(transaction, name)


def is_password_of(account: Account | None, password: str) -> bool:
    """The check takes as long if there is no account, so that its duration does not reveal who has one."""
    try:
        with _hashing:
            _hasher.verify(account.password_hash if account else _decoy_hash(), _normalised(password))
    except (VerificationError, InvalidHashError):
        return False
    return account is not None


class Accounts:
    """Each change is entered in the audit trail under the name of `actor`."""

    def __init__(self, clinic: Clinic, actor: Actor) -> None:
        self._clinic, self._actor = clinic, actor

    def all(self) -> list[Account]:
        with self._clinic.database.reading() as transaction:
            return accounts.all_accounts(transaction)

    def add(self, name: str, role: str, password: str) -> None:
        name = unicodedata.normalize("NFC", name.strip())
        if not (name.isprintable() and 0 < len(name) <= _LONGEST_NAME):
            raise UsageError(f"an account's name must be one line of 1 to {_LONGEST_NAME} characters")
        _check_role(role)
        password_hash = _hashed(password)
        with self._clinic.writing() as transaction:
            if accounts.account_named(transaction, name):
                raise UsageError(f"there is already an account called {name!r}")
            accounts.add_account(transaction, name, role, password_hash)
            add_entries(transaction, self._actor, "account", f"added {name} as {role}")

    def set_role(self, name: str, role: str) -> None:
        _check_role(role)
        with self._clinic.writing() as transaction:
            account = _existing(transaction, name)
            if role != ADMIN:
                _check_an_admin_remains(account, accounts.all_accounts(transaction))
            accounts.set_role(transaction, account, role)
            add_entries(transaction, self._actor, "account", f"changed the role of {account.name} to {role}")

    def set_password(self, name: str, password: str) -> None:
        """This ends the account's logins."""
        password_hash = _hashed(password)
        with self._clinic.writing() as transaction:
            account = _existing(transaction, name)
            accounts.set_password_hash(transaction, account, password_hash)
            add_entries(transaction, self._actor, "account", f"set a new password for {account.name}")

    def remove(self, name: str) -> None:
        """The only admin can be removed only as the very last account."""
        with self._clinic.writing() as transaction:
            account, present = _existing(transaction, name), accounts.all_accounts(transaction)
            if len(present) > 1:
                _check_an_admin_remains(account, present)
            accounts.remove_account(transaction, account)
            add_entries(transaction, self._actor, "account", f"removed {account.name}")


def _existing(transaction: Transaction, name: str) -> Account:
    account = accounts.account_named(transaction, name)
    if account is None:
        raise UsageError(unknown("account", name, [each.name for each in accounts.all_accounts(transaction)]))
    return account


def _check_an_admin_remains(leaving: Account, present: list[Account]) -> None:
    if [each for each in present if each.role == ADMIN] == [leaving]:
        raise UsageError(f"{leaving.name} is the only admin; give another account the role admin first")


def _check_role(role: str) -> None:
    if role not in ROLES:
        raise UsageError(unknown("role", role, ROLES))


@cache
def _decoy_hash() -> str:
    return _hasher.hash("")


def _normalised(password: str) -> bytes:
    """Keyboards compose accents in different ways, and all of them must give the same password."""
    return unicodedata.normalize("NFKC", password).encode(errors="replace")


def _hashed(password: str) -> str:
    if not SHORTEST_PASSWORD <= len(password) <= _LONGEST_PASSWORD:
        raise UsageError(f"a password must have from {SHORTEST_PASSWORD} to {_LONGEST_PASSWORD} characters")
    with _hashing:
        return _hasher.hash(_normalised(password))

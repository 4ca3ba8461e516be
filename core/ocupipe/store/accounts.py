"""Stores and loads accounts and logins."""

from __future__ import annotations

import hashlib

from sqlalchemy import Connection

from ocupipe.model.accounts import Account, Login
from ocupipe.model.people import folded
from ocupipe.store.database import Row, fetch, fetch_value, now


def _account(row: Row) -> Account:
    return Account(row.id, row.name, row.role, row.password_hash)


def has_accounts(connection: Connection) -> bool:
    return bool(fetch_value(connection, "SELECT 1 FROM accounts WHERE folded_name IS NOT NULL LIMIT 1"))


def all_accounts(connection: Connection) -> list[Account]:
    rows = fetch(connection, "SELECT * FROM accounts WHERE folded_name IS NOT NULL ORDER BY folded_name")
    return [_account(row) for row in rows]


def account_named(connection: Connection, name: str) -> Account | None:
    rows = fetch(connection, "SELECT * FROM accounts WHERE folded_name = ?", folded(name))
    return _account(rows[0]) if rows else None


def add_account(connection: Connection, name: str, role: str, password_hash: str) -> None:
    sql = "INSERT INTO accounts (name, folded_name, role, password_hash, made_at) VALUES (?, ?, ?, ?, ?)"
    fetch(connection, sql, name, folded(name), role, password_hash, now())


def set_role(connection: Connection, account: Account, role: str) -> None:
    fetch(connection, "UPDATE accounts SET role = ? WHERE id = ?", role, account.id)


def set_password_hash(connection: Connection, account: Account, password_hash: str | None) -> None:
    """This also ends the account's logins."""
    fetch(connection, "UPDATE accounts SET password_hash = ? WHERE id = ?", password_hash, account.id)
    fetch(connection, "DELETE FROM logins WHERE account_id = ?", account.id)


def remove_account(connection: Connection, account: Account) -> None:
    """The row remains, because reviews and signatures refer to it."""
    set_password_hash(connection, account, None)
    fetch(connection, "UPDATE accounts SET folded_name = NULL WHERE id = ?", account.id)


def _secret_hash(secret: str) -> str:
    """Only this is stored, so that a backup holds nothing with which to sign in."""
    return hashlib.sha256(secret.encode()).hexdigest()


def add_login(connection: Connection, login: Login) -> None:
    sql = "INSERT INTO logins (secret_hash, account_id, active_at) VALUES (?, ?, ?)"
    fetch(connection, sql, _secret_hash(login.secret), login.account.id, login.active_at)


def find_login(connection: Connection, secret: str, active_since: float) -> Login | None:
    sql = """SELECT a.*, l.active_at FROM logins l JOIN accounts a ON a.id = l.account_id
        WHERE l.secret_hash = ? AND l.active_at >= ? AND a.folded_name IS NOT NULL"""
    rows = fetch(connection, sql, _secret_hash(secret), active_since)
    return Login(secret, _account(rows[0]), rows[0].active_at) if rows else None


def set_login_activity(connection: Connection, login: Login, active_at: float) -> None:
    fetch(connection, "UPDATE logins SET active_at = ? WHERE secret_hash = ?", active_at, _secret_hash(login.secret))


def delete_login(connection: Connection, login: Login) -> None:
    fetch(connection, "DELETE FROM logins WHERE secret_hash = ?", _secret_hash(login.secret))


def delete_idle_logins(connection: Connection, active_since: float) -> None:
    fetch(connection, "DELETE FROM logins WHERE active_at < ?", active_since)

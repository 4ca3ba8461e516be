"""Who may log in now, to be carried over to an earlier state of the database."""

from __future__ import annotations

import sqlite3
from collections.abc import Sequence

from sqlalchemy import Connection

Account = tuple[str, str, str, str, str]
_COLUMNS = "name, folded_name, role, password_hash, made_at"


def read_accounts(connection: sqlite3.Connection) -> list[Account] | None:
    """None if the database has never had any, as a new one in a lost clinic's place has not."""
    run = connection.execute
    if not (run("PRAGMA table_info(accounts)").fetchone() and run("SELECT 1 FROM accounts").fetchone()):
        return None
    return run(f"SELECT {_COLUMNS} FROM accounts WHERE folded_name IS NOT NULL").fetchall()


def carry_over_accounts(connection: Connection, present: Sequence[Account] | None) -> None:
    """Everyone logs in afresh. An account that is not `present` keeps only its name, for what it signed."""
    run = connection.exec_driver_sql
    run("DELETE FROM logins")
    if present is None:
        return
    run("UPDATE accounts SET password_hash = NULL")
    for account in present:
        run(
            f"INSERT INTO accounts ({_COLUMNS}) VALUES (?, ?, ?, ?, ?) "
            "ON CONFLICT (folded_name) DO UPDATE SET role = excluded.role, password_hash = excluded.password_hash",
            account,
        )
    run("UPDATE accounts SET folded_name = NULL WHERE password_hash IS NULL")

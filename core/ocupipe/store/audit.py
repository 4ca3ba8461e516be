"""The audit trail: who saw, changed or exported which patient."""

from __future__ import annotations

import getpass
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, Self

from sqlalchemy import Connection

from ocupipe.store.database import now

Action = Literal["saw", "changed", "exported", "account"]
Whom = tuple[str | None, int | None]
"""A patient and a capture, as far as they are known."""
# A reading is entered in a later transaction, and must not bring back someone who was erased in between.
_ADD = """
INSERT INTO audit_entries (time, who, account_id, address, action, what, patient, capture_id)
VALUES (?1, ?2, ?3, ?4, ?5, ?6, CASE
    WHEN ?5 = 'changed' OR EXISTS (SELECT 1 FROM captures WHERE patient = ?7)
    OR EXISTS (SELECT 1 FROM signatures WHERE patient = ?7) THEN ?7
END, (SELECT id FROM captures WHERE id = ?8))
"""


@dataclass(frozen=True)
class Actor:
    """Without an account, the name is only what was typed. `address` is that of the browser, if there is one."""

    name: str
    account_id: int | None = None
    address: str | None = None

    @classmethod
    def at_terminal(cls) -> Self:
        try:
            return cls(getpass.getuser())
        except (OSError, KeyError, ImportError):  # a user that the system has no name for
            return cls("unknown")


def add_entries(
    connection: Connection, actor: Actor, action: Action, what: str, whom: Iterable[Whom] = ((None, None),)
) -> None:
    """`what` must hold nothing of the patient, as it outlasts their erasure."""
    entry = now(), actor.name, actor.account_id, actor.address, action, what
    if rows := [(*entry, *each) for each in dict.fromkeys(whom)]:
        connection.exec_driver_sql(_ADD, rows)

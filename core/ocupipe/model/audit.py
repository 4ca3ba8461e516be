"""Entries of the audit trail."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import date
from typing import Literal, NamedTuple

from ocupipe.model.results import Result

AuditAction = Literal["saw", "changed", "exported", "account"]
IN_A_LIST = "in a list"
"""The `what` of an entry which says that somebody saw a patient as a row of a list."""


class Concerning(NamedTuple):
    """What an entry is about, as far as that is known."""

    patient: str | None = None
    visit_day: str | None = None
    capture_id: int | None = None

    @classmethod
    def result(cls, result: Result) -> Concerning:
        """The result's patient and visit or, if it has no patient, its capture."""
        if result.patient is None:
            return cls(capture_id=result.capture.id)
        return cls(result.patient, result.day if result.visit_id else None)


@dataclass(frozen=True)
class AuditEntry:
    id: int
    time: str
    who: str
    account_id: int | None
    address: str | None
    """None for a command."""
    action: AuditAction
    what: str
    concerning: Concerning


@dataclass(frozen=True)
class AuditFilter:
    """Which entries to show. A field that is None does not filter."""

    patient: str | None = None
    """The start of a patient's ID."""
    who: str | None = None
    """A part of a name, in any case."""
    action: AuditAction | None = None
    since: date | None = None
    until: date | None = None
    with_lists: bool = False
    """Whether to include the entries which only say that somebody saw a patient in a list."""

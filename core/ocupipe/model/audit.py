"""Entries of the audit trail."""

from __future__ import annotations

from typing import Literal, NamedTuple

from ocupipe.model.results import Result

AuditAction = Literal["saw", "changed", "exported", "account"]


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

"""The rows and pages of the lists that the staff work from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from ocupipe.model.follow_ups import FollowUp
from ocupipe.model.people import Patient
from ocupipe.model.results import Result
from ocupipe.model.visits import VisitStatus

Place = Sequence[str | int]
"""Where a row stands in its list. It stays valid when other rows come and go."""

Entry = TypeVar("Entry")


@dataclass(frozen=True)
class VisitEntry:
    place: Place
    patient: Patient
    status: VisitStatus
    results: tuple[Result, ...]


@dataclass(frozen=True)
class ResultEntry:
    place: Place
    patient: Patient | None
    result: Result
    reason: str | None
    """Why the result is in this list."""
    decision: str | None
    """The decision on its visit, if that is final."""


@dataclass(frozen=True)
class FollowUpEntry:
    place: Place
    patient: Patient
    follow_up: FollowUp


@dataclass(frozen=True)
class Page(Generic[Entry]):
    entries: Sequence[Entry] = ()
    rows_before: int = 0
    total: int = 0
    most_counted: int = 1
    """Counting stops here, so `rows_before` and `total` may stand for more."""
    has_more: bool = False

"""The lists that the staff work from, a page at a time.

`reader` is the name of a user who may make second readings, or None for one who may not. No list shows a reader
anything that follows from a first reading which they may still read a second time.
"""

from __future__ import annotations

from collections.abc import Iterator
from datetime import date
from typing import Generic

from ocupipe.clinic.session import Clinic
from ocupipe.model.deliveries import OutboxItem
from ocupipe.model.filters import Filters
from ocupipe.model.identity import plain_text
from ocupipe.model.results import Result
from ocupipe.model.worklists import Entry, FollowUpEntry, Page, Place, ResultEntry, VisitEntry
from ocupipe.store import worklists
from ocupipe.store.deliveries import outbox_items
from ocupipe.store.results import newest_results

VISIT_LISTS = ("queue", "waiting", "finished")
RESULT_LISTS = ("identities", "unplaced", "results")
FOLLOW_UP_LISTS = ("open", "overdue", "urgent", "referral", "retake", "recall", "closed", "ended")
MOST_COUNTED = 1_000
_ENTRIES_PER_STEP = 10


class Worklist(Generic[Entry]):
    def __init__(self, clinic: Clinic, query: worklists.ListQuery[Entry]) -> None:
        self._clinic, self._query = clinic, query

    def count(self) -> int:
        """Return the number of rows, up to MOST_COUNTED."""
        with self._clinic.reading() as transaction:
            return self._query.count(transaction, MOST_COUNTED)

    def page(self, size: int, after: Place | None = None, before: Place | None = None) -> Page[Entry]:
        """Return the first page, or the one after or before a place."""
        query = self._query
        with self._clinic.reading() as transaction:
            if before:
                earlier = query.rows(transaction, size + 1, before, backwards=True)
                after = earlier[-1][0] if len(earlier) > size else None
            rows = query.rows(transaction, size + 1, after)
            return Page(
                entries=query.load(transaction, rows[:size]),
                rows_before=query.count(transaction, MOST_COUNTED, up_to=after) if after else 0,
                total=query.count(transaction, MOST_COUNTED),
                most_counted=MOST_COUNTED,
                has_more=len(rows) > size,
            )

    def following(self, after: Place | None) -> Iterator[Entry]:
        """Yield the entries after a place, reading only a few ahead."""
        while True:
            with self._clinic.reading() as transaction:
                rows = self._query.rows(transaction, _ENTRIES_PER_STEP, after)
                entries = self._query.load(transaction, rows)
            if not rows:
                return
            yield from entries
            after = rows[-1][0]


def visit_list(
    clinic: Clinic, name: str, reader: str | None, filters: Filters, decision: str | None = None
) -> Worklist[VisitEntry]:
    """Return one of VISIT_LISTS. A reader's queue leaves out the visits that are `waiting` for somebody else."""
    with clinic.reading() as transaction:
        conditions = worklists.visit_conditions(transaction, clinic.config, filters, decision)
    return Worklist(clinic, worklists.visit_query(name, reader, conditions))


def result_list(clinic: Clinic, name: str, filters: Filters) -> Worklist[ResultEntry]:
    """Return one of RESULT_LISTS. Shadow results are in none, and skipped files only if a status is asked for."""
    with clinic.reading() as transaction:
        conditions = worklists.result_conditions(transaction, clinic.config, filters)
    return Worklist(clinic, worklists.result_query(name, conditions, with_skipped=filters.status is not None))


def follow_up_list(clinic: Clinic, name: str, reader: str | None, patient: str | None) -> Worklist[FollowUpEntry]:
    """Return one of FOLLOW_UP_LISTS. The open ones are in this order: overdue, urgent, referrals, retakes, recalls."""
    return Worklist(clinic, worklists.follow_up_query(name, reader, date.today().isoformat(), patient))


def has_second_readings(clinic: Clinic, reader: str | None) -> bool:
    with clinic.reading() as transaction:
        return reader is not None and worklists.has_second_readings(transaction, reader)


def latest_arrivals(clinic: Clinic, count: int) -> list[Result]:
    """Return one result for each of the newest images."""
    with clinic.reading() as transaction:
        by_image = {(each.capture.id, each.position): each for each in newest_results(transaction, 3 * count)}
    return list(by_image.values())[:count]


def undelivered(clinic: Clinic, state: str, reader: str | None, patient: str | None, most: int) -> list[OutboxItem]:
    """Return the outbox's items in one state.

    Of the first readings, only an urgent one has a report, so even a row without its patient would reveal it.
    """
    with clinic.reading() as transaction:
        items = outbox_items(transaction, [state], None, plain_text(patient) if patient else None, most)
        patients = {item.patient for item in items if item.patient}
        blind = worklists.blind_visits(transaction, reader, patients) if reader else set()
    return [item for item in items if (item.patient, item.day) not in blind]

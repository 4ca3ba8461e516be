"""The SQL of the lists that the staff work from. Each is read in the order of an index, so its size costs nothing."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Generic

from sqlalchemy import Connection

from ocupipe.config import Config
from ocupipe.errors import UsageError
from ocupipe.model.filters import Filters
from ocupipe.model.identity import plain_text
from ocupipe.model.patient_record import without_decision
from ocupipe.model.people import folded
from ocupipe.model.results import Result, ResultKey
from ocupipe.model.worklists import Entry, FollowUpEntry, Place, ResultEntry, VisitEntry
from ocupipe.store.database import Row, fetch, fetch_for, fetch_value
from ocupipe.store.filters import Condition, all_of, conditions_of, iso_day
from ocupipe.store.follow_ups import follow_ups_with_ids
from ocupipe.store.patients import load_patients
from ocupipe.store.results import results_of_patients, results_with_keys
from ocupipe.store.visits import statuses_of_visits, visit_status

PlacedRows = Sequence[tuple[Place, Row]]
_RESULT_ORDER = ("time", "capture_id", "pipeline", "position")
_HAS_READ = "EXISTS (SELECT 1 FROM json_each(readers) WHERE value = ?)"
_IS_BLIND = f"+state = 'second reading' AND NOT {_HAS_READ}"
# Each value that `readers` has in a visit that waits for another reading. There are few, however many visits wait.
_READER_GROUPS = """
WITH RECURSIVE found (readers) AS (
    SELECT '' UNION ALL
    SELECT (SELECT min(v.readers) FROM current_visits v WHERE v.readers <> '[]' AND v.readers > found.readers)
    FROM found WHERE readers IS NOT NULL
) SELECT readers FROM found WHERE readers <> ''
"""


@dataclass(frozen=True)
class ListQuery(Generic[Entry]):
    """A list: the rows of `table` that meet `conditions`, one section after another, and each section in `order`.

    A row's place is the number of its section, followed by its values of `order`.
    """

    table: str
    sections: Sequence[Condition]
    order: tuple[str, ...]
    load: Callable[[Connection, PlacedRows], list[Entry]]
    descending: bool = False
    conditions: Sequence[Condition] = ()

    def rows(self, connection: Connection, count: int, start: Place | None, *, backwards: bool = False) -> PlacedRows:
        """Return up to `count` rows that follow `start`, or that come before it."""
        direction = "DESC" if self.descending != backwards else "ASC"
        order = ", ".join(f"{name} {direction}" for name in self.order)
        found: list[tuple[Place, Row]] = []
        for section, where in self._beyond(start, backwards=backwards):
            sql = f"SELECT * FROM {self.table} t WHERE {where.sql} ORDER BY {order} LIMIT ?"
            for row in fetch(connection, sql, *where.parameters, count - len(found)):
                found.append(([section, *(getattr(row, name) for name in self.order)], row))
        return found

    def count(self, connection: Connection, most: int, up_to: Place | None = None) -> int:
        """Return the number of all rows, or of those up to and including a place, but no more than `most`."""
        total = 0
        for _, where in self._beyond(up_to, backwards=True, inclusive=True):
            sql = f"SELECT count(*) FROM (SELECT 1 FROM {self.table} t WHERE {where.sql} LIMIT ?)"
            total += fetch_value(connection, sql, *where.parameters, most - total)
        return total

    def _beyond(self, place: Place | None, *, backwards: bool, inclusive: bool = False) -> list[tuple[int, Condition]]:
        """Return the condition of each section for its rows beyond a place, the nearest section first."""
        sections = [(number, all_of([each, *self.conditions])) for number, each in enumerate(self.sections)]
        if place is None:
            return sections
        first, *values = place
        if not isinstance(first, int) or first not in range(len(sections)) or len(values) != len(self.order):
            raise UsageError("that is no place in this list")
        sign = "<" if self.descending != backwards else ">"
        if inclusive:
            sign += "="
        beyond = Condition(f"({', '.join(self.order)}) {sign} ({', '.join('?' * len(values))})", tuple(values))
        further = sections[:first][::-1] if backwards else sections[first + 1 :]
        return [(first, all_of([sections[first][1], beyond])), *further]


def visit_query(name: str, reader: str | None, conditions: Sequence[Condition]) -> ListQuery[VisitEntry]:
    """Return the `queue`, the visits that are `waiting` for a grader other than `reader`, or the `finished` ones."""
    own = folded(reader) if reader else None

    def load(connection: Connection, rows: PlacedRows) -> list[VisitEntry]:
        ids = {row.patient for _, row in rows}
        patients, results = load_patients(connection, ids), defaultdict(list)
        for result in (each for each in results_of_patients(connection, ids) if each.counts):
            results[result.visit_id].append(result)
        entries = []
        for place, row in rows:
            status = visit_status(row)
            if own and status.state == "second reading" and own not in status.readers:
                status = without_decision(status)
            entries.append(VisitEntry(place, patients[row.patient], status, tuple(results[row.visit_id])))
        return entries

    if name == "finished":
        return ListQuery("current_visits", [Condition("state = 'signed'")], ("signature_id",), load, True, conditions)
    if name == "waiting":
        waiting = Condition(f"readers <> '[]' AND readers IN ({_READER_GROUPS} AND {_HAS_READ})", (own,))
        return ListQuery("current_visits", [waiting], ("time", "patient"), load, False, conditions)
    unsigned = Condition(f"state <> 'signed' AND (readers = '[]' OR NOT {_HAS_READ})", (own,))
    return ListQuery("current_visits", [unsigned], ("rank", "time", "patient"), load, False, conditions)


def visit_conditions(connection: Connection, config: Config, filters: Filters, decision: str | None) -> list[Condition]:
    """A visit passes the filters if one of its results does. What an index can answer is asked of the visit itself."""
    own = Filters(patient=filters.patient, since=filters.since, until=filters.until)
    conditions = conditions_of(connection, config, own, with_disputed=False)
    if decision:
        conditions.append(Condition("decision = ? AND state <> 'second reading'", (decision,)))
    same_visit = "results.patient = t.patient AND results.day = t.day AND results.visit_id = t.visit_id"
    return conditions + _some_result_passes(connection, config, filters, same_visit)


def result_query(name: str, conditions: Sequence[Condition], *, with_skipped: bool) -> ListQuery[ResultEntry]:
    """Return all `results`, those with uncertain `identities`, or the `unplaced` ones that need a grader."""
    if name != "results":
        listed = Condition("list = ?", (name,))
        return ListQuery("listed_results", [listed], ("urgency", *_RESULT_ORDER), _result_entries, True, conditions)
    shown = "duplicate_of IS NULL AND NOT shadow" + ("" if with_skipped else " AND status <> 'skipped'")
    return ListQuery("current_results", [Condition(shown)], _RESULT_ORDER, _result_entries, True, conditions)


def result_conditions(connection: Connection, config: Config, filters: Filters) -> list[Condition]:
    conditions = conditions_of(connection, config, Filters(patient=filters.patient))
    if filters.since:
        conditions.append(Condition("time >= ?", (iso_day(filters.since),)))
    if filters.until:
        conditions.append(Condition("time < ? || 'U'", (iso_day(filters.until),)))  # a time has a T in that place
    same_result = """
        results.capture_id = t.capture_id AND results.pipeline = t.pipeline
        AND coalesce(results.position, '') = t.position
    """
    return conditions + _some_result_passes(connection, config, filters, same_result)


def _some_result_passes(connection: Connection, config: Config, filters: Filters, related: str) -> list[Condition]:
    rest = conditions_of(connection, config, replace(filters, patient=None, since=None, until=None))
    if not rest:
        return []
    where = all_of(rest)
    sql = f"EXISTS (SELECT 1 FROM result_rows results WHERE {related} AND NOT results.shadow AND {where.sql})"
    return [Condition(sql, where.parameters)]


def _result_entries(connection: Connection, rows: PlacedRows) -> list[ResultEntry]:
    keys = [ResultKey(row.capture_id, row.pipeline, row.position) for _, row in rows]
    results = results_with_keys(connection, set(keys))
    patients = load_patients(connection, {result.patient for result in results.values() if result.patient})
    visits = statuses_of_visits(connection, [result.visit_id for result in results.values()])

    def decision_on(result: Result) -> str | None:
        visit = visits.get(result.visit_id or 0)
        return visit.decision if visit and visit.state == "signed" else None

    return [
        ResultEntry(
            place, patients.get(result.patient or ""), result, getattr(row, "reason", None), decision_on(result)
        )
        for (place, row), result in zip(rows, (results[key] for key in keys), strict=True)
    ]


def follow_up_query(name: str, reader: str | None, today: str, patient: str | None) -> ListQuery[FollowUpEntry]:
    """Return all `open` follow-ups, one part of them, those `closed` by a person, or those that `ended` otherwise."""
    overdue = Condition("state = 'open' AND kind = 'recall' AND wanted_on < ?", (today,))
    urgent = Condition("state = 'open' AND kind = 'referral' AND urgent")
    referrals = Condition("state = 'open' AND kind = 'referral' AND NOT urgent")
    retakes = Condition("state = 'open' AND kind = 'retake'")
    coming = Condition("state = 'open' AND kind = 'recall' AND wanted_on >= ?", (today,))
    sections = {
        "open": [overdue, urgent, referrals, retakes, coming],
        "overdue": [overdue],
        "urgent": [urgent],
        "referral": [urgent, referrals],
        "retake": [retakes],
        "recall": [overdue, coming],
        "closed": [Condition("state = 'closed'")],
        "ended": [Condition("state = 'completed'"), Condition("state = 'cancelled'")],
    }
    table, conditions = "current_follow_ups", []
    if patient:
        table = "(SELECT * FROM current_follow_ups INDEXED BY follow_ups_by_patient)"
        conditions.append(Condition("patient = ?", (plain_text(patient),)))
    if reader:
        blind = f"SELECT 1 FROM current_visits v WHERE v.patient = t.patient AND v.day = t.day AND {_IS_BLIND}"
        conditions.append(Condition(f"NOT EXISTS ({blind})", (folded(reader),)))
    order, newest_first = ("wanted_on", "follow_up_id"), name in ("closed", "ended")
    return ListQuery(table, sections[name], order, _follow_up_entries, newest_first, conditions)


def _follow_up_entries(connection: Connection, rows: PlacedRows) -> list[FollowUpEntry]:
    follow_ups = follow_ups_with_ids(connection, [row.follow_up_id for _, row in rows])
    patients = load_patients(connection, {row.patient for _, row in rows})
    return [FollowUpEntry(place, patients[row.patient], follow_ups[row.follow_up_id]) for place, row in rows]


def has_second_readings(connection: Connection, reader: str) -> bool:
    """Whether any visit waits for a second reading that this grader may make."""
    sql = f"{_READER_GROUPS} AND json_array_length(readers) = 1 AND NOT {_HAS_READ}"
    return bool(fetch_value(connection, sql, folded(reader)))


def blind_visits(connection: Connection, reader: str, patients: Iterable[str]) -> set[tuple[str, str]]:
    """Return the patient and day of each visit of these patients whose first reading this grader must not see."""
    sql = f"SELECT patient, day FROM current_visits WHERE patient IN KEYS AND {_IS_BLIND}"
    return {(row.patient, row.day) for row in fetch_for(connection, sql, patients, folded(reader))}
